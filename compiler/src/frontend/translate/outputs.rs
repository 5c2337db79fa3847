//! Statements that show or store something: `print`, `assert`, `save`, `append` and
//! `checkpoint`. The rules of a file format are applied here if the path's ending is a constant.

use itertools::Itertools;
use stencilc_grammar::syntax::{Argument, BinaryOperator, Expr, ExprKind, UnaryOperator};
use stencilc_plan::{Action, Binary, Diagnostic, FieldId, Item, Labelled, Result, Space};

use super::Translator;
use crate::frontend::At;
use crate::frontend::build::Nested;
use crate::frontend::terms::{Flags, Kind, Op, Stage, Value};
use crate::wording::counted;

impl<'a> Translator<'a> {
    pub fn eval_text(&mut self, expr: &'a Expr) -> Result<Value> {
        self.evaluate(expr, |this, value| match this.kind(value) {
            Kind::Text => Ok(value),
            _ => Err(this
                .mismatch("a string", value)
                .help("put values in braces inside a string: \"t = {t}\"")),
        })
    }

    pub fn check_print(&mut self, each: bool, message: &'a Expr) -> Result<()> {
        let value = self.eval_text(message)?;
        self.sees_ranks |= each;
        if !each {
            self.demand_uniform("what a plain `print` shows", value)
                .map_err(|error| error.help("show every rank's value with `print each`"))
                .at(self.locate(message.span))?;
        }
        let text = self.text(value)?;
        self.emit(Action::Print { text, each })
    }

    pub fn check_assert(&mut self, condition: &'a Expr, message: Option<&'a Expr>) -> Result<()> {
        let value = self.evaluate(condition, |this, value| {
            this.demand_scalar("what is asserted", this.demand_truth(value)?)
        })?;
        let (per_rank, holds) = (self.has(value, Flags::PER_RANK), self.atom(value)?);
        let (prepare, message) = self.algebra.perhaps(|| {
            self.nested(|this| {
                let detail = match message {
                    Some(message) => {
                        this.eval_text(message).and_then(|it| this.sentence(": ", it, ""))?
                    }
                    None => this.algebra.owing(|| this.operands_shown(condition))?.0,
                };
                let message = this.sentence("assertion failed", detail, "")?;
                this.text(message)
            })
        })?;
        self.emit(Action::Assert { condition: holds, per_rank, prepare, message })
    }

    /// The values of the operands that a condition has compared, each as ``; `a` is 1``.
    fn operands_shown(&mut self, condition: &'a Expr) -> Result<Value> {
        let (first, rest) = match &condition.kind {
            ExprKind::Unary { operator: UnaryOperator::Not, operand } => {
                return self.operands_shown(operand);
            }
            ExprKind::Call(call) if call.callee.text == "isfinite" && call.arguments.len() == 1 => {
                return self.operand_shown(&call.arguments[0].value);
            }
            ExprKind::Binary { first, rest } => (first, rest),
            _ => return self.literal(""),
        };
        let operator = rest[0].operator;
        if !matches!(operator, BinaryOperator::And | BinaryOperator::Or) {
            let shown = [self.operand_shown(first)?, self.operand_shown(&rest[0].operand)?];
            return self.concat(&shown);
        }
        let (mut shown, mut so_far) = (vec![self.operands_shown(first)?], self.eval(first)?);
        for operation in rest {
            let op = if operator == BinaryOperator::And { Binary::And } else { Binary::Or };
            shown.push(self.algebra.either(so_far, |holds| {
                match holds == (op == Binary::And) {
                    true => self.operands_shown(&operation.operand),
                    false => self.literal(""),
                }
            })?);
            so_far = self.algebra.logical(op, so_far, || self.eval(&operation.operand))?;
        }
        self.concat(&shown)
    }

    fn operand_shown(&mut self, operand: &'a Expr) -> Result<Value> {
        const LONGEST: usize = 60;
        let value = self.eval(operand)?;
        let is_literal = matches!(
            operand.kind,
            ExprKind::Integer(_) | ExprKind::Real(_) | ExprKind::Truth(_) | ExprKind::String(_)
        );
        if is_literal || self.stage(value) == Stage::Cell || self.kind(value) == Kind::List {
            return self.literal("");
        }
        let source = self.source_text(operand.span).split_whitespace().join(" ");
        let clipped: String = source.chars().take(LONGEST).collect();
        let dots = if clipped.len() < source.len() { "..." } else { "" };
        let span = self.locate(operand.span);
        let value = self.showable(value, span)?;
        self.sentence(&format!("; `{clipped}{dots}` is "), value, "")
    }

    pub fn check_checkpoint(&mut self, path: &'a Expr) -> Result<()> {
        let ((path, _), place) = (self.path(path)?, self.key("checkpoint", self.statement)?);
        self.budget.spend(self.live.iter().map(|(key, _)| 4 + key.len() / 8).sum())?;
        let live = self.live.clone();
        self.emit(Action::Checkpoint { path, place, live })
    }

    pub fn check_save(
        &mut self,
        outputs: &'a [Argument],
        path: &'a Expr,
        appends: bool,
    ) -> Result<()> {
        let (text, ending) = if appends { self.path(path)? } else { self.series_path(path)? };
        let (known, refusal) = match appends {
            true => (
                &["npy", "csv"][..],
                ("append to", "end the name in .npy, .csv, .nc, .h5 or .zarr"),
            ),
            false => (
                &["npy", "vti", "png"][..],
                (
                    "save",
                    "end the name in .npy, .vti, .png, .nc, .h5 or .zarr; `append` writes .csv",
                ),
            ),
        };
        let is_dataset =
            ending.as_deref().is_some_and(|ending| ["nc", "h5", "zarr"].contains(&ending));
        if !is_dataset && ending.as_deref().is_some_and(|ending| !known.contains(&ending)) {
            return Err(self
                .error(path.span, format!("cannot tell how to {} this file", refusal.0))
                .help(refusal.1));
        }
        let ending = ending.unwrap_or_default();
        if let ("npy" | "png", Some(second)) = (ending.as_str(), outputs.get(1)) {
            return Err(self
                .error(
                    second.span,
                    format!("a .{ending} file takes one item, not {}", outputs.len()),
                )
                .help("give each item a file of its own"));
        }
        // An axis's coordinates take the grid of the items that lie along it, and so come last.
        let names_axis = |output: &Argument| {
            let axes = self.grid_ids().flat_map(|grid| self.axes_of(grid).to_vec());
            let mut axes = axes.map(|axis| self.axis_name(axis));
            is_dataset
                && output.name.as_ref().is_some_and(|name| axes.contains(&name.text.as_str()))
        };
        self.budget.spend(outputs.len() * self.grid_symbols.len() / 8)?;
        let (coordinates, others): (Vec<_>, Vec<_>) = outputs.iter().partition(|it| names_axis(it));
        let mut items: Vec<Labelled> = Vec::new();
        for (output, is_axis) in
            others.iter().map(|it| (it, false)).chain(coordinates.iter().map(|it| (it, true)))
        {
            let item = self.labelled(output, &ending, is_axis.then_some(&items))?;
            self.budget.spend(items.len() / 8)?;
            if (ending == "vti" || is_dataset)
                && items.iter().any(|earlier| earlier.label == item.label)
            {
                return Err(self
                    .error(output.span, format!("two items are called `{}`", item.label))
                    .help("label them, as in `speed = e`"));
            }
            items.push(item);
        }
        self.emit(if appends {
            Action::Append { items, path: text }
        } else {
            Action::Save { items, path: text }
        })
    }

    /// If it is labelled with an axis, it comes with the file's other items.
    fn labelled(
        &mut self,
        output: &'a Argument,
        ending: &str,
        others: Option<&[Labelled]>,
    ) -> Result<Labelled> {
        let mut label =
            output.name.as_ref().map_or(self.source_text(output.value.span), |name| &name.text);
        let span = self.locate(output.value.span);
        self.evaluate(&output.value, |this, value| {
            let is_level = |field: &FieldId| this.field_symbols[field.0].site.level.is_some();
            if let (None, ExprKind::Index { .. }, Some(field)) =
                (&output.name, &output.value.kind, this.as_field(value).filter(is_level))
            {
                label = this.field_name(field);
            }
            let is_selected = this[value].op == Op::Selected;
            let whole = if is_selected { this.operand(value, 0) } else { value };
            let field = if let Op::Read(field, _) = this[whole].op {
                Some(field)
            } else {
                this.as_field(whole)
            };
            let is_formula = !is_selected
                && this.stage(value) == Stage::Cell
                && this.kind(value).is_number()
                && !this.has(value, Flags::READS);
            let line =
                others.filter(|_| is_formula).and_then(|others| this.line_along(label, others));
            let value = match line {
                Some(line) if this.survey(&[value], line.grid)?.varies & !line.mask == 0 => {
                    this.cells_on(line, value, None, span)?
                }
                _ => this.showable(value, span)?,
            };
            this.check_item(value, ending)?;
            Ok(Labelled { label: label.into(), item: this.item(value)?, field })
        })
    }

    /// The axis of this name, on the grid of the first item that has it.
    fn line_along(&self, name: &str, items: &[Labelled]) -> Option<Space> {
        items.iter().find_map(|it| {
            let Item::Cells { view, .. } = it.item else { return None };
            let space = self.ir.program.views[view.0].space;
            let axis = space.axes().find(|&axis| self.name_at(space.grid, axis) == name)?;
            Some(Space { mask: 1 << axis, ..space })
        })
    }

    fn check_item(&mut self, value: Value, ending: &str) -> Result<()> {
        let refuse = |message: String, help: &str| Err(Diagnostic::error(message).help(help));
        let (axes, components) = match self[value].op {
            Op::Cells(cells) if cells.own => {
                return refuse(
                    "a file is the same for all ranks, so it cannot hold `own`".into(),
                    "save the whole field",
                );
            }
            Op::Cells(cells) => {
                let leaves = self.flatten(self.operand(value, 0))?.map_or(1, |it| it.1.len());
                ((!cells.fixed).count_ones() as usize, leaves)
            }
            _ if self.kind(value) == Kind::Text && matches!(ending, "" | "csv") => return Ok(()),
            _ => match self.as_array(value) {
                Some((_, shape, _)) => (shape.len(), 1),
                None => match self.flatten(value)? {
                    Some((shape, leaves))
                        if leaves.iter().all(|&it| self.kind(it).machine().is_some()) =>
                    {
                        (shape.len(), 1)
                    }
                    _ if matches!(ending, "" | "csv") && !self.has(value, Flags::OUTPUT) => {
                        return Ok(());
                    }
                    _ => {
                        let message = format!(
                            "a file's item is an array of numbers, but this is {}",
                            self.describe(value)
                        );
                        return refuse(
                            message,
                            "save selections as separate items, and append strings to a .csv file",
                        );
                    }
                },
            },
        };
        let has = format!("but this has {}", counted(axes, "axis", "axes"));
        match ending {
            "png" if axes != 2 => refuse(
                format!("a .png file shows 2 axes, {has}"),
                "select a plane, as in `u[z = 0]`",
            ),
            "png" if components != 1 => refuse(
                format!("a .png file shows one number per cell, not {components}"),
                "pick a component, as in `f[0]`",
            ),
            "vti" if axes > 3 => refuse(
                format!("a .vti file holds at most 3 axes, {has}"),
                "fix axes, as in `u[t = 0]`, or save to .npy",
            ),
            _ => Ok(()),
        }
    }
}
