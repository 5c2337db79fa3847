//! The checkpoint file: magic, version, checksum, the manifest's length, the manifest, the arrays.
//!
//! Invariant: a file gets its name only once all of it is on the disk.

use std::fs::{self, File};
use std::io;
use std::ops::Range;
use std::os::unix::fs::FileExt;
use std::path::{Path, PathBuf};

use stencilc_plan::{Diagnostic, Result};

use crate::files::cells::CHUNK_BYTES;
use crate::files::writing::{DRAFT_SUFFIX, Draft, Section, folder_of, open_shared};
use crate::files::{Context, Data, Fastest, cannot};

const FILE_NAME: &str = "stencilc.checkpoint";
const DRAFT_PREFIX: &str = ".stencilc.checkpoint-";
const MAGIC: &[u8; 8] = b"STNCKPT\n";
const VERSION: u32 = 1;
const CHECKSUM_AT: u64 = 12;
/// The checksum covers all from here on.
const LENGTH_AT: u64 = 16;
const MANIFEST_AT: u64 = 24;

/// Collective.
pub fn write(context: &mut Context, folder: &Path, manifest: &[u8], arrays: &[Data]) -> Result<()> {
    let path = folder.join(FILE_NAME);
    let unwritable = cannot("write", &path);
    if context.ranks.rank() == 0 {
        remove_drafts(folder);
    }
    let length = (manifest.len() as u64).to_le_bytes();
    let head = [MAGIC, &VERSION.to_le_bytes()[..], &[0; 4], &length, manifest].concat();
    let mut sections = vec![Section::Bytes(head)];
    sections.extend(arrays.iter().map(|data| Section::Data(data, Fastest::Last)));
    let draft = Draft::with_prefix(context, &path, DRAFT_PREFIX)?;
    draft.write(context, &sections)?;

    // Each node has a cache of its own to flush.
    let opened = open_shared(&draft.temporary, &path, context.ranks.rank());
    let file = context
        .agree(opened.and_then(|file| file.sync_all().map(|()| file).map_err(unwritable)))?;
    let sum = shared_checksum(context, &file, &path, sections.iter().map(Section::bytes).sum())?;
    context.on_first(|| {
        file.write_all_at(&sum.to_le_bytes(), CHECKSUM_AT)
            .and_then(|()| file.sync_all())
            .map_err(unwritable)
    })?;
    draft.publish(context)?;
    let sync = |folder| File::open(folder)?.sync_all();
    context.on_first(|| {
        sync(folder_of(&path)).and_then(|()| sync(folder_of(folder))).map_err(unwritable)
    })?;
    Ok(())
}

/// Frees the space of what killed runs left unfinished. A draft that stays does no other harm.
fn remove_drafts(folder: &Path) {
    for entry in fs::read_dir(folder).into_iter().flatten().flatten() {
        let name = entry.file_name().to_string_lossy().into_owned();
        if name.starts_with(DRAFT_PREFIX) && name.ends_with(DRAFT_SUFFIX) {
            let _ = fs::remove_file(entry.path());
        }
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
            return Err(damaged(&path, "its checksum does not match"));
        }
        let mut manifest = vec![0; (arrays.start - MANIFEST_AT) as usize];
        context
            .agree(file.read_exact_at(&mut manifest, MANIFEST_AT).map_err(cannot("read", &path)))?;
        Ok(Self { file, path, manifest, arrays })
    }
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
    if version != VERSION {
        return Err(Diagnostic::error(format!(
            "the checkpoint `{}` has format version {version}, but this release reads version {VERSION}",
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
    let mine = checksum(file, 0, start(rank)..start(rank + 1)).map_err(cannot("read", path));
    let mut total = crc32fast::Hasher::new();
    for (rank, sum) in context.pool(mine)?.into_iter().enumerate() {
        total.combine(&crc32fast::Hasher::new_with_initial_len(sum, start(rank + 1) - start(rank)));
    }
    Ok(total.finalize())
}

/// Continues the CRC-32 `earlier` over some bytes of a file.
pub fn checksum(file: &File, earlier: u32, bytes: Range<u64>) -> io::Result<u32> {
    let mut hasher = crc32fast::Hasher::new_with_initial(earlier);
    let mut chunk = Vec::new();
    for start in bytes.clone().step_by(CHUNK_BYTES) {
        chunk.resize(CHUNK_BYTES.min((bytes.end - start) as usize), 0);
        file.read_exact_at(&mut chunk, start)?;
        hasher.update(&chunk);
    }
    Ok(hasher.finalize())
}
