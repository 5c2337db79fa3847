//! Declared exchanges: their fields and directions.

use stencilc_grammar::syntax::{self, ExchangeOperator};
use stencilc_plan::{Combine, Exchange, ExchangeLine, Result};

use super::Evaluator;
use crate::frontend::At;
use crate::frontend::symbols::builtins::directions;
use crate::wording::counted;

impl<'a> Evaluator<'a> {
    pub fn exchange(&mut self, syntax: &'a syntax::Exchange) -> Result<Exchange> {
        let via = match &syntax.via {
            Some(via) => {
                Some((self.eval_as(via, |this, it| this.demand_directions(it))?, via.span))
            }
            None => None,
        };
        let mut lines = Vec::new();
        for (line, name) in
            syntax.lines.iter().flat_map(|line| line.fields.iter().map(move |name| (line, name)))
        {
            let field = self
                .eval_name(name)
                .and_then(|value| self.demand_field(value))
                .at(self.locate(name.span))?;
            let entry = &self.fields[field.0];
            if entry.manual_halo.is_none() {
                return Err(self
                    .error(name.span, format!("`{}` has no manual halo to exchange", name.text))
                    .help("give it `manual_halo(1)`; the ghost cells of other fields are exchanged unasked"));
            }
            let axes = entry.space.axes().count();
            let directions = via.as_ref().map_or_else(|| directions(axes), |via| via.0.clone());
            if let (Some((_, span)), Some(odd)) =
                (&via, directions.iter().find(|it| it.len() != axes))
            {
                let (entries, axes) =
                    (counted(odd.len(), "entry", "entries"), counted(axes, "axis", "axes"));
                return Err(self
                    .error(
                        *span,
                        format!(
                            "the direction {odd:?} has {entries}, but `{}` has {axes}",
                            name.text
                        ),
                    )
                    .help("give each direction one entry for each axis"));
            }
            self.budget.spend(directions.len() * axes)?;
            let sides =
                directions.iter().filter(|direction| direction.iter().any(|&entry| entry != 0));
            lines.push(ExchangeLine {
                field,
                combine: match line.operator {
                    ExchangeOperator::Copy => Combine::Copy,
                    ExchangeOperator::Add => Combine::Add,
                    ExchangeOperator::Min => Combine::Min,
                    ExchangeOperator::Max => Combine::Max,
                },
                directions: sides
                    .map(|it| std::array::from_fn(|axis| it.get(axis).copied().unwrap_or(0)))
                    .collect(),
            });
        }
        Ok(Exchange { name: syntax.name.text.clone(), lines })
    }
}
