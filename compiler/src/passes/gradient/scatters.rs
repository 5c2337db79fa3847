//! The adjoint of a scatter: its source cells fetch their shares of the target's adjoint.

use itertools::Itertools;
use stencilc_plan::{
    Action, Binary, FieldId, Quantity, Result, Scatter, ScatterId, Selection, Statement, Type,
};

use super::Adjoint;
use super::linear::{Linear, guarded, masked, real};
use super::reach::{nodes, quantity, written_in};
use super::writer::{Cells, Line};
use crate::ir::{NodeId, Op};

/// What the two statements of a scatter share on the way back.
#[derive(Clone)]
pub struct Collected {
    cells: Cells,
    /// As the second statement can read them. Each is by corner, and then by axis or component.
    places: Vec<NodeId>,
    values: Vec<NodeId>,
    /// The fields that hold the adjoints of those values that have one.
    shares: Vec<Option<FieldId>>,
}

impl Adjoint<'_> {
    /// On the way forward. If the statements up to the scatter's second change what its adjoint reads, this stores that.
    pub(super) fn prepare_scatter(
        &mut self,
        id: ScatterId,
        selection: &Selection,
        following: &[Statement],
    ) {
        let Scatter { field, operator, places, values, .. } = self.to.ir.program.scatters[id.0];
        if !self.fields.contains_key(&field) {
            return;
        }
        let cells =
            Cells { space: self.to.ir.program.views[places.0].space, selection: selection.clone() };
        let [mut places, mut values] =
            [places, values].map(|it| self.with_wide_corners(self.to.ir.views[it.0].clone()));
        let shares = values.iter().map(|&it| {
            self.is_active(it)
                .then(|| self.to.new_field(cells.space, self.to.ir.graph[it].ty.computed(), None))
        });
        let shares = shares.collect_vec();
        shares.iter().flatten().for_each(|&it| self.to.note_own(it));
        let between = following.iter().position(|it| it.action == Action::Scatter(id)).unwrap_or(0);
        let changed = written_in(self.to.ir, &following[..between]);
        let (multiplies, mut lines) =
            (matches!(operator, Some(Binary::Mul | Binary::Div)), Vec::new());
        for node in places.iter_mut().chain(values.iter_mut().filter(|_| multiplies)) {
            let mut read =
                nodes(self.to.ir, [*node]).into_iter().filter_map(|it| quantity(self.to.ir, it));
            if read.any(|it| matches!(it, Quantity::Field(_)) && changed.contains(&it)) {
                let field = self.to.new_field(cells.space, self.to.ir.graph[*node].ty, None);
                lines.push(Line {
                    field,
                    component: 0,
                    selection: selection.clone(),
                    value: *node,
                });
                *node = self.to.read(field, 0);
            }
        }
        self.to.name = "keep_places".into();
        self.to.step(lines);
        self.collected.insert(id, Collected { cells, places, values, shares });
    }

    pub(super) fn collect_back(&mut self, id: ScatterId) -> Result<()> {
        let Some(Collected { cells, shares, .. }) = self.collected.get(&id).cloned() else {
            return Ok(());
        };
        let values = self.to.ir.views[self.to.ir.program.scatters[id.0].values.0].clone();
        let (values, shares): (Vec<_>, Vec<_>) = values
            .into_iter()
            .zip(shares)
            .filter_map(|(value, share)| Some((value, self.to.read(share?, 0))))
            .unzip();
        self.cells_back(&cells, values, &shares, true)
    }

    pub(super) fn scatter_back(&mut self, id: ScatterId) {
        let Some(Collected { cells, places, values, shares }) = self.collected.get(&id).cloned()
        else {
            return;
        };
        let Scatter { field, ref components, operator, .. } =
            self.to.ir.program.scatters[id.0].clone();
        let (space, adjoint) = (self.to.field(field).space, self.fields[&field]);
        let corners = places.chunks(space.axes().count()).collect_vec();
        let winners = (operator.is_none() && shares.iter().any(Option::is_some))
            .then(|| self.winners(field, &cells, corners[0]));
        for (position, component) in components.clone().enumerate() {
            let (read, mut lines) = (self.to.read(adjoint, component), Vec::new());
            for (corner, places) in corners.iter().enumerate() {
                let index = corner * components.len() + position;
                let Some(share) = shares[index] else { continue };
                let fetched = self.to.at(read, space, cells.space, places);
                let value = match (operator, winners) {
                    (Some(op @ (Binary::Mul | Binary::Div)), _) => {
                        let slope = self.slope_of_product(
                            (field, component),
                            op,
                            &cells,
                            places,
                            values[index],
                        );
                        guarded(&mut self.to.ir.graph, Binary::Mul, fetched, slope)
                    }
                    (Some(Binary::Sub), _) => {
                        Linear::of(fetched).scaled(-1.0).value(&mut self.to.ir.graph)
                    }
                    (_, Some(wins)) => masked(&mut self.to.ir.graph, (wins, true), fetched),
                    _ => fetched,
                };
                let value = self.to.ir.graph.cast(value, self.to.field(share).element);
                lines.push(Line {
                    field: share,
                    component: 0,
                    selection: cells.selection.clone(),
                    value,
                });
            }
            self.to.step(lines);
            // Only a target with `~` has several corners, and that adds.
            let value = match operator {
                Some(Binary::Add | Binary::Sub) => continue,
                Some(_) => self.to.ir.graph.cast(values[position], self.to.field(adjoint).element),
                None => self.to.zero_of(adjoint),
            };
            self.to.scatter(
                (adjoint, component),
                operator,
                &cells,
                vec![(corners[0].to_vec(), value)],
            );
        }
    }

    /// Where a source cell is the last to write its place.
    fn winners(&mut self, field: FieldId, cells: &Cells, places: &[NodeId]) -> NodeId {
        let mut number = self.to.ir.graph.constant(0_i64);
        for axis in cells.space.axes() {
            let extent = self.to.extent(cells.space, axis);
            let graph = &mut self.to.ir.graph;
            let (before, own) = (
                graph.with(Binary::Mul, number, extent),
                graph.exact(Op::Coordinate(axis), Type::I64),
            );
            number = graph.binary(Binary::Add, before, own);
        }
        let last = self.combined(field, None, cells, places, number);
        self.to.ir.graph.binary(Binary::Equal, last, number)
    }

    /// For each source cell, what a scatter of values leaves at its place in a field of zeros, or of ones for a product.
    fn combined(
        &mut self,
        like: FieldId,
        operator: Option<Binary>,
        cells: &Cells,
        places: &[NodeId],
        value: NodeId,
    ) -> NodeId {
        let (space, ty) = (self.to.field(like).space, self.to.ir.graph[value].ty);
        let (field, start) = (
            self.to.scratch(space, ty),
            real(&mut self.to.ir.graph, ty, f64::from(operator == Some(Binary::Mul))),
        );
        if operator.is_some() {
            self.to.scatter((field, 0), None, cells, vec![(places.to_vec(), start)]);
        }
        self.to.scatter((field, 0), operator, cells, vec![(places.to_vec(), value)]);
        let read = self.to.read(field, 0);
        self.to.at(read, space, cells.space, places)
    }

    /// The derivative of the target's new value by one of the factors or divisors at its place.
    fn slope_of_product(
        &mut self,
        (field, component): (FieldId, usize),
        op: Binary,
        cells: &Cells,
        places: &[NodeId],
        value: NodeId,
    ) -> NodeId {
        let (ty, old) = (self.to.field(field).element.computed(), self.to.read(field, component));
        let old = self.to.at(old, self.to.field(field).space, cells.space, places);
        let graph = &mut self.to.ir.graph;
        let ([old, value], [zero, one]) =
            ([old, value].map(|it| graph.cast(it, ty)), [0.0, 1.0].map(|it| real(graph, ty, it)));
        let is_zero = graph.binary(Binary::Equal, value, zero);
        let (factor, counted) = (graph.select(is_zero, one, value), graph.cast(is_zero, Type::I64));
        let product = self.combined(
            field,
            Some(Binary::Mul),
            cells,
            places,
            if op == Binary::Mul { factor } else { value },
        );
        if op == Binary::Div {
            let graph = &mut self.to.ir.graph;
            let divisor = graph.binary(Binary::Mul, product, value);
            return Linear::of(graph.binary(Binary::Div, old, divisor)).scaled(-1.0).value(graph);
        }
        // The other factors' product is 0 if one of them is.
        let zeros = self.combined(field, Some(Binary::Add), cells, places, counted);
        let graph = &mut self.to.ir.graph;
        let (has_no_other, others) = (
            graph.binary(Binary::Equal, zeros, counted),
            graph.binary(Binary::Div, product, factor),
        );
        let slope = graph.binary(Binary::Mul, old, others);
        masked(graph, (has_no_other, true), slope)
    }
}
