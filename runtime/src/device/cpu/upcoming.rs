//! Lists the memory that a strip's next tile is the first to touch.
//!
//! The rows of a tiled layout are too short for the processor's prefetcher, so each launch would
//! wait for these bricks. Kernels ask for them a tile earlier, spread over all their work.

use std::array::from_fn;
use std::cmp::Reverse;
use std::ops::Range;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{AxisMap, CellBox, Storage};

use crate::boxes::{around, cut};
use crate::device::skew::Link;

/// In bytes. Listing shorter stretches costs as much as it saves.
const SHORTEST: u64 = 1024;

/// A brick is a tile of a layout, and a layer has all the bricks with one number along the march.
pub(super) struct Upcoming {
    fronts: Vec<Front>,
    list: Vec<u64>,
}

/// The bricks of a layer that one link reaches before any other.
struct Front {
    /// Their addresses in layer 0.
    stretches: Vec<Range<u64>>,
    layer_bytes: u64,
    march: AxisMap,
    /// The cells that the link touches along the march, and how far it runs ahead of a tile's end.
    touched: Range<i64>,
    lead: i64,
}

impl Upcoming {
    /// `strip` has no ends along the axis `march`.
    pub fn new<'a>(
        links: impl Iterator<Item = &'a Link<'a>>,
        strip: &CellBox,
        march: usize,
    ) -> Self {
        let (mut fronts, mut covered) = (Vec::new(), FxHashMap::default());
        for link in links {
            let cells = strip.relative_to(&link.skew).intersect(&link.cells);
            let Some(footprint) = link.footprint.as_ref().filter(|_| !cells.is_empty()) else {
                continue;
            };
            for &(address, storage) in &footprint.allocations {
                // A long reach may be another field's, and leaves a gap in any case.
                let reach = |axis: usize, side: usize| {
                    let map = storage.axes.get(axis);
                    map.map_or(0, |map| footprint.reach[axis].min(map.ghosts[side]).min(map.tile))
                };
                let touched = CellBox {
                    lo: from_fn(|axis| cells.lo[axis] - reach(axis, 0)),
                    hi: from_fn(|axis| cells.hi[axis] + reach(axis, 1)),
                };
                let mut bricks = CellBox { lo: [0; _], hi: [1; _] };
                for axis in storage.axis_order().into_iter().filter(|&axis| axis != march) {
                    let brick = |cell| bricks_before(&storage.axes[axis], cell);
                    bricks.lo[axis] = (brick(touched.lo[axis] + 1) - 1).max(0);
                    bricks.hi[axis] = brick(touched.hi[axis]);
                }
                let covered = covered.entry(address).or_insert(CellBox::EMPTY);
                let new = around(&bricks, covered, &[]);
                *covered = CellBox::hull([*covered, bricks]);
                let march_map = storage.axes[march];
                fronts.extend(new.iter().map(|bricks| Front {
                    stretches: stretches(address, storage, bricks),
                    layer_bytes: march_map.tile_stride as u64 * storage.element.bytes() as u64,
                    march: march_map,
                    touched: touched.lo[march]..touched.hi[march],
                    lead: reach(march, 1) - link.skew[march],
                }));
            }
        }
        Self { fronts, list: Vec::new() }
    }

    /// What is new to the tile from `lo` to `hi` along the march, in the order of need, as a list
    /// like [`stencilc_plan::NOTHING_UPCOMING`].
    pub fn between(&mut self, lo: i64, hi: i64) -> &mut [u64] {
        self.list.clear();
        self.list.push(1);
        for Front { stretches, layer_bytes, march, touched, lead } in &self.fronts {
            let layers = |end: i64| {
                bricks_before(march, (end + lead).clamp(touched.start, touched.end)) as u64
            };
            for layer in layers(lo)..layers(hi) {
                let ends = stretches.iter().flat_map(|stretch| [stretch.start, stretch.end]);
                self.list.extend(ends.map(|end| end + layer * layer_bytes));
            }
        }
        self.list.extend([0, 0]);
        &mut self.list
    }
}

/// How many bricks hold the cells before this one.
fn bricks_before(map: &AxisMap, cell: i64) -> i64 {
    ((cell + map.before).max(0) + map.tile - 1) / map.tile
}

fn stretches(address: u64, storage: &Storage, bricks: &CellBox) -> Vec<Range<u64>> {
    let stride = |axis: usize| storage.axes[axis].tile_stride;
    let order = storage.axis_order().into_iter().sorted_by_key(|&axis| Reverse(stride(axis)));
    let order = order.collect_vec();
    let Some(&inner) = order.last() else { return Vec::new() };
    let at = |index: i64| address + index as u64 * storage.element.bytes() as u64;
    cut(bricks, &order, bricks.extent(inner))
        .cartesian_product(0..storage.arrays() as i64)
        .map(|(row, array)| {
            let first: i64 = order.iter().map(|&axis| row.lo[axis] * stride(axis)).sum();
            let first = storage.start + array * storage.component_stride + first;
            at(first)..at(first + row.extent(inner) * stride(inner))
        })
        .filter(|stretch| stretch.end - stretch.start >= SHORTEST)
        .collect()
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use stencilc_plan::{KernelId, Point, Tiling, Type};

    use super::*;
    use crate::boxes::tests::{cell_box, points};
    use crate::device::skew::{Footprint, Work};

    const BRICK_BYTES: u64 = 4 * 4 * 8 * 8;

    /// The bricks that the links touch in a tile, found cell by cell.
    fn touched(links: &[Link], tile: &CellBox) -> HashSet<u64> {
        let mut bricks = HashSet::new();
        for link in links {
            let (cells, footprint) =
                (tile.relative_to(&link.skew).intersect(&link.cells), &link.footprint);
            let Some(footprint) = footprint.as_ref().filter(|_| !cells.is_empty()) else {
                continue;
            };
            let cells = CellBox::hull([-1, 1].map(|by| cells.shifted(&diagonal(by))));
            for (cell, &(address, storage)) in
                points(&cells).into_iter().cartesian_product(&footprint.allocations)
            {
                bricks.insert((address + 8 * storage.index(0, &cell) as u64) / BRICK_BYTES);
            }
        }
        bricks
    }

    fn diagonal(length: i64) -> Point {
        from_fn(|axis| if axis < 3 { length } else { 0 })
    }

    #[test]
    fn each_brick_is_listed_once_for_the_tile_that_first_touches_it() {
        let map = |tile, stride, tile_stride| AxisMap {
            ghosts: [1; 2],
            before: tile,
            tile,
            tile_stride,
            stride,
        };
        let axes = vec![map(4, 32, 128 * 5 * 12), map(4, 8, 128 * 5), map(8, 1, 128)];
        let storage = Storage {
            element: Type::F64,
            components: 1,
            component_stride: 1 << 20,
            axes,
            start: 0,
            len: 1 << 20,
            is_lent: false,
        };
        let tiling = Tiling {
            axes: 3,
            tile: [1; _],
            order: vec![0, 1, 2],
            serial: None,
            together: 4,
            grain: [1; _],
            reduces: false,
        };
        let block = cell_box([0..30, 0..40, 0..24]);
        let links = (1..12).map(|step| Link {
            kernel: KernelId(0),
            arguments: Vec::new(),
            work: Work::Cells(&tiling),
            cells: block,
            skew: from_fn(|axis| if axis < 2 { step } else { 0 }),
            footprint: Some(Footprint {
                allocations: vec![(0, &storage), (1 << 30, &storage)],
                // Far beyond the ghost cells, as for a field on fewer axes.
                reach: diagonal(1000),
            }),
            weight: 1,
            total: None,
        });
        let links = links.collect_vec();
        let tile = |lo, hi| cell_box([lo..hi, 16..24, 0..24]);
        let mut upcoming = Upcoming::new(links.iter(), &tile(-100, 100), 0);
        let (mut seen, mut count) = (HashSet::new(), 0);
        for lo in (0..48).step_by(4) {
            let new =
                touched(&links, &tile(lo, lo + 4)).into_iter().filter(|&brick| seen.insert(brick));
            let new = new.sorted().collect_vec();
            let stretches = upcoming.between(lo, lo + 4)[1..].chunks(2);
            let listed = stretches.flat_map(|ends| ends[0] / BRICK_BYTES..ends[1] / BRICK_BYTES);
            let listed = listed.sorted().collect_vec();
            // Where the links begin, a tile also reads behind itself.
            if lo > 12 {
                assert_eq!(listed, new, "from {lo}");
                count += listed.len();
            }
        }
        assert!(count > 200);
    }
}
