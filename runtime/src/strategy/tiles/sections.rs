//! Divides a chain's boundary regions into sections that stay in the caches from step to step.
//!
//! Slabs along one axis take all but that axis's fringe. Slabs along the next take most of that fringe, and so on.

use std::hash::BuildHasher;

use itertools::Itertools;
use rustc_hash::FxBuildHasher;
use stencilc_plan::{CellBox, MAX_AXES, Point, Ranks, Result, Tiles};

use super::chain::Chain;
use super::links::Remainder;
use crate::boxes::around;
use crate::device::skew::Work;
use crate::halo::{MOST_PLANS, Section, Slab};
use crate::launch::Subdomain;

/// The exchanges of a chain's slabs along one axis. Their plans must all be remembered.
const MOST_EXCHANGES: usize = MOST_PLANS / 4;

/// Collective. In the order in which they run.
pub fn sections(
    own: &Subdomain,
    chain: &Chain,
    remainders: &[Remainder],
    tiles: &Tiles,
) -> Result<Vec<Section>> {
    let exchanges = remainders.iter().filter(|it| !it.needs.is_empty()).count();
    if exchanges < 2 || tiles.shape.is_empty() || chain.has_irregular_ghosts {
        return Ok(vec![Section::default()]);
    }
    let block = tiles.space.block(&own.plan.program.grids, own.rank);
    let room = tiles.cached_cells * own.launcher.device.threads() as i64;
    let (mut cuts, mut counts) = (cuts(chain, tiles), [1; MAX_AXES]);
    for &(fringes, slab @ Slab { axis, grain, .. }) in &cuts {
        let cells = most_cells(chain, Section { fringes, slab: Some(slab) }, &block);
        // A slab takes half the room, as the skew widens what it touches.
        if cells > room {
            let most = (block.extent(axis) / grain).min((MOST_EXCHANGES / exchanges) as i64);
            counts[axis] = (2 * cells / room).min(most).max(1);
        }
    }
    let counts = agree(own, counts, remainders)?;
    while cuts.pop_if(|(_, slab)| counts[slab.axis] == 1).is_some() {}
    let slabs = cuts.iter().flat_map(|&(fringes, slab)| {
        let count = counts[slab.axis];
        (0..count)
            .map(move |number| Section { fringes, slab: Some(Slab { number, count, ..slab }) })
    });
    let rest = match cuts.last() {
        None => Some(Section::default()),
        Some(&(mut fringes, Slab { axis, avoids_fringe, .. })) => {
            fringes[axis] = true;
            avoids_fringe.then_some(Section { fringes, slab: None })
        }
    };
    Ok(slabs.chain(rest).collect())
}

/// For each axis that may be cut, the fringes that earlier ones leave and a single slab.
fn cuts(chain: &Chain, tiles: &Tiles) -> Vec<([bool; MAX_AXES], Slab)> {
    // Rows stay whole if there are two other axes.
    let axes = tiles.order.iter().copied().take(tiles.order.len().max(3) - 1);
    let axes = axes.filter(|&axis| tiles.whole != Some(axis));
    let (mut cuts, mut fringes) = (Vec::new(), [false; MAX_AXES]);
    for axis in axes.sorted_by_key(|&axis| chain.has_fringe[axis]) {
        let (grain, avoids_fringe) = (tiles.grain[axis], chain.has_fringe[axis]);
        cuts.push((fringes, Slab { axis, number: 0, count: 1, grain, avoids_fringe }));
        if !avoids_fringe {
            break;
        }
        fringes[axis] = true;
    }
    cuts
}

/// The most cells that the tiles leave to any launch within a section.
fn most_cells(chain: &Chain, section: Section, block: &CellBox) -> i64 {
    let links = chain.links.iter().zip(&chain.boxes);
    let cells = links.filter(|it| matches!(it.0.work, Work::Cells(_))).map(|(link, all)| {
        let left = around(all, &link.cells, &[]).into_iter();
        left.flat_map(|cells| section.of(&cells, block, &link.skew)).map(|it| it.cells()).sum()
    });
    cells.max().unwrap_or(0)
}

/// Collective. The most slabs that any rank wants along each axis. Both ends of a message must find the
/// same cells, so none are cut if a link that only some ranks have has changed the skews.
fn agree(own: &Subdomain, counts: Point, remainders: &[Remainder]) -> Result<Point> {
    let skews = FxBuildHasher.hash_one(remainders.iter().map(|it| &it.ghost_skews).collect_vec());
    // The hash fills a point, so that the message is of one type.
    let wishes = own.world.all_gather(bytemuck::cast_slice(&[counts, [skews as i64; _]]))?;
    let wishes = wishes.iter().map(|it| bytemuck::pod_read_unaligned::<[Point; 2]>(it));
    let most = |axis: usize| wishes.clone().map(|[counts, _]| counts[axis]).fold(1, i64::max);
    let are_alike = wishes.clone().map(|[_, skews]| skews).all_equal();
    Ok(if are_alike { std::array::from_fn(most) } else { [1; _] })
}
