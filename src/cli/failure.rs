//! Why a command stopped, and the exit status that says so.

use std::fmt::Display;
use std::io::Write;

use crate::cli::escape::printable;

pub type Result<T, E = Failure> = std::result::Result<T, E>;

const FAILED: u8 = 1;
const MISUSED: u8 = 2;

#[derive(Debug)]
pub struct Failure {
    status: u8,
    /// Safe to print: file and tensor names in it have been escaped.
    text: String,
}

impl Failure {
    pub fn new(message: impl Display) -> Self {
        Self { status: FAILED, text: format!("error: {}\n", printable(&message.to_string())) }
    }

    pub fn usage(message: impl Display) -> Self {
        Self { status: MISUSED, ..Self::new(message) }
    }

    pub fn report(self) -> u8 {
        // With standard error closed, the status is all that is left to say.
        let _ = std::io::stderr().write_all(self.text.as_bytes());
        self.status
    }
}

impl From<crate::Error> for Failure {
    fn from(error: crate::Error) -> Self {
        Self::new(error)
    }
}

impl From<clap::Error> for Failure {
    /// clap repeats the arguments it rejects, and a shell glob can put any file's name among them.
    fn from(error: clap::Error) -> Self {
        Self { status: MISUSED, text: error.to_string().lines().map(|line| printable(line) + "\n").collect() }
    }
}

/// Names the file or tensor that an error is about.
pub trait About<T>: Sized {
    fn about(self, subject: impl Display) -> crate::Result<T>;

    fn about_tensor(self, name: &str) -> crate::Result<T> {
        self.about(format_args!("tensor {name:?}"))
    }
}

impl<T, E: Into<crate::Error>> About<T> for Result<T, E> {
    fn about(self, subject: impl Display) -> crate::Result<T> {
        self.map_err(|error| error.into().about(subject))
    }
}
