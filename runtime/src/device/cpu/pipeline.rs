//! Cuts a chain's cells into skewed tiles. Those along the outermost axis form a strip, and threads share the strips.
//!
//! A lone strip is cut into stretches instead. Each link keeps away from the cuts by its skew, as it does
//! from another rank's side, and the wedges that this leaves follow.

use std::ops::RangeInclusive;
use std::sync::atomic::{AtomicUsize, Ordering};

use stencilc_plan::{
    CellBox, HostKernel, MAX_AXES, MAX_HOST_CELLS, NOTHING_UPCOMING, Region, Result,
};

use super::overlap::Overlapper;
use super::upcoming::Upcoming;
use super::wavefront::Wavefront;
use super::{Cpu, SMALL_WORK, with_copy, with_stack};
use crate::boxes::{EVERYWHERE, OPEN, cut};
use crate::device::set_box;
use crate::device::skew::{Link, Overlapping, Skewing, Work};

/// In a chain's greatest skews. A wedge touches the cells up to two from its cut.
const SHORTEST_STRETCH: i64 = 4;
/// Up to so many long ones for each thread let a late one be helped.
const LONG_STRETCH: i64 = 32;
const STRETCHES_PER_THREAD: i64 = 4;

/// A chain's links that have cells, each with its kernel.
struct Calls<'l, 'a> {
    all: Vec<(HostKernel, &'l Link<'a>)>,
    overlap: Option<Overlapper<'l, 'a>>,
    march: Cut,
}

/// Takes the links through the tiles of one strip.
struct Strip<'l, 'a> {
    march: Cut,
    /// The links that meet the strip, each with its cells there.
    calls: Vec<(HostKernel, &'l Link<'a>, CellBox)>,
    overlap: Option<Overlapper<'l, 'a>>,
    upcoming: Upcoming,
    tiles: RangeInclusive<i64>,
}

impl Strip<'_, '_> {
    /// # Safety
    /// The links are sound, and the tiles before this one are done, in other strips too.
    unsafe fn run_tile(&mut self, number: i64) {
        let Cut { axis, size, start, .. } = self.march;
        let first = start + number * size;
        let list = self.upcoming.between(first + size, first + 2 * size);
        for &(kernel, link, ref all) in &self.calls {
            let lo = all.lo[axis].max(first - link.skew[axis]);
            let hi = all.hi[axis].min(first + size - link.skew[axis]);
            // Most tiles have no cell of a source, a receiver or a wall, and should not have to look long.
            if lo >= hi {
                continue;
            }
            let mut cells = *all;
            (cells.lo[axis], cells.hi[axis]) = (lo, hi);
            // SAFETY: passed on to the caller.
            unsafe {
                if !self.overlap.as_mut().is_some_and(|it| it.takes(kernel, link, &cells)) {
                    call(kernel, link, &cells, list);
                }
            }
        }
        if let Some(overlap) = self.overlap.as_mut().filter(|_| number == *self.tiles.end()) {
            // SAFETY: passed on to the caller.
            unsafe { overlap.finish() };
        }
    }
}

impl<'l, 'a> Calls<'l, 'a> {
    /// `cells` are open along the march, and `ends` are those of a stretch.
    fn strip(&self, cells: &CellBox, ends: [i64; 2]) -> Strip<'l, 'a> {
        let march @ Cut { axis, size, start, count, .. } = self.march;
        let [first, last] =
            [ends[0], ends[1] - 1].map(|end| (end - start).div_euclid(size).clamp(0, count - 1));
        let calls = self.all.iter().map(|&(kernel, link)| {
            let mut cells = cells.relative_to(&link.skew).intersect(&link.cells);
            cells.lo[axis] = cells.lo[axis].max(ends[0] + link.skew[axis]);
            cells.hi[axis] = cells.hi[axis].min(ends[1] - link.skew[axis]);
            (kernel, link, cells)
        });
        Strip {
            march,
            calls: calls.filter(|it| !it.2.is_empty()).collect(),
            overlap: self.overlap.clone(),
            upcoming: Upcoming::new(self.all.iter().map(|call| call.1), cells, axis),
            tiles: first..=last,
        }
    }

    /// Where to cut a lone strip, with its two open ends. No wedge then reaches the cells of another.
    fn cuts(&self, threads: i64) -> Vec<i64> {
        let Cut { axis, size, start, count, .. } = self.march;
        let skew = self.all.iter().map(|call| call.1.skew[axis]).fold(1, i64::max);
        let fitting = |skews: i64| count / ((skews * skew + size - 1) / size);
        let each = (fitting(LONG_STRETCH) / threads).clamp(1, STRETCHES_PER_THREAD);
        let stretches = (each * threads).min(fitting(SHORTEST_STRETCH));
        let inner = (1..stretches).map(|number| start + count * number / stretches * size);
        [OPEN[0]].into_iter().chain(inner).chain([OPEN[1]]).collect()
    }

    /// # Safety
    /// The links are sound, and the stretches on both sides of the cut are done.
    unsafe fn run_wedge(&self, cut: i64) {
        let (mut wedge, axis) = (EVERYWHERE, self.march.axis);
        for &(kernel, link) in &self.all {
            (wedge.lo[axis], wedge.hi[axis]) = (cut - link.skew[axis], cut + link.skew[axis]);
            // SAFETY: passed on to the caller.
            unsafe {
                call(kernel, link, &wedge.intersect(&link.cells), &mut NOTHING_UPCOMING.clone())
            };
        }
    }
}

impl Cpu {
    /// Gives each number to a thread, in order.
    fn in_order(&mut self, count: usize, work: impl Fn(usize) + Sync) {
        let next = AtomicUsize::new(0);
        let take = |_, _| {
            let taken = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
            taken.take_while(|&number| number < count).for_each(&work);
        };
        self.pool.run(|_| 1, &take, &mut || ());
    }
}

impl Skewing for Cpu {
    unsafe fn run_chain(
        &mut self,
        links: &[Link],
        shape: &[(usize, i64)],
        overlap: Option<&Overlapping>,
    ) -> Result<()> {
        let overlap = overlap.map(|it| Overlapper::new(self, links, it)).transpose()?;
        let links = links.iter().filter(|link| !link.cells.is_empty());
        let calls =
            links.map(|link| Ok((self.kernel(link.kernel)?, link))).collect::<Result<Vec<_>>>()?;
        let cuts = shape.iter().map(|&(axis, size)| {
            let first =
                calls.iter().map(|(_, link)| link.cells.lo[axis] + link.skew[axis]).min()?;
            let last =
                calls.iter().map(|(_, link)| link.cells.hi[axis] + link.skew[axis] - 1).max()?;
            let (start, count) = (first / size * size, last / size - first / size + 1);
            Some(Cut { axis, size, start, count, span: count * size, has_open_ends: false })
        });
        let Some(cuts) = cuts.collect::<Option<Vec<_>>>() else { return Ok(()) };
        let Some((march, across)) = cuts.split_first() else { return Ok(()) };
        let most = calls.iter().map(|call| call.1.cells.cells()).max().unwrap_or(0);
        let large: Vec<_> =
            calls.iter().map(|call| call.1).filter(|it| it.cells.cells() > most / 2).collect();
        let evened = |cut: &Cut| match large.get(large.len() / 2) {
            Some(middle @ Link { work: Work::Cells(tiling), .. })
                if tiling.order.last() == Some(&cut.axis) =>
            {
                cut.evened(middle)
            }
            // A strip's side costs more where it cuts bricks.
            Some(middle @ Link { work: Work::Cells(tiling), .. })
                if across.len() == 1 && tiling.grain[cut.axis] == 1 =>
            {
                cut.shared_out(middle, tiling.together, self.pool.threads() as i64)
            }
            _ => *cut,
        };
        let across: Vec<_> = across.iter().map(evened).collect();
        let strips = across.iter().map(|cut| cut.count as usize).product();
        let calls = Calls { all: calls, overlap, march: *march };
        if across.is_empty() && self.pool.threads() > 1 {
            let cuts = calls.cuts(self.pool.threads() as i64);
            self.in_order(cuts.len() - 1, |it| {
                let mut strip = calls.strip(&EVERYWHERE, [cuts[it], cuts[it + 1]]);
                // SAFETY: the caller vouches for the links, and no stretch touches what another writes.
                strip.tiles.clone().for_each(|tile| unsafe { strip.run_tile(tile) });
            });
            // SAFETY: likewise for the wedges, and all stretches are done.
            self.in_order(cuts.len() - 2, |it| unsafe { calls.run_wedge(cuts[it + 1]) });
            return Ok(());
        }
        let begin = |strip: usize| {
            let (mut cells, mut rest) = (EVERYWHERE, strip as i64);
            for cut in across.iter().rev() {
                cut.select(&mut cells, rest % cut.count);
                rest /= cut.count;
            }
            calls.strip(&cells, OPEN)
        };
        let wavefront = Wavefront::new(strips, march.count);
        // SAFETY: the caller vouches for the links, and the wavefront keeps the tiles' order.
        let work = |_, _| wavefront.work(begin, |strip, tile| unsafe { strip.run_tile(tile) });
        self.pool.run(|_| 1, &work, &mut || ());
        Ok(())
    }

    unsafe fn run_link(&mut self, link: &Link, boxes: &[CellBox]) -> Result<()> {
        let (kernel, threads) = (self.kernel(link.kernel)?, self.pool.threads());
        let cells: i64 = boxes.iter().map(CellBox::cells).sum();
        // SAFETY: the caller vouches for the link, and the boxes of the calls are disjoint.
        let run = |arguments: &mut [u64]| unsafe {
            match &link.total {
                Some(total) => total.add_call(kernel, arguments),
                None => kernel(arguments.as_ptr()),
            }
        };
        with_stack(self.has_scratch, || match link.work {
            Work::Cells(tiling) if cells.saturating_mul(link.weight) >= SMALL_WORK => {
                // Boxes of one size, as opposite sides are, go to different threads, which then share no cells.
                for alike in boxes.chunk_by(|a, b| a.cells() == b.cells()) {
                    let together = if threads % alike.len() == 0 { alike.len() } else { 1 };
                    for boxes in alike.chunks(together) {
                        self.share_out(tiling, boxes, &link.arguments, run, &mut || ());
                    }
                }
            }
            _ => {
                let nothing = &mut NOTHING_UPCOMING.clone();
                // SAFETY: passed on to the caller.
                boxes.iter().for_each(|cells| unsafe { call(kernel, link, cells, nothing) })
            }
        });
        Ok(())
    }

    unsafe fn trade(&mut self, addresses: [u64; 2], bytes: usize) {
        let threads = self.pool.threads();
        let trade_share = |share: usize, _| {
            let [start, end] = [share, share + 1].map(|share| bytes * share / threads);
            let [a, b] = addresses.map(|address| (address as usize + start) as *mut u8);
            // SAFETY: the caller vouches for the stretches, and each share has its own part.
            unsafe { std::ptr::swap_nonoverlapping(a, b, end - start) };
        };
        self.pool.run(|_| 1, &trade_share, &mut || ());
    }
}

/// The tiles along one axis.
#[derive(Clone, Copy)]
struct Cut {
    axis: usize,
    /// That of each tile, or at least a divisor of it.
    size: i64,
    start: i64,
    count: i64,
    /// Of all tiles.
    span: i64,
    has_open_ends: bool,
}

impl Cut {
    /// Strips that divide the rows of the chain's middle link. The outer ones take what the other
    /// links' wide skews add, which would make thin strips of its own, and leave a thread idle.
    fn evened(&self, middle: &Link) -> Self {
        let Self { axis, size, .. } = *self;
        let (skew, [lo, hi]) = (middle.skew[axis], [middle.cells.lo[axis], middle.cells.hi[axis]]);
        let start = lo / size * size + skew;
        let count = ((hi - lo / size * size + size * 3 / 4) / size).max(1);
        Self { start, count, span: count * size, has_open_ends: true, ..*self }
    }

    /// Likewise across the rows, which go in groups, with as many strips of one width for each thread.
    fn shared_out(&self, middle: &Link, group: i64, threads: i64) -> Self {
        let Self { axis, size, .. } = *self;
        let (start, span) = (middle.cells.lo[axis] + middle.skew[axis], middle.cells.extent(axis));
        let count = ((span + size * threads / 2) / (size * threads)).max(1) * threads;
        Self { axis, size: group, start, count, span, has_open_ends: true }
    }

    fn select(&self, tile: &mut CellBox, number: i64) {
        let end = |number: i64, open: i64| match self.has_open_ends && number % self.count == 0 {
            true => open,
            false => self.start + number * self.span / self.count / self.size * self.size,
        };
        tile.lo[self.axis] = end(number, EVERYWHERE.lo[self.axis]);
        tile.hi[self.axis] = end(number + 1, EVERYWHERE.hi[self.axis]);
    }
}

/// # Safety
/// The kernel is the link's, whose arguments are what it expects, and the cells are among the link's.
/// A link with a footprint gets a list from [`Upcoming`].
pub(super) unsafe fn call(kernel: HostKernel, link: &Link, cells: &CellBox, upcoming: &mut [u64]) {
    if cells.is_empty() {
        return;
    }
    with_copy(&link.arguments, |arguments| {
        if let (Some(_), Some(last)) = (&link.footprint, arguments.last_mut()) {
            *last = upcoming.as_mut_ptr() as u64;
        }
        if let (Work::Cells(tiling), Some(total)) = (&link.work, &link.total) {
            for cells in cut(cells, &tiling.order, MAX_HOST_CELLS) {
                set_box(arguments, tiling, &cells);
                // SAFETY: passed on to the caller.
                unsafe { total.add_call(kernel, arguments) };
            }
            return;
        }
        let mut part;
        match link.work {
            Work::Points(ref points) => {
                for stretch in points.within(cells).iter() {
                    let mut region = Region {
                        offset: stretch.start as i64,
                        extent: [1; _],
                        ..Region::default()
                    };
                    region.extent[0] = stretch.len() as i64;
                    arguments[0] = std::ptr::from_ref(&region) as u64;
                    // SAFETY: passed on to the caller.
                    unsafe { kernel(arguments.as_ptr()) };
                }
                return;
            }
            Work::Cells(tiling) => set_box(arguments, tiling, cells),
            Work::Copy(region, all) | Work::Boundary(region, all) => {
                part = region;
                for axis in 0..MAX_AXES {
                    part.start[axis] += region.step[axis] * (cells.lo[axis] - all.lo[axis]);
                    part.extent[axis] = cells.extent(axis);
                }
                if matches!(link.work, Work::Copy(..)) {
                    part.other = cells.lo;
                }
                arguments[0] = std::ptr::from_ref(&part) as u64;
            }
        }
        // SAFETY: passed on to the caller.
        unsafe { kernel(arguments.as_ptr()) };
    });
}
