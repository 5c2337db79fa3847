//! Joins a reduction that goes through skewed tiles with a step before it; see `stencilc_plan::Overlap`.

use itertools::Itertools;
use stencilc_plan::{Gathering, Group, Kernel, KernelId, Launch, Overlap, StepId, Strategy};

use crate::ir::{Node, NodeId, Op};
use crate::kernel::{Body, Effect, KernelBody, Parameter, Source};
use crate::lower::Lowered;
use crate::lower::table::shape;
use crate::schedule::Scheduler;
use crate::target::Target;

/// In operations for each byte of a cell: a step with more has no time to spare.
const LIGHT_STEP: f64 = 1.0;

pub fn add_overlaps(lowered: &mut Lowered, target: Target) {
    let groups = lowered.plan.groups().map(|it| it.0).collect_vec();
    for id in groups {
        let Some((step, kernel, body)) =
            overlapping(lowered, &lowered.plan.loops[id.0].groups[id.1], target)
        else {
            continue;
        };
        let Lowered { plan, bodies, .. } = lowered;
        if let Gathering::Calls { overlap, .. } = &mut plan.loops[id.0].groups[id.1].gathering {
            *overlap = Some(Overlap { step, kernel: KernelId(bodies.len()) });
        }
        plan.kernels.push(kernel);
        bodies.push(body);
    }
}

fn overlapping(
    Lowered { plan, bodies, .. }: &Lowered,
    group: &Group,
    target: Target,
) -> Option<(StepId, Kernel, KernelBody)> {
    let Gathering::Calls { reduction: Some(reduction), .. } = group.gathering else { return None };
    let tiles = group.candidates.iter().find_map(|it| {
        if let Strategy::Skewed(tiles) = &it.strategy { Some(tiles) } else { None }
    })?;
    let body_of = |launch: &Launch| match &bodies[launch.kernel.0] {
        KernelBody::Cells(body, schedule)
            if !schedule.has_stages() && schedule.order == tiles.order =>
        {
            let is_untiled =
                body.storages().all(|id| plan.storages[id.0].axes.iter().all(|map| map.tile == 1));
            (is_untiled && launch.space == tiles.space).then_some(body)
        }
        _ => None,
    };
    let load = |&step: &StepId| {
        let body = body_of(plan.steps[step.0].launches.iter().exactly_one().ok()?)
            .filter(|it| can_move(it))?;
        let bytes: usize = body
            .storages()
            .map(|id| &plan.storages[id.0])
            .map(|it| it.element.bytes() * it.components)
            .sum();
        let work: usize =
            body.instances(&[[0; _]]).iter().map(|it| body.graph[it.0].op.work()).sum();
        Some((work as f64 / bytes as f64, step, body))
    };
    let (_, step, body) = group
        .steps
        .iter()
        .filter_map(load)
        .filter(|it| it.0 <= LIGHT_STEP)
        .min_by(|a, b| a.0.total_cmp(&b.0))?;
    let launch = &plan.reductions[reduction.0].launch;
    let body = side_by_side(body_of(launch)?, body);
    let block = tiles.space.block(&plan.program.grids, 0);
    let extents = std::array::from_fn(|axis| block.extent(axis));
    let scheduler =
        Scheduler { body: &body, storages: &plan.storages, extents, repeated: true, target };
    let schedule = scheduler.for_skewed_tiles(target.cpu()?)?;
    let (body, own) = (KernelBody::Cells(body, schedule), &plan.kernels[launch.kernel.0]);
    let name = format!("{}_overlap{}", own.name, bodies.len());
    Some((
        step,
        Kernel { name, shape: shape(&body).1, expected: group.tried > 1, ..own.clone() },
        body,
    ))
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

fn side_by_side(first: &Body, second: &Body) -> Body {
    let (mut body, skipped, mut copies) =
        (first.clone(), first.parameters.len(), Vec::<NodeId>::new());
    for (_, &node) in second.graph.nodes() {
        let op = node.op.map(
            |id| copies[id.index()],
            |source| match source {
                Source::Parameter(position) => Source::Parameter(skipped + position),
                Source::Cell { field, component } => {
                    Source::Cell { field: skipped + field, component }
                }
            },
        );
        copies.push(body.graph.add(Node { op, ..node }));
    }
    body.parameters.extend(&second.parameters);
    body.effects.extend(second.effects.iter().map(
        |effect| match effect.map(|id| copies[id.index()]) {
            Effect::Store { field, component, value } => {
                Effect::Store { field: skipped + field, component, value }
            }
            other => other,
        },
    ));
    body
}
