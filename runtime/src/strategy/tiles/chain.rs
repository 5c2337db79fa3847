//! Works out the skews of a chain's launches, and their shares of the pyramid.
//!
//! A link lags behind the last writer of what it reads by its own reach, and behind the readers of
//! what it writes by theirs. The same lag keeps it away from the sides whose ghost cells change.

use std::array::from_fn;

use rustc_hash::FxHashMap;
use stencilc_plan::{CellBox, KernelId, MAX_AXES, Point};

use crate::device::skew::{Link, Work};

#[derive(Default)]
pub struct Chain<'a> {
    /// Their cells are those of the pyramid.
    pub links: Vec<Link<'a>>,
    /// For each link, all the cells that it writes.
    pub boxes: Vec<CellBox>,
    /// The low and high sides whose ghost cells change, other than within the tiles.
    pub live: [[bool; MAX_AXES]; 2],
    /// The axes along which ghost cells change on any rank, edges and corners too.
    pub has_fringe: [bool; MAX_AXES],
    /// Whether some ghost cells cannot lag as the cells beside them do, so that their exchanges must stay whole.
    pub has_irregular_ghosts: bool,
    /// Skews are multiples of this.
    pub grain: Point,
    /// For each allocation, the least skew of a reader before its reach, and of a writer.
    pub lags: FxHashMap<u64, [Point; 2]>,
}

/// The allocations that a link touches.
#[derive(Default)]
pub struct Access<'a> {
    pub shifted: &'a [u64],
    pub reach: Point,
    pub written: &'a [u64],
    /// Those of `written` in which each place belongs to one cell, so that no reader is in danger.
    pub streamed: &'a [u64],
}

impl<'a> Chain<'a> {
    pub fn add(&mut self, mut link: Link<'a>, access: Access) {
        let latest = |a: Point, b: Point| from_fn(|axis| a[axis].max(b[axis]));
        let beyond = |lag: Point| from_fn(|axis| lag[axis] + access.reach[axis]);
        let lag = |address, role: usize| self.lags.get(address).map_or([0; _], |lags| lags[role]);
        let reads = access.shifted.iter().map(|address| beyond(lag(address, 0)));
        // Streaming in place, a cell overwrites all that it reads.
        let streams = access.streamed.iter().map(|address| beyond(lag(address, 1)));
        let writes = access.written.iter().map(|address| lag(address, 1));
        let skew = reads.chain(streams).chain(writes).fold([0; _], latest);
        link.skew = from_fn(|axis| {
            (skew[axis] + self.grain[axis] - 1) / self.grain[axis] * self.grain[axis]
        });
        for &address in access.shifted {
            let lags = self.lags.entry(address).or_default();
            lags[1] = latest(lags[1], beyond(link.skew));
        }
        for &address in access.written {
            let lags = self.lags.entry(address).or_default();
            *lags = [link.skew, latest(lags[1], link.skew)];
        }
        for &address in access.streamed {
            self.lags.insert(address, [link.skew; 2]);
        }
        self.boxes.push(link.cells);
        self.links.push(link);
    }

    /// The offset is in bytes.
    pub fn add_region(&mut self, kernel: KernelId, work: Work<'a>, fields: &[u64], offset: i64) {
        let (Work::Copy(_, cells) | Work::Boundary(_, cells)) = work else { return };
        let moved = fields.iter().map(|address| address.wrapping_add_signed(offset));
        let arguments = [0, 0].into_iter().chain(moved).collect();
        let link = Link::new(kernel, arguments, work, cells);
        let (from, to) = fields.split_at(fields.len() - 1);
        self.add(link, Access { shifted: from, reach: [0; _], written: to, streamed: &[] });
    }

    /// Keeps later links from overwriting the cells from which an exchange will fill these ghost cells.
    /// Under `reflect` they lie one further in than the ghost cells lie out.
    pub fn spare_sources(&mut self, address: u64, depth: Point) {
        let [_, of_writers] = self.lags.entry(address).or_default();
        for axis in (0..MAX_AXES).filter(|&axis| depth[axis] != 0) {
            of_writers[axis] = of_writers[axis].max(depth[axis].abs() + 1);
        }
    }

    /// That of the allocation's last writer so far.
    pub fn skew_of(&self, address: u64) -> Point {
        self.lags.get(&address).map_or([0; _], |lags| lags[0])
    }

    /// Without tiles, all cells are left for later.
    pub fn shrink_to_pyramid(&mut self, block: &CellBox, has_tiles: bool) {
        for number in 0..self.links.len() {
            self.links[number].cells =
                if has_tiles { self.in_pyramid(number, block) } else { CellBox::EMPTY };
        }
    }

    fn in_pyramid(&self, number: usize, block: &CellBox) -> CellBox {
        let mut cells = self.boxes[number];
        for (axis, skew) in self.links[number].skew.into_iter().enumerate() {
            if self.live[0][axis] {
                cells.lo[axis] = cells.lo[axis].max(skew);
            }
            if self.live[1][axis] {
                cells.hi[axis] = cells.hi[axis].min(block.extent(axis) - skew);
            }
        }
        cells
    }
}
