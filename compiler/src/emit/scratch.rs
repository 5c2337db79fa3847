//! The stages of a heavy body. Plane by plane, and on a CPU row by row, each runs just far enough ahead of the effects.

use inkwell::IntPredicate::SGE;
use inkwell::values::InstructionOpcode::{Add, And, Mul, Sub, URem};
use stencilc_plan::Type;

use super::cells::{Cells, Frame};
use super::code::Value;
use super::host::{each_position, moved};
use super::prefetch::{ask_for, rows_ahead};
use crate::ir::Offset;
use crate::kernel::{Fission, HostNest, ScratchStage};
use crate::memory::CACHE_LINE;
use crate::target::Entry;

pub type Bounds<'c> = Vec<[Value<'c>; 2]>;

/// Whoever works on a brick: a CPU's thread, or a GPU's block.
pub trait Crew<'c> {
    /// The address of so much scratch memory.
    fn memory(&self, bytes: i64) -> Value<'c>;
    /// Does the work for each position in one plane or row of a stage. Afterwards all of the crew see what it stored.
    fn share_out(
        &self,
        frame: &Frame<'_, 'c>,
        stage: &ScratchStage,
        bounds: &Bounds<'c>,
        work: &dyn Fn(Cells<'_, 'c>),
    );
}

/// Where one value's planes lie.
#[derive(Clone)]
pub struct Plane<'c> {
    address: Value<'c>,
    ty: Type,
    /// From the outermost axis on: each with its first local coordinate and its count of cells.
    axes: Vec<(usize, Value<'c>, i64)>,
    /// Along how many of those the stages march, and for how many turns the value is kept.
    marches: usize,
    ring: i64,
}

impl<'c> Plane<'c> {
    pub fn load(&self, frame: &Frame<'_, 'c>, position: &[Value<'c>], at: Offset) -> Value<'c> {
        frame.code.load(
            self.cell(frame, position, at),
            frame.code.ty(self.ty, frame.lanes),
            self.ty.bytes(),
            false,
        )
    }

    fn cell(&self, frame: &Frame<'_, 'c>, position: &[Value<'c>], at: Offset) -> Value<'c> {
        let (code, mut index, mut fixed) = (frame.code, frame.code.constant(0_i64, 1), 0);
        for (depth, &(axis, first, cells)) in self.axes.iter().enumerate() {
            let distance = code.op(Sub, position[axis], first);
            index = code.op(Add, code.with(Mul, index, cells), distance);
            fixed = fixed * cells + i64::from(at[axis]);
            if depth + 1 == self.marches {
                (index, fixed) = (code.with(URem, code.with(Add, index, fixed), self.ring), 0);
            }
        }
        code.element(code.element(self.address, self.ty, index), self.ty, code.constant(fixed, 1))
    }
}

/// Works through one brick. `effects` gets the frame that holds all stages' values, and one plane or row.
pub fn emit<'a, 'c>(
    frame: &Frame<'a, 'c>,
    crew: &impl Crew<'c>,
    (stages, bricks): (&[ScratchStage], &[(usize, i64)]),
    order: &[usize],
    brick: &Bounds<'c>,
    effects: impl Fn(&Frame<'a, 'c>, Bounds<'c>),
) {
    let (code, marches) =
        (frame.code, ScratchStage::marches(order, frame.code.isa.entry == Entry::Grid));
    // A stage computes its foremost plane, and so begins as many planes early as it reaches over.
    let lead =
        |stage: &ScratchStage, axis: usize| i64::from(stage.reach[1][axis] - stage.reach[0][axis]);
    let mut marched = brick.clone();
    for &axis in &order[..marches] {
        marched[axis][0] = code.with(
            Sub,
            brick[axis][0],
            stages.iter().map(|it| lead(it, axis)).max().unwrap_or(0),
        );
    }
    each_position(code, &order[..marches], &marched, &frame.corner(), &|position| {
        // Whether a stage has begun, and its part of the work.
        let turn = |stage: &ScratchStage, mut bounds: Bounds<'c>| {
            let mut has_begun = code.constant(true, 1);
            for &axis in &order[..marches] {
                let first = code.with(Sub, brick[axis][0], lead(stage, axis));
                has_begun = code.op(And, has_begun, code.compare(SGE, position[axis], first));
                bounds[axis] = [0, 1]
                    .map(|end| code.with(Add, position[axis], (stage.reach[1][axis] + end).into()));
            }
            (has_begun, bounds)
        };
        let mut frame = frame.clone();
        for stage in stages {
            let bounds = surroundings(&frame, stage, order, brick);
            let shape = stage.shape(order, bricks, frame.lanes);
            let axes = order.iter().zip(&shape);
            let axes: Vec<_> = axes.map(|(&axis, &cells)| (axis, bounds[axis][0], cells)).collect();
            let planes = stage.nodes.iter().map(|&id| {
                let (ty, ring) =
                    (frame.body.graph[id].ty, stage.ring(id, &order[..marches], &shape));
                let address =
                    crew.memory(stage.ring_bytes(frame.body, id, &order[..marches], &shape));
                (id, Plane { address, ty, axes: axes.clone(), marches, ring })
            });
            let planes: Vec<_> = planes.collect();
            let overhang =
                stage.reach.as_flattened().iter().map(|it| it.abs().into()).max().unwrap_or(0);
            let (own, (has_begun, bounds)) =
                (Frame { overhang, ..frame.clone() }, turn(stage, bounds));
            code.when(has_begun, || {
                crew.share_out(&own, stage, &bounds, &|mut cells| {
                    for (id, plane) in &planes {
                        code.store(
                            plane.cell(&own, &cells.position, [0; _]),
                            cells.value(*id, [0; _]),
                            plane.ty.bytes(),
                            false,
                        );
                    }
                });
            });
            frame.stored.extend(planes);
        }
        let (has_begun, bounds) = turn(&ScratchStage::default(), brick.clone());
        code.when(has_begun, || effects(&frame, bounds));
    });
}

/// The cells for which a brick needs a stage. Its rows begin with a whole vector.
fn surroundings<'c>(
    frame: &Frame<'_, 'c>,
    stage: &ScratchStage,
    order: &[usize],
    brick: &Bounds<'c>,
) -> Bounds<'c> {
    let (code, mut bounds) = (frame.code, brick.clone());
    for &axis in order {
        let lanes = if axis == frame.axis { frame.lanes } else { 1 };
        let first = code.with(
            Sub,
            code.with(And, brick[axis][0], -i64::from(lanes)),
            stage.margins(axis, lanes)[0],
        );
        bounds[axis] = [first, code.with(Add, brick[axis][1], stage.reach[1][axis].into())];
    }
    bounds
}

/// One thread of a CPU.
pub struct Thread<'a, 'c> {
    pub frame: &'a Frame<'a, 'c>,
    pub order: &'a [usize],
    pub nest: &'a HostNest,
}

impl<'c> Crew<'c> for Thread<'_, 'c> {
    /// A line between values keeps them out of each other's cache sets.
    fn memory(&self, bytes: i64) -> Value<'c> {
        self.frame.code.buffer(bytes + CACHE_LINE)
    }

    fn share_out(
        &self,
        frame: &Frame<'_, 'c>,
        stage: &ScratchStage,
        bounds: &Bounds<'c>,
        work: &dyn Fn(Cells<'_, 'c>),
    ) {
        let (&Frame { code, axis, lanes, .. }, outer) =
            (frame, &self.order[..self.order.len() - 1]);
        let upcoming = rows_ahead(frame.body, self.nest, outer, stage);
        each_position(code, outer, bounds, &frame.corner(), &|row| {
            // The caller finds these rows, so that stages which differ only in them share their code.
            let start = frame.at(&moved(row, axis, code.like(row[axis], 0)));
            let upcoming = upcoming.iter().map(|&(field, component, at)| {
                (start.address(field, component, at), frame.field(field).0)
            });
            let upcoming: Vec<_> = upcoming.collect();
            let ask_at = |cell| {
                for &(start, storage) in &upcoming {
                    let index = code.with(Mul, cell, storage.axes[axis].step());
                    ask_for(code, code.element(start, storage.element, index));
                }
            };
            // The stage that reads these rows may reach further along them than this one.
            let [lo, hi] = bounds[axis];
            [code.with(Sub, lo, 1), hi].into_iter().for_each(ask_at);
            let vectors = |frame: &Frame<'_, 'c>, [lo, hi]: [Value<'c>; 2]| {
                code.advance(code.variable(lo), hi, code.like(lo, lanes.into()), |first| {
                    ask_at(first);
                    work(frame.at(&moved(row, axis, first)))
                })
            };
            let fission = (&stage.fission, Fission::LONG_VECTORS);
            code.in_subroutine(|| frame.with_fission(fission, bounds[axis], row, vectors));
        });
    }
}
