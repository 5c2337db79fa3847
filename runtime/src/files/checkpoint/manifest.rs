//! What a checkpoint holds, and which runs may go on from it.
//!
//! Invariant: these types are version 1 of the format. They refer to a program by its own names
//! alone, never by the numbers that a release gives to slots or fields.

use std::collections::BTreeMap;
use std::path::PathBuf;

use itertools::{EitherOrBoth, Itertools};
use serde::{Deserialize, Serialize};
use stencilc_plan::{Diagnostic, Program, Result, SourceSpan};

use crate::files::Rendered;
use crate::files::append::Appended;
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

/// All that must be the same for a run to go on to the same bits.
#[derive(Serialize, Deserialize)]
pub struct Identity {
    /// The texts of the main file and its imports.
    sources: Vec<String>,
    params: BTreeMap<String, String>,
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

    /// Fails with what differs, unless this is the identity of the run at hand.
    pub fn check(&self, program: &Program, strict_fp: bool) -> Result<()> {
        self.check_sources(program)?;
        // Before the params, which may derive from the rank count.
        let now = Self::of(program, strict_fp);
        if let (Some(then), Some(now)) = (&self.division, &now.division) {
            then.check(now)?;
        }
        self.check_params(program)?;
        if self.strict_fp != strict_fp {
            let with = if self.strict_fp { "with" } else { "without" };
            return Err(Diagnostic::error(format!(
                "the checkpoint was written {with} `--strict-fp`"
            ))
            .help(format!("resume {with} it")));
        }
        Ok(())
    }

    fn check_sources(&self, program: &Program) -> Result<()> {
        fn lines(text: &str) -> std::str::Lines<'_> {
            text.trim_start_matches('\u{feff}').trim_end().lines()
        }
        for (file, source) in program.sources.iter().enumerate() {
            let then = lines(self.sources.get(file).map_or("", String::as_str));
            let differs =
                |pair: &EitherOrBoth<&str>| pair.clone().both().is_none_or(|(a, b)| a != b);
            let Some((index, pair)) = then.zip_longest(lines(&source.text)).find_position(differs)
            else {
                continue;
            };
            let (then, now) = pair.left_and_right();
            let remark = then.map_or("it ended before this line".into(), |line| {
                format!("it had `{}`", line.trim().chars().take(100).collect::<String>())
            });
            let now = now.or(lines(&source.text).last()).unwrap_or(&source.text);
            let start = (now.as_ptr().addr() - source.text.as_ptr().addr()) as u32;
            return Err(Diagnostic::error(format!(
                "the checkpoint is of another program: line {} of `{}` differs",
                index + 1,
                source.name
            ))
            .label(SourceSpan { file: file as u32, start, end: start + now.len() as u32 }, remark)
            .help("resume with the program as it was, or run without `--resume`"));
        }
        Ok(())
    }

    fn check_params(&self, program: &Program) -> Result<()> {
        let changed = program.params.iter().filter_map(|param| {
            self.params
                .get(&param.name)
                .filter(|&then| *then != param.value)
                .map(|then| (param, then))
        });
        let Some((first, _)) = changed.clone().next() else { return Ok(()) };
        let mut differences = changed
            .clone()
            .map(|(param, then)| format!("`{}` was {then} and is now {}", param.name, param.value));
        let mut flags = changed.map(|(param, then)| format!("-D {}={then}", param.name));
        Err(Diagnostic::error(format!(
            "the checkpoint has other params: {}",
            differences.join("; ")
        ))
        .at(first.span)
        .help(format!("resume with `{}`", flags.join(" "))))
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
