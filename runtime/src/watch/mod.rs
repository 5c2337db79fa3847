//! Looks on at a run: how far it has come, and where its time goes.
//!
//! Invariant: watching sends no message and changes no choice, so one rank may do it alone. A stop is
//! a failure of that rank.

mod pace;
mod timeline;

pub use pace::{Iterations, Pace, Position};
pub use timeline::{Account, Activity, Slice, Timeline};

/// The executor and the instance of a run get the same one. By default nothing watches.
#[derive(Clone, Copy, Default)]
pub struct Watch<'a> {
    pub pace: Option<&'a Pace>,
    pub timeline: Option<&'a Timeline>,
}

impl Watch<'_> {
    /// The control program has called so many steps, which the machine may put off.
    #[inline]
    pub(crate) fn ask(self, steps: impl FnOnce() -> u64) {
        if let Some(pace) = self.pace {
            pace.ask(steps());
        }
        if let Some(timeline) = self.timeline {
            timeline.close_tiles();
        }
    }
}
