//! Keeps what trials have measured from one run to the next, in one small file for each setting.
//!
//! Invariant: the file only ever saves time. Whatever is wrong with it or its folder, the run goes
//! on as a first one would; and it is replaced whole, so that no run reads half of another's.

use std::collections::BTreeMap;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::PathBuf;
use std::{fs, io};

use stencilc_plan::{Ranks, Result};
use tempfile::NamedTempFile;

use super::contest::Contest;

/// By the key of the decision.
pub(super) type Records = BTreeMap<String, Contest>;

pub struct Cache {
    file: Option<PathBuf>,
}

impl Cache {
    /// `setting` is all that the best schedules depend on, but for the release.
    pub fn new(folder: Option<PathBuf>, setting: impl Hash) -> Self {
        let mut hasher = DefaultHasher::new();
        setting.hash(&mut hasher);
        let name = format!("{}-{:016x}.json", env!("CARGO_PKG_VERSION"), hasher.finish());
        Self { file: folder.map(|folder| folder.join(name)) }
    }

    /// The user's own. Timings that a test has made up lie apart, where no other run looks.
    pub fn folder(is_made_up: bool) -> Option<PathBuf> {
        let name = if is_made_up { "made-up-schedules" } else { "schedules" };
        dirs::cache_dir().map(|caches| caches.join("stencilc").join(name))
    }

    /// Collective. Rank 0's records: other ranks may see another folder, or see it later.
    pub(super) fn share(&self, ranks: &dyn Ranks) -> Result<Records> {
        let file = self.file.as_ref().filter(|_| ranks.rank() == 0);
        let own = file.and_then(|file| fs::read(file).ok()).unwrap_or_default();
        Ok(serde_json::from_slice(&ranks.all_gather(&own)?[0]).unwrap_or_default())
    }

    pub(super) fn store(&self, records: &Records) {
        let _ = self.try_to_store(records);
    }

    fn try_to_store(&self, records: &Records) -> io::Result<()> {
        let Some(file) = &self.file else { return Ok(()) };
        let folder = file.with_file_name("");
        fs::create_dir_all(&folder)?;
        let draft = NamedTempFile::new_in(folder)?;
        fs::write(&draft, serde_json::to_vec_pretty(records)?)?;
        draft.persist(file)?;
        Ok(())
    }
}
