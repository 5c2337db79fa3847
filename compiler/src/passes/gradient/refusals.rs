//! Refuses the calls that have no gradient.

use stencilc_plan::{Action, Array, Compute, Diagnostic, Quantity, Result, Statement, Tape};

use super::reach::{fields_written, nodes, quantity, read_in, roots_of, written_in};
use crate::analysis::scalars::{Slots, per_rank_as_written};
use crate::ir::{Input, Ir, Op};

pub fn check(ir: &Ir) -> Result<()> {
    if !ir.program.has_gradient() {
        return Ok(());
    }
    let per_rank = per_rank_as_written(&ir.program);
    ir.program.entry_points().try_for_each(|proc| check_block(ir, &proc.body, &per_rank))
}

fn check_block(ir: &Ir, block: &[Statement], per_rank: &Slots) -> Result<()> {
    let mut start = None;
    for (position, Statement { span, action }) in block.iter().enumerate() {
        match action {
            Action::Tape(Tape::Begin { .. }) => _ = start.get_or_insert(position + 1),
            Action::Tape(Tape::Wanted { pairs, .. }) => {
                let call = &block[start.take().unwrap_or(position)..position];
                let lefts: Vec<_> = pairs.iter().filter_map(|it| it.left).collect();
                let mut refusal = None;
                ir.program.walk_block(call, 0, &mut |statement, _| {
                    refusal = refusal.take().or_else(|| {
                        Some(obstacle(ir, statement, &lefts, per_rank)?.at(statement.span))
                    });
                });
                refusal.map_or(Ok(()), |refusal| Err(refusal.label(*span, "in this gradient")))?;
            }
            _ => {
                ir.program.blocks(action).try_for_each(|inner| check_block(ir, inner, per_rank))?
            }
        }
    }
    Ok(())
}

fn obstacle(
    ir: &Ir,
    statement @ Statement { action, .. }: &Statement,
    lefts: &[Quantity],
    per_rank: &Slots,
) -> Option<Box<Diagnostic>> {
    let program = &ir.program;
    let nodes = nodes(ir, roots_of(ir, action));
    let is_per_rank = |array| match array {
        Array::Buffer(buffer) => !program.buffers[buffer.0].name.is_empty(),
        Array::Storage(_) => true,
        Array::Table(_) => false,
    };
    let is_manual = |it: Quantity| matches!(it, Quantity::Field(field) if program.fields[field.0].manual_halo.is_some());
    let mut used = nodes
        .iter()
        .filter_map(|&id| quantity(ir, id))
        .chain(fields_written(ir, action).into_iter().map(Quantity::Field));
    let has = |test: &dyn Fn(Op<Input>) -> bool| nodes.iter().any(|&id| test(ir.graph[id].op));
    let what = match *action {
        Action::Tape(_) => "another `gradient`",
        Action::Checkpoint { .. } => "`checkpoint`",
        Action::Set(_, Compute::Clock) => "`clock`",
        Action::Collective { .. } => "a collective",
        Action::Exchange(_) => "a field with a manual halo",
        _ if used.any(is_manual) => "a field with a manual halo",
        _ if has(&|op| matches!(op, Op::Local(_))) => "`local`",
        _ if action.uses().iter().chain(action.sets()).any(|it| per_rank.contains(it))
            || action.views().iter().any(|it| it.1.own)
            || has(&|op| match op {
                Op::Element(Input::Array(array), _) => is_per_rank(array),
                Op::Input(Input::Slot(slot)) => per_rank.contains(&slot),
                _ => false,
            }) =>
        {
            "a per-rank value, such as `rank`, `own` or a buffer"
        }
        _ if program.blocks(action).next().is_some() => return None,
        _ => {
            let alone = std::slice::from_ref(statement);
            let left = read_in(ir, alone)
                .into_iter()
                .chain(written_in(ir, alone))
                .find(|it| lefts.contains(it))?;
            let name = program.name_of(left);
            return Some(
                Diagnostic::error(format!(
                    "`{name}` is to get a derivative, so the call cannot use it"
                ))
                .help("give the derivative a field or a variable of its own"),
            );
        }
    };
    Some(
        Diagnostic::error(format!("the call in a `gradient` cannot use {what}"))
            .help("do that before or after the `gradient`"),
    )
}
