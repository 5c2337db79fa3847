//! Divides a stencil into nests over cells, and finds the buffers that let each read see the
//! values from before the stencil: in place where no nest can see a new value, else double-buffered.

use itertools::{Itertools, izip};
use stencilc_plan::{
    Action, Array, DoubleBuffered, FieldId, MAX_AXES, Program, Reducer, ReductionId, Result,
    Selection,
};

use crate::analysis::bounds::{is_whole, misses};
use crate::analysis::ghosts::check_laps;
use crate::ir::{Assignment, Input, Ir, LoopNest, Nests, NodeId, Op, Read, Stencil, StepNests};

pub fn build_nests(mut ir: Ir) -> Result<Nests> {
    let (mut selected, mut swaps) = (vec![Vec::new(); ir.steps.len()], Vec::new());
    let mut reduced = vec![None; ir.reductions.len()];
    ir.program.walk(|statement, _| match &statement.action {
        Action::Reduce { reduction, selection, .. }
        | Action::ReduceAlong { reduction, selection, .. } => {
            reduced[reduction.0] = Some(selection.clone())
        }
        Action::Step { step, selections } => selected[step.0].clone_from(selections),
        &Action::Swap(a, b) => swaps.push([a, b]),
        _ => {}
    });
    let fields = &ir.program.fields;
    let (trades, copied): (Vec<_>, Vec<_>) =
        swaps.into_iter().unique().partition(|[a, b]| fields[a.0].is_stored_like(&fields[b.0]));
    let swaps = copied.into_iter().map(|pair| {
        let stencil = swap_by_copying(&mut ir, pair);
        (pair, loop_nests(&ir, &stencil, &[]))
    });
    let swaps = swaps.collect();
    let steps =
        ir.steps.iter().zip(&selected).map(|(stencil, cells)| loop_nests(&ir, stencil, cells));
    let reductions = izip!(&ir.program.reductions, reduced, (0..).map(ReductionId));
    let views = ir.program.views.iter().zip(&ir.views);
    let nests = Nests {
        steps: steps.collect(),
        reductions: reductions
            .map(|(it, cells, id)| LoopNest::query(&ir, it.space, cells, &ir.terms_of(id)))
            .collect(),
        views: views.map(|(it, values)| LoopNest::query(&ir, it.space, None, values)).collect(),
        trades,
        swaps,
        ir,
    };
    check_laps(&nests).map(|()| nests)
}

fn swap_by_copying(ir: &mut Ir, [a, b]: [FieldId; 2]) -> Stencil {
    let first = &ir.program.fields[a.0];
    let lines = (0..first.component_count()).cartesian_product([(a, b), (b, a)]);
    let assignments = lines.map(|(component, (field, from))| {
        let value = ir.graph.exact(Op::Input(Input::Read(from, component)), first.element);
        Assignment { field, component, selection: 0, value }
    });
    Stencil {
        name: format!("swap_{}", first.name),
        span: first.span,
        assignments: assignments.collect(),
        sweep: None,
        with_ghosts: true,
    }
}

pub fn loop_nests(ir: &Ir, stencil: &Stencil, selections: &[Selection]) -> StepNests {
    reducing_nests(ir, stencil, selections, Vec::new())
}

/// The first nest also reduces these terms.
pub fn reducing_nests(
    ir: &Ir,
    stencil: &Stencil,
    selections: &[Selection],
    mut reduced: Vec<(Reducer, NodeId)>,
) -> StepNests {
    let program = &ir.program;
    let chains =
        if stencil.sweep.is_some() { Vec::new() } else { rotated(ir, stencil, selections) };
    let inherits = |field| chains.iter().any(|(_, rotated)| rotated.contains(&field));

    let mut nests: Vec<LoopNest> = Vec::new();
    for &line in stencil.assignments.iter().filter(|line| !inherits(line.field)) {
        let field = &program.fields[line.field.0];
        let chosen = stencil.sweep.is_none() && !stencil.with_ghosts;
        let selection = chosen.then(|| (line.selection, selections[line.selection].clone()));
        let earliest = nests.iter().rposition(|nest| nest.writes(line.field, line.component));
        let candidates = &mut nests[earliest.unwrap_or(0)..];
        match candidates.iter_mut().find(|p| p.space == field.space && p.selection == selection) {
            Some(nest) => nest.assignments.push(line),
            None => nests.push(LoopNest {
                space: field.space,
                selection,
                margin: if stencil.with_ghosts { field.manual_halo.unwrap_or(0) } else { 0 },
                sweep: stencil.sweep,
                assignments: vec![line],
                reduced: std::mem::take(&mut reduced),
                reads: Vec::new(),
                accesses: Vec::new(),
            }),
        }
    }
    let values = |nest: &LoopNest| {
        let terms = nest.reduced.iter().map(|it| it.1);
        nest.assignments.iter().map(|line| line.value).chain(terms).collect_vec()
    };
    for nest in &mut nests {
        (nest.reads, nest.accesses) = (Read::all(ir, &values(nest)), ir.accesses(&values(nest)));
    }

    let all_values = nests.iter().flat_map(values).collect_vec();
    let whole_reads = (ir.graph.instances(&all_values).into_iter())
        .filter_map(|(id, _)| match ir.graph[id].op {
            Op::Element(Input::Array(Array::Storage(field)), _)
            | Op::Load(Input::Memory(field), ..) => Some(field),
            Op::Load(Input::Window(window), ..) => {
                Some(&ir.windows[window.0]).filter(|it| it.may_be_field).map(|it| it.field)
            }
            _ => None,
        })
        .collect_vec();
    let targets = nests.iter().flat_map(|nest| &nest.assignments).map(|line| line.field).unique();
    let double_buffered = targets.filter(|_| stencil.sweep.is_none()).filter_map(|field| {
        let rotated =
            chains.iter().find(|(first, _)| *first == field).map(|(_, rotated)| rotated.clone());
        let rotated = rotated.unwrap_or_default();
        let reuses_oldest = rotated.last().is_some_and(|&last| {
            !whole_reads.contains(&last) && can_overwrite(&nests, field, last)
        });
        let needed = !rotated.is_empty()
            || whole_reads.contains(&field)
            || would_see_new_values(program, &nests, field);
        needed.then_some(DoubleBuffered { field, rotated, reuses_oldest })
    });
    let double_buffered = double_buffered.collect();
    StepNests {
        name: stencil.name.clone(),
        selections: selections.to_vec(),
        nests,
        double_buffered,
    }
}

fn would_see_new_values(program: &Program, nests: &[LoopNest], field: FieldId) -> bool {
    nests.iter().enumerate().any(|(position, reader)| {
        reader.reads.iter().filter(|read| read.field == field).any(|read| {
            let own_cell = read.offset == [0; MAX_AXES];
            let writers = &nests[..position + usize::from(!own_cell)];
            writers.iter().any(|writer| {
                writer.writes(field, read.component) && !misses(program, reader, read, writer)
            })
        })
    })
}

/// Whether each cell of `oldest` is read only just before `field`'s new value would replace it.
fn can_overwrite(nests: &[LoopNest], field: FieldId, oldest: FieldId) -> bool {
    nests.iter().enumerate().all(|(position, nest)| {
        nest.reads.iter().filter(|read| read.field == oldest).all(|read| {
            let first_writer = nests.iter().position(|nest| nest.writes(field, read.component));
            read.offset == [0; MAX_AXES] && first_writer == Some(position)
        })
    })
}

/// For each computed field `u`, the chain `p = old(u); q = old(p); ...` that needs no copying.
fn rotated(ir: &Ir, stencil: &Stencil, selections: &[Selection]) -> Vec<(FieldId, Vec<FieldId>)> {
    let program = &ir.program;
    let is_copy = |copy: FieldId, of: FieldId| {
        let (to, from) = (&program.fields[copy.0], &program.fields[of.0]);
        let lines = || stencil.assignments.iter().filter(|line| line.field == copy);
        copy != of
            && to.manual_halo.is_none()
            && to.is_stored_like(from)
            && lines().map(|line| line.component).unique().count() == to.component_count()
            && lines().all(|line| {
                ir.graph[line.value].op == Op::Input(Input::Read(of, line.component))
                    && is_whole(&program.grids, to.space, &selections[line.selection])
            })
    };
    let targets = stencil.assignments.iter().map(|line| line.field).unique().collect_vec();
    let copy_of = |of: &FieldId| targets.iter().copied().find(|&copy| is_copy(copy, *of));
    let computed = targets.iter().filter(|&&field| !targets.iter().any(|&of| is_copy(field, of)));
    computed
        .map(|first| (*first, std::iter::successors(copy_of(first), copy_of).collect()))
        .collect()
}
