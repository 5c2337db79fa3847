//! Passes values between a block's threads: along the lanes by shuffles, and between rows through
//! shared memory. A thread at the block's edge gets some other thread's value, and discards it.

use inkwell::values::InstructionOpcode::{Add, BitCast, LShr, Mul, Or, Shl, URem, Xor, ZExt};
use stencilc_plan::Type;

use crate::emit::cells::Cells;
use crate::emit::code::{Code, Value, Variable};
use crate::emit::gpu::{WARP, barrier, special_register};
use crate::kernel::Body;
use crate::kernel::stream::{Iteration, StreamNest};

const WIDEST_ACCESS: usize = 16;

/// The type in which a value travels: whole words.
fn travelling(ty: Type) -> Type {
    ty.computed()
}

/// The value that the thread so many further on in the warp has.
pub fn shuffle<'c>(code: &Code<'_, 'c>, value: Value<'c>, ty: Type, threads: i32) -> Value<'c> {
    let (direction, limit) = if threads < 0 { ("up", 0) } else { ("down", WARP as i32 - 1) };
    let word = |word| {
        let [members, distance, limit] = [-1, threads.abs(), limit].map(|n| code.number(n));
        let name = format!("llvm.nvvm.shfl.sync.{direction}.i32");
        code.intrinsic(&name, &[], &[members, word, distance, limit])
            .expect("a shuffle has a value")
    };
    let (wide, value) = (travelling(ty), code.cast(value, ty, travelling(ty)));
    let bits = if wide.bytes() == 4 {
        word(code.convert(BitCast, value, Type::I32))
    } else {
        let bits = code.convert(BitCast, value, Type::I64);
        let [low, high] = [bits, code.with(LShr, bits, 32)]
            .map(|half| code.convert(ZExt, word(code.resize(half, Type::I32)), Type::I64));
        code.op(Or, low, code.with(Shl, high, 32))
    };
    code.cast(code.convert(BitCast, bits, wide), wide, ty)
}

/// A slot for each published row. In a slot the threads lie side by side, so no banks conflict.
///
/// Each iteration writes the rows that the next one reads, after a barrier with which that begins.
pub struct SharedRows<'a, 'c> {
    code: &'a Code<'a, 'c>,
    nest: &'a StreamNest,
    iteration: &'a Iteration,
    memory: Value<'c>,
    /// Each slot's type, and where it begins in a buffer.
    slots: Vec<(Type, i64)>,
    /// From the first buffer to the second; 0 if there is only one.
    distance: i64,
    /// Where the buffer begins that this iteration reads.
    buffer: Variable<'c>,
}

impl<'a, 'c> SharedRows<'a, 'c> {
    /// Publishes zeroes for the first iteration. `None` if rows exchange nothing.
    pub fn new(
        code: &'a Code<'a, 'c>,
        body: &Body,
        nest: &'a StreamNest,
        iteration: &'a Iteration,
        memory: Value<'c>,
    ) -> Option<Self> {
        let cells = nest.all_threads() * i64::from(nest.patch.lanes);
        let (mut slots, mut buffer_bytes) = (Vec::new(), 0);
        for &(id, _) in &iteration.published {
            slots.push((body.graph[id].ty, buffer_bytes));
            buffer_bytes += cells * travelling(body.graph[id].ty).bytes() as i64;
        }
        (buffer_bytes > 0).then(|| {
            let distance = if nest.shared.is_double_buffered { buffer_bytes } else { 0 };
            let buffer = code.variable(code.number(0));
            let rows = Self { code, nest, iteration, memory, slots, distance, buffer };
            for (slot, &(ty, _)) in rows.slots.iter().enumerate() {
                let zeroes = code.ty(travelling(ty), nest.patch.lanes as u32).const_zero();
                let (address, alignment) = rows.place(code.get(buffer), slot, 0);
                code.store(address, zeroes, alignment, false);
            }
            rows
        })
    }

    /// Writes this thread's row of a slot for the next iteration, if all its lanes have been made.
    pub fn try_publish(&self, slot: usize, cells: &Cells<'_, 'c>) -> bool {
        let (code, ty) = (self.code, self.slots[slot].0);
        let lanes = self.iteration.lanes(self.iteration.successor(self.iteration.published[slot]));
        let lanes: Option<Vec<_>> = lanes.map(|lane| cells.values.get(&lane).copied()).collect();
        let Some(lanes) = lanes else { return false };
        let lanes: Vec<_> = lanes.iter().map(|&lane| code.cast(lane, ty, travelling(ty))).collect();
        let (address, alignment) = self.place(self.next_buffer(), slot, 0);
        code.store(address, code.vector(&lanes), alignment, false);
        true
    }

    pub fn end_iteration(&self, unpublished: &[usize], cells: &Cells<'_, 'c>) {
        // Slower threads may still be reading this iteration's rows.
        if !self.nest.shared.is_double_buffered {
            barrier(self.code);
        }
        for &slot in unpublished {
            let is_published = self.try_publish(slot, cells);
            assert!(is_published, "an iteration makes all that it carries on");
        }
        self.code.set(self.buffer, self.next_buffer());
    }

    /// The lanes that the thread so many further along the rows has published in a slot.
    pub fn receive(&self, slot: usize, threads: i32) -> Vec<Value<'c>> {
        let (code, ty, lanes) = (self.code, self.slots[slot].0, self.nest.patch.lanes as u32);
        let (address, alignment) = self.place(code.get(self.buffer), slot, threads);
        let run = code.load(address, code.ty(travelling(ty), lanes), alignment, false);
        (0..lanes).map(|lane| code.cast(code.lane(run, lane), travelling(ty), ty)).collect()
    }

    fn next_buffer(&self) -> Value<'c> {
        self.code.with(Xor, self.code.get(self.buffer), self.distance)
    }

    /// The address and alignment of a thread's part of a slot.
    fn place(&self, buffer: Value<'c>, slot: usize, rows_further: i32) -> (Value<'c>, usize) {
        let (code, (ty, start), all) = (self.code, self.slots[slot], self.nest.all_threads());
        let row_threads = self.nest.threads[self.nest.flow.lane_axis];
        let further = (i64::from(rows_further) * row_threads).rem_euclid(all);
        let thread = code.with(URem, code.with(Add, special_register(code, "tid"), further), all);
        let bytes = travelling(ty).bytes() * self.nest.patch.lanes as usize;
        let moving = code.op(Add, code.with(Mul, thread, bytes as i64), buffer);
        let address = code.element(self.memory, Type::U8, moving);
        (code.element(address, Type::U8, code.constant(start, 1)), bytes.min(WIDEST_ACCESS))
    }
}
