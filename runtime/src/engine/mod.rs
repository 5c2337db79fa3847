//! Carries out a plan on one rank's device: the [`Machine`] behind a real run.
//!
//! Invariant: whatever decides that ranks communicate is worked out from the plan and from global
//! boxes alone, so all ranks decide alike without asking each other.

mod arrays;
mod buffered;
mod chain;
mod dense;
mod exchange;
mod fallback;
mod fields;
mod geometry;
mod ghosts;
mod launch;
mod overlap;
mod post;
mod prepare;
mod route;
mod statistics;
mod step;
pub mod survey;
mod trials;
mod turns;
mod watched;

use std::rc::Rc;

use stencilc_plan::{
    BufferId, CellBox, Collective, Diagnostic, ExchangeId, FieldId, Fusion, FusionId, KernelSource,
    LoadTarget, Machine, Partial, Plan, Ranks, ReductionId, Result, Run, Scalar, StepId, ViewId,
};

use crate::comm::World;
use crate::device::{Code, Device, Memory, amount};
use crate::tune::Tuner;
pub use chain::skewed_schedules;
use prepare::Routine;
pub use statistics::{Statistics, Traffic};

#[derive(Clone, Debug, Default)]
pub struct EngineOptions {
    /// Whether to give device memory to an MPI that says it takes it.
    pub cuda_aware_mpi: bool,
    /// The name or family of the schedule to use wherever it is a candidate.
    pub schedule: Option<String>,
    /// Whether to time the candidates and remember the best, or else to trust the model.
    pub tune: bool,
    /// Whether the kernels round strictly, which changes what suits them.
    pub strict_fp: bool,
}

pub struct Engine<'a> {
    plan: &'a Plan,
    world: &'a World,
    rank: usize,
    launcher: launch::Launcher<'a>,
    fields: fields::Fields,
    arrays: arrays::Arrays,
    ghosts: ghosts::Ghosts,
    routines: prepare::Routines,
    queue: chain::Queue,
    buffered: buffered::Buffered,
    /// The phases of each declared exchange that has run.
    exchanges: Vec<Option<Rc<[route::Route]>>>,
    postbox: Option<Rc<post::Postbox>>,
    /// Whether messages go to MPI in device memory.
    direct: bool,
    /// Dense data on its way between the device and the host.
    scratch: Option<Memory>,
    ledger: statistics::Ledger,
    tuner: Tuner,
    turns: turns::Turns,
    admissions: fallback::Admissions<'a>,
}

impl<'a> Engine<'a> {
    /// Allocates all fields and buffers, and loads the kernels that the run is expected to need.
    pub fn new(
        plan: &'a Plan,
        kernels: &'a dyn KernelSource,
        mut device: Box<dyn Device>,
        world: &'a World,
        mut options: EngineOptions,
    ) -> Result<Self> {
        if plan.program.ranks != world.count() {
            let (planned, started) = (plan.program.ranks, world.count());
            let message = format!("the program was built for {planned} ranks, not {started}");
            return Err(
                Diagnostic::error(message).help(format!("build it with `--ranks {started}`"))
            );
        }
        let replaced = fallback::replace_missing_stream(plan, &mut options.schedule);
        let mut tuner = trials::open_tuner(plan, &*device, world, &options)?;
        let buffered = buffered::Buffered::choose(plan, &mut *device, world, &options, &mut tuner)?;
        check_memory(plan, &*device, buffered.saved_bytes(plan))?;
        let turns = turns::Turns::new(plan, &mut tuner);
        let ghosts = ghosts::Ghosts::new(plan);
        let fields = fields::Fields::allocate(plan, &ghosts, &mut *device)?;
        let arrays = arrays::Arrays::allocate(&plan.program, &mut *device)?;
        let code = Code { kernels: &plan.kernels, source: kernels };
        let mut launcher = launch::Launcher::new(device, code)?;
        // SAFETY: the fields have just been allocated.
        unsafe { launcher.load_expected(plan, &fields.spans(plan, &buffered))? };
        let direct = options.cuda_aware_mpi
            && launcher.device.gpu_capability().is_some()
            && world.accepts_device_memory(launcher.device.hides_gpus());
        let mut engine = Self {
            plan,
            world,
            rank: world.rank(),
            launcher,
            fields,
            arrays,
            ghosts,
            routines: prepare::Routines::new(plan),
            queue: chain::Queue::default(),
            buffered,
            exchanges: vec![None; plan.exchanges.len()],
            postbox: None,
            direct,
            scratch: None,
            ledger: statistics::Ledger::default(),
            tuner,
            turns,
            admissions: fallback::Admissions::new(plan, replaced),
        };
        engine.open_queue(options.schedule.is_some())?;
        // All decisions have been named by now.
        engine.tuner.check_forced()?;
        Ok(engine)
    }

    pub fn statistics(&self) -> Statistics {
        Statistics { schedules: self.tuner.schedules(), ..self.ledger.statistics.clone() }
    }

    /// Where a field's allocation or a buffer lies, if that is the host's memory. It holds the
    /// values from one `finish` to the next step; writing there calls for [`Self::forget_copies`].
    pub fn host_address(&self, target: LoadTarget) -> Option<*mut u8> {
        let address = match target {
            LoadTarget::Field(field) => self.fields.current(field),
            LoadTarget::Buffer(buffer) => self.arrays.buffers[buffer.0].address,
        };
        self.device().gpu_capability().is_none().then_some(address as *mut u8)
    }

    pub fn forget_copies(&mut self) {
        self.arrays.forget_all();
    }

    pub fn device(&self) -> &dyn Device {
        &*self.launcher.device
    }
}

/// Refuses at once what would otherwise end in swapping, or in a kill without a word.
fn check_memory(plan: &Plan, device: &dyn Device, saved: u128) -> Result<()> {
    let (program, allocations) = (&plan.program, survey::Allocations::of(plan));
    let need = u64::try_from(allocations.total() - saved).unwrap_or(u64::MAX);
    if need <= device.available_bytes() {
        return Ok(());
    }
    let mut refusal = Diagnostic::error(format!(
        "not enough memory: the fields and buffers need {}{}, but {} is available ({})",
        amount(need),
        if program.ranks > 1 { " on each rank" } else { "" },
        amount(device.available_bytes()),
        device.describe(),
    ));
    let largest = program.fields.iter().zip(allocations.fields).rev().max_by_key(|&(_, n)| n);
    if let Some((field, bytes)) = largest {
        let bytes = amount(u64::try_from(bytes).unwrap_or(u64::MAX));
        refusal = refusal.label(field.span, format!("the largest field takes {bytes}"));
    }
    Err(refusal.help("use a smaller grid or narrower types, or ranks on more devices"))
}

impl Machine for Engine<'_> {
    fn step(&mut self, step: StepId, selections: &[CellBox], slots: &[Scalar]) -> Result<()> {
        self.submit(step, selections, slots)
    }

    fn swap(&mut self, a: FieldId, b: FieldId) -> Result<()> {
        let program = &self.plan.program;
        if let Some(index) = self.plan.swaps.iter().position(|s| s.0 == [a, b] || s.0 == [b, a]) {
            let all = program.fields[a.0].space.whole(&program.grids);
            let prepared = self.prepared(Routine::Swap(index), &[all])?;
            self.flush()?;
            return self.run(Routine::Swap(index), &prepared, &[]);
        }
        if self.plan.fields[a.0].storage != self.plan.fields[b.0].storage {
            return Err(Diagnostic::bug("a swap", "the fields are stored differently"));
        }
        self.submit_swap(a, b)
    }

    fn fusions(&self) -> Vec<Fusion> {
        self.plan.fusions.clone()
    }

    fn run_turns(&mut self, fusion: FusionId, turns: u64, slots: &[Scalar]) -> Result<()> {
        self.run_fusion(fusion, turns, slots)
    }

    fn exchange(&mut self, exchange: ExchangeId) -> Result<()> {
        self.flush()?;
        self.run_exchange(exchange)
    }

    fn reduce(&mut self, id: ReductionId, cells: &CellBox, slots: &[Scalar]) -> Result<Partial> {
        self.turns.reduced.take().map_or_else(|| self.run_reduction(id, cells, slots), Ok)
    }

    fn prepare_view(&mut self, view: ViewId, cells: &CellBox) -> Result<()> {
        self.ready_query(Routine::View(view), cells).map(drop)
    }

    fn read_view(
        &mut self,
        view: ViewId,
        cells: &CellBox,
        slots: &[Scalar],
        dense: &mut [u8],
    ) -> Result<()> {
        self.view_to_dense(view, cells, slots, dense)
    }

    fn read_field(&mut self, field: FieldId, cells: &CellBox, dense: &mut [u8]) -> Result<()> {
        self.field_to_dense(field, cells, dense)
    }

    fn write_field(&mut self, field: FieldId, cells: &CellBox, dense: &[u8]) -> Result<()> {
        self.arrays.forget_storage();
        self.dense_to_field(field, cells, dense)
    }

    fn field_written(&mut self, field: FieldId) -> Result<()> {
        self.fields.ghosts_of(field).fresh.fill(false);
        Ok(())
    }

    fn read_storage(&mut self, field: FieldId, start: usize, dense: &mut [u8]) -> Result<()> {
        self.storage_to_host(field, start, dense)
    }

    fn read_buffer(&mut self, buffer: BufferId, start: usize, dense: &mut [u8]) -> Result<()> {
        self.buffer_to_host(buffer, start, dense)
    }

    fn write_buffer(&mut self, buffer: BufferId, start: usize, dense: &[u8]) -> Result<()> {
        self.host_to_buffer(buffer, start, dense)
    }

    fn collective(&mut self, kind: Collective, send: Run, receive: Run, root: usize) -> Result<()> {
        self.run_collective(kind, send, receive, root)
    }

    fn finish(&mut self) -> Result<()> {
        self.flush()?;
        self.launcher.device.finish()
    }
}
