//! Stencils and assignments to fields: each becomes one step.

use std::collections::btree_map::Entry;

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_grammar::syntax::{self, BinaryOperator, Block, Expr, StatementKind};
use stencilc_plan::{Diagnostic, Field, FieldId, Result, Selection, SourceSpan};

use super::Translator;
use crate::frontend::At;
use crate::frontend::algebra::Context;
use crate::frontend::build::{Nested, Written};
use crate::frontend::evaluate::{Bounds, Scoped};
use crate::frontend::symbols::{AxisName, Global};
use crate::frontend::terms::{Flags, Kind, Op, Survey, Value};
use crate::ir::{Assignment, Stencil, Sweep};

/// A step that is being put together.
#[derive(Default)]
struct Step {
    sweep: Option<(AxisName, bool)>,
    with_ghosts: bool,
    written: Vec<Written>,
    assignments: Vec<Assignment>,
    selections: IndexMap<Bounds, Selection>,
    /// What each line reads.
    surveys: Vec<(SourceSpan, Survey)>,
}

impl<'a> Translator<'a> {
    pub fn run_stencil(
        &mut self,
        global: Global<'a>,
        stencil: &'a syntax::Stencil,
        arguments: Vec<Value>,
    ) -> Result<()> {
        let mut step = Step { with_ghosts: stencil.with_ghosts.is_some(), ..Step::default() };
        self.storage_as_of.take();
        self.in_frame(
            global.span.file,
            stencil.parameters.iter().zip(arguments.into_iter().map(|it| [it; 3])),
            |this| {
                if let Some(sweep) = &stencil.sweep {
                    if step.with_ghosts {
                        return Err(this.error(sweep.span, "a stencil `with ghosts` cannot sweep"));
                    }
                    step.sweep = Some((this.axis_named(&sweep.axis)?, sweep.descending));
                }
                let context = Context { in_stencil: true, ..Context::default() };
                this.algebra.in_context(context, || this.stencil_block(&stencil.body, &mut step))
            },
        )?;
        for line in &step.written {
            self.watch.see_assignment(global.span, line.field, line.value);
        }
        self.finish_step(step, stencil.name.text.clone(), global.span)
    }

    pub fn assign_field(
        &mut self,
        target: &'a Expr,
        place: Value,
        operator: Option<BinaryOperator>,
        value: &'a Expr,
    ) -> Result<()> {
        let mut step = Step::default();
        self.add_line(&mut step, (target, place), operator, value)?;
        let name = step.written.first().map_or("", |written| self.field_name(written.field));
        let name = format!("assign_{name}");
        self.finish_step(step, name, self.statement)
    }

    fn stencil_block(&mut self, block: &'a Block, step: &mut Step) -> Result<()> {
        block.statements.iter().try_for_each(|statement| {
            self.at_span(self.locate(statement.span), |this| {
                this.stencil_line(&statement.kind, step)
            })
        })
    }

    fn stencil_line(&mut self, line: &'a StatementKind, step: &mut Step) -> Result<()> {
        match line {
            StatementKind::Let(binding) => {
                let value = self.evaluate(&binding.value, |this, value| {
                    this.as_of(value, step.written.len())
                })?;
                self.define(&binding.name, value).map(|local| local.is_let = true)
            }
            StatementKind::Assign { target, operator, value } => {
                let place = self.paying(|this| this.eval_target(target))?;
                self.add_line(step, (target, place), *operator, value)
            }
            StatementKind::For { clause, body } => {
                self.paying(|this| this.iterated(clause))?.into_iter().try_for_each(|iteration| {
                    self.in_block(|this| {
                        this.define(&clause.variable, iteration)?;
                        this.in_block(|this| this.stencil_block(body, step))
                    })
                })
            }
            _ => Err(Diagnostic::error("a stencil holds only `let`s, assignments and `for` loops")
                .help(match line {
                    StatementKind::If { .. } => {
                        "choose the value instead: `u = if c then a else b`"
                    }
                    StatementKind::Var(_) => "name the value with `let`",
                    _ => "move this to `run` or a `proc`",
                })),
        }
    }

    fn add_line(
        &mut self,
        step: &mut Step,
        (target, place): (&'a Expr, Value),
        operator: Option<BinaryOperator>,
        expr: &'a Expr,
    ) -> Result<()> {
        let is_selected = self[place].op == Op::Selected;
        let (cells, region) = if is_selected {
            (self.operand(place, 0), Some(self.operand(place, 1)))
        } else {
            (place, None)
        };
        let (field, components, count) = match (self.as_field(cells), &self[cells].op) {
            (_, &Op::Read(field, component)) => (field, component..component + 1, None),
            (Some(field), _) => (field, 0..self[cells].operands.len(), self.length(cells)),
            _ => return Err(self.not_assignable(target, cells)),
        };
        let Field { space, element, .. } = self.fields[field.0];
        let (span, target_span) = (self.statement, self.locate(target.span));
        self.refuse_reduction(place).at(target_span)?;
        let bounds = Bounds { own: false, ..self.bounds(space, region).at(target_span)? };
        if !step.selections.contains_key(&bounds) {
            let selection = self.at_span(target_span, |this| this.settle_bounds(&bounds))?;
            step.selections.insert(bounds.clone(), selection);
        }
        let line = self.evaluate(expr, |this, value| {
            this.refuse_reduction(value)?;
            if this.kind(value) == Kind::Selection {
                return Err(this.mismatch("a number", value).help(
                    "the target alone selects; reach other cells by shifts: `u[x = 0] = u[x+1]`",
                ));
            }
            let (mut line, name) = (Vec::new(), format!("`{}`", this.field_name(field)));
            for (component, mut value) in components.zip(this.spread(value, count, field)?) {
                if let Some(operator) = operator {
                    this.budget.spend(step.written.len() / 16)?;
                    let is_pending = step
                        .written
                        .iter()
                        .any(|it| (it.field, it.component) == (field, component));
                    let left = if is_pending {
                        Op::Pending(field, component)
                    } else {
                        Op::Read(field, component)
                    };
                    let left = this.make(left, &[], Kind::Typed(element))?;
                    value = this.operate(operator, left, value, span)?;
                }
                let value = this.convert(value, Kind::Typed(element), &name)?;
                line.push(Written {
                    field,
                    component,
                    bounds: bounds.clone(),
                    value: this.bind(value, space.grid)?,
                    span,
                });
            }
            Ok(line)
        })?;
        self.check_line(step, &line, is_selected)?;
        for Written { field, component, value, .. } in line.iter().cloned() {
            let value = self.settle(value).and_then(|value| self.lower(value, space.grid))?;
            let selection = step.selections.get_index_of(&bounds).unwrap_or_default();
            step.assignments.push(Assignment { field, component, selection, value });
        }
        step.written.extend(line);
        Ok(())
    }

    fn refuse_reduction(&self, value: Value) -> Result<()> {
        if !self.has(value, Flags::REDUCES) {
            return Ok(());
        }
        Err(Diagnostic::error("a reduction cannot stand inside an assignment to a field")
            .help("name the scalar first, as in `let total = sum(u)`"))
    }

    fn check_line(&mut self, step: &mut Step, line: &[Written], is_selected: bool) -> Result<()> {
        let Written { field, ref bounds, .. } = line[0];
        let values: Vec<_> = line.iter().map(|written| written.value).collect();
        let (survey, all) = (self.survey(&values, bounds.space.grid)?, self.list(&values)?);
        self.refuse_other_axes(field, all, &survey)?;
        if step.with_ghosts {
            self.check_ghost_line(
                step.written.first().unwrap_or(&line[0]).field,
                field,
                is_selected,
                &survey,
            )?;
        }
        let swept = step.sweep.map(|(axis, _)| self.swept_axis(field, axis)).transpose()?;
        self.check_reads(&survey, bounds)?;
        self.check_hazards(&step.written, line, &survey, swept)?;
        self.warn_of_stale_storage(&step.written, all)?;
        step.surveys.push((self.statement, survey));
        Ok(())
    }

    fn check_ghost_line(
        &self,
        first: FieldId,
        target: FieldId,
        is_selected: bool,
        survey: &Survey,
    ) -> Result<()> {
        let refuse = |fault: String| {
            Err(Diagnostic::error(format!("a stencil `with ghosts` {fault}"))
                .help("it assigns and reads only manual fields of equal halo, whole and unshifted"))
        };
        let halo = |field: FieldId| self.fields[field.0].manual_halo;
        for (field, verb) in
            survey.reads.keys().map(|&field| (field, "read")).chain([(target, "assign")]).rev()
        {
            let name = self.field_name(field);
            if halo(field).is_none() {
                return refuse(format!("cannot {verb} `{name}`, which has no manual halo"));
            }
            if halo(field) != halo(first) {
                let first = self.field_name(first);
                return refuse(format!(
                    "cannot {verb} `{name}`, whose halo is not that of `{first}`"
                ));
            }
            if survey
                .reads
                .get(&field)
                .is_some_and(|reach| (0..reach.low.len()).any(|axis| reach.is_shifted(axis)))
            {
                return refuse(format!("cannot shift `{name}`"));
            }
        }
        if is_selected { refuse("cannot select cells".into()) } else { Ok(()) }
    }

    fn swept_axis(&self, field: FieldId, axis: AxisName) -> Result<usize> {
        let space = self.fields[field.0].space;
        self.position(space.grid, axis).ok().filter(|&at| space.has(at)).ok_or_else(|| {
            let (name, axis) = (self.field_name(field), self.axis_name(axis));
            Diagnostic::error(format!(
                "`{name}` is assigned in a sweep along `{axis}`, but lacks that axis"
            ))
            .help("give it that axis, or reduce with `sum` after the sweep")
        })
    }

    fn finish_step(&mut self, step: Step, name: String, span: SourceSpan) -> Result<()> {
        let Step { sweep, with_ghosts, written, assignments, selections, surveys } = step;
        let targets: Vec<_> = written.iter().map(|written| written.field).unique().collect();
        let Some(&first) = targets.first() else { return Ok(()) };
        let mut stencil = Stencil { name, span, assignments, sweep: None, with_ghosts };
        if let Some((axis, backward)) = sweep {
            targets.iter().try_for_each(|&field| self.check_sweep(field, axis, &surveys, span))?;
            written.iter().try_for_each(|line| self.refuse_swept_storage(line, &targets))?;
            if !selections.keys().map(|bounds| bounds.space).all_equal() {
                return self.sweep_in_loop(stencil, selections, axis, backward);
            }
            stencil.sweep = Some(Sweep { axis: self.swept_axis(first, axis)?, backward });
        }
        self.emit_step(stencil, selections.into_values().collect())
    }

    fn check_sweep(
        &mut self,
        field: FieldId,
        axis: AxisName,
        surveys: &[(SourceSpan, Survey)],
        stencil: SourceSpan,
    ) -> Result<()> {
        let (space, swept) = (self.fields[field.0].space, self.swept_axis(field, axis)?);
        self.budget.spend(surveys.len())?;
        for (span, reach) in
            surveys.iter().filter_map(|(span, survey)| Some((span, survey.reads.get(&field)?)))
        {
            if let Some(other) =
                space.axes().find(|&other| other != swept && reach.is_shifted(other))
            {
                let (name, other, axis) =
                    (self.field_name(field), self.name_at(space.grid, other), self.axis_name(axis));
                return Err(Diagnostic::error(format!(
                    "`{name}` is assigned in a sweep along `{axis}`, so it cannot be shifted along `{other}`"
                ))
                .at(*span)
                .help("copy it to another field before the sweep, and shift that"));
            }
        }
        if let Entry::Vacant(entry) = self.swept.entry((space.grid, swept)) {
            entry.insert(stencil);
            self.is_outdated |= self.relies_on_blocks;
        }
        Ok(())
    }

    /// Such a read could reach any cell, in any order of the columns.
    fn refuse_swept_storage(&mut self, line: &Written, targets: &[FieldId]) -> Result<()> {
        for field in self.storages_in(line.value)? {
            if targets.contains(&field) {
                let name = self.field_name(field);
                return Err(Diagnostic::error(format!(
                    "`{name}` is assigned in a sweep, so the sweep cannot read its `storage`"
                ))
                .at(line.span)
                .help("shift it along the swept axis, or copy it to another field first"));
            }
        }
        Ok(())
    }
}
