//! Gets a plan and its kernels for this rank's device, from source text or from a built program.

use std::path::PathBuf;
#[cfg(feature = "compiler")]
use std::sync::Arc;

use itertools::Itertools;
#[cfg(feature = "compiler")]
use stencilc_compiler::{Compiled, Options, Pipeline, Target, ir::Ir, target::Cpu};
#[cfg(feature = "compiler")]
use stencilc_plan::ProcId;
use stencilc_plan::{Diagnostic, Plan, Program, Ranks, Result};
use stencilc_runtime::Module;
use stencilc_runtime::comm::World;
use stencilc_runtime::device::{self, Device, DeviceChoice};
use stencilc_runtime::execute::EarlierRun;

use crate::built::Built;
use crate::failure::Failure;
use crate::recipe::Recipe;
#[cfg(feature = "compiler")]
use crate::{cache::DiskCache, recipe::read_source};

#[derive(Clone, Debug)]
pub enum Origin {
    /// Of a source file or a built program.
    Path(PathBuf),
    #[cfg(feature = "compiler")]
    Text(stencilc_plan::Source),
    /// With all that it imports.
    #[cfg(feature = "compiler")]
    Recipe(Recipe),
}

pub struct Order<'a> {
    pub origin: &'a Origin,
    pub defines: &'a [(String, String)],
    /// The checkpoint's, whose params hold where no define gives another.
    pub earlier: Option<&'a EarlierRun>,
    pub exports: &'a [String],
    /// Whether a host program may call what it has not exported.
    pub is_hosted: bool,
    pub device: DeviceChoice,
    pub threads: Option<usize>,
    pub strict_fp: bool,
    pub trap_nan: bool,
    /// Why even a built program that fits must be compiled again.
    pub needs_sources: Option<&'a str>,
    /// The caller's other settings that all ranks must have alike, in any spelling.
    pub shared_settings: String,
}

pub enum Notice<'a> {
    Warned(&'a Failure),
    /// With the device's description.
    Opened(&'a str),
    /// Why `--device auto` has taken the CPU, although a driver or a card is there.
    PassedOverGpu(&'a Diagnostic),
    /// With the reason why a built program cannot run as it is.
    Recompiling(&'a str),
}

pub struct Loaded {
    pub code: Code,
    pub device: Box<dyn Device>,
    /// A built program may ask for it too.
    pub strict_fp: bool,
    /// From which it can be compiled again.
    pub recipe: Recipe,
}

pub struct Code {
    pub module: Module,
    /// Unless it is a built program's.
    #[cfg(feature = "compiler")]
    pub compiled: Option<(Arc<Compiled>, Ir)>,
}

/// Collective, up to a failure: the caller concludes the `world`.
pub fn load(
    order: &Order,
    world: &World,
    notify: &mut dyn FnMut(Notice),
) -> Result<Loaded, Failure> {
    let Order { device, strict_fp, trap_nan, shared_settings, .. } = order;
    let settings = format!("{device:?} {strict_fp} {trap_nan} {shared_settings}");
    ensure_alike(world, "other options", [settings.as_str()])?;
    let loaded = load_own(order, world, notify)?;
    let Program { sources, params, .. } = &loaded.code.plan().program;
    ensure_alike(world, "another program", sources.iter().map(|source| source.text.as_str()))?;
    ensure_alike(world, "other params", params.iter().map(|param| param.value.as_str()))?;
    ensure_alike(world, "other exports", order.exports.iter().map(String::as_str))?;
    Ok(loaded)
}

/// Collective. Ranks that differ, as when one node has a stale copy, would mix their results or hang.
pub fn ensure_alike<'a>(
    world: &World,
    what: &str,
    texts: impl IntoIterator<Item = &'a str>,
) -> Result<()> {
    let all = world
        .all_gather(&crc32fast::hash(texts.into_iter().join("\0").as_bytes()).to_le_bytes())?;
    match all.iter().position(|theirs| *theirs != all[0]) {
        Some(rank) => Err(Diagnostic::error(format!("rank {rank} has {what} than rank 0"))
            .help("start all ranks alike, on the same files")),
        None => Ok(()),
    }
}

fn load_own(
    order: &Order,
    world: &World,
    notify: &mut dyn FnMut(Notice),
) -> Result<Loaded, Failure> {
    match order.origin {
        Origin::Path(path) if Built::is_at(path) => {
            load_built(&Built::read(path)?, order, world, notify)
        }
        #[cfg(not(feature = "compiler"))]
        Origin::Path(path) => {
            Err(without_compiler(&format!("`{}` is no built program", path.display())))
        }
        #[cfg(feature = "compiler")]
        origin => {
            let (recipe, ir) = match origin {
                Origin::Path(path) => {
                    let recipe =
                        order.apply(Recipe::of(read_source(path).map_err(Diagnostic::error)?));
                    if let Some(earlier) = order.earlier {
                        // Those of another program may not even be params of this one.
                        let sources = recipe.clone().parse()?.1.sources;
                        crate::resume::compare(&earlier.sources, &sources)
                            .map_err(|it| Failure::within(&sources, it))?;
                    }
                    recipe.complete(world.count())?
                }
                Origin::Text(source) => {
                    order.apply(Recipe::of(source.clone())).complete(world.count())?
                }
                Origin::Recipe(recipe) => {
                    let recipe = order.apply(recipe.clone());
                    recipe.check(world.count()).map(|ir| (recipe, ir))?
                }
            };
            Failure::warnings_of(&ir).for_each(|warning| notify(Notice::Warned(&warning)));
            let (device, strict_fp) = (open_device(order, world, notify)?, order.strict_fp);
            let code = compile(
                order.guard(ir)?,
                Options { target: target_of(&*device, world)?, strict_fp },
                None,
            )?;
            Ok(Loaded { code, device, strict_fp, recipe })
        }
    }
}

fn open_device(
    order: &Order,
    world: &World,
    notify: &mut dyn FnMut(Notice),
) -> Result<Box<dyn Device>> {
    let (device, obstacle) = device::open_explained(order.device, order.threads, world)?;
    notify(Notice::Opened(&device.describe()));
    if let Some(obstacle) = obstacle {
        notify(Notice::PassedOverGpu(&obstacle));
    }
    Ok(device)
}

fn load_built(
    built: &Built,
    order: &Order,
    world: &World,
    notify: &mut dyn FnMut(Notice),
) -> Result<Loaded, Failure> {
    if !order.defines.is_empty() {
        let refusal = Diagnostic::error("the params of a built program are fixed");
        return Err(Failure::usage(refusal.help("give `-D` to `build`, or run the .stn file")));
    }
    if !order.exports.is_empty() {
        let refusal = Diagnostic::error("the exports of a built program are fixed");
        return Err(Failure::usage(refusal.help("give `--export` to `build`")));
    }
    let device = open_device(order, world, notify)?;
    let misfit = match order.needs_sources {
        Some(reason) => Some(reason.into()),
        None if order.strict_fp && !built.header.strict_fp => {
            Some("it was built without `--strict-fp`".into())
        }
        None => built.misfit(world.count(), device.gpu_capability()),
    };
    let strict_fp = order.strict_fp || built.header.strict_fp;
    let recipe = order.apply(built.header.recipe.clone());
    let reason = match misfit {
        Some(reason) => reason,
        None => {
            let module = built.load()?;
            let is_given =
                |name: &String| built.header.recipe.defines.iter().any(|it| it.0 == *name);
            let mut kept = module.plan().program.params.iter().filter(|it| !is_given(&it.name));
            if kept.all(|it| {
                order
                    .earlier
                    .and_then(|run| run.params.get(&it.name))
                    .is_none_or(|then| *then == it.value)
            }) {
                let code = Code {
                    module,
                    #[cfg(feature = "compiler")]
                    compiled: None,
                };
                return Ok(Loaded { code, device, strict_fp, recipe });
            }
            "the checkpoint has other params".into()
        }
    };
    notify(Notice::Recompiling(&reason));
    cfg_select! {
        feature = "compiler" => {
            let ir = order.guard(recipe.check(world.count())?)?;
            let code = compile(ir, Options { target: target_of(&*device, world)?, strict_fp }, None)?;
            Ok(Loaded { code, device, strict_fp, recipe })
        }
        _ => Err(without_compiler(&format!("the built program does not fit, as {reason}"))),
    }
}

/// Collective.
#[cfg(feature = "compiler")]
pub fn target_of(device: &dyn Device, world: &World) -> Result<Target> {
    if let Some(capability) = device.gpu_capability() {
        return Ok(Target::Gpu { capability });
    }
    // Nodes may differ, but ranks must choose alike, so all schedule for rank 0's processor.
    let bug = |cause| Diagnostic::bug("describing the processor", cause);
    let own = serde_json::to_vec(&Cpu::detect(device.threads())).map_err(bug)?;
    Ok(Target::Cpu(serde_json::from_slice(&world.all_gather(&own)?[0]).map_err(bug)?))
}

/// With a number among the entry points, only that one's kernels are compiled before they are used.
#[cfg(feature = "compiler")]
pub fn compile(ir: Ir, options: Options, entry: Option<usize>) -> Result<Code, Failure> {
    let mut compiled = Pipeline::default()
        .compile(&ir, &options)
        .map_err(|diagnostic| Failure::within(&ir.program.sources, diagnostic))?;
    compiled.cache = DiskCache::open()?.map(|cache| Box::new(cache) as _);
    entry.into_iter().for_each(|entry| compiled.expect_only(ProcId(entry)));
    let compiled = Arc::new(compiled);
    Ok(Code { module: Module::new(compiled.clone())?, compiled: Some((compiled, ir)) })
}

#[cfg(not(feature = "compiler"))]
pub fn without_compiler(cause: &str) -> Failure {
    Diagnostic::error(format!("{cause}, and the compiler has been left out of this build"))
        .help("run `stencilc build` for this GPU and rank count, or add the feature `dynamic-llvm`")
        .into()
}

impl Order<'_> {
    fn apply(&self, mut recipe: Recipe) -> Recipe {
        // The last of a name counts.
        recipe.defines.splice(..0, self.earlier.into_iter().flat_map(|it| it.params.clone()));
        recipe.defines.extend_from_slice(self.defines);
        recipe.exports.extend_from_slice(self.exports);
        recipe.is_hosted = self.is_hosted;
        recipe
    }

    #[cfg(feature = "compiler")]
    fn guard(&self, ir: Ir) -> Result<Ir> {
        if self.trap_nan { Pipeline::default().trap(ir) } else { Ok(ir) }
    }
}

impl Code {
    pub fn plan(&self) -> &Plan {
        self.module.plan()
    }

    pub fn failure(&self, diagnostic: Box<Diagnostic>) -> Failure {
        Failure::within(&self.plan().program.sources, diagnostic)
    }
}
