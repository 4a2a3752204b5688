//! What goes into a frame: a tensor, or a run of a file's other bytes.

use std::collections::HashMap;

use super::{Base, SquaredError};
use crate::element::TypeEx;
use crate::error::{Error, Result};
use crate::exec::Context;
use crate::simd::convert::Conversion;
use crate::simd::reduce::squares_and_distance;
use crate::tensor::{Layout, Tensor, TensorView};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Kind {
    Tensor,
    /// The bytes of a tensor of an [`OpaqueType`](crate::model::OpaqueType).
    Opaque,
    /// What lies between the tensors of a file. It counts against their bit budget.
    #[cfg_attr(not(feature = "formats"), allow(dead_code))]
    Framing,
    /// Part of a file that has no tensors.
    Other,
}

pub(crate) struct Item<'a> {
    /// A tensor's name. Other bytes have none.
    pub name: Option<&'a str>,
    pub kind: Kind,
    pub layout: Layout,
}

impl Item<'_> {
    pub(super) fn blame(&self, error: Error) -> Error {
        match self.name {
            Some(name) => error.about(format_args!("tensor {name:?}")),
            None => error,
        }
    }
}

/// An item's elements, packed and row-major.
pub(crate) enum Elements<'a> {
    Borrowed(&'a [u8]),
    Owned(Tensor),
}

impl Elements<'_> {
    pub(super) fn bytes(&self) -> &[u8] {
        match self {
            Self::Borrowed(bytes) => bytes,
            Self::Owned(tensor) => tensor.as_bytes(),
        }
    }

    pub(super) fn view(&self, layout: &Layout) -> Result<TensorView<'_>> {
        TensorView::from_bytes(self.bytes(), layout.type_ex(), layout.shape())
    }

    fn equals(&self, other: &Self) -> bool {
        std::ptr::eq(self.bytes(), other.bytes()) || self.bytes() == other.bytes()
    }

    pub(super) fn hash(&self) -> u64 {
        twox_hash::XxHash3_64::oneshot(self.bytes())
    }

    pub(super) fn error_of(&self, decoded: &Tensor, cx: &Context) -> SquaredError {
        const RUN: usize = 4096;
        let type_ex = decoded.layout().type_ex();
        let conversion = Conversion::keeping_finite(cx.isa, type_ex, TypeEx::Float);
        let mut floats = [[0f32; RUN]; 2];
        let run_bytes = RUN * type_ex.width();
        let runs = self.bytes().chunks(run_bytes).zip(decoded.as_bytes().chunks(run_bytes));
        let error = |(before, after): (&[u8], &[u8])| {
            let [values, decoded] = floats.each_mut().map(|it| &mut it[..before.len() / type_ex.width()]);
            conversion.run(before, bytemuck::cast_slice_mut(values));
            conversion.run(after, bytemuck::cast_slice_mut(decoded));
            let [signal, noise] = squares_and_distance(cx.isa, values, decoded, 1.0);
            SquaredError { signal, noise }
        };
        runs.map(error).sum()
    }
}

/// The way to items' elements, which may be asked for more than once and from any thread.
pub(crate) trait ItemSource: Sync {
    fn read(&self, position: usize, cx: &mut Context) -> Result<Elements<'_>>;
}

pub(crate) struct Items<'a> {
    pub list: Vec<Item<'a>>,
    pub source: &'a dyn ItemSource,
}

/// Finds items that equal an earlier one, and whose bases do too.
pub(super) struct Duplicates<'a> {
    items: &'a Items<'a>,
    base: Option<&'a Base<'a>>,
    /// The first item of each rule, kind, layout and hash.
    first: HashMap<(usize, Kind, &'a Layout, u64), usize>,
    cx: Context,
}

impl<'a> Duplicates<'a> {
    pub fn new(items: &'a Items<'a>, base: Option<&'a Base<'a>>) -> Result<Self> {
        Ok(Self { items, base, first: HashMap::new(), cx: Context::new()? })
    }

    /// The hash only proposes: a collision must not swap two tensors, so the bytes decide.
    pub fn earlier(&mut self, position: usize, rule: usize, hash: u64) -> Result<Option<usize>> {
        let Item { kind, layout, .. } = &self.items.list[position];
        let first = *self.first.entry((rule, *kind, layout, hash)).or_insert(position);
        if first == position {
            return Ok(None);
        }
        let (a, b) =
            (self.items.source.read(first, &mut self.cx)?, self.items.source.read(position, &mut self.cx)?);
        if !a.equals(&b) {
            return Ok(None);
        }
        drop((a, b));
        let Some(base) = self.base else { return Ok(Some(first)) };
        let bases = (
            base.of(&self.items.list[first], &mut self.cx)?,
            base.of(&self.items.list[position], &mut self.cx)?,
        );
        let are_equal = match bases {
            (Some(a), Some(b)) => a.equals(&b),
            (a, b) => a.is_none() && b.is_none(),
        };
        Ok(are_equal.then_some(first))
    }
}
