//! Reads a value at a place, or between cells.

use stencilc_plan::{Binary, Diagnostic, FieldId, Result, SourceSpan, Type, Unary};

use super::Algebra;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Flags, INTEGER, Kind, Op, Stage, Value};

/// The place that brackets give one axis.
#[derive(Clone, Copy)]
pub struct Spot {
    pub axis: AxisName,
    pub place: Value,
    /// Whether it stands after `~`.
    pub is_between: bool,
    pub span: SourceSpan,
}

/// A whole place, and the weight of its cell if it is one of two.
pub type Corner = (Value, Option<Value>);

impl<'a> Algebra<'a> {
    /// The value where no selection can stand: there, scalars after `=` are places.
    pub fn per_cell(&self, value: Value) -> Result<Value> {
        match self[value].op {
            _ if !self.has(value, Flags::SELECTS) => Ok(value),
            Op::List => self.rebuild(value, |item| self.per_cell(item)),
            Op::Selected => {
                let (inner, region) = (self.operand(value, 0), self.operand(value, 1));
                match self.fix_axes(inner, region, |_| true)? {
                    (fixed, None) => Ok(fixed),
                    _ => Ok(value),
                }
            }
            _ => Ok(value),
        }
    }

    /// Makes places of a region's fixed axes that `pick` accepts, and gives the rest of the region.
    pub fn fix_axes(
        &self,
        value: Value,
        region: Value,
        pick: impl Fn(AxisName) -> bool,
    ) -> Result<(Value, Option<Value>)> {
        let (spots, rest) = self.fixed_spots(region, pick)?;
        Ok((self.map_leaves(value, &mut |leaf| self.at(leaf, &spots, self.site.get()))?, rest))
    }

    pub fn fixed_spots(
        &self,
        region: Value,
        pick: impl Fn(AxisName) -> bool,
    ) -> Result<(Vec<Spot>, Option<Value>)> {
        let Op::Region { ref axes, own } = self[region].op else { return Ok((Vec::new(), None)) };
        let (mut spots, mut kept, mut bounds) = (Vec::new(), Vec::new(), Vec::new());
        for (&(axis, is_fixed), range) in axes.iter().zip(self[region].operands.chunks(2)) {
            if is_fixed && pick(axis) {
                spots.push(Spot {
                    axis,
                    place: range[0],
                    is_between: false,
                    span: self.site.get(),
                });
            } else {
                kept.push((axis, is_fixed));
                bounds.extend(range);
            }
        }
        let rest = (own || !kept.is_empty())
            .then(|| self.make(Op::Region { axes: kept.into(), own }, &bounds, Kind::Region));
        Ok((spots, rest.transpose()?))
    }

    /// One number or truth value at some places.
    pub fn at(&self, value: Value, spots: &[Spot], span: SourceSpan) -> Result<Value> {
        if spots.is_empty() {
            return Ok(value);
        }
        if self.kind(value).machine().is_none() {
            return Err(self.mismatch("a per-cell value to read at a place", value));
        }
        self.refuse_reduced(value, "read at a place")?;
        let is_strict = |spot: &Spot| !spot.is_between && self.stage(spot.place) < Stage::Cell;
        let op = Op::At(spots.iter().map(|spot| (spot.axis, is_strict(spot))).collect(), span);
        let field =
            self.parts(value, |part| self.has(part, Flags::READS))?.into_iter().find_map(|part| {
                if let Op::Read(field, _) = self[part].op { Some(field) } else { None }
            });
        let corners =
            spots.iter().map(|spot| self.corners(spot, field)).collect::<Result<Vec<_>>>()?;
        self.blend(&op, &corners, &mut vec![value])
    }

    /// `chosen` holds the value, and a place for each of the first axes.
    fn blend(&self, at: &Op, corners: &[Vec<Corner>], chosen: &mut Vec<Value>) -> Result<Value> {
        let Some(choices) = corners.get(chosen.len() - 1) else {
            return self.make(at.clone(), chosen, self.kind(chosen[0]));
        };
        let mut terms = Vec::new();
        for &(place, weight) in choices {
            chosen.push(place);
            let value = self.blend(at, corners, chosen)?;
            chosen.pop();
            terms.push(weight.map_or(Ok(value), |weight| self.binary(Binary::Mul, weight, value))?);
        }
        terms[1..].iter().try_fold(terms[0], |low, &high| self.binary(Binary::Add, low, high))
    }

    /// `field` is for messages.
    pub fn corners(&self, spot: &Spot, field: Option<FieldId>) -> Result<Vec<Corner>> {
        if !spot.is_between {
            return Ok(vec![(spot.place, None)]);
        }
        let place = match self.as_constant(spot.place) {
            Some(known) if known.as_f64().is_finite() => spot.place,
            Some(known) if !self.is_conditional.get() => {
                return Err(
                    Diagnostic::error(format!("the place after `~` is {known:?}")).at(spot.span)
                );
            }
            _ if self.kind(spot.place).is_integer() => spot.place,
            _ => self.make(Op::Finite(field, spot.span), &[spot.place], self.kind(spot.place))?,
        };
        let [floor, ceil] =
            [Unary::Floor, Unary::Ceil].map(|op| self.on_reals(Op::Unary(op), &[place]));
        let (floor, ceil) = (floor?, ceil?);
        let weight = self.binary(Binary::Sub, place, floor)?;
        let rest = self.binary(Binary::Sub, self.constant(1)?, weight)?;
        let whole = |real| self.cast(self.cast(real, Kind::Typed(Type::I64))?, INTEGER);
        Ok(vec![(whole(floor)?, Some(rest)), (whole(ceil)?, Some(weight))])
    }

    pub fn refuse_reduced(&self, value: Value, what: &str) -> Result<()> {
        if !self.has(value, Flags::OVER) {
            return Ok(());
        }
        Err(Diagnostic::error(format!("a reduction along axes cannot be {what}"))
            .help("assign it to a field first, and use that"))
    }
}
