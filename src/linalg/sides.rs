//! A tensor seen as a matrix.

use crate::tensor::Layout;

/// A tensor's dimensions, joined into two.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Sides {
    pub(crate) rows: usize,
    pub(crate) columns: usize,
}

impl Sides {
    /// The split of the dimensions that is nearest to square, which makes the smallest factors.
    /// A vector is one row.
    pub(crate) fn of(layout: &Layout) -> Self {
        if layout.is_empty() {
            return Self { rows: 0, columns: 0 };
        }
        let splits = (0..layout.rank().max(1)).map(|split| layout.shape()[..split].iter().product());
        let sides = splits.map(|rows| Self { rows, columns: layout.len() / rows });
        sides.min_by_key(|sides| sides.both()).expect("there is at least one split")
    }

    /// The sides that a frame states, if its elements make such a matrix.
    pub(crate) fn stated(layout: &Layout, columns: usize) -> Option<Self> {
        let fits = !layout.is_empty() && layout.len().is_multiple_of(columns);
        fits.then(|| Self { rows: layout.len() / columns, columns })
    }

    /// The length of one component's two vectors.
    pub(crate) fn both(self) -> usize {
        self.rows + self.columns
    }
}
