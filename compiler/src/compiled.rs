//! A program compiled for one kind of device. Kernels become code only when they are asked for.

use std::cell::RefCell;

use stencilc_plan::{CellBox, HostKernel, KernelId, KernelSource, Launch, Plan, Result, StepId};

use crate::emit::{Backend, Emitter, Host, Loaded};
use crate::ir::Checked;
use crate::lower::kernel::KernelBody;
use crate::lower::work::{CellWork, stream_obstacle};
use crate::lower::{Lowered, dump, lower};
use crate::simplify::simplify;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    /// The processor that this runs on.
    Host,
    /// Of at least this compute capability: 90 for sm_90.
    Gpu { capability: u32 },
}

impl Target {
    /// For when no card is named.
    pub const RECENT_GPU: Self = Self::Gpu { capability: 90 };
}

#[derive(Clone, Copy, Debug)]
pub struct Options {
    pub target: Target,
    pub strict_fp: bool,
}

pub struct Compiled {
    target: Target,
    plan: Plan,
    bodies: Vec<KernelBody>,
    in_place_obstacles: Vec<Option<String>>,
    loaded: RefCell<Vec<Loaded>>,
}

pub fn compile(checked: &Checked, options: &Options) -> Result<Compiled> {
    compile_for(checked, options, Host::detect())
}

/// Schedules for the processor described. The code still runs on this one.
pub fn compile_for(checked: &Checked, options: &Options, host: Host) -> Result<Compiled> {
    // Rounding is settled before the target is looked at, so that all targets give the same bits.
    let settled = if options.strict_fp { checked.clone() } else { simplify(checked) };
    let Lowered { plan, bodies, in_place_obstacles } = lower(settled, options.target, host)?;
    let (target, loaded) = (options.target, RefCell::default());
    Ok(Compiled { target, plan, bodies, in_place_obstacles, loaded })
}

impl Compiled {
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    pub fn ir(&self) -> String {
        dump(&self.plan, &self.bodies)
    }

    pub fn work(&self, launch: &Launch) -> CellWork {
        match &self.bodies[launch.kernel.0] {
            KernelBody::Cells(body, _) => CellWork::of(&self.plan, launch, body),
            _ => CellWork::default(),
        }
    }

    /// Why a launch of a GPU plan cannot be streamed on this global box, if it cannot.
    pub fn stream_obstacle(&self, launch: &Launch, cells: &CellBox) -> Option<&'static str> {
        let KernelBody::Cells(body, _) = &self.bodies[launch.kernel.0] else { return None };
        stream_obstacle(&self.plan, self.target, launch, body, cells)
    }

    /// Why a step of the program cannot stream in place, if it cannot.
    pub fn in_place_obstacle(&self, step: StepId) -> Option<&str> {
        self.in_place_obstacles[step.0].as_deref()
    }

    /// All kernels of a GPU plan, as LLVM IR.
    pub fn llvm(&self, capability: u32) -> Result<String> {
        let kernels = &self.all_kernels();
        self.emitter(kernels, self.gpu(kernels, capability)?).llvm()
    }

    /// All kernels of a host plan.
    pub fn host_assembly(&self) -> Result<String> {
        self.emitter(&self.all_kernels(), Backend::host()?).assembly()
    }

    fn gpu(&self, kernels: &[KernelId], capability: u32) -> Result<Backend> {
        let arguments = kernels.iter().map(|id| self.bodies[id.0].address_words().len());
        Backend::gpu(capability, arguments.max().unwrap_or(0))
    }

    fn all_kernels(&self) -> Vec<KernelId> {
        (0..self.bodies.len()).map(KernelId).collect()
    }

    fn emitter<'a>(&'a self, kernels: &'a [KernelId], backend: Backend) -> Emitter<'a> {
        Emitter { plan: &self.plan, bodies: &self.bodies, kernels, backend }
    }
}

impl KernelSource for Compiled {
    fn ptx(&self, kernels: &[KernelId], capability: u32) -> Result<String> {
        self.emitter(kernels, self.gpu(kernels, capability)?).assembly()
    }

    fn host(&self, kernels: &[KernelId]) -> Result<Vec<HostKernel>> {
        let (loaded, entries) = self.emitter(kernels, Backend::host()?).load()?;
        self.loaded.borrow_mut().push(loaded);
        Ok(entries)
    }
}
