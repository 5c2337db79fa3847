//! Finds out whether a file could be written, of whose name only the start may be known yet.

use std::path::{Path, PathBuf};

use rustc_hash::FxHashSet;
use stencilc_plan::Result;

use super::paths::{folder_of, plain_path, store_of, target_of, user_path};
use super::writing::try_folder;
use super::{cannot, extension};

/// What is known of a name before the run.
#[derive(Clone, PartialEq, Eq, Hash)]
pub(crate) struct Outline {
    pub start: String,
    rest: Rest,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
enum Rest {
    Nothing,
    InSameFolder,
    Anything,
}

impl Outline {
    pub const NUMBER: Self = Self { start: String::new(), rest: Rest::InSameFolder };
    pub const UNKNOWN: Self = Self { start: String::new(), rest: Rest::Anything };

    pub fn known(text: &str) -> Self {
        Self { start: text.into(), rest: Rest::Nothing }
    }

    pub fn push(&mut self, next: &Self) {
        if self.rest == Rest::Nothing {
            self.start += &next.start;
        } else if next.start.contains('/') {
            self.rest = Rest::Anything;
        }
        self.rest = self.rest.max(next.rest);
    }

    /// Whether a failed probe settles it. A folder that takes no files may hold others that do.
    pub fn is_decisive(&self) -> bool {
        self.rest != Rest::Anything || !self.folder().is_ok_and(|folder| folder.is_dir())
    }

    fn folder(&self) -> Result<PathBuf> {
        user_path(self.start.rfind('/').map_or(".", |slash| &self.start[..=slash]))
    }
}

#[derive(Default)]
pub(crate) struct Prober {
    writable: FxHashSet<PathBuf>,
}

impl Prober {
    /// Changes no file, and makes no folder.
    pub fn probe(&mut self, name: &Outline) -> Result<()> {
        match name.rest {
            // It may well be an absolute path.
            Rest::Anything if name.start.is_empty() => Ok(()),
            Rest::Nothing => {
                let path = plain_path(&name.start)?;
                let target =
                    if extension(&path) == "zarr" { store_of(&path) } else { target_of(&path) };
                let tried = target.and_then(|target| self.try_once(folder_of(&target)));
                tried.map_err(cannot("write", &path))
            }
            _ => {
                let folder = name.folder()?;
                self.try_once(&folder).map_err(cannot("write into", &folder))
            }
        }
    }

    fn try_once(&mut self, folder: &Path) -> std::io::Result<()> {
        if !self.writable.contains(folder) {
            try_folder(folder)?;
            self.writable.insert(folder.into());
        }
        Ok(())
    }
}
