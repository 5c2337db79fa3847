//! What a rank keeps on its device.

mod arrays;
mod fields;
mod lifetimes;
mod stamp;
mod windows;

use std::sync::Arc;

use stencilc_plan::{Diagnostic, FieldId, Plan, Result};

pub use self::arrays::Arrays;
pub use self::fields::{Fields, shelf_bytes};
pub use self::lifetimes::{Turnover, turnovers};
pub use self::stamp::{Stamp, Versions};
pub use self::windows::{WindowLayout, WindowMemory};
use crate::device::{Device, Memory, amount};

/// What an instance takes over from one of an earlier plan for the same program.
#[derive(Default)]
pub struct Inheritance {
    /// The fields that are stored as they were.
    pub kept: Vec<(FieldId, Arc<Memory>)>,
    /// Those whose values wait in the host's memory, which is freed as they are written.
    pub refilled: Vec<FieldId>,
}

impl Inheritance {
    /// Of the plan's, those that take no further memory.
    pub(crate) fn saved_bytes(&self, plan: &Plan, device: &dyn Device) -> u128 {
        let is_saved = |field: &FieldId| {
            plan.storage(*field).is_lent
                || self.kept.iter().any(|it| it.0 == *field)
                || device.gpu_capability().is_none() && self.refilled.contains(field)
        };
        (0..plan.fields.len())
            .map(FieldId)
            .filter(is_saved)
            .map(|it| plan.storage(it).bytes() as u128)
            .sum()
    }
}

/// The bytes that each rank allocates.
pub struct Allocations {
    /// By field, with ghost layers and padding.
    pub fields: Vec<u128>,
    /// For the new values of fields that cannot change in place.
    pub back_buffers: u128,
    pub buffers: u128,
}

impl Allocations {
    pub fn of(plan: &Plan) -> Self {
        let bytes = |storage: usize| {
            plan.storages[storage].len as u128 * plan.storages[storage].element.bytes() as u128
        };
        let back_buffers =
            plan.back_buffers.iter().enumerate().map(|(storage, &n)| n as u128 * bytes(storage));
        let buffers = plan.program.buffers.iter();
        Self {
            fields: plan.fields.iter().map(|field| bytes(field.storage.0)).collect(),
            back_buffers: back_buffers.sum(),
            buffers: buffers.map(|b| b.element_count() as u128 * b.element.bytes() as u128).sum(),
        }
    }

    pub fn total(&self) -> u128 {
        self.fields.iter().sum::<u128>() + self.back_buffers + self.buffers
    }
}

/// Refuses at once what would otherwise end in swapping, or in a kill without a word.
pub fn check_memory(plan: &Plan, device: &dyn Device, saved: u128) -> Result<()> {
    let (program, allocations) = (&plan.program, Allocations::of(plan));
    let need = u64::try_from(allocations.total() - saved).unwrap_or(u64::MAX);
    if need <= device.available_bytes() {
        return Ok(());
    }
    let mut refusal = Diagnostic::error(format!(
        "not enough memory: the fields and buffers need {}{}, but {} is available ({})",
        amount(need),
        if program.ranks > 1 { " on each rank" } else { "" },
        amount(device.available_bytes()),
        device.describe(),
    ));
    let largest = program.fields.iter().zip(allocations.fields).rev().max_by_key(|&(_, n)| n);
    if let Some((field, bytes)) = largest {
        let bytes = amount(u64::try_from(bytes).unwrap_or(u64::MAX));
        refusal = refusal.label(field.span, format!("the largest field takes {bytes}"));
    }
    Err(refusal.help("use a smaller grid or narrower types, or ranks on more devices"))
}
