//! Reading messages, which are frames end to end.

use super::plan::{Shard, UNCHANGED};
use crate::error::{Error, Result, ensure};
use crate::exec::Context;
use crate::frame::body::Body;
use crate::frame::{CompressionDescriptor, sum};

/// One rank's frame of a shard, with intact checksums.
pub(super) struct Received<'a> {
    sender: usize,
    header: CompressionDescriptor,
    bytes: &'a [u8],
}

fn about_sender(sender: usize) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("a frame from rank {sender}"))
}

/// The frame of each of `shards` in a message from `sender`.
pub(super) fn read<'a, 's>(
    sender: usize,
    mut message: &'a [u8],
    shards: impl Iterator<Item = &'s Shard>,
    cx: &mut Context,
) -> Result<Vec<Received<'a>>> {
    let next = |shard| {
        let frame = Received { sender, header: CompressionDescriptor::read(message)?, bytes: message };
        frame.body(shard)?.verify(cx)?;
        message = &message[frame.header.compressed_len()..];
        Ok(frame)
    };
    let frames = shards.map(next).collect::<Result<_>>().map_err(about_sender(sender))?;
    ensure!(message.is_empty(), Corrupt, "a message from rank {sender} has {} bytes too many", message.len());
    Ok(frames)
}

impl Received<'_> {
    /// An empty frame stands for zeros.
    fn is_zeros(&self) -> bool {
        self.header.layout().is_empty()
    }

    fn body<'a>(&'a self, shard: &'a Shard) -> Result<Body<'a>> {
        let compressor = if self.is_zeros() { &UNCHANGED } else { &shard.compressor };
        let (layout, codec) = (self.header.layout(), self.header.codec());
        ensure!(
            (self.is_zeros() || *layout == shard.layout) && codec == compressor.info().name(),
            Corrupt,
            "it holds {layout} under {codec}, not {} under {compressor}",
            shard.layout
        );
        Body::read(&*compressor.chain.codec, &self.header, self.bytes)
    }
}

/// Writes the mean of one shard's frames to `out`.
pub(super) fn mean(frames: &[Received], shard: &Shard, out: &mut [f32], cx: &mut Context) -> Result<()> {
    let coded: Vec<_> = frames.iter().filter(|frame| !frame.is_zeros()).collect();
    let bodies = coded.iter().map(|frame| frame.body(shard)).collect::<Result<Vec<_>>>()?;
    sum::mean(bodies, out, cx).map_err(|(index, error)| about_sender(coded[index].sender)(error))?;
    if coded.len() < frames.len() {
        let share = coded.len() as f32 / frames.len() as f32;
        out.iter_mut().for_each(|value| *value *= share);
    }
    Ok(())
}
