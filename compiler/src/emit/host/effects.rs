//! What a vector of cells stores, checks and adds up on the CPU.

use inkwell::IntPredicate::EQ;
use inkwell::values::InstructionOpcode::And;

use super::Loops;
use crate::emit::cells::{Cells, Frame};
use crate::emit::code::Value;
use crate::emit::in_place::stores_in_place;
use crate::emit::window::Buffers;
use crate::ir::Offset;
use crate::kernel::{Effect, Parameter};
use crate::memory::{is_aligned, is_contiguous};

struct Store<'c> {
    field: usize,
    component: usize,
    at: Offset,
    value: Value<'c>,
}

impl<'c> Loops<'_, 'c> {
    pub(super) fn effects(
        &self,
        cells: &mut Cells<'_, 'c>,
        rows: &[Offset],
        buffers: Option<&Buffers<'_, 'c>>,
        mask: Option<Value<'c>>,
    ) {
        let (code, frame, position) = (self.code, self.frame, &cells.position.clone());
        if mask.is_none()
            && buffers.is_none()
            && !frame.body.odd_phase.is_empty()
            && let Some(stores) = stores_in_place(frame, rows)
        {
            for (read, field, component, (id, at)) in stores {
                read.into_iter().for_each(|(id, at)| _ = cells.value(id, at));
                let store = Store { field, component, at, value: cells.value(id, at) };
                self.store(cells, position, &store, None);
            }
            return;
        }
        let mut waiting = Vec::new();
        for &at in rows {
            self.total.add(cells, at, mask);
            for &effect in &frame.body.effects {
                match effect {
                    Effect::Store { field, component, value } => {
                        let store = Store { field, component, at, value: cells.value(value, at) };
                        // Storing early frees a register, but what is read must not change yet.
                        let (_, read, _) = frame.field(field);
                        if read || mask.is_some() {
                            waiting.push(store)
                        } else {
                            self.store(cells, position, &store, None)
                        }
                    }
                    Effect::Check { failed, code } => cells.check(failed, code, at, mask),
                    Effect::Reduce(..) | Effect::Output(_) => {}
                }
            }
        }
        buffers.inspect(|buffers| buffers.leave(cells, position, buffers.window.step));
        let outputs: Vec<_> = rows.iter().flat_map(|&at| cells.outputs(at)).collect();
        let write = |mask| {
            waiting.iter().for_each(|store| self.store(cells, position, store, mask));
            // Dense data is row-major with a cell's values last.
            let adjacent =
                outputs.len() == rows.len() && frame.body.domain.axes.last() == Some(&frame.axis);
            for &(value, ty, index) in &outputs {
                let index = if adjacent { code.lane(index, 0) } else { index };
                self.code.store_lanes(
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
        let (code, bytes) = (self.code, storage.element.bytes() * lanes as usize);
        if lanes > 1 && !is_contiguous(storage, axis, lanes) {
            let addresses = cells.addresses(field, component, position, at);
            return code.store_lanes(addresses, value, storage.element, mask);
        }
        let address = cells.address(field, component, at);
        let cached = || code.store_lanes(address, value, storage.element, mask);
        let streamed = || code.store(address, value, bytes, true);
        let bypasses = self.nest.streaming || self.nest.taped.contains(&field);
        if !bypasses || read || mask.is_some() || bytes < 32 || storage.element.is_half() {
            cached();
        } else if self.nest.anchor.is_some() || self.nest.has_whole_ends {
            let misalignment = code.with(And, code.word(address), bytes as i64 - 1);
            code.branch(
                code.compare(EQ, misalignment, code.like(misalignment, 0)),
                streamed,
                cached,
            );
        } else if !storage.is_lent && is_aligned(storage, axis, lanes) {
            streamed();
        } else {
            cached();
        }
    }
}
