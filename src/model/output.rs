//! Writing a file so that its name holds the old content or all of the new, and never a part.

use std::fs::{self, File};
use std::io::{self, BufWriter, ErrorKind, Write};
use std::path::{Path, PathBuf};

use tempfile::TempPath;

use crate::error::{Result, ensure};

/// A file that takes its name only when it is committed. Dropped before that, it leaves nothing.
///
/// It is written as `.gradpack-*.tmp` beside its destination. A file that it replaces keeps its permissions,
/// and a symbolic link keeps pointing at it. A pipe or a device is written directly.
#[derive(Debug)]
pub struct OutputFile {
    file: BufWriter<File>,
    /// The temporary name and the final one.
    staged: Option<(TempPath, PathBuf)>,
    overwrite: bool,
}

impl OutputFile {
    /// Starts a file. Without `overwrite`, committing fails if the name is taken by then.
    pub fn create(path: &Path, overwrite: bool) -> Result<Self> {
        let (destination, permissions) = match fs::metadata(path) {
            Ok(old) if !old.is_file() => {
                let file = BufWriter::new(File::options().write(true).open(path)?);
                return Ok(Self { file, staged: None, overwrite });
            }
            Ok(old) => (fs::canonicalize(path)?, Some(old.permissions())),
            Err(error) => {
                ensure!(!path.is_symlink(), Io, "this is a symbolic link that leads nowhere");
                ensure!(error.kind() == ErrorKind::NotFound, Io, "{error}");
                (std::path::absolute(path)?, None)
            }
        };
        let folder = destination.parent().unwrap_or(&destination);
        let (file, temporary) = temporary_name().make_in(folder, |path| File::create_new(path))?.into_parts();
        // Some file systems refuse any change, so none is asked for that is not needed.
        let usual = file.metadata()?.permissions();
        permissions.filter(|old| *old != usual).map_or(Ok(()), |old| file.set_permissions(old))?;
        Ok(Self { file: BufWriter::new(file), staged: Some((temporary, destination)), overwrite })
    }

    /// Where the content is until it is committed, unless it goes to a pipe or a device.
    pub fn temporary_path(&self) -> Option<&Path> {
        self.staged.as_ref().map(|(temporary, _)| &**temporary)
    }

    /// Puts the content under its name, and waits until both are on the disk.
    pub fn commit(mut self) -> Result<()> {
        self.file.flush()?;
        let Some((temporary, destination)) = self.staged else { return Ok(()) };
        // Some file systems report a full disk only now, and a crash must not find the name ahead of the data.
        self.file.get_ref().sync_data()?;
        let renamed = if self.overwrite {
            temporary.persist(&destination)
        } else {
            temporary.persist_noclobber(&destination)
        };
        renamed.map_err(|failure| failure.error)?;
        Ok(sync_folder(destination.parent().unwrap_or(&destination))?)
    }
}

impl Write for OutputFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.file.write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.file.flush()
    }
}

pub(crate) fn temporary_name() -> tempfile::Builder<'static, 'static> {
    let mut builder = tempfile::Builder::new();
    builder.prefix(".gradpack-").suffix(".tmp");
    builder
}

/// Makes a folder's names last through a crash, which syncing its files does not.
pub(crate) fn sync_folder(folder: &Path) -> io::Result<()> {
    // Windows, a folder that may only be written to, and some network file systems have no way to do it.
    let cannot = [ErrorKind::PermissionDenied, ErrorKind::InvalidInput, ErrorKind::Unsupported];
    match File::open(folder).and_then(|folder| folder.sync_all()) {
        Err(error) if cannot.contains(&error.kind()) => Ok(()),
        synced => synced,
    }
}
