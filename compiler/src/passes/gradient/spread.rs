//! Adds contributions to scalars, and to cells that do not lie at a fixed offset.

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_plan::{Action, Atom, Binary, Compute, FieldId, Range, Reducer, Result, Slot, Space};

use super::Adjoint;
use super::gather::Near;
use super::linear::Linear;
use super::pull::{Place, Pulled};
use super::writer::{Cells, Line, between, integer, is_empty, plane};
use crate::ir::{NodeId, Placement};

impl Adjoint<'_> {
    /// Writes the statements that add all contributions of some cells. The adjoints of the `replaced` components
    /// lose their values there. Those may be the seeds, unless [`Self::spreads_to`] says that they are written early.
    pub(super) fn settle(
        &mut self,
        cells: &Cells,
        mut pulled: Pulled,
        replaced: &[(FieldId, usize)],
        seeds_are_fields: bool,
    ) -> Result<()> {
        let mut near = Near::new();
        for ((field, component, at), adjoint) in std::mem::take(&mut pulled.near) {
            let space = self.to.field(field).space;
            if self.has_many_planes(cells, (field, component, at)) {
                let frame = self.own_frame(cells.space);
                let places = self.places_of(&frame, field, at);
                self.pull_at(cells.space, (field, component), places, adjoint, true, &mut pulled)?;
            } else if space == cells.space {
                near.insert((field, component, at), adjoint);
            } else if self.fields.contains_key(&field) || at != [0; _] {
                // The field lacks some axes, along which its cells get the sum.
                let total = self.total(cells, &adjoint, space.mask, field);
                let mut selection = self.to.whole(space);
                space.axes().for_each(|axis| selection.ranges[axis] = cells.selection.ranges[axis]);
                let near = [((field, component, at), Linear::of(total))].into();
                self.settle(
                    &Cells { space, selection },
                    Pulled { near, ..Pulled::default() },
                    &[],
                    true,
                )?;
            }
        }
        self.settle_rules(cells, &near)?;
        near.retain(|key, _| self.fields.contains_key(&key.0));
        self.settle_far(cells, pulled.far);
        for (slot, adjoint) in pulled.slots {
            let term = adjoint.value(&mut self.to.ir.graph);
            let total = self.to.reduce(cells, Reducer::RealSum, term, 0);
            self.add_to_slot(self.slots[&slot], total);
        }
        self.gather(cells, near, replaced, seeds_are_fields);
        Ok(())
    }

    /// Whether [`Self::settle`] might change a field's adjoint before it has read all seeds.
    pub(super) fn spreads_to(&self, cells: &Cells, pulled: &Pulled, field: FieldId) -> bool {
        pulled.far.keys().any(|it| it.0 == field)
            || pulled.near.keys().any(|&it| {
                it.2 != [0; _] && self.has_active_rule(it.0)
                    || it.0 == field && self.has_many_planes(cells, it)
            })
    }

    pub(super) fn add_to_slot(&mut self, adjoint: Slot, value: NodeId) {
        let value = self.to.ir.graph.cast(value, self.to.type_of(adjoint));
        let value = self.to.atom(value);
        self.to
            .emit(Action::Set(adjoint, Compute::Binary(Binary::Add, Atom::Slot(adjoint), value)));
    }

    /// The sum along all axes but the `kept`, in the type of a field's adjoint.
    fn total(&mut self, cells: &Cells, adjoint: &Linear, kept: u8, field: FieldId) -> NodeId {
        let (term, ty) =
            (adjoint.value(&mut self.to.ir.graph), self.to.field(field).element.computed());
        let total = if kept == cells.space.mask && kept != 0 {
            let (stored, line) = self.to.stored(cells, term);
            self.to.step(vec![line]);
            stored
        } else {
            self.to.reduce(cells, Reducer::RealSum, term, kept)
        };
        self.to.ir.graph.cast(total, ty)
    }

    /// The values of rules get theirs from the strips of cells that read beyond the grid.
    fn settle_rules(&mut self, cells: &Cells, near: &Near) -> Result<()> {
        let reads =
            near.iter().filter(|it| it.0.2 != [0; _] && self.has_active_rule(it.0.0)).collect_vec();
        let (space, mut rest) = (cells.space, cells.selection.clone());
        for (axis, side) in space.axes().cartesian_product(0..2) {
            let reach =
                reads.iter().map(|it| i64::from(it.0.2[axis]) * [-1, 1][side]).max().unwrap_or(0);
            if reach <= 0 || self.to.is_periodic(space, axis) {
                continue;
            }
            let (Range { lo, hi, .. }, mut selection) = (rest.ranges[axis], rest.clone());
            let cut = integer([reach, self.to.extent(space, axis) - reach][side]);
            let (below, above) =
                (self.to.compute(Binary::Min, hi, cut), self.to.compute(Binary::Max, lo, cut));
            let parts = [between(lo, below), between(above, hi)];
            (selection.ranges[axis], rest.ranges[axis]) = (parts[side], parts[1 - side]);
            if is_empty(&selection) {
                continue;
            }
            let (frame, mut pulled) = (self.own_frame(space), Pulled::default());
            for &(&(field, component, at), adjoint) in &reads {
                let places = self.places_of(&frame, field, at);
                self.pull_at(
                    space,
                    (field, component),
                    places,
                    adjoint.clone(),
                    false,
                    &mut pulled,
                )?;
            }
            self.settle(&Cells { space, selection }, pulled, &[], false)?;
        }
        Ok(())
    }

    fn settle_far(&mut self, cells: &Cells, far: IndexMap<(FieldId, usize, Vec<Place>), Linear>) {
        let mut scattered = IndexMap::<_, Vec<_>>::new();
        for ((field, component, places), adjoint) in far {
            let is_plain = |it: &Place| {
                it.follows.is_some_and(|axis| cells.space.has(axis))
                    || it.is_inside && self.as_atom(it.node).is_some()
            };
            if places.iter().all(is_plain) && places.iter().filter_map(|it| it.follows).all_unique()
            {
                self.add_to_slice(cells, (field, component), &places, &adjoint);
            } else {
                let corner = (
                    places.iter().map(|it| it.node).collect(),
                    adjoint.value(&mut self.to.ir.graph),
                );
                scattered.entry((self.fields[&field], component)).or_default().push(corner);
            }
        }
        for (target, corners) in scattered {
            self.to.scatter(target, Some(Binary::Add), cells, corners);
        }
    }

    /// Each coordinate is a scalar or one of the statement's, so a step can do it.
    fn add_to_slice(
        &mut self,
        cells: &Cells,
        (field, component): (FieldId, usize),
        places: &[Place],
        adjoint: &Linear,
    ) {
        let (space, target) = (self.to.field(field).space, self.fields[&field]);
        let (mut selection, mut matched) = (self.to.whole(space), Vec::new());
        for (axis, place) in space.axes().zip(places) {
            selection.ranges[axis] = match (place.follows, self.as_atom(place.node)) {
                (Some(own), _) => cells.selection.ranges[matched.push_mut((own, axis)).0],
                (_, Some(lo)) => {
                    Range { lo, hi: self.to.compute(Binary::Add, lo, integer(1)), fixed: true }
                }
                _ => plane(0),
            };
        }
        let kept = Space { mask: matched.iter().map(|it| 1 << it.0).sum(), ..cells.space };
        let mut total = self.total(cells, adjoint, kept.mask, field);
        if kept.mask != 0 && (kept.grid != space.grid || matched.iter().any(|it| it.0 != it.1)) {
            matched.sort_unstable();
            let placement = Placement {
                value: total,
                space: kept,
                reader: space.grid,
                placed: Vec::new(),
                matched,
                span: self.to.span,
            };
            let none = self.to.ir.graph.list(&[]);
            total = self.to.placed(placement, none);
        }
        let old = self.to.read(target, component);
        let value = self.to.ir.graph.binary(Binary::Add, old, total);
        self.to.step(vec![Line { field: target, component, selection, value }]);
    }
}
