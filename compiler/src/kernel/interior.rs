//! A body for the cells whose places between cells lie inside the grid, as nearly all do.
//!
//! No such place wraps, meets a boundary rule or fails a check. And its corners lie at fixed distances
//! from the first one, so that one index finds them all.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Binary, Scalar, Type, Unary};

use super::{Body, Effect, Source};
use crate::ir::{Graph, NARROW, Node, NodeId, Op};

/// Up to here an `f32` holds every integer.
const WHOLE_F32: i64 = 1 << 24;

pub struct Interior {
    /// Its `Narrowed` nodes need no test.
    pub body: Body,
    /// All must hold for a cell. Each may be computed only where those before it hold.
    pub conditions: Vec<NodeId>,
    /// Values that need no load, for a loop of their own: the chain from a place to its result is too
    /// long for the processor to overlap vectors.
    pub early: Vec<NodeId>,
}

/// The least and the greatest value.
type Range = [i64; 2];

/// An integer that follows from the ceilings of some places.
#[derive(Clone)]
struct Corner {
    /// Its value for their floors.
    first: NodeId,
    /// For each, the condition that the two are the same, and what is added if they are not.
    steps: Vec<(NodeId, NodeId)>,
}

#[derive(Default)]
struct Builder {
    graph: Graph<Source>,
    ranges: FxHashMap<NodeId, Range>,
    corners: FxHashMap<NodeId, Corner>,
    /// The integers that follow from a place between cells.
    placed: FxHashSet<NodeId>,
    conditions: Vec<NodeId>,
    /// Weights and indices.
    halfway: Vec<NodeId>,
}

/// What a place was before it was rounded to a cell.
pub fn unrounded(graph: &Graph<Source>, rounded: NodeId) -> NodeId {
    match graph[rounded].op {
        Op::Unary(Unary::Floor | Unary::Ceil, real) => real,
        _ => rounded,
    }
}

/// `None` unless the body reads between cells.
pub fn interior(body: &Body) -> Option<Interior> {
    let operations = || body.graph.nodes().map(|it| it.1.op);
    let places = operations().filter_map(|op| match op {
        Op::Narrowed { real, .. } => Some(unrounded(&body.graph, real)),
        _ => None,
    });
    let places: FxHashSet<_> = places.collect();
    if places.is_empty() || !operations().any(|op| matches!(op, Op::Load(..))) {
        return None;
    }
    let (mut builder, mut copies) = (Builder::default(), Vec::<NodeId>::new());
    for (_, &Node { op, ty, .. }) in body.graph.nodes() {
        copies.push(match op {
            Op::Unary(Unary::IsFinite, of) if places.contains(&of) => builder.graph.constant(true),
            Op::Input(Source::Parameter(position))
                if let Some(&(_, usual)) =
                    body.usual_strides.iter().find(|it| it.0 == position) =>
            {
                let stride = builder.graph.exact(op, ty);
                builder.assume(Binary::Equal, stride, usual);
                builder.graph.constant(usual)
            }
            _ => builder.add(op.map(|id| copies[id.index()], |input| input), ty),
        });
    }
    let mut conditions = builder.conditions_by_depth();
    let early = builder.early(&mut conditions);
    let effects = body.effects.iter().map(|effect| effect.map(|id| copies[id.index()]));
    let may_happen = |effect: &Effect| !matches!(*effect, Effect::Check { failed, .. } if builder.truth(failed) == Some(false));
    let effects = effects.filter(may_happen).collect();
    let (parameters, domain) = (body.parameters.clone(), body.domain.clone());
    let body = Body { graph: builder.graph, effects, parameters, domain, ..Body::default() };
    Some(Interior { body, conditions, early })
}

fn differs_by_cell(op: &Op<Source>) -> bool {
    matches!(op, Op::Input(Source::Cell { .. }) | Op::Coordinate(_))
}

impl Builder {
    fn constant(&self, id: NodeId) -> Option<Scalar> {
        if let Op::Constant(value) = self.graph[id].op { Some(value) } else { None }
    }

    fn truth(&self, id: NodeId) -> Option<bool> {
        self.constant(id).map(Scalar::is_true)
    }

    fn range(&self, id: NodeId) -> Option<Range> {
        let integer = self.constant(id).filter(|it| matches!(it.ty, Type::I32 | Type::I64));
        integer.map(|it| [it.as_i64(); 2]).or(self.ranges.get(&id).copied())
    }

    fn assume(&mut self, comparison: Binary, value: NodeId, bound: i64) {
        let bound = self.graph.constant(Scalar::from(bound).cast(self.graph[value].ty));
        self.conditions.push(self.graph.binary(comparison, value, bound));
    }

    /// Adds an operation whose operands are copied already.
    fn add(&mut self, op: Op<Source>, ty: Type) -> NodeId {
        if let Some(simpler) = self.decided(op, ty) {
            return simpler;
        }
        match op {
            Op::Narrowed { real, extent, wraps } => return self.narrowed(real, extent, wraps),
            Op::Load(array, index, last) if self.placed.contains(&index) => {
                return self.load(index, |index| (Op::Load(array, index, last), ty));
            }
            // The distance from a window's first cell.
            Op::Near(Binary::Mod, of, extent) if self.placed.contains(&of) => {
                let first = self.corner(of).first;
                self.assume(Binary::GreaterEqual, first, 0);
                self.assume(Binary::Less, first, extent - 1);
                return of;
            }
            _ => {}
        }
        let id = self.graph.exact(op, ty);
        if matches!(ty, Type::I32 | Type::I64) && op.operands().any(|it| self.placed.contains(&it))
        {
            self.placed.insert(id);
            self.ranges.extend(self.range_of(op).map(|range| (id, range)));
            let corner = self.corner_of(op, ty);
            self.corners.extend(corner.map(|corner| (id, corner)));
        }
        id
    }

    fn narrowed(&mut self, real: NodeId, extent: i64, wraps: bool) -> NodeId {
        let place = unrounded(&self.graph, real);
        let ty = self.graph[place].ty;
        let last = (extent - 1).min(if ty == Type::F32 { WHOLE_F32 } else { NARROW });
        self.assume(Binary::GreaterEqual, place, 0);
        self.assume(Binary::Less, place, last);
        let floor = self.graph.exact(Op::Unary(Unary::Floor, place), ty);
        let [first, id] = [floor, real]
            .map(|real| self.graph.exact(Op::Narrowed { real, extent, wraps }, Type::I32));
        self.placed.insert(id);
        self.ranges.insert(id, [0, last]);
        if id != first {
            let (weight, zero) = (
                self.graph.binary(Binary::Sub, place, floor),
                self.graph.constant(Scalar::zero(ty)),
            );
            let is_whole = self.graph.binary(Binary::Equal, weight, zero);
            self.halfway.push(weight);
            let one = self.graph.constant(Scalar::integer(Type::I32, 1));
            self.corners.insert(id, Corner { first, steps: vec![(is_whole, one)] });
        }
        id
    }

    /// An operand or a constant that is sure to equal the operation.
    fn decided(&mut self, op: Op<Source>, ty: Type) -> Option<NodeId> {
        let constant = match op {
            Op::Select(condition, a, b) => return Some(if self.truth(condition)? { a } else { b }),
            Op::Bounce(value, laps, _) => return (self.range(laps)? == [0; 2]).then_some(value),
            Op::Cast(of) if self.graph[of].ty == ty => return Some(of),
            Op::Cast(of) if self.range(of).is_some() && ty == Type::I32 => {
                match self.graph[of].op {
                    Op::Cast(narrow) if self.graph[narrow].ty == ty => return Some(narrow),
                    _ => self.constant(of)?.cast(ty),
                }
            }
            Op::Cast(of) if ty == Type::I64 => self.constant(of)?.cast(ty),
            Op::Unary(Unary::Not, of) => (!self.truth(of)?).into(),
            Op::Near(op, of, divisor) => {
                self.range(of).filter(|&[least, greatest]| least >= 0 && greatest < divisor)?;
                if op == Binary::Mod {
                    return Some(of);
                }
                Scalar::zero(ty)
            }
            Op::Binary(op @ (Binary::And | Binary::Or), a, b) => {
                let (known, other) = if self.truth(a).is_some() { (a, b) } else { (b, a) };
                return Some(if self.truth(known)? == (op == Binary::Or) { known } else { other });
            }
            Op::Binary(op, a, b) => match (op, self.range(a), self.range(b)) {
                (Binary::Add | Binary::Sub, _, Some([0, 0])) | (Binary::Mul, Some([0, 0]), _) => {
                    return Some(a);
                }
                (Binary::Mul, _, Some([0, 0])) => return Some(b),
                (Binary::Min | Binary::Max, Some(of_a), Some(of_b)) => {
                    let is_less = of_a[1] <= of_b[0];
                    let chosen = if is_less == (op == Binary::Min) { a } else { b };
                    return (is_less || of_b[1] <= of_a[0]).then_some(chosen);
                }
                (Binary::Equal | Binary::NotEqual, ..) => return None,
                (_, Some(a), Some(b)) if op.is_comparison() => {
                    let ends = [0, 1].map(|end| op.apply(a[end].into(), b[1 - end].into()));
                    ends.into_iter().all_equal_value().ok()?
                }
                _ => return None,
            },
            _ => return None,
        };
        Some(self.graph.constant(constant))
    }

    fn range_of(&self, op: Op<Source>) -> Option<Range> {
        let range = match op {
            Op::Cast(of) => self.range(of)?,
            Op::Binary(Binary::Sub, a, b) => {
                let (a, b) = (self.range(a)?, self.range(b)?);
                [a[0].checked_sub(b[1])?, a[1].checked_sub(b[0])?]
            }
            _ => return None,
        };
        range.iter().all(|&end| i32::try_from(end).is_ok()).then_some(range)
    }

    fn corner(&self, id: NodeId) -> Corner {
        self.corners.get(&id).cloned().unwrap_or(Corner { first: id, steps: Vec::new() })
    }

    fn corner_of(&mut self, op: Op<Source>, ty: Type) -> Option<Corner> {
        let mut operands = op.operands().map(|it| self.corner(it).steps);
        let (mut steps, later) = (operands.next()?, operands.concat());
        match op {
            Op::Binary(Binary::Add, ..) => steps.extend(later),
            _ if !later.is_empty() => return None,
            Op::Binary(Binary::Sub, ..) => {}
            Op::Binary(Binary::Mul, _, by) => {
                steps.iter_mut().for_each(|it| it.1 = self.graph.binary(Binary::Mul, it.1, by))
            }
            Op::Cast(_) => steps.iter_mut().for_each(|it| it.1 = self.graph.cast(it.1, ty)),
            _ => return None,
        }
        let first = op.map(|id| self.corner(id).first, |input| input);
        (!steps.is_empty()).then(|| Corner { first: self.graph.exact(first, ty), steps })
    }

    /// Every index is a sum of what is the same for all cells, and then of the one that all corners share.
    fn load(&mut self, index: NodeId, load: impl Fn(NodeId) -> (Op<Source>, Type)) -> NodeId {
        let narrow = if let Op::Cast(narrow) = self.graph[index].op { narrow } else { index };
        let Corner { first, steps } = self.corner(narrow);
        let (shared, fixed) = match self.graph[first].op {
            Op::Binary(Binary::Add, shared, fixed) if self.constant(fixed).is_some() => {
                (shared, fixed)
            }
            _ => (first, self.graph.constant(Scalar::zero(self.graph[first].ty))),
        };
        self.halfway.push(shared);
        let (graph, mut distances) = (&mut self.graph, vec![fixed]);
        for &(_, step) in &steps {
            let both = |&near: &NodeId| [near, graph.binary(Binary::Add, near, step)];
            distances = distances.iter().flat_map(both).collect();
        }
        let at = |distance| {
            let index = graph.binary(Binary::Add, distance, shared);
            let (op, ty) = load(graph.cast(index, Type::I64));
            graph.exact(op, ty)
        };
        let mut values = distances.into_iter().map(at).collect_vec();
        for &(is_whole, _) in steps.iter().rev() {
            values = values.chunks(2).map(|it| graph.select(is_whole, it[0], it[1])).collect();
        }
        values[0]
    }

    /// Conditions wait in memory as integers.
    fn early(&mut self, conditions: &mut [NodeId]) -> Vec<NodeId> {
        let needs_load = self.graph.uses(|op| matches!(op, Op::Load(..) | Op::Element(..)));
        let mut early = self
            .halfway
            .iter()
            .copied()
            .filter(|it| !needs_load[it.index()])
            .unique()
            .collect_vec();
        let varies = self.graph.uses(differs_by_cell);
        for condition in
            conditions.iter_mut().filter(|it| varies[it.index()] && !needs_load[it.index()])
        {
            let [yes, no] = [-1, 0].map(|it| self.graph.constant(Scalar::integer(Type::I32, it)));
            let flag = self.graph.select(*condition, yes, no);
            early.push(flag);
            *condition = self.graph.binary(Binary::Less, flag, no);
        }
        early
    }

    /// Joins the conditions that need the same places to be narrowed, and the same loads to be done.
    fn conditions_by_depth(&mut self) -> Vec<NodeId> {
        let mut depths = Vec::<usize>::new();
        for (_, node) in self.graph.nodes() {
            let deepest = node.op.operands().map(|it| depths[it.index()]).max().unwrap_or(0);
            let is_step = matches!(node.op, Op::Narrowed { .. } | Op::Load(..));
            // What is the same for all cells comes first, and is tested once.
            let varies = differs_by_cell(&node.op);
            depths.push(deepest + usize::from(is_step || varies));
        }
        let groups =
            self.conditions.iter().copied().unique().into_group_map_by(|it| depths[it.index()]);
        let all = |(_, group): (_, Vec<_>)| {
            group.into_iter().reduce(|a, b| self.graph.binary(Binary::And, a, b))
        };
        groups.into_iter().sorted().filter_map(all).collect()
    }
}
