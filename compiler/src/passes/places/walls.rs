//! Gives the cells near a wall lines of their own, if its rule is to be spelt out. The interior
//! then pays nothing for it.

use itertools::Itertools;
use stencilc_plan::{Atom, CellBox, FieldId, Selection, Space, StepId};

use crate::analysis::bounds::Domain;
use crate::ir::{Assignment, Input, Ir, Op, Read};

/// A smaller interior is not worth further kernels.
const FEW_CELLS: i64 = 256;

/// Adds the selections of the parts, and gives those from which no shift of a `live` field leaves the grid.
pub fn set_apart(
    ir: &mut Ir,
    step: StepId,
    selections: &mut Vec<Selection>,
    live: &[FieldId],
) -> Vec<usize> {
    let (stencil, mut interiors) = (&ir.steps[step.0], Vec::new());
    if live.is_empty() || stencil.sweep.is_some() {
        return interiors;
    }
    let mut parts = vec![Vec::new(); selections.len()];
    for (at, lines) in stencil
        .assignments
        .iter()
        .into_group_map_by(|line| line.selection)
        .into_iter()
        .sorted_by_key(|it| it.0)
    {
        let (space, selection) =
            (ir.program.fields[lines[0].field.0].space, selections[at].clone());
        let Domain { cells, whole, .. } = Domain::of(&ir.program.grids, space, Some(&selection));
        let (mut interior, reads) =
            (cells, Read::all(ir, &lines.iter().map(|line| line.value).collect_vec()));
        for read in reads.iter().filter(|read| live.contains(&read.field)) {
            for axis in
                space.axes().filter(|&axis| !ir.program.grids[space.grid.0].axes[axis].periodic)
            {
                interior.lo[axis] = interior.lo[axis].max(-i64::from(read.offset[axis]));
                interior.hi[axis] =
                    interior.hi[axis].min(whole.hi[axis] - i64::from(read.offset[axis]));
            }
        }
        if interior == cells {
            interiors.push(at);
        } else if interior.cells() >= FEW_CELLS && selection.bounds().all(|it| it.known().is_some())
        {
            interiors.push(selections.len());
            for part in with_walls(space, interior, cells) {
                parts[at].push(selections.len());
                selections.push(narrowed(&selection, &part));
            }
        }
    }
    // A copy stays whole, so that it can become a rotation.
    let is_copy = |line: &Assignment| matches!(ir.graph[line.value].op, Op::Input(Input::Read(..)));
    let is_split = |line: &Assignment| !parts[line.selection].is_empty() && !is_copy(line);
    let mut lines = Vec::new();
    for (_, run) in &stencil.assignments.iter().chunk_by(|line| (line.selection, is_split(line))) {
        let run = run.copied().collect_vec();
        match is_split(&run[0]) {
            true => lines.extend(
                parts[run[0].selection]
                    .iter()
                    .cartesian_product(run)
                    .map(|(&selection, line)| Assignment { selection, ..line }),
            ),
            false => lines.extend(run),
        }
    }
    ir.steps[step.0].assignments = lines;
    interiors
}

/// The interior, and then the boxes around it.
fn with_walls(space: Space, interior: CellBox, mut rest: CellBox) -> Vec<CellBox> {
    let mut parts = vec![interior];
    for axis in space.axes() {
        let (mut below, mut above) = (rest, rest);
        (below.hi[axis], above.lo[axis]) = (interior.lo[axis], interior.hi[axis]);
        (rest.lo[axis], rest.hi[axis]) = (interior.lo[axis], interior.hi[axis]);
        parts.extend([below, above].into_iter().filter(|part| !part.is_empty()));
    }
    parts
}

fn narrowed(selection: &Selection, cells: &CellBox) -> Selection {
    let mut narrowed = selection.clone();
    for (axis, range) in narrowed.ranges.iter_mut().enumerate() {
        [range.lo, range.hi] =
            [cells.lo[axis], cells.hi[axis]].map(|bound| Atom::Constant(bound.into()));
    }
    narrowed
}
