//! Sliding windows on the CPU: which intermediate results a row should leave to the next.

use rustc_hash::FxHashSet;
use stencilc_plan::Type;

use crate::ir::{Instance, Offset, Op, add_offsets};
use crate::kernel::{Body, Source, Window};

/// A store and a load are worth it for a value of this many operations.
const DEAR: usize = 3;
/// The buffers must stay in the nearest cache.
const BUFFER_BYTES: i64 = 16 << 10;
const FEWEST_CELLS: i64 = 64;

/// A window, if it saves a fifth of the work on these rows.
pub fn window(body: &Body, rows: &[Offset], step: Offset) -> Option<Window> {
    let graph = &body.graph;
    let reads_cells = graph.uses(|op| matches!(op, Op::Input(Source::Cell { .. })));
    let used: FxHashSet<_> = body.instances(rows).into_iter().collect();
    let ahead = |(id, at): Instance| (id, add_offsets(at, step));
    let is_dear = |instance| {
        let parts = graph.instances_until(&[instance], |_| false);
        parts.iter().filter(|(id, _)| graph[*id].op.operands().next().is_some()).count() >= DEAR
    };
    let (mut carried, mut seen, mut pending) = (Vec::new(), FxHashSet::default(), body.roots(rows));
    while let Some(instance @ (id, at)) = pending.pop() {
        if !reads_cells[id.index()] || !seen.insert(instance) {
            continue;
        }
        if graph[id].ty != Type::Bool && used.contains(&ahead(instance)) && is_dear(instance) {
            carried.push(instance);
            pending.push(ahead(instance));
        } else {
            pending.extend(graph[id].op.operands().map(|operand| graph.resolve(operand, at)));
        }
    }
    let before = used.iter().filter(|(id, _)| reads_cells[id.index()]).count();
    let after = seen.len() + carried.len();
    let bytes = carried.iter().map(|(id, _)| graph[*id].ty.bytes() as i64).sum();
    let room = BUFFER_BYTES.checked_div(bytes)?;
    (after * 5 <= before * 4 && room >= FEWEST_CELLS).then(|| Window {
        step,
        carried,
        cells: 1 << room.ilog2(),
    })
}
