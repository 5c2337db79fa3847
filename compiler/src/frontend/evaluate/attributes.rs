//! What files say of a field: `attributes(units = "K")`.

use itertools::Itertools;
use stencilc_grammar::syntax::Argument;
use stencilc_plan::format::Spec;
use stencilc_plan::{Attribute, Diagnostic, Result, Scalar, Type};

use super::Evaluator;
use crate::frontend::terms::{Kind, Op, Value};

/// HDF5 keeps its dimensions in these.
const RESERVED: [&str; 5] =
    ["CLASS", "NAME", "DIMENSION_LIST", "DIMENSION_LABELS", "REFERENCE_LIST"];
const FILL_VALUE: &str = "_FillValue";
/// Of each. HDF5 keeps them in an array's header.
const MOST_BYTES: usize = 60_000;

impl<'a> Evaluator<'a> {
    pub fn eval_attributes(&mut self, all: &'a [Argument]) -> Result<Vec<(String, Attribute)>> {
        let mut attributes: Vec<(String, Attribute)> = Vec::new();
        for Argument { name, value, span } in all {
            let unnamed =
                || self.error(*span, "an attribute needs a name").help("write `units = \"K\"`");
            let name = name.as_ref().ok_or_else(unnamed)?.text.as_str();
            self.budget.spend(attributes.len() / 8)?;
            if attributes.iter().any(|it| it.0 == name) {
                return Err(self.error(*span, format!("`{name}` is given twice")));
            } else if RESERVED.contains(&name) || name.starts_with('_') && name != FILL_VALUE {
                return Err(self.error(*span, format!("`{name}` is the file formats' own")));
            }
            attributes.push((
                name.into(),
                self.eval_as(value, |this, value| this.attribute(name, value))?,
            ));
        }
        Ok(attributes)
    }

    fn attribute(&self, name: &str, value: Value) -> Result<Attribute> {
        let number = |value| {
            let number =
                self.as_constant(value).ok_or_else(|| self.not_constant("an attribute", value))?;
            if number.ty.is_real() && !number.as_f64().is_finite() && name != FILL_VALUE {
                return Err(Diagnostic::error(format!(
                    "only `{FILL_VALUE}` may be NaN or infinite"
                )));
            }
            Ok(number.cast(if number.ty.is_real() { Type::F64 } else { Type::I64 }))
        };
        let (attribute, bytes) = match self.kind(value) {
            _ if name == FILL_VALUE => {
                return number(self.demand_number(value)?).map(Attribute::Number);
            }
            Kind::Text => {
                self.constant_text(value).map(|text| (Attribute::Text(text.clone()), text.len()))?
            }
            Kind::List if self[value].op == Op::List && !self.operands(value).is_empty() => {
                let items = self.operands(value);
                let numbers: Vec<Scalar> =
                    items.iter().map(|&it| number(self.demand_number(it)?)).try_collect()?;
                let ty =
                    if numbers.iter().any(|it| it.ty.is_real()) { Type::F64 } else { Type::I64 };
                (Attribute::List(numbers.iter().map(|it| it.cast(ty)).collect()), 8 * numbers.len())
            }
            kind if kind.machine().is_some() => return number(value).map(Attribute::Number),
            _ => return Err(self.mismatch("a string, a number or a list of numbers", value)),
        };
        if bytes > MOST_BYTES {
            return Err(Diagnostic::error(format!("an attribute has at most {MOST_BYTES} bytes")));
        } else if matches!(&attribute, Attribute::Text(text) if text.contains('\0')) {
            return Err(Diagnostic::error("an attribute holds no zero byte"));
        }
        Ok(attribute)
    }

    fn constant_text(&self, value: Value) -> Result<String> {
        let text = match &self[value].op {
            Op::Literal(text) => text.to_string(),
            Op::Concat => self
                .operands(value)
                .iter()
                .map(|&it| self.constant_text(it))
                .collect::<Result<_>>()?,
            Op::Format(spec) => {
                let (spec, shown) =
                    (Spec::parse(spec).map_err(Diagnostic::error)?, self.operand(value, 0));
                match self.as_constant(shown) {
                    Some(number) => spec.scalar(number),
                    None => spec.text(&self.constant_text(shown)?),
                }
            }
            _ => return Err(self.not_constant("an attribute", value)),
        };
        self.budget.spend(1 + text.len() / 32).map(|()| text)
    }
}
