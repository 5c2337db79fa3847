//! Chooses the calls of maths functions that a GPU's kernel inlines. The others go to the module's
//! one copy of the function.
//!
//! A few inlined calls overlap with each other and with loads. Hundreds overflow the instruction
//! cache, take the assembler minutes, and spill. Invariant: a kernel's choice depends on no other.

use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::values::{CallSiteValue, FunctionValue};
use itertools::Itertools;
use stencilc_plan::Result;

use crate::emit::backend::Backend;
use crate::emit::code::{attribute, instructions};

/// With these LLVM merges equal calls and lifts them out of loops. `memory` with a zero is `memory(none)`.
const PURE: [&str; 5] = ["memory", "nounwind", "willreturn", "nosync", "speculatable"];

/// Marks calls of `functions` for the `always-inline` pass.
pub fn choose<'c>(
    context: &'c Context,
    module: &Module<'c>,
    functions: &[FunctionValue<'c>],
    backend: &Backend,
    budget: usize,
) -> Result<()> {
    for (function, name) in functions.iter().cartesian_product(PURE) {
        function.add_attribute(AttributeLoc::Function, attribute(context, name, 0));
    }
    // Calls that merge are not to count twice.
    backend.run_passes(module, "function(sroa,early-cse)")?;
    // A call costs a short function most in proportion, so those come first.
    let sizes = functions.iter().map(|&function| (function, instructions(function).count()));
    let sizes = sizes.sorted_by_key(|&(_, size)| size).collect_vec();
    for kernel in module.get_functions().filter(|function| !functions.contains(function)) {
        let calls = instructions(kernel).filter_map(|call| CallSiteValue::try_from(call).ok());
        let mut calls = calls.into_group_map_by(|call| call.get_called_fn_value());
        let mut left = budget;
        for &(function, size) in &sizes {
            let calls = calls.remove(&Some(function)).unwrap_or_default();
            let Some(rest) = left.checked_sub(size * calls.len()) else { continue };
            left = rest;
            for call in calls {
                call.add_attribute(AttributeLoc::Function, attribute(context, "alwaysinline", 0));
            }
        }
    }
    Ok(())
}
