//! `stencilc explain`: what a program will compute, send and allocate, on either device.
//!
//! Invariant: every figure comes from the plans that a run would use. Nothing is run or allocated.

mod schedules;
mod work;

use itertools::Itertools;
use stencilc::{Failure, excerpt, place};
use stencilc_compiler::ir::Ir;
use stencilc_compiler::{Compiled, Options, Pipeline, Target};
use stencilc_plan::{
    Action, Atom, CellBox, ExchangeId, Grid, Launch, Program, Range, Result, Selection, Space,
    Statement,
};
use stencilc_runtime::comm::World;
use stencilc_runtime::device::{self, Device, DeviceChoice, amount};
use stencilc_runtime::engine::survey::{Allocations, Freight};
use tabwriter::Alignment;

use super::table::aligned;

struct Explainer<'a> {
    ir: &'a Ir,
    program: &'a Program,
    host: Compiled,
    gpu: Compiled,
    cpu: Box<dyn Device>,
}

/// A title, and lines with a label each.
type Section = (String, Vec<(&'static str, String)>);

pub fn explain(ir: &Ir, threads: Option<usize>, strict_fp: bool) -> Result<String, Failure> {
    let program = &ir.program;
    let open = || {
        let lower = |target| Pipeline::default().compile(ir, &Options { target, strict_fp });
        let cpu = device::open(DeviceChoice::Cpu, threads, &World::in_process(1)[0])?;
        Ok(Explainer {
            ir,
            program,
            host: lower(Target::this_cpu(cpu.threads()))?,
            gpu: lower(Target::RECENT_GPU)?,
            cpu,
        })
    };
    let mut explainer = open().map_err(|fault| Failure::within(&program.sources, fault))?;

    let mut sections = program.grids.iter().map(|grid| explainer.grid(grid)).collect_vec();
    for proc in &explainer.host.plan().program.procs.clone() {
        explainer.block(&proc.body, None, &mut sections);
    }
    sections.extend((0..program.exchanges.len()).map(|id| explainer.exchange(ExchangeId(id))));
    sections.extend(explainer.outputs());
    let sections = sections.into_iter().unique().map(|(title, lines)| {
        let lines = lines.iter().map(|(label, text)| format!("  {label}\t{text}")).join("\n");
        format!("{title}\n{}", aligned(&lines, Alignment::Left))
    });
    let (name, ranks) = (&program.sources[0].name, counted(program.ranks as u64, "rank"));
    let title = format!("{name} on {ranks}, each with a GPU or this {}", explainer.cpu.describe());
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
        let lines = vec![
            ("cells", along(|axis| axis.extent.to_string())),
            ("blocks", along(|axis| axis.blocks.to_string())),
            ("cells in a block", block),
        ];
        (format!("grid {}", grid.name), lines)
    }

    /// `turn` is the body of the innermost loop around these statements.
    fn block(
        &mut self,
        body: &[Statement],
        turn: Option<&[Statement]>,
        sections: &mut Vec<Section>,
    ) {
        for Statement { span, action } in body {
            match action {
                Action::If { then, otherwise, .. } => {
                    self.block(then, turn, sections);
                    self.block(otherwise, turn, sections);
                }
                Action::Loop(body) | Action::For { body, .. } => {
                    self.block(body, Some(body), sections);
                }
                Action::Step { step, selections } => {
                    let stencil = &self.ir.steps[step.0];
                    let title = match stencil.span == *span {
                        true => excerpt(self.program, *span),
                        false => format!("stencil {}", stencil.name),
                    };
                    let mut lines = self.step(*step, selections);
                    if let Some(turn) = turn {
                        lines.extend(self.on_cpu(*step, selections, turn));
                        lines.extend(self.on_gpu(*step, selections));
                    } else {
                        lines.push(("schedule", "plain, as it stands in no loop".into()));
                    }
                    sections
                        .push((format!("{}: {title}", place(self.program, stencil.span)), lines));
                }
                Action::Reduce { reduction, selection, .. } => {
                    let launch = &self.host.plan().reductions[reduction.0].launch;
                    let lines = self
                        .launches(std::slice::from_ref(launch), std::slice::from_ref(selection));
                    let (place, text) = (place(self.program, *span), excerpt(self.program, *span));
                    sections.push((format!("{place}: {text}"), lines));
                }
                _ => {}
            }
        }
    }

    fn exchange(&self, id: ExchangeId) -> Section {
        let exchange = &self.program.exchanges[id.0];
        let space = exchange.lines.first().map(|line| self.program.fields[line.field.0].space);
        let freight =
            space.map(|space| Freight::declared(self.host.plan(), self.busiest(space), id));
        let text = freight.and_then(|freight| self.freight(&freight));
        let text = text.unwrap_or_else(|| "nothing".into());
        (format!("exchange {}", exchange.name), vec![("moves", text)])
    }

    /// Those that need ghost cells.
    fn outputs(&self) -> impl Iterator<Item = Section> {
        let launches = self.host.plan().views.iter().map(|view| &view.launch);
        launches.filter(|launch| !launch.needs.is_empty()).map(|launch| {
            ("an output of shifted cells".into(), self.launches(std::slice::from_ref(launch), &[]))
        })
    }

    fn memory(&self) -> String {
        let both = [&self.host, &self.gpu].map(|compiled| Allocations::of(compiled.plan()));
        let row = |name: &str, bytes: &dyn Fn(&Allocations) -> u128| {
            let [cpu, gpu] = both.each_ref().map(bytes);
            (cpu + gpu > 0).then(|| format!("{}\t{}\t  {name}", size(cpu), size(gpu)))
        };
        let fields = self.program.fields.iter().enumerate();
        let fields = fields.map(|(index, field)| row(&field.name, &|all| all.fields[index]));
        let others = [
            row("second allocations, for new values", &|all| all.back_buffers),
            row("buffers", &|all| all.buffers),
            row("in all", &Allocations::total),
        ];
        let rows = fields.chain(others).flatten();
        let lines = ["CPU\tGPU\t".into()].into_iter().chain(rows).join("\n");
        format!("memory on each rank\n{}", aligned(&lines, Alignment::Right))
    }

    /// A rank with a largest block and as many neighbours as any.
    fn busiest(&self, space: Space) -> usize {
        let grid = &self.program.grids[space.grid.0];
        let inner = |axis: usize| grid.axes.get(axis).map_or(0, |axis| i64::from(axis.blocks > 2));
        grid.rank_at(&std::array::from_fn(inner))
    }
}

/// The box that a launch covers at most: a bound that depends on the run is taken as the grid's.
fn widest(program: &Program, launch: &Launch, selections: &[Selection]) -> CellBox {
    let mut cells = launch.space.whole(&program.grids);
    for (axis, range) in ranges(launch, selections).iter().enumerate() {
        for (bound, atom) in [(&mut cells.lo[axis], range.lo), (&mut cells.hi[axis], range.hi)] {
            if let Atom::Constant(value) = atom {
                *bound = value.as_i64();
            }
        }
    }
    cells
}

/// Like [`widest`], but with one cell along an axis that `=` fixes anywhere.
fn typical(program: &Program, launch: &Launch, selections: &[Selection]) -> CellBox {
    let mut cells = widest(program, launch, selections);
    for axis in ranges(launch, selections).iter().positions(|range| range.fixed) {
        cells.hi[axis] = cells.lo[axis] + 1;
    }
    cells
}

/// By axis; none for all cells.
fn ranges<'a>(launch: &Launch, selections: &'a [Selection]) -> &'a [Range] {
    launch.selection.and_then(|index| selections.get(index)).map_or(&[], |it| &it.ranges)
}

fn size(bytes: u128) -> String {
    amount(u64::try_from(bytes).unwrap_or(u64::MAX))
}

fn counted(count: u64, noun: &str) -> String {
    format!("{count} {noun}{}", if count == 1 { "" } else { "s" })
}
