//! Statements that show or store something: `print`, `assert`, `save`, `append`, `load` and
//! `checkpoint`. The rules of a file format are applied here if the path's ending is a constant.

use itertools::Itertools;
use stencilc_grammar::syntax::{Argument, BinaryOperator, Expr, ExprKind, Name, UnaryOperator};
use stencilc_plan::{
    Action, Array, Atom, Binary, Compute, Diagnostic, Item, Labelled, LoadTarget, Piece, Result,
    Selection, Slot, Text, Type, View, ViewId,
};

use crate::frontend::Checker;
use crate::frontend::demands::{At, counted};
use crate::frontend::value::{Kind, Op, Stage, Term, Value, flag};

impl<'a> Checker<'a> {
    /// A value between two literals.
    pub fn sentence(&mut self, before: &str, value: Value, after: &str) -> Result<Value> {
        let value = if self.kind(value) == Kind::Text { value } else { self.format(value, "")? };
        let pieces = [self.literal(before)?, value, self.literal(after)?];
        self.concat(&pieces)
    }

    pub(super) fn text(&mut self, value: Value) -> Result<Text> {
        let Term { op, operands, .. } = self[value].clone();
        self.budget.spend(8)?;
        Ok(match op {
            Op::Literal(text) if text.is_empty() => Vec::new(),
            Op::Literal(text) => vec![Piece::Literal(text.to_string())],
            Op::Concat => {
                operands.iter().map(|&piece| self.text(piece)).flatten_ok().try_collect()?
            }
            Op::Format(spec) => {
                vec![Piece::Value { item: self.item(operands[0])?, spec: spec.to_string() }]
            }
            Op::Slot(held) => {
                vec![Piece::Value { item: Item::TextSlot(held.slot), spec: String::new() }]
            }
            _ => self.settle(value).and_then(|settled| self.text(settled))?,
        })
    }

    fn item(&mut self, value: Value) -> Result<Item> {
        let Term { op, operands, kind } = self[value].clone();
        self.budget.spend(2)?;
        Ok(match op {
            Op::List => Item::List(operands.iter().map(|&item| self.item(item)).try_collect()?),
            Op::Array(store, shape) => Item::Array {
                array: self.array_of(store),
                start: self.atom(operands[0])?,
                shape: shape.to_vec(),
            },
            Op::Cells(_) => {
                self.view(value).map(|(view, selection)| Item::Cells { view, selection })?
            }
            _ if kind == Kind::Text => Item::Text(self.text(value)?),
            _ => Item::Scalar(self.atom(value)?),
        })
    }

    pub(super) fn view(&mut self, cells: Value) -> Result<(ViewId, Selection)> {
        let (value, space, selection) = self.settle_cells(cells)?;
        let malformed = || Diagnostic::bug("the checker", "a view is no array of numbers");
        let (shape, leaves) = self.flatten(value)?.ok_or_else(malformed)?;
        let element =
            leaves.first().and_then(|&leaf| self.kind(leaf).machine()).ok_or_else(malformed)?;
        let mut nodes = Vec::new();
        for leaf in leaves {
            nodes.push(self.settle(leaf).and_then(|leaf| self.lower(leaf, space.grid))?);
        }
        self.limit_instances(nodes.iter().copied())?;
        self.cells.views.push(nodes);
        self.program.views.push(View { space, element, shape });
        Ok((ViewId(self.program.views.len() - 1), selection))
    }

    pub(super) fn eval_text(&mut self, expr: &'a Expr) -> Result<Value> {
        self.evaluate(expr, |this, value| match this.kind(value) {
            Kind::Text => Ok(value),
            _ => Err(this
                .mismatch("a string", value)
                .help("put values in braces inside a string: \"t = {t}\"")),
        })
    }

    pub(super) fn check_print(&mut self, each: bool, message: &'a Expr) -> Result<()> {
        let value = self.eval_text(message)?;
        self.program.sees_ranks |= each;
        if !each {
            self.demand_uniform("what a plain `print` shows", value)
                .map_err(|error| error.help("show every rank's value with `print each`"))
                .at(self.locate(message.span))?;
        }
        let text = self.text(value)?;
        self.emit(Action::Print { text, each })
    }

    pub(super) fn check_assert(
        &mut self,
        condition: &'a Expr,
        message: Option<&'a Expr>,
    ) -> Result<()> {
        let value = self.evaluate(condition, |this, value| {
            this.demand_scalar("what is asserted", this.demand_truth(value)?)
        })?;
        let (per_rank, holds) = (self.has(value, flag::PER_RANK), self.atom(value)?);
        let (prepare, message) = self.perhaps(|this| {
            this.nested(|this| {
                let detail = match message {
                    Some(message) => {
                        this.eval_text(message).and_then(|it| this.sentence(": ", it, ""))?
                    }
                    None => this.owing(|this| this.operands_shown(condition))?.0,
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
            let evaluated = |this: &mut Self| this.operands_shown(&operation.operand);
            let skipped = |this: &mut Self| this.literal("");
            let (text, op) = match operator {
                BinaryOperator::And => (self.either(so_far, evaluated, skipped)?, Binary::And),
                _ => (self.either(so_far, skipped, evaluated)?, Binary::Or),
            };
            shown.push(text);
            so_far = self.logical(op, so_far, |this| this.eval(&operation.operand))?;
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
        let value = self.showable(value, self.locate(operand.span))?;
        self.sentence(&format!("; `{clipped}{dots}` is "), value, "")
    }

    pub(super) fn check_load(&mut self, target: &'a Name, path: &'a Expr) -> Result<()> {
        if let Some(local) = self.local(&target.text).filter(|local| local.variable.is_some())
            && let Op::Slot(held) = self[local.value].op
            && let Some(ty) = self.kind(local.value).machine()
        {
            return self.load_variable(held.slot, ty, path);
        }
        let span = self.locate(target.span);
        let value = self.target_named(target)?;
        let is_whole =
            |part: &super::buffers::Part| *part.shape == *self.program.buffers[part.buffer.0].shape;
        let target = match (self.as_buffer(value).filter(is_whole), self.as_field(value)) {
            (Some(part), _) => LoadTarget::Buffer(part.buffer),
            (_, Some(field)) => LoadTarget::Field(field),
            _ => {
                self.blame_loops(value);
                let is_scalar = self.kind(value).machine().is_some();
                if is_scalar && let Some(error) = self.copy_error(&target.text, value, "load", span)
                {
                    return Err(error);
                }
                return Err(self
                    .mismatch("a whole field or buffer, or a `var` of a number", value)
                    .at(span));
            }
        };
        let path = self.input_path(path)?;
        self.emit(Action::Load { target, path })
    }

    /// All ranks read the same file, so the variable does not become per rank.
    fn load_variable(&mut self, slot: Slot, ty: Type, path: &'a Expr) -> Result<()> {
        let element = if ty == Type::Bool { Type::I64 } else { ty };
        let (path, staged) = (self.input_path(path)?, self.scalar_buffer(element));
        self.emit(Action::Load { target: LoadTarget::Buffer(staged.buffer), path })?;
        let loaded = self.new_slot(Kind::Typed(element));
        self.emit(Action::Set(
            loaded,
            Compute::Element(Array::Buffer(staged.buffer), staged.start),
        ))?;
        let (loaded, zero) = (Atom::Slot(loaded), Atom::Constant(0.into()));
        self.emit(Action::Set(
            slot,
            match ty {
                Type::Bool => Compute::Binary(Binary::NotEqual, loaded, zero),
                _ => Compute::Cast(loaded),
            },
        ))
    }

    pub(super) fn check_checkpoint(&mut self, path: &'a Expr) -> Result<()> {
        let ((path, _), place) = (self.path(path)?, self.key("checkpoint", self.run.span)?);
        self.budget.spend(self.run.live.iter().map(|(key, _)| 4 + key.len() / 8).sum())?;
        self.emit(Action::Checkpoint { path, place, live: self.run.live.clone() })
    }

    pub(super) fn check_save(
        &mut self,
        outputs: &'a [Argument],
        path: &'a Expr,
        appends: bool,
    ) -> Result<()> {
        let (text, ending) = if appends { self.path(path)? } else { self.series_path(path)? };
        let (known, refusal) = match appends {
            true => (&["npy", "csv"][..], ("append to", "end the name in .npy or .csv")),
            false => (
                &["npy", "vti", "png"][..],
                ("save", "end the name in .npy, .vti or .png; `append` writes .csv"),
            ),
        };
        if ending.as_deref().is_some_and(|ending| !known.contains(&ending)) {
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
        let mut items: Vec<Labelled> = Vec::new();
        for output in outputs {
            let label =
                output.name.as_ref().map_or(self.source_text(output.value.span), |name| &name.text);
            let span = self.locate(output.value.span);
            let item = self.evaluate(&output.value, |this, value| {
                let value = this.showable(value, span)?;
                this.check_item(value, &ending)?;
                this.item(value)
            })?;
            self.budget.spend(items.len() / 8)?;
            if ending == "vti" && items.iter().any(|earlier| earlier.label == label) {
                return Err(self
                    .error(output.span, format!("two items are called `{label}`"))
                    .help("label them, as in `speed = e`"));
            }
            items.push(Labelled { label: label.into(), item });
        }
        self.emit(if appends {
            Action::Append { items, path: text }
        } else {
            Action::Save { items, path: text }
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
                    _ if matches!(ending, "" | "csv") && !self.has(value, flag::OUTPUT) => {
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
