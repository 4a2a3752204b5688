//! Shape, strides, order and option bits, and ND4J's words for them.

use super::dims::Dims;
use super::layout::{Layout, checked_rank};
use super::walk::merged;
use crate::element::TypeEx;
use crate::error::{Result, ensure, error};

/// Which axis moves fastest when elements are packed. Only the strides locate an element.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Order {
    /// The last axis: ND4J's `c`.
    RowMajor = b'c' as isize,
    /// The first axis: ND4J's `f`.
    ColumnMajor = b'f' as isize,
}

impl Order {
    pub(crate) fn from_word(word: i64) -> Option<Self> {
        [Self::RowMajor, Self::ColumnMajor].into_iter().find(|&order| order as i64 == word)
    }
}

const UNSIGNED: i64 = 1 << 23;

const TYPE_OPTIONS: [(TypeEx, i64); 13] = [
    (TypeEx::Bfloat16, 1 << 11),
    (TypeEx::Float16, 1 << 12),
    (TypeEx::Float, 1 << 13),
    (TypeEx::Double, 1 << 14),
    (TypeEx::Int8, 1 << 15),
    (TypeEx::Int16, 1 << 16),
    (TypeEx::Int32, 1 << 17),
    (TypeEx::Int64, 1 << 18),
    (TypeEx::Bool, 1 << 19),
    (TypeEx::Uint8, 1 << 15 | UNSIGNED),
    (TypeEx::Uint16, 1 << 16 | UNSIGNED),
    (TypeEx::Uint32, 1 << 17 | UNSIGNED),
    (TypeEx::Uint64, 1 << 18 | UNSIGNED),
];

/// Bits 11 to 20, the last being ND4J's UTF8, and the unsigned bit.
const TYPE_MASK: i64 = 0x3FF << 11 | UNSIGNED;

/// A [`Layout`] with strides, as ND4J describes an array.
///
/// Its words are `rank, shape.., strides.., options, element-wise stride, order`.
///
/// ```
/// use gradpack::{Layout, Order, ShapeInfo, TypeEx};
///
/// let info = ShapeInfo::packed(Layout::new(TypeEx::Float, &[2, 3])?, Order::ColumnMajor);
/// assert_eq!(info.to_words(), [2, 2, 3, 1, 2, 8192, 1, 102]);
/// assert_eq!(ShapeInfo::from_words(&info.to_words32()?, None)?, info);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct ShapeInfo {
    layout: Layout,
    strides: Dims<isize>,
    options: i64,
    element_wise_stride: i64,
    order: Order,
}

impl ShapeInfo {
    /// The option bit of a sparse array.
    pub const SPARSE: i64 = 2;
    /// The option bit of a compressed array.
    pub const COMPRESSED: i64 = 4;
    /// The option bit of an array without elements.
    pub const EMPTY: i64 = 8;

    /// Takes every part as given. The option bits say the layout's type, and whether it is empty.
    ///
    /// Strides count elements, and the distance that they span must fit an `isize`.
    pub fn new(
        layout: Layout,
        strides: &[isize],
        element_wise_stride: Option<usize>,
        order: Order,
    ) -> Result<Self> {
        let shape = layout.shape();
        ensure!(
            strides.len() == shape.len(),
            InvalidInput,
            "shape {shape:?} does not fit strides {strides:?}"
        );
        let span = shape.iter().zip(strides).try_fold(0isize, |span, (&extent, stride)| {
            span.checked_add(stride.checked_mul(extent.saturating_sub(1) as isize)?.checked_abs()?)
        });
        ensure!(span.is_some(), Limit, "strides {strides:?} overflow with shape {shape:?}");
        let step = element_wise_stride.unwrap_or(0);
        let step = i64::try_from(step).map_err(|_| error!(Limit, "element-wise stride {step} overflows"))?;
        Ok(Self::from_parts(layout, Dims::new(strides), step, order))
    }

    /// Elements without gaps. As in ND4J, a matrix of one row or column gets the strides `[1, 1]`.
    pub fn packed(layout: Layout, order: Order) -> Self {
        let strides = match order {
            _ if matches!(layout.shape(), [1, _] | [_, 1]) => Dims::new(&[1, 1]),
            Order::RowMajor => layout.packed_strides((0..layout.rank()).rev()),
            Order::ColumnMajor => layout.packed_strides(0..layout.rank()),
        };
        Self::from_parts(layout, strides, 1, order)
    }

    /// Works out the order and the element-wise stride. The strides must be known not to overflow.
    pub(super) fn inferred(layout: Layout, strides: Dims<isize>) -> Self {
        let (shape, steps) = (layout.shape().iter(), strides.iter());
        let (step, order) = match (&*merged(shape.clone(), steps.clone()), &*merged(shape.rev(), steps.rev()))
        {
            ([], _) => (1, Order::RowMajor),
            ([only], _) => (only.stride.max(0), Order::RowMajor),
            (_, [only]) => (only.stride.max(0), Order::ColumnMajor),
            _ => (0, Order::RowMajor),
        };
        Self::from_parts(layout, strides, step as i64, order)
    }

    fn from_parts(layout: Layout, strides: Dims<isize>, element_wise_stride: i64, order: Order) -> Self {
        let type_bits =
            TYPE_OPTIONS.iter().find(|entry| entry.0 == layout.type_ex()).map_or(0, |entry| entry.1);
        let options = type_bits | if layout.is_empty() { Self::EMPTY } else { 0 };
        Self { layout, strides, options, element_wise_stride, order }
    }

    /// How many words describe an array of this rank.
    pub const fn word_count(rank: usize) -> usize {
        rank.saturating_mul(2).saturating_add(4)
    }

    /// Reads ND4J's 32-bit or 64-bit words.
    ///
    /// Without a `type_ex`, the option bits must name one, which they do from ND4J 1.0.0-beta4 on.
    /// ND4J's empty array of rank 0 gets the shape `[0]`.
    pub fn from_words<W: Copy + Into<i64>>(words: &[W], type_ex: Option<TypeEx>) -> Result<Self> {
        let word = |index: usize| -> i64 { words[index].into() };
        ensure!(!words.is_empty(), Corrupt, "the shape information has no words");
        let rank = checked_rank(word(0))?;
        let count = words.len();
        // Recent ND4J gives a scalar the room of a vector.
        let complete = count == Self::word_count(rank) || (rank == 0 && count == Self::word_count(1));
        ensure!(complete, Corrupt, "rank {rank} takes {} shape words, not {count}", Self::word_count(rank));
        let (options, element_wise_stride, letter) = (word(count - 3), word(count - 2), word(count - 1));
        let order = Order::from_word(letter)
            .ok_or_else(|| error!(Corrupt, "the order is {letter}, neither 99 (c) nor 102 (f)"))?;
        let type_ex = type_ex
            .or(Self::type_in_options(options))
            .ok_or_else(|| error!(Unsupported, "the option bits {options} name no numeric element type"))?;

        let (mut shape, mut strides) = (Dims::from_fn(rank, |_| 0), Dims::from_fn(rank, |_| 0));
        for axis in 0..rank {
            let (extent, stride) = (word(1 + axis), word(1 + rank + axis));
            ensure!(extent >= 0, Corrupt, "axis {axis} has the negative size {extent}");
            let overflow = |_| error!(Limit, "the size or stride of axis {axis} overflows");
            shape[axis] = usize::try_from(extent).map_err(overflow)?;
            strides[axis] = isize::try_from(stride).map_err(overflow)?;
        }
        if rank == 0 && options & Self::EMPTY != 0 {
            (shape, strides) = (Dims::new(&[0]), Dims::new(&[1]));
        }
        let checked = Self::new(Layout::new(type_ex, &shape)?, &strides, None, order)?;
        Ok(Self { options, element_wise_stride, ..checked })
    }

    /// ND4J's 64-bit words. Those that [`from_words`](Self::from_words) read come back as they were.
    pub fn to_words(&self) -> Vec<i64> {
        let mut words = vec![self.layout.rank() as i64];
        words.extend(self.layout.shape().iter().map(|&extent| extent as i64));
        words.extend(self.strides.iter().map(|&stride| stride as i64));
        words.extend([self.options, self.element_wise_stride, self.order as i64]);
        words
    }

    /// ND4J's 32-bit words, if all fit.
    pub fn to_words32(&self) -> Result<Vec<i32>> {
        let narrow =
            |word| i32::try_from(word).map_err(|_| error!(Limit, "shape word {word} overflows 32 bits"));
        self.to_words().into_iter().map(narrow).collect()
    }

    /// The element type and shape.
    pub fn layout(&self) -> &Layout {
        &self.layout
    }

    /// The step along each axis, in elements.
    pub fn strides(&self) -> &[isize] {
        &self.strides
    }

    /// The one step that visits every element, if there is one.
    pub fn element_wise_stride(&self) -> Option<usize> {
        usize::try_from(self.element_wise_stride).ok().filter(|&step| step > 0)
    }

    /// The order letter.
    pub fn order(&self) -> Order {
        self.order
    }

    /// ND4J's option bits: the element type, and flags such as [`EMPTY`](Self::EMPTY).
    pub fn options(&self) -> i64 {
        self.options
    }

    /// Replaces the option bits. The layout stays as it is.
    #[must_use]
    pub fn with_options(self, options: i64) -> Self {
        Self { options, ..self }
    }

    /// The element type that option bits name.
    pub(crate) fn type_in_options(options: i64) -> Option<TypeEx> {
        TYPE_OPTIONS.iter().find(|entry| entry.1 == options & TYPE_MASK).map(|entry| entry.0)
    }

    /// The form before ND4J 1.0.0-beta4: no option bits, and -1 for no element-wise stride.
    pub(crate) fn without_options(self) -> Self {
        let element_wise_stride = self.element_wise_stride().map_or(-1, |step| step as i64);
        Self { options: 0, element_wise_stride, ..self }
    }
}
