//! The exported C functions, with the signatures of the CUDA 12 driver API.
//!
//! Invariant: each takes the lock once, and a failure with a cause prints exactly one line.

use crate::driver::{self, Driver};
use crate::fault::{Outcome, Status};
use std::io::Write;
use std::mem::MaybeUninit;

/// Defines entry points. In each body, the name between the bars is the locked driver.
macro_rules! exports {
    (|$driver:ident| $($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) -> u32 {
            $crate::api::enter(stringify!($name), |$driver| $body)
        }
    )*};
}

mod devices;
mod memory;
mod modules;
mod streams;

/// A pointer to a result.
type Out<'a, T> = Option<&'a mut MaybeUninit<T>>;

fn give<T>(out: Out<T>, value: T) -> Outcome {
    out.ok_or_else(null_pointer)?.write(value);
    Ok(())
}

fn null_pointer() -> crate::fault::Fault {
    Status::InvalidValue.because("a null pointer")
}

fn enter(name: &str, body: impl FnOnce(&mut Driver) -> Outcome) -> u32 {
    let mut driver = driver::lock();
    report(name, driver.count_call(name).and_then(|()| body(&mut driver))) as u32
}

fn report(name: &str, outcome: Outcome) -> Status {
    let Err(fault) = outcome else { return Status::Success };
    if let Some(cause) = fault.cause {
        // One write, so that the lines of several ranks do not mingle. The status tells the rest.
        let _ = std::io::stderr().write_all(format!("simulator: {name}: {cause}\n").as_bytes());
    }
    fault.status
}

/// Copies as much of `text` as fits, ends it with a zero, and returns the bytes used.
///
/// # Safety
/// `buffer` has room for `capacity` bytes.
unsafe fn give_text(buffer: *mut u8, capacity: usize, text: &str) -> usize {
    if buffer.is_null() || capacity == 0 {
        return 0;
    }
    let length = text.len().min(capacity - 1);
    // SAFETY: `length + 1` is at most `capacity`.
    unsafe {
        buffer.copy_from(text.as_ptr(), length);
        buffer.add(length).write(0);
    }
    length + 1
}
