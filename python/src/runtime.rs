//! The registry, and a context for each Python thread, so that repeated calls reuse their memory.

use std::cell::Cell;
use std::sync::LazyLock;

use gradpack::{Context, Registry, Result, Seed};

use crate::error::count;

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

thread_local! {
    static CONTEXT: Cell<Option<Box<Context>>> = const { Cell::new(None) };
}

/// One call's keyword arguments, as Python gave them.
#[derive(Clone, Copy)]
pub struct Call {
    threads: i128,
    seed: Option<i128>,
    max_bytes: Option<i128>,
}

impl Call {
    pub fn encoding(threads: i128, seed: Option<i128>) -> Self {
        Self { threads, seed, max_bytes: None }
    }

    pub fn decoding(threads: i128, max_bytes: Option<i128>) -> Self {
        Self { threads, seed: None, max_bytes }
    }

    pub fn max_bytes(self) -> Result<u64> {
        self.max_bytes.map_or(Ok(Context::DEFAULT_MAX_BYTES), |most| count("max_bytes", most))
    }

    /// For settings that are kept: a wrong one, or a wrong `GRADPACK_SIMD`, fails now and not at first use.
    pub fn checked(self) -> Result<Self> {
        self.run(|_| Ok(self))
    }

    pub fn run<T>(self, work: impl FnOnce(&mut Context) -> Result<T>) -> Result<T> {
        let mut cx = CONTEXT.take().map_or_else(|| Context::new().map(Box::new), Ok)?;
        cx.set_threads(count("threads", self.threads)?)?;
        cx.set_seed(self.seed.map(|seed| count("seed", seed).map(Seed::new)).transpose()?);
        cx.set_max_bytes(self.max_bytes()?);
        let result = work(&mut cx);
        CONTEXT.set(Some(cx));
        result
    }
}
