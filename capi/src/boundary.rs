//! What every function does at the boundary: no panic crosses it, and no NULL is followed.

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_int};
use std::panic::{AssertUnwindSafe, catch_unwind};

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
}

pub(crate) type Outcome<T = ()> = Result<T, Box<dyn std::error::Error>>;

/// Why this thread's last failing function failed. It lasts until the next one does.
#[unsafe(no_mangle)]
pub extern "C" fn stencilc_last_error() -> *const c_char {
    LAST_ERROR.try_with(|text| text.borrow().as_ptr()).unwrap_or(c"".as_ptr())
}

pub(crate) fn status(work: impl FnOnce() -> Outcome) -> c_int {
    let outcome = catch_unwind(AssertUnwindSafe(work));
    let Err(error) =
        outcome.unwrap_or_else(|_| Err("internal error: stencilc has panicked".into()))
    else {
        return 0;
    };
    _ = LAST_ERROR.try_with(|text| text.replace(c_string(&error.to_string())));
    1
}

pub(crate) fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}

pub(crate) unsafe fn live<'a, T>(pointer: *mut T, what: &str) -> Outcome<&'a mut T> {
    Ok(unsafe { pointer.as_mut() }.ok_or_else(|| format!("{what} is NULL"))?)
}

pub(crate) unsafe fn bytes<'a>(pointer: *const c_char, what: &str) -> Outcome<&'a CStr> {
    match pointer.is_null() {
        true => Err(format!("{what} is NULL").into()),
        false => Ok(unsafe { CStr::from_ptr(pointer) }),
    }
}

pub(crate) unsafe fn text<'a>(pointer: *const c_char, what: &str) -> Outcome<&'a str> {
    Ok(unsafe { bytes(pointer, what) }?.to_str().map_err(|_| format!("{what} is not UTF-8"))?)
}

pub(crate) unsafe fn items<'a, T>(pointer: *const T, count: usize, what: &str) -> Outcome<&'a [T]> {
    match (count, pointer.is_null()) {
        (0, _) => Ok(&[]),
        (_, true) => Err(format!("{what} is NULL").into()),
        _ => Ok(unsafe { std::slice::from_raw_parts(pointer, count) }),
    }
}
