//! What a place asks of a value.

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Result, Scalar};

use super::Algebra;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Flags, INTEGER, Kind, Op, Stage, Value};

impl<'a> Algebra<'a> {
    pub fn demand_number(&self, value: Value) -> Result<Value> {
        if self.kind(value).is_number() { Ok(value) } else { Err(self.mismatch("a number", value)) }
    }

    pub fn demand_truth(&self, value: Value) -> Result<Value> {
        match self.kind(value) {
            Kind::Truth => Ok(value),
            _ => Err(self.mismatch("a truth value", value)),
        }
    }

    /// The value as a plain integer.
    pub fn demand_integer(&self, what: &str, value: Value) -> Result<Value> {
        if !self.kind(value).is_integer() {
            return Err(self.mismatch(&format!("an integer as {what}"), value));
        }
        self.cast(value, INTEGER)
    }

    pub fn demand_constant_integer(&self, what: &str, value: Value) -> Result<i64> {
        let value = self.demand_integer(what, value)?;
        self.as_constant(value).map(Scalar::as_i64).ok_or_else(|| self.not_constant(what, value))
    }

    pub fn demand_constant_number(&self, what: &str, value: Value) -> Result<Scalar> {
        self.demand_number(value)?;
        self.as_constant(value).ok_or_else(|| self.not_constant(what, value))
    }

    pub fn demand_scalar(&self, what: &str, value: Value) -> Result<Value> {
        if self.stage(value) < Stage::Cell {
            return Ok(value);
        }
        let found = self.describe(value);
        let help = match self.kind(value) {
            Kind::Truth => "reduce it with `any(...)` or `all(...)`",
            _ => {
                "reduce it, as in `max(u)`, or fix every axis, as in `u[x = 0, y = 0]` or `u[x ~ 0.5, y ~ 2.5]`"
            }
        };
        Err(Diagnostic::error(format!("{what} must be a scalar, but this is {found}")).help(help))
    }

    /// A scalar that is the same on all ranks.
    pub fn demand_uniform(&self, what: &str, value: Value) -> Result<Value> {
        self.demand_scalar(what, value)?;
        if !self.has(value, Flags::PER_RANK) {
            return Ok(value);
        }
        let cause = self.per_rank_cause(value);
        Err(Diagnostic::error(format!(
            "{what} must be the same on all ranks, but this depends on {cause}"
        ))
        .help("make it so with `allreduce(a, max)` or `broadcast(a)`"))
    }

    pub fn as_axis(&self, value: Value) -> Option<AxisName> {
        match self[value].op {
            Op::Coordinate(axis) | Op::Wall(axis, _) => Some(axis),
            _ => None,
        }
    }

    pub fn demand_axis(&self, value: Value) -> Result<AxisName> {
        self.as_axis(value).ok_or_else(|| {
            self.blame_loops(value);
            self.mismatch("an axis", value)
        })
    }

    /// An operand of `and` or `or`.
    pub fn demand_joinable(&self, value: Value) -> Result<Value> {
        self.demand_truth(value).map_err(|error| match self.kind(value).is_integer() {
            true => error.help(
                "compare it, as in `a != 0`; `and` and `or` do not work on bits, but `a // 4 % 2 == 1` tests one",
            ),
            false => error,
        })
    }

    pub fn demand_cell(&self, value: Value) -> Result<Value> {
        let is_whole = self.as_constant(value).is_some_and(|it| it.as_f64().fract() == 0.0);
        let is_between = self.kind(value).is_real() && !is_whole;
        let what = if self.stage(value) == Stage::Cell { "a place" } else { "a selection" };
        self.demand_integer(what, value).map_err(|error| match is_between {
            true => error.help(
                "a real may lie between two cells: `//` drops the fraction and gives the lower one, and `~` interpolates, as in `u[x ~ 2.5]`",
            ),
            false => error,
        })
    }

    pub fn demand_directions(&self, list: Value) -> Result<Vec<Vec<i64>>> {
        let mut directions = Vec::new();
        for direction in self.demand_items(list)? {
            let entries = self
                .items(direction)?
                .ok_or_else(|| self.mismatch("a direction such as `[1, 0]`", direction))?;
            let entries = entries
                .into_iter()
                .map(|it| self.demand_constant_integer("a direction's entry", it));
            let entries = entries.collect::<Result<Vec<_>>>()?;
            if entries.iter().any(|entry| !(-1..=1).contains(entry)) {
                return Err(Diagnostic::error(format!(
                    "the direction {entries:?} points at no neighbour"
                ))
                .help("its entries are -1, 0 or 1; `manual_halo` says how many layers go"));
            }
            directions.push(entries);
        }
        match directions.iter().duplicates().next() {
            Some(twice) => {
                Err(Diagnostic::error(format!("the direction {twice:?} is listed twice")))
            }
            None => Ok(directions),
        }
    }
}
