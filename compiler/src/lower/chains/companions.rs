//! The steps that may run between two calls of one that streams in place; see `stencilc_plan::Companion`.

use itertools::Itertools;
use stencilc_plan::{Companion, FieldId, InPlace, Kernel, KernelId, Operand, Plan, StepId};

use crate::ir::{LoopNest, Nests, Read};
use crate::kernel::KernelBody;
use crate::lower::Lowered;
use crate::lower::table::shape;
use crate::schedule::Scheduler;
use crate::target::{Cpu, Target};

fn way_of(plan: &Plan, step: StepId) -> Option<&InPlace> {
    plan.steps[step.0].launches.first()?.in_place.as_ref()
}

/// Both steps go through the same tiles.
pub fn accompanies(plan: &Plan, nests: &Nests, other: StepId, streaming: StepId) -> bool {
    let Some(way) = way_of(plan, streaming) else { return false };
    let streams = |field: FieldId| way.fields.iter().any(|it| it.0 == field);
    let (step, operands) = (&plan.steps[other.0], &plan.steps[streaming.0].launches[0].operands);
    // The walls must stay where they are.
    let may_be_mask = |field| {
        way.keeping.is_some() && !streams(field) && operands.contains(&Operand::Current(field))
    };
    let reads_ghosts = |nest: &LoopNest| {
        nest.reads.iter().any(|read| streams(read.field) && leaves_block(plan, nest, read))
    };
    step.double_buffered.is_empty()
        && step
            .launches
            .iter()
            .all(|launch| launch.first_components.is_empty() && launch.accesses.is_empty())
        && !step.targets().any(may_be_mask)
        && !nests.steps[other.0].nests.iter().any(reads_ghosts)
}

/// In the odd phase, only those ghost cells have a place that the streaming step reads.
fn leaves_block(plan: &Plan, nest: &LoopNest, read: &Read) -> bool {
    let (cells, axes) = (nest.domain(&plan.program).cells, &plan.program.grid_of(read.field).axes);
    axes.iter().zip(read.offset).enumerate().any(|(axis, (along, by))| {
        let [first, last] =
            [cells.lo[axis] + i64::from(by.min(0)), cells.hi[axis] - 1 + i64::from(by.max(0))];
        by != 0
            && (first < 0 || last >= along.extent || along.block_of(first) != along.block_of(last))
    })
}

/// Gives them their kernels for the odd phase.
pub fn add_companions(Lowered { plan, bodies, .. }: &mut Lowered, nests: &Nests, cpu: &Cpu) {
    let pairs = plan.groups().flat_map(|(_, group)| {
        let streaming = group.steps.iter().filter(|&&it| way_of(plan, it).is_some());
        streaming.copied().cartesian_product(group.steps.clone())
    });
    let pairs = pairs.unique().filter(|&(streaming, it)| accompanies(plan, nests, it, streaming));
    for (streaming, step) in pairs.collect_vec() {
        let fields = way_of(plan, streaming).map_or(Vec::new(), |way| way.fields.clone());
        let mut kernels = Vec::new();
        for (launch, nest) in plan.steps[step.0].launches.iter().zip(&nests.steps[step.0].nests) {
            let KernelBody::Cells(mut body, _) = bodies[launch.kernel.0].clone() else { continue };
            for (field, offsets) in &fields {
                let position =
                    launch.operands.iter().position(|&it| it == Operand::Current(*field));
                body.odd_phase.extend(
                    position.map(|it| (it, offsets.iter().map(|to| to.distance).collect())),
                );
            }
            let (extents, target) = (nest.extents(&plan.program), Target::Cpu(*cpu));
            let scheduler = Scheduler {
                body: &body,
                storages: &plan.storages,
                extents,
                repeated: true,
                target,
            };
            let (schedule, expected) = scheduler.for_in_place(cpu);
            let (body, own) = (KernelBody::Cells(body, schedule), &plan.kernels[launch.kernel.0]);
            let name = format!("{}_odd{}", own.name, bodies.len());
            kernels.push(KernelId(bodies.len()));
            plan.kernels.push(Kernel { name, shape: shape(&body).1, expected, ..own.clone() });
            bodies.push(body);
        }
        let ways = plan.steps[streaming.0].launches.iter_mut().flat_map(|it| &mut it.in_place);
        ways.for_each(|way| way.companions.push(Companion { step, kernels: kernels.clone() }));
    }
}
