//! Runs the turns of a fusion: passes of the chosen candidate, and what is left over plainly.

use itertools::Itertools;
use stencilc_plan::{
    Action, Candidate, CellBox, Diagnostic, FusionId, Machine, Operand, Partial, Plan, Reducer,
    Result, Scalar, Selection,
};

use super::Engine;
use super::launch::CellCall;
use super::prepare::Routine;
use crate::tune::{DecisionId, Tuner};
use crate::watch::Activity;

pub(super) struct Turns {
    /// The tuner's name for each fusion.
    decisions: Vec<DecisionId>,
    /// While a step's kernel reduces: the reducer, and the result of its launches so far.
    reducing: Option<(Reducer, Partial)>,
    /// The reduction that ended a fusion, for the call of `Machine::reduce` that comes next.
    pub reduced: Option<Partial>,
    /// Whether the steps that run are a candidate's, which stand for the program's own.
    pub is_in_pass: bool,
}

impl Turns {
    pub fn new(plan: &Plan, tuner: &mut Tuner) -> Self {
        let decisions = plan.fusions.iter().map(|fusion| {
            let names = fusion.candidates.iter().map(|candidate| candidate.name.clone());
            tuner.decision(&fusion.name, &names.collect_vec())
        });
        Self { decisions: decisions.collect(), reducing: None, reduced: None, is_in_pass: false }
    }
}

impl Engine<'_> {
    pub(super) fn run_fusion(&mut self, id: FusionId, turns: u64, slots: &[Scalar]) -> Result<()> {
        let (fusion, decision) = (&self.plan.fusions[id.0], self.turns.decisions[id.0]);
        let plain = fusion.plain().ok_or_else(|| Diagnostic::bug("a fusion", "no plain steps"))?;
        self.flush()?;
        let mut own_steps = Vec::new();
        for action in &plain.steps {
            if let Action::Step { step, selections } = action {
                own_steps.push(self.prepared(Routine::Step(*step), &boxes(selections, slots))?);
            }
        }
        let mut left = turns;
        while left > 0 {
            let choice = self.tuner.choose(decision);
            let chosen = &fusion.candidates[choice.candidate];
            let candidate = if chosen.fits(left) { chosen } else { plain };
            // Where outputs leave a candidate no room at all, the plain steps are what it costs.
            let is_timed = choice.timed && (chosen.fits(left) || !chosen.fits(turns));
            let preparation = if !std::ptr::eq(candidate, plain) {
                let Some(seconds) = self.admit(id, choice.candidate)? else {
                    self.tuner.withdraw(decision, choice.candidate, self.world);
                    continue;
                };
                seconds
            } else if is_timed {
                self.load_kernels_of(plain)?
            } else {
                0.0
            };
            let run = |engine: &mut Self| {
                if std::ptr::eq(candidate, plain) {
                    return engine.run_pass(plain, slots);
                }
                engine.launcher.enter(|| Activity::Pass(id, choice.candidate))?;
                engine.turns.is_in_pass = true;
                engine.run_pass(candidate, slots)?;
                engine.turns.is_in_pass = false;
                own_steps.iter().try_for_each(|step| engine.note_work(step, candidate.turns))?;
                engine.launcher.leave()
            };
            if is_timed {
                let trial = self.begin_trial(decision, preparation)?;
                run(self)?;
                self.end_trial(trial, candidate.turns)?;
            } else {
                run(self)?;
            }
            self.ledger.statistics.scheduled_passes += u64::from(candidate.name != plain.name);
            left -= candidate.turns;
        }
        // Cells that a pass computes twice or leaves out do not count.
        let cell_updates: u64 = own_steps.iter().map(|step| step.cell_updates).sum();
        self.ledger.statistics.cell_updates += turns * cell_updates;
        Ok(())
    }

    fn run_pass(&mut self, candidate: &Candidate, slots: &[Scalar]) -> Result<()> {
        if let Some(Action::Reduce { reduction, .. }) = candidate.steps.last()
            && candidate.launches(self.plan).any(|at| at.operands.contains(&Operand::Output))
        {
            let reducer = self.plan.program.reductions[reduction.0].reducer;
            self.turns.reducing = Some((reducer, reducer.empty()));
        }
        for action in &candidate.steps {
            match action {
                Action::Step { step, selections } => {
                    let prepared =
                        self.prepared(Routine::Step(*step), &boxes(selections, slots))?;
                    self.run(Routine::Step(*step), &prepared, slots)?;
                }
                &Action::Swap(a, b) => self.swap(a, b)?,
                Action::Reduce { reduction, selection, .. } => {
                    self.turns.reduced = Some(match self.turns.reducing.take() {
                        Some((_, partial)) => partial,
                        None => self.run_reduction(*reduction, &selection.cells(slots), slots)?,
                    });
                }
                _ => return Err(Diagnostic::bug("a fusion", "it holds a statement of no step")),
            }
        }
        Ok(())
    }

    /// Launches a step's kernel if it also reduces, and says whether it did.
    pub(super) fn launch_if_reducing(&mut self, call: &CellCall, cells: &CellBox) -> Result<bool> {
        let Some((reducer, so_far)) = self.turns.reducing else { return Ok(false) };
        let partial = self.launch_reduction(call, cells, reducer)?;
        self.turns.reducing = Some((reducer, reducer.merge(so_far, partial)));
        Ok(true)
    }
}

fn boxes(selections: &[Selection], slots: &[Scalar]) -> Vec<CellBox> {
    selections.iter().map(|selection| selection.cells(slots)).collect_vec()
}
