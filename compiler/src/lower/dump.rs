//! The readable form of a plan and its kernels: `--emit ir`.

use std::fmt::{self, Formatter};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Binary, Ending, FieldId, Launch, Limit, Loop, Need, Operand, Plan, StepId, place,
};

use super::Lowered;
use crate::ir::{NodeId, Offset, Op, write_values};
use crate::kernel::{Body, Effect, Fission, KernelBody, Nest, Schedule, Source};

impl fmt::Display for Lowered {
    fn fmt(&self, text: &mut Formatter) -> fmt::Result {
        write_plan(text, &self.plan, &self.bodies)
    }
}

fn write_plan(text: &mut Formatter, plan: &Plan, bodies: &[KernelBody]) -> fmt::Result {
    for (field, planned) in plan.program.fields.iter().zip(&plan.fields) {
        let storage = &plan.storages[planned.storage.0];
        let ghosts = storage.axes.iter().map(|map| map.ghosts).collect_vec();
        let steps = storage.axes.iter().map(|map| map.step()).collect_vec();
        writeln!(
            text,
            "storage {}: {}, ghosts {ghosts:?}, strides {steps:?}",
            field.title(),
            field.element
        )?;
    }
    for step in &plan.steps {
        writeln!(text, "\nstep {}", step.name)?;
        step.launches.iter().try_for_each(|launch| write_launch(text, plan, launch))?;
    }
    for Loop { span, groups } in &plan.loops {
        writeln!(text, "\nloop at {}", place(&plan.program, *span))?;
        for group in groups {
            let steps = group.steps.iter().map(|step| &plan.steps[step.0].name).join(", ");
            writeln!(text, "  group of {steps}")?;
            for (position, candidate) in group.candidates.iter().enumerate() {
                let kernels = candidate.launches(plan).map(|it| &plan.kernels[it.kernel.0].name);
                let kernels = kernels.map(|name| format!(" {name}")).join(",");
                let kind = if position < group.tried { "candidate" } else { "on request" };
                let colon = if kernels.is_empty() { "" } else { ":" };
                writeln!(text, "    {kind} {}{colon}{kernels}", candidate.name)?;
            }
            if let Some(Ending { fusion, overlap, .. }) = group.ending() {
                let name = |step: &StepId| &plan.steps[step.0].name;
                if let Some(it) = fusion {
                    let steps = it.steps.iter().map(name).join(", ");
                    writeln!(text, "    in tiles, its reduction shares a kernel with {steps}")?;
                }
                if let Some(it) = overlap {
                    writeln!(text, "    in tiles, {} overlaps its reduction", name(&it.step))?;
                }
            }
            let mut reasons = group.obstacle.iter().map(|it| it.describe(&plan.program));
            reasons.try_for_each(|reason| writeln!(text, "    no deeper, as {reason}"))?;
        }
    }
    for (kind, queries) in [("reduction", &plan.reductions), ("view", &plan.views)] {
        for query in queries {
            writeln!(text, "\n{kind}")?;
            write_launch(text, plan, &query.launch)?;
        }
    }
    for (kernel, body) in plan.kernels.iter().zip(bodies).filter(|(kernel, _)| kernel.expected) {
        writeln!(text, "\nkernel {}", kernel.name)?;
        if let KernelBody::Cells(body, schedule) = body {
            write_schedule(text, body, schedule)?;
        }
        if let KernelBody::Cells(body, _) | KernelBody::Boundary(body) | KernelBody::Scalars(body) =
            body
        {
            write_body(text, body)?;
        }
    }
    // The tuner's other streams, with no more than `bench/gpu/sass_report.py` needs.
    for (kernel, body) in plan.kernels.iter().zip(bodies).filter(|(kernel, _)| !kernel.expected) {
        if let KernelBody::Cells(body, schedule @ Schedule { nest: Nest::Stream(_), .. }) = body {
            writeln!(text, "\ncandidate kernel {}", kernel.name)?;
            write_schedule(text, body, schedule)?;
        }
    }
    Ok(())
}

fn write_launch(text: &mut Formatter, plan: &Plan, launch: &Launch) -> fmt::Result {
    let name = |field: FieldId| plan.program.fields[field.0].title();
    let axes = plan.program.grids[launch.space.grid.0].axes.len();
    let region = |Need { region, .. }: &Need| {
        let limits = region.limits.iter().map(|Limit { axis, readers, offsets }| {
            format!("(axis {axis} from {readers:?} by {offsets:?})")
        });
        format!("{:?}{}", &region.depth[..axes], limits.format(""))
    };
    for ((field, component), needs) in &launch
        .needs
        .iter()
        .chain(&launch.placed_needs)
        .chunk_by(|need| (need.field, need.component))
    {
        let regions = needs.map(region).join(" ");
        writeln!(text, "  need {}.{component} {regions}", name(field))?;
    }
    let mut operands = launch.operands.iter().map(|operand| match *operand {
        Operand::Current(field) => name(field).into(),
        Operand::Next(field) => format!("next {}", name(field)),
        Operand::Memory(field) => format!("all of {}", name(field)),
        other => format!("{other:?}").to_lowercase(),
    });
    writeln!(text, "  launch {}({})", plan.kernels[launch.kernel.0].name, operands.join(", "))
}

fn write_schedule(text: &mut Formatter, body: &Body, schedule: &Schedule) -> fmt::Result {
    let axes = body.domain.extents.len();
    let Schedule { order, lanes, tile, nest } = schedule;
    write!(text, "  order {order:?}, lanes {lanes}, tile {:?}", &tile[..axes])?;
    match nest {
        Nest::Host(nest) => {
            let even = if nest.jams_even_rows { " from even rows" } else { "" };
            write!(text, ", jam {:?}{even}, streaming {}", nest.jam, nest.streaming)?;
            let fissions = nest.stages.iter().map(|it| &it.fission).chain([&nest.fission]);
            for Fission(loops) in fissions.filter(|it| !it.0.is_empty()) {
                write!(text, ", fission {:?}", loops.iter().map(Vec::len).collect_vec())?;
            }
            if !nest.realigned.is_empty() {
                write!(text, ", {} realigned", nest.realigned.len())?;
            }
            if nest.subnormals.is_some() {
                write!(text, ", scales subnormals")?;
            }
            let is_sum = |&&id: &&NodeId| {
                matches!(body.graph[id].op, Op::Binary(Binary::Add | Binary::Sub, ..))
            };
            let sums = nest.multiplied.iter().filter(is_sum).count();
            for (count, unit) in [(nest.multiplied.len() - sums, "divider"), (sums, "adders")] {
                if count > 0 {
                    write!(text, ", {count} without the {unit}")?;
                }
            }
            writeln!(text)
        }
        Nest::Staged(nest) => writeln!(text, ", {} threads", nest.threads),
        Nest::Stream(nest) => {
            let (threads, overlap) = (&nest.threads[..axes], &nest.overlap[..axes]);
            let (rows, march, prefetch) =
                (nest.patch.rows, nest.flow.march_axis, nest.flow.prefetch);
            write!(text, ", threads {threads:?}, stream {march}, rows {rows}")?;
            write!(text, ", overlap {overlap:?}, prefetch {prefetch}, ring {}", nest.ring_depth)?;
            writeln!(text, ", unroll {}, shared {}", nest.unroll, nest.shared.bytes())
        }
        Nest::Along(nest) => writeln!(
            text,
            ", slices {:?}, result {:?}",
            &nest.along.slices[..axes],
            nest.along.result
        ),
        Nest::Gpu(nest) => {
            writeln!(text, ", threads {:?}, march {:?}", &nest.threads[..axes], nest.march)
        }
    }?;
    schedule.stages().iter().try_for_each(|stage| {
        let [low, high] = stage.reach.each_ref().map(|end| &end[..axes]);
        writeln!(text, "  stage of {} values from {low:?} to {high:?}", stage.nodes.len())
    })
}

fn write_body(text: &mut Formatter, body: &Body) -> fmt::Result {
    let (graph, axes) = (&body.graph, body.domain.extents.len());
    let leaf = |op, at: Offset| {
        let place = if at == [0; _] { String::new() } else { format!("{:?}", &at[..axes]) };
        match op {
            Op::Input(Source::Parameter(position)) => format!("p{position}{place}"),
            Op::Input(Source::Cell { field, component }) => format!("p{field}.{component}{place}"),
            Op::Coordinate(axis) => format!("axis{axis}{place}"),
            Op::Local(axis) => format!("local{axis}{place}"),
            _ => place,
        }
    };
    let roots = body.effects.iter().flat_map(|effect| effect.nodes()).collect_vec();
    let names: FxHashMap<_, _> =
        roots.iter().zip(write_values(text, graph, &roots, leaf)?).collect();
    let name = |id: NodeId| &names[&id];
    body.siblings
        .iter()
        .try_for_each(|group| writeln!(text, "  together: {} values", group.len()))?;
    body.effects.iter().try_for_each(|effect| match *effect {
        Effect::Store { field, component, value } => {
            writeln!(text, "  p{field}.{component} = {}", name(value))
        }
        Effect::Check { failed, .. } => writeln!(text, "  fail if {}", name(failed)),
        Effect::Reduce(reducer, term) => writeln!(text, "  {reducer:?} {}", name(term)),
        Effect::Output(value) => writeln!(text, "  output {}", name(value)),
    })
}
