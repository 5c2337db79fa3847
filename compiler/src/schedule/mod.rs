//! Chooses the loops around a body, from its reads and the target's registers and caches.

mod along;
mod card;

mod fission;
mod gpu;
mod host;
mod multipliers;
mod scratch;
mod shortlist;
pub mod skew;
mod staged;
mod stages;
mod stream;
mod subnormals;
mod window;

pub use gpu::carried;
pub use shortlist::PricedSchedule;
use stencilc_plan::{Point, Storage};

use crate::ir::{Instance, Offset, Op};
use crate::kernel::{Body, Effect, Source};
use crate::target::Target;

/// Larger bodies are not repeated for lanes or rows: compiling would cost more than it gains.
const LARGE_BODY: usize = 1500;

pub struct Scheduler<'a> {
    pub body: &'a Body,
    pub storages: &'a [Storage],
    /// At most how many cells a launch has along each axis.
    pub extents: Point,
    /// Whether the kernel runs in a loop.
    pub repeated: bool,
    pub target: Target,
}

impl Scheduler<'_> {
    fn fields(&self) -> impl Iterator<Item = &Storage> {
        self.body.storages().map(|id| &self.storages[id.0])
    }

    /// Then nothing may be computed for cells outside the box.
    fn has_lent_field(&self) -> bool {
        self.fields().any(|field| field.is_lent)
    }

    /// The address map of a parameter that is a field.
    fn storage(&self, field: usize) -> &Storage {
        &self.storages[self.body.storage_of(field).0]
    }

    /// The field whose memory order the loops follow: a target, or else one with the most axes.
    fn lead(&self) -> Option<&Storage> {
        let target = self.body.effects.iter().find_map(|effect| match *effect {
            Effect::Store { field, .. } => Some(self.storage(field)),
            _ => None,
        });
        target
            .or(self.fields().find(|field| field.axis_order().len() == self.body.domain.axes.len()))
    }

    /// Memory order, except that the innermost axis is one with cells to compute side by side.
    fn order(&self) -> Vec<usize> {
        let domain = &self.body.domain;
        let mut order = self.lead().map_or(domain.axes.clone(), Storage::axis_order);
        // A single cell, such as a point source, is a row of one.
        order.extend(order.is_empty().then_some(0));
        let wide =
            |&axis: &usize| domain.extents[axis] > 1 && domain.sweep.is_none_or(|s| s.axis != axis);
        if let Some(position) = order.iter().rposition(wide) {
            order[position..].rotate_left(1);
        }
        order
    }

    fn lanes(&self, order: &[usize], most: i64) -> u32 {
        let parallel =
            |&&axis: &&usize| self.body.domain.sweep.is_none_or(|sweep| sweep.axis != axis);
        let cells = order.last().filter(parallel).map_or(1, |&axis| self.extents[axis]);
        (cells.min(most) as u32).next_power_of_two()
    }

    fn element_bytes(&self) -> i64 {
        self.fields().map(|field| field.element.bytes() as i64).max().unwrap_or(8)
    }

    fn loads<'a>(&'a self, instances: &'a [Instance]) -> impl Iterator<Item = (Source, Offset)> {
        instances.iter().filter_map(|&(id, at)| match self.body.graph[id].op {
            Op::Input(source @ Source::Cell { .. }) => Some((source, at)),
            _ => None,
        })
    }
}
