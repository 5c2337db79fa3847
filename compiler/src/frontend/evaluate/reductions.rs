//! `sum`, `min`, `max`, `any` and `all`: of a list, of all cells, and along axes.

use itertools::Itertools;
use stencilc_grammar::syntax::{Call, Expr};
use stencilc_plan::{Binary, Diagnostic, Result, SourceSpan, Space};

use super::Evaluator;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Kind, Op, Place, Stage, Value};

/// What stands after `over =`, if the call is such as `sum(e, over = z)`.
pub fn over(call: &Call) -> Option<&Expr> {
    let [first, second] = &call.arguments[..] else { return None };
    (first.name.is_none() && second.name.as_ref()?.text == "over").then_some(&second.value)
}

impl<'a> Evaluator<'a> {
    pub fn call_fold(&mut self, call: &'a Call, op: Binary, span: SourceSpan) -> Result<Value> {
        if let Some(axes) = over(call) {
            let axes = self.eval_as(axes, |this, axes| this.demand_axes(axes))?;
            let argument =
                self.algebra.with_plain(false, || self.eval(&call.arguments[0].value))?;
            return self.reduce_along(op, argument, &axes, span);
        }
        let expr = &self.positional(call, 1).map_err(|error| match call.arguments.len() {
            2 => {
                error.help(format!("reduce along an axis with `{}(e, over = z)`", call.callee.text))
            }
            _ => error,
        })?[0]
            .value;
        let mut argument = self.eval_in(expr, Place::InSum)?;
        if self.length(argument) == Some(1) && self.stage(argument) == Stage::Cell {
            // A lone item is the result, whose terms must not join a sum outside.
            argument = self.eval(expr)?;
        }
        let (term, region) = match self.kind(argument) {
            Kind::List => return self.fold(op, self.per_cell(argument)?),
            _ if self[argument].op == Op::Probe => return self.reduce_one_cell(op, argument),
            Kind::Selection => (self.operand(argument, 0), Some(self.operand(argument, 1))),
            _ if self.stage(argument) == Stage::Cell => (argument, None),
            // A single cell that is cast to its own type is still a cell.
            _ if self.context.get().is_plain => {
                return self.algebra.with_plain(false, || self.call_fold(call, op, span));
            }
            _ => return Err(self.mismatch("a list or a per-cell value", argument)),
        };
        let (reducer, term) = self.reducer(op, self.demand_one(term)?)?;
        let space = self.space_of(term, region)?;
        let cells = self.cells_on(space, term, region, span)?;
        self.make(Op::Reduce(reducer), &[cells], self.kind(term))
    }

    fn reduce_one_cell(&self, op: Binary, probe: Value) -> Result<Value> {
        let cells = self.operand(probe, 0);
        let (reducer, term) = self.reducer(op, self.operand(cells, 0))?;
        let operands = [&[term], &self[cells].operands[1..]].concat();
        let cells = self.make(self[cells].op.clone(), &operands, Kind::Selection)?;
        self.make(Op::Reduce(reducer), &[cells], self.kind(term))
    }

    fn reduce_along(
        &mut self,
        op: Binary,
        argument: Value,
        axes: &[AxisName],
        span: SourceSpan,
    ) -> Result<Value> {
        if self[argument].op == Op::Probe
            && let Op::Cells(cells) = self[self.operand(argument, 0)].op
            && axes.iter().all(|axis| self.names_in(cells.space).contains(axis))
        {
            return self.reduce_one_cell(op, argument);
        }
        let (term, region) = match self[argument].op {
            Op::Selected => {
                let (term, region) = (self.operand(argument, 0), self.operand(argument, 1));
                self.fix_axes(term, region, |axis| !axes.contains(&axis))?
            }
            _ => (argument, None),
        };
        if let Some(Op::Region { axes: selected, own }) = region.map(|region| &self[region].op) {
            let stray =
                selected.iter().find(|it| !axes.contains(&it.0)).map(|it| self.axis_name(it.0));
            if let Some(name) = stray.or(own.then_some("own")) {
                return Err(Diagnostic::error(format!(
                    "a reduction along axes selects only along those, and not by `{name}`"
                ))
                .help("select from its result instead, as in `sum(u, over = z)[x in 0..4]`"));
            }
        }
        let (reducer, term) = self.reducer(op, self.demand_one(term)?)?;
        let variation = self.variation(term)?;
        let told = self.told_grid(&variation, axes)?;
        let grid = told.map_or_else(|| self.only_grid(&variation, axes), Ok)?;
        let bound = self.bind(term, grid)?;
        let reduced = self.mask_of(grid, axes)?;
        let mask = self.varying(bound, grid)? | reduced;
        let cells = self.cells_on(Space { grid, mask }, term, region, span)?;
        let op = match mask & !reduced {
            0 => Op::Reduce(reducer),
            mask => Op::Over(reducer, Space { grid, mask }),
        };
        self.make(op, &[cells], self.kind(term))
    }

    fn demand_one(&self, term: Value) -> Result<Value> {
        if self.kind(term) != Kind::List {
            return Ok(term);
        }
        Err(Diagnostic::error("a reduction takes one value per cell, but this is a list")
            .help("fold the list first, as in `sum(sum(f)[inner])`"))
    }

    fn demand_axes(&self, value: Value) -> Result<Vec<AxisName>> {
        let items = self.items(value)?.unwrap_or_else(|| vec![value]);
        let axes: Vec<_> = items.into_iter().map(|item| self.demand_axis(item)).try_collect()?;
        match axes.iter().duplicates().next() {
            Some(&twice) => Err(Diagnostic::error(format!(
                "the axis `{}` is listed twice",
                self.axis_name(twice)
            ))),
            None if axes.is_empty() => Err(Diagnostic::error("`over` needs at least one axis")),
            None => Ok(axes),
        }
    }
}
