//! Forward-mode differentiation, for the interpreter: the reference for gradients. It shares no code with them.
//!
//! Each real field and scalar gets a tangent, which each statement updates just before it runs. A `gradient`
//! takes the direction from its left sides, and gives the derivative along that as its result.
//!
//! Invariant: all reals are `f64`, and no `~` whose place has a tangent lies at a whole cell.

use std::collections::HashMap;
use std::f64::consts::{FRAC_2_SQRT_PI, LN_10};

use itertools::Itertools;
use stencilc_compiler::ir::{Assignment, Input, Ir, NodeId, Op, Placement, PlacementId, Stencil};
use stencilc_plan::Binary::{self, Add, Div, Mul, Sub};
use stencilc_plan::{
    Action, Atom, Compute, Field, FieldId, Function, Pair, Quantity, Range, Reducer, Reduction,
    ReductionId, Scatter, ScatterId, Selection, Slot, SourceSpan, Space, Statement, StepId, Tape,
    Type, Unary, ViewId,
};

/// Ways to tell a fault from a derivative that does not exist, or that rounding decides.
#[derive(Clone, Copy)]
pub struct Variant {
    /// Of the direction. It changes the rounding.
    pub factor: f64,
    /// Whether 0 times an infinite slope is 0.
    pub zero_wins: bool,
}

pub fn with_tangents(mut ir: Ir, variant: Variant) -> Ir {
    let (fields, slots, mut pairs) = (ir.program.fields.len(), ir.program.slots.len(), Vec::new());
    ir.program.walk(|statement, _| {
        if let Action::Tape(Tape::Wanted { pairs: own, .. }) = &statement.action {
            pairs.clone_from(own);
        }
    });
    // The second half of each list has the tangents of the first.
    ir.program.slots.extend_from_within(..);
    ir.program.fields.extend_from_within(..);
    ir.program.fields[fields..].iter_mut().for_each(|field| field.name.clear());
    let span = ir.program.fields[0].span;
    let (tangents, block, scatters) = Default::default();
    let mut forward =
        Forward { ir, variant, fields, slots, pairs, tangents, span, block, scatters };
    for field in 0..fields {
        let mut rules = forward.ir.boundaries[field].clone();
        rules.iter_mut().flatten().flatten().for_each(|value| *value = forward.tangent(*value));
        forward.ir.boundaries.push(rules);
    }
    for proc in 0..forward.ir.program.procs.len() {
        let mut body = std::mem::take(&mut forward.ir.program.procs[proc].body);
        forward.rewrite(&mut body);
        forward.ir.program.procs[proc].body = body;
    }
    forward.ir
}

struct Forward {
    ir: Ir,
    variant: Variant,
    /// How many the program had.
    fields: usize,
    slots: usize,
    pairs: Vec<Pair>,
    tangents: HashMap<NodeId, NodeId>,
    span: SourceSpan,
    block: Vec<Statement>,
    /// For each scatter, the statements that finish its tangent.
    scatters: HashMap<ScatterId, Vec<Statement>>,
}

/// Expressions.
impl Forward {
    fn tangent(&mut self, id: NodeId) -> NodeId {
        if self.ir.graph[id].ty != Type::F64 {
            assert!(!self.ir.graph[id].ty.is_real(), "a narrow real");
            return id;
        }
        if !self.tangents.contains_key(&id) {
            let tangent = self.derive(id);
            self.tangents.insert(id, tangent);
        }
        self.tangents[&id]
    }

    fn derive(&mut self, id: NodeId) -> NodeId {
        let op = match self.ir.graph[id].op {
            Op::Input(Input::Slot(slot)) => Op::Input(Input::Slot(self.of_slot(slot))),
            Op::Input(Input::Read(field, component)) => {
                Op::Input(Input::Read(self.of_field(field), component))
            }
            Op::Input(Input::Pending(field, component)) => {
                Op::Input(Input::Pending(self.of_field(field), component))
            }
            Op::Shift(a, by) => Op::Shift(self.tangent(a), by),
            Op::Select(condition, a, b) => Op::Select(condition, self.tangent(a), self.tangent(b)),
            Op::Cast(a) | Op::Guard { value: a, .. } if self.ir.graph[a].ty.is_real() => {
                return self.tangent(a);
            }
            Op::Placed(placement, places) => {
                let placement = self.ir.placements[placement.0].clone();
                let value = self.tangent(placement.value);
                self.ir.placements.push(Placement { value, ..placement });
                Op::Placed(PlacementId(self.ir.placements.len() - 1), places)
            }
            Op::Binary(op @ (Binary::Min | Binary::Max), a, b) => {
                let takes_first = self.binary(
                    if op == Binary::Min { Binary::Less } else { Binary::Greater },
                    a,
                    b,
                );
                Op::Select(takes_first, self.tangent(a), self.tangent(b))
            }
            Op::Unary(op, a) => {
                let slope = self.slope(op, a, id);
                return self.chained(&[(a, slope)]);
            }
            Op::Binary(op, a, b) => {
                let [by_a, by_b] = self.slopes(op, a, b, id);
                return self.chained(&[(a, by_a), (b, by_b)]);
            }
            Op::Fma(a, b, c) => {
                let one = self.real(1.0);
                return self.chained(&[(a, b), (b, a), (c, one)]);
            }
            _ => return self.real(0.0),
        };
        self.ir.graph.exact(op, Type::F64)
    }

    /// The sum of the operands' tangents times their slopes.
    fn chained(&mut self, terms: &[(NodeId, NodeId)]) -> NodeId {
        let zero = self.real(0.0);
        terms.iter().fold(zero, |sum, &(operand, slope)| {
            let tangent = self.tangent(operand);
            let [a, b] = [tangent, slope].map(|it| self.binary(Binary::Equal, it, zero));
            let (vanishes, product) =
                (self.binary(Binary::Or, a, b), self.binary(Mul, tangent, slope));
            let term = if self.variant.zero_wins {
                self.ir.graph.select(vanishes, zero, product)
            } else {
                product
            };
            self.binary(Add, sum, term)
        })
    }

    fn slope(&mut self, op: Unary, a: NodeId, own: NodeId) -> NodeId {
        let (one, square) = (self.real(1.0), self.binary(Mul, a, a));
        let (numerator, denominator) = match op {
            Unary::Neg => (-1.0, one),
            Unary::Abs => return self.unary(Unary::Sign, a),
            Unary::Sqrt => (0.5, own),
            Unary::Call(Function::Exp) => return own,
            Unary::Call(Function::Log) => (1.0, a),
            Unary::Call(Function::Log10) => (1.0 / LN_10, a),
            Unary::Call(Function::Sin) => return self.call(Function::Cos, a),
            Unary::Call(Function::Cos) => {
                let sine = self.call(Function::Sin, a);
                return self.unary(Unary::Neg, sine);
            }
            Unary::Call(Function::Sinh) => return self.call(Function::Cosh, a),
            Unary::Call(Function::Cosh) => return self.call(Function::Sinh, a),
            Unary::Call(function @ (Function::Tan | Function::Tanh)) => {
                let cosine = self.call(
                    if function == Function::Tan { Function::Cos } else { Function::Cosh },
                    a,
                );
                (1.0, self.binary(Mul, cosine, cosine))
            }
            Unary::Call(function @ (Function::Asin | Function::Acos)) => {
                let rest = self.binary(Sub, one, square);
                (if function == Function::Asin { 1.0 } else { -1.0 }, self.unary(Unary::Sqrt, rest))
            }
            Unary::Call(Function::Atan) => (1.0, self.binary(Add, one, square)),
            Unary::Call(Function::Erf) => (FRAC_2_SQRT_PI, self.call(Function::Exp, square)),
            _ => (0.0, one),
        };
        let numerator = self.real(numerator);
        self.binary(Div, numerator, denominator)
    }

    fn slopes(&mut self, op: Binary, a: NodeId, b: NodeId, own: NodeId) -> [NodeId; 2] {
        let [zero, one, minus_one] = [0.0, 1.0, -1.0].map(|it| self.real(it));
        let minus_a = self.unary(Unary::Neg, a);
        match op {
            Add => [one, one],
            Sub => [one, minus_one],
            Mul => [b, a],
            Div => {
                let minus_own = self.unary(Unary::Neg, own);
                [one, minus_own].map(|it| self.binary(Div, it, b))
            }
            Binary::Mod => {
                let times = self.binary(Binary::FloorDiv, a, b);
                [one, self.unary(Unary::Neg, times)]
            }
            Binary::Call(Function::Atan2) => {
                let [aa, bb] = [a, b].map(|it| self.binary(Mul, it, it));
                let norm = self.binary(Add, aa, bb);
                [b, minus_a].map(|it| self.binary(Div, it, norm))
            }
            Binary::Call(_) => {
                let (ratio, logarithm) = (self.binary(Div, b, a), self.call(Function::Log, a));
                [ratio, logarithm].map(|it| self.binary(Mul, own, it))
            }
            _ => [zero, zero],
        }
    }

    fn real(&mut self, value: f64) -> NodeId {
        self.ir.graph.constant(value)
    }

    fn unary(&mut self, op: Unary, a: NodeId) -> NodeId {
        self.ir.graph.exact(Op::Unary(op, a), Type::F64)
    }

    fn call(&mut self, function: Function, a: NodeId) -> NodeId {
        self.unary(Unary::Call(function), a)
    }

    fn binary(&mut self, op: Binary, a: NodeId, b: NodeId) -> NodeId {
        self.ir.graph.binary(op, a, b)
    }

    fn read(&mut self, field: FieldId, component: usize) -> NodeId {
        self.ir.graph.exact(Op::Input(Input::Read(field, component)), Type::F64)
    }

    fn node(&mut self, atom: Atom) -> NodeId {
        match atom {
            Atom::Constant(value) => self.ir.graph.constant(value),
            Atom::Slot(slot) => self
                .ir
                .graph
                .exact(Op::Input(Input::Slot(slot)), self.ir.program.slots[slot.0].unwrap()),
        }
    }

    fn of_slot(&self, slot: Slot) -> Slot {
        Slot(slot.0 + self.slots)
    }

    fn of_field(&self, field: FieldId) -> FieldId {
        FieldId(field.0 + self.fields)
    }
}

/// Statements.
impl Forward {
    fn rewrite(&mut self, block: &mut Vec<Statement>) {
        let outer = std::mem::take(&mut self.block);
        for Statement { span, mut action } in std::mem::take(block) {
            action.blocks_mut().for_each(|inner| self.rewrite(inner));
            self.span = span;
            self.lead(&action);
            if !matches!(action, Action::Tape(_)) {
                self.emit(action);
            }
        }
        *block = std::mem::replace(&mut self.block, outer);
    }

    /// Writes what comes before a statement.
    fn lead(&mut self, action: &Action) {
        match *action {
            Action::Set(slot, ref compute) if self.is_real_slot(slot) => self.set(slot, compute),
            Action::Step { step, .. } => {
                for line in std::mem::take(&mut self.ir.steps[step.0].assignments) {
                    let tangent = Assignment {
                        field: self.of_field(line.field),
                        value: self.tangent(line.value),
                        ..line
                    };
                    let lines =
                        self.is_real(line.field).then_some(tangent).into_iter().chain([line]);
                    self.ir.steps[step.0].assignments.extend(lines);
                }
            }
            Action::Swap(a, b) => self.emit(Action::Swap(self.of_field(a), self.of_field(b))),
            Action::Reduce { target, reduction, ref selection } if self.is_real_slot(target) => {
                let tangent = self.reduction(reduction, selection, None);
                let tangent = self.atom(tangent);
                self.emit(Action::Set(self.of_slot(target), Compute::Cast(tangent)));
            }
            Action::ReduceAlong { target, reduction, ref selection } if self.is_real(target) => {
                let tangent = self.reduction(
                    reduction,
                    selection,
                    Some(self.ir.program.fields[target.0].space),
                );
                self.assign(self.of_field(target), 0, tangent);
            }
            Action::Probe { ref targets, view, ref selection } => {
                let values =
                    self.ir.views[view.0].clone().into_iter().map(|it| self.tangent(it)).collect();
                let (view, targets) =
                    (self.view(view, values), targets.iter().map(|&it| self.of_slot(it)).collect());
                self.emit(Action::Probe { targets, view, selection: selection.clone() });
            }
            Action::Collect { scatter, ref selection }
                if self.is_real(self.ir.program.scatters[scatter.0].field) =>
            {
                self.collect(scatter, selection)
            }
            Action::Scatter(scatter) => {
                self.block.extend(self.scatters.remove(&scatter).unwrap_or_default())
            }
            Action::Tape(Tape::Begin { .. }) => {
                self.pairs.clone().into_iter().for_each(|pair| self.seed(pair))
            }
            Action::Tape(Tape::Wanted { result, .. }) => {
                self.emit(Action::Set(result, Compute::Cast(Atom::Slot(self.of_slot(result)))))
            }
            _ => {}
        }
    }

    fn seed(&mut self, Pair { left, by }: Pair) {
        match (left.unwrap(), by) {
            (Quantity::Variable(left), Quantity::Variable(by)) => self.emit(Action::Set(
                self.of_slot(by),
                Compute::Binary(Mul, Atom::Constant(self.variant.factor.into()), Atom::Slot(left)),
            )),
            (Quantity::Field(left), Quantity::Field(by)) => {
                for component in 0..self.ir.program.fields[by.0].component_count() {
                    let (factor, given) =
                        (self.real(self.variant.factor), self.read(left, component));
                    let direction = self.binary(Mul, factor, given);
                    self.assign(self.of_field(by), component, direction);
                }
            }
            _ => unreachable!("both are of one kind"),
        }
    }

    fn set(&mut self, slot: Slot, compute: &Compute) {
        let op = match *compute {
            Compute::Cast(a) => Op::Cast(self.node(a)),
            Compute::Unary(op, a) => Op::Unary(op, self.node(a)),
            Compute::Binary(op, a, b) => Op::Binary(op, self.node(a), self.node(b)),
            Compute::Fma(a, b, c) => Op::Fma(self.node(a), self.node(b), self.node(c)),
            Compute::Choose(ref items, index) => {
                let tangents = items.iter().map(|it| {
                    it.slot().map_or(Atom::Constant(0.0.into()), |it| Atom::Slot(self.of_slot(it)))
                });
                return self.emit(Action::Set(
                    self.of_slot(slot),
                    Compute::Choose(tangents.collect(), index),
                ));
            }
            _ => Op::Constant(0.0.into()),
        };
        let value = self.ir.graph.exact(op, Type::F64);
        let tangent = self.tangent(value);
        let tangent = self.atom(tangent);
        self.emit(Action::Set(self.of_slot(slot), Compute::Cast(tangent)));
    }

    /// Computes an expression of scalars.
    fn atom(&mut self, id: NodeId) -> Atom {
        let node = self.ir.graph[id];
        let atoms = node.op.operands().map(|it| self.atom(it)).collect_vec();
        let compute = match node.op {
            Op::Constant(value) => return Atom::Constant(value),
            Op::Input(Input::Slot(slot)) => return Atom::Slot(slot),
            Op::Unary(op, _) => Compute::Unary(op, atoms[0]),
            Op::Binary(op, ..) => Compute::Binary(op, atoms[0], atoms[1]),
            Op::Select(condition, ..) => {
                let index = self.ir.graph.cast(condition, Type::I64);
                Compute::Choose(vec![atoms[2], atoms[1]], self.atom(index))
            }
            _ => Compute::Cast(atoms[0]),
        };
        let slot = self.slot(node.ty);
        self.emit(Action::Set(slot, compute));
        Atom::Slot(slot)
    }

    /// The tangent of an extreme is the mean of those of the cells that tie.
    fn reduction(&mut self, id: ReductionId, selection: &Selection, kept: Option<Space>) -> NodeId {
        let (Reduction { space, reducer, .. }, term) =
            (self.ir.program.reductions[id.0].clone(), self.ir.reductions[id.0]);
        let reduce = |this: &mut Self, reducer, term| {
            let (reduction, selection) = (ReductionId(this.ir.reductions.len()), selection.clone());
            this.ir.program.reductions.push(Reduction::new(space, reducer));
            this.ir.reductions.push(term);
            let Some(kept) = kept else {
                let target = this.slot(Type::F64);
                this.emit(Action::Reduce { target, reduction, selection });
                return this.node(Atom::Slot(target));
            };
            let target = this.scratch(kept, None);
            this.emit(Action::ReduceAlong { target, reduction, selection });
            this.read(target, 0)
        };
        let tangent = self.tangent(term);
        if reducer == Reducer::RealSum {
            return reduce(self, reducer, tangent);
        }
        let (extreme, zero, one) = (reduce(self, reducer, term), self.real(0.0), self.real(1.0));
        let ties = self.binary(Binary::Equal, term, extreme);
        let [total, count] = [tangent, one].map(|it| {
            let term = self.ir.graph.select(ties, it, zero);
            reduce(self, Reducer::RealSum, term)
        });
        self.binary(Div, total, count)
    }

    fn collect(&mut self, id: ScatterId, selection: &Selection) {
        let (scatter, mut rest) = (self.ir.program.scatters[id.0].clone(), Vec::new());
        let values = self.ir.views[scatter.values.0].clone();
        let mut send = |this: &mut Self,
                        field,
                        operator,
                        each: &dyn Fn(&mut Self, NodeId, NodeId) -> NodeId| {
            let values = values.iter().map(|&value| {
                let tangent = this.tangent(value);
                each(this, value, tangent)
            });
            let (values, id) = (values.collect(), ScatterId(this.ir.program.scatters.len()));
            let values = this.view(scatter.values, values);
            this.ir.program.scatters.push(Scatter { field, operator, values, ..scatter.clone() });
            this.emit(Action::Collect { scatter: id, selection: selection.clone() });
            rest.push(Statement { span: this.span, action: Action::Scatter(id) });
        };
        if scatter.operator != Some(Mul) {
            assert_ne!(scatter.operator, Some(Div));
            send(self, self.of_field(scatter.field), scatter.operator, &|_, _, tangent| tangent);
            self.scatters.insert(id, rest);
            return;
        }
        // At each cell: how many factors are 0, the sum of their tangents, the others' product, and its relative change.
        let (Field { space, components, .. }, [zero, one]) =
            (self.ir.program.fields[scatter.field.0].clone(), [0.0, 1.0].map(|it| self.real(it)));
        let parts = [0, 1, 2, 3].map(|part| {
            let field = self.scratch(space, components);
            scatter
                .components
                .clone()
                .for_each(|it| self.assign(field, it, if part == 2 { one } else { zero }));
            send(self, field, Some(if part == 2 { Mul } else { Add }), &|this, value, tangent| {
                let (is_zero, relative) =
                    (this.binary(Binary::Equal, value, zero), this.binary(Div, tangent, value));
                let (then, otherwise) =
                    [(one, zero), (tangent, zero), (one, value), (zero, relative)][part];
                this.ir.graph.select(is_zero, then, otherwise)
            });
            field
        });
        let outer = std::mem::replace(&mut self.block, rest);
        for component in scatter.components.clone() {
            let [zeros, of_zeros, product, relative] = parts.map(|it| self.read(it, component));
            let [old, tangent] =
                [scatter.field, self.of_field(scatter.field)].map(|it| self.read(it, component));
            let (with_one, change) =
                (self.binary(Mul, old, of_zeros), self.binary(Mul, old, relative));
            let cases = [(one, with_one), (zero, self.binary(Add, tangent, change))];
            let sum = cases.into_iter().fold(zero, |otherwise, (count, then)| {
                let holds = self.binary(Binary::Equal, zeros, count);
                self.ir.graph.select(holds, then, otherwise)
            });
            let value = self.binary(Mul, product, sum);
            self.assign(self.of_field(scatter.field), component, value);
        }
        self.scatters.insert(id, std::mem::replace(&mut self.block, outer));
    }

    /// In all cells.
    fn assign(&mut self, field: FieldId, component: usize, value: NodeId) {
        let (space, grid) = (self.ir.program.fields[field.0].space, self.ir.program.grid_of(field));
        let ranges = grid.axes.iter().enumerate().map(|(axis, along)| {
            let [lo, hi] = [0, if space.has(axis) { along.extent } else { 1 }]
                .map(|it| Atom::Constant(it.into()));
            Range { lo, hi, fixed: !space.has(axis) }
        });
        let (selections, assignments) = (
            vec![Selection { ranges: ranges.collect(), own: false }],
            vec![Assignment { field, component, selection: 0, value }],
        );
        self.ir.steps.push(Stencil {
            name: "tangent".into(),
            span: self.span,
            assignments,
            sweep: None,
            with_ghosts: false,
        });
        self.emit(Action::Step { step: StepId(self.ir.steps.len() - 1), selections });
    }

    fn view(&mut self, like: ViewId, values: Vec<NodeId>) -> ViewId {
        self.ir.program.views.extend_from_within(like.0..=like.0);
        self.ir.views.push(values);
        ViewId(self.ir.views.len() - 1)
    }

    fn scratch(&mut self, space: Space, components: Option<usize>) -> FieldId {
        let axes = self.ir.program.grids[space.grid.0].axes.len();
        self.ir
            .program
            .fields
            .push(Field { components, ..Field::nameless(self.span, space, Type::F64, axes) });
        self.ir.boundaries.push(vec![Default::default(); axes]);
        FieldId(self.ir.program.fields.len() - 1)
    }

    fn slot(&mut self, ty: Type) -> Slot {
        self.ir.program.slots.push(Some(ty));
        Slot(self.ir.program.slots.len() - 1)
    }

    fn is_real(&self, field: FieldId) -> bool {
        self.ir.program.fields[field.0].element.is_real()
    }

    fn is_real_slot(&self, slot: Slot) -> bool {
        self.ir.program.slots[slot.0].is_some_and(Type::is_real)
    }

    fn emit(&mut self, action: Action) {
        self.block.push(Statement { span: self.span, action });
    }
}
