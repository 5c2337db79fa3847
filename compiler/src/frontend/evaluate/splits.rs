//! What the program says about the division of a grid among ranks.

use itertools::Itertools;
use stencilc_grammar::syntax::{GridClause, SplitAxis};
use stencilc_plan::{FieldId, GridId, Result};

use super::Evaluator;
use crate::decompose;
use crate::ir::{Split, SweptAxis};

impl<'a> Evaluator<'a> {
    pub fn split(&mut self, grid: GridId) -> Result<Split> {
        let (syntax, site) = (self.grid_symbols[grid.0].syntax, self.grid_symbols[grid.0].site);
        let clause = syntax.clauses.iter().find_map(|clause| match &clause.kind {
            GridClause::Split(axes) => Some(&axes[..]),
            _ => None,
        });
        let (mut counts, named) =
            (vec![clause.map(|_| 1); syntax.axes.len()], clause.unwrap_or(&[]));
        self.in_declaration(site, |this| {
            let positions = this.positions(grid, named.iter().map(|it| &it.axis))?;
            for (axis, SplitAxis { count, .. }) in positions.into_iter().zip(named) {
                let what = format!("the count of blocks along `{}`", this.name_at(grid, axis));
                counts[axis] = count
                    .as_ref()
                    .map(|it| this.eval_count(&what, it, 1..=i64::MAX))
                    .transpose()?;
            }
            Ok(())
        })?;
        let swept = self.swept.iter().filter(|(key, _)| key.0 == grid);
        let swept = swept.map(|(&(_, axis), &span)| SweptAxis {
            axis,
            stencil: self.text_at(span).into(),
            span,
        });
        let is_seen = self.seen.contains(&grid) || named.iter().any(|it| it.count.is_some());
        Ok(Split { span: site.span, counts, is_seen, swept: swept.collect() })
    }

    /// The blocks along each axis. The length of a `storage` is a constant that depends on them, so
    /// a grid that has one is divided by its declarations alone.
    pub fn declared_blocks(&mut self, id: GridId) -> Result<Vec<i64>> {
        let (split, grid) = (self.split(id)?, self.whole_grid(id)?);
        self.budget.spend(self.field_symbols.len() / 8)?;
        let fields = self.field_symbols.iter().positions(|it| it.space.grid == id).collect_vec();
        self.in_declaration(self.grid_symbols[id.0].site, |this| {
            fields.iter().try_for_each(|&field| this.prepare_field(FieldId(field)))
        })?;
        let fields = fields.iter().map(|&field| &self.fields[field]).collect_vec();
        decompose::declared_blocks(&grid, &split, &fields, self.request.ranks, self.budget)
    }
}
