//! Makes one stencil of several iterations of a group, or of its steps and a reduction.

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_plan::{Action, Atom, Drawback, FieldId, Range, Selection, SourceSpan, Space};

use super::compose::{Component, Composer};
use super::groups::{Members, shifts_targets};
use crate::analysis::dependence::fields_read;
use crate::ir::{Assignment, Ir, Nests, NodeId, Stencil, StepNests};
use crate::passes::nests::{loop_nests, reducing_nests};

/// The most nodes in a time block, each counted once for every offset at which a cell uses it. That
/// count is cubic in the depth on three axes, and the time to lower the kernel follows it.
const MOST_INSTANCES: usize = 60_000;
/// The most ghost layers for a time block.
const MOST_REACH: i32 = 64;

pub struct Draft {
    pub iterations: u64,
    pub step: StepNests,
    pub skips_temporaries: bool,
}

/// Each draft goes on from the iterations of the one before.
pub struct Drafter<'a> {
    group: &'a Members,
    space: Space,
    iterations: u64,
    values: IndexMap<Component, NodeId>,
    /// The fields that an iteration replaces without reading, if another iteration is likely to follow.
    temporaries: Vec<FieldId>,
}

impl<'a> Drafter<'a> {
    pub fn new(group: &'a Members, space: Space) -> Self {
        Self { group, space, iterations: 0, values: IndexMap::new(), temporaries: Vec::new() }
    }

    /// A time block of this many iterations, or what stands against it.
    pub fn draft(&mut self, nests: &mut Nests, iterations: u64) -> Result<Draft, Drawback> {
        let Nests { ir, steps, .. } = nests;
        let all = all_cells(ir, self.space);
        let mut composer = Composer::new(ir, self.space, &all);
        composer.values = std::mem::take(&mut self.values);
        while self.iterations < iterations {
            composer.iterate(&self.group.actions, steps);
            self.iterations += 1;
            if self.iterations == 1 && self.group.obstacle.is_none() {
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
        check_size(ir, assignments.iter().map(|line| line.value))?;

        let names = self.group.steps().map(|step| &steps[step.0].name).unique().join("_");
        let name = if iterations > 1 {
            format!("{names}_time{iterations}")
        } else {
            format!("{names}_fused")
        };
        let span = SourceSpan::default();
        let stencil = Stencil { name, span, assignments, sweep: None, with_ghosts: false };
        let mut step = loop_nests(ir, &stencil, &[all]);
        self.reuse_temporaries(ir, &mut step);
        Ok(Draft { iterations, step, skips_temporaries: !self.temporaries.is_empty() })
    }

    /// New values go where a temporary was, which saves a back buffer.
    fn reuse_temporaries(&self, ir: &Ir, step: &mut StepNests) {
        let (fields, mut free) = (&ir.program.fields, self.temporaries.clone());
        for buffered in step.double_buffered.iter_mut().filter(|it| it.rotated.is_empty()) {
            let suits = |other: &FieldId| fields[other.0].is_stored_like(&fields[buffered.field.0]);
            if let Some(position) = free.iter().position(suits) {
                buffered.rotated.push(free.remove(position));
                buffered.reuses_oldest = true;
            }
        }
    }
}

fn all_cells(ir: &Ir, space: Space) -> Selection {
    let grids = &ir.program.grids;
    let whole = space.whole(grids);
    let range = |axis: usize| Range {
        lo: Atom::Constant(0i64.into()),
        hi: Atom::Constant(whole.hi[axis].into()),
        fixed: !space.has(axis),
    };
    Selection { ranges: (0..grids[space.grid.0].axes.len()).map(range).collect(), own: false }
}

fn temporaries(composer: &Composer) -> Vec<FieldId> {
    let Composer { ir, values, .. } = composer;
    let read = fields_read(&ir.graph.operations(values.values().copied())).collect_vec();
    let is_replaced = |&field: &FieldId| {
        let mut components = 0..ir.program.fields[field.0].component_count();
        !read.contains(&field)
            && components.all(|component| values.contains_key(&(field, component)))
    };
    values.keys().map(|&(field, _)| field).unique().filter(is_replaced).collect()
}

fn check_size(ir: &Ir, values: impl Iterator<Item = NodeId>) -> Result<(), Drawback> {
    let graph = &ir.graph;
    let roots = values.map(|value| graph.resolve(value, [0; _])).collect_vec();
    let (mut count, mut is_far) = (0, false);
    graph.instances_until(&roots, |(_, at)| {
        count += 1;
        is_far |= at.iter().any(|distance| !(-MOST_REACH..=MOST_REACH).contains(distance));
        is_far || count > MOST_INSTANCES
    });
    match count {
        _ if is_far => Err(Drawback::Reach),
        0 => Err(Drawback::Idle),
        1..=MOST_INSTANCES => Ok(()),
        _ => Err(Drawback::Size),
    }
}

/// The group's steps, whose kernel reduces the new values as it stores them.
pub fn with_reduction(nests: &mut Nests, group: &Members) -> Option<Draft> {
    let Action::Reduce { reduction, selection, .. } = group.actions.last()? else { return None };
    let Nests { ir, steps, reductions, .. } = nests;
    let (space, mut reduced, reads) =
        (group.space?, ir.reduced_by(*reduction), &reductions[reduction.0].reads);
    // A shift may leave the selection, and must find the old values there.
    let all = all_cells(ir, space);
    let is_shifted = group.steps().any(|step| shifts_targets(reads, &ir.steps[step.0].assignments));
    let mut composer = Composer::new(ir, space, if is_shifted { &all } else { selection });
    composer.iterate(&group.actions, steps);
    reduced.iter_mut().for_each(|it| it.1 = composer.afterwards(it.1, reads));
    let line = |((field, component), value)| Assignment { field, component, selection: 0, value };
    let assignments = composer.values.into_iter().map(line).collect();
    if is_shifted {
        check_size(ir, reduced.iter().map(|it| it.1)).ok()?;
    }

    let name = group.steps().map(|step| &steps[step.0].name).unique().join("_") + "_reduce";
    let stencil =
        Stencil { name, span: SourceSpan::default(), assignments, sweep: None, with_ghosts: false };
    let step = reducing_nests(ir, &stencil, std::slice::from_ref(selection), reduced);
    (!step.nests.is_empty()).then_some(Draft { iterations: 1, step, skips_temporaries: false })
}
