//! Makes a GPU's context current for just as long as it is needed.
//!
//! Invariant: whenever a host program's own code runs, the thread's stack of contexts is as the host
//! left it. So its use of CUDA and ours leave each other alone.

use std::ptr::null_mut;

use cudarc::driver::sys;
use stencilc_plan::Result;

use super::errors::call;

/// A GPU's primary context. It is valid as long as the [`Retained`] that it comes from.
#[derive(Clone, Copy)]
pub(super) struct Primary(sys::CUcontext);

pub(super) struct Retained {
    pub context: Primary,
    pub device: sys::CUdevice,
}

/// The context is current until this is dropped.
pub(super) struct Pushed(());

impl Retained {
    pub fn new(device: sys::CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the driver has been started, and the result goes to a live handle.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device))? };
        Ok(Self { context: Primary(handle), device })
    }
}

impl Primary {
    pub fn push(self) -> Result<Pushed> {
        // SAFETY: the context is retained.
        unsafe { call!(cuCtxPushCurrent_v2(self.0)).map(|()| Pushed(())) }
    }

    pub fn within<T>(self, work: impl FnOnce() -> Result<T>) -> Result<T> {
        let _current = self.push()?;
        work()
    }
}

impl Drop for Pushed {
    fn drop(&mut self) {
        // SAFETY: the result goes to a live handle.
        let _ = unsafe { call!(cuCtxPopCurrent_v2(&mut null_mut())) };
    }
}

impl Drop for Retained {
    fn drop(&mut self) {
        // SAFETY: this undoes one retain.
        let _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(self.device)) };
    }
}
