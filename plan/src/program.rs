//! A checked program without its per-cell arithmetic: declarations and the control program.

use serde::{Deserialize, Serialize};

use crate::{
    Action, FieldId, Grid, Point, Reducer, Scalar, Site, Slot, Source, Space, Statement, Type,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The main file first, then its imports.
    pub sources: Vec<Source>,
    pub params: Vec<Param>,
    pub ranks: usize,
    /// Whether the program can tell how many ranks it runs on.
    pub sees_ranks: bool,
    pub grids: Vec<Grid>,
    pub fields: Vec<Field>,
    pub buffers: Vec<Buffer>,
    pub tables: Vec<Table>,
    pub exchanges: Vec<Exchange>,
    pub reductions: Vec<Reduction>,
    pub views: Vec<View>,
    /// The type of each slot, which starts as zero; `None` for a text, which starts empty.
    pub slots: Vec<Option<Type>>,
    pub body: Vec<Statement>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub exports: Option<Exports>,
}

impl Program {
    /// Whether it does nothing unless a host program calls it.
    pub fn has_only_exports(&self) -> bool {
        let run_block = self.exports.as_ref().and(self.body.first()).map(|first| &first.action);
        matches!(run_block, Some(Action::If { otherwise, .. }) if otherwise.is_empty())
    }
}

/// The parts of the body that a host program runs, by setting slots beforehand.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exports {
    /// A truth value that leaves out the `run` block.
    pub skips_run: Slot,
    pub calls: Vec<Export>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Export {
    pub name: String,
    /// A truth value that makes the call.
    pub switch: Slot,
    pub parameters: Vec<Slot>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    /// The value in force, as `-D` would take it.
    pub value: String,
    pub site: Site,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    pub name: String,
    pub site: Site,
    pub space: Space,
    pub element: Type,
    /// `None` for a scalar field, which has the one component 0.
    pub components: Option<usize>,
    /// `None` leaves the layout to the compiler.
    pub layout: Option<Layout>,
    pub manual_halo: Option<i64>,
    /// For each axis of the grid, the rules of its low and high side; none on a periodic axis.
    pub boundary: Vec<[Option<Rule>; 2]>,
}

impl Field {
    pub fn component_count(&self) -> usize {
        self.components.unwrap_or(1)
    }
}

/// The kind of a boundary rule. The compiler keeps the expressions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rule {
    Constant,
    Edge,
    Symmetric,
    Reflect,
    Antisymmetric,
}

impl Rule {
    /// How many ghost cells a mirror fills before it gets to the other side.
    pub fn mirrored_cells(self, extent: i64) -> Option<i64> {
        match self {
            Self::Reflect if extent > 1 => Some(extent - 1),
            Self::Symmetric | Self::Antisymmetric => Some(extent),
            _ => None,
        }
    }

    /// After how many cells the ghost cells repeat, if both sides of an axis mirror.
    pub fn period(sides: [Option<Self>; 2], extent: i64) -> Option<i64> {
        sides.into_iter().map(|side| side?.mirrored_cells(extent)).sum()
    }
}

/// Without `tile(...)` every tile is one cell, and `order(...)` is the outer order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// For each axis of the grid; 1 where the field lacks the axis.
    pub tile: Vec<i64>,
    pub outer: Order,
    pub inner: Order,
    /// `components(aos)`.
    pub interleaved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Order {
    Left,
    Right,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// Empty for a temporary of the compiler's, which holds nothing between statements.
    pub name: String,
    pub element: Type,
    pub shape: Vec<usize>,
}

impl Buffer {
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub element: Type,
    pub values: Vec<Scalar>,
}

/// A declared exchange. Its lines run in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub name: String,
    pub lines: Vec<ExchangeLine>,
}

/// What an exchange does to one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeLine {
    pub field: FieldId,
    pub combine: Combine,
    /// The sides whose ghost regions take part, in order: entries of -1, 0 or 1, not all 0.
    pub directions: Vec<Point>,
}

/// `Copy` sends owners' cells to ghost cells. The others pull ghost cells into their owners:
/// `owner = Binary::Add(owner, ghost)`, and likewise with `Min` and `Max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Combine {
    Copy,
    Add,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduction {
    pub space: Space,
    pub reducer: Reducer,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub space: Space,
    pub element: Type,
    /// The shape of one cell's value: empty for a scalar, `[3]` for a list of three.
    pub shape: Vec<usize>,
}
