//! The control program: three-address scalar code around steps, reductions and output.
//!
//! Invariant: all ranks reach the same statements in the same order, except within an `If` on a
//! per-rank value, which holds only statements that need no other rank.

use serde::{Deserialize, Serialize};

use crate::{
    Binary, BufferId, CellBox, ExchangeId, FieldId, GroupId, ProcId, ReductionId, Scalar,
    ScatterId, Slot, SourceSpan, StepId, TableId, Tape, Unary, ViewId,
};

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Atom {
    Constant(Scalar),
    Slot(Slot),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Statement {
    pub span: SourceSpan,
    pub action: Action,
}

impl Statement {
    /// Whether it may leave the loop around it.
    pub fn may_break(&self) -> bool {
        match &self.action {
            Action::If { then, otherwise, .. } => then.iter().chain(otherwise).any(Self::may_break),
            action => *action == Action::Break,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Action {
    Set(Slot, Compute),
    SetText(Slot, Text),
    If {
        condition: Atom,
        then: Vec<Statement>,
        otherwise: Vec<Statement>,
    },
    /// Runs until `Break`.
    Loop(Vec<Statement>),
    /// Counts `counter` through `from..to`. The body changes neither `counter` nor `to`.
    For {
        counter: Slot,
        from: Atom,
        to: Atom,
        body: Vec<Statement>,
    },
    Break,
    Call(ProcId),
    /// Fails with `message` unless `condition` holds. It needs no other rank, and guards what the
    /// other statements take for granted: indices, roots and selections in range, and so on.
    Require {
        condition: Atom,
        message: Text,
        help: Option<String>,
    },
    /// If `condition` is false on any rank, all ranks run `prepare`, which computes what `message`
    /// shows, and stop with the message of the lowest such rank.
    Assert {
        condition: Atom,
        per_rank: bool,
        prepare: Vec<Statement>,
        message: Text,
    },
    Print {
        text: Text,
        each: bool,
    },

    /// Runs a stencil. `selections` has one entry for each of its assignments' distinct selections.
    Step {
        step: StepId,
        selections: Vec<Selection>,
    },
    /// Two fields of one type, space and manual halo trade values.
    Swap(FieldId, FieldId),
    /// One iteration of a group of a plan, which stands for these steps and swaps. If the group
    /// ends with a reduction, they wait for its statement.
    Iterate(GroupId, Vec<Statement>),
    /// In a plan: the device carries out these `Set`s of its [resident](crate::Residents) slots.
    Update(usize, Vec<Statement>),
    /// In a plan: the host takes the values of the resident slots, and waits for them if need be.
    Fetch,
    Exchange(ExchangeId),
    /// `target` has the reducer's result type. `min` and `max` fail on no cells.
    Reduce {
        target: Slot,
        reduction: ReductionId,
        selection: Selection,
    },
    /// Gives a temporary field, on some of the reduction's axes, the results along the others. Its cells
    /// beside the selection have no meaning.
    ReduceAlong {
        target: FieldId,
        reduction: ReductionId,
        selection: Selection,
    },
    /// Computes a scatter's places and values for these source cells.
    Collect {
        scatter: ScatterId,
        selection: Selection,
    },
    /// Writes what has been collected.
    Scatter(ScatterId),
    /// Reads the one selected cell of a view into `targets`, on every rank.
    Probe {
        targets: Vec<Slot>,
        view: ViewId,
        selection: Selection,
    },

    /// Sets every element of `to` to `value`, which has the buffer's type.
    Fill {
        to: Slice,
        value: Atom,
    },
    /// `values` have the buffer's type, and are as many as `to` has elements.
    Write {
        to: Slice,
        values: Vec<Atom>,
    },
    /// Copies as many elements as `to` has, cast to its type. The two may overlap.
    Copy {
        to: Slice,
        from: Array,
        start: Atom,
    },
    /// `send` and `receive` have one type and fitting counts; they may overlap.
    Collective {
        kind: Collective,
        send: Slice,
        receive: Slice,
        root: Atom,
    },

    Load {
        target: LoadTarget,
        /// Without it, all of the target.
        part: Option<FieldPart>,
        path: Text,
        /// Picks along the file's first axis.
        row: Option<Atom>,
        /// Picks among a file's arrays. Without it, the target's own name does.
        name: Option<Text>,
        own_name: String,
    },
    Save {
        items: Vec<Labelled>,
        path: Text,
    },
    Append {
        items: Vec<Labelled>,
        path: Text,
    },
    /// `place` and the keys of `live` derive from the source text alone (positions, chains of calls,
    /// iterations of unrolled loops), so that a later release finds them again. No slot but those in
    /// `live`, which include the counters and bounds of the loops around, is read after this
    /// statement before it is set.
    Checkpoint {
        path: Text,
        place: String,
        live: Vec<(String, Slot)>,
    },
    Tape(Tape),
}

/// Operands have the types that `arithmetic` asks for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Compute {
    /// The atom, cast to the slot's type.
    Cast(Atom),
    Unary(Unary, Atom),
    Binary(Binary, Atom, Atom),
    Fma(Atom, Atom, Atom),
    /// An element, by its flat index.
    Element(Array, Atom),
    /// One of the atoms, by its index.
    Choose(Vec<Atom>, Atom),
    Rank,
    Clock,
}

/// A flat, row-major array of scalars.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Array {
    Buffer(BufferId),
    Table(TableId),
    /// `storage(field)`.
    Storage(FieldId),
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Slice {
    pub buffer: BufferId,
    pub start: Atom,
    pub count: usize,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Collective {
    Reduce(Operator),
    AllReduce(Operator),
    Scan(Operator),
    ExScan(Operator),
    Gather,
    AllGather,
    Scatter,
    Broadcast,
    AllToAll,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Operator {
    Sum,
    Product,
    Min,
    Max,
}

/// Cells in global coordinates, the same on all ranks: inside the grid, or none.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Selection {
    /// For each axis of the grid; `0..1` where the space lacks the axis.
    pub ranges: Vec<Range>,
    /// Each rank takes just its own block of them, and keeps the result. Never set in a step.
    pub own: bool,
}

/// `I64` bounds.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Range {
    pub lo: Atom,
    pub hi: Atom,
    /// Whether outputs leave the axis out of their shape: it is fixed by `=`, or absent.
    pub fixed: bool,
}

pub type Text = Vec<Piece>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Piece {
    Literal(String),
    /// `spec` is a Python format spec, maybe empty, that suits the item's type.
    Value {
        item: Item,
        spec: String,
    },
}

/// Something to print, save or append.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Item {
    Scalar(Atom),
    Text(Text),
    TextSlot(Slot),
    List(Vec<Item>),
    Array { array: Array, start: Atom, shape: Vec<usize> },
    Cells { view: ViewId, selection: Selection },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Labelled {
    /// The label given, or else the item's source text.
    pub label: String,
    pub item: Item,
    /// The field of which it is all or a selection.
    pub field: Option<FieldId>,
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum LoadTarget {
    Field(FieldId),
    Buffer(BufferId),
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct FieldPart {
    /// Without it, all components.
    pub component: Option<usize>,
    pub selection: Selection,
}

impl Atom {
    pub fn slot(self) -> Option<Slot> {
        if let Self::Slot(slot) = self { Some(slot) } else { None }
    }

    /// The integer, if it is known when compiling.
    pub fn known(self) -> Option<i64> {
        if let Self::Constant(value) = self { Some(value.as_i64()) } else { None }
    }
}

impl Action {
    pub fn reduction(&self) -> Option<ReductionId> {
        if let Self::Reduce { reduction, .. } = *self { Some(reduction) } else { None }
    }

    pub fn step(&self) -> Option<StepId> {
        if let Self::Step { step, .. } = self { Some(*step) } else { None }
    }

    pub fn loop_body(&self) -> Option<&[Statement]> {
        if let Self::Loop(body) | Self::For { body, .. } = self { Some(body) } else { None }
    }

    /// How often a loop's body runs unless it breaks, if that is known when compiling.
    pub fn iterations(&self) -> Option<u64> {
        let Self::For { from, to, .. } = self else { return None };
        Some(to.known()?.saturating_sub(from.known()?).max(0) as u64)
    }

    /// The statement's own blocks, for a pass to rewrite.
    pub fn blocks_mut(&mut self) -> impl Iterator<Item = &mut Vec<Statement>> {
        let blocks = match self {
            Self::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Self::Loop(body)
            | Self::For { body, .. }
            | Self::Iterate(_, body)
            | Self::Update(_, body) => [Some(body), None],
            Self::Assert { prepare, .. } => [Some(prepare), None],
            _ => [None, None],
        };
        blocks.into_iter().flatten()
    }
}

impl Selection {
    pub fn bounds(&self) -> impl Iterator<Item = Atom> {
        self.ranges.iter().flat_map(|range| [range.lo, range.hi])
    }

    #[inline]
    pub fn cells(&self, slots: &[Scalar]) -> CellBox {
        let value = |atom| match atom {
            Atom::Constant(value) => value.as_i64(),
            Atom::Slot(slot) => slots[slot.0].as_i64(),
        };
        let mut cells = CellBox::UNIT;
        for (axis, range) in self.ranges.iter().enumerate() {
            (cells.lo[axis], cells.hi[axis]) = (value(range.lo), value(range.hi));
        }
        cells
    }
}
