//! The loops of a [`Fission`]. They take turns on short stretches of a row, and hand their results on in buffers.

use inkwell::values::InstructionOpcode::{Add, And, Sub};
use stencilc_plan::Type;

use super::cells::{Cells, Frame};
use super::code::Value;
use super::host::moved;
use crate::ir::NodeId;
use crate::kernel::Fission;

impl<'a, 'c> Frame<'a, 'c> {
    /// `last` emits the last loop, for a frame that holds the others' results and for some of the row.
    pub fn with_fission(
        &self,
        (Fission(loops), vectors): (&Fission, i64),
        [lo, hi]: [Value<'c>; 2],
        position: &[Value<'c>],
        last: impl FnOnce(&Frame<'a, 'c>, [Value<'c>; 2]),
    ) {
        if loops.is_empty() {
            return last(self, [lo, hi]);
        }
        let (&Frame { code, axis, body, .. }, lanes) = (self, i64::from(self.lanes));
        let stretch = vectors * lanes;
        let bytes = |id: NodeId| stretch * body.graph[id].ty.bytes() as i64;
        code.advance(
            code.variable(code.with(And, lo, -lanes)),
            hi,
            code.like(lo, stretch),
            |start| {
                let (mut frame, end) =
                    (self.clone(), code.fold("smin", hi, code.with(Add, start, stretch)));
                frame.stretch = Some(start);
                let mut borrowed = Vec::new();
                for results in loops {
                    let buffer = |id| code.borrow_buffer(bytes(id));
                    let buffers: Vec<_> =
                        results.iter().map(|&result| (result, buffer(result.0))).collect();
                    code.advance(code.variable(start), end, code.like(lo, lanes), |first| {
                        let mut cells = frame.at(&moved(position, axis, first));
                        for &((id, at), buffer) in &buffers {
                            let (value, ty) = (cells.value(id, at), body.graph[id].ty);
                            code.store(cells.in_buffer(buffer, ty), value, ty.bytes(), false);
                        }
                    });
                    borrowed.extend(buffers.iter().map(|&((id, _), buffer)| (bytes(id), buffer)));
                    frame.buffered.extend(buffers);
                }
                last(&frame, [code.fold("smax", lo, start), end]);
                code.give_back(borrowed);
            },
        );
    }
}

impl<'c> Cells<'_, 'c> {
    pub(super) fn in_buffer(&self, buffer: Value<'c>, ty: Type) -> Value<'c> {
        let Frame { code, axis, stretch, .. } = *self.frame;
        let cell = self.position[axis];
        code.element(buffer, ty, code.op(Sub, cell, stretch.unwrap_or(cell)))
    }
}
