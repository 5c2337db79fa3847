//! Declared exchanges: their fields and directions.

use itertools::Itertools;
use stencilc_grammar::syntax::{self, ExchangeOperator};
use stencilc_plan::{Combine, Diagnostic, Exchange, ExchangeLine, Result};

use crate::frontend::Checker;
use crate::frontend::demands::{At, counted};
use crate::frontend::value::Value;

impl<'a> Checker<'a> {
    pub(super) fn exchange(&mut self, syntax: &'a syntax::Exchange) -> Result<Exchange> {
        let via = match &syntax.via {
            Some(via) => Some((self.eval_as(via, Self::demand_directions)?, via.span)),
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
            let entry = &self.program.fields[field.0];
            if entry.manual_halo.is_none() {
                return Err(self
                    .error(name.span, format!("`{}` has no manual halo to exchange", name.text))
                    .help("give it `manual_halo(1)`; the ghost cells of other fields are exchanged unasked"));
            }
            let axes = entry.space.axes().count();
            let directions =
                via.as_ref().map_or_else(|| Self::directions(axes), |via| via.0.clone());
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

    fn demand_directions(&mut self, list: Value) -> Result<Vec<Vec<i64>>> {
        let mut directions = Vec::new();
        for direction in self.demand_items(list)? {
            let entries = self
                .items(direction)?
                .ok_or_else(|| self.mismatch("a direction such as `[1, 0]`", direction))?;
            let entries = entries
                .into_iter()
                .map(|it| self.demand_constant_integer("a direction's entry", it));
            let entries = entries.collect::<Result<Vec<_>>>()?;
            if entries.iter().any(|entry| !(-1..=1).contains(entry)) {
                return Err(Diagnostic::error(format!(
                    "the direction {entries:?} points at no neighbour"
                ))
                .help("its entries are -1, 0 or 1; `manual_halo` says how many layers go"));
            }
            directions.push(entries);
        }
        match directions.iter().duplicates().next() {
            Some(twice) => {
                Err(Diagnostic::error(format!("the direction {twice:?} is listed twice")))
            }
            None => Ok(directions),
        }
    }
}
