//! An open archive that outlives a call, together with the Python buffer that it reads.

use gradpack::model::{Loader, Source};
use gradpack::{Registry, Result};

use super::{Bytes, Span};

pub struct OwnedLoader {
    /// Borrows from `bytes`, so it comes first and is dropped first.
    loader: Loader<'static>,
    bytes: Option<Bytes>,
}

impl OwnedLoader {
    pub fn of_file(file: Source<'static>, registry: &'static Registry) -> Result<Self> {
        Ok(Self { loader: Loader::new(file, registry)?, bytes: None })
    }

    pub fn of_bytes(bytes: Bytes, registry: &'static Registry) -> Result<Self> {
        // SAFETY: the memory is Python's, so it stays put when `bytes` moves, and `bytes` keeps it alive for
        // as long as the loader. `get` shortens the lifetime again.
        let data: &'static [u8] = unsafe { &*std::ptr::from_ref(bytes.read()) };
        Ok(Self { loader: Loader::new(data.into(), registry)?, bytes: Some(bytes) })
    }

    pub fn get(&self) -> &Loader<'_> {
        &self.loader
    }

    /// Whether writing to `span` would change the archive.
    pub fn overlaps(&self, span: &Span) -> bool {
        self.bytes.as_ref().is_some_and(|bytes| bytes.span().overlaps(span))
    }
}
