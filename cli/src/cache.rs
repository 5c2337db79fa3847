//! Keeps compiled kernels on disk from one run to the next.
//!
//! Invariant: the folder only ever saves time. An entry appears whole and has a checksum, so runs may
//! share the folder, and whatever is wrong with it, a run goes on as a first one would.

use std::fs::{self, DirBuilder, File};
use std::io;
use std::os::unix::fs::DirBuilderExt;
use std::path::PathBuf;
use std::time::SystemTime;

use itertools::Itertools;
use stencilc_compiler::CodeCache;
use stencilc_plan::{Diagnostic, Result};
use tempfile::NamedTempFile;

const SIZE_VARIABLE: &str = "STENCILC_CODE_CACHE_MB";
const DEFAULT_MEGABYTES: f64 = 256.0;

pub struct DiskCache {
    folder: PathBuf,
    most_bytes: u64,
}

impl DiskCache {
    /// Nothing if the user has turned it off, or has no home.
    pub fn open() -> Result<Option<Self>> {
        let megabytes = match std::env::var(SIZE_VARIABLE) {
            Ok(text) if !text.trim().is_empty() => {
                text.trim().parse().ok().filter(|&size| size >= 0.0).ok_or_else(|| {
                    Diagnostic::error(format!(
                        "{SIZE_VARIABLE} is {text:?}, which is no number of megabytes"
                    ))
                })?
            }
            _ => DEFAULT_MEGABYTES,
        };
        let folder = dirs::cache_dir().map(|caches| caches.join("stencilc").join("code"));
        Ok(folder
            .filter(|_| megabytes > 0.0)
            .map(|folder| Self { folder, most_bytes: (megabytes * 1e6) as u64 }))
    }

    fn file(&self, key: u128) -> PathBuf {
        self.folder.join(format!("{key:032x}"))
    }

    fn store(&self, key: u128, code: &[u8]) -> io::Result<()> {
        // What lies here is run, so others must not write to it.
        DirBuilder::new().recursive(true).mode(0o700).create(&self.folder)?;
        let draft = NamedTempFile::new_in(&self.folder)?;
        fs::write(&draft, [code, &checksum(key, code)].concat())?;
        draft.persist(self.file(key))?;
        self.trim()
    }

    /// Removes the entries that have gone unused for longest.
    fn trim(&self) -> io::Result<()> {
        let entries = fs::read_dir(&self.folder)?.flatten().filter_map(|entry| {
            let facts = entry.metadata().ok()?;
            Some((facts.modified().ok()?, facts.len(), entry.path()))
        });
        let mut bytes = 0;
        for (_, size, path) in entries.sorted().rev() {
            bytes += size;
            if bytes > self.most_bytes {
                // Another run may have been quicker.
                _ = fs::remove_file(path);
            }
        }
        Ok(())
    }
}

impl CodeCache for DiskCache {
    fn get(&self, key: u128) -> Option<Vec<u8>> {
        let entry = fs::read(self.file(key)).ok()?;
        let (code, _) =
            entry.split_last_chunk().filter(|(code, sum)| **sum == checksum(key, code))?;
        _ = File::open(self.file(key)).and_then(|file| file.set_modified(SystemTime::now()));
        Some(code.to_vec())
    }

    fn put(&self, key: u128, code: &[u8]) {
        _ = self.store(key, code);
    }
}

fn checksum(key: u128, code: &[u8]) -> [u8; 4] {
    crc32fast::hash(&[&key.to_le_bytes(), code].concat()).to_le_bytes()
}
