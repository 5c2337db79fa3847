//! The loops of the GPU's streaming nest, which `lower::stream` describes.
//!
//! Invariant: all threads of a block take every iteration, so that none misses a shuffle or a barrier.
//! Only addresses and effects depend on where a thread is.

mod exchange;
mod loads;
mod stores;

use inkwell::IntPredicate::{SGE, SLE, SLT};
use inkwell::values::InstructionOpcode::{Add, And, Mul, UDiv, URem};
use itertools::Itertools;
use stencilc_plan::{Storage, Type};

use self::exchange::{SharedRows, shuffle};
use self::loads::{Ring, await_copies};
use super::cells::{Cells, Frame};
use super::code::{Code, Value, Variable};
use super::gpu::{
    barrier, dynamic_shared_memory, for_each_tile, observe, shared_memory, special_register,
    tile_start,
};
use super::reduce::Accumulators;
use crate::ir::{Instance, Offset};
use crate::kernel::stream::{Interior, Iteration, Stages, Step, StreamNest};
use crate::kernel::{Body, Effect, Schedule};

pub fn emit<'c>(
    code: &Code<'_, 'c>,
    arguments: &[Value<'c>],
    storages: &[Storage],
    body: &Body,
    schedule: &Schedule,
    nest: &StreamNest,
) {
    let (stages, iteration) = nest.unfold(body, storages);
    let interior = Interior::of(body, &iteration);
    // Threads in the overlap lie outside the grid, where periodic coordinates must still wrap.
    let reach = stages.footprint().into_iter().flatten().map(i32::abs).max().unwrap_or(0);
    let mut body = body.clone();
    body.domain.margin += i64::from(reach);

    let index = if nest.narrow { Type::I32 } else { Type::I64 };
    let axis = nest.flow.lane_axis;
    let frame = Frame { axis, ..Frame::new(code, &body, storages, arguments, index) };
    let memory = match nest.shared.is_dynamic {
        true => dynamic_shared_memory(code),
        false => shared_memory(code, "rows", nest.shared.bytes()),
    };
    let shared = SharedRows::new(code, &body, nest, &iteration, memory);
    let ring_memory = code.element(memory, Type::U8, code.constant(nest.shared.rows_bytes, 1));
    let thread = code.resize(special_register(code, "tid"), index);
    for_each_tile(&frame, schedule, nest.all_threads(), |number, total| {
        let (mut position, mut bounds) =
            (tile_start(&frame, schedule, number), frame.bounds.clone());
        let (mut thread, mut corner) = (thread, position.clone());
        for &axis in schedule.order.iter().rev() {
            let (start, [lo, hi], threads) = (position[axis], bounds[axis], nest.threads[axis]);
            let end = code.with(Add, start, schedule.tile[axis]);
            bounds[axis] = [code.fold("smax", start, lo), code.fold("smin", end, hi)];
            let cells = nest.cells_along(axis);
            let within = code.with(Mul, code.with(URem, thread, threads), cells.into());
            let first = if axis == nest.flow.march_axis { bounds[axis][0] } else { start };
            corner[axis] = code.with(Add, first, (-nest.overlap[axis]).into());
            position[axis] = code.op(Add, corner[axis], within);
            thread = code.with(UDiv, thread, threads);
        }
        let (frame, stages, iteration, shared) = (&frame, &stages, &iteration, shared.as_ref());
        let tile = Tile { code, frame, nest, stages, iteration, shared, total, bounds };
        let ring = (nest.ring_depth > 0).then(|| tile.fill_ring(ring_memory, &position));
        tile.march(&position, &corner, &interior, ring.as_ref());
        // The block's next tile fills the same ring.
        ring.inspect(|_| await_copies(code, 0));
    });
}

/// A block's work on one tile.
struct Tile<'a, 'c> {
    code: &'a Code<'a, 'c>,
    frame: &'a Frame<'a, 'c>,
    nest: &'a StreamNest,
    stages: &'a Stages,
    iteration: &'a Iteration,
    shared: Option<&'a SharedRows<'a, 'c>>,
    total: &'a Accumulators<'c>,
    /// The cells that the block delivers: its tile's part of the box.
    bounds: Vec<[Value<'c>; 2]>,
}

impl<'c> Tile<'_, 'c> {
    /// `position` is that of this thread's patch in the first iteration, and `corner` the first thread's.
    /// Iterations past the last plane, which fill up a round of the loop, deliver nothing.
    fn march(
        &self,
        position: &[Value<'c>],
        corner: &[Value<'c>],
        interior: &Interior,
        ring: Option<&Ring<'c>>,
    ) {
        let (code, axis) = (self.code, self.iteration.flow.march_axis);
        let zero = |&(id, _): &Instance| code.ty(self.frame.body.graph[id].ty, 1).const_zero();
        let queues =
            self.iteration.carried.iter().map(|value| code.variable(zero(value))).collect_vec();
        let plane = code.variable(position[axis]);
        let in_plane = |position: &[Value<'c>]| {
            let mut position = position.to_vec();
            position[axis] = code.get(plane);
            position
        };
        let round = |iterations, known: &[(Instance, bool)]| {
            for _ in 0..iterations {
                self.take_iteration(&in_plane(position), &queues, known, ring);
                code.set(plane, code.with(Add, code.get(plane), 1));
            }
        };
        let unfinished = || code.compare(SLT, code.get(plane), self.bounds[axis][1]);
        let unrolled = || round(self.nest.unroll, &interior.tests);
        if interior.tests.is_empty() {
            return code.repeat_while(unfinished, unrolled);
        }
        code.repeat_while(unfinished, || {
            let inside = || self.round_lies_in(interior, &in_plane(corner));
            code.repeat_while(|| code.op(And, unfinished(), inside()), unrolled);
            code.when(unfinished(), || round(1, &[]));
        });
    }

    /// Whether all of the block's patches stay in the interior for a round from this corner on.
    fn round_lies_in(&self, interior: &Interior, corner: &[Value<'c>]) -> Value<'c> {
        let (code, nest) = (self.code, self.nest);
        let ranges = (0..).zip(interior.range).filter_map(|(axis, range)| Some((axis, range?)));
        ranges.fold(code.constant(true, 1), |inside, (axis, [lo, hi])| {
            let span = match axis == nest.flow.march_axis {
                true => i64::from(nest.unroll - 1),
                false => (nest.threads[axis] - 1) * i64::from(nest.cells_along(axis)),
            };
            let origin = self.frame.origin[axis];
            let first = code.op(Add, code.resize(corner[axis], Type::I64), origin);
            let [above, below] = [(SGE, lo), (SLE, hi - span)]
                .map(|(how, end)| code.compare(how, first, code.like(first, end)));
            code.op(And, inside, code.op(And, above, below))
        })
    }

    /// `known` are conditions that need no computing.
    fn take_iteration(
        &self,
        position: &[Value<'c>],
        queues: &[Variable<'c>],
        known: &[(Instance, bool)],
        ring: Option<&Ring<'c>>,
    ) {
        let (code, iteration, mut cells) = (self.code, self.iteration, self.frame.at(position));
        cells.values.extend(known.iter().map(|&(test, value)| (test, code.constant(value, 1))));
        cells
            .values
            .extend(iteration.carried.iter().copied().zip(queues.iter().map(|&q| code.get(q))));
        // The loads are under way while the block waits for the rows of the iteration before.
        cells.values.extend(self.take_cells(ring, position));
        self.shared.inspect(|_| barrier(code));

        // With a second buffer, each row goes out as soon as it is made, beside the arithmetic. But
        // one that comes straight from global memory is given all the time to arrive.
        let mut unpublished = (0..iteration.published.len()).collect_vec();
        let early = self.shared.filter(|_| self.nest.shared.is_double_buffered);
        let can_go_early =
            |slot: usize| ring.is_some() || !iteration.publishes_a_load(self.stages, slot);
        for &step in &iteration.steps {
            self.take_step(&mut cells, position, step);
            let Some(shared) = early else { continue };
            unpublished.retain(|&slot| !(can_go_early(slot) && shared.try_publish(slot, &cells)));
        }
        self.store_patch(&mut cells, position);
        self.shared.inspect(|shared| shared.end_iteration(&unpublished, &cells));
        for (&queue, &value) in queues.iter().zip(&iteration.carried) {
            code.set(queue, cells.values[&iteration.successor(value)]);
        }
    }

    fn take_step(&self, cells: &mut Cells<'_, 'c>, position: &[Value<'c>], step: Step) {
        let (code, iteration, body) = (self.code, self.iteration, self.frame.body);
        match step {
            Step::Compute((id, at)) => {
                cells.value(id, at);
            }
            Step::Shuffle { to, from, threads } => {
                let ty = body.graph[to.0].ty;
                cells.values.insert(to, shuffle(code, cells.values[&from], ty, threads));
            }
            Step::Receive { first, slot, threads } => {
                let shared = self.shared.expect("what is received was published");
                cells.values.extend(iteration.lanes(first).zip(shared.receive(slot, threads)));
            }
            Step::Deliver { row } => {
                // Later rows and iterations may use these values too, so no branch may hold them.
                let offsets = iteration.cells(row);
                for (id, at) in body.roots(&offsets) {
                    cells.value(id, at);
                }
                if body.effects.iter().any(|effect| !matches!(effect, Effect::Store { .. })) {
                    let delivers = self.delivers(position, row);
                    code.when(delivers, || observe(self.frame, cells, &offsets, self.total));
                }
            }
        }
    }

    fn address(&self, field: usize, component: usize, cell: &[Value<'c>]) -> Value<'c> {
        let (base, (storage, ..)) = (self.frame.arguments[field], self.frame.field(field));
        self.code.marching_cell(base, storage, component, cell, self.iteration.flow.march_axis)
    }

    /// So many rows after a cell, at a distance that an instruction can hold.
    fn row_address(
        &self,
        field: usize,
        component: usize,
        cell: &[Value<'c>],
        row: i32,
    ) -> Value<'c> {
        let storage = self.frame.field(field).0;
        let step = self.iteration.flow.row_axis.map_or(0, |axis| storage.axes[axis].step());
        let distance = self.code.constant(step * i64::from(row), 1);
        self.code.element(self.address(field, component, cell), storage.element, distance)
    }

    /// Whether a row of the patch has a cell of the tile.
    fn delivers(&self, position: &[Value<'c>], row: i32) -> Value<'c> {
        let flow = self.iteration.flow;
        self.touches(position, flow.rows(row), flow.axes().map(|axis| (axis, self.bounds[axis])))
    }

    /// Whether any of the lanes from this offset on lies within the ranges along their axes.
    fn touches(
        &self,
        position: &[Value<'c>],
        at: Offset,
        ranges: impl Iterator<Item = (usize, [Value<'c>; 2])>,
    ) -> Value<'c> {
        let code = self.code;
        // The march comes last, so that the rest can leave the loop.
        let ranges = ranges.sorted_by_key(|&(axis, _)| axis == self.iteration.flow.march_axis);
        ranges.fold(code.constant(true, 1), |touches, (axis, [lo, hi])| {
            let width = if axis == self.frame.axis { self.iteration.patch.lanes } else { 1 };
            let [first, last] =
                [0, width - 1].map(|lane| code.with(Add, position[axis], (at[axis] + lane).into()));
            let within = code.op(And, code.compare(SGE, last, lo), code.compare(SLT, first, hi));
            code.op(And, touches, within)
        })
    }
}
