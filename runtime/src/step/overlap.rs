//! Lets a step's packing, unpacking and boundary regions run on the urgent queue, beside its interior:
//!
//! ```text
//! main     ┬─ own ghosts ─┬─ interior ───────────────────────────┬─
//! urgent   └─ pack ─ send ┴─ receive ─ unpack ─ rules ─ boundary ┘
//! ```
//!
//! Invariant: neither queue writes a cell whose value the other uses meanwhile.

use stencilc_plan::{CellBox, DoubleBuffered, FieldId, Launch};

use crate::device::{Device, Queue};
use crate::halo::ExchangePlan;

/// The most cells of a row that a GPU's thread loads at once, from a multiple of this on.
const GROUP: i64 = 4;

/// The queue for the exchange and the boundary regions of a step that begins with these launches.
pub fn queue_for(
    device: &mut dyn Device,
    exchange: &ExchangePlan,
    launches: &[Launch],
    double_buffered: &[DoubleBuffered],
) -> Queue {
    let is_buffered = |field: &FieldId| double_buffered.iter().any(|it| it.field == *field);
    let written = launches.iter().take(1).flat_map(|launch| &launch.writes);
    let in_place = written.map(|(field, _)| field).filter(|field| !is_buffered(field));
    let reused = double_buffered.iter().filter(|it| it.reuses_oldest);
    let mut overwritten = in_place.chain(reused.filter_map(|it| it.rotated.last()));
    let can_overlap = exchange.has_messages()
        && device.queues().is_some()
        && !overwritten.any(|field| exchange.fields.contains(field));
    if can_overlap { Queue::Urgent } else { Queue::Main }
}

/// Draws an interior back along the innermost `axis` until even the unused cells of its wide loads
/// are clear of the ghost cells that are being unpacked.
pub fn in_whole_groups(
    mut interior: CellBox,
    axis: usize,
    extent: i64,
    launch: &Launch,
    exchange: &ExchangePlan,
) -> CellBox {
    let floor = |cell: i64| cell.div_euclid(GROUP) * GROUP;
    if exchange.waits[0][axis] {
        interior.lo[axis] = interior.lo[axis].max(-floor(-launch.reach[0][axis]));
    }
    if exchange.waits[1][axis] {
        interior.hi[axis] = interior.hi[axis].min(floor(floor(extent) - launch.reach[1][axis]));
    }
    interior
}
