//! Brings a stream's cells from global memory into its threads' registers, without a branch.
//!
//! A thread whose cell the block does not need copies no byte, or loads another cell and discards it.
//! With a ring, `cp.async` copies each row to shared memory some iterations before it is due:
//!
//! ```text
//! wait until plane t has arrived; read it from its slot; copy plane t + depth into that slot
//! ```
//!
//! Invariant: a thread touches only its own part of the ring, which therefore needs no barrier.

use inkwell::IntPredicate::EQ;
use inkwell::values::InstructionOpcode::{Add, And, Mul};
use itertools::{Itertools, iproduct};
use stencilc_plan::{Storage, Type};

use super::Tile;
use crate::emit::code::{Code, Value, Variable};
use crate::emit::gpu::special_register;
use crate::ir::{Instance, Op};
use crate::kernel::stream::{Load, Step, stored_range};

/// For each row that an iteration loads, conversions aside. With more, the loads hardly count, and the assembler
/// interleaves the arithmetic better if they have no condition.
const LIGHT_STEPS: usize = 40;

/// The part of shared memory into which cells are copied ahead of their iteration.
pub struct Ring<'c> {
    memory: Value<'c>,
    /// Where the slot of this iteration's plane begins.
    slot: Variable<'c>,
}

impl<'c> Tile<'_, 'c> {
    /// Starts the copies for the first iterations. `position` is that of the very first.
    pub(super) fn fill_ring(&self, memory: Value<'c>, position: &[Value<'c>]) -> Ring<'c> {
        let code = self.code;
        let ring = Ring { memory, slot: code.variable(code.number(0)) };
        let depth = code.like(position[0], self.nest.ring_depth.into());
        code.count([code.like(depth, 0), depth], false, |planes| {
            self.refill(&ring, position, planes)
        });
        ring
    }

    /// The cells that the iteration at this position takes in. Starts the copies for a later iteration.
    pub(super) fn take_cells(
        &self,
        ring: Option<&Ring<'c>>,
        position: &[Value<'c>],
    ) -> Vec<(Instance, Value<'c>)> {
        let (code, depth) = (self.code, self.nest.ring_depth);
        ring.inspect(|_| await_copies(code, depth - 1));
        let mut cells = Vec::new();
        for (load, row, place) in self.rows_loaded() {
            let (storage, _, written) = self.frame.field(load.field);
            let (ty, bytes) = (code.ty(storage.element, load.lanes), load.bytes);
            let run = match ring.zip(place) {
                Some((ring, place)) => code.load(ring.part(code, place, bytes), ty, bytes, false),
                None => code.load(self.source(load, row, position), ty, bytes, !written),
            };
            let first = self.iteration.first_lane(&self.stages.list[load.stage], row);
            cells.extend(self.iteration.lanes(first).zip((0..).map(|lane| code.lane(run, lane))));
        }
        ring.inspect(|ring| self.refill(ring, position, code.like(position[0], depth.into())));
        cells
    }

    /// Copies the plane so many iterations ahead into the current slot, and moves on to the next slot.
    fn refill(&self, ring: &Ring<'c>, position: &[Value<'c>], planes: Value<'c>) {
        let (code, axis, mut position) =
            (self.code, self.iteration.flow.march_axis, position.to_vec());
        position[axis] = code.op(Add, position[axis], planes);
        let converts = |step: &&Step| matches!(step, Step::Compute((id, _)) if matches!(self.frame.body.graph[*id].op, Op::Cast(_)));
        let work = self.iteration.steps.iter().filter(|step| !converts(step)).count();
        let is_light = work <= LIGHT_STEPS * self.rows_loaded().len();
        for (load, row, place) in self.rows_loaded() {
            let Some(place) = place else { continue };
            // Only the widest copies can bypass the first-level cache, in which nobody would look.
            let caching = if load.bytes == 16 { "cg" } else { "ca" };
            let name = format!("llvm.nvvm.cp.async.{caching}.shared.global.{}", load.bytes);
            let to = ring.part(code, place, load.bytes);
            if is_light {
                let (from, is_needed) = self.needed_source(load, row, &position);
                let bytes = code.select(is_needed, code.number(load.bytes as i32), code.number(0));
                code.intrinsic(&format!("{name}.s"), &[], &[to, from, bytes]);
            } else {
                code.intrinsic(&name, &[], &[to, self.source(load, row, &position)]);
            }
        }
        code.intrinsic("llvm.nvvm.cp.async.commit.group", &[], &[]);

        let slot_bytes = self.iteration.copied_bytes() * self.nest.all_threads();
        let next = code.with(Add, code.get(ring.slot), slot_bytes);
        let end = code.like(next, slot_bytes * i64::from(self.nest.ring_depth));
        code.set(ring.slot, code.select(code.compare(EQ, next, end), code.number(0), next));
    }

    /// Each row of each load, with its place in a slot of the ring, if it can be copied there.
    fn rows_loaded(&self) -> Vec<(Load, i32, Option<i64>)> {
        let mut taken = 0;
        let placed =
            iproduct!(&self.iteration.loads, 0..self.iteration.patch.rows).map(|(&load, row)| {
                let place = load.can_be_copied.then_some(taken);
                taken += place.map_or(0, |_| load.bytes as i64 * self.nest.all_threads());
                (load, row, place)
            });
        placed.collect_vec()
    }

    /// The first cell of a row of the patch, and the range that the block needs along each axis.
    fn row_within(
        &self,
        load: Load,
        row: i32,
        position: &[Value<'c>],
    ) -> (Vec<Value<'c>>, Vec<(usize, [Value<'c>; 2])>) {
        let (code, stage) = (self.code, &self.stages.list[load.stage]);
        let needed = self.frame.field(load.field).0.axis_order().into_iter().map(|axis| {
            let end = |side: usize| {
                let distance = stage.base[axis] + stage.need[side][axis];
                code.with(Add, self.bounds[axis][side], distance.into())
            };
            (axis, [end(0), end(1)])
        });
        let moved = |(&coordinate, by): (&Value<'c>, i32)| code.with(Add, coordinate, by.into());
        let at = self.iteration.first_lane(stage, row).1;
        (position.iter().zip(at).map(moved).collect(), needed.collect())
    }

    /// The address of a row of the patch, and whether the block needs it.
    fn needed_source(
        &self,
        load: Load,
        row: i32,
        position: &[Value<'c>],
    ) -> (Value<'c>, Value<'c>) {
        let (storage, (cell, needed)) =
            (self.frame.field(load.field).0, self.row_within(load, row, position));
        let stored = needed.into_iter().map(|(axis, [lo, hi])| {
            let [first, end] = stored_range(storage, axis, self.frame.body.domain.extents[axis])
                .map(|it| self.code.like(lo, it));
            (axis, [self.code.fold("smax", lo, first), self.code.fold("smin", hi, end)])
        });
        let first = self.row_within(load, 0, position).0;
        (
            self.row_address(load.field, load.component, &first, row),
            self.touches(&cell, [0; _], stored),
        )
    }

    /// The address of a row of the patch, or of a harmless substitute.
    fn source(&self, load: Load, row: i32, position: &[Value<'c>]) -> Value<'c> {
        let (storage, _, written) = self.frame.field(load.field);
        let (mut cell, needed) = self.row_within(load, row, position);
        if written {
            // The nearest cell would be one that another thread stores. None stores in the slack
            // with which an allocation begins.
            let address = self.address(load.field, load.component, &cell);
            let is_needed = self.touches(&cell, [0; _], needed.into_iter());
            return self.code.select(is_needed, address, self.frame.arguments[load.field]);
        }
        for (axis, range) in needed {
            cell[axis] = self.nearest_stored(storage, axis, cell[axis], range);
        }
        self.address(load.field, load.component, &cell)
    }

    /// Clamps a coordinate to a range and to what is stored. Runs of lanes stay aligned.
    fn nearest_stored(
        &self,
        storage: &Storage,
        axis: usize,
        coordinate: Value<'c>,
        [lo, hi]: [Value<'c>; 2],
    ) -> Value<'c> {
        let code = self.code;
        let stored = stored_range(storage, axis, self.frame.body.domain.extents[axis]);
        let lanes = if axis == self.frame.axis { self.iteration.patch.lanes } else { 1 };
        let [first, last] = [lo, code.with(Add, hi, -1)].map(|end| {
            let end = code.clamp(end, code.like(end, stored[0]), code.like(end, stored[1] - 1));
            code.with(And, end, (-lanes).into())
        });
        code.clamp(coordinate, first, last)
    }
}

impl<'c> Ring<'c> {
    /// This thread's bytes of the row at a place in the current slot. Threads lie side by side, so
    /// no banks conflict.
    fn part(&self, code: &Code<'_, 'c>, place: i64, bytes: usize) -> Value<'c> {
        let own = code.with(Mul, special_register(code, "tid"), bytes as i64);
        let address = code.element(self.memory, Type::U8, code.op(Add, own, code.get(self.slot)));
        code.element(address, Type::U8, code.constant(place, 1))
    }
}

/// Waits for all of this thread's copies but those of the latest planes.
pub fn await_copies(code: &Code, latest: i32) {
    code.intrinsic("llvm.nvvm.cp.async.wait.group", &[], &[code.number(latest)]);
}
