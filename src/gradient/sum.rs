//! Adding frames up in `f32`.

use crate::codec::Registry;
use crate::error::{Result, ensure};
use crate::exec::Context;
use crate::frame::CompressionDescriptor;
use crate::frame::decode::Frame;

fn check_len(descriptor: &CompressionDescriptor, sum: &[f32]) -> Result<()> {
    let len = descriptor.layout().len();
    ensure!(len == sum.len(), InvalidInput, "the frame has {len} elements, but the output has {}", sum.len());
    Ok(())
}

impl Registry {
    /// Adds `scale` times the decoded frame to `sum`, in one pass over `sum`; a sparse frame touches only
    /// its entries. The whole frame is checked first, so after any error `sum` is as it was.
    ///
    /// ```
    /// use gradpack::{Context, Registry, TensorView};
    ///
    /// let (registry, mut cx) = (Registry::new(), Context::new()?);
    /// let frame = registry.compress(&TensorView::from_slice(&[2.0f32, -4.0]), "FLOAT16", &mut cx)?;
    /// let mut weights = [1.0, 1.0];
    /// registry.accumulate(&frame, &mut weights, -0.25, &mut cx)?;
    /// assert_eq!(weights, [0.5, 2.0]);
    /// # Ok::<(), gradpack::Error>(())
    /// ```
    pub fn accumulate(&self, frame: &[u8], sum: &mut [f32], scale: f32, cx: &mut Context) -> Result<()> {
        ensure!(scale.is_finite(), InvalidInput, "the scale must be finite, not {scale}");
        let descriptor = CompressionDescriptor::read(frame)?;
        check_len(&descriptor, sum)?;
        let frame = Frame::open(self.body(&descriptor, frame, cx)?, cx)?;
        frame.check(cx)?;
        frame.accumulate(scale, sum, cx)
    }

    /// Writes the mean of frames of one shape to `out`, adding in `f32` in the order given, so that every
    /// receiver of the same frames gets the same bits. Their codecs and element types may differ.
    ///
    /// A cut or altered frame leaves `out` as it was; a malformed one with valid checksums leaves it all zeros.
    pub fn mean(&self, frames: &[impl AsRef<[u8]>], out: &mut [f32], cx: &mut Context) -> Result<()> {
        ensure!(!frames.is_empty(), InvalidInput, "there is no mean of no frames");
        let named = |index| move |error: crate::Error| error.about(format_args!("frame {index}"));
        let descriptors = frames
            .iter()
            .enumerate()
            .map(|(index, frame)| CompressionDescriptor::read(frame.as_ref()).map_err(named(index)));
        let descriptors = descriptors.collect::<Result<Vec<_>>>()?;
        let mut verified = |descriptor, bytes| {
            check_len(descriptor, out)?;
            let body = self.body(descriptor, bytes, cx)?;
            let (shape, first) = (descriptor.layout().shape(), descriptors[0].layout().shape());
            ensure!(shape == first, InvalidInput, "its shape {shape:?} is not the first frame's {first:?}");
            body.verify(cx).map(|()| body)
        };
        let bodies = descriptors.iter().zip(frames).enumerate();
        let bodies = bodies
            .map(|(index, (descriptor, bytes))| verified(descriptor, bytes.as_ref()).map_err(named(index)));
        let bodies = bodies.collect::<Result<Vec<_>>>()?;

        // A power of two scales exactly and keeps the sum from overflowing.
        let scale = 1.0 / frames.len().next_power_of_two() as f32;
        out.fill(0.0);
        // One decoder at a time, so that memory does not grow with the number of senders.
        for (index, body) in bodies.into_iter().enumerate() {
            let added = Frame::open(body, cx).and_then(|frame| frame.accumulate(scale, out, cx));
            added.map_err(named(index)).inspect_err(|_| out.fill(0.0))?;
        }
        if !frames.len().is_power_of_two() {
            let divisor = frames.len() as f32 * scale;
            out.iter_mut().for_each(|sum| *sum /= divisor);
        }
        Ok(())
    }
}
