//! Working on any float tensor as `f32`.

use gradpack::{Result, Storage, TypeEx, convert};

/// Room for the `f32` form of tensors that are not aligned `f32` already.
#[derive(Default)]
pub struct Floats(Storage<f32>);

impl Floats {
    /// Sets the elements to what `fill` writes.
    pub fn write<T>(
        &mut self,
        bytes: &mut [u8],
        type_ex: TypeEx,
        fill: impl FnOnce(&mut [f32]) -> Result<T>,
    ) -> Result<T> {
        if is_f32(bytes, type_ex) {
            return fill(bytemuck::cast_slice_mut(bytes));
        }
        let floats = self.take(bytes.len() / type_ex.width())?;
        let result = fill(floats)?;
        convert(bytemuck::cast_slice(floats), TypeEx::Float, bytes, type_ex)?;
        Ok(result)
    }

    /// `len` elements of any value.
    pub fn take(&mut self, len: usize) -> Result<&mut [f32]> {
        if self.0.len() < len {
            self.0 = Storage::zeros(len)?;
        }
        Ok(&mut self.0[..len])
    }
}

fn is_f32(bytes: &[u8], type_ex: TypeEx) -> bool {
    type_ex == TypeEx::Float && bytemuck::try_cast_slice::<u8, f32>(bytes).is_ok()
}
