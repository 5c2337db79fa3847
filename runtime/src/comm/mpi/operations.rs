//! MPI's reduction operators, and our own where the libraries' will not do. Open MPI 4.1 saturates
//! `u8` sums in its vector loops, and MPICH 4.0 compares bytes as signed. With a NaN, `min` and `max`
//! depend on the order of their operands, so ranks could get different results and part ways.

use std::ffi::{c_int, c_void};

use stencilc_plan::{Operator, Type};

use super::abi::Handle;
use super::mpi;

const OWN: [(Operator, Type); 8] = [
    (Operator::Sum, Type::U8),
    (Operator::Product, Type::U8),
    (Operator::Min, Type::U8),
    (Operator::Max, Type::U8),
    (Operator::Min, Type::F32),
    (Operator::Max, Type::F32),
    (Operator::Min, Type::F64),
    (Operator::Max, Type::F64),
];

thread_local! {
    static CREATED: [Handle; OWN.len()] = [
        create::<0>(), create::<1>(), create::<2>(), create::<3>(),
        create::<4>(), create::<5>(), create::<6>(), create::<7>(),
    ];
}

/// MPI must have been started.
pub(super) fn operation(operator: Operator, element: Type) -> Handle {
    if let Some(position) = OWN.iter().position(|&own| own == (operator, element)) {
        return CREATED.with(|created| created[position]);
    }
    let [sum, product, least, greatest] = mpi().constants.operators;
    match operator {
        Operator::Sum => sum,
        Operator::Product => product,
        Operator::Min => least,
        Operator::Max => greatest,
    }
}

fn create<const POSITION: usize>() -> Handle {
    const COMMUTES: c_int = 1;
    // SAFETY: the result goes to a live handle, which is only ever used on its own type.
    unsafe {
        let mut operation = 0;
        (mpi().functions.MPI_Op_create)(combine::<POSITION>, COMMUTES, &mut operation);
        operation
    }
}

/// # Safety
/// Both runs have `count` elements.
unsafe extern "C" fn combine<const POSITION: usize>(
    terms: *mut c_void,
    totals: *mut c_void,
    count: *mut c_int,
    _: *mut Handle,
) {
    let (operator, element) = OWN[POSITION];
    // SAFETY: passed on to the caller.
    let (terms, totals) = unsafe {
        let bytes = *count as usize * element.bytes();
        (
            std::slice::from_raw_parts(terms.cast(), bytes),
            std::slice::from_raw_parts_mut(totals.cast(), bytes),
        )
    };
    operator.fold_into(totals, terms, element);
}
