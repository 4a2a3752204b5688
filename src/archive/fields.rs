//! The texts, lists and frame numbers that an index is made of.

use crate::error::{Result, ensure, error};
use crate::wire::{Reader, put_varint};

const MAX_TEXT_LEN: usize = 4096;

pub(crate) fn check_text(text: &str) -> Result<()> {
    let len = text.len();
    ensure!(len <= MAX_TEXT_LEN, Limit, "a name of {len} bytes is past the limit of {MAX_TEXT_LEN}");
    Ok(())
}

/// The text has passed [`check_text`].
pub(super) fn put_text(out: &mut Vec<u8>, text: &str) {
    out.extend((text.len() as u16).to_le_bytes());
    out.extend(text.as_bytes());
}

pub(super) fn put_list<T>(out: &mut Vec<u8>, items: &[T], put: impl Fn(&mut Vec<u8>, &T)) {
    put_varint(out, items.len() as u64);
    items.iter().for_each(|item| put(out, item));
}

pub(super) fn read_text(fields: &mut Reader<'_>) -> Result<String> {
    let len = u16::from_le_bytes(fields.array()?);
    let text = str::from_utf8(fields.take(len.into())?);
    text.map(str::to_owned).map_err(|_| error!(Corrupt, "a name in the archive is not UTF-8"))
}

/// How many more of something an archive may hold.
pub(crate) struct Quota {
    left: usize,
    limit: usize,
    what: &'static str,
}

impl Quota {
    pub(crate) fn new(limit: usize, what: &'static str) -> Self {
        Self { left: limit, limit, what }
    }

    pub(crate) fn take(&mut self, count: usize) -> Result<()> {
        ensure!(count <= self.left, Limit, "there are more {} than the limit of {}", self.what, self.limit);
        self.left -= count;
        Ok(())
    }
}

pub(super) fn read_list<'a, T>(
    fields: &mut Reader<'a>,
    quota: &mut Quota,
    mut read: impl FnMut(&mut Reader<'a>) -> Result<T>,
) -> Result<Vec<T>> {
    let count = fields.varint()?;
    quota.take(count)?;
    (0..count).map(|_| read(fields)).collect()
}
