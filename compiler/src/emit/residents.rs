//! The kernels that set a GPU's resident scalars: scalar arithmetic, and the end of a reduction.

use inkwell::IntPredicate::EQ;
use inkwell::values::InstructionOpcode::{Add, Mul};
use stencilc_plan::{PARTIAL_WORDS, Reducer, Type};

use super::cells::Frame;
use super::code::{Code, Value};
use super::gpu::{across_block, special_register};
use super::totals::{Partials, merged_result};
use crate::kernel::Body;

/// Replaces the addresses of resident scalars by their words.
pub fn load<'c>(code: &Code<'_, 'c>, arguments: &mut [Value<'c>], body: &Body) {
    for position in &body.resident {
        let argument = &mut arguments[body.first_parameter() + position];
        *argument = code.load(*argument, code.ty(Type::I64, 1), 8, false);
    }
}

pub fn update<'c>(code: &Code<'_, 'c>, arguments: &[Value<'c>], body: &Body) {
    let frame = Frame::new(code, body, &[], arguments, Type::I64);
    let (mut cells, values) = (frame.at(&[]), body.effects.iter().flat_map(|it| it.nodes()));
    for (id, &address) in values.zip(&arguments[body.parameters.len()..]) {
        set(code, address, cells.value(id, [0; _]), body.graph[id].ty);
    }
}

pub fn merge<'c>(
    code: &Code<'_, 'c>,
    arguments: &[Value<'c>],
    (reducer, joined): (Reducer, usize),
    threads: i64,
) {
    let (partials, count, target) = (arguments[0], arguments[1], arguments[2]);
    let thread = code.resize(special_register(code, "tid"), Type::I64);
    let each: &Partials = &|visit| {
        code.advance(code.variable(thread), count, code.like(count, threads), |number| {
            let first = code.with(Mul, number, (joined * PARTIAL_WORDS) as i64);
            let address =
                |word: usize| code.element(partials, Type::I64, code.with(Add, first, word as i64));
            visit(std::array::from_fn(|word| code.load(address(word), count.get_type(), 8, true)));
        });
    };
    let result =
        merged_result(code, reducer, each, |op, value| across_block(code, op, value, threads));
    code.when(code.compare(EQ, thread, code.like(thread, 0)), || {
        set(code, target, result, reducer.result_type());
    });
}

fn set<'c>(code: &Code<'_, 'c>, address: Value<'c>, value: Value<'c>, ty: Type) {
    code.store(address, code.cast(value, ty, ty.stored()), 8, false);
}
