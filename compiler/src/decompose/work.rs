//! Estimates where a program's work is: which boxes of each grid are computed, and how often.

use std::array::from_fn;

use indexmap::IndexMap;
use itertools::Itertools;
use stencilc_plan::{Action, Grid, GridId, Point, Selection, Space, Statement};

use crate::analysis::bounds::Domain;
use crate::ir::Ir;

/// What a loop of unknown length counts as.
const SOME_ITERATIONS: f64 = 100.0;
/// Deep nests of long loops must not overflow.
const MOST_WEIGHT: f64 = 1e100;
/// The lighter boxes of a grid are left out, which bounds the time for each division.
const MOST_BOXES: usize = 16;

pub struct Work {
    /// 1 along an axis that the fields lack: dividing that axis repeats the work.
    pub extents: Point,
    /// How many times each cell is computed.
    pub weight: f64,
}

impl Work {
    /// Every cell, once.
    pub fn whole(grid: &Grid) -> Self {
        Self { extents: from_fn(|axis| grid.axes.get(axis).map_or(1, |it| it.extent)), weight: 1.0 }
    }

    pub fn cells(&self) -> f64 {
        self.extents.iter().map(|&extent| extent as f64).product()
    }

    pub fn total(&self) -> f64 {
        self.weight * self.cells()
    }
}

/// By grid. The whole grid counts once in any case, as its memory is to be shared out too.
pub fn estimate(ir: &Ir) -> Vec<Vec<Work>> {
    let (program, mut boxes) = (&ir.program, Boxes::new());
    program.entry_points().for_each(|proc| visit(ir, &proc.body, 1.0, &mut boxes));
    let mut by_grid = program.grids.iter().map(|grid| vec![Work::whole(grid)]).collect_vec();
    for ((grid, extents), weight) in boxes {
        by_grid[grid.0].push(Work { extents, weight });
    }
    for boxes in &mut by_grid {
        boxes[1..].sort_by(|a, b| b.total().total_cmp(&a.total()));
        boxes.truncate(MOST_BOXES);
    }
    by_grid
}

type Boxes = IndexMap<(GridId, Point), f64>;

fn visit(ir: &Ir, block: &[Statement], weight: f64, boxes: &mut Boxes) {
    let program = &ir.program;
    for Statement { action, .. } in block {
        let mut add = |space: Space, selection: &Selection| {
            let domain = Domain::of(&program.grids, space, Some(selection));
            // An interior counts as its whole grid, so that a few walls decide no tie.
            let extents = from_fn(|axis| match domain.is_narrow(axis) {
                true => domain.extent(axis).max(1),
                false => domain.whole.extent(axis),
            });
            *boxes.entry((space.grid, extents)).or_default() += weight;
        };
        let factor = match action {
            Action::Step { step, selections } => {
                for line in &ir.steps[step.0].assignments {
                    add(program.fields[line.field.0].space, &selections[line.selection]);
                }
                continue;
            }
            Action::Collect { scatter, selection } => {
                add(program.views[program.scatters[scatter.0].values.0].space, selection);
                continue;
            }
            Action::Reduce { reduction, selection, .. }
            | Action::ReduceAlong { reduction, selection, .. } => {
                add(program.reductions[reduction.0].space, selection);
                continue;
            }
            Action::If { .. } => 0.5,
            Action::Loop(_) | Action::For { .. } => {
                action.iterations().map_or(SOME_ITERATIONS, |count| count as f64)
            }
            _ => 1.0,
        };
        let weight = (weight * factor).min(MOST_WEIGHT);
        program.blocks(action).for_each(|inner| visit(ir, inner, weight, boxes));
    }
}
