//! Makes side work of the reductions and looks at cells that only feed a loop's output.

use itertools::Itertools;
use stencilc_plan::{Action, Plan, Selection, SideWork, Space, Statement, StepId, Use, ViewId};

use super::events::{Event, calls, is_ring};
use crate::analysis::bounds::Domain;
use crate::analysis::dependence::Dependences;
use crate::analysis::output::output_can_wait;
use crate::lower::sparse::are_few;

/// The loop's events without its barriers, if all of those are such statements of its body; and the
/// steps that record their results, which are no longer among the calls.
pub fn with_waiting_output(
    plan: &Plan,
    dependences: &Dependences,
    body: &[Statement],
    events: &[Event],
) -> Option<(Vec<Event>, Vec<StepId>)> {
    let looks = |it: &&Statement| it.action.can_wait() && dependences.waits(&it.action);
    let looking = body.iter().filter(looks).collect_vec();
    let barriers = events.iter().filter(|it| matches!(it, Event::Barrier(..))).count();
    if barriers == 0 || barriers != looking.len() {
        return None;
    }
    let mut ring = events.to_vec();
    ring.retain(|it| !matches!(it, Event::Barrier(..) | Event::Reduction(..)));
    for &Statement { span, ref action } in looking {
        let event = |(work, space)| Event::Side { work, space, span, is_conditional: false };
        ring.extend(side_work(dependences, action)?.into_iter().map(event));
    }
    let &Event::Side { space, .. } = ring.last()? else { return None };
    let is_elsewhere =
        |step| calls(events).any(|it| it.step == step && it.space.grid != space.grid);
    // One that came before all the others would find nothing that waits, and end each block.
    let later = body.iter().skip_while(|it| !looks(it));
    let records =
        later.filter_map(|it| it.action.step()).filter(|&it| is_elsewhere(it)).collect_vec();
    for event in &mut ring {
        if let Event::Call(call) = event.clone()
            && records.contains(&call.step)
        {
            *event = Event::Side {
                work: SideWork::Record(call.step),
                space,
                span: call.span,
                is_conditional: false,
            };
        }
    }
    let can_wait = is_ring(&ring)
        && keep_apart(plan, body, &records)
        && output_can_wait(dependences, body, &records);
    can_wait.then_some((ring, records))
}

/// Whether the records and the work that overtakes them have no field in common, but to read it.
fn keep_apart(plan: &Plan, body: &[Statement], records: &[StepId]) -> bool {
    let [mut of_records, mut of_others] = [(); 2].map(|()| vec![Use::Unused; plan.fields.len()]);
    plan.program.walk_block(body, 0, &mut |statement, _| {
        let uses = match statement.action {
            Action::Step { step, .. } if records.contains(&step) => &mut of_records,
            Action::Step { .. }
            | Action::Swap(..)
            | Action::Collect { .. }
            | Action::Scatter(_) => &mut of_others,
            _ => return,
        };
        plan.each_use(std::slice::from_ref(statement), &mut |field, how| {
            uses[field.0] = uses[field.0].max(how)
        });
    });
    of_records
        .into_iter()
        .zip(of_others)
        .all(|(a, b)| a.min(b) == Use::Unused || a.max(b) == Use::Read)
}

/// What a statement takes from the cells, if tiles can work all of it out.
fn side_work(dependences: &Dependences, action: &Action) -> Option<Vec<(SideWork, Space)>> {
    let (ir, program) = (&dependences.nests.ir, &dependences.nests.ir.program);
    if let Some(reduction) = action.reduction() {
        let work = (SideWork::Reduction(reduction), program.reductions[reduction.0].space);
        return dependences.is_tiled_query(&ir.terms_of(reduction)).then(|| vec![work]);
    }
    let of_view = |(id, selection): (ViewId, &Selection)| {
        let view = &program.views[id.0];
        let cells = Domain::of(&program.grids, view.space, Some(selection)).typical().cells();
        let fits = are_few(program, cells.saturating_mul(view.values() as i64), view.space)
            && !selection.own
            && dependences.is_tiled_query(&ir.views[id.0]);
        fits.then_some((SideWork::View(id), view.space))
    };
    action.views().into_iter().map(of_view).collect()
}
