//! Notices that a sequence of launches repeats, and then sends it in batches: `a b a b a b ...`
//! becomes one batch `a b ... a b`, which is sent each time all its launches have been asked for.
//!
//! Invariant: the sink gets exactly the launches asked for, in order, at the latest by `flush`.

use stencilc_plan::Result;

/// A batch is made once the latest launches repeat: so many of them, and at least two periods.
const EVIDENCE: usize = 96;
/// It leaves room for a V-cycle whose buffers take several cycles to come round.
const LONGEST_PERIOD: usize = 1536;
/// A batch is the fewest whole periods with this many launches.
const BATCH: usize = 24;
const REMEMBERED: usize = 8;

pub(super) trait Sink {
    type Launch: PartialEq + Clone;
    type Batch;
    fn send(&self, launch: &Self::Launch) -> Result<()>;
    /// Sends nothing.
    fn make_batch(&self, launches: &[Self::Launch]) -> Result<Self::Batch>;
    fn send_batch(&self, batch: &Self::Batch) -> Result<()>;
    /// Fails if the sink has a fault that lasts, so that nothing more can be sent.
    fn check(&self) -> Result<()>;
}

pub(super) struct Repeats<S: Sink> {
    /// The one used last comes first.
    batches: Vec<(Vec<S::Launch>, S::Batch)>,
    /// How many launches of the first batch have been asked for and not sent.
    held: usize,
    /// The latest launches, if they were sent singly with nothing between them.
    history: Vec<S::Launch>,
    batches_made: usize,
    /// How many launches to leave out of the history. This grows with every batch, so that a loop
    /// whose scalars keep changing spends ever less on batches that it drops.
    rest: usize,
    /// Why a batch could not be made. After that none is tried.
    failure: Option<String>,
}

impl<S: Sink> Repeats<S> {
    pub fn new() -> Self {
        let (batches, history) = (Vec::new(), Vec::new());
        Self { batches, held: 0, history, batches_made: 0, rest: 0, failure: None }
    }

    pub fn failure(&self) -> Option<&str> {
        self.failure.as_deref()
    }

    pub fn push(&mut self, sink: &S, launch: S::Launch) -> Result<()> {
        if !self.hold(&launch) {
            self.release(sink)?;
            if !self.hold(&launch) {
                return self.send(sink, launch);
            }
        }
        let (launches, batch) = &self.batches[0];
        if self.held == launches.len() {
            self.held = 0;
            self.history.clear();
            sink.send_batch(batch)?;
        }
        Ok(())
    }

    /// Comes before any other work, since no batch can span that.
    pub fn flush(&mut self, sink: &S) -> Result<()> {
        self.history.clear();
        let held = std::mem::take(&mut self.held);
        let mut launches = self.batches.iter().take(1).flat_map(|(launches, _)| &launches[..held]);
        launches.try_for_each(|launch| sink.send(launch))
    }

    /// Whether a batch begins with the held launches and then this one.
    fn hold(&mut self, launch: &S::Launch) -> bool {
        let Some((current, _)) = self.batches.first() else { return false };
        if current[self.held] != *launch {
            let held = &current[..self.held];
            let fits =
                |other: &[_]| other.get(held.len()) == Some(launch) && other.starts_with(held);
            let Some(other) = self.batches.iter().position(|(other, _)| fits(other)) else {
                return false;
            };
            self.batches[..=other].rotate_right(1);
        }
        self.held += 1;
        true
    }

    /// Sends the held launches singly. They may be part of a longer period.
    fn release(&mut self, sink: &S) -> Result<()> {
        let held = std::mem::take(&mut self.held);
        let launches = self.batches.first().map(|(launches, _)| launches[..held].to_vec());
        launches.into_iter().flatten().try_for_each(|launch| self.send(sink, launch))
    }

    fn send(&mut self, sink: &S, launch: S::Launch) -> Result<()> {
        sink.send(&launch)?;
        if self.rest > 0 || self.failure.is_some() {
            self.rest = self.rest.saturating_sub(1);
            return Ok(());
        }
        self.history.push(launch);
        let (history, len) = (&self.history, self.history.len());
        if len % EVIDENCE != 0 {
            return Ok(());
        }
        let repeats = |&period: &usize| {
            let latest = &history[len - EVIDENCE.max(2 * period)..];
            latest[period..].iter().rev().eq(latest[..latest.len() - period].iter().rev())
        };
        let Some(period) = (1..=LONGEST_PERIOD.min(len / 2)).find(repeats) else {
            if len >= 4 * LONGEST_PERIOD {
                self.history.drain(..2 * LONGEST_PERIOD);
            }
            return Ok(());
        };
        let launches = history[len - BATCH.next_multiple_of(period)..].to_vec();
        match sink.make_batch(&launches) {
            Ok(batch) => {
                self.batches.truncate(REMEMBERED - 1);
                self.batches.insert(0, (launches, batch));
            }
            Err(error) => self.failure = Some(sink.check().map(|()| error.message)?),
        }
        self.rest = self.batches_made * EVIDENCE;
        self.batches_made += 1;
        self.history.clear();
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use stencilc_plan::Diagnostic;

    use super::*;

    #[derive(Default)]
    struct Log {
        launches: RefCell<Vec<usize>>,
        calls: Cell<usize>,
        batches: Cell<usize>,
        refuses_batches: bool,
        is_broken: bool,
    }

    impl Sink for Log {
        type Launch = usize;
        type Batch = Vec<usize>;

        fn send(&self, launch: &usize) -> Result<()> {
            self.send_batch(&vec![*launch])
        }

        fn make_batch(&self, launches: &[usize]) -> Result<Vec<usize>> {
            self.batches.update(|count| count + 1);
            if self.refuses_batches { Err(Diagnostic::error("no")) } else { Ok(launches.to_vec()) }
        }

        fn send_batch(&self, batch: &Vec<usize>) -> Result<()> {
            self.calls.update(|count| count + 1);
            self.launches.borrow_mut().extend(batch);
            Ok(())
        }

        fn check(&self) -> Result<()> {
            if self.is_broken { Err(Diagnostic::error("broken")) } else { Ok(()) }
        }
    }

    /// Flushes after each stretch, and checks that nothing is lost or reordered.
    fn run(stretches: &[Vec<usize>]) -> Log {
        let (log, mut repeats) = (Log::default(), Repeats::new());
        for stretch in stretches {
            stretch.iter().for_each(|&launch| repeats.push(&log, launch).unwrap());
            repeats.flush(&log).unwrap();
            assert_eq!(&log.launches.take(), stretch);
        }
        log
    }

    #[test]
    fn a_long_loop_of_any_short_period_takes_few_calls() {
        for period in 1..=EVIDENCE / 2 {
            let log = run(&[(0..10_000).map(|index| index % period).collect()]);
            assert_eq!(log.batches.get(), 1, "period {period}");
            assert!(log.calls.get() < 600, "period {period}: {} calls", log.calls.get());
        }
    }

    #[test]
    fn a_long_period_becomes_one_batch_whatever_came_before() {
        for period in [49, 200, LONGEST_PERIOD] {
            let before = (0..7000).map(|index| period + index);
            let log = run(&[before.chain((0..40 * period).map(|index| index % period)).collect()]);
            assert_eq!(log.batches.get(), 1, "period {period}");
            assert!(log.calls.get() < 7000 + 3 * period + 2 * EVIDENCE, "period {period}");
        }
    }

    #[test]
    fn after_a_refused_batch_launches_go_singly_unless_the_fault_lasts() {
        let (log, mut repeats) = (Log { refuses_batches: true, ..Log::default() }, Repeats::new());
        (0..1000).for_each(|_| repeats.push(&log, 7).unwrap());
        assert_eq!((log.calls.get(), log.batches.get(), repeats.failure()), (1000, 1, Some("no")));

        let (log, mut repeats) = (Log { is_broken: true, ..log }, Repeats::new());
        let error = (0..1000).try_for_each(|_| repeats.push(&log, 7)).unwrap_err();
        assert_eq!((&*error.message, repeats.failure()), ("broken", None));
    }

    #[test]
    fn a_batch_outlasts_interruptions_and_other_loops() {
        let stretch = |iteration: usize| {
            (iteration..iteration + 1001).map(|i| [0, 1 + iteration % 2, 3][i % 3]).collect()
        };
        let log = run(&(0..20).map(stretch).collect::<Vec<_>>());
        assert_eq!(log.batches.get(), 2);
        assert!(log.calls.get() < 1500, "{} calls", log.calls.get());
    }

    #[test]
    fn no_batch_is_made_of_what_changes_or_is_often_interrupted() {
        assert_eq!(run(&[(0..1000).collect()]).batches.get(), 0);
        assert_eq!(run(&vec![vec![7; 50]; 20]).batches.get(), 0);
    }

    #[test]
    fn a_scalar_that_changes_now_and_then_costs_few_batches() {
        let log = run(&[(0..100_000).map(|index| index / 200).collect()]);
        assert!(log.batches.get() < 50, "{} batches", log.batches.get());
    }

    #[test]
    fn loops_that_share_launches_and_break_off_anywhere_keep_their_order() {
        let iterations =
            |seed: usize| (0..seed * 37 % 400).map(move |index| index % (1 + seed % 5));
        let stretch = |first: usize| (first..first + 30).flat_map(iterations).collect();
        assert!(run(&(0..40).map(stretch).collect::<Vec<_>>()).batches.get() > 3);
    }
}
