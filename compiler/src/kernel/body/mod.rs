//! Builds a kernel's body from the program's graph: fields and scalars become numbered parameters,
//! so that calls which differ only in those share one kernel.

mod sweep;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    CellCheck, DoubleBuffered, FieldId, Measure, Operand, Reducer, Result, Scalar, Selection,
    Sources, Space, Storage, StorageId, Type, Word,
};

use super::boundary::GhostCell;
use super::checks::cell_checks;
use super::index::index;
use super::narrow::narrow;
use super::{Body, Domain, Effect, Parameter, Source};
use crate::analysis::ghosts::inferred_reads;
use crate::analysis::places::checked_sources;
use crate::ir::{Graph, Input, Instance, Ir, LoopNest, NodeId, Op};
use crate::memory::SLACK;

pub struct BodyBuilder<'a> {
    ir: &'a Ir,
    storages: &'a [Storage],
    double_buffered: &'a [DoubleBuffered],
    space: Space,
    parameters: Parameters<'a>,
    graph: Graph<Source>,
    effects: Vec<Effect>,
    copies: FxHashMap<NodeId, NodeId>,
    /// Whether a copy depends on `assigned`, and so goes stale with the next line.
    copies_hold_targets: bool,
    /// The latest value of each target.
    assigned: IndexMap<(FieldId, usize), NodeId>,
    /// The values computed, each with the condition under which it counts.
    roots: Vec<(NodeId, NodeId)>,
    /// The same values in the program's graph.
    originals: Vec<NodeId>,
    has_checks: bool,
}

#[derive(Clone)]
pub struct Built {
    pub body: Body,
    pub operands: Vec<Operand>,
    pub first_components: Vec<(usize, usize)>,
    pub checks: Vec<CellCheck>,
    pub checked: Option<Sources>,
}

struct Parameters<'a> {
    storage_of: &'a [StorageId],
    list: IndexMap<Operand, Parameter>,
}

impl Parameters<'_> {
    fn add(&mut self, operand: Operand, parameter: Parameter) -> usize {
        self.list.insert_full(operand, parameter).0
    }

    fn field(&mut self, operand: Operand, field: FieldId, writes: bool) -> usize {
        let (read, written) = match self.list.get(&operand) {
            Some(&Parameter::Field { read, written, .. }) => (read || !writes, written || writes),
            _ => (!writes, writes),
        };
        self.add(operand, Parameter::Field { storage: self.storage_of[field.0], read, written })
    }
}

impl<'a> BodyBuilder<'a> {
    pub fn new(
        ir: &'a Ir,
        (storages, storage_of): (&'a [Storage], &'a [StorageId]),
        double_buffered: &'a [DoubleBuffered],
        space: Space,
    ) -> Self {
        Self {
            ir,
            storages,
            double_buffered,
            space,
            parameters: Parameters { storage_of, list: IndexMap::new() },
            graph: Graph::default(),
            effects: Vec::new(),
            copies: FxHashMap::default(),
            copies_hold_targets: false,
            assigned: IndexMap::new(),
            roots: Vec::new(),
            originals: Vec::new(),
            has_checks: true,
        }
    }

    /// For a query on part of another kernel's work, which reports the failures.
    pub fn unchecked(self) -> Self {
        Self { has_checks: false, ..self }
    }

    /// A reduction along these axes.
    pub fn along(
        mut self,
        nest: &LoopNest,
        (reducer, term): (Reducer, NodeId),
        reduced: Space,
    ) -> Result<Built> {
        for (axis, end) in reduced.axes().cartesian_product(0..2) {
            self.parameters.add(Operand::Bound(axis, end), Parameter::Bound(axis, end));
        }
        self.add_output_strides();
        self.reductions(nest, &[(reducer, term)])
    }

    fn add_output_strides(&mut self) {
        self.parameters.add(Operand::OutputStart, Parameter::OutputStart);
        for axis in self.space.axes() {
            self.parameters.add(Operand::OutputStride(axis), Parameter::OutputStride(axis));
        }
    }

    pub fn assignments(mut self, nest: &LoopNest, selections: &[Selection]) -> Result<Built> {
        for line in &nest.assignments {
            let mut selected = self.graph.constant(true);
            let mut value;
            if nest.sweep.is_some() {
                // The lines of a sweep take turns plane by plane, so they share one kernel.
                selected = self.is_selected(&selections[line.selection]);
                value = self.copy_for_sweep(nest, line.value)?;
                if !matches!(self.graph[selected].op, Op::Constant(_)) {
                    let unchanged = self.pending(line.field, line.component);
                    value = self.graph.select(selected, value, unchanged);
                }
            } else {
                value = self.copy(line.value);
            }
            self.roots.push((value, selected));
            self.originals.push(line.value);
            self.assigned.insert((line.field, line.component), value);
            if std::mem::take(&mut self.copies_hold_targets) {
                self.copies.clear();
            }
        }
        for ((field, component), value) in std::mem::take(&mut self.assigned) {
            let field = self.parameters.field(self.destination(field), field, true);
            self.effects.push(Effect::Store { field, component, value });
        }
        if nest.reduced.is_empty() {
            self.finish(nest)
        } else {
            self.reductions(nest, &nest.reduced)
        }
    }

    pub fn reductions(mut self, nest: &LoopNest, terms: &[(Reducer, NodeId)]) -> Result<Built> {
        for &(reducer, term) in terms {
            self.add_result(term, |term| Effect::Reduce(reducer, term));
        }
        self.parameters.add(Operand::Output, Parameter::Output);
        self.finish(nest)
    }

    pub fn view(mut self, nest: &LoopNest, values: &[NodeId]) -> Result<Built> {
        values.iter().for_each(|&value| self.add_result(value, Effect::Output));
        self.parameters.add(Operand::Output, Parameter::Output);
        self.add_output_strides();
        self.finish(nest)
    }

    fn add_result(&mut self, original: NodeId, effect: impl Fn(NodeId) -> Effect) {
        let (always, value) = (self.graph.constant(true), self.copy(original));
        self.originals.push(original);
        self.roots.push((value, always));
        self.effects.push(effect(value));
    }

    fn finish(mut self, nest: &LoopNest) -> Result<Built> {
        self.note_rule_indices(nest)?;
        let roots = if self.has_checks { &self.roots[..] } else { &[] };
        let (checks, failures): (Vec<_>, Vec<_>) =
            cell_checks(&mut self.graph, roots).into_iter().unzip();
        let is_plain =
            !checks.is_empty() && nest.sweep.is_none() && roots.len() == self.originals.len();
        let checked = is_plain.then(|| checked_sources(self.ir, &self.originals)).flatten();
        if !checks.is_empty() {
            self.parameters.add(Operand::Status, Parameter::Status);
        }
        self.effects.extend(failures);
        let axes = &self.ir.program.grids[self.space.grid.0].axes;
        let domain = Domain {
            extents: axes.iter().map(|axis| axis.extent).collect(),
            periodic: axes.iter().map(|axis| axis.periodic).collect(),
            divided: axes.iter().map(|axis| axis.blocks > 1).collect(),
            axes: self.space.axes().collect(),
            margin: nest.margin,
            sweep: nest.sweep,
        };
        let operands = self.parameters.list.keys().enumerate();
        let usual_strides = operands
            .filter_map(|(position, &it)| Some((position, self.usual_stride(it)?)))
            .collect();
        let (operands, parameters) = self.parameters.list.into_iter().unzip();
        let body = Body {
            usual_strides,
            graph: self.graph,
            parameters,
            effects: self.effects,
            domain,
            ..Body::default()
        };
        Ok(Built { body: narrow(body), operands, first_components: Vec::new(), checks, checked })
    }

    /// A window is usually a box, and the field itself if it may be.
    fn usual_stride(&self, operand: Operand) -> Option<i64> {
        let Operand::Word(Word::Window(id, measure)) = operand else { return None };
        let window = &self.ir.windows[id.0];
        let storage = window.may_be_field.then(|| self.storage(window.field));
        match measure {
            Measure::ReadStride | Measure::CellStride(_) => Some(0),
            Measure::Stride(axis) => Some(storage?.axes[usize::from(axis)].step()),
            Measure::ComponentStride => Some(storage?.component_stride),
            _ => None,
        }
    }

    /// A boundary kernel cannot fail, so the kernel that reads a ghost cell checks its rule's indices.
    fn note_rule_indices(&mut self, nest: &LoopNest) -> Result<()> {
        let (ir, always) = (self.ir, self.graph.constant(true));
        for read in inferred_reads(&ir.program, nest).filter(|read| read.offset != [0; _]) {
            let rules =
                ir.boundaries[read.field.0].iter().flatten().flatten().copied().collect_vec();
            let is_index = |&(id, _): &Instance| matches!(ir.graph[id].op, Op::InRange { .. });
            if ir.graph.instances(&rules).iter().any(is_index) {
                let field = &ir.program.fields[read.field.0];
                let mut ghost =
                    GhostCell::new(ir, (read.field, read.component), &mut self.graph, read.offset);
                for axis in field.space.axes().rev() {
                    ghost.fold(&mut self.graph, axis, i64::from(read.offset[axis]).abs())?;
                }
                let inside = self.graph.constant(Scalar::zero(field.element));
                self.roots.push((ghost.value(&mut self.graph, inside), always));
            }
        }
        Ok(())
    }

    fn storage(&self, field: FieldId) -> &'a Storage {
        &self.storages[self.parameters.storage_of[field.0].0]
    }

    fn destination(&self, field: FieldId) -> Operand {
        let double_buffered =
            self.double_buffered.iter().any(|double_buffered| double_buffered.field == field);
        if double_buffered { Operand::Next(field) } else { Operand::Current(field) }
    }

    fn source(&mut self, input: Input, ty: Type) -> Source {
        let mut plain =
            |operand, parameter| Source::Parameter(self.parameters.add(operand, parameter));
        let (operand, field, component) = match input {
            Input::Array(array) => return plain(Operand::Array(array), Parameter::Array),
            Input::Memory(field) => return plain(Operand::Memory(field), Parameter::Array),
            Input::Window(window) => return plain(Operand::Window(window), Parameter::Array),
            Input::Slot(slot) => return plain(Operand::Scalar(slot), Parameter::Scalar(ty)),
            Input::Word(word) => return plain(Operand::Word(word), Parameter::Scalar(ty)),
            Input::Pending(field, component) => (self.destination(field), field, component),
            // One allocation must be one parameter, or it would nest for read-only.
            Input::Read(field, component) => {
                let reuses =
                    |s: &&DoubleBuffered| s.reuses_oldest && s.rotated.last() == Some(&field);
                let reuser = self.double_buffered.iter().find(reuses);
                (
                    reuser.map_or(Operand::Current(field), |s| Operand::Next(s.field)),
                    field,
                    component,
                )
            }
        };
        Source::Cell { field: self.parameters.field(operand, field, false), component }
    }

    fn pending(&mut self, field: FieldId, component: usize) -> NodeId {
        self.copies_hold_targets = true;
        if let Some(&value) = self.assigned.get(&(field, component)) {
            return value;
        }
        let ty = self.ir.program.fields[field.0].element;
        let source = self.source(Input::Pending(field, component), ty);
        self.graph.exact(Op::Input(source), ty)
    }

    fn copy(&mut self, id: NodeId) -> NodeId {
        if let Some(&copy) = self.copies.get(&id) {
            return copy;
        }
        let op = self.ir.graph[id].op.map(|operand| self.copy(operand), |input| input);
        let copy = self.add(op, self.ir.graph[id].ty);
        self.copies.insert(id, copy);
        copy
    }

    /// Adds an operation whose operands are copied already.
    fn add(&mut self, op: Op<Input>, ty: Type) -> NodeId {
        match op {
            Op::Input(Input::Pending(field, component)) => self.pending(field, component),
            Op::Cast(operand) if self.graph[operand].ty == ty => operand,
            Op::Index(Input::Read(field, component), list, rank) => {
                let local = self.ir.program.fields[field.0]
                    .space
                    .axes()
                    .zip(self.graph.items(list))
                    .collect_vec();
                let storage = self.storage(field);
                index(&mut self.graph, storage, component, &local, rank)
            }
            Op::Load(memory @ Input::Memory(field), index, None) => {
                // The slack holds no cell, and a load may take a whole vector.
                let last = self.graph.constant(self.storage(field).len - SLACK);
                self.add(Op::Load(memory, index, Some(last)), ty)
            }
            _ => {
                let op = op.map(|operand| operand, |input| self.source(input, ty));
                self.graph.exact(op, ty)
            }
        }
    }
}
