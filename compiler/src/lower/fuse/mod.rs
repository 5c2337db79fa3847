//! The GPU's strategies for a loop: other schedules for its steps, one kernel for neighbouring steps
//! or for a step and a reduction, and one kernel for a time block of several iterations.
//!
//! A fused kernel is an ordinary stencil, so its buffers, ghost layers and exchanges are inferred
//! like any other's. It is composed after simplification, and therefore changes no bit.

mod candidates;
mod compose;
mod cost;
mod drafts;
mod groups;
mod walls;

use std::fmt;

use itertools::Itertools;
use stencilc_plan::{Drawback, Obstacle, Result, SourceSpan, StepId};

use self::cost::{Priced, is_small};
use self::drafts::{Draft, Drafter};
use self::groups::{Members, find_groups};
use crate::analysis::dependence::Dependences;
use crate::ir::{Nests, StepNests};
use crate::memory::lay_out;
use crate::target::Target;

/// The iterations in a time block that are worth a look.
const DEPTHS: [u64; 7] = [1, 2, 3, 4, 6, 8, 12];
/// Small grids gain little, and their programs should compile at once.
const DEEPEST_ON_SMALL_GRIDS: u64 = 4;
/// How many time blocks of several iterations become candidates: the deepest, which are the best.
const DEEP_DRAFTS: usize = 3;
/// How much slower than the unfused steps a time block may be by the model, and still get a trial.
const MODEL_ERROR: f64 = 1.2;
/// The memory that a plan may take, against that of its plain steps: the greater of the two.
const MEMORY_FACTOR: f64 = 1.15;
const MEMORY_ALLOWANCE: f64 = 8e6;

/// A program with drafts of its fused kernels, before memory is laid out for them.
pub struct Fused {
    pub nests: Nests,
    loops: Vec<(SourceSpan, Vec<Outline>)>,
}

struct Outline {
    group: Members,
    drafts: Vec<Draft>,
}

impl Fused {
    pub fn drafts(&self) -> Vec<&StepNests> {
        drafts_of(&self.loops)
    }
}

fn drafts_of(loops: &[(SourceSpan, Vec<Outline>)]) -> Vec<&StepNests> {
    let outlines = loops.iter().flat_map(|(_, outlines)| outlines);
    outlines.flat_map(|outline| &outline.drafts).map(|draft| &draft.step).collect()
}

impl fmt::Display for Fused {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.drafts().iter().try_for_each(|step| step.write(out, &self.nests.ir.program))
    }
}

/// Nothing is fused for a CPU, whose tiles keep steps in the caches without composing them.
pub fn fuse(mut nests: Nests, target: Target) -> Result<Fused> {
    let mut loops = Vec::new();
    if target.cpu().is_some() {
        return Ok(Fused { nests, loops });
    }
    let plain = lay_out(&nests, &[], target)?.bytes();
    let most_bytes = (plain * MEMORY_FACTOR).max(plain + MEMORY_ALLOWANCE);
    for (index, (span, groups)) in find_groups(&Dependences::of(&nests)).into_iter().enumerate() {
        loops.push((span, Vec::new()));
        for mut group in groups {
            let search = Search { target, earlier: drafts_of(&loops), most_bytes };
            let drafts = if group.reduction().is_some() {
                let draft = drafts::with_reduction(&mut nests, &group);
                let verdict =
                    draft.map(|it| search.judge(&nests, &[], it, &mut None)).transpose()?;
                verdict.into_iter().flatten().collect()
            } else {
                search.deepen(&mut nests, &mut group)?
            };
            loops[index].1.push(Outline { group, drafts });
        }
    }
    Ok(Fused { nests, loops })
}

struct Search<'a> {
    target: Target,
    /// The fused time blocks of the groups before, which take memory too.
    earlier: Vec<&'a StepNests>,
    most_bytes: f64,
}

impl Search<'_> {
    /// Takes ever more iterations into a time block, until that is impossible or gains nothing.
    fn deepen(&self, nests: &mut Nests, group: &mut Members) -> Result<Vec<Draft>> {
        let Some(space) = group.space else { return Ok(Vec::new()) };
        let is_small = is_small(&nests.ir.program, space);
        let deepest = match group.obstacle {
            Some(_) => 1,
            None if is_small => DEEPEST_ON_SMALL_GRIDS,
            None => u64::MAX,
        };
        let shallowest = if group.steps().count() > 1 { 1 } else { 2 };
        let depths = shallowest..=deepest.min(group.iterations.unwrap_or(u64::MAX));

        // Pricing takes most of the time, and a small grid keeps its time blocks at any price.
        let mut to_beat = None;
        if !is_small && !depths.is_empty() {
            let memory = lay_out(nests, &self.earlier, self.target)?;
            let price = |step: StepId| Priced::step(&nests.ir, &memory, &nests.steps[step.0]);
            let seconds = group.steps().map(|step| Ok(price(step)?.least_seconds()));
            to_beat = Some(seconds.sum::<Result<f64>>()? * MODEL_ERROR);
        }

        let (mut drafts, mut obstacle) = (Vec::new(), None);
        let mut drafter = Drafter::new(group, space);
        for iterations in DEPTHS.into_iter().filter(|iterations| depths.contains(iterations)) {
            let verdict = match drafter.draft(nests, iterations) {
                Ok(draft) => self.judge(nests, &drafts, draft, &mut to_beat)?,
                Err(reason) => Err(reason),
            };
            match verdict {
                Ok(draft) => drafts.push(draft),
                // Steps that gain nothing from each other may still gain from the next iteration.
                Err(_) if iterations == 1 => {}
                Err(reason) => {
                    obstacle = Some(Obstacle::Depth(iterations, reason));
                    break;
                }
            }
        }
        group.obstacle = group.obstacle.or(obstacle);
        let (mut kept, mut deep): (Vec<_>, Vec<_>) =
            drafts.into_iter().partition(|d| d.iterations == 1);
        kept.extend(deep.split_off(deep.len().saturating_sub(DEEP_DRAFTS)));
        Ok(kept)
    }

    /// The draft, or why it is dropped. If it is kept, deeper ones have its seconds `to_beat`.
    fn judge(
        &self,
        nests: &Nests,
        shallower: &[Draft],
        draft: Draft,
        to_beat: &mut Option<f64>,
    ) -> Result<Result<Draft, Drawback>> {
        let own = shallower.iter().chain([&draft]).map(|draft| &draft.step);
        let fused = self.earlier.iter().copied().chain(own).collect_vec();
        let memory = lay_out(nests, &fused, self.target).ok();
        let Some(memory) = memory.filter(|memory| memory.bytes() <= self.most_bytes) else {
            return Ok(Err(Drawback::Memory));
        };
        if let Some(to_beat) = to_beat {
            let priced = Priced::step(&nests.ir, &memory, &draft.step)?;
            let seconds = priced.least_seconds() / draft.iterations as f64;
            if priced.schedules().next().is_none() {
                return Ok(Err(Drawback::NoSchedule));
            } else if seconds >= *to_beat {
                return Ok(Err(Drawback::NoGain));
            }
            *to_beat = seconds;
        }
        Ok(Ok(draft))
    }
}
