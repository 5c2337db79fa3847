//! Says whether a step may be computed again for a neighbour's cells, and for cells that do not
//! count.

use itertools::Itertools;
use stencilc_plan::{Array, FieldId, Program, Rule, Selection, Slot, Space};

use super::slots::{Slots, slot_of};
use crate::ir::{Input, Ir, NodeId, Op, Read, Stencil, StepNests};

/// In how many ways one read may meet the walls. Each is a select.
const MOST_WALL_CASES: i64 = 256;

/// The operations of some values, and of the boundary rules of the fields that they read.
pub fn operations_with_rules(ir: &Ir, values: &[NodeId]) -> Vec<Op<Input>> {
    let own = ir.graph.operations(values.iter().copied());
    let rules = fields_read(&own).flat_map(|field| ir.boundaries[field.0].iter().flatten());
    let of_rules = ir.graph.operations(rules.flatten().copied());
    [own, of_rules].concat()
}

pub fn fields_read(operations: &[Op<Input>]) -> impl Iterator<Item = FieldId> {
    let fields = operations.iter().filter_map(|op| match *op {
        Op::Input(Input::Read(field, _)) => Some(field),
        _ => None,
    });
    fields.unique()
}

pub fn checks_indices(operations: &[Op<Input>]) -> bool {
    operations.iter().any(|op| matches!(op, Op::InRange { .. }))
}

/// What fusing needs to know of a step.
pub struct Traits {
    pub slots: Vec<Slot>,
    pub can_fail: bool,
    /// The space of all its targets, or why it must run on its own.
    pub space: Result<Space, String>,
}

impl Traits {
    pub fn of(ir: &Ir, stencil: &Stencil, step: &StepNests, per_rank: &Slots) -> Self {
        let values = stencil.assignments.iter().map(|line| line.value).collect_vec();
        let operations = operations_with_rules(ir, &values);
        let scalars = operations.iter().filter_map(|op| match *op {
            Op::Input(Input::Slot(slot)) => Some(slot),
            _ => None,
        });
        let slots = scalars.chain(step.selections.iter().flat_map(bounds)).unique().collect_vec();
        let space = if slots.iter().any(|slot| per_rank.contains(slot)) {
            Err("reads a value that may differ from rank to rank")
        } else {
            common_space(ir, stencil, step, &operations)
        };
        let space = space.map_err(|reason| format!("`{}` {reason}", stencil.name));
        Self { slots, can_fail: checks_indices(&operations), space }
    }
}

fn bounds(selection: &Selection) -> impl Iterator<Item = Slot> {
    selection.ranges.iter().flat_map(|range| [range.lo, range.hi]).filter_map(slot_of)
}

/// The length of the shift and the extent, for each axis along which a read may be mirrored.
fn mirrored(program: &Program, read: &Read) -> impl Iterator<Item = (i64, i64)> {
    let field = &program.fields[read.field.0];
    field.space.axes().filter_map(move |axis| {
        let shift = i64::from(read.offset[axis]);
        field.boundary[axis][usize::from(shift > 0)].filter(|&rule| rule != Rule::Constant)?;
        Some((shift.abs(), program.grids[field.space.grid.0].axes[axis].extent))
    })
}

fn common_space(
    ir: &Ir,
    stencil: &Stencil,
    step: &StepNests,
    operations: &[Op<Input>],
) -> Result<Space, &'static str> {
    let program = &ir.program;
    let targets = || stencil.assignments.iter().map(|line| line.field);
    let is_manual = |field: FieldId| program.fields[field.0].manual_halo.is_some();
    let reads_memory = |op: &Op<Input>| {
        matches!(op, Op::Element(Input::Array(Array::Buffer(_) | Array::Storage(_)), _))
    };
    let reads = || step.nests.iter().flat_map(|nest| &nest.reads);
    // One mirror image must be enough to bring a read back into the grid.
    let mirrors_twice =
        reads().flat_map(|read| mirrored(program, read)).any(|(shift, extent)| shift >= extent);
    let cases =
        |read| mirrored(program, read).map(|(shift, _)| shift + 1).fold(1, i64::saturating_mul);
    let obstacles = [
        (stencil.sweep.is_some(), "is a sweep"),
        (
            targets().chain(fields_read(operations)).any(is_manual),
            "uses a field with a manual halo",
        ),
        (operations.iter().any(|op| matches!(op, Op::Local(_))), "uses `local`"),
        (operations.iter().any(reads_memory), "reads a buffer"),
        (checks_indices(operations), "computes an index that may be out of range"),
        (mirrors_twice, "reads further than the grid is wide"),
        (reads().any(|read| cases(read) > MOST_WALL_CASES), "reads too far beyond a wall"),
    ];
    match obstacles.into_iter().find(|&(applies, _)| applies) {
        Some((_, reason)) => Err(reason),
        None => (targets().map(|field| program.fields[field.0].space).all_equal_value())
            .map_err(|_| "assigns fields with different axes"),
    }
}
