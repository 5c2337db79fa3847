//! The tests that a scalar must pass when the program runs, and the words for a failure.

use stencilc_plan::{Diagnostic, GridId};

use crate::frontend::symbols::Symbols;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Check {
    Index(i64),
    Root(i64),
    /// A coordinate along an axis of this extent.
    Place(GridId, usize, i64),
    Divisor,
    Exponent,
}

impl Check {
    pub fn passes(self, value: i64) -> bool {
        match self {
            Self::Index(count) | Self::Root(count) | Self::Place(.., count) => {
                (0..count).contains(&value)
            }
            Self::Divisor => value != 0,
            Self::Exponent => value >= 0,
        }
    }

    /// The message of a failure, as the words before and after the value, and the way out.
    pub fn complaint(self, symbols: &Symbols) -> (String, String, String) {
        match self {
            Self::Index(count) => (
                "index ".into(),
                format!(" is outside a list of length {count}"),
                "indices count from 0, and negative ones do not count from the end".into(),
            ),
            Self::Root(count) => (
                "root ".into(),
                format!(" is no rank of this run, which has {count}"),
                "a root is at least 0 and less than `ranks`".into(),
            ),
            Self::Place(grid, axis, extent) => {
                let (grid, axis) = (symbols.grid_name(grid), symbols.name_at(grid, axis));
                (
                    format!("the place `{axis} = "),
                    format!("` is outside the grid `{grid}`, where `{axis}` is in 0..{extent}"),
                    "a scalar after `=` lies inside the grid; one after `~` may lie beyond".into(),
                )
            }
            Self::Divisor => (
                "integer division by zero: the divisor is ".into(),
                String::new(),
                "test the divisor with `if`, or divide reals with `/`".into(),
            ),
            Self::Exponent => (
                "an integer cannot be raised to the negative power ".into(),
                String::new(),
                "make the base a real, as in `2.0**k`".into(),
            ),
        }
    }

    pub fn failure(self, symbols: &Symbols, value: i64) -> Box<Diagnostic> {
        let (before, after, help) = self.complaint(symbols);
        Diagnostic::error(format!("{before}{value}{after}")).help(help)
    }
}
