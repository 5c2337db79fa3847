//! The stages of a heavy body on the CPU: the bricks for which they fit a scratch memory, and what they save.

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::MOST_SCRATCH_BYTES;

use super::Scheduler;
use super::fission::{DEEP_QUEUE, QUEUE, fission};
use super::multipliers::multiplied;
use super::stages::stages;
use crate::ir::{Instance, NodeId, Op};
use crate::kernel::{Body, HostNest, Nest, Schedule, ScratchStage, brick_size};
use crate::target::Cpu;

/// The share of the plain work below which stages are worth their memory.
pub(super) const WORTHWHILE: f64 = 0.75;
/// The scratch memory, in a core's own caches. Wide bricks save more work at their sides than they
/// lose to the shared cache.
const OWN_CACHES: i64 = 6;
/// In additions: effects that cost little more than masking their lanes does.
const LIGHT_EFFECTS: f64 = 100.0;
/// In operations: values that are too cheap for a loop each.
const SMALL_LOOP: usize = 48;
/// The cells of a brick along a row, and along the other axes: at most, and at least.
const ROW: [i64; 2] = [512, 16];
const ACROSS: [i64; 2] = [32, 2];

impl Scheduler<'_> {
    /// Lighter bodies wait for memory, and gain more from jammed rows, windows and skewed tiles.
    pub(super) fn staged(&self, host: &Cpu, streaming: bool) -> Option<Schedule> {
        let (body, order) = (self.body, self.order());
        let (&row, plain) = (order.last()?, body.work(&body.instances(&[[0; _]])));
        if (plain as i64) < host.few_cells / 12 || !self.may_have_stages(row) {
            return None;
        }
        let stages = stages(body, &[]);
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
        let marched = &order[..ScratchStage::marches(&order, false)];
        while stages
            .iter()
            .map(|it| it.bytes(body, marched, &it.shape(&order, &bricks, lanes)))
            .sum::<i64>()
            > (OWN_CACHES * host.private_cache).clamp(1 << 14, MOST_SCRATCH_BYTES)
        {
            let size = |&&mut (axis, size): &&mut (usize, i64)| size / limits(axis)[1];
            bricks.iter_mut().max_by_key(size).filter(|largest| size(largest) > 1)?.1 /= 2;
        }

        let surplus = |stage: &ScratchStage| {
            let shape = order.iter().zip(stage.shape(&order, &bricks, lanes));
            shape
                .flat_map(|(&axis, cells)| Some(cells as f64 / brick_size(&bricks, axis)? as f64))
                .product::<f64>()
        };
        let (of_stages, rest) = divided_work(body, &stages);
        let staged =
            stages.iter().zip(of_stages).map(|(stage, work)| surplus(stage) * work).sum::<f64>();
        // Small imagined hosts take any stages, so that tests meet them.
        let pays = staged + rest < WORTHWHILE * plain as f64 || host.few_cells == 0;
        let mut tile = self.host_tile(host, &order, &[], &bricks);
        // Calls then go along the outermost axis for as long as they can, as each begins by filling its rings.
        bricks
            .iter()
            .filter(|it| it.0 != row)
            .for_each(|&(axis, size)| tile[axis] = tile[axis].min(size));
        let (jam, window) = Default::default();
        let (mut stages, mut staged) = (independent_parts(body, stages), FxHashSet::default());
        let queue = if host.deep_queue { DEEP_QUEUE } else { QUEUE };
        for stage in &mut stages {
            let roots = stage.nodes.iter().map(|&id| (id, [0; _])).collect_vec();
            stage.fission = fission(body, &roots, &staged, row, queue);
            staged.extend(&stage.nodes);
        }
        let mut nest = HostNest {
            fission: fission(body, &body.roots(&[[0; _]]), &staged, row, queue),
            bricks,
            jam,
            window,
            stages,
            jams_even_rows: false,
            has_whole_ends: false,
            anchor: None,
            unroll: false,
            peel: rest < LIGHT_EFFECTS,
            streaming,
            taped: Vec::new(),
            prefetch: (self.bytes() > host.shared_cache)
                .then(|| self.extents[row] * self.element_bytes()),
            upcoming: None,
            subnormals: None,
            realigned: self.realigned(host, row, lanes),
            multiplied: Vec::new(),
        };
        nest.multiplied = multiplied(body, host, &nest, &body.roots(&[[0; _]]), (row, lanes));
        (pays && !nest.stages.is_empty()).then_some(Schedule {
            order,
            lanes,
            tile,
            nest: Nest::Host(nest),
        })
    }

    pub(super) fn may_have_stages(&self, row: usize) -> bool {
        // A stage computes cells outside the box, whose addresses only plain rows make harmless.
        self.fields().all(|it| it.axes.iter().all(|map| map.tile == 1) && it.axes[row].step() <= 1)
            && self.body.domain.sweep.is_none()
            && !self.has_lent_field()
            && self.body.odd_phase.is_empty()
            && !self.body.graph.nodes().any(|it| matches!(it.1.op, Op::Load(..)))
    }
}

/// For one cell: the work of each stage, and what is left to the effects.
pub(super) fn divided_work(body: &Body, stages: &[ScratchStage]) -> (Vec<f64>, f64) {
    let until = |roots: &[Instance], stored: &FxHashSet<NodeId>| {
        body.work(&body.graph.instances_until(roots, |it| stored.contains(&it.0))) as f64
    };
    let (mut stored, mut of_stages) = (FxHashSet::default(), Vec::new());
    for stage in stages {
        of_stages.push(until(&stage.nodes.iter().map(|&id| (id, [0; _])).collect_vec(), &stored));
        stored.extend(&stage.nodes);
    }
    (of_stages, until(&body.roots(&[[0; _]]), &stored))
}

/// Some values of a stage.
#[derive(Default)]
struct Part {
    nodes: Vec<NodeId>,
    operations: FxHashSet<Instance>,
    /// The values of stages that they load.
    loads: FxHashSet<NodeId>,
}

impl Part {
    fn absorb(&mut self, other: Self) {
        self.nodes.extend(other.nodes);
        self.operations.extend(other.operations);
        self.loads.extend(other.loads);
    }
}

/// Gives the values of a stage that share no work a loop each, whose constants then stay in registers.
fn independent_parts(body: &Body, stages: Vec<ScratchStage>) -> Vec<ScratchStage> {
    let (mut staged, mut all) = (FxHashSet::default(), Vec::new());
    for stage in stages {
        let mut singles = Vec::new();
        for &id in &stage.nodes {
            let mut own = Part { nodes: vec![id], ..Part::default() };
            let used = body.graph.instances_until(&[(id, [0; _])], |(id, _)| {
                own.loads.extend(staged.get(&id));
                staged.contains(&id)
            });
            own.operations.extend(used.into_iter().filter(|it| body.graph[it.0].op.work() > 0));
            singles.push(own);
            staged.insert(id);
        }
        singles.sort_by_key(|it| stage.nodes.iter().any(|id| it.loads.contains(id)));
        let mut parts: Vec<Part> = Vec::new();
        for mut own in singles {
            // It goes last, so a part that loads from one which joins it must join too.
            for part in std::mem::take(&mut parts) {
                let joins = !part.operations.is_disjoint(&own.operations)
                    || own.nodes.iter().any(|it| part.loads.contains(it));
                if joins { own.absorb(part) } else { parts.push(part) }
            }
            parts.push(own);
        }
        let mut joined: Vec<Part> = Vec::new();
        for part in parts {
            match joined.last_mut() {
                Some(last) if last.operations.len() + part.operations.len() <= SMALL_LOOP => {
                    last.absorb(part)
                }
                _ => joined.push(part),
            }
        }
        all.extend(joined.into_iter().map(|part| ScratchStage {
            nodes: part.nodes.into_iter().sorted().collect(),
            ..stage.clone()
        }));
    }
    all
}
