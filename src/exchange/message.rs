//! Messages, which are frames end to end.

use std::sync::Arc;

use super::Sent;
use super::plan::{LOSSLESS, Shard, UNCHANGED};
use crate::error::{Error, Result, ensure, error};
use crate::exec::Context;
use crate::frame::CompressionDescriptor;
use crate::frame::body::Body;
use crate::frame::decode::Frame;

/// A message that is being written. Its memory stays initialised, so that reusing it costs no pass.
#[derive(Default)]
pub(super) struct Outgoing {
    room: Vec<u8>,
    len: usize,
}

impl Outgoing {
    pub(super) fn bytes(&self) -> &[u8] {
        &self.room[..self.len]
    }

    /// An empty one, in the memory of a `spare` message that the transport has let go of, if there is one.
    pub(super) fn reusing(spares: &mut Vec<Sent>) -> Self {
        let free = spares.iter().position(|spare| Arc::strong_count(&spare.room) == 1);
        let room = free.and_then(|index| Arc::into_inner(spares.remove(index).room));
        Self { room: room.unwrap_or_default(), len: 0 }
    }

    pub(super) fn finish(self) -> Sent {
        Sent { room: self.room.into(), len: self.len }
    }

    /// Adds the frame that `write` puts in `bound` bytes, and whose length it returns.
    pub(super) fn append(
        &mut self,
        bound: usize,
        write: impl FnOnce(&mut [u8]) -> Result<usize>,
    ) -> Result<&[u8]> {
        let (start, end) = (self.len, self.len + bound);
        if let Some(more) = end.checked_sub(self.room.len()) {
            self.room
                .try_reserve(more)
                .map_err(|_| error!(Limit, "out of memory for a frame of {bound} bytes"))?;
            self.room.resize(end, 0);
        }
        self.len += write(&mut self.room[start..end])?;
        Ok(&self.room[start..self.len])
    }

    pub(super) fn append_written(&mut self, frame: &[u8]) -> Result<()> {
        let copy = |out: &mut [u8]| {
            out.copy_from_slice(frame);
            Ok(frame.len())
        };
        self.append(frame.len(), copy).map(drop)
    }
}

/// One rank's frame of a shard, with intact checksums.
pub(super) struct Received<'a> {
    pub(super) sender: usize,
    header: CompressionDescriptor,
    bytes: &'a [u8],
    /// Those that the encoder kept, if it is this rank's.
    pub(super) symbols: &'a [u8],
}

/// What a frame holds.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Content {
    /// Nothing, which stands for zeros.
    Zeros,
    /// The tensor's own elements, in its own units.
    Plain,
    /// `f32` values, after any balancing.
    Balanced,
}

pub(super) fn about_sender(sender: usize) -> impl Fn(Error) -> Error {
    move |error| error.about(format_args!("a frame from rank {sender}"))
}

/// The frame of each of `shards` in a message from `sender`.
pub(super) fn read<'a, 's>(
    sender: usize,
    mut message: &'a [u8],
    shards: impl Iterator<Item = &'s Shard>,
    has_travelled: bool,
    cx: &mut Context,
) -> Result<Vec<Received<'a>>> {
    let next = |shard| {
        let frame =
            Received { sender, header: CompressionDescriptor::read(message)?, bytes: message, symbols: &[] };
        let body = frame.body(shard)?;
        if has_travelled {
            body.verify(cx)?;
        }
        message = &message[frame.header.compressed_len()..];
        Ok(frame)
    };
    let frames = shards.map(next).collect::<Result<_>>().map_err(about_sender(sender))?;
    ensure!(message.is_empty(), Corrupt, "a message from rank {sender} has {} bytes too many", message.len());
    Ok(frames)
}

impl Received<'_> {
    pub(super) fn content(&self, shard: &Shard) -> Content {
        match self.header.layout().is_empty() {
            true => Content::Zeros,
            false if shard.is_coded_in_f32() && self.header.codec() == shard.compressor.info().name() => {
                Content::Balanced
            }
            false => Content::Plain,
        }
    }

    pub(super) fn open<'a>(&'a self, shard: &'a Shard, cx: &Context) -> Result<Frame<'a>> {
        self.body(shard).and_then(|body| Frame::open(body, cx)).map_err(about_sender(self.sender))
    }

    fn body<'a>(&'a self, shard: &'a Shard) -> Result<Body<'a>> {
        let (layout, codec) = (self.header.layout(), self.header.codec());
        let (compressor, type_ex) = match self.content(shard) {
            Content::Zeros => (&*UNCHANGED, layout.type_ex()),
            _ if codec == shard.compressor.info().name() => (&shard.compressor, shard.frame_type()),
            _ => (&*LOSSLESS, shard.layout.type_ex()),
        };
        let fits = codec == compressor.info().name()
            && layout.type_ex() == type_ex
            && (layout.is_empty() || layout.shape() == shard.layout.shape())
            && self.header.chunks().len == compressor.chain.chunks(layout)?.len;
        ensure!(
            fits,
            Corrupt,
            "it holds {layout} under {codec}, not {} under {}",
            shard.layout,
            shard.compressor
        );
        Body::read(&*compressor.chain.codec, &self.header, self.bytes)
    }
}
