//! Files of several named arrays: NetCDF, HDF5 and Zarr, each through its library.
//!
//! Invariant: rank 0 alone writes, slab by slab, so the bytes do not depend on the ranks.

// A build may leave out any of the formats.
#![cfg_attr(not(all(feature = "netcdf", feature = "zarr")), allow(dead_code))]

#[cfg(feature = "hdf5")]
mod hdf5;
#[cfg(feature = "netcdf")]
mod netcdf;
mod packing;
mod reading;
mod records;
mod schema;
#[cfg(feature = "zarr")]
mod zarr;

use std::io;
use std::ops::Range;
use std::path::Path;

use serde::{Deserialize, Serialize};
use stencilc_plan::Result;

pub use self::reading::{Opened, Stored, load, runs_of};
pub use self::records::Records;
use self::schema::Schema;
use super::{Context, Output, Wanted};

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Format {
    Netcdf,
    Hdf5,
    Zarr,
}

/// A box of an array.
type Slab = [Range<u64>];

trait Library {
    fn open(&self, path: &Path, wanted: &Wanted) -> io::Result<Opened>;

    /// Turns an empty draft into a file with these arrays, without values or records.
    fn create(&self, draft: &Path, schema: &Schema) -> io::Result<()>;

    /// Gives these arrays so many records. With a mark, it first goes back to that.
    fn edit(
        &self,
        path: &Path,
        growing: &[&str],
        records: u64,
        back_to: Option<&Mark>,
    ) -> io::Result<Box<dyn Edit>>;
}

/// Readers see nothing of it until it is committed, and dropping it takes it back.
trait Edit {
    fn read(&mut self, array: &str, slab: &Slab, dense: &mut Vec<u8>) -> io::Result<()>;
    fn write(&mut self, array: &str, slab: &Slab, dense: &[u8]) -> io::Result<()>;
    fn commit(self: Box<Self>) -> io::Result<Mark>;
}

/// What it takes to give an HDF5 file its present bytes again, after further records. Checkpoints hold these.
#[derive(Clone, Default, Serialize, Deserialize)]
struct Mark {
    length: u64,
    /// All that a record may change in place, each with its offset.
    blocks: Vec<(u64, Vec<u8>)>,
}

impl Format {
    pub fn of(ending: &str) -> Option<Self> {
        [("nc", Self::Netcdf), ("h5", Self::Hdf5), ("zarr", Self::Zarr)]
            .into_iter()
            .find(|it| it.0 == ending)
            .map(|it| it.1)
    }

    pub fn open(self, path: &Path, wanted: &Wanted) -> io::Result<Opened> {
        if wanted.name().contains(char::is_control) {
            return Err(io::Error::other(format!(
                "the name `{}` has a control character",
                wanted.name().escape_debug()
            )));
        }
        self.library()?.open(path, wanted)
    }

    fn library(self) -> io::Result<&'static dyn Library> {
        match self {
            #[cfg(feature = "netcdf")]
            Self::Netcdf => Ok(&netcdf::Netcdf),
            #[cfg(feature = "hdf5")]
            Self::Hdf5 => Ok(&hdf5::Hdf5),
            #[cfg(feature = "zarr")]
            Self::Zarr => Ok(&zarr::Zarr),
            #[allow(unreachable_patterns)]
            _ => {
                let feature = ["netcdf", "hdf5", "zarr"][self as usize];
                Err(io::Error::other(format!(
                    "it needs a build of stencilc with the feature `{feature}`"
                )))
            }
        }
    }
}

/// Collective.
pub fn save(
    context: &mut Context,
    format: Format,
    outputs: Vec<Output>,
    path: &Path,
) -> Result<()> {
    let schema = Schema::new(context.program, outputs, false)?;
    Records::create(context, format, &schema, path).map(drop)
}
