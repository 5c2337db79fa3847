//! Gives the steps in loops their candidates: other schedules, neighbouring steps or a step and a
//! reduction in one pass, and several turns of a loop in one pass.
//!
//! A fused pass is an ordinary stencil, so its buffers, ghost layers and exchanges are inferred
//! like any other's. It is composed after simplification, and therefore changes no bit.

mod candidates;
mod compose;
mod cost;
mod drafts;
mod legal;
mod runs;
mod slots;
mod walls;

use itertools::Itertools;
use stencilc_plan::{Result, StepId};

use self::cost::{Priced, is_small};
use self::drafts::{Draft, Drafter};
use self::runs::{Run, find_runs};
use crate::ir::{Nests, StepNests};
use crate::memory::lay_out;
use crate::target::Target;

/// The turns in a pass that are worth a look.
const DEPTHS: [u64; 7] = [1, 2, 3, 4, 6, 8, 12];
/// Small grids gain little, and their programs should compile at once.
const DEEPEST_ON_SMALL_GRIDS: u64 = 4;
/// How many passes of several turns become candidates: the deepest, which are the best.
const DEEP_DRAFTS: usize = 3;
/// How much slower than the unfused steps a pass may be by the model, and still get a trial.
const MODEL_ERROR: f64 = 1.2;
/// The memory that a plan may take, against that of its plain steps: the greater of the two.
const MEMORY_FACTOR: f64 = 1.15;
const MEMORY_ALLOWANCE: f64 = 8e6;

/// A run with its fused passes, before memory is laid out for them.
pub struct Outline {
    run: Run,
    drafts: Vec<Draft>,
}

impl Outline {
    pub fn steps(&self) -> impl Iterator<Item = &StepNests> {
        self.drafts.iter().map(|draft| &draft.step)
    }
}

/// The CPU has no outlines: its engine keeps steps in the caches without composing them.
pub fn outline(nests: &mut Nests, target: Target) -> Result<Vec<Outline>> {
    if target.cpu().is_some() {
        return Ok(Vec::new());
    }
    let plain = lay_out(nests, &[], target)?.bytes();
    let most_bytes = (plain * MEMORY_FACTOR).max(plain + MEMORY_ALLOWANCE);
    let mut outlines = Vec::new();
    for mut run in find_runs(&nests.ir, &nests.steps, &nests.reductions) {
        let earlier = outlines.iter().flat_map(Outline::steps).collect_vec();
        let search = Search { target, earlier, most_bytes };
        let drafts = if run.reduction().is_some() {
            drafts::with_reduction(&mut nests.ir, &run, &nests.steps).into_iter().collect()
        } else {
            search.deepen(nests, &mut run)?
        };
        outlines.push(Outline { run, drafts });
    }
    Ok(outlines)
}

struct Search<'a> {
    target: Target,
    /// The fused passes of the runs before, which take memory too.
    earlier: Vec<&'a StepNests>,
    most_bytes: f64,
}

impl Search<'_> {
    /// Takes ever more turns into a pass, until that is impossible or gains nothing.
    fn deepen(&self, nests: &mut Nests, run: &mut Run) -> Result<Vec<Draft>> {
        let Some(space) = run.space else { return Ok(Vec::new()) };
        let is_small = is_small(&nests.ir.program, space);
        let deepest = match run.obstacle {
            Some(_) => 1,
            None if is_small => DEEPEST_ON_SMALL_GRIDS,
            None => u64::MAX,
        };
        let shallowest = if run.steps().count() > 1 { 1 } else { 2 };
        let depths = shallowest..=deepest.min(run.turns.unwrap_or(u64::MAX));

        // Pricing takes most of the time, and a small grid keeps its passes at any price.
        let mut to_beat = None;
        if !is_small && !depths.is_empty() {
            let memory = lay_out(nests, &self.earlier, self.target)?;
            let price = |step: StepId| Priced::step(&nests.ir, &memory, &nests.steps[step.0]);
            let seconds = run.steps().map(|step| Ok(price(step)?.least_seconds()));
            to_beat = Some(seconds.sum::<Result<f64>>()? * MODEL_ERROR);
        }

        let (mut drafts, mut obstacle) = (Vec::new(), None);
        let mut drafter = Drafter::new(run, space);
        for turns in DEPTHS.into_iter().filter(|turns| depths.contains(turns)) {
            let verdict = match drafter.draft(nests, turns) {
                Ok(draft) => self.judge(nests, &drafts, draft, &mut to_beat)?,
                Err(reason) => Err(reason),
            };
            match verdict {
                Ok(draft) => drafts.push(draft),
                // Steps that gain nothing from each other may still gain from the next turn.
                Err(_) if turns == 1 => {}
                Err(reason) => {
                    obstacle = Some(format!("a pass of {turns} turns {reason}"));
                    break;
                }
            }
        }
        run.obstacle = run.obstacle.take().or(obstacle);
        let (mut kept, mut deep): (Vec<_>, Vec<_>) = drafts.into_iter().partition(|d| d.turns == 1);
        kept.extend(deep.split_off(deep.len().saturating_sub(DEEP_DRAFTS)));
        Ok(kept)
    }

    /// The draft, or why it is dropped. One that is kept sets the seconds for a turn `to_beat`.
    fn judge(
        &self,
        nests: &Nests,
        shallower: &[Draft],
        draft: Draft,
        to_beat: &mut Option<f64>,
    ) -> Result<Result<Draft, &'static str>> {
        let own = shallower.iter().chain([&draft]).map(|draft| &draft.step);
        let fused = self.earlier.iter().copied().chain(own).collect_vec();
        let memory = lay_out(nests, &fused, self.target).ok();
        let Some(memory) = memory.filter(|memory| memory.bytes() <= self.most_bytes) else {
            return Ok(Err("would take too much memory"));
        };
        if let Some(to_beat) = to_beat {
            let priced = Priced::step(&nests.ir, &memory, &draft.step)?;
            let seconds = priced.least_seconds() / draft.turns as f64;
            if priced.schedules().next().is_none() {
                return Ok(Err("suits no schedule"));
            } else if seconds >= *to_beat {
                return Ok(Err("would gain nothing"));
            }
            *to_beat = seconds;
        }
        Ok(Ok(draft))
    }
}
