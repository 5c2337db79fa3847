//! Makes one stencil of several turns of a run, or of a step and a reduction.

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_plan::{Action, Atom, FieldId, Range, Selection, Space};

use super::compose::{Component, Composer};
use super::legal::{fields_read, operations};
use super::runs::Run;
use crate::ir::{Assignment, Checked, NodeId, Stencil};
use crate::lower::demands::Demands;
use crate::lower::passes::{Pass, Passes, plan_passes};
use crate::lower::storage::stored_alike;

/// The most nodes in a pass, each counted once for every offset at which a cell uses it. That
/// count is cubic in the depth on three axes, and the time to lower the pass follows it.
const MOST_INSTANCES: usize = 60_000;
/// The most ghost layers for a pass.
const MOST_REACH: i32 = 64;

pub struct Draft {
    pub turns: u64,
    pub step: Passes,
    pub skips_temporaries: bool,
}

/// Each draft goes on from the turns of the one before.
pub struct Drafter<'a> {
    run: &'a Run,
    space: Space,
    steps: &'a [Passes],
    turns: u64,
    values: IndexMap<Component, NodeId>,
    /// The fields that a turn replaces without reading, if another turn is likely to follow.
    temporaries: Vec<FieldId>,
}

impl<'a> Drafter<'a> {
    pub fn new(run: &'a Run, space: Space, steps: &'a [Passes]) -> Self {
        Self { run, space, steps, turns: 0, values: IndexMap::new(), temporaries: Vec::new() }
    }

    /// A pass of this many turns, or what stands against it.
    pub fn draft(&mut self, checked: &mut Checked, turns: u64) -> Result<Draft, &'static str> {
        let all = self.all_cells(checked);
        let mut composer = Composer::new(checked, self.space, &all);
        composer.values = std::mem::take(&mut self.values);
        while self.turns < turns {
            composer.turn(&self.run.actions, self.steps);
            self.turns += 1;
            if self.turns == 1 && self.run.obstacle.is_none() {
                self.temporaries = temporaries(&composer);
            }
        }
        self.values = composer.values.clone();
        let changed = self.values.iter().filter(|&(&target, &value)| {
            !self.temporaries.contains(&target.0) && value != composer.initial(target)
        });
        let line =
            |(&(field, component), &value)| Assignment { field, component, selection: 0, value };
        let assignments = changed.map(line).collect_vec();
        check_size(checked, &assignments)?;

        let names = self.run.steps().map(|step| &self.steps[step.0].name).unique().join("_");
        let name =
            if turns > 1 { format!("{names}_time{turns}") } else { format!("{names}_fused") };
        let stencil =
            Stencil { name, site: self.run.site, assignments, sweep: None, with_ghosts: false };
        let mut step = plan_passes(checked, &stencil, &[all]);
        self.stage_in_temporaries(checked, &mut step);
        Ok(Draft { turns, step, skips_temporaries: !self.temporaries.is_empty() })
    }

    fn all_cells(&self, checked: &Checked) -> Selection {
        let grids = &checked.program.grids;
        let whole = self.space.whole(grids);
        let range = |axis: usize| Range {
            lo: Atom::Constant(0i64.into()),
            hi: Atom::Constant(whole.hi[axis].into()),
            fixed: !self.space.has(axis),
        };
        Selection {
            ranges: (0..grids[self.space.grid.0].axes.len()).map(range).collect(),
            own: false,
        }
    }

    /// New values go where a temporary was, which saves a spare allocation.
    fn stage_in_temporaries(&self, checked: &Checked, step: &mut Passes) {
        let (fields, mut free) = (&checked.program.fields, self.temporaries.clone());
        for staged in step.staged.iter_mut().filter(|staged| staged.heirs.is_empty()) {
            let suits = |other: &FieldId| stored_alike(&fields[other.0], &fields[staged.field.0]);
            if let Some(position) = free.iter().position(suits) {
                staged.heirs.push(free.remove(position));
                staged.reuses_last_heir = true;
            }
        }
    }
}

fn temporaries(composer: &Composer) -> Vec<FieldId> {
    let Composer { checked, values, .. } = composer;
    let read = fields_read(&operations(&checked.graph, values.values().copied())).collect_vec();
    let is_replaced = |&field: &FieldId| {
        let mut components = 0..checked.program.fields[field.0].component_count();
        !read.contains(&field)
            && components.all(|component| values.contains_key(&(field, component)))
    };
    values.keys().map(|&(field, _)| field).unique().filter(is_replaced).collect()
}

fn check_size(checked: &Checked, assignments: &[Assignment]) -> Result<(), &'static str> {
    let graph = &checked.graph;
    let roots = assignments.iter().map(|line| graph.resolve(line.value, [0; _])).collect_vec();
    let (mut count, mut is_far) = (0, false);
    graph.instances_until(&roots, |(_, at)| {
        count += 1;
        is_far |= at.iter().any(|distance| !(-MOST_REACH..=MOST_REACH).contains(distance));
        is_far || count > MOST_INSTANCES
    });
    match count {
        _ if is_far => Err("would read too far"),
        0 => Err("would do no more than the last"),
        1..=MOST_INSTANCES => Ok(()),
        _ => Err("would be too large"),
    }
}

/// The run's step, whose kernel reduces the new values as it stores them.
pub fn with_reduction(checked: &mut Checked, run: &Run, demands: &Demands) -> Option<Draft> {
    let [Action::Step { step, selections }, Action::Reduce { reduction, selection, .. }] =
        run.actions.as_slice()
    else {
        return None;
    };
    let (space, term) = (run.space?, checked.reductions[reduction.0]);
    let mut composer = Composer::new(checked, space, selection);
    composer.turn(&run.actions, demands.steps);
    let term = composer.afterwards(term);

    let mut step = plan_passes(checked, &checked.steps[step.0], selections);
    step.name += "_reduce";
    let pass = step.passes.first_mut()?;
    pass.reduction = Some((checked.program.reductions[reduction.0].reducer, term));
    let reads = Pass::query(checked, space, &[term]).reads;
    pass.reads = pass.reads.iter().copied().chain(reads).unique().collect();
    Some(Draft { turns: 1, step, skips_temporaries: false })
}
