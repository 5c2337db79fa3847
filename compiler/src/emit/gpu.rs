//! The GPU's loops around a body. A block takes a tile. A thread takes a few cells of a row, which
//! it loads and stores at once, and marches along an outer axis with what it can reuse in registers.

use indexmap::IndexMap;
use inkwell::AddressSpace;
use inkwell::IntPredicate::{EQ, SGT, SLT};
use inkwell::module::Linkage;
use inkwell::values::InstructionOpcode::{Add, And, LShr, Mul, Or, Shl, Sub, UDiv, URem, ZExt};
use stencilc_plan::{Storage, Type};

use super::cells::{Cells, Frame};
use super::code::{Code, Value};
use super::reduce::Accumulators;
use crate::ir::{Instance, Offset, Op, add_offsets, along};
use crate::kernel::{Body, Effect, GpuNest, Parameter, Schedule, Source};
use crate::schedule::carried;

pub const WARP: i64 = 32;
const SHARED_MEMORY: u16 = 3;

/// `tid`, `ctaid` or `nctaid`, as an `I32`.
pub fn special_register<'c>(code: &Code<'_, 'c>, name: &str) -> Value<'c> {
    match (code.team.get(), name) {
        (Some(team), "tid") => team.thread,
        (Some(team), "ctaid") => team.block,
        _ => code
            .intrinsic(&format!("llvm.nvvm.read.ptx.sreg.{name}.x"), &[], &[])
            .expect("a register has a value"),
    }
}

pub fn emit<'c>(
    code: &Code<'_, 'c>,
    arguments: &[Value<'c>],
    storages: &[Storage],
    body: &Body,
    schedule: &Schedule,
    nest: &GpuNest,
) {
    let index = if nest.narrow { Type::I32 } else { Type::I64 };
    let axis = schedule.order.last().copied().unwrap_or(0);
    let frame = Frame { axis, ..Frame::new(code, body, storages, arguments, index) };
    let thread = code.resize(special_register(code, "tid"), index);
    let cells: Vec<_> = (0..schedule.lanes as i32).map(|lane| along(axis, lane)).collect();
    for_each_tile(&frame, schedule, nest.threads.iter().product(), |number, total| {
        Loops { code, frame: &frame, schedule, nest, thread, cells: &cells, total }.tile(number)
    });
}

/// Works on each of the block's tiles, by number, and writes a reduction's partial result.
pub fn for_each_tile<'c>(
    frame: &Frame<'_, 'c>,
    schedule: &Schedule,
    threads: i64,
    work: impl FnOnce(Value<'c>, &Accumulators<'c>),
) {
    let code = frame.code;
    let is_narrow = frame.bounds[0][0].get_type() == code.ty(Type::I32, 1);
    let index = if is_narrow { Type::I32 } else { Type::I64 };
    let [thread, block, blocks] =
        ["tid", "ctaid", "nctaid"].map(|name| code.resize(special_register(code, name), index));
    let total = Accumulators::new(code, frame.body, 1);
    if !frame.body.reduces() {
        return work(block, &total);
    }
    let counts = schedule.order.iter().map(|&axis| tiles_along(frame, schedule, axis)[1]);
    let tiles = counts.fold(code.like(block, 1), |tiles, count| code.op(Mul, tiles, count));
    code.advance(code.variable(block), tiles, blocks, |tile| work(tile, &total));
    let partial = total.finish(code, |op, value| across_block(code, op, value, threads));
    code.when(code.compare(EQ, thread, code.like(thread, 0)), || {
        let first = code.with(Mul, code.resize(block, Type::I64), partial.len() as i64);
        for (number, word) in (0..).zip(partial) {
            let address = code.element(
                frame.argument(Parameter::Output),
                Type::I64,
                code.with(Add, first, number),
            );
            code.store(address, word, 8, false);
        }
    });
}

/// The box's first tile, and `Tiling::tiles_along`.
fn tiles_along<'c>(frame: &Frame<'_, 'c>, schedule: &Schedule, axis: usize) -> [Value<'c>; 2] {
    let (code, [lo, hi]) = (frame.code, frame.bounds[axis]);
    let [first, last] =
        [lo, code.with(Sub, hi, 1)].map(|cell| code.floor_divide(cell, schedule.tile[axis]));
    [first, code.with(Add, code.op(Sub, last, first), 1)]
}

/// The first cell of the box's tile with this number.
pub fn tile_start<'c>(
    frame: &Frame<'_, 'c>,
    schedule: &Schedule,
    mut number: Value<'c>,
) -> Vec<Value<'c>> {
    let (code, mut start) = (frame.code, frame.corner());
    for (depth, &axis) in schedule.order.iter().enumerate().rev() {
        let [first, count] = tiles_along(frame, schedule, axis);
        let tile =
            code.op(Add, first, if depth == 0 { number } else { code.op(URem, number, count) });
        start[axis] = code.with(Mul, tile, schedule.tile[axis]);
        number = code.op(UDiv, number, count);
    }
    start
}

struct Loops<'a, 'c> {
    code: &'a Code<'a, 'c>,
    frame: &'a Frame<'a, 'c>,
    schedule: &'a Schedule,
    nest: &'a GpuNest,
    thread: Value<'c>,
    /// The offsets of the cells that a thread computes at once.
    cells: &'a [Offset],
    total: &'a Accumulators<'c>,
}

impl<'c> Loops<'_, 'c> {
    fn tile(&self, number: Value<'c>) {
        let (code, mut thread) = (self.code, self.thread);
        let mut position = tile_start(self.frame, self.schedule, number);
        let mut active = code.constant(true, 1);
        let mut march = None;
        for &axis in self.schedule.order.iter().rev() {
            let (size, threads) = (self.schedule.tile[axis], self.nest.threads[axis]);
            let within = code.with(Mul, code.with(URem, thread, threads), size / threads);
            thread = code.with(UDiv, thread, threads);

            let start = code.op(Add, position[axis], within);
            let (end, [lo, hi]) = (code.with(Add, start, size / threads), self.frame.bounds[axis]);
            active = code.op(
                And,
                active,
                code.op(And, code.compare(SLT, start, hi), code.compare(SGT, end, lo)),
            );
            position[axis] = start;
            if self.nest.march == Some(axis) {
                march = Some((axis, [code.fold("smax", start, lo), code.fold("smin", end, hi)]));
            }
        }
        code.when(active, || match march {
            Some((axis, range)) => self.march(position, axis, range),
            None => self.iteration(&mut self.frame.at(&position), &[]),
        });
    }

    fn march(&self, mut position: Vec<Value<'c>>, axis: usize, range: [Value<'c>; 2]) {
        let (code, body) = (self.code, self.frame.body);
        let kept = if self.nest.carry { carried(body, self.cells, axis) } else { Vec::new() };
        let ahead: Vec<_> =
            kept.iter().map(|&(id, at)| (id, add_offsets(at, along(axis, 1)))).collect();
        position[axis] = range[0];
        let mut cells = self.frame.at(&position);
        self.load_wide(&mut cells, &kept);
        let registers: Vec<_> =
            kept.iter().map(|&(id, at)| code.variable(cells.value(id, at))).collect();
        code.count(range, body.domain.sweep.is_some_and(|sweep| sweep.backward), |coordinate| {
            position[axis] = coordinate;
            let mut cells = self.frame.at(&position);
            cells.values.extend(
                kept.iter().zip(&registers).map(|(&value, &register)| (value, code.get(register))),
            );
            self.iteration(&mut cells, &ahead);
            for (&register, &(id, at)) in registers.iter().zip(&ahead) {
                code.set(register, cells.value(id, at));
            }
        });
    }

    /// Computes the thread's cells, and the values `ahead` for its next iteration.
    fn iteration(&self, cells: &mut Cells<'_, 'c>, ahead: &[Instance]) {
        let frame = self.frame;
        let wanted = [&frame.body.roots(self.cells), ahead].concat();
        self.load_wide(cells, &wanted);
        for &(id, at) in &wanted {
            cells.value(id, at);
        }
        observe(frame, cells, self.cells, self.total);
        store(frame, cells, self.cells);
    }

    /// Loads at once each aligned run of which these values need more than one cell.
    fn load_wide(&self, cells: &mut Cells<'_, 'c>, wanted: &[Instance]) {
        let (code, axis, lanes) = (self.code, self.frame.axis, self.schedule.lanes);
        let mut runs = IndexMap::<_, Vec<_>>::new();
        for (id, at) in cells.missing(wanted) {
            if let Op::Input(Source::Cell { field, component }) = self.frame.body.graph[id].op
                && self.frame.field(field).0.axes[axis].step() != 0
            {
                let lane = at[axis].rem_euclid(lanes as i32);
                let first = add_offsets(at, along(axis, -lane));
                runs.entry((field, component, first)).or_default().push(((id, at), lane as u32));
            }
        }
        for ((field, component, first), members) in
            runs.into_iter().filter(|(_, members)| members.len() > 1)
        {
            let (&Storage { element, .. }, _, written) = self.frame.field(field);
            let (address, bytes) =
                (cells.address(field, component, first), element.bytes() * lanes as usize);
            let run = code.load(address, code.ty(element, lanes), bytes, !written);
            cells.values.extend(
                members.into_iter().map(|(instance, lane)| (instance, code.lane(run, lane))),
            );
        }
    }
}

/// For each cell of an aligned run, of which at least one lies in the box, whether it does.
fn masks<'c>(cells: &Cells<'_, 'c>, offsets: &[Offset]) -> Vec<Option<Value<'c>>> {
    offsets.iter().map(|&at| (offsets.len() > 1).then(|| cells.inside(at))).collect()
}

fn only_if<'c>(code: &Code<'_, 'c>, mask: Option<Value<'c>>, work: impl Fn()) {
    mask.map_or_else(&work, |mask| code.when(mask, &work))
}

/// Carries out the effects that change no field, for such a run.
pub fn observe<'c>(
    frame: &Frame<'_, 'c>,
    cells: &mut Cells<'_, 'c>,
    offsets: &[Offset],
    total: &Accumulators<'c>,
) {
    let (code, masks) = (frame.code, masks(cells, offsets));
    for (&at, &mask) in offsets.iter().zip(&masks) {
        total.add(cells, at, mask);
    }
    for &effect in &frame.body.effects {
        if let Effect::Check { failed, code } = effect {
            offsets.iter().zip(&masks).for_each(|(&at, &mask)| cells.check(failed, code, at, mask));
        }
    }
    for (&at, &mask) in offsets.iter().zip(&masks) {
        for (value, ty, index) in cells.outputs(at) {
            let address = code.element(frame.argument(Parameter::Output), ty, index);
            only_if(code, mask, || code.store(address, value, ty.bytes(), false));
        }
    }
}

/// Stores the targets' cells of such a run.
pub fn store<'c>(frame: &Frame<'_, 'c>, cells: &mut Cells<'_, 'c>, offsets: &[Offset]) {
    let (code, masks, mut stores) = (frame.code, masks(cells, offsets), Vec::new());
    for &effect in &frame.body.effects {
        if let Effect::Store { field, component, value } = effect {
            let address = cells.address(field, component, offsets[0]);
            let values: Vec<_> = offsets.iter().map(|&at| cells.value(value, at)).collect();
            stores.push((address, frame.field(field).0.element, values));
        }
    }
    let wide = || {
        for (address, ty, values) in &stores {
            code.store(*address, code.vector(values), ty.bytes() * values.len(), false);
        }
    };
    let one_by_one = || {
        for (lane, &mask) in masks.iter().enumerate() {
            only_if(code, mask, || {
                for (first, ty, values) in &stores {
                    let address = code.element(*first, *ty, code.constant(lane as i64, 1));
                    code.store(address, values[lane], ty.bytes(), false);
                }
            });
        }
    };
    match masks[0].zip(masks[masks.len() - 1]) {
        Some((first, last)) => code.branch(code.op(And, first, last), wide, one_by_one),
        None => wide(),
    }
}

/// The address of so many bytes of the block's shared memory, aligned for any access.
pub fn shared_memory<'c>(code: &Code<'_, 'c>, name: &str, bytes: i64) -> Value<'c> {
    let ty = code.context.i8_type().array_type(bytes as u32);
    let shared = code.module.add_global(ty, Some(AddressSpace::from(SHARED_MEMORY)), name);
    shared.set_linkage(Linkage::Internal);
    shared.set_initializer(&ty.get_undef());
    shared.set_alignment(16);
    shared.as_pointer_value().into()
}

/// The address of the shared memory whose size the launch gives. A module's kernels share its name.
pub fn dynamic_shared_memory<'c>(code: &Code<'_, 'c>) -> Value<'c> {
    let name = "dynamic_shared";
    let shared = code.module.get_global(name).unwrap_or_else(|| {
        let ty = code.context.i8_type().array_type(0);
        code.module.add_global(ty, Some(AddressSpace::from(SHARED_MEMORY)), name)
    });
    shared.set_alignment(16);
    shared.as_pointer_value().into()
}

pub fn barrier(code: &Code) {
    code.intrinsic("llvm.nvvm.barrier0", &[], &[]);
}

/// Folds an `I64` over a warp, whose threads must all come here, and gives each the result.
pub fn across_warp<'c>(code: &Code<'_, 'c>, op: &str, mut value: Value<'c>) -> Value<'c> {
    let number = |value: i64| code.number(value as i32);
    for distance in (0..WARP.ilog2()).map(|bit| 1 << bit) {
        let [low, high] = [value, code.with(LShr, value, 32)].map(|half| {
            let arguments =
                [number(-1), code.resize(half, Type::I32), number(distance), number(WARP - 1)];
            let other = code.intrinsic("llvm.nvvm.shfl.sync.bfly.i32", &[], &arguments);
            code.convert(ZExt, other.expect("a shuffle has a value"), Type::I64)
        });
        value = code.fold(op, value, code.op(Or, low, code.with(Shl, high, 32)));
    }
    value
}

/// Likewise, over a block.
pub fn across_block<'c>(
    code: &Code<'_, 'c>,
    op: &str,
    value: Value<'c>,
    threads: i64,
) -> Value<'c> {
    let (value, number) = (across_warp(code, op, value), |value: i64| code.number(value as i32));
    let shared = shared_memory(code, "warp_results", threads / WARP * 8);
    let slot = |warp| code.element(shared, Type::I64, warp);
    let thread = special_register(code, "tid");
    code.when(code.compare(EQ, code.with(URem, thread, WARP), number(0)), || {
        code.store(slot(code.with(UDiv, thread, WARP)), value, 8, false);
    });
    barrier(code);
    let results =
        (0..threads / WARP).map(|warp| code.load(slot(number(warp)), value.get_type(), 8, false));
    results.reduce(|a, b| code.fold(op, a, b)).unwrap_or(value)
}
