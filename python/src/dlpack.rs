//! Exports what NumPy cannot to DLPack: a GPU's memory, and `bf16`.

use std::ffi::{CStr, c_void};
use std::sync::Arc;

use pyo3::ffi;
use pyo3::prelude::*;
use stencilc::ElementType;

use crate::arrays::Kept;

/// A consumer that takes the tensor renames the capsule.
const UNUSED: &CStr = c"dltensor";

/// `DLManagedTensor`, and then what it points to.
#[repr(C)]
struct Managed {
    data: *mut u8,
    device: [i32; 2],
    axes: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
    context: *mut c_void,
    deleter: unsafe extern "C" fn(*mut Managed),
    _owned: (Vec<i64>, Vec<i64>, Arc<Kept>),
}

pub fn capsule(py: Python<'_>, kept: Arc<Kept>) -> PyResult<Bound<'_, PyAny>> {
    const CPU: i32 = 1;
    const CUDA: i32 = 2;
    let array = kept.array.raw();
    let shape: Vec<i64> = array.shape.iter().map(|&it| it as i64).collect();
    let strides: Vec<i64> = array.strides.iter().map(|&it| it as i64).collect();
    let managed = Box::into_raw(Box::new(Managed {
        data: array.address,
        device: kept.array.gpu().map_or([CPU, 0], |ordinal| [CUDA, ordinal as i32]),
        axes: shape.len() as i32,
        code: match array.element {
            ElementType::I32 | ElementType::I64 => 0,
            ElementType::U8 => 1,
            ElementType::BF16 => 4,
            _ => 2,
        },
        bits: 8 * array.element.bytes() as u8,
        lanes: 1,
        shape: shape.as_ptr(),
        strides: strides.as_ptr(),
        byte_offset: 0,
        context: std::ptr::null_mut(),
        deleter: delete,
        _owned: (shape, strides, kept),
    }));
    // SAFETY: the name is static, and the capsule or its consumer frees the tensor once.
    unsafe {
        Bound::from_owned_ptr_or_err(
            py,
            ffi::PyCapsule_New(managed.cast(), UNUSED.as_ptr(), Some(destroy)),
        )
    }
}

unsafe extern "C" fn delete(managed: *mut Managed) {
    // SAFETY: it comes from `Box::into_raw`, and is deleted once.
    drop(unsafe { Box::from_raw(managed) });
}

unsafe extern "C" fn destroy(capsule: *mut ffi::PyObject) {
    // SAFETY: Python passes the live capsule, which under this name still owns the tensor.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, UNUSED.as_ptr()) == 1 {
            delete(ffi::PyCapsule_GetPointer(capsule, UNUSED.as_ptr()).cast());
        }
    }
}
