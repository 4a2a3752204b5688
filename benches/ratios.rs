//! The figures of `docs/performance.md`: each a ratio of two things timed in turn in one run.

#[path = "support/clock.rs"]
mod clock;
#[allow(dead_code)]
#[path = "../tests/suite/common.rs"]
mod common;

use std::hint::black_box;
use std::path::PathBuf;

use clap::{Parser, ValueEnum};
use clock::seconds;
use common::{REGISTRY, compressor, context};
use gradpack::{Compressor, Context, ErrorFeedback, FeedbackOptions, Storage, Tensor, TensorView, TypeEx};

const SMALL: usize = 256 << 8;
const LARGE: usize = 25 << 18;
/// Row length when the values are given as a matrix.
const COLUMNS: usize = 2560;
/// The weights of a GPT-2 layer, which the tensors section takes without a file.
const LAYER: [[usize; 2]; 4] = [[768, 2304], [768, 768], [768, 3072], [3072, 768]];
const TRAINING: [&str; 3] = ["RATE:bits=2", "RATE:bits=0.5,rank=16", "LOWRANK:rank=4"];

#[derive(Parser)]
struct Arguments {
    /// What to measure; everything by default
    sections: Vec<Section>,
    /// A safetensors file whose tensors, joined and repeated as needed, are the input; synthetic by default.
    /// The tensors section takes them as they are
    #[arg(long)]
    file: Option<PathBuf>,
    /// A descriptor; the first example of every codec by default. THRESHOLD alone is set to send 1%.
    /// The tensors section has the descriptors of training by default
    #[arg(short, long)]
    codec: Vec<String>,
    /// Timed rounds, of which the median counts
    #[arg(long, default_value_t = 15)]
    rounds: usize,
    #[arg(long, hide = true)]
    bench: bool,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Section {
    /// Encode and decode at 25 MiB and 256 KiB, as multiples of memcpy
    Speed,
    /// Encode and decode of each tensor in its own shape, as multiples of memcpy
    Tensors,
    /// A step of error feedback, and summing a frame, as multiples of memcpy
    Feedback,
    /// Time per element at 250 MiB over that at 25 MiB
    Scaling,
    /// The gain of each doubling of the threads
    Threads,
    /// A round trip of 1,000 elements
    Tiny,
    /// TOPK on constant and sorted input, over its usual time
    Order,
}

/// The median of each of the figures that a round gives, after two rounds of warming up.
fn medians<const N: usize>(rounds: usize, round: impl FnMut(usize) -> [f64; N]) -> [f64; N] {
    let mut all: Vec<[f64; N]> = (0..rounds + 2).map(round).collect::<Vec<_>>().split_off(2);
    std::array::from_fn(|figure| {
        all.select_nth_unstable_by(rounds / 2, |a, b| a[figure].total_cmp(&b[figure])).1[figure]
    })
}

/// The input and the buffers of one size, reused by every codec.
struct Rig {
    input: Storage<f32>,
    output: Storage<f32>,
    frame: Vec<u8>,
    cx: Context,
}

impl Rig {
    fn new(values: &[f32], len: usize) -> Self {
        let mut input = Storage::zeros(len).unwrap();
        input.iter_mut().zip(values.iter().cycle()).for_each(|(slot, &value)| *slot = value);
        Self { output: input.clone(), input, frame: vec![1; 5 * len + 4096], cx: context() }
    }

    fn memcpy(&mut self) -> f64 {
        seconds(|| black_box(&mut self.output).copy_from_slice(&self.input))
    }

    /// Seconds to encode and to decode.
    fn round_trip(&mut self, compressor: &Compressor) -> [f64; 2] {
        let view = view(&self.input, compressor);
        [
            seconds(|| compressor.compress_into(&view, &mut self.frame, &mut self.cx).unwrap()),
            seconds(|| REGISTRY.decompress_into(&self.frame, &mut self.output, &mut self.cx).unwrap()),
        ]
    }
}

/// A vector, as a DDP bucket is; a matrix for the codecs that need one.
fn view<'a>(values: &'a [f32], compressor: &Compressor) -> TensorView<'a> {
    let descriptor = compressor.to_string();
    let columns = if values.len() == SMALL { 256 } else { COLUMNS };
    match (descriptor.contains("rank=") || descriptor.contains("axis="))
        && values.len().is_multiple_of(columns)
    {
        true => TensorView::new(values, &[values.len() / columns, columns]).unwrap(),
        false => TensorView::from_slice(values),
    }
}

/// `descriptor`, with a bare THRESHOLD set to send 1% of `values`.
fn tuned(descriptor: &str, values: &[f32]) -> Compressor {
    if descriptor != "THRESHOLD" {
        return compressor(descriptor);
    }
    let mut magnitudes: Vec<f32> = values.iter().step_by(values.len() / SMALL + 1).map(|x| x.abs()).collect();
    let rank = magnitudes.len() * 99 / 100;
    compressor(&format!(
        "THRESHOLD:threshold={}",
        magnitudes.select_nth_unstable_by(rank, f32::total_cmp).1.max(1e-30)
    ))
}

fn speed(values: &[f32], descriptors: &[String], rounds: usize) {
    println!(
        "{:<36} {:>26} {:>26}",
        "multiples of memcpy", "25 MiB: enc   dec  (GB/s)", "256 KiB: enc   dec  (GB/s)"
    );
    let (mut large, mut small) = (Rig::new(values, LARGE), Rig::new(values, SMALL));
    for descriptor in descriptors {
        print!("{descriptor:<36}");
        for (rig, rounds) in [(&mut large, rounds), (&mut small, 10 * rounds)] {
            let mut compressor = tuned(descriptor, &rig.input);
            let [encode, decode, memcpy] = medians(rounds, |round| {
                if rig.input.len() == SMALL {
                    // New values each round, so that the branch predictor cannot learn them.
                    rig.input.copy_from_slice(&values[round % (values.len() / SMALL) * SMALL..][..SMALL]);
                    compressor = tuned(descriptor, &rig.input);
                    rig.memcpy();
                }
                let (memcpy, [encode, decode]) = (rig.memcpy(), rig.round_trip(&compressor));
                [memcpy / encode, memcpy / decode, memcpy]
            });
            print!("{encode:>13.2} {decode:>5.2} ({:>5.1})", size_of_val(&*rig.input) as f64 / memcpy / 1e9);
        }
        println!();
    }
}

/// A gradient as a batch makes it: outer products that fall off in strength, and noise.
fn synthetic_gradient(seed: u64, [rows, columns]: [usize; 2]) -> Tensor {
    let mut values = common::gaussian(seed << 16, rows * columns, 3e-4);
    for term in 1..=24 {
        let factors = common::gaussian(seed << 16 | term, rows + columns, 0.03 / (term as f32).sqrt());
        for (row, weight) in values.chunks_mut(columns).zip(&factors) {
            row.iter_mut().zip(&factors[rows..]).for_each(|(value, factor)| *value += weight * factor);
        }
    }
    common::tensor(&values, TypeEx::Float, &[rows, columns])
}

/// Each pass goes through all the tensors before the next begins, as a step of training does.
fn tensors(tensors: &[Tensor], descriptors: &[String], rounds: usize) {
    println!(
        "{:<36} {:>6} {:>6} {:>7} {:>7} {:>7}",
        "tensor by tensor, multiples of memcpy", "enc", "dec", "GB/s", "bits", "dB"
    );
    let mut rigs: Vec<_> =
        tensors.iter().map(|tensor| Rig::new(&common::floats(tensor), tensor.layout().len())).collect();
    let all =
        |rigs: &[Rig], part: fn(&Rig) -> &[f32]| rigs.iter().flat_map(part).copied().collect::<Vec<_>>();
    let values = all(&rigs, |rig| &rig.input);
    let mut cx = context();
    for descriptor in descriptors {
        let (compressor, mut bytes) = (tuned(descriptor, &values), 0);
        let [encode, decode, memcpy] = medians(rounds, |_| {
            let memcpy: f64 = rigs.iter_mut().map(Rig::memcpy).sum();
            let encode = seconds(|| {
                let lens = rigs.iter_mut().zip(tensors).map(|(rig, tensor)| {
                    let view = TensorView::new(&rig.input, tensor.layout().shape()).unwrap();
                    compressor.compress_into(&view, &mut rig.frame, &mut cx).unwrap()
                });
                bytes = lens.sum();
            });
            let decode = seconds(|| {
                for rig in &mut rigs {
                    REGISTRY.decompress_into(&rig.frame, &mut rig.output, &mut cx).unwrap();
                }
            });
            [memcpy / encode, memcpy / decode, memcpy]
        });
        let (speed, bits) =
            (size_of_val(&*values) as f64 / memcpy / 1e9, 8.0 * bytes as f64 / values.len() as f64);
        let snr = common::snr_db(&values, &all(&rigs, |rig| &rig.output));
        println!("{descriptor:<37} {encode:>6.3} {decode:>6.3} {speed:>7.1} {bits:>7.3} {snr:>7.2}");
    }
}

fn feedback(values: &[f32], descriptors: &[String], rounds: usize) {
    println!("{:<36} {:>14} {:>8} {:>8}", "multiples of memcpy at 25 MiB", "feedback step", "density", "sum");
    let mut rig = Rig::new(values, LARGE);
    for descriptor in descriptors {
        let mut feedback =
            ErrorFeedback::new(tuned(descriptor, &rig.input), FeedbackOptions::default()).unwrap();
        let [step, sum] = medians(rounds, |round| {
            let (memcpy, view) = (rig.memcpy(), view(&rig.input, feedback.compressor()));
            if round == 0 {
                // A committed step of zeros gives the residual real pages. Abandoning the timed steps then
                // keeps the density steady, and costs what committing does.
                rig.output.fill(0.0);
                let zeros = TensorView::new(&rig.output, view.layout().shape()).unwrap();
                feedback.compress_into("bucket", &zeros, &mut rig.frame, &mut rig.cx).unwrap();
                feedback.commit();
            }
            let step =
                seconds(|| feedback.compress_into("bucket", &view, &mut rig.frame, &mut rig.cx).unwrap());
            feedback.abandon();
            let sum = seconds(|| REGISTRY.accumulate(&rig.frame, &mut rig.output, 0.5, &mut rig.cx).unwrap());
            [memcpy / step, memcpy / sum]
        });
        println!("{descriptor:<36} {step:>14.2} {:>8.3} {sum:>8.2}", feedback.stats().density());
    }
}

fn scaling(values: &[f32], descriptors: &[String], rounds: usize) {
    println!("{:<36} {:>6} {:>6} {:>6}", "time per element, 250 over 25 MiB", "enc", "dec", "memcpy");
    let mut large = Rig::new(values, LARGE);
    let mut huge = Rig::new(&large.input, 10 * LARGE);
    for descriptor in descriptors {
        let compressor = tuned(descriptor, &large.input);
        let [encode, decode, memcpy] = medians(rounds.div_ceil(5), |_| {
            let [short, long] =
                [&mut large, &mut huge].map(|rig| (rig.memcpy(), rig.round_trip(&compressor)));
            [long.1[0] / short.1[0], long.1[1] / short.1[1], long.0 / short.0].map(|ratio| ratio / 10.0)
        });
        println!("{descriptor:<36} {encode:>6.2} {decode:>6.2} {memcpy:>6.2}");
    }
}

fn threads(values: &[f32], descriptors: &[String], rounds: usize) {
    println!("{:<36} threads: enc dec", "gain over one thread at 25 MiB");
    let (mut rig, cores) = (Rig::new(values, LARGE), std::thread::available_parallelism().unwrap().get());
    for descriptor in descriptors {
        let compressor = tuned(descriptor, &rig.input);
        print!("{descriptor:<36}");
        for threads in (1..=cores.ilog2()).map(|power| 1 << power) {
            let mut other = context();
            other.set_threads(threads).unwrap();
            let [encode, decode] = medians(rounds, |_| {
                let [one, many] = [(); 2].map(|()| {
                    let times = rig.round_trip(&compressor);
                    std::mem::swap(&mut rig.cx, &mut other);
                    times
                });
                [one[0] / many[0], one[1] / many[1]]
            });
            print!(" {threads:>3}: {encode:.2} {decode:.2}");
        }
        println!();
    }
}

fn tiny(values: &[f32], descriptors: &[String], rounds: usize) {
    println!("{:<36} microseconds", "round trip of 1,000 elements");
    let mut rig = Rig::new(values, 1000);
    for descriptor in descriptors {
        let compressor = tuned(descriptor, &rig.input);
        let [time] = medians(20 * rounds, |_| [seconds(|| rig.round_trip(&compressor))]);
        println!("{descriptor:<36} {:>12.2}", time * 1e6);
    }
}

fn order(values: &[f32], rounds: usize) {
    println!("TOPK:ratio=0.01 at 25 MiB, time over that on the usual input");
    let (topk, mut usual) = (compressor("TOPK:ratio=0.01"), Rig::new(values, LARGE));
    let mut ascending: Vec<f32> = usual.input.iter().map(|x| x.abs()).collect();
    ascending.sort_unstable_by(f32::total_cmp);
    let descending = ascending.iter().rev().copied().collect();
    for (name, values) in [("all equal", vec![0.5]), ("ascending", ascending), ("descending", descending)] {
        let mut rig = Rig::new(&values, LARGE);
        let [ratio] = medians(rounds, |_| [rig.round_trip(&topk)[0] / usual.round_trip(&topk)[0]]);
        println!("{name:<36} {ratio:>6.2}");
    }
}

fn main() {
    let Arguments { sections, file, codec: mut descriptors, rounds, .. } = Arguments::parse();
    let (file, rounds) = (file.map(|path| common::read_safetensors(&path)), rounds.max(1));
    let mut values: Vec<f32> = match &file {
        Some(tensors) => tensors.iter().flat_map(common::floats).collect(),
        None => common::gaussian(1, LARGE, 1e-3),
    };
    values = values.repeat(SMALL.div_ceil(values.len()));
    let training =
        if descriptors.is_empty() { TRAINING.map(String::from).to_vec() } else { descriptors.clone() };
    if descriptors.is_empty() {
        let first =
            |info: &gradpack::CodecInfo| info.examples()[0].replace("THRESHOLD:threshold=0.001", "THRESHOLD");
        descriptors = REGISTRY.codecs().map(first).collect();
    }
    println!("{} kernels", context().simd());
    let layer = || (1..).zip(LAYER).map(|(seed, shape)| synthetic_gradient(seed, shape)).collect();
    for section in if sections.is_empty() { Section::value_variants() } else { &sections } {
        println!();
        match section {
            Section::Speed => speed(&values, &descriptors, rounds),
            Section::Tensors => tensors(&file.clone().unwrap_or_else(layer), &training, rounds),
            Section::Feedback => feedback(&values, &descriptors, rounds),
            Section::Scaling => scaling(&values, &descriptors, rounds),
            Section::Threads => threads(&values, &descriptors, rounds),
            Section::Tiny => tiny(&values, &descriptors, rounds),
            Section::Order => order(&values, rounds),
        }
    }
}
