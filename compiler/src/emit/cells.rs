//! Evaluates a body's graph around one position, as scalars or as vectors along one axis.
//!
//! Each node is computed once for each offset, so cells that are evaluated together share their
//! loads and intermediate results.

use std::cell::OnceCell;

use inkwell::IntPredicate::{SGE, SLT};
use inkwell::values::InstructionOpcode::{Add, And, FPToSI, Mul, Sub, Xor};
use rustc_hash::FxHashMap;
use stencilc_plan::{Binary, Scalar, Storage, Type, Unary};

use super::address::begins_tile;
use super::code::{Code, Value, lanes_of};
use super::loads::Loads;
use super::scratch::Plane;
use crate::ir::{Instance, Node, NodeId, Offset, Op, add_offsets, along};
use crate::kernel::interior::unrounded;
use crate::kernel::{Body, Effect, Parameter, Source};
use crate::memory::is_contiguous;

/// What is the same for all cells of a kernel's call.
#[derive(Clone)]
pub struct Frame<'a, 'c> {
    pub code: &'a Code<'a, 'c>,
    pub body: &'a Body,
    pub storages: &'a [Storage],
    /// By `Body::parameters`: pointers, and scalars in their own type.
    pub arguments: Vec<Value<'c>>,
    /// The block's first global coordinates.
    pub origin: Vec<Value<'c>>,
    /// The box in local coordinates: `lo` and `hi` for each axis.
    pub bounds: Vec<[Value<'c>; 2]>,
    /// The width of every value, and the axis along which its lanes lie.
    pub lanes: u32,
    pub axis: usize,
    pub loads: OnceCell<Loads>,
    /// The nodes whose values an earlier stage has left in a scratch memory.
    pub stored: FxHashMap<NodeId, Plane<'c>>,
    /// The values that earlier loops of a fission have left in buffers, and the cell at which those begin.
    pub buffered: FxHashMap<Instance, Value<'c>>,
    pub stretch: Option<Value<'c>>,
    /// How far outside the box the position may lie.
    pub overhang: i64,
    /// Whether the body is that of an `Interior`.
    pub is_interior: bool,
    /// See `HostNest::multiplied`.
    pub multiplied: &'a [NodeId],
    /// See `HostNest::realigned`.
    pub realigned: &'a [NodeId],
}

impl<'a, 'c> Frame<'a, 'c> {
    /// Takes the arguments of a kernel that has a `Tiling`. Local coordinates get the type `index`.
    pub fn new(
        code: &'a Code<'a, 'c>,
        body: &'a Body,
        storages: &'a [Storage],
        arguments: &[Value<'c>],
        index: Type,
    ) -> Self {
        let (axes, operands) = arguments.split_at(body.first_parameter());
        let arguments =
            body.parameters.iter().zip(operands).map(|(parameter, &word)| match *parameter {
                Parameter::Scalar(ty) => code.of_bits(ty, word),
                _ => word,
            });
        Self {
            code,
            body,
            storages,
            arguments: arguments.collect(),
            origin: axes.chunks(3).map(|arguments| arguments[2]).collect(),
            bounds: axes
                .chunks(3)
                .map(|arguments| [0, 1].map(|end| code.resize(arguments[end], index)))
                .collect(),
            lanes: 1,
            axis: 0,
            loads: OnceCell::new(),
            stored: FxHashMap::default(),
            buffered: FxHashMap::default(),
            stretch: None,
            overhang: 0,
            is_interior: false,
            multiplied: &[],
            realigned: &[],
        }
    }

    /// A field's address map, and whether the kernel reads it and writes it.
    pub fn field(&self, position: usize) -> (&'a Storage, bool, bool) {
        let Parameter::Field { storage, read, written } = self.body.parameters[position] else {
            unreachable!("a cell belongs to a field");
        };
        (&self.storages[storage.0], read, written)
    }

    pub fn argument(&self, wanted: Parameter) -> Value<'c> {
        let position = self.body.parameters.iter().position(|&parameter| parameter == wanted);
        self.arguments[position.expect("the lowering adds the parameters that its effects use")]
    }

    /// The corner of the box, as a position to move on from.
    pub fn corner(&self) -> Vec<Value<'c>> {
        self.bounds.iter().map(|&[lo, _]| lo).collect()
    }

    pub fn at(&self, position: &[Value<'c>]) -> Cells<'_, 'c> {
        Cells {
            frame: self,
            position: position.to_vec(),
            aligned: Vec::new(),
            jammed: [0; _],
            values: FxHashMap::default(),
            are_inside: false,
            asked: Vec::new(),
        }
    }
}

#[derive(Clone)]
pub struct Cells<'a, 'c> {
    pub frame: &'a Frame<'a, 'c>,
    /// The first lane's local coordinates.
    pub position: Vec<Value<'c>>,
    /// Axes, and numbers that are known to divide the position along them.
    pub aligned: Vec<(usize, i64)>,
    /// The greatest offsets of the rows that are computed together, all of which lie in the box.
    pub jammed: Offset,
    pub values: FxHashMap<Instance, Value<'c>>,
    /// Whether all lanes are known to lie in the box, so that their indices are valid.
    pub are_inside: bool,
    /// The rows of strided loads that have been asked for ahead, by their arrays and the terms of their indices.
    pub asked: Vec<(Value<'c>, Vec<Result<NodeId, i64>>)>,
}

impl<'c> Cells<'_, 'c> {
    pub fn value(&mut self, id: NodeId, at: Offset) -> Value<'c> {
        let root = self.frame.body.graph.resolve(id, at);
        for instance in self.missing(&[root]) {
            // A load may have brought others with it.
            if !self.values.contains_key(&instance) {
                let value = self.compute(instance);
                self.values.insert(instance, value);
            }
        }
        self.known(root)
    }

    pub fn known(&self, instance @ (id, at): Instance) -> Value<'c> {
        let Frame { code, body, lanes, .. } = *self.frame;
        if let Some(&buffer) = self.frame.buffered.get(&instance) {
            let ty = body.graph[id].ty;
            return code.load(self.in_buffer(buffer, ty), code.ty(ty, lanes), ty.bytes(), false);
        }
        match self.frame.stored.get(&id) {
            Some(plane) => plane.load(self.frame, &self.position, at),
            None => self.values[&instance],
        }
    }

    /// What is yet to be computed for these values, operands first.
    pub fn missing(&self, roots: &[Instance]) -> Vec<Instance> {
        self.frame.body.graph.instances_until(roots, |instance| {
            self.values.contains_key(&instance)
                || self.frame.stored.contains_key(&instance.0)
                || self.frame.buffered.contains_key(&instance)
        })
    }

    fn compute(&mut self, (id, at): Instance) -> Value<'c> {
        let Frame { code, body: Body { graph, .. }, lanes, .. } = *self.frame;
        let operand = |id| self.known(graph.resolve(id, at));
        let Node { op, ty, .. } = graph[id];
        let is_multiplied = || self.frame.multiplied.contains(&id);
        match op {
            Op::Unary(Unary::Sqrt, a)
                if is_multiplied()
                    && let Some(root) = code.iterated_root(operand(a)) =>
            {
                root
            }
            Op::Binary(Binary::Div, a, b)
                if is_multiplied()
                    && let Some(reciprocal) = graph.exact_reciprocal(id) =>
            {
                code.quotient_by_products([a, b].map(operand), reciprocal)
            }
            Op::Binary(Binary::Div, a, b)
                if is_multiplied()
                    && let Some(quotient) =
                        code.iterated_quotient([a, b].map(operand), graph.as_constant(a)) =>
            {
                quotient
            }
            Op::Binary(op @ (Binary::Add | Binary::Sub), a, b) if is_multiplied() => {
                // A product with 1 is exact. LLVM would make it a sum again if it knew the factor.
                let sign = Scalar::real(ty, if op == Binary::Add { 1.0 } else { -1.0 });
                code.fma(operand(b), code.fenced(code.constant(sign, lanes)), operand(a))
            }
            Op::Constant(value) => code.constant(value, lanes),
            Op::Input(Source::Parameter(position)) => {
                code.splat(self.frame.arguments[position], lanes)
            }
            Op::Input(Source::Cell { field, component }) if self.frame.realigned.contains(&id) => {
                // LLVM would make one load of them again.
                let load = |at| code.fenced(self.load(field, component, &self.position, at));
                self.out_of_whole_vectors(at, load)
            }
            Op::Input(Source::Cell { field, component }) => {
                self.load(field, component, &self.position, at)
            }
            Op::Coordinate(axis) => self.coordinate(axis, at, ty),
            Op::Local(axis) => self.local(axis, at, ty),
            Op::Unary(op, a) => code.unary(op, graph[a].ty, operand(a)),
            Op::Binary(op, a, b) => match graph[b].op {
                Op::Constant(b) => code.binary_constant(op, operand(a), b),
                _ => code.binary(op, graph[a].ty, operand(a), operand(b)),
            },
            Op::Fma(a, b, c) => code.fma(operand(a), operand(b), operand(c)),
            Op::Select(condition, a, b) => code.select(operand(condition), operand(a), operand(b)),
            Op::Narrowed { real, .. } if self.frame.is_interior => {
                code.convert(FPToSI, operand(real), Type::I32)
            }
            Op::Narrowed { real, extent, wraps } => {
                let place = self.values.get(&graph.resolve(unrounded(graph, real), at));
                let place = place.copied().unwrap_or(operand(real));
                code.narrowed([operand(real), place], graph[real].ty, wraps.then_some(extent))
            }
            Op::Cast(a) => code.cast(operand(a), graph[a].ty, ty),
            Op::InRange { index, len, .. } => {
                let index = operand(index);
                code.clamp(index, code.like(index, 0), code.like(index, len - 1))
            }
            Op::Element(Source::Parameter(array), index) => {
                let stored = ty.stored();
                let address = code.element(self.frame.arguments[array], stored, operand(index));
                code.cast(self.gather(address, stored, true), stored, ty)
            }
            Op::Element(Source::Cell { field, component }, coordinate) => {
                let axis = self.frame.body.domain.sweep.map_or(0, |sweep| sweep.axis);
                let mut position = self.position.clone();
                let is_narrow = position[axis].get_type() == code.ty(Type::I32, 1);
                let index = if is_narrow { Type::I32 } else { Type::I64 };
                position[axis] = code.resize(code.lane(operand(coordinate), 0), index);
                let across = std::array::from_fn(|other| if other == axis { 0 } else { at[other] });
                self.load(field, component, &position, across)
            }
            Op::Random(seed) => code.random(operand(seed), self.global_index(at)),
            Op::Philox(seed, index) => code.random(operand(seed), operand(index)),
            Op::Near(op, a, divisor) => {
                code.divide_near(op, operand(a), Scalar::integer(ty, divisor))
            }
            Op::Load(Source::Parameter(array), index, Some(last)) => {
                self.load_at((id, at), self.frame.arguments[array], [index, last])
            }
            Op::Bounce(value, laps, walls) => {
                let walls = graph.items(walls);
                code.bounce(ty, operand(value), operand(laps), [0, 1].map(|it| operand(walls[it])))
            }
            Op::Cons(..) | Op::Nil => code.constant(0_i64, lanes),
            Op::Shift(..)
            | Op::Guard { .. }
            | Op::Placed(..)
            | Op::Gather(..)
            | Op::Index(..)
            | Op::Load(..) => {
                unreachable!("an instance is no shift, and a body has its places worked out")
            }
        }
    }

    /// The lanes' local coordinates along an axis.
    pub fn local(&self, axis: usize, at: Offset, ty: Type) -> Value<'c> {
        let Frame { code, lanes, .. } = *self.frame;
        let first = code.with(Add, code.resize(self.position[axis], ty), at[axis].into());
        let same = code.splat(first, lanes);
        if axis == self.frame.axis {
            code.op(Add, same, code.resize(code.numbers(0..lanes), ty))
        } else {
            same
        }
    }

    fn coordinate(&self, axis: usize, at: Offset, ty: Type) -> Value<'c> {
        let Frame { code, body: Body { domain, .. }, lanes, .. } = *self.frame;
        let origin = code.splat(code.resize(self.frame.origin[axis], ty), lanes);
        let (global, extent) =
            (code.op(Add, self.local(axis, at, ty), origin), domain.extents[axis]);
        let beyond = i64::from(at[axis]) - i64::from(at[axis].clamp(0, self.jammed[axis]));
        let outside = beyond.abs() + domain.margin + self.frame.overhang;
        if !domain.periodic[axis] || outside == 0 {
            return global;
        }
        if outside > extent {
            return code.binary_constant(Binary::Mod, global, Scalar::integer(ty, extent));
        }
        let [below, above] = [(SLT, 0), (SGE, extent)]
            .map(|(how, end)| code.compare(how, global, code.like(global, end)));
        code.select(
            below,
            code.with(Add, global, extent),
            code.select(above, code.with(Sub, global, extent), global),
        )
    }

    fn global_index(&self, at: Offset) -> Value<'c> {
        let Frame { code, body: Body { domain, .. }, lanes, .. } = *self.frame;
        domain.extents.iter().enumerate().fold(
            code.constant(0i64, lanes),
            |index, (axis, &extent)| {
                let row = code.with(Mul, index, extent);
                if domain.axes.contains(&axis) {
                    code.op(Add, row, self.coordinate(axis, at, Type::I64))
                } else {
                    row
                }
            },
        )
    }

    /// Which lanes of the cell at this offset lie in the box, along the lanes' axis.
    pub fn inside(&self, at: Offset) -> Value<'c> {
        let Frame { code, lanes, axis, .. } = *self.frame;
        // Distances from the first lane are small, so narrow compares do.
        let [lo, hi] = self.frame.bounds[axis].map(|end| {
            let distance = code.op(Sub, end, self.position[axis]);
            let near = code.clamp(distance, code.like(end, 0), code.like(end, u8::MAX.into()));
            code.splat(code.resize(near, Type::I32), lanes)
        });
        let lane = code.with(Add, code.numbers(0..lanes), at[axis].into());
        code.op(And, code.compare(SGE, lane, lo), code.compare(SLT, lane, hi))
    }

    /// The first lane's address.
    pub fn address(&self, field: usize, component: usize, at: Offset) -> Value<'c> {
        self.cell(field, component, &self.position, at)
    }

    fn cell(
        &self,
        field: usize,
        component: usize,
        position: &[Value<'c>],
        at: Offset,
    ) -> Value<'c> {
        let Frame { code, body, .. } = *self.frame;
        let (base, (storage, ..)) = (self.frame.arguments[field], self.frame.field(field));
        let place = code.cell(base, storage, component, position, at, &self.aligned);
        match body.odd_phase.iter().find(|odd_phase| odd_phase.0 == field) {
            Some((_, by)) => {
                code.element(place, storage.element, code.constant(by[component], lanes_of(place)))
            }
            None => place,
        }
    }

    /// Every lane's address. Lanes beyond the box get that of its nearest cell.
    pub fn addresses(
        &self,
        field: usize,
        component: usize,
        position: &[Value<'c>],
        at: Offset,
    ) -> Value<'c> {
        let Frame { code, lanes, axis, .. } = *self.frame;
        let [lo, hi] = self.frame.bounds[axis].map(|end| code.splat(end, lanes));
        let mut position = position.to_vec();
        position[axis] = code.clamp(self.local(axis, [0; _], Type::I64), lo, code.with(Sub, hi, 1));
        self.cell(field, component, &position, at)
    }

    pub fn load(
        &self,
        field: usize,
        component: usize,
        position: &[Value<'c>],
        at: Offset,
    ) -> Value<'c> {
        let Frame { code, lanes, axis, .. } = *self.frame;
        let (storage, _, written) = self.frame.field(field);
        let (map, ty) = (storage.axes[axis], storage.element);
        let cell = |at| self.cell(field, component, position, at);
        let load = |first, lanes| code.load(first, code.ty(ty, lanes), ty.bytes(), !written);
        let run = |skipped: i32, at| {
            load(code.element(cell(at), ty, code.constant(i64::from(skipped), 1)), lanes)
        };
        if lanes == 1 || map.step() == 0 {
            return code.splat(load(cell(at), 1), lanes);
        }
        if !is_contiguous(storage, axis, lanes) {
            return self.gather(self.addresses(field, component, position, at), ty, !written);
        }
        if storage.is_lent && !self.are_inside {
            return code.load_lanes(cell(at), ty, self.inside([0; _]));
        }
        let skew = at[axis].rem_euclid(lanes as i32);
        if map.tile == 1 || skew == 0 {
            return run(0, at);
        }
        // The run may straddle two tiles.
        if !begins_tile(&self.aligned, axis, &map) {
            return self.out_of_whole_vectors(at, |at| run(0, at));
        }
        let [low, high] = [-skew, lanes as i32 - skew].map(|by| add_offsets(at, along(axis, by)));
        if i64::from(high[axis]) % map.tile != 0 {
            return run(skew, low);
        }
        // A blend is cheaper than a shift, so each part is loaded with its cells in their lanes.
        let parts =
            (0..lanes).map(|lane| if lane + (skew as u32) < lanes { lane } else { lane + lanes });
        code.shuffle(run(skew, low), run(skew - lanes as i32, high), parts)
    }

    /// From the two vectors that it straddles, which its neighbours load too.
    fn out_of_whole_vectors(&self, at: Offset, load: impl Fn(Offset) -> Value<'c>) -> Value<'c> {
        let Frame { code, lanes, axis, .. } = *self.frame;
        let skew = at[axis].rem_euclid(lanes as i32);
        if skew == 0 {
            return load(at);
        }
        let [low, high] =
            [-skew, lanes as i32 - skew].map(|by| load(add_offsets(at, along(axis, by))));
        code.shuffle(low, high, skew as u32..skew as u32 + lanes)
    }

    fn gather(&self, addresses: Value<'c>, ty: Type, unchanging: bool) -> Value<'c> {
        let code = self.frame.code;
        let load =
            |lane| code.load(code.lane(addresses, lane), code.ty(ty, 1), ty.bytes(), unchanging);
        code.vector(&(0..self.frame.lanes).map(load).collect::<Vec<_>>())
    }

    /// Does the work if each condition in turn holds for all lanes of these rows, as it usually does.
    pub fn when_all(&mut self, conditions: &[NodeId], rows: &[Offset], work: &dyn Fn(&mut Self)) {
        let Some((&condition, later)) = conditions.split_first() else { return work(self) };
        let (code, mut holds) = (self.frame.code, self.frame.code.constant(true, self.frame.lanes));
        rows.iter().for_each(|&at| holds = code.op(And, holds, self.value(condition, at)));
        code.branch(
            code.seldom(code.with(Xor, holds, 1)),
            || {},
            || self.when_all(later, rows, work),
        );
    }

    /// Reports a failed check of the lanes in `mask`.
    pub fn check(&mut self, failed: NodeId, status: NodeId, at: Offset, mask: Option<Value<'c>>) {
        let code = self.frame.code;
        let (failed, status) = (self.value(failed, at), self.value(status, at));
        let failed = mask.map_or(failed, |mask| code.op(And, failed, mask));
        code.rarely(failed, || {
            let worst =
                code.across_lanes("smax", code.select(failed, status, code.like(status, 0)));
            code.raise_atomically(self.frame.argument(Parameter::Status), worst);
        });
    }

    /// Where in the output each lane's value with this number goes.
    pub fn output_index(&self, number: i64, at: Offset) -> Value<'c> {
        let Frame { code, body, lanes, .. } = *self.frame;
        let argument = |parameter| code.splat(self.frame.argument(parameter), lanes);
        let first = code.with(Add, argument(Parameter::OutputStart), number);
        body.domain.axes.iter().fold(first, |index, &axis| {
            let along = code.op(
                Mul,
                self.local(axis, at, Type::I64),
                argument(Parameter::OutputStride(axis)),
            );
            code.op(Add, index, along)
        })
    }

    /// Each of a view's values as it is stored, with its type and its lanes' positions in the output.
    pub fn outputs(&mut self, at: Offset) -> Vec<(Value<'c>, Type, Value<'c>)> {
        let Frame { code, body, .. } = *self.frame;
        let values = body.effects.iter().filter_map(|effect| match *effect {
            Effect::Output(value) => Some(value),
            _ => None,
        });
        let output = |(number, value): (i64, NodeId)| {
            let index = self.output_index(number, at);
            let (ty, stored) = (body.graph[value].ty, body.graph[value].ty.stored());
            (code.cast(self.value(value, at), ty, stored), stored, index)
        };
        (0..).zip(values).map(output).collect()
    }
}
