//! The stages of a heavy body on the GPU: the tile, and which of them fit into shared memory.

use itertools::Itertools;
use stencilc_plan::MAX_AXES;

use super::Scheduler;
use super::card::REDUCTION_BYTES;
use super::scratch::{WORTHWHILE, divided_work};
use super::stages::stages;
use crate::kernel::{Nest, Parameter, Schedule, ScratchStage, Source, StagedNest};

/// In additions. A lighter body waits for memory, and so gains more from a stream.
const HEAVY: usize = 400;
/// Each of so many may have all 255 registers.
const THREADS: i64 = 256;
/// What every card grants a block without being asked, less some slack.
const SHARED_BYTES: i64 = 47 << 10;
/// Enough blocks to fill a large GPU a few times over.
const BLOCKS: i64 = 512;
/// At least, and at most. A march begins by filling its rings.
const MARCH: [i64; 2] = [8, 64];
const MOST_LEFT_OUT: usize = 12;
const WIDEST_ROW: i64 = 64;

impl Scheduler<'_> {
    pub(super) fn staged_for_gpu(&self) -> Option<Schedule> {
        let (body, order, instances) = (self.body, self.order(), self.body.instances(&[[0; _]]));
        let plain = body.work(&instances);
        // A stage also computes corners that no cell needs, and must not read there what the kernel writes.
        let races = self.loads(&instances).any(|(source, at)| {
            matches!(source, Source::Cell { field, .. } if at != [0; _] && matches!(body.parameters[field], Parameter::Field { written: true, .. }))
        });
        if plain < HEAVY || races || !self.may_have_stages(*order.last()?) {
            return None;
        }
        let (march, plane) = order.split_at(ScratchStage::marches(&order, true));
        let (shapes, mut left_out) = (self.plane_shapes(plane), Vec::new());
        let bytes = |stage: &ScratchStage, bricks: &[(usize, i64)]| {
            stage.bytes(body, march, &stage.shape(&order, bricks, 1))
        };
        let room = SHARED_BYTES - body.reduced().count() as i64 * REDUCTION_BYTES;
        let mut best = (WORTHWHILE * plain as f64, None);
        // Without its largest stage, a body does more work for a cell but may take larger tiles.
        for _ in 0..MOST_LEFT_OUT {
            let stages = stages(body, &left_out);
            let Some(largest) = stages.iter().max_by_key(|it| bytes(it, &shapes[shapes.len() / 2]))
            else {
                break;
            };
            left_out.extend(&largest.nodes);
            let (of_stages, rest) = divided_work(body, &stages);
            for bricks in shapes
                .iter()
                .filter(|&it| stages.iter().map(|stage| bytes(stage, it)).sum::<i64>() <= room)
            {
                let threads = (bricks.iter().map(|it| it.1).product::<i64>() as u64)
                    .next_power_of_two()
                    .max(32) as i64;
                let rounds = |stage: &ScratchStage| {
                    let cells =
                        stage.shape(&order, bricks, 1)[march.len()..].iter().product::<i64>();
                    ((cells + threads - 1) / threads) as f64
                };
                let staged = stages
                    .iter()
                    .zip(&of_stages)
                    .map(|(stage, work)| rounds(stage) * work)
                    .sum::<f64>();
                let cells = plane.iter().map(|&axis| self.extents[axis] as f64).product::<f64>();
                // A smaller block leaves too few warps to hide the latency of its arithmetic.
                let cost = (staged + rest) * (THREADS * self.tiles(bricks)) as f64
                    / cells.max(THREADS as f64);
                if cost < best.0 {
                    best = (
                        cost,
                        Some(StagedNest {
                            threads,
                            bricks: bricks.clone(),
                            stages: stages.clone(),
                        }),
                    );
                }
            }
        }
        let (nest, mut tile) = (best.1?, [1; MAX_AXES]);
        nest.bricks.iter().for_each(|&(axis, size)| tile[axis] = size);
        for &axis in march {
            tile[axis] =
                (self.extents[axis] * self.tiles(&nest.bricks) / BLOCKS).clamp(MARCH[0], MARCH[1]);
        }
        Some(Schedule { order, lanes: 1, tile, nest: Nest::Staged(nest) })
    }

    /// The tiles of a plane that have at most a cell for each thread, those with longer rows first.
    fn plane_shapes(&self, plane: &[usize]) -> Vec<Vec<(usize, i64)>> {
        let sizes = plane.iter().rev().enumerate().map(|(depth, &axis)| {
            let most = match depth {
                0 if plane.len() == 1 => THREADS,
                0 | 1 => WIDEST_ROW,
                _ => 1,
            };
            (1..=most.min(self.extents[axis]).max(1)).rev().map(move |size| (axis, size))
        });
        let fits =
            |bricks: &Vec<(usize, i64)>| bricks.iter().map(|it| it.1).product::<i64>() <= THREADS;
        sizes.multi_cartesian_product().filter(fits).collect()
    }

    fn tiles(&self, bricks: &[(usize, i64)]) -> i64 {
        bricks.iter().map(|&(axis, size)| (self.extents[axis] + size - 1) / size).product()
    }
}
