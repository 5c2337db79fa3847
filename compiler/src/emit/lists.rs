//! The region kernels that go by a list of indices: see `stencilc_plan::Region`.

use std::mem::offset_of;

use inkwell::IntPredicate::{EQ, NE, SLT};
use inkwell::values::InstructionOpcode::{Add, And, Mul, Or, Sub, UDiv, URem};
use stencilc_plan::{Binary, Region, Type};

use super::code::Value;
use super::gpu::special_register;
use super::regions::Regions;

impl<'c> Regions<'_, 'c> {
    pub fn move_runs(&self, ty: Type) {
        let (code, [first, runs, length]) = (self.code, self.stretch());
        let ends = |run| {
            let pair = code.with(Mul, code.op(Add, first, run), 2);
            [0, 1].map(|end| {
                code.element(self.fields[end], ty, self.listed(code.with(Add, pair, end as i64)))
            })
        };
        let move_one = |[from, to]: [Value<'c>; 2], within| {
            let value = self.load(code.element(from, ty, within), ty, true);
            code.store(code.element(to, ty, within), value, ty.bytes(), false);
        };
        let zero = code.constant(0_i64, 1);
        if self.threads.is_some() {
            return self.share(code.op(Mul, runs, length), |number| {
                let [number, length] = [number, length].map(|it| code.resize(it, Type::I32));
                let [run, within] =
                    [UDiv, URem].map(|op| code.resize(code.op(op, number, length), Type::I64));
                move_one(ends(run), within);
            });
        }
        let move_run = |run| {
            let [from, to] = ends(run);
            code.copy_bytes(from, to, code.with(Mul, length, ty.bytes() as i64));
        };
        code.branch(
            code.compare(EQ, length, code.like(length, 1)),
            || code.count([zero, runs], false, |run| move_one(ends(run), zero)),
            || code.count([zero, runs], false, move_run),
        );
    }

    pub fn scatter(&self, element: Type, values: Type, operator: Option<Binary>) {
        let (code, [first, lines, sources]) = (self.code, self.stretch());
        let applied = |old, position| {
            let given = self.load(code.element(self.fields[0], values, position), values, true);
            let new = operator.map_or(given, |op| {
                code.binary(op, values, code.cast(old, element, values), given)
            });
            code.cast(new, values, element)
        };
        let zero = code.constant(0_i64, 1);
        if self.threads.is_none() {
            return code.count([zero, lines], false, |line| {
                code.count([zero, sources], false, |source| {
                    let position =
                        code.op(Add, code.op(Add, first, line), code.op(Mul, source, lines));
                    let target = code.element(self.fields[1], element, self.listed(position));
                    code.store(
                        target,
                        applied(self.load(target, element, false), position),
                        element.bytes(),
                        false,
                    );
                });
            });
        }
        // The thread that finds a target's first value applies them all.
        let last = code.with(Sub, code.op(Add, first, sources), 1);
        self.share(sources, |number| {
            let start = code.op(Add, first, number);
            let (index, before) = (
                self.listed(start),
                self.listed(code.fold("smax", first, code.with(Sub, start, 1))),
            );
            code.when(
                code.op(Or, code.compare(EQ, start, first), code.compare(NE, before, index)),
                || {
                    let target = code.element(self.fields[1], element, index);
                    let (value, next) =
                        (code.variable(self.load(target, element, false)), code.variable(start));
                    let goes_on = || {
                        let is_same = code.compare(
                            EQ,
                            self.listed(code.fold("smin", code.get(next), last)),
                            index,
                        );
                        code.op(
                            And,
                            code.compare(SLT, code.get(next), code.with(Add, last, 1)),
                            is_same,
                        )
                    };
                    code.repeat_while(goes_on, || {
                        code.set(value, applied(code.get(value), code.get(next)));
                        code.set(next, code.with(Add, code.get(next), 1));
                    });
                    code.store(target, code.get(value), element.bytes(), false);
                },
            );
        });
    }

    /// The region's offset and its first two extents.
    fn stretch(&self) -> [Value<'c>; 3] {
        let extent = |axis| self.word(offset_of!(Region, extent), axis);
        [self.word(offset_of!(Region, offset), 0), extent(0), extent(1)]
    }

    fn listed(&self, position: Value<'c>) -> Value<'c> {
        self.load(self.code.element(self.linear, Type::I64, position), Type::I64, true)
    }

    /// Deals the numbers below `count` to a block's threads.
    fn share(&self, count: Value<'c>, work: impl FnOnce(Value<'c>)) {
        let (code, threads) = (self.code, self.threads.unwrap_or(1));
        let thread = code.resize(special_register(code, "tid"), Type::I64);
        code.advance(code.variable(thread), count, code.like(count, threads.into()), work);
    }
}
