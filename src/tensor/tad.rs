//! Tensors along dimensions: the sub-tensors that keep some axes of a parent.

use std::sync::Arc;

use super::dims::Dims;
use super::layout::Layout;
use super::shape_info::ShapeInfo;
use super::walk::{Axis, Offsets, merged, position_count};
use crate::error::{Result, ensure};

/// A parent and the axes that its sub-tensors keep: the key of a cached [`Tad`].
///
/// Two are equal if they keep the same axes and their parents agree in every word.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct TadDescriptor {
    parent: ShapeInfo,
    /// Bit `i` is set if axis `i` is kept.
    kept: u32,
}

impl TadDescriptor {
    /// Alone in a list of axes, this stands for all of them, as in ND4J.
    pub const ALL_AXES: isize = i32::MAX as isize;

    /// Negative axes count from the end. Their order and repeats do not matter; none at all is an error.
    pub fn new(parent: ShapeInfo, axes: &[isize]) -> Result<Self> {
        let rank = parent.layout().rank() as isize;
        ensure!(!axes.is_empty(), InvalidInput, "a TAD needs at least one axis");
        if axes == [Self::ALL_AXES] {
            return Ok(Self { parent, kept: ((1u64 << rank) - 1) as u32 });
        }
        let mut kept = 0;
        for &axis in axes {
            ensure!(
                (-rank..rank).contains(&axis),
                InvalidInput,
                "a tensor of rank {rank} has no axis {axis}"
            );
            kept |= 1 << axis.rem_euclid(rank);
        }
        Ok(Self { parent, kept })
    }

    /// The tensor that is split.
    pub fn parent(&self) -> &ShapeInfo {
        &self.parent
    }

    /// The kept axes, ascending.
    pub fn axes(&self) -> impl Iterator<Item = usize> + Clone {
        self.axes_where(true)
    }

    fn axes_where(&self, kept: bool) -> impl Iterator<Item = usize> + Clone {
        (0..self.parent.layout().rank()).filter(move |axis| (self.kept >> axis & 1 == 1) == kept)
    }
}

/// The count, shape, strides and offsets of the sub-tensors along some axes, as ND4J has them.
///
/// ```
/// use gradpack::{Tad, TadDescriptor, TensorView};
///
/// let matrix = TensorView::new(&[1, 2, 3, 4, 5, 6], &[2, 3])?;
/// let columns = Tad::new(TadDescriptor::new(matrix.shape_info(), &[0])?)?;
/// assert_eq!(columns.offsets().collect::<Vec<_>>(), [0, 1, 2]);
/// assert_eq!(matrix.tad(&columns, 2)?.to_tensor()?.as_slice::<i32>()?, [3, 6]);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct Tad {
    descriptor: TadDescriptor,
    shape_info: ShapeInfo,
    remaining: Dims<Axis>,
}

impl Tad {
    /// Plans the split. [`Workspace::tad`](crate::Workspace::tad) does so once per descriptor.
    pub fn new(descriptor: TadDescriptor) -> Result<Self> {
        let (layout, strides) = (descriptor.parent.layout(), descriptor.parent.strides());
        let shape = layout.shape();
        let kept_shape: Vec<_> = descriptor.axes().map(|axis| shape[axis]).collect();
        let kept_strides: Vec<_> = descriptor.axes().map(|axis| strides[axis]).collect();
        let shape_info =
            ShapeInfo::inferred(Layout::new(layout.type_ex(), &kept_shape)?, Dims::new(&kept_strides));
        let others = descriptor.axes_where(false);
        let remaining = merged(others.clone().map(|axis| &shape[axis]), others.map(|axis| &strides[axis]));
        Ok(Self { descriptor, shape_info, remaining: Dims::new(&remaining) })
    }

    /// What this plan is for.
    pub fn descriptor(&self) -> &TadDescriptor {
        &self.descriptor
    }

    /// The shape and strides of every sub-tensor: the parent's at the kept axes.
    pub fn shape_info(&self) -> &ShapeInfo {
        &self.shape_info
    }

    /// How many sub-tensors there are.
    pub fn count(&self) -> usize {
        position_count(&self.remaining)
    }

    /// Where sub-tensor `index` starts, in elements from the parent's start.
    pub fn offset(&self, index: usize) -> Option<isize> {
        Offsets::new(&self.remaining, index).next()
    }

    /// Every [`offset`](Self::offset). The last remaining axis moves fastest, whatever the parent's order.
    pub fn offsets(&self) -> impl ExactSizeIterator<Item = isize> {
        Offsets::new(&self.remaining, 0)
    }
}

/// How many plans a workspace keeps. Offsets are computed, not stored, so each plan is small.
const CACHED_PLANS: usize = 128;

/// The most recently used plans, latest first.
#[derive(Debug, Default)]
pub(crate) struct TadCache {
    plans: Vec<Arc<Tad>>,
}

impl TadCache {
    pub(crate) fn plan(&mut self, descriptor: TadDescriptor) -> Result<Arc<Tad>> {
        if let Some(position) = self.plans.iter().position(|plan| plan.descriptor == descriptor) {
            self.plans[..=position].rotate_right(1);
        } else {
            self.plans.insert(0, Arc::new(Tad::new(descriptor)?));
            self.plans.truncate(CACHED_PLANS);
        }
        Ok(Arc::clone(&self.plans[0]))
    }
}
