//! Emits the statements that compute a value's scalars.
//!
//! Invariant: what may fail or costs a transfer is computed only where its conditions hold, except
//! that what needs all ranks is hoisted out of any per-rank condition.

use rustc_hash::FxHashSet;
use stencilc_plan::{
    Action, Atom, Binary, Compute, Diagnostic, FieldId, Reducer, Reduction, ReductionId, Result,
    Scalar, Selection, Slot, Unary,
};

use super::{Builder, Nested};
use crate::frontend::terms::{Check, Flags, Kind, Op, Stage, Store, Term, Value};

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Goal {
    /// Leaves no scalar but constants and slots.
    Settle,
    /// Leaves nothing that needs other ranks.
    Hoist,
}

impl<'a> Builder<'a> {
    /// The same value, with each scalar in it a constant or a slot.
    pub fn settle(&mut self, value: Value) -> Result<Value> {
        if self.has(value, Flags::NEEDS_GRID) {
            return Err(self.needs_grid(value));
        }
        self.reach(Goal::Settle, value)
    }

    pub fn hoist(&mut self, value: Value) -> Result<Value> {
        self.reach(Goal::Hoist, value)
    }

    pub fn atom(&mut self, value: Value) -> Result<Atom> {
        let settled = self.settle(value)?;
        match self[settled].op {
            Op::Constant(scalar) => Ok(Atom::Constant(scalar)),
            Op::Slot(held) => Ok(Atom::Slot(held.slot)),
            _ => Err(self.mismatch("a scalar", value)),
        }
    }

    pub fn store(&mut self, slot: Slot, value: Value) -> Result<()> {
        let action = match self.kind(value) {
            Kind::Text => Action::SetText(slot, self.text(value)?),
            _ => Action::Set(slot, Compute::Cast(self.atom(value)?)),
        };
        self.emit(action)
    }

    fn is_done(&self, goal: Goal, value: Value) -> bool {
        match goal {
            Goal::Settle => {
                self.stage(value) == Stage::Constant || matches!(self[value].op, Op::Slot(_))
            }
            Goal::Hoist => !self.has(value, Flags::COLLECTIVE),
        }
    }

    fn reach(&mut self, goal: Goal, value: Value) -> Result<Value> {
        if self.is_done(goal, value) {
            return Ok(value);
        }
        if let Some(&known) = self.computed.get(&(value, goal)) {
            return Ok(known);
        }
        self.budget.spend(2)?;
        let known = if goal == Goal::Settle { self.settle_known(value)? } else { None };
        let result = match (goal, &self[value].op) {
            _ if let Some(known) = known => Ok(known),
            (_, Op::Select) if self.branches(goal, value) => self.branch(goal, value),
            (
                Goal::Hoist,
                Op::Reduce(_) | Op::Over(..) | Op::Probe | Op::Clock(_) | Op::Collective(_),
            ) => self.settle(value),
            (Goal::Hoist, Op::Format(_)) if self.has(self.operand(value, 0), Flags::OUTPUT) => {
                self.settle(value)
            }
            (Goal::Hoist, _) => self.algebra.rebuild(value, |it| self.hoist(it)),
            (Goal::Settle, Op::Reduce(_) | Op::Probe) => self.read_cells(value),
            (Goal::Settle, &Op::Over(reducer, kept)) => {
                self.reduce_along_axes(value, reducer, kept)
            }
            (Goal::Settle, Op::Format(_) | Op::Concat) => {
                let slot = self.new_slot(Kind::Text);
                self.store(slot, value).and_then(|()| self.held(slot, value))
            }
            (Goal::Settle, _) => self
                .algebra
                .rebuild(value, |it| self.settle(it))
                .and_then(|ready| self.compute(ready)),
        }?;
        self.computed.insert((value, goal), result);
        Ok(result)
    }

    /// Whether a `Select` becomes an `If`.
    fn branches(&self, goal: Goal, value: Value) -> bool {
        let condition = self.operand(value, 0);
        self.stage(condition) == Stage::Scalar
            && (goal == Goal::Settle || !self.has(condition, Flags::PER_RANK))
    }

    fn branch(&mut self, goal: Goal, value: Value) -> Result<Value> {
        let (condition, kind) = (self.settle(self.operand(value, 0))?, self.kind(value));
        let mut arms = [self.operand(value, 1), self.operand(value, 2)];
        if let Some(known) = self.as_constant(condition) {
            return self.reach(goal, arms[usize::from(!known.is_true())]);
        }
        if self.has(condition, Flags::PER_RANK) {
            arms = [self.hoist(arms[0])?, self.hoist(arms[1])?];
        }
        // Computing beforehand what the arms share keeps a chain of conditions from doubling.
        let known = [self.with_constants(arms[0])?, self.with_constants(arms[1])?];
        let is_guarded = known.iter().any(|&arm| self.has(arm, Flags::GUARDED));
        for shared in if is_guarded { self.needed_by_both(goal, arms)? } else { arms.to_vec() } {
            self.reach(goal, shared)?;
        }
        let is_scalar = goal == Goal::Settle && self.stage(value) == Stage::Scalar;
        let slot = is_scalar.then(|| self.new_slot(kind));
        let mut arm = |arm| {
            self.nested(|this| {
                let arm = this.reach(goal, arm)?;
                slot.map_or(Ok(()), |slot| this.store(slot, arm)).map(|()| arm)
            })
        };
        let ((then, a), (otherwise, b)) = (arm(arms[0])?, arm(arms[1])?);
        if !then.is_empty() || !otherwise.is_empty() {
            let condition = self.atom(condition)?;
            self.emit(Action::If { condition, then, otherwise })?;
        }
        let chosen = self.make(Op::Select, &[condition, a, b], kind)?;
        match slot {
            Some(slot) => self.held(slot, value),
            None if goal == Goal::Settle && self.stage(chosen) == Stage::Scalar => {
                self.settle(chosen)
            }
            None => Ok(chosen),
        }
    }

    /// What is yet to be computed, and would be whichever arm is taken.
    fn needed_by_both(&mut self, goal: Goal, arms: [Value; 2]) -> Result<Vec<Value>> {
        let mut needed = [FxHashSet::default(), FxHashSet::default()];
        for (arm, needed) in arms.into_iter().zip(&mut needed) {
            let mut pending = vec![arm];
            while let Some(value) = pending.pop() {
                let is_open =
                    !self.is_done(goal, value) && !self.computed.contains_key(&(value, goal));
                if is_open && self.kind(value) != Kind::Selection && needed.insert(value) {
                    let is_lazy = self[value].op == Op::Select && self.branches(goal, value);
                    pending.extend(self[value].operands.iter().take(if is_lazy {
                        1
                    } else {
                        usize::MAX
                    }));
                }
            }
            self.budget.spend(needed.len())?;
        }
        let both = needed[0].intersection(&needed[1]).copied();
        let mut both: Vec<_> = both.filter(|&value| self.kind(value) != Kind::List).collect();
        both.sort();
        Ok(both)
    }

    /// Computes an operation whose operands are settled.
    fn compute(&mut self, value: Value) -> Result<Value> {
        let Term { op, operands, kind } = self[value].clone();
        if self.stage(value) != Stage::Scalar
            || matches!(op, Op::Slot(_) | Op::List | Op::Array(..))
        {
            return Ok(value);
        }
        match (&op, operands.first().map(|&first| self[first].op.clone())) {
            (Op::After | Op::Uncast | Op::Shift(_) | Op::AsOf(_) | Op::Beforehand, _) => {
                return Ok(operands[operands.len() - 1]);
            }
            (Op::Select, _) => return self.settle(value),
            (Op::Cast, Some(held)) if kind.machine() == self.kind(operands[0]).machine() => {
                return self.make(held, &[], kind);
            }
            (&Op::Finite(field, span), _) => {
                return self.at_span(span, |this| this.demand_finite(operands[0], field));
            }
            (&Op::Checked(check, span), _) => {
                return self.at_span(span, |this| this.enforce(check, operands[0]));
            }
            _ => {}
        }
        let atoms: Vec<_> =
            operands.iter().map(|&operand| self.atom(operand)).collect::<Result<_>>()?;
        let compute = match op {
            Op::Rank => Compute::Rank,
            Op::Clock(_) => Compute::Clock,
            Op::Cast => Compute::Cast(atoms[0]),
            Op::Unary(op) => Compute::Unary(op, atoms[0]),
            Op::Binary(op) | Op::Chained(op) => Compute::Binary(op, atoms[0], atoms[1]),
            Op::Fma => Compute::Fma(atoms[0], atoms[1], atoms[2]),
            Op::Element(store) => Compute::Element(self.array_of(store), atoms[0]),
            Op::Choose => Compute::Choose(atoms[1..].to_vec(), atoms[0]),
            Op::Fold(op, store, count) => return self.fold_in_loop(value, op, store, count),
            Op::Collective(collective) => return self.combine_scalar(value, collective),
            _ => return Err(self.mismatch("a scalar", value)),
        };
        let slot = self.new_slot(kind);
        self.emit(Action::Set(slot, compute))?;
        self.held(slot, value)
    }

    fn enforce(&mut self, check: Check, value: Value) -> Result<Value> {
        let compare =
            |op, bound: i64| self.constant(bound).and_then(|bound| self.binary(op, value, bound));
        let passes = match check {
            Check::Divisor => compare(Binary::NotEqual, 0)?,
            Check::Exponent => compare(Binary::GreaterEqual, 0)?,
            Check::Index(count) | Check::Root(count) | Check::Place(.., count) => {
                let (low, high) =
                    (compare(Binary::GreaterEqual, 0)?, compare(Binary::Less, count)?);
                self.connect(Binary::And, low, high)?
            }
        };
        let (before, after, help) = check.complaint(self);
        let message = self.sentence(&before, value, &after)?;
        self.guard(passes, message, &help)?;
        if self.stage(value) > Stage::Constant {
            return Ok(value);
        }
        // The run stops above; what follows is folded with a constant that does no harm.
        let harmless = self.constant(i64::from(check == Check::Divisor))?;
        self.cast(harmless, self.kind(value))
    }

    /// Refuses the program if a condition is known not to hold, and guards the run if it may not.
    pub fn require(
        &mut self,
        condition: Value,
        help: &str,
        message: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<()> {
        let known = self.as_constant(condition).map(Scalar::is_true);
        if known == Some(true) {
            return Ok(());
        }
        let message = message(self)?;
        match (known, &self[message].op) {
            (Some(_), Op::Literal(message)) => Err(Diagnostic::error(&**message).help(help)),
            _ => self.guard(condition, message, help),
        }
    }

    fn guard(&mut self, condition: Value, message: Value, help: &str) -> Result<()> {
        let (condition, message) = (self.atom(condition)?, self.text(message)?);
        self.emit(Action::Require { condition, message, help: Some(help.into()) })
    }

    fn read_cells(&mut self, value: Value) -> Result<Value> {
        let (cells, target) = (self.operand(value, 0), self.new_slot(self.kind(value)));
        let action = if let Op::Reduce(reducer) = self[value].op {
            let (reduction, selection) = self.reduction(cells, reducer)?;
            Action::Reduce { target, reduction, selection }
        } else {
            let (view, selection) = self.view(cells)?;
            Action::Probe { targets: vec![target], view, selection }
        };
        self.at_span(self.span_of_cells(cells), |this| this.emit(action))?;
        self.held(target, value)
    }

    pub fn reduction(
        &mut self,
        cells: Value,
        reducer: Reducer,
    ) -> Result<(ReductionId, Selection)> {
        let (term, space, selection) = self.settle_cells(cells)?;
        let term = self.lower(term, space.grid)?;
        self.limit_instances([term])?;
        self.ir.reductions.push(term);
        self.ir.program.reductions.push(Reduction::new(space, reducer));
        Ok((ReductionId(self.ir.reductions.len() - 1), selection))
    }

    fn demand_finite(&mut self, place: Value, field: Option<FieldId>) -> Result<Value> {
        let of = field.map(|field| format!(" in `{}`", self.field_name(field))).unwrap_or_default();
        let is_finite = self.on_reals(Op::Unary(Unary::IsFinite), &[place])?;
        let message = self.sentence(&format!("the place{of} is "), place, "")?;
        self.guard(is_finite, message, "the place after `~` must be finite").map(|()| place)
    }

    fn fold_in_loop(
        &mut self,
        value: Value,
        op: Binary,
        store: Store,
        count: usize,
    ) -> Result<Value> {
        let (start, total) = (self.operand(value, 0), self.new_slot(self.kind(value)));
        let (first, so_far) = (self.array(store, &[], start)?, self.held(total, value)?);
        self.store(total, first)?;
        self.count(1, count, |this, index| {
            let index = this.advance(start, index)?;
            let element = this.array(store, &[], index)?;
            let element = this.cast(element, this.kind(value))?;
            let next = this.binary(op, so_far, element)?;
            this.store(total, next)
        })?;
        Ok(so_far)
    }

    /// Sets a slot to a scalar that is known, or is picked by a known condition. One statement with
    /// no `If` around it is no obstacle to fusion.
    pub fn settle_known(&mut self, value: Value) -> Result<Option<Value>> {
        let is_scalar = self.stage(value) == Stage::Scalar && self.kind(value).machine().is_some();
        if !is_scalar || !self.has(value, Flags::KNOWN) {
            return Ok(None);
        }
        let mut known = self.algebra.about(self.statement, || self.known_constant(value))?;
        if known.is_none() && self[value].op == Op::Select {
            let condition = self.known_constant(self.operand(value, 0))?;
            let holds = condition.and_then(|it| self.as_constant(it)).map(|it| it.is_true());
            known = holds.map(|holds| self.operand(value, if holds { 1 } else { 2 }));
        }
        let Some(known) = known else { return Ok(None) };
        let slot = self.new_slot(self.kind(value));
        self.store(slot, known)?;
        self.held(slot, value).map(Some)
    }
}
