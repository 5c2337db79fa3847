//! Writes a file from all ranks at once, under a temporary name until it is whole.

use std::ffi::CString;
use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, IntoRawFd};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use crc32fast::Hasher;
use stencilc_plan::Result;
use tempfile::{NamedTempFile, TempDir};

use super::cells::CHUNK_BYTES;
use super::drafts::{DRAFT_PREFIX, claim, draft_in, drafts, folder_draft_in, remove_orphans};
use super::paths::{existing_part, folder_of, store_of, target_of};
use super::stripes::{Care, Destination, write_sections};
use super::{Context, Data, Fastest, cannot};

/// A stretch of a file. All ranks have the same list of them, unless it has only bytes: then
/// rank 0's counts.
pub enum Section<'a> {
    Bytes(Vec<u8>),
    Data(&'a Data, Fastest),
}

impl Section<'_> {
    pub fn bytes(&self) -> u64 {
        match self {
            Self::Bytes(bytes) => bytes.len() as u64,
            Self::Data(data, _) => data.bytes(),
        }
    }
}

/// Collective. Replaces the file at `path`.
pub fn publish(context: &mut Context, path: &Path, sections: &[Section]) -> Result<()> {
    let draft = Draft::begin(context, path)?;
    draft.write(context, sections, Care::default())?;
    draft.publish(context)
}

/// A file in the making. Dropping it removes it.
pub struct Draft<'a> {
    path: &'a Path,
    temporary: PathBuf,
    /// On rank 0.
    owned: Option<OwnDraft>,
}

impl<'a> Draft<'a> {
    /// Collective.
    pub fn begin(context: &Context, path: &'a Path) -> Result<Self> {
        Self::by(context, path, || OwnDraft::begin(path))
    }

    /// Collective. First removes the drafts with this prefix that killed runs have left.
    pub fn after_tidying(context: &Context, path: &'a Path, prefix: &str) -> Result<Self> {
        Self::by(context, path, || {
            let target = target_of(path)?;
            remove_orphans(folder_of(&target), prefix);
            loop {
                let draft = OwnDraft::beside(target.clone(), prefix)?;
                if claim(draft.file())? {
                    return Ok(draft);
                }
            }
        })
    }

    fn by(
        context: &Context,
        path: &'a Path,
        begin: impl FnOnce() -> io::Result<OwnDraft>,
    ) -> Result<Self> {
        let mut owned = None;
        let temporary = context.ask_first(|| {
            let draft = begin().map_err(cannot("write", path))?;
            Ok(owned.insert(draft).file.path().as_os_str().to_owned())
        })?;
        Ok(Self { path, temporary: temporary.into(), owned })
    }

    /// The file, on rank 0.
    pub fn file(&self) -> Option<&File> {
        self.owned.as_ref().map(OwnDraft::file)
    }

    /// Collective. Gives the checksum that `care` asks for.
    pub fn write(&self, context: &mut Context, sections: &[Section], care: Care) -> Result<Hasher> {
        let length: u64 = sections.iter().map(Section::bytes).sum();
        if let Some(file) = self.file().filter(|_| length > CHUNK_BYTES as u64) {
            // Writing into reserved space is faster. If there is none, the writes say why.
            // SAFETY: the descriptor is open, and the call touches no memory.
            unsafe { libc::fallocate(file.as_raw_fd(), 0, 0, length as i64) };
        }
        let destination = Destination { path: &self.temporary, name: self.path, offset: 0, care };
        write_sections(context, destination, sections)
    }

    /// Collective. Gives the file its name.
    pub fn publish(self, context: &Context) -> Result<()> {
        let published = self.owned.map_or(Ok(()), OwnDraft::publish);
        context.agree(published.map_err(cannot("write", self.path)))
    }
}

/// A file that one rank writes by itself. Dropping it removes it, and leaves an earlier one whole.
pub struct OwnDraft {
    file: NamedTempFile,
    /// The file that its name leads to, so that a link stays a link.
    target: PathBuf,
}

impl OwnDraft {
    pub fn begin(path: &Path) -> io::Result<Self> {
        Self::beside(target_of(path)?, DRAFT_PREFIX)
    }

    fn beside(target: PathBuf, prefix: &str) -> io::Result<Self> {
        let folder = folder_of(&target);
        make_folder(folder)?;
        Ok(Self { file: draft_in(folder, prefix)?, target })
    }

    pub fn file(&self) -> &File {
        self.file.as_file()
    }

    pub(super) fn path(&self) -> &Path {
        self.file.path()
    }

    pub fn publish(self) -> io::Result<()> {
        Self::publish_all(vec![self])
    }

    /// No signal comes between them.
    pub(super) fn publish_all(all: Vec<Self>) -> io::Result<()> {
        for draft in &all {
            if let Ok(earlier) = fs::metadata(&draft.target) {
                draft.file().set_permissions(earlier.permissions())?;
            }
            // The file itself stays open, as it may hold a lock.
            close(draft.file().try_clone()?)?;
        }
        let _undisturbed = drafts();
        all.into_iter().try_for_each(|draft| Ok(draft.file.persist(&draft.target).map(drop)?))
    }
}

/// A Zarr store in the making. Dropping it removes it, and leaves an earlier one whole.
pub struct StoreDraft {
    folder: TempDir,
    target: PathBuf,
}

impl StoreDraft {
    pub fn begin(path: &Path) -> io::Result<Self> {
        let target = store_of(path)?;
        make_folder(folder_of(&target))?;
        Ok(Self { folder: folder_draft_in(folder_of(&target))?, target })
    }

    pub fn path(&self) -> &Path {
        self.folder.path()
    }

    pub fn publish(self) -> io::Result<()> {
        let Ok(earlier) = fs::metadata(&self.target) else {
            return fs::rename(self.path(), &self.target);
        };
        fs::set_permissions(self.path(), earlier.permissions())?;
        let aside = folder_draft_in(folder_of(&self.target))?;
        let _undisturbed = drafts();
        let [from, to] =
            [self.path(), &self.target].map(|it| CString::new(it.as_os_str().as_bytes()));
        let (from, to) = (from?, to?);
        // SAFETY: both are strings that end in a zero.
        let status = unsafe {
            libc::renameat2(
                libc::AT_FDCWD,
                from.as_ptr(),
                libc::AT_FDCWD,
                to.as_ptr(),
                libc::RENAME_EXCHANGE,
            )
        };
        if status != 0 {
            // NFS cannot exchange two names, so there the store is missing for a moment.
            fs::rename(&self.target, aside.path())?;
            fs::rename(self.path(), &self.target)
                .inspect_err(|_| drop(fs::rename(aside.path(), &self.target)))?;
        }
        Ok(())
    }
}

fn make_folder(folder: &Path) -> io::Result<()> {
    if existing_part(folder)? == folder { Ok(()) } else { fs::create_dir_all(folder) }
}

/// Fails unless a file could be made in `folder`. It leaves nothing behind, not even the folder.
pub fn try_folder(folder: &Path) -> io::Result<()> {
    draft_in(existing_part(folder)?, DRAFT_PREFIX).map(drop)
}

/// A network file system may report a full disk only now, and dropping a file hides that.
pub fn close(file: File) -> io::Result<()> {
    // SAFETY: the descriptor is open, and nothing else owns it.
    let status = unsafe { libc::close(file.into_raw_fd()) };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}
