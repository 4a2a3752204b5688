//! The parts of a tensor that have rows of their own, as the matrices in a flat bucket of gradients do.

use std::ops::Range;

use super::rows::Rows;
use crate::entropy::bits::{BitReader, BitWriter};
use crate::error::{Result, ensure, error};

/// The distance between two sections is stored as this many low bits, and a number for the rest.
const GAP_LOW_BITS: u32 = 16;

/// Of every section but the last, which bounds the memory that a list of them takes.
pub(crate) const MIN_LEN: usize = 1 << 13;

/// Each section's first element and its rows, in order. The first starts at 0, and without any nothing is predicted.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Sections(Vec<(usize, Rows)>);

impl Sections {
    /// A later section cannot be stored.
    pub(crate) const MAX_START: u64 = 1 << 39;

    pub(crate) fn whole(rows: Rows) -> Self {
        Self(vec![(0, rows)])
    }

    /// Sections for `parts` of a tensor of `len`, with plain rows in the gaps that are long enough for them.
    /// The parts are in order, and [`MIN_LEN`] or longer if there are several. So is a gap before the first.
    pub(crate) fn with_gaps(parts: impl Iterator<Item = (Range<usize>, Rows)>, len: usize) -> Self {
        let (mut sections, mut covered) = (Vec::new(), 0);
        for (range, rows) in parts {
            if range.start >= covered + MIN_LEN {
                sections.push((covered, Rows::plain(Rows::FLAT_LEN)));
            }
            sections.push((range.start, rows));
            covered = range.end;
        }
        if covered == 0 || len >= covered + 4 * MIN_LEN {
            sections.push((covered, Rows::plain(Rows::FLAT_LEN)));
        }
        Self(sections)
    }

    /// The rows of the section that holds element `index`, and the element's place in that section.
    pub(crate) fn find(&self, index: usize) -> Option<(&Rows, usize)> {
        let (start, rows) = self.0[..self.0.partition_point(|(start, _)| *start <= index)].last()?;
        Some((rows, index - start))
    }

    /// The same sections with other rows.
    pub(crate) fn map(&self, change: impl Fn(&Rows) -> Rows) -> Self {
        Self(self.0.iter().map(|(start, rows)| (*start, change(rows))).collect())
    }

    /// More than [`Self::write`] takes.
    pub(crate) fn room(&self) -> usize {
        8 + self.0.iter().map(|(_, rows)| 9 + rows.room()).sum::<usize>()
    }

    pub(crate) fn write(&self, writer: &mut BitWriter) {
        writer.put_number(self.0.len() as u32, 1);
        for (index, (start, rows)) in self.0.iter().enumerate() {
            if index > 0 {
                let gap = start - self.0[index - 1].0;
                writer.put(gap as u32 % (1 << GAP_LOW_BITS), GAP_LOW_BITS);
                writer.put_number((gap >> GAP_LOW_BITS) as u32, 2);
            }
            rows.write(writer);
        }
    }

    pub(crate) fn read(reader: &mut BitReader, element_count: usize) -> Result<Self> {
        let (mut sections, mut start) = (Vec::new(), 0usize);
        // Past its end the reader gives zeros, which make no rows, so a false count costs no time.
        for index in 0..reader.get_number(1) {
            if index > 0 {
                let gap =
                    u64::from(reader.get(GAP_LOW_BITS)) | u64::from(reader.get_number(2)) << GAP_LOW_BITS;
                ensure!(gap >= MIN_LEN as u64, Corrupt, "a section of {gap} elements is too short");
                let next = usize::try_from(gap).ok().and_then(|gap| start.checked_add(gap));
                let next = next.filter(|&next| next < element_count);
                start = next.ok_or_else(|| error!(Corrupt, "a section starts past the tensor's end"))?;
            }
            sections.push((start, Rows::read(reader)?));
        }
        Ok(Self(sections))
    }
}
