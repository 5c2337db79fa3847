//! The stages of a heavy body on the CPU. Plane by plane, each runs just far enough ahead of the effects.

use inkwell::IntPredicate::SGE;
use inkwell::values::InstructionOpcode::{Add, And, Mul, Sub, URem};
use stencilc_plan::Type;

use super::cells::Frame;
use super::code::Value;
use super::host::moved;
use crate::ir::Offset;
use crate::kernel::{HostNest, ScratchStage};
use crate::memory::CACHE_LINE;

type Bounds<'c> = Vec<[Value<'c>; 2]>;

/// Where one value's planes lie.
#[derive(Clone)]
pub struct Plane<'c> {
    address: Value<'c>,
    ty: Type,
    /// From the outermost axis on: each with its first local coordinate and its count of cells.
    axes: Vec<(usize, Value<'c>, i64)>,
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
            let (mut distance, mut shift) = (code.op(Sub, position[axis], first), at[axis].into());
            if depth == 0 && axis != frame.axis {
                distance =
                    code.with(URem, code.with(Add, distance, std::mem::take(&mut shift)), cells);
            }
            (index, fixed) =
                (code.op(Add, code.with(Mul, index, cells), distance), fixed * cells + shift);
        }
        code.element(code.element(self.address, self.ty, index), self.ty, code.constant(fixed, 1))
    }
}

/// Works through one brick. `effects` gets the frame that holds all stages' values, and one plane.
pub fn emit<'a, 'c>(
    frame: &Frame<'a, 'c>,
    nest: &HostNest,
    order: &[usize],
    brick: &Bounds<'c>,
    effects: impl FnOnce(&Frame<'a, 'c>, Bounds<'c>),
) {
    let (code, march) = (frame.code, (order.len() > 1).then(|| order[0]));
    let in_plane = |mut bounds: Bounds<'c>, plane| {
        march.inspect(|&axis| bounds[axis] = [plane, code.with(Add, plane, 1)]);
        bounds
    };
    // A stage computes its foremost plane, and so begins as many planes early as it keeps.
    let lead =
        |stage: &ScratchStage| march.map_or(0, |axis| stage.reach[1][axis] - stage.reach[0][axis]);
    let [first, end] = march.map_or([0_i64, 1].map(|it| code.constant(it, 1)), |axis| brick[axis]);
    let earliest = code.with(Sub, first, nest.stages.iter().map(lead).max().unwrap_or(0).into());
    code.count([earliest, end], false, |plane| {
        let mut frame = frame.clone();
        for stage in &nest.stages {
            let bounds = surroundings(&frame, stage, order, brick);
            let axes = order.iter().zip(stage.shape(order, &nest.bricks, frame.lanes));
            let axes: Vec<_> = axes.map(|(&axis, cells)| (axis, bounds[axis][0], cells)).collect();
            let planes = stage.nodes.iter().map(|&id| {
                let (ty, cells) =
                    (frame.body.graph[id].ty, axes.iter().map(|it| it.2).product::<i64>());
                // A line between values keeps them out of each other's cache sets.
                (
                    id,
                    Plane {
                        address: code.buffer(cells * ty.bytes() as i64 + CACHE_LINE),
                        ty,
                        axes: axes.clone(),
                    },
                )
            });
            let planes: Vec<_> = planes.collect();
            let overhang =
                stage.reach.as_flattened().iter().map(|it| it.abs().into()).max().unwrap_or(0);
            let (own, foremost) = (
                Frame { overhang, ..frame.clone() },
                code.with(Add, plane, march.map_or(0, |axis| stage.reach[1][axis].into())),
            );
            code.when(code.compare(SGE, plane, code.with(Sub, first, lead(stage).into())), || {
                each_vector(&own, order, &in_plane(bounds, foremost), &own.corner(), &|position| {
                    let mut cells = own.at(position);
                    for (id, plane) in &planes {
                        code.store(
                            plane.cell(&own, position, [0; _]),
                            cells.value(*id, [0; _]),
                            plane.ty.bytes(),
                            false,
                        );
                    }
                });
            });
            frame.stored.extend(planes);
        }
        code.when(code.compare(SGE, plane, first), || {
            effects(&frame, in_plane(brick.clone(), plane))
        });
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

fn each_vector<'c>(
    frame: &Frame<'_, 'c>,
    order: &[usize],
    bounds: &Bounds<'c>,
    position: &[Value<'c>],
    work: &dyn Fn(&[Value<'c>]),
) {
    let Some((&axis, inner)) = order.split_first() else { return work(position) };
    let (code, [lo, hi]) = (frame.code, bounds[axis]);
    let step = code.like(lo, if inner.is_empty() { frame.lanes.into() } else { 1 });
    code.advance(code.variable(lo), hi, step, |it| {
        each_vector(frame, inner, bounds, &moved(position, axis, it), work)
    });
}
