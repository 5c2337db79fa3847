//! Divides a heavy body into stages, so that what it shifts is computed once, along every axis.

use std::array::from_fn;
use std::collections::BTreeSet;

use indexmap::IndexSet;
use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::Type;

use crate::ir::{Instance, NodeId, Offset, Op, add_offsets};
use crate::kernel::{Body, ScratchStage, Source};

/// In additions: a value that is worth a store and its loads.
const DEAR: usize = 5;
/// A wider surrounding would outweigh the brick.
const FARTHEST: i32 = 8;

/// The stages that compute a node, each with the offset.
type Users = FxHashSet<(usize, Offset)>;

/// In the order of their work. Values that are needed at the same offsets share a stage, and so their terms.
/// The nodes that are `left_out` go into none.
pub fn stages(body: &Body, left_out: &[NodeId]) -> Vec<ScratchStage> {
    let together = divide(body, &body.siblings, left_out);
    if body.siblings.is_empty() || reads_no_further(body, &together) {
        together
    } else {
        divide(body, &[], left_out)
    }
}

/// Each with how many stages follow it at most. The first stands for the effects.
struct Drafts(Vec<(ScratchStage, usize)>);

fn divide(body: &Body, siblings: &[Vec<NodeId>], left_out: &[NodeId]) -> Vec<ScratchStage> {
    let (graph, is_shifted) = (&body.graph, body.graph.shifted());
    let (mut drafts, mut placed) = (Drafts(vec![Default::default()]), FxHashMap::default());
    // The lanes beyond a row's end find anything in the scratch memory, which must not become an index.
    let has_indices = graph.nodes().any(|it| matches!(it.1.op, Op::Element(..)));
    let can_be_stored = |ty: Type| ty.is_real() || ty != Type::Bool && !has_indices;
    let (mut sources, mut followers) = (BTreeSet::new(), FxHashSet::default());
    let mut uses = vec![Users::default(); graph.nodes().len()];
    body.roots(&[[0; _]]).into_iter().for_each(|(id, at)| _ = uses[id.index()].insert((0, at)));
    for id in (0..uses.len() as u32).rev().map(NodeId) {
        if let Some(group) =
            siblings.iter().find(|it| it.last() == Some(&id) && !left_out.contains(&id))
        {
            let family = with_followers(body, group);
            let users = family.iter().flat_map(|it| &uses[it.index()]).copied().collect();
            followers.extend(family.into_iter().filter(|it| !group.contains(it)));
            placed.extend(
                drafts
                    .place(&users, false)
                    .into_iter()
                    .flat_map(|number| group.iter().map(move |&it| (it, number))),
            );
        }
        let mut users = std::mem::take(&mut uses[id.index()]);
        let may_be_stored = users.len() > 1
            && is_shifted.contains(&id)
            && can_be_stored(graph[id].ty)
            && !followers.contains(&id)
            && !left_out.contains(&id);
        let number = placed.get(&id).copied();
        if let Some(number) = number
            .or_else(|| (may_be_stored && is_dear(body, id)).then(|| drafts.place(&users, true))?)
        {
            sources.extend(users.iter().map(|user| (user.0, number)).filter(|it| it.0 != it.1));
            let oldest = drafts.extreme(&users, 1, i32::min);
            let stage = &mut drafts.0[number].0;
            stage.nodes.insert(0, id);
            stage.oldest.insert(id, oldest.unwrap_or(stage.reach[1]));
            users = Users::from_iter([(number, [0; _])]);
        }
        for (operand, &(stage, at)) in
            graph[id].op.operands().flat_map(|it| users.iter().map(move |user| (it, user)))
        {
            let (operand, at) = graph.resolve(operand, at);
            uses[operand.index()].insert((stage, at));
        }
    }
    let mut order = IndexSet::new();
    put_after_sources(0, &sources, &mut order);
    order.pop();
    order.into_iter().map(|number| std::mem::take(&mut drafts.0[number].0)).collect()
}

/// The siblings, and what lies on the way from one to another. That gets no stage, as it would come both before and after theirs.
fn with_followers(body: &Body, siblings: &[NodeId]) -> FxHashSet<NodeId> {
    let mut family: FxHashSet<_> = siblings.iter().copied().collect();
    for (id, node) in body.graph.nodes().take_while(|it| Some(&it.0) < siblings.last()) {
        if node.op.operands().any(|it| family.contains(&it)) {
            family.insert(id);
        }
    }
    family
}

/// Depth first, so that a stage finds what it loads in the nearest cache. `sources` pairs each stage with those that it loads from.
fn put_after_sources(
    stage: usize,
    sources: &BTreeSet<(usize, usize)>,
    order: &mut IndexSet<usize>,
) {
    if !order.contains(&stage) {
        for &(_, source) in sources.range((stage, 0)..(stage + 1, 0)) {
            put_after_sources(source, sources, order);
        }
        order.insert(stage);
    }
}

fn is_dear(body: &Body, id: NodeId) -> bool {
    let mut found = 0;
    let parts = body.graph.instances_until(&[(id, [0; _])], |_| {
        found += 1;
        found > 20 * DEAR
    });
    body.work(&parts) >= DEAR
}

impl Drafts {
    /// The least or the greatest offset at which one end of the box needs a value, if it has users.
    fn extreme(&self, users: &Users, end: usize, pick: fn(i32, i32) -> i32) -> Option<Offset> {
        let ends = users.iter().map(|&(stage, at)| add_offsets(self.0[stage].0.reach[end], at));
        ends.reduce(|a, b| from_fn(|axis| pick(a[axis], b[axis])))
    }

    /// The number of a stage that can serve these users, unless it would reach too far.
    fn place(&mut self, users: &Users, may_share: bool) -> Option<usize> {
        let reach = [self.extreme(users, 0, i32::min), self.extreme(users, 1, i32::max)];
        let (Self(drafts), reach) = (self, reach.map(Option::unwrap_or_default));
        if reach.as_flattened().iter().any(|it| it.abs() > FARTHEST) {
            return None;
        }
        let suits = |(number, (stage, depth)): (usize, &(ScratchStage, usize))| {
            number > 0
                && stage.reach == reach
                && users.iter().all(|&user| drafts[user.0].1 < *depth || user == (number, [0; _]))
        };
        let number =
            drafts.iter().enumerate().position(suits).filter(|_| may_share).unwrap_or_else(|| {
                let depth = users.iter().map(|user| drafts[user.0].1 + 1).max().unwrap_or(1);
                drafts.push((ScratchStage { reach, ..Default::default() }, depth));
                drafts.len() - 1
            });
        Some(number)
    }
}

/// A sibling is also computed where only another is needed, and must not read beyond the ghost layers there.
fn reads_no_further(body: &Body, stages: &[ScratchStage]) -> bool {
    let extremes = |roots: &[Instance]| {
        let reads =
            body.graph.instances_until(roots, |_| false).into_iter().filter_map(|(id, at)| {
                match body.graph[id].op {
                    Op::Input(Source::Cell { field, .. }) => Some((field, at)),
                    _ => None,
                }
            });
        let sides = reads.flat_map(|(field, at)| {
            at.into_iter().enumerate().flat_map(move |(axis, by)| {
                [1, -1].map(|sign| ((field, axis, sign), by.saturating_mul(sign)))
            })
        });
        sides.into_grouping_map().max()
    };
    let corners =
        stages.iter().flat_map(|stage| stage.nodes.iter().copied().cartesian_product(stage.reach));
    let needed = extremes(&body.roots(&[[0; _]]));
    extremes(&corners.collect_vec())
        .iter()
        .all(|(side, far)| needed.get(side).is_some_and(|most| far <= most))
}
