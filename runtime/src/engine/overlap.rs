//! Lets a step's packing, unpacking and rim run on the urgent queue, beside its interior:
//!
//! ```text
//! main     ┬─ own ghosts ─┬─ interior ──────────────────────┬─
//! urgent   └─ pack ─ send ┴─ receive ─ unpack ─ rules ─ rim ┘
//! ```
//!
//! Invariant: neither queue writes a cell whose value the other uses meanwhile.

use stencilc_plan::{CellBox, DoubleBuffered, FieldId, Launch, Result};

use super::Engine;
use super::route::Route;
use crate::device::Queue;

/// The most cells of a row that a GPU's thread loads at once, from a multiple of this on.
const GROUP: i64 = 4;

impl Engine<'_> {
    /// The queue for the route and the rim of a step that begins with these launches.
    pub(super) fn queue_for(
        &mut self,
        route: &Route,
        launches: &[Launch],
        double_buffered: &[DoubleBuffered],
    ) -> Queue {
        let is_double_buffered = |field: &FieldId| {
            double_buffered.iter().any(|double_buffered| double_buffered.field == *field)
        };
        let written = launches.iter().take(1).flat_map(|launch| &launch.writes);
        let in_place = written.map(|(field, _)| field).filter(|field| !is_double_buffered(field));
        let reused = double_buffered.iter().filter(|double_buffered| double_buffered.reuses_oldest);
        let mut overwritten =
            in_place.chain(reused.filter_map(|double_buffered| double_buffered.rotated.last()));
        let can_overlap = route.has_messages()
            && self.launcher.device.queues().is_some()
            && !overwritten.any(|field| route.fields.contains(field));
        if can_overlap { Queue::Urgent } else { Queue::Main }
    }

    pub(super) fn select(&mut self, queue: Queue) {
        if let Some(queues) = self.launcher.device.queues() {
            queues.select(queue);
        }
    }

    pub(super) fn order(&mut self, first: Queue, then: Queue) -> Result<()> {
        self.launcher.device.queues().map_or(Ok(()), |queues| queues.order(first, then))
    }
}

/// Draws an interior back along the innermost `axis` until even the unused cells of its wide loads
/// are clear of the ghost cells that are being unpacked.
pub(super) fn in_whole_groups(
    mut interior: CellBox,
    axis: usize,
    extent: i64,
    launch: &Launch,
    route: &Route,
) -> CellBox {
    let floor = |cell: i64| cell.div_euclid(GROUP) * GROUP;
    if route.waits[0][axis] {
        interior.lo[axis] = interior.lo[axis].max(-floor(-launch.reach[0][axis]));
    }
    if route.waits[1][axis] {
        interior.hi[axis] = interior.hi[axis].min(floor(floor(extent) - launch.reach[1][axis]));
    }
    interior
}
