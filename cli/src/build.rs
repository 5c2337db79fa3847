//! Compiles a program ahead of its run, into a folder.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use stencilc_compiler::ir::Ir;
use stencilc_compiler::{Options, Pipeline, Target};
use stencilc_plan::{Diagnostic, KernelId, KernelSource, Result};
use stencilc_runtime::execute::{OwnDraft, user_path};

use crate::{Recipe, built};

/// A form of the program that `build` can write.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, clap::ValueEnum)]
pub enum Emit {
    /// NAME.ptx, the GPU's kernels; always written
    Ptx,
    /// NAME.ll, the same kernels as LLVM IR
    Llvm,
    /// NAME.ir, stencilc's own form of them
    Ir,
    /// NAME.s, the kernels for this machine's CPU
    Asm,
}

pub struct BuildSettings<'a> {
    pub folder: &'a Path,
    /// The GPU's compute capability: 90 for sm_90.
    pub capability: u32,
    pub emit: &'a [Emit],
    pub strict_fp: bool,
}

/// Returns the files written. Nothing is written unless everything compiles.
pub fn build(recipe: Recipe, ir: &Ir, settings: &BuildSettings) -> Result<Vec<PathBuf>> {
    let &BuildSettings { folder, capability, emit, strict_fp } = settings;
    let compiled = Pipeline::default()
        .compile(ir, &Options { target: Target::Gpu { capability }, strict_fp })?;
    let plan = compiled.plan();
    let ptx = compiled.ptx(&(0..plan.kernels.len()).map(KernelId).collect_vec(), capability)?;
    let [plan, ptx] = built::serialise(recipe, plan, &ptx, capability, strict_fp)
        .map_err(|error| Diagnostic::bug("writing the plan", error))?;
    let mut files = vec![("ptx", ptx), ("plan.json", plan)];
    for form in emit.iter().unique() {
        files.push(match form {
            Emit::Ptx => continue,
            Emit::Llvm => ("ll", compiled.llvm(capability)?),
            Emit::Ir => ("ir", compiled.ir()),
            Emit::Asm => {
                let for_host = Pipeline::default()
                    .compile(ir, &Options { target: Target::this_cpu(1), strict_fp })?;
                ("s", for_host.host_assembly()?)
            }
        });
    }

    let name = Path::new(&ir.program.sources[0].name).file_stem().unwrap_or_default();
    let unwritable = |path: &Path, error| {
        Diagnostic::error(format!("cannot write `{}`: {error}", path.display()))
    };
    let folder = user_path(folder)?;
    fs::create_dir_all(&folder).map_err(|error| unwritable(&folder, error))?;
    // A full disk must leave an earlier build whole, so all is written before anything is replaced.
    let mut drafts = Vec::new();
    for (extension, text) in files {
        let path = folder.join(name).with_added_extension(extension);
        let draft = OwnDraft::begin(&path)
            .and_then(|draft| draft.file().write_all(text.as_bytes()).map(|()| draft));
        drafts.push((draft.map_err(|error| unwritable(&path, error))?, path));
    }
    let publish = |(draft, path): (OwnDraft, PathBuf)| {
        draft.publish().map_err(|error| unwritable(&path, error))?;
        Ok(path)
    };
    drafts.into_iter().map(publish).collect()
}
