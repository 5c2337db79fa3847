//! Adds contributions at fixed offsets, as a stencil: each cell fetches what its neighbours have for it.
//!
//! What they have lies in scratch fields, which are 0 around the statement's cells. If it is only a
//! multiple of an adjoint on the whole grid, that serves, and one step does all.

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_plan::{Atom, Binary, Compute, FieldId, Range, Rule, Selection, Type};

use super::Adjoint;
use super::linear::Linear;
use super::walls::source_of;
use super::writer::{Cells, Line, between, integer, plane};
use crate::analysis::bounds::is_whole;
use crate::ir::{Input, NodeId, Offset, Op};

/// Of cells beyond the grid that a read mirrors into it. With more, it is a scatter.
const MOST_PLANES: usize = 64;

type Read = (FieldId, usize, Offset);
pub type Near = IndexMap<Read, Linear>;

/// By selection and component, what is added there.
type Sums = IndexMap<(Selection, FieldId, usize), Linear>;

/// A plane of cells that read beyond the grid, the plane that they get instead, and its sign.
type Mirrored = (i64, i64, f64);

impl Adjoint<'_> {
    pub(super) fn gather(
        &mut self,
        cells: &Cells,
        near: Near,
        replaced: &[(FieldId, usize)],
        seeds_are_fields: bool,
    ) {
        let (own, mut shifted): (Near, Near) = near.into_iter().partition(|it| it.0.2 == [0; _]);
        // Terms that only one read has are better summed before they are stored.
        let counts = shifted.values().flat_map(|it| it.0.keys().copied()).counts();
        for adjoint in shifted.values_mut().filter(|it| it.0.keys().any(|node| counts[node] == 1)) {
            let (weight, node) = adjoint.single(&mut self.to.ir.graph);
            *adjoint = Linear::of(node).scaled(weight);
        }
        let terms = shifted.values().flat_map(|it| it.0.keys().copied()).unique().collect_vec();
        let is_everywhere = is_whole(&self.to.ir.program.grids, cells.space, &cells.selection);
        let is_direct = seeds_are_fields && is_everywhere && self.vanish_outside(cells, &terms);

        let mut sums: Sums = replaced
            .iter()
            .map(|&(field, component)| {
                ((cells.selection.clone(), field, component), Linear::default())
            })
            .collect();
        sums.extend(own.into_iter().map(|((field, component, _), adjoint)| {
            ((cells.selection.clone(), field, component), adjoint)
        }));
        let reached = self.widened(cells, &cells.selection, shifted.keys().map(|it| it.2));
        let mut replaced = replaced;
        if !is_direct {
            let mut lines = self.lines_of(std::mem::take(&mut sums), std::mem::take(&mut replaced));
            let around =
                self.widened(cells, &reached, shifted.keys().map(|it| it.2.map(|shift| -shift)));
            let stored: IndexMap<_, _> = terms
                .into_iter()
                .map(|term| (term, self.store_with_rim(cells, &around, term, &mut lines)))
                .collect();
            self.to.step(lines);
            shifted.values_mut().for_each(|adjoint| *adjoint = adjoint.map(|term| stored[&term]));
        }
        for (&(field, component, at), adjoint) in &shifted {
            let fetched = adjoint.map(|term| self.to.ir.graph.shift(term, at.map(|shift| -shift)));
            sums.entry((reached.clone(), field, component)).or_default().add(&fetched, 1.0);
        }
        for (&read, adjoint) in &shifted {
            self.add_mirrored(cells, &reached, read, adjoint, &mut sums);
        }
        let lines = self.lines_of(sums, replaced);
        self.to.step(lines);
    }

    fn vanish_outside(&self, cells: &Cells, terms: &[NodeId]) -> bool {
        self.to.ir.graph.operations(terms.iter().copied()).into_iter().all(|op| match op {
            Op::Input(Input::Read(field, _)) => {
                self.to.is_own(field) && self.to.field(field).space == cells.space
            }
            Op::Input(Input::Slot(_))
            | Op::Constant(_)
            | Op::Unary(..)
            | Op::Binary(..)
            | Op::Fma(..)
            | Op::Select(..)
            | Op::Cast(_) => true,
            _ => false,
        })
    }

    /// The first line of a `replaced` component replaces it, and all others add.
    fn lines_of(&mut self, sums: Sums, replaced: &[(FieldId, usize)]) -> Vec<Line> {
        let mut replaced: rustc_hash::FxHashSet<_> = replaced.iter().copied().collect();
        let line =
            |((selection, field, component), mut sum): ((Selection, FieldId, usize), Linear)| {
                let (target, adds) = (self.fields[&field], !replaced.remove(&(field, component)));
                if adds {
                    let so_far = self.to.ir.graph.exact(
                        Op::Input(Input::Pending(target, component)),
                        self.to.field(target).element,
                    );
                    sum.0.shift_insert(0, so_far, 1.0);
                }
                let value = if sum.0.is_empty() {
                    self.to.zero_of(target)
                } else {
                    sum.value(&mut self.to.ir.graph)
                };
                Line { field: target, component, selection, value }
            };
        sums.into_iter().map(line).collect()
    }

    /// The cells that lie at these offsets from selected ones, or some more.
    fn widened(
        &mut self,
        cells: &Cells,
        selection: &Selection,
        offsets: impl Iterator<Item = Offset> + Clone,
    ) -> Selection {
        let mut wide = selection.clone();
        for axis in cells.space.axes().filter(|&axis| offsets.clone().any(|at| at[axis] != 0)) {
            let (extent, Range { lo, hi, .. }) =
                (integer(self.to.extent(cells.space, axis)), selection.ranges[axis]);
            let (least, greatest) = offsets
                .clone()
                .map(|at| i64::from(at[axis]))
                .chain([0])
                .minmax()
                .into_option()
                .unwrap_or_default();
            let [lo, hi] = [(lo, least), (hi, greatest)].map(|(end, shift)| {
                let moved = self.to.compute(Binary::Add, end, integer(shift));
                self.clipped(moved, extent)
            });
            wide.ranges[axis] = if self.to.is_periodic(cells.space, axis) {
                between(integer(0), extent)
            } else {
                between(lo, hi)
            };
        }
        wide
    }

    pub(super) fn clipped(&mut self, bound: Atom, extent: Atom) -> Atom {
        let bound = self.to.compute(Binary::Max, bound, integer(0));
        self.to.compute(Binary::Min, bound, extent)
    }

    /// Stores a term on the cells, and 0 on the others `around` them.
    fn store_with_rim(
        &mut self,
        cells: &Cells,
        around: &Selection,
        term: NodeId,
        lines: &mut Vec<Line>,
    ) -> NodeId {
        let (stored, line) = self.to.stored(cells, term);
        let (field, value) = (line.field, self.to.zero_of(line.field));
        for axis in
            cells.space.axes().filter(|&axis| around.ranges[axis] != cells.selection.ranges[axis])
        {
            let (outer, inner) = (around.ranges[axis], cells.selection.ranges[axis]);
            let [lo, hi] = [inner.lo, inner.hi]
                .map(|end| self.clipped(end, integer(self.to.extent(cells.space, axis))));
            for range in [between(outer.lo, lo), between(hi, outer.hi)] {
                let mut selection = around.clone();
                selection.ranges[axis] = range;
                lines.push(Line { field, component: 0, selection, value });
            }
        }
        lines.push(line);
        stored
    }

    /// The planes of an axis from which a read may leave the grid, unless it gets no cell there.
    fn leaving(
        &self,
        cells: &Cells,
        (field, component, at): Read,
        axis: usize,
    ) -> std::ops::Range<i64> {
        let (shift, extent) = (i64::from(at[axis]), self.to.extent(cells.space, axis));
        let rule = self.to.field(field).rules(component)[axis][usize::from(shift > 0)];
        if rule.is_none_or(|rule| rule == Rule::Constant) {
            return 0..0;
        }
        let Range { lo, hi, .. } = cells.selection.ranges[axis];
        let (lo, hi) = (lo.known().unwrap_or(0), hi.known().unwrap_or(extent));
        if shift < 0 { lo..hi.min(-shift) } else { lo.max(extent - shift)..hi }
    }

    pub(super) fn has_many_planes(&self, cells: &Cells, read: Read) -> bool {
        let axes = self.to.field(read.0).space.axes();
        axes.map(|axis| self.leaving(cells, read, axis).count() + 1).fold(1, usize::saturating_mul)
            > MOST_PLANES
    }

    /// For each combination of planes that mirror, and of axes along which the read stays inside.
    fn add_mirrored(
        &mut self,
        cells: &Cells,
        reached: &Selection,
        read @ (field, component, at): Read,
        adjoint: &Linear,
        sums: &mut Sums,
    ) {
        let choices = cells.space.axes().map(|axis| {
            let (rules, extent) =
                (self.to.field(field).rules(component)[axis], self.to.extent(cells.space, axis));
            let mirrored = self.leaving(cells, read, axis).filter_map(|cell| {
                source_of(rules, extent, cell + i64::from(at[axis]))
                    .map(|(source, sign)| (cell, source, sign))
            });
            [None]
                .into_iter()
                .chain(mirrored.map(Some))
                .map(|it| (axis, it))
                .collect::<Vec<(usize, Option<Mirrored>)>>()
        });
        for choice in choices.collect_vec().into_iter().multi_cartesian_product().skip(1) {
            let (mut selection, mut back, mut weight) =
                (reached.clone(), at.map(|shift| -shift), 1.0);
            for (axis, (cell, source, sign)) in
                choice.into_iter().filter_map(|(axis, it)| Some((axis, it?)))
            {
                (back[axis], weight) = ((cell - source) as i32, weight * sign);
                selection.ranges[axis] =
                    self.plane_if_selected(cells.selection.ranges[axis], cell, source);
            }
            let fetched = adjoint.map(|term| self.to.ir.graph.shift(term, back));
            sums.entry((selection, field, component)).or_default().add(&fetched, weight);
        }
    }

    /// The plane `source`, or none if the range lacks `cell`.
    fn plane_if_selected(&mut self, Range { lo, hi, .. }: Range, cell: i64, source: i64) -> Range {
        if lo.known().and(hi.known()).is_some() {
            return plane(source);
        }
        let (above, below) = (
            self.to.compute(Binary::LessEqual, lo, integer(cell)),
            self.to.compute(Binary::Greater, hi, integer(cell)),
        );
        let is_selected = self.to.compute(Binary::And, above, below);
        let count = self.to.computed(Type::I64, Compute::Cast(is_selected));
        between(integer(source), self.to.compute(Binary::Add, integer(source), count))
    }
}
