//! Says what may be reordered in a loop. Every strategy takes its legality from here.
//!
//! A step may be *deferred* if it can run later, among other steps, as long as nothing looks at the
//! fields. It may be *recomputed* if, beyond that, any rank can work out any of its cells.

use itertools::Itertools;
use stencilc_plan::{
    Action, Array, Effects, FieldId, Hazard, Program, Rule, Slot, Space, Statement, StepId,
};

use super::scalars::{self, Slots};
use crate::ir::{Input, Ir, Nests, NodeId, Op, Read, StepNests};

/// The most steps that share a reduction's kernel.
pub const MOST_BEFORE_REDUCTION: usize = 4;
/// In how many ways one read may meet the walls. Each is a select.
const MOST_WALL_CASES: i64 = 256;

pub struct Dependences<'a> {
    pub nests: &'a Nests,
    per_rank: Slots,
}

impl<'a> Dependences<'a> {
    pub fn of(nests: &'a Nests) -> Self {
        Self { nests, per_rank: scalars::per_rank(&nests.ir.program) }
    }

    pub fn is_per_rank(&self, slot: Slot) -> bool {
        self.per_rank.contains(&slot)
    }

    /// Whether a statement other than a step needs all earlier steps done.
    pub fn waits(&self, action: &Action) -> bool {
        let copies = |pair: [FieldId; 2]| self.nests.swaps.iter().any(|swap| swap.0 == pair);
        action.effects().contains(Effects::WAITS)
            || matches!(*action, Action::Swap(a, b) if copies([a, b]))
    }

    /// The space of the step's targets, if it may be deferred.
    ///
    /// Shifts into manual halos and along sweeps are not in `Launch::reach`; a failed check must
    /// stop the run at once; and a buffer may change on one rank alone, which cannot catch up by
    /// itself.
    pub fn deferred(&self, id: StepId) -> Result<Space, Hazard> {
        self.deferred_with(id, |_| false)
    }

    /// The step may read the fields that pass the test at places, where it needs no window or check.
    fn deferred_with(
        &self,
        id: StepId,
        may_load: impl Fn(FieldId) -> bool,
    ) -> Result<Space, Hazard> {
        let (ir, stencil) = (&self.nests.ir, &self.nests.ir.steps[id.0]);
        let operations = ir.graph.operations(self.values(id));
        let targets = || stencil.assignments.iter().map(|line| line.field);
        let is_manual = |field: FieldId| ir.program.fields[field.0].manual_halo.is_some();
        let is_unruly = |op: &Op<Input>| match *op {
            Op::Load(Input::Memory(field), ..) => !may_load(field),
            _ => reads_at_places(&[*op]),
        };
        refuse([
            (stencil.assignments.is_empty(), Hazard::Empty),
            (stencil.sweep.is_some(), Hazard::Sweep),
            (targets().chain(fields_read(&operations)).any(is_manual), Hazard::ManualHalo),
            (operations.iter().any(reads_memory), Hazard::Buffer),
            (operations.iter().any(is_unruly), Hazard::Place),
            (checks_indices(&operations), Hazard::CheckedIndex),
        ])?;
        let mut spaces = targets().map(|field| ir.program.fields[field.0].space);
        spaces.all_equal_value().map_err(|_| Hazard::MixedAxes)
    }

    /// Like [`Self::deferred`], for tiles. They cannot copy new values back, and change no other grid.
    pub fn tiled(&self, id: StepId) -> Result<Space, Hazard> {
        let StepNests { nests, double_buffered, .. } = &self.nests.steps[id.0];
        let program = &self.nests.ir.program;
        let flips = double_buffered.iter().all(|it| {
            it.flips(program, |component| {
                let writers = nests.iter().filter(|nest| nest.writes(it.field, component));
                writers.map(|nest| nest.domain(program).typical()).collect()
            })
        });
        let is_elsewhere = |field: FieldId| {
            nests.iter().all(|nest| nest.space.grid != program.fields[field.0].space.grid)
        };
        self.deferred_with(id, is_elsewhere)
            .and_then(|space| flips.then_some(space).ok_or(Hazard::CopiedBack))
    }

    /// Like [`Self::deferred`], for a count of iterations. All ranks must see it end alike.
    pub fn counted(&self, id: StepId) -> Result<Space, Hazard> {
        refuse([(self.slots(id).into_iter().any(|slot| self.is_per_rank(slot)), Hazard::PerRank)])?;
        self.deferred(id)
    }

    pub fn recomputed(&self, id: StepId) -> Result<Space, Hazard> {
        let reads = self.nests.steps[id.0].nests.iter().flat_map(|nest| &nest.reads);
        self.counted(id).and_then(|space| self.composed(self.values(id), reads).map(|()| space))
    }

    /// Whether the cells that some values read may be computed on the spot, boundary rules and all.
    pub fn composed<'r>(
        &self,
        values: impl IntoIterator<Item = NodeId>,
        reads: impl Iterator<Item = &'r Read>,
    ) -> Result<(), Hazard> {
        let ir = &self.nests.ir;
        let operations = operations_with_rules(ir, values);
        let mirrors = reads.map(|read| mirrored(&ir.program, read).collect_vec()).collect_vec();
        let cases =
            |axes: &Vec<(i64, i64)>| axes.iter().map(|it| it.0 + 1).fold(1, i64::saturating_mul);
        refuse([
            (operations.iter().any(|op| matches!(op, Op::Local(_))), Hazard::Local),
            (checks_indices(&operations), Hazard::CheckedIndex),
            (
                mirrors.iter().flatten().any(|(shift, extent)| shift >= extent),
                Hazard::MirroredTwice,
            ),
            (mirrors.iter().any(|axes| cases(axes) > MOST_WALL_CASES), Hazard::DeepMirror),
        ])
    }

    /// Whether a reduction's terms or a view's values may be worked out in tiles, among the steps.
    pub fn is_tiled_query(&self, values: &[NodeId]) -> bool {
        let ir = &self.nests.ir;
        let operations = ir.graph.operations(values.iter().copied());
        let is_manual = |field: FieldId| ir.program.fields[field.0].manual_halo.is_some();
        values.iter().all(|&value| is_total(ir, value))
            && !fields_read(&operations).any(is_manual)
            && !operations.iter().any(reads_memory)
    }

    /// The run scalars that a step and its selections read.
    pub fn slots(&self, id: StepId) -> Vec<Slot> {
        let bounds = self.nests.steps[id.0].selections.iter().flat_map(|it| it.bounds());
        let scalars = slots_read(&self.nests.ir, self.values(id)).into_iter();
        scalars.chain(bounds.filter_map(|bound| bound.slot())).unique().collect()
    }

    /// The first statement in or under this one that touches the fields, unless the run fails.
    pub fn first_work<'s>(&self, statement: &'s Statement) -> Option<&'s Statement>
    where
        'a: 's,
    {
        let action = &statement.action;
        if action.effects().intersects(Effects::STEPS | Effects::WAITS) {
            return Some(statement);
        }
        let blocks = self.nests.ir.program.blocks(action);
        let blocks = blocks.filter(|_| !action.effects().contains(Effects::CHECKS));
        blocks.flatten().find_map(|inner| self.first_work(inner))
    }

    fn values(&self, id: StepId) -> impl Iterator<Item = NodeId> {
        self.nests.ir.steps[id.0].assignments.iter().map(|line| line.value)
    }
}

/// Whether a value may be computed for cells that do not count.
pub fn is_total(ir: &Ir, value: NodeId) -> bool {
    let operations = operations_with_rules(ir, [value]);
    !checks_indices(&operations) && !reads_at_places(&operations)
}

pub fn slots_read(ir: &Ir, values: impl IntoIterator<Item = NodeId>) -> Vec<Slot> {
    let slots = ir.graph.operations(values).into_iter().filter_map(|op| match op {
        Op::Input(Input::Slot(slot)) => Some(slot),
        _ => None,
    });
    slots.collect()
}

pub fn fields_read(operations: &[Op<Input>]) -> impl Iterator<Item = FieldId> {
    let fields = operations.iter().filter_map(|op| match *op {
        Op::Input(Input::Read(field, _)) => Some(field),
        _ => None,
    });
    fields.unique()
}

/// The first hazard that applies.
fn refuse<const N: usize>(hazards: [(bool, Hazard); N]) -> Result<(), Hazard> {
    hazards.into_iter().find(|hazard| hazard.0).map_or(Ok(()), |hazard| Err(hazard.1))
}

/// The operations of some values, and of the boundary rules of the fields that they read.
fn operations_with_rules(ir: &Ir, values: impl IntoIterator<Item = NodeId>) -> Vec<Op<Input>> {
    let own = ir.graph.operations(values);
    let rules = fields_read(&own).flat_map(|field| ir.boundaries[field.0].iter().flatten());
    let of_rules = ir.graph.operations(rules.flatten().copied());
    [own, of_rules].concat()
}

fn reads_memory(op: &Op<Input>) -> bool {
    matches!(op, Op::Element(Input::Array(Array::Buffer(_) | Array::Storage(_)), _))
}

fn checks_indices(operations: &[Op<Input>]) -> bool {
    operations.iter().any(Op::is_check)
}

pub fn reads_at_places(operations: &[Op<Input>]) -> bool {
    operations.iter().any(|op| matches!(op, Op::Load(..) | Op::Guard { .. }))
}

/// The length of the shift and the extent, for each axis along which a read may be mirrored.
fn mirrored(program: &Program, read: &Read) -> impl Iterator<Item = (i64, i64)> {
    let field = &program.fields[read.field.0];
    field.space.axes().filter_map(move |axis| {
        let shift = i64::from(read.offset[axis]);
        field.rules(read.component)[axis][usize::from(shift > 0)]
            .filter(|&rule| rule != Rule::Constant)?;
        Some((shift.abs(), program.grids[field.space.grid.0].axes[axis].extent))
    })
}
