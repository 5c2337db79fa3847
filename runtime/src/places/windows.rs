//! Asks the owners of the cells that a launch reads on this rank for them, and fetches them.

use itertools::Itertools;
use stencilc_plan::{
    CellBox, Point, Ranks, Result, Scalar, Sources, Space, ViewId, WINDOW_SLACK, Window, WindowId,
    WindowPlan,
};

use super::survey::{Wanted, survey};
use crate::boxes::around;
use crate::comm::Parcels;
use crate::halo::{Consignment, Delivery, Messenger, Stretches};
use crate::launch::{Dense, Subdomain};
use crate::memory::{Stamp, WindowLayout};

/// By window.
pub struct Windows(Vec<Option<Route>>);

/// How a window gets its values.
struct Route {
    places: Stamp,
    delivery: Delivery,
    /// The version of the field that the window holds.
    holds: Option<u64>,
    wanted: Wanted,
    /// The indices and lengths of what this rank gives to all, if a step samples through the window.
    given: Vec<[i64; 2]>,
}

/// Consecutive elements of a field's storage on the block of a primary rank, and where they go.
#[derive(Clone, Copy)]
struct Stretch {
    primary: i64,
    index: i64,
    to: i64,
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
        let from = own.fields.current(window.field);
        own.windows[id.0].field = matches!(route.wanted, Wanted::Ghosts(_)).then_some(from);
        if std::mem::replace(&mut route.holds, version) == version {
            return Ok(());
        }
        let to = own.windows[id.0].address();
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
    let wanted = survey(own, id, cells, slots, earlier.as_ref().map(|it| it.wanted))?;
    let layout = wanted.layout(own, window);
    let has_moved = layout != own.windows[id.0].layout
        || matches!(wanted, Wanted::List(..))
        || earlier.as_ref().is_some_and(|it| it.wanted != wanted);
    if let Some(earlier) = earlier
        && own.world.all_gather(&[has_moved.into()])?.iter().all(|it| it == &[0])
    {
        return Ok(Route { places, ..earlier });
    }
    if matches!(wanted, Wanted::Box(_) | Wanted::List(..)) {
        // A corner that does not count is loaded all the same.
        let len = layout.last + 1 + layout.strides.iter().sum::<i64>() + WINDOW_SLACK;
        own.launcher.room(&mut own.windows[id.0].memory, len as usize * field.element.bytes())?;
    }
    let stretches = match wanted {
        Wanted::Nothing => Vec::new(),
        Wanted::Box(cells) => in_box(own, window, &cells, (&layout, &cells.lo)),
        Wanted::Ghosts(cells) => {
            let ghosts = around(&cells, &field.space.block(grids, own.rank), &window.order);
            ghosts.iter().flat_map(|it| in_box(own, window, it, (&layout, &cells.lo))).collect()
        }
        Wanted::List(view, cells) => listed(own, window, view, &cells, slots)?,
    };
    own.windows[id.0].layout = layout;
    let (mut requests, mut received) = (Parcels::new(), Stretches::new());
    let holders = (0..own.world.count())
        .map(|primary| field.space.holder(grids, primary, own.rank))
        .collect_vec();
    for Stretch { primary, index, to, len } in stretches.into_iter().coalesce(Stretch::joined) {
        let owner = holders[primary as usize];
        requests.entry(owner).or_default().extend([index, len]);
        received.entry(owner).or_default().push([to, len]);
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
    let delivery = messenger.plan_delivery(
        own,
        (window.field, field.element, mover),
        Consignment { stretches: asked, lies_in_field: !own.plan.storage(window.field).is_lent },
        Consignment { stretches: received, lies_in_field: matches!(wanted, Wanted::Ghosts(_)) },
    )?;
    Ok(Route { places, delivery, holds: None, wanted, given })
}

/// `corner` is the cell at the start of the layout.
fn in_box(
    own: &Subdomain,
    window: &Window,
    cells: &CellBox,
    (layout, corner): (&WindowLayout, &Point),
) -> Vec<Stretch> {
    let (grid, storage) = (own.plan.program.grid_of(window.field), own.plan.storage(window.field));
    let first = |(number, &component): (i64, &usize)| Stretch {
        primary: 0,
        index: storage.start + component as i64 * storage.component_stride,
        to: layout.start + number * layout.component_stride,
        len: 1,
    };
    let mut stretches = (0..).zip(&window.components).map(first).collect_vec();
    for (depth, &axis) in window.order.iter().enumerate() {
        let (along, is_last) = (&grid.axes[axis], depth + 1 == window.order.len());
        let steps = (cells.lo[axis]..cells.hi[axis]).map(|unwrapped| {
            let cell = unwrapped.rem_euclid(along.extent);
            let block = along.block_of(cell);
            Stretch {
                primary: block * along.pitch,
                index: storage.axes[axis].offset(cell - along.block_start(block)),
                to: (unwrapped - corner[axis]) * layout.strides[axis],
                len: 1,
            }
        });
        let steps =
            steps.coalesce(|a, b| if is_last { a.joined(b) } else { Err((a, b)) }).collect_vec();
        let all = stretches.iter().cartesian_product(&steps);
        stretches = all
            .map(|(a, b)| Stretch {
                primary: a.primary + b.primary,
                index: a.index + b.index,
                to: a.to + b.to,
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
    let single = (WINDOW_SLACK..).zip(addresses).map(|(to, address)| Stretch {
        primary: address / size,
        index: address % size,
        to,
        len: 1,
    });
    Ok(single.coalesce(Stretch::joined).collect())
}

impl Stretch {
    fn joined(self, next: Self) -> Result<Self, (Self, Self)> {
        let follows = (self.primary, self.index + self.len, self.to + self.len)
            == (next.primary, next.index, next.to);
        if follows { Ok(Self { len: self.len + next.len, ..self }) } else { Err((self, next)) }
    }
}
