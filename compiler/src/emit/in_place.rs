//! The order of the stores of a step that streams in place. A result that is stored early frees its register.

use itertools::Itertools;

use super::cells::Frame;
use crate::ir::{Instance, Offset, Op};
use crate::kernel::{Effect, Source};

/// The reads that must come first, a field, a component, and its value.
type Store = (Vec<Instance>, usize, usize, Instance);

/// Components that trade places come side by side. `None` unless all effects are stores to such fields.
pub fn stores_in_place(frame: &Frame, rows: &[Offset]) -> Option<Vec<Store>> {
    let body = frame.body;
    // Within an allocation. That two may share a storage only adds reads.
    let place = |field: usize, component: usize, at: Offset| {
        let storage = frame.field(field).0;
        let moved = body.odd_phase.iter().find(|it| it.0 == field).map_or(0, |it| it.1[component]);
        let shift: i64 =
            storage.axes.iter().zip(at).map(|(map, by)| map.step() * i64::from(by)).sum();
        (body.storage_of(field), component as i64 * storage.component_stride + moved + shift)
    };
    let reads = body.instances(rows).into_iter().filter_map(|(id, at)| match body.graph[id].op {
        Op::Input(Source::Cell { field, component }) => {
            Some((place(field, component, at), ((id, at), component)))
        }
        _ => None,
    });
    let (reads, mut stores) = (reads.into_group_map(), Vec::new());
    for (row, &at) in rows.iter().enumerate() {
        for &effect in &body.effects {
            let Effect::Store { field, component, value } = effect else { return None };
            let overwritten = reads.get(&place(field, component, at))?;
            let first = overwritten.iter().map(|it| it.1).fold(component, usize::min);
            let read = overwritten.iter().map(|it| it.0).collect();
            stores.push(((row, first), (read, field, component, (value, at))));
        }
    }
    Some(stores.into_iter().sorted_by_key(|it| it.0).map(|it| it.1).collect())
}
