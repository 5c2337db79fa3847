//! Divides a stencil into passes over cells, and finds the buffers that let each read see the
//! values from before the stencil: in place where no pass can see a new value, else staged.

use itertools::Itertools;
use stencilc_plan::{
    Array, Atom, FieldId, MAX_AXES, Point, Program, Range, Reducer, Selection, Space, Staged,
};

use crate::ir::{Assignment, Checked, Input, NodeId, Offset, Op, Stencil, Sweep};

/// The work of one launch.
pub struct Pass {
    pub space: Space,
    /// The index of the statement's selection, and that selection; `None` for all cells.
    pub selection: Option<(usize, Selection)>,
    pub margin: i64,
    pub sweep: Option<Sweep>,
    pub assignments: Vec<Assignment>,
    /// A term that is reduced over the same cells, in terms of the values before the pass.
    pub reduction: Option<(Reducer, NodeId)>,
    pub reads: Vec<Read>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Read {
    pub field: FieldId,
    pub component: usize,
    /// 0 on the axes that the field lacks.
    pub offset: Offset,
}

pub struct Passes {
    pub name: String,
    pub selections: Vec<Selection>,
    pub passes: Vec<Pass>,
    pub staged: Vec<Staged>,
}

impl Pass {
    pub fn query(checked: &Checked, space: Space, values: &[NodeId]) -> Self {
        let reads = reads(checked, values);
        Self {
            space,
            selection: None,
            margin: 0,
            sweep: None,
            assignments: Vec::new(),
            reduction: None,
            reads,
        }
    }

    pub fn writes(&self, field: FieldId, component: usize) -> bool {
        self.assignments.iter().any(|line| (line.field, line.component) == (field, component))
    }

    pub fn assigns(&self, field: FieldId) -> bool {
        self.assignments.iter().any(|line| line.field == field)
    }

    fn range(&self, axis: usize) -> Option<Range> {
        self.selection.as_ref().map(|(_, selection)| selection.ranges[axis])
    }

    /// The selected cells along an axis, as far as they are known when compiling.
    pub fn bounds(&self, program: &Program, axis: usize) -> (i64, i64) {
        let extent = program.grids[self.space.grid.0].axes[axis].extent;
        let known = |atom, otherwise| match atom {
            Atom::Constant(value) => value.as_i64().clamp(0, extent),
            Atom::Slot(_) => otherwise,
        };
        self.range(axis).map_or((0, extent), |range| (known(range.lo, 0), known(range.hi, extent)))
    }

    /// At most how many cells a rank computes along each axis.
    pub fn extents(&self, program: &Program) -> Point {
        std::array::from_fn(
            |axis| if self.space.has(axis) { self.extent(program, axis) } else { 1 },
        )
    }

    fn extent(&self, program: &Program, axis: usize) -> i64 {
        let (lo, hi) = self.bounds(program, axis);
        let block = program.grids[self.space.grid.0].axes[axis].largest_block();
        let fixed = self.range(axis).is_some_and(|range| range.fixed);
        if fixed { 1 } else { (hi - lo).clamp(1, block) + 2 * self.margin }
    }

    pub fn covers_all(&self, program: &Program) -> bool {
        self.selection.as_ref().is_none_or(|(_, cells)| is_whole(program, self.space, cells))
    }

    /// Whether what this pass reads at `offset` provably misses what `writer` selects. Reads
    /// beyond the block do not count, as they find ghost cells copied beforehand.
    fn misses(&self, program: &Program, offset: Offset, writer: &Self, field: FieldId) -> bool {
        program.fields[field.0].space.axes().any(|axis| {
            let ((lo, hi), (first, end)) =
                (self.bounds(program, axis), writer.bounds(program, axis));
            let shift = i64::from(offset[axis]);
            let same_plane =
                self.range(axis).is_some_and(|r| r.fixed && writer.range(axis) == Some(r));
            hi + shift <= first || end <= lo + shift || same_plane && shift != 0
        })
    }
}

pub fn plan_passes(checked: &Checked, stencil: &Stencil, selections: &[Selection]) -> Passes {
    let program = &checked.program;
    let chains =
        if stencil.sweep.is_some() { Vec::new() } else { heirs(checked, stencil, selections) };
    let inherits = |field| chains.iter().any(|(_, heirs)| heirs.contains(&field));

    let mut passes: Vec<Pass> = Vec::new();
    for &line in stencil.assignments.iter().filter(|line| !inherits(line.field)) {
        let field = &program.fields[line.field.0];
        let chosen = stencil.sweep.is_none() && !stencil.with_ghosts;
        let selection = chosen.then(|| (line.selection, selections[line.selection].clone()));
        let earliest = passes.iter().rposition(|pass| pass.writes(line.field, line.component));
        let candidates = &mut passes[earliest.unwrap_or(0)..];
        match candidates.iter_mut().find(|p| p.space == field.space && p.selection == selection) {
            Some(pass) => pass.assignments.push(line),
            None => passes.push(Pass {
                space: field.space,
                selection,
                margin: if stencil.with_ghosts { field.manual_halo.unwrap_or(0) } else { 0 },
                sweep: stencil.sweep,
                assignments: vec![line],
                reduction: None,
                reads: Vec::new(),
            }),
        }
    }
    let values = |pass: &Pass| pass.assignments.iter().map(|line| line.value).collect_vec();
    for pass in &mut passes {
        pass.reads = reads(checked, &values(pass));
    }

    let all_values = passes.iter().flat_map(values).collect_vec();
    let whole_reads = (checked.graph.instances(&all_values).into_iter())
        .filter_map(|(id, _)| match checked.graph[id].op {
            Op::Element(Input::Array(Array::Storage(field)), _) => Some(field),
            _ => None,
        })
        .collect_vec();
    let targets = passes.iter().flat_map(|pass| &pass.assignments).map(|line| line.field).unique();
    let staged = targets.filter(|_| stencil.sweep.is_none()).filter_map(|field| {
        let heirs =
            chains.iter().find(|(first, _)| *first == field).map(|(_, heirs)| heirs.clone());
        let heirs = heirs.unwrap_or_default();
        let reuses_last_heir =
            heirs.last().is_some_and(|&last| can_overwrite(&passes, field, last));
        let needed = !heirs.is_empty()
            || whole_reads.contains(&field)
            || would_see_new_values(program, &passes, field);
        needed.then_some(Staged { field, heirs, reuses_last_heir })
    });
    let staged = staged.collect();
    Passes { name: stencil.name.clone(), selections: selections.to_vec(), passes, staged }
}

fn reads(checked: &Checked, values: &[NodeId]) -> Vec<Read> {
    let read = |(id, at): (NodeId, Offset)| {
        let Op::Input(Input::Read(field, component)) = checked.graph[id].op else { return None };
        let space = checked.program.fields[field.0].space;
        let offset = std::array::from_fn(|axis| if space.has(axis) { at[axis] } else { 0 });
        Some(Read { field, component, offset })
    };
    checked.graph.instances(values).into_iter().filter_map(read).unique().collect()
}

fn is_whole(program: &Program, space: Space, selection: &Selection) -> bool {
    let whole = space.whole(&program.grids);
    space.axes().all(|axis| {
        let Range { lo, hi, .. } = selection.ranges[axis];
        lo == Atom::Constant(0i64.into()) && hi == Atom::Constant(whole.hi[axis].into())
    })
}

fn would_see_new_values(program: &Program, passes: &[Pass], field: FieldId) -> bool {
    passes.iter().enumerate().any(|(turn, reader)| {
        reader.reads.iter().filter(|read| read.field == field).any(|read| {
            let own_cell = read.offset == [0; MAX_AXES];
            let writers = &passes[..turn + usize::from(!own_cell)];
            writers.iter().any(|writer| {
                writer.writes(field, read.component)
                    && !reader.misses(program, read.offset, writer, field)
            })
        })
    })
}

/// Whether each cell of `heir` is read only just before `field`'s new value would replace it.
fn can_overwrite(passes: &[Pass], field: FieldId, heir: FieldId) -> bool {
    passes.iter().enumerate().all(|(turn, pass)| {
        pass.reads.iter().filter(|read| read.field == heir).all(|read| {
            let first_writer = passes.iter().position(|pass| pass.writes(field, read.component));
            read.offset == [0; MAX_AXES] && first_writer == Some(turn)
        })
    })
}

/// For each computed field `u`, the chain `p = old(u); q = old(p); ...` that needs no copying.
fn heirs(
    checked: &Checked,
    stencil: &Stencil,
    selections: &[Selection],
) -> Vec<(FieldId, Vec<FieldId>)> {
    let program = &checked.program;
    let is_copy = |heir: FieldId, of: FieldId| {
        let (to, from) = (&program.fields[heir.0], &program.fields[of.0]);
        let lines = || stencil.assignments.iter().filter(|line| line.field == heir);
        heir != of
            && to.manual_halo.is_none()
            && super::storage::stored_alike(to, from)
            && lines().map(|line| line.component).unique().count() == to.component_count()
            && lines().all(|line| {
                checked.graph[line.value].op == Op::Input(Input::Read(of, line.component))
                    && is_whole(program, to.space, &selections[line.selection])
            })
    };
    let targets = stencil.assignments.iter().map(|line| line.field).unique().collect_vec();
    let heir_of = |of: &FieldId| targets.iter().copied().find(|&heir| is_copy(heir, *of));
    let computed = targets.iter().filter(|&&field| !targets.iter().any(|&of| is_copy(field, of)));
    computed
        .map(|first| (*first, std::iter::successors(heir_of(first), heir_of).collect()))
        .collect()
}
