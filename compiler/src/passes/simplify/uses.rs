//! Finds out what a stencil or query does with each value in it.

use std::collections::BTreeMap;

use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Binary, Unary};

use crate::ir::{Graph, Input, Node, NodeId, Op};

/// How much hangs on a value's last bit. Of several fates, the greatest counts.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Fate {
    /// It goes into a sum or a function, and so is rounded again.
    Absorbed,
    /// It goes into a field, where a later stencil may round or compare it.
    Stored,
    /// It reaches an operation that jumps, where one ulp may decide a whole unit.
    Decisive,
}

#[derive(Default)]
pub struct Uses {
    shifted: FxHashSet<NodeId>,
    fates: FxHashMap<NodeId, Fate>,
}

impl Uses {
    /// `fate` is that of the roots.
    pub fn of(graph: &Graph<Input>, roots: &[NodeId], fate: Fate) -> Self {
        let mut uses = Self::default();
        let mut pending: BTreeMap<_, _> = roots.iter().map(|&root| (root, fate)).collect();
        // All users of a node come after it.
        while let Some((id, fate)) = pending.pop_last() {
            uses.fates.insert(id, fate);
            if let Op::Shift(of, _) = graph[id].op {
                uses.shifted.insert(of);
            }
            let passed = fate_of_operands(&graph[id], fate);
            for operand in graph[id].op.operands() {
                let known = pending.entry(operand).or_insert(passed);
                *known = passed.max(*known);
            }
        }
        uses
    }

    pub fn is_shifted(&self, id: NodeId) -> bool {
        self.shifted.contains(&id)
    }

    pub fn fate(&self, id: NodeId) -> Fate {
        self.fates[&id]
    }
}

fn fate_of_operands(node: &Node<Input>, own: Fate) -> Fate {
    match node.op {
        // A real becomes anything else only through a comparison or a cast.
        _ if own == Fate::Decisive || !node.ty.is_real() => Fate::Decisive,
        Op::Unary(Unary::Floor | Unary::Ceil | Unary::Round | Unary::Sign, _)
        | Op::Binary(Binary::FloorDiv | Binary::Mod | Binary::Min | Binary::Max, ..) => {
            Fate::Decisive
        }
        Op::Unary(Unary::Call(_), _)
        | Op::Binary(Binary::Add | Binary::Sub | Binary::Call(_), ..)
        | Op::Fma(..) => Fate::Absorbed,
        _ => own,
    }
}
