//! Takes every rounding decision for typed real arithmetic, before any target is known.
//!
//! Invariant: the result for a stencil or query depends on nothing outside it. An expression that
//! it shifts is simplified on its own and never merged into its users, so it has the same bits at
//! every offset.

mod quotients;
mod sums;
mod uses;

use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Binary, Scatter, Unary};

use self::uses::{Fate, Uses};
use crate::ir::{Graph, Input, Ir, Node, NodeId, Op, Rounding};

pub fn simplify(mut ir: Ir) -> Ir {
    let source = &ir.graph;
    // The boundary expressions, which stay as written, keep their ids this way.
    let mut graph = source.clone();
    let can_fail = &source.uses(|op| op.is_check() || matches!(op, Op::Placed(..)));
    let mut together = |roots: &[NodeId], fate| -> Vec<NodeId> {
        let mut simplifier = Simplifier {
            source,
            graph: &mut graph,
            uses: Uses::of(source, roots, fate),
            can_fail,
            squared: source
                .operations(roots.iter().copied())
                .into_iter()
                .filter_map(base_of_square)
                .collect(),
            finished: FxHashMap::default(),
            unit: Unit::default(),
        };
        simplifier.unit = simplifier.count_users(roots.to_vec());
        roots.iter().map(|&root| simplifier.node(root)).collect()
    };
    for step in &mut ir.steps {
        let values: Vec<_> = step.assignments.iter().map(|line| line.value).collect();
        for (line, value) in step.assignments.iter_mut().zip(together(&values, Fate::Stored)) {
            line.value = value;
        }
    }
    // A scatter's cells and weights must come from the same bits of its places.
    let mut scattered = FxHashMap::default();
    for &Scatter { places, values, .. } in &ir.program.scatters {
        let mut both =
            together(&[&ir.views[places.0][..], &ir.views[values.0]].concat(), Fate::Decisive);
        scattered.extend([(values.0, both.split_off(ir.views[places.0].len())), (places.0, both)]);
    }
    // The run block may round or compare what a query gives it, and a reader what a place does.
    let terms = ir.reductions.iter_mut().chain(ir.placements.iter_mut().map(|it| &mut it.value));
    let views = ir.views.iter_mut().enumerate().filter(|view| !scattered.contains_key(&view.0));
    for roots in terms.map(std::slice::from_mut).chain(views.map(|view| &mut view.1[..])) {
        let simplified = together(roots, Fate::Decisive);
        roots.copy_from_slice(&simplified);
    }
    scattered.into_iter().for_each(|(view, values)| ir.views[view] = values);
    Ir { graph, ..ir }
}

fn base_of_square(op: Op<Input>) -> Option<NodeId> {
    match op {
        Op::Binary(Binary::Mul, base, same) if base == same => Some(base),
        _ => None,
    }
}

/// For one stencil or query.
struct Simplifier<'a> {
    source: &'a Graph<Input>,
    graph: &'a mut Graph<Input>,
    uses: Uses,
    can_fail: &'a [bool],
    squared: FxHashSet<NodeId>,
    /// The results for shifted expressions.
    finished: FxHashMap<NodeId, Signed>,
    unit: Unit,
}

/// Expressions that are simplified together.
#[derive(Default)]
struct Unit {
    users: FxHashMap<NodeId, usize>,
    /// The nodes that go into anything but a sum.
    needed_rounded: FxHashSet<NodeId>,
    results: FxHashMap<NodeId, Signed>,
}

/// A node or its negative. Keeping signs outside lets `a + b` and `-a - b` share a node.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Signed {
    negative: bool,
    node: NodeId,
}

impl Simplifier<'_> {
    fn count_users(&self, mut pending: Vec<NodeId>) -> Unit {
        let mut unit =
            Unit { needed_rounded: pending.iter().copied().collect(), ..Unit::default() };
        while let Some(id) = pending.pop() {
            let users = unit.users.entry(id).or_default();
            *users += 1;
            if *users == 1 && !self.uses.is_shifted(id) {
                let Node { op, rounding, .. } = self.source[id];
                pending.extend(op.operands());
                let adds = matches!(op, Op::Binary(Binary::Add | Binary::Sub, ..));
                unit.needed_rounded
                    .extend(op.operands().filter(|_| !adds || rounding == Rounding::Exact));
            }
        }
        unit
    }

    /// Whether a node may be dissolved in its users.
    fn is_soluble(&self, id: NodeId) -> bool {
        self.source[id].rounding != Rounding::Exact && !self.uses.is_shifted(id)
    }

    /// Whether it has only one user, too.
    fn is_private(&self, id: NodeId) -> bool {
        self.is_soluble(id) && self.unit.users[&id] == 1
    }

    fn node(&mut self, id: NodeId) -> NodeId {
        let value = self.signed(id);
        self.apply_sign(value)
    }

    fn apply_sign(&mut self, Signed { negative, node }: Signed) -> NodeId {
        let Node { op, ty, .. } = self.graph[node];
        match op {
            _ if !negative => node,
            Op::Constant(value) => self.graph.constant(Unary::Neg.apply(value)),
            _ => self.graph.exact(Op::Unary(Unary::Neg, node), ty),
        }
    }

    fn signed(&mut self, id: NodeId) -> Signed {
        if let Some(&known) = self.finished.get(&id).or(self.unit.results.get(&id)) {
            return known;
        }
        if self.uses.is_shifted(id) {
            let own = self.count_users(self.source[id].op.operands().collect());
            let outer = std::mem::replace(&mut self.unit, own);
            let result = self.rebuild(id);
            self.unit = outer;
            self.finished.insert(id, result);
            return result;
        }
        let result = self.rebuild(id);
        self.unit.results.insert(id, result);
        result
    }

    fn rebuild(&mut self, id: NodeId) -> Signed {
        let node = self.source[id];
        if let Op::Shift(of, by) = node.op {
            let value = self.signed(of);
            return Signed { node: self.graph.shift(value.node, by), ..value };
        }
        if node.rounding != Rounding::Exact
            && let Some(result) = self.arithmetic(id)
        {
            return result;
        }
        let op = node.op.map(|operand| self.node(operand), |input| input);
        Signed { negative: false, node: self.graph.add(Node { op, ..node }) }
    }
}
