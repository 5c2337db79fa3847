//! Calls the shared maths functions, and links in those that a module uses.

mod inlining;

use std::ffi::c_void;

use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::llvm_sys::core::LLVMContextSetDiagnosticHandler;
use inkwell::llvm_sys::prelude::LLVMDiagnosticInfoRef;
use inkwell::memory_buffer::MemoryBuffer;
use inkwell::module::{Linkage, Module};
use inkwell::types::BasicType;
use itertools::{Itertools, iproduct};
use stencilc_plan::{Function, Result, Type};

use super::backend::{Backend, llvm_bug};
use super::code::{Code, Value, attribute, lanes_of};

/// Inlines the scalar function into a loop over the lanes, and vectorises that loop.
const WIDEN: &str = "always-inline,function(sroa,instcombine<no-verify-fixpoint>,simplifycfg,\
    loop-simplify,lcssa,loop-vectorize,instcombine<no-verify-fixpoint>,simplifycfg,sroa,early-cse,\
    instcombine<no-verify-fixpoint>,simplifycfg)";

fn symbol(function: Function, ty: Type, lanes: u32) -> String {
    let scalar = function.symbol(ty.bytes() as u32 * 8);
    if lanes == 1 { scalar } else { format!("{scalar}.{lanes}") }
}

pub fn call<'c>(
    code: &Code<'_, 'c>,
    function: Function,
    ty: Type,
    arguments: &[Value<'c>],
) -> Value<'c> {
    let (name, real) = (symbol(function, ty, lanes_of(arguments[0])), arguments[0].get_type());
    let declared = code.module.get_function(&name).unwrap_or_else(|| {
        code.module.add_function(
            &name,
            real.fn_type(&vec![real.into(); arguments.len()], false),
            None,
        )
    });
    code.call(declared, arguments).expect("a maths function has a value")
}

/// Defines every maths function that the module calls.
pub fn link<'c>(context: &'c Context, module: &Module<'c>, backend: &Backend) -> Result<()> {
    let mut functions = Vec::new();
    // Widest first: each brings a private copy of the scalar function.
    for (function, ty, lanes) in iproduct!(Function::ALL, [Type::F32, Type::F64], [16, 8, 4, 2, 1])
    {
        let name = symbol(function, ty, lanes);
        if module.get_function(&name).is_none() {
            continue;
        }
        let library = library(context, function, ty, lanes, backend)?;
        module.link_in_module(library).map_err(llvm_bug)?;
        let linked = module.get_function(&name).ok_or_else(|| llvm_bug("a function was lost"))?;
        linked.set_linkage(Linkage::Internal);
        functions.push(linked);
    }
    if let Some(budget) = backend.isa.inlining_budget.filter(|_| !functions.is_empty()) {
        inlining::choose(context, module, &functions, backend, budget)?;
    }
    Ok(())
}

fn library<'c>(
    context: &'c Context,
    function: Function,
    ty: Type,
    lanes: u32,
    backend: &Backend,
) -> Result<Module<'c>> {
    let bitcode = MemoryBuffer::create_from_memory_range_copy(
        function.bitcode(ty.bytes() as u32 * 8),
        "maths",
    );
    let library = Module::parse_bitcode_from_buffer(&bitcode, context).map_err(llvm_bug)?;
    backend.adopt(&library);
    if lanes > 1 {
        let text = lane_loop(function, ty, lanes);
        let text = MemoryBuffer::create_from_memory_range_copy(text.as_bytes(), "lanes");
        let wide = context.create_module_from_ir(text).map_err(llvm_bug)?;
        backend.adopt(&wide);
        library.link_in_module(wide).map_err(llvm_bug)?;
    }
    let scalar = library
        .get_function(&symbol(function, ty, 1))
        .ok_or_else(|| llvm_bug("no such function"))?;
    if lanes > 1 {
        scalar.add_attribute(AttributeLoc::Function, attribute(context, "alwaysinline", 0));
        scalar.set_linkage(Linkage::Internal);
        backend.tune(context, &library, backend.isa.widening);
        without_remarks(context, || backend.run_passes(&library, WIDEN))?;
    }
    Ok(library)
}

fn lane_loop(function: Function, ty: Type, lanes: u32) -> String {
    let real = if ty == Type::F32 { "float" } else { "double" };
    let (wide, scalar) = (symbol(function, ty, lanes), symbol(function, ty, 1));
    let vector = format!("<{lanes} x {real}>");
    let each =
        |line: &dyn Fn(usize) -> String, between| (0..function.arity()).map(line).join(between);
    let parameters = each(&|i| format!("{vector} %argument{i}"), ", ");
    let spills = each(
        &|i| format!("%array{i} = alloca {vector}\nstore {vector} %argument{i}, ptr %array{i}"),
        "\n",
    );
    let loads = each(
        &|i| {
            format!(
                "%at{i} = getelementptr {real}, ptr %array{i}, i64 %lane\n%x{i} = load {real}, ptr %at{i}"
            )
        },
        "\n",
    );
    let arguments = each(&|i| format!("{real} %x{i}"), ", ");
    format!(
        "declare {real} @{scalar}({types})
        define {vector} @{wide}({parameters}) nounwind willreturn memory(none) {{
        entry:
          %results = alloca {vector}
          {spills}
          br label %loop
        loop:
          %lane = phi i64 [0, %entry], [%next, %loop]
          {loads}
          %y = call {real} @{scalar}({arguments})
          %to = getelementptr {real}, ptr %results, i64 %lane
          store {real} %y, ptr %to
          %next = add nuw nsw i64 %lane, 1
          %more = icmp ult i64 %next, {lanes}
          br i1 %more, label %loop, label %done, !llvm.loop !0
        done:
          %result = load {vector}, ptr %results
          ret {vector} %result
        }}
        !0 = distinct !{{!0, !1, !2, !3}}
        !1 = !{{!\"llvm.loop.vectorize.enable\", i1 true}}
        !2 = !{{!\"llvm.loop.vectorize.width\", i32 {lanes}}}
        !3 = !{{!\"llvm.loop.interleave.count\", i32 1}}",
        types = each(&|_| real.into(), ", "),
    )
}

/// A loop that stays scalar is still right, but LLVM would say so on standard error.
fn without_remarks<T>(context: &Context, work: impl FnOnce() -> T) -> T {
    extern "C" fn ignore(_: LLVMDiagnosticInfoRef, _: *mut c_void) {}
    // SAFETY: the context is alive, and the handler uses neither of its arguments.
    let set_handler = |handler| unsafe {
        LLVMContextSetDiagnosticHandler(context.raw(), handler, std::ptr::null_mut())
    };
    set_handler(Some(ignore));
    let result = work();
    set_handler(None);
    result
}
