//! Decides where a gradient takes snapshots, and which stretches it puts on the tape.
//!
//! The first time through, the call's length is unknown. So the tape runs until the memory is full, and then a snapshot
//! takes the place of its oldest stretches. What the way back then lacks is split by Griewank's binomial rule.

use std::cmp::Reverse;

/// In bytes.
#[derive(Clone, Copy)]
pub struct Sizes {
    pub budget: u64,
    pub snapshot: u64,
    /// The most that one stretch puts on the tape.
    pub stretch: u64,
}

impl Sizes {
    /// For the first and the last state, and one stretch.
    pub fn least_budget(&self) -> u64 {
        2 * self.snapshot + self.stretch
    }
}

pub struct Snapshots {
    sizes: Sizes,
    /// The marks at which they were taken. The call begins at 0.
    pub marks: Vec<u64>,
    /// The bytes that the first time through has taped: in all, and up to the last snapshot.
    taped: [u64; 2],
    stretches: u64,
    /// The fewest marks from one of its snapshots to the next.
    spacing: u64,
}

/// How to go from the last snapshot toward a mark.
pub enum Advance {
    /// Without a tape, up to this mark, where the next snapshot is due.
    ToSnapshot(u64),
    /// All the way, with a tape from this mark on.
    TapingFrom(u64),
}

impl Snapshots {
    pub fn new(sizes: Sizes) -> Self {
        Self { sizes, marks: vec![0], taped: [0; 2], stretches: 0, spacing: 0 }
    }

    /// The bytes that are left for the tape, when another stretch is to begin. The last state counts already.
    pub fn room(&self) -> u64 {
        self.free().saturating_sub(self.sizes.stretch)
    }

    fn free(&self) -> u64 {
        self.sizes.budget.saturating_sub((self.marks.len() as u64 + 1) * self.sizes.snapshot)
    }

    /// The first time through, after a stretch of so many bytes. If a snapshot is due, its mark is the last; others may have gone.
    pub fn pass(&mut self, bytes: u64) -> bool {
        (self.taped[0], self.stretches) = (self.taped[0] + bytes, self.stretches + 1);
        let (mark, last) = (self.stretches, self.marks[self.marks.len() - 1]);
        if self.taped[0] - self.taped[1] <= self.room() || mark - last < self.spacing {
            return false;
        }
        let has_room = |this: &Self| this.room() >= this.sizes.snapshot + this.sizes.budget / 4;
        if !has_room(self) && self.marks.len() > 2 {
            self.marks = self.marks.iter().copied().step_by(2).collect();
            self.spacing = mark / self.marks.len() as u64;
        }
        let is_due = has_room(self);
        if is_due {
            self.marks.push(mark);
            self.taped[1] = self.taped[0];
        }
        is_due
    }

    /// From the last snapshot, to get the stretches before `end` on the tape.
    pub fn advance(&self, end: u64) -> Advance {
        let (start, room) = (self.marks[self.marks.len() - 1], self.room());
        let mean = self.taped[0].div_ceil(self.stretches.max(1)).max(1);
        // With so many further snapshots, the tape holds a block of so many stretches.
        let block = |snapshots: u64| 1 + (room - snapshots * self.sizes.snapshot) / mean;
        // Of two blocks the first runs again anyway, and a snapshot would only make it longer.
        let most = match end - start {
            length if length <= 2 * block(0) => 0,
            length => (room / self.sizes.snapshot.max(1)).min(length - 1),
        };
        let counts = std::iter::successors(Some(0), |&count| Some(count + 1 + count / 8))
            .take_while(|&count| count <= most);
        let splits =
            counts.map(|count| (count, split((end - start).div_ceil(block(count)), count + 1)));
        match splits.min_by_key(|&(count, (steps, _))| {
            (steps * u128::from(block(count)), Reverse(block(count)))
        }) {
            Some((count @ 1.., (1.., after))) => Advance::ToSnapshot(end - after * block(count)),
            // Stretches differ, and the tape drops what it cannot hold.
            _ => Advance::TapingFrom(end.saturating_sub(block(0) + block(0) / 8)),
        }
    }

    /// How often a stretch runs on average, and the most snapshots at one time, if all have the same bytes.
    pub fn rehearse(sizes: Sizes, stretches: u64, bytes: u64) -> (f64, usize) {
        let (mut plan, mut most, mut runs) = (Self::new(sizes), 1, stretches as f64);
        for _ in 1..stretches {
            plan.pass(bytes);
            most = most.max(plan.marks.len());
        }
        let held = |plan: &Self| 1 + plan.room() / bytes.max(1);
        let mut end = stretches.saturating_sub(held(&plan));
        while end > 0 {
            plan.marks.retain(|&mark| mark < end);
            let start = plan.marks[plan.marks.len() - 1];
            while let Advance::ToSnapshot(mark) = plan.advance(end) {
                plan.marks.push(mark);
            }
            (runs, most) = (runs + (end - start) as f64, most.max(plan.marks.len()));
            end = end.saturating_sub(held(&plan)).max(plan.marks[plan.marks.len() - 1]);
        }
        (runs / stretches as f64, most)
    }
}

/// For so many blocks, and snapshots with the one at the start: how many blocks run without a tape in all, and how
/// many lie after the next snapshot.
fn split(blocks: u64, snapshots: u64) -> (u128, u64) {
    let (blocks, snapshots) = (u128::from(blocks), u128::from(snapshots));
    if snapshots == 1 || blocks == 1 {
        return (blocks * (blocks - 1) / 2, 1);
    }
    // The most blocks that these snapshots serve if none runs more often than `repeats`, and with one repeat less.
    let (mut repeats, mut served, mut before) = (0, 1, 0);
    while served < blocks {
        repeats += 1;
        (served, before) = (served * (snapshots + repeats) / repeats, served);
    }
    let with_one_fewer = before * snapshots / (snapshots + repeats - 1);
    let after = (blocks - before).max(with_one_fewer).min(blocks - 1);
    (repeats * blocks - served * repeats / (snapshots + 1), after as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The fewest steps, by trying every split.
    fn least(blocks: u64, snapshots: u64) -> u128 {
        match (blocks, snapshots) {
            (1, _) => 0,
            (_, 1) => (1..blocks).map(u128::from).sum(),
            _ => (1..blocks)
                .map(|first| {
                    u128::from(first)
                        + least(blocks - first, snapshots - 1)
                        + least(first, snapshots)
                })
                .min()
                .unwrap(),
        }
    }

    #[test]
    fn the_split_is_the_best() {
        for (blocks, snapshots) in itertools::iproduct!(2..13, 2..5) {
            let (steps, after) = split(blocks, snapshots);
            let taken = u128::from(blocks - after)
                + least(after, snapshots - 1)
                + least(blocks - after, snapshots);
            assert_eq!([steps, taken], [least(blocks, snapshots); 2], "{blocks} {snapshots}");
        }
    }

    #[test]
    fn a_part_just_too_long_for_the_tape_takes_no_snapshot() {
        let mut plan = Snapshots::new(Sizes { budget: 74, snapshot: 2, stretch: 1 });
        plan.pass(1);
        assert!(matches!(plan.advance(73), Advance::TapingFrom(0)));
    }

    #[test]
    fn repeats_grow_slowly_with_the_length() {
        let repeats = |stretches| {
            Snapshots::rehearse(Sizes { budget: 100, snapshot: 2, stretch: 1 }, stretches, 1).0
        };
        assert_eq!(repeats(90), 1.0);
        assert!(repeats(1000) < 2.0 && repeats(100_000) < 5.0);
    }
}
