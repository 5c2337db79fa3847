//! The CPU's loops around a body: rows in memory order, whole vectors along each row.
//!
//! Vectors begin at multiples of their width. At a row's ends all lanes are loaded, which the
//! allocation's slack allows, but only those inside the box have effects.

use indexmap::IndexMap;
use inkwell::IntPredicate::SGE;
use inkwell::values::InstructionOpcode::{Add, And, Mul, Sub};
use itertools::iproduct;
use stencilc_plan::{Storage, Type};

use super::cells::{Cells, Frame};
use super::code::{Code, Value};
use super::reduce::Accumulator;
use crate::ir::{Offset, Op, along};
use crate::lower::kernel::{Body, Effect, HostNest, Parameter, Schedule, Source};
use crate::lower::{is_aligned, is_contiguous};

const PREFETCH_BYTES: i64 = 512;

pub fn emit<'c>(
    code: &Code<'_, 'c>,
    words: &[Value<'c>],
    storages: &[Storage],
    body: &Body,
    schedule: &Schedule,
    nest: &HostNest,
) {
    let axis = schedule.order.last().copied().unwrap_or(0);
    let frame =
        Frame { lanes: schedule.lanes, axis, ..Frame::new(code, body, storages, words, Type::I64) };
    let total = body.reducer().map(|reducer| Accumulator::new(code, reducer, schedule.lanes));
    let loops = Loops {
        code,
        frame: &frame,
        nest,
        total,
        outermost: schedule.order.first().copied().unwrap_or(0),
    };
    loops.bricks(&nest.bricks, frame.bounds.clone(), &schedule.order);
    if let Some(total) = &loops.total {
        let partial = total.finish(code, |op, value| code.across_lanes(op, value));
        code.store(frame.argument(Parameter::Output), code.vector(&partial), 8, false);
    }
    if nest.streaming {
        // Streaming stores are not ordered with the store that tells other threads of them.
        code.intrinsic("llvm.x86.sse.sfence", &[], &[]);
    }
}

struct Loops<'a, 'c> {
    code: &'a Code<'a, 'c>,
    frame: &'a Frame<'a, 'c>,
    nest: &'a HostNest,
    outermost: usize,
    total: Option<Accumulator<'c>>,
}

type Bounds<'c> = Vec<[Value<'c>; 2]>;

impl<'c> Loops<'_, 'c> {
    fn is_backward(&self, axis: usize) -> bool {
        self.frame.body.domain.sweep.is_some_and(|sweep| sweep.axis == axis && sweep.backward)
    }

    fn bricks(&self, bricks: &[(usize, i64)], mut bounds: Bounds<'c>, order: &[usize]) {
        let code = self.code;
        let Some((&(axis, size), inner)) = bricks.split_first() else {
            return self.rows(order, &bounds, self.frame.corner(), &[[0; _]], self.nest.peel);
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

    /// `rows` are the offsets of the rows that are computed together.
    fn rows(
        &self,
        order: &[usize],
        bounds: &Bounds<'c>,
        position: Vec<Value<'c>>,
        rows: &[Offset],
        peel: bool,
    ) {
        let code = self.code;
        let Some((&axis, inner)) = order.split_first() else {
            return self.cells(&position, rows, true);
        };
        let [lo, hi] = bounds[axis];
        let at = |coordinate| {
            let mut position = position.clone();
            position[axis] = coordinate;
            position
        };
        if inner.is_empty() && self.frame.lanes > 1 {
            return self.row([lo, hi], peel, |first, whole| self.cells(&at(first), rows, whole));
        }
        match self.nest.jam {
            Some((jammed, count)) if jammed == axis => {
                let together: Vec<_> = (0..count).map(|row| along(axis, row)).collect();
                let (next, count) = (code.variable(lo), i64::from(count));
                code.advance(next, code.with(Sub, hi, count - 1), code.like(lo, count), |first| {
                    self.rows(inner, bounds, at(first), &together, peel);
                });
                code.count([code.get(next), hi], false, |row| {
                    self.rows(inner, bounds, at(row), rows, false)
                });
            }
            _ => code.count([lo, hi], self.is_backward(axis), |row| {
                self.rows(inner, bounds, at(row), rows, peel)
            }),
        }
    }

    /// Calls `vector` with each vector's first cell, and whether all its lanes are known to count.
    fn row(&self, [lo, hi]: [Value<'c>; 2], peel: bool, vector: impl Fn(Value<'c>, bool)) {
        let (code, lanes) = (self.code, i64::from(self.frame.lanes));
        let (next, step) = (code.variable(code.with(And, lo, -lanes)), code.like(lo, lanes));
        if !peel {
            return code.advance(next, hi, step, |first| vector(first, false));
        }
        let whole_end = code.with(And, hi, -lanes);
        code.repeat_while(
            || code.compare(inkwell::IntPredicate::SLT, code.get(next), hi),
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

    fn cells(&self, position: &[Value<'c>], rows: &[Offset], whole: bool) {
        let (code, frame) = (self.code, self.frame);
        let mut cells = frame.at(position);
        // As many rows as a tile has fit into it only from its beginning.
        let jammed = self.nest.jam.map(|(axis, _)| (axis, rows.len() as i64));
        cells.aligned = jammed.filter(|rows| self.nest.bricks.contains(rows));
        let mask = (!whole).then(|| cells.inside([0; _]));
        if whole && self.nest.prefetch {
            self.prefetch(&cells, rows);
        }
        let mut waiting = Vec::new();
        for &at in rows {
            for &effect in &frame.body.effects {
                match effect {
                    Effect::Store { field, component, value } => {
                        let store = Store { field, component, at, value: cells.value(value, at) };
                        // Storing early frees a register, but what is read must not change yet.
                        let (_, read, _) = frame.field(field);
                        if read || !whole {
                            waiting.push(store)
                        } else {
                            self.store(&cells, position, &store, None)
                        }
                    }
                    Effect::Check { failed, code } => cells.check(failed, code, at, mask),
                    Effect::Reduce(_, term) => {
                        self.total
                            .iter()
                            .for_each(|total| total.add(code, cells.value(term, at), mask));
                    }
                    Effect::Output(_) => {}
                }
            }
        }
        let outputs: Vec<_> = rows.iter().flat_map(|&at| cells.outputs(at)).collect();
        let write = |mask| {
            waiting.iter().for_each(|store| self.store(&cells, position, store, mask));
            // Dense data is row-major with a cell's values last.
            let adjacent =
                outputs.len() == rows.len() && frame.body.domain.axes.last() == Some(&frame.axis);
            for &(value, ty, index) in &outputs {
                let index = if adjacent { code.lane(index, 0) } else { index };
                self.write(
                    code.element(frame.argument(Parameter::Output), ty, index),
                    value,
                    ty,
                    mask,
                );
            }
        };
        // Masked stores are slow on some processors even when all lanes count.
        match mask {
            Some(mask) => {
                code.branch(code.across_lanes("and", mask), || write(None), || write(Some(mask)))
            }
            None => write(None),
        }
    }

    /// Of each plane that is read, only the furthest row is new to the cache.
    fn prefetch(&self, cells: &Cells<'_, 'c>, rows: &[Offset]) {
        let (code, Frame { body, axis, .. }) = (self.code, self.frame);
        let mut furthest = IndexMap::<_, Offset>::new();
        for (id, mut at) in body.instances(rows) {
            if let Op::Input(Source::Cell { field, component }) = body.graph[id].op {
                at[*axis] = 0;
                let row = furthest.entry((field, component, at[self.outermost], 0)).or_insert(at);
                *row = at.max(*row);
            }
        }
        for (&effect, &at) in iproduct!(&body.effects, rows).filter(|_| !self.nest.streaming) {
            if let Effect::Store { field, component, .. } = effect {
                furthest.insert((field, component, at[self.outermost], 1), at);
            }
        }
        for ((field, component, _, writes), at) in furthest {
            // The same cell of the next tile, or one further along the row.
            let storage = self.frame.field(field).0;
            let next_tile =
                self.nest.bricks.last().map(|&(axis, _)| storage.axes[axis].tile_stride);
            let distance =
                next_tile.unwrap_or(0).max(PREFETCH_BYTES / storage.element.bytes() as i64);
            let ahead = code.element(
                cells.address(field, component, at),
                storage.element,
                code.constant(distance, 1),
            );
            let [writes, nearest, data] =
                [writes, 3, 1].map(|number| code.numbers([number].into_iter()));
            code.intrinsic("llvm.prefetch", &[ahead.get_type()], &[ahead, writes, nearest, data]);
        }
    }

    fn store(
        &self,
        cells: &Cells<'_, 'c>,
        position: &[Value<'c>],
        store: &Store<'c>,
        mask: Option<Value<'c>>,
    ) {
        let Store { field, component, at, value } = *store;
        let Frame { lanes, axis, .. } = *self.frame;
        let (storage, read, _) = self.frame.field(field);
        let bytes = storage.element.bytes() * lanes as usize;
        if lanes > 1 && !is_contiguous(storage, axis, lanes) {
            self.write(
                cells.addresses(field, component, position, at),
                value,
                storage.element,
                mask,
            );
        } else if self.nest.streaming
            && !read
            && mask.is_none()
            && bytes >= 32
            && is_aligned(storage, axis, lanes)
        {
            self.code.store(cells.address(field, component, at), value, bytes, true);
        } else {
            self.write(cells.address(field, component, at), value, storage.element, mask);
        }
    }

    /// Stores the lanes in `mask`, from one address on or each at its own.
    fn write(&self, address: Value<'c>, value: Value<'c>, ty: Type, mask: Option<Value<'c>>) {
        let code = self.code;
        let Some(mask) =
            mask.or(address.is_vector_value().then(|| code.constant(true, self.frame.lanes)))
        else {
            return code.store(address, value, ty.bytes(), false);
        };
        let name =
            if address.is_vector_value() { "llvm.masked.scatter" } else { "llvm.masked.store" };
        let alignment = code.numbers([ty.bytes() as u32].into_iter());
        code.intrinsic(
            name,
            &[value.get_type(), address.get_type()],
            &[value, address, alignment, mask],
        );
    }
}

struct Store<'c> {
    field: usize,
    component: usize,
    at: Offset,
    value: Value<'c>,
}
