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
use stencilc_plan::Result;

use self::cost::{Priced, is_small};
use self::drafts::{Draft, Drafter};
use self::runs::{Run, find_runs};
use super::demands::Demands;
use super::passes::Passes;
use crate::Target;
use crate::ir::Checked;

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
    pub fn steps(&self) -> impl Iterator<Item = &Passes> {
        self.drafts.iter().map(|draft| &draft.step)
    }
}

/// The CPU has no outlines: its engine keeps steps in the caches without composing them.
pub fn outline(checked: &mut Checked, demands: &Demands) -> Result<Vec<Outline>> {
    if demands.target == Target::Host {
        return Ok(Vec::new());
    }
    let plain = demands.lay_out(&checked.program, &[]).bytes();
    let most_bytes = (plain * MEMORY_FACTOR).max(plain + MEMORY_ALLOWANCE);
    let mut outlines = Vec::new();
    for mut run in find_runs(checked, demands.steps, demands.reductions) {
        let earlier = outlines.iter().flat_map(Outline::steps).collect_vec();
        let search = Search { demands, earlier, most_bytes };
        let drafts = if run.reduction().is_some() {
            drafts::with_reduction(checked, &run, demands).into_iter().collect()
        } else {
            search.deepen(checked, &mut run)?
        };
        outlines.push(Outline { run, drafts });
    }
    Ok(outlines)
}

struct Search<'a> {
    demands: &'a Demands<'a>,
    /// The fused passes of the runs before, which take memory too.
    earlier: Vec<&'a Passes>,
    most_bytes: f64,
}

impl Search<'_> {
    /// Takes ever more turns into a pass, until that is impossible or gains nothing.
    fn deepen(&self, checked: &mut Checked, run: &mut Run) -> Result<Vec<Draft>> {
        let Some(space) = run.space else { return Ok(Vec::new()) };
        let (steps, is_small) = (self.demands.steps, is_small(&checked.program, space));
        let memory = self.demands.lay_out(&checked.program, &self.earlier);
        let mut unfused = 0.0;
        for step in run.steps() {
            unfused += Priced::step(checked, &memory, &steps[step.0])?.least_seconds();
        }
        let deepest = match run.obstacle {
            Some(_) => 1,
            None if is_small => DEEPEST_ON_SMALL_GRIDS,
            None => u64::MAX,
        };
        let shallowest = if run.steps().count() > 1 { 1 } else { 2 };
        let depths = shallowest..=deepest.min(run.turns.unwrap_or(u64::MAX));

        let (mut drafts, mut best, mut obstacle) = (Vec::<Draft>::new(), f64::INFINITY, None);
        let mut drafter = Drafter::new(run, space, steps);
        for turns in DEPTHS.into_iter().filter(|turns| depths.contains(turns)) {
            let priced = match drafter.draft(checked, turns) {
                Ok(draft) => self.price(checked, &drafts, &draft)?.map(|seconds| (draft, seconds)),
                Err(reason) => Err(reason),
            };
            let gains = |&(_, seconds): &(Draft, f64)| {
                let per_turn = seconds / turns as f64;
                is_small || per_turn < best && per_turn < unfused * MODEL_ERROR
            };
            match priced.and_then(|priced| Some(priced).filter(gains).ok_or("would gain nothing")) {
                Ok((draft, seconds)) => {
                    best = seconds / turns as f64;
                    drafts.push(draft);
                }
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

    /// The seconds for a pass, or why there can be none.
    fn price(
        &self,
        checked: &Checked,
        shallower: &[Draft],
        draft: &Draft,
    ) -> Result<Result<f64, &'static str>> {
        let own = shallower.iter().chain([draft]).map(|draft| &draft.step);
        let fused = self.earlier.iter().copied().chain(own).collect_vec();
        let memory = self.demands.lay_out(&checked.program, &fused);
        if memory.bytes() > self.most_bytes {
            return Ok(Err("would take too much memory"));
        }
        let priced = Priced::step(checked, &memory, &draft.step)?;
        Ok(match priced.schedules().next() {
            Some(_) => Ok(priced.least_seconds()),
            None => Err("suits no schedule"),
        })
    }
}
