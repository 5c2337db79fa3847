//! `load`: tells a file's format by its contents, and whether an array fits its target.

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use stencilc_plan::{Diagnostic, LoadTarget, Result};

use super::dataset::{self, Format};
use super::npy::{self, tuple};
use super::paths::is_store;
use super::{CHECKPOINT_FILE, Context, Data, cannot, checkpoint, extension};

const HDF5_MAGIC: &[u8] = b"\x89HDF\r\n\x1a\n";

/// What a `load` asks for.
pub(crate) struct Wanted<'a> {
    pub data: &'a Data,
    pub row: Option<i64>,
    /// As given. The default is the target's.
    pub name: Option<&'a str>,
    pub own_name: &'a str,
    pub target: Target,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Target {
    Variable,
    Part,
    Whole,
}

impl Target {
    pub fn of(context: &Context, target: LoadTarget, data: &Data) -> Self {
        match target {
            // A `var` is loaded through a buffer without a name.
            LoadTarget::Buffer(id) if context.program.buffers[id.0].name.is_empty() => {
                Self::Variable
            }
            _ if data.shape() != Data::whole(context.program, target).shape() => Self::Part,
            _ => Self::Whole,
        }
    }
}

#[derive(serde::Serialize, serde::Deserialize)]
enum Input {
    Npy,
    Checkpoint,
    Dataset(Format),
}

/// Collective.
pub(crate) fn load(context: &mut Context, wanted: &Wanted, path: &Path) -> Result<()> {
    let opened = match context.ask_first(|| Input::at(path).map_err(cannot("read", path)))? {
        Input::Npy if wanted.name.is_some() => {
            return Err(Diagnostic::error(format!(
                "`{}` holds one array, so it takes no `name`",
                path.display()
            )));
        }
        Input::Npy => return npy::load(context, wanted, path),
        Input::Checkpoint => checkpoint::open_array(context, path, wanted)?,
        Input::Dataset(format) => {
            context.agree(format.open(path, wanted).map_err(cannot("read", path)))?
        }
    };
    dataset::load(context, wanted, path, opened)
}

impl Input {
    fn at(path: &Path) -> io::Result<Self> {
        let found = path.metadata()?;
        if is_store(path) {
            return Ok(Self::Dataset(Format::Zarr));
        } else if path.join(CHECKPOINT_FILE).is_file() {
            return Ok(Self::Checkpoint);
        } else if !found.is_file() {
            // Opening a pipe would wait for its writer.
            return Err(io::Error::other(
                "it is not a regular file, a Zarr store or a checkpoint's folder",
            ));
        }
        let mut start = Vec::new();
        File::open(path)?.take(HDF5_MAGIC.len() as u64).read_to_end(&mut start)?;
        Ok(match extension(path).as_str() {
            _ if start.starts_with(npy::MAGIC) => Self::Npy,
            _ if start.starts_with(b"CDF") => Self::Dataset(Format::Netcdf),
            "nc" | "nc4" | "cdf" => Self::Dataset(Format::Netcdf),
            // These may begin with a block of the user's.
            "h5" | "hdf5" | "he5" | "mat" => Self::Dataset(Format::Hdf5),
            _ if start == HDF5_MAGIC => Self::Dataset(Format::Hdf5),
            _ => Self::Npy,
        })
    }
}

impl Wanted<'_> {
    pub fn name(&self) -> &str {
        self.name.unwrap_or(self.own_name)
    }

    /// `subject` is the file or its array, and `found` what it has or is.
    pub fn misfit(&self, subject: &str, found: String) -> Box<Diagnostic> {
        let (element, name, shape) = (self.data.element, self.own_name, tuple(&self.data.shape()));
        let needs = match self.target {
            Target::Variable => format!("the variable needs one {element} value"),
            Target::Part => {
                format!("this part of `{name}` needs {element} values in the shape {shape}")
            }
            Target::Whole => format!("`{name}` needs {element} values in the shape {shape}"),
        };
        Diagnostic::error(format!("{subject} {found}, but {needs}"))
    }

    /// How many rows an array of this shape has, and the shape of each. Without `row`, it is its only one.
    pub fn rows_of<'s>(&self, subject: &str, shape: &'s [u64]) -> Result<(u64, &'s [u64])> {
        match (self.row, shape.split_first()) {
            (None, _) => Ok((1, shape)),
            (Some(row), Some((&rows, rest))) if u64::try_from(row).is_ok_and(|row| row < rows) => {
                Ok((rows, rest))
            }
            (Some(row), _) => {
                let message =
                    format!("{subject} has the shape {}, and so no row {row}", tuple(shape));
                Err(Diagnostic::error(message)
                    .help("`row` counts along the file's first axis, from 0"))
            }
        }
    }

    /// One number fits whatever holds one.
    pub fn check_shape(&self, subject: &str, found: &[u64]) -> Result<()> {
        let extents = self.data.shape().into_iter().map(|extent| extent as u64);
        let is_one_number = extents.clone().chain(found.iter().copied()).all(|extent| extent == 1);
        if is_one_number || extents.clone().eq(found.iter().copied()) {
            return Ok(());
        }
        let rows = if self.row.is_some() { "rows of " } else { "" };
        let fault = self.misfit(subject, format!("has {rows}the shape {}", tuple(found)));
        Err(fault.help(if self.target == Target::Variable {
            "load it into a buffer of that shape"
        } else if found.is_empty() {
            "load the number into a `var`, and assign that"
        } else if self.row.is_none() && extents.clone().eq(found[1..].iter().copied()) {
            "pick one along its first axis, as with `, row = 0`"
        } else if extents.rev().eq(found.iter().copied()) {
            "the axes are in the opposite order: save `a.T`"
        } else {
            "the axes come in the order of their declaration, and the components last"
        }))
    }
}
