//! A program without its per-cell arithmetic: declarations and the control program.

use serde::{Deserialize, Serialize};

use crate::{
    Action, Binary, FieldId, Grid, Item, LoadTarget, Partials, Point, ProcId, Quantity, Reducer,
    ReductionId, Scalar, Slot, Source, SourceSpan, Space, Statement, Type, ViewId,
};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Program {
    /// The main file first, then its imports.
    pub sources: Vec<Source>,
    pub params: Vec<Param>,
    pub ranks: usize,
    /// Whether the program can tell how many ranks it runs on.
    pub sees_ranks: bool,
    pub grids: Vec<Grid>,
    pub fields: Vec<Field>,
    pub buffers: Vec<Buffer>,
    pub tables: Vec<Table>,
    pub exchanges: Vec<Exchange>,
    pub reductions: Vec<Reduction>,
    pub views: Vec<View>,
    pub scatters: Vec<Scatter>,
    pub variables: Vec<Variable>,
    /// All that a host program could call, exported or not.
    pub callables: Vec<Callable>,
    /// The type of each slot, which starts as zero; `None` for a text, which starts empty.
    pub slots: Vec<Option<Type>>,
    /// A proc comes after those that it calls.
    pub procs: Vec<Proc>,
}

impl Program {
    pub fn run_block(&self) -> Option<ProcId> {
        self.procs.iter().position(|proc| proc.role == Role::RunBlock).map(ProcId)
    }

    pub fn exports(&self, name: &str) -> impl Iterator<Item = (ProcId, &Proc)> {
        let procs = self.procs.iter().enumerate().map(|(id, proc)| (ProcId(id), proc));
        procs.filter(move |(_, proc)| proc.role == Role::Export && proc.name == name)
    }

    /// The procs in which an execution can start.
    pub fn entry_points(&self) -> impl Iterator<Item = &Proc> {
        self.procs.iter().filter(|proc| proc.role != Role::Called)
    }

    /// Calls `visit` on every statement in the order of the text, following calls, with the number
    /// of loops around it.
    pub fn walk<'a>(&'a self, mut visit: impl FnMut(&'a Statement, usize)) {
        self.entry_points().for_each(|proc| self.walk_block(&proc.body, 0, &mut visit));
    }

    /// Like [`Self::walk`], for a block that stands in so many loops.
    pub fn walk_block<'a>(
        &'a self,
        block: &'a [Statement],
        loops: usize,
        visit: &mut impl FnMut(&'a Statement, usize),
    ) {
        for statement in block {
            visit(statement, loops);
            let loops = loops + usize::from(statement.action.loop_body().is_some());
            self.blocks(&statement.action).for_each(|inner| self.walk_block(inner, loops, visit));
        }
    }

    /// The statements that a statement may run: its branches, its body or that of its callee.
    pub fn blocks<'a>(&'a self, action: &'a Action) -> impl Iterator<Item = &'a [Statement]> {
        let blocks = match action {
            Action::If { then, otherwise, .. } => [Some(then), Some(otherwise)],
            Action::Loop(body)
            | Action::For { body, .. }
            | Action::Iterate(_, body)
            | Action::Update(_, body) => [Some(body), None],
            Action::Assert { prepare, .. } => [Some(prepare), None],
            Action::Call(proc) => [Some(&self.procs[proc.0].body), None],
            _ => [None, None],
        };
        blocks.into_iter().flatten().map(Vec::as_slice)
    }

    /// A reduction, and those that share its pass.
    pub fn pass_of(&self, id: ReductionId) -> impl Iterator<Item = ReductionId> {
        [id].into_iter().chain(self.reductions[id.0].joined.iter().copied())
    }

    /// The reduction that computes this one, which is mostly itself.
    pub fn first_in_pass(&self, id: ReductionId) -> ReductionId {
        self.reductions.iter().position(|it| it.joined.contains(&id)).map_or(id, ReductionId)
    }

    pub fn empty_partials(&self, id: ReductionId) -> Partials {
        Partials::empty(self.pass_of(id).map(|it| self.reductions[it.0].reducer))
    }

    pub fn has_gradient(&self) -> bool {
        let mut found = false;
        self.walk(|statement, _| found |= matches!(statement.action, Action::Tape(_)));
        found
    }

    pub fn name_of(&self, quantity: Quantity) -> &str {
        match quantity {
            Quantity::Field(field) => self.fields[field.0].title(),
            Quantity::Variable(slot) => {
                self.variables.iter().find(|it| it.slot == slot).map_or("a scalar", |it| &it.name)
            }
        }
    }

    pub fn grid_of(&self, field: FieldId) -> &Grid {
        &self.grids[self.fields[field.0].space.grid.0]
    }
}

/// A `proc` is specialised for each of its calls, since its arguments may be constants, fields and
/// expressions. The scalars among them are slots that the caller sets.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proc {
    pub name: String,
    pub role: Role,
    /// What a host program passes to an export, and the slots of the run scalars among that.
    pub signature: Vec<Passed>,
    pub parameters: Vec<Slot>,
    pub body: Vec<Statement>,
    /// What an export returns: slots, or lists of them.
    pub result: Option<Item>,
    /// If an export takes the gradient of its call: by what, and once that is compiled, where each derivative is.
    /// Those by variables also follow the call's own result, in a list.
    pub differentiated: Vec<Quantity>,
    pub derivatives: Vec<Quantity>,
}

/// An argument for which an export is compiled.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Passed {
    Scalar(Type),
    Constant(i64),
    Array(LoadTarget),
}

/// A stencil, an exchange or a proc.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Callable {
    pub name: String,
    pub parameters: Vec<String>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Role {
    RunBlock,
    /// A host program calls it by name.
    Export,
    /// By exactly one `Action::Call`.
    Called,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Param {
    pub name: String,
    /// The value in force, as `-D` would take it.
    pub value: String,
    pub span: SourceSpan,
}

/// A `var` among the declarations. It keeps its value from one execution to the next.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Variable {
    pub name: String,
    pub slot: Slot,
    pub start: Start,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Start {
    Scalar(Scalar),
    Text(String),
}

/// For each axis of a grid, the rules of its low and high side; none on a periodic axis.
pub type Rules = Vec<[Option<Rule>; 2]>;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Field {
    /// Empty for a temporary of the compiler's, which holds nothing between the program's statements.
    pub name: String,
    pub span: SourceSpan,
    pub space: Space,
    pub element: Type,
    /// `None` for a scalar field, which has the one component 0.
    pub components: Option<usize>,
    /// `None` leaves the layout to the compiler.
    pub layout: Option<Layout>,
    pub manual_halo: Option<i64>,
    /// For each component, or once for all. A side has a rule for all components or for none.
    pub boundary: Vec<Rules>,
    pub attributes: Vec<(String, Attribute)>,
}

/// What files say of a field. Numbers are `I64` or `F64`, and those of a list all alike.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Attribute {
    Text(String),
    Number(Scalar),
    List(Vec<Scalar>),
}

impl Field {
    /// A temporary.
    pub fn nameless(span: SourceSpan, space: Space, element: Type, axes: usize) -> Self {
        let (name, boundary) = (String::new(), vec![vec![[None; 2]; axes]]);
        Self {
            name,
            span,
            space,
            element,
            components: None,
            layout: None,
            manual_halo: None,
            boundary,
            attributes: Vec::new(),
        }
    }

    pub fn is_temporary(&self) -> bool {
        self.name.is_empty()
    }

    /// For people.
    pub fn title(&self) -> &str {
        if self.is_temporary() { "a temporary" } else { &self.name }
    }

    pub fn rules(&self, component: usize) -> &Rules {
        self.boundary.get(component).unwrap_or(&self.boundary[0])
    }

    /// Those of all sides and components.
    pub fn all_rules(&self) -> impl Iterator<Item = Rule> {
        self.boundary.iter().flatten().flatten().flatten().copied()
    }

    pub fn component_count(&self) -> usize {
        self.components.unwrap_or(1)
    }

    /// Whether the two can trade allocations.
    pub fn is_stored_like(&self, other: &Self) -> bool {
        (self.space, self.element, self.component_count(), &self.layout, self.manual_halo)
            == (
                other.space,
                other.element,
                other.component_count(),
                &other.layout,
                other.manual_halo,
            )
    }
}

/// The kind of a boundary rule. The compiler keeps the expressions.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Rule {
    Constant,
    Edge,
    Symmetric,
    Reflect,
    Antisymmetric,
    Antireflect,
}

impl Rule {
    /// Whether a ghost cell is twice the rule's value less its mirror image.
    pub fn is_odd(self) -> bool {
        matches!(self, Self::Antisymmetric | Self::Antireflect)
    }

    pub fn has_value(self) -> bool {
        self == Self::Constant || self.is_odd()
    }

    /// The rule without a value that looks at the same cells, or at the nearest.
    pub fn even(self) -> Self {
        match self {
            Self::Constant => Self::Edge,
            Self::Antisymmetric => Self::Symmetric,
            Self::Antireflect => Self::Reflect,
            _ => self,
        }
    }

    /// What a coordinate beyond the low (0) or high (1) side and its mirror image add up to. `None`
    /// if the rule stops at the wall.
    pub fn mirror(self, side: usize, extent: i64) -> Option<i64> {
        let (wall, outward) = [(0, -1), (extent - 1, 1)][side];
        match self {
            Self::Reflect | Self::Antireflect if extent > 1 => Some(2 * wall),
            Self::Symmetric | Self::Antisymmetric => Some(2 * wall + outward),
            _ => None,
        }
    }

    /// How many ghost cells a mirror fills before it gets to the other side.
    pub fn mirrored_cells(self, extent: i64) -> Option<i64> {
        self.mirror(0, extent).map(|sum| extent - 1 - sum)
    }

    /// After how many cells the ghost cells repeat, if both sides of an axis mirror.
    pub fn period(sides: [Option<Self>; 2], extent: i64) -> Option<i64> {
        sides.into_iter().map(|side| side?.mirrored_cells(extent)).sum()
    }
}

/// Without `tile(...)` every tile is one cell, and `order(...)` is the outer order.
#[derive(Clone, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Layout {
    /// For each axis of the grid; 1 where the field lacks the axis.
    pub tile: Vec<i64>,
    pub outer: Order,
    pub inner: Order,
    /// `components(aos)`.
    pub interleaved: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Order {
    Left,
    Right,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Buffer {
    /// Empty for a temporary of the compiler's, which holds nothing between statements.
    pub name: String,
    pub element: Type,
    pub shape: Vec<usize>,
}

impl Buffer {
    pub fn element_count(&self) -> usize {
        self.shape.iter().product()
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Table {
    pub element: Type,
    pub values: Vec<Scalar>,
}

/// A declared exchange. Its lines run in order.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Exchange {
    pub name: String,
    pub lines: Vec<ExchangeLine>,
}

/// What an exchange does to one field.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ExchangeLine {
    pub field: FieldId,
    pub combine: Combine,
    /// The sides whose ghost regions take part, in order: entries of -1, 0 or 1, not all 0.
    pub directions: Vec<Point>,
}

/// `Copy` sends owners' cells to ghost cells. The others pull ghost cells into their owners:
/// `owner = Binary::Add(owner, ghost)`, and likewise with `Min` and `Max`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub enum Combine {
    Copy,
    Add,
    Min,
    Max,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Reduction {
    pub space: Space,
    pub reducer: Reducer,
    /// Those that share its pass over the cells. Theirs are the next `Reduce` statements, and only
    /// take their results.
    pub joined: Vec<ReductionId>,
}

impl Reduction {
    pub fn new(space: Space, reducer: Reducer) -> Self {
        Self { space, reducer, joined: Vec::new() }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct View {
    pub space: Space,
    pub element: Type,
    /// The shape of one cell's value: empty for a scalar, `[3]` for a list of three.
    pub shape: Vec<usize>,
}

impl View {
    /// For each cell.
    pub fn values(&self) -> usize {
        self.shape.iter().product()
    }
}

/// One line that writes at places. Both views are on the space of the source cells.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Scatter {
    pub field: FieldId,
    pub components: std::ops::Range<usize>,
    /// It is applied in the type of the values. `None` replaces.
    pub operator: Option<Binary>,
    /// For each corner, a coordinate for each axis of the field. They may lie outside the grid.
    pub places: ViewId,
    /// For each corner, a value for each of the components.
    pub values: ViewId,
    /// Of the target.
    pub span: SourceSpan,
}
