//! Finds the cells that a launch reads on this rank, and the form of window that suits them.

use std::array::from_fn;

use itertools::Itertools;
use stencilc_plan::{
    Bounds, CellBox, Estimate, Extremes, Point, Result, Scalar, Space, ViewId, WINDOW_SLACK,
    Window, WindowId,
};

use crate::boxes::{dense_strides, extents, flattened};
use crate::launch::{CellCall, Subdomain};
use crate::memory::WindowLayout;

/// A box may hold this many times the values of a list, which also needs an address for each.
const ROOMY: i64 = 4;
/// So many cells take about as long to fetch as a new route takes to find.
const CELLS_FOR_A_ROUTE: i64 = 100_000;

/// What a rank wants in its window. Boxes are in global coordinates, not wrapped.
#[derive(Clone, Copy, PartialEq)]
pub enum Wanted {
    Nothing,
    Box(CellBox),
    /// A box of the block and some of its ghost layers, in the field's own allocation.
    Ghosts(CellBox),
    /// What this view's addresses name, for these global cells.
    List(ViewId, CellBox),
}

struct Surveyor<'s, 'a> {
    own: &'s mut Subdomain<'a>,
    id: WindowId,
    block: CellBox,
    readers: CellBox,
    slots: &'s [Scalar],
}

pub fn survey(
    own: &mut Subdomain,
    id: WindowId,
    cells: &CellBox,
    slots: &[Scalar],
    earlier: Option<Wanted>,
) -> Result<Wanted> {
    let (program, window) = (&own.plan.program, &own.plan.windows[id.0].window);
    let block = window.space.block(&program.grids, own.rank);
    let (readers, mut read) =
        (cells.intersect(&block), program.fields[window.field.0].space.whole(&program.grids));
    if readers.is_empty() {
        return Ok(Wanted::Nothing);
    }
    let mut surveyor = Surveyor { own, id, block, readers, slots };
    for (axis, bounds) in window.bounds.iter().enumerate() {
        let Some(Bounds { exact, estimate }) = bounds else { continue };
        let estimated = estimate.as_ref().map(|it| surveyor.estimate(axis, it)).transpose()?;
        let [least, greatest] = match estimated.flatten() {
            Some(ends) => ends,
            None => surveyor.extremes(exact)?.map(Scalar::as_i64),
        };
        let extent = read.hi[axis];
        let is_narrow = greatest.abs_diff(least) < extent as u64 && least.unsigned_abs() < 1 << 62;
        if is_narrow || window.addresses.is_none() {
            (read.lo[axis], read.hi[axis]) = (least, greatest + 1);
        }
    }
    if let Some(needed) = surveyor.in_ghost_layers(CellBox::hull([read, block])) {
        // Layers that stay spare the ranks a new route whenever the places move a little.
        let kept = if let Some(Wanted::Ghosts(cells)) = earlier { cells } else { block };
        let kept = surveyor.in_ghost_layers(CellBox::hull([needed, kept]));
        let kept = kept.filter(|kept| kept.cells() - needed.cells() < CELLS_FOR_A_ROUTE);
        return Ok(Wanted::Ghosts(kept.unwrap_or(needed)));
    }
    let (readers, values) =
        (flattened(&readers, window.sources.axes), read.cells() * window.components.len() as i64);
    Ok(match window.addresses {
        Some(view) if values > ROOMY * readers.cells() * program.views[view.0].values() as i64 => {
            Wanted::List(view, readers)
        }
        _ => Wanted::Box(read),
    })
}

impl<'a> Surveyor<'_, 'a> {
    fn window(&self) -> &'a Window {
        &self.own.plan.windows[self.id.0].window
    }

    fn extremes(&mut self, &Extremes { reductions, axes }: &Extremes) -> Result<[Scalar; 2]> {
        let (plan, origin) = (self.own.plan, &self.block.lo);
        let cells = flattened(&self.readers, axes).relative_to(origin);
        let (id, slots) = (reductions[0], self.slots);
        let call = CellCall { launch: &plan.reductions[id.0].launch, origin, slots, output: None };
        let mut total = plan.program.empty_partials(id);
        self.own.launch_reduction(&call, &cells, (id, &mut total))?;
        Ok(from_fn(|end| total.0[end].0.result(total.0[end].1)))
    }

    /// Cells around the block that hold all places, if the ghost layers have room for them.
    fn estimate(&mut self, axis: usize, estimate: &Estimate) -> Result<Option<[i64; 2]>> {
        let Self { block, readers, .. } = *self;
        let stamp = self.own.versions.stamp(&estimate.sources, self.slots);
        let stamp = stamp.with([readers.lo, readers.hi].concat());
        if self.own.windows[self.id.0].extremes[axis].0 != stamp {
            let parts = estimate.parts.iter().map(|it| self.extremes(it)).try_collect()?;
            self.own.windows[self.id.0].extremes[axis] = (stamp, parts);
        }
        let [least, greatest] = self.extremes(&estimate.places)?.map(Scalar::as_f64);
        let (first, last, field) = (block.lo[axis], block.hi[axis] - 1, self.window().field);
        let beyond = [first as f64 - least, greatest - last as f64];
        let layers = self.own.plan.storage(field).axes[axis].ghosts[0];
        let along = &self.own.plan.program.grid_of(field).axes[axis];
        // A wall mirrors what lies beyond it onto the other side.
        let mirrored = if along.periodic { 0.0 } else { beyond[0].max(beyond[1]).max(0.0) };
        let [below, above] = beyond.map(|cells| cells.max(mirrored).ceil() as i64);
        let folded =
            |cell: i64| if along.periodic { cell } else { cell.clamp(0, along.extent - 1) };
        let fits = beyond.iter().all(|&cells| cells <= layers as f64);
        Ok(fits.then(|| [first - below, last + above].map(folded)))
    }

    /// The box with all of each axis that is not divided, if the field's allocation can hold it.
    fn in_ghost_layers(&self, mut cells: CellBox) -> Option<CellBox> {
        let (window, block) = (self.window(), &self.block);
        let (grid, storage) =
            (self.own.plan.program.grid_of(window.field), self.own.plan.storage(window.field));
        let has_room = |axis: usize| {
            let (along, [below, above]) = (&grid.axes[axis], storage.axes[axis].ghosts);
            if along.blocks == 1 {
                (cells.lo[axis], cells.hi[axis]) = (0, along.extent);
                return true;
            }
            cells.lo[axis] >= block.lo[axis] - below
                && cells.hi[axis] < block.hi[axis] + above
                && cells.extent(axis) <= along.extent
        };
        let fits = window.may_be_field
            && !storage.is_lent
            && i32::try_from(storage.len).is_ok()
            && window.components.iter().tuple_windows().all(|(a, b)| a + 1 == *b)
            && window.space.axes().all(has_room);
        fits.then_some(cells)
    }
}

impl Wanted {
    pub fn layout(&self, own: &Subdomain, window: &Window) -> WindowLayout {
        let program = &own.plan.program;
        let first = |cells: &CellBox| {
            from_fn(|axis| match program.grid_of(window.field).axes.get(axis) {
                Some(along) if window.addresses.is_some() => cells.lo[axis] % along.extent,
                _ => cells.lo[axis],
            })
        };
        let dense = |values: i64| WindowLayout {
            start: WINDOW_SLACK,
            last: WINDOW_SLACK + values - 1,
            ..WindowLayout::default()
        };
        match *self {
            Self::Nothing => dense(0),
            Self::Box(cells) => WindowLayout {
                component_stride: cells.cells(),
                first: first(&cells),
                strides: dense_strides(&extents(&cells), &window.order, 1),
                ..dense(cells.cells() * window.components.len() as i64)
            },
            Self::Ghosts(cells) => {
                let storage = own.plan.storage(window.field);
                let local = cells.relative_to(&window.space.block(&program.grids, own.rank).lo);
                WindowLayout {
                    start: storage.index(window.components[0], &local.lo),
                    last: storage.len - WINDOW_SLACK,
                    component_stride: storage.component_stride,
                    first: first(&cells),
                    strides: from_fn(|axis| storage.axes.get(axis).map_or(0, |map| map.step())),
                    ..WindowLayout::default()
                }
            }
            Self::List(view, cells) => {
                let (reads, axes) =
                    (program.views[view.0].values() as i64, window.space.axes().collect_vec());
                let strides = dense_strides(&extents(&cells), &axes, reads);
                let varying = Space { mask: window.sources.axes, ..window.space };
                let cell_strides: Point =
                    from_fn(|axis| if varying.has(axis) { strides[axis] } else { 0 });
                WindowLayout {
                    read_stride: 1,
                    first_cell: cells.lo,
                    cell_strides,
                    ..dense(cells.cells() * reads)
                }
            }
        }
    }
}
