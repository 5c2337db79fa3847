//! Finds the cheapest block counts for one grid.
//!
//! Invariant: the counts multiply to the rank count, respect `split`, cut swept axes least, and
//! give every block at least one cell and the widest manual halo along each axis.

use itertools::Itertools;
use stencilc_plan::{Axis, Diagnostic, Field, Grid, Order, Result};

use super::work::Work;
use crate::ir::Split;
use crate::limits::Budget;
use crate::wording::{counted, quoted};

/// How many times dearer a cut across the contiguous axis is: its faces are scattered in memory,
/// and it shortens every row.
const STRIDED_COST: f64 = 6.0;

pub struct Problem<'a> {
    pub grid: &'a Grid,
    pub split: &'a Split,
    pub fields: &'a [&'a Field],
    pub ranks: usize,
    pub may_cut_sweeps: bool,
}

impl Problem<'_> {
    /// The counts that fit and cost least. Among equals, those that cut the first axes most.
    pub fn solve(&self, cost: impl Fn(&[i64]) -> f64, budget: &Budget) -> Result<Vec<i64>> {
        let thinnest = self.fields.iter().filter_map(|field| field.manual_halo).fold(1, i64::max);
        // A field that could have its `storage` taken needs blocks of one size.
        let prefers_even =
            self.fields.iter().any(|it| it.layout.is_some() && it.manual_halo == Some(0));
        let best = |all: Vec<Vec<i64>>| {
            let priced = all.into_iter().map(|blocks| {
                let is_uneven =
                    self.grid.axes.iter().zip(&blocks).any(|(axis, n)| axis.extent % n != 0);
                ((prefers_even && is_uneven, cost(&blocks)), blocks)
            });
            priced.reduce(|best, next| if next.0 < best.0 { next } else { best }).map(|best| best.1)
        };
        let mut fitting = self.divisions(thinnest, budget)?;
        if !fitting.is_empty() {
            let cuts = |blocks: &Vec<i64>| {
                self.split.swept.iter().map(|it| blocks[it.axis]).product::<i64>()
            };
            let fewest =
                fitting.iter().map(cuts).min().filter(|_| self.may_cut_sweeps).unwrap_or(1);
            fitting.retain(|blocks| cuts(blocks) == fewest);
            return best(fitting).ok_or_else(|| self.swept_misfit());
        }
        let widest = self.fields.iter().max_by_key(|field| field.manual_halo);
        Err(match best(self.divisions(1, budget)?).zip(widest) {
            Some((blocks, field)) => self.halo_misfit(field, &blocks),
            None => self.misfit(),
        })
    }

    /// All that respect `split`, and give blocks so many cells along each axis.
    fn divisions(&self, thinnest: i64, budget: &Budget) -> Result<Vec<Vec<i64>>> {
        let (ranks, axes) = (self.ranks as i64, &self.grid.axes);
        budget.spend(self.ranks.isqrt())?;
        let small = (1..=ranks.isqrt()).filter(|factor| ranks % factor == 0);
        let divisors = small.flat_map(|it| [it, ranks / it]).sorted().dedup().collect_vec();
        let (mut found, mut pending) = (Vec::new(), vec![(Vec::new(), ranks)]);
        while let Some((blocks, left)) = pending.pop() {
            let Some(axis) = axes.get(blocks.len()) else {
                found.push(blocks);
                continue;
            };
            budget.spend(1 + divisors.len() / 8)?;
            let (fixed, is_last) =
                (self.split.counts[blocks.len()], blocks.len() + 1 == axes.len());
            for &count in divisors.iter().filter(|&&count| left % count == 0) {
                let is_allowed = fixed.is_none_or(|fixed| fixed == count);
                if is_allowed && axis.extent / count >= thinnest && (!is_last || count == left) {
                    pending.push(([&blocks[..], &[count]].concat(), left / count));
                }
            }
        }
        Ok(found)
    }

    /// In cells: those on all cuts through the work, and those by which ranks wait for the busiest.
    pub fn cost(&self, work: &Work, blocks: &[i64]) -> f64 {
        let is_left =
            self.fields.iter().find_map(|field| field.layout.as_ref()).is_some_and(|it| {
                Order::Left
                    == if it.tile.iter().all(|&cells| cells == 1) { it.outer } else { it.inner }
            });
        let contiguous = if is_left { 0 } else { blocks.len() - 1 };
        let (cells, mut surface, mut padded) = (work.cells(), 0.0, 1.0);
        for (index, (axis, &count)) in self.grid.axes.iter().zip(blocks).enumerate() {
            let Axis { extent, periodic, .. } = *axis;
            let (spanned, block) = (work.extents[index], (extent + count - 1) / count);
            let wraps = if periodic && count > 1 && spanned == extent { 1 } else { 0 };
            let cuts = if spanned == extent { count - 1 } else { (spanned - 1) / block };
            let weight = if index == contiguous { STRIDED_COST } else { 1.0 };
            surface += 2.0 * weight * (cuts + wraps) as f64 * cells / spanned as f64;
            padded *= spanned.min(block) as f64 * count as f64;
        }
        work.weight * (surface + (padded - cells) / 2.0)
    }

    fn swept_misfit(&self) -> Box<Diagnostic> {
        let (Grid { name, axes }, swept) = (self.grid, &self.split.swept);
        let stencils = quoted(swept.iter().map(|it| it.stencil.as_str()).unique());
        let whole = quoted(swept.iter().map(|it| axes[it.axis].name.as_str()));
        let error = Diagnostic::error(format!(
            "the grid `{name}` cannot be split among {} ranks: the sweeps of {stencils} keep {whole} whole",
            self.ranks
        ))
        .at(self.split.span)
        .help("run on fewer ranks, or leave an axis that no stencil sweeps free to be split; only a grid whose blocks the program cannot see is split along a sweep");
        swept.iter().fold(error, |error, it| {
            error.label(it.span, format!("this sweeps `{}`", axes[it.axis].name))
        })
    }

    fn halo_misfit(&self, field: &Field, blocks: &[i64]) -> Box<Diagnostic> {
        let sizes = self.grid.axes.iter().zip(blocks).map(|(axis, blocks)| axis.extent / blocks);
        let (size, axis) = sizes.zip(0..).min().unwrap_or_default();
        Diagnostic::error(format!(
            "the manual halo of `{}` is wider than a block: it is {} wide, and on {} a block has {} along `{}`",
            field.name,
            field.manual_halo.unwrap_or(0),
            counted(self.ranks, "rank", "ranks"),
            counted(size as usize, "cell", "cells"),
            self.grid.axes[axis].name,
        ))
        .at(field.span)
        .help("narrow the halo, enlarge the grid, or run on fewer ranks")
    }

    fn misfit(&self) -> Box<Diagnostic> {
        let (ranks, counts) = (counted(self.ranks, "rank", "ranks"), &self.split.counts);
        let error = format!("the grid `{}` cannot be split among {ranks}", self.grid.name);
        let fixed = counts.iter().flatten().copied().fold(1, i64::saturating_mul) as usize;
        if !self.ranks.is_multiple_of(fixed) || !counts.contains(&None) && fixed != self.ranks {
            let blocks = counted(fixed, "block", "blocks");
            return Diagnostic::error(format!("{error}: its `split` fixes {blocks}"))
                .help("run on a fitting number of ranks, or write the counts in terms of `ranks`");
        }
        let shape = self.grid.axes.iter().map(|axis| axis.extent).join(" x ");
        Diagnostic::error(format!("{error}: with {shape} cells, some block would have none"))
            .help("run on another number of ranks, enlarge the grid, or let more axes be split")
    }
}
