//! Finds the loops whose reductions and looks at cells only feed output, or totals for later.
//!
//! Those may wait among the steps, and so may all statements that need their results. The executor
//! sees to that, but it knows neither what cells read nor what differs from rank to rank.

use stencilc_plan::{Action, Effects, Slot, Statement, StepId};

use super::dependence::{Dependences, is_total, slots_read};
use super::scalars::Slots;
use crate::ir::{Ir, NodeId};

/// An iteration with more turns of inner loops would hold its output back for too long.
const MOST_TURNS: u64 = 8;

/// For the statements that stand in the body itself, and so run in each iteration. The `records` wait too.
pub fn output_can_wait(dependences: &Dependences, body: &[Statement], records: &[StepId]) -> bool {
    let (ir, mut all) = (&dependences.nests.ir, Vec::new());
    ir.program.walk_block(body, 0, &mut |statement, _| all.push(&statement.action));
    let late = late_slots(body, &all);
    let allows = |action: &&Action| {
        let (needed, values) = (needed_at_once(action), cell_values(ir, action));
        // Only if all ranks fail together can they still print what came before.
        let may_diverge = needed.iter().any(|&slot| dependences.is_per_rank(slot))
            || matches!(action, Action::Reduce { selection, .. } | Action::Probe { selection, .. } if selection.own)
            || ir.program.ranks > 1 && !values.iter().all(|&value| is_total(ir, value))
            || ir.program.ranks > 1 && matches!(action, Action::Collect { .. });
        let is_record = action.step().is_some_and(|step| records.contains(&step));
        let in_cells = if is_record { Vec::new() } else { slots_read(ir, values) };
        !may_diverge
            && !matches!(action, Action::Tape(_))
            && !needed.iter().chain(&in_cells).any(|slot| late.contains(slot))
    };
    turns(ir, body) <= MOST_TURNS && all.iter().all(allows)
}

/// Those that may hold no value yet.
fn late_slots(body: &[Statement], all: &[&Action]) -> Slots {
    let looking = body.iter().map(|it| &it.action).filter(|it| it.can_wait());
    let looking = looking.filter(|it| it.effects().contains(Effects::WAITS));
    let mut late: Slots = looking.flat_map(Action::sets).copied().collect();
    loop {
        let known = late.len();
        for action in all.iter().filter(|it| it.can_wait()) {
            if action.uses().iter().any(|slot| late.contains(slot)) {
                late.extend(action.sets());
            }
        }
        if late.len() == known {
            return late;
        }
    }
}

/// The slots without which the run cannot get past a statement.
fn needed_at_once(action: &Action) -> Vec<Slot> {
    let bounds = action.views().into_iter().flat_map(|it| it.1.bounds()).filter_map(|it| it.slot());
    match action {
        Action::Require { condition, .. } | Action::Assert { condition, .. } => {
            condition.slot().into_iter().collect()
        }
        Action::Reduce { .. } => action.uses(),
        _ if action.can_wait() => bounds.collect(),
        _ => [&action.uses(), action.sets()].concat(),
    }
}

fn cell_values(ir: &Ir, action: &Action) -> Vec<NodeId> {
    let views = match *action {
        Action::Step { step, .. } => {
            return ir.steps[step.0].assignments.iter().map(|line| line.value).collect();
        }
        Action::Reduce { reduction, .. } | Action::ReduceAlong { reduction, .. } => {
            return vec![ir.reductions[reduction.0]];
        }
        Action::Collect { scatter, .. } => {
            vec![ir.program.scatters[scatter.0].places, ir.program.scatters[scatter.0].values]
        }
        _ => action.views().into_iter().map(|it| it.0).collect(),
    };
    views.iter().flat_map(|view| &ir.views[view.0]).copied().collect()
}

/// At most how often a statement of the block runs.
fn turns(ir: &Ir, block: &[Statement]) -> u64 {
    let of_statement = |Statement { action, .. }: &Statement| {
        let within = ir.program.blocks(action).map(|inner| turns(ir, inner)).max().unwrap_or(1);
        let own = action.loop_body().map_or(Some(1), |_| action.iterations());
        own.map_or(u64::MAX, |own| own.saturating_mul(within))
    };
    block.iter().map(of_statement).max().unwrap_or(1)
}
