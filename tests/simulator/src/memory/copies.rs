//! Finds accesses that meet a `cp.async` which may still be under way.
//!
//! A copy moves its bytes when it is issued, and marks both ends with its thread and group. An access
//! to marked bytes is then judged by how far that thread has waited, so nothing is queued.

use super::conflicts::{Access, Clock, NOBODY, Stamp};
use crate::fault::{Outcome, Status};
use std::ops::Range;

/// Counts of one thread's groups of copies, which are numbered from zero.
#[derive(Clone, Copy, Default)]
pub struct Groups {
    /// This is also the number of the group that new copies join.
    committed: u32,
    complete: u32,
    /// Those that were complete at the last barrier.
    published: u32,
}

impl Groups {
    pub fn commit(&mut self) {
        self.committed += 1;
    }

    /// Completes all but the newest `pending` committed groups.
    pub fn wait(&mut self, pending: u32) {
        self.complete = self.complete.max(self.committed.saturating_sub(pending));
    }

    pub(super) fn pass_barrier(&mut self) {
        self.published = self.complete;
    }
}

const SEVERAL_THREADS: Stamp = Stamp::MAX;

/// The latest copy to or from a granule.
#[derive(Clone, Copy, Default)]
pub(super) struct Mark {
    /// The thread's stamp in the first phase of its block.
    copier: Stamp,
    group: u32,
}

/// The marks of a page: none until a copy touches it, then one for each granule.
#[derive(Default)]
pub(super) struct Copies {
    pub marks: Vec<Mark>,
    /// Shared memory only receives copies, and global memory only gives them.
    pub receives: bool,
}

impl Copies {
    #[inline(always)]
    pub fn record(
        &mut self,
        granules: Range<usize>,
        access: Access,
        clock: &Clock,
        thread: u32,
    ) -> Outcome {
        let (own, group) = (clock.block_start + thread, clock.groups[thread as usize].committed);
        for mark in &mut self.marks[granules] {
            match mark.copier {
                NOBODY => {}
                _ if self.receives => mark.check_destination(clock, thread)?,
                _ if access.writes() => mark.check_source(clock, thread)?,
                _ => {}
            }
            match access {
                Access::CopyFrom if mark.copier != NOBODY && mark.copier != own => {
                    mark.copier = SEVERAL_THREADS
                }
                Access::CopyFrom | Access::CopyTo => *mark = Mark { copier: own, group },
                _ => {}
            }
        }
        Ok(())
    }
}

impl Mark {
    /// Shared memory is new in each block, so the copier is of this one.
    #[inline(always)]
    fn check_destination(self, clock: &Clock, thread: u32) -> Outcome {
        let copier = self.copier - clock.block_start;
        let Groups { complete, published, .. } = clock.groups[copier as usize];
        if self.group < if copier == thread { complete } else { published } {
            return Ok(());
        }
        let lack = if self.group < complete {
            "no barrier has followed its wait"
        } else {
            "it has not waited for that copy"
        };
        Err(Status::LaunchFailed
            .because(format!("thread {copier} writes it with cp.async, and {lack}")))
    }

    fn check_source(self, clock: &Clock, thread: u32) -> Outcome {
        let cause = if self.copier != clock.block_start + thread {
            "another thread of the same launch reads it with cp.async"
        } else if self.group >= clock.groups[thread as usize].complete {
            "the thread reads it with cp.async, and has not waited for that copy"
        } else {
            return Ok(());
        };
        Err(Status::LaunchFailed.because(cause))
    }
}
