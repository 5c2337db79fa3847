//! `--profile` and `--trace`: names what each rank's timeline booked, and brings it to rank 0.

mod roofline;
mod trace;

use std::collections::HashMap;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use stencilc_plan::{
    Action, Diagnostic, KernelId, Plan, Ranks, Result, SourceSpan, StepId, excerpt, place,
};
use stencilc_runtime::comm::World;
use stencilc_runtime::device::{Clock, Device, DeviceChoice};
use stencilc_runtime::watch::{Account, Activity, Timeline};

use crate::load::Code;
use crate::{Event, RunSettings};

/// Over all ranks. Perfetto opens a trace of this size.
const MOST_SLICES: usize = 1 << 20;

pub struct Profile {
    pub ranks: usize,
    /// The longest first.
    pub rows: Vec<Row>,
    /// The bytes that all ranks together read and write in a second when they copy a large field.
    /// Nothing if the device keeps no time, and then neither do the rows.
    pub roofline: Option<f64>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Row {
    pub name: String,
    pub category: String,
    pub calls: u64,
    /// The mean over the ranks, and the most on any.
    pub seconds: f64,
    pub most_seconds: f64,
    /// Over all ranks: what the work reads and writes, if no value is cached or fetched twice.
    pub bytes: f64,
}

pub struct Recording {
    pub timeline: Timeline,
    most_slices: usize,
    device: DeviceChoice,
    keeps_time: bool,
}

/// What one rank has recorded.
#[derive(Serialize, Deserialize)]
struct Sheet {
    rows: Vec<Row>,
    /// A row, a start and an end.
    slices: Vec<(usize, f64, f64)>,
    is_full: bool,
}

pub struct Report {
    /// By rank, on rank 0.
    sheets: Vec<Sheet>,
    device: DeviceChoice,
    keeps_time: bool,
}

impl Recording {
    /// Collective. All ranks' clocks start together.
    pub fn start(
        settings: RunSettings,
        device: &dyn Device,
        world: &World,
    ) -> Result<Option<Self>> {
        if !settings.profile && settings.trace.is_none() {
            return Ok(None);
        }
        if let (Some(path), 0) = (settings.trace, world.rank()) {
            trace::ensure_writable(path)?;
        }
        let most_slices = settings.trace.map_or(0, |_| MOST_SLICES.div_ceil(world.count()));
        let keeps_time =
            !world.all_gather(&[u8::from(device.clock()? == Clock::Real)])?.concat().contains(&0);
        let device = device.gpu_capability().map_or(DeviceChoice::Cpu, |_| DeviceChoice::Cuda);
        Ok(Some(Self { timeline: Timeline::start(most_slices), most_slices, device, keeps_time }))
    }

    /// Collective. Stops the clock.
    pub fn gather(&self, code: &Code, world: &World) -> Result<Report> {
        let (accounts, slices) = self.timeline.finish();
        let (cell_bytes, mut rows, mut by_name) = (cell_bytes(code), Vec::new(), HashMap::new());
        let mut enter = |account: &Account| {
            let (category, name) = describe(code.plan(), &account.activity);
            let index = *by_name.entry(name.clone()).or_insert_with(|| {
                rows.push(Row { name, category: category.into(), ..Row::default() });
                rows.len() - 1
            });
            let bytes = |(kernel, &cells)| cells as f64 * cell_bytes.get(kernel).unwrap_or(&0.0);
            let row = &mut rows[index];
            row.calls += account.calls;
            row.seconds += account.seconds;
            // A ghost cell is read from its owner, and written.
            row.bytes += 2.0 * account.ghost_bytes as f64;
            row.bytes += account.cells.iter().map(bytes).sum::<f64>();
            index
        };
        let row_of = accounts.iter().map(&mut enter).collect_vec();
        let is_full = slices.len() == self.most_slices;
        let slices = slices.iter().map(|it| (row_of[it.account], it.start, it.end)).collect();

        let bug = |error| Diagnostic::bug("the profile", error);
        let sheet = serde_json::to_vec(&Sheet { rows, slices, is_full }).map_err(bug)?;
        let sheets = world.gather(&sheet)?;
        let sheets = sheets.iter().map(|bytes| serde_json::from_slice(bytes).map_err(bug));
        Ok(Report {
            sheets: sheets.try_collect()?,
            device: self.device,
            keeps_time: self.keeps_time,
        })
    }
}

impl Report {
    /// Collective.
    pub fn publish(
        &self,
        settings: RunSettings,
        world: &World,
        notify: &mut dyn FnMut(Event),
    ) -> Result<()> {
        if let (Some(path), 0) = (settings.trace, world.rank()) {
            trace::write(path, &self.sheets)?;
            let full = self.sheets.iter().filter(|sheet| sheet.is_full);
            let end = full.filter_map(|sheet| Some(sheet.slices.last()?.2)).reduce(f64::min);
            notify(Event::Traced(path, end));
        }
        if settings.profile {
            let measure = || roofline::measure(self.device, settings.threads, world);
            let roofline = self.keeps_time.then(measure).transpose()?;
            notify(Event::Profiled(&Profile { ranks: world.count(), rows: self.rows(), roofline }));
        }
        Ok(())
    }

    fn rows(&self) -> Vec<Row> {
        let all = self.sheets.iter().flat_map(|sheet| &sheet.rows);
        let merged = all.into_group_map_by(|row| &row.name).into_values().map(|rows| Row {
            calls: rows.iter().map(|row| row.calls).max().unwrap_or(0),
            seconds: rows.iter().map(|row| row.seconds).sum::<f64>() / self.sheets.len() as f64,
            most_seconds: rows.iter().map(|row| row.seconds).fold(0.0, f64::max),
            bytes: rows.iter().map(|row| row.bytes).sum(),
            ..rows[0].clone()
        });
        let weight = |row: &Row| if self.keeps_time { row.seconds } else { row.bytes };
        merged.sorted_by(|a, b| weight(b).total_cmp(&weight(a)).then(a.name.cmp(&b.name))).collect()
    }
}

/// For the kernels of the program's own steps, which come first, and of its reductions.
fn cell_bytes(code: &Code) -> HashMap<KernelId, f64> {
    let Some((compiled, ir)) = &code.compiled else { return HashMap::new() };
    let plan = code.plan();
    let steps = plan.steps[..ir.steps.len()].iter();
    let steps = steps.chain(plan.swaps.iter().map(|(_, step)| step));
    let launches = steps.flat_map(|step| &step.launches);
    let launches = launches.chain(plan.reductions.iter().map(|query| &query.launch));
    launches.map(|launch| (launch.kernel, compiled.work(launch).bytes as f64)).collect()
}

/// A category and a name.
pub fn describe(plan: &Plan, activity: &Activity) -> (&'static str, String) {
    let program = &plan.program;
    let step = |id: &StepId| &plan.steps[id.0].name;
    let statement =
        |span| ("statement", format!("{}: {}", place(program, span), excerpt(program, span)));
    match activity {
        Activity::Control => ("control", "scalars and planning".into()),
        Activity::Compiling => ("control", "compiling further kernels".into()),
        Activity::Step(id) => ("stencil", step(id).clone()),
        Activity::Swap(index) => ("stencil", plan.swaps[*index].1.name.clone()),
        Activity::Tiles(steps) => {
            let names = steps.iter().sorted().map(step).unique().join(" + ");
            ("stencil", format!("{names}, in skewed tiles"))
        }
        Activity::Candidate(group, candidate) => {
            let group = plan.group(*group);
            ("stencil", format!("{}, as {}", group.name, group.candidates[*candidate].name))
        }
        Activity::Ghosts(fields) => {
            let names =
                fields.iter().sorted().map(|field| program.fields[field.0].title()).join(", ");
            ("exchange", format!("ghost cells of {names}"))
        }
        Activity::Exchange(id) => {
            ("exchange", format!("exchange {}", program.exchanges[id.0].name))
        }
        Activity::Statement(span) => statement(*span),
        Activity::Reduction(id) => {
            let mut span = SourceSpan::default();
            program.walk(|statement, _| match &statement.action {
                Action::Reduce { reduction, .. } | Action::ReduceAlong { reduction, .. }
                    if reduction == id =>
                {
                    span = statement.span
                }
                _ => {}
            });
            statement(span)
        }
    }
}
