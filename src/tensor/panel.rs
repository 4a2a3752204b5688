//! Reading a strided tensor run after run, without fetching the same memory for each.

use std::ops::Range;

use super::gather::memory_axis;
use super::view::TensorView;
use super::walk::position_count;
use crate::simd::Isa;

/// How much of each column a panel should hold. With less, most of a fetched cache line goes unused.
const COLUMN_BYTES: usize = 256;
const LARGEST_PANEL_BYTES: usize = 4 << 20;
/// A panel is at most one in so many parts of its tensor.
const FEWEST_PANELS: usize = 6;

/// The elements that were gathered last.
///
/// One chunk of a wide transposed matrix is only a few rows, which lie a few bytes to each cache line.
/// A reader that goes through the chunks in order therefore gathers several of them at once.
pub(crate) struct Panel<'a> {
    view: &'a TensorView<'a>,
    byte_len: usize,
    held: Range<usize>,
}

impl<'a> Panel<'a> {
    /// A panel for runs of at most `longest` elements, which is at least 1.
    pub(crate) fn new(view: &'a TensorView, longest: usize) -> Self {
        let (layout, axes) = (view.layout(), view.merged_axes());
        let run_bytes = longest * layout.type_ex().width();
        let wanted = memory_axis(&axes).map_or(0, |axis| {
            let column_bytes = COLUMN_BYTES.min(axes[axis].extent * layout.type_ex().width());
            position_count(&axes[axis + 1..]) * column_bytes
        });
        let allowed = LARGEST_PANEL_BYTES.min(layout.byte_len() / FEWEST_PANELS);
        let runs = (wanted.min(allowed) / run_bytes).max(1);
        Self { view, byte_len: runs * run_bytes, held: 0..0 }
    }

    /// The length of the buffer that [`read`](Self::read) needs.
    pub(crate) fn byte_len(&self) -> usize {
        self.byte_len
    }

    /// The elements of `range`, packed. `bytes` must be as the last read left it.
    pub(crate) fn read<'b>(&mut self, isa: Isa, range: Range<usize>, bytes: &'b mut [u8]) -> &'b [u8] {
        let (width, len) = (self.view.layout().type_ex().width(), self.view.layout().len());
        if range.start < self.held.start || range.end > self.held.end {
            // A gap means that other threads take chunks too, and would take those gathered ahead.
            let in_order = range.start == self.held.end;
            self.held =
                range.start..if in_order { len.min(range.start + bytes.len() / width) } else { range.end };
            self.view.gather(isa, range.start, &mut bytes[..self.held.len() * width]);
        }
        &bytes[(range.start - self.held.start) * width..][..range.len() * width]
    }
}
