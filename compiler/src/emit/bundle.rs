//! The kernel that carries out several small launches, with a barrier between each and the next.

use inkwell::IntPredicate::{EQ, NE};
use inkwell::values::InstructionOpcode::{Add, And, LShr, Sub, UDiv};
use stencilc_plan::{BUNDLE_THREADS, BUNDLE_WORDS, Bundled, Result, Type};

use super::code::{Code, Team, Value};
use super::gpu::{WARP, barrier, shared_memory, special_register};
use crate::kernel::KernelBody;

/// `launch` writes a kernel's code for some arguments, and for blocks of so many threads.
pub fn emit<'c>(
    code: &Code<'_, 'c>,
    arguments: &[Value<'c>],
    (members, bodies): (&[Bundled], &[KernelBody]),
    launch: impl Fn(&KernelBody, Vec<Value<'c>>, u32) -> Result<()>,
) -> Result<()> {
    let (thread, words) = (special_register(code, "tid"), in_shared_memory(code, arguments));
    let (cursor, mut outcome) = (code.variable(code.number(0)), Ok(()));
    let word = |further: usize| {
        let position = code.with(Add, code.get(cursor), further as i64);
        code.load(code.element(words, Type::I64, position), code.ty(Type::I64, 1), 8, false)
    };
    let is_launch = || code.compare(NE, word(0), code.constant(0i64, 1));
    code.repeat_while(is_launch, || {
        let [number, team, blocks] = [0, 1, 2].map(|part| {
            let bits = code.with(LShr, word(0), (part * Bundled::BITS).into());
            code.resize(code.with(And, bits, (1 << Bundled::BITS) - 1), Type::I32)
        });
        // From a constant size, LLVM would work out all kernels' addresses before the loop, and run out of registers.
        let within = code.op(And, thread, code.with(Sub, team, 1));
        for (own, member) in (1..).zip(members) {
            let body = &bodies[member.kernel.0];
            let addresses = body.address_arguments();
            code.when(code.compare(EQ, number, code.number(own)), || {
                let argument = |(position, &is_address): (usize, &bool)| {
                    if is_address { code.pointer(word(position)) } else { word(position) }
                };
                let first = code.variable(code.with(UDiv, thread, member.team.into()));
                let teams = code.like(blocks, (BUNDLE_THREADS / member.team).into());
                code.advance(first, blocks, teams, |block| {
                    code.team.set(Some(Team { thread: within, block }));
                    let own =
                        launch(body, (1..).zip(&addresses).map(argument).collect(), member.team);
                    outcome = outcome.clone().and(own);
                    code.team.set(None);
                });
                code.set(cursor, code.with(Add, code.get(cursor), 1 + addresses.len() as i64));
            });
        }
        barrier(code);
    });
    outcome
}

/// Only there can a computed position pick an argument. Each warp copies its share.
fn in_shared_memory<'c>(code: &Code<'_, 'c>, arguments: &[Value<'c>]) -> Value<'c> {
    let words = shared_memory(code, "launches", 8 * BUNDLE_WORDS as i64);
    let share = BUNDLE_WORDS * WARP as usize / BUNDLE_THREADS as usize;
    for (warp, own) in arguments.chunks(share).enumerate() {
        let leader = code.number(warp as i32 * WARP as i32);
        code.when(code.compare(EQ, special_register(code, "tid"), leader), || {
            for (position, &word) in (warp * share..).zip(own) {
                code.store(
                    code.element(words, Type::I64, code.number(position as i32)),
                    word,
                    8,
                    false,
                );
            }
        });
    }
    barrier(code);
    words
}
