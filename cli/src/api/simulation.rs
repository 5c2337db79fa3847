//! A running program, and the calls into it.
//!
//! Invariant: between two calls the device is idle and no rank waits for another. A call begins
//! with the ranks comparing what they were asked, so a mistake of the host cannot deadlock them.

use std::cell::RefCell;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::rc::Rc;

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Program, Ranks, Result};
use stencilc_runtime::comm::{Outcome, World, library};
use stencilc_runtime::device::{Current, Device};
use stencilc_runtime::execute::Session;
use stencilc_runtime::watch::{Pace, Watch};
use stencilc_runtime::{Inheritance, Instance, Settings};

use super::Error;
use super::binding::Bindings;
use super::raw::{Guarded, Sharers};
use crate::failure::Failure;
use crate::load::{Code, Loaded};
use crate::recipe::Recipe;

/// One rank's fields and buffers on its device, and the code that works on them.
///
/// [`run`](Self::run), the [calls](Self::call), [`gather`](Self::gather) and dropping it are *collective*: all ranks do them
/// together, and all get an error if one fails, panics or asks for something else. After that the fields
/// can still be read, but hold unspecified values, and every further call fails. The other methods
/// concern one rank alone.
///
/// It stays on the thread that started it, and leaves that thread's current CUDA context as it is.
pub struct Simulation {
    pub(super) running: Running,
    /// Set for the dropping of `running`, in which MPI may withdraw messages in device memory.
    current: Guarded<Current>,
    pub(super) session: Session,
    pub(super) host: Host,
    pub(super) recipe: Recipe,
    /// How many entry points it started with.
    pub(super) first_entries: usize,
    has_failed: bool,
    pub(super) notes: Notes,
    /// By declared field, whether the host has changed it on this rank since the last call.
    pub(super) written: Vec<u8>,
    pub(super) bindings: Bindings,
    pub(super) sharers: Sharers,
}

/// What the host has asked for.
pub(super) struct Host {
    pub settings: Settings,
    pub threads: Option<usize>,
    pub uses_mpi: bool,
    pub output: Box<dyn Write>,
}

/// What came up while loading.
#[derive(Default)]
pub(super) struct Notes {
    pub recompiled: Option<String>,
    pub warnings: Vec<String>,
    pub passed_over_gpu: Option<String>,
}

pub(super) struct Owned {
    pub code: Code,
    pub world: Rc<World>,
    pub pace: Option<Rc<Pace>>,
}

/// Nothing, once it has made room for one that could not start.
type Driven<'a> = RefCell<Guarded<Instance<'a>>>;

self_cell::self_cell!(
    pub(super) struct Running {
        owner: Owned,
        #[not_covariant]
        dependent: Driven,
    }
);

impl Running {
    /// Collective.
    pub fn start(
        owned: Owned,
        device: Box<dyn Device>,
        settings: &Settings,
        inheritance: Inheritance,
    ) -> Result<Self, Failure> {
        Self::try_new(owned, |Owned { code, world, pace }| {
            let instance =
                Instance::inheriting(&code.module, device, world, settings.clone(), inheritance);
            let mut instance = instance.map_err(|fault| code.failure(fault))?;
            instance.watch(Watch { pace: pace.as_deref(), timeline: None });
            Ok(RefCell::new(Guarded(Some(instance))))
        })
    }

    pub fn with_instance<T>(&self, work: impl FnOnce(&mut Instance) -> Result<T>) -> Result<T> {
        self.with_dependent(|_, instance| {
            work(instance.borrow_mut().0.as_mut().ok_or_else(earlier_failure)?)
        })
    }
}

fn earlier_failure() -> Box<Diagnostic> {
    Diagnostic::error("an earlier call has failed")
}

impl Simulation {
    /// Collective.
    pub(super) fn new(
        Loaded { code, device, recipe, .. }: Loaded,
        (world, pace): (World, Option<Pace>),
        host: Host,
        notes: Notes,
    ) -> Result<Self, Error> {
        let (program, world) = (&code.plan().program, Rc::new(world));
        let fields = program.fields.iter().take_while(|it| !it.is_temporary()).count();
        let first_entries = program.procs.len();
        let owned = Owned { code, world: Rc::clone(&world), pace: pace.map(Rc::new) };
        let start = || Running::start(owned, device, &host.settings, Inheritance::default());
        Ok(Self {
            running: conclude(&world, telling_of_panics(&world, start))?,
            current: Guarded(None),
            session: Session::default(),
            host,
            recipe,
            first_entries,
            has_failed: false,
            notes,
            written: vec![0; fields],
            bindings: Bindings::default(),
            sharers: Sharers::default(),
        })
    }

    /// The device of this rank, in words.
    pub fn device(&self) -> String {
        self.running.with_instance(|instance| Ok(instance.device().describe())).unwrap_or_default()
    }

    /// Why a built program was compiled again, if it was. Edits to its PTX have no effect then.
    pub fn recompiled(&self) -> Option<&str> {
        self.notes.recompiled.as_deref()
    }

    /// The compiler's warnings about a source and, on rank 0, those about the files written so far,
    /// as the `stencilc` command shows them.
    pub fn warnings(&self) -> &[String] {
        &self.notes.warnings
    }

    /// What has failed so far and is done in a slower way, and why: a GPU that [`Device::Auto`]
    /// could not use, a schedule that cannot run, or CUDA graphs. The wording may change.
    ///
    /// [`Device::Auto`]: super::Device::Auto
    pub fn fallbacks(&self) -> Vec<String> {
        let later = self.running.with_instance(|instance| {
            Ok([instance.fallback().map(String::from), instance.device().fallback()])
        });
        self.notes
            .passed_over_gpu
            .iter()
            .cloned()
            .chain(later.into_iter().flatten().flatten())
            .collect()
    }

    pub(super) fn code(&self) -> &Code {
        &self.running.borrow_owner().code
    }

    pub(super) fn world(&self) -> &World {
        &self.running.borrow_owner().world
    }

    pub(super) fn program(&self) -> &Program {
        &self.code().plan().program
    }

    /// Collective. Unless all ranks get through `work`, the simulation has failed.
    pub(super) fn together<T>(
        &mut self,
        work: impl FnOnce(&mut Self) -> Result<T, Failure>,
    ) -> Result<T, Error> {
        if self.has_failed {
            return Err(Error::of(earlier_failure()));
        }
        if self.host.uses_mpi && !library::is_running() {
            return Err(Error::saying("MPI has been finalised"));
        }
        self.has_failed = true;
        let world = Rc::clone(&self.running.borrow_owner().world);
        let result = telling_of_panics(&world, || work(self));
        // After a failure, messages in device memory may still be under way.
        let _current = self.running.with_instance(|instance| instance.current_for_mpi());
        let result =
            if world.count() == 1 { result.map_err(Error) } else { conclude(&world, result) };
        self.has_failed = result.is_err();
        result
    }

    /// Collective. Fails unless all ranks have this request and the same variables. Then each knows of
    /// the fields that any has written. It gives whether any has the `flag`.
    pub(super) fn agree(
        &mut self,
        request: impl FnOnce(&Self) -> String,
        flag: bool,
    ) -> Result<bool> {
        if self.world().count() == 1 {
            return Ok(flag);
        }
        let program = self.program();
        let values =
            (0..program.variables.len()).map(|index| self.session.variable(program, index));
        let variables =
            crc32fast::hash(format!("{:?}", values.format("")).as_bytes()).to_le_bytes();
        let own =
            [&variables[..], &[flag.into()], &self.written, request(self).as_bytes()].concat();
        let all = self.world().all_gather(&own)?;
        let (flag, written) = (variables.len(), variables.len() + 1);
        let asked =
            |rank: usize| String::from_utf8_lossy(&all[rank][written + self.written.len()..]);
        if let Some(rank) = (0..all.len()).find(|&rank| asked(rank) != asked(0)) {
            let (first, other) = (asked(0), asked(rank));
            return Err(Diagnostic::error(format!(
                "rank 0 asks for {first}, but rank {rank} for {other}"
            ))
            .help("all ranks must make the same calls, with the same arguments"));
        }
        if let Some(rank) = all.iter().position(|theirs| theirs[..flag] != all[0][..flag]) {
            return Err(Diagnostic::error(format!(
                "rank {rank} has other values in the variables than rank 0"
            ))
            .help("set a variable on all ranks alike"));
        }
        for (field, is_written) in self.written.iter_mut().enumerate() {
            *is_written = all.iter().any(|theirs| theirs[written + field] == 1).into();
        }
        Ok(all.iter().any(|theirs| theirs[flag] == 1))
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.current =
            Guarded(self.running.with_instance(|instance| instance.current_for_mpi()).ok());
        if self.host.uses_mpi && !library::is_running() {
            self.world().abandon();
        } else if std::thread::panicking() {
            // The other ranks learn of it in their present or next call. It may be known already.
            self.world().conclude::<()>(Err(Diagnostic::error("the host program has panicked")));
        } else if !self.has_failed {
            let agreed = self.agree(|_| "the end of the simulation".into(), false);
            self.world().conclude(agreed);
        }
    }
}

/// The other ranks get an error if `work` panics, even if the host catches that and goes on.
pub(super) fn telling_of_panics<T>(world: &World, work: impl FnOnce() -> T) -> T {
    catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|panic| {
        world.conclude::<()>(Err(Diagnostic::error("a panic")));
        resume_unwind(panic)
    })
}

/// Collective. The result, unless any rank has failed.
pub(super) fn conclude<T>(world: &World, result: Result<T, Failure>) -> Result<T, Error> {
    let verdict = result.as_ref().map(drop).map_err(|failure| failure.diagnostic.clone());
    match (world.conclude(verdict), result) {
        (Outcome::Done(()), Ok(value)) => Ok(value),
        (_, Err(failure)) => Err(Error(failure)),
        (_, Ok(_)) => Err(Error::of(Diagnostic::error("another rank has failed"))),
    }
}
