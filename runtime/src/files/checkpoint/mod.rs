//! Writes all that a run needs to go on, and goes on from it.
//!
//! Invariant: a refused checkpoint changes no file.

mod arrays;
mod container;
mod manifest;

pub use container::verify_checkpoint;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stencilc_plan::{
    Action, BufferId, Diagnostic, FieldId, LoadTarget, Program, Ranks, Result, Scalar, Slot, Type,
};

pub(super) use arrays::open_array;
pub(crate) use container::FILE_NAME as CHECKPOINT_FILE;
use container::{Container, damaged};
pub(super) use container::{Stamp, checksum};
pub use manifest::Moves;
use manifest::{Entry, Identity, Manifest, Variable};

use super::npy::tuple;
use super::paths::{open_unprotected, user_path};
use super::series::Series;
use super::{Context, Data, Files, Place, Warning, cannot};

/// How far a run has come.
pub(crate) struct Progress<'a> {
    pub place: &'a str,
    pub live: &'a [(String, Slot)],
    pub clock: f64,
}

/// Where a run goes on.
pub(crate) struct Resumption {
    pub place: String,
    pub clock: f64,
    pub files: Files,
    pub has_other_params: bool,
}

/// The checkpoint to go on from.
#[derive(Clone, Copy)]
pub struct Resume<'a> {
    pub folder: &'a Path,
    /// Fails unless the texts are those of the program at hand, but for comments and formatting.
    pub compare: &'a dyn Fn(&[String]) -> Result<Moves>,
}

/// What a run must know of its checkpoint before it is compiled.
#[derive(serde::Serialize, serde::Deserialize)]
pub struct EarlierRun {
    pub sources: Vec<String>,
    pub params: BTreeMap<String, String>,
}

/// Collective. Nothing if the checkpoint cannot be read: resuming then says why.
pub fn earlier_run(folder: &Path, ranks: &dyn Ranks) -> Result<Option<EarlierRun>> {
    let glance = || {
        let Manifest { identity, .. } =
            serde_json::from_slice(&container::glance(&user_path(folder).ok()?)?).ok()?;
        serde_json::to_vec(&EarlierRun { sources: identity.sources, params: identity.params }).ok()
    };
    let own = (ranks.rank() == 0).then(glance).flatten().unwrap_or_default();
    Ok(serde_json::from_slice(&ranks.all_gather(&own)?[0]).ok())
}

/// Collective. One that any rank sees counts, and so does one that cannot be looked for.
pub fn has_checkpoint(folder: &Path, ranks: &dyn Ranks) -> Result<bool> {
    let is_missing = matches!(user_path(folder)?.join(CHECKPOINT_FILE).try_exists(), Ok(false));
    Ok(ranks.all_gather(&[is_missing.into()])?.concat().contains(&0))
}

/// Collective.
pub(crate) fn checkpoint(
    context: &mut Context,
    files: &mut Files,
    name: &str,
    progress: Progress,
    strict_fp: bool,
) -> Result<Warning> {
    let (program, folder) = (context.program, user_path(Path::new(name).join(""))?);
    let variable = |(name, slot): &(String, Slot)| {
        let value = match program.slots[slot.0] {
            Some(ty) => {
                Variable::Scalar { element: ty.to_string(), bits: context.slots[slot.0].bits }
            }
            None => Variable::Text(context.texts[slot.0].clone()),
        };
        (name.clone(), value)
    };
    let mine: BTreeMap<_, _> = progress.live.iter().map(variable).collect();
    let variables = if program.sees_ranks { context.pool(Ok(mine))? } else { vec![mine] };

    let (mut entries, mut arrays, mut offset) = (Vec::new(), Vec::new(), 0);
    for state in State::all(program) {
        for rank in 0..if state.is_per_rank { program.ranks } else { 1 } {
            let data = state.data(program, rank);
            let (name, rank) = (state.name.to_owned(), state.is_per_rank.then_some(rank));
            entries.push(Entry {
                name,
                rank,
                element: data.element.to_string(),
                shape: data.shape(),
                offset,
            });
            offset += data.bytes();
            arrays.push(data);
        }
    }
    context.agree(files.appended.iter().try_for_each(|(path, file)| {
        file.settle(path, context.ranks.rank()).map_err(cannot("keep the rows of", path))
    }))?;
    context.on_first(|| {
        files
            .records
            .iter()
            .try_for_each(|(path, it)| it.settle(path).map_err(cannot("keep the records of", path)))
    })?;
    // All ranks need the manifest, and only rank 0 knows the appended files.
    let manifest = context.ask_first(|| {
        let series = || files.series.iter().map(|(index, series)| (index.clone(), series));
        let manifest = Manifest {
            identity: Identity::of(program, strict_fp),
            place: progress.place.to_owned(),
            clock: progress.clock,
            variables,
            arrays: entries,
            appended: files.appended.clone(),
            records: files.records.clone(),
            series: series().map(|(index, it)| (index, it.members.clone())).collect(),
            patterns: series()
                .filter_map(|(index, it)| Some((index, it.pattern.clone()?)))
                .collect(),
        };
        serde_json::to_string(&manifest).map_err(|cause| Diagnostic::bug("a checkpoint", cause))
    })?;
    let version = if files.records.is_empty() { 1 } else { 2 };
    let is_shared = files.checkpoints.get(&folder).is_some_and(|it| it.is_replaced_in(&folder));
    let stamp = container::write(context, &folder, (version, manifest.as_bytes()), &arrays)?;
    files.checkpoints.extend(stamp.map(|stamp| (folder, stamp)));
    Ok(is_shared.then(|| {
        Diagnostic::error(format!("another run writes its checkpoints to `{name}` too"))
            .help("only the latest of them is kept: give each run a folder of its own")
    }))
}

/// Collective. Restores variables, fields and buffers, and takes growing files back.
pub(crate) fn resume(context: &mut Context, resume: Resume, strict_fp: bool) -> Result<Resumption> {
    let (container, mut manifest) = open(context, &user_path(resume.folder)?)?;
    manifest.follow(&(resume.compare)(&manifest.identity.sources)?);
    manifest.identity.check(context.program, strict_fp)?;
    let refusal = manifest.identity.refusal_of_params(context.program);
    let lacks = |what: String| match &refusal {
        Some(refusal) => refusal(&what),
        None => {
            Diagnostic::error(format!("the checkpoint `{}` lacks {what}", container.path.display()))
                .help("resume with the release of stencilc that wrote it")
        }
    };
    let outcome = restore_variables(context, &manifest).map_err(lacks);
    context.agree(outcome)?;
    let is_gone = |entry: &&Entry| {
        refusal.is_some() && State::all(context.program).all(|it| it.name != entry.name)
    };
    if let Some(entry) = manifest.arrays.iter().find(is_gone) {
        return Err(lacks(format!("a place for `{}` in this program", entry.name)));
    }
    for state in State::all(context.program) {
        let data = state.data(context.program, context.ranks.rank());
        let rank = state.is_per_rank.then(|| context.ranks.rank());
        let place = locate(&container, &manifest, state.name, rank, &data);
        let missing = || {
            lacks(format!(
                "the values of `{}`, as {} in the shape {}",
                state.name,
                data.element,
                tuple(&data.shape())
            ))
        };
        let outcome = place.ok_or_else(missing).and_then(|place| data.restore(context, place));
        context.agree(outcome)?;
        data.written(context)?;
    }
    let mut files =
        Files { appended: manifest.appended, records: manifest.records, ..Files::default() };
    for (index, members) in manifest.series {
        files.numbered.extend(members.iter().map(|member| index.with_file_name(&member.file)));
        let pattern = manifest.patterns.get(&index).cloned();
        files.series.insert(index, Series::new(pattern, members));
    }
    take_back(context, &mut files)?;
    Ok(Resumption {
        place: manifest.place,
        clock: manifest.clock,
        files,
        has_other_params: refusal.is_some(),
    })
}

/// Collective.
fn open(context: &Context, folder: &Path) -> Result<(Container, Manifest)> {
    let container = Container::open(context, folder)?;
    let manifest = serde_json::from_slice(&container.manifest)
        .map_err(|cause| damaged(&container.path, cause))?;
    Ok((container, manifest))
}

/// Fails with what the checkpoint lacks.
fn restore_variables(
    context: &mut Context,
    manifest: &Manifest,
) -> std::result::Result<(), String> {
    let (program, mut found) = (context.program, None);
    program.walk(|statement, _| match &statement.action {
        Action::Checkpoint { place, live, .. } if *place == manifest.place => found = Some(live),
        _ => {}
    });
    let live = found.ok_or("a place in this program that the same calls reach")?;
    let saved = manifest.variables.get(if program.sees_ranks { context.ranks.rank() } else { 0 });
    for (name, slot) in live {
        // An earlier release kept only the typed value of an argument.
        let typed = name.strip_suffix("#plain").unwrap_or(name);
        let found = saved.and_then(|saved| saved.get(name).or(saved.get(typed)));
        match (found, program.slots[slot.0]) {
            (Some(Variable::Scalar { element, bits }), Some(ty))
                if let Some(written) = type_like(ty, element) =>
            {
                context.slots[slot.0] = Scalar { ty: written, bits: *bits }.cast(ty);
            }
            (Some(Variable::Text(text)), None) => context.texts[slot.0] = text.clone(),
            _ => return Err(format!("the variable `{name}`")),
        }
    }
    Ok(())
}

/// The type of this name, if it is of the same sort as `ty`. Releases differ in a variable's width.
fn type_like(ty: Type, name: &str) -> Option<Type> {
    ty.widths().iter().copied().find(|other| other.to_string() == name)
}

fn locate<'a>(
    container: &'a Container,
    manifest: &Manifest,
    name: &str,
    rank: Option<usize>,
    data: &Data,
) -> Option<Place<'a>> {
    let Container { file, path, arrays, .. } = container;
    let entry = manifest.arrays.iter().find(|entry| entry.name == name && entry.rank == rank);
    entry
        .filter(|entry| entry.element == data.element.to_string() && entry.shape == data.shape())
        .filter(|entry| entry.offset.saturating_add(data.bytes()) <= arrays.end - arrays.start)
        .map(|entry| Place { file, path, offset: arrays.start + entry.offset })
}

/// Collective. Cuts appended files and indices back to what the checkpoint knew.
fn take_back(context: &mut Context, files: &mut Files) -> Result<()> {
    let kept: Vec<PathBuf> = context.ask_first(|| {
        let mut kept = Vec::new();
        for (path, file) in &files.appended {
            kept.extend(file.is_kept(path)?.then(|| path.clone()));
        }
        let mut cuts = Vec::new();
        for (path, records) in &files.records {
            let refusal = |cause| {
                cannot("go on appending to", path)(cause)
                    .help("put it back, or put an empty one there to go on without its records")
            };
            cuts.extend(records.take_back(path).map_err(refusal)?.map(|cut| (path, cut)));
        }
        for path in &kept {
            open_unprotected(path)
                .and_then(|file| files.appended[path].cut_back(&file))
                .map_err(cannot("write", path))?;
        }
        for (path, cut) in cuts {
            cut().map_err(cannot("write", path))?;
            kept.push(path.clone());
        }
        Ok(kept)
    })?;
    files.records.retain(|path, _| kept.contains(path));
    files.appended.retain(|path, _| kept.contains(path));
    kept.iter().for_each(|path| files.note_appended(context, path));
    files.series.iter_mut().try_for_each(|(index, series)| series.save(context, index))
}

/// A field or buffer that lasts from one statement to the next.
pub(crate) struct State<'a> {
    name: &'a str,
    pub target: LoadTarget,
    pub halo: i64,
    is_per_rank: bool,
}

impl<'a> State<'a> {
    pub fn all(program: &'a Program) -> impl Iterator<Item = Self> {
        let fields = program.fields.iter().enumerate().map(|(id, field)| {
            let (target, halo) = (LoadTarget::Field(FieldId(id)), field.manual_halo.unwrap_or(0));
            Self { name: &field.name, target, halo, is_per_rank: halo > 0 }
        });
        let buffers = program.buffers.iter().enumerate().map(|(id, buffer)| {
            let target = LoadTarget::Buffer(BufferId(id));
            Self { name: &buffer.name, target, halo: 0, is_per_rank: program.sees_ranks }
        });
        fields.chain(buffers).filter(|state| !state.name.is_empty())
    }

    fn data(&self, program: &Program, rank: usize) -> Data {
        let whole = Data::whole(program, self.target);
        if self.is_per_rank { whole.of_rank(program, rank, self.halo) } else { whole }
    }
}
