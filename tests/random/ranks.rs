//! Runs a program with a thread for each rank. They are instances of one module, as compiling its
//! kernels is most of the work.

use stencilc::describe;
use stencilc_compiler::Options;
use stencilc_compiler::interpret::Interpreter;
use stencilc_compiler::ir::Ir;
use stencilc_plan::{Machine, Program, Result};
use stencilc_runtime::comm::{Outcome, World};
use stencilc_runtime::device::{self, DeviceChoice};
use stencilc_runtime::execute::{self, execute};
use stencilc_runtime::watch::{Timeline, Watch};
use stencilc_runtime::{Instance, Module, Settings};
use stencilc_tests::on_threads;

#[derive(Clone, Copy)]
pub struct Way<'a> {
    pub options: Options,
    pub threads: usize,
    /// `None` takes the model's choices, and traces them.
    pub schedule: Option<&'a str>,
    pub gradient_memory: Option<u64>,
}

#[derive(Default)]
pub struct Ending {
    pub output: String,
    /// Whether any time block took a schedule other than the plain one.
    pub is_scheduled: bool,
    pub has_sections: bool,
    pub activities: Vec<String>,
}

/// What the program prints.
pub fn interpret(ir: &Ir) -> Result<String, String> {
    let rank = |world: &World| print(&ir.program, &mut Interpreter::new(ir, world)?, world, true);
    Ok(on_ranks(ir.program.ranks, rank)?.concat())
}

pub fn run(module: &Module, way: Way) -> Result<Ending, String> {
    let (Options { target, strict_fp, .. }, plan) = (way.options, module.plan());
    let ends = on_ranks(plan.program.ranks, |world| {
        let choice = if target.cpu().is_some() { DeviceChoice::Cpu } else { DeviceChoice::Cuda };
        let (device, timeline) =
            (device::open(choice, Some(way.threads), world)?, Timeline::start(0));
        let settings = Settings {
            schedule: way.schedule.map(String::from),
            strict_fp,
            gradient_memory: way.gradient_memory,
            ..Settings::default()
        };
        let mut instance = Instance::new(module, device, world, settings)?;
        instance.watch(Watch { pace: None, timeline: way.schedule.is_none().then_some(&timeline) });
        let output = print(&plan.program, &mut instance, world, strict_fp)?;
        let activities =
            timeline.finish().0.iter().map(|it| describe(plan, &it.activity).1).collect();
        let counts = instance.statistics();
        let (is_scheduled, has_sections) =
            (counts.scheduled_blocks > 0, counts.sectioned_blocks > 0);
        Ok(Ending { output, is_scheduled, has_sections, activities })
    })?;
    let join = |all: Ending, next: Ending| Ending { output: all.output + &next.output, ..all };
    Ok(ends.into_iter().reduce(join).expect("there is a rank"))
}

fn print(
    program: &Program,
    machine: &mut dyn Machine,
    world: &World,
    strict_fp: bool,
) -> Result<String> {
    let mut bytes = Vec::new();
    let output = &mut bytes;
    let options = execute::Options { output, resume: None, strict_fp, replay: None, record: false };
    execute(program, machine, world, options)?;
    Ok(String::from_utf8(bytes).expect("the output is UTF-8"))
}

fn on_ranks<T: Send>(
    count: usize,
    rank: impl Fn(&World) -> Result<T> + Sync,
) -> Result<Vec<T>, String> {
    let (worlds, rank) = (World::in_process(count).into_iter(), &rank);
    let outcomes = on_threads(worlds.map(|world| move || world.conclude(rank(&world))));
    let ends = outcomes.into_iter().filter_map(|outcome| match outcome {
        Outcome::Done(end) => Some(Ok(end)),
        Outcome::Report(diagnostic) => Some(Err(diagnostic.to_string())),
        Outcome::Silent => None,
    });
    ends.collect()
}
