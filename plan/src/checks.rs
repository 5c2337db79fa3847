//! What a cell may find wrong, and how a kernel reports it.

use serde::{Deserialize, Serialize};

use crate::{Diagnostic, FieldId, Program, SourceSpan};

/// How often a place may be mirrored between the sides of an axis.
pub const MOST_MIRRORS: i64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct CellCheck {
    pub span: SourceSpan,
    pub fault: Fault,
}

/// Each comes with one integer: the index or the coordinate, unless it says otherwise.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Fault {
    /// An index outside a list of this length.
    Index(i64),
    /// A read along an axis of the field that gets beyond a side without a rule.
    Read(FieldId, u8),
    Mirrors(FieldId, u8),
    /// A scatter to a place outside the grid.
    Write(FieldId, u8),
    /// The place after a `~`, with its sign, which is 0 for a NaN. The field is one that it is for.
    NotFinite(Option<FieldId>),
}

impl CellCheck {
    /// A status holds the check's number, from 1, above this many bits of biased, clamped integer.
    pub const INDEX_BITS: u32 = 44;
    pub const BIAS: i64 = 1 << (Self::INDEX_BITS - 1);

    /// The position in `Launch::checks` and the integer at fault.
    pub fn decode(status: u64) -> Option<(usize, i64)> {
        let check = (status >> Self::INDEX_BITS).checked_sub(1)?;
        Some((check as usize, (status & ((1 << Self::INDEX_BITS) - 1)) as i64 - Self::BIAS))
    }

    pub fn failure(&self, program: &Program, found: i64) -> Box<Diagnostic> {
        const BOTH_BRANCHES: &str = "a per-cell `if` evaluates both of its branches";
        let (field, axis) = match self.fault {
            Fault::Index(len) => {
                return Diagnostic::error(format!(
                    "index {found} is outside a list of {len} items"
                ))
                .label(self.span, "a cell computes this index")
                .help(format!("clamp it with `min` and `max`; {BOTH_BRANCHES}"));
            }
            Fault::NotFinite(field) => {
                let of = field.map(|it| format!(" in `{}`", program.fields[it.0].name));
                let place = ["-inf", "nan", "inf"][(found.signum() + 1) as usize];
                return Diagnostic::error(format!("the place{} is {place}", of.unwrap_or_default()))
                    .label(self.span, "a cell computes this place")
                    .help("the place after `~` must be finite; `--trap-nan` finds where such values begin");
            }
            Fault::Read(field, axis) | Fault::Mirrors(field, axis) | Fault::Write(field, axis) => {
                (field, usize::from(axis))
            }
        };
        let (declared, along) = (&program.fields[field.0], &program.grid_of(field).axes[axis]);
        let (name, line) = (&declared.name, &along.name);
        let place = match found {
            ..=MIN_SHOWN => format!("`{line} <= {MIN_SHOWN}`"),
            MAX_SHOWN.. => format!("`{line} >= {MAX_SHOWN}`"),
            _ => format!("`{line} = {found}`"),
        };
        let first = usize::from(found >= 0);
        let (message, help) = match self.fault {
            Fault::Mirrors(..) => (
                format!("reading `{name}` at {place} mirrors it more than {MOST_MIRRORS} times"),
                "clamp the place with `min` and `max`".into(),
            ),
            Fault::Write(..) => (
                format!("writing `{name}` at {place} leaves the grid by `{line}.{}`", SIDES[first]),
                format!(
                    "keep the place in 0..{}, or make `{line}` periodic; boundary rules are for reads",
                    along.extent
                ),
            ),
            _ => {
                let is_mirrored = declared.rules(0)[axis][first].is_some();
                let how = if is_mirrored { "is mirrored back, and leaves" } else { "leaves" };
                let side = SIDES[first ^ usize::from(is_mirrored)];
                (
                    format!(
                        "reading `{name}` at {place} {how} the grid by `{line}.{side}`, which has no boundary rule"
                    ),
                    format!(
                        "give `{name}` a rule such as `boundary(edge)`, or clamp the place with `min` and `max`; {BOTH_BRANCHES}"
                    ),
                )
            }
        };
        Diagnostic::error(message).at(self.span).help(help)
    }
}

pub const SIDES: [&str; 2] = ["lo", "hi"];
const MIN_SHOWN: i64 = -CellCheck::BIAS;
const MAX_SHOWN: i64 = CellCheck::BIAS - 1;
