//! The one error type.

/// The result of every call that can fail.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// What went wrong, for programs that react to some causes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// A descriptor string has bad syntax, an unknown name or key, or a value out of range.
    Descriptor,
    /// Arguments are out of range or do not fit together, such as a buffer of the wrong length.
    InvalidInput,
    /// The input is sound, but this build, codec or CPU cannot handle it.
    Unsupported,
    /// Stored bytes are cut, altered or of another format.
    Corrupt,
    /// The input is past a stated limit, or memory ran out.
    Limit,
    /// Reading or writing failed.
    Io,
}

/// A failure, with a message that names its cause.
#[derive(Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    kind: ErrorKind,
    message: String,
}

impl Error {
    /// Builds an error, as a codec outside this crate does for a payload that it rejects.
    #[cold]
    pub fn new(kind: ErrorKind, message: impl Into<String>) -> Self {
        Self { kind, message: message.into() }
    }

    /// The class of the cause.
    pub fn kind(&self) -> ErrorKind {
        self.kind
    }

    /// Puts `subject`, such as a file or tensor name, in front of the message.
    #[must_use]
    pub fn about(self, subject: impl std::fmt::Display) -> Self {
        Self::new(self.kind, format!("{subject}: {}", self.message))
    }
}

impl From<std::io::Error> for Error {
    fn from(error: std::io::Error) -> Self {
        match error.kind() {
            std::io::ErrorKind::UnexpectedEof => Self::new(ErrorKind::Corrupt, "the data is cut short"),
            _ => Self::new(ErrorKind::Io, error.to_string()),
        }
    }
}

/// Builds an [`Error`] of a kind from a format string. Quote users' text with `{:?}`.
macro_rules! error {
    ($kind:ident, $($message:tt)+) => {
        $crate::error::Error::new($crate::error::ErrorKind::$kind, format!($($message)+))
    };
}

/// Returns an [`Error`] unless the condition holds.
macro_rules! ensure {
    ($condition:expr, $kind:ident, $($message:tt)+) => {
        match $condition {
            true => {}
            false => return Err($crate::error::error!($kind, $($message)+)),
        }
    };
}

pub(crate) use {ensure, error};
