//! One rank's part in a run, from a source file or a built program to the end of validation.

use std::cell::RefCell;
use std::io::Write;
use std::path::Path;

use stencilc_plan::{Diagnostic, Ranks, Result};
use stencilc_runtime::comm::World;
use stencilc_runtime::device::DeviceChoice;
use stencilc_runtime::execute::{self, Entry, Resume, Session};
use stencilc_runtime::watch::{Pace, Watch};
use stencilc_runtime::{Instance, Settings, Statistics};

use crate::load::{Code, Loaded, Notice, Order, Origin, ensure_alike, load};
use crate::profile::{Profile, Recording};
use crate::{Failure, Tolerance, resume, validate};

#[derive(Clone, Copy)]
pub struct RunSettings<'a> {
    pub defines: &'a [(String, String)],
    pub device: DeviceChoice,
    pub threads: Option<usize>,
    pub strict_fp: bool,
    pub trap_nan: bool,
    pub validate: bool,
    pub tolerance: Option<f64>,
    pub resume: Option<&'a Path>,
    /// Whether to start afresh if there is no checkpoint.
    pub may_start_afresh: bool,
    pub cuda_aware_mpi: bool,
    pub schedule: Option<&'a str>,
    pub tune: bool,
    pub gradient_memory: Option<u64>,
    pub pace: Option<&'a Pace>,
    pub profile: bool,
    pub trace: Option<&'a Path>,
}

/// How far a run has come.
pub enum Event<'a> {
    Loading(Notice<'a>),
    /// The kernels are compiled and the memory is there.
    Started,
    /// Something has failed, and the run does it in a slower way.
    FellBack(&'a str),
    /// How it goes on from a checkpoint, where that is not as the earlier run would have.
    Resuming(&'a str),
    /// On rank 0.
    Warned(&'a Failure),
    Finished(&'a Statistics),
    Validated(Tolerance),
    /// On rank 0. With the second at which the trace had no more room, if it came to that.
    Traced(&'a Path, Option<f64>),
    /// On rank 0.
    Profiled(&'a Profile),
}

/// Collective, up to a failure: the caller concludes the `world`.
pub fn run(
    path: &Path,
    settings: RunSettings,
    world: &World,
    output: &mut dyn Write,
    notify: &mut dyn FnMut(Event),
) -> Result<(), Failure> {
    let RunSettings { defines, device, threads, strict_fp, trap_nan, .. } = settings;
    let needs_sources = match settings {
        RunSettings { validate: true, .. } => Some("`--validate` needs them"),
        RunSettings { trap_nan: true, .. } => Some("`--trap-nan` needs them"),
        RunSettings { profile: true, .. } => Some("`--profile` needs them"),
        _ => None,
    };
    let RunSettings { schedule, tune, validate, profile, resume, trace, .. } = settings;
    let has_files = [resume, trace].map(|path| path.is_some());
    // Looking for a checkpoint is collective, so the ranks must agree on that first.
    ensure_alike(
        world,
        "other options",
        [format!("{has_files:?} {}", settings.may_start_afresh).as_str()],
    )?;
    let resume = match resume {
        Some(folder) if settings.may_start_afresh && !execute::has_checkpoint(folder, world)? => {
            notify(Event::Resuming(&format!(
                "there is no checkpoint in `{}`, so the run starts afresh",
                folder.display()
            )));
            None
        }
        given => given,
    };
    let earlier = resume.map(|folder| execute::earlier_run(folder, world)).transpose()?.flatten();
    let origin = &Origin::Path(path.into());
    let order = Order {
        origin,
        defines,
        earlier: earlier.as_ref(),
        exports: &[],
        is_hosted: false,
        device,
        threads,
        strict_fp,
        trap_nan,
        needs_sources,
        shared_settings: format!("{:?}", (schedule, tune, validate, profile)),
    };
    let loaded = load(&order, world, &mut |notice| notify(Event::Loading(notice)));
    // The earlier run's sources and params were taken on trust.
    if let (Err(_), Some(folder), Some(_), 0) = (&loaded, resume, &earlier, world.rank()) {
        execute::verify_checkpoint(folder)?;
    }
    let Loaded { code, device, strict_fp, .. } = loaded?;
    if code.plan().program.run_block().is_none() {
        let refusal = Diagnostic::error("the built program has nothing to run but its exports");
        return Err(refusal
            .help("call those from Python, C or Rust, or give it a `run` block")
            .into());
    }
    if let Some(note) = earlier.and_then(|earlier| resume::changes(&earlier, &code.plan().program))
    {
        notify(Event::Resuming(&note));
    }
    let settings = RunSettings { strict_fp, resume, ..settings };
    carry_out(&code, device, settings, world, output, notify).map_err(|fault| code.failure(fault))
}

fn carry_out(
    code: &Code,
    device: Box<dyn stencilc_runtime::device::Device>,
    settings: RunSettings,
    world: &World,
    output: &mut dyn Write,
    notify: &mut dyn FnMut(Event),
) -> Result<()> {
    let RunSettings { strict_fp, tolerance, resume, cuda_aware_mpi, tune, .. } = settings;
    let schedule = settings.schedule.map(String::from);
    let gradient_memory = settings.gradient_memory;
    let frees_fields = !settings.validate;
    let options =
        Settings { cuda_aware_mpi, schedule, tune, strict_fp, gradient_memory, frees_fields };
    let listener = RefCell::new(notify);
    let mut notify = |event: Event| listener.borrow_mut()(event);
    let tell = |note: &str| listener.borrow_mut()(Event::FellBack(note));
    let mut instance = Instance::new(&code.module, device, world, options)?;
    instance.tell_of_fallback(&tell);
    let recording = Recording::start(settings, instance.device(), world)?;
    let timeline = recording.as_ref().map(|recording| &recording.timeline);
    let watch = Watch { pace: settings.pace, timeline };
    instance.watch(watch);
    notify(Event::Started);

    let record = settings.validate;
    let program = &code.plan().program;
    let compare = &|earlier: &[String]| resume::compare(earlier, &program.sources);
    let resume = resume.map(|folder| Resume { folder, compare });
    let options = execute::Options { output, resume, strict_fp, replay: None, record };
    let warn = &mut |warning| notify(Event::Warned(&code.failure(warning)));
    let record = Session::default().execute(
        program,
        &mut instance,
        world,
        options,
        Entry { watch, ..Entry::run_block(program) },
        warn,
    )?;
    instance.watch(Watch::default());
    let fallbacks = world.gather(instance.device().fallback().unwrap_or_default().as_bytes())?;
    if let Some(note) = fallbacks.iter().find(|note| !note.is_empty()) {
        tell(&String::from_utf8_lossy(note));
    }
    notify(Event::Finished(&instance.statistics()));
    let report = recording.as_ref().map(|recording| recording.gather(code, world)).transpose()?;

    if let (Some((_, ir)), true) = (&code.compiled, settings.validate) {
        let tolerance = if strict_fp { Tolerance::Exact } else { Tolerance::Relative(tolerance) };
        validate(ir, &mut instance, world, &record, tolerance)?;
        notify(Event::Validated(tolerance));
    }
    // The roofline needs the memory.
    drop(instance);
    report.map_or(Ok(()), |report| report.publish(settings, world, &mut notify))
}
