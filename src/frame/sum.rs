//! Adding frames up in `f32`.

use super::CompressionDescriptor;
use super::body::Body;
use super::decode::Frame;
use crate::error::{Error, Result, ensure};
use crate::exec::Context;

pub(crate) fn check_len(header: &CompressionDescriptor, sum: &[f32]) -> Result<()> {
    let len = header.layout().len();
    ensure!(len == sum.len(), InvalidInput, "the frame has {len} elements, but the output has {}", sum.len());
    Ok(())
}

/// Puts a frame's place in its list in front of an error.
pub(crate) fn about_frame(index: usize) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("frame {index}"))
}

/// Fails unless the frames have one shape, of as many elements as `out`, and intact checksums.
pub(crate) fn verify(bodies: &[Body], out: &[f32], cx: &mut Context) -> Result<()> {
    let mut verify = |body: &Body| {
        check_len(body.header, out)?;
        let (shape, first) = (body.header.layout().shape(), bodies[0].header.layout().shape());
        ensure!(shape == first, InvalidInput, "its shape {shape:?} is not the first frame's {first:?}");
        body.verify(cx)
    };
    bodies.iter().enumerate().try_for_each(|(index, body)| verify(body).map_err(about_frame(index)))
}

/// Writes the mean of verified frames to `out`. An error comes with its frame's index, and leaves zeros.
pub(crate) fn mean(bodies: Vec<Body>, out: &mut [f32], cx: &mut Context) -> Result<(), (usize, Error)> {
    let count = bodies.len();
    // A power of two scales exactly and keeps the sum from overflowing.
    let scale = 1.0 / count.next_power_of_two() as f32;
    out.fill(0.0);
    // One decoder at a time, so that memory does not grow with the number of senders.
    for (index, body) in bodies.into_iter().enumerate() {
        let added = Frame::open(body, cx).and_then(|frame| frame.accumulate(scale, out, cx));
        added.map_err(|error| (index, error)).inspect_err(|_| out.fill(0.0))?;
    }
    if count > 0 && !count.is_power_of_two() {
        let divisor = count as f32 * scale;
        out.iter_mut().for_each(|sum| *sum /= divisor);
    }
    Ok(())
}
