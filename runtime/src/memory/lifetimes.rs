//! Lets the fields that a run is done with make room for those that it has yet to use.

use std::collections::BTreeMap;

use stencilc_plan::{FieldId, Plan};

use super::Fields;
use crate::device::Span;

/// In bytes: smaller fields are not worth the end of a time block.
const LARGE_FIELD: usize = 1 << 22;

/// What happens before one of the run block's outermost statements.
#[derive(Default)]
pub struct Turnover {
    /// No statement uses these from here on.
    pub ended: Vec<FieldId>,
    /// No statement has used this memory yet, so the system has not provided it.
    pub begun: Vec<Span>,
}

/// By statement. It takes the spans that can wait out of `unused`.
pub fn turnovers(
    plan: &Plan,
    fields: &Fields,
    unused: &mut Vec<Span>,
) -> BTreeMap<usize, Turnover> {
    let (mut lives, mut turnovers) = (BTreeMap::new(), BTreeMap::<_, Turnover>::new());
    let statements =
        plan.program.run_block().into_iter().flat_map(|it| &plan.program.procs[it.0].body);
    for (number, statement) in statements.enumerate() {
        plan.each_use(std::slice::from_ref(statement), &mut |field, _| {
            // Any message may show a manual field's `storage`.
            let is_manual = plan.program.fields[field.0].manual_halo.is_some();
            if plan.storage(field).bytes() >= LARGE_FIELD && !is_manual {
                lives.entry(field).or_insert([number; 2])[1] = number;
            }
        });
    }
    let last_birth = lives.values().map(|life| life[0]).max().unwrap_or(0);
    for (&field, &[_, last]) in lives.iter().filter(|it| it.1[1] < last_birth) {
        turnovers.entry(last + 1).or_default().ended.push(field);
    }
    for (&field, &[first, _]) in &lives {
        let memory = fields.memory(field);
        let is_own =
            |span: &mut Span| span.address.wrapping_sub(memory.address) < memory.bytes as u64;
        if let Some((_, turnover)) = turnovers.range_mut(..=first).next_back() {
            turnover.begun.extend(unused.extract_if(.., is_own));
        }
    }
    turnovers
}
