//! Divides all grids among the ranks, by where the work is.
//!
//! The busiest grid chooses first. The others are cut like it along the axes that they share, if
//! that costs next to nothing.
//!
//! Invariant: a program that can see its blocks gets those that its declarations alone suggest, as
//! its results and its checkpoints depend on them.

mod blocks;
mod work;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Field, Grid, Result};

use self::blocks::Problem;
use self::work::Work;
use crate::ir::{Ir, Split};
use crate::limits::Budget;

/// The share of the cost so far that it is worth to divide a shared axis alike.
const ALIKE_SHARE: f64 = 0.01;

pub fn decompose(mut ir: Ir) -> Result<Ir> {
    let (program, budget) = (&ir.program, &Budget::default());
    let work = work::estimate(&ir);
    let load = |grid: usize| work[grid].iter().map(Work::total).sum::<f64>();
    let mut fields = program.fields.iter().into_group_map_by(|field| field.space.grid.0);
    let (mut chosen, mut by_axis, mut total) = (Vec::new(), FxHashMap::default(), 0.0);
    for id in (0..program.grids.len()).sorted_by(|&a, &b| load(b).total_cmp(&load(a))) {
        let (grid, split, ranks) = (&program.grids[id], &ir.splits[id], program.ranks);
        let fields = &fields.remove(&id).unwrap_or_default();
        if program.sees_ranks {
            chosen.push((id, declared_blocks(grid, split, fields, ranks, budget)?));
            continue;
        }
        let problem = Problem { grid, split, fields, ranks };
        let cost = |blocks: &[i64]| work[id].iter().map(|it| problem.cost(it, blocks)).sum::<f64>();
        let axes = || grid.axes.iter().map(|axis| (&axis.name, axis.extent));
        let unlike = |blocks: &[i64]| {
            axes()
                .zip(blocks)
                .filter(|(axis, n)| by_axis.get(axis).is_some_and(|it| it != *n))
                .count()
        };
        let price = |blocks: &[i64]| cost(blocks) + unlike(blocks) as f64 * ALIKE_SHARE * total;
        let blocks = problem.solve(price, budget).map_err(|error| error.at(split.span))?;
        total += cost(&blocks);
        for (axis, &count) in axes().zip(&blocks) {
            by_axis.entry(axis).or_insert(count);
        }
        chosen.push((id, blocks));
    }
    for (id, blocks) in chosen {
        ir.program.grids[id].axes.iter_mut().zip(blocks).for_each(|(axis, n)| axis.blocks = n);
    }
    ir.splits.clear();
    Ok(ir)
}

/// The blocks along each axis if every cell is as much work as any other. `fields` are the grid's.
pub fn declared_blocks(
    grid: &Grid,
    split: &Split,
    fields: &[&Field],
    ranks: usize,
    budget: &Budget,
) -> Result<Vec<i64>> {
    let (problem, work) = (Problem { grid, split, fields, ranks }, Work::whole(grid));
    problem
        .solve(|blocks| problem.cost(&work, blocks), budget)
        .map_err(|error| error.at(split.span))
}
