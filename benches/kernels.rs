//! Times every kernel with every instruction set, in cache, and flags a vector form that is no faster than scalar.
//!
//! `cargo bench --bench kernels -- [NAME]` fails if any is flagged. The kernels are private, so this
//! compiles their source again.

#![allow(dead_code, unused_imports, unused_macros)]

#[path = "../src"]
mod library {
    pub(crate) mod codec;
    pub(crate) mod codecs;
    pub(crate) mod element;
    pub(crate) mod entropy;
    pub(crate) mod error;
    pub(crate) mod exec;
    pub(crate) mod kernel_cases;
    pub(crate) mod linalg;
    pub(crate) mod simd;
    pub(crate) mod tensor;
    pub(crate) mod wire;
}

use std::hint::black_box;
use std::process::ExitCode;
use std::time::{Duration, Instant};

use library::*;
use simd::kernel_case::{Input, Output, normal_deviates, random_bytes};
use simd::{Isa, Store};

const LEN: usize = 16384;
const ROUNDS: usize = 30;
/// A gain below this is within the noise of one run.
const LEAST_GAIN: f64 = 1.1;
/// A kernel that only moves memory is flagged once it is this far behind.
const LEAST_GAIN_IF_MEMORY_BOUND: f64 = 0.7;

fn main() -> ExitCode {
    let filter = std::env::args().skip(1).find(|argument| !argument.starts_with("--")).unwrap_or_default();
    let (floats, bytes) = (normal_deviates(1, LEN), random_bytes(2, 4 * LEN));
    let input = Input { floats: &floats, finite: &floats, bytes: &bytes, store: Store::Cached };
    let mut out = Output { floats: &mut floats.clone(), bytes: &mut bytes.clone(), word: 0 };
    let isas: Vec<Isa> = Isa::available().collect();
    let mut flagged = 0;
    for case in kernel_cases::all().0.iter().filter(|case| case.name.contains(&filter)) {
        // What an earlier case left could be NaN or subnormal, which some kernels take a slow path for.
        out.floats.copy_from_slice(&floats);
        let mut best = vec![Duration::MAX; isas.len()];
        for _ in 0..ROUNDS {
            for (&isa, best) in isas.iter().zip(&mut best) {
                let start = Instant::now();
                (case.run)(isa, black_box(&input), black_box(&mut out));
                *best = start.elapsed().min(*best);
            }
        }
        print!("{:<44} scalar {:>6.1} GB/s", case.name, (4 * LEN) as f64 / best[0].as_nanos() as f64);
        for (isa, time) in isas.iter().zip(&best).skip(1) {
            let gain = best[0].div_duration_f64(*time);
            let slow = gain < if case.memory_bound { LEAST_GAIN_IF_MEMORY_BOUND } else { LEAST_GAIN };
            print!("  {} {gain:>5.1}x{}", isa.id(), if slow { "  NO FASTER" } else { "" });
            flagged += usize::from(slow);
        }
        println!("{}", if case.memory_bound { "  (memory-bound)" } else { "" });
    }
    println!("{flagged} flagged");
    ExitCode::from(u8::from(flagged > 0))
}
