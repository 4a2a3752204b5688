//! The tensors to measure on: a file's, or a synthetic gradient.

use crate::{Layout, Tensor, TypeEx};

use crate::cli::failure::{About, Result};
use crate::cli::input::Input;

/// The weights of a transformer block of width 640, with the typical size of each one's gradient: 18.8 MiB.
const SYNTHETIC_LAYERS: [(&str, [usize; 2], f32); 4] = [
    ("attention.qkv", [1920, 640], 4e-4),
    ("attention.out", [640, 640], 9e-4),
    ("mlp.up", [2560, 640], 3e-4),
    ("mlp.down", [640, 2560], 6e-4),
];
/// A layer's gradient is a sum of outer products, of which a few are strong.
const STRONG_DIRECTIONS: usize = 8;

pub struct Sample {
    pub name: String,
    pub entries: Vec<(String, Layout)>,
    pub tensors: Vec<Tensor>,
}

impl Sample {
    pub fn load(input: &Input, max_inflated_bytes: u64) -> Result<Self> {
        let mut reader = input.tensor_file(max_inflated_bytes)?;
        let entries = reader.tensors().to_vec();
        let tensors = (0..entries.len()).map(|position| reader.read(position)).collect::<Result<_, _>>();
        Ok(Self { name: input.name.clone(), entries, tensors: tensors.about(&input.name)? })
    }

    /// Small values with heavy tails, a scale for each row and column, and some low-rank structure.
    pub fn synthetic() -> Result<Self> {
        let mut noise = Noise(1);
        let mut sample = Self { name: "synthetic".to_owned(), entries: Vec::new(), tensors: Vec::new() };
        for (layer, shape, scale) in SYNTHETIC_LAYERS {
            noise.fill_matrix(sample.add(format!("{layer}.weight"), &shape)?, shape[1], scale);
            sample.add(format!("{layer}.bias"), &shape[..1])?.fill_with(|| 4.0 * scale * noise.normal());
        }
        Ok(sample)
    }

    fn add(&mut self, name: String, shape: &[usize]) -> crate::Result<&mut [f32]> {
        let layout = Layout::new(TypeEx::Float, shape)?;
        let position = self.tensors.len();
        self.tensors.push(Tensor::zeros(layout.clone())?);
        self.entries.push((name, layout));
        self.tensors[position].as_slice_mut()
    }
}

/// SplitMix64, so that the sample is the same on every run.
struct Noise(u64);

impl Noise {
    /// Close to normal: the centred sum of four uniform 16-bit draws.
    fn normal(&mut self) -> f32 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mut bits = self.0;
        for (shift, multiplier) in [(30, 0xbf58_476d_1ce4_e5b9), (27, 0x94d0_49bb_1331_11eb), (31, 1)] {
            bits = (bits ^ bits >> shift).wrapping_mul(multiplier);
        }
        let sum: u64 = (0..4).map(|draw| bits >> (16 * draw) & 0xffff).sum();
        (sum as f32 / 65535.0 - 2.0) * 3f32.sqrt()
    }

    /// A log-normal scale for a row or column, and its share in each strong direction.
    fn line(&mut self) -> (f32, [f32; STRONG_DIRECTIONS]) {
        ((0.5 * self.normal()).exp(), std::array::from_fn(|k| self.normal() / (k as f32 + 1.0).sqrt()))
    }

    fn fill_matrix(&mut self, matrix: &mut [f32], row_len: usize, scale: f32) {
        let columns: Vec<_> = (0..row_len).map(|_| self.line()).collect();
        for row in matrix.chunks_mut(row_len) {
            let (row_scale, left) = self.line();
            for (value, (column_scale, right)) in row.iter_mut().zip(&columns) {
                let structure: f32 = left.iter().zip(right).map(|(a, b)| a * b).sum();
                *value = scale * row_scale * column_scale * (0.7 * structure + self.normal());
            }
        }
    }
}
