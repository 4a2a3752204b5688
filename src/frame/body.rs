//! A frame's records, as far as they can be checked without decoding.

use super::CompressionDescriptor;
use super::record::{self, Record};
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

/// A frame that suits its codec, whose side information is intact and whose records are all there.
pub(crate) struct Body<'a> {
    pub(super) codec: &'a dyn Codec,
    pub(super) header: &'a CompressionDescriptor,
    pub(super) side: Record<'a>,
    records: Reader<'a>,
}

impl<'a> Body<'a> {
    pub(crate) fn read(
        codec: &'a dyn Codec,
        header: &'a CompressionDescriptor,
        bytes: &'a [u8],
    ) -> Result<Self> {
        ensure!(
            header.against.is_none(),
            InvalidInput,
            "the frame was coded against a base, and none was given"
        );
        let (info, payload_version, len) = (codec.info(), header.payload_version(), header.compressed_len());
        ensure!(
            (1..=info.payload_version()).contains(&payload_version),
            Unsupported,
            "the frame has {} payload version {payload_version}; this build reads up to {}",
            info.name(),
            info.payload_version()
        );
        info.check_type(header.layout().type_ex())?;
        ensure!(
            len <= bytes.len(),
            Corrupt,
            "the frame is cut short: {} of its {len} bytes are here",
            bytes.len()
        );
        let mut records = Reader::new(&bytes[header.header_len..len], "the frame's chunk list");
        let mut side = Record::default();
        if header.has_side_info() {
            side = Record::read(&mut records)?;
            side.verify(0).map_err(|error| error.about("the frame's side information"))?;
        }
        let mut walk = records.clone();
        (0..header.chunks().count()).try_for_each(|_| Record::read(&mut walk).map(drop))?;
        walk.finish()?;
        Ok(Self { codec, header, side, records })
    }

    /// Fails if a chunk was altered.
    pub(crate) fn verify(&self, cx: &mut Context) -> Result<()> {
        self.for_each_record(0..self.header.chunks().count(), Checksums::Verify, cx, |_, _, _| Ok(()))
    }

    pub(super) fn records(&self) -> impl ExactSizeIterator<Item = Result<Record<'a>>> + use<'a> {
        let mut records = self.records.clone();
        (0..self.header.chunks().count()).map(move |_| Record::read(&mut records))
    }

    pub(super) fn for_each_record<Job: Send>(
        &self,
        jobs: impl ExactSizeIterator<Item = Job> + Send,
        checksums: Checksums,
        cx: &mut Context,
        visit: impl Fn(Job, &[u8], &mut ChunkCx) -> Result<()> + Sync,
    ) -> Result<()> {
        let (chunks, isa) = (self.header.chunks(), cx.isa);
        let jobs = jobs.zip(self.records()).enumerate().map(|(index, (job, record))| (index, job, record));
        cx.for_each(
            jobs,
            || Ok(()),
            |(index, job, record), (), scratch| {
                let visited = record.and_then(|record| {
                    if checksums == Checksums::Verify {
                        record.verify(record::chunk_salt(self.side.checksum, index))?;
                    }
                    visit(job, record.payload, &mut chunks.cx(index, isa, scratch))
                });
                visited.map_err(|error| {
                    error.about(format_args!("chunk {index} of the {} frame", self.header.codec()))
                })
            },
        )
    }
}
