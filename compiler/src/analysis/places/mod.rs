//! What a program reads and writes at places: where that leaves a grid, which axes it relates, and
//! what the places depend on.

mod affine;
mod flatten;

use indexmap::IndexSet;
use itertools::Itertools;
use stencilc_plan::{
    Action, Array, CellCheck, Fault, FieldId, GridId, Result, Rule, Scatter, Selection, SourceSpan,
    Sources, Space, Statement,
};

pub use self::affine::{Affine, Forms};
pub use self::flatten::{Flattener, Position, indirect_nodes};
use super::bounds::Domain;
use crate::ir::{Input, Ir, NodeId, Op};

/// An axis of a reader's grid, and one of a field's that it goes along.
pub type Relation = [(GridId, usize); 2];

/// One coordinate of a read or a scatter that follows an axis of its statement.
struct Follower {
    check: CellCheck,
    form: Affine,
    relation: Relation,
    /// The least and the greatest, if the selection is known.
    range: Option<[i64; 2]>,
    /// `None` for a scatter.
    rules: Option<[Option<Rule>; 2]>,
}

/// Refuses a place that is sure to leave its grid, if that shows as plainly as for a shift.
pub fn check(ir: &Ir) -> Result<()> {
    for Follower { check, form, relation: [_, (grid, axis)], range, rules } in followers(ir)? {
        let along = &ir.program.grids[grid.0].axes[axis];
        let Some(range) =
            range.filter(|_| !along.periodic && !form.uses_reals && form.modulus == 0)
        else {
            continue;
        };
        let [least, greatest] = readable(rules.unwrap_or_default(), along.extent);
        if let Some(place) = range.into_iter().find(|place| !(least..=greatest).contains(place)) {
            return Err(check.failure(&ir.program, place));
        }
    }
    Ok(())
}

pub fn relations(ir: &Ir) -> Result<IndexSet<Relation>> {
    let followers = followers(ir)?.into_iter().filter(|it| it.rules.is_some() && it.form.scale > 0);
    Ok(followers.map(|it| it.relation).filter(|[a, b]| a.0 != b.0).collect())
}

/// The least and the greatest coordinate that meet no side without a rule.
pub fn readable(rules: [Option<Rule>; 2], extent: i64) -> [i64; 2] {
    let room = |side: usize| match (
        rules[side].map(|rule| rule.mirrored_cells(extent)),
        rules[1 - side],
    ) {
        (None, _) => Some(0),
        (Some(Some(cells)), None) => Some(cells),
        _ => None,
    };
    [room(0).map_or(i64::MIN, |room| -room), room(1).map_or(i64::MAX, |room| extent - 1 + room)]
}

fn followers(ir: &Ir) -> Result<Vec<Follower>> {
    let mut found = Vec::new();
    if ir.placements.is_empty() && ir.program.scatters.is_empty() {
        return Ok(found);
    }
    let (mut scratch, is_indirect, mut statements) =
        (ir.clone(), indirect_nodes(ir, &[]), Vec::new());
    ir.program.walk(|statement, _| statements.push(statement));
    for Statement { span, action } in statements {
        for (values, space, selection) in values_of(ir, action) {
            let mut flattener = Flattener::new(&mut scratch, &is_indirect, &[]);
            let values: Vec<_> = values
                .iter()
                .map(|&it| flattener.root(it, space).map_err(|it| it.at(*span)))
                .try_collect()?;
            let (graph, cells) =
                (&scratch.graph, Domain::of(&ir.program.grids, space, Some(selection)).cells);
            let mut forms = Forms::new(cells, &ir.program.grids[space.grid.0].axes);
            let is_known = selection.bounds().all(|bound| bound.known().is_some());
            let mut follow =
                |field: FieldId, places: &[NodeId], component: Option<usize>, span: SourceSpan| {
                    let declared = &ir.program.fields[field.0];
                    for (axis, &place) in declared.space.axes().cycle().zip(places) {
                        let Some(form @ Affine { axis: Some(own), .. }) = forms.of(graph, place)
                        else {
                            continue;
                        };
                        let fault = if component.is_some() {
                            Fault::Read(field, axis as u8)
                        } else {
                            Fault::Write(field, axis as u8)
                        };
                        found.push(Follower {
                            check: CellCheck { span, fault },
                            form,
                            relation: [(space.grid, own), (declared.space.grid, axis)],
                            range: is_known.then(|| form.over(&cells)),
                            rules: component.map(|it| declared.rules(it)[axis]),
                        });
                    }
                };
            for op in graph.operations(values.iter().copied()) {
                if let Op::Gather(Input::Read(field, component), list, Some(span)) = op {
                    follow(field, &graph.items(list)[1..], Some(component), span);
                }
            }
            if let Action::Collect { scatter, .. } = action {
                let Scatter { field, places, span, .. } = ir.program.scatters[scatter.0];
                follow(field, &values[..ir.views[places.0].len()], None, span);
            }
        }
    }
    Ok(found)
}

/// What a statement computes for cells, on which space and selection.
fn values_of<'a>(ir: &Ir, action: &'a Action) -> Vec<(Vec<NodeId>, Space, &'a Selection)> {
    let program = &ir.program;
    match action {
        Action::Step { step, selections } => {
            let lines = ir.steps[step.0]
                .assignments
                .iter()
                .chunk_by(|it| (program.fields[it.field.0].space, it.selection));
            lines
                .into_iter()
                .map(|((space, at), lines)| {
                    (lines.map(|it| it.value).collect(), space, &selections[at])
                })
                .collect()
        }
        Action::Reduce { reduction, selection, .. }
        | Action::ReduceAlong { reduction, selection, .. } => {
            vec![(
                vec![ir.reductions[reduction.0]],
                program.reductions[reduction.0].space,
                selection,
            )]
        }
        Action::Collect { scatter, selection } => {
            let Scatter { places, values, .. } = program.scatters[scatter.0];
            vec![(
                [&ir.views[places.0][..], &ir.views[values.0]].concat(),
                program.views[places.0].space,
                selection,
            )]
        }
        _ => action
            .views()
            .into_iter()
            .map(|(view, cells)| (ir.views[view.0].clone(), program.views[view.0].space, cells))
            .collect(),
    }
}

/// Of values without places, unless they read a buffer, which may change on one rank alone.
pub fn sources(ir: &Ir, values: impl IntoIterator<Item = NodeId>) -> Option<Sources> {
    let mut sources = Sources::default();
    for op in ir.graph.operations(values) {
        match op {
            Op::Input(Input::Slot(slot)) => sources.slots.push(slot),
            Op::Input(Input::Read(field, _)) => {
                sources.fields.push(field);
                sources.axes |= ir.program.fields[field.0].space.mask;
            }
            Op::Load(Input::Memory(field), ..) => sources.fields.push(field),
            Op::Load(Input::Window(window), ..) => sources.fields.push(ir.windows[window.0].field),
            Op::Coordinate(axis) | Op::Local(axis) => sources.axes |= 1 << axis,
            Op::Random(_) => sources.axes = u8::MAX,
            Op::Input(Input::Pending(..))
            | Op::Element(Input::Array(Array::Buffer(_) | Array::Storage(_)), _) => return None,
            _ => {}
        }
    }
    sources.fields = sources.fields.into_iter().sorted().dedup().collect();
    sources.slots.sort();
    Some(sources)
}

/// Of whether the checks in these values pass.
pub fn checked_sources(ir: &Ir, values: &[NodeId]) -> Option<Sources> {
    let deciding =
        ir.graph.operations(values.iter().copied()).into_iter().filter_map(|op| match op {
            Op::InRange { index, .. } => Some(index),
            Op::Guard { holds, .. } => Some(holds),
            // A scalar condition switches checks off.
            Op::Select(condition, ..) if matches!(ir.graph[condition].op, Op::Input(_)) => {
                Some(condition)
            }
            _ => None,
        });
    sources(ir, deciding)
}
