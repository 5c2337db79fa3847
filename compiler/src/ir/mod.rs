//! The one IR of a whole program: what the frontend makes, the passes rewrite, and the interpreter
//! evaluates. Procs, loops and scalars are `stencilc_plan::Program`, and per-cell work is a graph.

mod footprint;
mod graph;
mod nest;
mod outside;
mod print;
mod reciprocal;
mod verify;

pub use footprint::Footprint;
pub use graph::{
    Graph, Instance, NARROW, Node, NodeId, Offset, Op, PlacementId, Rounding, add_offsets, along,
    repeated,
};
pub use nest::{LoopNest, Nests, Read, StepNests};
pub use outside::{Crossing, Outside};
pub use print::write_values;
pub use reciprocal::split_reciprocal;
use rustc_hash::FxHashMap;
pub use stencilc_plan::Sweep;
use stencilc_plan::{
    Access, Array, Diagnostic, FieldId, GridId, Need, Program, Slot, SourceSpan, Space, Storage,
    Window, WindowId, Word,
};

/// Functions are inlined, and constants folded. The lists are indexed by the ids of `program`.
#[derive(Clone, Debug, Default)]
pub struct Ir {
    pub program: Program,
    /// By grid, until the grids are divided.
    pub splits: Vec<Split>,
    /// From then on, those whose blocks the program can see.
    pub seen_grids: Vec<GridId>,
    /// The fields that a host program has bound to arrays of its own.
    pub host_arrays: Vec<HostArray>,
    pub graph: Graph<Input>,
    /// For each field, axis of its grid and side: the value of each component's rule, in the field's
    /// type, or nothing if no rule there has one. That of an odd mirror is `2e`, with the wall's
    /// coordinate already put in. After the `places` pass they read no input.
    pub boundaries: Vec<Vec<[Vec<NodeId>; 2]>>,
    pub placements: Vec<Placement>,
    /// What the `places` pass has made of those.
    pub windows: Vec<Window>,
    pub loads: FxHashMap<NodeId, Vec<(Access, Vec<Need>)>>,
    pub steps: Vec<Stencil>,
    /// Each reduction's term, in the reducer's result type.
    pub reductions: Vec<NodeId>,
    /// Each view's values, row-major, in its element type.
    pub views: Vec<Vec<NodeId>>,
    /// What to call the nameless fields of gradients.
    pub titles: FxHashMap<FieldId, String>,
    /// Those of them that take a step's terms to the tape and back.
    pub terms: Vec<FieldId>,
    /// What is allowed, but likely a mistake.
    pub warnings: Vec<Diagnostic>,
}

/// How a host program's array is laid out.
#[derive(Clone, Debug, PartialEq)]
pub struct HostArray {
    pub field: FieldId,
    /// The field's axes, from the one with the longest stride to the one with the shortest.
    pub order: Vec<usize>,
    /// Its address map, if kernels can work on the array itself.
    pub storage: Option<Storage>,
}

/// What the division of a grid among ranks must respect.
#[derive(Clone, Debug)]
pub struct Split {
    /// Of the grid's name.
    pub span: SourceSpan,
    /// By axis, the count of blocks unless it is the compiler's to choose.
    pub counts: Vec<Option<i64>>,
    /// Whether the program can see the grid's blocks.
    pub is_seen: bool,
    pub swept: Vec<SweptAxis>,
}

/// An axis that is best left whole, and a stencil that sweeps it.
#[derive(Clone, Debug)]
pub struct SweptAxis {
    pub axis: usize,
    pub stencil: String,
    pub span: SourceSpan,
}

/// A value on a grid of its own, as a cell of another grid, or of the same, reads it.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Placement {
    pub value: NodeId,
    /// The axes along which the value varies, or is placed.
    pub space: Space,
    pub reader: GridId,
    /// The axes that are given places, in the order of the list. The space's others are the reader's
    /// of the same name.
    /// Each comes with whether the control program has checked that it lies inside the grid.
    pub placed: Vec<(usize, bool)>,
    pub matched: Vec<(usize, usize)>,
    pub span: SourceSpan,
}

/// What a cell's expression takes from outside.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Input {
    /// A run scalar. Arithmetic and casts on scalars alone are done by the control program.
    Slot(Slot),
    /// A component's value from before the stencil.
    Read(FieldId, usize),
    /// The assignment's own target, after the stencil's earlier lines: the left side of `+=`. It is
    /// never shifted, and is used only where an earlier line assigns that component.
    Pending(FieldId, usize),
    /// The subject of `Op::Element`.
    Array(Array),
    /// The subjects of `Op::Load`.
    Memory(FieldId),
    Window(WindowId),
    Word(Word),
}

/// One call of a stencil, or one assignment in `run`.
#[derive(Clone, Debug, PartialEq)]
pub struct Stencil {
    /// The stencil's name, or `assign_` and the field's.
    pub name: String,
    pub span: SourceSpan,
    pub assignments: Vec<Assignment>,
    /// All targets of a sweep are on one space; the frontend makes any other a loop of plain steps.
    pub sweep: Option<Sweep>,
    pub with_ghosts: bool,
}

/// `field[component, selection] = value`, on the field's space and in its type.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Assignment {
    pub field: FieldId,
    pub component: usize,
    /// An index into the selections of the one `Action::Step` that runs this stencil.
    pub selection: usize,
    pub value: NodeId,
}

impl Ir {
    pub fn drop_unused_nodes(&mut self) {
        let mut is_used = vec![false; self.graph.nodes().len()];
        self.roots().for_each(|root| is_used[root.index()] = true);
        for index in (0..is_used.len()).rev() {
            if is_used[index] {
                self.graph[NodeId(index as u32)]
                    .op
                    .operands()
                    .for_each(|it| is_used[it.index()] = true);
            }
        }
        let (mut graph, mut moved) = (Graph::default(), vec![NodeId(0); is_used.len()]);
        for (id, node) in self.graph.nodes().filter(|(id, _)| is_used[id.index()]) {
            let op = node.op.map(|operand| moved[operand.index()], |input| input);
            moved[id.index()] = graph.add(Node { op, ..*node });
        }
        self.roots().for_each(|root| *root = moved[root.index()]);
        let loads = std::mem::take(&mut self.loads).into_iter().filter(|it| is_used[it.0.index()]);
        self.loads = loads.map(|(node, loads)| (moved[node.index()], loads)).collect();
        self.graph = graph;
    }

    /// The nodes that rules, placements, steps, reductions and views refer to.
    pub fn roots(&mut self) -> impl Iterator<Item = &mut NodeId> {
        let assigned =
            self.steps.iter_mut().flat_map(|it| &mut it.assignments).map(|it| &mut it.value);
        let rules = self.boundaries.iter_mut().flatten().flatten().flatten();
        let rules = rules.chain(self.placements.iter_mut().map(|it| &mut it.value));
        assigned.chain(rules).chain(&mut self.reductions).chain(self.views.iter_mut().flatten())
    }
}
