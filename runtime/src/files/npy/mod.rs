//! NumPy's .npy: written as `numpy.save` writes it, and read in every form that holds numbers.

mod header;
mod literal;

use std::fs::File;
use std::io::{self, Seek};
use std::path::Path;

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Result, Type};

pub use self::header::MAGIC;
use self::header::{Fault, Header};
use super::cells::{chunks, reversed, transpose};
use super::convert::Dtype;
use super::writing::{Section, publish};
use super::{Context, Data, Fastest, Place, Wanted, cannot};

pub fn save(context: &mut Context, data: &Data, path: &Path) -> Result<()> {
    let header = header(descr(data.element), &data.shape());
    publish(context, path, &[Section::Bytes(header), Section::Data(data, Fastest::Last)])
}

pub fn descr(element: Type) -> &'static str {
    match element {
        Type::Bool => "|b1",
        Type::U8 => "|u1",
        Type::I32 => "<i4",
        Type::I64 => "<i8",
        Type::F16 => "<f2",
        Type::BF16 | Type::F32 => "<f4",
        Type::F64 => "<f8",
    }
}

/// A header of version 1.0. Its length does not depend on the first extent, so that can grow.
pub fn header(descr: &str, shape: &[usize]) -> Vec<u8> {
    const VERSION: &[u8] = &[1, 0];
    const ALIGNMENT: usize = 64;
    const GROWTH_DIGITS: usize = 21;
    let fields =
        format!("{{'descr': '{descr}', 'fortran_order': False, 'shape': {}, }}", tuple(shape));
    let growth = shape.first().map_or(0, |first| GROWTH_DIGITS - first.to_string().len());
    let unpadded = MAGIC.len() + VERSION.len() + 2 + fields.len() + growth + 1;
    let text = fields + &" ".repeat(growth + ALIGNMENT - unpadded % ALIGNMENT) + "\n";
    [MAGIC, VERSION, &(text.len() as u16).to_le_bytes(), text.as_bytes()].concat()
}

/// A shape as Python prints it.
pub fn tuple(shape: &[impl std::fmt::Display]) -> String {
    format!("({}{})", shape.iter().join(", "), if shape.len() == 1 { "," } else { "" })
}

/// Collective. Nothing changes unless the file fits the target.
pub fn load(context: &mut Context, wanted: &Wanted, path: &Path) -> Result<()> {
    let (data, input) = (wanted.data, context.agree(Input::open(path, wanted))?);
    let outcome = input.read(context, data, path);
    context.agree(outcome)?;
    data.written(context)
}

struct Input {
    file: File,
    offset: u64,
    dtype: Dtype,
    fastest: Fastest,
    /// In Fortran order, the rows' values alternate: which one is wanted, of how many.
    row: [usize; 2],
}

impl Input {
    fn open(path: &Path, wanted: &Wanted) -> Result<Self> {
        let unreadable = cannot("read", path);
        let mut file = File::open(path).map_err(unreadable)?;
        let length = file.metadata().map_err(unreadable)?.len();
        let (target, element, row) = (wanted.data, wanted.data.element, wanted.row);
        let subject = format!("`{}`", path.display());
        let misfit = |found: String| wanted.misfit(&subject, found);
        let Header { descr, fastest, shape: all } =
            Header::read(&mut file).map_err(|fault| match fault {
                Fault::OtherFormat => misfit("is no .npy file, nor one of NetCDF or HDF5".into())
                    .help("write it with `numpy.save`, not `savez` or `savetxt`"),
                Fault::Damaged(how) => Diagnostic::error(format!(
                    "the header of `{}` is damaged: {how}",
                    path.display()
                )),
                Fault::Unreadable(cause) if cause.kind() == io::ErrorKind::UnexpectedEof => {
                    misfit(format!("is cut off in its header, at {length} bytes"))
                }
                Fault::Unreadable(cause) => unreadable(cause),
            })?;
        let no_numbers = |what: String| {
            misfit(format!("holds {what}"))
                .help("save an array of reals, integers or truth values, such as `a.real`")
        };
        let descr = descr.ok_or_else(|| no_numbers("records".into()))?;
        let dtype = Dtype::named(&descr);
        let descr = format!("'{}'", descr.escape_debug());
        let dtype = dtype.map_err(|what| no_numbers(format!("{what} of dtype {descr}")))?;
        if dtype.is_real() && !element.is_real() {
            return Err(misfit(format!("holds reals of dtype {descr}")).help(format!(
                "save `a.astype(int)`, or load into reals and assign those with `{element}(...)`"
            )));
        }
        let (rows, found) = wanted.rows_of(&subject, &all)?;
        wanted.check_shape(&subject, found)?;
        let offset = file.stream_position().map_err(unreadable)?;
        let (present, row_bytes) =
            (length.saturating_sub(offset), found.iter().product::<u64>() * dtype.bytes as u64);
        let needed = row_bytes.saturating_mul(rows);
        if present < needed {
            return Err(misfit(format!("is cut off: it has {present} of {needed} bytes of data")));
        }
        if fastest == Fastest::First && target.components.len() > 1 {
            return Err(misfit(format!("is in Fortran order with {} axes", found.len()))
                .help("save `numpy.ascontiguousarray(a)`"));
        }
        let row = row.unwrap_or(0) as u64;
        Ok(match fastest {
            Fastest::Last => {
                Self { file, offset: offset + row * row_bytes, dtype, fastest, row: [0, 1] }
            }
            Fastest::First => {
                Self { file, offset, dtype, fastest, row: [row as usize, rows as usize] }
            }
        })
    }

    fn read(&self, context: &mut Context, target: &Data, path: &Path) -> Result<()> {
        let place = Place { file: &self.file, path, offset: self.offset };
        if self.fastest == Fastest::Last && self.dtype == Dtype::native(target.element) {
            return target.restore(context, place);
        }
        let (components, size) = (target.component_count(), target.element.bytes());
        let held = target.held_by(context.program, context.ranks.rank());
        let (mut raw, mut plane, mut dense) = (Vec::new(), Vec::new(), Vec::new());
        let ([row, rows], bytes) = (self.row, self.dtype.bytes);
        for chunk in chunks(held, components * size.max(rows * bytes), self.fastest) {
            let cells = chunk.cells() as usize;
            dense.resize(target.bytes_of(&chunk), 0);
            if self.fastest == Fastest::Last {
                raw.resize(cells * components * self.dtype.bytes, 0);
                place.read(&target.cells, &chunk, &mut raw)?;
                self.dtype.convert(&mut raw, target.element, &mut dense);
            } else {
                // In Fortran order the components come one whole array after the other.
                let (whole, part) = (reversed(&target.cells), reversed(&chunk));
                plane.resize(cells * size, 0);
                for component in 0..components {
                    let before = component * whole.cells() as usize * rows * bytes;
                    let place = Place { offset: self.offset + before as u64, ..place };
                    raw.resize(cells * rows * bytes, 0);
                    place.read(&whole, &part, &mut raw)?;
                    if rows > 1 {
                        raw =
                            raw.chunks(bytes).skip(row).step_by(rows).flatten().copied().collect();
                    }
                    self.dtype.convert(&mut raw, target.element, &mut plane);
                    transpose(
                        &part,
                        size,
                        &plane,
                        &mut dense[component * size..],
                        components * size,
                    );
                }
            }
            target.write(context, &chunk, &dense)?;
        }
        Ok(())
    }
}
