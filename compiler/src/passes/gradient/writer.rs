//! Writes statements, with the fields, slots and nodes that they need.

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{
    Action, Atom, Binary, Compute, Diagnostic, Field, FieldId, Range, Reducer, Reduction,
    ReductionId, Result, Rule, Scalar, Scatter, ScatterId, Selection, Slot, SourceSpan, Space,
    Statement, StepId, Sweep, Type, View, ViewId,
};

use crate::ir::{Assignment, Input, Ir, Node, NodeId, Op, Placement, PlacementId, Stencil};
use crate::limits;

pub struct Writer<'a> {
    pub ir: &'a mut Ir,
    pub block: Vec<Statement>,
    /// Of the next statements, and of the next steps.
    pub span: SourceSpan,
    pub name: String,
    /// Fields that nothing uses now, and those that the present statement has taken from there.
    spare: &'a mut Vec<FieldId>,
    taken: Vec<FieldId>,
    placements: FxHashMap<Placement, PlacementId>,
    /// The fields that hold no state of the call.
    own: FxHashSet<FieldId>,
    /// What `rewrite_once` has made of nodes. Clear it for another change.
    pub rewritten: FxHashMap<NodeId, NodeId>,
    first_node: usize,
}

/// The cells of a statement.
#[derive(Clone)]
pub struct Cells {
    pub space: Space,
    pub selection: Selection,
}

pub struct Line {
    pub field: FieldId,
    pub component: usize,
    pub selection: Selection,
    pub value: NodeId,
}

impl<'a> Writer<'a> {
    pub fn new(ir: &'a mut Ir, span: SourceSpan, spare: &'a mut Vec<FieldId>) -> Self {
        let (block, name, taken, placements, own, rewritten) = Default::default();
        let first_node = ir.graph.nodes().len();
        Self { first_node, ir, block, span, name, spare, taken, placements, own, rewritten }
    }

    pub fn finish(self) -> Vec<Statement> {
        self.block
    }

    /// Fails once the way back has grown beyond its limit.
    pub fn spend(&self) -> Result<()> {
        if self.ir.graph.nodes().len() - self.first_node <= limits::ADJOINT_NODES {
            return Ok(());
        }
        Err(Diagnostic::error(format!(
            "this gradient is too large: its way back has more than {} operations",
            limits::ADJOINT_NODES
        ))
        .help("use loops that need not be unrolled, and store intermediate results in fields"))
    }

    pub fn is_own(&self, field: FieldId) -> bool {
        self.own.contains(&field)
    }

    pub fn note_own(&mut self, field: FieldId) {
        self.own.insert(field);
    }

    pub fn emit(&mut self, action: Action) {
        self.block.push(Statement { span: self.span, action });
    }

    pub fn slot(&mut self, ty: Type) -> Slot {
        self.ir.program.slots.push(Some(ty));
        Slot(self.ir.program.slots.len() - 1)
    }

    pub fn type_of(&self, slot: Slot) -> Type {
        self.ir.program.slots[slot.0].unwrap_or(Type::I64)
    }

    pub fn field(&self, field: FieldId) -> &Field {
        &self.ir.program.fields[field.0]
    }

    /// A new one, which is 0 beyond the grid.
    pub fn new_field(&mut self, space: Space, element: Type, components: Option<usize>) -> FieldId {
        let (axes, zero) = (
            &self.ir.program.grids[space.grid.0].axes,
            self.ir.graph.constant(Scalar::zero(element)),
        );
        let mut field =
            Field { components, ..Field::nameless(self.span, space, element, axes.len()) };
        let mut values = vec![<[Vec<NodeId>; 2]>::default(); axes.len()];
        for axis in space.axes().filter(|&axis| !axes[axis].periodic) {
            field.boundary[0][axis] = [Some(Rule::Constant); 2];
            values[axis].fill(vec![zero; field.component_count()]);
        }
        self.ir.boundaries.push(values);
        self.ir.program.fields.push(field);
        FieldId(self.ir.program.fields.len() - 1)
    }

    pub fn field_like(&mut self, field: FieldId, element: Type) -> FieldId {
        self.new_field(self.field(field).space, element, self.field(field).components)
    }

    /// One that can trade allocations with a field.
    pub fn twin(&mut self, field: FieldId) -> FieldId {
        let twin = self.field_like(field, self.field(field).element);
        self.ir.program.fields[twin.0].layout = self.field(field).layout.clone();
        self.note_own(twin);
        self.entitled(twin, "old", field)
    }

    /// One that also reads like the field beyond the grid.
    pub fn twin_with_rules(&mut self, field: FieldId) -> FieldId {
        let twin = self.twin(field);
        self.ir.program.fields[twin.0].boundary = self.field(field).boundary.clone();
        self.ir.boundaries[twin.0] = self.ir.boundaries[field.0].clone();
        twin
    }

    /// It holds any values.
    fn take(&mut self, space: Space, element: Type, components: Option<usize>) -> FieldId {
        let fits = |&id: &FieldId| {
            (self.field(id).space, self.field(id).element, self.field(id).components)
                == (space, element, components)
        };
        let field = match self.spare.iter().position(fits) {
            Some(at) => self.spare.remove(at),
            None => self.new_field(space, element, components),
        };
        self.note_own(field);
        field
    }

    pub fn adjoint_field(&mut self, of: FieldId) -> FieldId {
        let Field { space, element, components, .. } = *self.field(of);
        let field = self.take(space, element.computed(), components);
        self.entitled(field, "adjoint", of)
    }

    /// One that serves twice is no more than a temporary.
    fn entitled(&mut self, field: FieldId, role: &str, of: FieldId) -> FieldId {
        let (title, plain) =
            (format!("{role}({})", self.field(of).title()), self.field(field).title().to_string());
        self.ir
            .titles
            .entry(field)
            .and_modify(|it| {
                if *it != title {
                    *it = plain
                }
            })
            .or_insert(title.clone());
        field
    }

    /// Until the next `release`.
    pub fn scratch(&mut self, space: Space, element: Type) -> FieldId {
        let field = self.take(space, element, None);
        *self.taken.push_mut(field)
    }

    pub fn release(&mut self) {
        self.spare.append(&mut self.taken);
    }

    pub fn give_back(&mut self, fields: impl Iterator<Item = FieldId>) {
        self.release();
        self.spare.extend(fields);
    }

    pub fn read(&mut self, field: FieldId, component: usize) -> NodeId {
        self.ir.graph.exact(Op::Input(Input::Read(field, component)), self.field(field).element)
    }

    pub fn zero_of(&mut self, field: FieldId) -> NodeId {
        self.ir.graph.constant(Scalar::zero(self.field(field).element))
    }

    pub fn node(&mut self, atom: Atom) -> NodeId {
        match atom {
            Atom::Constant(value) => self.ir.graph.constant(value),
            Atom::Slot(slot) => {
                self.ir.graph.exact(Op::Input(Input::Slot(slot)), self.type_of(slot))
            }
        }
    }

    pub fn placed(&mut self, placement: Placement, places: NodeId) -> NodeId {
        let (ty, all) = (self.ir.graph[placement.value].ty, &mut self.ir.placements);
        let id = *self.placements.entry(placement).or_insert_with_key(|placement| {
            all.push(placement.clone());
            PlacementId(all.len() - 1)
        });
        self.ir.graph.exact(Op::Placed(id, places), ty)
    }

    /// A value of one space at a coordinate for each of its axes, as the cells of another read it.
    pub fn at(
        &mut self,
        value: NodeId,
        space: Space,
        reader: Space,
        coordinates: &[NodeId],
    ) -> NodeId {
        let (placed, list) =
            (space.axes().map(|axis| (axis, false)).collect(), self.ir.graph.list(coordinates));
        self.placed(
            Placement {
                value,
                space,
                reader: reader.grid,
                placed,
                matched: Vec::new(),
                span: self.span,
            },
            list,
        )
    }

    /// Builds an expression anew, within placements too. `change` gets each node with its new operands.
    pub fn rewrite(
        &mut self,
        roots: &[NodeId],
        change: &mut dyn FnMut(&mut Self, Node<Input>) -> Option<NodeId>,
    ) -> Vec<NodeId> {
        let mut done = FxHashMap::default();
        roots.iter().map(|&root| self.rewritten(root, change, &mut done)).collect()
    }

    /// Like `rewrite`, for many calls with the same change.
    pub fn rewrite_once(
        &mut self,
        root: NodeId,
        change: &mut dyn FnMut(&mut Self, Node<Input>) -> Option<NodeId>,
    ) -> NodeId {
        let mut done = std::mem::take(&mut self.rewritten);
        let new = self.rewritten(root, change, &mut done);
        self.rewritten = done;
        new
    }

    fn rewritten(
        &mut self,
        id: NodeId,
        change: &mut dyn FnMut(&mut Self, Node<Input>) -> Option<NodeId>,
        done: &mut FxHashMap<NodeId, NodeId>,
    ) -> NodeId {
        if let Some(&known) = done.get(&id) {
            return known;
        }
        let mut node = self.ir.graph[id];
        node.op = node.op.map(|operand| self.rewritten(operand, change, done), |input| input);
        if let Op::Placed(placement, places) = node.op {
            let old = self.ir.placements[placement.0].clone();
            let value = self.rewritten(old.value, change, done);
            if value != old.value {
                let placed = self.placed(Placement { value, ..old }, places);
                node = self.ir.graph[placed];
            }
        }
        let new = change(self, node).unwrap_or_else(|| self.ir.graph.add(node));
        done.insert(id, new);
        new
    }

    /// Has the control program compute an expression of slots and constants.
    pub fn atom(&mut self, id: NodeId) -> Atom {
        let Node { op, ty, .. } = self.ir.graph[id];
        let atoms = op.operands().map(|operand| self.atom(operand)).collect_vec();
        let compute = match op {
            Op::Constant(value) => return Atom::Constant(value),
            Op::Input(Input::Slot(slot)) => return Atom::Slot(slot),
            Op::Unary(op, _) => Compute::Unary(op, atoms[0]),
            Op::Binary(op, ..) => return self.compute(op, atoms[0], atoms[1]),
            Op::Fma(..) => Compute::Fma(atoms[0], atoms[1], atoms[2]),
            Op::Select(..) => Compute::Choose(
                vec![atoms[2], atoms[1]],
                self.computed(Type::I64, Compute::Cast(atoms[0])),
            ),
            _ => Compute::Cast(atoms[0]),
        };
        self.computed(ty, compute)
    }

    pub fn computed(&mut self, ty: Type, compute: Compute) -> Atom {
        let slot = self.slot(ty);
        self.emit(Action::Set(slot, compute));
        Atom::Slot(slot)
    }

    pub fn compute(&mut self, op: Binary, a: Atom, b: Atom) -> Atom {
        match (a, b) {
            (Atom::Constant(a), Atom::Constant(b)) => Atom::Constant(op.apply(a, b)),
            (Atom::Constant(Scalar { ty, .. }), _) => {
                self.computed(op.result_type(ty), Compute::Binary(op, a, b))
            }
            (Atom::Slot(slot), _) => {
                self.computed(op.result_type(self.type_of(slot)), Compute::Binary(op, a, b))
            }
        }
    }

    pub fn extent(&self, space: Space, axis: usize) -> i64 {
        self.ir.program.grids[space.grid.0].axes[axis].extent
    }

    pub fn is_periodic(&self, space: Space, axis: usize) -> bool {
        self.ir.program.grids[space.grid.0].axes[axis].periodic
    }

    pub fn whole(&self, space: Space) -> Selection {
        let range = |axis| {
            if space.has(axis) {
                between(integer(0), integer(self.extent(space, axis)))
            } else {
                plane(0)
            }
        };
        Selection {
            ranges: (0..self.ir.program.grids[space.grid.0].axes.len()).map(range).collect(),
            own: false,
        }
    }

    /// One for each component.
    pub fn whole_lines(
        &mut self,
        field: FieldId,
        mut value: impl FnMut(&mut Self, usize) -> NodeId,
    ) -> Vec<Line> {
        let selection = self.whole(self.field(field).space);
        (0..self.field(field).component_count())
            .map(|component| Line {
                field,
                component,
                selection: selection.clone(),
                value: value(self, component),
            })
            .collect()
    }

    /// A new scratch field, and the line that gives it a value.
    pub fn stored(&mut self, Cells { space, selection }: &Cells, value: NodeId) -> (NodeId, Line) {
        let field = self.scratch(*space, self.ir.graph[value].ty);
        (self.read(field, 0), Line { field, component: 0, selection: selection.clone(), value })
    }

    pub fn step(&mut self, lines: Vec<Line>) {
        self.sweep(lines, None);
    }

    /// Leaves out the lines that surely change nothing.
    pub fn sweep(&mut self, lines: Vec<Line>, sweep: Option<Sweep>) {
        let (mut selections, mut assignments) = (Vec::new(), Vec::<Assignment>::new());
        for Line { field, component, selection, value } in lines {
            let is_first =
                assignments.iter().all(|it| (it.field, it.component) != (field, component));
            if is_empty(&selection) || is_first && value == self.read(field, component) {
                continue;
            }
            let known = selections.iter().position(|it| *it == selection);
            selections.extend(known.is_none().then_some(selection));
            // Without an earlier line, the pending value is the old one.
            let pending = Op::Input(Input::Pending(field, component));
            let value = match is_first {
                true => self.rewrite(&[value], &mut |to, node| {
                    (node.op == pending).then(|| to.read(field, component))
                })[0],
                false => value,
            };
            assignments.push(Assignment {
                field,
                component,
                selection: known.unwrap_or(selections.len() - 1),
                value,
            });
        }
        if !assignments.is_empty() {
            self.ir.steps.push(Stencil {
                name: self.name.clone(),
                span: self.span,
                assignments,
                sweep,
                with_ghosts: false,
            });
            self.emit(Action::Step { step: StepId(self.ir.steps.len() - 1), selections });
        }
    }

    /// The `f64` result: a slot if no axis is `kept`, and else a scratch field on those.
    pub fn reduce(
        &mut self,
        Cells { space, selection }: &Cells,
        reducer: Reducer,
        term: NodeId,
        kept: u8,
    ) -> NodeId {
        let (reduction, selection) = (ReductionId(self.ir.reductions.len()), selection.clone());
        self.ir.reductions.push(self.ir.graph.cast(term, Type::F64));
        self.ir.program.reductions.push(Reduction::new(*space, reducer));
        if kept == 0 {
            let target = self.slot(Type::F64);
            self.emit(Action::Reduce { target, reduction, selection });
            return self.node(Atom::Slot(target));
        }
        let target = self.scratch(Space { mask: kept, ..*space }, Type::F64);
        self.emit(Action::ReduceAlong { target, reduction, selection });
        self.read(target, 0)
    }

    /// Each corner has its coordinates and a value of the field's type.
    pub fn scatter(
        &mut self,
        (field, component): (FieldId, usize),
        operator: Option<Binary>,
        cells: &Cells,
        corners: Vec<(Vec<NodeId>, NodeId)>,
    ) {
        let (count, (places, values)): (_, (Vec<_>, Vec<_>)) =
            (corners.len(), corners.into_iter().unzip());
        let [places, values] = [(places.concat(), Type::I64), (values, self.field(field).element)]
            .map(|(nodes, element)| {
                self.ir.program.views.push(View {
                    space: cells.space,
                    element,
                    shape: vec![count, nodes.len() / count],
                });
                self.ir.views.push(nodes);
                ViewId(self.ir.views.len() - 1)
            });
        let scatter = ScatterId(self.ir.program.scatters.len());
        self.ir.program.scatters.push(Scatter {
            field,
            components: component..component + 1,
            operator,
            places,
            values,
            span: self.span,
        });
        self.emit(Action::Collect { scatter, selection: cells.selection.clone() });
        self.emit(Action::Scatter(scatter));
    }
}

pub fn integer(value: i64) -> Atom {
    Atom::Constant(value.into())
}

pub fn between(lo: Atom, hi: Atom) -> Range {
    Range { lo, hi, fixed: false }
}

pub fn plane(at: i64) -> Range {
    Range { lo: integer(at), hi: integer(at + 1), fixed: true }
}

/// Whether that is known when compiling.
pub fn is_empty(selection: &Selection) -> bool {
    selection
        .ranges
        .iter()
        .any(|it| it.lo.known().zip(it.hi.known()).is_some_and(|(lo, hi)| lo >= hi))
}
