//! Data files and checkpoints. All ranks call everything here together.
//!
//! Invariants: no rank holds more of a distributed field than a stripe; the bytes of a data file do
//! not depend on the ranks; and a reader finds whole files and whole rows, whatever fails.

mod append;
mod cells;
mod checkpoint;
mod context;
mod convert;
mod csv;
mod data;
mod dataset;
mod drafts;
mod loading;
mod npy;
mod paths;
mod png;
mod probe;
mod series;
mod stripes;
mod vti;
mod writing;

use std::collections::BTreeMap;
use std::io;
use std::path::{Path, PathBuf};

use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Diagnostic, FieldId, Result, Type};

pub(crate) use cells::Fastest;
pub(crate) use checkpoint::{CHECKPOINT_FILE, Progress, State, checkpoint, resume};
pub use checkpoint::{EarlierRun, Moves, Resume, earlier_run, has_checkpoint, verify_checkpoint};
pub(crate) use context::{Context, Number, Rendered};
pub(crate) use data::{Data, Holder, Place};
use dataset::{Format, Records};
pub use drafts::abandon_files;
pub(crate) use loading::{Target, Wanted, load};
use paths::plain_path;
pub use paths::user_path;
pub(crate) use probe::{Outline, Prober};
pub use writing::OwnDraft;

/// One labelled item of a `save` or `append`.
pub(crate) struct Output {
    pub label: String,
    pub value: Value,
    /// Whose attributes it has.
    pub field: Option<FieldId>,
}

pub(crate) enum Value {
    Text(String),
    Data(Box<Data>),
}

/// What the user should hear of a statement that has succeeded. Rank 0's counts.
pub(crate) type Warning = Option<Box<Diagnostic>>;

/// What a run remembers of the files that it has written, by path.
#[derive(Default)]
pub(crate) struct Files {
    appended: BTreeMap<PathBuf, append::Appended>,
    records: BTreeMap<PathBuf, Records>,
    /// On rank 0: the keys of those two, by their canonical paths.
    first_names: FxHashMap<PathBuf, PathBuf>,
    series: BTreeMap<PathBuf, series::Series>,
    /// The files that were saved under a name with a number.
    numbered: FxHashSet<PathBuf>,
    /// On rank 0: the latest in each folder.
    checkpoints: FxHashMap<PathBuf, checkpoint::Stamp>,
}

impl Files {
    pub fn save(
        &mut self,
        context: &mut Context,
        outputs: Vec<Output>,
        name: &Rendered,
    ) -> Result<Warning> {
        let path = plain_path(&name.text)?;
        let outputs = in_types_of(&path, outputs);
        match extension(&path).as_str() {
            "npy" => npy::save(context, only_item(&outputs, "npy")?, &path)?,
            "png" => png::save(context, only_item(&outputs, "png")?, &path)?,
            "vti" => {
                vti::save(context, &outputs, &path)?;
                series::enter(context, &mut self.series, name)?;
            }
            ending if let Some(format) = Format::of(ending) => {
                dataset::save(context, format, outputs, &path)?
            }
            _ => {
                return Err(Diagnostic::error(format!("cannot tell how to save `{}`", name.text))
                    .help(
                        "end the name in .npy, .vti, .png, .nc, .h5 or .zarr; `append` writes .csv",
                    ));
            }
        }
        self.appended.remove(&path);
        self.records.remove(&path);
        let repeats = name.number.is_some() && !self.numbered.insert(path);
        Ok(repeats.then(|| {
            Diagnostic::error(format!(
                "`{}` is saved again, and the earlier one is lost",
                name.text
            ))
            .help("give the number in the name more digits, or number the files with a counter")
        }))
    }

    pub fn append(
        &mut self,
        context: &mut Context,
        outputs: Vec<Output>,
        name: &str,
    ) -> Result<()> {
        let mut path = plain_path(name)?;
        let (outputs, ending) = (in_types_of(&path, outputs), extension(&path));
        if !self.appended.contains_key(&path) && !self.records.contains_key(&path) {
            // Through a link or `..`, this may be a file that has rows already.
            let first_name = || path.canonicalize().ok().and_then(|it| self.first_names.get(&it));
            let first_name =
                context.ask_first(|| Ok(first_name().map(|it| it.as_os_str().to_owned())))?;
            path = first_name.map_or(path, PathBuf::from);
        }
        let row = match ending.as_str() {
            "npy" => append::Row::Array(only_item(&outputs, "npy")?),
            "csv" => append::Row::Line(csv::Line::new(context, &outputs)?),
            ending if let Some(format) = Format::of(ending) => {
                if let Some(records) = self.records.get_mut(&path) {
                    return records.extend(context, outputs, &path);
                }
                let records = Records::start(context, format, outputs, &path)?;
                self.note_appended(context, &path);
                self.records.insert(path, records);
                return Ok(());
            }
            _ => {
                return Err(Diagnostic::error(format!("cannot tell how to append to `{name}`"))
                    .help("end the name in .npy, .csv, .nc, .h5 or .zarr"));
            }
        };
        match self.appended.get_mut(&path) {
            Some(file) => file.extend(context, &row, &path),
            None => {
                let file = append::Appended::start(context, &row, &path)?;
                self.note_appended(context, &path);
                self.appended.insert(path, file);
                Ok(())
            }
        }
    }

    fn note_appended(&mut self, context: &Context, path: &Path) {
        if context.ranks.rank() == 0 {
            self.first_names.extend(path.canonicalize().map(|canonical| (canonical, path.into())));
        }
    }
}

impl Output {
    fn numbers(&self, format: &str) -> Result<&Data> {
        match &self.value {
            Value::Data(data) => Ok(data),
            Value::Text(_) => Err(Diagnostic::error(format!(
                "`{}` is a text, but a .{format} file holds numbers",
                self.label
            ))
            .help("append texts to a .csv file")),
        }
    }
}

/// Only some formats have `f16`, and none has `bf16`.
fn in_types_of(path: &Path, outputs: Vec<Output>) -> Vec<Output> {
    let lacking: &[_] = if ["npy", "h5", "zarr"].contains(&extension(path).as_str()) {
        &[Type::BF16]
    } else {
        &[Type::F16, Type::BF16]
    };
    let widened = |output: Output| match output.value {
        Value::Data(data) => {
            Output { value: Value::Data(Box::new(data.widened_from(lacking))), ..output }
        }
        Value::Text(_) => output,
    };
    outputs.into_iter().map(widened).collect()
}

fn only_item<'a>(outputs: &'a [Output], format: &str) -> Result<&'a Data> {
    match outputs {
        [output] => output.numbers(format),
        _ => Err(Diagnostic::error(format!(
            "a .{format} file takes one item, not {}",
            outputs.len()
        ))
        .help("give each item a file of its own")),
    }
}

fn extension(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

/// Turns the system's error into one that names the file.
fn cannot<'a>(verb: &'a str, path: &'a Path) -> impl Fn(io::Error) -> Box<Diagnostic> + Copy + 'a {
    move |cause| Diagnostic::error(format!("cannot {verb} `{}`: {cause}", path.display()))
}
