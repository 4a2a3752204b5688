//! The calls that keep no state. Each releases the GIL while it codes.

use gradpack::{CompressionDescriptor, Compressor, Context, ErrorKind, Layout, OutBytes, Result};
use pyo3::prelude::*;
use pyo3::types::PyByteArray;

use crate::buffer::{Bytes, Elements, layout, new_bytearray};
use crate::error::{Raise, invalid};
use crate::runtime::{Call, REGISTRY};

#[pyfunction]
#[pyo3(signature = (input, codec, threads, seed, base=None))]
pub fn compress<'py>(
    py: Python<'py>,
    input: Elements,
    codec: &str,
    threads: i128,
    seed: Option<i128>,
    base: Option<Elements>,
) -> PyResult<Bound<'py, PyByteArray>> {
    let compressor = REGISTRY.compressor(codec).raise()?;
    new_bytearray(py, max_len(&compressor, input.layout(), base.is_some()).raise()?, |out| {
        Call::encoding(threads, seed).run(|cx| encode(&compressor, &input, base.as_ref(), out, cx))
    })
}

fn max_len(compressor: &Compressor, layout: &Layout, has_base: bool) -> Result<usize> {
    if has_base {
        compressor.max_compressed_len_against(layout)
    } else {
        compressor.max_compressed_len(layout)
    }
}

fn encode(
    compressor: &Compressor,
    input: &Elements,
    base: Option<&Elements>,
    out: OutBytes,
    cx: &mut Context,
) -> Result<usize> {
    compressor.compress_to(&input.view()?, base.map(Elements::view).transpose()?.as_ref(), out, cx)
}

#[pyfunction]
pub fn compress_into(
    py: Python<'_>,
    input: Elements,
    codec: &str,
    mut out: Bytes,
    base: Option<Elements>,
    threads: i128,
    seed: Option<i128>,
) -> PyResult<usize> {
    py.detach(|| {
        let (compressor, out) =
            (REGISTRY.compressor(codec)?, out.write(base.iter().chain([&input]).map(Elements::span))?);
        Call::encoding(threads, seed).run(|cx| encode(&compressor, &input, base.as_ref(), out.into(), cx))
    })
    .raise()
}

#[pyfunction]
pub fn max_compressed_size(
    type_name: &str,
    shape: Vec<usize>,
    codec: &str,
    has_base: bool,
) -> PyResult<usize> {
    max_len(&REGISTRY.compressor(codec).raise()?, &layout(type_name, &shape).raise()?, has_base).raise()
}

/// The codec, lossiness, element type, shape, original and compressed length, and the base's and result's hash.
type Header = (String, bool, &'static str, Vec<usize>, usize, usize, Option<(u64, u64)>);

#[pyfunction]
pub fn inspect(frame: Bytes) -> PyResult<Header> {
    let header = CompressionDescriptor::read(frame.read()).raise()?;
    let (type_name, shape) = spell(header.layout());
    Ok((
        header.full_name(),
        header.is_lossy(),
        type_name,
        shape,
        header.original_len(),
        header.compressed_len(),
        header.base_hash().zip(header.result_hash()),
    ))
}

/// The element type and shape of a frame, if it is within the limit and so safe to make room for.
#[pyfunction]
pub fn checked_layout(frame: Bytes, max_bytes: Option<i128>) -> PyResult<(&'static str, Vec<usize>)> {
    let header = CompressionDescriptor::read(frame.read()).raise()?;
    let (len, most) = (header.original_len(), Call::decoding(1, max_bytes).max_bytes().raise()?);
    if len as u64 > most {
        let message = format!("the frame decodes to {len} bytes, but max_bytes is {most}");
        return Err(gradpack::Error::new(ErrorKind::Limit, message)).raise();
    }
    Ok(spell(header.layout()))
}

#[pyfunction]
pub fn decompress_into(
    py: Python<'_>,
    frame: Bytes,
    mut out: Elements,
    base: Option<Elements>,
    max_bytes: Option<i128>,
    threads: i128,
) -> PyResult<()> {
    py.detach(|| {
        let header = CompressionDescriptor::read(frame.read())?;
        check_fit(header.layout() == out.layout(), header.layout(), out.layout())?;
        let (call, spans) = (Call::decoding(threads, max_bytes), [frame.span()]);
        match base {
            Some(base) if base.is_same(&out) => {
                call.run(|cx| REGISTRY.apply(frame.read(), out.write(spans)?, cx))
            }
            Some(base) => {
                let out = out.write(spans.into_iter().chain([base.span()]))?;
                call.run(|cx| REGISTRY.decompress_against_into(frame.read(), &base.view()?, out, cx))
            }
            None => call.run(|cx| REGISTRY.decompress_into(frame.read(), out.write(spans)?, cx)),
        }
    })
    .raise()
}

#[pyfunction]
pub fn mean(
    py: Python<'_>,
    frames: Vec<Bytes>,
    weights: Vec<f64>,
    mut out: Elements,
    max_bytes: Option<i128>,
    threads: i128,
) -> PyResult<()> {
    py.detach(|| {
        let bytes: Vec<&[u8]> = frames.iter().map(Bytes::read).collect();
        let header = CompressionDescriptor::read(bytes.first().copied().unwrap_or_default())?;
        let type_ex = out.layout().type_ex();
        if !type_ex.is_float() {
            return Err(invalid(format!("out must hold floats, not {type_ex}")));
        }
        check_fit(header.layout().shape() == out.layout().shape(), header.layout(), out.layout())?;
        let out = (out.write(frames.iter().map(Bytes::span))?, type_ex);
        Call::decoding(threads, max_bytes).run(|cx| REGISTRY.weighted_mean(&bytes, &weights, out, cx))
    })
    .raise()
}

fn spell(layout: &Layout) -> (&'static str, Vec<usize>) {
    (layout.type_ex().name(), layout.shape().to_vec())
}

fn check_fit(fits: bool, frame: &Layout, out: &Layout) -> Result<()> {
    if fits { Ok(()) } else { Err(invalid(format!("the frame holds {frame}, but out is {out}"))) }
}
