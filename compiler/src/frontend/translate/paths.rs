//! The names of files, as far as they are known when compiling.

use stencilc_grammar::syntax::Expr;
use stencilc_plan::{Piece, Result, Text};

use super::Translator;
use crate::frontend::At;
use crate::frontend::build::Nested;
use crate::frontend::evaluate::{Reading, Scoped};
use crate::frontend::terms::{Kind, Op, Stage, Value};

/// Endings of formats that `load` surely cannot read.
const OTHER_FORMATS: [&str; 16] = [
    "csv", "tsv", "txt", "json", "npz", "vti", "vtk", "vtu", "pvd", "png", "jpg", "jpeg", "tif",
    "tiff", "gz", "zip",
];
/// Those of the formats that it reads. A checkpoint's folder has none.
const LOADED: [&str; 9] = ["npy", "nc", "nc4", "cdf", "h5", "hdf5", "he5", "zarr", ""];

impl<'a> Translator<'a> {
    /// A file's name, and its ending if that is a constant.
    pub fn path(&mut self, expr: &'a Expr) -> Result<(Text, Option<String>)> {
        let value = self.reading(Reading::Constant, |this| this.eval_text(expr))?;
        self.demand_uniform("a file's name", value).at(self.locate(expr.span))?;
        let text = self.text(value)?;
        for (position, piece) in text.iter().enumerate() {
            if let Piece::Literal(literal) = piece {
                self.check_spelling(literal, position == 0, expr)?;
            }
        }
        let ending = match &text[..] {
            [] => return Err(self.error(expr.span, "this file's name is empty")),
            [.., Piece::Literal(last)] => {
                let ending =
                    last.trim_end_matches('/').rsplit_once('.').map(|it| it.1.to_lowercase());
                ending.map(|it| if it.contains('/') { String::new() } else { it })
            }
            _ => None,
        };
        Ok((text, ending.or_else(|| (self.stage(value) == Stage::Constant).then(String::new))))
    }

    /// The name in a `save`, where the variable of an unrolled loop may be the number of a series.
    /// That of a loop over a list is so only if the name has no other.
    pub fn series_path(&mut self, expr: &'a Expr) -> Result<(Text, Option<String>)> {
        let evaluate = |this: &mut Self, reading| {
            this.reading(reading, |this| this.algebra.owing(|| this.eval(expr))).map(|it| it.0)
        };
        let (name, mut numbered) = (evaluate(self, Reading::Constant)?, None);
        for reading in [Reading::Rolled, Reading::Numbered] {
            let other = self.attempt(|this| evaluate(this, reading).ok()).unwrap_or(name);
            if self.shows_number(other)? {
                // The items of `[1, 0.5]` are spelt otherwise if a run scalar picks them.
                let is_same =
                    other != name && self.with_constants(other).is_ok_and(|it| it == name);
                numbered = is_same.then_some(other);
                break;
            }
        }
        let Some(numbered) = numbered else { return self.path(expr) };
        let (_, ending) = self.tentatively(|this| this.path(expr), |_| false)?;
        Ok((self.text(numbered)?, ending))
    }

    fn shows_number(&mut self, name: Value) -> Result<bool> {
        let parts = self.parts(name, |part| self.kind(part) == Kind::Text)?;
        Ok(parts.into_iter().any(|part| {
            matches!(self[part].op, Op::Format(_)) && self.kind(self.operand(part, 0)).is_number()
        }))
    }

    /// The name in a `load`. That goes by the contents, so a file may have an ending of its own.
    pub fn input_path(&mut self, expr: &'a Expr) -> Result<(Text, Option<String>)> {
        const HELP: &str = "`load` reads .npy, NetCDF and HDF5 files, Zarr stores and checkpoints";
        let (text, ending) = self.path(expr)?;
        match ending.as_deref().filter(|ending| !LOADED.contains(ending)) {
            Some(ending) if OTHER_FORMATS.contains(&ending) => {
                return Err(self
                    .error(expr.span, format!("cannot load a .{ending} file"))
                    .help(HELP));
            }
            Some(_) => self.warn(
                *self
                    .error(expr.span, "this name does not end in .npy, .nc, .h5 or .zarr")
                    .help(HELP),
            ),
            None => {}
        }
        Ok((text, ending))
    }

    /// Looks for the habits of Windows and of shells in a part of a name.
    fn check_spelling(&mut self, part: &str, is_first: bool, name: &Expr) -> Result<()> {
        const SLASHES: &str = "separate folders with `/`";
        if let Some(letter) = part.chars().find(|letter| letter.is_control()) {
            let message =
                format!("this name has the control character `{}`", letter.escape_debug());
            return Err(self.error(name.span, message).help(SLASHES));
        }
        let folder = part.split_once('/').filter(|_| is_first).unwrap_or_default().0;
        let (message, help) = match folder.as_bytes() {
            _ if part.contains('\\') => ("a `\\` in a name does not end a folder".into(), SLASHES),
            [b'$', ..] | [b'%', .., b'%'] | [_, b':'] => (
                format!("`{folder}` is taken as it stands, as a folder in the working directory"),
                "begin with `~/` for the home folder, or pass the folder in as a `param`",
            ),
            _ => return Ok(()),
        };
        self.warn(*self.error(name.span, message).help(help));
        Ok(())
    }
}
