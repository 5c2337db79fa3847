//! What expressions evaluate to: pure, hash-consed terms.
//!
//! A value says how to compute something and emits nothing, so it may be shared, passed by name and
//! remembered. It names its axes, and so is free of any grid until it reads a field.
//!
//! Invariant: a value's operands come before it, and an operation on constants is a constant.

mod check;
mod describe;
mod facts;
mod survey;
mod term;
mod variation;
mod warnings;

pub use self::check::Check;
pub use self::facts::{Facts, Flags, Stage};
pub use self::survey::{Reach, Survey, too_far};
pub use self::term::*;
pub use self::variation::Variation;

use std::cell::{Cell, RefCell};
use std::hash::BuildHasher;
use std::ops::Index;
use std::rc::Rc;

use elsa::FrozenVec;
use hashbrown::HashTable;
use rustc_hash::FxBuildHasher;
use stencilc_plan::{Result, Scalar, SourceSpan, Type, fma};

use crate::frontend::symbols::Symbols;
use crate::frontend::{At, setting};
use crate::limits::Budget;

/// It only grows, so terms are made through a shared reference.
pub struct Terms<'a> {
    symbols: &'a Symbols<'a>,
    pub budget: &'a Budget,
    all: FrozenVec<Box<(Term, Facts)>>,
    by_hash: RefCell<HashTable<Value>>,
    /// The innermost expression that is being worked on.
    pub site: Cell<SourceSpan>,
    /// The loop whose variable the latest error needed as a constant.
    pub wanted_loop: Cell<LoopLevel>,
    warnings: RefCell<warnings::Warnings>,
}

layer!(Terms on &symbols: Symbols);

impl Index<Value> for Terms<'_> {
    type Output = Term;

    fn index(&self, value: Value) -> &Term {
        &self.all[value.0 as usize].0
    }
}

impl<'a> Terms<'a> {
    pub fn new(symbols: &'a Symbols<'a>, budget: &'a Budget) -> Self {
        let (all, by_hash, site, warnings) = Default::default();
        Self { symbols, budget, all, by_hash, site, wanted_loop: Cell::new(NO_LOOP), warnings }
    }

    /// Gives this span to the warnings of `check`, and to an error that has none yet.
    pub fn about<T>(&self, span: SourceSpan, check: impl FnOnce() -> Result<T>) -> Result<T> {
        setting(&self.site, span, check).at(span)
    }

    pub fn facts(&self, value: Value) -> Facts {
        self.all[value.0 as usize].1
    }

    pub fn kind(&self, value: Value) -> Kind {
        self[value].kind
    }

    pub fn stage(&self, value: Value) -> Stage {
        self.facts(value).stage
    }

    pub fn has(&self, value: Value, flags: Flags) -> bool {
        self.facts(value).flags.intersects(flags)
    }

    pub fn operand(&self, value: Value, index: usize) -> Value {
        self[value].operands[index]
    }

    pub fn operands(&self, value: Value) -> Rc<[Value]> {
        self[value].operands.clone()
    }

    pub fn length(&self, value: Value) -> Option<usize> {
        match &self[value].op {
            Op::List => Some(self[value].operands.len()),
            Op::Array(_, shape) => Some(shape[0]),
            _ => None,
        }
    }

    pub fn as_constant(&self, value: Value) -> Option<Scalar> {
        if let Op::Constant(scalar) = self[value].op { Some(scalar) } else { None }
    }

    /// The plain number or truth value.
    pub fn constant(&self, scalar: impl Into<Scalar>) -> Result<Value> {
        let scalar = scalar.into();
        let kind = if scalar.ty == Type::Bool { Kind::Truth } else { Kind::Plain(scalar.ty) };
        self.make(Op::Constant(scalar), &[], kind)
    }

    pub fn literal(&self, text: &str) -> Result<Value> {
        self.budget.spend(text.len() / 32)?;
        self.make(Op::Literal(text.into()), &[], Kind::Text)
    }

    pub fn list(&self, items: &[Value]) -> Result<Value> {
        self.make(Op::List, items, Kind::List)
    }

    /// The same operation on what `change` makes of each operand.
    pub fn rebuild(
        &self,
        value: Value,
        mut change: impl FnMut(Value) -> Result<Value>,
    ) -> Result<Value> {
        let Term { op, operands, kind } = self[value].clone();
        let changed: Vec<_> = operands.iter().map(|&a| change(a)).collect::<Result<_>>()?;
        if *changed == *operands { Ok(value) } else { self.make(op, &changed, kind) }
    }

    /// Applies an operation to operands that already have the types it needs.
    pub fn make(&self, op: Op, operands: &[Value], kind: Kind) -> Result<Value> {
        self.budget.spend(2 + operands.len())?;
        if let Some(folded) = self.fold_constants(&op, operands, kind)? {
            return Ok(folded);
        }
        let hash = FxBuildHasher.hash_one((&op, operands, kind));
        let is_it = |&it: &Value| {
            (&self[it].op, &*self[it].operands, self[it].kind) == (&op, operands, kind)
        };
        if let Some(&known) = self.by_hash.borrow().find(hash, is_it) {
            return Ok(known);
        }
        let (value, term) =
            (Value(self.all.len() as u32), Term { op, operands: operands.into(), kind });
        let facts = self.derive_facts(&term)?;
        self.all.push(Box::new((term, facts)));
        self.by_hash
            .borrow_mut()
            .insert_unique(hash, value, |&it| FxBuildHasher.hash_one(&self[it]));
        self.budget.spend(3).map(|()| value)
    }

    fn fold_constants(&self, op: &Op, operands: &[Value], kind: Kind) -> Result<Option<Value>> {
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
