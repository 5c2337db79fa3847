//! Stencils and assignments to fields: each becomes one step.

use std::collections::btree_map::Entry;

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_grammar::syntax::{self, BinaryOperator, Block, Expr, StatementKind};
use stencilc_plan::{
    Action, Atom, Binary, Diagnostic, Field, FieldId, Range, Result, Selection, SourceSpan, StepId,
};

use crate::frontend::Checker;
use crate::frontend::cells::{Bounds, Survey, Written};
use crate::frontend::declarations::Global;
use crate::frontend::demands::{At, counted};
use crate::frontend::expressions::Context;
use crate::frontend::value::{AxisName, Kind, Op, Value, flag};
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

impl<'a> Checker<'a> {
    pub fn run_stencil(
        &mut self,
        global: Global<'a>,
        stencil: &'a syntax::Stencil,
        arguments: Vec<Value>,
    ) -> Result<()> {
        let mut step = Step { with_ghosts: stencil.with_ghosts.is_some(), ..Step::default() };
        self.cells.storage_as_of.clear();
        self.in_frame(global.span.file, stencil.parameters.iter().zip(arguments), |this| {
            if let Some(sweep) = &stencil.sweep {
                if step.with_ghosts {
                    return Err(this.error(sweep.span, "a stencil `with ghosts` cannot sweep"));
                }
                step.sweep = Some((this.axis_named(&sweep.axis)?, sweep.descending));
            }
            let context = Context { in_stencil: true, ..Context::default() };
            this.in_context(context, |this| this.stencil_block(&stencil.body, &mut step))
        })?;
        for line in &step.written {
            self.watch.see_assignment(global.span, line.field, line.value);
        }
        self.finish_step(step, stencil.name.text.clone(), global.span)
    }

    pub(super) fn assign_field(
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
        self.finish_step(step, name, self.run.span)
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
                self.paying(|this| this.turns(clause))?.into_iter().try_for_each(|turn| {
                    self.in_block(|this| {
                        this.define(&clause.variable, turn)?;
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

    /// The value for each component of a field, or for the one that is assigned.
    pub fn spread(
        &mut self,
        value: Value,
        components: Option<usize>,
        field: FieldId,
    ) -> Result<Vec<Value>> {
        match (components, self.length(value)) {
            (_, None) => Ok(vec![value; components.unwrap_or(1)]),
            (Some(wanted), Some(given)) if wanted == given => self.demand_items(value),
            (_, Some(given)) => {
                let name = self.field_name(field);
                Err(Diagnostic::error(match components {
                    Some(wanted) => {
                        let wanted = counted(wanted, "component", "components");
                        format!("`{name}` has {wanted}, but is given a list of length {given}")
                    }
                    None => format!("one value of `{name}` is given a list of length {given}"),
                })
                .help("give one number for each component, or one for all"))
            }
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
        let Field { space, element, .. } = self.program.fields[field.0];
        let (span, target_span) = (self.run.span, self.locate(target.span));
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
        if !self.has(value, flag::REDUCES) {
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
        step.surveys.push((self.run.span, survey));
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
        let halo = |field: FieldId| self.program.fields[field.0].manual_halo;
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
        let space = self.program.fields[field.0].space;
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

    fn emit_step(&mut self, stencil: Stencil, selections: Vec<Selection>) -> Result<()> {
        let step = StepId(self.cells.steps.len());
        self.limit_instances(stencil.assignments.iter().map(|line| line.value))?;
        self.cells.steps.push(stencil);
        self.emit(Action::Step { step, selections })
    }

    fn check_sweep(
        &mut self,
        field: FieldId,
        axis: AxisName,
        surveys: &[(SourceSpan, Survey)],
        stencil: SourceSpan,
    ) -> Result<()> {
        let (space, swept) = (self.program.fields[field.0].space, self.swept_axis(field, axis)?);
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
        if let Entry::Vacant(entry) = self.learned.swept.entry((space.grid, swept)) {
            entry.insert(stencil);
            self.learned.outdates_pass |= self.declared.relies_on_blocks;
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

    /// Sweeps targets on several spaces by one plain step for each coordinate.
    fn sweep_in_loop(
        &mut self,
        stencil: Stencil,
        selections: IndexMap<Bounds, Selection>,
        axis: AxisName,
        backward: bool,
    ) -> Result<()> {
        let mut longest = 0;
        for bounds in selections.keys() {
            longest = self
                .extent(bounds.space.grid, self.position(bounds.space.grid, axis)?)?
                .max(longest);
        }
        self.count(0, longest as usize, |this, turn| {
            let (last, one) = (this.constant(longest - 1)?, this.constant(1)?);
            let cell = if backward { this.binary(Binary::Sub, last, turn)? } else { turn };
            let next = this.binary(Binary::Add, cell, one)?;
            let mut layers = Vec::new();
            for (bounds, mut selection) in selections {
                let at = this.position(bounds.space.grid, axis)?;
                let [first, end] = this.span(&bounds, at)?;
                let mut clip = |op, a, b| -> Result<Atom> {
                    this.binary(op, a, b).and_then(|it| this.atom(it))
                };
                let (lo, hi) = (clip(Binary::Max, first, cell)?, clip(Binary::Min, end, next)?);
                selection.ranges[at] = Range { lo, hi, fixed: false };
                layers.push(selection);
            }
            this.emit_step(stencil, layers)
        })
    }
}
