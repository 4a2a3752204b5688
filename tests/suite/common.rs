//! Inputs and shorthands for the whole suite.

use std::path::{Path, PathBuf};
use std::sync::LazyLock;

use gradpack::{Compressor, Context, Error, Layout, Registry, Tensor, TensorView, TypeEx};
use proptest::test_runner::{Config, RngSeed};

pub static REGISTRY: LazyLock<Registry> = LazyLock::new(Registry::new);

/// With a fixed seed, so that every test repeats.
pub fn context() -> Context {
    let mut cx = Context::new().unwrap();
    cx.set_seed(gradpack::Seed::new(0));
    cx
}

pub fn compressor(descriptor: &str) -> Compressor {
    REGISTRY.compressor(descriptor).unwrap()
}

/// Every example of every codec in the registry.
pub fn every_compressor() -> Vec<Compressor> {
    REGISTRY.codecs().flat_map(|info| info.examples()).map(|example| compressor(example)).collect()
}

/// The frame of an `f32` tensor.
pub fn compress(descriptor: &str, values: &[f32], shape: &[usize]) -> Vec<u8> {
    compressor(descriptor).compress(&TensorView::new(values, shape).unwrap(), &mut context()).unwrap()
}

/// A frame's values, whatever its element type.
pub fn decompress(frame: &[u8]) -> Vec<f32> {
    floats(&REGISTRY.decompress(frame, &mut context()).unwrap())
}

pub fn round_trip(descriptor: &str, values: &[f32]) -> Vec<f32> {
    decompress(&compress(descriptor, values, &[values.len()]))
}

pub fn floats(tensor: &Tensor) -> Vec<f32> {
    let mut values = vec![0.0; tensor.layout().len()];
    let bytes = bytemuck::cast_slice_mut(&mut values);
    gradpack::convert(tensor.as_bytes(), tensor.layout().type_ex(), bytes, TypeEx::Float).unwrap();
    values
}

/// `values` cast to `type_ex`.
pub fn tensor(values: &[f32], type_ex: TypeEx, shape: &[usize]) -> Tensor {
    let mut tensor = Tensor::zeros(Layout::new(type_ex, shape).unwrap()).unwrap();
    gradpack::convert(bytemuck::cast_slice(values), TypeEx::Float, tensor.as_bytes_mut(), type_ex).unwrap();
    tensor
}

pub fn bits(values: &[f32]) -> &[u32] {
    bytemuck::cast_slice(values)
}

/// Seeded uniform bits.
pub fn random_words(seed: u64) -> impl Iterator<Item = u32> {
    let step = |state: &u64| Some(state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407));
    let states = std::iter::successors(Some(seed.wrapping_mul(0x9E37_79B9_7F4A_7C15)), step).skip(2);
    states.map(|state| ((state ^ state >> 22) >> 22) as u32)
}

/// Seeded normal deviates, times `scale`.
pub fn gaussian(seed: u64, len: usize, scale: f32) -> Vec<f32> {
    let mut units = random_words(seed).map(|word| (f64::from(word) + 0.5) / 2f64.powi(32));
    let mut deviate = || {
        let (radius, turn) = (units.next().unwrap(), units.next().unwrap());
        (-2.0 * radius.ln()).sqrt() * (std::f64::consts::TAU * turn).cos()
    };
    (0..len).map(|_| deviate() as f32 * scale).collect()
}

/// Signal to noise, in decibels.
pub fn snr_db(original: &[f32], decoded: &[f32]) -> f64 {
    let signal: f64 = original.iter().map(|&x| f64::from(x).powi(2)).sum();
    let noise: f64 = original.iter().zip(decoded).map(|(&x, &y)| (f64::from(x) - f64::from(y)).powi(2)).sum();
    10.0 * (signal / noise).log10()
}

/// Asserts that `result` is an error whose message holds `cause`.
#[track_caller]
pub fn assert_fails<T>(result: Result<T, Error>, cause: &str) {
    let message = result.err().unwrap_or_else(|| panic!("no error about {cause:?}")).to_string();
    assert!(message.contains(cause), "{message:?} does not mention {cause:?}");
}

/// A seeded run of `cases` cases.
pub fn seeded(cases: u32) -> Config {
    Config { cases, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Config::default() }
}

pub fn shared(path: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("../shared").join(path)
}

/// The tensors of `../shared/data/gradients/{stem}.safetensors`, in the file's order.
pub fn shared_gradients(stem: &str) -> Vec<Tensor> {
    read_safetensors(&shared(&format!("data/gradients/{stem}.safetensors")))
}

/// The `f32` or bf16 tensors of a file, in its order.
pub fn read_safetensors(path: &Path) -> Vec<Tensor> {
    let bytes = std::fs::read(path).unwrap();
    let (header_len, metadata) = safetensors::SafeTensors::read_metadata(&bytes).unwrap();
    let load = |name: &String| {
        let info = metadata.info(name).unwrap();
        let type_ex = if info.dtype == safetensors::Dtype::BF16 { TypeEx::Bfloat16 } else { TypeEx::Float };
        let data = &bytes[8 + header_len..][info.data_offsets.0..info.data_offsets.1];
        TensorView::from_bytes(data, type_ex, &info.shape).unwrap().to_tensor().unwrap()
    };
    metadata.offset_keys().iter().map(load).collect()
}

/// The same tensors, joined into one vector.
pub fn shared_vector(stem: &str) -> Vec<f32> {
    shared_gradients(stem).iter().flat_map(floats).collect()
}
