//! Records: a `u32` length, that many bytes, and their checksum.

use std::hash::Hasher;

use twox_hash::xxhash3_64::{DEFAULT_SECRET_LENGTH, RawHasher, SecretBuffer};

use crate::codec::RECORD_OVERHEAD;
use crate::error::{Result, ensure, error};
use crate::simd::{Isa, Prefetcher};
use crate::wire::Reader;

/// The bytes in front of a record's payload.
pub(super) const PREFIX_LEN: usize = 4;

/// XXH3-64. Under `cfg(fuzzing)` every checksum is 0, so that mutations reach the decoders.
pub(crate) fn checksum(bytes: &[u8]) -> u64 {
    if cfg!(fuzzing) { 0 } else { twox_hash::XxHash3_64::oneshot(bytes) }
}

/// The same, while it fetches half as many `upcoming` bytes, since memory would otherwise be idle.
fn checksum_fetching(bytes: &[u8], (isa, mut upcoming): (Isa, Prefetcher)) -> u64 {
    const PIECE_LEN: usize = 4096;
    /// The sums are stored again and again, which is several times slower where they straddle two pages.
    #[repr(align(1024))]
    struct WithinPage<T>(T);

    if cfg!(fuzzing) || upcoming.is_done() {
        return checksum(bytes);
    }
    // With a borrowed secret, which might alias the sums, some builds hash three times more slowly.
    let secret = SecretBuffer::with_seed(0, [0; DEFAULT_SECRET_LENGTH]).expect("it has the default length");
    let WithinPage(hasher) = &mut WithinPage(RawHasher::new(secret));
    for piece in bytes.chunks(PIECE_LEN) {
        upcoming.fetch(isa, PIECE_LEN / 2);
        hasher.write(piece);
    }
    hasher.finish()
}

/// Whether a stored checksum is the computed one; always so under `cfg(fuzzing)`.
pub(crate) fn checksums_match(stored: u64, computed: u64) -> bool {
    cfg!(fuzzing) || stored == computed
}

/// Completes the record whose `len` bytes of payload are in place, and returns the record's length.
///
/// The checksum has `salt` added, which ties a chunk to its place and to its frame's side information.
pub(super) fn seal(record: &mut [u8], len: usize, salt: u64, upcoming: (Isa, Prefetcher)) -> Result<usize> {
    let prefix = u32::try_from(len)
        .map_err(|_| error!(Limit, "a record of {len} bytes is above the limit of 4 GiB"))?;
    record[..PREFIX_LEN].copy_from_slice(&prefix.to_le_bytes());
    let (payload, rest) = record[PREFIX_LEN..].split_at_mut(len);
    rest[..8].copy_from_slice(&checksum_fetching(payload, upcoming).wrapping_add(salt).to_le_bytes());
    Ok(len + RECORD_OVERHEAD)
}

/// The salt of chunk `index`, given the checksum of the side information, or 0 if there is none.
pub(super) fn chunk_salt(side_checksum: u64, index: usize) -> u64 {
    side_checksum.wrapping_add(index as u64 + 1)
}

#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Record<'a> {
    pub(super) payload: &'a [u8],
    pub(super) checksum: u64,
}

impl<'a> Record<'a> {
    pub(super) fn read(reader: &mut Reader<'a>) -> Result<Self> {
        let len = reader.u32()?;
        Ok(Self { payload: reader.take(len as usize)?, checksum: reader.u64()? })
    }

    pub(super) fn verify(self, salt: u64) -> Result<()> {
        let computed = checksum(self.payload).wrapping_add(salt);
        ensure!(checksums_match(self.checksum, computed), Corrupt, "checksum mismatch: the data was altered");
        Ok(())
    }
}
