//! Checks the rules of the IR, beside those of `Program::verify`:
//!
//! - A node's operands come before it, and have the types that its operation asks for.
//! - An input exists, and has the type of its slot, field or array.
//! - Each step has one statement, with the selections of its lines, and stores its fields' types.
//! - The blocks fit the rank count, once the grids are divided.

use itertools::Itertools;
use stencilc_plan::{Action, Array, Broken, Type, Word, ensure};

use super::{Input, Ir, Nests, Node, NodeId, Op};

impl Ir {
    pub fn verify(&self) -> Result<(), Broken> {
        let program = &self.program;
        program.verify()?;
        if self.splits.is_empty() {
            program.verify_blocks()?;
        }
        for (id, node) in self.graph.nodes() {
            ensure!(node.op.operands().all(|it| it < id), "node {} precedes an operand", id.0);
            ensure!(self.is_typed(node), "node {} has the wrong type: {node:?}", id.0);
        }
        let has =
            |id: &NodeId, ty| id.index() < self.graph.nodes().len() && self.graph[*id].ty == ty;

        let mut calls = vec![Vec::new(); self.steps.len() + 1];
        let mut reduced = Vec::new();
        program.walk(|statement, _| match &statement.action {
            Action::Step { step, selections } => {
                calls[step.0.min(self.steps.len())].push(selections)
            }
            Action::Reduce { reduction, .. } | Action::ReduceAlong { reduction, .. } => {
                reduced.push(reduction)
            }
            _ => {}
        });
        ensure!(reduced.iter().all_unique(), "a reduction has several statements");
        ensure!(calls[self.steps.len()].is_empty(), "a statement has no step");
        for (step, calls) in self.steps.iter().zip(calls) {
            let (name, count) = (&step.name, calls.len());
            let is_dropped = count == 0 && step.assignments.is_empty();
            ensure!(count == 1 || is_dropped, "the step `{name}` has {count} statements");
            for line in &step.assignments {
                let field = program.fields.get(line.field.0).ok_or("a target is missing")?;
                let axes = calls[0].get(line.selection).map(|it| it.ranges.len());
                ensure!(
                    axes == Some(program.grid_of(line.field).axes.len()),
                    "`{name}` lacks a selection"
                );
                let fits =
                    line.component < field.component_count() && has(&line.value, field.element);
                ensure!(fits, "what `{name}` stores does not fit `{}`", field.name);
            }
        }
        let counts = [self.boundaries.len(), self.reductions.len(), self.views.len()];
        let declared = [program.fields.len(), program.reductions.len(), program.views.len()];
        ensure!(counts == declared, "the IR's tables do not match the program's");
        for (view, values) in program.views.iter().zip(&self.views) {
            let is_whole = values.len() == view.shape.iter().product::<usize>();
            ensure!(
                is_whole && values.iter().all(|it| has(it, view.element)),
                "a view lacks a value"
            );
        }
        Ok(())
    }

    fn is_typed(&self, &Node { op, ty, .. }: &Node<Input>) -> bool {
        let (program, of) = (&self.program, |id: NodeId| self.graph[id].ty);
        match op {
            Op::Constant(value) => value.ty == ty,
            Op::Input(Input::Slot(slot)) => program.slots.get(slot.0) == Some(&Some(ty)),
            Op::Input(Input::Read(field, component) | Input::Pending(field, component)) => {
                let field = program.fields.get(field.0);
                field
                    .is_some_and(|field| field.element == ty && component < field.component_count())
            }
            Op::Element(Input::Array(array), index) => {
                let element = match array {
                    Array::Buffer(id) => program.buffers.get(id.0).map(|it| it.element),
                    Array::Table(id) => program.tables.get(id.0).map(|it| it.element),
                    Array::Storage(id) => program.fields.get(id.0).map(|it| it.element),
                };
                element == Some(ty) && of(index) == Type::I64
            }
            Op::Input(Input::Word(Word::Extreme { .. })) => ty == Type::F64,
            Op::Input(Input::Word(_)) => ty == Type::I64,
            Op::Input(_) | Op::Element(..) | Op::Gather(..) => false,
            Op::Guard { value, holds, shown, .. } => {
                [value, holds, shown].map(of) == [ty, Type::Bool, Type::I64]
            }
            Op::Placed(id, places) => self.placements.get(id.0).is_some_and(|it| {
                let places = self.graph.items(places).into_iter().map(of);
                of(it.value) == ty && places.eq(it.placed.iter().map(|_| Type::I64))
            }),
            Op::Cons(..) | Op::Nil => true,
            Op::Index(..) => ty == Type::I64,
            Op::Load(_, index, _) => of(index) == Type::I64,
            Op::Philox(a, b) => [a, b].map(of) == [Type::I64; 2],
            Op::Near(_, a, n) => of(a) == ty && matches!(ty, Type::I32 | Type::I64) && n > 0,
            Op::Narrowed { real, .. } => of(real).is_real() && ty == Type::I32,
            Op::Bounce(value, count, _) => (of(value), of(count)) == (ty, Type::I64),
            Op::Coordinate(_) | Op::Local(_) => ty == Type::I64,
            Op::InRange { index, .. } => (of(index), ty) == (Type::I64, Type::I64),
            Op::Random(seed) => of(seed) == Type::I64 && ty.is_real(),
            Op::Shift(a, _) => of(a) == ty,
            Op::Unary(_, a) | Op::Binary(_, a, _) | Op::Fma(a, ..) if of(a).is_half() => false,
            Op::Unary(op, a) => op.result_type(of(a)) == ty,
            Op::Binary(op, a, b) => of(a) == of(b) && op.result_type(of(a)) == ty,
            Op::Fma(a, b, c) => [a, b, c].map(of) == [ty; 3],
            Op::Select(condition, a, b) => [condition, a, b].map(of) == [Type::Bool, ty, ty],
            Op::Cast(_) => true,
        }
    }
}

impl Nests {
    /// Every line of a stencil is in one nest on its field's space, unless buffers rotate for it.
    pub fn verify(&self) -> Result<(), Broken> {
        self.ir.verify()?;
        ensure!(self.steps.len() == self.ir.steps.len(), "a step has no loop nests");
        for (stencil, step) in self.ir.steps.iter().zip(&self.steps) {
            let rotates = |field| step.double_buffered.iter().any(|it| it.rotated.contains(field));
            let computed = stencil.assignments.iter().filter(|line| !rotates(&line.field));
            let placed = step.nests.iter().flat_map(|nest| {
                let fields = &self.ir.program.fields;
                nest.assignments.iter().filter(move |line| fields[line.field.0].space == nest.space)
            });
            ensure!(computed.count() == placed.count(), "the nests of `{}` lose a line", step.name);
        }
        Ok(())
    }
}
