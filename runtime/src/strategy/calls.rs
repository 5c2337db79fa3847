//! Keeps the calls of one group waiting, and cuts them into the chains of the chosen candidate.

use std::rc::Rc;
use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashSet;
use stencilc_plan::{
    CellBox, FieldId, Gathering, Group, Operand, Partials, Plan, ReductionId, Result, Scalar,
    ScatterId, SideWork, StepId, Strategy,
};

use super::queries::{LateResults, ViewAside};
use super::sparse::{Receiver, Source};
use super::tiles::{Phase, run_chain};
use super::{Buffered, Chooser};
use crate::device::skew::Total;
use crate::step::{Commit, Prepared, Routine, Stepper};
use crate::tune::DecisionId;

/// Several chains' worth, so that they can be cut evenly.
const MOST_WAITING: usize = 256;

pub struct Calls<'a> {
    /// By step, if its calls wait.
    choices: Vec<Option<Choice<'a>>>,
    /// The steps that some group lets wait among its output.
    recorded: FxHashSet<StepId>,
    /// Calls of one group.
    waiting: Vec<Call>,
    group: Option<Choice<'a>>,
    buffered: Buffered,
    pub late: LateResults,
    pub cell_updates: u64,
}

#[derive(Clone, Copy)]
struct Choice<'a> {
    group: &'a Group,
    decision: DecisionId,
    in_place: bool,
}

pub enum Call {
    Step(StepId, Waiting),
    Swap(FieldId, FieldId),
    Source(Source),
    Receiver(Receiver),
    Reduce(Waiting, Arc<Total>),
    View(Waiting, Rc<ViewAside>),
}

pub struct Waiting {
    pub prepared: Rc<Prepared>,
    /// The slots that its launches read, as they were when it was called.
    pub slots: Vec<Scalar>,
}

impl Waiting {
    fn new(plan: &Plan, prepared: Rc<Prepared>, slots: &[Scalar]) -> Self {
        let operands = prepared.routine.parts(plan).0.iter().flat_map(|it| &it.operands);
        let read = operands.map(|it| if let Operand::Scalar(slot) = it { slot.0 + 1 } else { 0 });
        Self { slots: slots[..read.max().unwrap_or(0)].to_vec(), prepared }
    }
}

impl Call {
    pub fn step(&self) -> Option<StepId> {
        if let Self::Step(step, _) = self { Some(*step) } else { None }
    }

    /// The fields that get new values or other allocations.
    pub fn targets(&self, plan: &Plan) -> Vec<FieldId> {
        match *self {
            Self::Step(step, _) | Self::Receiver(Receiver { step, .. }) => {
                plan.steps[step.0].targets().collect()
            }
            Self::Swap(a, b) => vec![a, b],
            Self::Source(Source { field, .. }) => vec![field],
            Self::Reduce(..) | Self::View(..) => Vec::new(),
        }
    }

    pub fn waiting(&self) -> Option<&Waiting> {
        if let Self::Step(_, waiting) | Self::Reduce(waiting, _) | Self::View(waiting, _) = self {
            Some(waiting)
        } else {
            None
        }
    }
}

impl<'a> Calls<'a> {
    pub fn new(plan: &'a Plan, chooser: &mut Chooser, buffered: Buffered) -> Self {
        let mut choices = vec![None; plan.steps.len()];
        for (_, group) in
            plan.groups().filter(|it| matches!(it.1.gathering, Gathering::Calls { .. }))
        {
            let names = group.candidates.iter().map(|it| it.name.clone()).collect_vec();
            let first = &group.candidates[chooser.tuner.forced_among(&names).unwrap_or(0)];
            let in_place = matches!(first.strategy, Strategy::InPlace(_));
            let count = if chooser.tuner.is_forced() { names.len() } else { group.tried };
            // Tiles and kept values would fill the back buffers that slabs leave untouched.
            let mut ways = group
                .steps
                .iter()
                .flat_map(|step| &plan.steps[step.0].launches)
                .flat_map(|it| &it.in_place);
            let spares_buffers = in_place && ways.all(|way| way.keeping.is_none());
            if spares_buffers
                || (in_place || count > 1) && !group.steps.iter().any(|&step| buffered.has(step))
            {
                let key = format!("{}{}", group.name, if in_place { " in place" } else { "" });
                let choice = Choice { group, decision: chooser.decision(&key, group), in_place };
                group.steps.iter().for_each(|step| choices[step.0] = Some(choice));
            }
        }
        let side_work = plan.groups().flat_map(|it| it.1.side_work());
        let recorded = side_work
            .filter_map(|it| if let SideWork::Record(step) = *it { Some(step) } else { None });
        Self {
            choices,
            recorded: recorded.collect(),
            waiting: Vec::new(),
            group: None,
            buffered,
            late: LateResults::default(),
            cell_updates: 0,
        }
    }

    /// Collective. Runs a step, now or later.
    pub fn step(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        (step, selections): (StepId, &[CellBox]),
        slots: &[Scalar],
    ) -> Result<()> {
        let prepared = stepper.prepared(Routine::Step(step), selections)?;
        self.cell_updates += prepared.cell_updates;
        if stepper.own.plan.steps[step.0].samples.is_some()
            && let Some(sampled) =
                stepper.note_samples(step, &prepared, slots, self.takes(SideWork::Sample(step)))?
        {
            let call = Waiting { prepared, slots: slots.to_vec() };
            self.waiting.push(Call::Receiver(Receiver { step, call, sampled }));
            return Ok(());
        }
        let flips = || prepared.back_buffers.iter().all(|it| matches!(it.commit, Commit::Flip));
        let Some(choice) = self.choices[step.0].filter(|_| flips()) else {
            self.catch_up(stepper, chooser)?;
            return self.buffered.run(stepper, chooser, step, &prepared, slots);
        };
        if self.waiting.len() >= MOST_WAITING
            || self.group.is_some_and(|it| it.decision != choice.decision)
        {
            self.catch_up(stepper, chooser)?;
        }
        // The tiles find the other grids as they are before the chain.
        let accesses = stepper.own.plan.steps[step.0].launches.iter().flat_map(|it| &it.accesses);
        self.catch_up_on(stepper, chooser, &accesses.map(|it| it.field).collect_vec())?;
        self.group = Some(choice);
        self.waiting.push(Call::Step(step, Waiting::new(stepper.own.plan, prepared, slots)));
        Ok(())
    }

    pub fn records(&self, step: StepId) -> bool {
        self.recorded.contains(&step)
    }

    pub fn drop_waiting(&mut self) {
        (self.waiting, self.group, self.late) = Default::default();
    }

    /// Whether this work may join the calls that wait.
    fn takes(&self, work: SideWork) -> bool {
        self.group.is_some_and(|it| !it.in_place && it.group.side_work().contains(&work))
            && self.waiting.len() <= 2 * MOST_WAITING
    }

    /// Collective. Runs all that waits, if it changes any of these fields.
    pub fn catch_up_on(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        fields: &[FieldId],
    ) -> Result<()> {
        let mut targets = self.waiting.iter().flat_map(|call| call.targets(stepper.own.plan));
        let is_stale = !fields.is_empty() && targets.any(|field| fields.contains(&field));
        if is_stale { self.catch_up(stepper, chooser) } else { Ok(()) }
    }

    /// Collective. Applies a scatter's values, now or later.
    pub fn scatter(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        id: ScatterId,
    ) -> Result<()> {
        if self.takes(SideWork::Scatter(id)) {
            return Source::new(stepper, id).map(|source| self.waiting.push(Call::Source(source)));
        }
        self.catch_up(stepper, chooser)?;
        stepper.scatter(id)
    }

    /// Collective. Runs all that waits, and then a reduction, or both in the same tiles.
    pub fn reduce(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        (id, cells): (ReductionId, &CellBox),
        slots: &[Scalar],
    ) -> Result<Partials> {
        let follows = |it: Choice| {
            !it.in_place && it.group.ending().is_some_and(|ending| ending.reduction == id)
        };
        let prepared = stepper.prepared(Routine::Reduction(id), std::slice::from_ref(cells))?;
        if !self.group.is_some_and(follows) {
            self.catch_up(stepper, chooser)?;
            return stepper.reduce(&prepared, slots);
        }
        let total =
            self.add_reduction(stepper, id, Waiting::new(stepper.own.plan, prepared, slots))?;
        self.catch_up(stepper, chooser).map(|()| total.so_far())
    }

    fn add_reduction(
        &mut self,
        stepper: &Stepper,
        id: ReductionId,
        call: Waiting,
    ) -> Result<Arc<Total>> {
        let plan = stepper.own.plan;
        let output = stepper.own.output_argument(&plan.reductions[id.0].launch)?;
        let total = Arc::new(Total::new(output, plan.program.empty_partials(id)));
        self.waiting.push(Call::Reduce(call, Arc::clone(&total)));
        Ok(total)
    }

    /// Collective. Whether a reduction or a view has joined the calls that wait.
    pub fn put_off(
        &mut self,
        stepper: &mut Stepper,
        (work, cells): (SideWork, &CellBox),
        slots: &[Scalar],
    ) -> Result<bool> {
        let (plan, cells) = (stepper.own.plan, std::slice::from_ref(cells));
        match work {
            SideWork::Reduction(id) if self.takes(work) => {
                let call =
                    Waiting::new(plan, stepper.prepared(Routine::Reduction(id), cells)?, slots);
                let total = self.add_reduction(stepper, id, call)?;
                self.late.totals.push(total);
            }
            SideWork::View(id) if self.takes(work) => {
                let call = Waiting::new(plan, stepper.prepared(Routine::View(id), cells)?, slots);
                let aside = Rc::new(ViewAside::new(stepper, id, &call.prepared));
                self.late.views.push_back(Rc::clone(&aside));
                self.waiting.push(Call::View(call, aside));
            }
            _ => return Ok(false),
        }
        Ok(true)
    }

    /// Collective. Swaps two fields, after the steps that wait.
    pub fn swap(
        &mut self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        a: FieldId,
        b: FieldId,
    ) -> Result<()> {
        // No waiting step uses a manual field, and its `storage` is read without catching up.
        let is_manual = stepper.own.plan.program.fields[a.0].manual_halo.is_some();
        if stepper.copying_swap(a, b).is_some() || self.waiting.len() > 2 * MOST_WAITING {
            self.catch_up(stepper, chooser)?;
        } else if self.group.is_some() && !is_manual {
            self.waiting.push(Call::Swap(a, b));
            return Ok(());
        }
        stepper.swap(a, b)
    }

    /// Collective. Runs all that waits.
    #[inline]
    pub fn catch_up(&mut self, stepper: &mut Stepper, chooser: &mut Chooser) -> Result<()> {
        let Some(choice) = self.group.take() else { return Ok(()) };
        let calls = std::mem::take(&mut self.waiting);
        let (plan, mut rest) = (stepper.own.plan, &calls[..]);
        if !choice.in_place && calls.len() > 1 {
            return self.run_chains(stepper, chooser, choice, &calls, None);
        }
        // The AA pattern needs calls of one step, with none between them but its companions.
        while let Some(first) = rest.first() {
            let phase = first.step().and_then(|step| Phase::of(plan, step));
            let is_admitted =
                |call: &&Call| phase.zip(call.step()).is_some_and(|(it, step)| it.admits(step));
            let calls;
            (calls, rest) = rest.split_at(rest.iter().take_while(is_admitted).count().max(1));
            if calls.iter().filter(|call| call.step() == first.step()).count() > 1 {
                self.run_chains(stepper, chooser, choice, calls, phase.map(|it| it.step))?;
            } else {
                self.run_in_order(stepper, chooser, calls)?;
            }
        }
        Ok(())
    }

    /// An iteration is a call of the step that streams in place, or else of the heaviest, with the calls that follow it.
    fn run_chains(
        &self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        choice: Choice,
        calls: &[Call],
        streaming: Option<StepId>,
    ) -> Result<()> {
        let Choice { group, decision, in_place } = choice;
        let calls_of = |&step| calls.iter().positions(|it| it.step() == Some(step)).collect_vec();
        let mut starts = streaming
            .iter()
            .chain(&group.steps)
            .map(calls_of)
            .find(|it| !it.is_empty())
            .unwrap_or(vec![0]);
        starts[0] = 0;
        let mut done = 0;
        while done < starts.len() {
            let (chosen, left) = (chooser.tuner.choose(decision), starts.len() - done);
            let candidate = &group.candidates[chosen.candidate];
            let most = candidate.iterations as usize;
            // A few iterations more cost less than another sweep over memory. In place a sweep moves less.
            let stretched = most + most / if in_place { 8 } else { 4 };
            let even_share =
                left.div_ceil(left.div_ceil(if left <= stretched { left } else { most }));
            let count = even_share.next_multiple_of(if in_place { 2 } else { 1 }).min(left);
            let chain =
                &calls[starts[done]..starts.get(done + count).copied().unwrap_or(calls.len())];
            let trial = (chosen.timed && 2 * count > most.min(starts.len())).then_some(0.0);
            let gains = count > 1
                || in_place
                || matches!(group.gathering, Gathering::Calls { fuses: true, .. });
            chooser.run(stepper, (decision, count as u64), trial, |stepper, chooser| {
                match &candidate.strategy {
                    Strategy::Skewed(tiles) | Strategy::InPlace(tiles) if gains => {
                        chooser.scheduled_blocks += 1;
                        let phase = streaming.and_then(|step| Phase::of(stepper.own.plan, step));
                        let sections = run_chain(stepper, chain, tiles, phase, group.ending())?;
                        chooser.sectioned_blocks += u64::from(sections > 1);
                        Ok(())
                    }
                    _ => self.run_in_order(stepper, chooser, chain),
                }
            })?;
            done += count;
        }
        Ok(())
    }

    fn run_in_order(
        &self,
        stepper: &mut Stepper,
        chooser: &mut Chooser,
        calls: &[Call],
    ) -> Result<()> {
        calls.iter().try_for_each(|call| match *call {
            Call::Step(step, Waiting { ref prepared, ref slots }) => {
                self.buffered.run(stepper, chooser, step, prepared, slots)
            }
            Call::Swap(a, b) => stepper.swap(a, b),
            Call::Source(ref source) => source.run(&mut stepper.own),
            Call::Receiver(ref receiver) => receiver.run(stepper, &mut Vec::new()),
            Call::Reduce(Waiting { ref prepared, ref slots }, ref total) => {
                stepper.reduce(prepared, slots).map(|it| *total.lock() = it)
            }
            Call::View(ref call, ref aside) => aside.fill(stepper, call),
        })
    }
}
