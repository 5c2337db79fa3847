//! Asks the CPU ahead of time for the rows that are new to its caches.

use indexmap::IndexMap;
use inkwell::IntPredicate::{NE, UGE, ULT};
use inkwell::values::InstructionOpcode::{Add, And};
use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::Type;

use super::cells::{Cells, Frame};
use super::code::{Code, Value};
use super::host::moved;
use crate::ir::{Instance, Offset, Op, add_offsets, along};
use crate::kernel::{Body, Effect, HostNest, Parameter, ScratchStage, Source};
use crate::memory::{CACHE_LINE, is_contiguous};

/// The caches to fill, as `llvm.prefetch` numbers them.
const FIRST_LEVEL: u32 = 3;
const SECOND_LEVEL: u32 = 2;
/// The processor's own prefetcher stops at the end of so many bytes.
const PAGE: i64 = 4096;

const ROWS_AHEAD: i32 = 2;
/// In rows, where only a piece of each is read.
const PIECES_AHEAD: i32 = 4;
/// How far ahead a gradient's tape is asked for, where nothing else is.
const TAPE_BYTES: i64 = 1024;

pub struct Prefetcher<'a, 'c> {
    pub frame: &'a Frame<'a, 'c>,
    pub nest: &'a HostNest,
    pub order: &'a [usize],
}

impl<'c> Prefetcher<'_, 'c> {
    /// Of each plane that is read, only the furthest row is new.
    pub fn ask(&self, cells: &Cells<'_, 'c>, rows: &[Offset]) {
        let Frame { code, body, axis, .. } = *self.frame;
        let mut furthest = IndexMap::<_, Offset>::new();
        for (id, mut at) in body.instances(rows) {
            if let Op::Input(Source::Cell { field, component }) = body.graph[id].op {
                at[axis] = rows[0][axis];
                let row = furthest
                    .entry((field, component, self.order.first().map(|&it| at[it])))
                    .or_insert(at);
                *row = at.max(*row);
            }
        }
        // On two axes a plane is a row, and the loop has just been through all but the last few.
        if let [next, _] = self.order {
            let last =
                furthest.iter().map(|(it, at)| ((it.0, it.1), at[*next])).into_grouping_map().max();
            furthest.retain(|it, at| at[*next] >= last[&(it.0, it.1)] - cells.jammed[*next]);
        }
        for ((field, component, _), at) in furthest {
            let is_taped = self.nest.taped.contains(&field);
            let Some(bytes) = self.nest.prefetch.or(is_taped.then_some(TAPE_BYTES)) else {
                continue;
            };
            // The same cell of the next tile, or one further along the row.
            let storage = self.frame.field(field).0;
            let next_tile =
                self.nest.bricks.last().map(|&(axis, _)| storage.axes[axis].tile_stride);
            let distance = next_tile.unwrap_or(0).max(bytes / storage.element.bytes() as i64);
            let address = cells.address(field, component, at);
            let ahead = code.element(address, storage.element, code.constant(distance, 1));
            ask_for(code, ahead);
        }
    }
}

/// A stage's share of the rows of fields that all stages and the effects read next, from where the
/// stage stands. Most stages only compute, and those that read fields would wait for memory.
pub fn rows_ahead(
    body: &Body,
    nest: &HostNest,
    outer: &[usize],
    stage: &ScratchStage,
) -> Vec<(usize, usize, Offset)> {
    let (Some(&next), Some(_)) = (outer.last(), nest.prefetch) else { return Vec::new() };
    let of_stages =
        nest.stages.iter().map(|it| it.nodes.iter().map(|&id| (id, it.reach[1])).collect());
    let (mut stored, mut furthest) = (FxHashSet::default(), IndexMap::<_, Offset>::new());
    for roots in of_stages.chain([body.roots(&[[0; _]])]) {
        for (id, at) in body.graph.instances_until(&roots, |it| stored.contains(&it.0)) {
            if let Op::Input(Source::Cell { field, component }) = body.graph[id].op {
                let row = furthest.entry((field, component, at[outer[0]])).or_insert(at);
                *row = at.max(*row);
            }
        }
        stored.extend(roots.iter().map(|root: &Instance| root.0));
    }
    let number = nest.stages.iter().position(|it| it == stage).unwrap_or(0);
    let from_stage = |((field, component, _), at): (_, Offset)| {
        let distance = |axis| match outer.contains(&axis) {
            true => at[axis] - stage.reach[1][axis] + i32::from(axis == next),
            false => 0,
        };
        (field, component, std::array::from_fn(distance))
    };
    furthest.into_iter().skip(number).step_by(nest.stages.len()).map(from_stage).collect()
}

/// A row's ends that fill no cache line go through the caches, and all streaming stores behind them
/// would wait for those lines. So it asks for the ends of rows that come later along `next`.
pub fn ask_for_row_ends<'c>(
    frame: &Frame<'_, 'c>,
    [lo, hi]: [Value<'c>; 2],
    position: &[Value<'c>],
    (rows, next): (&[Offset], usize),
) {
    let Frame { code, body, axis, .. } = *frame;
    let ahead = ROWS_AHEAD * (rows.iter().map(|at| at[next]).max().unwrap_or(0) + 1);
    for (&effect, &at) in body.effects.iter().cartesian_product(rows) {
        let Effect::Store { field, component, .. } = effect else { continue };
        for end in [lo, hi].into_iter().filter(|_| !frame.field(field).1) {
            let cells = frame.at(&moved(position, axis, end));
            let address = cells.address(field, component, add_offsets(at, along(next, ahead)));
            let within = code.with(And, code.word(address), CACHE_LINE - 1);
            code.when(code.compare(NE, within, code.like(within, 0)), || ask_for(code, address));
        }
    }
}

/// For a kernel that walks its fields in memory order.
pub fn ask_along_rows(cells: &Cells) {
    for (field, component) in read_by_rows(cells.frame) {
        ask_ahead(cells.frame.code, cells.address(field, component, [0; _]));
    }
}

/// For one that takes a piece of each row, and then goes on along `next`.
pub fn ask_across_rows(cells: &Cells, next: usize) {
    for (field, component) in read_by_rows(cells.frame) {
        ask_for(cells.frame.code, cells.address(field, component, along(next, PIECES_AHEAD)));
    }
}

fn read_by_rows(frame: &Frame) -> Vec<(usize, usize)> {
    let read = frame.body.graph.nodes().filter_map(|(_, node)| match node.op {
        Op::Input(Source::Cell { field, component }) => Some((field, component)),
        _ => None,
    });
    read.filter(|it| is_contiguous(frame.field(it.0).0, frame.axis, frame.lanes)).collect()
}

pub fn ask_ahead<'c>(code: &Code<'_, 'c>, address: Value<'c>) {
    ask_for(code, code.element(address, Type::U8, code.constant(PAGE, 1)));
}

/// Asks for the next `bytes` of the list that [`stencilc_plan::NOTHING_UPCOMING`] describes.
pub fn ask_for_upcoming(frame: &Frame, bytes: i64) {
    let (code, list) = (frame.code, frame.argument(Parameter::Upcoming));
    let word = |position| code.element(list, Type::I64, position);
    let read = |address| code.load(address, code.ty(Type::I64, 1), 8, false);
    let due = read(list);
    let [start, end] = [0, 1].map(|side| read(word(code.with(Add, due, side))));
    code.when(code.compare(ULT, start, end), || {
        for line in (0..bytes).step_by(CACHE_LINE as usize) {
            prefetch(code, code.pointer(code.with(Add, start, line)), SECOND_LEVEL);
        }
        let next = code.with(Add, start, bytes);
        code.store(word(due), next, 8, false);
        code.when(code.compare(UGE, next, end), || {
            code.store(list, code.with(Add, due, 2), 8, false)
        });
    });
}

pub fn ask_for<'c>(code: &Code<'_, 'c>, address: Value<'c>) {
    prefetch(code, address, FIRST_LEVEL);
}

fn prefetch<'c>(code: &Code<'_, 'c>, address: Value<'c>, locality: u32) {
    let [reads, locality, data] = [0, locality, 1].map(|number| code.numbers([number].into_iter()));
    code.intrinsic("llvm.prefetch", &[address.get_type()], &[address, reads, locality, data]);
}
