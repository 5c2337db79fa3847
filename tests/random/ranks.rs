//! Runs a program with a thread for each rank. The ranks share their kernels, as compiling them is
//! most of the work.

use std::collections::HashMap;
use std::sync::mpsc::{Sender, channel};
use std::thread;

use itertools::Itertools;
use stencilc_compiler::interpret::Interpreter;
use stencilc_compiler::ir::Ir;
use stencilc_compiler::{Compiled, Options};
use stencilc_plan::{Candidate, HostKernel, KernelId, KernelSource, Machine, Program, Result};
use stencilc_runtime::comm::{Outcome, World};
use stencilc_runtime::device::{self, DeviceChoice};
use stencilc_runtime::engine::{Engine, EngineOptions};
use stencilc_runtime::execute::{self, execute};

#[derive(Clone, Copy)]
pub struct Way<'a> {
    pub options: Options,
    pub threads: usize,
    pub schedule: &'a str,
}

impl Way<'_> {
    /// Which schedules a CPU has shows only when they are about to run.
    pub fn is_not_offered(&self, error: &str) -> bool {
        self.options.target.cpu().is_some()
            && self.schedule != Candidate::PLAIN
            && error.contains("has no schedule")
    }

    pub fn plain(self) -> Self {
        Self { schedule: Candidate::PLAIN, ..self }
    }
}

/// What the program prints.
pub fn interpret(checked: &Ir) -> Result<String, String> {
    let rank = |world: &World| {
        print(&checked.program, &mut Interpreter::new(checked, world)?, world, true)
    };
    Ok(on_ranks(checked.program.ranks, rank, || ())?.concat())
}

/// What the program prints, and whether any pass took the schedule.
pub fn run(compiled: &Compiled, way: Way) -> Result<(String, bool), String> {
    let mut store = Store { compiled, host: HashMap::new(), ptx: HashMap::new() };
    match run_from(&mut store, way) {
        Err(error) if way.is_not_offered(&error) => run_from(&mut store, way.plain()),
        result => result,
    }
}

fn run_from(store: &mut Store, way: Way) -> Result<(String, bool), String> {
    let (Options { target, strict_fp, .. }, plan) = (way.options, store.compiled.plan());
    let (sender, orders) = channel();
    let kernels = Counter(sender);
    let rank = move |world: &World| {
        let choice = if target.cpu().is_some() { DeviceChoice::Cpu } else { DeviceChoice::Cuda };
        let device = device::open(choice, Some(way.threads), world)?;
        let schedule = Some(way.schedule.into());
        let options = EngineOptions { schedule, strict_fp, ..EngineOptions::default() };
        let mut engine = Engine::new(plan, &kernels, device, world, options)?;
        let output = print(&plan.program, &mut engine, world, strict_fp)?;
        Ok((output, engine.statistics().scheduled_passes > 0))
    };
    let ends = on_ranks(plan.program.ranks, rank, || orders.iter().for_each(|order| order(store)))?;
    Ok((ends.iter().map(|end| &end.0).join(""), ends.iter().any(|end| end.1)))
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

/// This thread does `meanwhile`. All copies of `rank` are dropped when the ranks have ended.
fn on_ranks<T: Send>(
    count: usize,
    rank: impl FnOnce(&World) -> Result<T> + Clone + Send,
    meanwhile: impl FnOnce(),
) -> Result<Vec<T>, String> {
    let outcomes = thread::scope(|scope| {
        let worlds = World::in_process(count).into_iter().zip(vec![rank; count]);
        let threads = worlds.map(|(world, rank)| scope.spawn(move || world.conclude(rank(&world))));
        let threads = threads.collect_vec();
        meanwhile();
        threads.into_iter().map(|thread| thread.join().expect("no rank panics")).collect_vec()
    });
    let ends = outcomes.into_iter().filter_map(|outcome| match outcome {
        Outcome::Done(end) => Some(Ok(end)),
        Outcome::Report(diagnostic) => Some(Err(diagnostic.to_string())),
        Outcome::Silent => None,
    });
    ends.collect()
}

/// The kernels compiled so far. It stays on one thread, as LLVM's objects must.
struct Store<'a> {
    compiled: &'a Compiled,
    host: HashMap<Vec<KernelId>, Result<Vec<HostKernel>>>,
    ptx: HashMap<(Vec<KernelId>, u32), Result<String>>,
}

type Order = Box<dyn FnOnce(&mut Store) + Send>;

/// Where a rank asks the store for kernels.
#[derive(Clone)]
struct Counter(Sender<Order>);

impl Counter {
    fn ask<T: Send + 'static>(&self, fetch: impl FnOnce(&mut Store) -> T + Send + 'static) -> T {
        let (reply, answer) = channel();
        let order = move |store: &mut Store| reply.send(fetch(store)).expect("the rank waits");
        self.0.send(Box::new(order)).expect("the store is open");
        answer.recv().expect("the store answers")
    }
}

impl KernelSource for Counter {
    fn ptx(&self, kernels: &[KernelId], capability: u32) -> Result<String> {
        let key = (kernels.to_vec(), capability);
        self.ask(|Store { compiled, ptx, .. }| {
            ptx.entry(key).or_insert_with_key(|key| compiled.ptx(&key.0, key.1)).clone()
        })
    }

    fn host(&self, kernels: &[KernelId]) -> Result<Vec<HostKernel>> {
        let key = kernels.to_vec();
        self.ask(|Store { compiled, host, .. }| {
            host.entry(key).or_insert_with_key(|key| compiled.host(key)).clone()
        })
    }
}
