//! `stencilc explain`: what a program will compute, send and allocate, on either device.
//!
//! Invariant: every figure comes from the plans that a run would use. Nothing is run or allocated.

mod gradients;
mod places;
mod schedules;
mod work;

use itertools::Itertools;
use stencilc_compiler::analysis::bounds::Domain;
use stencilc_compiler::ir::Ir;
use stencilc_compiler::{Compiled, Options, Pipeline, Target};
use stencilc_plan::{
    Action, ExchangeId, FieldId, Grid, KernelSource, Launch, Program, ReductionId, Selection,
    SourceSpan, Statement, StepId, excerpt, place, quoted,
};
use stencilc_runtime::device::amount;
use stencilc_runtime::{Allocations, Freight};
use tabwriter::Alignment;

pub use self::gradients::GradientMemory;
use self::places::Changes;
use crate::{Failure, aligned};

struct Explainer<'a> {
    ir: &'a Ir,
    program: &'a Program,
    host: &'a Compiled,
    gpu: &'a Compiled,
    /// The later steps are the compiler's.
    written_steps: usize,
}

/// A title, and lines with a label each.
type Section = (String, Vec<(&'static str, String)>);

/// The targets are a CPU and a GPU.
pub fn explain(
    ir: &Ir,
    targets: [Target; 2],
    strict_fp: bool,
    memory: GradientMemory,
) -> Result<String, Failure> {
    let [host, gpu] = targets.map(|target| {
        let compiled = Pipeline::default().compile(ir, &Options { target, strict_fp });
        compiled.map_err(|fault| Failure::within(&ir.program.sources, fault))
    });
    let (host, gpu, written_steps) = (&host?, &gpu?, ir.steps.len());
    let (ir, program) = (host.settled(), &host.settled().program);
    let explainer = Explainer { ir, program, host, gpu, written_steps };
    let mut sections = program.grids.iter().map(|grid| explainer.grid(grid)).collect_vec();
    let mut loops = Vec::new();
    explainer.host.plan().program.walk(|statement, depth| {
        loops.truncate(depth);
        sections.extend(explainer.statement(statement, loops.last()));
        loops.extend(
            statement
                .action
                .loop_body()
                .map(|body| Changes::in_loop(explainer.host.plan(), statement.action.sets(), body)),
        );
    });
    sections.extend((0..program.exchanges.len()).map(|id| explainer.exchange(ExchangeId(id))));
    sections.extend(explainer.outputs());
    sections.extend(explainer.gradients(memory));
    let sections = sections.into_iter().unique().map(|(title, lines)| {
        let lines = lines.iter().map(|(label, text)| format!("  {label}\t{text}")).join("\n");
        format!("{title}\n{}", aligned(&lines, Alignment::Left))
    });
    let (name, ranks) = (&program.sources[0].name, counted(program.ranks as u64, "rank"));
    let threads = counted(targets[0].cpu().map_or(0, |cpu| cpu.threads as u64), "thread");
    let title = format!("{name} on {ranks}, each with a GPU or this CPU, {threads}");
    Ok([title].into_iter().chain(sections).chain([explainer.memory()]).join("\n\n") + "\n")
}

impl<'a> Explainer<'a> {
    fn grid(&self, grid: &Grid) -> Section {
        let along = |figure: fn(&stencilc_plan::Axis) -> String| {
            grid.axes.iter().map(|axis| format!("{}: {}", axis.name, figure(axis))).join(", ")
        };
        let block = along(|axis| {
            [axis.extent / axis.blocks, axis.largest_block()].iter().dedup().join(" or ")
        });
        let copies = self.program.ranks as i64 / grid.block_count();
        let mut lines = vec![
            ("cells", along(|axis| axis.extent.to_string())),
            ("blocks", along(|axis| axis.blocks.to_string())),
            ("cells in a block", block),
        ];
        lines.extend((copies > 1).then(|| ("copies", format!("{copies} ranks hold each block"))));
        (format!("grid {}", grid.name), lines)
    }

    fn statement(
        &self,
        &Statement { span, ref action }: &Statement,
        changes: Option<&Changes>,
    ) -> Option<Section> {
        let text = || excerpt(self.program, span);
        let (span, title, lines) = match action {
            &Action::Step { step, .. } if self.gives_values_back(step) => (
                span,
                text(),
                vec![("rotation", "the two trade allocations; one copy follows the loop".into())],
            ),
            Action::Step { step, selections } => {
                let stencil = &self.ir.steps[step.0];
                let title = match stencil.name.strip_prefix("adjoint") {
                    Some(_) if step.0 >= self.written_steps => format!("back through {}", text()),
                    _ if stencil.span == span => text(),
                    _ => format!("stencil {}", stencil.name),
                };
                (
                    stencil.span,
                    title,
                    [self.step(*step, selections, changes), self.schedules(*step, selections)]
                        .concat(),
                )
            }
            Action::Reduce { reduction, selection, .. } => {
                let launch = &self.host.plan().reductions[reduction.0].launch;
                let mut lines = match self.first_in_pass(*reduction) {
                    Some(first) => {
                        vec![("pass", format!("that of {}", quoted(self.program, first)))]
                    }
                    None => self.launches(
                        std::slice::from_ref(launch),
                        std::slice::from_ref(selection),
                        changes,
                    ),
                };
                let stays = self.gpu.plan().reductions[reduction.0].merge.is_some();
                lines.extend(stays.then(|| ("GPU", "the result stays on the device".into())));
                (span, text(), lines)
            }
            &Action::ReduceAlong { target, reduction, ref selection } => {
                (span, text(), self.along(reduction, target, selection, changes))
            }
            Action::Collect { scatter, selection } => {
                (span, text(), self.scatter(*scatter, selection, changes))
            }
            _ => return None,
        };
        Some((format!("{}: {title}", place(self.program, span)), lines))
    }

    /// The earlier reduction that computes this one too.
    fn first_in_pass(&self, id: ReductionId) -> Option<SourceSpan> {
        let program = &self.host.plan().program;
        let (first, mut span) = (program.first_in_pass(id), None);
        program.walk(|statement, _| {
            if statement.action.reduction() == Some(first) {
                span = Some(statement.span);
            }
        });
        span.filter(|_| first != id)
    }

    /// Whether it was a copy in a loop, and now stands after the loop and goes the other way.
    fn gives_values_back(&self, id: StepId) -> bool {
        let (lines, mut targets) =
            (&self.ir.steps[id.0].assignments, self.host.plan().steps[id.0].targets());
        targets.next().is_some_and(|field| lines.iter().all(|line| line.field != field))
    }

    fn exchange(&self, id: ExchangeId) -> Section {
        let text =
            self.freight(&Freight::declared(self.host.plan(), id)).unwrap_or("nothing".into());
        (format!("exchange {}", self.program.exchanges[id.0].name), vec![("moves", text)])
    }

    /// Those that read other cells than their own.
    fn outputs(&self) -> impl Iterator<Item = Section> {
        let (plan, mut views) = (self.host.plan(), Vec::new());
        plan.program.walk(|statement, _| views.extend(statement.action.views()));
        let launches = views.into_iter().map(|(view, _)| &plan.views[view.0].launch);
        launches.filter(|launch| !launch.needs.is_empty() || !launch.accesses.is_empty()).map(
            |launch| {
                let title =
                    if launch.accesses.is_empty() { "shifted cells" } else { "cells at places" };
                (
                    format!("an output of {title}"),
                    self.launches(std::slice::from_ref(launch), &[], None),
                )
            },
        )
    }

    fn memory(&self) -> String {
        let both = [self.host, self.gpu].map(|compiled| Allocations::of(compiled.plan()));
        let row = |name: &str, bytes: &dyn Fn(&Allocations) -> u128| {
            let [cpu, gpu] = both.each_ref().map(bytes);
            (cpu + gpu > 0).then(|| format!("{}\t{}\t  {name}", size(cpu), size(gpu)))
        };
        let fields = 0..self.program.fields.len();
        let fields = fields.map(|index| row(self.name(FieldId(index)), &|all| all.fields[index]));
        let others = [
            row("back buffers, for new values", &|all| all.back_buffers),
            row("buffers", &|all| all.buffers),
            row("in all", &Allocations::total),
        ];
        let rows = fields.chain(others).flatten();
        let lines = ["CPU\tGPU\t".into()].into_iter().chain(rows).join("\n");
        format!("memory on each rank\n{}", aligned(&lines, Alignment::Right))
    }

    fn domain(&self, launch: &Launch, selections: &[Selection]) -> Domain {
        Domain::of(&self.program.grids, launch.space, selection(launch, selections))
    }
}

/// `None` for all cells.
fn selection<'a>(launch: &Launch, selections: &'a [Selection]) -> Option<&'a Selection> {
    selections.get(launch.selection?)
}

fn size(bytes: u128) -> String {
    amount(u64::try_from(bytes).unwrap_or(u64::MAX))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
