//! Which kind of places a line has, and what that costs. The same for reductions along axes.

use std::collections::BTreeSet;

use itertools::Itertools;
use stencilc_plan::{
    Access, Action, FieldId, KernelSource, LoadTarget, Plan, ReductionId, Route, ScatterId,
    Selection, Slot, Sources, Statement,
};

use super::Explainer;
use super::work::Lines;

/// What the body of a loop may assign.
#[derive(Default)]
pub(super) struct Changes {
    fields: BTreeSet<FieldId>,
    slots: BTreeSet<Slot>,
}

impl Changes {
    pub fn in_loop(plan: &Plan, counter: &[Slot], body: &[Statement]) -> Self {
        let mut changes = Self { slots: counter.iter().copied().collect(), ..Self::default() };
        plan.program.walk_block(body, 0, &mut |Statement { action, .. }, _| {
            changes.slots.extend(action.sets());
            match *action {
                Action::Step { step, .. } => changes.fields.extend(plan.steps[step.0].targets()),
                Action::Swap(a, b) => changes.fields.extend([a, b]),
                Action::Scatter(id) => changes.fields.extend([plan.program.scatters[id.0].field]),
                Action::ReduceAlong { target, .. }
                | Action::Load { target: LoadTarget::Field(target), .. } => {
                    changes.fields.extend([target])
                }
                _ => {}
            }
        });
        changes
    }
}

/// The kind of places that are not affine, and how often they are worked out.
fn kind(sources: &Sources, changes: Option<&Changes>) -> (&'static str, &'static str) {
    let Some(Changes { fields, slots }) = changes else { return ("computed places", "once") };
    match sources.fields.iter().any(|it| fields.contains(it))
        || sources.slots.iter().any(|it| slots.contains(it))
    {
        true => ("places that change", "each time"),
        false => ("places that stay the same", "once for the loop"),
    }
}

impl Explainer<'_> {
    pub(super) fn access(
        &self,
        Access { field, sources, route }: &Access,
        changes: Option<&Changes>,
    ) -> String {
        let places = sources.as_ref().map_or("affine places", |sources| kind(sources, changes).0);
        let way = match *route {
            Route::Block => "within the block".into(),
            Route::Halo => "through its ghost cells".into(),
            Route::Window(id) => {
                format!(
                    "from their owners, who are found {}",
                    kind(&self.host.plan().windows[id.0].window.sources, changes).1
                )
            }
        };
        format!("{} at {places}, {way}", self.name(*field))
    }

    pub(super) fn scatter(
        &self,
        id: ScatterId,
        selection: &Selection,
        changes: Option<&Changes>,
    ) -> Lines {
        let plan = self.host.plan();
        let (scatter, (places, how_often)) =
            (&plan.program.scatters[id.0], kind(&plan.scatters[id.0].sources, changes));
        let launch = std::slice::from_ref(&plan.views[scatter.values.0].launch);
        let writes = format!(
            "{} at {places}, whose owners and order are found {how_often}",
            self.name(scatter.field)
        );
        [
            vec![("scatters", writes)],
            self.launches(launch, std::slice::from_ref(selection), changes),
        ]
        .concat()
    }

    pub(super) fn along(
        &self,
        id: ReductionId,
        target: FieldId,
        selection: &Selection,
        changes: Option<&Changes>,
    ) -> Lines {
        let (launch, kept) =
            (&self.host.plan().reductions[id.0].launch, self.program.fields[target.0].space);
        let axes = launch
            .space
            .axes()
            .filter(|&axis| !kept.has(axis))
            .map(|axis| &self.program.grids[kept.grid.0].axes[axis]);
        let sharing = match axes.clone().map(|axis| axis.blocks).product::<i64>() {
            1 => "within the block".into(),
            ranks => format!("and one collective among {ranks} ranks"),
        };
        let text =
            format!("along {}, in one pass {sharing}", axes.map(|axis| &axis.name).join(", "));
        [
            vec![("reduces", text)],
            self.launches(std::slice::from_ref(launch), std::slice::from_ref(selection), changes),
        ]
        .concat()
    }
}
