//! Storage, buffers, workspaces, shape information, TADs and strided views.

mod memory;
mod shapes;
mod views;

use gradpack::{ErrorKind, Result};

/// Asserts that a call failed with this kind of error and a message that holds `words`.
#[track_caller]
pub fn refused<T>(result: Result<T>, kind: ErrorKind, words: &str) {
    let Err(error) = result else { panic!("accepted, where an error with {words:?} was due") };
    assert!(error.kind() == kind && error.to_string().contains(words), "{error:?}");
}

/// The offset of every index, last axis fastest, each worked out on its own.
pub fn naive_offsets(shape: &[usize], strides: &[isize]) -> Vec<isize> {
    let offset = |mut position: usize| {
        let mut offset = 0;
        for (&extent, &stride) in shape.iter().zip(strides).rev() {
            offset += (position % extent) as isize * stride;
            position /= extent;
        }
        offset
    };
    (0..shape.iter().product()).map(offset).collect()
}
