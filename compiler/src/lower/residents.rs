//! Moves the arithmetic on a GPU's resident slots into kernels, and fetches them where the host reads one.

use indexmap::{IndexMap, IndexSet};
use itertools::Itertools;
use stencilc_plan::{
    Action, Atom, Compute, Merge, Operand, Plan, Program, Slot, Statement, Type, Update,
};

use super::Lowering;
use crate::analysis::residents::is_arithmetic;
use crate::ir::{Graph, NodeId, Op};
use crate::kernel::{Body, Domain, Effect, KernelBody, Parameter, Source};

impl Lowering<'_> {
    /// It comes after the groups have been gathered, as it moves statements.
    pub(super) fn residents(&mut self, plan: &mut Plan) {
        plan.residents.slots = self.resident.iter().copied().sorted_by_key(|it| it.0).collect();
        for index in 0..plan.program.procs.len() {
            let mut body = std::mem::take(&mut plan.program.procs[index].body);
            self.rewrite(plan, &mut body);
            plan.program.procs[index].body = body;
        }
    }

    /// Makes a kernel take the resident ones among its scalars by their addresses.
    pub(super) fn take_by_address(&self, body: &mut Body, operands: &mut [Operand]) {
        for (position, operand) in operands.iter_mut().enumerate() {
            if let Operand::Scalar(slot) = *operand
                && self.resident.contains(&slot)
            {
                *operand = Operand::Resident(slot);
                body.resident.push(position);
            }
        }
    }

    fn rewrite(&mut self, plan: &mut Plan, block: &mut Vec<Statement>) {
        // The `Set`s for the next kernel.
        let mut run: Vec<Statement> = Vec::new();
        for mut statement in std::mem::take(block) {
            let (span, action) = (statement.span, &mut statement.action);
            let sets_resident = action.sets().iter().any(|slot| self.resident.contains(slot));
            if sets_resident && is_arithmetic(action) {
                run.push(statement);
                continue;
            }
            let fetches = self.reads_resident(action);
            let is_read = |slot| run.iter().any(|it| it.action.uses().contains(slot));
            if fetches || !is_arithmetic(action) || action.sets().iter().any(is_read) {
                block.extend(self.update(plan, std::mem::take(&mut run)));
            }
            let fetch = fetches.then_some(Statement { span, action: Action::Fetch });
            if !matches!(action, Action::Iterate(..)) {
                action.blocks_mut().for_each(|inner| self.rewrite(plan, inner));
            }
            match *action {
                Action::Assert { ref mut prepare, .. } => prepare.extend(fetch.clone()),
                Action::Reduce { target: slot, reduction, .. } if sets_resident => {
                    let reducer = plan.program.reductions[reduction.0].reducer;
                    let joined =
                        plan.program.pass_of(plan.program.first_in_pass(reduction)).count();
                    let kernel = self.table.add("merge", KernelBody::Merge(reducer, joined), true);
                    plan.reductions[reduction.0].merge = Some(Merge { kernel, slot });
                }
                _ => {}
            }
            block.extend(fetch.into_iter().chain([statement]));
        }
        block.extend(self.update(plan, run));
    }

    /// On the host.
    fn reads_resident(&self, action: &Action) -> bool {
        match action {
            Action::Checkpoint { .. } => !self.resident.is_empty(),
            Action::Iterate(_, body) => body.iter().any(|it| self.reads_resident(&it.action)),
            _ => action.uses().iter().any(|slot| self.resident.contains(slot)),
        }
    }

    fn update(&mut self, plan: &mut Plan, run: Vec<Statement>) -> Option<Statement> {
        let span = run.first()?.span;
        let mut arithmetic = Arithmetic {
            program: &plan.program,
            graph: Graph::default(),
            inputs: IndexSet::new(),
            values: IndexMap::new(),
        };
        run.iter().for_each(|statement| arithmetic.add(&statement.action));
        let parameters =
            arithmetic.inputs.iter().map(|&slot| Parameter::Scalar(arithmetic.type_of(slot)));
        let mut body = Body {
            parameters: parameters.collect(),
            effects: arithmetic.values.values().map(|&value| Effect::Output(value)).collect(),
            graph: arithmetic.graph,
            domain: Domain::default(),
            ..Body::default()
        };
        let mut operands = arithmetic.inputs.into_iter().map(Operand::Scalar).collect_vec();
        self.take_by_address(&mut body, &mut operands);
        let kernel = self.table.add("scalars", KernelBody::Scalars(body), true);
        let (updates, sets) =
            (&mut plan.residents.updates, arithmetic.values.into_keys().collect());
        updates.push(Update { kernel, operands, sets });
        Some(Statement { span, action: Action::Update(updates.len() - 1, run) })
    }
}

/// Some `Set`s as a graph.
struct Arithmetic<'a> {
    program: &'a Program,
    graph: Graph<Source>,
    inputs: IndexSet<Slot>,
    values: IndexMap<Slot, NodeId>,
}

impl Arithmetic<'_> {
    fn add(&mut self, action: &Action) {
        let Action::Set(slot, compute) = action else { return };
        let value = match *compute {
            Compute::Cast(a) => self.atom(a),
            Compute::Unary(op, a) => {
                let a = self.atom(a);
                self.graph.exact(Op::Unary(op, a), op.result_type(self.graph[a].ty))
            }
            Compute::Binary(op, a, b) => {
                let [a, b] = [a, b].map(|it| self.atom(it));
                self.graph.binary(op, a, b)
            }
            Compute::Fma(a, b, c) => {
                let [a, b, c] = [a, b, c].map(|it| self.atom(it));
                self.graph.exact(Op::Fma(a, b, c), self.graph[a].ty)
            }
            _ => return,
        };
        let value = self.graph.cast(value, self.type_of(*slot));
        self.values.insert(*slot, value);
    }

    fn atom(&mut self, atom: Atom) -> NodeId {
        match atom {
            Atom::Constant(value) => self.graph.constant(value),
            Atom::Slot(slot) if self.values.contains_key(&slot) => self.values[&slot],
            Atom::Slot(slot) => {
                let input = Source::Parameter(self.inputs.insert_full(slot).0);
                self.graph.exact(Op::Input(input), self.type_of(slot))
            }
        }
    }

    fn type_of(&self, slot: Slot) -> Type {
        self.program.slots[slot.0].expect("arithmetic is on scalars, not on text")
    }
}
