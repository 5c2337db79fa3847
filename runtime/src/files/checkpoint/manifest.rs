//! What a checkpoint holds, and which runs may go on from it.
//!
//! Invariant: these types are the format, whose version 2 adds only `records`. They refer to a program by its own names
//! alone, never by the numbers that a release gives to slots or fields.

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use stencilc_plan::{Diagnostic, Program, Result};

use crate::files::Rendered;
use crate::files::append::Appended;
use crate::files::dataset::Records;
use crate::files::series::{Member, Pattern};

#[derive(Serialize, Deserialize)]
pub struct Manifest {
    pub identity: Identity,
    pub place: String,
    pub clock: f64,
    /// For each rank if the program can tell them apart, and else once.
    pub variables: Vec<BTreeMap<String, Variable>>,
    pub arrays: Vec<Entry>,
    pub appended: BTreeMap<PathBuf, Appended>,
    /// By index. Version 1 does not demand these.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub patterns: BTreeMap<PathBuf, Pattern>,
    pub series: BTreeMap<PathBuf, Vec<Member>>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub records: BTreeMap<PathBuf, Records>,
}

/// Where each position of the checkpoint's text lies in the present one. Both are `file:line:byte`.
pub type Moves = FxHashMap<String, String>;

impl Manifest {
    /// Makes its keys those of the present text. A position follows each `@`.
    pub fn follow(&mut self, moves: &Moves) {
        let moved = |key: &str| {
            let mut parts = key.split('@').enumerate().map(|(index, part)| {
                let (position, rest) = part.split_at(
                    part.find(|it: char| !it.is_ascii_digit() && it != ':').unwrap_or(part.len()),
                );
                moves
                    .get(position)
                    .filter(|_| index > 0)
                    .map_or(part.into(), |now| format!("{now}{rest}"))
            });
            parts.join("@")
        };
        self.place = moved(&self.place);
        for variables in &mut self.variables {
            *variables = std::mem::take(variables)
                .into_iter()
                .map(|(key, value)| (moved(&key), value))
                .collect();
        }
    }
}

#[derive(Serialize, Deserialize)]
#[serde(untagged)]
pub enum Variable {
    Scalar { element: String, bits: u64 },
    Text(Rendered),
}

/// A row-major array of a field or buffer.
#[derive(Serialize, Deserialize)]
pub struct Entry {
    pub name: String,
    /// Set if each rank has an array of its own.
    pub rank: Option<usize>,
    pub element: String,
    pub shape: Vec<usize>,
    /// From the end of the manifest.
    pub offset: u64,
}

/// Which program has run, and how.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// The texts of the main file and its imports.
    pub sources: Vec<String>,
    pub params: BTreeMap<String, String>,
    strict_fp: bool,
    /// Only for a program that can tell.
    division: Option<Division>,
}

#[derive(PartialEq, Serialize, Deserialize)]
struct Division {
    ranks: usize,
    /// By grid, the blocks along each axis.
    blocks: BTreeMap<String, Vec<i64>>,
}

impl Identity {
    pub fn of(program: &Program, strict_fp: bool) -> Self {
        let params = program.params.iter().map(|param| (param.name.clone(), param.value.clone()));
        let grids = program.grids.iter();
        let blocks =
            grids.map(|grid| (grid.name.clone(), grid.axes.iter().map(|a| a.blocks).collect()));
        Self {
            sources: program.sources.iter().map(|source| source.text.clone()).collect(),
            params: params.collect(),
            strict_fp,
            division: program
                .sees_ranks
                .then(|| Division { ranks: program.ranks, blocks: blocks.collect() }),
        }
    }

    /// Fails if the run at hand differs in more than its text and params.
    pub fn check(&self, program: &Program, strict_fp: bool) -> Result<()> {
        let now = Self::of(program, strict_fp);
        if let (Some(then), Some(now)) = (&self.division, &now.division) {
            then.check(now)?;
        }
        if self.strict_fp != strict_fp {
            let with = if self.strict_fp { "with" } else { "without" };
            return Err(Diagnostic::error(format!(
                "the checkpoint was written {with} `--strict-fp`"
            ))
            .help(format!("resume {with} it")));
        }
        Ok(())
    }

    /// If params have changed, the refusal for a checkpoint that does not fit, given how.
    pub fn refusal_of_params(
        &self,
        program: &Program,
    ) -> Option<impl Fn(&str) -> Box<Diagnostic> + use<>> {
        let changed = program.params.iter().filter_map(|param| {
            self.params
                .get(&param.name)
                .filter(|&then| *then != param.value)
                .map(|then| (param, then))
        });
        let span = changed.clone().next()?.0.span;
        let differences = changed
            .clone()
            .map(|(param, then)| format!("`{}` was {then} and is now {}", param.name, param.value))
            .join("; ");
        let flags = changed.map(|(param, then)| format!("-D {}={then}", param.name)).join(" ");
        Some(move |misfit: &str| {
            Diagnostic::error(format!("the checkpoint has other params: {differences}"))
                .label(span, format!("it lacks {misfit}"))
                .help(format!("resume with `{flags}`, or take its arrays with `load`"))
        })
    }
}

impl Division {
    fn check(&self, now: &Self) -> Result<()> {
        if self.ranks != now.ranks {
            return Err(Diagnostic::error(format!(
                "the checkpoint was written with a rank count of {}, not {}, and this program can tell",
                self.ranks, now.ranks
            ))
            .help(format!("resume with `mpirun -n {}`", self.ranks)));
        }
        if self.blocks != now.blocks {
            return Err(Diagnostic::error(format!(
                "the checkpoint's grids are split as {:?}, not {:?}, and this program can tell",
                self.blocks, now.blocks
            ))
            .help("resume with the release of stencilc that wrote it"));
        }
        Ok(())
    }
}
