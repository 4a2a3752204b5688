//! Where a command writes: what it may replace, who may read it, and what a signal leaves behind.

use std::collections::HashSet;
use std::fs;
use std::io::{self, BufWriter, IsTerminal, StdoutLock, Write};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard};

use tempfile::TempDir;
use walkdir::WalkDir;

use super::failure::{About, Failure, Result};
use super::input::is_standard_stream;
use crate::exec::lock;
use crate::model::OutputFile;
use crate::model::output::{sync_folder, temporary_name};

/// The temporary file or folder that a signal must remove. A process has one at a time.
/// Its lock is held while that is made or committed.
static UNFINISHED: Mutex<Option<PathBuf>> = Mutex::new(None);

fn unfinished() -> MutexGuard<'static, Option<PathBuf>> {
    lock(&UNFINISHED)
}

/// A file or standard output. Its errors carry its name.
pub struct Output {
    name: String,
    sink: Sink,
    has_failed: bool,
}

enum Sink {
    Standard(BufWriter<StdoutLock<'static>>),
    File(OutputFile),
}

impl Output {
    /// The output never replaces one of the `inputs`, and if new has no group or other bits that they lack.
    pub fn create(path: &Path, force: bool, inputs: &[PathBuf]) -> Result<Self> {
        if is_standard_stream(path) || path == Path::new("/dev/stdout") {
            if io::stdout().is_terminal() && !force {
                return Err(Failure::usage("standard output is a terminal; redirect it, or pass --force"));
            }
            let sink = Sink::Standard(BufWriter::new(io::stdout().lock()));
            return Ok(Self { name: "standard output".to_owned(), sink, has_failed: false });
        }
        let name = path.display().to_string();
        let inputs =
            inputs.iter().filter(|input| !is_standard_stream(input) && (input.is_file() || input.is_dir()));
        let is_new = !path.is_file();
        if !is_new {
            let target = fs::canonicalize(path).about(&name)?;
            if inputs.clone().any(|input| fs::canonicalize(input).is_ok_and(|input| input == target)) {
                return Err(Failure::new(format_args!("{name} is an input; name another output")));
            } else if !force {
                return Err(Failure::new(format_args!("{name} exists; pass --force to replace it")));
            }
        }
        // Opening a named pipe waits for its reader, and there is nothing to clean up.
        let slot = (!is_new || !path.exists()).then(clean_up_on_signal).transpose().about(&name)?;
        let file = OutputFile::create(path, force).about(&name)?;
        if let Some((mut slot, temporary)) = slot.zip(file.temporary_path()) {
            *slot = Some(temporary.to_owned());
            if is_new {
                narrow(temporary, inputs).about(&name)?;
            }
        }
        Ok(Self { name, sink: Sink::File(file), has_failed: false })
    }

    /// Puts the content under its name. Without this call, nothing is left behind.
    pub fn commit(mut self) -> Result<()> {
        self.flush().map_err(crate::Error::from)?;
        let Sink::File(file) = self.sink else { return Ok(()) };
        let mut slot = unfinished();
        *slot = None;
        Ok(file.commit().about(&self.name)?)
    }

    /// Names the input in an error that is not this output's.
    pub fn blame(&self, error: crate::Error, input: &str) -> crate::Error {
        if self.has_failed { error } else { error.about(input) }
    }

    fn with_writer<T>(&mut self, action: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
        let writer: &mut dyn Write = match &mut self.sink {
            Sink::Standard(stream) => stream,
            Sink::File(file) => file,
        };
        action(writer).map_err(|error| {
            self.has_failed = true;
            io::Error::new(error.kind(), format!("{}: {error}", self.name))
        })
    }
}

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.with_writer(|writer| writer.write(bytes))
    }

    fn flush(&mut self) -> io::Result<()> {
        self.with_writer(|writer| writer.flush())
    }
}

/// A folder that takes its name only when it is committed.
pub struct OutputFolder {
    name: String,
    destination: PathBuf,
    /// Holds the new folder, and for a moment the one that it replaces.
    staging: TempDir,
}

impl OutputFolder {
    /// An existing folder is replaced only if it has nothing but `paths`, which the new one has too.
    pub fn create(path: &Path, force: bool, paths: &HashSet<&str>) -> Result<Self> {
        let name = path.display().to_string();
        let refuse = |reason: &str| Err(Failure::new(format_args!("{name} {reason}")));
        if is_standard_stream(path) {
            return Err(Failure::usage("the archive holds a folder; name it with -o"));
        } else if fs::symlink_metadata(path).is_ok() && !path.is_dir() {
            return refuse("exists and is not a folder; name another output with -o");
        }
        let destination =
            if path.is_dir() { fs::canonicalize(path) } else { std::path::absolute(path) }.about(&name)?;
        if std::env::current_dir().is_ok_and(|current| current.starts_with(&destination)) {
            return refuse("holds the current folder; name a new folder with -o");
        }
        for entry in WalkDir::new(&destination).min_depth(1).into_iter().filter(|_| path.is_dir()) {
            let entry = entry.map_err(Failure::new)?;
            let within = entry.path().strip_prefix(&destination).unwrap_or(entry.path());
            let within = within.to_string_lossy().replace(std::path::MAIN_SEPARATOR, "/");
            if !force {
                return refuse("exists; pass --force to replace it");
            } else if !paths.contains(&*within) {
                return refuse(&format!(
                    "holds {within:?}, which replacing it would lose; name another output"
                ));
            }
        }
        let mut slot = clean_up_on_signal().about(&name)?;
        let staging =
            temporary_name().tempdir_in(destination.parent().unwrap_or(&destination)).about(&name)?;
        *slot = Some(staging.path().to_owned());
        set_mode(staging.path(), |mode| mode & !0o077).about(&name)?;
        Ok(Self { name, destination, staging })
    }

    /// Where to make the folder.
    pub fn path(&self) -> PathBuf {
        self.staging.path().join("new")
    }

    /// Puts the folder under its name, closed to those who may not read `input`.
    pub fn commit(self, input: &Path) -> Result<()> {
        let (new, old, destination) = (self.path(), self.staging.path().join("old"), &self.destination);
        let inputs = [input.to_owned(), destination.clone()];
        narrow(&new, inputs.iter().filter(|it| !is_standard_stream(it) && it.exists())).about(&self.name)?;
        let _slot = unfinished();
        let replaces = destination.exists();
        if replaces {
            fs::rename(destination, &old).about(&self.name)?;
        }
        let renamed = fs::rename(&new, destination);
        if renamed.is_err() && replaces && fs::rename(&old, destination).is_err() {
            let _ = self.staging.keep();
            return Ok(renamed.about(format_args!(
                "{}, whose old content is in {}",
                self.name,
                old.display()
            ))?);
        }
        renamed.and_then(|()| sync_folder(destination.parent().unwrap_or(destination))).about(&self.name)?;
        Ok(self.staging.close().about(&self.name)?)
    }
}

/// Takes from the group and others what one of `inputs` does not grant them. A folder is left to those
/// who may read them all.
#[cfg_attr(not(unix), allow(unused_variables))]
fn narrow<'a>(path: &Path, inputs: impl Iterator<Item = &'a PathBuf>) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::MetadataExt;
        let granted =
            inputs.map(fs::metadata).try_fold(0o077, |all, input| input.map(|it| all & it.mode()))?;
        let granted = if path.is_dir() { (granted & 0o044) / 4 * 7 } else { granted };
        set_mode(path, |mode| mode & (granted | !0o077))?;
    }
    Ok(())
}

/// Some file systems refuse any change, so none is asked for that is not needed.
#[cfg_attr(not(unix), allow(unused_variables))]
fn set_mode(path: &Path, change: impl FnOnce(u32) -> u32) -> io::Result<()> {
    #[cfg(unix)]
    {
        use std::os::unix::fs::PermissionsExt;
        let old = fs::metadata(path)?.permissions().mode();
        let new = change(old);
        if new != old {
            fs::set_permissions(path, fs::Permissions::from_mode(new))?;
        }
    }
    Ok(())
}

/// Has SIGINT and SIGTERM remove what the returned slot is given.
fn clean_up_on_signal() -> io::Result<MutexGuard<'static, Option<PathBuf>>> {
    #[cfg(unix)]
    {
        use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

        /// The main thread may add a file to a folder while that is being removed.
        const TRIES: usize = 100;
        // Catching SIGXFSZ turns a write past `ulimit -f` into an ordinary error.
        let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
        std::thread::Builder::new().spawn(move || {
            if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
                // The lock is held until the process ends, so that the main thread cannot commit meanwhile.
                let slot = unfinished();
                if let Some(path) = &*slot {
                    (0..TRIES).any(|_| fs::remove_file(path).or_else(|_| fs::remove_dir_all(path)).is_ok());
                }
                let _ = signal_hook::low_level::emulate_default_handler(signal);
            }
        })?;
    }
    Ok(unfinished())
}
