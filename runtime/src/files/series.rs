//! The .pvd index of numbered .vti files: `out_0010.vti` is time 10 of `out.pvd`.
//!
//! Invariants: an index lists the names of one pattern, each once. A new file costs the same however
//! many came before, as only the end of the index is rewritten.

use std::collections::BTreeMap;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use stencilc_plan::Result;

use super::drafts::drafts;
use super::paths::{open_unprotected, plain_path};
use super::vti::escaped;
use super::writing::{Section, close, publish};
use super::{Context, Rendered, cannot};

const HEAD: &str =
    "<?xml version=\"1.0\"?>\n<VTKFile type=\"Collection\" version=\"1.0\">\n  <Collection>\n";
const FOOT: &str = "  </Collection>\n</VTKFile>\n";
const SEPARATORS: [char; 5] = ['_', '-', '.', ' ', '='];

/// Checkpoints hold these.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Member {
    time: String,
    /// Relative to the index.
    pub file: String,
}

/// What stands around the number in the members' names. Checkpoints hold these.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub struct Pattern {
    before: String,
    after: String,
}

pub struct Series {
    /// `None` until the next member, if a checkpoint did not say.
    pub pattern: Option<Pattern>,
    pub members: Vec<Member>,
    /// By file.
    positions: FxHashMap<String, usize>,
    /// The length of the index, or 0 before it is written.
    bytes: u64,
}

/// Collective. Lists a file in the index of its series, if its name has a number.
pub fn enter(
    context: &mut Context,
    all: &mut BTreeMap<PathBuf, Series>,
    name: &Rendered,
) -> Result<()> {
    let Some((folder, pattern, member)) = membership(name) else { return Ok(()) };
    let stem = pattern.stem();
    let mut index = plain_path(&format!("{folder}{stem}.pvd"))?;
    let mut rivals = 1;
    while all.get(&index).is_some_and(|series| !series.has(&pattern)) {
        rivals += 1;
        index.set_file_name(format!("{stem}-{rivals}.pvd"));
    }
    let series = all.entry(index.clone()).or_insert_with(|| Series::new(None, Vec::new()));
    series.pattern = Some(pattern);
    series.add(context, member, &index)
}

/// The folder of a file's index, and its pattern and entry there.
fn membership(name: &Rendered) -> Option<(&str, Pattern, Member)> {
    let number = name.number.as_ref()?;
    let (before, after) =
        (name.text.get(..number.bytes.start)?, name.text.get(number.bytes.end..)?);
    let (folder, before) = before.split_at(before.rfind('/').map_or(0, |slash| slash + 1));
    let member = Member { time: number.value.clone(), file: name.text[folder.len()..].to_owned() };
    Some((folder, Pattern { before: before.into(), after: after.into() }, member))
}

impl Pattern {
    fn stem(&self) -> String {
        let after = self.after.rsplit_once('.').unwrap_or_default().0.replace('/', "_");
        let stem = format!("{}{after}", self.before.trim_end_matches(SEPARATORS));
        Some(stem.trim_matches(SEPARATORS)).filter(|it| !it.is_empty()).unwrap_or("series").into()
    }

    fn fits(&self, member: &Member) -> bool {
        let number = member.file.strip_prefix(&self.before);
        let number = number.and_then(|rest| rest.strip_suffix(&self.after));
        number.is_some_and(|number| number.trim().parse::<f64>().is_ok())
    }
}

impl Member {
    fn line(&self) -> String {
        let (time, file) = (escaped(&self.time), escaped(&self.file));
        format!("    <DataSet timestep=\"{time}\" file=\"{file}\"/>\n")
    }
}

impl Series {
    pub fn new(pattern: Option<Pattern>, members: Vec<Member>) -> Self {
        let positions = members.iter().map(|member| member.file.clone()).zip(0..).collect();
        Self { pattern, members, positions, bytes: 0 }
    }

    fn has(&self, pattern: &Pattern) -> bool {
        match &self.pattern {
            Some(own) => own == pattern,
            None => self.members.iter().any(|member| pattern.fits(member)),
        }
    }

    /// Collective.
    fn add(&mut self, context: &mut Context, member: Member, index: &Path) -> Result<()> {
        let (count, new_end) = (self.members.len(), member.line() + FOOT);
        let position = *self.positions.entry(member.file.clone()).or_insert(count);
        let old_end = match self.members.get_mut(position) {
            Some(earlier) if *earlier == member => return Ok(()),
            Some(earlier) => std::mem::replace(earlier, member).line() + FOOT,
            None => {
                self.members.push(member);
                FOOT.to_owned()
            }
        };
        let replace =
            || self.replace_end(index, &old_end, &new_end).map_err(cannot("write", index));
        if self.bytes == 0 || position + 1 < count || !context.ask_first(replace)? {
            return self.save(context, index);
        }
        self.bytes = self.bytes - old_end.len() as u64 + new_end.len() as u64;
        Ok(())
    }

    /// Does nothing, and says so, unless the index is as this run has left it.
    fn replace_end(&self, index: &Path, old: &str, new: &str) -> io::Result<bool> {
        if !index.metadata().is_ok_and(|found| found.len() == self.bytes) {
            return Ok(false);
        }
        let (file, start) = (open_unprotected(index)?, self.bytes - old.len() as u64);
        let end_with = |text: &str| {
            file.write_all_at(text.as_bytes(), start)?;
            file.set_len(start + text.len() as u64)
        };
        let _undisturbed = drafts();
        // The first failure is the one to report.
        end_with(new).inspect_err(|_| drop(end_with(old)))?;
        close(file).map(|()| true)
    }

    /// Collective. Writes the whole index.
    pub fn save(&mut self, context: &mut Context, index: &Path) -> Result<()> {
        let lines: String = self.members.iter().map(Member::line).collect();
        let xml = [HEAD, &lines, FOOT].concat();
        self.bytes = xml.len() as u64;
        publish(context, index, &[Section::Bytes(xml.into())])
    }
}
