//! Doubles that a codec working in `f32` cannot carry.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::codec::{Chunks, DEFAULT_CHUNK_LEN, Domain};
use crate::element::TypeEx;
use crate::error::Result;
use crate::exec::Context;
use crate::tensor::TensorView;

/// The tensor's largest finite magnitude, if `f32` would clamp it or lose its precision. Smaller values may
/// still become zero, but that is far below any codec's own error.
pub(crate) fn peak_outside_f32(tensor: &TensorView, cx: &mut Context) -> Result<Option<f64>> {
    if tensor.layout().type_ex() != TypeEx::Double {
        return Ok(None);
    }
    let (chunks, peak) = (Chunks::new(tensor.layout(), DEFAULT_CHUNK_LEN), AtomicU64::new(0));
    chunks.zip(tensor, Domain::Elements, 0..chunks.count(), cx, |_, values, _| {
        let magnitudes = bytemuck::cast_slice::<u8, f64>(values.bytes()).iter().map(|value| value.abs());
        let most =
            magnitudes.fold(0.0, |most, next| if next > most && next < f64::INFINITY { next } else { most });
        // The bits of magnitudes are ordered as the magnitudes are.
        peak.fetch_max(most.to_bits(), Relaxed);
        Ok(())
    })?;
    let peak = f64::from_bits(peak.into_inner());
    Ok(Some(peak)
        .filter(|&peak| peak != 0.0 && !(f64::from(f32::MIN_POSITIVE)..=f64::from(f32::MAX)).contains(&peak)))
}
