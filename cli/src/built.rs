//! A built program: `NAME.plan.json` beside `NAME.ptx`.
//!
//! Invariant: every release reads the header of every earlier format, and so can compile the
//! program again. The plan itself is read only by the release that wrote it.

mod excerpt;

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use stencilc_plan::{
    CALLING_CONVENTION, Diagnostic, HostKernel, KernelId, KernelSource, Plan, Result,
};
use stencilc_runtime::Module;

use crate::recipe::Recipe;

const FORMAT: u64 = 1;
const RELEASE: &str = env!("CARGO_PKG_VERSION");
const PLAN_SUFFIX: &str = ".plan.json";

#[derive(Serialize, Deserialize)]
pub struct PlanFile {
    format: u64,
    /// CRC-32 of the text of `header` and then of `plan`.
    checksum: u32,
    header: Box<RawValue>,
    plan: Box<RawValue>,
}

#[derive(Serialize, Deserialize)]
pub struct Header {
    release: String,
    convention: u32,
    ranks: usize,
    /// The compute capability that the PTX needs.
    capability: u32,
    pub strict_fp: bool,
    pub recipe: Recipe,
}

pub struct Built {
    pub header: Header,
    path: PathBuf,
    file: PlanFile,
}

/// A built program's plan, and its PTX as it is on disk.
struct Stored {
    plan: Plan,
    ptx: String,
}

/// The texts of `NAME.plan.json` and `NAME.ptx`.
#[cfg(feature = "compiler")]
pub fn serialise(
    recipe: Recipe,
    plan: &Plan,
    ptx: &str,
    capability: u32,
    strict_fp: bool,
) -> serde_json::Result<[String; 2]> {
    let header = serde_json::value::to_raw_value(&Header {
        release: RELEASE.into(),
        convention: CALLING_CONVENTION,
        ranks: plan.program.ranks,
        capability,
        strict_fp,
        recipe,
    })?;
    let plan = serde_json::value::to_raw_value(plan)?;
    PlanFile { format: FORMAT, checksum: 0, header, plan }.sealed_with(ptx)
}

#[cfg(feature = "compiler")]
impl PlanFile {
    /// The texts of both files, with a checksum that matches them.
    pub fn sealed_with(mut self, ptx: &str) -> serde_json::Result<[String; 2]> {
        self.checksum = checksum(&self.header, &self.plan);
        let stamped = format!("{ptx}\n{}\n", stamp(self.checksum));
        Ok([serde_json::to_string_pretty(&self)? + "\n", stamped])
    }
}

impl Built {
    /// Whether `run` takes this path for a built program, and not for source text.
    pub fn is_at(path: &Path) -> bool {
        path.is_dir() || is_plan_file(path)
    }

    /// `path` is a plan file, or a folder with one.
    pub fn read(path: &Path) -> Result<Self> {
        let path = if path.is_dir() { only_plan_in(path)? } else { path.to_owned() };
        let text = fs::read(&path).map_err(|error| unreadable(&path, error))?;

        #[derive(Deserialize)]
        struct Versioned {
            format: u64,
        }
        let Versioned { format } = serde_json::from_slice(&text).map_err(|e| damaged(&path, e))?;
        if format > FORMAT {
            let message = format!(
                "`{}` has format {format}, but stencilc {RELEASE} reads formats up to {FORMAT}",
                path.display()
            );
            return Err(Diagnostic::error(message)
                .help("run it with the newer release that built it, or build it again"));
        }
        let file: PlanFile = serde_json::from_slice(&text).map_err(|e| damaged(&path, e))?;
        if file.checksum != checksum(&file.header, &file.plan) {
            return Err(damaged(&path, "its checksum does not match"));
        }
        let header = serde_json::from_str(file.header.get()).map_err(|e| damaged(&path, e))?;
        Ok(Self { header, path, file })
    }

    /// Why the plan and PTX cannot serve as they are. `gpu` is the device's compute capability.
    pub fn misfit(&self, ranks: usize, gpu: Option<u32>) -> Option<String> {
        let Header { release, convention, ranks: built_for, capability, .. } = &self.header;
        Some(match gpu {
            _ if release != RELEASE => format!("it was built by stencilc {release}"),
            _ if *convention != CALLING_CONVENTION => "its kernels are called differently".into(),
            _ if *built_for != ranks => format!("it was built with `--ranks {built_for}`"),
            None => "it was built for a GPU".into(),
            Some(gpu) if gpu < *capability => format!("it was built for sm_{capability}"),
            Some(_) => return None,
        })
    }

    /// Only for a program without a [`Self::misfit`].
    pub fn load(&self) -> Result<Module> {
        let mut json = serde_json::Deserializer::from_str(self.file.plan.get());
        // The plan nests as deeply as the program's statements, which the parser has bounded.
        json.disable_recursion_limit();
        let plan = Plan::deserialize(&mut json).map_err(|error| damaged(&self.path, error))?;
        let path = self.path.with_extension("").with_extension("ptx");
        let ptx = fs::read_to_string(&path).map_err(|error| unreadable(&path, error))?;
        if !ptx.lines().any(|line| line == stamp(self.file.checksum)) {
            return Err(damaged(&path, "it is cut off, or belongs to another build"));
        }
        plan.verify().map_err(|broken| damaged(&self.path, broken))?;
        Module::new(Arc::new(Stored { plan, ptx }))
    }
}

impl KernelSource for Stored {
    fn plan(&self) -> &Plan {
        &self.plan
    }

    fn ptx(&self, kernels: &[KernelId], _: u32) -> Result<String> {
        Ok(excerpt::excerpt(&self.ptx, kernels.iter().map(|id| &*self.plan.kernels[id.0].name)))
    }

    fn host(&self, _: &[KernelId]) -> Result<Vec<HostKernel>> {
        Err(Diagnostic::bug("running a built program", "it has no code for the CPU"))
    }
}

fn checksum(header: &RawValue, plan: &RawValue) -> u32 {
    crc32fast::hash([header.get(), plan.get()].concat().as_bytes())
}

/// The PTX's last line. It ties the kernels to their plan, but leaves people free to edit them.
fn stamp(checksum: u32) -> String {
    format!("// End of the kernels for the plan with checksum {checksum}")
}

fn is_plan_file(path: &Path) -> bool {
    path.to_string_lossy().ends_with(PLAN_SUFFIX)
}

fn only_plan_in(folder: &Path) -> Result<PathBuf> {
    let entries = fs::read_dir(folder).and_then(Iterator::collect::<std::io::Result<Vec<_>>>);
    let entries = entries.map_err(|error| unreadable(folder, error))?;
    let plans = entries.iter().map(fs::DirEntry::path).filter(|path| is_plan_file(path));
    match plans.sorted().collect_vec().as_slice() {
        [plan] => Ok(plan.clone()),
        [] => Err(Diagnostic::error(format!("`{}` holds no built program", folder.display()))
            .help("name a .stn file, or a folder that `stencilc build` wrote")),
        plans => {
            let names = plans.iter().map(|plan| plan.display()).join(", ");
            Err(Diagnostic::error(format!("`{}` holds several built programs", folder.display()))
                .help(format!("run one of {names}")))
        }
    }
}

fn unreadable(path: &Path, error: std::io::Error) -> Box<Diagnostic> {
    Diagnostic::error(format!("cannot read `{}`: {error}", path.display()))
}

fn damaged(path: &Path, cause: impl std::fmt::Display) -> Box<Diagnostic> {
    Diagnostic::error(format!("`{}` is damaged: {cause}", path.display()))
        .help("build the program again")
}
