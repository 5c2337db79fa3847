//! One iteration of a stream as straight-line steps, which the model counts and the emitter follows.
//!
//! Offsets count from the first cell of a thread's patch, in the plane that the iteration delivers.
//! Values that read no cell have no steps: they are computed where they are used.

use indexmap::IndexSet;
use rustc_hash::{FxBuildHasher, FxHashSet};
use stencilc_plan::Storage;

use super::{Flow, Patch, Stage, Stages, moved};
use crate::ir::{Instance, Offset, Op, add_offsets, along};
use crate::kernel::{Body, Source};

/// A stage whose values are cells of a field. Each iteration begins by taking in a patch of them.
#[derive(Clone, Copy)]
pub struct Load {
    /// The position in the list of stages.
    pub stage: usize,
    pub field: usize,
    pub component: usize,
    /// Of one row of the patch. A field that lacks the lanes' axis has one value for all.
    pub lanes: u32,
    pub bytes: usize,
    /// Whether a ring takes it: `cp.async` copies whole words, and each plane has cells of its own.
    pub can_be_copied: bool,
}

#[derive(Clone, Copy)]
pub enum Step {
    Compute(Instance),
    /// Takes what the thread so many further along the lanes holds as `from`.
    Shuffle {
        to: Instance,
        from: Instance,
        threads: i32,
    },
    /// Takes the lanes from `first` on, which the thread so many further along the rows published.
    Receive {
        first: Instance,
        slot: usize,
        threads: i32,
    },
    /// Completes the effects' values for one row of the patch. Stores wait for the iteration's end.
    Deliver {
        row: i32,
    },
}

pub struct Iteration {
    pub flow: Flow,
    pub patch: Patch,
    /// The values at hand when an iteration begins. In the iteration before, each lay one plane further on.
    pub carried: IndexSet<Instance, FxBuildHasher>,
    /// By slot, the first lanes of the carried rows that go to shared memory.
    pub published: IndexSet<Instance, FxBuildHasher>,
    pub loads: Vec<Load>,
    pub steps: Vec<Step>,
    /// The values that the steps use and that read no cell.
    pub load_free: Vec<Instance>,
}

impl Iteration {
    pub fn of(body: &Body, storages: &[Storage], stages: &Stages, patch: Patch) -> Self {
        let (flow, carried, published) = (stages.flow, IndexSet::default(), IndexSet::default());
        let load = |(position, stage): (usize, &Stage)| {
            let Op::Input(Source::Cell { field, component }) = body.graph[stage.node].op else {
                return None;
            };
            let storage = &storages[body.storage_of(field).0];
            let has = |axis: usize| storage.axes[axis].step() != 0;
            let lanes = if has(flow.lane_axis) { patch.lanes as u32 } else { 1 };
            let bytes = storage.element.bytes() * lanes as usize;
            let can_be_copied = bytes >= 4 && has(flow.march_axis);
            Some(Load { stage: position, field, component, lanes, bytes, can_be_copied })
        };
        let loads = stages.list.iter().enumerate().filter_map(load).collect();
        let (steps, load_free) = (Vec::new(), Vec::new());
        let iteration = Self { flow, patch, carried, published, loads, steps, load_free };
        let mut builder = Builder { body, stages, iteration, known: FxHashSet::default() };
        let is_load = |stage: &Stage| matches!(body.graph[stage.node].op, Op::Input(_));
        for stage in stages.list.iter().filter(|stage| !is_load(stage)) {
            for row in 0..patch.rows {
                for (id, at) in builder.iteration.lanes(builder.iteration.first_lane(stage, row)) {
                    let operands = body.graph[id].op.operands();
                    builder.supply(operands.map(|id| body.graph.resolve(id, at)).collect());
                    builder.iteration.steps.push(Step::Compute((id, at)));
                }
            }
        }
        for row in 0..patch.rows {
            for cell in builder.iteration.cells(row) {
                builder.supply(body.roots(&[cell]));
            }
            builder.iteration.steps.push(Step::Deliver { row });
        }
        builder.iteration
    }

    /// What a stage makes in each iteration for the first cell of a row of the patch.
    pub fn first_lane(&self, stage: &Stage, row: i32) -> Instance {
        (stage.node, add_offsets(stage.base, self.flow.rows(row)))
    }

    pub fn lanes(&self, first: Instance) -> impl Iterator<Item = Instance> + use<> {
        let axis = self.flow.lane_axis;
        (0..self.patch.lanes).map(move |lane| moved(first, axis, lane))
    }

    /// The offsets of a row of the patch.
    pub fn cells(&self, row: i32) -> Vec<Offset> {
        let lane = |lane| along(self.flow.lane_axis, lane);
        (0..self.patch.lanes).map(|at| add_offsets(self.flow.rows(row), lane(at))).collect()
    }

    /// What a thread takes from a ring in each iteration.
    pub fn copied_bytes(&self) -> i64 {
        let copied = self.loads.iter().filter(|load| load.can_be_copied);
        copied.map(|load| load.bytes as i64).sum::<i64>() * i64::from(self.patch.rows)
    }

    pub fn publishes_a_load(&self, stages: &Stages, slot: usize) -> bool {
        self.loads.iter().any(|load| stages.list[load.stage].node == self.published[slot].0)
    }

    /// What becomes the carried value in the next iteration.
    pub fn successor(&self, carried: Instance) -> Instance {
        moved(carried, self.flow.march_axis, 1)
    }
}

struct Builder<'a> {
    body: &'a Body,
    stages: &'a Stages,
    iteration: Iteration,
    known: FxHashSet<Instance>,
}

impl Builder<'_> {
    /// Adds the steps that lead to these values from the stages.
    fn supply(&mut self, values: Vec<Instance>) {
        let (body, stages) = (self.body, self.stages);
        let missing = body.graph.instances_until(&values, |value| {
            if !stages.reads_cells[value.0.index()] {
                self.iteration.load_free.push(value);
                return true;
            }
            let stage = stages.holding(value);
            stage.inspect(|stage| self.fetch(stage, value));
            stage.is_some() || !self.known.insert(value)
        });
        self.iteration.steps.extend(missing.into_iter().map(Step::Compute));
    }

    /// Gets a stage's value from the thread that owns its cell. For a corner, that takes two hops.
    fn fetch(&mut self, stage: &Stage, value: Instance) {
        if self.known.contains(&value) {
            return;
        }
        let (flow, Patch { rows, lanes }, (id, at)) =
            (self.iteration.flow, self.iteration.patch, value);
        let sideways = at[flow.lane_axis].div_euclid(lanes);
        let across = (flow.row_of(at) - flow.row_of(stage.base)).div_euclid(rows);
        if sideways != 0 {
            let from = moved(value, flow.lane_axis, -sideways * lanes);
            self.fetch(stage, from);
            self.iteration.steps.push(Step::Shuffle { to: value, from, threads: sideways });
        } else if across != 0 {
            let first = moved(value, flow.lane_axis, -at[flow.lane_axis]);
            let own = (id, add_offsets(first.1, flow.rows(-across * rows)));
            self.iteration.lanes(own).for_each(|lane| self.fetch(stage, lane));
            let slot = self.iteration.published.insert_full(own).0;
            self.iteration.steps.push(Step::Receive { first, slot, threads: across });
            self.known.extend(self.iteration.lanes(first));
        } else {
            let age = stage.base[flow.march_axis] - at[flow.march_axis];
            self.iteration
                .carried
                .extend((0..age).map(|planes| moved(value, flow.march_axis, planes)));
        }
        self.known.insert(value);
    }
}
