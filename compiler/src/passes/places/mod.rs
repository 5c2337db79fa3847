//! Decides how each read at a place gets its cell, and spells out the boundary rules that it meets.
//! It spells out those with values from fields or variables for shifts too.
//!
//! | the cells lie | the kernel reads |
//! | --- | --- |
//! | in the rank's block, as on any axis that is not divided | the field itself |
//! | near it, at affine places | its ghost cells |
//! | elsewhere | a window, which the runtime fills |
//!
//! Invariant: no placement is left, and no rule that reads an input.

mod estimates;
mod folds;
mod router;
mod walls;
mod windows;

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_plan::{Action, FieldId, Result, Scatter, Selection, Space, Statement, StepId};

use self::router::Router;
use crate::analysis::bounds::Domain;
use crate::analysis::places::{Flattener, indirect_nodes};
use crate::ir::{Ir, NodeId, Op};

pub fn route(mut ir: Ir) -> Result<Ir> {
    let reads_input = ir.graph.uses(|op| matches!(op, Op::Input(_) | Op::Placed(..)));
    let is_live = |field: &FieldId| {
        ir.boundaries[field.0].iter().flatten().flatten().any(|it| reads_input[it.index()])
    };
    let live = (0..ir.boundaries.len()).map(FieldId).filter(is_live).collect_vec();
    if live.is_empty() && ir.placements.is_empty() && ir.program.scatters.is_empty() {
        return Ok(ir);
    }
    let pass =
        Pass { with_rules: indirect_nodes(&ir, &live), placed: indirect_nodes(&ir, &[]), live };
    for proc in 0..ir.program.procs.len() {
        let mut body = std::mem::take(&mut ir.program.procs[proc].body);
        pass.block(&mut ir, &mut body)?;
        ir.program.procs[proc].body = body;
    }
    // The ghost cells of these now only say which cell a rule looks at.
    for field in pass.live {
        let rules = ir.program.fields[field.0].boundary.iter_mut().flatten().flatten().flatten();
        rules.for_each(|rule| *rule = rule.even());
        ir.boundaries[field.0].fill(Default::default());
    }
    ir.placements.clear();
    ir.drop_unused_nodes();
    Ok(ir)
}

struct Pass {
    /// The fields with a rule that reads an input.
    live: Vec<FieldId>,
    /// By node, whether it holds a placement, and whether that or a read of a live field.
    placed: Vec<bool>,
    with_rules: Vec<bool>,
}

impl Pass {
    fn block(&self, ir: &mut Ir, block: &mut [Statement]) -> Result<()> {
        for Statement { span, action } in block {
            self.statement(ir, action).map_err(|error| error.at(*span))?;
            action.blocks_mut().try_for_each(|inner| self.block(ir, inner))?;
        }
        Ok(())
    }

    fn statement(&self, ir: &mut Ir, action: &mut Action) -> Result<()> {
        match action {
            Action::Step { step, selections } => self.step(ir, *step, selections)?,
            Action::Reduce { reduction, selection, .. }
            | Action::ReduceAlong { reduction, selection, .. } => {
                let (term, space) =
                    (ir.reductions[reduction.0], ir.program.reductions[reduction.0].space);
                ir.reductions[reduction.0] = self.values(ir, &[term], space, Some(selection))?[0];
            }
            Action::Collect { scatter, selection } => {
                let scatter @ Scatter { places, values, .. } =
                    &ir.program.scatters[scatter.0].clone();
                let (given, space) = (
                    [places, values].map(|it| ir.views[it.0].clone()),
                    ir.program.views[places.0].space,
                );
                let mut router = self.router(ir, space, Some(selection), true);
                let (coordinates, given) = (router.values(&given[0])?, router.values(&given[1])?);
                let addresses = router.targets(scatter, &coordinates);
                router.finish();
                ir.program.views[places.0].shape = vec![addresses.len()];
                (ir.views[places.0], ir.views[values.0]) = (addresses, given);
            }
            _ => {
                for (view, selection) in action.views() {
                    let (values, space) =
                        (ir.views[view.0].clone(), ir.program.views[view.0].space);
                    ir.views[view.0] = self.values(ir, &values, space, Some(selection))?;
                }
            }
        }
        Ok(())
    }

    fn step(&self, ir: &mut Ir, step: StepId, selections: &mut Vec<Selection>) -> Result<()> {
        let interiors = walls::set_apart(ir, step, selections, &self.live);
        let mut groups = IndexMap::<_, Vec<_>>::new();
        for (index, line) in ir.steps[step.0].assignments.iter().enumerate() {
            groups
                .entry((ir.program.fields[line.field.0].space, line.selection))
                .or_default()
                .push(index);
        }
        for ((space, at), lines) in groups {
            // A sweep computes each of its lines for all cells.
            let selection = ir.steps[step.0].sweep.is_none().then(|| &selections[at]);
            let values =
                lines.iter().map(|&line| ir.steps[step.0].assignments[line].value).collect_vec();
            let mut router = self.router(ir, space, selection, !interiors.contains(&at));
            router.is_sweep = selection.is_none();
            let values = router.values(&values)?;
            router.finish();
            for (line, value) in lines.into_iter().zip(values) {
                ir.steps[step.0].assignments[line].value = value;
            }
        }
        Ok(())
    }

    fn values(
        &self,
        ir: &mut Ir,
        values: &[NodeId],
        space: Space,
        selection: Option<&Selection>,
    ) -> Result<Vec<NodeId>> {
        let mut router = self.router(ir, space, selection, true);
        let values = router.values(values)?;
        router.finish();
        Ok(values)
    }

    fn router<'a>(
        &'a self,
        ir: &'a mut Ir,
        space: Space,
        selection: Option<&Selection>,
        meets_walls: bool,
    ) -> Router<'a> {
        let domain = Domain::of(&ir.program.grids, space, selection);
        let flattener = match meets_walls {
            true => Flattener::new(ir, &self.with_rules, &self.live),
            false => Flattener::new(ir, &self.placed, &[]),
        };
        Router::new(flattener, space, domain, &self.live)
    }
}
