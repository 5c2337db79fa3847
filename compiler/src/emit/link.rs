//! Links an object file of host kernels into this process.

use std::ffi::{CStr, CString};
use std::ptr::null_mut;

use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::{
    LLVMOrcCreateLLJIT, LLVMOrcDisposeLLJIT, LLVMOrcLLJITAddObjectFile,
    LLVMOrcLLJITGetMainJITDylib, LLVMOrcLLJITLookup, LLVMOrcLLJITRef,
};
use stencilc_plan::{HostKernel, Result};

use super::backend::{llvm_bug, register_targets};

/// Keeps the code alive.
pub struct Linked(LLVMOrcLLJITRef);

// SAFETY: LLVM's linker may be used from any thread.
unsafe impl Send for Linked {}

impl Linked {
    pub fn new(object: &[u8]) -> Result<Self> {
        register_targets();
        let mut linker = null_mut();
        // SAFETY: no builder means the default one. The linker takes the buffer, which is a copy.
        unsafe {
            checked(LLVMOrcCreateLLJIT(&mut linker, null_mut()))?;
            let linked = Self(linker);
            let buffer = LLVMCreateMemoryBufferWithMemoryRangeCopy(
                object.as_ptr().cast(),
                object.len(),
                c"kernels".as_ptr(),
            );
            checked(LLVMOrcLLJITAddObjectFile(
                linker,
                LLVMOrcLLJITGetMainJITDylib(linker),
                buffer,
            ))?;
            Ok(linked)
        }
    }

    /// # Safety
    /// The object is one of `Emitter::object`, and has this kernel.
    pub unsafe fn kernel(&self, name: &str) -> Result<HostKernel> {
        let (name, mut address) = (CString::new(name).map_err(llvm_bug)?, 0);
        // SAFETY: the linker is alive, and the emitter gives all kernels this signature.
        unsafe {
            checked(LLVMOrcLLJITLookup(self.0, &mut address, name.as_ptr()))?;
            Ok(std::mem::transmute::<usize, HostKernel>(address as usize))
        }
    }
}

impl Drop for Linked {
    fn drop(&mut self) {
        // SAFETY: the linker is not used again.
        _ = unsafe { checked(LLVMOrcDisposeLLJIT(self.0)) };
    }
}

/// # Safety
/// The error is null, or has just come from LLVM.
unsafe fn checked(error: LLVMErrorRef) -> Result<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: the message takes the error's place, and is copied before it is freed.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let bug = llvm_bug(CStr::from_ptr(message).to_string_lossy());
        LLVMDisposeErrorMessage(message);
        Err(bug)
    }
}
