//! Chooses the nodes that a stream keeps, how far ahead each runs, and where its values matter.
//!
//! Invariant: a stage runs at least as far ahead as any use of it, and one plane further if the use
//! is in another row. So all that rows exchange is at hand when an iteration begins.

use std::array::from_fn;

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use rustc_hash::{FxBuildHasher, FxHashMap};

use super::Flow;
use crate::ir::{Graph, Instance, NodeId, Offset, Op, add_offsets};
use crate::kernel::{Body, Source};

/// Beyond so many uses of nodes, no thread has the registers for a body.
const MOST_USES: usize = 20_000;
/// A thread keeps a register for each plane between a stage and its last use.
const MOST_PLANES: i32 = 255;
/// A node is cheap up to so many operations, at so many offsets.
const CHEAP_OPERATIONS: usize = 6;
const CHEAP_OFFSETS: usize = 3;

/// Which of the shifted nodes that read cells become stages.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Keep {
    All,
    /// Not those that are used once, nor cheap ones that are used within one plane.
    Costly,
}

pub struct Stage {
    pub node: NodeId,
    /// The offset from a thread's patch at which it computes the node.
    pub base: Offset,
    /// What to add to the ends of a box, for the patches' cells whose values that box depends on.
    pub need: [Offset; 2],
}

pub struct Stages {
    pub flow: Flow,
    /// Operands come before their users.
    pub list: Vec<Stage>,
    pub reads_cells: Vec<bool>,
    /// The positions in `list`, by the node and its offset along the axes outside the flow.
    positions: FxHashMap<Instance, usize>,
}

/// The offset at which a node is used, and by which stage, if not by the effects.
type Use = (Offset, Option<usize>);

impl Stages {
    pub fn of(body: &Body, flow: Flow) -> Option<Self> {
        let graph = &body.graph;
        let reads_cells = graph.uses(|op| matches!(op, Op::Input(Source::Cell { .. })));
        let operations = operations_of_shifted(graph, &reads_cells);
        let mut uses = vec![IndexSet::<Use, FxBuildHasher>::default(); reads_cells.len()];
        for (id, at) in body.roots(&[[0; _]]) {
            uses[id.index()].insert((at, None));
        }
        let (mut list, mut count) = (Vec::<Stage>::new(), 0);
        for index in (0..uses.len()).rev().filter(|&index| reads_cells[index]) {
            let (node, mut groups) = (NodeId(index as u32), IndexMap::<_, Vec<Use>>::new());
            for used in std::mem::take(&mut uses[index]) {
                groups.entry(outside(flow, used.0)).or_default().push(used);
            }
            let is_load = matches!(graph[node].op, Op::Input(_));
            for mut group in groups.into_values() {
                count += group.len();
                if is_load || is_worth_keeping(flow, &group, operations[index]) {
                    let base = base(flow, &group, is_load);
                    let age = |(at, _): &Use| base[flow.march_axis] - at[flow.march_axis];
                    if group.iter().any(|used| age(used) > MOST_PLANES) {
                        return None;
                    }
                    list.push(Stage { node, base, need: need(&list, &group, base) });
                    group = vec![(base, Some(list.len() - 1))];
                }
                for (operand, (at, user)) in
                    graph[node].op.operands().flat_map(|id| group.iter().map(move |&u| (id, u)))
                {
                    let (id, at) = graph.resolve(operand, at);
                    uses[id.index()].insert((at, user));
                }
            }
            if count > MOST_USES {
                return None;
            }
        }
        list.reverse();
        let key = |stage: &Stage| (stage.node, outside(flow, stage.base));
        let positions = list.iter().map(key).zip(0..).collect();
        Some(Self { flow, list, reads_cells, positions })
    }

    /// The stage that supplies a value.
    pub fn holding(&self, (id, at): Instance) -> Option<&Stage> {
        self.positions.get(&(id, outside(self.flow, at))).map(|&position| &self.list[position])
    }

    /// The hull of a box's own cells and of all needs.
    pub fn footprint(&self) -> [Offset; 2] {
        self.list.iter().map(|stage| stage.need).fold([[0; _]; 2], hull)
    }
}

fn outside(flow: Flow, mut at: Offset) -> Offset {
    flow.axes().for_each(|axis| at[axis] = 0);
    at
}

fn hull(a: [Offset; 2], b: [Offset; 2]) -> [Offset; 2] {
    [from_fn(|axis| a[0][axis].min(b[0][axis])), from_fn(|axis| a[1][axis].max(b[1][axis]))]
}

/// For each shifted node, about how many operations lead to it from loads and other shifted nodes.
fn operations_of_shifted(graph: &Graph<Source>, reads_cells: &[bool]) -> Vec<Option<usize>> {
    let mut shifted = vec![false; reads_cells.len()];
    for (_, node) in graph.nodes() {
        if let Op::Shift(of, _) = node.op {
            shifted[of.index()] = true;
        }
    }
    let mut operations = Vec::<usize>::new();
    for (id, node) in graph.nodes() {
        let own = reads_cells[id.index()] && !matches!(node.op, Op::Input(_) | Op::Shift(..));
        let operands = node.op.operands().filter(|operand| !shifted[operand.index()]);
        let below = operands.map(|operand| operations[operand.index()]).max().unwrap_or(0);
        operations.push(usize::from(own) + below);
    }
    operations.into_iter().zip(shifted).map(|(count, shifted)| shifted.then_some(count)).collect()
}

/// `operations` is `None` for a node that is not shifted itself.
fn is_worth_keeping(flow: Flow, uses: &[Use], operations: Option<usize>) -> bool {
    let offsets = uses.iter().map(|(at, _)| at).unique().count();
    let in_one_plane = uses.iter().map(|(at, _)| at[flow.march_axis]).all_equal();
    match (operations, flow.keep) {
        // A field that is only used in place would be recomputed for every later time step.
        (None, _) => offsets > 1 && !uses.iter().map(|(_, user)| user).all_equal(),
        (Some(_), Keep::All) => true,
        (Some(operations), Keep::Costly) => {
            offsets > 1
                && !(in_one_plane && offsets <= CHEAP_OFFSETS && operations <= CHEAP_OPERATIONS)
        }
    }
}

fn base(flow: Flow, uses: &[Use], is_load: bool) -> Offset {
    // What is needed in one row only is loaded from there, and not passed between threads.
    let only_row = uses.iter().map(|&(at, _)| flow.row_of(at)).all_equal_value();
    let row = only_row.ok().filter(|_| is_load).unwrap_or(0);
    let early = if is_load { flow.prefetch } else { 0 };
    let lead = |&(at, _): &Use| at[flow.march_axis] + early.max((flow.row_of(at) != row).into());
    let mut base = add_offsets(outside(flow, uses[0].0), flow.rows(row));
    base[flow.march_axis] = uses.iter().map(lead).max().unwrap_or(0);
    base
}

fn need(users: &[Stage], uses: &[Use], base: Offset) -> [Offset; 2] {
    let needs = uses.iter().map(|&(at, user)| {
        let need = user.map_or([[0; _]; 2], |user| users[user].need);
        need.map(|end| from_fn(|axis| end[axis] + at[axis] - base[axis]))
    });
    needs.reduce(hull).unwrap_or_default()
}
