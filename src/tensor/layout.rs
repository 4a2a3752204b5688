//! What a tensor holds, apart from where its elements lie.

use super::dims::Dims;
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};

/// The most axes that a tensor may have.
pub const MAX_RANK: usize = 32;

/// A rank, such as a stored one, if it is possible.
pub(crate) fn checked_rank(rank: i64) -> Result<usize> {
    ensure!(rank >= 0, Corrupt, "the rank {rank} is negative");
    ensure!(rank <= MAX_RANK as i64, Limit, "rank {rank} is above the limit of {MAX_RANK}");
    Ok(rank as usize)
}

/// An element type and a shape.
///
/// ```
/// let layout = gradpack::Layout::new(gradpack::TypeEx::Bfloat16, &[3, 5])?;
/// assert_eq!((layout.rank(), layout.len(), layout.byte_len()), (2, 15, 30));
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Layout {
    type_ex: TypeEx,
    shape: Dims<usize>,
    len: usize,
}

impl Layout {
    /// Checks that the rank is at most [`MAX_RANK`] and that the size in bytes fits an `isize`.
    ///
    /// As in numpy, the other axes of an empty tensor must fit too, so no product of axes overflows.
    pub fn new(type_ex: TypeEx, shape: &[usize]) -> Result<Self> {
        checked_rank(shape.len() as i64)?;
        shape
            .iter()
            .try_fold(type_ex.width(), |bytes, &extent| bytes.checked_mul(extent.max(1)))
            .filter(|&bytes| isize::try_from(bytes).is_ok())
            .ok_or_else(|| error!(Limit, "the size of a {type_ex} tensor of shape {shape:?} overflows"))?;
        Ok(Self { type_ex, shape: Dims::new(shape), len: shape.iter().product() })
    }

    /// One axis, for elements that already lie in memory and so cannot overflow.
    pub(super) fn vector(type_ex: TypeEx, len: usize) -> Self {
        Self { type_ex, shape: Dims::new(&[len]), len }
    }

    /// The encoding of each element.
    pub fn type_ex(&self) -> TypeEx {
        self.type_ex
    }

    /// The extent of each axis; none for a scalar.
    pub fn shape(&self) -> &[usize] {
        &self.shape
    }

    /// The number of axes.
    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether some axis has extent 0.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The bytes that the elements take when packed.
    pub fn byte_len(&self) -> usize {
        self.len * self.type_ex.width()
    }

    /// Refuses a buffer that does not hold exactly the packed elements.
    pub(crate) fn check_byte_len(&self, byte_len: usize) -> Result<()> {
        ensure!(
            byte_len == self.byte_len(),
            InvalidInput,
            "a {} tensor of shape {:?} takes {} bytes, but the buffer has {byte_len}",
            self.type_ex,
            self.shape,
            self.byte_len()
        );
        Ok(())
    }

    /// Strides that pack the elements, with `axes` running from fastest to slowest.
    pub(super) fn packed_strides(&self, axes: impl Iterator<Item = usize>) -> Dims<isize> {
        let mut strides = Dims::from_fn(self.rank(), |_| 0);
        let mut step = 1;
        for axis in axes {
            strides[axis] = step as isize;
            step *= self.shape[axis].max(1);
        }
        strides
    }
}

/// As messages spell it: `FLOAT [3, 4]`.
impl std::fmt::Display for Layout {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "{} {:?}", self.type_ex(), self.shape())
    }
}
