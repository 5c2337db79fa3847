//! A running program, and the calls into it.
//!
//! Invariant: between two calls the device is idle and no rank waits for another. A call begins
//! with the ranks comparing what they were asked, so a mistake of the host cannot deadlock them.

use std::cell::RefCell;
use std::io::Write;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

use itertools::Itertools;
use stencilc_plan::{Diagnostic, FieldId, Machine, Program, Ranks, Result, Scalar, Type};
use stencilc_runtime::comm::{Outcome, World, library};
use stencilc_runtime::device::Current;
use stencilc_runtime::execute::{Entry, Options, Session};
use stencilc_runtime::{Instance, Settings};

use super::Error;
use crate::STACK_BYTES;
use crate::failure::Failure;
use crate::load::{Code, Loaded};

/// A value for a parameter of an export. Make it with `.into()`.
#[derive(Clone, Copy, Debug)]
pub struct Argument(Scalar);

macro_rules! arguments {
    ($($from:ty as $wide:ty),*) => {$(
        impl From<$from> for Argument {
            fn from(value: $from) -> Self {
                Self(<$wide>::from(value).into())
            }
        }
    )*};
}

arguments!(i32 as i64, i64 as i64, f32 as f64, f64 as f64, bool as bool);

/// One rank's fields and buffers on its device, and the code that works on them.
///
/// [`run`](Self::run), [`call`](Self::call) and dropping it are *collective*: all ranks do them
/// together, and all get an error if one fails, panics or asks for something else. After that the fields
/// can still be read, but hold unspecified values, and every further call fails. The other methods
/// concern one rank alone.
///
/// It stays on the thread that started it, and leaves that thread's current CUDA context as it is.
pub struct Simulation {
    running: Running,
    /// Set for the dropping of `running`, in which MPI may withdraw messages in device memory.
    current: Current,
    session: Session<'static>,
    output: Box<dyn Write>,
    strict_fp: bool,
    uses_mpi: bool,
    has_failed: bool,
    notes: Notes,
    /// By field, whether the host has changed it on this rank since the last call.
    pub(super) written: Vec<u8>,
}

/// What came up while loading.
#[derive(Default)]
pub(super) struct Notes {
    pub recompiled: Option<String>,
    pub warnings: Vec<String>,
    pub passed_over_gpu: Option<String>,
}

type Driven<'a> = RefCell<Instance<'a>>;

self_cell::self_cell!(
    struct Running {
        owner: (Code, World),
        #[not_covariant]
        dependent: Driven,
    }
);

impl Simulation {
    /// Collective.
    pub(super) fn new(
        Loaded { code, device, strict_fp }: Loaded,
        options: Settings,
        (world, uses_mpi): (World, bool),
        output: Box<dyn Write>,
        notes: Notes,
    ) -> Result<Self, Error> {
        let written = vec![0; code.plan().fields.len()];
        let running = Running::try_new((code, world), |(code, world)| {
            let options = Settings { strict_fp, ..options };
            let start = || Instance::new(&code.module, device, world, options);
            let instance = telling_of_panics(world, start);
            conclude(world, instance.map(RefCell::new).map_err(|fault| code.failure(fault)))
        })?;
        let (current, session, has_failed) = (Current::default(), Session::default(), false);
        Ok(Self {
            running,
            current,
            session,
            output,
            strict_fp,
            uses_mpi,
            has_failed,
            notes,
            written,
        })
    }

    /// Collective. Runs the program's `run` block, on the fields as they are.
    pub fn run(&mut self) -> Result<(), Error> {
        self.execute("the `run` block", Ok(Entry::run_block(self.program())))
    }

    /// Collective. Runs a stencil, exchange or proc that has been [exported](super::Setup::export),
    /// and waits for the device. An integer also serves for an `f64`.
    ///
    /// Steps are time-blocked only within one call, so a loop is fastest inside a proc.
    pub fn call(&mut self, name: &str, arguments: &[Argument]) -> Result<(), Error> {
        let values = arguments.iter().map(|argument| argument.0).collect_vec();
        let request = format!("`{name}({:?})`", values.iter().format(", "));
        self.execute(&request, export(self.program(), name, &values))
    }

    /// The device of this rank, in words.
    pub fn device(&self) -> String {
        self.with_instance(|instance| instance.device().describe())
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
        let later = self.with_instance(|instance| {
            [instance.fallback().map(String::from), instance.device().fallback()]
        });
        self.notes.passed_over_gpu.iter().cloned().chain(later.into_iter().flatten()).collect()
    }

    pub(super) fn code(&self) -> &Code {
        &self.running.borrow_owner().0
    }

    pub(super) fn world(&self) -> &World {
        &self.running.borrow_owner().1
    }

    pub(super) fn program(&self) -> &Program {
        &self.code().plan().program
    }

    pub(super) fn with_instance<T>(&self, work: impl FnOnce(&mut Instance) -> T) -> T {
        self.running.with_dependent(|_, instance| work(&mut instance.borrow_mut()))
    }

    fn execute(&mut self, request: &str, entry: Result<Entry>) -> Result<(), Error> {
        if self.has_failed {
            return Err(Error::of(Diagnostic::error("an earlier call has failed")));
        }
        if self.uses_mpi && !library::is_running() {
            return Err(Error::of(Diagnostic::error("MPI has been finalised")));
        }
        let Self { running, session, output, strict_fp, written, notes, .. } = self;
        let (output, strict_fp) = (&mut **output, *strict_fp);
        let mut work = |(code, world): &(Code, World), instance: &mut Instance| {
            // Ranks decide alike which ghost cells are stale, so one's write counts for all.
            for field in agree(world, request, written)? {
                instance.field_written(field)?;
            }
            written.fill(0);
            // A wrong name is the same on all ranks by now, and harms nothing.
            let Ok(entry) = entry else { return Ok(()) };
            let options = Options { output, resume: None, strict_fp, replay: None, record: false };
            let warn = &mut |it| notes.warnings.push(code.failure(it).render_warning(false));
            session.execute(&code.plan().program, instance, world, options, entry, warn).map(drop)
        };
        self.has_failed = true;
        running.with_dependent_mut(|owner, instance| {
            let work = || stacker::grow(STACK_BYTES, || work(owner, instance.get_mut()));
            let result = telling_of_panics(&owner.1, work);
            // After a failure, messages in device memory may still be under way.
            let _current = instance.get_mut().current_for_mpi();
            conclude(&owner.1, result.map_err(|fault| owner.0.failure(fault)))
        })?;
        self.has_failed = false;
        entry.map(drop).map_err(Error::of)
    }
}

impl Drop for Simulation {
    fn drop(&mut self) {
        self.current =
            self.with_instance(|instance| instance.current_for_mpi()).unwrap_or_default();
        let world = self.world();
        if self.uses_mpi && !library::is_running() {
            world.abandon();
        } else if std::thread::panicking() {
            // The other ranks learn of it in their present or next call. It may be known already.
            world.conclude::<()>(Err(Diagnostic::error("the host program has panicked")));
        } else if !self.has_failed {
            world.conclude(agree(world, "the end of the simulation", &self.written));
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

/// Collective. Fails unless all ranks have this request, and gives the fields that any has written.
fn agree(world: &World, request: &str, written: &[u8]) -> Result<Vec<FieldId>> {
    let all = world.all_gather(&[written, request.as_bytes()].concat())?;
    let asked =
        |rank: usize| String::from_utf8_lossy(all[rank].get(written.len()..).unwrap_or(&[]));
    if let Some(rank) = (0..all.len()).find(|&rank| asked(rank) != asked(0)) {
        let (first, other) = (asked(0), asked(rank));
        return Err(Diagnostic::error(format!(
            "rank 0 asks for {first}, but rank {rank} for {other}"
        ))
        .help("all ranks must make the same calls, with the same arguments"));
    }
    let is_written = |&field: &usize| all.iter().any(|theirs| theirs.get(field) == Some(&1));
    Ok((0..written.len()).filter(is_written).map(FieldId).collect())
}

fn export<'a>(program: &Program, name: &str, values: &'a [Scalar]) -> Result<Entry<'a>> {
    let Some(proc) = program.export(name) else {
        return Err(Diagnostic::error(format!("`{name}` has not been exported"))
            .help("name it in `Setup::export`, or in `stencilc build --export`"));
    };
    let types = program.procs[proc.0]
        .parameters
        .iter()
        .filter_map(|slot| program.slots[slot.0])
        .collect_vec();
    let fits =
        |(value, &ty): (&Scalar, &Type)| value.ty == ty || (value.ty, ty) == (Type::I64, Type::F64);
    if values.len() != types.len() || !values.iter().zip(&types).all(fits) {
        let (takes, given) = (types.iter().join(", "), values.iter().map(|it| it.ty).join(", "));
        return Err(Diagnostic::error(format!("`{name}` takes ({takes}), but is given ({given})")));
    }
    Ok(Entry { proc: Some(proc), arguments: values })
}
