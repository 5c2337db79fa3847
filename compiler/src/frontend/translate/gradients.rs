//! `gradient(call(), dc = c)`. A later pass writes the way back.

use itertools::Itertools;
use stencilc_grammar::syntax::{Argument, Call, ExprKind};
use stencilc_plan::{Action, Diagnostic, Pair, Quantity, Result, Tape};

use super::Translator;
use crate::frontend::At;
use crate::frontend::terms::{Op, Value};

const USAGE: &str = "write `let j = gradient(misfit(), dc = c)`";

impl<'a> Translator<'a> {
    /// Unless the program has something of that name.
    pub fn is_gradient(&self, call: &Call) -> bool {
        let name = call.callee.text.as_str();
        name == "gradient" && self.local(name).is_none() && self.global(name).is_none()
    }

    pub fn check_gradient(&mut self, call: &'a Call) -> Result<Value> {
        self.refuse_generator(call)?;
        let [Argument { name: None, value: called, .. }, given @ ..] = &call.arguments[..] else {
            return Err(Diagnostic::error("`gradient` takes the call of a proc first").help(USAGE));
        };
        let mut pairs = Vec::new();
        for Argument { name, value, span } in given {
            let name = name.as_ref().ok_or_else(|| {
                self.error(*span, "this needs a name for its derivative").help(USAGE)
            })?;
            let left = self.paying(|this| this.eval_name(name))?;
            let right = self.paying(|this| this.eval(value))?;
            self.pair(left, right, &mut pairs).at(self.locate(*span))?;
        }
        if pairs.is_empty() {
            return Err(
                Diagnostic::error("`gradient` needs something to differentiate by").help(USAGE)
            );
        }
        self.differentiated(pairs, |this| {
            let is_own = matches!(&called.kind, ExprKind::Call(inner) if this.is_gradient(inner));
            let result = if is_own { None } else { this.result_of(called)? };
            result.ok_or_else(|| this.error(called.span, "this is no call of a proc").help(USAGE))
        })
    }

    /// Makes a call, and gives its result.
    pub fn differentiated(
        &mut self,
        pairs: Vec<Pair>,
        call: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        // A scalar from before the call would hide what it is made of.
        self.computed.clear();
        self.emit(Action::Tape(Tape::Begin { fields: Vec::new(), slots: Vec::new() }))?;
        let value = call(self)?;
        let (&Op::Slot(held), true) = (&self[value].op, self.kind(value).is_real()) else {
            return Err(Diagnostic::error(format!(
                "a gradient is that of one real, but the proc returns {}",
                self.describe(value)
            )));
        };
        self.emit(Action::Tape(Tape::Wanted { result: held.slot, pairs }))?;
        self.computed.clear();
        Ok(value)
    }

    /// Lists of fields, as those of levels, pair item by item.
    fn pair(&mut self, left: Value, right: Value, pairs: &mut Vec<Pair>) -> Result<()> {
        let is_list = |it: Value| self[it].op == Op::List && self.as_field(it).is_none();
        if is_list(left) && is_list(right) && self.length(left) == self.length(right) {
            let (lefts, rights) = (self.operands(left), self.operands(right));
            return lefts
                .iter()
                .zip(rights.iter())
                .try_for_each(|(&left, &right)| self.pair(left, right, pairs));
        }
        let (left, by) = (self.quantity(left)?, self.quantity(right)?);
        let form = |it| {
            if let Quantity::Field(field) = it {
                Some((self.fields[field.0].space, self.fields[field.0].components))
            } else {
                None
            }
        };
        if form(left) != form(by) {
            return Err(Diagnostic::error(
                "these are neither two fields of one grid, axes and components, nor two variables",
            ));
        } else if pairs.iter().map(|it| it.left).contains(&Some(left)) {
            return Err(Diagnostic::error("this gets two derivatives")
                .help("give each a field or a variable of its own"));
        }
        self.budget.spend(1 + pairs.len() / 8)?;
        pairs.push(Pair { left: Some(left), by });
        Ok(())
    }

    fn quantity(&self, value: Value) -> Result<Quantity> {
        let quantity = match (self.as_field(value), &self[value].op) {
            (Some(field), _) => Some(Quantity::Field(field)),
            (_, Op::Slot(held)) => Some(Quantity::Variable(held.slot)),
            _ => None,
        };
        quantity.filter(|&it| self.has_derivative(it)).ok_or_else(|| {
            self.mismatch(
                "a whole real field without a manual halo, or a real variable of the program",
                value,
            )
        })
    }

    pub fn has_derivative(&self, quantity: Quantity) -> bool {
        let program = &self.ir.program;
        match quantity {
            Quantity::Field(field) => {
                self.fields[field.0].element.is_real() && self.fields[field.0].manual_halo.is_none()
            }
            Quantity::Variable(slot) => {
                program.variables.iter().any(|it| it.slot == slot)
                    && program.slots[slot.0].is_some_and(|it| it.is_real())
            }
        }
    }
}
