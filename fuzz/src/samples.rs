//! The tensors, descriptors and frames that seeds are made of.

use gradpack::{CodecInfo, Layout, Registry, Tensor, TypeEx};

use crate::{chosen_codecs, context};

/// How many patterns [`tensor`] has.
pub const PATTERNS: u8 = 16;

/// A gradient of some pattern, the same on every run.
pub fn tensor(layout: Layout, pattern: u8, seed: u8) -> Tensor {
    let mut state = u64::from(seed);
    let mut noise = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        (state >> 32) as i32 as f32 / i32::MAX as f32
    };
    let columns = layout.shape().last().map_or(1, |&extent| extent.max(1));
    let scale = |index: usize| 0.5f32.powi((index * 5 % 11) as i32);
    let value = |index: usize| {
        let (row, column, noise) = (index / columns, index % columns, noise());
        match pattern % PATTERNS {
            0 => 4.0 * noise,
            1 => noise * scale(row) * scale(column),
            2 => f32::from(u8::from(row % 16 == 1)) * noise,
            3 => f32::from_bits(noise.to_bits() & 0xFFFF_0000),
            4 => (row as f32 - 3.0) * scale(column) + noise / 64.0,
            5 => f32::from(u8::from(noise > 0.98)) * noise,
            6 => [noise, f32::NAN, -0.0, 1e-40, f32::MAX, f32::NEG_INFINITY][(index % 61).saturating_sub(55)],
            7 => f32::from(u8::from(noise.abs() > 0.3)) * noise,
            8 => 1.0 + index as f32,
            9 => (noise * 3.0).round().exp(),
            10 => (column as f32).sqrt(),
            11 => f32::from(seed),
            13 => (noise + f32::sin(1e4 * noise) + f32::sin(index as f32)) / 64.0,
            // Few have their lowest bits, so lossless codecs patch those in.
            14 => f32::from_bits(noise.to_bits() & if index.is_multiple_of(97) { !0 } else { !7 }),
            // Each column leans to one sign.
            15 => (noise + f32::sin(1e4 * noise) + f32::sin(column as f32 * 2.0)) / 64.0,
            _ => 1.0 + (8.0 * noise.powi(16)).floor(),
        }
    };
    let values: Vec<f32> = (0..layout.len()).map(value).collect();
    let (type_ex, mut tensor) = (layout.type_ex(), Tensor::zeros(layout).unwrap());
    gradpack::convert(bytemuck::cast_slice(&values), TypeEx::Float, tensor.as_bytes_mut(), type_ex).unwrap();
    tensor
}

pub fn small(type_ex: TypeEx, shape: &[usize]) -> Tensor {
    tensor(Layout::new(type_ex, shape).unwrap(), 0, 1)
}

/// The codec's examples, and each key alone at each choice and at both ends of its range.
pub fn descriptors(registry: &Registry, info: &CodecInfo) -> Vec<String> {
    let mut descriptors = info.examples().to_vec();
    for parameter in info.parameters() {
        let accepted = parameter.accepts();
        let settings =
            accepted.split([' ', ',']).map(|word| format!("{}:{}={word}", info.name(), parameter.key()));
        descriptors.extend(settings.filter(|descriptor| registry.compressor(descriptor).is_ok()));
    }
    descriptors
}

/// A tensor to compress, by its recipe.
pub struct Case {
    pub descriptor: String,
    pub layout: Layout,
    pub pattern: u8,
}

/// For each chosen codec: every descriptor, and its examples on every type, pattern and kind of shape.
pub fn cases(registry: &Registry) -> Vec<Case> {
    let mut cases = Vec::new();
    for info in chosen_codecs(registry) {
        let usual = if info.types().contains(&TypeEx::Float) { TypeEx::Float } else { info.types()[0] };
        let mut add = |descriptor: &str, type_ex, shape: &[usize], pattern| {
            let layout = Layout::new(type_ex, shape).unwrap();
            cases.push(Case { descriptor: descriptor.into(), layout, pattern });
        };
        descriptors(registry, info).iter().for_each(|descriptor| add(descriptor, usual, &[13, 21], 1));
        info.types().iter().for_each(|&type_ex| add(&info.examples()[0], type_ex, &[33, 17], 1));
        for example in info.examples() {
            (0..PATTERNS).for_each(|pattern| add(example, usual, &[20, 35], pattern));
            let narrowest = *info.types().iter().min_by_key(|type_ex| type_ex.width()).unwrap();
            add(example, narrowest, &[130, 70], 0);
            // An entropy stream gets more states as it grows, and each count has its own vector kernel.
            if !info.is_lossy() && info.types().contains(&TypeEx::Uint8) {
                (16..=18).for_each(|log_len| add(example, TypeEx::Uint8, &[1 << log_len], 12));
            }
            // Enough plain noise for a joint code to pay, in a frame that is still short.
            if !info.is_lossy() && info.types().contains(&TypeEx::Bfloat16) {
                add(example, TypeEx::Bfloat16, &[40, 550], 13);
                add(example, TypeEx::Bfloat16, &[300, 65], 15);
            }
            for shape in [&[][..], &[0], &[11], &[70], &[4, 3, 3, 2], &[3, 45]] {
                add(example, usual, shape, 0);
            }
            // Large enough for tables and contexts to pay, and then for a second chunk.
            for (shape, pattern) in
                [([64, 96], 1), ([64, 96], 4), ([60, 70], 8), ([60, 70], 9), ([258, 256], 2)]
            {
                add(example, usual, &shape, pattern);
            }
        }
    }
    cases
}

/// The frames of those [`cases`] that the codec takes, up to a length that mutates quickly.
pub fn frames(registry: &Registry, max_len: usize) -> Vec<Vec<u8>> {
    let mut cx = context();
    let compress = |Case { descriptor, layout, pattern }| {
        registry.compress(&tensor(layout, pattern, 1).view(), &descriptor, &mut cx).ok()
    };
    cases(registry).into_iter().filter_map(compress).filter(|frame| frame.len() <= max_len).collect()
}
