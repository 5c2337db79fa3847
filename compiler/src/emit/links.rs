//! Serves the cells beside walls and inside obstacles, before and after the loops over a stretch of their row.

use inkwell::IntPredicate::{EQ, NE, ULE};
use inkwell::values::InstructionOpcode::{Add, And, LShr, Or, Shl, Sub, Xor};
use itertools::Itertools;
use stencilc_plan::Type;

use super::cells::{Cells, Frame};
use super::code::Value;
use super::host::moved;
use super::prefetch::ask_for;
use crate::ir::Op;
use crate::kernel::links::WallLink;
use crate::memory::is_contiguous;

/// In cells. Their values stay in the nearest cache until the links have been served.
const STRETCH: i64 = 64;
/// The lanes of conditions that read nothing but bytes.
const BYTE_LANES: u32 = 32;
/// Of narrower vectors, only whole ones are faster than their cells one by one.
const MASKED_LANES: u32 = 8;
const FEW_CELLS: i64 = 2;

/// For the lanes of a mask, or for all.
type Task = for<'c> fn(Cells<'_, 'c>, &WallLink, Option<Value<'c>>);

impl<'c> Frame<'_, 'c> {
    /// `work` emits the loops over some of the row.
    pub fn with_links(
        &self,
        [lo, hi]: [Value<'c>; 2],
        row: &[Value<'c>],
        work: impl FnOnce([Value<'c>; 2]),
    ) {
        let Frame { code, axis, body, .. } = *self;
        let links = &body.walls.links;
        if links.is_empty() {
            return work([lo, hi]);
        }
        let (lanes, serves) = (self.condition_lanes(), !body.effects.is_empty());
        let wide = Frame { lanes, ..self.scalar() };
        let mut stored = links.iter().flat_map(|it| it.kept.iter().chain([&it.target]));
        let are_consecutive = stored.all(|it| is_contiguous(self.field(it.0).0, axis, self.lanes));
        let served_lanes = if are_consecutive { self.lanes } else { 1 };
        let serving = |is_result| {
            let links = links.iter().filter(move |it| serves && it.is_result == is_result);
            links.map(|link| (link, serve as Task))
        };
        let keeping = links.iter().filter(|it| !it.kept.is_empty()).map(|it| (it, keep as Task));
        let (before, after) =
            (serving(false).collect_vec(), serving(true).chain(keeping).collect_vec());
        // For each vector of conditions, a bit for each cell that has any link.
        let words = code.buffer(STRETCH * 8);
        let first = code.variable(code.with(And, lo, -i64::from(lanes.max(self.lanes))));
        code.advance(first, hi, code.like(lo, STRETCH), |start| {
            let end = code.fold("smin", hi, code.with(Add, start, STRETCH));
            let each_vector = |work: &dyn Fn(Cells<'_, 'c>, Value<'c>)| {
                code.advance(code.variable(start), end, code.like(lo, lanes.into()), |first| {
                    let word = code.element(words, Type::I64, code.op(Sub, first, start));
                    work(wide.at(&moved(row, axis, first)), word)
                })
            };
            let carry_out = |tasks| {
                each_vector(&|cells, word| {
                    cells.carry_out(
                        tasks,
                        code.load(word, code.ty(Type::I64, 1), 8, false),
                        served_lanes,
                    )
                })
            };
            each_vector(&|mut cells, word| {
                let holds = links.iter().map(|it| cells.value(it.condition, [0; _]));
                let any = holds.fold(code.constant(false, lanes), |any, it| code.op(Or, any, it));
                code.store(word, code.op(And, code.bits(any), cells.inside_bits()), 8, false);
            });
            carry_out(&before);
            work([code.fold("smax", lo, start), end]);
            carry_out(&after);
        });
    }

    /// A mask of bytes takes many more lanes than the values do.
    fn condition_lanes(&self) -> u32 {
        let graph = &self.body.graph;
        let conditions = self.body.walls.links.iter().map(|it| it.condition).collect_vec();
        let is_narrow = graph.instances(&conditions).iter().all(|&(id, _)| match graph[id].op {
            Op::Input(_) => graph[id].ty.bytes() == 1,
            op => !graph[id].ty.is_real() && !matches!(op, Op::Random(_)),
        });
        if is_narrow { BYTE_LANES } else { self.lanes }
    }
}

impl<'c> Cells<'_, 'c> {
    fn inside_bits(&self) -> Value<'c> {
        let Frame { code, axis, lanes, .. } = *self.frame;
        let [before, until] = self.frame.bounds[axis].map(|end| {
            let distance = code.op(Sub, end, self.position[axis]);
            let lane = code.clamp(distance, code.like(end, 0), code.like(end, lanes.into()));
            code.op(Shl, code.like(end, 1), lane)
        });
        code.op(Sub, until, before)
    }

    /// For the lanes that have a bit. A row mostly meets a wall in a cell or two, whose links the
    /// processor foresees. Where there are many, each link finds its own cells, in vectors of so many lanes.
    fn carry_out(mut self, tasks: &[(&WallLink, Task)], bits: Value<'c>, lanes: u32) {
        let (&Frame { code, axis, .. }, scalar) = (self.frame, self.frame.scalar());
        let position = self.position.clone();
        let (vectors, at) = (Frame { lanes, ..scalar.clone() }, |lane| {
            moved(&position, axis, code.op(Add, position[axis], lane))
        });
        let cell = |lane| scalar.at(&at(lane));
        let by_cell = |lane| {
            for &(link, task) in tasks {
                code.when(cell(lane).value(link.condition, [0; _]), || {
                    task(cell(lane), link, None)
                });
            }
        };
        let by_link = || {
            for &(link, task) in tasks {
                let own = code.op(And, code.bits(self.value(link.condition, [0; _])), bits);
                let left = code.variable(own);
                code.repeat_while(
                    || code.compare(NE, code.get(left), code.like(own, 0)),
                    || {
                        let (bits, all) = (code.get(left), code.like(own, (1 << lanes) - 1));
                        let lane = code.first_bit(bits);
                        let first = code.with(And, lane, -i64::from(lanes));
                        let group = code.op(And, code.op(LShr, bits, first), all);
                        let together = |mask| {
                            task(vectors.at(&at(first)), link, mask);
                            code.set(left, code.op(Xor, bits, code.op(Shl, group, first)));
                        };
                        if code.isa.has_masks && lanes >= MASKED_LANES {
                            return together(Some(code.mask(group, lanes)));
                        }
                        code.branch(
                            code.compare(EQ, group, all),
                            || together(None),
                            || {
                                task(cell(lane), link, None);
                                code.set(left, code.op(And, bits, code.with(Sub, bits, 1)));
                            },
                        );
                    },
                );
            }
        };
        let count = code.apply("llvm.ctpop", &[bits]);
        let are_few = code.compare(ULE, count, code.like(count, FEW_CELLS));
        code.branch(are_few, || code.each_bit(bits, by_cell), by_link);
    }
}

fn serve<'c>(mut cell: Cells<'_, 'c>, link: &WallLink, mask: Option<Value<'c>>) {
    let ((field, component), ty) = (link.target, cell.frame.body.graph[link.value].ty);
    let value = cell.value(link.value, [0; _]);
    cell.frame.code.store_lanes(cell.address(field, component, link.at), value, ty, mask);
}

fn keep<'c>(cell: Cells<'_, 'c>, link: &WallLink, mask: Option<Value<'c>>) {
    let Frame { code, body, .. } = *cell.frame;
    for &(aside, component) in &link.kept {
        let (storage, ..) = cell.frame.field(aside);
        let source = body.walls.source_of(aside);
        let value = cell.load(source, component, &cell.position, [0; _]);
        let address = cell.address(aside, component, [0; _]);
        code.store_lanes(address, value, storage.element, mask);
        // The wall likely goes on in the next rows.
        let row = storage.axes.iter().map(|map| map.step()).filter(|&step| step > 1).min();
        let ahead = code.constant(2 * row.unwrap_or(0), 1);
        ask_for(code, code.element(address, storage.element, ahead));
        if body.effects.is_empty() {
            let source = cell.address(source, component, [0; _]);
            ask_for(code, code.element(source, storage.element, ahead));
        }
    }
}
