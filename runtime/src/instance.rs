//! A module at work on one rank's device: the [`Machine`] behind a real run.
//!
//! Invariant: whatever decides that ranks communicate is worked out from the plan and from global
//! boxes alone, so all ranks decide alike without asking each other.

use std::collections::BTreeMap;
use std::sync::Arc;

use stencilc_plan::{
    BufferId, CellBox, Collective, Diagnostic, Elements, ExchangeId, FieldId, Gathering, GroupId,
    LoadTarget, Machine, Operand, Partial, Plan, Ranks, ReductionId, Result, Scalar, ScatterId,
    Shelf, Shelves, SideWork, Slot, StepId, ViewId,
};

use crate::comm::World;
use crate::device::{Current, Device, Memory};
use crate::execute::Forecast;
use crate::halo::{Ghosts, Halos, Messenger};
use crate::launch::{Dense, Direction, Launcher, Strided, Subdomain};
use crate::memory::{Arrays, Fields, Inheritance, Turnover, check_memory, shelf_bytes, turnovers};
use crate::step::Stepper;
use crate::strategy::{Admissions, Buffered, Calls, Chooser, Iterations, load_expected};
use crate::watch::Watch;
use crate::{Allocations, Module, Traffic};

#[derive(Clone, Debug, Default)]
pub struct Settings {
    /// Whether to give device memory to an MPI that says it takes it.
    pub cuda_aware_mpi: bool,
    /// The name or family of the schedule to use wherever it is a candidate.
    pub schedule: Option<String>,
    /// Whether to time the candidates and remember the best, or else to trust the model.
    pub tune: bool,
    /// Whether the kernels round strictly, which changes what suits them.
    pub strict_fp: bool,
    /// The bytes for a gradient's tape and snapshots on each rank, instead of [`default_gradient_memory`].
    pub gradient_memory: Option<u64>,
    /// Whether nothing but one execution of the run block looks at the fields.
    pub frees_fields: bool,
}

/// Half of what the fields leave free.
pub fn default_gradient_memory(plan: &Plan, available_bytes: u64) -> u64 {
    (u128::from(available_bytes).saturating_sub(Allocations::of(plan).total()) / 2) as u64
}

#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Statistics {
    /// Over all ranks: for each step, the cells of its largest selection.
    pub cell_updates: u64,
    /// What this rank's exchanges, inferred and declared, have sent to other ranks.
    pub messages_sent: u64,
    pub bytes_sent: u64,
    pub traffic: Vec<Traffic>,
    /// For each place that had a choice of schedules, its name and that of the best one.
    pub schedules: Vec<(String, String)>,
    /// The time blocks on this rank that took a schedule other than the plain one.
    pub scheduled_blocks: u64,
    /// Those of them whose boundary regions were cut into sections.
    pub sectioned_blocks: u64,
}

pub struct Instance<'a> {
    stepper: Stepper<'a>,
    chooser: Chooser,
    /// The work that has been put off, of which one kind is there at a time.
    calls: Calls<'a>,
    iterations: Iterations<'a>,
    gradient_memory: u64,
    turnovers: BTreeMap<usize, Turnover>,
}

impl<'a> Instance<'a> {
    /// Collective. Allocates all fields and buffers, and loads the kernels that are expected to run.
    pub fn new(
        module: &'a Module,
        device: Box<dyn Device>,
        world: &'a World,
        settings: Settings,
    ) -> Result<Self> {
        Self::inheriting(module, device, world, settings, Inheritance::default())
    }

    /// Collective.
    pub fn inheriting(
        module: &'a Module,
        mut device: Box<dyn Device>,
        world: &'a World,
        mut settings: Settings,
        inheritance: Inheritance,
    ) -> Result<Self> {
        let plan = module.plan();
        if plan.program.ranks != world.count() {
            let (planned, started) = (plan.program.ranks, world.count());
            let message = format!("the program was built for {planned} ranks, not {started}");
            return Err(
                Diagnostic::error(message).help(format!("build it with `--ranks {started}`"))
            );
        }
        let admissions = Admissions::new(plan, &mut settings.schedule);
        let mut chooser = Chooser::new(plan, &*device, world, &settings)?;
        let buffered = Buffered::choose(plan, &*device, world, &settings, &mut chooser)?;
        check_memory(
            plan,
            &*device,
            buffered.saved_bytes(plan) + inheritance.saved_bytes(plan, &*device),
        )?;

        // More than is free would end in swapping, or in a kill without a word.
        let share = default_gradient_memory(plan, device.available_bytes());
        let gradient_memory = settings.gradient_memory.map_or(share, |given| given.min(2 * share));

        let ghosts = Ghosts::new(plan);
        let mut fields = Fields::allocate(plan, &ghosts.counts(), inheritance, &mut *device)?;
        let arrays = Arrays::allocate(&plan.program, &mut *device)?;
        let shelves = Forecast::all(plan)
            .into_iter()
            .map(|it| it.sure_shelves(gradient_memory))
            .max_by_key(Vec::len);
        let mut unused = fields.spans(plan, |storage| buffered.untouched[storage] > 0);
        unused.extend(fields.prepare_shelves(plan, &mut *device, &shelves.unwrap_or_default())?);
        let turnovers = match settings.frees_fields && device.gpu_capability().is_none() {
            true => turnovers(plan, &fields, &mut unused),
            false => BTreeMap::new(),
        };
        let direct = settings.cuda_aware_mpi
            && device.gpu_capability().is_some()
            && world.accepts_device_memory(device.hides_gpus());
        let mut launcher = Launcher::new(device, module)?;
        // SAFETY: the fields have just been allocated.
        unsafe { load_expected(&mut launcher, plan, &unused)? };
        let own = Subdomain::new(world, launcher, fields, arrays)?;
        let stepper = Stepper::new(own, Halos::new(ghosts, Messenger::new(direct)));

        let calls = Calls::new(plan, &mut chooser, buffered);
        let iterations = Iterations::new(plan, &mut chooser, admissions);
        chooser.tuner.check_forced()?;
        Ok(Self { stepper, chooser, calls, iterations, gradient_memory, turnovers })
    }

    pub fn statistics(&self) -> Statistics {
        let ledger = &self.stepper.halos.messenger.ledger;
        Statistics {
            cell_updates: self.calls.cell_updates + self.iterations.cell_updates,
            messages_sent: ledger.messages_sent,
            bytes_sent: ledger.traffic.iter().map(|traffic| traffic.bytes_sent).sum(),
            traffic: ledger.traffic.clone(),
            schedules: self.chooser.tuner.schedules(),
            scheduled_blocks: self.chooser.scheduled_blocks,
            sectioned_blocks: self.chooser.sectioned_blocks,
        }
    }

    /// Where a field's allocation or a buffer lies, if that is the host's memory. It holds the
    /// values from one `finish` to the next step; writing there calls for [`Self::forget_copies`].
    pub fn host_address(&self, target: LoadTarget) -> Option<*mut u8> {
        let address = match target {
            LoadTarget::Field(field) => self.stepper.own.fields.current(field),
            LoadTarget::Buffer(buffer) => self.stepper.own.arrays.buffers[buffer.0].address,
        };
        self.device().gpu_capability().is_none().then_some(address as *mut u8)
    }

    /// A field's present allocation, or a buffer.
    pub fn memory(&self, target: LoadTarget) -> Arc<Memory> {
        Arc::clone(match target {
            LoadTarget::Field(field) => self.stepper.own.fields.memory(field),
            LoadTarget::Buffer(buffer) => &self.stepper.own.arrays.buffers[buffer.0],
        })
    }

    /// For an [`Inheritance`]. Nothing can run afterwards.
    pub fn give_up(&mut self, field: FieldId) -> Arc<Memory> {
        self.stepper.own.fields.give_up(field)
    }

    /// Puts a field whose storage is lent at an address, or back in memory of its own. It moves no value.
    ///
    /// # Safety
    /// Until the next such call, an array with that storage lies there.
    pub unsafe fn lend(&mut self, field: FieldId, address: Option<u64>) {
        self.stepper.own.fields.lend(field, address);
    }

    /// Like `read_field` and `write_field`, for an array in the device's memory.
    ///
    /// # Safety
    /// The cells lie in the block or its manual halo, and the array has room for them.
    pub unsafe fn copy_cells(
        &mut self,
        field: FieldId,
        cells: &CellBox,
        array: Strided,
        direction: Direction,
    ) -> Result<()> {
        let (plan, rank) = (self.stepper.own.plan, self.stepper.own.rank);
        let kernels = &plan.fields[field.0].pack_kernels;
        let kernel = if direction == Direction::IntoField { kernels.unpack } else { kernels.pack };
        let block = plan.program.fields[field.0].space.block(&plan.program.grids, rank);
        // SAFETY: passed on to the caller.
        unsafe { self.dense().move_cells(field, kernel, &cells.relative_to(&block.lo), array)? };
        self.stepper.own.launcher.device.finish()
    }

    /// After an interruption: drops the steps that have been put off, and waits for the others.
    pub fn drop_waiting(&mut self) -> Result<()> {
        self.calls.drop_waiting();
        self.iterations.drop_waiting();
        self.stepper.own.launcher.device.finish()
    }

    pub fn forget_copies(&mut self) {
        self.stepper.own.arrays.forget_all();
    }

    pub fn device(&self) -> &dyn Device {
        &*self.stepper.own.launcher.device
    }

    pub fn current_for_mpi(&self) -> Result<Current> {
        self.stepper.halos.messenger.current_for_mpi(self.device())
    }

    pub fn watch(&mut self, watch: Watch<'a>) {
        self.stepper.own.launcher.watch = watch;
    }

    /// The listener hears of the first schedule that is given up, when that happens.
    pub fn tell_of_fallback(&mut self, listener: &'a dyn Fn(&str)) {
        self.fallback().inspect(|note| listener(note));
        self.iterations.admissions.listener = Some(listener);
    }

    /// The first schedule that was given up, and why. It is the same on all ranks.
    pub fn fallback(&self) -> Option<&str> {
        self.iterations.admissions.note.as_deref()
    }

    /// Collective. Runs all that has been put off.
    fn caught_up(&mut self) -> Result<&mut Stepper<'a>> {
        self.calls.catch_up(&mut self.stepper, &mut self.chooser)?;
        self.iterations.catch_up(&mut self.stepper, &mut self.chooser)?;
        Ok(&mut self.stepper)
    }

    fn dense(&mut self) -> Dense<'_, 'a> {
        Dense { own: &mut self.stepper.own }
    }
}

impl Machine for Instance<'_> {
    fn step(&mut self, step: StepId, selections: &[CellBox], slots: &[Scalar]) -> Result<()> {
        self.iterations.catch_up(&mut self.stepper, &mut self.chooser)?;
        self.calls.step(&mut self.stepper, &mut self.chooser, (step, selections), slots)?;
        let own = &mut self.stepper.own;
        own.versions.raise_for(&own.plan.steps[step.0]);
        Ok(())
    }

    fn swap(&mut self, a: FieldId, b: FieldId) -> Result<()> {
        self.iterations.catch_up(&mut self.stepper, &mut self.chooser)?;
        [a, b].into_iter().for_each(|field| self.stepper.own.versions.raise(field));
        self.calls.swap(&mut self.stepper, &mut self.chooser, a, b)
    }

    fn iterate(&mut self, group: GroupId, slots: &[Scalar]) -> Result<()> {
        self.calls.catch_up(&mut self.stepper, &mut self.chooser)?;
        self.iterations.add(&mut self.stepper, &mut self.chooser, group, slots)?;
        let own = &mut self.stepper.own;
        if let Gathering::Iterations { body, .. } = &own.plan.group(group).gathering {
            own.versions.raise_for_all(own.plan, body);
        }
        Ok(())
    }

    fn exchange(&mut self, exchange: ExchangeId) -> Result<()> {
        let Stepper { own, halos, .. } = self.caught_up()?;
        halos.run_declared(own, exchange)
    }

    fn update(&mut self, update: usize, slots: &[Scalar]) -> Result<()> {
        let changed = &self.stepper.own.plan.residents.updates[update].sets;
        self.iterations.catch_up_on(&mut self.stepper, &mut self.chooser, changed)?;
        self.stepper.own.update(update, slots)
    }

    fn deposit(&mut self, slots: &[Scalar]) -> Result<()> {
        self.stepper.own.deposit(slots)
    }

    fn fetch(&mut self, slots: &mut [Scalar]) -> Result<()> {
        self.stepper.own.fetch(slots)
    }

    fn reduce(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<Vec<Option<Partial>>> {
        let Self { iterations, calls, stepper, chooser, .. } = self;
        let partials = match iterations.reduce(stepper, chooser, id, slots)? {
            Some(partials) => partials,
            None => calls.reduce(stepper, chooser, (id, cells), slots)?,
        };
        let plan = self.stepper.own.plan;
        let are_on_host = plan.program.pass_of(id).map(|it| plan.reductions[it.0].merge.is_none());
        Ok(are_on_host.zip(partials.0).map(|(is_on_host, it)| is_on_host.then_some(it.1)).collect())
    }

    fn put_off(&mut self, work: SideWork, cells: &CellBox, slots: &[Scalar]) -> Result<bool> {
        self.calls.put_off(&mut self.stepper, (work, cells), slots)
    }

    fn recorded_slots(&self, step: StepId) -> Option<Vec<Slot>> {
        let plan = self.stepper.own.plan;
        let operands = plan.steps[step.0].launches.iter().flat_map(|it| &it.operands);
        let slots = operands
            .filter_map(|it| if let Operand::Scalar(slot) = it { Some(*slot) } else { None });
        self.calls.records(step).then(|| slots.collect())
    }

    fn catch_up(&mut self) -> Result<Vec<Partial>> {
        self.caught_up()?;
        Ok(self.calls.late.take_partials())
    }

    fn forget_views(&mut self, count: usize) {
        let views = &mut self.calls.late.views;
        views.drain(..count.min(views.len()));
    }

    fn reduce_along(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
        target: FieldId,
    ) -> Result<()> {
        self.caught_up()?.reduce_along(id, cells, slots, target)
    }

    fn collect(&mut self, id: ScatterId, cells: &CellBox, slots: &[Scalar]) -> Result<()> {
        self.iterations.catch_up(&mut self.stepper, &mut self.chooser)?;
        let reads = &self.stepper.own.plan.scatters[id.0].reads;
        self.calls.catch_up_on(&mut self.stepper, &mut self.chooser, reads)?;
        self.stepper.collect(id, cells, slots)
    }

    fn scatter(&mut self, id: ScatterId) -> Result<()> {
        self.iterations.catch_up(&mut self.stepper, &mut self.chooser)?;
        self.calls.scatter(&mut self.stepper, &mut self.chooser, id)
    }

    fn prepare_view(&mut self, view: ViewId, cells: &CellBox, slots: &[Scalar]) -> Result<()> {
        self.caught_up()?.prepare_view(view, cells, slots)
    }

    fn read_view(
        &mut self,
        view: ViewId,
        cells: &CellBox,
        slots: &[Scalar],
        dense: &mut [u8],
    ) -> Result<()> {
        match self.calls.late.views.iter().find(|aside| aside.id == view) {
            Some(aside) => aside.read(cells, dense),
            None => self.dense().read_view(view, cells, slots, dense)?,
        }
        Ok(())
    }

    fn read_field(&mut self, field: FieldId, cells: &CellBox, dense: &mut [u8]) -> Result<()> {
        self.dense().read_field(field, cells, dense)
    }

    fn write_field(&mut self, field: FieldId, cells: &CellBox, dense: &[u8]) -> Result<()> {
        self.stepper.own.arrays.forget_storage();
        self.dense().write_field(field, cells, dense)
    }

    fn field_written(&mut self, field: FieldId) -> Result<()> {
        self.stepper.own.note_change(field);
        Ok(())
    }

    fn read_storage(&mut self, field: FieldId, start: usize, dense: &mut [u8]) -> Result<()> {
        let Subdomain { plan, launcher, fields, arrays, .. } = &mut self.stepper.own;
        arrays.read_storage(
            &mut *launcher.device,
            (fields.current(field), plan.storage(field)),
            start,
            dense,
        )
    }

    fn read_buffer(&mut self, buffer: BufferId, start: usize, dense: &mut [u8]) -> Result<()> {
        let Subdomain { plan, launcher, arrays, .. } = &mut self.stepper.own;
        let from = arrays.stretch(&plan.program, buffer, start, dense.len())?;
        arrays.read(&mut *launcher.device, &from, dense)
    }

    fn write_buffer(&mut self, buffer: BufferId, start: usize, dense: &[u8]) -> Result<()> {
        let Subdomain { plan, launcher, arrays, .. } = &mut self.stepper.own;
        let to = arrays.stretch(&plan.program, buffer, start, dense.len())?;
        arrays.write(&mut *launcher.device, &to, dense)
    }

    fn collective(
        &mut self,
        kind: Collective,
        send: Elements,
        receive: Elements,
        root: usize,
    ) -> Result<()> {
        let Stepper { own, halos, .. } = &mut self.stepper;
        halos.messenger.collective(own, kind, [send, receive], root)
    }

    fn shelves(&mut self) -> Result<&mut dyn Shelves> {
        self.caught_up()?;
        Ok(self)
    }

    fn reach(&mut self, statement: usize) -> Result<()> {
        let Some(Turnover { ended, begun }) = self.turnovers.remove(&statement) else {
            return Ok(());
        };
        let Subdomain { fields, launcher, .. } = &mut self.caught_up()?.own;
        ended.into_iter().for_each(|field| drop(fields.give_up(field)));
        // SAFETY: no statement has used these fields yet.
        unsafe { launcher.load(&[], &begun) }
    }

    fn finish(&mut self) -> Result<()> {
        self.caught_up()?.own.launcher.device.finish()
    }
}

impl Shelves for Instance<'_> {
    fn clear(&mut self) -> u64 {
        self.stepper.own.fields.clear_shelves();
        self.gradient_memory
    }

    fn bytes(&self, field: FieldId) -> u64 {
        shelf_bytes(self.stepper.own.plan, field) as u64
    }

    fn put(&mut self, field: FieldId, copies: bool) -> Result<Shelf> {
        let Subdomain { plan, launcher, fields, .. } = &mut self.stepper.own;
        fields.shelve(plan, &mut *launcher.device, field, copies)
    }

    fn take(&mut self, field: FieldId, shelf: Shelf, copies: bool) -> Result<()> {
        let Subdomain { launcher, fields, versions, .. } = &mut self.stepper.own;
        versions.raise(field);
        fields.unshelve(&mut *launcher.device, field, shelf, copies)
    }

    fn free(&mut self, shelf: Shelf) {
        self.stepper.own.fields.free_shelf(shelf);
    }
}
