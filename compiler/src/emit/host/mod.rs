//! The CPU's loops around a body: rows in memory order, whole vectors along each row.
//!
//! Vectors begin at multiples of their width, or at the cache lines of a host's array. At a row's ends all lanes are loaded, which the
//! allocation's slack allows, but only those inside the box have effects.

mod effects;

use inkwell::IntPredicate::{EQ, SGE, SLT};
use inkwell::values::InstructionOpcode::{Add, And, LShr, Mul, Sub};
use itertools::Itertools;
use stencilc_plan::{Storage, Type};

use super::cells::{Cells, Frame};
use super::code::{Code, Value};
use super::prefetch::{Prefetcher, ask_for_row_ends, ask_for_upcoming};
use super::reduce::Accumulators;
use super::scratch;
use super::window::Buffers;
use crate::ir::{Offset, add_offsets, along, repeated};
use crate::kernel::interior::{Interior, interior};
use crate::kernel::{Body, Fission, HostNest, Parameter, Schedule, brick_size};

pub fn emit<'c>(
    code: &Code<'_, 'c>,
    arguments: &[Value<'c>],
    storages: &[Storage],
    body: &Body,
    schedule: &Schedule,
    nest: &HostNest,
) {
    let axis = schedule.order.last().copied().unwrap_or(0);
    let mut frame = Frame {
        lanes: schedule.lanes,
        axis,
        multiplied: &nest.multiplied,
        realigned: &nest.realigned,
        ..Frame::new(code, body, storages, arguments, Type::I64)
    };
    // LLVM then knows which lanes and rows are the odd ones, for places such as `x // 2`.
    for (origin, _) in frame.origin.iter_mut().zip(&body.domain.divided).filter(|it| !it.1) {
        *origin = code.constant(0_i64, 1);
    }
    let total = Accumulators::new(code, body, schedule.lanes);
    let buffers = nest.window.as_ref().map(|window| Buffers::new(&frame, window));
    let prefetcher = (nest.prefetch.is_some() || !nest.taped.is_empty()).then_some(Prefetcher {
        frame: &frame,
        nest,
        order: &schedule.order,
    });
    let interior = interior(body).filter(|_| nest.window.is_none() && body.domain.sweep.is_none());
    let inner = interior.as_ref().map(|it| Frame {
        body: &it.body,
        is_interior: true,
        multiplied: &[],
        realigned: &[],
        ..frame.clone()
    });
    let loops = Loops {
        interior: interior.as_ref().zip(inner.as_ref()),
        code,
        frame: &frame,
        nest,
        next_row: schedule.order.iter().rev().nth(1).copied().filter(|_| nest.bricks.is_empty()),
        total: &total,
        buffers: buffers.as_ref(),
        prefetcher: prefetcher.as_ref(),
    };
    loops.bricks(&nest.bricks, frame.bounds.clone(), &schedule.order);
    if body.reduces() {
        let partial = total.finish(code, |op, value| code.across_lanes(op, value));
        code.store(frame.argument(Parameter::Output), code.vector(&partial), 8, false);
    }
}

#[derive(Clone, Copy)]
struct Loops<'a, 'c> {
    code: &'a Code<'a, 'c>,
    frame: &'a Frame<'a, 'c>,
    nest: &'a HostNest,
    /// The axis along which whole rows follow each other.
    next_row: Option<usize>,
    interior: Option<(&'a Interior, &'a Frame<'a, 'c>)>,
    prefetcher: Option<&'a Prefetcher<'a, 'c>>,
    total: &'a Accumulators<'c>,
    buffers: Option<&'a Buffers<'a, 'c>>,
}

/// Rows that are computed together.
#[derive(Clone, Copy)]
struct Rows<'a> {
    offsets: &'a [Offset],
    /// False for those that a jam leaves over, which get the shortest code.
    are_usual: bool,
}

/// What is known of a vector when compiling.
#[derive(Clone, Copy, PartialEq)]
enum Lanes {
    Masked,
    Whole,
    /// Whole, and the position is the first cell of a brick's row.
    InBrick,
}

type Bounds<'c> = Vec<[Value<'c>; 2]>;

impl<'c> Loops<'_, 'c> {
    fn is_backward(&self, axis: usize) -> bool {
        self.frame.body.domain.sweep.is_some_and(|sweep| sweep.axis == axis && sweep.backward)
    }

    fn bricks(&self, bricks: &[(usize, i64)], mut bounds: Bounds<'c>, order: &[usize]) {
        let code = self.code;
        let Some((&(axis, size), inner)) = bricks.split_first() else {
            let rows = Rows { offsets: &[[0; _]], are_usual: true };
            if self.nest.stages.is_empty() {
                return self.rows(order, &bounds, self.frame.corner(), rows);
            }
            let (crew, parts) = (
                scratch::Thread { frame: self.frame, order, nest: self.nest },
                (&self.nest.stages[..], &self.nest.bricks[..]),
            );
            return scratch::emit(self.frame, &crew, parts, order, &bounds, |frame, plane| {
                Loops { frame, prefetcher: None, buffers: None, ..*self }.rows(
                    order,
                    &plane,
                    frame.corner(),
                    rows,
                );
            });
        };
        let [lo, hi] = bounds[axis];
        let numbers = [lo, code.with(Add, hi, size - 1)].map(|cell| code.floor_divide(cell, size));
        code.count(numbers, self.is_backward(axis), |number| {
            let first = code.with(Mul, number, size);
            bounds[axis] =
                [code.fold("smax", first, lo), code.fold("smin", code.with(Add, first, size), hi)];
            self.bricks(inner, bounds, order);
        });
    }

    fn rows(&self, order: &[usize], bounds: &Bounds<'c>, position: Vec<Value<'c>>, rows: Rows) {
        let code = self.code;
        let Some((&axis, inner)) = order.split_first() else { return };
        let [lo, hi] = bounds[axis];
        let at = |coordinate| moved(&position, axis, coordinate);
        if inner.is_empty() {
            if let Some(next) = self.next_row.filter(|_| self.nest.streaming && rows.are_usual) {
                ask_for_row_ends(self.frame, [lo, hi], &position, (rows.offsets, next));
            }
            return self.frame.with_links([lo, hi], &position, |stretch| {
                self.row(axis, stretch, &position, rows)
            });
        }
        let begin = |rows: Rows, end| {
            if let (Some(buffers), [along_row], true) = (&self.buffers, inner, rows.are_usual) {
                let fill = |first, _| {
                    let position = moved(&at(lo), *along_row, first);
                    buffers.leave(&mut self.frame.at(&position), &position, [0; _]);
                };
                code.when(code.compare(SLT, lo, end), || {
                    each_vector(self.frame, bounds[*along_row], false, fill)
                });
            }
        };
        let jam = self.nest.jam.iter().find(|jam| jam.0 == axis && rows.are_usual);
        let Some(&(_, count)) = jam else {
            begin(rows, hi);
            return code.count([lo, hi], self.is_backward(axis), |row| {
                self.rows(inner, bounds, at(row), rows)
            });
        };
        let together = Rows { offsets: &repeated(rows.offsets, axis, count), are_usual: true };
        let (next, end) = (code.variable(lo), code.with(Sub, hi, i64::from(count) - 1));
        let single = Rows { offsets: rows.offsets, are_usual: false };
        if self.nest.jams_even_rows {
            return code.repeat_while(
                || code.compare(SLT, code.get(next), hi),
                || {
                    let row = code.get(next);
                    let even = code.with(And, row, -i64::from(count));
                    let are_together =
                        code.op(And, code.compare(EQ, row, even), code.compare(SLT, row, end));
                    code.branch(
                        are_together,
                        || self.rows(inner, bounds, at(even), together),
                        || self.rows(inner, bounds, at(row), single),
                    );
                    code.set(
                        next,
                        code.op(
                            Add,
                            row,
                            code.select(
                                are_together,
                                code.like(row, count.into()),
                                code.like(row, 1),
                            ),
                        ),
                    );
                },
            );
        }
        begin(together, end);
        code.advance(next, end, code.like(lo, count.into()), |first| {
            self.rows(inner, bounds, at(first), together);
        });
        code.count([code.get(next), hi], false, |row| self.rows(inner, bounds, at(row), single));
    }

    fn row(&self, axis: usize, stretch: [Value<'c>; 2], position: &[Value<'c>], rows: Rows) {
        if self.frame.lanes == 1 {
            self.code.count(stretch, self.is_backward(axis), |cell| {
                self.cells(&moved(position, axis, cell), rows, Lanes::Whole)
            });
        } else if let Some((interior, inner)) =
            self.interior.filter(|_| rows.are_usual && self.nest.peel)
        {
            let early = rows.offsets.iter().cartesian_product(&interior.early);
            let early = early.map(|(&at, &id)| (id, at)).collect_vec();
            let is_cut =
                !early.is_empty() && !inner.body.storages().any(|it| inner.storages[it.0].is_lent);
            let fission = Fission(Vec::from_iter(is_cut.then_some(early)));
            inner.with_fission(
                (&fission, Fission::LONG_VECTORS),
                stretch,
                position,
                |inner, stretch| {
                    Loops { interior: Some((interior, inner)), ..*self }
                        .vectors(stretch, position, rows)
                },
            );
        } else if rows.are_usual {
            let vectors =
                if self.nest.stages.is_empty() { Fission::VECTORS } else { Fission::LONG_VECTORS };
            self.frame.with_fission(
                (&self.nest.fission, vectors),
                stretch,
                position,
                |frame, stretch| Loops { frame, ..*self }.vectors(stretch, position, rows),
            );
        } else {
            self.vectors(stretch, position, rows);
        }
    }

    fn vectors(&self, [lo, hi]: [Value<'c>; 2], position: &[Value<'c>], rows: Rows) {
        let Frame { code, axis, lanes, .. } = *self.frame;
        // The cells are counted from the last cache line that begins before the row.
        let lead = self.nest.anchor.map_or(code.like(lo, 0), |field| {
            let start =
                self.frame.at(&moved(position, axis, code.like(lo, 0))).address(field, 0, [0; _]);
            let size = self.frame.field(field).0.element.bytes();
            code.with(
                And,
                code.with(LShr, code.word(start), size.ilog2().into()),
                i64::from(lanes) - 1,
            )
        });
        let vector = |first, known| self.cells(&moved(position, axis, first), rows, known);
        let one_by_one = |peel| {
            each_vector(
                self.frame,
                [lo, hi].map(|it| code.op(Add, it, lead)),
                peel,
                |first, is_whole| {
                    let first = code.op(Sub, first, lead);
                    if is_whole {
                        return vector(first, Lanes::Whole);
                    } else if !(peel && self.nest.has_whole_ends) {
                        return vector(first, Lanes::Masked);
                    }
                    let last = code.with(Sub, hi, lanes.into());
                    code.branch(
                        code.compare(SGE, last, lo),
                        || vector(code.clamp(first, lo, last), Lanes::Whole),
                        || vector(first, Lanes::Masked),
                    );
                },
            );
        };
        let brick = brick_size(&self.nest.bricks, axis);
        let Some(size) = brick.filter(|_| self.nest.unroll && rows.are_usual) else {
            return one_by_one(self.nest.peel && rows.are_usual);
        };
        let unrolled = || {
            self.nest.upcoming.inspect(|&bytes| ask_for_upcoming(self.frame, bytes));
            for first in (0..size as i32).step_by(lanes as usize) {
                let offsets = rows.offsets.iter().map(|&at| add_offsets(at, along(axis, first)));
                let rows = Rows { offsets: &offsets.collect::<Vec<_>>(), are_usual: true };
                self.cells(&moved(position, axis, lo), rows, Lanes::InBrick);
            }
        };
        let is_full = code.compare(EQ, code.op(Sub, hi, lo), code.like(lo, size));
        code.branch(is_full, unrolled, || one_by_one(false));
    }

    fn cells(&self, position: &[Value<'c>], rows: Rows, known: Lanes) {
        let (frame, whole) = (self.frame, known != Lanes::Masked);
        let Rows { offsets: rows, are_usual } = rows;
        let buffers = self.buffers.filter(|_| are_usual);
        let mut cells = frame.at(position);
        // As many rows as a tile has fit into it only from its beginning.
        let begins = |&(axis, size): &(usize, i64)| {
            are_usual
                && self
                    .nest
                    .jam
                    .iter()
                    .any(|&(jammed, count)| (jammed, count.into()) == (axis, size))
                || known == Lanes::InBrick && axis == frame.axis
        };
        cells.aligned = self.nest.bricks.iter().copied().filter(begins).collect();
        cells.are_inside = whole;
        for &(axis, count) in self.nest.jam.iter().filter(|_| are_usual) {
            cells.jammed[axis] = count - 1;
        }
        let mask = (!whole).then(|| cells.inside([0; _]));
        if let Some(prefetcher) = self.prefetcher.filter(|_| whole) {
            prefetcher.ask(&cells, rows);
        }
        if let Some(bytes) = self.nest.upcoming.filter(|_| known == Lanes::Whole && are_usual) {
            ask_for_upcoming(frame, bytes);
        }
        buffers.inspect(|buffers| buffers.take(&mut cells, position));
        let effects = |cells: &mut Cells<'_, 'c>| self.effects(cells, rows, buffers, mask);
        if let Some(subnormals) = self.nest.subnormals.as_ref().filter(|_| whole && are_usual) {
            let mut roots = frame.body.roots(rows);
            roots.extend(buffers.iter().flat_map(|it| it.left(it.window.step)));
            cells.around_subnormals(subnormals, &roots, effects);
        } else if let Some((Interior { conditions, .. }, inner)) =
            self.interior.filter(|_| whole && are_usual)
        {
            let is_left = frame.code.variable(frame.code.constant(true, 1));
            Cells { frame: inner, ..cells.clone() }.when_all(conditions, rows, &|cells| {
                Loops { frame: inner, ..*self }.effects(cells, rows, None, None);
                frame.code.set(is_left, frame.code.constant(false, 1));
            });
            frame.code.when(frame.code.get(is_left), || effects(&mut cells));
        } else {
            effects(&mut cells);
        }
    }
}

/// Calls `vector` with each vector's first cell, and whether all its lanes are known to count.
pub fn each_vector<'c>(
    frame: &Frame<'_, 'c>,
    [lo, hi]: [Value<'c>; 2],
    peel: bool,
    vector: impl Fn(Value<'c>, bool),
) {
    let (code, lanes) = (frame.code, i64::from(frame.lanes));
    let (next, step) = (code.variable(code.with(And, lo, -lanes)), code.like(lo, lanes));
    if !peel {
        return code.advance(next, hi, step, |first| vector(first, false));
    }
    let whole_end = code.with(And, hi, -lanes);
    code.repeat_while(
        || code.compare(SLT, code.get(next), hi),
        || {
            let first = code.get(next);
            let ends_inside = code.compare(SGE, whole_end, code.op(Add, first, step));
            code.branch(
                code.op(And, code.compare(SGE, first, lo), ends_inside),
                || code.advance(next, whole_end, step, |first| vector(first, true)),
                || {
                    vector(first, false);
                    code.set(next, code.op(Add, first, step));
                },
            );
        },
    );
}

/// Goes through a box along these axes.
pub fn each_position<'c>(
    code: &Code<'_, 'c>,
    axes: &[usize],
    bounds: &Bounds<'c>,
    position: &[Value<'c>],
    work: &dyn Fn(&[Value<'c>]),
) {
    let Some((&axis, inner)) = axes.split_first() else { return work(position) };
    code.count(bounds[axis], false, |it| {
        each_position(code, inner, bounds, &moved(position, axis, it), work)
    });
}

pub fn moved<'c>(position: &[Value<'c>], axis: usize, coordinate: Value<'c>) -> Vec<Value<'c>> {
    let mut position = position.to_vec();
    position[axis] = coordinate;
    position
}
