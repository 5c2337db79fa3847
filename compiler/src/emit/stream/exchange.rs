//! Passes values between a block's threads: along the lanes by shuffles, and between rows through
//! shared memory. A thread at the block's edge gets some other thread's value, and discards it.

use inkwell::values::InstructionOpcode::{Add, BitCast, LShr, Mul, Or, Shl, URem, Xor, ZExt};
use stencilc_plan::{Scalar, Type};

use crate::emit::code::{Code, Value, Variable};
use crate::emit::gpu::{WARP, barrier, shared_memory, special_register};
use crate::ir::Instance;
use crate::lower::kernel::Body;
use crate::lower::stream::{StreamNest, Turn};

const WIDEST_ACCESS: usize = 16;

/// The type in which a value travels: whole words.
fn travelling(ty: Type) -> Type {
    ty.max(Type::I32)
}

/// The value that the thread so many further on in the warp has.
pub fn shuffle<'c>(code: &Code<'_, 'c>, value: Value<'c>, ty: Type, threads: i32) -> Value<'c> {
    let (direction, limit) = if threads < 0 { ("up", 0) } else { ("down", WARP as i32 - 1) };
    let word = |word| {
        let [members, distance, limit] = [-1, threads.abs(), limit].map(|n| integer(code, n));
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
pub struct SharedRows<'a, 'c> {
    code: &'a Code<'a, 'c>,
    nest: &'a StreamNest,
    turn: &'a Turn,
    memory: Value<'c>,
    /// Each slot's type, and where it begins in a buffer.
    slots: Vec<(Type, i64)>,
    buffer_bytes: i64,
    /// Where this turn's buffer begins.
    buffer: Variable<'c>,
}

impl<'a, 'c> SharedRows<'a, 'c> {
    /// `None` if rows exchange nothing.
    pub fn new(
        code: &'a Code<'a, 'c>,
        body: &Body,
        nest: &'a StreamNest,
        turn: &'a Turn,
    ) -> Option<Self> {
        let cells = nest.threads.iter().product::<i64>() * i64::from(nest.patch.lanes);
        let (mut slots, mut buffer_bytes) = (Vec::new(), 0);
        for &(id, _) in &turn.published {
            slots.push((body.graph[id].ty, buffer_bytes));
            buffer_bytes += cells * travelling(body.graph[id].ty).bytes() as i64;
        }
        (buffer_bytes > 0).then(|| {
            let bytes = buffer_bytes * if nest.double_buffered { 2 } else { 1 };
            let memory = shared_memory(code, "rows", bytes);
            let buffer = code.variable(integer(code, 0));
            Self { code, nest, turn, memory, slots, buffer_bytes, buffer }
        })
    }

    /// Writes this thread's rows, and waits for the others'.
    pub fn publish(&self, value_of: impl Fn(Instance) -> Value<'c>) {
        let code = self.code;
        // Slower threads may still be reading the rows of the turn before.
        if self.nest.double_buffered {
            code.set(self.buffer, code.with(Xor, code.get(self.buffer), self.buffer_bytes));
        } else {
            barrier(code);
        }
        for (slot, &first) in self.turn.published.iter().enumerate() {
            let (ty, (address, alignment)) = (self.slots[slot].0, self.place(slot, 0));
            let widened = |lane| code.cast(value_of(lane), ty, travelling(ty));
            let lanes: Vec<_> = self.turn.lanes(first).map(widened).collect();
            code.store(address, code.vector(&lanes), alignment, false);
        }
        barrier(code);
    }

    /// The lanes that the thread so many further along the rows has published in a slot.
    pub fn receive(&self, slot: usize, threads: i32) -> Vec<Value<'c>> {
        let (code, ty, lanes) = (self.code, self.slots[slot].0, self.nest.patch.lanes as u32);
        let (address, alignment) = self.place(slot, threads);
        let run = code.load(address, code.ty(travelling(ty), lanes), alignment, false);
        (0..lanes).map(|lane| code.cast(code.lane(run, lane), travelling(ty), ty)).collect()
    }

    /// The address and alignment of a thread's part of a slot.
    fn place(&self, slot: usize, rows_further: i32) -> (Value<'c>, usize) {
        let (code, (ty, start), threads) = (self.code, self.slots[slot], &self.nest.threads);
        let all = threads.iter().product::<i64>();
        let further = (i64::from(rows_further) * threads[self.nest.flow.lane_axis]).rem_euclid(all);
        let thread = code.with(URem, code.with(Add, special_register(code, "tid"), further), all);
        let bytes = travelling(ty).bytes() * self.nest.patch.lanes as usize;
        let moving = code.op(Add, code.with(Mul, thread, bytes as i64), code.get(self.buffer));
        let address = code.element(self.memory, Type::U8, moving);
        (code.element(address, Type::U8, code.constant(start, 1)), bytes.min(WIDEST_ACCESS))
    }
}

fn integer<'c>(code: &Code<'_, 'c>, value: i32) -> Value<'c> {
    code.constant(Scalar::integer(Type::I32, value.into()), 1)
}
