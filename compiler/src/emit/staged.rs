//! The stages of a heavy body on the GPU. A block's threads share out each plane, and meet at barriers.

use inkwell::IntPredicate::SLT;
use inkwell::values::InstructionOpcode::{Add, And, UDiv, URem};
use stencilc_plan::{Storage, Type};

use super::cells::{Cells, Frame};
use super::code::{Code, Value};
use super::gpu::{
    barrier, for_each_tile, observe, shared_memory, special_register, store, tile_start,
};
use super::scratch::{self, Bounds, Crew};
use crate::kernel::{Body, Schedule, ScratchStage, StagedNest};

pub fn emit<'c>(
    code: &Code<'_, 'c>,
    arguments: &[Value<'c>],
    storages: &[Storage],
    body: &Body,
    schedule: &Schedule,
    nest: &StagedNest,
) {
    let (order, axis) = (&schedule.order, schedule.order.last().copied().unwrap_or(0));
    let frame = Frame { axis, ..Frame::new(code, body, storages, arguments, Type::I64) };
    let block = Block { code, order, nest };
    for_each_tile(&frame, schedule, nest.threads, |number, total| {
        let (start, mut brick) = (tile_start(&frame, schedule, number), frame.bounds.clone());
        for &axis in order {
            let ([lo, hi], end) = (brick[axis], code.with(Add, start[axis], schedule.tile[axis]));
            brick[axis] = [code.fold("smax", lo, start[axis]), code.fold("smin", hi, end)];
        }
        scratch::emit(
            &frame,
            &block,
            (&nest.stages, &nest.bricks),
            order,
            &brick,
            |frame, plane| {
                block.share_out(frame, &ScratchStage::default(), &plane, &|mut cells| {
                    observe(frame, &mut cells, &[[0; _]], total);
                    store(frame, &mut cells, &[[0; _]]);
                });
            },
        );
    });
}

struct Block<'a, 'c> {
    code: &'a Code<'a, 'c>,
    order: &'a [usize],
    nest: &'a StagedNest,
}

impl<'c> Crew<'c> for Block<'_, 'c> {
    fn memory(&self, bytes: i64) -> Value<'c> {
        shared_memory(self.code, "stage", bytes)
    }

    fn share_out(
        &self,
        frame: &Frame<'_, 'c>,
        stage: &ScratchStage,
        bounds: &Bounds<'c>,
        work: &dyn Fn(Cells<'_, 'c>),
    ) {
        let Self { code, order, nest } = *self;
        let shape = order.iter().zip(stage.shape(order, &nest.bricks, 1));
        let plane: Vec<_> = shape.skip(ScratchStage::marches(order, true)).rev().collect();
        let [cells, threads] =
            [plane.iter().map(|it| it.1).product(), nest.threads].map(|it| code.number(it as i32));
        code.advance(code.variable(special_register(code, "tid")), cells, threads, |mut number| {
            let (mut position, mut is_needed) =
                (Vec::from_iter(bounds.iter().map(|it| it[0])), code.constant(true, 1));
            for &(&axis, size) in &plane {
                position[axis] = code.op(
                    Add,
                    position[axis],
                    code.resize(code.with(URem, number, size), Type::I64),
                );
                is_needed =
                    code.op(And, is_needed, code.compare(SLT, position[axis], bounds[axis][1]));
                number = code.with(UDiv, number, size);
            }
            code.when(is_needed, || work(frame.at(&position)));
        });
        barrier(code);
    }
}
