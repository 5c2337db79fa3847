//! Divides all grids among the ranks, by where the work is.
//!
//! The busiest grid chooses first. Those that are read along its axes, or read it so, are cut like
//! it. The others are so along the axes that they share, if that costs next to nothing. A grid that
//! is too small for all ranks has fewer blocks, and several ranks hold each.
//!
//! Invariant: a program that can see its blocks gets those that its declarations alone suggest, as
//! its results and its checkpoints depend on them.

mod blocks;
mod related;
mod work;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Field, Grid, GridId, Result};

use self::blocks::Problem;
use self::related::{FEW_CELLS, inherit, relatives};
use self::work::Work;
use crate::analysis::places;
use crate::ir::{Ir, Split};
use crate::limits::Budget;

/// The share of the cost so far that it is worth to divide a shared axis alike.
const ALIKE_SHARE: f64 = 0.01;

pub fn decompose(mut ir: Ir) -> Result<Ir> {
    let (program, budget, work) = (&ir.program, &Budget::default(), work::estimate(&ir));
    let relations =
        if program.ranks > 1 { Vec::from_iter(places::relations(&ir)?) } else { Vec::new() };
    let load = |grid: usize| work[grid].iter().map(Work::total).sum::<f64>();
    let cells =
        |grid: usize| program.grids[grid].axes.iter().map(|axis| axis.extent).product::<i64>();
    let largest = (0..program.grids.len()).rev().max_by_key(|&grid| cells(grid));
    let mut fields = program.fields.iter().into_group_map_by(|field| field.space.grid.0);
    let mut waiting =
        (0..program.grids.len()).sorted_by(|&a, &b| load(b).total_cmp(&load(a))).collect_vec();
    let (mut grids, mut is_divided) = (program.grids.clone(), vec![false; waiting.len()]);
    let (mut by_axis, mut total) = (FxHashMap::default(), 0.0);
    while !waiting.is_empty() {
        let is_related =
            |&id: &usize| relatives(GridId(id), &is_divided, &relations).next().is_some();
        let id = waiting.remove(waiting.iter().position(is_related).unwrap_or(0));
        let (grid, split, ranks) = (&program.grids[id], &ir.splits[id], program.ranks);
        let (fields, must_fit) =
            (&fields.remove(&id).unwrap_or_default(), split.is_seen || largest == Some(id));
        let may_cut_sweeps = !split.is_seen && (must_fit || cells(id) > FEW_CELLS);
        let problem = |ranks| Problem { grid, split, fields, ranks, may_cut_sweeps };
        let whole = [Work::whole(grid)];
        let work = if program.sees_ranks { &whole[..] } else { &work[id] };
        let cost =
            |blocks: &[i64]| work.iter().map(|it| problem(ranks).cost(it, blocks)).sum::<f64>();
        let axes = || grid.axes.iter().map(|axis| (&axis.name, axis.extent));
        let unlike = |blocks: &[i64]| {
            let shared = axes().zip(blocks).filter(|_| !program.sees_ranks);
            shared.filter(|(axis, n)| by_axis.get(axis).is_some_and(|it| it != *n)).count()
        };
        let price = |blocks: &[i64]| cost(blocks) + unlike(blocks) as f64 * ALIKE_SHARE * total;
        let mut blocks = problem(ranks).solve(price, budget);
        for fewer in (1..ranks).rev().filter(|fewer| !must_fit && ranks % fewer == 0) {
            blocks = blocks.or_else(|_| problem(fewer).solve(price, budget));
        }
        let blocks = blocks.map_err(|error| error.at(split.span))?;
        match inherit(GridId(id), &grids, &is_divided, &relations, split, ranks as i64) {
            Some(inherited) if !split.is_seen => grids[id] = inherited,
            _ => grids[id].divide(&blocks),
        }
        (total, is_divided[id]) = (total + cost(&blocks), true);
        for (axis, divided) in axes().zip(&grids[id].axes) {
            by_axis.entry(axis).or_insert(divided.blocks);
        }
    }
    ir.program.grids = grids;
    ir.seen_grids = ir.splits.drain(..).positions(|it| it.is_seen).map(GridId).collect();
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
    let (problem, work) =
        (Problem { grid, split, fields, ranks, may_cut_sweeps: false }, Work::whole(grid));
    problem
        .solve(|blocks| problem.cost(&work, blocks), budget)
        .map_err(|error| error.at(split.span))
}
