//! A program compiled for one kind of device. Kernels become code only when they are asked for.

use std::sync::{Mutex, PoisonError};

use stencilc_plan::{
    CellBox, HostKernel, KernelId, KernelSource, Launch, Plan, ProcId, Result, StepId,
};

use crate::emit::{Backend, CodeCache, Emitter, Linked, release_llvm};
use crate::ir::Ir;
use crate::kernel::{KernelBody, Nest, Schedule};
use crate::lower::Lowered;
use crate::lower::work::{CellWork, stream_obstacle};
use crate::target::{Target, host, nvptx};

/// For LLVM, which recurses through large kernels.
const STACK_BYTES: usize = 256 << 20;

pub struct Compiled {
    target: Target,
    ir: Ir,
    lowered: Lowered,
    loaded: Mutex<Vec<Linked>>,
    pub cache: Option<Box<dyn CodeCache>>,
}

impl Compiled {
    pub(crate) fn new(target: Target, ir: Ir, lowered: Lowered) -> Self {
        Self { target, ir, lowered, loaded: Mutex::default(), cache: None }
    }

    /// With its rounding settled, and the way back of each gradient.
    pub fn settled(&self) -> &Ir {
        &self.ir
    }

    /// `--emit ir`: the whole program, and then its plan and kernels.
    pub fn ir(&self) -> String {
        format!("{}\n{}", self.ir, self.lowered)
    }

    /// Leaves the steps of the other entry points to be compiled at their first use.
    pub fn expect_only(&mut self, entry: ProcId) {
        let plan = &mut self.lowered.plan;
        let mut own = Vec::new();
        plan.program.walk_block(&plan.program.procs[entry.0].body, 0, &mut |it, _| {
            own.extend(it.action.step())
        });
        let (mut kept, mut postponed) = (Vec::new(), Vec::new());
        let mut sort = |is_own: bool, launch: &Launch| {
            let in_place = launch.in_place.iter().flat_map(|it| it.kernels);
            let kernels = in_place.chain(launch.cached).chain([launch.kernel]);
            if is_own { kept.extend(kernels) } else { postponed.extend(kernels) }
        };
        for (id, step) in plan.steps.iter().enumerate().take(self.ir.steps.len()) {
            step.launches.iter().for_each(|launch| sort(own.contains(&StepId(id)), launch));
        }
        for (_, group) in plan.groups() {
            let is_own = group.steps.iter().any(|step| own.contains(step));
            group
                .candidates
                .iter()
                .flat_map(|it| it.launches(plan))
                .for_each(|launch| sort(is_own, launch));
        }
        postponed
            .iter()
            .filter(|it| !kept.contains(it))
            .for_each(|it| plan.kernels[it.0].expected = false);
    }

    pub fn work(&self, launch: &Launch) -> CellWork {
        match &self.lowered.bodies[launch.kernel.0] {
            KernelBody::Cells(body, _) => CellWork::of(self.plan(), launch, body),
            _ => CellWork::default(),
        }
    }

    pub fn is_streamed(&self, launch: &Launch) -> bool {
        let body = &self.lowered.bodies[launch.kernel.0];
        matches!(body, KernelBody::Cells(_, Schedule { nest: Nest::Stream(_), .. }))
    }

    pub fn has_stages(&self, launch: &Launch) -> bool {
        matches!(&self.lowered.bodies[launch.kernel.0], KernelBody::Cells(_, it) if it.has_stages())
    }

    /// Why a launch of a GPU plan cannot be streamed on this global box, if it cannot.
    pub fn stream_obstacle(&self, launch: &Launch, cells: &CellBox) -> Option<&'static str> {
        let KernelBody::Cells(body, _) = &self.lowered.bodies[launch.kernel.0] else { return None };
        stream_obstacle(self.plan(), self.target, launch, body, cells)
    }

    /// Why a step of the program cannot stream in place, if it cannot.
    pub fn in_place_obstacle(&self, step: StepId) -> Option<&str> {
        self.lowered.in_place_obstacles[step.0].as_deref()
    }

    /// All kernels of a GPU plan, as LLVM IR.
    pub fn llvm(&self, capability: u32) -> Result<String> {
        let kernels = &self.all_kernels();
        self.emitter(kernels, self.gpu(kernels, capability)?).llvm()
    }

    /// All kernels of a host plan.
    pub fn host_assembly(&self) -> Result<String> {
        self.emitter(&self.all_kernels(), Backend::new(host::isa())?).assembly()
    }

    fn gpu(&self, kernels: &[KernelId], capability: u32) -> Result<Backend> {
        let arguments =
            kernels.iter().map(|id| self.lowered.bodies[id.0].address_arguments().len());
        Backend::new(nvptx::isa(capability, arguments.max().unwrap_or(0))?)
    }

    fn all_kernels(&self) -> Vec<KernelId> {
        (0..self.lowered.bodies.len()).map(KernelId).collect()
    }

    fn emitter<'a>(&'a self, kernels: &'a [KernelId], backend: Backend) -> Emitter<'a> {
        Emitter {
            plan: self.plan(),
            bodies: &self.lowered.bodies,
            kernels,
            backend,
            cache: self.cache.as_deref(),
        }
    }
}

impl KernelSource for Compiled {
    fn plan(&self) -> &Plan {
        &self.lowered.plan
    }

    fn ptx(&self, kernels: &[KernelId], capability: u32) -> Result<String> {
        let emit = || self.emitter(kernels, self.gpu(kernels, capability)?).assembly();
        stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, emit)
    }

    fn host(&self, kernels: &[KernelId]) -> Result<Vec<HostKernel>> {
        // Any of the runtime's threads may ask.
        let emit = || self.emitter(kernels, Backend::new(host::isa())?).object();
        let loaded = Linked::new(&stacker::maybe_grow(STACK_BYTES / 2, STACK_BYTES, emit)?)?;
        // SAFETY: these are the object's kernels.
        let entry = |id: &KernelId| unsafe { loaded.kernel(&self.plan().kernels[id.0].name) };
        let entries = kernels.iter().map(entry).collect::<Result<_>>()?;
        self.loaded.lock().unwrap_or_else(PoisonError::into_inner).push(loaded);
        Ok(entries)
    }

    fn release_memory(&self) {
        release_llvm();
    }
}
