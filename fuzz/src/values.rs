//! Comparing decoded tensors.

use gradpack::{CompressionDescriptor, Tensor, TypeEx};

/// The elements as accumulators get them: in `f32`, with finite values kept finite.
pub fn floats(tensor: &Tensor) -> Vec<f32> {
    let narrow = |x: f64| if x.is_finite() { (x as f32).clamp(f32::MIN, f32::MAX) } else { x as f32 };
    match tensor.as_slice::<f64>() {
        Ok(doubles) => doubles.iter().copied().map(narrow).collect(),
        Err(_) => {
            let mut values = vec![0.0; tensor.layout().len()];
            let (from, out) = (tensor.layout().type_ex(), bytemuck::cast_slice_mut(&mut values));
            gradpack::convert(tensor.as_bytes(), from, out, TypeEx::Float).unwrap();
            values
        }
    }
}

pub fn doubles(tensor: &Tensor) -> Vec<f64> {
    let mut values = vec![0.0; tensor.layout().len()];
    let (from, out) = (tensor.layout().type_ex(), bytemuck::cast_slice_mut(&mut values));
    gradpack::convert(tensor.as_bytes(), from, out, TypeEx::Double).unwrap();
    values
}

/// Equal bit for bit, except that CPUs may pick any NaN as the result of arithmetic.
pub fn same_floats(a: &[f32], b: &[f32]) -> bool {
    bytemuck::cast_slice::<_, u8>(a) == bytemuck::cast_slice::<_, u8>(b)
        || a.iter().zip(b).all(|(a, b)| a.to_bits() == b.to_bits() || (a.is_nan() && b.is_nan()))
}

/// Whether two decodings of `frame` agree. Only a lossy codec does arithmetic on a NaN.
pub fn same_decoding(frame: &[u8], a: &Tensor, b: &Tensor) -> bool {
    a == b || (CompressionDescriptor::read(frame).unwrap().is_lossy() && same_floats(&floats(a), &floats(b)))
}
