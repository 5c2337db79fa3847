//! Picks among candidate schedules by timing a run's own steps. It knows them only by name.
//!
//! Invariant: a choice depends only on rank 0's cache, on the calls made so far and on times that
//! the ranks have agreed on, so all ranks choose alike.

mod cache;
mod contest;
mod names;
#[cfg(test)]
mod tests;

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Ranks, Result};

pub use cache::Cache;
use cache::Records;
use contest::Contest;
pub use names::stand_in;
use names::{belongs, first_member};

/// The candidate that every decision has.
pub const PLAIN: &str = stencilc_plan::Candidate::PLAIN;

/// The share of a decision's time that may be lost to trials.
const TRIAL_SHARE: f64 = 0.1;
/// A decision that takes fewer seconds than this in a whole run is not worth a trial.
const BRIEF: f64 = 0.02;

pub enum Policy {
    /// The first candidate at every decision.
    Model,
    /// At every decision the first candidate of this name or family, and else the plain one.
    Forced(String),
    Measure(Cache),
}

pub struct Tuner {
    policy: Policy,
    records: Records,
    decisions: Vec<Decision>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct DecisionId(usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Choice {
    /// A position among the decision's names.
    pub candidate: usize,
    /// Whether the tuner asks for this trial to be timed and reported.
    pub timed: bool,
}

/// What a trial took on one rank.
#[derive(Clone, Copy, Debug)]
pub struct Trial {
    pub seconds: f64,
    /// The iterations of the loop that it made.
    pub iterations: u64,
    /// The seconds spent beforehand on getting its kernels.
    pub preparation: f64,
}

struct Decision {
    key: String,
    names: Vec<String>,
    /// By candidate, whether it has not been withdrawn.
    usable: Vec<bool>,
    /// The best candidate so far.
    leader: usize,
    /// Until the choice is settled.
    trials: Option<Trials>,
    is_used: bool,
}

struct Trials {
    contest: Contest,
    /// The candidate to time next.
    next: usize,
    /// The seconds that may be lost to trials now; none begins while this is negative.
    credit: f64,
    /// The seconds of the leader's last trial in this run.
    pace: Option<f64>,
    /// The last challenger of this run. It needs no credit to go on, as its kernels are paid for.
    loaded: Option<usize>,
}

impl Tuner {
    /// Collective.
    pub fn new(policy: Policy, ranks: &dyn Ranks) -> Result<Self> {
        let records = match &policy {
            Policy::Measure(cache) => cache.share(ranks)?,
            Policy::Model | Policy::Forced(_) => Records::new(),
        };
        Ok(Self { policy, records, decisions: Vec::new() })
    }

    /// A place in the program that has a choice. `key` tells it from the program's other decisions.
    /// `names` are distinct, come best first by the model, and include [`PLAIN`] if the forced
    /// schedule may be missing.
    pub fn decision(&mut self, key: &str, names: &[String]) -> DecisionId {
        let (leader, trials) = match &self.policy {
            Policy::Model | Policy::Forced(_) => (self.forced_among(names).unwrap_or(0), None),
            Policy::Measure(_) => {
                let known = self.records.get(key).filter(|contest| contest.is_among(names));
                let credit = if known.is_some() { 0.0 } else { -TRIAL_SHARE * BRIEF };
                let contest = known.cloned().unwrap_or_else(|| Contest::new(names));
                let (leader, next) = (contest.leader(), contest.next());
                (
                    leader,
                    next.map(|next| Trials { contest, next, credit, pace: None, loaded: None }),
                )
            }
        };
        let (key, names, usable) = (key.to_owned(), names.to_vec(), vec![true; names.len()]);
        self.decisions.push(Decision { key, names, usable, leader, trials, is_used: false });
        DecisionId(self.decisions.len() - 1)
    }

    pub fn is_forced(&self) -> bool {
        matches!(self.policy, Policy::Forced(_))
    }

    /// The position of the schedule that is forced, or of the plain one if they lack it.
    pub fn forced_among(&self, names: &[String]) -> Option<usize> {
        let Policy::Forced(family) = &self.policy else { return None };
        first_member(names, family).or_else(|| names.iter().position(|name| name == PLAIN))
    }

    /// Fails if a schedule is forced that none of the decisions has.
    pub fn check_forced(&self) -> Result<()> {
        let Policy::Forced(family) = &self.policy else { return Ok(()) };
        let names = self.decisions.iter().flat_map(|decision| &decision.names).map(String::as_str);
        let mut names = names.chain([PLAIN]).unique();
        if names.clone().any(|name| belongs(name, family)) {
            return Ok(());
        }
        Err(Diagnostic::error(format!("this program has no schedule `{family}` on this device"))
            .help(format!("it has {}", names.join(", "))))
    }

    /// The candidate for the next trial. All ranks call this together.
    pub fn choose(&mut self, decision: DecisionId) -> Choice {
        let decision = &mut self.decisions[decision.0];
        decision.is_used = true;
        let Some(trials) = &mut decision.trials else {
            return Choice { candidate: decision.leader, timed: false };
        };
        match (trials.due(decision.leader), trials.pace) {
            (Some(candidate), _) => Choice { candidate, timed: true },
            (None, pace) => {
                trials.credit += TRIAL_SHARE * pace.unwrap_or(0.0);
                Choice { candidate: decision.leader, timed: false }
            }
        }
    }

    /// Collective. Takes the time of the trial that `choose` last asked for. A trial that is not
    /// typical, such as a short one at the end of a loop, may go unreported if it does on all ranks.
    pub fn report(&mut self, decision: DecisionId, trial: Trial, ranks: &dyn Ranks) -> Result<()> {
        let trial = trial.slowest(ranks)?;
        let decision = &mut self.decisions[decision.0];
        let Some(trials) = decision.trials.as_mut().filter(|_| trial.iterations > 0) else {
            return Ok(());
        };
        let Some(candidate) = trials.due(decision.leader) else { return Ok(()) };
        let is_worth_keeping =
            candidate != decision.leader || self.records.contains_key(&decision.key);

        trials.credit += TRIAL_SHARE * trial.seconds;
        if candidate != decision.leader {
            trials.loaded = Some(candidate);
            let usual = trials.contest.best(decision.leader) * trial.iterations as f64;
            trials.credit -= trial.preparation + (trial.seconds - usual).max(0.0);
        }
        trials.contest.enter(candidate, trial.seconds / trial.iterations as f64);
        decision.leader = trials.contest.leader();
        if candidate == decision.leader {
            trials.pace = Some(trial.seconds);
        }

        if let Policy::Measure(cache) = &self.policy
            && (is_worth_keeping || trials.credit >= 0.0)
        {
            self.records.insert(decision.key.clone(), trials.contest.clone());
            if ranks.rank() == 0 {
                cache.store(&self.records);
            }
        }
        match trials.contest.next() {
            Some(next) => trials.next = next,
            None => decision.trials = None,
        }
        Ok(())
    }

    /// All ranks call this together. Gives up the candidate that `choose` last gave, as it cannot
    /// run. That is never the plain one.
    pub fn withdraw(&mut self, decision: DecisionId, candidate: usize, ranks: &dyn Ranks) {
        let decision = &mut self.decisions[decision.0];
        decision.usable[candidate] = false;
        let Some(trials) = &mut decision.trials else {
            // The cache keeps a settled choice, since what ails it now may be gone in the next run.
            let known =
                self.records.get(&decision.key).filter(|known| known.is_among(&decision.names));
            let contest = known.cloned().unwrap_or_else(|| Contest::new(&decision.names));
            decision.leader = contest.fastest(&decision.usable).unwrap_or(decision.leader);
            return;
        };
        trials.contest.withdraw(candidate, &decision.usable);
        if candidate == decision.leader {
            (decision.leader, trials.pace) = (trials.contest.leader(), None);
        }
        self.records.insert(decision.key.clone(), trials.contest.clone());
        if let (Policy::Measure(cache), 0) = (&self.policy, ranks.rank()) {
            cache.store(&self.records);
        }
        match trials.contest.next() {
            Some(next) => trials.next = next,
            None => decision.trials = None,
        }
    }

    /// For each decision that has run, its key and the name of its best candidate so far.
    pub fn schedules(&self) -> Vec<(String, String)> {
        let used = self.decisions.iter().filter(|decision| decision.is_used);
        used.map(|decision| (decision.key.clone(), decision.names[decision.leader].clone()))
            .collect()
    }
}

impl Trials {
    /// The candidate to time now, if any. A run's first trial meets cold caches and an idle
    /// processor, so it is the leader's, which a slow trial cannot harm.
    fn due(&self, leader: usize) -> Option<usize> {
        if self.pace.is_none() {
            return Some(leader);
        }
        let is_cheap = self.next == leader || self.loaded == Some(self.next);
        (is_cheap || self.credit >= 0.0).then_some(self.next)
    }
}

impl Trial {
    /// Collective.
    fn slowest(mut self, ranks: &dyn Ranks) -> Result<Self> {
        for theirs in ranks.all_gather(bytemuck::bytes_of(&[self.seconds, self.preparation]))? {
            let [seconds, preparation]: [f64; 2] = bytemuck::pod_read_unaligned(&theirs);
            self.seconds = self.seconds.max(seconds);
            self.preparation = self.preparation.max(preparation);
        }
        Ok(self)
    }
}
