//! Unfinished files. The process knows its own, so that another thread can remove them before it
//! ends. A lock tells other runs that one is not the remains of a killed run.

use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tempfile::{NamedTempFile, TempDir};

pub const DRAFT_PREFIX: &str = ".stencilc-";
const DRAFT_SUFFIX: &str = ".partial";

static DRAFTS: Mutex<Vec<PathBuf>> = Mutex::new(Vec::new());

/// While this is held, [`abandon_files`] waits.
pub fn drafts() -> MutexGuard<'static, Vec<PathBuf>> {
    DRAFTS.lock().unwrap_or_else(PoisonError::into_inner)
}

/// An empty file, which is removed when it is dropped.
pub fn draft_in(folder: &Path, prefix: &str) -> io::Result<NamedTempFile> {
    let mut drafts = drafts();
    let create = |path: &Path| File::options().write(true).create_new(true).open(path);
    let file =
        tempfile::Builder::new().prefix(prefix).suffix(DRAFT_SUFFIX).make_in(folder, create)?;
    drafts.retain(|earlier| earlier.exists());
    drafts.push(file.path().into());
    Ok(file)
}

/// Likewise a folder. Hold [`drafts`] while writing into it.
pub fn folder_draft_in(folder: &Path) -> io::Result<TempDir> {
    let (mut drafts, mut builder) = (drafts(), tempfile::Builder::new());
    builder
        .prefix(DRAFT_PREFIX)
        .suffix(DRAFT_SUFFIX)
        .permissions(fs::Permissions::from_mode(0o777));
    builder.tempdir_in(folder).inspect(|draft| drafts.push(draft.path().into()))
}

/// Keeps [`remove_orphans`] off a draft, unless it has come first. Where the file system has no
/// locks, that removes nothing.
pub fn claim(draft: &File) -> io::Result<bool> {
    Ok(draft.lock().is_err() || draft.metadata()?.nlink() > 0)
}

/// Frees the space of the drafts that no run has claimed. One that stays does no other harm.
pub fn remove_orphans(folder: &Path, prefix: &str) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(prefix)
            && name.ends_with(DRAFT_SUFFIX)
            && entry.file_type().is_ok_and(|kind| kind.is_file())
            && let Ok(file) = File::options().write(true).open(entry.path())
            && file.try_lock().is_ok()
        {
            let _ = fs::remove_file(entry.path());
        }
    }
}

/// Removes all unfinished files, for a process that is about to end: writing another blocks for ever.
pub fn abandon_files() {
    let drafts = drafts();
    for draft in drafts.iter() {
        // One that has its name by now is not there any more.
        let _ = fs::remove_file(draft).or_else(|_| fs::remove_dir_all(draft));
    }
    std::mem::forget(drafts);
}
