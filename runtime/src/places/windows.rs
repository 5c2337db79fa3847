//! Finds the cells that a launch reads on this rank, asks their owners for them, and fetches them.

use std::array::from_fn;

use itertools::Itertools;
use stencilc_plan::{
    Bounds, CellBox, Point, Ranks, Result, Scalar, Sources, Space, ViewId, WINDOW_SLACK, Window,
    WindowId, WindowPlan,
};

use crate::boxes::{dense_strides, extents, flattened};
use crate::comm::Parcels;
use crate::halo::{Delivery, Messenger, Stretches};
use crate::launch::{CellCall, Dense, Subdomain};
use crate::memory::{Stamp, WindowLayout};

/// A box may hold this many times the values of a list, which also needs an address for each.
const ROOMY: i64 = 4;

/// By window.
pub struct Windows(Vec<Option<Route>>);

/// How a window gets its values.
struct Route {
    places: Stamp,
    delivery: Delivery,
    /// The version of the field that the window holds.
    holds: Option<u64>,
    /// The indices and lengths of what this rank gives to all, if a step samples through the window.
    given: Vec<[i64; 2]>,
}

/// What a rank wants in its window.
enum Wanted {
    Nothing,
    /// In global coordinates, not wrapped.
    Box(CellBox),
    /// What this view's addresses name, for these global cells.
    List(ViewId, CellBox),
}

/// Consecutive elements of a field's storage, on the block of a primary rank.
#[derive(Clone, Copy)]
struct Stretch {
    primary: i64,
    index: i64,
    len: i64,
}

impl Windows {
    pub fn new(count: usize) -> Self {
        Self((0..count).map(|_| None).collect())
    }

    pub fn given(&self, id: WindowId) -> impl Iterator<Item = i64> {
        let stretches = self.0[id.0].iter().flat_map(|route| &route.given);
        stretches.flat_map(|&[index, len]| index..index + len)
    }

    /// Collective. For a launch on this global box, whose ghost cells are fresh.
    pub fn fill(
        &mut self,
        own: &mut Subdomain,
        messenger: &mut Messenger,
        id: WindowId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<()> {
        let window = &own.plan.windows[id.0].window;
        if cells.is_empty() {
            return Ok(());
        }
        window
            .inner
            .iter()
            .try_for_each(|&inner| self.fill(own, messenger, inner, cells, slots))?;
        let places = stamp(own, (window.space, cells), &window.sources, slots);
        let route = match self.0[id.0].take() {
            Some(route) if route.places == places => route,
            earlier => find_route(own, messenger, id, (cells, slots), earlier, places)?,
        };
        let (route, version) = (self.0[id.0].insert(route), Some(own.versions.of(window.field)));
        if std::mem::replace(&mut route.holds, version) == version {
            return Ok(());
        }
        let (from, to) = (own.fields.current(window.field), own.windows[id.0].address());
        // SAFETY: the stretches are cells of the field's storage, and the window has room for them.
        unsafe { messenger.deliver(own, &route.delivery, from, to) }
    }
}

/// Of the places of a global box that is not empty.
pub fn stamp(
    own: &Subdomain,
    (space, cells): (Space, &CellBox),
    sources: &Sources,
    slots: &[Scalar],
) -> Stamp {
    // Along an axis that the places do not follow, all that matters is which blocks take part.
    let ends = space.axes().flat_map(|axis| {
        let along = &own.plan.program.grids[space.grid.0].axes[axis];
        let varies = sources.axes >> axis & 1 == 1;
        [cells.lo[axis], cells.hi[axis] - 1]
            .map(|cell| if varies { cell } else { along.block_of(cell) })
    });
    own.versions.stamp(sources, slots).with(ends)
}

/// Collective.
fn find_route(
    own: &mut Subdomain,
    messenger: &mut Messenger,
    id: WindowId,
    (cells, slots): (&CellBox, &[Scalar]),
    earlier: Option<Route>,
    places: Stamp,
) -> Result<Route> {
    let WindowPlan { ref window, mover } = own.plan.windows[id.0];
    let (grids, field) = (&own.plan.program.grids, &own.plan.program.fields[window.field.0]);
    let wanted = survey(own, window, cells, slots)?;
    let layout = wanted.layout(own, window);
    let has_moved = layout != own.windows[id.0].layout || matches!(wanted, Wanted::List(..));
    if let Some(earlier) = earlier
        && own.world.all_gather(&[has_moved.into()])?.iter().all(|it| it == &[0])
    {
        return Ok(Route { places, ..earlier });
    }
    if layout.len > 0 {
        own.launcher.room(
            &mut own.windows[id.0].memory,
            (layout.len + 2 * WINDOW_SLACK) as usize * field.element.bytes(),
        )?;
    }
    own.windows[id.0].layout = layout;
    let stretches = match wanted {
        Wanted::Nothing => Vec::new(),
        Wanted::Box(cells) => in_box(own, window, &cells),
        Wanted::List(view, cells) => listed(own, window, view, &cells, slots)?,
    };
    let (mut requests, mut received, mut next) = (Parcels::new(), Stretches::new(), WINDOW_SLACK);
    let holders = (0..own.world.count())
        .map(|primary| field.space.holder(grids, primary, own.rank))
        .collect_vec();
    for Stretch { primary, index, len } in stretches {
        let owner = holders[primary as usize];
        requests.entry(owner).or_default().extend([index, len]);
        received.entry(owner).or_default().push([next, len]);
        next += len;
    }
    let asked: Stretches = own
        .world
        .deal(requests)?
        .into_iter()
        .map(|(peer, list)| (peer, list.as_chunks().0.to_vec()))
        .collect();
    let mut sampling = own.plan.steps.iter().filter(|step| step.samples.is_some());
    let is_sampled = sampling.any(|step| step.launches[0].windows().contains(&id));
    let given = asked.values().filter(|_| is_sampled).flatten().copied().collect();
    let delivery =
        messenger.plan_delivery(own, (window.field, field.element, mover), asked, received)?;
    Ok(Route { places, delivery, holds: None, given })
}

fn survey(
    own: &mut Subdomain,
    window: &Window,
    cells: &CellBox,
    slots: &[Scalar],
) -> Result<Wanted> {
    let (plan, program) = (own.plan, &own.plan.program);
    let block = window.space.block(&program.grids, own.rank);
    let (readers, mut read) =
        (cells.intersect(&block), program.fields[window.field.0].space.whole(&program.grids));
    if readers.is_empty() {
        return Ok(Wanted::Nothing);
    }
    for (axis, bounds) in window.bounds.iter().enumerate() {
        let Some(Bounds { reductions, axes }) = *bounds else { continue };
        let [least, greatest] = reductions.map(|id| {
            let (reducer, launch) =
                (program.reductions[id.0].reducer, &plan.reductions[id.0].launch);
            let call = CellCall { launch, origin: &block.lo, slots, output: None };
            own.launch_reduction(&call, &flattened(&readers, axes).relative_to(&block.lo), id)
                .map(|it| reducer.result(it).as_i64())
        });
        let (least, greatest, extent) = (least?, greatest?, read.hi[axis]);
        let is_narrow = greatest.abs_diff(least) < extent as u64 && least.unsigned_abs() < 1 << 62;
        if is_narrow || window.addresses.is_none() {
            (read.lo[axis], read.hi[axis]) = (least, greatest + 1);
        }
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

impl Wanted {
    fn layout(&self, own: &Subdomain, window: &Window) -> WindowLayout {
        match *self {
            Self::Nothing => WindowLayout::default(),
            Self::Box(cells) => WindowLayout {
                len: cells.cells() * window.components.len() as i64,
                component_stride: cells.cells(),
                first: from_fn(|axis| {
                    match own.plan.program.grid_of(window.field).axes.get(axis) {
                        Some(along) if window.addresses.is_some() => {
                            cells.lo[axis].rem_euclid(along.extent)
                        }
                        _ => cells.lo[axis],
                    }
                }),
                strides: dense_strides(&extents(&cells), &window.order, 1),
                ..WindowLayout::default()
            },
            Self::List(view, cells) => {
                let (reads, axes) = (
                    own.plan.program.views[view.0].values() as i64,
                    window.space.axes().collect_vec(),
                );
                let strides = dense_strides(&extents(&cells), &axes, reads);
                let varying = Space { mask: window.sources.axes, ..window.space };
                let cell_strides: Point =
                    from_fn(|axis| if varying.has(axis) { strides[axis] } else { 0 });
                WindowLayout {
                    len: cells.cells() * reads,
                    read_stride: 1,
                    first_cell: cells.lo,
                    cell_strides,
                    ..WindowLayout::default()
                }
            }
        }
    }
}

/// In the window's order.
fn in_box(own: &Subdomain, window: &Window, cells: &CellBox) -> Vec<Stretch> {
    let (grid, storage) = (own.plan.program.grid_of(window.field), own.plan.storage(window.field));
    let first = |&component: &usize| Stretch {
        primary: 0,
        index: storage.start + component as i64 * storage.component_stride,
        len: 1,
    };
    let mut stretches = window.components.iter().map(first).collect_vec();
    for (depth, &axis) in window.order.iter().enumerate() {
        let (along, is_last) = (&grid.axes[axis], depth + 1 == window.order.len());
        let steps = (cells.lo[axis]..cells.hi[axis]).map(|cell| cell.rem_euclid(along.extent)).map(
            |cell| {
                let block = along.block_of(cell);
                Stretch {
                    primary: block * along.pitch,
                    index: storage.axes[axis].offset(cell - along.block_start(block)),
                    len: 1,
                }
            },
        );
        let steps =
            steps.coalesce(|a, b| if is_last { a.joined(b) } else { Err((a, b)) }).collect_vec();
        let all = stretches.iter().cartesian_product(&steps);
        stretches = all
            .map(|(a, b)| Stretch {
                primary: a.primary + b.primary,
                index: a.index + b.index,
                len: b.len,
            })
            .collect();
    }
    stretches
}

fn listed(
    own: &mut Subdomain,
    window: &Window,
    view: ViewId,
    cells: &CellBox,
    slots: &[Scalar],
) -> Result<Vec<Stretch>> {
    let mut addresses =
        vec![0_i64; cells.cells() as usize * own.plan.program.views[view.0].values()];
    Dense { own }.read_view(view, cells, slots, bytemuck::cast_slice_mut(&mut addresses))?;
    let size = own.plan.storage(window.field).len;
    let single = addresses.into_iter().map(|address| Stretch {
        primary: address / size,
        index: address % size,
        len: 1,
    });
    Ok(single.coalesce(Stretch::joined).collect())
}

impl Stretch {
    fn joined(self, next: Self) -> Result<Self, (Self, Self)> {
        let follows = (self.primary, self.index + self.len) == (next.primary, next.index);
        if follows { Ok(Self { len: self.len + next.len, ..self }) } else { Err((self, next)) }
    }
}
