//! Boundary rules, transposed: which cell, and which rule's value, a read beyond the grid stands for.

use itertools::Itertools;
use stencilc_plan::{Binary, FieldId, Result, Rule, Space, Type};

use super::Adjoint;
use super::linear::{Linear, masked, real};
use super::pull::{Frame, Place, Pulled};
use crate::ir::{Graph, Input, NodeId, Placement};

type Sides = [Option<Rule>; 2];

/// The cell that a known coordinate reads and the sign that it has there, unless it ends at a constant.
pub fn source_of(rules: Sides, extent: i64, mut at: i64) -> Option<(i64, f64)> {
    let mut sign = 1.0;
    while !(0..extent).contains(&at) {
        let side = usize::from(at >= 0);
        let rule = rules[side].filter(|&rule| rule != Rule::Constant)?;
        sign *= sign_of(rule);
        at = rule.mirror(side, extent).map_or([0, extent - 1][side], |sum| sum - at);
    }
    Some((at, sign))
}

fn sign_of(rule: Rule) -> f64 {
    if rule.is_odd() { -1.0 } else { 1.0 }
}

/// A read on its way into the grid along one axis.
struct Bouncing {
    at: NodeId,
    adjoint: NodeId,
    /// What goes to the value of a side's rule: the side, where that is met and at which coordinate, and how much.
    values: Vec<(usize, NodeId, NodeId, NodeId)>,
}

impl Bouncing {
    /// Between two mirrors, takes off whole round trips.
    fn skip_periods(
        &mut self,
        graph: &mut Graph<Input>,
        rules: [Rule; 2],
        extent: i64,
    ) -> Option<()> {
        let sums = [rules[0].mirror(0, extent)?, rules[1].mirror(1, extent)?];
        let (period, ty) = (sums[1] - sums[0], graph[self.adjoint].ty);
        for side in 0..2 {
            // How far the first mirror image lies beyond the other side.
            let (turned, outward) =
                (graph.with(Binary::Mul, self.at, [-1, 1][side]), [-1, 1][side]);
            let excess = graph.with(Binary::Add, turned, [sums[0] - extent, -sums[1] - 1][side]);
            let trips = graph.with(Binary::FloorDiv, excess, period);
            let trips = graph.with(Binary::Add, trips, 1);
            let trips = graph.with(Binary::Max, trips, 0);
            let (is_met, parity) =
                (graph.with(Binary::Greater, trips, 0), graph.with(Binary::Mod, trips, 2));
            let flips = rules[0].is_odd() != rules[1].is_odd();
            let count = graph.cast(if flips { parity } else { trips }, ty);
            let share = graph.binary(Binary::Mul, self.adjoint, count);
            let second = Linear::of(share).scaled(sign_of(rules[side])).value(graph);
            let met =
                [(side, share), (1 - side, second)].into_iter().filter(|it| rules[it.0].is_odd());
            self.values.extend(met.map(|(side, share)| (side, is_met, self.at, share)));
            if flips {
                let (is_odd, negated) = (
                    graph.with(Binary::Equal, parity, 1),
                    Linear::of(self.adjoint).scaled(-1.0).value(graph),
                );
                self.adjoint = graph.select(is_odd, negated, self.adjoint);
            }
            let distance = graph.with(Binary::Mul, trips, outward * period);
            self.at = graph.binary(Binary::Sub, self.at, distance);
        }
        Some(())
    }

    fn meet(&mut self, graph: &mut Graph<Input>, rule: Rule, side: usize, extent: i64) {
        let is_met = if side == 0 {
            graph.with(Binary::Less, self.at, 0)
        } else {
            graph.with(Binary::GreaterEqual, self.at, extent)
        };
        if rule.has_value() {
            self.values.push((side, is_met, self.at, self.adjoint));
            let beyond = match rule {
                Rule::Constant => real(graph, graph[self.adjoint].ty, 0.0),
                _ => Linear::of(self.adjoint).scaled(-1.0).value(graph),
            };
            self.adjoint = graph.select(is_met, beyond, self.adjoint);
        }
        let image = match rule.mirror(side, extent) {
            Some(sum) => {
                let sum = graph.constant(sum);
                graph.binary(Binary::Sub, sum, self.at)
            }
            None => graph.constant([0, extent - 1][side]),
        };
        self.at = graph.select(is_met, image, self.at);
    }
}

impl Adjoint<'_> {
    /// Takes an adjoint to the values of the rules that a read at these places meets, and if wanted to its cell.
    pub(super) fn pull_at(
        &mut self,
        reader: Space,
        (field, component): (FieldId, usize),
        mut places: Vec<Place>,
        mut adjoint: Linear,
        wants_cell: bool,
        pulled: &mut Pulled,
    ) -> Result<()> {
        let space = self.to.field(field).space;
        // The last axis is padded last, and so undone first.
        for (position, axis) in space.axes().enumerate().collect_vec().into_iter().rev() {
            let (rules, extent) =
                (self.to.field(field).rules(component)[axis], self.to.extent(space, axis));
            if places[position].is_inside || self.to.is_periodic(space, axis) {
                continue;
            }
            self.to.spend()?;
            let graph = &mut self.to.ir.graph;
            let mut read = Bouncing {
                at: places[position].node,
                adjoint: adjoint.value(graph),
                values: Vec::new(),
            };
            if let [Some(low), Some(high)] = rules {
                read.skip_periods(graph, [low, high], extent);
            }
            // A lone mirror may throw a read beyond the other side, so it comes first.
            let sides = (0..2).filter_map(|side| Some((side, rules[side]?)));
            for (side, rule) in sides.sorted_by_key(|it| it.1.mirror(it.0, extent).is_none()) {
                read.meet(graph, rule, side, extent);
            }
            for (side, is_met, at, share) in read.values {
                places[position] = Place { node: at, follows: None, is_inside: false };
                let value = self.to.ir.boundaries[field.0][axis][side][component];
                self.pull_rule(reader, (space, value), &places, (is_met, share), pulled)?;
            }
            (places[position], adjoint) =
                (Place { node: read.at, follows: None, is_inside: true }, Linear::of(read.adjoint));
        }
        if wants_cell && self.fields.contains_key(&field) {
            pulled.far.entry((field, component, places)).or_default().add(&adjoint, 1.0);
        }
        Ok(())
    }

    fn pull_rule(
        &mut self,
        reader: Space,
        (space, value): (Space, NodeId),
        at: &[Place],
        (is_met, share): (NodeId, NodeId),
        pulled: &mut Pulled,
    ) -> Result<()> {
        if !self.is_active(value) {
            return Ok(());
        }
        let own = self.own_frame(reader);
        let (graph, mut places) =
            (&mut self.to.ir.graph, vec![None; self.to.ir.program.grids[space.grid.0].axes.len()]);
        // Where the rule is not met, its fields are read where that is safe.
        for (axis, place) in space.axes().zip(at) {
            let zero = graph.constant(stencilc_plan::Scalar::zero(Type::I64));
            places[axis] = Some(Place {
                node: if place.is_inside {
                    place.node
                } else {
                    graph.select(is_met, place.node, zero)
                },
                ..*place
            });
        }
        let (list, adjoint) = (
            graph.list(&places.iter().flatten().map(|it| it.node).collect_vec()),
            masked(graph, (is_met, true), share),
        );
        let placed = space.axes().map(|axis| (axis, false)).collect();
        let placement = Placement {
            value,
            space,
            reader: reader.grid,
            placed,
            matched: Vec::new(),
            span: self.to.span,
        };
        let frame = Frame { space: reader, places, outer: Some((&own, placement, list, [0; _])) };
        self.pull_in(&frame, vec![(value, Linear::of(adjoint))], pulled)
    }
}
