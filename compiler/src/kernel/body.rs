//! Builds a kernel's body from the program's graph: fields and scalars become numbered parameters,
//! so that calls which differ only in those share one kernel.

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Atom, Binary, DoubleBuffered, FieldId, IndexCheck, Operand, Result, Scalar, Selection, Space,
    StorageId, Type,
};

use super::boundary::Outside;
use super::checks::index_checks;
use super::narrow::narrow;
use super::{Body, Domain, Effect, Parameter, Source};
use crate::analysis::ghosts::inferred_reads;
use crate::ir::{Graph, Input, Instance, Ir, LoopNest, Node, NodeId, Offset, Op};

pub struct BodyBuilder<'a> {
    ir: &'a Ir,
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
}

#[derive(Clone)]
pub struct Built {
    pub body: Body,
    pub operands: Vec<Operand>,
    pub first_components: Vec<(usize, usize)>,
    pub checks: Vec<IndexCheck>,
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
        storage_of: &'a [StorageId],
        double_buffered: &'a [DoubleBuffered],
        space: Space,
    ) -> Self {
        Self {
            ir,
            double_buffered,
            space,
            parameters: Parameters { storage_of, list: IndexMap::new() },
            graph: Graph::default(),
            effects: Vec::new(),
            copies: FxHashMap::default(),
            copies_hold_targets: false,
            assigned: IndexMap::new(),
            roots: Vec::new(),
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
            self.assigned.insert((line.field, line.component), value);
            if std::mem::take(&mut self.copies_hold_targets) {
                self.copies.clear();
            }
        }
        for ((field, component), value) in std::mem::take(&mut self.assigned) {
            let field = self.parameters.field(self.destination(field), field, true);
            self.effects.push(Effect::Store { field, component, value });
        }
        match nest.reduction {
            Some((reducer, term)) => {
                self.query(nest, &[term], |term| Effect::Reduce(reducer, term))
            }
            None => self.finish(nest),
        }
    }

    pub fn query(
        mut self,
        nest: &LoopNest,
        values: &[NodeId],
        effect: impl Fn(NodeId) -> Effect,
    ) -> Result<Built> {
        let always = self.graph.constant(true);
        for &value in values {
            let value = self.copy(value);
            self.roots.push((value, always));
            self.effects.push(effect(value));
        }
        self.parameters.add(Operand::Output, Parameter::Output);
        if !matches!(self.effects.last(), Some(Effect::Reduce(..))) {
            self.parameters.add(Operand::OutputStart, Parameter::OutputStart);
            for axis in self.space.axes() {
                self.parameters.add(Operand::OutputStride(axis), Parameter::OutputStride(axis));
            }
        }
        self.finish(nest)
    }

    fn finish(mut self, nest: &LoopNest) -> Result<Built> {
        self.note_rule_indices(nest)?;
        let (checks, failures): (Vec<_>, Vec<_>) =
            index_checks(&mut self.graph, &self.roots).into_iter().unzip();
        if !checks.is_empty() {
            self.parameters.add(Operand::Status, Parameter::Status);
        }
        self.effects.extend(failures);
        let axes = &self.ir.program.grids[self.space.grid.0].axes;
        let domain = Domain {
            extents: axes.iter().map(|axis| axis.extent).collect(),
            periodic: axes.iter().map(|axis| axis.periodic).collect(),
            axes: self.space.axes().collect(),
            margin: nest.margin,
            sweep: nest.sweep,
        };
        let (operands, parameters) = self.parameters.list.into_iter().unzip();
        let body = Body {
            graph: self.graph,
            parameters,
            effects: self.effects,
            domain,
            odd_phase: Vec::new(),
        };
        Ok(Built { body: narrow(body), operands, first_components: Vec::new(), checks })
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
                let mut outside = Outside::new(ir, read.field, &mut self.graph, read.offset);
                for axis in field.space.axes().rev() {
                    outside.fold(&mut self.graph, axis, i64::from(read.offset[axis]).abs())?;
                }
                let inside = self.graph.constant(Scalar::zero(field.element));
                self.roots.push((outside.value(&mut self.graph, read.component, inside), always));
            }
        }
        Ok(())
    }

    fn destination(&self, field: FieldId) -> Operand {
        let double_buffered =
            self.double_buffered.iter().any(|double_buffered| double_buffered.field == field);
        if double_buffered { Operand::Next(field) } else { Operand::Current(field) }
    }

    fn source(&mut self, input: Input, ty: Type) -> Source {
        let (operand, field, component) = match input {
            Input::Array(array) => {
                return Source::Parameter(
                    self.parameters.add(Operand::Array(array), Parameter::Array),
                );
            }
            Input::Slot(slot) => {
                let scalar = self.parameters.add(Operand::Scalar(slot), Parameter::Scalar(ty));
                return Source::Parameter(scalar);
            }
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
            _ => {
                let op = op.map(|operand| operand, |input| self.source(input, ty));
                self.graph.exact(op, ty)
            }
        }
    }

    /// Copies with every shift pushed down, so that each read of a target knows its distance.
    fn copy_for_sweep(&mut self, nest: &LoopNest, root: NodeId) -> Result<NodeId> {
        let (source, fields) = (&self.ir.graph, &self.ir.program.fields);
        let axis = nest.sweep.map_or(0, |sweep| sweep.axis);
        let mut copies = FxHashMap::<Instance, NodeId>::default();
        for (id, at) in source.instances(&[root]) {
            let Node { op, ty, .. } = source[id];
            let copy = match op {
                Op::Input(Input::Read(field, component))
                    if at[axis] != 0
                        && nest.assigns(field)
                        && fields[field.0].manual_halo.is_none() =>
                {
                    self.read_in_column(field, component, axis, at)?
                }
                Op::Input(Input::Read(..)) | Op::Coordinate(_) | Op::Local(_) => {
                    let leaf = self.add(op, ty);
                    self.graph.shift(leaf, at)
                }
                Op::Random(seed) => {
                    let seed = copies[&source.resolve(seed, at)];
                    let seed = self.graph.shift(seed, at.map(|distance| -distance));
                    let random = self.add(Op::Random(seed), ty);
                    self.graph.shift(random, at)
                }
                _ => self
                    .add(op.map(|operand| copies[&source.resolve(operand, at)], |input| input), ty),
            };
            copies.insert((id, at), copy);
        }
        Ok(copies[&source.resolve(root, [0; _])])
    }

    /// Ghost cells would be stale in the middle of a sweep, so the rules are applied on the spot.
    fn read_in_column(
        &mut self,
        field: FieldId,
        component: usize,
        axis: usize,
        at: Offset,
    ) -> Result<NodeId> {
        let ty = self.ir.program.fields[field.0].element;
        let mut outside = Outside::new(self.ir, field, &mut self.graph, at);
        outside.fold(&mut self.graph, axis, i64::from(at[axis]).abs())?;
        let inside =
            self.add(Op::Element(Input::Read(field, component), outside.coordinates[axis]), ty);
        Ok(outside.value(&mut self.graph, component, inside))
    }

    fn is_selected(&mut self, selection: &Selection) -> NodeId {
        let whole = self.space.whole(&self.ir.program.grids);
        let mut selected = self.graph.constant(true);
        for axis in self.space.axes() {
            let range = selection.ranges[axis];
            let sides =
                [(range.lo, 0, Binary::GreaterEqual), (range.hi, whole.hi[axis], Binary::Less)];
            for (bound, wall, inside) in sides {
                let bound = match bound {
                    Atom::Constant(value) if value.as_i64() == wall => continue,
                    Atom::Constant(value) => self.graph.constant(value),
                    Atom::Slot(slot) => self.add(Op::Input(Input::Slot(slot)), Type::I64),
                };
                let coordinate = self.graph.exact(Op::Coordinate(axis), Type::I64);
                let inside = self.graph.binary(inside, coordinate, bound);
                selected = self.graph.binary(Binary::And, selected, inside);
            }
        }
        selected
    }
}
