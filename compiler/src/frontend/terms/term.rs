//! The operations and kinds of values.

use std::rc::Rc;

use stencilc_plan::{
    Binary, BufferId, Collective, FieldId, Reducer, Scalar, Slot, SourceSpan, Space, Type, Unary,
};

use super::Check;
use crate::frontend::symbols::AxisName;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(pub(super) u32);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Kind {
    /// Of type `I64` or `F64`.
    Plain(Type),
    Typed(Type),
    Truth,
    Text,
    List,
    Type,
    Region,
    Selection,
    Collective,
}

pub const INTEGER: Kind = Kind::Plain(Type::I64);
pub const REAL: Kind = Kind::Plain(Type::F64);

impl Kind {
    /// The machine type of a number or truth value.
    pub fn machine(self) -> Option<Type> {
        match self {
            Self::Plain(ty) | Self::Typed(ty) => Some(ty),
            Self::Truth => Some(Type::Bool),
            _ => None,
        }
    }

    pub fn is_number(self) -> bool {
        matches!(self, Self::Plain(_) | Self::Typed(_))
    }

    pub fn is_real(self) -> bool {
        self.machine().is_some_and(Type::is_real)
    }

    pub fn is_typed_real(self) -> bool {
        matches!(self, Self::Typed(ty) if ty.is_real())
    }

    pub fn is_integer(self) -> bool {
        self.is_number() && !self.is_real()
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Op {
    Constant(Scalar),
    Literal(Rc<str>),
    Type(Type),
    Slot(Held),
    Rank,
    Clock(SourceSpan),

    Coordinate(AxisName),
    /// An axis within the rule of an odd mirror, where it has this coordinate.
    Wall(AxisName, Scalar),
    Local(AxisName),
    /// `len(x)` and `spacing(x)`, where the grids disagree.
    Extent(AxisName),
    Spacing(AxisName),
    Read(FieldId, usize),
    Pending(FieldId, usize),
    Random,
    Shift(Rc<[(AxisName, i32)]>),
    /// The operand, whose reads only this many of the stencil's first assignments can mislead about.
    AsOf(usize),
    /// The operand, a query in an argument of a stencil's call, which is no read of the stencil's.
    Beforehand,
    /// A field of the compiler's own, once the statement has filled it.
    Temporary(FieldId, Space),
    /// A value that is yet to be bound to its grid, then a place for each of these axes. Each comes
    /// with whether it is a scalar that must lie inside the grid.
    At(Rc<[(AxisName, bool)]>, SourceSpan),
    /// The same, bound. Without places, it is a value of another grid.
    Placed(Placed),
    /// The operand, a place after `~`, which stops the run unless it is finite.
    Finite(Option<FieldId>, SourceSpan),

    Unary(Unary),
    Binary(Binary),
    /// The same, where the terms of the left operand may join those around it: `Rounding::Chained`.
    Chained(Binary),
    /// The first operand over this power of the second, a spacing that the grid has yet to give.
    OverSpacing(usize, Place),
    Fma,
    Select,
    Cast,
    /// The operand, which stops the run unless it passes.
    Checked(Check, SourceSpan),
    /// The second operand, once the first is computed.
    After,
    /// A scalar argument, the last operand, that a `let` or `var` sees otherwise: as the first of
    /// two operands, or else cast to its plain kind.
    Uncast,
    /// A run scalar whose value is the operand, a constant of this iteration of an unrolled loop. The
    /// place and the expression that it comes from tell it from others of that value.
    Known(SourceSpan, Value),

    List,
    /// Part of a store, from the flat index that is the operand.
    Array(Store, Rc<[usize]>),
    Element(Store),
    /// The first operand picks one of the others.
    Choose,
    /// So many elements of a store, from the operand on.
    Fold(Binary, Store, usize),

    /// The operands are each axis's start and end; a fixed axis has its coordinate twice.
    Region {
        axes: Rc<[(AxisName, bool)]>,
        own: bool,
    },
    /// A value and a region.
    Selected,
    /// A value that is bound to the space's grid, then the start and end on each of its axes.
    Cells(Cells),
    Reduce(Reducer),
    /// A reduction of `Cells` along some axes. The others are its space.
    Over(Reducer, Space),
    Probe,
    /// What is sent, and the root.
    Collective(Collective),

    /// An item, with its format spec.
    Format(Rc<str>),
    Concat,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placed {
    /// The axes along which the value varies, or is placed.
    pub space: Space,
    /// Each placed axis, as in `Op::At`.
    pub axes: Rc<[(usize, bool)]>,
    pub span: SourceSpan,
}

impl Placed {
    /// The axes that are those of the reader.
    pub fn matched(&self) -> Space {
        let placed: u8 = self.axes.iter().map(|axis| 1 << axis.0).sum();
        Space { mask: self.space.mask & !placed, ..self.space }
    }
}

/// Where an expression stands.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Place {
    Alone,
    /// It is a term of a sum, or a factor of one, with no parentheses or name in between.
    InSum,
}

/// A slot of the control program, and what is known of its contents.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Held {
    pub slot: Slot,
    /// Whether it is a `var`.
    pub changes: bool,
    pub per_rank: bool,
    pub level: LoopLevel,
}

/// The nesting level of the outermost loop that could be unrolled to make a value more constant.
pub type LoopLevel = u16;
pub const NO_LOOP: LoopLevel = LoopLevel::MAX;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Store {
    Buffer(BufferId),
    Storage(FieldId),
    /// A flat list of constants of one kind.
    Table(Value),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Cells {
    pub space: Space,
    /// Bit `a` is set if axis `a` is fixed by `=`, or absent.
    pub fixed: u8,
    pub own: bool,
    pub span: SourceSpan,
}

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Term {
    pub op: Op,
    pub operands: Rc<[Value]>,
    pub kind: Kind,
}
