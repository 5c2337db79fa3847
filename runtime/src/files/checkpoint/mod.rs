//! Writes all that a run needs to go on, and goes on from it.
//!
//! Invariant: a refused checkpoint changes no file.

mod container;
mod manifest;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use stencilc_plan::{
    Action, BufferId, Diagnostic, FieldId, LoadTarget, Program, Result, Scalar, Slot, Type,
};

pub(crate) use container::FILE_NAME as CHECKPOINT_FILE;
use container::{Container, damaged};
pub(super) use container::{Stamp, checksum};
use manifest::{Entry, Identity, Manifest, Variable};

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
            series: series().map(|(index, it)| (index, it.members.clone())).collect(),
            patterns: series()
                .filter_map(|(index, it)| Some((index, it.pattern.clone()?)))
                .collect(),
        };
        serde_json::to_string(&manifest).map_err(|cause| Diagnostic::bug("a checkpoint", cause))
    })?;
    let is_shared = files.checkpoints.get(&folder).is_some_and(|it| it.is_replaced_in(&folder));
    let stamp = container::write(context, &folder, manifest.as_bytes(), &arrays)?;
    files.checkpoints.extend(stamp.map(|stamp| (folder, stamp)));
    Ok(is_shared.then(|| {
        Diagnostic::error(format!("another run writes its checkpoints to `{name}` too"))
            .help("only the latest of them is kept: give each run a folder of its own")
    }))
}

/// Collective. Restores variables, fields and buffers, and takes growing files back.
pub(crate) fn resume(context: &mut Context, folder: &Path, strict_fp: bool) -> Result<Resumption> {
    let container = Container::open(context, &user_path(folder)?)?;
    let manifest: Manifest = serde_json::from_slice(&container.manifest)
        .map_err(|cause| damaged(&container.path, cause))?;
    manifest.identity.check(context.program, strict_fp)?;
    let outcome = restore_variables(context, &manifest, &container.path);
    context.agree(outcome)?;
    for state in State::all(context.program) {
        let data = state.data(context.program, context.ranks.rank());
        let rank = state.is_per_rank.then(|| context.ranks.rank());
        let outcome = locate(&container, &manifest, state.name, rank, &data)
            .and_then(|place| data.restore(context, place));
        context.agree(outcome)?;
        data.written(context)?;
    }
    let mut files = Files { appended: manifest.appended, ..Files::default() };
    for (index, members) in manifest.series {
        files.numbered.extend(members.iter().map(|member| index.with_file_name(&member.file)));
        let pattern = manifest.patterns.get(&index).cloned();
        files.series.insert(index, Series::new(pattern, members));
    }
    take_back(context, &mut files)?;
    Ok(Resumption { place: manifest.place, clock: manifest.clock, files })
}

fn restore_variables(context: &mut Context, manifest: &Manifest, path: &Path) -> Result<()> {
    let (program, mut found) = (context.program, None);
    program.walk(|statement, _| match &statement.action {
        Action::Checkpoint { place, live, .. } if *place == manifest.place => found = Some(live),
        _ => {}
    });
    let live = found.ok_or_else(|| lacks(path, "a place in this program"))?;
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
            _ => return Err(lacks(path, &format!("the variable `{name}`"))),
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
) -> Result<Place<'a>> {
    let Container { file, path, arrays, .. } = container;
    let entry = manifest.arrays.iter().find(|entry| entry.name == name && entry.rank == rank);
    entry
        .filter(|entry| entry.element == data.element.to_string() && entry.shape == data.shape())
        .filter(|entry| entry.offset.saturating_add(data.bytes()) <= arrays.end - arrays.start)
        .map(|entry| Place { file, path, offset: arrays.start + entry.offset })
        .ok_or_else(|| lacks(path, &format!("the values of `{name}`")))
}

fn lacks(path: &Path, what: &str) -> Box<Diagnostic> {
    Diagnostic::error(format!("the checkpoint `{}` lacks {what}", path.display()))
        .help("resume with the release of stencilc that wrote it")
}

/// Collective. Cuts appended files and indices back to what the checkpoint knew.
fn take_back(context: &mut Context, files: &mut Files) -> Result<()> {
    let kept: Vec<PathBuf> = context.ask_first(|| {
        let mut kept = Vec::new();
        for (path, file) in &files.appended {
            kept.extend(file.is_kept(path)?.then(|| path.clone()));
        }
        for path in &kept {
            open_unprotected(path)
                .and_then(|file| files.appended[path].cut_back(&file))
                .map_err(cannot("write", path))?;
        }
        Ok(kept)
    })?;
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
