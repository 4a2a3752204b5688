//! One number per axis, kept off the heap at everyday ranks.

use std::fmt;
use std::ops::{Deref, DerefMut};

const INLINE_RANK: usize = 6;

/// Unused inline slots stay at their default, which keeps the derived comparisons right.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(super) enum Dims<T> {
    Inline { rank: u8, values: [T; INLINE_RANK] },
    Heap(Box<[T]>),
}

impl<T: Copy + Default> Dims<T> {
    pub(super) fn from_fn(rank: usize, mut value: impl FnMut(usize) -> T) -> Self {
        if rank > INLINE_RANK {
            return Self::Heap((0..rank).map(value).collect());
        }
        let values = std::array::from_fn(|axis| if axis < rank { value(axis) } else { T::default() });
        Self::Inline { rank: rank as u8, values }
    }

    pub(super) fn new(values: &[T]) -> Self {
        Self::from_fn(values.len(), |axis| values[axis])
    }
}

impl<T> Deref for Dims<T> {
    type Target = [T];

    fn deref(&self) -> &[T] {
        match self {
            Self::Inline { rank, values } => &values[..usize::from(*rank)],
            Self::Heap(values) => values,
        }
    }
}

impl<T> DerefMut for Dims<T> {
    fn deref_mut(&mut self) -> &mut [T] {
        match self {
            Self::Inline { rank, values } => &mut values[..usize::from(*rank)],
            Self::Heap(values) => values,
        }
    }
}

impl<T: fmt::Debug> fmt::Debug for Dims<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        (**self).fmt(f)
    }
}
