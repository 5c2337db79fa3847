//! Tells how far a run has come. The control program runs ahead of the device, by a queue of steps
//! or by a whole loop, so its iterations only give the scale on which the finished steps are placed.
//!
//! Invariant: a position counts only work that the device has finished.

use std::cell::RefCell;
use std::ops::{ControlFlow, RangeInclusive};
use std::time::{Duration, Instant};

use stencilc_plan::{Cause, Diagnostic, Result};

/// The device is waited for, and the clock read, about this often.
const LOOKS: RangeInclusive<Duration> = Duration::from_millis(40)..=Duration::from_millis(160);

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Position {
    /// Over all ranks.
    pub cell_updates: u64,
    /// Of the outermost loop that has completed an iteration.
    pub iterations: Option<Iterations>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Iterations {
    /// Tells one loop from the next.
    pub of_loop: usize,
    pub done: f64,
    /// `None` for a `while`.
    pub total: Option<u64>,
}

pub struct Pace(RefCell<State>);

struct State {
    /// In steps.
    asked: u64,
    done: u64,
    cell_updates: u64,
    /// In the order in which they ran. None lies in another.
    loops: Vec<Loop>,
    /// The steps between two looks, and the step of the next one.
    stride: u64,
    due: u64,
    looked: Instant,
    show: Box<dyn FnMut(Position) -> ControlFlow<()>>,
    is_stopped: bool,
    /// The latest, and the coarse time at which it was shown.
    shown: (Position, Duration),
}

struct Loop {
    instructions: RangeInclusive<usize>,
    /// The steps asked for before it, and by the end of its latest iteration.
    first: u64,
    last: u64,
    iterations: u64,
    left: Option<u64>,
}

impl Pace {
    /// `show` is called several times a second, as far as the steps are that short. It may stop the run.
    pub fn new(show: impl FnMut(Position) -> ControlFlow<()> + 'static) -> Self {
        Self(RefCell::new(State {
            asked: 0,
            done: 0,
            cell_updates: 0,
            loops: Vec::new(),
            stride: 1,
            due: 1,
            looked: Instant::now(),
            show: Box::new(show),
            is_stopped: false,
            shown: (Position::default(), coarse_time()),
        }))
    }

    /// For another execution.
    pub fn restart(&self) {
        let state = &mut *self.0.borrow_mut();
        (state.asked, state.done, state.cell_updates, state.stride, state.due) = (0, 0, 0, 1, 1);
        (state.looked, state.is_stopped, state.shown) =
            (Instant::now(), false, (Position::default(), coarse_time()));
        state.loops.clear();
    }

    /// Between two steps: fails if the run is to stop. A loop without steps gets its looks from this.
    #[inline]
    pub(crate) fn go_on(&self) -> Result<()> {
        let state = &mut *self.0.borrow_mut();
        if coarse_time() > state.shown.1 + 2 * *LOOKS.end() {
            state.tell(state.shown.0);
        }
        match state.is_stopped {
            true => {
                Err(Diagnostic::error("the call was interrupted").caused_by(Cause::Interrupted))
            }
            false => Ok(()),
        }
    }

    #[inline]
    pub(super) fn ask(&self, steps: u64) {
        self.0.borrow_mut().asked += steps;
    }

    /// The control program has ended an iteration of the loop that spans these instructions.
    #[inline]
    pub(crate) fn iterate(&self, instructions: RangeInclusive<usize>, left: Option<u64>) {
        let state = &mut *self.0.borrow_mut();
        match state.loops.last_mut() {
            Some(latest) if latest.instructions == instructions => {
                (latest.last, latest.iterations, latest.left) =
                    (state.asked, latest.iterations + 1, left);
            }
            Some(latest) if latest.instructions.contains(instructions.end()) => {}
            _ => state.open_loop(instructions, left),
        }
    }

    /// The device has been given this work. Says whether to wait for it and [`Self::look`].
    #[inline]
    pub(crate) fn advance(&self, steps: u64, cell_updates: u64) -> bool {
        let state = &mut *self.0.borrow_mut();
        state.done += steps;
        state.cell_updates = state.cell_updates.saturating_add(cell_updates);
        state.done >= state.due
    }

    /// The device is idle.
    pub(crate) fn look(&self) {
        let state = &mut *self.0.borrow_mut();
        let since = std::mem::replace(&mut state.looked, Instant::now()).elapsed();
        if since < *LOOKS.start() {
            state.stride = state.stride.saturating_mul(2);
        } else if since > *LOOKS.end() {
            state.stride = state.stride.div_ceil(2);
        }
        // The steps of another loop may be far longer.
        let begun = state.loops.iter().rposition(|it| it.first < state.done);
        if begun.is_some_and(|index| state.done <= state.loops[index].first + 2) {
            state.stride = 1;
        }
        let coming = state.loops.get(begun.map_or(0, |index| index + 1));
        let start = coming.map_or(u64::MAX, |it| it.first + 1);
        state.due = state.done.saturating_add(state.stride).min(start);
        let iterations = begun.map(|index| state.loops[index].iterations_at(state.done));
        state.tell(Position { cell_updates: state.cell_updates, iterations });
    }
}

/// A clock that is cheap enough for every iteration.
fn coarse_time() -> Duration {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the result goes to a live place.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC_COARSE, &mut time) };
    Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
}

impl State {
    fn tell(&mut self, position: Position) {
        self.is_stopped |= (self.show)(position).is_break();
        self.shown = (position, coarse_time());
    }

    /// It takes the place of the loops within it.
    fn open_loop(&mut self, instructions: RangeInclusive<usize>, left: Option<u64>) {
        let is_within = |inner: &Loop| instructions.contains(inner.instructions.end());
        self.loops.truncate(self.loops.iter().position(is_within).unwrap_or(self.loops.len()));
        let first = self.loops.last().map_or(0, |earlier| earlier.last);
        if first >= self.done.saturating_sub(2) {
            self.due = self.due.min(first + 1);
        } else {
            (self.stride, self.due) = (1, self.done + 1);
        }
        self.loops.push(Loop { instructions, first, last: self.asked, iterations: 1, left });
    }
}

impl Loop {
    fn iterations_at(&self, step: u64) -> Iterations {
        let share = (step - self.first) as f64 / (self.last - self.first).max(1) as f64;
        let begun = self.iterations + u64::from(self.left != Some(0));
        Iterations {
            of_loop: *self.instructions.end(),
            done: (share * self.iterations as f64).min(begun as f64),
            total: self.left.map(|left| self.iterations.saturating_add(left)),
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;
    use std::rc::Rc;

    use super::*;

    struct Watched(Pace, Rc<Cell<Option<Iterations>>>);

    impl Watched {
        fn new() -> Self {
            let shown = Rc::new(Cell::new(None));
            let kept = Rc::clone(&shown);
            Self(
                Pace::new(move |position| {
                    kept.set(position.iterations);
                    ControlFlow::Continue(())
                }),
                shown,
            )
        }

        /// Asks for all iterations of a loop of two steps.
        fn repeat(&self, instructions: RangeInclusive<usize>, iterations: u64) {
            for left in (0..iterations).rev() {
                self.0.ask(2);
                self.0.iterate(instructions.clone(), Some(left));
            }
        }

        fn finish(&self, steps: u64) -> (usize, f64, Option<u64>) {
            self.0.advance(steps, 0);
            self.0.look();
            self.1
                .get()
                .map(|iterations| (iterations.of_loop, iterations.done, iterations.total))
                .unwrap()
        }
    }

    #[test]
    fn iterations_that_are_put_off_count_when_they_are_done() {
        let run = Watched::new();
        run.repeat(1..=3, 100);
        run.repeat(5..=7, 10);
        assert_eq!(run.finish(50), (3, 25.0, Some(100)));
        assert_eq!(run.finish(160), (7, 5.0, Some(10)));
    }

    #[test]
    fn an_outer_loop_takes_over_after_its_first_iteration() {
        let run = Watched::new();
        run.repeat(2..=4, 10);
        assert_eq!(run.finish(10), (4, 5.0, Some(10)));
        run.0.iterate(1..=6, None);
        run.repeat(2..=4, 10);
        assert_eq!(run.finish(20), (6, 1.5, None));
    }
}
