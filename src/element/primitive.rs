//! The Rust types that are elements, and their bytes.

use std::fmt::Debug;

use half::{bf16, f16};

use super::TypeEx;

mod sealed {
    /// Only this crate can make one, and so call what takes one.
    pub struct Private(pub(super) ());

    /// Casts of its own, since `bytemuck::Pod` as a supertrait would become part of the public API.
    pub trait Sealed: Sized {
        fn bytes_of(elements: &[Self], _: Private) -> &[u8];
        fn bytes_of_mut(elements: &mut [Self], _: Private) -> &mut [u8];
        fn elements_of(bytes: &[u8], _: Private) -> Option<&[Self]>;
        fn elements_of_mut(bytes: &mut [u8], _: Private) -> Option<&mut [Self]>;
    }
}

use sealed::{Private, Sealed};

/// A Rust type that is one of the [`TypeEx`] encodings. Bool and the 8-bit floats travel as bytes.
pub trait Element: Sealed + Copy + Default + PartialEq + Debug + Send + Sync + 'static {
    /// This type's encoding.
    const TYPE: TypeEx;
}

pub(crate) fn bytes_of<T: Element>(elements: &[T]) -> &[u8] {
    T::bytes_of(elements, Private(()))
}

pub(crate) fn bytes_of_mut<T: Element>(elements: &mut [T]) -> &mut [u8] {
    T::bytes_of_mut(elements, Private(()))
}

/// `None` unless the bytes are whole, aligned elements.
pub(crate) fn elements_of<T: Element>(bytes: &[u8]) -> Option<&[T]> {
    T::elements_of(bytes, Private(()))
}

pub(crate) fn elements_of_mut<T: Element>(bytes: &mut [u8]) -> Option<&mut [T]> {
    T::elements_of_mut(bytes, Private(()))
}

macro_rules! elements {
    ($($rust:ty => $encoding:ident),*) => {$(
        impl Element for $rust {
            const TYPE: TypeEx = TypeEx::$encoding;
        }

        impl Sealed for $rust {
            #[inline]
            fn bytes_of(elements: &[Self], _: Private) -> &[u8] {
                bytemuck::cast_slice(elements)
            }

            #[inline]
            fn bytes_of_mut(elements: &mut [Self], _: Private) -> &mut [u8] {
                bytemuck::cast_slice_mut(elements)
            }

            #[inline]
            fn elements_of(bytes: &[u8], _: Private) -> Option<&[Self]> {
                bytemuck::try_cast_slice(bytes).ok()
            }

            #[inline]
            fn elements_of_mut(bytes: &mut [u8], _: Private) -> Option<&mut [Self]> {
                bytemuck::try_cast_slice_mut(bytes).ok()
            }
        }
    )*};
}

elements!(
    i8 => Int8, u8 => Uint8, i16 => Int16, u16 => Uint16, i32 => Int32, u32 => Uint32, i64 => Int64, u64 => Uint64,
    f16 => Float16, bf16 => Bfloat16, f32 => Float, f64 => Double
);
