//! Divides a heavy body into stages, so that what it shifts is computed once, along every axis.

use std::array::from_fn;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{Binary, MAX_AXES, Type, Unary};

use super::Scheduler;
use crate::ir::{Instance, NodeId, Offset, Op, add_offsets};
use crate::kernel::{Body, HostNest, Nest, Schedule, ScratchStage};
use crate::target::Cpu;

/// In additions: a value that is worth a store and its loads.
const DEAR: usize = 5;
/// A wider surrounding would outweigh the brick.
const FARTHEST: i32 = 8;
/// The scratch memory lies on the stack of whichever thread calls the kernel.
const MOST_BYTES: i64 = 640 << 10;
/// The cells of a brick along a row, and along the other axes: at most, and at least.
const ROW: [i64; 2] = [512, 16];
const ACROSS: [i64; 2] = [32, 2];

impl Scheduler<'_> {
    /// Lighter bodies wait for memory, and gain more from jammed rows, windows and skewed tiles.
    pub(super) fn staged(&self, host: &Cpu, streaming: bool) -> Option<Schedule> {
        let (body, order) = (self.body, self.order());
        let (&row, plain) = (order.last()?, work(body, &body.instances(&[[0; _]])));
        // A stage computes cells outside the box, whose addresses only plain rows make harmless.
        let has_plain_rows = self
            .fields()
            .all(|it| it.axes.iter().all(|map| map.tile == 1) && it.axes[row].step() <= 1);
        let is_plain = body.domain.sweep.is_none()
            && body.odd_phase.is_empty()
            && !body.graph.nodes().any(|it| matches!(it.1.op, Op::Load(..)));
        if (plain as i64) < host.few_cells / 12 || !has_plain_rows || !is_plain {
            return None;
        }
        let stages = stages(body);
        let lanes = self.lanes(&order, host.vector_bytes / self.element_bytes().max(4));
        let limits = |axis: usize| if axis == row { ROW } else { ACROSS };
        let fitted = |&axis: &usize| {
            (
                axis,
                ((self.extents[axis] as u64).next_power_of_two() as i64)
                    .clamp(limits(axis)[1], limits(axis)[0]),
            )
        };
        let mut bricks = order[usize::from(order.len() > 1)..].iter().map(fitted).collect_vec();
        let cells = |stage: &ScratchStage, bricks: &[(usize, i64)]| {
            stage.shape(&order, bricks, lanes).iter().product::<i64>()
        };
        let bytes = |stage: &ScratchStage| {
            stage.nodes.iter().map(|&id| body.graph[id].ty.bytes() as i64).sum::<i64>()
        };
        while stages.iter().map(|it| bytes(it) * cells(it, &bricks)).sum::<i64>()
            > MOST_BYTES.min(host.private_cache.max(1 << 14))
        {
            let size = |&&mut (axis, size): &&mut (usize, i64)| size / limits(axis)[1];
            bricks.iter_mut().max_by_key(size).filter(|largest| size(largest) > 1)?.1 /= 2;
        }

        let (mut stored, mut staged) = (FxHashSet::default(), 0.0);
        let until = |roots: &[Instance], stored: &FxHashSet<NodeId>| {
            work(body, &body.graph.instances_until(roots, |it| stored.contains(&it.0))) as f64
        };
        for stage in &stages {
            let shape = order.iter().zip(stage.shape(&order, &bricks, lanes));
            let surplus = shape.flat_map(|(axis, cells)| {
                bricks.iter().find(|it| it.0 == *axis).map(|it| cells as f64 / it.1 as f64)
            });
            staged += surplus.product::<f64>()
                * until(&stage.nodes.iter().map(|&id| (id, [0; _])).collect_vec(), &stored);
            stored.extend(&stage.nodes);
        }
        // Small imagined hosts take any stages, so that tests meet them.
        let pays = staged + until(&body.roots(&[[0; _]]), &stored) < 0.75 * plain as f64
            || host.few_cells == 0;
        let mut tile = self.host_tile(host, &order, &[], &bricks);
        // Calls then go along the outermost axis for as long as they can, as each begins by filling its rings.
        bricks
            .iter()
            .filter(|it| it.0 != row)
            .for_each(|&(axis, size)| tile[axis] = tile[axis].min(size));
        let (jam, window) = Default::default();
        let nest = HostNest {
            bricks,
            jam,
            window,
            stages,
            unroll: false,
            peel: false,
            streaming,
            prefetch: None,
            upcoming: None,
            probes: Vec::new(),
        };
        (pays && !nest.stages.is_empty()).then_some(Schedule {
            order,
            lanes,
            tile,
            nest: Nest::Host(nest),
        })
    }
}

/// Roughly, in additions.
fn work(body: &Body, instances: &[Instance]) -> usize {
    let cost = |&(id, _): &Instance| match body.graph[id].op {
        Op::Constant(_) | Op::Input(_) => 0,
        Op::Unary(Unary::Call(_), _)
        | Op::Binary(Binary::Call(_) | Binary::Pow, ..)
        | Op::Random(_) => 30,
        Op::Unary(Unary::Sqrt, _) | Op::Binary(Binary::Div, ..) => 8,
        _ => 1,
    };
    instances.iter().map(cost).sum()
}

/// In the order of their work. Values that are needed at the same offsets share a stage, and so their terms.
fn stages(body: &Body) -> Vec<ScratchStage> {
    let graph = &body.graph;
    let is_shifted: FxHashSet<_> = graph
        .nodes()
        .filter_map(|it| if let Op::Shift(of, _) = it.1.op { Some(of) } else { None })
        .collect();
    // Each with how many stages follow it at most. The first stands for the effects.
    let mut stages = vec![(ScratchStage { nodes: Vec::new(), reach: [[0; MAX_AXES]; 2] }, 0)];
    // By node, the stages that compute it, each with the offset.
    let mut uses = vec![FxHashSet::<(usize, Offset)>::default(); graph.nodes().len()];
    body.roots(&[[0; _]]).into_iter().for_each(|(id, at)| _ = uses[id.index()].insert((0, at)));
    for id in (0..uses.len() as u32).rev().map(NodeId) {
        let mut users = std::mem::take(&mut uses[id.index()]);
        let mut found = 0;
        let is_dear =
            users.len() > 1 && is_shifted.contains(&id) && graph[id].ty != Type::Bool && {
                let parts = graph.instances_until(&[(id, [0; _])], |_| {
                    found += 1;
                    found > 20 * DEAR
                });
                work(body, &parts) >= DEAR
            };
        let end = |end: usize| {
            users
                .iter()
                .map(|&(stage, at)| add_offsets(stages[stage].0.reach[end], at))
                .collect_vec()
        };
        let hull = |(ends, pick): (Vec<Offset>, fn(i32, i32) -> i32)| {
            from_fn(|axis| ends.iter().map(|at| at[axis]).reduce(pick).unwrap_or(0))
        };
        let reach = is_dear.then(|| [hull((end(0), i32::min)), hull((end(1), i32::max))]);
        if let Some(reach) =
            reach.filter(|reach| reach.as_flattened().iter().all(|it| it.abs() <= FARTHEST))
        {
            let suits = |(number, (stage, depth)): (usize, &(ScratchStage, usize))| {
                number > 0
                    && stage.reach == reach
                    && users
                        .iter()
                        .all(|&user| stages[user.0].1 < *depth || user == (number, [0; _]))
            };
            let number = stages.iter().enumerate().position(suits).unwrap_or_else(|| {
                let depth = users.iter().map(|user| stages[user.0].1 + 1).max().unwrap_or(1);
                stages.push((ScratchStage { nodes: Vec::new(), reach }, depth));
                stages.len() - 1
            });
            stages[number].0.nodes.insert(0, id);
            users = FxHashSet::from_iter([(number, [0; _])]);
        }
        for (operand, &(stage, at)) in
            graph[id].op.operands().flat_map(|it| users.iter().map(move |user| (it, user)))
        {
            let (operand, at) = graph.resolve(operand, at);
            uses[operand.index()].insert((stage, at));
        }
    }
    stages.into_iter().skip(1).sorted_by_key(|it| std::cmp::Reverse(it.1)).map(|it| it.0).collect()
}
