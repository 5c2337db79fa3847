//! A model of a large GPU, after the H100's data sheet. It ranks schedules, and measures nothing.

use stencilc_plan::{Binary, Type, Unary};

use crate::ir::{Graph, Node, NodeId, Op};
use crate::kernel::Source;
use crate::target::Target;

pub const MULTIPROCESSORS: i64 = 132;
/// The shared memory with which a reduction ends: five words for each of 16 warps.
pub const REDUCTION_BYTES: i64 = 640;
pub const WARP: i64 = 32;
pub const SECTOR: i64 = 32;
/// A block's shared memory: what needs no request, and what all cards from sm_80 on grant.
const STATIC_SHARED_BYTES: i64 = 48 << 10;
const DYNAMIC_SHARED_BYTES: i64 = 99 << 10;
pub const MOST_REGISTERS: usize = 255;
/// The time that a multiprocessor idles while its only block gathers at a barrier.
pub const BARRIER_INSTRUCTIONS: f64 = 40.0 * INSTRUCTIONS;
/// What a multiprocessor holds. Each of its four schedulers has a quarter of the registers.
pub const SCHEDULERS: i64 = 4;
const REGISTERS: i64 = 64 << 10;
const SHARED_BYTES: i64 = 228 << 10;
/// The driver's own, for each block.
const RESERVED_SHARED_BYTES: i64 = 1 << 10;
const THREADS: i64 = 2048;
const BLOCKS: i64 = 32;
/// From a load to its use, when the memory is busy.
pub const LATENCY_CYCLES: f64 = 900.0;
/// What each run of consecutive bytes costs the memory on top, as bytes.
const RUN_BYTES: f64 = 8.0;
const CYCLES_PER_SECOND: f64 = 1.7e9;
/// What one multiprocessor gets through in a cycle: bytes, and instructions of single threads.
const MEMORY_BYTES: f64 = 13.0;
const CACHE_BYTES: f64 = 24.0;
const LOCAL_BYTES: f64 = 128.0;
const INSTRUCTIONS: f64 = 128.0;

/// What a kernel does for each cell that it delivers.
pub struct Work {
    /// Bytes to and from the device's memory.
    pub memory: f64,
    /// How many of them lie in a row.
    pub run: f64,
    /// Bytes to and from the second-level cache.
    pub cache: f64,
    /// Bytes through the first-level cache, shared memory and shuffles, which share a path.
    pub local: f64,
    pub instructions: f64,
    /// The cycles that it would take if only the waits for memory held the resident blocks back.
    pub latency: f64,
}

impl Work {
    /// The busiest unit sets the pace, but the others never hide behind it entirely.
    pub fn seconds(&self) -> f64 {
        let cycles = [
            self.memory * (1.0 + RUN_BYTES / self.run) / MEMORY_BYTES,
            self.cache / CACHE_BYTES,
            self.local / LOCAL_BYTES,
            self.instructions / INSTRUCTIONS,
            self.latency,
        ];
        let blended = cycles.iter().map(|cycles| cycles.powi(3)).sum::<f64>().cbrt();
        blended / CYCLES_PER_SECOND / MULTIPROCESSORS as f64
    }
}

/// Whether the target has `cp.async`.
pub fn copies_asynchronously(target: Target) -> bool {
    matches!(target, Target::Gpu { capability: 80.. })
}

pub fn most_shared_bytes(target: Target) -> i64 {
    if copies_asynchronously(target) { DYNAMIC_SHARED_BYTES } else { STATIC_SHARED_BYTES }
}

/// How many blocks run at once on a multiprocessor, if any does.
pub fn resident_blocks(threads: i64, registers: usize, shared_bytes: i64) -> Option<i64> {
    let registers_of_warp = registers.next_multiple_of(8) as i64 * WARP;
    let warps = REGISTERS / SCHEDULERS / registers_of_warp * SCHEDULERS;
    let blocks = (warps * WARP).min(THREADS) / threads;
    let blocks = blocks.min(SHARED_BYTES / (shared_bytes + RESERVED_SHARED_BYTES)).min(BLOCKS);
    (blocks > 0 && threads % WARP == 0).then_some(blocks)
}

/// The time that a node takes to compute, in single-precision additions.
pub fn instructions(graph: &Graph<Source>, id: NodeId) -> f64 {
    let Node { op, ty, .. } = graph[id];
    let count = match op {
        Op::Constant(_) | Op::Input(_) | Op::Shift(..) => 0.0,
        Op::Unary(Unary::Neg | Unary::Abs, _) if ty.is_real() => 0.0,
        Op::Unary(Unary::Call(_), _) | Op::Binary(Binary::Call(_) | Binary::Pow, ..) => 40.0,
        Op::Random(_) => 40.0,
        Op::Unary(Unary::Sqrt, _) => 10.0,
        Op::Binary(Binary::Div | Binary::FloorDiv | Binary::Mod, ..) => 10.0,
        Op::Element(..) => 4.0,
        _ => 1.0,
    };
    let widest = op.operands().map(|operand| words(graph[operand].ty)).fold(words(ty), usize::max);
    count * widest as f64
}

/// The 32-bit registers that hold a value.
pub fn words(ty: Type) -> usize {
    ty.bytes().div_ceil(4)
}
