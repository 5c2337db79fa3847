//! What expressions evaluate to: pure, hash-consed terms.
//!
//! A value says how to compute something and emits nothing, so it may be shared, passed by name and
//! remembered. It names its axes, and so is free of any grid until it reads a field.
//!
//! Invariant: a value's operands come before it, and an operation on constants is a constant.

mod check;
mod facts;

use std::ops::Index;
use std::rc::Rc;

use indexmap::{Equivalent, IndexMap};
use rustc_hash::FxBuildHasher;
use stencilc_plan::{
    Binary, BufferId, Collective, FieldId, Reducer, Result, Scalar, Slot, SourceSpan, Space, Type,
    Unary, fma,
};

pub use self::check::Check;
pub use self::facts::{Facts, Stage, flag};
use super::Checker;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Value(u32);

/// An axis's name, which several grids may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AxisName(pub usize);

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
    /// An axis within an `antisymmetric` rule, where its coordinate is this real.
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
    /// A run scalar whose value is the operand, a constant of this turn of an unrolled loop. The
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
    Probe,
    /// What is sent, and the root.
    Collective(Collective),

    /// An item, with its format spec.
    Format(Rc<str>),
    Concat,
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
    pub turn: Turn,
}

/// The nesting level of the outermost loop that could be unrolled to make a value more constant.
pub type Turn = u16;
pub const NO_TURN: Turn = Turn::MAX;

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

/// A term that is looked up without allocating. It hashes as that term does.
#[derive(Hash)]
struct Sought<'a> {
    op: &'a Op,
    operands: &'a [Value],
    kind: Kind,
}

impl Equivalent<Term> for Sought<'_> {
    fn equivalent(&self, term: &Term) -> bool {
        (self.op, self.operands, self.kind) == (&term.op, &*term.operands, term.kind)
    }
}

#[derive(Default)]
pub struct Terms(IndexMap<Term, Facts, FxBuildHasher>);

impl Index<Value> for Checker<'_> {
    type Output = Term;

    fn index(&self, value: Value) -> &Term {
        self.terms.0.get_index(value.0 as usize).expect("values index their own table").0
    }
}

impl Checker<'_> {
    pub fn facts(&self, value: Value) -> Facts {
        self.terms.0[value.0 as usize]
    }

    pub fn kind(&self, value: Value) -> Kind {
        self[value].kind
    }

    pub fn stage(&self, value: Value) -> Stage {
        self.facts(value).stage
    }

    pub fn has(&self, value: Value, flags: u16) -> bool {
        self.facts(value).flags & flags != 0
    }

    pub fn operand(&self, value: Value, index: usize) -> Value {
        self[value].operands[index]
    }

    pub fn operands(&self, value: Value) -> Rc<[Value]> {
        self[value].operands.clone()
    }

    pub fn as_constant(&self, value: Value) -> Option<Scalar> {
        if let Op::Constant(scalar) = self[value].op { Some(scalar) } else { None }
    }

    /// The plain number or truth value.
    pub fn constant(&mut self, scalar: impl Into<Scalar>) -> Result<Value> {
        let scalar = scalar.into();
        let kind = if scalar.ty == Type::Bool { Kind::Truth } else { Kind::Plain(scalar.ty) };
        self.make(Op::Constant(scalar), &[], kind)
    }

    pub fn literal(&mut self, text: &str) -> Result<Value> {
        self.budget.spend(text.len() / 32)?;
        self.make(Op::Literal(text.into()), &[], Kind::Text)
    }

    pub fn list(&mut self, items: &[Value]) -> Result<Value> {
        self.make(Op::List, items, Kind::List)
    }

    /// The same operation on what `change` makes of each operand.
    pub fn rebuild(
        &mut self,
        value: Value,
        mut change: impl FnMut(&mut Self, Value) -> Result<Value>,
    ) -> Result<Value> {
        let Term { op, operands, kind } = self[value].clone();
        let changed: Vec<_> = operands.iter().map(|&a| change(self, a)).collect::<Result<_>>()?;
        if *changed == *operands { Ok(value) } else { self.make(op, &changed, kind) }
    }

    /// Applies an operation to operands that already have the types it needs.
    pub fn make(&mut self, op: Op, operands: &[Value], kind: Kind) -> Result<Value> {
        self.budget.spend(2 + operands.len())?;
        if let Some(folded) = self.fold_constants(&op, operands, kind)? {
            return Ok(folded);
        }
        if let Some(index) = self.terms.0.get_index_of(&Sought { op: &op, operands, kind }) {
            return Ok(Value(index as u32));
        }
        let term = Term { op, operands: operands.into(), kind };
        let facts = self.derive_facts(&term)?;
        self.budget.spend(3)?;
        Ok(Value(self.terms.0.insert_full(term, facts).0 as u32))
    }

    fn fold_constants(&mut self, op: &Op, operands: &[Value], kind: Kind) -> Result<Option<Value>> {
        let known = |index: usize| operands.get(index).and_then(|&value| self.as_constant(value));
        let Some(a) = known(0) else { return Ok(None) };
        let scalar = match (op, known(1), known(2), kind.machine()) {
            (Op::Unary(unary), ..) => unary.apply(a),
            (Op::Binary(binary) | Op::Chained(binary), Some(b), ..) => binary.apply(a, b),
            (Op::Fma, Some(b), Some(c), _) => fma(a, b, c),
            (Op::Cast, _, _, Some(ty)) => a.cast(ty),
            (Op::Shift(_) | Op::AsOf(_), ..) => a,
            (Op::Checked(check, _), ..) if check.passes(a.as_i64()) => a,
            (Op::Select, ..) => return Ok(Some(operands[if a.is_true() { 1 } else { 2 }])),
            (Op::After, ..) => return Ok(Some(operands[1])),
            (Op::Choose, ..) => return Ok(Some(operands[1 + a.as_i64() as usize])),
            (&Op::Element(Store::Table(table)), ..) => {
                return Ok(Some(self.operand(table, a.as_i64() as usize)));
            }
            _ => return Ok(None),
        };
        self.warn_of_lost_constant(op, a, known(1), scalar);
        self.make(Op::Constant(scalar), &[], kind).map(Some)
    }
}
