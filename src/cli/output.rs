//! Writing a file so that its name holds the old content or all of the new, and never a part.

use std::fs::{self, File, Permissions};
use std::io::{self, BufWriter, ErrorKind, IsTerminal, Write};
#[cfg(unix)]
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::TempPath;

use crate::failure::{About, Failure, Result};
use crate::input::is_standard_stream;

/// The file being written. Dropping the path deletes it, from this thread or from the one that gets a signal.
static UNFINISHED: Mutex<Option<TempPath>> = Mutex::new(None);

fn unfinished() -> MutexGuard<'static, Option<TempPath>> {
    UNFINISHED.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Where a command writes. Its errors carry its name. A process has one at a time.
pub struct Output {
    name: String,
    sink: Sink,
}

enum Sink {
    /// A pipe or a device, which has no old content to keep and must not be renamed over.
    Stream(BufWriter<Box<dyn Write>>),
    Staged {
        file: BufWriter<File>,
        destination: PathBuf,
        overwrite: bool,
    },
}

impl Output {
    /// The output never replaces one of the named `inputs`, and if new has no group or other bits that they lack.
    pub fn create(path: &Path, force: bool, inputs: &[PathBuf]) -> Result<Self> {
        if is_standard_stream(path) || path == Path::new("/dev/stdout") {
            if io::stdout().is_terminal() && !force {
                return Err(Failure::usage("standard output is a terminal; redirect it, or pass --force"));
            }
            let sink = Sink::Stream(BufWriter::new(Box::new(io::stdout().lock())));
            return Ok(Self { name: "standard output".to_owned(), sink });
        }
        let name = path.display().to_string();
        let files = inputs.iter().filter(|input| input.is_file() && !is_standard_stream(input));
        let inputs: Vec<_> = files.filter_map(|input| fs::canonicalize(input).ok()).collect();
        let sink = match fs::metadata(path) {
            Ok(old) if !old.is_file() => File::options()
                .write(true)
                .open(path)
                .map(|file| Sink::Stream(BufWriter::new(Box::new(file)))),
            Ok(_) if fs::canonicalize(path).is_ok_and(|target| inputs.contains(&target)) => {
                return Err(Failure::new(format_args!("{name} is an input; name another output")));
            }
            Ok(_) if !force => {
                return Err(Failure::new(format_args!("{name} exists; pass --force to replace it")));
            }
            // Through a symbolic link, it is the target that gets replaced.
            Ok(old) => {
                fs::canonicalize(path).and_then(|target| stage(target, true, |_| Ok(old.permissions())))
            }
            Err(_) if path.is_symlink() => {
                return Err(Failure::new(format_args!("{name} is a symbolic link that leads nowhere")));
            }
            Err(error) if error.kind() == ErrorKind::NotFound => {
                stage(path.to_owned(), force, |usual| inputs.iter().try_fold(usual, no_wider_than))
            }
            Err(error) => Err(error),
        };
        Ok(Self { sink: sink.about(&name)?, name })
    }

    /// Puts the content under its name. Without this call, nothing is left behind.
    pub fn commit(mut self) -> Result<()> {
        self.flush().map_err(gradpack::Error::from)?;
        if let Sink::Staged { file, destination, overwrite } = &self.sink {
            // Some file systems report a full disk only now, and a crash must not find the name ahead of the data.
            file.get_ref().sync_data().about(&self.name)?;
            let mut slot = unfinished();
            let path = slot.take().expect("a staged output has a temporary file");
            let renamed =
                if *overwrite { path.persist(destination) } else { path.persist_noclobber(destination) };
            renamed.map_err(|failure| failure.error).about(&self.name)?;
        }
        Ok(())
    }

    fn with_writer<T>(&mut self, action: impl FnOnce(&mut dyn Write) -> io::Result<T>) -> io::Result<T> {
        let writer: &mut dyn Write = match &mut self.sink {
            Sink::Stream(stream) => stream,
            Sink::Staged { file, .. } => file,
        };
        action(writer).map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", self.name)))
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

impl Drop for Output {
    fn drop(&mut self) {
        unfinished().take();
    }
}

/// Takes from the group and others what `input` does not grant them.
#[cfg_attr(not(unix), allow(unused_variables))]
fn no_wider_than(permissions: Permissions, input: impl AsRef<Path>) -> io::Result<Permissions> {
    #[cfg(unix)]
    let permissions =
        Permissions::from_mode(permissions.mode() & (fs::metadata(input)?.permissions().mode() | 0o700));
    Ok(permissions)
}

/// Starts a hidden file beside `destination`. `permit` turns the permissions of a new file into its own.
fn stage(
    destination: PathBuf,
    overwrite: bool,
    permit: impl FnOnce(Permissions) -> io::Result<Permissions>,
) -> io::Result<Sink> {
    #[cfg(unix)]
    clean_up_on_signal()?;
    let mut slot = unfinished();
    let (file, path) = tempfile::Builder::new()
        .prefix(".gradpack-")
        .suffix(".tmp")
        .make_in(destination.parent().unwrap_or(&destination), |path| File::create_new(path))?
        .into_parts();
    let usual = file.metadata()?.permissions();
    // Some file systems refuse any change, so none is asked for that is not needed.
    Some(permit(usual.clone())?)
        .filter(|own| *own != usual)
        .map_or(Ok(()), |own| file.set_permissions(own))?;
    *slot = Some(path);
    Ok(Sink::Staged { file: BufWriter::new(file), destination, overwrite })
}

#[cfg(unix)]
fn clean_up_on_signal() -> io::Result<()> {
    use signal_hook::consts::{SIGINT, SIGTERM, SIGXFSZ};

    // Catching SIGXFSZ turns a write past `ulimit -f` into an ordinary error.
    let mut signals = signal_hook::iterator::Signals::new([SIGINT, SIGTERM, SIGXFSZ])?;
    std::thread::Builder::new().spawn(move || {
        if let Some(signal) = signals.forever().find(|&signal| signal != SIGXFSZ) {
            // The lock is held until the process ends, so that the main thread cannot commit meanwhile.
            let mut slot = unfinished();
            slot.take();
            let _ = signal_hook::low_level::emulate_default_handler(signal);
        }
    })?;
    Ok(())
}
