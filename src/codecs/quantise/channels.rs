//! Scales whose values span chunks, found in a pass of their own.

use super::format::Format;
use super::kernels::measure::{self, Extremes};
use super::kernels::scales::{self, Scale};
use crate::codec::{DEFAULT_CHUNK_LEN, Domain, PlanCx};
use crate::error::Result;
use crate::tensor::{TadDescriptor, TensorView};

/// Channels read together. Columns of `f32` then use all of each cache line that they touch.
const BAND: usize = 16;
/// Longer channels are read one at a time, so that a band's buffer stays within 16 MiB.
const LONGEST_IN_BAND: usize = 1 << 18;

/// Fills `stored` and `factors` for the sub-tensors at each index along `axis`, or for the whole tensor.
pub(super) fn scale_channels(
    format: Format,
    input: &TensorView,
    axis: Option<usize>,
    stored: &mut [u8],
    factors: &mut [f32],
    cx: &mut PlanCx,
) -> Result<()> {
    let Some(axis) = axis else { return scale_whole(format, input, stored, factors, cx) };
    let others = (0..input.layout().shape().len()).filter(|&other| other != axis);
    let kept: Vec<_> = others.clone().map(|other| other as isize).collect();
    let tad = cx.context.workspace.tad(TadDescriptor::new(input.shape_info(), &kept)?)?;
    let (len, width) = (tad.shape_info().layout().len(), format.scale.width());
    if len > LONGEST_IN_BAND {
        for (index, (stored, factor)) in stored.chunks_mut(width).zip(factors.chunks_mut(1)).enumerate() {
            scale_whole(format, &input.tad(&tad, index)?, stored, factor, cx)?;
        }
        return Ok(());
    }
    // With the axis in front, the sub-tensors follow one another.
    let channels = input.permute(&std::iter::once(axis).chain(others).collect::<Vec<_>>())?;
    let band = (DEFAULT_CHUNK_LEN / len).max(1).next_multiple_of(BAND);
    let jobs = stored.chunks_mut(band * width).zip(factors.chunks_mut(band));
    cx.zip_chunks(&channels, Domain::Floats, band * len, jobs, |(stored, factors), values, cx| {
        format.scale_blocks(cx.isa, values.floats(), len, stored, factors);
        Ok(())
    })
}

fn scale_whole(
    format: Format,
    input: &TensorView,
    stored: &mut [u8],
    factor: &mut [f32],
    cx: &mut PlanCx,
) -> Result<()> {
    if format.scale == Scale::Mean {
        let sums = cx.map_chunks(input, Domain::Floats, |values, cx| {
            let (values, mut mean) = (values.floats(), [0.0]);
            measure::mean_magnitudes(cx.isa, values, values.len(), &mut mean);
            Ok(f64::from(mean[0]) * values.len() as f64)
        })?;
        let mean = sums.iter().sum::<f64>() / input.layout().len() as f64;
        scales::store_means(&[mean as f32], stored);
        return Ok(());
    }
    let parts = cx.map_chunks(input, Domain::Floats, |values, cx| {
        let (values, mut extremes) = (values.floats(), [Extremes::default()]);
        format.measure(cx.isa, values, values.len(), &mut extremes);
        Ok(extremes[0])
    })?;
    let extremes = parts.into_iter().fold(Extremes::default(), Extremes::merge);
    scales::choose(cx.isa(), (format.scale, format.code_format), &[extremes], stored, factor);
    Ok(())
}
