//! From the name that a user writes to the file that is written, and whether it may be.

use std::fs::{self, File};
use std::io;
use std::path::{Component, Path, PathBuf};

use stencilc_plan::{Diagnostic, Result};

/// The path that a name stands for. No shell has seen it, so `~` is expanded here.
pub fn user_path(name: impl AsRef<Path>) -> Result<PathBuf> {
    let name = name.as_ref();
    let text = name.to_string_lossy();
    if text.contains(char::is_control) {
        let message = format!("the name `{}` has a control character", text.escape_debug());
        return Err(Diagnostic::error(message).help("separate folders with `/`, not `\\`"));
    }
    if let Ok(rest) = name.strip_prefix("~") {
        let homeless = || Diagnostic::error(format!("there is no home folder for `{text}`"));
        return Ok(dirs::home_dir().ok_or_else(|| homeless().help("set HOME"))?.join(rest));
    }
    if text.starts_with('~') && text.contains('/') {
        return Err(Diagnostic::error(format!("`{text}` seems to be in another user's home"))
            .help(format!(
                "write that folder's full path, or `./{text}` for a folder in this one"
            )));
    }
    Ok(name.to_owned())
}

/// Like [`user_path`], with one spelling for `log.csv` and `./log.csv`.
pub fn plain_path(name: &str) -> Result<PathBuf> {
    Ok(user_path(name)?.components().filter(|part| *part != Component::CurDir).collect())
}

pub fn folder_of(path: &Path) -> &Path {
    path.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."))
}

/// The file that writing to `path` makes or replaces. A link is followed, also to no file yet.
pub fn target_of(path: &Path) -> io::Result<PathBuf> {
    match fs::metadata(path) {
        Ok(found) if found.is_file() => open_unprotected(path).and_then(|_| path.canonicalize()),
        Ok(_) => Err(io::Error::other("something other than a file has that name")),
        // A circle of links is another error, so this ends.
        Err(cause) if cause.kind() == io::ErrorKind::NotFound => match fs::read_link(path) {
            Ok(link) => target_of(&folder_of(path).join(link)),
            Err(_) => Ok(path.to_owned()),
        },
        Err(cause) => Err(cause),
    }
}

/// Whether a folder is a Zarr store, of version 3 or 2.
pub fn is_store(folder: &Path) -> bool {
    ["zarr.json", ".zgroup", ".zarray"].iter().any(|name| folder.join(name).is_file())
}

/// Like [`target_of`], for a Zarr store. No other folder is replaced, unless it is empty.
pub fn store_of(path: &Path) -> io::Result<PathBuf> {
    match fs::metadata(path) {
        Ok(found) if !found.is_dir() || !is_store(path) && fs::read_dir(path)?.next().is_some() => {
            Err(io::Error::other("something other than a Zarr store has that name"))
        }
        Ok(_) => refuse_protected(path).and_then(|()| path.canonicalize()),
        Err(_) => target_of(path),
    }
}

fn refuse_protected(path: &Path) -> io::Result<()> {
    match fs::metadata(path)?.permissions().readonly() {
        true => Err(io::Error::new(io::ErrorKind::PermissionDenied, "it is write-protected")),
        false => Ok(()),
    }
}

/// Opens a file for writing. One that nobody may write is refused to root as well.
pub fn open_unprotected(path: &Path) -> io::Result<File> {
    refuse_protected(path)?;
    File::options().write(true).open(path)
}

/// `folder`, or else the folder in which its missing part would be made.
pub fn existing_part(folder: &Path) -> io::Result<&Path> {
    // With a slash at its end, the name of a file or of a broken link would not be found.
    let existing =
        folder.components().as_path().ancestors().find(|part| part.symlink_metadata().is_ok());
    match existing.unwrap_or(Path::new(".")) {
        part if part.is_dir() => Ok(part),
        part if part.exists() => {
            Err(io::Error::other(format!("`{}` is no folder", part.display())))
        }
        part => Err(io::Error::other(format!("the link `{}` leads nowhere", part.display()))),
    }
}
