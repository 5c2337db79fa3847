//! Allocations, copies and fills. Each waits no more than the driver API's rules on synchronisation
//! promise.

use super::{Out, give, null_pointer};
use crate::driver::{Context, Handle, Work, settings};
use crate::fault::{Fault, Outcome, Status};
use std::ffi::c_void;

exports! { |driver|
    fn cuMemGetInfo_v2(free: Out<u64>, total: Out<u64>) {
        give(free, free_bytes(driver.context()?)?)?;
        give(total, settings()?.memory)
    }

    fn cuMemAlloc_v2(address: Out<u64>, size: u64) {
        let context = driver.context()?;
        if size == 0 {
            return Err(Status::InvalidValue.because("an allocation of no bytes"));
        }
        if size > free_bytes(context)? {
            return Err(Status::OutOfMemory.quietly());
        }
        give(address, context.memory.allocate(size).base)
    }

    fn cuMemFree_v2(address: u64) {
        let context = driver.context()?;
        context.synchronise()?;
        if address == 0 { Ok(()) } else { context.memory.free(address) }
    }

    fn cuMemHostAlloc(address: Out<usize>, size: usize, _flags: u32) {
        give(address, allocate_pinned(driver.context()?, size)?)
    }

    fn cuMemAllocHost_v2(address: Out<usize>, size: usize) {
        give(address, allocate_pinned(driver.context()?, size)?)
    }

    fn cuMemFreeHost(address: usize) {
        let context = driver.context()?;
        context.synchronise()?;
        let freed = context.pinned.remove(&address);
        freed.map(drop).ok_or_else(|| Status::InvalidValue.because("no page-locked allocation starts there"))
    }

    fn cuMemsetD8Async(address: u64, byte: u8, size: usize, stream: Handle) {
        fill(driver.context()?, address, byte, size, stream)
    }

    fn cuMemsetD8_v2(address: u64, byte: u8, size: usize) {
        fill(driver.context()?, address, byte, size, 0)
    }

    fn cuMemcpyDtoDAsync_v2(to: u64, from: u64, size: usize, stream: Handle) {
        copy(driver.context()?, to, from, size, stream)
    }

    fn cuMemcpyDtoD_v2(to: u64, from: u64, size: usize) {
        copy(driver.context()?, to, from, size, 0)
    }

    fn cuMemcpyHtoDAsync_v2(to: u64, host: usize, size: usize, stream: Handle) {
        // SAFETY: the caller gives `size` readable bytes.
        unsafe { upload(driver.context()?, to, host, size, stream) }
    }

    /// From pageable memory, this returns once the bytes are staged, before they reach the device.
    fn cuMemcpyHtoD_v2(to: u64, host: usize, size: usize) {
        let context = driver.context()?;
        context.synchronise_stream(0)?;
        // SAFETY: the caller gives `size` readable bytes.
        unsafe { upload(context, to, host, size, 0) }?;
        if context.is_pinned(host, size)? { context.synchronise_stream(0) } else { Ok(()) }
    }

    fn cuMemcpyDtoHAsync_v2(host: usize, from: u64, size: usize, stream: Handle) {
        download(driver.context()?, host, from, size, stream)
    }

    fn cuMemcpyDtoH_v2(host: usize, from: u64, size: usize) {
        let context = driver.context()?;
        download(context, host, from, size, 0)?;
        context.synchronise_stream(0)
    }

    fn cuPointerGetAttribute(value: *mut c_void, attribute: u32, address: u64) {
        driver.require_initialised()?;
        let (memory_type, ordinal) = match driver.owner(address) {
            Some(context) => (2, context.ordinal),
            None => {
                let mut pinning = driver.contexts().filter(|context| context.is_pinned(address as usize, 0).unwrap_or(false));
                (1, pinning.next().ok_or(Status::InvalidValue.quietly())?.ordinal)
            }
        };
        // SAFETY: the caller gives room for the attribute's type.
        unsafe {
            match attribute {
                1 => give(value.cast::<std::mem::MaybeUninit<Handle>>().as_mut(), driver.device(ordinal.into())?.handle),
                2 => give(value.cast::<std::mem::MaybeUninit<u32>>().as_mut(), memory_type),
                9 => give(value.cast::<std::mem::MaybeUninit<u32>>().as_mut(), ordinal.into()),
                _ => Err(Status::NotSupported.because(format!("pointer attribute {attribute} is not simulated"))),
            }
        }
    }

    /// Not the driver's: reads device memory as a network card would, with no regard for streams.
    fn stencilcSimulatorRead(host: *mut u8, from: u64, size: usize) {
        // SAFETY: the caller gives `size` writable bytes.
        driver.owner(from).ok_or_else(not_on_a_device)?.read(from, unsafe { std::slice::from_raw_parts_mut(host, size) })
    }

    /// Not the driver's: writes device memory in the same way.
    fn stencilcSimulatorWrite(to: u64, host: *const u8, size: usize) {
        // SAFETY: the caller gives `size` readable bytes.
        driver.owner(to).ok_or_else(not_on_a_device)?.write(to, unsafe { std::slice::from_raw_parts(host, size) })
    }
}

fn not_on_a_device() -> Fault {
    Status::InvalidValue.because("the address is outside any allocation")
}

fn free_bytes(context: &Context) -> Outcome<u64> {
    Ok(settings()?.memory.saturating_sub(context.memory.used()))
}

fn allocate_pinned(context: &mut Context, size: usize) -> Outcome<usize> {
    const ALIGNMENT: usize = 256;
    let mut bytes: Vec<u8> = Vec::new();
    bytes
        .try_reserve_exact(size.saturating_add(ALIGNMENT))
        .map_err(|_| Status::OutOfMemory.quietly())?;
    let padding = bytes.as_ptr().align_offset(ALIGNMENT);
    // All ones is a NaN, so reading it before a copy arrives spoils the result.
    bytes.resize(padding + size, 0xff);
    let address = bytes.as_mut_ptr() as usize + padding;
    context.pinned.insert(address, bytes);
    Ok(address)
}

fn check_range(context: &mut Context, address: u64, size: usize) -> Outcome {
    let outcome = context.memory.find(address, size as u64).map(drop);
    outcome.map_err(|fault| Fault {
        status: Status::InvalidValue,
        ..fault.at(format!("{size} bytes at {address:#x}"))
    })
}

fn fill(context: &mut Context, address: u64, byte: u8, size: usize, stream: Handle) -> Outcome {
    if size == 0 {
        return Ok(());
    }
    check_range(context, address, size)?;
    context.submit(stream, Work::Fill { address, size, byte })
}

fn copy(context: &mut Context, to: u64, from: u64, size: usize, stream: Handle) -> Outcome {
    if size == 0 {
        return Ok(());
    }
    check_range(context, to, size)?;
    check_range(context, from, size)?;
    if to.abs_diff(from) < size as u64 {
        return Err(Status::InvalidValue.because("the source and the destination overlap"));
    }
    context.submit(stream, Work::Copy { to, from, size })
}

/// # Safety
/// `host` is null, or the address of `size` readable bytes.
unsafe fn upload(
    context: &mut Context,
    to: u64,
    host: usize,
    size: usize,
    stream: Handle,
) -> Outcome {
    if size == 0 {
        return Ok(());
    }
    check_range(context, to, size)?;
    if host == 0 {
        Err(null_pointer())
    } else if context.is_pinned(host, size)? {
        context.submit(stream, Work::Upload { to, host, size })
    } else {
        // SAFETY: by this function's contract.
        let bytes = unsafe { std::slice::from_raw_parts(host as *const u8, size) }.to_vec();
        context.enqueue(stream, Work::UploadStaged { to, bytes }, Vec::new()).map(drop)
    }
}

/// A copy to pageable memory is complete when this returns.
fn download(context: &mut Context, host: usize, from: u64, size: usize, stream: Handle) -> Outcome {
    if size == 0 {
        return Ok(());
    }
    check_range(context, from, size)?;
    let work = Work::Download { host, from, size };
    if host == 0 {
        Err(null_pointer())
    } else if context.is_pinned(host, size)? {
        context.submit(stream, work)
    } else {
        let ticket = context.enqueue(stream, work, Vec::new())?;
        context.complete(ticket)
    }
}
