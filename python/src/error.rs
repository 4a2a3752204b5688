//! The library's errors as `gradpack.Error`, or as `OSError` where a file failed.

use gradpack::ErrorKind;
use pyo3::exceptions::{PyOSError, PyValueError};
use pyo3::prelude::*;

pyo3::create_exception!(gradpack, Error, PyValueError, "A failure, with a message that names its cause.");

pub trait Raise<T> {
    fn raise(self) -> PyResult<T>;
}

impl<T> Raise<T> for gradpack::Result<T> {
    fn raise(self) -> PyResult<T> {
        self.map_err(|error| match error.kind() {
            ErrorKind::Io => PyOSError::new_err(error.to_string()),
            _ => Error::new_err(error.to_string()),
        })
    }
}

pub fn invalid(message: impl Into<String>) -> gradpack::Error {
    gradpack::Error::new(ErrorKind::InvalidInput, message)
}

/// A Python integer that must not be negative. Out of range is an `Error`, not an `OverflowError`.
pub fn count<T: TryFrom<i128>>(name: &str, value: i128) -> gradpack::Result<T> {
    T::try_from(value).map_err(|_| {
        invalid(format!(
            "{name} cannot be {value}: it is {}",
            if value < 0 { "negative" } else { "too large" }
        ))
    })
}
