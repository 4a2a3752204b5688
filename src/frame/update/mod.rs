//! Frames against a base. `docs/format/base.md` has the layout.

mod decode;
mod difference;
mod encode;
mod hash;

pub(crate) use decode::{Checked, Update};
pub(crate) use encode::{encode, max_len};

use crate::codec::ChunkCx;
use crate::error::Result;
use crate::exec::{Context, grown};
use crate::tensor::TensorView;

/// The hash by which a frame names `tensor` as its base or its result.
pub(crate) fn tensor_hash(tensor: &TensorView, cx: &mut Context) -> Result<u64> {
    hash::TensorHash::of(tensor, cx)
}

/// Shows `visit` the aligned elements that `tensor` has in the place of the current chunk.
fn with_chunk_of<R>(
    tensor: &TensorView,
    cx: &mut ChunkCx,
    visit: impl FnOnce(&[u8], &mut ChunkCx) -> Result<R>,
) -> Result<R> {
    let (type_ex, range) = (tensor.layout().type_ex(), cx.range());
    let (start, len) = (range.start * type_ex.width(), range.len() * type_ex.width());
    match tensor.as_bytes() {
        Some(bytes) => {
            cx.read_as((&bytes[start..][..len], type_ex), type_ex, |values, cx| visit(values.bytes(), cx))
        }
        None => cx.with_buffer(|buffer, cx| {
            let elements = grown(buffer, len)?;
            tensor.gather(cx.isa, range.start, elements);
            visit(elements, cx)
        }),
    }
}
