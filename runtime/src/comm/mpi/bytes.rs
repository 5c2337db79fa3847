//! Our own reductions of `u8`, because the libraries' are wrong: Open MPI 4.1 saturates sums in its
//! vector loops, and MPICH 4.0 compares bytes as signed.

use std::ffi::{c_int, c_void};

use mpi::ffi::{self, MPI_Datatype, MPI_Op};
use stencilc_plan::Operator;

const COMBINERS: [fn(u8, u8) -> u8; 4] = [u8::wrapping_add, u8::wrapping_mul, u8::min, u8::max];

thread_local! {
    static OPERATIONS: [MPI_Op; 4] = [create::<0>(), create::<1>(), create::<2>(), create::<3>()];
}

/// MPI must have been started.
pub(super) fn operation(operator: Operator) -> MPI_Op {
    OPERATIONS.with(|&[sum, product, min, max]| match operator {
        Operator::Sum => sum,
        Operator::Product => product,
        Operator::Min => min,
        Operator::Max => max,
    })
}

fn create<const COMBINER: usize>() -> MPI_Op {
    const COMMUTES: c_int = 1;
    // SAFETY: the result goes to a live handle, which is only ever used on bytes.
    unsafe {
        let mut operation = ffi::RSMPI_SUM;
        ffi::MPI_Op_create(Some(combine::<COMBINER>), COMMUTES, &mut operation);
        operation
    }
}

/// # Safety
/// Both runs have `count` bytes.
unsafe extern "C" fn combine<const COMBINER: usize>(
    terms: *mut c_void,
    totals: *mut c_void,
    count: *mut c_int,
    _: *mut MPI_Datatype,
) {
    // SAFETY: passed on to the caller.
    let (terms, totals) = unsafe {
        (
            std::slice::from_raw_parts(terms.cast::<u8>(), *count as usize),
            std::slice::from_raw_parts_mut(totals.cast::<u8>(), *count as usize),
        )
    };
    for (total, &term) in totals.iter_mut().zip(terms) {
        *total = COMBINERS[COMBINER](*total, term);
    }
}
