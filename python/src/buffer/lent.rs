//! A message of the exchange as a Python buffer, so that it is sent from where it was written.

use std::ffi::c_int;

use gradpack::exchange::Sent;
use pyo3::ffi;
use pyo3::prelude::*;

/// It claims to be writable, since torch warns of any other buffer. Only the channel gets one, and only reads it.
#[pyclass(frozen, module = "gradpack._native")]
pub struct Lent(pub Sent);

#[pymethods]
impl Lent {
    unsafe fn __getbuffer__(this: Bound<'_, Self>, view: *mut ffi::Py_buffer, flags: c_int) -> PyResult<()> {
        let bytes: &[u8] = &this.get().0;
        let (first, len) = (bytes.as_ptr().cast_mut().cast(), bytes.len() as isize);
        // SAFETY: Python gives a valid `view`, which holds a reference to `this` and so keeps the bytes in place.
        match unsafe { ffi::PyBuffer_FillInfo(view, this.as_ptr(), first, len, 0, flags) } {
            0 => Ok(()),
            _ => Err(PyErr::fetch(this.py())),
        }
    }
}
