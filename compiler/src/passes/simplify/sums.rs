//! Regroups a sum: `c*a + c*b - d*e + f` becomes `fma(-d, e, fma(c, a + b, f))`.
//!
//! Only the terms of one chain of `+` and `-` mix. A coefficient is factored out of terms but never
//! multiplied into a sum. So differences that the program takes first stay exact where they were.

use std::cmp::Reverse;

use indexmap::IndexMap;
use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Binary, MAX_AXES, Scalar, Type, Unary};

use super::{Signed, Simplifier};
use crate::ir::{Input, NodeId, Offset, Op, Rounding, along};

/// So many addends are added in pairs, as each addition would wait for the one before.
const LONG_CHAIN: usize = 8;

/// A constant times a node of the source graph.
#[derive(Clone, Copy)]
struct Term {
    factor: f64,
    id: NodeId,
    /// Whether the node, if it is a sum, may be taken apart.
    is_open: bool,
}

impl Simplifier<'_> {
    /// The simplified form of a sum or product, if the node is one.
    pub(super) fn arithmetic(&mut self, id: NodeId) -> Option<Signed> {
        let ty = self.source[id].ty;
        if let Some(terms) = self.split(Term { factor: 1.0, id, is_open: true }) {
            let terms =
                if self.squared.contains(&id) { self.in_standard_order(ty, terms) } else { terms };
            return Some(self.sum(ty, terms));
        }
        let Op::Binary(op @ (Binary::Mul | Binary::Div), a, b) = self.source[id].op else {
            return None;
        };
        let (a, b) = (self.signed(a), self.signed(b));
        let node = match op {
            Binary::Div => self.divide(id, a.node, b.node),
            _ => self.graph.binary(op, a.node, b.node),
        };
        Some(Signed { negative: a.negative != b.negative, node })
    }

    pub(super) fn constant(&self, id: NodeId) -> Option<f64> {
        match self.source[id].op {
            Op::Constant(value) => Some(value.as_f64()),
            _ => None,
        }
    }

    /// Makes a difference of cells the same whether it is written from the left or from the right, and
    /// whatever shares its terms. WENO's smoothness indicators then serve both faces of a cell.
    fn in_standard_order(&self, ty: Type, terms: Vec<Term>) -> Vec<Term> {
        let is_cell = |id: NodeId| {
            matches!(self.source[id].op, Op::Input(Input::Read(..)) | Op::Shift(..))
                || self.uses.is_shifted(id)
        };
        let of_cell = |term: Term| match self.split(term).as_deref() {
            _ if is_cell(term.id) => Some(term),
            Some(&[only]) if is_cell(only.id) && self.is_soluble(term.id) => Some(only),
            _ => None,
        };
        match self.flatten(ty, terms.clone()).into_iter().map(of_cell).collect::<Option<Vec<_>>>() {
            Some(cells) => cells
                .into_iter()
                .sorted_by(|a, b| a.factor.abs().total_cmp(&b.factor.abs()))
                .collect(),
            None => terms,
        }
    }

    /// A term as terms of its node's operands.
    fn split(&self, Term { factor, id, is_open }: Term) -> Option<Vec<Term>> {
        let node = self.source[id];
        let left = |factor, id| Term { factor, id, is_open: node.rounding == Rounding::Chained };
        let closed = |factor, id| Term { factor, id, is_open: false };
        let scaled = |term: Term| {
            let droppable = term.factor == 0.0 && !self.can_fail[term.id.index()];
            let product = Scalar::real(node.ty, factor * term.factor);
            (product.is_normal() || droppable)
                .then(|| vec![Term { factor: product.as_f64(), ..term }])
        };
        match node.op {
            Op::Binary(op @ (Binary::Add | Binary::Sub), a, b)
                if is_open && factor.abs() == 1.0 =>
            {
                let second = if op == Binary::Add { factor } else { -factor };
                Some(vec![left(factor, a), closed(second, b)])
            }
            Op::Unary(Unary::Neg, a) => Some(vec![closed(-factor, a)]),
            Op::Binary(Binary::Mul, a, b) => match (self.constant(a), self.constant(b)) {
                (Some(coefficient), _) => scaled(closed(coefficient, b)),
                (_, Some(coefficient)) => scaled(closed(coefficient, a)),
                _ => None,
            },
            Op::Binary(Binary::Div, a, b) => scaled(left(self.reciprocal(id, b)?, a)),
            _ => None,
        }
    }

    /// Dissolves what nothing else uses, and adds up the coefficients of each remaining node.
    fn flatten(&self, ty: Type, mut pending: Vec<Term>) -> Vec<Term> {
        let (mut kept, mut places) = (Vec::<Term>::new(), FxHashMap::<NodeId, usize>::default());
        let fits = |factor| Scalar::real(ty, factor).as_f64().is_finite();
        pending.reverse();
        while let Some(term @ Term { factor, id, .. }) = pending.pop() {
            // A shared multiple costs nothing to dissolve in each of its users, if all of them add it.
            let is_only_added = !self.unit.needed_rounded.contains(&id);
            let is_free = |terms: &[Term]| {
                matches!(terms, [only] if is_only_added || only.factor == 0.0 || only.factor.abs() == factor.abs())
                    && self.is_soluble(id)
            };
            match self.split(term) {
                _ if factor == 0.0 => {}
                Some(terms) if self.is_private(id) || is_free(&terms) => {
                    pending.extend(terms.into_iter().rev());
                }
                _ => match places.get(&id).map(|&place| &mut kept[place]) {
                    Some(like) if fits(like.factor + factor) => like.factor += factor,
                    _ => {
                        places.insert(id, kept.len());
                        kept.push(term);
                    }
                },
            }
        }
        let round = |term: Term| Term { factor: Scalar::real(ty, term.factor).as_f64(), ..term };
        let rounded = kept.into_iter().map(round);
        rounded.filter(|term| term.factor != 0.0 || self.can_fail[term.id.index()]).collect()
    }

    fn sum(&mut self, ty: Type, terms: Vec<Term>) -> Signed {
        let mut by_size = IndexMap::<u64, Vec<Term>>::new();
        for term in self.flatten(ty, terms) {
            let members = by_size.entry(term.factor.abs().to_bits()).or_default();
            members.push(Term { factor: term.factor.signum(), ..term });
        }
        let (mut addends, mut products) = (Vec::new(), Vec::new());
        for (size, members) in by_size {
            if f64::from_bits(size) != 1.0 {
                let size = self.graph.constant(Scalar::real(ty, f64::from_bits(size)));
                products.push((Signed { negative: false, node: size }, self.sum(ty, members)));
                continue;
            }
            for Term { factor: sign, id, .. } in members {
                let flip =
                    |value: Signed| Signed { negative: value.negative != (sign < 0.0), ..value };
                match self.source[id].op {
                    Op::Binary(Binary::Mul, a, b) if self.is_private(id) => {
                        products.push((flip(self.signed(a)), self.signed(b)));
                    }
                    _ => addends.push(flip(self.signed(id))),
                }
            }
        }
        // A shared sum may have lost all its terms.
        let is_zero = |value: &Signed| {
            self.graph.as_constant(value.node).is_some_and(|it| it.as_f64() == 0.0)
        };
        addends.retain(|value| !is_zero(value));
        products.retain(|(size, sum)| {
            !(is_zero(sum) && matches!(self.graph[size.node].op, Op::Constant(_)))
        });
        let mut total = self.add_by_position(addends, 0);
        // Opposite directions of a lattice have their even terms in common, and all have the speed's.
        products.sort_by_key(|(_, factor)| Reverse(self.squares_in(factor.node)));
        for (a, b) in products {
            let negative = a.negative != b.negative;
            total = Some(match total {
                None => Signed { negative, node: self.graph.binary(Binary::Mul, a.node, b.node) },
                Some(total) => {
                    // A sign stays outside only if both have it, or zeros would add up to -0.
                    let both = negative && total.negative;
                    let a = self.apply_sign(Signed { negative: negative != both, ..a });
                    let total =
                        self.apply_sign(Signed { negative: total.negative != both, ..total });
                    Signed { negative: both, node: self.graph.exact(Op::Fma(a, b.node, total), ty) }
                }
            });
        }
        total.unwrap_or_else(|| Signed {
            negative: false,
            node: self.graph.constant(Scalar::zero(ty)),
        })
    }

    /// Of how many squares a node is the sum, if it is nothing else.
    fn squares_in(&self, mut id: NodeId) -> usize {
        let mut count = 0;
        loop {
            match self.graph[id].op {
                Op::Binary(Binary::Mul, base, same) if base == same => return count + 1,
                Op::Fma(base, same, rest) if base == same => (count, id) = (count + 1, rest),
                _ => return 0,
            }
        }
    }

    /// The cell that a value comes from, even if it is converted, or replaced at a wall.
    fn position(&self, id: NodeId) -> Offset {
        let is_shift = |id: &NodeId| matches!(self.graph[*id].op, Op::Shift(..));
        let unconverted = |id: NodeId| if let Op::Cast(of) = self.graph[id].op { of } else { id };
        let mut id = unconverted(id);
        if let Op::Select(_, then, otherwise) = self.graph[id].op {
            id = [otherwise, then].map(unconverted).into_iter().find(is_shift).unwrap_or(id);
        }
        self.graph.resolve(id, [0; _]).1
    }

    /// Adds plane by plane and row by row, each part as a shift of a sum about the cell itself.
    /// Neighbouring cells then have partial sums in common.
    fn add_by_position(&mut self, mut addends: Vec<Signed>, axis: usize) -> Option<Signed> {
        if axis < MAX_AXES && addends.len() > 1 {
            let parts =
                addends.iter().copied().into_group_map_by(|it| self.position(it.node)[axis]);
            addends.clear();
            for (distance, mut part) in parts.into_iter().sorted_by_key(|(distance, _)| *distance) {
                let is_shift =
                    |it: &Signed| self.graph.resolve(it.node, [0; _]).1[axis] == distance;
                let distance = if part.iter().all(is_shift) { distance } else { 0 };
                for value in &mut part {
                    value.node = self.graph.shift(value.node, along(axis, -distance));
                }
                let sum = self.add_by_position(part, axis + 1)?;
                addends.push(Signed {
                    node: self.graph.shift(sum.node, along(axis, distance)),
                    ..sum
                });
            }
        }
        let add = |total: Signed, value: Signed| {
            // `b - a` and not `-(a - b)`, so that equal operands give +0, as they do when written.
            let (negative, op, a, b) = match (total.negative, value.negative) {
                (true, false) => (false, Binary::Sub, value.node, total.node),
                (false, true) => (false, Binary::Sub, total.node, value.node),
                (negative, _) => (negative, Binary::Add, total.node, value.node),
            };
            Signed { negative, node: self.graph.binary(op, a, b) }
        };
        match addends.len() {
            LONG_CHAIN.. => addends.into_iter().tree_reduce(add),
            _ => addends.into_iter().reduce(add),
        }
    }
}
