//! Time blocking where caches do the work: steps wait in a queue, and then run tile by tile.
//!
//! A chain of steps first computes a pyramid: each launch keeps further from the sides of the block
//! whose ghost cells change. The rims then follow step by step, with the usual exchanges. No cell is
//! computed twice and no ghost layer deepens, so this is legal for any rule and rank count.
//!
//! Invariant: all ranks queue and flush alike, as only collective calls and global boxes decide.

mod in_place;
mod links;
mod outlook;
mod shape;

use std::rc::Rc;

use itertools::Itertools;
use stencilc_plan::{Action, CellBox, FieldId, Operand, Ranks, Result, Scalar, Space, StepId};

use super::Engine;
use super::prepare::{Commit, Prepared, Routine};
use crate::boxes::around;
use crate::device::skew::Capacity;
use crate::tune::DecisionId;
pub use outlook::skewed_schedules;
pub(super) use outlook::tiling_to_skew;
use shape::{Blocking, Candidate, Model};

/// The most calls that wait. Several chains' worth, so that they can be cut evenly.
const QUEUE: usize = 256;

#[derive(Default)]
pub(super) struct Queue {
    calls: Vec<Call>,
    space: Option<Space>,
    /// For each step that may wait.
    choices: Vec<Option<Rc<Choices>>>,
    /// For each step that may stream in place, when it is called several times in a row.
    in_place: Vec<Option<Rc<Choices>>>,
}

/// How to run the chains in which a step is the heaviest.
struct Choices {
    decision: DecisionId,
    model: Model,
    candidates: Vec<Candidate>,
}

enum Call {
    Step(Waiting),
    Swap(FieldId, FieldId),
}

struct Waiting {
    step: StepId,
    prepared: Rc<Prepared>,
    /// The slots that the step reads, as they were when it was called.
    slots: Vec<Scalar>,
}

impl Call {
    fn waiting(&self) -> Option<&Waiting> {
        if let Self::Step(waiting) = self { Some(waiting) } else { None }
    }
}

impl Engine<'_> {
    /// Collective. Finds the steps in loops that may wait: none if the device has no use for it, and unless
    /// a schedule is forced, none whose fields fit the caches anyway.
    pub(super) fn open_queue(&mut self, is_forced: bool) -> Result<()> {
        self.queue.choices.resize_with(self.plan.steps.len(), || None);
        self.queue.in_place = self.queue.choices.clone();
        let Some(own) = self.launcher.device.skewing().map(|device| device.capacity()) else {
            return Ok(());
        };
        // Nodes may differ, but ranks must decide alike.
        let all = self.world.all_gather(bytemuck::bytes_of(&[own.threads, own.cache]))?;
        let [threads, cache] = bytemuck::pod_read_unaligned(&all[0]);
        let mut repeated = Vec::new();
        self.plan.program.walk(|statement, loops| {
            if let (Action::Step { step, .. }, 1..) = (&statement.action, loops) {
                repeated.push(step.0);
            }
        });
        let capacity = Capacity { threads, cache };
        for index in repeated {
            let step = &self.plan.steps[index];
            let Ok(tiling) = outlook::tiling_to_skew(self.plan, step) else { continue };
            let model = Model::new(self.plan, step, tiling, capacity, false);
            if is_forced || model.outgrows_caches() {
                let key = format!("{}#{index}", step.name);
                if !self.buffered.has(StepId(index)) {
                    self.queue.choices[index] = self.offer(&key, model);
                }
                self.queue.in_place[index] = outlook::in_place_model(self.plan, step, capacity)
                    .and_then(|model| self.offer(&format!("{key} in place"), model));
            }
        }
        Ok(())
    }

    fn offer(&mut self, key: &str, model: Model) -> Option<Rc<Choices>> {
        let candidates = model.candidates();
        let names = candidates.iter().map(|candidate| candidate.name.clone()).collect_vec();
        if model.in_place && self.tuner.rules_out(&names) {
            return None;
        }
        Some(Rc::new(Choices { decision: self.tuner.decision(key, &names), model, candidates }))
    }

    /// Collective. Runs a step, now or later.
    pub(super) fn submit(
        &mut self,
        step: StepId,
        selections: &[CellBox],
        slots: &[Scalar],
    ) -> Result<()> {
        let prepared = self.prepared(Routine::Step(step), selections)?;
        self.ledger.statistics.cell_updates += prepared.cell_updates;
        let flips =
            || prepared.stagings.iter().all(|staging| matches!(staging.commit, Commit::Flip));
        if self.queue.choices[step.0].is_none() && self.queue.in_place[step.0].is_none() || !flips()
        {
            self.flush()?;
            return self.run_step(step, &prepared, slots);
        }
        let launches = &self.plan.steps[step.0].launches;
        if self.queue.space != Some(launches[0].space) || self.queue.calls.len() >= QUEUE {
            self.flush()?;
        }
        let read =
            launches.iter().flat_map(|launch| &launch.operands).filter_map(
                |operand| match operand {
                    Operand::Scalar(slot) => Some(slot.0 + 1),
                    _ => None,
                },
            );
        let slots = slots[..read.max().unwrap_or(0)].to_vec();
        self.queue.space = Some(launches[0].space);
        self.queue.calls.push(Call::Step(Waiting { step, prepared, slots }));
        Ok(())
    }

    /// Collective. Two fields of one storage trade allocations, after the steps that wait.
    pub(super) fn submit_swap(&mut self, a: FieldId, b: FieldId) -> Result<()> {
        // `storage(field)` is read without a flush.
        if self.plan.program.fields[a.0].manual_halo.is_some() || self.queue.calls.is_empty() {
            self.arrays.forget_storage();
            self.fields.swap(a, b);
        } else {
            self.queue.calls.push(Call::Swap(a, b));
        }
        Ok(())
    }

    /// Collective. Runs all that waits.
    pub(super) fn flush(&mut self) -> Result<()> {
        if self.queue.calls.is_empty() {
            return Ok(());
        }
        let calls = std::mem::take(&mut self.queue.calls);
        let step_of = |call: &Call| call.waiting().map(|waiting| waiting.step);
        let (mut done, mut seen) = (0, 0);
        for run in calls.chunk_by(|a, b| step_of(a) == step_of(b)) {
            seen += run.len();
            let Some(step) = step_of(&run[0]).filter(|_| run.len() > 1) else { continue };
            if let Some(choices) = self.queue.in_place[step.0].clone() {
                self.run_staged(&calls[done..seen - run.len()])?;
                self.run_chains(run, step, &choices)?;
                done = seen;
            }
        }
        self.run_staged(&calls[done..])
    }

    fn run_staged(&mut self, calls: &[Call]) -> Result<()> {
        if calls.iter().filter_map(Call::waiting).any(|waiting| self.buffered.has(waiting.step)) {
            return self.run_in_turn(calls);
        }
        let heaviest = calls.iter().filter_map(Call::waiting).max_by_key(|waiting| {
            let weight = self.queue.choices[waiting.step.0]
                .as_ref()
                .map_or(0, |choices| choices.model.cell_bytes);
            (i128::from(weight) * i128::from(waiting.prepared.cell_updates), waiting.step)
        });
        let choices = heaviest.and_then(|waiting| self.queue.choices[waiting.step.0].clone());
        let (Some(heaviest), Some(choices), 2..) = (heaviest, choices, calls.len()) else {
            return self.run_in_turn(calls);
        };
        self.run_chains(calls, heaviest.step, &choices)
    }

    /// A turn is a call of the heaviest step, with the calls that follow it.
    fn run_chains(&mut self, calls: &[Call], heaviest: StepId, choices: &Choices) -> Result<()> {
        let is_turn = |call: &Call| call.waiting().is_some_and(|waiting| waiting.step == heaviest);
        let mut starts = calls.iter().positions(is_turn).collect_vec();
        starts[0] = 0;
        let mut done = 0;
        while done < starts.len() {
            let (choice, left) = (self.tuner.choose(choices.decision), starts.len() - done);
            let candidate = &choices.candidates[choice.candidate];
            let even_share = left.div_ceil(left.div_ceil(candidate.turns));
            let turns = even_share.next_multiple_of(choices.model.period()).min(left);
            let chain =
                &calls[starts[done]..starts.get(done + turns).copied().unwrap_or(calls.len())];
            let is_timed = choice.timed && 2 * turns > candidate.turns.min(starts.len());
            let trial = is_timed.then(|| self.begin_trial(choices.decision, 0.0)).transpose()?;
            match choices
                .model
                .blocking(self.plan, candidate, self.rank)
                .filter(|_| turns > 1 || choices.model.in_place || self.has_passes_to_fuse(chain))
            {
                Some(blocking) => self.run_skewed(chain, &blocking)?,
                None => self.run_in_turn(chain)?,
            }
            if let Some(trial) = trial {
                self.end_trial(trial, turns as u64)?;
            }
            done += turns;
        }
        Ok(())
    }

    /// Whether a single turn has several launches over most of the grid, which tiles would fuse.
    fn has_passes_to_fuse(&self, calls: &[Call]) -> bool {
        let cells =
            self.queue.space.map_or(0, |space| space.whole(&self.plan.program.grids).cells());
        let is_large = |waiting: &&Waiting| waiting.prepared.cell_updates > cells as u64 / 2;
        calls.iter().filter_map(Call::waiting).filter(is_large).count() > 1
    }

    fn run_in_turn(&mut self, calls: &[Call]) -> Result<()> {
        calls.iter().try_for_each(|call| match *call {
            Call::Step(Waiting { step, ref prepared, ref slots }) => {
                self.run_step(step, prepared, slots)
            }
            Call::Swap(a, b) => {
                self.fields.swap(a, b);
                Ok(())
            }
        })
    }

    fn run_skewed(&mut self, calls: &[Call], blocking: &Blocking) -> Result<()> {
        let Some(chain) = self.link(calls, blocking)? else { return self.run_in_turn(calls) };
        self.ledger.statistics.scheduled_passes += 1;
        // SAFETY: the links follow the plan's operands and reaches.
        unsafe { self.launcher.skewing()?.run_chain(&chain.links, &blocking.shape)? };
        let mut links = chain.links.iter().zip(&chain.boxes);
        for (call, rim) in calls.iter().zip(&chain.rims) {
            let Waiting { step: id, prepared, .. } = match *call {
                Call::Step(ref waiting) => waiting,
                Call::Swap(a, b) => {
                    self.fields.swap(a, b);
                    continue;
                }
            };
            let step = &self.plan.steps[id.0];
            self.ghosts.displace(rim.phase.filter(|phase| phase.finds_displaced).map(|_| *id));
            self.refresh(&rim.needs, step.pack_kernels.as_ref())?;
            self.ghosts.displace(None);
            let double_buffered = if rim.phase.is_some() { &[] } else { &step.double_buffered[..] };
            double_buffered
                .iter()
                .try_for_each(|double_buffered| self.fields.stage(self.plan, double_buffered))?;
            for (link, all) in links.by_ref().take(rim.links) {
                for cells in around(all, &link.cells, &blocking.order) {
                    // SAFETY: as above, and the ghost cells that the rim reads are fresh.
                    unsafe { self.launcher.skewing()?.run_link(link, &cells)? };
                }
            }
            self.commit(double_buffered, prepared)?;
            rim.phase.inspect(|&phase| self.end_phase(phase));
        }
        chain
            .rims
            .last()
            .and_then(|rim| rim.phase)
            .map_or(Ok(()), |last| self.end_displacement(last))
    }
}
