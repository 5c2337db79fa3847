//! Writes a file's values, adds records to it, and takes it back to a checkpoint's.

use std::fs::File;
use std::io;
use std::os::fd::AsRawFd;
use std::path::Path;

use crc32fast::Hasher;
use itertools::Itertools;
use serde::{Deserialize, Serialize};
use stencilc_plan::{Diagnostic, Result, Type};

use super::schema::{Array, Schema, slabs};
use super::{Edit, Format, Mark};
use crate::files::npy::tuple;
use crate::files::paths::{folder_of, store_of};
use crate::files::stripes::gather_stretches;
use crate::files::writing::StoreDraft;
use crate::files::{Context, Output, OwnDraft, cannot};

/// What has been appended to a file. Checkpoints hold these. Checksums and mark are valid on rank 0.
#[derive(Clone, Serialize, Deserialize)]
pub struct Records {
    format: Format,
    arrays: Vec<Written>,
    count: u64,
    mark: Mark,
}

#[derive(Clone, Serialize, Deserialize)]
struct Written {
    name: String,
    element: String,
    /// Of one record.
    shape: Vec<u64>,
    grows: bool,
    /// The CRC-32 of all its values.
    checksum: u32,
}

impl Written {
    fn of(array: &Array) -> Self {
        let (name, element) = (array.name.clone(), array.element().to_string());
        Self { name, element, shape: array.shape(), grows: array.grows, checksum: 0 }
    }

    /// An item without a label is named by its text, whose blanks may have changed since a checkpoint.
    fn form(&self) -> impl PartialEq {
        (self.name.replace(' ', ""), &self.element, &self.shape, self.grows)
    }
}

enum Draft {
    File(OwnDraft),
    Store(StoreDraft),
}

impl Records {
    /// Collective. Replaces the file by one of a single record.
    pub fn start(
        context: &mut Context,
        format: Format,
        outputs: Vec<Output>,
        path: &Path,
    ) -> Result<Self> {
        Self::create(context, format, &Schema::new(context.program, outputs, true)?, path)
    }

    /// Collective.
    pub(super) fn create(
        context: &mut Context,
        format: Format,
        schema: &Schema,
        path: &Path,
    ) -> Result<Self> {
        let unwritable = cannot("write", path);
        let arrays = schema.arrays.iter().map(Written::of).collect();
        let mut records = Self { format, arrays, count: 0, mark: Mark::default() };
        let begin = || {
            let library = format.library()?;
            let draft = if format == Format::Zarr {
                Draft::Store(StoreDraft::begin(path)?)
            } else {
                Draft::File(OwnDraft::begin(path)?)
            };
            let place = match &draft {
                Draft::File(file) => file.path(),
                Draft::Store(store) => store.path(),
            };
            library.create(place, schema)?;
            Ok((library.edit(place, &records.growing(), 1, None)?, draft))
        };
        let (edit, draft) = context.on_first(|| begin().map_err(unwritable))?.unzip();
        records.add(context, schema, edit, path)?;
        let published = draft.map_or(Ok(()), |draft| match draft {
            Draft::File(file) => file.publish(),
            Draft::Store(store) => store.publish(),
        });
        context.agree(published.map_err(unwritable)).map(|()| records)
    }

    /// Collective.
    pub fn extend(
        &mut self,
        context: &mut Context,
        outputs: Vec<Output>,
        path: &Path,
    ) -> Result<()> {
        let schema = Schema::new(context.program, outputs, true)?;
        let given = schema.arrays.iter().map(Written::of).collect_vec();
        if !given.iter().map(Written::form).eq(self.arrays.iter().map(Written::form)) {
            let [given, own] = [&given, &self.arrays].map(|all| {
                all.iter()
                    .filter(|it| it.grows)
                    .map(|it| format!("`{}` of {} {}", it.name, it.element, tuple(&it.shape)))
                    .join(", ")
            });
            return Err(Diagnostic::error(format!(
                "this record has {given}, but those of `{}` have {own}",
                path.display()
            ))
            .help("make the records and their coordinates alike, or append to another file"));
        }
        let begin = || {
            if self.format != Format::Zarr && path.metadata()?.len() != self.mark.length {
                return Err(io::Error::other("something else has changed the file"));
            }
            self.format.library()?.edit(path, &self.growing(), self.count + 1, None)
        };
        let edit = context.on_first(|| begin().map_err(cannot("append to", path)))?;
        self.add(context, &schema, edit, path)
    }

    fn growing(&self) -> Vec<&str> {
        self.arrays.iter().filter(|it| it.grows).map(|it| it.name.as_str()).collect()
    }

    /// Collective. Rank 0 has the edit. Coordinates are written with the first record.
    fn add(
        &mut self,
        context: &mut Context,
        schema: &Schema,
        mut edit: Option<Box<dyn Edit>>,
        path: &Path,
    ) -> Result<()> {
        let unwritable = cannot(if self.count == 0 { "write" } else { "append to" }, path);
        let (mut checksums, record) = (Vec::new(), self.count..self.count + 1);
        for (array, written) in schema.arrays.iter().zip(&self.arrays) {
            let mut sum = Hasher::new_with_initial(if array.grows { written.checksum } else { 0 });
            let has_records = schema.arrays.iter().any(|it| it.grows);
            gather_stretches(
                context,
                &array.data,
                slabs(&written.shape, array.element().bytes()),
                |dense, slab| {
                    if has_records {
                        sum.update(dense);
                    }
                    let slab =
                        array.grows.then(|| record.clone()).into_iter().chain(slab).collect_vec();
                    let edit = edit.as_mut().filter(|_| array.grows || self.count == 0);
                    edit.map_or(Ok(()), |edit| edit.write(&written.name, &slab, dense))
                        .map_err(unwritable)
                },
            )?;
            checksums.push(sum.finalize());
        }
        let commit = |edit: Box<dyn Edit>| {
            let mut arrays = self.arrays.iter().zip(&checksums);
            if let Some((Written { name, .. }, _)) =
                arrays.find(|(it, sum)| !it.grows && self.count > 0 && it.checksum != **sum)
            {
                return Err(Diagnostic::error(format!(
                    "the coordinates of `{name}` are not those in `{}`",
                    path.display()
                ))
                .help("all records lie on the same cells; give what changes a label of its own"));
            }
            edit.commit().map_err(unwritable)
        };
        self.mark = context.agree(edit.map(commit).transpose())?.unwrap_or_default();
        self.arrays.iter_mut().zip(checksums).for_each(|(it, sum)| it.checksum = sum);
        self.count += 1;
        Ok(())
    }

    /// Puts the records on the disk.
    pub fn settle(&self, path: &Path) -> io::Result<()> {
        let file = File::open(path)?;
        // SAFETY: the descriptor is open. A store has too many files to wait for each.
        if self.format == Format::Zarr && unsafe { libc::syncfs(file.as_raw_fd()) } != 0 {
            return Err(io::Error::last_os_error());
        }
        file.sync_all().and_then(|()| File::open(folder_of(path))?.sync_all())
    }

    /// Checks that the file still begins with these records, and gives what drops all later ones. Nothing,
    /// if it is empty: so the user gives them up.
    pub fn take_back(
        &self,
        path: &Path,
    ) -> io::Result<Option<impl FnOnce() -> io::Result<()> + use<>>> {
        let is_empty = match self.format {
            Format::Zarr => store_of(path)?.read_dir()?.next().is_none(),
            _ => path.metadata()?.len() == 0,
        };
        if is_empty {
            return Ok(None);
        }
        let mut edit =
            self.format.library()?.edit(path, &self.growing(), self.count, Some(&self.mark))?;
        let mut dense = Vec::new();
        for Written { name, shape, grows, checksum, .. } in &self.arrays {
            let (shape, mut sum) = (
                grows.then_some(self.count).into_iter().chain(shape.clone()).collect_vec(),
                Hasher::new(),
            );
            if shape.contains(&0) {
                return Err(io::Error::other("the checkpoint knows no record of it"));
            }
            for (_, slab) in slabs(&shape, Type::F64.bytes()) {
                edit.read(name, &slab, &mut dense)?;
                sum.update(&dense);
            }
            if sum.finalize() != *checksum {
                return Err(io::Error::other(
                    "its records are not those from before the checkpoint",
                ));
            }
        }
        Ok(Some(|| edit.commit().map(drop)))
    }
}
