//! BigDL's compressed gradients.

use crate::element::TypeEx;
use crate::error::{Result, ensure, error};
use crate::simd::convert::convert;
use crate::simd::{Isa, with_standard_floats};
use crate::tensor::{Storage, TensorView, checked_range};

/// Elements that are widened at a time, so that they stay in cache.
const BLOCK: usize = 4096;

/// The bytes of BigDL's `FP16CompressedTensor`.
///
/// Despite the name, each element is the upper half of its `f32`, cut off without rounding and stored
/// high byte first. There is no header. Offsets count elements, from 0.
///
/// ```
/// use gradpack::TensorView;
/// use gradpack::bigdl::Fp16CompressedTensor;
///
/// let mut sum = Fp16CompressedTensor::compress(&TensorView::from_slice(&[1.0f32]))?;
/// sum.add(&Fp16CompressedTensor::from_bytes(&[0x40, 0x00])?)?;
/// assert_eq!(*sum.decompress()?, [3.0]);
/// # Ok::<(), gradpack::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq)]
pub struct Fp16CompressedTensor {
    /// Big-endian.
    items: Storage<u16>,
}

/// A NaN whose payload lies in the lower half would otherwise turn into infinity.
fn truncate(value: f32) -> u16 {
    let upper = (value.to_bits() >> 16) as u16;
    let lost_nan = value.is_nan() & (upper & 0x7F == 0);
    (upper | u16::from(lost_nan) << 6).to_be()
}

fn widen(item: u16) -> f32 {
    f32::from_bits(u32::from(u16::from_be(item)) << 16)
}

/// CPUs differ in the NaN that they make, and the bytes should not.
fn truncate_sum(sum: f32) -> u16 {
    truncate(if sum.is_nan() { f32::from_bits(0x7FC0_0000) } else { sum })
}

impl Fp16CompressedTensor {
    /// `len` zeros.
    pub fn zeros(len: usize) -> Result<Self> {
        Ok(Self { items: Storage::zeros(len)? })
    }

    /// Compresses floats of any width and strides, in row-major order. `f64` is first rounded to `f32`.
    pub fn compress(values: &TensorView) -> Result<Self> {
        let mut tensor = Self::zeros(values.layout().len())?;
        tensor.compress_at(0, values)?;
        Ok(tensor)
    }

    /// Overwrites the elements from `offset` on with `values`.
    pub fn compress_at(&mut self, offset: usize, values: &TensorView) -> Result<()> {
        let (type_ex, len) = (values.layout().type_ex(), values.layout().len());
        ensure!(type_ex.is_float(), Unsupported, "BigDL compresses floats, not {type_ex}");
        let range = checked_range(offset, len, self.len())?;
        let isa = Isa::preferred()?;
        let mut gathered = vec![0; BLOCK.min(len) * type_ex.width()];
        let mut floats = vec![0.0; BLOCK.min(len)];
        for (index, items) in self.items[range].chunks_mut(BLOCK).enumerate() {
            let (gathered, floats) =
                (&mut gathered[..items.len() * type_ex.width()], &mut floats[..items.len()]);
            values.gather(isa, index * BLOCK, gathered);
            convert(gathered, type_ex, bytemuck::cast_slice_mut(floats), TypeEx::Float)?;
            items.iter_mut().zip(floats).for_each(|(item, value)| *item = truncate(*value));
        }
        Ok(())
    }

    /// Copies bytes that BigDL made.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        ensure!(
            bytes.len().is_multiple_of(2),
            Corrupt,
            "{} bytes are not whole 2-byte elements",
            bytes.len()
        );
        let mut tensor = Self::zeros(bytes.len() / 2)?;
        bytemuck::cast_slice_mut(&mut tensor.items).copy_from_slice(bytes);
        Ok(tensor)
    }

    /// The bytes that BigDL reads.
    pub fn as_bytes(&self) -> &[u8] {
        bytemuck::cast_slice(&self.items)
    }

    /// The number of elements.
    pub fn len(&self) -> usize {
        self.items.len()
    }

    /// Whether there are no elements.
    pub fn is_empty(&self) -> bool {
        self.items.is_empty()
    }

    /// Every element as an `f32`.
    pub fn decompress(&self) -> Result<Storage<f32>> {
        let mut values = Storage::zeros(self.len())?;
        self.decompress_at(0, &mut values)?;
        Ok(values)
    }

    /// Fills `out` with the elements from `offset` on.
    pub fn decompress_at(&self, offset: usize, out: &mut [f32]) -> Result<()> {
        let items = &self.items[checked_range(offset, out.len(), self.len())?];
        out.iter_mut().zip(items).for_each(|(value, &item)| *value = widen(item));
        Ok(())
    }

    /// Adds a tensor of the same length as BigDL does: widen both, add, and cut off again.
    ///
    /// Each call errs toward zero. To add many tensors, [`sum`](Self::sum) does so only once.
    pub fn add(&mut self, other: &Self) -> Result<()> {
        self.check_same_len(other)?;
        self.add_at(0, other)
    }

    /// [`add`](Self::add) for the elements from `offset` on, as many as `other` has.
    pub fn add_at(&mut self, offset: usize, other: &Self) -> Result<()> {
        let range = checked_range(offset, other.len(), self.len())?;
        let pairs = self.items[range].iter_mut().zip(&other.items);
        with_standard_floats(|| {
            pairs.for_each(|(item, &addend)| *item = truncate_sum(widen(*item) + widen(addend)))
        });
        Ok(())
    }

    /// Adds tensors of one length in `f32`, in the order given, and cuts off only the total.
    pub fn sum(tensors: &[&Self]) -> Result<Self> {
        let (&first, rest) =
            tensors.split_first().ok_or_else(|| error!(InvalidInput, "there are no tensors to add"))?;
        rest.iter().try_for_each(|other| first.check_same_len(other))?;
        let mut result = Self::zeros(first.len())?;
        let mut totals = [0.0; BLOCK];
        for (index, items) in result.items.chunks_mut(BLOCK).enumerate() {
            let totals = &mut totals[..items.len()];
            first.decompress_at(index * BLOCK, totals)?;
            for other in rest {
                let pairs = totals.iter_mut().zip(&other.items[index * BLOCK..]);
                with_standard_floats(|| pairs.for_each(|(total, &item)| *total += widen(item)));
            }
            items.iter_mut().zip(totals).for_each(|(item, total)| *item = truncate_sum(*total));
        }
        Ok(result)
    }

    fn check_same_len(&self, other: &Self) -> Result<()> {
        ensure!(
            self.len() == other.len(),
            InvalidInput,
            "cannot add {} elements to {}",
            other.len(),
            self.len()
        );
        Ok(())
    }
}
