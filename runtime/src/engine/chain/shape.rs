//! The model behind skewed tiles: how many turns a chain has, and how large its tiles are.

use itertools::Itertools;
use stencilc_plan::{CellBox, Operand, Plan, Point, Space, Step};

use crate::device::skew::{Capacity, TileShape};
use crate::tune::PLAIN;

/// Cuts across rows keep whole vectors and cache lines together.
const LINE: i64 = 16;

pub(super) struct Blocking {
    /// This rank's, in global coordinates.
    pub block: CellBox,
    pub order: Vec<usize>,
    pub shape: TileShape,
    /// The innermost axis, if neither tiles nor ranks cut it. Tiles fill its ghost cells themselves.
    pub whole: Option<usize>,
}

impl Blocking {
    pub fn round_skew(&self, axis: usize, skew: i64) -> i64 {
        if self.order.last() == Some(&axis) { (skew + LINE - 1) / LINE * LINE } else { skew }
    }
}

pub(super) struct Candidate {
    pub name: String,
    pub turns: usize,
    /// Empty for the plain schedule.
    shape: TileShape,
}

/// What matters of a step.
pub(super) struct Model {
    space: Space,
    order: Vec<usize>,
    /// The largest block.
    block: CellBox,
    /// Over all the allocations that it touches.
    cell_bytes: i64,
    reach: Point,
    capacity: Capacity,
}

fn knob(name: &str, default: i64) -> i64 {
    std::env::var(name).ok().and_then(|v| v.parse().ok()).unwrap_or(default)
}

impl Model {
    pub fn new(plan: &Plan, step: &Step, order: &[usize], capacity: Capacity) -> Self {
        let space = step.launches[0].space;
        let operands = step.launches.iter().flat_map(|launch| &launch.operands).unique();
        let bytes = operands.map(|operand| match operand {
            Operand::Current(field) | Operand::Next(field)
                if plan.program.fields[field.0].space == space =>
            {
                let field = &plan.program.fields[field.0];
                (field.element.bytes() * field.component_count()) as i64
            }
            _ => 0,
        });
        let sides = || step.launches.iter().flat_map(|launch| launch.reach);
        Self {
            space,
            order: order.to_vec(),
            block: space.block(&plan.program.grids, 0),
            cell_bytes: bytes.sum::<i64>().max(1),
            reach: std::array::from_fn(|axis| sides().map(|side| side[axis]).max().unwrap_or(0)),
            capacity,
        }
    }

    pub fn weight(&self) -> i64 {
        self.cell_bytes
    }

    pub fn outgrows_caches(&self) -> bool {
        self.block.cells().saturating_mul(self.cell_bytes)
            > 16 * self.capacity.cache * self.capacity.threads
    }

    /// The most promising first.
    pub fn candidates(&self) -> Vec<Candidate> {
        let plain = Candidate { name: PLAIN.into(), turns: 2, shape: Vec::new() };
        let mut shape = self.shape(self.capacity.cache);
        if knob("TX", 0) > 0 {
            shape = self
                .order
                .iter()
                .zip(["TX", "TY", "TZ"])
                .map(|(&a, n)| (a, knob(n, 0)))
                .filter(|c| c.1 > 0)
                .collect();
        }
        let turns = knob("DEPTH", 10) as usize;
        let name = format!("skew{turns}-{}", shape.iter().map(|cut| cut.1).join("x"));
        vec![Candidate { name, turns, shape }, plain]
    }

    /// Long rows, and of the other axes about equally much.
    fn shape(&self, bytes: i64) -> TileShape {
        let (mut room, mut shape) = ((bytes / self.cell_bytes).max(1), Vec::new());
        for (depth, &axis) in self.order.iter().enumerate().rev() {
            let extent = self.block.extent(axis);
            let size = if depth + 1 == self.order.len() {
                let rows = if depth > 1 { 16 } else { 4 };
                if extent * rows <= room && depth > 1 {
                    extent
                } else {
                    (room / rows).min(extent / 4).max(LINE) / LINE * LINE
                }
            } else {
                ((room as f64).powf(1.0 / (depth + 1) as f64) as i64).min(extent / 4).max(2) / 2 * 2
            };
            if size < extent {
                shape.insert(0, (axis, size));
            }
            room = (room / size.min(extent)).max(1);
        }
        shape
    }

    pub fn blocking(&self, plan: &Plan, candidate: &Candidate, rank: usize) -> Option<Blocking> {
        let grids = &plan.program.grids;
        let is_whole = |&axis: &usize| {
            grids[self.space.grid.0].axes[axis].blocks == 1
                && candidate.shape.iter().all(|cut| cut.0 != axis)
        };
        (!candidate.shape.is_empty()).then(|| Blocking {
            block: self.space.block(grids, rank),
            order: self.order.clone(),
            shape: candidate.shape.clone(),
            whole: self.order.last().copied().filter(is_whole),
        })
    }
}
