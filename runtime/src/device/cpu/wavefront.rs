//! Shares strips of tiles among threads. A tile follows the one before it in its strip, and the one beside it in the strip before.
//!
//! A thread keeps to its strip, whose cells it has in its caches. If the strip before holds it up, it takes another meanwhile.
//!
//! Invariant: no thread waits while it holds a strip, so the oldest one always moves on.

use std::sync::atomic::{AtomicI64, Ordering};
use std::sync::{Mutex, MutexGuard};

use super::pool::{OwnLine, spin_until};

/// `S` is what the work on a strip carries from tile to tile.
pub(super) struct Wavefront<S> {
    strips: Vec<OwnLine<Strip<S>>>,
    /// In each strip.
    tiles: i64,
}

struct Strip<S> {
    done: AtomicI64,
    /// Locked by the thread that has the strip.
    state: Mutex<Option<S>>,
}

impl<S> Wavefront<S> {
    pub fn new(strips: usize, tiles: i64) -> Self {
        let strip = |_| OwnLine(Strip { done: 0.into(), state: None.into() });
        Self { strips: (0..strips).map(strip).collect(), tiles }
    }

    /// Each thread calls this, and returns when all tiles are done.
    pub fn work(&self, begin: impl Fn(usize) -> S, tile: impl Fn(&mut S, i64)) {
        let (mut oldest, count) = (0, self.strips.len());
        while let Some(unfinished) = (oldest..count).find(|&it| self.done(it) < self.tiles) {
            oldest = unfinished;
            let mut reached = (oldest..count).take_while(|&it| it == 0 || self.done(it - 1) > 0);
            let Some((strip, mut state)) = reached.find_map(|it| Some((it, self.take(it)?))) else {
                let seen = self.done(oldest);
                spin_until(|| self.done(oldest) != seen);
                continue;
            };
            while self.is_ready(strip) {
                let number = self.done(strip);
                tile(state.get_or_insert_with(|| begin(strip)), number);
                state.take_if(|_| number + 1 == self.tiles);
                self.strips[strip].0.done.store(number + 1, Ordering::Release);
                // Strips that stay close share their common cells through the cache.
                if strip.checked_sub(1).is_some_and(|before| self.take(before).is_some()) {
                    break;
                }
            }
        }
    }

    /// If it can go on, and no thread has it.
    fn take(&self, strip: usize) -> Option<MutexGuard<'_, Option<S>>> {
        self.is_ready(strip).then(|| self.strips[strip].0.state.try_lock().ok())?
    }

    fn done(&self, strip: usize) -> i64 {
        self.strips[strip].0.done.load(Ordering::Acquire)
    }

    fn is_ready(&self, strip: usize) -> bool {
        self.done(strip) < strip.checked_sub(1).map_or(self.tiles, |before| self.done(before))
    }
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use itertools::iproduct;

    use super::*;

    #[test]
    fn each_tile_is_done_once_and_after_those_that_it_follows() {
        for (threads, strips, tiles) in iproduct!([1, 2, 5], [1, 2, 7], [1, 3, 40]) {
            let (wavefront, log) = (Wavefront::new(strips, tiles), Mutex::new(Vec::new()));
            let tile = |(strip, next): &mut (usize, i64), number| {
                assert_eq!(std::mem::replace(next, number + 1), number);
                std::thread::yield_now();
                log.lock().unwrap().push((*strip, number));
            };
            std::thread::scope(|scope| {
                (0..threads).for_each(|_| _ = scope.spawn(|| wavefront.work(|it| (it, 0), tile)))
            });
            let log = log.into_inner().unwrap();
            assert_eq!(log.len(), strips * tiles as usize);
            for (turn, &(strip, number)) in log.iter().enumerate().filter(|it| it.1.0 > 0) {
                assert!(log[..turn].contains(&(strip - 1, number)), "{log:?}");
            }
        }
    }

    /// The first strip's second tile lasts until the third strip has begun.
    #[test]
    fn a_thread_that_is_held_up_takes_another_strip() {
        let (wavefront, meeting, log) = (Wavefront::new(3, 2), Barrier::new(2), Mutex::new(vec![]));
        let tile = |strip: &mut usize, number| {
            log.lock().unwrap().push((*strip, number));
            if [(0, 1), (2, 0)].contains(&(*strip, number)) {
                meeting.wait();
            }
        };
        std::thread::scope(|scope| {
            (0..2).for_each(|_| _ = scope.spawn(|| wavefront.work(|strip| strip, tile)))
        });
        assert_eq!(log.into_inner().unwrap()[4..], [(1, 1), (2, 1)]);
    }
}
