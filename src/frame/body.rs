//! A frame's blocks, as far as they can be checked without decoding.

use super::CompressionDescriptor;
use super::block::{self, Block};
use crate::codec::{ChunkCx, Codec};
use crate::error::{Result, ensure};
use crate::exec::Context;
use crate::wire::Reader;

/// Whether a pass over a frame's chunks checks their checksums.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checksums {
    Verify,
    Trust,
}

/// A frame that suits its codec, whose side information is intact and whose blocks are all there.
pub(crate) struct Body<'a> {
    pub(super) codec: &'a dyn Codec,
    pub(super) descriptor: &'a CompressionDescriptor,
    pub(super) side: Block<'a>,
    blocks: Reader<'a>,
}

impl<'a> Body<'a> {
    pub(crate) fn read(
        codec: &'a dyn Codec,
        descriptor: &'a CompressionDescriptor,
        bytes: &'a [u8],
    ) -> Result<Self> {
        let (info, payload_version, len) =
            (codec.info(), descriptor.payload_version(), descriptor.compressed_len());
        ensure!(
            (1..=info.payload_version()).contains(&payload_version),
            Unsupported,
            "the frame has {} payload version {payload_version}; this build reads up to {}",
            info.name(),
            info.payload_version()
        );
        info.check_type(descriptor.layout().type_ex())?;
        ensure!(
            len <= bytes.len(),
            Corrupt,
            "the frame is cut short: {} of its {len} bytes are here",
            bytes.len()
        );
        let mut blocks = Reader::new(&bytes[descriptor.header_len..len], "the frame's chunk list");
        let mut side = Block::default();
        if descriptor.has_side_info() {
            side = Block::read(&mut blocks)?;
            side.verify(0).map_err(|error| error.about("the frame's side information"))?;
        }
        let mut walk = blocks.clone();
        (0..descriptor.chunks().count()).try_for_each(|_| Block::read(&mut walk).map(drop))?;
        walk.finish()?;
        Ok(Self { codec, descriptor, side, blocks })
    }

    /// Fails if a chunk was altered.
    pub(crate) fn verify(&self, cx: &mut Context) -> Result<()> {
        self.for_each_block(0..self.descriptor.chunks().count(), Checksums::Verify, cx, |_, _, _| Ok(()))
    }

    pub(super) fn for_each_block<Job: Send>(
        &self,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        checksums: Checksums,
        cx: &mut Context,
        visit: impl Fn(Job, &[u8], &mut ChunkCx) -> Result<()> + Sync,
    ) -> Result<()> {
        let (chunks, level, mut blocks) = (self.descriptor.chunks(), cx.level, self.blocks.clone());
        let jobs = jobs.enumerate().map(|(index, job)| (index, job, Block::read(&mut blocks)));
        cx.pool.for_each(
            jobs,
            || Ok(()),
            |(index, job, block), (), scratch| {
                let visited = block.and_then(|block| {
                    if checksums == Checksums::Verify {
                        block.verify(block::chunk_salt(self.side.checksum, index))?;
                    }
                    visit(job, block.payload, &mut chunks.cx(index, level, scratch))
                });
                visited.map_err(|error| {
                    error.about(format_args!("chunk {index} of the {} frame", self.descriptor.codec()))
                })
            },
        )
    }
}
