//! The command line.

use std::ffi::OsString;
use std::io::Write;

use pyo3::prelude::*;

/// Returns the exit status. The process must end next, since the command keeps the signals that it took.
#[pyfunction]
pub fn run_command(py: Python<'_>, arguments: Vec<OsString>) -> u8 {
    py.detach(|| {
        let status = gradpack::cli::run(arguments);
        // A Rust program does this as it ends, and Python does not.
        let _ = std::io::stdout().flush();
        status
    })
}
