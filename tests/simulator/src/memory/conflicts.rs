//! Finds accesses by two threads of one launch that nothing orders.
//!
//! Blocks run one after another, and barriers cut each into phases. Every thread of every phase has
//! a stamp, and stamps only grow, so comparing two tells whether a barrier lies between them.
//! Invariant: of the accesses of each kind to a byte, the one that conflicts with most is remembered.

use super::copies::{Copies, Groups, Mark};
use crate::fault::{Fault, Outcome, Status};

#[derive(Clone, Copy, PartialEq)]
pub enum Access {
    Load,
    /// `ld.global.nc`, whose cache does not see the launch's own stores.
    NonCoherentLoad,
    Store,
    AtomicLoad,
    AtomicStore,
    AtomicUpdate,
    /// The two ends of a `cp.async`.
    CopyFrom,
    CopyTo,
}

impl Access {
    pub fn reads(self) -> bool {
        !matches!(self, Access::Store | Access::AtomicStore | Access::CopyTo)
    }

    pub fn writes(self) -> bool {
        matches!(self, Access::Store | Access::AtomicStore | Access::AtomicUpdate | Access::CopyTo)
    }

    pub fn copies(self) -> bool {
        matches!(self, Access::CopyFrom | Access::CopyTo)
    }
}

pub(super) type Stamp = u32;
pub(super) const NOBODY: Stamp = 0;
/// Older than every block, so it conflicts with every write.
const NON_COHERENT: Stamp = 1;

pub struct Clock {
    launch: u64,
    threads: u32,
    pub(super) block_start: Stamp,
    phase_start: Stamp,
    /// For each thread of the block.
    pub groups: Vec<Groups>,
}

impl Clock {
    /// `launch` is positive, and differs from that of every other launch.
    pub fn new(launch: u64, threads: u32) -> Clock {
        let groups = vec![Groups::default(); threads as usize];
        Clock { launch, threads, block_start: NON_COHERENT, phase_start: NON_COHERENT, groups }
    }

    pub fn start_block(&mut self) -> Outcome {
        self.pass_barrier()?;
        self.block_start = self.phase_start;
        self.groups.fill(Groups::default());
        Ok(())
    }

    pub fn pass_barrier(&mut self) -> Outcome {
        self.groups.iter_mut().for_each(Groups::pass_barrier);
        self.phase_start += self.threads + 1;
        if self.phase_start > Stamp::MAX / 2 {
            return Err(Status::NotSupported
                .because("too many threads and barriers to simulate in one launch"));
        }
        Ok(())
    }

    fn several_threads(&self) -> Stamp {
        self.phase_start + self.threads
    }

    #[inline(always)]
    fn unordered(&self, earlier: Stamp, now: Stamp) -> bool {
        earlier != NOBODY
            && earlier != now
            && !(self.block_start..self.phase_start).contains(&earlier)
    }

    #[inline(always)]
    fn merge(&self, earlier: Stamp, now: Stamp) -> Stamp {
        if self.unordered(earlier, now) {
            if earlier < self.block_start { earlier } else { self.several_threads() }
        } else {
            now
        }
    }

    #[cold]
    fn conflict(&self, earlier: Stamp, deed: &str) -> Fault {
        let who = match earlier {
            NON_COHERENT => {
                return Status::LaunchFailed.because("the same launch reads it with ld.global.nc");
            }
            _ if earlier < self.block_start => "a thread of another block".to_owned(),
            _ if earlier == self.several_threads() => "another thread of this block".to_owned(),
            _ => format!("thread {}", earlier - self.phase_start),
        };
        Status::LaunchFailed
            .because(format!("conflicting accesses: {who} {deed} it with no synchronisation"))
    }
}

#[derive(Clone, Copy, Default)]
struct Visitors {
    reader: Stamp,
    writer: Stamp,
    atomic: Stamp,
}

/// Who touched a page in the current launch, in granules as wide as its narrowest access.
#[derive(Default)]
pub struct History {
    launch: u64,
    granule_shift: u32,
    granules: Vec<Visitors>,
    copies: Copies,
}

impl History {
    #[inline(always)]
    pub fn record(
        &mut self,
        offset: usize,
        size: usize,
        access: Access,
        clock: &Clock,
        thread: u32,
    ) -> Outcome {
        if self.launch != clock.launch || size >> self.granule_shift == 0 {
            self.prepare(clock.launch, size.trailing_zeros());
        }
        let granules = offset >> self.granule_shift..(offset + size) >> self.granule_shift;
        if access.copies() && self.copies.marks.is_empty() {
            self.copies.marks.resize(self.granules.len(), Mark::default());
            self.copies.receives = access.writes();
        }
        if !self.copies.marks.is_empty() {
            self.copies.record(granules.clone(), access, clock, thread)?;
        }
        let now = clock.phase_start + thread;
        let check = |earlier, deed| {
            if clock.unordered(earlier, now) { Err(clock.conflict(earlier, deed)) } else { Ok(()) }
        };
        for visitors in &mut self.granules[granules] {
            if access == Access::CopyFrom {
                if visitors.writer | visitors.atomic != NOBODY {
                    return Err(Status::LaunchFailed
                        .because("cp.async of memory that the same launch writes"));
                }
                continue;
            }
            if access == Access::NonCoherentLoad {
                if visitors.writer | visitors.atomic != NOBODY {
                    return Err(Status::LaunchFailed
                        .because("ld.global.nc of memory that the same launch writes"));
                }
                visitors.reader = NON_COHERENT;
                continue;
            }
            check(visitors.writer, "wrote")?;
            if access.writes() {
                check(visitors.reader, "read")?;
            }
            if matches!(access, Access::Load | Access::Store | Access::CopyTo) {
                check(visitors.atomic, "atomically accessed")?;
            }
            match access {
                Access::Load => visitors.reader = clock.merge(visitors.reader, now),
                Access::Store | Access::CopyTo => visitors.writer = now,
                _ => visitors.atomic = clock.merge(visitors.atomic, now),
            }
        }
        Ok(())
    }

    #[cold]
    fn prepare(&mut self, launch: u64, granule_shift: u32) {
        if self.launch == launch {
            let parts = 1 << (self.granule_shift - granule_shift);
            self.granules = divided(&self.granules, parts);
            self.copies.marks = divided(&self.copies.marks, parts);
        } else {
            self.copies.marks.clear();
            self.granules.clear();
            self.granules.resize(super::PAGE >> granule_shift, Visitors::default());
        }
        (self.launch, self.granule_shift) = (launch, granule_shift);
    }
}

fn divided<T: Copy>(granules: &[T], parts: usize) -> Vec<T> {
    granules.iter().flat_map(|&whole| std::iter::repeat_n(whole, parts)).collect()
}
