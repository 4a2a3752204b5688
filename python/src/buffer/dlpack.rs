//! Reads the capsules of DLPack, laid out as in `dlpack.h` 1.x.

use std::ffi::c_void;

use gradpack::{Layout, Result};
use pyo3::prelude::*;
use pyo3::types::PyCapsule;

use super::{Memory, Owner, layout};
use crate::error::{Raise, invalid};

/// `DLTensor`, with which `DLManagedTensor` starts.
#[repr(C)]
struct Tensor {
    data: *mut u8,
    device_type: i32,
    device_id: i32,
    ndim: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

/// `DLManagedTensorVersioned`.
#[repr(C)]
struct Versioned {
    major: u32,
    minor: u32,
    manager_ctx: *mut c_void,
    deleter: *mut c_void,
    flags: u64,
    tensor: Tensor,
}

const READ_ONLY: u64 = 1;
/// `kDLCPU`, and the pinned memory of `kDLCUDAHost` and `kDLROCMHost`.
const HOST_DEVICES: [i32; 3] = [1, 3, 11];

/// Leaves the capsule unconsumed, so that its own destructor releases the tensor.
pub(super) fn borrow(capsule: &Bound<'_, PyCapsule>) -> PyResult<(Memory, Result<Layout>)> {
    let (tensor, read_only) = if capsule.is_valid_checked(Some(c"dltensor")) {
        // SAFETY: the name promises this struct, which lives as long as the capsule.
        (unsafe { capsule.pointer_checked(Some(c"dltensor"))?.cast::<Tensor>().as_ref() }, false)
    } else {
        let pointer = capsule.pointer_checked(Some(c"dltensor_versioned"))?;
        // SAFETY: every version starts with its major number.
        let major = unsafe { pointer.cast::<u32>().read() };
        if major != 1 {
            return Err(invalid(format!("cannot read version {major} of DLPack"))).raise();
        }
        // SAFETY: the name and version promise this struct, which lives as long as the capsule.
        let versioned = unsafe { pointer.cast::<Versioned>().as_ref() };
        (&versioned.tensor, versioned.flags & READ_ONLY != 0)
    };
    if !HOST_DEVICES.contains(&tensor.device_type) {
        return Err(invalid("the array is not in host memory, and its library cannot copy it there")).raise();
    }
    let axes = |values: *const i64| match usize::try_from(tensor.ndim) {
        // SAFETY: `shape` has `ndim` entries, and so has `strides` unless it is null.
        Ok(ndim) if !values.is_null() => unsafe { std::slice::from_raw_parts(values, ndim) },
        _ => &[],
    };
    let width = usize::from(tensor.bits / 8) * usize::from(tensor.lanes);
    let memory = Memory {
        first: tensor.data.expose_provenance() + tensor.byte_offset as usize,
        width,
        shape: axes(tensor.shape).iter().map(|&len| len as usize).collect(),
        strides: axes(tensor.strides).iter().map(|&step| step as isize * width as isize).collect(),
        read_only,
        _owner: Owner::Capsule(capsule.clone().unbind()),
    };
    if tensor.data.is_null() && memory.byte_len() > 0 {
        return Err(invalid("the tensor has no memory")).raise();
    }
    let layout = type_name(tensor).and_then(|name| layout(&name, &memory.shape));
    Ok((memory, layout))
}

/// By `DLDataTypeCode`.
fn type_name(tensor: &Tensor) -> Result<String> {
    Ok(match (tensor.code, tensor.bits, tensor.lanes) {
        (0, bits @ (8 | 16 | 32 | 64), 1) => format!("INT{bits}"),
        (1, bits @ (8 | 16 | 32 | 64), 1) => format!("UINT{bits}"),
        (2, 16, 1) => "FLOAT16".into(),
        (2, 32, 1) => "FLOAT".into(),
        (2, 64, 1) => "DOUBLE".into(),
        (4, 16, 1) => "BFLOAT16".into(),
        (6, 8, 1) => "BOOL".into(),
        (7, 8, 1) => "FLOAT8".into(),
        (10, 8, 1) => "E4M3".into(),
        (12, 8, 1) => "E5M2".into(),
        (code, bits, lanes) => {
            return Err(invalid(format!(
                "cannot handle elements of DLPack type {code}, with {lanes} x {bits} bits"
            )));
        }
    })
}
