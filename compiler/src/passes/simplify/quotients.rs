//! Replaces a division by a constant with something faster, as far as the quotient's fate allows.

use stencilc_plan::Binary;

use super::Simplifier;
use super::uses::Fate;
use crate::ir::{NodeId, Op, split_reciprocal};

impl Simplifier<'_> {
    /// The factor that may take the place of a quotient's divisor.
    pub(super) fn reciprocal(&self, quotient: NodeId, divisor: NodeId) -> Option<f64> {
        let divisor = self.constant(divisor).filter(|divisor| divisor.is_normal())?;
        let is_exact = divisor.recip().mul_add(divisor, -1.0) == 0.0;
        (is_exact || self.uses.fate(quotient) == Fate::Absorbed).then(|| divisor.recip())
    }

    /// `a / b`, for operands that are simplified already.
    ///
    /// A stored quotient is `a*high + a*low`, with a reciprocal of twice the precision. That is
    /// close enough to round to the true quotient whenever the type can hold it.
    pub(super) fn divide(&mut self, quotient: NodeId, a: NodeId, b: NodeId) -> NodeId {
        let parts = match (self.graph[b].op, self.uses.fate(quotient)) {
            (Op::Constant(divisor), Fate::Stored) => split_reciprocal(divisor),
            _ => None,
        };
        let Some(parts) = parts else { return self.graph.binary(Binary::Div, a, b) };
        let [high, low] = parts.map(|part| self.graph.constant(part));
        let correction = self.graph.binary(Binary::Mul, low, a);
        self.graph.exact(Op::Fma(high, a, correction), self.graph[a].ty)
    }
}
