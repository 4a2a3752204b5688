//! A tensor of any type, shape, strides and values, through any descriptor and back.

use gradpack::{Compressor, ErrorKind, Layout, Registry, Seed, SimdLevel, Tensor, TensorView};

use crate::input::{Input, put_shape};
use crate::samples::{self, Case};
use crate::{context, is_chosen, values};

/// Room for a second chunk.
const MAX_ELEMENTS: usize = 70_000;

pub fn run(registry: &Registry, input: &[u8]) {
    let mut input = Input(input);
    let Some(Ok(compressor)) = input.line().map(|descriptor| registry.compressor(descriptor)) else { return };
    let Ok(layout) = Layout::new(input.pick(compressor.info().types()), &input.shape()) else { return };
    if layout.len() > MAX_ELEMENTS || !is_chosen(compressor.info()) {
        return;
    }
    let (level, walk) = (input.pick(&SimdLevel::available().collect::<Vec<_>>()), input.byte());
    let (pattern, seed, repeats) = (input.byte(), input.byte(), input.byte());
    let mut stored = samples::tensor(layout, pattern, seed);
    // The rest of the input replaces the pattern's first values, once or over and over.
    for part in stored.as_bytes_mut().chunks_mut(input.0.len().max(1)).take(1 << (repeats % 20)) {
        let len = part.len().min(input.0.len());
        part[..len].copy_from_slice(&input.0[..len]);
    }
    let view = strided(&stored, walk);
    let packed = view.to_tensor().unwrap();

    let mut cx = context();
    cx.set_seed(Seed::new(seed.into()));
    cx.set_simd(SimdLevel::Scalar).unwrap();
    let frame = match compressor.compress(&packed.view(), &mut cx) {
        Ok(frame) => frame,
        // A setting may not suit the shape, which the bound must already say.
        Err(error) if compressor.max_compressed_len(packed.layout()).is_err() => {
            return assert_ne!(error.kind(), ErrorKind::Corrupt);
        }
        Err(error) if compressor.is_lossy() && is_outside_f32(&packed) => {
            return assert_eq!(error.kind(), ErrorKind::InvalidInput);
        }
        Err(error) => panic!("{compressor} on {view:?}: {error}"),
    };

    cx.set_simd(level).unwrap();
    cx.set_threads(2).unwrap();
    let mut buffer = vec![0xA5; compressor.max_compressed_len(view.layout()).unwrap()];
    let len = compressor.compress_into(&view, &mut buffer, &mut cx).unwrap();
    assert!(
        buffer[..len] == frame,
        "{compressor} at {level} on {view:?} differs from scalar on a packed copy"
    );
    let received = registry.decompress(&frame, &mut cx).unwrap();
    check_values(&compressor, &packed, &received);
    if compressor.info().name() == "RATE" {
        check_goal(&compressor.to_string(), frame.len(), &packed, &received);
    }
}

/// The tensor with axes rotated, and its first axis reversed or repeating one index, as `walk` says.
fn strided(stored: &Tensor, walk: u8) -> TensorView<'_> {
    let rank = stored.layout().rank();
    let axes: Vec<_> = (0..rank).map(|axis| (axis + usize::from(walk % 4)) % rank).collect();
    let rotated = stored.view().permute(&axes).unwrap();
    let (layout, mut strides, mut offset) = (rotated.layout(), rotated.strides().to_vec(), 0);
    match (walk / 4 % 4, strides.first_mut()) {
        (1, Some(stride)) if !layout.is_empty() => {
            offset = (layout.shape()[0] - 1) * stride.unsigned_abs();
            *stride = -*stride;
        }
        (2, Some(stride)) => *stride = 0,
        _ => {}
    }
    TensorView::strided(stored.as_bytes(), layout.type_ex(), layout.shape(), &strides, offset).unwrap()
}

/// Whether these are doubles whose largest finite magnitude is no normal `f32`.
fn is_outside_f32(tensor: &Tensor) -> bool {
    let magnitudes = tensor.as_slice::<f64>().unwrap_or_default().iter().map(|value| value.abs());
    let peak = magnitudes.filter(|magnitude| magnitude.is_finite()).fold(0.0, f64::max);
    peak != 0.0 && !(f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX)).contains(&peak)
}

fn check_values(compressor: &Compressor, sent: &Tensor, received: &Tensor) {
    assert_eq!(sent.layout(), received.layout());
    if !compressor.is_lossy() {
        return assert!(sent == received, "{compressor} lost bits");
    }
    let (sent, received) = (values::floats(sent), values::floats(received));
    let is_zero = |values: &[f32]| values.iter().all(|&value| value == 0.0);
    assert!(!is_zero(&sent) || is_zero(&received), "{compressor} made something of zeros");
    let is_finite = |values: &[f32]| values.iter().all(|value| value.is_finite());
    if compressor.policy().keeps_finiteness {
        assert_eq!(is_finite(&sent), is_finite(&received), "{compressor} changed whether all is finite");
    }
}

/// `RATE` promises a size, a quality or a largest error.
fn check_goal(descriptor: &str, frame_len: usize, sent: &Tensor, received: &Tensor) {
    const HEADER_LEN: f64 = 64.0;
    let goal =
        |key| descriptor.split([':', ',', '+']).find_map(|part| part.strip_prefix(key)?.parse::<f64>().ok());
    if let Some(bits) = goal("bits=").filter(|_| !descriptor.contains('+')) {
        let budget = bits * sent.layout().len() as f64 / 8.0 + HEADER_LEN;
        assert!(frame_len as f64 <= budget, "{descriptor} took {frame_len} bytes of {budget}");
    }
    let (sent, received) = (values::doubles(sent), values::doubles(received));
    if !sent.iter().all(|value| value.abs() <= f32::MAX.into()) {
        return;
    }
    let errors = sent.iter().zip(&received).map(|(sent, received)| (sent - received).abs());
    if let Some(most) = goal("max_error=") {
        assert!(errors.clone().all(|error| error <= most), "{descriptor} broke its bound");
    }
    if let Some(least) = goal("snr=") {
        let (signal, noise): (f64, f64) = (sent.iter().map(|x| x * x).sum(), errors.map(|x| x * x).sum());
        let snr = 10.0 * (signal / noise).log10();
        assert!(noise == 0.0 || snr >= least - 1e-3, "{descriptor} gave {snr} dB");
    }
}

pub fn seeds(registry: &Registry) -> Vec<Vec<u8>> {
    let seed = |(index, Case { descriptor, layout, pattern }): (usize, Case)| {
        let types = registry.compressor(&descriptor).unwrap().info().types().to_vec();
        let mut input = format!("{descriptor}\n").into_bytes();
        input.push(types.iter().position(|&type_ex| type_ex == layout.type_ex()).unwrap() as u8);
        put_shape(&mut input, layout.shape());
        input.extend([index as u8, (index / 3) as u8, pattern, 1, (index % 7) as u8]);
        input.extend([0.75, 0.75, 0.75, f32::NAN, 1e30][index % 5].to_le_bytes().repeat(2));
        input
    };
    samples::cases(registry).into_iter().enumerate().map(seed).collect()
}
