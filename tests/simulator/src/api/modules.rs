//! Modules, functions and launches.

use super::{Out, give, give_text, null_pointer};
use crate::driver::{Handle, Work, settings};
use crate::fault::{Outcome, Status};
use crate::machine::Launch;
use std::ffi::{CStr, c_char};
use std::sync::Arc;

const JIT_INFO_LOG: (u32, u32) = (3, 4);
const JIT_ERROR_LOG: (u32, u32) = (5, 6);
const MAX_DYNAMIC_SHARED_SIZE_BYTES: u32 = 8;
const PREFERRED_SHARED_MEMORY_CARVEOUT: u32 = 9;

exports! { |driver|
    fn cuModuleLoadData(module: Out<Handle>, image: *const c_char) {
        // SAFETY: the caller gives PTX that ends with a zero.
        give(module, driver.context()?.load_module(unsafe { text(image) }?.to_bytes())?)
    }

    fn cuModuleLoadDataEx(module: Out<Handle>, image: *const c_char, count: u32, options: *const u32, values: *mut usize) {
        // SAFETY: the caller gives PTX that ends with a zero.
        let loaded = driver.context()?.load_module(unsafe { text(image) }?.to_bytes());
        let error = loaded.as_ref().err().and_then(|fault| fault.cause.as_deref()).unwrap_or_default();
        for ((buffer, size), log) in [(JIT_INFO_LOG, ""), (JIT_ERROR_LOG, error)] {
            // SAFETY: both arrays have `count` entries, and a log's buffer has the size given with it.
            unsafe {
                let value = |wanted| (0..count as usize).find(|&index| *options.add(index) == wanted).map(|index| values.add(index));
                if let (Some(buffer), Some(size)) = (value(buffer), value(size)) {
                    *size = give_text(*buffer as *mut u8, *size as u32 as usize, log);
                }
            }
        }
        give(module, loaded?)
    }

    fn cuModuleUnload(module: Handle) {
        driver.context()?.unload_module(module)
    }

    fn cuModuleGetFunction(function: Out<Handle>, module: Handle, name: *const c_char) {
        // SAFETY: the caller gives a name that ends with a zero.
        give(function, driver.context()?.find_function(module, &unsafe { text(name) }?.to_string_lossy())?)
    }

    fn cuFuncGetAttribute(value: Out<u32>, attribute: u32, function: Handle) {
        let function = driver.context()?.function(function)?;
        give(value, match attribute {
            0 => function.max_threads(),
            1 => function.kernel.static_shared_bytes() as u32,
            3 => function.kernel.local_bytes as u32,
            // NUM_REGS: nothing is assembled, so this is the most with which any block fits.
            4 => 64,
            5 | 6 => settings()?.capability,
            MAX_DYNAMIC_SHARED_SIZE_BYTES => function.max_dynamic_shared_bytes as u32,
            _ => return Err(Status::NotSupported.because(format!("function attribute {attribute} is not simulated"))),
        })
    }

    fn cuFuncSetAttribute(function: Handle, attribute: u32, value: i32) {
        let function = driver.context()?.function(function)?;
        let room = settings()?.max_shared_bytes() - function.kernel.static_shared_bytes();
        match attribute {
            MAX_DYNAMIC_SHARED_SIZE_BYTES if value as u64 <= room => function.max_dynamic_shared_bytes = value as u64,
            PREFERRED_SHARED_MEMORY_CARVEOUT if (-1..=100).contains(&value) => {}
            _ => return Err(Status::InvalidValue.because(format!("function attribute {attribute} cannot be {value}"))),
        }
        Ok(())
    }

    fn cuLaunchKernel(
        function: Handle,
        grid_x: u32, grid_y: u32, grid_z: u32,
        block_x: u32, block_y: u32, block_z: u32,
        shared_bytes: u32, stream: Handle, arguments: *const *const u8, extra: *const usize,
    ) {
        let context = driver.context()?;
        let function = context.function(function)?;
        let (grid, block, dynamic_shared_bytes) = ([grid_x, grid_y, grid_z], [block_x, block_y, block_z], shared_bytes.into());
        function.check_limits(grid, block, dynamic_shared_bytes)?;
        if !extra.is_null() {
            return Err(Status::NotSupported.because("pass arguments through kernelParams, not through extra"));
        }
        let kernel = Arc::clone(&function.kernel);
        let mut parameters = Vec::new();
        for (index, bytes) in kernel.parameters.iter().enumerate() {
            if arguments.is_null() {
                return Err(null_pointer());
            }
            parameters.resize(bytes.start, 0);
            // SAFETY: the caller gives a pointer to a value of the right size for each parameter.
            parameters.extend(unsafe { std::slice::from_raw_parts(*arguments.add(index), bytes.len()) });
        }
        let corrupt = settings()?.corrupt_kernel.as_ref() == Some(&kernel.name);
        context.submit(stream, Work::Launch(Launch { kernel, grid, block, dynamic_shared_bytes, parameters, corrupt }))
    }
}

/// # Safety
/// `pointer` is null, or points to bytes that end with a zero.
unsafe fn text<'a>(pointer: *const c_char) -> Outcome<&'a CStr> {
    // SAFETY: by this function's contract.
    if pointer.is_null() { Err(null_pointer()) } else { Ok(unsafe { CStr::from_ptr(pointer) }) }
}
