//! Stencils and assignments to fields: each becomes one step, and the scatters that follow it.

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_grammar::syntax::{self, BinaryOperator, Block, Branch, Expr, StatementKind};
use stencilc_plan::{Action, Diagnostic, FieldId, Result, ScatterId, Selection, SourceSpan};

use super::Translator;
use crate::frontend::At;
use crate::frontend::algebra::Context;
use crate::frontend::build::{Nested, Written};
use crate::frontend::evaluate::{Bounds, Scoped, Target};
use crate::frontend::symbols::{AxisName, Global};
use crate::frontend::terms::{Flags, Kind, Op, Survey, Value};
use crate::ir::{Assignment, Stencil, Sweep};

/// A step that is being put together.
#[derive(Default)]
pub struct Step {
    pub sweep: Option<(AxisName, bool)>,
    pub with_ghosts: bool,
    pub written: Vec<Written>,
    assignments: Vec<Assignment>,
    selections: IndexMap<Bounds, Selection>,
    /// What each line reads.
    surveys: Vec<(SourceSpan, Survey)>,
    /// The targets of its scatters so far.
    pub scattered: Vec<FieldId>,
    pub afterwards: Vec<Afterwards>,
}

/// What is stored after a step, from values that were computed before its end.
pub enum Afterwards {
    Scatter(ScatterId),
    Step(Vec<Assignment>, Selection),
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
            global.site(),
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
        place: Target,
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
            StatementKind::If { branches, otherwise } => {
                self.stencil_if(branches, otherwise.as_ref(), step)
            }
            _ => Err(Diagnostic::error(
                "a stencil holds only `let`s, assignments, `for` loops and constant `if`s",
            )
            .help(match line {
                StatementKind::Var(_) => "name the value with `let`",
                _ => "move this to `run` or a `proc`",
            })),
        }
    }

    fn stencil_if(
        &mut self,
        branches: &'a [Branch],
        otherwise: Option<&'a Block>,
        step: &mut Step,
    ) -> Result<()> {
        let mut chosen = otherwise;
        for branch in branches {
            let holds = self.evaluate(&branch.condition, |this, value| {
                let help = "choose the value instead: `u = if c then a else b`";
                let known = this.as_constant(this.demand_truth(value)?);
                known.ok_or_else(|| {
                    this.not_constant_with("the condition of an `if` in a stencil", value, help)
                })
            })?;
            if holds.is_true() {
                chosen = Some(&branch.body);
                break;
            }
        }
        chosen.map_or(Ok(()), |body| self.in_block(|this| this.stencil_block(body, step)))
    }

    fn add_line(
        &mut self,
        step: &mut Step,
        (expr, target): (&'a Expr, Target),
        operator: Option<BinaryOperator>,
        value: &'a Expr,
    ) -> Result<()> {
        if !target.spots().is_empty() {
            return self.add_scatter(step, (expr, target), operator, value);
        }
        let (field, components, count) = self.components_of(expr, target.value)?;
        let (space, target_span, region) =
            (self.field_space(field), self.locate(expr.span), self.region_of(&target)?);
        let bounds = Bounds { own: false, ..self.bounds(space, region).at(target_span)? };
        if !step.selections.contains_key(&bounds) {
            let selection = self.at_span(target_span, |this| this.settle_bounds(&bounds))?;
            step.selections.insert(bounds.clone(), selection);
        }
        // What follows a scatter to its target is computed with the rest, and stored after that.
        let is_late = step.scattered.contains(&field);
        let line = self.evaluate(value, |this, value| {
            let (value, mut line) = (this.given_cells(value)?, Vec::new());
            for (component, mut value) in components.zip(this.spread(value, count, field)?) {
                this.budget.spend(step.written.len() / 16)?;
                let is_pending =
                    step.written.iter().any(|it| (it.field, it.component) == (field, component));
                let left = if is_pending {
                    Op::Pending(field, component)
                } else {
                    Op::Read(field, component)
                };
                let stored = this.stored(field, left, operator, value)?;
                value = this.bind(if is_late { value } else { stored }, space.grid)?;
                line.push(Written {
                    field,
                    component,
                    bounds: bounds.clone(),
                    value,
                    span: this.statement,
                });
            }
            Ok(line)
        })?;
        self.check_line(step, &line, region.is_some())?;
        let selection = step.selections.get_index_of(&bounds).unwrap_or_default();
        let mut late = Vec::new();
        for Written { component, value, .. } in line.iter().cloned() {
            let node = self.settle(value).and_then(|value| self.lower(value, space.grid))?;
            if !is_late {
                step.assignments.push(Assignment { field, component, selection, value: node });
                continue;
            }
            let kind = self.kind(value);
            let (temporary, kept) = self.temporary(space, kind)?;
            step.assignments.push(Assignment {
                field: temporary,
                component: 0,
                selection,
                value: node,
            });
            let stored = self.stored(field, Op::Read(field, component), operator, kept)?;
            late.push(Assignment {
                field,
                component,
                selection: 0,
                value: self.lower(stored, space.grid)?,
            });
        }
        step.afterwards
            .extend(is_late.then(|| Afterwards::Step(late, step.selections[selection].clone())));
        step.written.extend(line);
        Ok(())
    }

    /// The right side of an assignment to a field.
    pub fn given_cells(&self, value: Value) -> Result<Value> {
        let value = self.per_cell(value)?;
        if self.kind(value) != Kind::Selection {
            return Ok(value);
        }
        Err(self.mismatch("a number", value).help("the target alone takes ranges; reach other cells by shifts or places: `u[x in 0..4] = u[x = x + 8]`"))
    }

    /// What an assignment leaves in a field, whose value so far is `left`.
    pub fn stored(
        &self,
        field: FieldId,
        left: Op,
        operator: Option<BinaryOperator>,
        mut value: Value,
    ) -> Result<Value> {
        let kind = Kind::Typed(self.fields[field.0].element);
        if let Some(operator) = operator {
            value = self.operate(operator, self.make(left, &[], kind)?, value, self.statement)?;
        }
        self.convert(value, kind, &format!("`{}`", self.field_name(field)))
    }

    fn check_line(&mut self, step: &mut Step, line: &[Written], is_selected: bool) -> Result<()> {
        let Written { field, ref bounds, .. } = line[0];
        let values: Vec<_> = line.iter().map(|written| written.value).collect();
        let (survey, all) = (self.survey(&values, bounds.space.grid)?, self.list(&values)?);
        self.refuse_other_axes(field, all, &survey)?;
        if step.with_ghosts {
            self.refuse_reduced(all, "used `with ghosts`")?;
            let first = step.written.first().unwrap_or(&line[0]).field;
            self.check_ghost_line(
                [first, field],
                (is_selected, self.has(all, Flags::PLACED)),
                &survey,
            )?;
        }
        let swept = step.sweep.map(|(axis, _)| axis);
        swept.map(|axis| self.swept_axis(field, axis)).transpose()?;
        self.check_reads(&survey, bounds)?;
        self.check_hazards(&step.written, (&values, bounds), &survey, swept)?;
        self.warn_of_stale_storage(&step.written, all)?;
        self.prepare_rules(&values, bounds)?;
        step.surveys.push((self.statement, survey));
        Ok(())
    }

    fn check_ghost_line(
        &self,
        [first, target]: [FieldId; 2],
        (is_selected, is_placed): (bool, bool),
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
        if is_placed {
            return refuse("cannot read at a place, or on another grid".into());
        }
        if is_selected { refuse("cannot select cells".into()) } else { Ok(()) }
    }

    fn finish_step(&mut self, step: Step, name: String, span: SourceSpan) -> Result<()> {
        let Step {
            sweep, with_ghosts, written, assignments, selections, surveys, afterwards, ..
        } = step;
        let stencil = |assignments| Stencil {
            name: name.clone(),
            span,
            assignments,
            sweep: None,
            with_ghosts,
        };
        if let Some(first) = assignments.first().map(|line| line.field) {
            let mut stencil = stencil(assignments);
            if let Some((axis, backward)) = sweep {
                self.check_sweep(axis, &written, &surveys, span)?;
                if !selections.keys().map(|bounds| bounds.space).all_equal() {
                    return self.sweep_in_loop(stencil, selections, axis, backward);
                }
                stencil.sweep = Some(Sweep { axis: self.swept_axis(first, axis)?, backward });
            }
            self.emit_step(stencil, selections.into_values().collect())?;
        }
        afterwards.into_iter().try_for_each(|later| match later {
            Afterwards::Scatter(scatter) => self.emit(Action::Scatter(scatter)),
            Afterwards::Step(lines, selection) => self.emit_step(stencil(lines), vec![selection]),
        })
    }
}
