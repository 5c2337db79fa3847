//! The buffers of a sliding window on the CPU, each as long as a brick's row.

use inkwell::values::InstructionOpcode::And;

use super::cells::{Cells, Frame};
use super::code::Value;
use crate::ir::{Instance, Offset, add_offsets};
use crate::kernel::Window;

pub struct Buffers<'a, 'c> {
    frame: &'a Frame<'a, 'c>,
    pub window: &'a Window,
    addresses: Vec<Value<'c>>,
}

impl<'a, 'c> Buffers<'a, 'c> {
    pub fn new(frame: &'a Frame<'a, 'c>, window: &'a Window) -> Self {
        // A line between buffers keeps them out of each other's cache sets.
        let bytes =
            |&(id, _): &Instance| window.cells * frame.body.graph[id].ty.bytes() as i64 + 64;
        let addresses = window.carried.iter().map(|kept| frame.code.buffer(bytes(kept))).collect();
        Self { frame, window, addresses }
    }

    /// Gives the cells what the row before has left.
    pub fn take(&self, cells: &mut Cells<'_, 'c>, position: &[Value<'c>]) {
        let Frame { code, body, lanes, .. } = *self.frame;
        for (instance, address) in self.places(position) {
            let ty = body.graph[instance.0].ty;
            cells
                .values
                .insert(instance, code.load(address, code.ty(ty, lanes), ty.bytes(), false));
        }
    }

    /// Leaves what the row at this distance will take.
    pub fn leave(&self, cells: &mut Cells<'_, 'c>, position: &[Value<'c>], distance: Offset) {
        for ((id, at), (_, address)) in self.left(distance).zip(self.places(position)) {
            let value = cells.value(id, at);
            self.frame.code.store(address, value, self.frame.body.graph[id].ty.bytes(), false);
        }
    }

    pub fn left(&self, distance: Offset) -> impl Iterator<Item = Instance> {
        self.window.carried.iter().map(move |&(id, at)| (id, add_offsets(at, distance)))
    }

    fn places(&self, position: &[Value<'c>]) -> impl Iterator<Item = (Instance, Value<'c>)> {
        let Frame { code, body, axis, .. } = *self.frame;
        let cell = code.with(And, position[axis], self.window.cells - 1);
        let buffers = self.window.carried.iter().zip(&self.addresses);
        buffers
            .map(move |(&kept, &buffer)| (kept, code.element(buffer, body.graph[kept.0].ty, cell)))
    }
}
