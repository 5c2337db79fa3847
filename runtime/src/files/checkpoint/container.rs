//! The checkpoint file: magic, version, checksum, the manifest's length, the manifest, the arrays.
//!
//! Invariant: a file gets its name only once all of it is on the disk.

use std::fs::File;
use std::io;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::{Path, PathBuf};

use stencilc_plan::{Diagnostic, Result};

use crate::files::cells::CHUNK_BYTES;
use crate::files::paths::folder_of;
use crate::files::stripes::Care;
use crate::files::writing::{Draft, Section};
use crate::files::{Context, Data, Fastest, cannot};

pub const FILE_NAME: &str = "stencilc.checkpoint";
const DRAFT_PREFIX: &str = ".stencilc.checkpoint-";
const MISMATCH: &str = "its checksum does not match";
const MAGIC: &[u8; 8] = b"STNCKPT\n";
/// The newest. A checkpoint that needs nothing of it has the one before.
const VERSION: u32 = 2;
const CHECKSUM_AT: u64 = 12;
/// The checksum covers all from here on.
const LENGTH_AT: u64 = 16;
const MANIFEST_AT: u64 = 24;

/// Collective. Gives the new file's stamp on rank 0.
pub fn write(
    context: &mut Context,
    folder: &Path,
    (version, manifest): (u32, &[u8]),
    arrays: &[Data],
) -> Result<Option<Stamp>> {
    let path = folder.join(FILE_NAME);
    let unwritable = cannot("write", &path);
    let length = (manifest.len() as u64).to_le_bytes();
    let head = [MAGIC, &version.to_le_bytes()[..], &[0; 4], &length, manifest].concat();
    let mut sections = vec![Section::Bytes(head)];
    sections.extend(arrays.iter().map(|data| Section::Data(data, Fastest::Last)));
    let draft = Draft::after_tidying(context, &path, DRAFT_PREFIX)?;
    let care = Care { summed_from: Some(LENGTH_AT), is_durable: true, grows: false };
    let sum = draft.write(context, &sections, care)?.finalize();
    let seal = |file: &File| {
        file.write_all_at(&sum.to_le_bytes(), CHECKSUM_AT)?;
        file.sync_all()?;
        Ok(Stamp::of(&file.metadata()?))
    };
    let stamp = context.agree(draft.file().map(seal).transpose().map_err(unwritable))?;
    draft.publish(context)?;
    let sync = |folder| File::open(folder)?.sync_all();
    context.on_first(|| {
        sync(folder_of(&path)).and_then(|()| sync(folder_of(folder))).map_err(unwritable)
    })?;
    Ok(stamp)
}

/// Tells one checkpoint file from the next, without reading it.
pub struct Stamp {
    inode: u64,
    modified: (i64, i64),
}

impl Stamp {
    fn of(file: &std::fs::Metadata) -> Self {
        Self { inode: file.ino(), modified: (file.mtime(), file.mtime_nsec()) }
    }

    /// A network file system may change either part of an untouched file, but hardly both.
    pub fn is_replaced_in(&self, folder: &Path) -> bool {
        let now = folder.join(FILE_NAME).metadata().map(|file| Self::of(&file));
        now.is_ok_and(|now| now.inode != self.inode && now.modified != self.modified)
    }
}

/// A checkpoint file that has passed its checksum.
pub struct Container {
    pub file: File,
    pub path: PathBuf,
    pub manifest: Vec<u8>,
    /// Where the arrays lie.
    pub arrays: Range<u64>,
}

impl Container {
    /// Collective.
    pub fn open(context: &Context, folder: &Path) -> Result<Self> {
        let path = folder.join(FILE_NAME);
        let (file, stated, arrays) = context.agree(open_head(folder, &path))?;
        if shared_checksum(context, &file, &path, arrays.end)? != stated {
            return Err(damaged(&path, MISMATCH));
        }
        let mut manifest = vec![0; (arrays.start - MANIFEST_AT) as usize];
        context
            .agree(file.read_exact_at(&mut manifest, MANIFEST_AT).map_err(cannot("read", &path)))?;
        Ok(Self { file, path, manifest, arrays })
    }
}

/// Checks the whole file on this rank alone.
pub fn verify_checkpoint(folder: &Path) -> Result<()> {
    let folder = crate::files::user_path(folder)?;
    let path = folder.join(FILE_NAME);
    let (file, stated, arrays) = open_head(&folder, &path)?;
    match checksum(&file, LENGTH_AT..arrays.end).map_err(cannot("read", &path))? == stated {
        true => Ok(()),
        false => Err(damaged(&path, MISMATCH)),
    }
}

/// The manifest, which has not been checked.
pub fn glance(folder: &Path) -> Option<Vec<u8>> {
    let (file, _, arrays) = open_head(folder, &folder.join(FILE_NAME)).ok()?;
    let mut manifest = vec![0; (arrays.start - MANIFEST_AT) as usize];
    file.read_exact_at(&mut manifest, MANIFEST_AT).ok().map(|()| manifest)
}

fn open_head(folder: &Path, path: &Path) -> Result<(File, u32, Range<u64>)> {
    let file = File::open(path).map_err(|cause| match cause.kind() {
        io::ErrorKind::NotFound | io::ErrorKind::NotADirectory => {
            Diagnostic::error(format!("there is no checkpoint in `{}`", folder.display())).help(
                "name the folder that a `checkpoint` statement wrote, or run without `--resume`",
            )
        }
        _ => cannot("read", path)(cause),
    })?;
    let length = file.metadata().map_err(cannot("read", path))?.len();
    if length < MANIFEST_AT {
        return Err(damaged(path, "it is cut off"));
    }
    let (mut magic, mut version, mut sum, mut size) = ([0; 8], [0; 4], [0; 4], [0; 8]);
    for part in [&mut magic[..], &mut version, &mut sum, &mut size] {
        io::Read::read_exact(&mut &file, part).map_err(cannot("read", path))?;
    }
    if &magic != MAGIC {
        return Err(damaged(path, "it does not begin as a checkpoint does"));
    }
    let version = u32::from_le_bytes(version);
    if !(1..=VERSION).contains(&version) {
        return Err(Diagnostic::error(format!(
            "the checkpoint `{}` has format version {version}, but this release reads versions 1 to {VERSION}",
            path.display()
        ))
        .help("resume with the release of stencilc that wrote it, or a newer one"));
    }
    let arrays = MANIFEST_AT.saturating_add(u64::from_le_bytes(size));
    if arrays > length {
        return Err(damaged(path, "it is cut off"));
    }
    Ok((file, u32::from_le_bytes(sum), arrays..length))
}

pub fn damaged(path: &Path, how: impl std::fmt::Display) -> Box<Diagnostic> {
    Diagnostic::error(format!("the checkpoint `{}` is damaged: {how}", path.display()))
        .help("restore a copy of it, or run without `--resume`")
}

/// Collective. The checksum of a file of `length` bytes, of which each rank reads a stretch.
fn shared_checksum(context: &Context, file: &File, path: &Path, length: u64) -> Result<u32> {
    let stretch = (length - LENGTH_AT).div_ceil(context.ranks.count() as u64);
    let start = |rank: usize| (LENGTH_AT + rank as u64 * stretch).min(length);
    let rank = context.ranks.rank();
    let mine = checksum(file, start(rank)..start(rank + 1)).map_err(cannot("read", path));
    let mut total = crc32fast::Hasher::new();
    for (rank, sum) in context.pool(mine)?.into_iter().enumerate() {
        total.combine(&crc32fast::Hasher::new_with_initial_len(sum, start(rank + 1) - start(rank)));
    }
    Ok(total.finalize())
}

/// The CRC-32 of some bytes of a file.
pub fn checksum(file: &File, bytes: Range<u64>) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new();
    let mut chunk = Vec::new();
    for start in bytes.clone().step_by(CHUNK_BYTES) {
        chunk.resize(CHUNK_BYTES.min((bytes.end - start) as usize), 0);
        file.read_exact_at(&mut chunk, start)?;
        hasher.update(&chunk);
    }
    Ok(hasher.finalize())
}
