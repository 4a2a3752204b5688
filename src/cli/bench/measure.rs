//! Timing one codec on one sample, beside a plain copy.

use std::hint::black_box;
use std::time::{Duration, Instant};

use crate::{Compressor, Context, Error, ErrorKind, Layout, Result, Storage, Tensor};

use super::distortion::Distortion;
use super::sample::Sample;
use crate::Seed;
use crate::cli::REGISTRY;
use crate::cli::failure::About;
use crate::model::{Model, Options, Rules};

/// Copying, encoding and decoding take turns of this length, so that all three meet the same machine.
const TURN: Duration = Duration::from_millis(25);
/// No round of turns starts after this much time on one codec.
const TIME_PER_CODEC: Duration = Duration::from_millis(250);
/// A small input has given its fastest time long before its turn is over.
const MAX_RUNS_PER_TURN: usize = 50;
const MAX_ROUNDS: usize = 10;

/// Size and error, of one tensor or of a whole sample.
#[derive(Clone, Copy, Default)]
pub struct Outcome {
    pub elements: usize,
    pub input_bytes: usize,
    pub encoded_bytes: usize,
    pub distortion: Distortion,
}

impl Outcome {
    pub fn ratio(&self) -> f64 {
        self.input_bytes as f64 / self.encoded_bytes as f64
    }

    /// NaN where there are no elements.
    pub fn bits_per_element(&self) -> f64 {
        if self.elements == 0 { f64::NAN } else { 8.0 * self.encoded_bytes as f64 / self.elements as f64 }
    }

    fn merge(self, other: &Self) -> Self {
        Self {
            elements: self.elements + other.elements,
            input_bytes: self.input_bytes + other.input_bytes,
            encoded_bytes: self.encoded_bytes + other.encoded_bytes,
            distortion: self.distortion.merge(other.distortion),
        }
    }
}

/// Times are the fastest pass over the whole sample, in seconds.
pub struct Measurement {
    pub codec: String,
    /// The codec's own warning.
    pub caution: Option<String>,
    pub total: Outcome,
    pub tensors: Vec<Outcome>,
    pub copy_seconds: f64,
    pub encode_seconds: f64,
    pub decode_seconds: f64,
}

impl Measurement {
    /// Uncompressed gigabytes a second.
    pub fn gbps(&self, seconds: f64) -> f64 {
        self.total.input_bytes as f64 / seconds / 1e9
    }
}

/// A sample with the buffers that every codec reuses.
pub struct Rig<'a> {
    sample: &'a Sample,
    /// What the first round trip gave, which every timed one must give again.
    expected: Vec<Tensor>,
    /// The destination of the copy and of the decoder alike.
    outputs: Vec<Tensor>,
    /// The frames, back to back as they would be sent, and where each ends.
    wire: Storage<u8>,
    frame_ends: Vec<usize>,
}

impl<'a> Rig<'a> {
    pub fn new(sample: &'a Sample) -> Result<Self> {
        let buffers =
            || sample.entries.iter().map(|(_, layout)| Tensor::zeros(layout.clone())).collect::<Result<_>>();
        let (wire, frame_ends) = (Storage::default(), Vec::new());
        Ok(Self { sample, expected: buffers()?, outputs: buffers()?, wire, frame_ends })
    }

    /// The inner error says why the codec cannot take this sample; the outer one is a failed round trip.
    pub fn measure(&mut self, codec: &Compressor, cx: &mut Context) -> Result<Result<Measurement>> {
        let started = Instant::now();
        let compressors = match self.prepare(codec, cx) {
            Ok(compressors) => compressors,
            Err(refusal) => return Ok(Err(refusal)),
        };
        let tensors = self.first_round_trip(&compressors, cx)?;

        let [mut copy_seconds, mut encode_seconds, mut decode_seconds] = [f64::INFINITY; 3];
        for _ in 0..MAX_ROUNDS {
            take_turn(&mut copy_seconds, || self.copy())?;
            take_turn(&mut encode_seconds, || self.encode(&compressors, cx))?;
            self.spoil_outputs();
            take_turn(&mut decode_seconds, || self.decode(cx))?;
            for ((name, _), (output, expected)) in
                self.sample.entries.iter().zip(self.outputs.iter().zip(&self.expected))
            {
                check_same(name, output, expected, "the first round trip")?;
            }
            if started.elapsed() > TIME_PER_CODEC {
                break;
            }
        }
        let total = tensors.iter().fold(Outcome::default(), Outcome::merge);
        Ok(Ok(Measurement {
            codec: codec.to_string(),
            caution: codec.info().warning().map(str::to_owned),
            total,
            tensors,
            copy_seconds,
            encode_seconds,
            decode_seconds,
        }))
    }

    /// Gives each tensor the codec that `compress` would, and encodes them all once.
    fn prepare(&mut self, codec: &Compressor, cx: &mut Context) -> Result<Vec<Compressor>> {
        let (mut model, mut room) = (Model::default(), 0usize);
        for ((name, _), tensor) in self.sample.entries.iter().zip(&self.sample.tensors) {
            model.add(name, tensor.view());
        }
        let rules = Rules::new(&REGISTRY, [("*", codec.clone())])?;
        let compressors =
            model.compressors(&rules, &Options { threads: cx.threads(), ..Options::default() })?;
        for (compressor, (_, layout)) in compressors.iter().zip(&self.sample.entries) {
            room = room.saturating_add(compressor.max_compressed_len(layout)?);
        }
        if room > self.wire.len() {
            self.wire = Storage::zeros(room)?;
        }
        self.encode(&compressors, cx).map(|()| compressors)
    }

    /// Untimed. With the encoding before it, it touches every page that the timed passes will use.
    fn first_round_trip(&mut self, compressors: &[Compressor], cx: &mut Context) -> Result<Vec<Outcome>> {
        self.spoil_outputs();
        self.decode(cx)?;
        let (mut outcomes, mut start) = (Vec::new(), 0);
        for (position, (name, layout)) in self.sample.entries.iter().enumerate() {
            let (input, output) = (&self.sample.tensors[position], &self.outputs[position]);
            if !compressors[position].is_lossy() {
                check_same(name, output, input, "the input")?;
            }
            self.expected[position].as_bytes_mut().copy_from_slice(output.as_bytes());
            let end = self.frame_ends[position];
            outcomes.push(outcome(layout, end - start, Distortion::between(input, output)?));
            start = end;
        }
        Ok(outcomes)
    }

    /// Otherwise a decoder that skipped some elements would pass on what the copy left there.
    fn spoil_outputs(&mut self) {
        self.outputs.iter_mut().for_each(|output| output.as_bytes_mut().fill(0x55));
    }

    fn copy(&mut self) -> Result<()> {
        for (output, input) in self.outputs.iter_mut().zip(&self.sample.tensors) {
            black_box(output.as_bytes_mut()).copy_from_slice(black_box(input.as_bytes()));
        }
        Ok(())
    }

    fn encode(&mut self, compressors: &[Compressor], cx: &mut Context) -> Result<()> {
        self.frame_ends.clear();
        let mut end = 0;
        for (position, (tensor, (name, _))) in
            self.sample.tensors.iter().zip(&self.sample.entries).enumerate()
        {
            cx.set_seed(Seed::new(0).tensor(position as u64));
            end += compressors[position]
                .compress_into(&tensor.view(), &mut self.wire[end..], cx)
                .about_tensor(name)?;
            self.frame_ends.push(end);
        }
        Ok(())
    }

    fn decode(&mut self, cx: &mut Context) -> Result<()> {
        let mut start = 0;
        for (output, &end) in self.outputs.iter_mut().zip(&self.frame_ends) {
            REGISTRY.decompress_into(&self.wire[start..end], output.as_bytes_mut(), cx)?;
            start = end;
        }
        Ok(())
    }
}

fn outcome(layout: &Layout, encoded_bytes: usize, distortion: Distortion) -> Outcome {
    Outcome { elements: layout.len(), input_bytes: layout.byte_len(), encoded_bytes, distortion }
}

fn check_same(name: &str, decoded: &Tensor, wanted: &Tensor, what: &str) -> Result<()> {
    if decoded.as_bytes() == wanted.as_bytes() {
        return Ok(());
    }
    Err(Error::new(ErrorKind::Corrupt, format!("the round trip differs from {what}"))).about_tensor(name)
}

/// Repeats `pass` for one turn and lowers `fastest` to its best time.
fn take_turn(fastest: &mut f64, mut pass: impl FnMut() -> Result<()>) -> Result<()> {
    let turn = Instant::now();
    for _ in 0..MAX_RUNS_PER_TURN {
        let started = Instant::now();
        pass()?;
        *fastest = fastest.min(started.elapsed().max(Duration::from_nanos(1)).as_secs_f64());
        if turn.elapsed() > TURN {
            break;
        }
    }
    Ok(())
}
