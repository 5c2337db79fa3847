//! Files that grow by rows, and their return to an earlier length.
//!
//! Invariant: a .npy header counts only rows that are complete, and a failed row is taken back.

use std::fmt;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use crc32fast::Hasher;
use serde::{Deserialize, Serialize};
use stencilc_plan::{Diagnostic, Result, Scalar};

use super::checkpoint::checksum;
use super::paths::{folder_of, open_unprotected};
use super::stripes::{Care, Destination, STRIPE_BYTES, write_sections};
use super::writing::{Draft, Section};
use super::{Context, Data, Fastest, Holder, cannot, csv, npy};

const CHANGED: &str = "something else has changed the file";

pub enum Row<'a> {
    Array(&'a Data),
    Line(csv::Line<'a>),
}

/// What has been appended to a file. Checkpoints hold these. The lengths are valid on rank 0,
/// and for a .npy file on all ranks.
#[derive(Clone, Serialize, Deserialize)]
pub struct Appended {
    form: Form,
    rows: usize,
    bytes: u64,
    /// The CRC-32 of the file from the end of a .npy header up to `checked`, which is its end.
    checksum: u32,
    checked: u64,
    /// Whether this run began the file, and not the one that left a checkpoint.
    #[serde(skip)]
    is_new: bool,
}

/// What all rows of a file have in common.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
#[serde(tag = "format", rename_all = "lowercase")]
enum Form {
    Npy { dtype: String, shape: Vec<usize> },
    Csv { columns: usize },
}

impl Row<'_> {
    fn form(&self) -> Form {
        match self {
            Self::Array(data) => {
                Form::Npy { dtype: npy::descr(data.element).into(), shape: data.shape() }
            }
            Self::Line(line) => Form::Csv { columns: line.columns },
        }
    }

    fn section(&self) -> Section<'_> {
        match self {
            Self::Array(data) => Section::Data(data, Fastest::Last),
            Self::Line(line) => Section::Bytes(line.bytes.clone()),
        }
    }
}

impl Form {
    /// The start of the file, as far as it changes with each row.
    fn header(&self, rows: usize) -> Vec<u8> {
        match self {
            Self::Npy { dtype, shape } => npy::header(dtype, &[&[rows], &shape[..]].concat()),
            Self::Csv { .. } => Vec::new(),
        }
    }
}

impl fmt::Display for Form {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Npy { dtype, shape } => {
                write!(f, "dtype '{dtype}' and the shape {}", npy::tuple(shape))
            }
            Self::Csv { columns: 1 } => f.write_str("1 column"),
            Self::Csv { columns } => write!(f, "{columns} columns"),
        }
    }
}

impl Appended {
    /// Collective. Replaces the file by one of a single row.
    pub fn start(context: &mut Context, row: &Row, path: &Path) -> Result<Self> {
        let form = row.form();
        let header = form.header(1);
        let care = Care { summed_from: Some(header.len() as u64), is_durable: false, grows: true };
        let head = if let Row::Line(line) = row { line.heading()? } else { header };
        let sections = [Section::Bytes(head), row.section()];
        let draft = Draft::begin(context, path)?;
        let checksum = draft.write(context, &sections, care)?.finalize();
        draft.publish(context)?;
        let bytes = sections.iter().map(Section::bytes).sum();
        Ok(Self { form, rows: 1, bytes, checksum, checked: bytes, is_new: true })
    }

    /// Collective.
    pub fn extend(&mut self, context: &mut Context, row: &Row, path: &Path) -> Result<()> {
        let converted = self.converted(row);
        let converted = converted.as_ref().map(Row::Array);
        let row = converted.as_ref().unwrap_or(row);
        if row.form() != self.form {
            return Err(Diagnostic::error(format!(
                "this row has {}, but the rows of `{}` have {}",
                row.form(),
                path.display(),
                self.form
            ))
            .help("make the rows alike, or append to another file"));
        }
        let unwritable = cannot("append to", path);
        let file = context.on_first(|| {
            let file = open_unprotected(path).map_err(unwritable)?;
            if file.metadata().map_err(unwritable)?.len() != self.bytes {
                return Err(unwritable(io::Error::other(CHANGED)));
            }
            Ok(file)
        })?;
        let section = [row.section()];
        let care = Care { summed_from: Some(self.bytes), is_durable: false, grows: true };
        let end = Destination { path, name: path, offset: self.bytes, care };
        let outcome = write_sections(context, end, &section).and_then(|sum| {
            let count = |file: &File| file.write_all_at(&self.form.header(self.rows + 1), 0);
            context.agree(file.as_ref().map_or(Ok(()), count).map_err(unwritable)).map(|()| sum)
        });
        if let (Err(_), Some(file)) = (&outcome, &file) {
            // The first failure is the one to report.
            let _ = self.cut_back(file);
        }
        let mut sum = Hasher::new_with_initial(self.checksum);
        sum.combine(&outcome?);
        self.rows += 1;
        self.bytes += section[0].bytes();
        (self.checksum, self.checked) = (sum.finalize(), self.bytes);
        Ok(())
    }

    /// Run scalars in the type of the file's rows, if that keeps their values: a variable is wider
    /// than the cell that it was given. In releases where it was not, it may have begun a file that
    /// is now resumed, so there a real is also rounded.
    fn converted(&self, row: &Row) -> Option<Data> {
        let (Row::Array(data), Form::Npy { dtype, .. }) = (row, &self.form) else { return None };
        let Holder::Bytes(given) = &data.holder else { return None };
        let mut alike = data.element.widths().iter().copied();
        let element = alike.find(|&it| npy::descr(it) == dtype).filter(|&it| it != data.element)?;
        let mut bytes = vec![0; given.len() / data.element.bytes() * element.bytes()];
        for (from, to) in given.chunks(data.element.bytes()).zip(bytes.chunks_mut(element.bytes()))
        {
            let value = Scalar::read(data.element, from);
            let is_kept = value.cast(element).cast(data.element) == value;
            (is_kept || element.is_real() && !self.is_new)
                .then(|| value.cast(element).write(to))?;
        }
        Some(Data::flat(Holder::Bytes(bytes), element, &data.shape()))
    }

    /// Puts what this rank may have written of the rows on the disk.
    pub fn settle(&self, path: &Path, rank: usize) -> io::Result<()> {
        if rank != 0 {
            let is_shared = matches!(self.form, Form::Npy { .. }) && self.bytes > STRIPE_BYTES;
            return if is_shared { File::open(path)?.sync_all() } else { Ok(()) };
        }
        let file = File::open(path)?;
        if file.metadata()?.len() < self.bytes {
            return Err(io::Error::other(CHANGED));
        }
        file.sync_all()?;
        File::open(folder_of(path))?.sync_all()
    }

    /// Whether the file still begins with these rows. It is false for an empty file, by which the
    /// user gives them up; anything else that lacks them is an error.
    pub fn is_kept(&self, path: &Path) -> Result<bool> {
        let inspect = || {
            let file = open_unprotected(path).and_then(|_| File::open(path))?;
            let rows = self.form.header(0).len() as u64..self.bytes;
            match file.metadata()?.len() {
                0 => Ok(false),
                length if length < self.bytes => Err(io::Error::other(format!(
                    "it has {length} bytes, but had {} at the checkpoint",
                    self.bytes
                ))),
                _ if checksum(&file, rows)? == self.checksum => Ok(true),
                _ => Err(io::Error::other("its rows are not those from before the checkpoint")),
            }
        };
        inspect().map_err(|cause| {
            cannot("go on appending to", path)(cause)
                .help("put the file back, or put an empty one there to go on without its rows")
        })
    }

    /// Drops whatever follows these rows.
    pub fn cut_back(&self, file: &File) -> io::Result<()> {
        file.write_all_at(&self.form.header(self.rows), 0)?;
        file.set_len(self.bytes)
    }
}
