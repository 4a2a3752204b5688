//! The `gradpack` command. It uses only the library's public API.

mod bench;
mod codecs;
mod compress;
mod decompress;
mod escape;
mod failure;
mod input;
mod inspect;
mod output;
mod packer;
mod quantity;
mod table;
mod terminal;

use std::process::ExitCode;
use std::sync::LazyLock;

use clap::{Args, Parser};
use gradpack::{Compressor, Context, Registry};

use failure::{Failure, Result};

static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

/// Lower than the limit on frames, since a zip of a few megabytes can inflate to this much.
const DEFAULT_MAX_INFLATED_BYTES: u64 = 4 << 30;

/// Compress gradients and other tensors at memory speed.
#[derive(Parser)]
#[command(
    name = "gradpack",
    version,
    after_help = "A file named - is standard input or output.\n\
                  GRADPACK_SIMD=scalar|avx2|avx512|neon forces an instruction set."
)]
enum Command {
    /// Pack a tensor file into a .gpk archive
    Compress(compress::Options),
    /// Restore a tensor file from a .gpk archive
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
    /// Threads to run the codec on
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u16).range(1..=Context::MAX_THREADS as i64))]
    threads: u16,
    /// Refuse a frame that decodes, or a zip that inflates, to more than this, such as 512MiB
    #[arg(long, value_name = "SIZE", value_parser = quantity::parse_bytes)]
    max_bytes: Option<u64>,
}

impl Resources {
    fn context(&self) -> Result<Context> {
        let mut cx = Context::new()?;
        cx.set_threads(self.threads.into())?;
        cx.set_max_bytes(self.max_bytes.unwrap_or(Context::DEFAULT_MAX_BYTES));
        Ok(cx)
    }

    fn max_inflated_bytes(&self) -> u64 {
        self.max_bytes.unwrap_or(DEFAULT_MAX_INFLATED_BYTES)
    }
}

fn parse_codec(descriptor: &str) -> gradpack::Result<Compressor> {
    REGISTRY.compressor(descriptor)
}

fn run() -> Result<()> {
    match Command::try_parse() {
        Ok(Command::Compress(options)) => compress::run(&options),
        Ok(Command::Decompress(options)) => decompress::run(&options),
        Ok(Command::Inspect(options)) => inspect::run(&options),
        Ok(Command::Codecs(options)) => codecs::run(&options),
        Ok(Command::Bench(options)) => bench::run(&options),
        Err(error) if error.use_stderr() => Err(Failure::from(error)),
        Err(help) => terminal::print(&help.to_string()),
    }
}

fn main() -> ExitCode {
    run().map_or_else(Failure::report, |()| ExitCode::SUCCESS)
}
