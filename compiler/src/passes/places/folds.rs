//! Brings a place inside its grid, and gives the value outside by the rules that it has met.

use stencilc_plan::{Binary, CellCheck, Fault, MOST_MIRRORS, Result, Rule, Type, Unary};

use super::router::{Gather, Place, Router};
use crate::analysis::places::Position;
use crate::ir::{Crossing, Ir, NodeId, Op, Outside};

pub struct Folded {
    /// By the grid's axes, the cell that the place derives from.
    pub inside: Vec<NodeId>,
    /// The outermost first.
    turns: Vec<Turn>,
}

enum Turn {
    Once(Crossing),
    /// So many times there and back between two mirrors. The crossings are those of each side as the
    /// first, and the place is for messages.
    Laps(NodeId, Box<[Crossing; 2]>, Place),
}

impl Router<'_> {
    pub fn clamped_or_wrapped(&mut self, place: &Place) -> NodeId {
        let (graph, extent) = (&mut self.ir().graph, place.along.extent);
        match place.along.periodic {
            _ if place.is_inside() => place.node,
            true => graph.exact(Op::Near(Binary::Mod, place.node, extent), Type::I64),
            false => {
                let raised = graph.with(Binary::Max, place.node, 0);
                graph.with(Binary::Min, raised, extent - 1)
            }
        }
    }

    /// The value, which stops the run if the place lies outside these bounds while `when` holds.
    pub fn guard(
        &mut self,
        mut value: NodeId,
        place: &Place,
        bounds: [i64; 2],
        when: NodeId,
        check: CellCheck,
    ) -> NodeId {
        let graph = &mut self.ir().graph;
        let tests = [
            (place.range[0] < bounds[0], Binary::GreaterEqual),
            (place.range[1] > bounds[1], Binary::LessEqual),
        ];
        let tests = tests.into_iter().zip(bounds).filter(|test| test.0.0);
        let tests = Vec::from_iter(tests.map(|((_, op), bound)| graph.with(op, place.node, bound)));
        if let Some(mut holds) = tests.into_iter().reduce(|a, b| graph.binary(Binary::And, a, b)) {
            if !matches!(graph[when].op, Op::Constant(_)) {
                let is_excused = graph.exact(Op::Unary(Unary::Not, when), Type::Bool);
                holds = graph.binary(Binary::Or, holds, is_excused);
            }
            value =
                graph.exact(Op::Guard { value, holds, shown: place.shown, check }, graph[value].ty);
        }
        value
    }

    pub fn fold(&mut self, gather: &Gather) -> Folded {
        let rules = self.ir().program.fields[gather.field.0].rules(gather.component).clone();
        let mut coordinates = vec![self.ir().graph.constant(0_i64); rules.len()];
        for place in &gather.places {
            coordinates[place.axis] =
                if place.along.periodic { self.clamped_or_wrapped(place) } else { place.node };
        }
        let (mut outside, mut turns, graph) =
            (Outside::new(coordinates), Vec::new(), &mut self.ir().graph);
        for place in gather.places.iter().rev().filter(|it| !it.along.periodic && !it.is_inside()) {
            let (axis, extent, rules) = (place.axis, place.along.extent, rules[place.axis]);
            let beyond =
                [place.range[0].saturating_neg(), place.range[1].saturating_sub(extent - 1)];
            let farthest = beyond[0].max(beyond[1]);
            if let Some(period) = Rule::period(rules, extent).filter(|&period| farthest > period) {
                let (at, coordinates) = (place.node, outside.coordinates.clone());
                // Places further out stop the run, and must not overflow first.
                let most = extent
                    .saturating_add(period.saturating_mul(if gather.span.is_some() {
                        MOST_MIRRORS / 2
                    } else {
                        i64::MAX
                    }))
                    .min(i64::MAX / 4);
                let at = [(Binary::Max, -most), (Binary::Min, most)]
                    .into_iter()
                    .fold(at, |at, (op, by)| graph.with(op, at, by));
                let (is_low, last) = (graph.with(Binary::Less, at, 0), graph.constant(-1_i64));
                let distances =
                    [graph.binary(Binary::Sub, last, at), graph.with(Binary::Sub, at, extent)];
                let distance = graph.select(is_low, distances[0], distances[1]);
                let distance = graph.with(Binary::Max, distance, 0);
                let laps = graph.exact(Op::Near(Binary::FloorDiv, distance, period), Type::I64);
                let length = graph.with(Binary::Mul, laps, period);
                let [up, down] = [Binary::Add, Binary::Sub].map(|op| graph.binary(op, at, length));
                outside.coordinates[axis] = graph.select(is_low, up, down);
                let sides = [is_low, graph.exact(Op::Unary(Unary::Not, is_low), Type::Bool)];
                let first = [0, 1].map(|side| Crossing {
                    happens: sides[side],
                    axis,
                    side,
                    coordinates: coordinates.clone(),
                });
                turns.push(Turn::Laps(laps, Box::new(first), place.clone()));
            }
            outside.fold(graph, (axis, &place.along), rules, place.leaves());
            let passes = |side: usize| {
                rules[side]
                    .and_then(|it| it.mirrored_cells(extent))
                    .is_some_and(|cells| beyond[side] > cells)
            };
            outside.fold(graph, (axis, &place.along), rules, [passes(1), passes(0)]);
            turns.extend(outside.crossings.drain(..).map(Turn::Once));
        }
        self.folded
            .extend(gather.places.iter().map(|it| (outside.coordinates[it.axis], it.along.extent)));
        Folded { inside: outside.coordinates, turns }
    }

    /// The value at the place, from that of the cell inside.
    pub fn unfold(
        &mut self,
        gather: &Gather,
        folded: &Folded,
        mut value: NodeId,
    ) -> Result<NodeId> {
        let rules = self.ir().program.fields[gather.field.0].rules(gather.component).clone();
        let rule_of = |crossing: &Crossing| {
            rules[crossing.axis][crossing.side].filter(|rule| rule.has_value())
        };
        // Beyond a `constant` side, no earlier rule is looked at.
        let (mut when, mut reached) = (gather.when, Vec::new());
        for turn in &folded.turns {
            reached.push(when);
            if let Turn::Once(crossing) = turn
                && rule_of(crossing) == Some(Rule::Constant)
            {
                let graph = &mut self.ir().graph;
                let stays = graph.exact(Op::Unary(Unary::Not, crossing.happens), Type::Bool);
                when = graph.binary(Binary::And, when, stays);
            }
        }
        for (turn, when) in folded.turns.iter().zip(reached).rev() {
            match turn {
                Turn::Once(crossing) => {
                    let Some(rule) = rule_of(crossing) else { continue };
                    let when = self.ir().graph.binary(Binary::And, when, crossing.happens);
                    let given = self.given(gather, crossing, when)?;
                    value = crossing.undo(&mut self.ir().graph, rule, given, value);
                }
                Turn::Laps(laps, sides, place) => {
                    let laps_at_all = self.ir().graph.with(Binary::Greater, *laps, 0);
                    let (when, mut walls) =
                        (self.ir().graph.binary(Binary::And, when, laps_at_all), Vec::new());
                    for side in sides.iter().filter(|side| rule_of(side).is_some()) {
                        walls.push(self.given(gather, side, when)?);
                    }
                    value = bounce(self.ir(), value, *laps, sides[0].happens, &walls);
                    if let Some((span, period)) =
                        gather.span.zip(Rule::period(rules[place.axis], place.along.extent))
                    {
                        let room = period.saturating_mul(MOST_MIRRORS / 2);
                        let check = CellCheck {
                            span,
                            fault: Fault::Mirrors(gather.field, place.axis as u8),
                        };
                        value = self.guard(
                            value,
                            place,
                            [-room, room.saturating_add(place.along.extent - 1)],
                            gather.when,
                            check,
                        );
                    }
                }
            }
        }
        Ok(value)
    }

    /// The value of a crossing's rule.
    fn given(&mut self, gather: &Gather, crossing: &Crossing, when: NodeId) -> Result<NodeId> {
        let ir = self.ir();
        let (field, expression) = (
            &ir.program.fields[gather.field.0],
            ir.boundaries[gather.field.0][crossing.axis][crossing.side][gather.component],
        );
        let position = Position {
            space: field.space,
            coordinates: crossing.coordinates.clone(),
            offset: None,
            when,
            span: field.span,
        };
        let flat = self.flattener.at(expression, position)?;
        self.route(flat)
    }
}

/// A value after so many laps between two mirrors, of which the odd ones have these doubled values.
fn bounce(
    Ir { graph, .. }: &mut Ir,
    value: NodeId,
    laps: NodeId,
    is_low: NodeId,
    walls: &[NodeId],
) -> NodeId {
    let (element, computed) = (graph[value].ty, graph[value].ty.computed());
    let walls = Vec::from_iter(walls.iter().map(|&it| graph.cast(it, computed)));
    match walls[..] {
        [low, high] => {
            let pair = [graph.select(is_low, low, high), graph.select(is_low, high, low)];
            let pair = graph.list(&pair);
            graph.exact(Op::Bounce(value, laps, pair), element)
        }
        [wall] => {
            let (pair, [pairs, rest]) = (
                graph.list(&[wall; 2]),
                [Binary::FloorDiv, Binary::Mod].map(|op| graph.with(op, laps, 2)),
            );
            let even = graph.exact(Op::Bounce(value, pairs, pair), element);
            let widened = graph.cast(even, computed);
            let odd = graph.binary(Binary::Sub, wall, widened);
            let (is_odd, odd) = (graph.with(Binary::Equal, rest, 1), graph.cast(odd, element));
            graph.select(is_odd, odd, even)
        }
        _ => value,
    }
}
