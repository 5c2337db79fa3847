//! Lets reductions over the same cells share one pass, as in `sum(t * s) / sum(t * t)`.
//!
//! No statement moves. The first reduction computes for all, and the others take their results.

use stencilc_plan::{Action, Effects, MOST_JOINED, ReductionId, Slot, Statement};

use crate::analysis::dependence::{is_total, slots_read};
use crate::ir::Ir;

pub fn join_reductions(mut ir: Ir) -> Ir {
    let mut pairs = Vec::new();
    for entry in ir.program.entry_points() {
        find_in_block(&ir, &entry.body, &mut pairs);
    }
    for (first, later) in pairs {
        ir.program.reductions[first.0].joined.push(later);
    }
    ir
}

fn find_in_block(ir: &Ir, mut block: &[Statement], pairs: &mut Vec<(ReductionId, ReductionId)>) {
    while let Some(Statement { action, .. }) = block.first() {
        let mut end = 1;
        if let Some(reduction) = action.reduction() {
            for _ in 1..MOST_JOINED {
                let Some((position, later)) = next_in_pass(ir, block, end) else { break };
                pairs.push((reduction, later));
                end = position + 1;
            }
        }
        ir.program.blocks(action).for_each(|inner| find_in_block(ir, inner, pairs));
        block = &block[end..];
    }
}

/// The first reduction from `start` on, if it can share the pass of the block's first statement.
fn next_in_pass(ir: &Ir, block: &[Statement], start: usize) -> Option<(usize, ReductionId)> {
    let position = start + block[start..].iter().position(|it| !leaves_cells_alone(&it.action))?;
    let (
        Action::Reduce { reduction: first, selection: cells, .. },
        &Action::Reduce { target, reduction: later, ref selection },
    ) = (&block[0].action, &block[position].action)
    else {
        return None;
    };
    let spaces = [*first, later].map(|it| ir.program.reductions[it.0].space);
    let terms = [*first, later].map(|it| ir.reductions[it.0]);
    let needed = [slots_read(ir, [terms[1]]), block[position].action.uses()].concat();
    // On a GPU the target gets its value with the first one's.
    let interferes = |Statement { action, .. }: &Statement| {
        let is_needed = |slot: &Slot| *slot == target || needed.contains(slot);
        action.sets().iter().any(is_needed) || action.uses().contains(&target)
    };
    let can_join = spaces[0] == spaces[1]
        && cells == selection
        && terms.iter().all(|&term| is_total(ir, term))
        && !slots_read(ir, terms).contains(&target)
        && !block[..position].iter().any(interferes);
    can_join.then_some((position, later))
}

fn leaves_cells_alone(action: &Action) -> bool {
    use Action::{Print, Require, Set, SetText};
    matches!(action, Set(..) | SetText(..) | Require { .. } | Print { .. })
        && !action.effects().intersects(Effects::WAITS | Effects::BUFFERS)
}
