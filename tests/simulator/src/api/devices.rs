//! Initialisation, error texts, devices and contexts.

use super::{Out, give, give_text, report};
use crate::driver::{self, CONTEXTS, Handle, settings};
use crate::fault::{Outcome, Status, describe};
use crate::settings::{
    DEFAULT_SHARED_BYTES, MAX_BLOCK, MAX_BLOCK_THREADS, MAX_CONSTANT_BYTES, MAX_GRID,
};
use std::ffi::c_char;
use std::sync::Once;

unsafe extern "C" {
    safe fn atexit(callback: extern "C" fn()) -> i32;
}

extern "C" fn write_remaining_statistics() {
    report(
        "exit",
        driver::lock().contexts().try_for_each(|context| context.write_statistics(|_| true)),
    );
}

exports! { |driver|
    fn cuInit(_flags: u32) {
        static REGISTER: Once = Once::new();
        if settings()?.statistics.is_some() {
            REGISTER.call_once(|| _ = atexit(write_remaining_statistics));
        }
        driver.initialise()
    }

    fn cuDeviceGetCount(count: Out<i32>) {
        driver.require_initialised()?;
        give(count, driver.devices.len() as i32)
    }

    fn cuDeviceGet(device: Out<i32>, ordinal: i32) {
        driver.device(ordinal)?;
        give(device, ordinal)
    }

    fn cuDeviceGetName(name: *mut u8, capacity: i32, device: i32) {
        driver.device(device)?;
        let clock = if settings()?.clock.is_some() { " with a made-up clock" } else { "" };
        // SAFETY: the caller gives a buffer of that capacity.
        unsafe { give_text(name, capacity.max(0) as usize, &format!("stencilc PTX simulator{clock}")) };
        Ok(())
    }

    fn cuDeviceGetUuid_v2(uuid: Out<[u8; 16]>, device: i32) {
        driver.device(device)?;
        give(uuid, (1 + u128::from(settings()?.hidden_devices) + device as u128).to_be_bytes())
    }

    fn cuDeviceTotalMem_v2(bytes: Out<u64>, device: i32) {
        driver.device(device)?;
        give(bytes, settings()?.memory)
    }

    fn cuDeviceGetAttribute(value: Out<u32>, attribute: u32, device: i32) {
        driver.device(device)?;
        give(value, device_attribute(attribute, device as u32)?)
    }

    fn cuDevicePrimaryCtxRetain(context: Out<Handle>, device: i32) {
        give(context, driver.retain(device)?)
    }

    fn cuDevicePrimaryCtxRelease_v2(device: i32) {
        driver.release(device)
    }

    fn cuCtxGetCurrent(context: Out<Handle>) {
        driver.require_initialised()?;
        give(context, driver::current())
    }

    /// Replaces the top of the stack. A null context only pops it.
    fn cuCtxSetCurrent(context: Handle) {
        if context == 0 { driver.require_initialised()? } else { driver.require_context(context)? }
        CONTEXTS.with_borrow_mut(|stack| {
            stack.pop();
            stack.extend((context != 0).then_some(context));
        });
        Ok(())
    }

    fn cuCtxPushCurrent_v2(context: Handle) {
        driver.require_context(context)?;
        CONTEXTS.with_borrow_mut(|stack| stack.push(context));
        Ok(())
    }

    fn cuCtxPopCurrent_v2(context: Out<Handle>) {
        driver.require_initialised()?;
        let popped = CONTEXTS.with_borrow_mut(Vec::pop);
        let popped = popped.ok_or_else(|| Status::InvalidContext.because("this thread has no current context"))?;
        context.map_or(Ok(()), |context| give(Some(context), popped))
    }

    fn cuCtxGetDevice(device: Out<i32>) {
        give(device, driver.context()?.ordinal.into())
    }

    fn cuCtxSynchronize() {
        driver.context()?.synchronise()
    }

    fn cuCtxGetStreamPriorityRange(least: Out<i32>, greatest: Out<i32>) {
        driver.context()?;
        for (out, priority) in [(least, 0), (greatest, -5)] {
            if let Some(out) = out {
                out.write(priority);
            }
        }
        Ok(())
    }
}

exports! { |_driver|
    fn cuDriverGetVersion(version: Out<i32>) {
        let driver = settings()?.driver as i32;
        give(version, driver / 10 * 1000 + driver % 10 * 10)
    }

    fn cuGetErrorName(code: u32, name: Out<*const c_char>) {
        give(name, describe(code).ok_or(Status::InvalidValue.quietly())?.0.as_ptr())
    }

    fn cuGetErrorString(code: u32, text: Out<*const c_char>) {
        give(text, describe(code).ok_or(Status::InvalidValue.quietly())?.1.as_ptr())
    }
}

/// By `CUdevice_attribute`. Clock rates are zero, as there is no speed to describe.
fn device_attribute(attribute: u32, ordinal: u32) -> Outcome<u32> {
    let settings = settings()?;
    Ok(match attribute {
        1 => MAX_BLOCK_THREADS,
        2..=4 => MAX_BLOCK[attribute as usize - 2],
        5..=7 => MAX_GRID[attribute as usize - 5],
        8 => DEFAULT_SHARED_BYTES as u32,
        9 => MAX_CONSTANT_BYTES as u32,
        10 => 32,          // WARP_SIZE
        12 | 82 => 65536,  // MAX_REGISTERS_PER_BLOCK, and per multiprocessor
        16 => 4,           // MULTIPROCESSOR_COUNT
        31 | 41 | 78 => 1, // CONCURRENT_KERNELS, UNIFIED_ADDRESSING, STREAM_PRIORITIES_SUPPORTED
        33 => ordinal + 1, // PCI_BUS_ID
        38 => 4 << 20,     // L2_CACHE_SIZE
        39 => 2048,        // MAX_THREADS_PER_MULTIPROCESSOR
        40 => 2,           // ASYNC_ENGINE_COUNT
        75 => settings.capability / 10,
        76 => settings.capability % 10,
        81 | 97 => settings.max_shared_bytes() as u32,
        106 => 32,                                // MAX_BLOCKS_PER_MULTIPROCESSOR
        _ if (1..=130).contains(&attribute) => 0, // Every other feature is absent.
        _ => return Err(Status::InvalidValue.because(format!("unknown attribute {attribute}"))),
    })
}
