//! The general matrix product, for encoders.

/// A borrowed matrix of any strides.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Matrix<'a> {
    values: &'a [f32],
    shape: [usize; 2],
    strides: [usize; 2],
}

impl<'a> Matrix<'a> {
    pub(crate) fn row_major(values: &'a [f32], columns: usize) -> Self {
        Self { values, shape: [values.len() / columns, columns], strides: [columns, 1] }
    }

    pub(crate) fn transposed(self) -> Self {
        Self { shape: [self.shape[1], self.shape[0]], strides: [self.strides[1], self.strides[0]], ..self }
    }

    pub(crate) fn row_count(self) -> usize {
        self.shape[0]
    }

    pub(crate) fn rows(self, first: usize, count: usize) -> Self {
        Self { values: &self.values[first * self.strides[0]..], shape: [count, self.shape[1]], ..self }
    }

    fn is_within_its_values(self) -> bool {
        let reach = |axis: usize| self.shape[axis].checked_sub(1)?.checked_mul(self.strides[axis]);
        reach(0)
            .zip(reach(1))
            .and_then(|(a, b)| a.checked_add(b))
            .is_some_and(|last| last < self.values.len())
    }
}

/// Writes `a * b` in row-major order.
///
/// `matrixmultiply` picks its own instructions and allocates its own packing buffers. So the result is the
/// same at every [`Isa`] but differs between CPUs, and no decoder may use it.
pub(crate) fn multiply(a: Matrix, b: Matrix, out: &mut [f32]) {
    let ([rows, depth], columns) = (a.shape, b.shape[1]);
    assert!(a.is_within_its_values() && b.is_within_its_values());
    assert!(depth == b.shape[0] && Some(out.len()) == rows.checked_mul(columns));
    let ([a_row, a_column], [b_row, b_column]) =
        (a.strides.map(|s| s as isize), b.strides.map(|s| s as isize));
    let (a, b, out, width) = (a.values.as_ptr(), b.values.as_ptr(), out.as_mut_ptr(), columns as isize);
    // SAFETY: the assertions keep every element of all three matrices within its slice, and `out` is unique.
    unsafe {
        matrixmultiply::sgemm(
            rows, depth, columns, 1.0, a, a_row, a_column, b, b_row, b_column, 0.0, out, width, 1,
        );
    }
}
