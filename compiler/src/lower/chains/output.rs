//! Makes side work of the reductions and looks at cells that only feed a loop's output.

use itertools::Itertools;
use stencilc_plan::{Action, Selection, SideWork, Space, Statement, ViewId};

use super::events::{Event, is_ring};
use crate::analysis::bounds::Domain;
use crate::analysis::dependence::Dependences;
use crate::analysis::output::output_can_wait;
use crate::lower::sparse::are_few;

/// The loop's events without its barriers, if all of those are such statements of its body.
pub fn with_waiting_output(
    dependences: &Dependences,
    body: &[Statement],
    events: &[Event],
) -> Option<Vec<Event>> {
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
    (is_ring(&ring) && output_can_wait(dependences, body)).then_some(ring)
}

/// What a statement takes from the cells, if tiles can work all of it out.
fn side_work(dependences: &Dependences, action: &Action) -> Option<Vec<(SideWork, Space)>> {
    let (ir, program) = (&dependences.nests.ir, &dependences.nests.ir.program);
    if let Action::Reduce { reduction, .. } = *action {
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
