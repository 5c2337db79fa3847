//! Makes a program stop at the first step that stores a NaN or an infinity.
//!
//! After each step a reduction finds the least key of such a value among the cells assigned,
//! and after a scatter among all cells of its target. The
//! key's digits are the cell's global coordinates, the component and the kind of value, so every
//! device and rank count names the same one.

use indexmap::IndexMap;
use stencilc_plan::{
    Action, Atom, Binary, Compute, Field, FieldId, Item, Piece, Range, Reducer, Reduction,
    ReductionId, Scalar, Scatter, Selection, Slot, SourceSpan, Statement, Text, Type, Unary,
};

use crate::ir::{Assignment, Input, Ir, NodeId, Op, Stencil};

const KINDS: [f64; 3] = [f64::NAN, f64::INFINITY, f64::NEG_INFINITY];
const ALL_FINITE: i64 = i64::MAX;

/// The same program with those checks. Its steps and their bits stay as they are.
pub fn trap(mut ir: Ir) -> Ir {
    for proc in 0..ir.program.procs.len() {
        let body = std::mem::take(&mut ir.program.procs[proc].body);
        ir.program.procs[proc].body = watch_steps(&mut ir, body);
    }
    ir
}

fn watch_steps(ir: &mut Ir, body: Vec<Statement>) -> Vec<Statement> {
    let mut watched = Vec::new();
    for mut statement in body {
        let mut checks = Vec::new();
        for inner in statement.action.blocks_mut() {
            *inner = watch_steps(ir, std::mem::take(inner));
        }
        if let Action::Step { step, selections } = &statement.action {
            let stencil = &ir.steps[step.0].clone();
            let mut trap = Trap { ir, stencil, span: statement.span, block: Vec::new() };
            trap.check_targets(selections);
            checks = trap.block;
        }
        if let Action::Scatter(id) = statement.action {
            let (Scatter { field, components, .. }, span) =
                (ir.program.scatters[id.0].clone(), statement.span);
            let (space, grids) = (ir.program.fields[field.0].space, &ir.program.grids);
            let range = |axis: usize| Range {
                lo: Atom::Constant(0_i64.into()),
                hi: Atom::Constant(space.whole(grids).hi[axis].into()),
                fixed: !space.has(axis),
            };
            let all = Selection {
                ranges: (0..grids[space.grid.0].axes.len()).map(range).collect(),
                own: false,
            };
            let line = |component| Assignment { field, component, selection: 0, value: NodeId(0) };
            let stencil = &Stencil {
                name: String::new(),
                span,
                assignments: components.map(line).collect(),
                sweep: None,
                with_ghosts: false,
            };
            let mut trap = Trap { ir, stencil, span, block: Vec::new() };
            trap.check_targets(&[all]);
            checks = trap.block;
        }
        watched.push(statement);
        watched.extend(checks);
    }
    watched
}

struct Trap<'a> {
    ir: &'a mut Ir,
    stencil: &'a Stencil,
    /// Of the call.
    span: SourceSpan,
    block: Vec<Statement>,
}

/// A coordinate in the key.
struct Digit {
    axis: usize,
    name: String,
    extent: i64,
    /// Whether it counts from the far end, where a backward sweep starts.
    is_reversed: bool,
}

impl Trap<'_> {
    fn check_targets(&mut self, selections: &[Selection]) {
        let mut targets = IndexMap::<_, Vec<_>>::new();
        for line in &self.stencil.assignments {
            let field = &self.ir.program.fields[line.field.0];
            if field.element.is_real() && !field.is_temporary() {
                targets.entry((line.field, line.selection)).or_default().push(line.component);
            }
        }
        for ((field, selection), components) in targets {
            let outer = std::mem::take(&mut self.block);
            self.check(field, &components, &selections[selection]);
            let check = std::mem::replace(&mut self.block, outer);
            self.unless_empty(&selections[selection], check);
        }
    }

    /// No cells have no least key.
    fn unless_empty(&mut self, selection: &Selection, then: Vec<Statement>) {
        let mut condition = Atom::Constant(true.into());
        for range in &selection.ranges {
            let has_cells = self.set(Compute::Binary(Binary::Less, range.lo, range.hi), Type::Bool);
            condition = self.set(Compute::Binary(Binary::And, condition, has_cells), Type::Bool);
        }
        self.emit(Action::If { condition, then, otherwise: Vec::new() });
    }

    fn check(&mut self, id: FieldId, components: &[usize], selection: &Selection) {
        let field = &self.ir.program.fields[id.0].clone();
        let axes = &self.ir.program.grids[field.space.grid.0].axes;
        let digit = |axis: usize| Digit {
            axis,
            name: axes[axis].name.clone(),
            extent: axes[axis].extent,
            is_reversed: self.stencil.sweep.is_some_and(|it| it.backward && it.axis == axis),
        };
        let digits: Vec<_> = field.space.axes().map(digit).collect();

        let term = self.key(id, field, &digits, components);
        let (target, reduction) = (self.slot(Type::I64), self.ir.reductions.len());
        self.ir.reductions.push(term);
        let least = Reduction::new(field.space, Reducer::IntegerMin);
        self.ir.program.reductions.push(least);
        let (reduction, selection) = (ReductionId(reduction), selection.clone());
        self.emit(Action::Reduce { target, reduction, selection });

        let key = Atom::Slot(target);
        let condition = Compute::Binary(Binary::Equal, key, Atom::Constant(ALL_FINITE.into()));
        let (condition, message) =
            (self.set(condition, Type::Bool), self.message(key, field, &digits));
        let help = "`--trap-nan` stops here; print that cell and its neighbours before this line";
        self.emit(Action::Require { condition, message, help: Some(help.into()) });
    }

    fn key(
        &mut self,
        id: FieldId,
        field: &Field,
        digits: &[Digit],
        components: &[usize],
    ) -> NodeId {
        let mut cell = self.ir.graph.constant(0_i64);
        for digit in digits {
            let mut coordinate = self.ir.graph.exact(Op::Coordinate(digit.axis), Type::I64);
            if digit.is_reversed {
                let last = self.ir.graph.constant(digit.extent - 1);
                coordinate = self.integer(Binary::Sub, last, coordinate);
            }
            cell = self.append(cell, digit.extent, coordinate);
        }
        let all_finite = self.ir.graph.constant(ALL_FINITE);
        components.iter().fold(all_finite, |least, &component| {
            let graph = &mut self.ir.graph;
            let value = graph.exact(Op::Input(Input::Read(id, component)), field.element);
            let value = graph.cast(value, field.element.computed());
            let is_finite = graph.exact(Op::Unary(Unary::IsFinite, value), Type::Bool);
            let zero = graph.constant(Scalar::zero(field.element.computed()));
            let mut kind = graph.constant(0_i64);
            for (number, comparison) in (1_i64..).zip([Binary::Greater, Binary::Less]) {
                let holds = graph.exact(Op::Binary(comparison, value, zero), Type::Bool);
                let number = graph.constant(number);
                kind = graph.exact(Op::Select(holds, number, kind), Type::I64);
            }
            let component = graph.constant(component as i64);
            let key = self.append(cell, field.component_count() as i64, component);
            let key = self.append(key, KINDS.len() as i64, kind);
            let key = self.ir.graph.exact(Op::Select(is_finite, all_finite, key), Type::I64);
            self.integer(Binary::Min, least, key)
        })
    }

    fn append(&mut self, key: NodeId, base: i64, digit: NodeId) -> NodeId {
        let base = self.ir.graph.constant(base);
        let shifted = self.integer(Binary::Mul, key, base);
        self.integer(Binary::Add, shifted, digit)
    }

    fn integer(&mut self, operation: Binary, a: NodeId, b: NodeId) -> NodeId {
        self.ir.graph.exact(Op::Binary(operation, a, b), Type::I64)
    }

    /// Such as "the stencil `collide` stores nan in `f[3, x = 4, y = 0]`".
    fn message(&mut self, mut key: Atom, field: &Field, digits: &[Digit]) -> Text {
        let shown = |atom| Piece::Value { item: Item::Scalar(atom), spec: String::new() };
        let kind = self.take_digit(&mut key, KINDS.len() as i64);
        let kinds = KINDS.map(|value| Atom::Constant(value.into())).into();
        let value = self.set(Compute::Choose(kinds, kind), Type::F64);
        let component = self.take_digit(&mut key, field.component_count() as i64);

        let mut items = Vec::new();
        for Digit { name, extent, is_reversed, .. } in digits.iter().rev() {
            let mut coordinate = self.take_digit(&mut key, *extent);
            if *is_reversed {
                let last = Atom::Constant((extent - 1).into());
                coordinate = self.set(Compute::Binary(Binary::Sub, last, coordinate), Type::I64);
            }
            items.push(vec![Piece::Literal(format!("{name} = ")), shown(coordinate)]);
        }
        items.extend(field.components.map(|_| vec![shown(component)]));
        items.reverse();

        let culprit = match self.stencil.span == self.span {
            true => "this assignment stores ".into(),
            false => format!("the stencil `{}` stores ", self.stencil.name),
        };
        let target = Piece::Literal(format!(" in `{}[", field.name));
        let place = items.join(&Piece::Literal(", ".into()));
        [
            vec![Piece::Literal(culprit), shown(value), target],
            place,
            vec![Piece::Literal("]`".into())],
        ]
        .concat()
    }

    /// Splits off the key's last digit.
    fn take_digit(&mut self, key: &mut Atom, base: i64) -> Atom {
        let base = Atom::Constant(base.into());
        let digit = self.set(Compute::Binary(Binary::Mod, *key, base), Type::I64);
        *key = self.set(Compute::Binary(Binary::FloorDiv, *key, base), Type::I64);
        digit
    }

    fn set(&mut self, compute: Compute, ty: Type) -> Atom {
        let slot = self.slot(ty);
        self.emit(Action::Set(slot, compute));
        Atom::Slot(slot)
    }

    fn slot(&mut self, ty: Type) -> Slot {
        self.ir.program.slots.push(Some(ty));
        Slot(self.ir.program.slots.len() - 1)
    }

    fn emit(&mut self, action: Action) {
        self.block.push(Statement { span: self.span, action });
    }
}
