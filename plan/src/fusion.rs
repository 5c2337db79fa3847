//! Runs of steps in loops, and the ways in which a device may carry them out.
//!
//! Invariant: all candidates of a fusion leave the same bits in the fields.

use serde::{Deserialize, Serialize};

use crate::{Action, Launch, Plan, Slot, SourceSpan};

/// Consecutive steps and swaps, with only scalar statements between them. A reduction may end
/// them. Running them all once is a *turn*.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Fusion {
    /// The names of the steps.
    pub name: String,
    pub span: SourceSpan,
    /// What the steps and their selections read. No statement among them sets a slot that an
    /// earlier one of them reads.
    pub slots: Vec<Slot>,
    /// Whether turns may be put off, to be run together as long as `slots` keep their values.
    pub gathers: bool,
    /// The best by the model first. One is [`Candidate::PLAIN`].
    pub candidates: Vec<Candidate>,
    /// Why no candidate, or no further one, takes several turns at once.
    pub obstacle: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Candidate {
    /// Such as `stream-64x16`, `fused` or `time4-stream-64x16`.
    pub name: String,
    /// How many turns one pass stands for.
    pub turns: u64,
    /// One pass: `Step`, `Swap` and `Reduce`. A step whose kernel reduces does the work of the
    /// `Reduce` that follows it.
    pub steps: Vec<Action>,
    /// Whether a pass spoils fields that each turn writes before it reads them, so that another
    /// turn must follow.
    pub skips_temporaries: bool,
}

impl Candidate {
    /// The name of the candidate whose steps are the program's own.
    pub const PLAIN: &str = "plain";

    pub fn launches<'a>(&'a self, plan: &'a Plan) -> impl Iterator<Item = &'a Launch> {
        self.steps.iter().flat_map(|action| match action {
            Action::Step { step, .. } => plan.steps[step.0].launches.as_slice(),
            _ => &[],
        })
    }

    /// Whether a pass may run when this many turns are left.
    pub fn fits(&self, turns_left: u64) -> bool {
        self.turns + u64::from(self.skips_temporaries) <= turns_left
    }
}

impl Fusion {
    pub fn plain(&self) -> Option<&Candidate> {
        self.candidates.iter().find(|candidate| candidate.name == Candidate::PLAIN)
    }
}
