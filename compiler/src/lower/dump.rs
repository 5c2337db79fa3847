//! The readable form of a plan and its kernels: `--emit ir`.

use std::fmt::{self, Write};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{FieldId, Launch, Operand, Plan};

use super::kernel::{Body, Effect, KernelBody, Nest, Schedule, Source};
use crate::ir::{Instance, NodeId, Op};

pub fn dump(plan: &Plan, bodies: &[KernelBody]) -> String {
    let mut text = String::new();
    // Writing to a string cannot fail.
    let _ = write_plan(&mut text, plan, bodies);
    text
}

fn write_plan(text: &mut String, plan: &Plan, bodies: &[KernelBody]) -> fmt::Result {
    let name = |field: FieldId| &plan.program.fields[field.0].name;
    for (field, planned) in plan.program.fields.iter().zip(&plan.fields) {
        let storage = &plan.storages[planned.storage.0];
        let ghosts = storage.axes.iter().map(|map| map.ghosts).collect_vec();
        let steps = storage.axes.iter().map(|map| map.step()).collect_vec();
        writeln!(
            text,
            "field {}: {}, ghosts {ghosts:?}, strides {steps:?}",
            field.name, field.element
        )?;
    }
    for step in &plan.steps {
        writeln!(text, "\nstep {}", step.name)?;
        for staged in &step.staged {
            let heirs = staged.heirs.iter().map(|&heir| format!(" -> {}", name(heir))).join("");
            let place = if staged.reuses_last_heir { "its last heir" } else { "a spare" };
            writeln!(text, "  stage {}{heirs} in {place}", name(staged.field))?;
        }
        step.launches.iter().try_for_each(|launch| write_launch(text, plan, launch))?;
    }
    for fusion in &plan.fusions {
        writeln!(text, "\nfusion {}", fusion.name)?;
        for candidate in &fusion.candidates {
            let kernels =
                candidate.launches(plan).map(|at| &plan.kernels[at.kernel.0].name).join(", ");
            writeln!(text, "  candidate {}: {kernels}", candidate.name)?;
        }
        fusion.obstacle.iter().try_for_each(|reason| writeln!(text, "  no deeper: {reason}"))?;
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
        if let KernelBody::Cells(body, _) | KernelBody::Boundary(body) = body {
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

fn write_launch(text: &mut String, plan: &Plan, launch: &Launch) -> fmt::Result {
    let name = |field: FieldId| &plan.program.fields[field.0].name;
    let axes = plan.program.grids[launch.space.grid.0].axes.len();
    for ((field, component), needs) in
        &launch.needs.iter().chunk_by(|need| (need.field, need.component))
    {
        let regions = needs.map(|need| format!("{:?}", &need.depth[..axes])).join(" ");
        writeln!(text, "  need {}.{component} {regions}", name(field))?;
    }
    let mut operands = launch.operands.iter().map(|operand| match *operand {
        Operand::Current(field) => name(field).clone(),
        Operand::Next(field) => format!("next {}", name(field)),
        other => format!("{other:?}").to_lowercase(),
    });
    writeln!(text, "  launch {}({})", plan.kernels[launch.kernel.0].name, operands.join(", "))
}

fn write_schedule(text: &mut String, body: &Body, schedule: &Schedule) -> fmt::Result {
    let axes = body.domain.extents.len();
    let Schedule { order, lanes, tile, nest } = schedule;
    write!(text, "  order {order:?}, lanes {lanes}, tile {:?}", &tile[..axes])?;
    match nest {
        Nest::Host(nest) => writeln!(text, ", jam {:?}, streaming {}", nest.jam, nest.streaming),
        Nest::Stream(nest) => {
            let (threads, overlap) = (&nest.threads[..axes], &nest.overlap[..axes]);
            let (rows, march, prefetch) =
                (nest.patch.rows, nest.flow.march_axis, nest.flow.prefetch);
            write!(text, ", threads {threads:?}, stream {march}, rows {rows}")?;
            write!(text, ", overlap {overlap:?}, prefetch {prefetch}, ring {}", nest.ring_depth)?;
            writeln!(text, ", unroll {}, shared {}", nest.unroll, nest.shared.bytes())
        }
        Nest::Gpu(nest) => {
            writeln!(text, ", threads {:?}, march {:?}", &nest.threads[..axes], nest.march)
        }
    }
}

fn write_body(text: &mut String, body: &Body) -> fmt::Result {
    let (graph, axes) = (&body.graph, body.domain.extents.len());
    let source = |source| match source {
        Source::Parameter(position) => format!("p{position}"),
        Source::Cell { field, component } => format!("p{field}.{component}"),
    };
    let mut names = FxHashMap::<Instance, String>::default();
    let mut count = 0;
    for (id, at) in body.instances(&[[0; _]]) {
        let place = if at == [0; _] { String::new() } else { format!("{:?}", &at[..axes]) };
        let operation = match graph[id].op {
            Op::Constant(value) => Err(format!("{value:?}")),
            Op::Input(input) => Err(source(input) + &place),
            Op::Coordinate(axis) => Err(format!("axis{axis}{place}")),
            Op::Local(axis) => Err(format!("local{axis}{place}")),
            Op::Unary(op, _) => Ok(format!("{op:?}").to_lowercase()),
            Op::Binary(op, ..) => Ok(format!("{op:?}").to_lowercase()),
            Op::Fma(..) => Ok("fma".into()),
            Op::Select(..) => Ok("select".into()),
            Op::Cast(_) | Op::Shift(..) => Ok("cast".into()),
            Op::InRange { len, .. } => Ok(format!("below {len}")),
            Op::Element(array, _) => Ok(format!("element {}", source(array))),
            Op::Random(_) => Ok(format!("random{place}")),
        };
        let name = match operation {
            Err(leaf) => leaf,
            Ok(operation) => {
                let operands =
                    graph[id].op.operands().map(|id| &names[&graph.resolve(id, at)]).join(", ");
                count += 1;
                writeln!(text, "  v{count}: {} = {operation} {operands}", graph[id].ty)?;
                format!("v{count}")
            }
        };
        names.insert((id, at), name);
    }
    let name = |id: NodeId| &names[&graph.resolve(id, [0; _])];
    body.effects.iter().try_for_each(|effect| match *effect {
        Effect::Store { field, component, value } => {
            writeln!(text, "  p{field}.{component} = {}", name(value))
        }
        Effect::Check { failed, .. } => writeln!(text, "  fail if {}", name(failed)),
        Effect::Reduce(reducer, term) => writeln!(text, "  {reducer:?} {}", name(term)),
        Effect::Output(value) => writeln!(text, "  output {}", name(value)),
    })
}
