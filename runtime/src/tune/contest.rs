//! Decides from times which of a decision's candidates is best: each in turn challenges the leader.
//!
//! Invariant: a challenger takes the lead only after two trials that both beat every trial of the
//! leader, one of which ran between them. So one disturbed trial never displaces the leader.

use serde::{Deserialize, Serialize};

/// A challenger must take less than this share of the leader's time.
const MARGIN: f64 = 0.97;
/// One that takes more than this share gets no second trial.
const HOPELESS: f64 = 1.25;
const MOST_TRIALS: usize = 3;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Contest {
    candidates: Vec<Contestant>,
    leader: usize,
    /// All candidates before this one have had their iteration.
    challenger: usize,
    /// Whether the leader has run since the challenger last did.
    has_replied: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
struct Contestant {
    name: String,
    /// Those of its fastest trials, in rising order.
    seconds_per_iteration: Vec<f64>,
}

impl Contest {
    pub fn new(names: &[String]) -> Self {
        let untried =
            |name: &String| Contestant { name: name.clone(), seconds_per_iteration: vec![] };
        let candidates = names.iter().map(untried).collect();
        Self { candidates, leader: 0, challenger: 1, has_replied: false }
    }

    /// Whether a contest from the cache is a sound one among just these candidates.
    pub fn is_among(&self, names: &[String]) -> bool {
        let mut times = self.candidates.iter().map(|candidate| &candidate.seconds_per_iteration);
        self.candidates.iter().map(|candidate| &candidate.name).eq(names)
            && self.leader < self.challenger
            && self.challenger <= names.len()
            && times.all(|times| times.is_sorted() && times.iter().all(|&time| time > 0.0))
    }

    pub fn leader(&self) -> usize {
        self.leader
    }

    /// The candidate whose time is needed next, until the contest is over.
    pub fn next(&self) -> Option<usize> {
        let challenger = self.candidates.get(self.challenger)?;
        let must_reply = !self.has_replied
            && (challenger.seconds_per_iteration.first())
                .is_some_and(|&best| self.is_beaten_by(best));
        Some(if must_reply { self.leader } else { self.challenger })
    }

    /// Seconds per iteration; infinite if it has not run.
    pub fn best(&self, candidate: usize) -> f64 {
        self.candidates[candidate].seconds_per_iteration.first().copied().unwrap_or(f64::INFINITY)
    }

    /// Takes a time of the leader or the challenger, and gives a verdict if one is due.
    pub fn enter(&mut self, candidate: usize, seconds_per_iteration: f64) {
        let times = &mut self.candidates[candidate].seconds_per_iteration;
        times.push(seconds_per_iteration);
        times.sort_by(f64::total_cmp);
        times.truncate(MOST_TRIALS);
        self.has_replied = candidate == self.leader;

        let times = &self.candidates[self.challenger].seconds_per_iteration;
        let wins = times.iter().filter(|&&time| self.is_beaten_by(time)).count();
        let is_hopeless =
            times.first().is_some_and(|&best| best > HOPELESS * self.best(self.leader));
        let trials_left = MOST_TRIALS.saturating_sub(times.len());
        if wins >= 2 {
            self.leader = self.challenger;
            self.challenger += 1;
        } else if is_hopeless || wins + trials_left < 2 {
            self.challenger += 1;
        }
    }

    /// Of the candidates that are `usable`; the model's first if none of them has run.
    pub fn fastest(&self, usable: &[bool]) -> Option<usize> {
        let usable = (0..usable.len()).filter(|&candidate| usable[candidate]);
        usable.min_by(|&a, &b| self.best(a).total_cmp(&self.best(b)))
    }

    /// Takes out the leader or the challenger, which is no longer `usable`.
    pub fn withdraw(&mut self, candidate: usize, usable: &[bool]) {
        self.candidates[candidate].seconds_per_iteration.clear();
        self.has_replied = false;
        if candidate == self.challenger {
            self.challenger += 1;
        } else if candidate == self.leader {
            self.leader = self.fastest(usable).unwrap_or(self.leader);
            self.challenger = self.challenger.max(self.leader + 1);
        }
    }

    fn is_beaten_by(&self, seconds_per_iteration: f64) -> bool {
        seconds_per_iteration < MARGIN * self.best(self.leader)
    }
}
