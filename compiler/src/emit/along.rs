//! The loops of a reduction along axes: over positions, and for each over its slice of the terms.

use inkwell::IntPredicate::{EQ, SGE, SLT};
use inkwell::values::InstructionOpcode::{Add, And, Mul, Sub, UDiv, URem};
use stencilc_plan::{Along, PARTIAL_WORDS, Reducer, Storage, Type};

use super::cells::{Cells, Frame};
use super::code::{Code, Value, lanes_of};
use super::gpu::{across_warp, special_register, tile_start};
use super::host::{each_position, each_vector, moved};
use super::narrow_sums::{MOST_TERMS, NarrowSum};
use super::prefetch::{ask_across_rows, ask_along_rows};
use super::reduce::Accumulator;
use super::totals::result;
use crate::ir::Op;
use crate::kernel::{AlongNest, Body, Effect, Parameter, Schedule};

/// How many results along a row a CPU gathers at once. Their accumulators stay in the nearest cache.
const ROW: i64 = 512;

pub fn emit<'c>(
    code: &Code<'_, 'c>,
    arguments: &[Value<'c>],
    storages: &[Storage],
    body: &Body,
    schedule: &Schedule,
    nest: &AlongNest,
) {
    let (Some((reducer, _)), Some((&axis, outer))) =
        (body.reduced().next(), schedule.order.split_last())
    else {
        return;
    };
    let frame = &Frame {
        lanes: schedule.lanes,
        axis,
        ..Frame::new(code, body, storages, arguments, Type::I64)
    };
    let reduced = outer.iter().copied().filter(|&axis| nest.along.slices[axis] > 0).collect();
    let loops = Loops { code, frame, along: nest.along, reducer, reduced };
    match nest.team {
        Some(team) => loops.on_gpu(schedule, team),
        None if nest.along.slices[axis] > 0 => {
            each_position(code, &schedule.order, &frame.bounds, &frame.corner(), &|it| {
                loops.lanes_along_terms(it)
            })
        }
        None => each_position(code, outer, &frame.bounds, &frame.corner(), &|it| {
            loops.lanes_along_results(it)
        }),
    }
}

struct Loops<'a, 'c> {
    code: &'a Code<'a, 'c>,
    /// Its box holds positions.
    frame: &'a Frame<'a, 'c>,
    along: Along,
    reducer: Reducer,
    /// The reduced axes other than the innermost, from the outermost on.
    reduced: Vec<usize>,
}

impl<'a, 'c> Loops<'a, 'c> {
    /// The frame whose box holds a position's terms, along the reduced axes.
    fn slice(&self, position: &[Value<'c>]) -> Frame<'a, 'c> {
        let (code, mut frame) = (self.code, self.frame.clone());
        for (axis, &cells) in self.along.slices.iter().enumerate().filter(|it| *it.1 > 0) {
            let [lo, hi] = [0, 1].map(|end| frame.argument(Parameter::Bound(axis, end)));
            let first = code.op(Add, lo, code.with(Mul, position[axis], cells));
            frame.bounds[axis] = [first, code.fold("smin", hi, code.with(Add, first, cells))];
        }
        frame
    }

    fn add(
        &self,
        slice: &Frame<'_, 'c>,
        position: &[Value<'c>],
        total: &Accumulator<'c>,
        is_whole: bool,
    ) {
        let mut cells = Cells { are_inside: is_whole, ..slice.at(position) };
        let mask = (!is_whole).then(|| cells.inside([0; _]));
        if is_whole && slice.lanes > 1 {
            match self.reduced.last().filter(|_| self.along.slices[slice.axis] == 0) {
                Some(&next) => ask_across_rows(&cells, next),
                None => ask_along_rows(&cells),
            }
        }
        for &effect in &slice.body.effects {
            match effect {
                Effect::Check { failed, code } => cells.check(failed, code, [0; _], mask),
                Effect::Reduce(_, term) => total.add(self.code, cells.value(term, [0; _]), mask),
                Effect::Store { .. } | Effect::Output(_) => {}
            }
        }
    }

    /// Writes the partials or results of one position, or of a vector of them.
    fn write(&self, position: &[Value<'c>], words: [Value<'c>; PARTIAL_WORDS], lanes: u32) {
        let (code, words) = (self.code, words.map(|word| self.code.splat(word, lanes)));
        match self.along.result {
            Some(ty) => {
                let value =
                    code.cast(result(code, self.reducer, words), self.reducer.result_type(), ty);
                self.store(position, 0, value, ty);
            }
            None => (0..)
                .zip(words)
                .for_each(|(number, word)| self.store(position, number, word, Type::I64)),
        }
    }

    fn store(&self, position: &[Value<'c>], number: i64, value: Value<'c>, ty: Type) {
        let frame = Frame { lanes: lanes_of(value), ..self.frame.clone() };
        let (code, cells) = (self.code, frame.at(position));
        let address =
            code.element(frame.argument(Parameter::Output), ty, cells.output_index(number, [0; _]));
        code.store_lanes(address, value, ty, (frame.lanes > 1).then(|| cells.inside([0; _])));
    }

    /// Calls `work` with the first cell of each vector that holds some of these.
    fn vectors(&self, [lo, hi]: [Value<'c>; 2], work: impl FnOnce(Value<'c>)) {
        let (code, lanes) = (self.code, i64::from(self.frame.lanes));
        code.advance(code.variable(code.with(And, lo, -lanes)), hi, code.like(lo, lanes), work);
    }

    /// Likewise for a slice's row from `start` on, and says whether all lanes lie in the row.
    fn row(
        &self,
        slice: &Frame<'_, 'c>,
        [start, end]: [Value<'c>; 2],
        work: impl Fn(Value<'c>, bool),
    ) {
        let lo = self.code.fold("smax", start, slice.bounds[slice.axis][0]);
        each_vector(slice, [lo, end], slice.lanes > 1, |first, is_whole| {
            work(first, is_whole || slice.lanes == 1)
        });
    }

    /// Goes through a slice whose rows lie along a reduced axis.
    fn terms(
        &self,
        slice: &Frame<'_, 'c>,
        position: &[Value<'c>],
        work: impl Fn(&[Value<'c>], bool),
    ) {
        let (code, axis) = (self.code, slice.axis);
        let [lo, hi] = slice.bounds[axis];
        code.when(code.compare(SLT, lo, hi), || {
            each_position(code, &self.reduced, &slice.bounds, position, &|row| {
                self.row(slice, [lo, hi], |first, is_whole| {
                    work(&moved(row, axis, first), is_whole)
                })
            });
        });
    }

    fn lanes_along_terms(&self, position: &[Value<'c>]) {
        let (&Frame { code, body, lanes, .. }, slice) = (self.frame, self.slice(position));
        let by_digits = || {
            let total = Accumulator::new(code, self.reducer, lanes);
            self.terms(&slice, position, |cell, is_whole| self.add(&slice, cell, &total, is_whole));
            self.write(position, total.finish(code, |op, value| code.across_lanes(op, value)), 1);
        };
        let terms: i64 = self.along.slices.iter().filter(|&&cells| cells > 0).product();
        if let ([Effect::Reduce(Reducer::RealSum, wide)], Some(ty)) =
            (&body.effects[..], self.along.result)
            && let Op::Cast(term) = body.graph[*wide].op
            && body.graph[term].ty == Type::F32
            && lanes > 1
            && terms <= MOST_TERMS
        {
            let total = NarrowSum::new(code, lanes);
            self.terms(&slice, position, |cell, is_whole| {
                let mut cells = Cells { are_inside: is_whole, ..slice.at(cell) };
                ask_along_rows(&cells);
                total.add(
                    code,
                    cells.value(term, [0; _]),
                    (!is_whole).then(|| cells.inside([0; _])),
                );
            });
            let [sum, is_exact] = total.finish(code, terms);
            return code.branch(
                is_exact,
                || self.store(position, 0, code.cast(sum, Type::F64, ty), ty),
                by_digits,
            );
        }
        by_digits();
    }

    fn lanes_along_results(&self, position: &[Value<'c>]) {
        let (&Frame { code, axis, lanes, .. }, slice) = (self.frame, self.slice(position));
        let (buffer, [lo, hi]) = (code.buffer(ROW * Accumulator::VECTORS * 8), slice.bounds[axis]);
        code.advance(
            code.variable(code.with(And, lo, -i64::from(lanes))),
            hi,
            code.like(lo, ROW),
            |start| {
                let row = [start, code.fold("smin", hi, code.with(Add, start, ROW))];
                let total = |first, is_new| {
                    let words = code.with(Mul, code.op(Sub, first, start), Accumulator::VECTORS);
                    Accumulator::at(
                        code,
                        self.reducer,
                        lanes,
                        code.element(buffer, Type::I64, words),
                        is_new,
                    )
                };
                self.vectors(row, |first| _ = total(first, true));
                each_position(code, &self.reduced, &slice.bounds, position, &|cell| {
                    self.row(&slice, row, |first, is_whole| {
                        self.add(&slice, &moved(cell, axis, first), &total(first, false), is_whole)
                    })
                });
                self.vectors(row, |first| {
                    self.write(
                        &moved(position, axis, first),
                        total(first, false).finish(code, |_, own| own),
                        lanes,
                    )
                });
            },
        );
    }

    fn on_gpu(&self, schedule: &Schedule, team: i64) {
        let Frame { code, axis, .. } = *self.frame;
        let [thread, block] =
            ["tid", "ctaid"].map(|name| code.resize(special_register(code, name), Type::I64));
        let (member, mut number) = (code.with(URem, thread, team), code.with(UDiv, thread, team));
        let (mut position, mut is_active) =
            (tile_start(self.frame, schedule, block), code.constant(true, 1));
        for &axis in schedule.order.iter().rev() {
            position[axis] =
                code.op(Add, position[axis], code.with(URem, number, schedule.tile[axis]));
            number = code.with(UDiv, number, schedule.tile[axis]);
            let [lo, hi] = self.frame.bounds[axis];
            let is_inside = code.op(
                And,
                code.compare(SGE, position[axis], lo),
                code.compare(SLT, position[axis], hi),
            );
            is_active = code.op(And, is_active, is_inside);
        }
        code.when(is_active, || {
            let (slice, total) = (self.slice(&position), Accumulator::new(code, self.reducer, 1));
            each_position(code, &self.reduced, &slice.bounds, &position, &|row| {
                if self.along.slices[axis] == 0 {
                    return self.add(&slice, row, &total, true);
                }
                let [lo, hi] = slice.bounds[axis];
                let first = code.variable(code.op(Add, lo, member));
                code.advance(first, hi, code.like(lo, team), |cell| {
                    self.add(&slice, &moved(row, axis, cell), &total, true)
                });
            });
            let words = total
                .finish(code, |op, own| if team > 1 { across_warp(code, op, own) } else { own });
            code.when(code.compare(EQ, member, code.like(member, 0)), || {
                self.write(&position, words, 1)
            });
        });
    }
}
