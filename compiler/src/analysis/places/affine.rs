//! Recognises the places that follow one axis at a fixed rate, such as `2*x + 1` and `floor((x-1)/2)`.

use std::ops::Range;

use rustc_hash::FxHashMap;
use stencilc_plan::{Axis, Binary, CellBox, Fault, Type, Unary};

use crate::ir::{Graph, Input, Instance, NodeId, Op};

/// No number in a form is larger, so nothing overflows, and reals hold them all exactly.
const LARGEST: i128 = 1 << 48;
const LARGEST_IN_F32: i128 = 1 << 22;
/// The finest fraction in a constant.
const FINEST: i64 = 1 << 10;
const DEEPEST: usize = 64;

/// `(scale * x + offset) / divisor`, with a positive divisor.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Affine {
    /// That of `x`. `None` for a constant.
    pub axis: Option<usize>,
    pub scale: i64,
    pub offset: i64,
    pub divisor: i64,
    /// Unless it is 0, the value has been wrapped, and is the form's only up to multiples of this.
    pub modulus: i64,
    /// Whether the quotient is rounded down, as that of every integer is.
    is_floored: bool,
    /// Whether a real has had a part in it.
    pub uses_reals: bool,
}

impl Affine {
    fn constant(offset: i64, divisor: i64) -> Self {
        Self {
            axis: None,
            scale: 0,
            offset,
            divisor,
            modulus: 0,
            is_floored: false,
            uses_reals: false,
        }
    }

    /// The least and the greatest value for these cells, which must not be none.
    pub fn between(&self, cells: Range<i64>) -> [i64; 2] {
        let [a, b] = [cells.start, cells.end - 1]
            .map(|x| (self.scale * x + self.offset).div_euclid(self.divisor));
        [a.min(b), a.max(b)]
    }

    pub fn over(&self, cells: &CellBox) -> [i64; 2] {
        self.between(self.axis.map_or(0..1, |axis| cells.lo[axis]..cells.hi[axis]))
    }

    /// The integer, in the plainest terms.
    pub fn node(&self, graph: &mut Graph<Input>) -> NodeId {
        let x = match self.axis {
            Some(axis) => graph.exact(Op::Coordinate(axis), Type::I64),
            None => graph.constant(0_i64),
        };
        let steps = [
            (Binary::Mul, self.scale),
            (Binary::Add, self.offset),
            (Binary::FloorDiv, self.divisor),
        ];
        steps.into_iter().fold(x, |so_far, (op, number)| graph.with(op, so_far, number))
    }

    fn is_whole(&self) -> bool {
        self.is_floored || self.divisor == 1
    }

    /// Whether it is a fraction that reals hold exactly.
    fn is_exact(&self) -> bool {
        self.divisor == 1 || !self.is_floored && self.divisor.count_ones() == 1
    }

    /// `(scale * x + offset) / divisor` in its lowest terms, and else like this one.
    fn with(self, [scale, offset, divisor]: [i128; 3]) -> Option<Self> {
        let gcd = |mut a: i128, mut b: i128| {
            while b != 0 {
                (a, b) = (b, a % b);
            }
            a.abs()
        };
        let common = gcd(gcd(scale, offset), divisor).max(1) * divisor.signum();
        let fits = divisor != 0 && [scale, offset, divisor].iter().all(|it| it.abs() <= LARGEST);
        let [scale, offset, divisor] =
            fits.then(|| [scale, offset, divisor].map(|it| (it / common) as i64))?;
        let (axis, is_floored) = (self.axis.filter(|_| scale != 0), self.is_floored && divisor > 1);
        Some(Self { axis, scale, offset, divisor, is_floored, ..self })
    }

    fn terms(&self) -> [i128; 3] {
        [self.scale, self.offset, self.divisor].map(i128::from)
    }

    fn plus(self, other: Self) -> Option<Self> {
        let (a, b) =
            if other.axis.is_none() && other.divisor == 1 { (self, other) } else { (other, self) };
        let ([s, o, d], [t, p, e]) = (a.terms(), b.terms());
        let adds_whole = b.axis.is_none() && e == 1 && a.is_floored;
        let are_alike =
            a.is_exact() && b.is_exact() && a.axis.zip(b.axis).is_none_or(|(x, y)| x == y);
        let sum = Self { axis: a.axis.or(b.axis), ..a };
        let is_wrapped = b.modulus != 0 || a.modulus != 0 && (b.axis.is_some() || e > 1);
        (!is_wrapped && (adds_whole || are_alike))
            .then(|| sum.with([s * e + t * d, o * e + p * d, d * e]))?
    }

    fn negated(self) -> Option<Self> {
        let [s, o, d] = self.terms();
        self.with([-s, if self.is_floored { d - 1 - o } else { -o }, d])
    }

    fn times(self, other: Self) -> Option<Self> {
        let (a, factor) = if other.axis.is_none() { (self, other) } else { (other, self) };
        let ([s, o, d], [_, p, e]) = (a.terms(), factor.terms());
        let product = Self { modulus: a.modulus.checked_mul(factor.offset.abs())?, ..a };
        let is_plain = factor.axis.is_none() && factor.modulus == 0 && (a.modulus == 0 || e == 1);
        (is_plain && a.is_exact() && factor.is_exact())
            .then(|| product.with([s * p, o * p, d * e]))?
    }

    fn floored(self) -> Option<Self> {
        match (self.axis, self.terms()) {
            (None, [_, o, d]) => self.with([0, o.div_euclid(d), 1]),
            _ => Self { is_floored: true, ..self }.with(self.terms()),
        }
    }
}

/// The forms of nodes, for the cells of one statement.
pub struct Forms {
    cells: CellBox,
    axes: Vec<Axis>,
    known: FxHashMap<Instance, Option<Affine>>,
}

impl Forms {
    pub fn new(cells: CellBox, axes: &[Axis]) -> Self {
        Self { cells, axes: axes.to_vec(), known: FxHashMap::default() }
    }

    /// Of an integer.
    pub fn of(&mut self, graph: &Graph<Input>, id: NodeId) -> Option<Affine> {
        self.instance(graph, graph.resolve(id, [0; _]), 0)
            .filter(|it| it.axis.is_none() || !self.cells.is_empty())
    }

    fn instance(
        &mut self,
        graph: &Graph<Input>,
        instance: Instance,
        depth: usize,
    ) -> Option<Affine> {
        if let Some(&known) = self.known.get(&instance) {
            return known;
        }
        let ty = graph[instance.0].ty;
        let largest = match ty {
            Type::F32 | Type::I32 => LARGEST_IN_F32,
            Type::F64 | Type::I64 => LARGEST,
            Type::Bool | Type::U8 | Type::F16 | Type::BF16 => -1,
        };
        let form = (depth < DEEPEST).then(|| self.derive(graph, instance, depth)).flatten().filter(
            |form| {
                let ([scale, offset, _], extent) =
                    (form.terms(), form.axis.map_or(0, |it| self.axes[it].extent));
                scale.abs() * i128::from(extent) + offset.abs() <= largest
            },
        );
        self.known.insert(instance, form);
        form
    }

    fn derive(&mut self, graph: &Graph<Input>, (id, at): Instance, depth: usize) -> Option<Affine> {
        let (op, ty) = (graph[id].op, graph[id].ty);
        let mut operands =
            op.operands().map(|it| self.instance(graph, graph.resolve(it, at), depth + 1));
        let [a, b, c] = [(); 3].map(|()| operands.next().flatten());
        let count = |form: Option<Affine>| {
            form.filter(|it| it.axis.is_none() && it.divisor == 1 && it.offset > 0)
                .map(|it| it.offset)
        };
        let form = match op {
            Op::Constant(value) if !ty.is_real() => Affine::constant(value.as_i64(), 1),
            Op::Constant(value) => {
                let parts = value.as_f64() * FINEST as f64;
                (parts.fract() == 0.0)
                    .then(|| Affine::constant(0, 1).with([0, parts as i128, FINEST.into()]))??
            }
            Op::Coordinate(axis) => {
                let form =
                    Affine { axis: Some(axis), scale: 1, ..Affine::constant(at[axis].into(), 1) };
                if self.axes[axis].periodic {
                    self.wrapped(form, self.axes[axis].extent)?
                } else {
                    form
                }
            }
            Op::Guard { check, .. } if matches!(check.fault, Fault::NotFinite(_)) => a?,
            Op::Cast(_) => a.filter(|it| it.is_whole() || ty.is_real() && it.is_exact())?,
            Op::Unary(Unary::Neg, _) => a?.negated()?,
            Op::Unary(Unary::Floor, _) => a?.floored()?,
            Op::Unary(Unary::Ceil, _) => a?.negated()?.floored()?.negated()?,
            Op::Binary(Binary::Add, ..) => a?.plus(b?)?,
            Op::Binary(Binary::Sub, ..) => a?.plus(b?.negated()?)?,
            Op::Binary(Binary::Mul, ..) => a?.times(b?)?,
            Op::Fma(..) => a?.times(b?)?.plus(c?)?,
            // One true division rounds to no other side of a whole number.
            Op::Binary(Binary::Div, ..) => {
                let (a, b) = (
                    a.filter(|it| it.is_exact() && it.modulus == 0)?,
                    b.filter(|it| it.axis.is_none() && it.is_exact())?,
                );
                let ([s, o, d], [_, p, e]) = (a.terms(), b.terms());
                a.with([s * e, o * e, d * p])?
            }
            Op::Binary(Binary::FloorDiv, ..) if !ty.is_real() => {
                let (by, a) = (count(b)?, a?);
                let ([s, o, d], quotient) = (a.terms(), Affine { modulus: a.modulus / by, ..a });
                (a.modulus % by == 0)
                    .then(|| quotient.with([s, o, d * i128::from(by)]))??
                    .floored()?
            }
            Op::Binary(Binary::Mod, ..) if !ty.is_real() => self.wrapped(a?, count(b)?)?,
            Op::Near(Binary::Mod, _, extent) => self.wrapped(a?, extent)?,
            _ => return None,
        };
        let uses_reals = ty.is_real() || [a, b, c].iter().flatten().any(|it| it.uses_reals);
        Some(Affine { uses_reals, ..form })
    }

    fn wrapped(&self, form: Affine, extent: i64) -> Option<Affine> {
        let [least, greatest] = form.over(&self.cells);
        let is_inside = form.modulus == 0 && 0 <= least && greatest < extent;
        (form.modulus % extent == 0)
            .then_some(Affine { modulus: if is_inside { 0 } else { extent }, ..form })
    }
}
