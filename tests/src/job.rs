//! Runs a program in this process, with a thread for each rank.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::thread;

use stencilc::{Failure, Recipe, STACK_BYTES, Tolerance, validate};
use stencilc_compiler::interpret::Interpreter;
use stencilc_compiler::ir::Ir;
use stencilc_compiler::target::Cpu;
use stencilc_compiler::{Options, Pipeline, Target};
use stencilc_plan::{CellBox, FieldId, MAX_AXES, Machine, Ranks, Result, Scalar, Source};
use stencilc_runtime::comm::{Outcome, World};
use stencilc_runtime::device::{self, DeviceChoice};
use stencilc_runtime::execute::{self, Record, execute};
use stencilc_runtime::{Instance, Module, Settings, Statistics};

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Backend {
    Interpreter,
    Cpu { threads: usize },
}

/// By default one rank, the params as declared, and simplified arithmetic.
#[derive(Clone, Debug)]
pub struct Job {
    source: Source,
    defines: Vec<(String, String)>,
    ranks: usize,
    strict_fp: bool,
    validate: bool,
    schedule: Option<String>,
    gradient_memory: Option<u64>,
    private_cache: Option<i64>,
}

/// A field's cells in row-major order, with the components last. Equality is that of the bits.
pub type Values = Vec<Scalar>;

#[derive(Default)]
pub struct Finished {
    pub output: String,
    /// The diagnostic, as the command shows it.
    pub error: Option<String>,
    /// Whole fields, by name; none after an error.
    pub fields: BTreeMap<String, Values>,
    /// For each rank; none from the interpreter.
    pub statistics: Vec<Statistics>,
}

/// What one rank ends with: its block of each field.
struct Share {
    blocks: Vec<Vec<u8>>,
    statistics: Option<Statistics>,
}

impl Job {
    pub fn text(text: &str) -> Self {
        let source = Source { name: "test.stn".into(), text: text.into() };
        Self {
            source,
            defines: Vec::new(),
            ranks: 1,
            strict_fp: false,
            validate: false,
            schedule: None,
            gradient_memory: None,
            private_cache: None,
        }
    }

    pub fn file(path: &Path) -> Self {
        let mut job = Self::text(&std::fs::read_to_string(path).expect("the program exists"));
        job.source.name = path.display().to_string();
        job
    }

    pub fn define(mut self, name: &str, value: impl ToString) -> Self {
        self.defines.push((name.into(), value.to_string()));
        self
    }

    pub fn ranks(self, ranks: usize) -> Self {
        Self { ranks, ..self }
    }

    pub fn strict_fp(self) -> Self {
        Self { strict_fp: true, ..self }
    }

    /// As `--validate`, for the CPU.
    pub fn validate(self) -> Self {
        Self { validate: true, ..self }
    }

    /// As `--schedule`; by default the model chooses.
    pub fn schedule(self, name: &str) -> Self {
        Self { schedule: Some(name.into()), ..self }
    }

    pub fn gradient_memory(self, bytes: u64) -> Self {
        Self { gradient_memory: Some(bytes), ..self }
    }

    /// As on a CPU whose cores have so many bytes each, so that a small grid outgrows its caches.
    pub fn private_cache(self, bytes: i64) -> Self {
        Self { private_cache: Some(bytes), ..self }
    }

    fn options(&self, threads: usize) -> Options {
        let mut cpu = Cpu::detect(threads);
        cpu.private_cache = self.private_cache.unwrap_or(cpu.private_cache);
        Options { target: Target::Cpu(cpu), strict_fp: self.strict_fp }
    }

    /// The plan and the kernels for this machine's CPU, as `--emit ir` prints them.
    pub fn host_ir(&self) -> String {
        let compile = || {
            let (_, ir) = Recipe::of_source(self.source.clone(), &self.defines, self.ranks)
                .expect("it is valid");
            Pipeline::default().compile(&ir, &self.options(2)).expect("it compiles").ir()
        };
        on_threads([compile]).remove(0)
    }

    /// Panics with the diagnostic if the program fails.
    pub fn run(&self, backend: Backend) -> Finished {
        let finished = self.try_run(backend);
        if let Some(error) = &finished.error {
            panic!("on {backend:?} and {} rank(s):\n{error}", self.ranks);
        }
        finished
    }

    pub fn try_run(&self, backend: Backend) -> Finished {
        let check = || Recipe::of_source(self.source.clone(), &self.defines, self.ranks);
        let ir = match on_threads([check]).remove(0) {
            Ok((_, ir)) => ir,
            Err(failure) => {
                return Finished { error: Some(failure.render(false)), ..Finished::default() };
            }
        };
        let ends = on_threads(World::in_process(self.ranks).into_iter().map(|world| {
            let ir = &ir;
            move || {
                let mut output = Vec::new();
                (world.conclude(self.run_rank(ir, backend, &world, &mut output)), output)
            }
        }));
        let mut finished = Finished::default();
        for (rank, (outcome, output)) in ends.into_iter().enumerate() {
            finished.output += std::str::from_utf8(&output).expect("the output is UTF-8");
            match outcome {
                Outcome::Done(share) => finished.add(&ir, rank, share),
                Outcome::Report(diagnostic) => {
                    assert_eq!(finished.error, None, "a second rank reports {diagnostic}");
                    let failure = Failure::within(&ir.program.sources, diagnostic);
                    finished.error = Some(failure.render(false));
                }
                Outcome::Silent => {}
            }
        }
        finished
    }

    fn run_rank(
        &self,
        ir: &Ir,
        backend: Backend,
        world: &World,
        output: &mut Vec<u8>,
    ) -> Result<Share> {
        let (strict_fp, record) = (self.strict_fp, self.validate);
        let options = execute::Options { output, resume: None, strict_fp, replay: None, record };
        let Backend::Cpu { threads } = backend else {
            let differentiated = Pipeline::default().differentiate(ir.clone())?;
            let mut interpreter = Interpreter::new(&differentiated, world)?;
            interpreter.gradient_memory = self.gradient_memory.unwrap_or(u64::MAX);
            execute(&differentiated.program, &mut interpreter, world, options)?;
            let blocks = read_blocks(ir, &mut interpreter, world.rank())?;
            return Ok(Share { blocks, statistics: None });
        };
        let device = device::open(DeviceChoice::Cpu, Some(threads), world)?;
        let compiled = Pipeline::default().compile(ir, &self.options(threads))?;
        let (module, schedule) = (Module::new(Arc::new(compiled))?, self.schedule.clone());
        let settings = Settings {
            schedule,
            strict_fp,
            gradient_memory: self.gradient_memory,
            ..Settings::default()
        };
        let mut instance = Instance::new(&module, device, world, settings)?;
        let record: Record = execute(&module.plan().program, &mut instance, world, options)?;
        let statistics = Some(instance.statistics());
        if self.validate {
            let tolerance = if strict_fp { Tolerance::Exact } else { Tolerance::Relative(None) };
            validate(ir, &mut instance, world, &record, tolerance)?;
        }
        Ok(Share { blocks: read_blocks(ir, &mut instance, world.rank())?, statistics })
    }
}

impl Finished {
    fn add(&mut self, ir: &Ir, rank: usize, share: Share) {
        self.statistics.extend(share.statistics);
        let grids = &ir.program.grids;
        for (field, dense) in
            ir.program.fields.iter().zip(share.blocks).filter(|it| !it.0.is_temporary())
        {
            let (whole, block) = (field.space.whole(grids), field.space.block(grids, rank));
            let (ty, components) = (field.element, field.component_count());
            let values = self.fields.entry(field.name.clone()).or_default();
            values.resize(whole.cells() as usize * components, Scalar::zero(ty));
            for (index, bytes) in dense.chunks_exact(ty.bytes()).enumerate() {
                let cell = global_index(index / components, &block, &whole);
                values[cell * components + index % components] = Scalar::read(ty, bytes);
            }
        }
    }
}

fn global_index(in_block: usize, block: &CellBox, whole: &CellBox) -> usize {
    let (mut rest, mut index, mut stride) = (in_block as i64, 0, 1);
    for axis in (0..MAX_AXES).rev() {
        index += (block.lo[axis] + rest % block.extent(axis)) * stride;
        rest /= block.extent(axis);
        stride *= whole.extent(axis);
    }
    index as usize
}

fn read_blocks(ir: &Ir, machine: &mut dyn Machine, rank: usize) -> Result<Vec<Vec<u8>>> {
    let mut blocks = Vec::new();
    for (index, field) in ir.program.fields.iter().enumerate() {
        let cells = field.space.block(&ir.program.grids, rank);
        let mut dense =
            vec![0; cells.cells() as usize * field.component_count() * field.element.bytes()];
        machine.read_field(FieldId(index), &cells, &mut dense)?;
        blocks.push(dense);
    }
    Ok(blocks)
}

/// Runs the tasks side by side, each on a stack as large as the command's.
pub fn on_threads<T: Send>(tasks: impl IntoIterator<Item = impl FnOnce() -> T + Send>) -> Vec<T> {
    thread::scope(|scope| {
        let spawn = |task| thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, task);
        let threads: Vec<_> =
            tasks.into_iter().map(|task| spawn(task).expect("a thread")).collect();
        threads.into_iter().map(|thread| thread.join().expect("no rank panics")).collect()
    })
}
