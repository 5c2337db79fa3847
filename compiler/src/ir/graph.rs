//! Per-cell arithmetic as a hash-consed graph.
//!
//! Invariant: a node's operands come before it, and equal nodes are one node. Axes are positions
//! in the grid of whatever uses the node.

use std::hash::{Hash, Hasher};
use std::ops::Index;

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};
use stencilc_plan::{Binary, CellCheck, MAX_AXES, Scalar, SourceSpan, Type, Unary};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

pub type Offset = [i32; MAX_AXES];

/// A node that is no shift, at some distance from the cell being computed.
pub type Instance = (NodeId, Offset);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Node<I> {
    pub op: Op<I>,
    /// Only inputs, constants, elements, casts and selects are `U8`, `F16` or `BF16`, which compute as wider types.
    pub ty: Type,
    pub rounding: Rounding,
}

/// What the simplifier may change. Nothing else looks at it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Rounding {
    /// Nothing: a plain real, no real at all, or simplified already.
    Exact,
    /// Typed real arithmetic. An operand that is a sum is computed by itself.
    Reassociable,
    /// Like `Reassociable`, but the terms of the left operand may join those around it, as `a + b`
    /// does in `a + b + c` and not in `(a + b) + c`.
    Chained,
}

/// Operands have the types that `stencilc_plan::Unary` and `Binary` ask for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Op<I> {
    Constant(Scalar),
    Input(I),
    /// The global coordinate, which wraps on a periodic axis. An `I64`.
    Coordinate(usize),
    /// The coordinate within the rank's block. An `I64`.
    Local(usize),
    /// The operand's value at another cell.
    Shift(NodeId, Offset),
    Unary(Unary, NodeId),
    Binary(Binary, NodeId, NodeId),
    Fma(NodeId, NodeId, NodeId),
    /// Condition, then, else. If the condition is a bare run scalar, an `InRange` that only the
    /// other branch uses does not fail; `and` and `or` after a run scalar are written this way.
    Select(NodeId, NodeId, NodeId),
    /// To the node's type, which may be the operand's: that is how a plain real becomes typed.
    Cast(NodeId),
    /// An `I64` index, which stops the run unless it is in `0..len`.
    InRange {
        index: NodeId,
        len: i64,
        span: SourceSpan,
    },
    /// An array's element, by a flat `I64` index that is made of `InRange` nodes.
    Element(I, NodeId),
    /// `random(seed)` of an `I64` seed, by the cell's wrapped coordinates in the whole grid (0 for
    /// axes that the space lacks).
    Random(NodeId),
    /// The value, which stops the run unless the condition holds. The `I64` is for the message.
    Guard {
        value: NodeId,
        holds: NodeId,
        shown: NodeId,
        check: CellCheck,
    },
    /// The value of a placement at the `I64` coordinates of a list, one for each axis that it places.
    /// The `places` pass leaves none.
    Placed(PlacementId, NodeId),
    /// A list: its first item and the rest. It is no value, and its type means nothing.
    Cons(NodeId, NodeId),
    Nil,

    // Only the `places` pass makes the rest.
    /// A component of a field, by a list: the condition under which it counts, and a global coordinate
    /// for each axis of the field, which may lie outside the grid. Without a span it is a mere shift.
    /// No such node outlasts the pass.
    Gather(I, NodeId, Option<SourceSpan>),
    /// The `I64` index in a field's storage of a component at the local coordinates of a list. With
    /// a second operand, its address on the block of that rank.
    Index(I, NodeId, Option<NodeId>),
    /// An element of a field's allocation or a window, by an index, which is right for every cell
    /// that counts. The greatest index of a field is known only in a kernel's body.
    Load(I, NodeId, Option<NodeId>),
    /// `Mod` or `FloorDiv` of an integer by a positive constant `n`, which is fastest in `-n..2n`.
    Near(Binary, NodeId, i64),
    /// A whole real as an `I32` place on an axis. Beyond [`NARROW`] it wraps, or else is clamped.
    Narrowed {
        real: NodeId,
        extent: i64,
        wraps: bool,
    },
    /// `a - (b - value)`, so many times over, for a value, a count and the list of `a` and `b`.
    Bounce(NodeId, NodeId, NodeId),
    /// `random` by a seed and a cell's index.
    Philox(NodeId, NodeId),
}

/// It leaves room to add shifts and extents in 32 bits.
pub const NARROW: i64 = 1 << 29;

/// A position in `Ir::placements`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct PlacementId(pub usize);

impl<I> Op<I> {
    pub fn operands(&self) -> impl Iterator<Item = NodeId> + use<I> {
        let operands = match *self {
            Op::Constant(_) | Op::Input(_) | Op::Coordinate(_) | Op::Local(_) | Op::Nil => {
                [None; 3]
            }
            Op::Placed(_, a)
            | Op::Gather(_, a, _)
            | Op::Near(_, a, _)
            | Op::Narrowed { real: a, .. } => [Some(a), None, None],
            Op::Index(_, a, b) | Op::Load(_, a, b) => [Some(a), b, None],
            Op::Cons(a, b) | Op::Philox(a, b) => [Some(a), Some(b), None],
            Op::Guard { value: a, holds: b, shown: c, .. } | Op::Bounce(a, b, c) => {
                [Some(a), Some(b), Some(c)]
            }
            Op::Shift(a, _) | Op::Unary(_, a) | Op::Cast(a) | Op::Random(a) => {
                [Some(a), None, None]
            }
            Op::InRange { index, .. } | Op::Element(_, index) => [Some(index), None, None],
            Op::Binary(_, a, b) => [Some(a), Some(b), None],
            Op::Fma(a, b, c) | Op::Select(a, b, c) => [Some(a), Some(b), Some(c)],
        };
        operands.into_iter().flatten()
    }

    /// The same operation on other operands and inputs.
    pub fn map<J>(
        self,
        mut operand: impl FnMut(NodeId) -> NodeId,
        input: impl FnOnce(I) -> J,
    ) -> Op<J> {
        match self {
            Op::Constant(value) => Op::Constant(value),
            Op::Input(i) => Op::Input(input(i)),
            Op::Coordinate(axis) => Op::Coordinate(axis),
            Op::Local(axis) => Op::Local(axis),
            Op::Shift(a, by) => Op::Shift(operand(a), by),
            Op::Unary(op, a) => Op::Unary(op, operand(a)),
            Op::Binary(op, a, b) => Op::Binary(op, operand(a), operand(b)),
            Op::Fma(a, b, c) => Op::Fma(operand(a), operand(b), operand(c)),
            Op::Select(a, b, c) => Op::Select(operand(a), operand(b), operand(c)),
            Op::Cast(a) => Op::Cast(operand(a)),
            Op::InRange { index, len, span } => Op::InRange { index: operand(index), len, span },
            Op::Element(i, index) => Op::Element(input(i), operand(index)),
            Op::Random(seed) => Op::Random(operand(seed)),
            Op::Guard { value, holds, shown, check } => Op::Guard {
                value: operand(value),
                holds: operand(holds),
                shown: operand(shown),
                check,
            },
            Op::Placed(id, places) => Op::Placed(id, operand(places)),
            Op::Cons(a, b) => Op::Cons(operand(a), operand(b)),
            Op::Nil => Op::Nil,
            Op::Gather(i, at, span) => Op::Gather(input(i), operand(at), span),
            Op::Index(i, at, rank) => Op::Index(input(i), operand(at), rank.map(operand)),
            Op::Load(i, index, last) => Op::Load(input(i), operand(index), last.map(operand)),
            Op::Near(op, a, n) => Op::Near(op, operand(a), n),
            Op::Narrowed { real, extent, wraps } => {
                Op::Narrowed { real: operand(real), extent, wraps }
            }
            Op::Bounce(a, b, c) => Op::Bounce(operand(a), operand(b), operand(c)),
            Op::Philox(a, b) => Op::Philox(operand(a), operand(b)),
        }
    }

    /// Roughly, in additions.
    pub fn work(&self) -> usize {
        match self {
            Op::Constant(_) | Op::Input(_) | Op::Shift(..) => 0,
            Op::Unary(Unary::Call(_), _)
            | Op::Binary(Binary::Call(_) | Binary::Pow, ..)
            | Op::Random(_) => 30,
            Op::Unary(Unary::Sqrt, _) | Op::Binary(Binary::Div, ..) => 8,
            _ => 1,
        }
    }

    /// Whether it may stop the run by itself.
    pub fn is_check(&self) -> bool {
        matches!(self, Op::InRange { .. } | Op::Guard { .. })
    }
}

#[derive(Clone, Debug)]
pub struct Graph<I> {
    nodes: IndexSet<Node<I>, FxBuildHasher>,
}

impl<I> Default for Graph<I> {
    fn default() -> Self {
        Self { nodes: IndexSet::default() }
    }
}

impl<I: PartialEq> PartialEq for Graph<I> {
    fn eq(&self, other: &Self) -> bool {
        self.nodes.as_slice() == other.nodes.as_slice()
    }
}

impl<I: Eq> Eq for Graph<I> {}

impl<I: Hash> Hash for Graph<I> {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.nodes.as_slice().hash(state);
    }
}

impl<I> Index<NodeId> for Graph<I> {
    type Output = Node<I>;

    fn index(&self, id: NodeId) -> &Node<I> {
        &self.nodes[id.index()]
    }
}

impl<I: Copy + Eq + Hash> Graph<I> {
    pub fn nodes(&self) -> impl ExactSizeIterator<Item = (NodeId, &Node<I>)> {
        self.nodes.iter().enumerate().map(|(index, node)| (NodeId(index as u32), node))
    }

    /// Adds a node. Shifts of shifts merge, and a shift that changes nothing disappears.
    pub fn add(&mut self, mut node: Node<I>) -> NodeId {
        if let Op::Shift(of, by) = node.op {
            let (of, by) = match self[of].op {
                Op::Shift(inner, first) => (inner, add_offsets(first, by)),
                _ => (of, by),
            };
            if by == [0; MAX_AXES] || matches!(self[of].op, Op::Constant(_)) {
                return of;
            }
            node = Node { op: Op::Shift(of, by), ..self[of] };
        }
        NodeId(self.nodes.insert_full(node).0 as u32)
    }

    /// Adds an operation whose rounding is settled.
    pub fn exact(&mut self, op: Op<I>, ty: Type) -> NodeId {
        self.add(Node { op, ty, rounding: Rounding::Exact })
    }

    pub fn constant(&mut self, value: impl Into<Scalar>) -> NodeId {
        let value = value.into();
        self.exact(Op::Constant(value), value.ty)
    }

    pub fn as_constant(&self, id: NodeId) -> Option<Scalar> {
        if let Op::Constant(value) = self[id].op { Some(value) } else { None }
    }

    pub fn shift(&mut self, of: NodeId, by: Offset) -> NodeId {
        self.exact(Op::Shift(of, by), self[of].ty)
    }

    pub fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> NodeId {
        self.exact(Op::Binary(op, a, b), op.result_type(self[a].ty))
    }

    pub fn select(&mut self, condition: NodeId, then: NodeId, otherwise: NodeId) -> NodeId {
        self.exact(Op::Select(condition, then, otherwise), self[then].ty)
    }

    /// `op` with an `I64` constant on its right.
    pub fn with(&mut self, op: Binary, a: NodeId, b: i64) -> NodeId {
        match (op, b, self[a].op) {
            (Binary::Add | Binary::Sub, 0, _) | (Binary::Mul | Binary::FloorDiv, 1, _) => a,
            (.., Op::Constant(a)) => self.constant(op.apply(a, b.into())),
            _ => {
                let b = self.constant(b);
                self.binary(op, a, b)
            }
        }
    }

    pub fn cast(&mut self, value: NodeId, ty: Type) -> NodeId {
        if self[value].ty == ty { value } else { self.exact(Op::Cast(value), ty) }
    }

    pub fn list(&mut self, items: &[NodeId]) -> NodeId {
        let end = self.exact(Op::Nil, Type::I64);
        items.iter().rfold(end, |rest, &item| self.exact(Op::Cons(item, rest), Type::I64))
    }

    pub fn items(&self, mut list: NodeId) -> Vec<NodeId> {
        let mut items = Vec::new();
        while let Op::Cons(item, rest) = self[list].op {
            items.push(item);
            list = rest;
        }
        items
    }

    /// Every node that the roots use, once for each offset at which it is used, with the shifts
    /// themselves resolved. Operands come before their users.
    pub fn instances(&self, roots: &[NodeId]) -> Vec<Instance> {
        let roots: Vec<_> = roots.iter().map(|&root| self.resolve(root, [0; MAX_AXES])).collect();
        self.instances_until(&roots, |_| false)
    }

    /// Like `instances`, but leaves out those that are `known`, and what only they use.
    pub fn instances_until(
        &self,
        roots: &[Instance],
        mut known: impl FnMut(Instance) -> bool,
    ) -> Vec<Instance> {
        let (mut seen, mut order) = (FxHashSet::default(), Vec::new());
        let mut stack: Vec<_> = roots.iter().rev().map(|&root| (root, false)).collect();
        while let Some((instance, finished)) = stack.pop() {
            if finished {
                order.push(instance);
            } else if seen.insert(instance) && !known(instance) {
                stack.push((instance, true));
                let first = stack.len();
                let operands = self[instance.0].op.operands();
                stack.extend(operands.map(|operand| (self.resolve(operand, instance.1), false)));
                stack[first..].reverse();
            }
        }
        order
    }

    /// The distinct operations that the roots use.
    pub fn operations(&self, roots: impl IntoIterator<Item = NodeId>) -> Vec<Op<I>> {
        let (mut pending, mut seen) = (Vec::from_iter(roots), FxHashSet::default());
        let mut found = Vec::new();
        while let Some(id) = pending.pop() {
            if seen.insert(id) {
                found.push(self[id].op);
                pending.extend(self[id].op.operands());
            }
        }
        found
    }

    /// For each node, whether it or anything that it uses passes the test.
    pub fn uses(&self, test: impl Fn(&Op<I>) -> bool) -> Vec<bool> {
        let mut passes: Vec<bool> = Vec::with_capacity(self.nodes.len());
        for node in &self.nodes {
            passes.push(test(&node.op) || node.op.operands().any(|id| passes[id.index()]));
        }
        passes
    }

    /// The nodes that are used at another cell.
    pub fn shifted(&self) -> FxHashSet<NodeId> {
        self.nodes
            .iter()
            .filter_map(|it| if let Op::Shift(of, _) = it.op { Some(of) } else { None })
            .collect()
    }

    /// Of computing each node once; see [`Op::work`].
    pub fn work(&self) -> usize {
        self.nodes().map(|(id, _)| self.work_of(id)).sum()
    }

    pub fn work_of(&self, id: NodeId) -> usize {
        // Two products may stand in for it, so it counts as half a division.
        self[id].op.work() / if self.exact_reciprocal(id).is_some() { 2 } else { 1 }
    }

    /// For a quotient that two products can give.
    pub fn exact_reciprocal(&self, id: NodeId) -> Option<[Scalar; 2]> {
        let Op::Binary(Binary::Div, _, divisor) = self[id].op else { return None };
        super::reciprocal::exact_reciprocal(self.as_constant(divisor)?)
    }

    /// Looks through a shift.
    pub fn resolve(&self, id: NodeId, at: Offset) -> Instance {
        match self[id].op {
            Op::Shift(of, by) => (of, add_offsets(at, by)),
            Op::Constant(_) => (id, [0; MAX_AXES]),
            _ => (id, at),
        }
    }
}

pub fn add_offsets(a: Offset, b: Offset) -> Offset {
    std::array::from_fn(|axis| a[axis].saturating_add(b[axis]))
}

/// The offset of `distance` cells along one axis.
pub fn along(axis: usize, distance: i32) -> Offset {
    std::array::from_fn(|other| if other == axis { distance } else { 0 })
}

/// These offsets, and the same again one, two and more cells along an axis.
pub fn repeated(offsets: &[Offset], axis: usize, count: i32) -> Vec<Offset> {
    let moved = |by| offsets.iter().map(move |&at| add_offsets(at, along(axis, by)));
    (0..count).flat_map(moved).collect()
}
