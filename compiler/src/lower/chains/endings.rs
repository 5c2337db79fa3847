//! Joins a reduction that goes through skewed tiles with the steps before it; see `stencilc_plan::Ending`.

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Ending, Fusion, Gathering, Group, Kernel, KernelId, Launch, Operand, Overlap, Plan,
    ReductionId, StepId, Strategy, Tiles,
};

use crate::analysis::dependence::MOST_BEFORE_REDUCTION;
use crate::ir::{Nests, Op};
use crate::kernel::joint::{Member, fused, side_by_side};
use crate::kernel::{Body, KernelBody, Parameter};
use crate::lower::Lowered;
use crate::lower::table::shape;
use crate::schedule::Scheduler;
use crate::target::Target;

/// In operations for each byte of a cell: a step with more has no time to spare.
const LIGHT_STEP: f64 = 1.0;
/// Of a fusion. Heavier steps gain more from schedules of their own.
const MOST_WORK: usize = 64;

struct Joiner<'a> {
    plan: &'a Plan,
    bodies: &'a [KernelBody],
    nests: &'a Nests,
    tiles: &'a Tiles,
    target: Target,
}

pub fn add_kernels(
    Lowered { plan, bodies, .. }: &mut Lowered,
    nests: &Nests,
    last_steps: &FxHashMap<ReductionId, Vec<StepId>>,
    target: Target,
) {
    for id in plan.groups().map(|it| it.0).collect_vec() {
        let group = &plan.loops[id.0].groups[id.1];
        let tiles = group.candidates.iter().find_map(|it| {
            if let Strategy::Skewed(tiles) = &it.strategy { Some(tiles) } else { None }
        });
        let Some((&Ending { reduction, .. }, tiles)) = group.ending().zip(tiles) else { continue };
        let before = last_steps.get(&reduction).map_or(&[][..], Vec::as_slice);
        let (joined, added) =
            Joiner { plan, bodies, nests, tiles, target }.ending(group, reduction, before);
        if let Gathering::Calls { ending, .. } = &mut plan.loops[id.0].groups[id.1].gathering {
            *ending = Some(joined);
        }
        for (kernel, body) in added {
            plan.kernels.push(kernel);
            bodies.push(body);
        }
    }
}

impl Joiner<'_> {
    /// With the kernels that it needs.
    fn ending(
        &self,
        group: &Group,
        reduction: ReductionId,
        before: &[StepId],
    ) -> (Ending, Vec<(Kernel, KernelBody)>) {
        let (launch, mut added) = (&self.plan.reductions[reduction.0].launch, Vec::new());
        let mut add = |kind: &str, body: Body| {
            let (number, own) =
                (self.bodies.len() + added.len(), &self.plan.kernels[launch.kernel.0]);
            let (name, body) = (format!("{}_{kind}{number}", own.name), self.scheduled(body)?);
            added.push((
                Kernel { name, shape: shape(&body).1, expected: group.tried > 1, ..own.clone() },
                body,
            ));
            Some(KernelId(number))
        };
        let longest_first = (before.len().saturating_sub(MOST_BEFORE_REDUCTION)..before.len())
            .map(|it| &before[it..]);
        let (steps, body) = longest_first
            .into_iter()
            .find_map(|steps| Some((steps, self.fused_body(steps, reduction)?)))
            .unzip();
        let fusion = steps.zip(body.clone()).and_then(|(steps, body)| {
            Some(Fusion { steps: steps.to_vec(), kernel: add("fused", body)? })
        });
        let others = group.steps.iter().filter(|it| !steps.unwrap_or_default().contains(it));
        let overlap = self.lightest(others.copied()).and_then(|(step, ahead)| {
            let both = side_by_side(body.as_ref().or(self.body_of(launch))?, ahead);
            Some(Overlap { step, kernel: add("overlap", both)? })
        });
        (Ending { reduction, fusion, overlap }, added)
    }

    fn fused_body(&self, steps: &[StepId], id: ReductionId) -> Option<Body> {
        let (program, launch) = (&self.plan.program, &self.plan.reductions[id.0].launch);
        let cells = self.nests.reductions[id.0].domain(program).typical();
        // Fields share back buffers, so a later step might overwrite what an earlier one has left behind.
        let (last, earlier) = steps.split_last()?;
        let flipped = &self.plan.steps[last.0].double_buffered;
        let is_assigned_earlier =
            |field| earlier.iter().any(|it| self.plan.steps[it.0].targets().contains(&field));
        let suits = earlier.iter().all(|it| self.plan.steps[it.0].double_buffered.is_empty())
            && flipped.iter().all(|it| it.rotated.is_empty() && !is_assigned_earlier(it.field))
            && steps
                .iter()
                .flat_map(|it| &self.nests.steps[it.0].nests)
                .all(|it| it.domain(program).typical() == cells);
        if !suits {
            return None;
        }
        let member = |launch| {
            let (body, Launch { operands, first_components, .. }) = (self.body_of(launch)?, launch);
            Some(Member { body, operands: operands.clone(), first_components })
        };
        let members = steps.iter().map(|&step| member(self.only_launch(step)?));
        let (members, mut reduction) = (members.collect::<Option<Vec<_>>>()?, member(launch)?);
        for buffered in flipped {
            let flips =
                reduction.operands.iter_mut().filter(|it| **it == Operand::Current(buffered.field));
            flips.for_each(|operand| *operand = Operand::Next(buffered.field));
        }
        fused(&members, &reduction)
            .filter(|body| body.work(&body.instances(&[[0; _]])) <= MOST_WORK)
    }

    /// Among those that have time to spare, and can be moved.
    fn lightest(&self, steps: impl Iterator<Item = StepId>) -> Option<(StepId, &Body)> {
        let load = |step| {
            let body = self.body_of(self.only_launch(step)?).filter(|it| can_move(it))?;
            let storages = body.storages().map(|id| &self.plan.storages[id.0]);
            let bytes: usize = storages.map(|it| it.element.bytes() * it.components).sum();
            Some((body.work(&body.instances(&[[0; _]])) as f64 / bytes as f64, step, body))
        };
        let light = steps.filter_map(load).filter(|it| it.0 <= LIGHT_STEP);
        light.min_by(|a, b| a.0.total_cmp(&b.0)).map(|it| (it.1, it.2))
    }

    fn only_launch(&self, step: StepId) -> Option<&Launch> {
        self.plan.steps[step.0].launches.iter().exactly_one().ok()
    }

    /// If its loops are those of the tiles.
    fn body_of(&self, launch: &Launch) -> Option<&Body> {
        let KernelBody::Cells(body, schedule) = &self.bodies[launch.kernel.0] else { return None };
        let mut axes = body.storages().flat_map(|id| &self.plan.storages[id.0].axes);
        let suits = !schedule.has_stages()
            && schedule.order == self.tiles.order
            && launch.space == self.tiles.space
            && axes.all(|map| map.tile == 1);
        suits.then_some(body)
    }

    fn scheduled(&self, body: Body) -> Option<KernelBody> {
        let (block, target) = (self.tiles.space.block(&self.plan.program.grids, 0), self.target);
        let (storages, extents) =
            (&self.plan.storages, std::array::from_fn(|axis| block.extent(axis)));
        let scheduler = Scheduler { body: &body, storages, extents, repeated: true, target };
        let schedule = scheduler.for_skewed_tiles(target.cpu()?)?;
        Some(KernelBody::Cells(body, schedule))
    }
}

/// Whether moving its fields is all that it takes to move its box.
fn can_move(body: &Body) -> bool {
    body.parameters.iter().all(|it| matches!(it, Parameter::Field { .. } | Parameter::Scalar(_)))
        && body.domain.margin == 0
        && !body.graph.nodes().any(|it| {
            matches!(
                it.1.op,
                Op::Coordinate(_) | Op::Local(_) | Op::Random(_) | Op::Load(..) | Op::Element(..)
            )
        })
}
