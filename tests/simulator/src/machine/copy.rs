//! A warp's asynchronous copies from global to shared memory.

use super::access::{Sectors, Spaces, check_alignment, describe, other_space};
use super::warp::lanes;
use crate::fault::{Fault, Outcome, Status};
use crate::ptx::{AsyncCopy, Lanes, Place};

/// The bytes of one copy, which has 16 at most.
type Words = [u64; 2];

impl Spaces<'_> {
    /// A fault comes with the thread that caused it.
    pub fn copy(
        &mut self,
        copy: &AsyncCopy,
        registers: &[Lanes],
        active: u32,
        first_thread: u32,
    ) -> Result<(), (u32, Fault)> {
        let mut sectors = Sectors::default();
        for lane in lanes(active) {
            let thread = first_thread + lane as u32;
            let address = |place: &Place| registers[place.base][lane].wrapping_add(place.offset);
            let blame = |place: &Place, fault| {
                (thread, describe(fault, place.access, place.space, address(place), copy.size))
            };
            let (from, length) = (address(&copy.source), registers[copy.source_size][lane]);
            let words = self
                .fetch(copy, from, length, thread)
                .map_err(|fault| blame(&copy.source, fault))?;
            self.land(copy, address(&copy.destination), words, thread)
                .map_err(|fault| blame(&copy.destination, fault))?;
            if length > 0 {
                sectors.insert(from, length);
            }
        }
        self.statistics.loaded.sectors += sectors.count as u64;
        self.statistics.loaded.bytes += sectors.bytes();
        Ok(())
    }

    /// The `length` bytes at `address`, and then zeros.
    #[inline(always)]
    fn fetch(
        &mut self,
        copy: &AsyncCopy,
        address: u64,
        length: u64,
        thread: u32,
    ) -> Outcome<Words> {
        check_alignment(address, copy.size)?;
        let mut words = [0; 2];
        if length == 0 {
            return Ok(words);
        }
        if length > copy.size {
            return Err(Status::LaunchFailed
                .because(format!("a source size of {length} is more than the copy's")));
        }
        let allocation = self.global.find(address, length)?;
        if allocation.constant {
            return Err(other_space());
        }
        let step = 1 << length.trailing_zeros().min(3);
        for start in (0..length).step_by(step) {
            let by = (copy.source.access, &self.clock, thread);
            let value = allocation.access(address + start, step, by, |old| old)?;
            words[start as usize / 8] |= value << (start % 8 * 8);
        }
        Ok(words)
    }

    #[inline(always)]
    fn land(&mut self, copy: &AsyncCopy, address: u64, words: Words, thread: u32) -> Outcome {
        check_alignment(address, copy.size)?;
        let allocation = self.shared.find(address, copy.size)?;
        for (start, word) in (0..copy.size).step_by(8).zip(words) {
            let by = (copy.destination.access, &self.clock, thread);
            allocation.access(address + start, copy.size.min(8) as usize, by, |_| word)?;
        }
        Ok(())
    }
}
