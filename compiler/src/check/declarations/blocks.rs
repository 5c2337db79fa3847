//! Divides a grid among the ranks.
//!
//! Invariant: the counts multiply to the rank count, respect `split`, leave swept axes whole, and
//! give every block at least one cell and the widest manual halo along each axis.

use itertools::Itertools;
use stencilc_grammar::syntax::{GridClause, SplitAxis};
use stencilc_plan::{Diagnostic, FieldId, GridId, Order, Result};

use crate::check::demands::{counted, quoted};
use crate::check::{Checker, limits::Budget};

/// How many times dearer a cut across the contiguous axis is: its faces are scattered in memory,
/// and it shortens every row.
const STRIDED_COST: f64 = 6.0;

#[derive(Clone, Copy)]
struct Choice {
    extent: i64,
    periodic: bool,
    /// The count, if it is not the compiler's to choose.
    fixed: Option<i64>,
}

struct Problem {
    axes: Vec<Choice>,
    ranks: i64,
    /// The fewest cells that a block may have along any axis.
    thinnest: i64,
    contiguous: usize,
    /// Whether a field could have its `storage` taken, for which blocks must be of one size.
    prefers_even: bool,
}

impl<'a> Checker<'a> {
    /// The number of blocks along each axis.
    pub(super) fn blocks(&mut self, grid: GridId) -> Result<Vec<i64>> {
        let site = self.declared.grids[grid.0].site;
        self.in_declaration(site, |this| {
            let (declared, widest) = this.problem(grid)?;
            let mut problem = Problem { axes: declared.axes.clone(), ..declared };
            let swept: Vec<_> =
                this.learned.swept.keys().filter(|it| it.0 == grid).map(|it| it.1).collect();
            let is_cut =
                swept.iter().any(|&axis| problem.axes[axis].fixed.is_some_and(|count| count > 1));
            for &axis in &swept {
                problem.axes[axis].fixed = Some(1);
            }
            if let Some(best) = problem.solve(&mut this.budget)?.filter(|_| !is_cut) {
                return Ok(best);
            }
            if declared.solve(&mut this.budget)?.is_some() {
                return Err(this.swept_misfit(grid));
            }
            let without_halos = Problem { thinnest: 1, ..declared };
            match (without_halos.solve(&mut this.budget)?, widest) {
                (Some(blocks), Some(field)) => {
                    Err(this.halo_misfit(field, &without_halos, &blocks))
                }
                _ => Err(this.misfit(grid, &without_halos)),
            }
        })
    }

    /// What the declarations ask for, and the field with the widest manual halo.
    fn problem(&mut self, grid: GridId) -> Result<(Problem, Option<FieldId>)> {
        let split = self.declared.grids[grid.0].syntax.clauses.iter().find_map(|clause| {
            match &clause.kind {
                GridClause::Split(split) => Some(split),
                _ => None,
            }
        });
        let mut axes = Vec::new();
        for axis in self.whole_space(grid).axes() {
            let (extent, periodic) = (self.extent(grid, axis)?, self.is_periodic(grid, axis));
            axes.push(Choice { extent, periodic, fixed: split.map(|_| 1) });
        }
        let split = split.map_or(&[][..], |split| split);
        for (axis, SplitAxis { count, .. }) in
            self.positions(grid, split.iter().map(|it| &it.axis))?.into_iter().zip(split)
        {
            let what = format!("the count of blocks along `{}`", self.name_at(grid, axis));
            axes[axis].fixed =
                count.as_ref().map(|it| self.eval_count(&what, it, 1..=i64::MAX)).transpose()?;
        }
        self.budget.spend(self.declared.fields.len() / 8)?;
        let fields = self.declared.field_grids.iter().positions(|&other| other == grid);
        let fields: Vec<_> = fields.map(FieldId).collect();
        fields.iter().try_for_each(|&field| self.prepare_field(field))?;
        let entries = || fields.iter().map(|field| &self.program.fields[field.0]);
        let widest =
            fields.iter().copied().max_by_key(|field| self.program.fields[field.0].manual_halo);
        let is_left = entries().find_map(|field| field.layout.as_ref()).is_some_and(|layout| {
            Order::Left
                == if layout.tile.iter().all(|&it| it == 1) { layout.outer } else { layout.inner }
        });
        let problem = Problem {
            ranks: self.request.ranks as i64,
            thinnest: entries().filter_map(|field| field.manual_halo).fold(1, i64::max),
            contiguous: if is_left { 0 } else { axes.len() - 1 },
            prefers_even: entries()
                .any(|field| field.layout.is_some() && field.manual_halo == Some(0)),
            axes,
        };
        Ok((problem, widest))
    }

    fn swept_misfit(&self, grid: GridId) -> Box<Diagnostic> {
        let sweeps = || self.learned.swept.iter().filter(|(key, _)| key.0 == grid);
        let names = quoted(sweeps().map(|(_, &stencil)| self.text_at(stencil)).unique());
        let axes = quoted(sweeps().map(|(key, _)| self.name_at(grid, key.1)));
        let error = Diagnostic::error(format!(
            "the grid `{}` cannot be split among {} ranks: the sweeps of {names} keep {axes} whole",
            self.grid_name(grid),
            self.request.ranks
        ))
        .at(self.declared.grids[grid.0].site)
        .help("run on fewer ranks, or leave an axis that no stencil sweeps free to be split");
        sweeps().fold(error, |error, (key, &stencil)| {
            error.label(stencil, format!("this sweeps `{}`", self.name_at(grid, key.1)))
        })
    }

    fn halo_misfit(&self, field: FieldId, problem: &Problem, blocks: &[i64]) -> Box<Diagnostic> {
        let field = &self.program.fields[field.0];
        let sizes = problem.axes.iter().zip(blocks).map(|(axis, blocks)| axis.extent / blocks);
        let (size, axis) = sizes.zip(0..).min().unwrap_or_default();
        Diagnostic::error(format!(
            "the manual halo of `{}` is wider than a block: it is {} wide, and on {} a block has {} along `{}`",
            field.name,
            field.manual_halo.unwrap_or(0),
            counted(self.request.ranks, "rank", "ranks"),
            counted(size as usize, "cell", "cells"),
            self.name_at(field.space.grid, axis),
        ))
        .at(field.site)
        .help("narrow the halo, enlarge the grid, or run on fewer ranks")
    }

    fn misfit(&self, grid: GridId, problem: &Problem) -> Box<Diagnostic> {
        let ranks = counted(self.request.ranks, "rank", "ranks");
        let error = format!("the grid `{}` cannot be split among {ranks}", self.grid_name(grid));
        let fixed = problem.axes.iter().filter_map(|axis| axis.fixed).fold(1, i64::saturating_mul);
        let is_all_fixed = problem.axes.iter().all(|axis| axis.fixed.is_some());
        if problem.ranks % fixed != 0 || is_all_fixed && fixed != problem.ranks {
            let blocks = counted(fixed as usize, "block", "blocks");
            return Diagnostic::error(format!("{error}: its `split` fixes {blocks}"))
                .help("run on a fitting number of ranks, or write the counts in terms of `ranks`");
        }
        let shape = problem.axes.iter().map(|axis| axis.extent).join(" x ");
        Diagnostic::error(format!("{error}: with {shape} cells, some block would have none"))
            .help("run on another number of ranks, enlarge the grid, or let more axes be split")
    }
}

impl Problem {
    /// The cheapest counts. Among equals, those that cut the first axes most.
    fn solve(&self, budget: &mut Budget) -> Result<Option<Vec<i64>>> {
        budget.spend(self.ranks.isqrt() as usize)?;
        let small = (1..=self.ranks.isqrt()).filter(|factor| self.ranks % factor == 0);
        let divisors: Vec<_> =
            small.flat_map(|it| [it, self.ranks / it]).sorted().rev().dedup().collect();
        let (mut best, mut pending) = (None, vec![(Vec::new(), self.ranks)]);
        while let Some((blocks, left)) = pending.pop() {
            let Some(axis) = self.axes.get(blocks.len()) else {
                let cost = self.cost(&blocks);
                if left == 1 && best.as_ref().is_none_or(|(least, _)| cost < *least) {
                    best = Some((cost, blocks));
                }
                continue;
            };
            budget.spend(1 + divisors.len() / 8)?;
            let is_last = blocks.len() + 1 == self.axes.len();
            for &count in divisors.iter().rev().filter(|&&count| left % count == 0) {
                let is_allowed = axis.fixed.is_none_or(|fixed| fixed == count);
                if is_allowed && axis.extent / count >= self.thinnest && (!is_last || count == left)
                {
                    pending.push(([&blocks[..], &[count]].concat(), left / count));
                }
            }
        }
        Ok(best.map(|(_, blocks)| blocks))
    }

    /// The cells on all cuts, and those by which ranks wait for the largest block.
    fn cost(&self, blocks: &[i64]) -> (bool, f64) {
        let cells: f64 = self.axes.iter().map(|axis| axis.extent as f64).product();
        let (mut surface, mut padded) = (0.0, 1.0);
        for (index, (axis, &count)) in self.axes.iter().zip(blocks).enumerate() {
            let cuts = if axis.periodic && count > 1 { count } else { count - 1 };
            let weight = if index == self.contiguous { STRIDED_COST } else { 1.0 };
            surface += 2.0 * weight * cuts as f64 * cells / axis.extent as f64;
            padded *= ((axis.extent + count - 1) / count * count) as f64;
        }
        (self.prefers_even && padded > cells, surface + (padded - cells) / 2.0)
    }
}
