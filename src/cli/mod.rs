//! The `gradpack` command, for programs that carry it. `docs/cli.md` is its manual.

mod base;
mod bench;
mod codecs;
mod compress;
mod decompress;
mod escape;
mod failure;
mod input;
mod inspect;
mod output;
mod quantity;
mod summary;
mod table;
mod terminal;

use std::ffi::OsString;
use std::sync::LazyLock;

use crate::{Compressor, Context, Registry, model};
use clap::{Args, Parser};

use failure::{Failure, Result};

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

/// Lower than the limit on frames, since a zip of a few megabytes can inflate to this much.
const DEFAULT_MAX_INFLATED_BYTES: u64 = 4 << 30;

/// Compress gradients and other tensors at memory speed.
#[derive(Parser)]
#[command(
    name = "gradpack",
    bin_name = "gradpack",
    version,
    after_help = "A file named - is standard input or output.\n\
                  GRADPACK_SIMD=scalar|avx2|avx512|neon forces an instruction set."
)]
enum Command {
    /// Pack a tensor file or a folder into a .gpk archive
    Compress(compress::Options),
    /// Restore a tensor file or a folder from a .gpk archive
    Decompress(decompress::Options),
    /// List the tensors of an archive or a tensor file
    Inspect(inspect::Options),
    /// List the codecs and their parameters
    Codecs(codecs::Options),
    /// Measure size, error and speed of codecs on your tensors
    Bench(bench::Options),
}

/// What every command that runs a codec takes.
#[derive(Args)]
struct Resources {
    /// Threads to run on [default: all cores, but one in bench]
    #[arg(long, value_name = "N", value_parser = clap::value_parser!(u16).range(1..=Context::MAX_THREADS as i64))]
    threads: Option<u16>,
    /// Refuse a tensor that decodes, or a zip that inflates, to more than this, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = quantity::parse_bytes)]
    max_bytes: Option<u64>,
}

impl Resources {
    fn options(&self) -> model::Options<'static> {
        let usual = model::Options::default();
        let threads = self.threads.map_or(usual.threads, usize::from);
        model::Options { threads, max_bytes: self.max_bytes.unwrap_or(usual.max_bytes), ..usual }
    }

    fn max_inflated_bytes(&self) -> u64 {
        self.max_bytes.unwrap_or(DEFAULT_MAX_INFLATED_BYTES)
    }
}

fn parse_codec(descriptor: &str) -> crate::Result<Compressor> {
    REGISTRY.compressor(descriptor)
}

fn dispatch(arguments: Vec<OsString>) -> Result<()> {
    match Command::try_parse_from(arguments) {
        Ok(Command::Compress(options)) => compress::run(&options),
        Ok(Command::Decompress(options)) => decompress::run(&options),
        Ok(Command::Inspect(options)) => inspect::run(&options),
        Ok(Command::Codecs(options)) => codecs::run(&options),
        Ok(Command::Bench(options)) => bench::run(&options),
        Err(error) if error.use_stderr() => Err(Failure::from(error)),
        Err(help) => terminal::print(&help.to_string()),
    }
}

/// Runs the command and returns its exit status. The first argument is the program's name.
///
/// Call it as the last thing that a process does: it uses the standard streams, and from its first output
/// file on, SIGINT and SIGTERM remove that file and end the process.
pub fn run(arguments: impl IntoIterator<Item = impl Into<OsString>>) -> u8 {
    dispatch(arguments.into_iter().map(Into::into).collect()).map_or_else(Failure::report, |()| 0)
}
