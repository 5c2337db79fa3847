//! Tests of the built library through cudarc's bindings of the driver API, with hand-written PTX.

/// Makes driver calls.
macro_rules! driver {
    ($($calls:tt)*) => {
        // SAFETY: the simulator checks handles and device addresses, and each host pointer is to the
        // test's own variable or page-locked buffer, of the size that the call is given.
        unsafe { $($calls)* }
    };
}

mod copies;
mod dynamic_shared;
mod environment;
mod faults;
mod functions;
mod harness;
mod instructions;
mod kernels;
mod streams;
