//! Stencils and queries as loop nests: the form from which memory, kernels and the plan are made.

use itertools::Itertools;
use stencilc_plan::{
    Access, DoubleBuffered, FieldId, Need, Range, Reducer, ReductionId, Selection, Space,
};

use super::{Assignment, Input, Ir, NodeId, Offset, Op, Sweep};

/// The lists are indexed by the ids of the program.
pub struct Nests {
    pub ir: Ir,
    pub steps: Vec<StepNests>,
    pub reductions: Vec<LoopNest>,
    pub views: Vec<LoopNest>,
    /// The fields that swap by trading allocations.
    pub trades: Vec<[FieldId; 2]>,
    /// Those that are stored differently, and swap by copying.
    pub swaps: Vec<([FieldId; 2], StepNests)>,
}

/// The work of one launch.
pub struct LoopNest {
    pub space: Space,
    /// The index of the statement's selection, and that selection; `None` for all cells.
    pub selection: Option<(usize, Selection)>,
    pub margin: i64,
    pub sweep: Option<Sweep>,
    pub assignments: Vec<Assignment>,
    /// The terms that are reduced over the same cells, in terms of the values before the nest.
    pub reduced: Vec<(Reducer, NodeId)>,
    pub reads: Vec<Read>,
    /// Its reads at a place, each with the ghost cells that it needs.
    pub accesses: Vec<(Access, Vec<Need>)>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Read {
    pub field: FieldId,
    pub component: usize,
    /// 0 on the axes that the field lacks.
    pub offset: Offset,
}

pub struct StepNests {
    pub name: String,
    pub selections: Vec<Selection>,
    pub nests: Vec<LoopNest>,
    pub double_buffered: Vec<DoubleBuffered>,
}

impl LoopNest {
    pub fn query(ir: &Ir, space: Space, selection: Option<Selection>, values: &[NodeId]) -> Self {
        let reads = Read::all(ir, values);
        Self {
            space,
            selection: selection.map(|cells| (0, cells)),
            margin: 0,
            sweep: None,
            assignments: Vec::new(),
            reduced: Vec::new(),
            reads,
            accesses: ir.accesses(values),
        }
    }

    pub fn placed_needs(&self) -> impl Iterator<Item = &Need> {
        self.accesses.iter().flat_map(|access| &access.1).unique()
    }

    pub fn writes(&self, field: FieldId, component: usize) -> bool {
        self.assignments.iter().any(|line| (line.field, line.component) == (field, component))
    }

    pub fn assigns(&self, field: FieldId) -> bool {
        self.assignments.iter().any(|line| line.field == field)
    }

    pub fn range(&self, axis: usize) -> Option<Range> {
        self.selection.as_ref().map(|(_, selection)| selection.ranges[axis])
    }
}

impl Ir {
    /// The terms of a reduction, and of those that share its pass.
    pub fn terms_of(&self, id: ReductionId) -> Vec<NodeId> {
        self.program.pass_of(id).map(|it| self.reductions[it.0]).collect()
    }

    /// Likewise, each with its reducer.
    pub fn reduced_by(&self, id: ReductionId) -> Vec<(Reducer, NodeId)> {
        let reducers = self.program.pass_of(id).map(|it| self.program.reductions[it.0].reducer);
        reducers.zip(self.terms_of(id)).collect()
    }

    pub fn accesses(&self, values: &[NodeId]) -> Vec<(Access, Vec<Need>)> {
        if self.loads.is_empty() {
            return Vec::new();
        }
        let nodes = self.graph.instances(values).into_iter().map(|(id, _)| id);
        nodes.filter_map(|id| self.loads.get(&id)).flatten().cloned().collect()
    }
}

impl Read {
    pub fn all(ir: &Ir, values: &[NodeId]) -> Vec<Read> {
        let read = |(id, at): (NodeId, Offset)| {
            let Op::Input(Input::Read(field, component)) = ir.graph[id].op else { return None };
            let space = ir.program.fields[field.0].space;
            let offset = std::array::from_fn(|axis| if space.has(axis) { at[axis] } else { 0 });
            Some(Read { field, component, offset })
        };
        ir.graph.instances(values).into_iter().filter_map(read).unique().collect()
    }
}
