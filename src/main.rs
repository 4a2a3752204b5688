//! The `gradpack` command.

use std::process::ExitCode;

fn main() -> ExitCode {
    gradpack::cli::run(std::env::args_os()).into()
}
