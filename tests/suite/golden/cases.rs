//! The frames that `tests/golden` must have.

use gradpack::{Tensor, TypeEx};

use crate::common::*;

#[derive(Clone, Copy, Debug)]
pub enum Values {
    /// Normal, with a scale for each row and each column.
    Gradient,
    /// Across the range of the integer casts.
    Large,
    /// Zero but for every 16th row.
    FewRows,
    /// With NaN, infinities, -0, a subnormal and the largest value.
    Special,
    /// Half zeros, of either sign.
    Holes,
    /// 1, 2, 3 and so on.
    Counter,
    /// A few distinct values.
    Palette,
    /// One row, over and over.
    Tiles,
    /// Two outer products and a little noise, with a few zeros.
    LowRank,
    /// Powers of two in rows of 128, and after the middle in rows of 192.
    Bucket,
    /// Normal, far below 1e-12.
    Faint,
    /// Small integers, nearly all 1.
    Skewed,
    /// All NaN.
    Spoiled,
    /// With every exponent that an `f32` has.
    Wide,
    /// Evenly spread from -1 to 1.
    Uniform,
    /// All zeros.
    Silent,
    /// Normal, with rows that differ a little, and a few outliers.
    Weights,
    /// Normal about 1, with one large column in eight, and a quarter of zeros.
    Pruned,
    /// Normal and small, with the eight bits of a `bf16` but for one in 300.
    Narrow,
    /// Normal about a mean for each column, with a few zeros of either sign.
    Embedding,
}

use TypeEx::*;
use Values::*;

const MATRIX: &[usize] = &[13, 21];
const TWO_CHUNKS: &[usize] = &[258, 256];

/// The paths through a decoder that its codec's examples do not take.
const MODES: &[(&str, TypeEx, &[usize], Values)] = &[
    ("LZ4", Double, &[40, 30], FewRows),
    ("ZSTD", Bfloat16, TWO_CHUNKS, FewRows),
    ("GZIP", Uint8, &[40, 30], FewRows),
    ("FLOAT16:scale=auto+LZ4", Float, &[40, 30], FewRows),
    ("TOPK:ratio=0.2+GZIP", Float, &[40, 30], Large),
    ("FLOAT16", Float16, MATRIX, Special),
    ("FLOAT16", E4m3, MATRIX, Special),
    ("BFLOAT16", Float16, MATRIX, Large),
    ("FLOAT16:scale=auto", Double, MATRIX, Gradient),
    ("INT8", Float8, MATRIX, Large),
    ("UINT8", Float, MATRIX, Large),
    ("INT16", E5m2, MATRIX, Large),
    ("THRESHOLD:threshold=2", Float, TWO_CHUNKS, FewRows),
    ("TOPK:ratio=0.002", Float, TWO_CHUNKS, Gradient),
    ("TOPK:ratio=1", Float16, &[40], Gradient),
    ("TOPK:ratio=0.1,values=FLOAT16", Float, MATRIX, Gradient),
    ("TOPK:ratio=0.1,values=BFLOAT16", Double, MATRIX, Gradient),
    ("TOPK:ratio=0.1,values=E5M2", Float, MATRIX, Gradient),
    ("RANDK:ratio=0.003", Float, TWO_CHUNKS, Gradient),
    ("RANDK:k=1", Float, TWO_CHUNKS, Gradient),
    ("QUANT:bits=2,scale=tensor,rounding=stochastic", Float, MATRIX, Gradient),
    ("QUANT:bits=3,block=10", Float, MATRIX, Gradient),
    ("QUANT:bits=4,axis=0", Float, MATRIX, Gradient),
    ("QUANT:bits=5,axis=1", Float, &[5, 6, 7], Gradient),
    ("QUANT:bits=6,rounding=stochastic", Float, MATRIX, Gradient),
    ("QUANT:bits=7,axis=-1", Float16, MATRIX, Gradient),
    ("SIGN", Float, &[40, 30], FewRows),
    ("SIGN:axis=1", Float, &[220, 300], Gradient),
    ("E4M3:block=16", Float, MATRIX, Gradient),
    ("E5M2:axis=0", Float, MATRIX, Gradient),
    ("MXFP8:element=e5m2", Float, MATRIX, Gradient),
    ("EXACT", Bfloat16, &[130, 64], Gradient),
    ("EXACT", Float16, &[40, 70], Holes),
    ("EXACT", Double, MATRIX, Holes),
    ("EXACT", Float, TWO_CHUNKS, FewRows),
    ("EXACT", Int16, &[40, 70], Gradient),
    ("EXACT", Int32, &[40, 70], Large),
    ("EXACT", Bool, &[40, 70], FewRows),
    ("EXACT", Int64, &[3000], Counter),
    ("EXACT", Float, &[3000], Palette),
    ("EXACT", Float, &[100, 50], Tiles),
    ("EXACT:mode=small", E4m3, &[130, 70], Gradient),
    ("EXACT:mode=small", Bfloat16, &[40, 70], Holes),
    ("EXACT:mode=small", Bfloat16, &[1 << 19], Bucket),
    ("EXACT:mode=small", Uint8, &[1 << 16], Skewed),
    ("EXACT:mode=small", Uint8, &[1 << 18], Skewed),
    ("EXACT", Bfloat16, &[110, 601], Weights),
    ("EXACT:mode=small", Float, &[30, 700], Weights),
    ("EXACT:mode=small", Float16, &[60, 500], Pruned),
    ("EXACT", Float16, &[30, 301], Narrow),
    ("EXACT:mode=small", Float16, &[300, 65], Embedding),
    ("EXACT:mode=small", Bfloat16, &[300, 128], Embedding),
    ("RATE:bits=4", Float, &[128, 100], Gradient),
    ("RATE:bits=12", Float, MATRIX, Large),
    ("RATE:bits=3", Float, &[100, 90], Palette),
    ("RATE:bits=0.1", Float, &[520, 1024], FewRows),
    ("RATE:bits=2", Float, &[300, 256], Gradient),
    ("RATE:bits=1.3", Float, &[300, 256], Gradient),
    ("RATE:bits=1", Float, MATRIX, Spoiled),
    ("RATE:bits=1", Float, &[1, 70], FewRows),
    ("RATE:bits=1,rounding=stochastic", Float, &[128, 100], Gradient),
    ("RATE:bits=2,rank=4", Float, &[70, 90], LowRank),
    ("RATE:max_error=0.01", Double, &[70, 90], Holes),
    ("RATE:max_error=1e-30", Float, &[70], Gradient),
    ("RATE:snr=20,rank=2", Bfloat16, &[70, 90], LowRank),
    ("LOWRANK:rank=2", Float16, &[7, 10, 90], LowRank),
    ("LOWRANK:rank=1", Float, &[400, 330], LowRank),
    ("LOWRANK:rank=1", Float, MATRIX, Faint),
    ("LOWRANK:rank=1", Float, MATRIX, Spoiled),
    ("FLOAT16", Bfloat16, MATRIX, Wide),
    ("BFLOAT16", Float16, MATRIX, Special),
    ("FLOAT16:scale=auto", Float, MATRIX, Faint),
    ("TOPK:ratio=0.5,values=QUANT", Float, &[5, 14], Special),
    ("SIGN:axis=0+ZSTD", Float, &[40, 30], FewRows),
    ("E4M3:scale=tensor", Float, &[2, 3, 2, 5], Faint),
    ("MXFP4", Float, MATRIX, Wide),
    ("MXFP4", Float, &[7, 45], Gradient),
    ("MXFP8", Bfloat16, &[3, 2, 70], Special),
    ("UINT8", Float, MATRIX, Counter),
    ("INT16:scale=none", Bfloat16, MATRIX, Large),
    ("FLOAT16", Float, &[40, 70], Gradient),
    ("EXACT", Double, &[40, 70], Wide),
    ("EXACT", Int64, &[40, 70], Gradient),
    ("EXACT", Float16, &[130, 64], Gradient),
    ("EXACT", E5m2, &[40, 70], Gradient),
    ("EXACT", Uint16, &[3000], Counter),
    ("EXACT", Double, &[3000], Palette),
    ("EXACT:mode=small", Bfloat16, &[(1 << 19) + 1000], Bucket),
    ("RATE:bits=0.5", Float, &[1400, 101], Gradient),
    ("RATE:bits=0.1,rank=2", Float, &[400, 330], LowRank),
    ("RATE:bits=2", Float, &[400, 330], Silent),
    ("RATE:bits=8,rounding=stochastic", Float, &[40, 70], Uniform),
    ("RATE:bits=3,rounding=stochastic", Float, &[40, 70], Holes),
    ("RATE:max_error=0.05", Float, &[40, 70], Uniform),
    ("RATE:bits=6", Float, MATRIX, Wide),
    ("RATE:bits=0.5", Float, &[3000], Skewed),
    ("RATE:bits=2", Float, &[40, 70], Counter),
    ("RATE:bits=1.3", Float, &[40, 70], Uniform),
    ("RATE:bits=6", Bfloat16, &[400, 330], Palette),
];

pub struct Case {
    pub descriptor: String,
    type_ex: TypeEx,
    shape: &'static [usize],
    values: Values,
}

pub fn all() -> Vec<Case> {
    let mut cases: Vec<Case> = Vec::new();
    let mut add = |descriptor: &str, type_ex, shape, values| {
        let case = Case { descriptor: descriptor.into(), type_ex, shape, values };
        if cases.iter().all(|known| known.name() != case.name()) {
            cases.push(case);
        }
    };
    for info in REGISTRY.codecs() {
        info.examples().iter().for_each(|example| add(example, Float, MATRIX, Gradient));
        let typical = &info.examples()[0];
        add(typical, Bfloat16, &[70], Gradient);
        add(typical, Float, &[5, 14], Special);
        add(typical, Float, &[], Large);
        add(typical, Float, &[2, 0], Gradient);
    }
    TypeEx::ALL.iter().for_each(|&type_ex| add("NOOP", type_ex, &[2, 1, 3], Large));
    MODES.iter().for_each(|&(descriptor, type_ex, shape, values)| add(descriptor, type_ex, shape, values));
    cases
}

impl Case {
    /// A new payload version makes every case a new one.
    pub fn name(&self) -> String {
        let Self { descriptor, type_ex, shape, values } = self;
        let version = compressor(descriptor).info().payload_version();
        format!("{descriptor} v{version} {type_ex} {shape:?} {values:?}")
    }

    pub fn input(&self) -> Tensor {
        let columns = self.shape.last().map_or(1, |&extent| extent.max(1));
        let scale = |index: usize| 0.5f32.powi((index * 3 % 7) as i32);
        let specials = [f32::NAN, f32::INFINITY, f32::NEG_INFINITY, -0.0, 1e-40, f32::MAX];
        let normals = gaussian(8, self.shape.iter().product(), 1.0);
        let value = |(index, normal): (usize, f32)| match self.values {
            Gradient => 4.0 * normal * scale(index / columns) * scale(index % columns),
            Large => 3e4 * normal * scale(index).powi(2),
            FewRows if index / columns % 16 != 1 => 0.0,
            Special if (40..46).contains(&index) => specials[index - 40],
            FewRows | Special => normal,
            Holes => normal * f32::from(normal.abs() > 0.67),
            Counter => (index + 1) as f32,
            Palette => (2.0 * normal).round().exp(),
            Tiles => normals[index % columns],
            LowRank if index % 97 == 5 => 0.0,
            LowRank => {
                let (row, column) = (index / columns, index % columns);
                normals[row] * normals[100 + column]
                    + normals[200 + row] * normals[300 + column]
                    + normal / 50.0
            }
            Bucket => {
                let row_len = if index < normals.len() / 2 { 128 } else { 192 };
                ((2.0 * normals[index % row_len]).round() + normals[500 + index / row_len].round()).exp2()
                    * if normal > 2.0 { 2.0 } else { 1.0 }
            }
            Faint => 1e-20 * normal,
            Skewed => 1.0 + (normal.powi(4) / 8.0).floor().min(7.0),
            Spoiled => f32::NAN,
            Wide => normal.clamp(-1.9, 1.9) * f32::from_bits((index as u32 * 37 % 255) << 23),
            Uniform => (index * 7919 % 1001) as f32 / 500.0 - 1.0,
            Silent => 0.0,
            Weights if index % 5000 == 7 => 1e9,
            Weights => normal * (1.0 + (index / columns % 8) as f32 / 8.0),
            Narrow if index % 300 == 0 => 0.02 * normal,
            Narrow => f32::from_bits((0.02 * normal).to_bits() & 0xFFFF_0000),
            Embedding if index % 500 == 0 => 0.0 * normal,
            Embedding => normal + 2.0 * normals[index % columns],
            Pruned if index * 7919 % 1001 < 250 => 0.0,
            Pruned => (1.0 + normal) * if (index % columns).is_multiple_of(8) { 4.0 } else { 1.0 },
        };
        tensor(&normals.iter().copied().enumerate().map(value).collect::<Vec<_>>(), self.type_ex, self.shape)
    }
}
