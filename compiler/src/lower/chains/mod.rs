//! The CPU's strategies for a loop: which calls form chains that run tile by tile.
//!
//! A loop's body is read as a ring of calls, and cut wherever a statement cannot wait:
//!
//! ```text
//! repeat n { a(); s = sum(u); b(); if c { save u }; d() }     one group: b, d and the next a
//! ```

mod companions;
mod endings;
mod events;
mod output;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    Action, Candidate, Ending, FieldId, Gathering, Group, Hazard, Launch, Loop, Obstacle, Plan,
    ReductionId, ScatterId, SideWork, SourceSpan, Statement, StepId, Strategy,
};

use self::companions::{accompanies, add_companions};
use self::events::{Call, Event, FEW_ITERATIONS, Inner, calls, is_ring, steps_before_reduction};
use self::output::with_waiting_output;
use super::Lowered;
use super::sparse::is_sparse;
use crate::analysis::bounds::Domain;
use crate::analysis::dependence::Dependences;
use crate::ir::Nests;
use crate::kernel::KernelBody;
use crate::schedule::skew::{self, Model};
use crate::target::{Cpu, Target};

/// What a loop of unknown length counts as, and how many iterations go by for one with a branch.
const MANY_ITERATIONS: f64 = 100.0;

/// Gives the plan its loops, and each step its slabs.
pub fn chain(mut lowered: Lowered, nests: &Nests, target: Target) -> Lowered {
    let Some(cpu) = target.cpu() else { return lowered };
    let (plan, dependences) = (&lowered.plan, Dependences::of(nests));
    let steps = (0..nests.steps.len()).map(StepId);
    let slabs = steps.map(|id| dependences.deferred(id).ok().and_then(|_| skew::slabs(plan, id)));
    let slabs = slabs.collect_vec();
    let mut chainer = Chainer {
        plan,
        bodies: &lowered.bodies,
        dependences,
        cpu,
        loops: Vec::new(),
        changing: Vec::new(),
        collected: FxHashMap::default(),
        last_steps: FxHashMap::default(),
    };
    plan.program.walk(|statement, loops| {
        if let (Some(body), 0) = (statement.action.loop_body(), loops) {
            let inner = chainer.inner_loop(statement, body);
            chainer.settle(statement.span, &inner);
        }
    });
    let Chainer { loops, last_steps, .. } = chainer;
    lowered.plan.loops = loops;
    lowered.plan.steps.iter_mut().zip(slabs).for_each(|(step, slabs)| step.slabs = slabs);
    endings::add_kernels(&mut lowered, nests, &last_steps, target);
    add_companions(&mut lowered, nests, cpu);
    lowered
}

struct Chainer<'a> {
    plan: &'a Plan,
    bodies: &'a [KernelBody],
    dependences: Dependences<'a>,
    cpu: &'a Cpu,
    loops: Vec<Loop>,
    /// The fields that the innermost loop changes.
    changing: Vec<FieldId>,
    /// At most how many values each scatter has.
    collected: FxHashMap<ScatterId, i64>,
    /// The steps that always come just before a reduction.
    last_steps: FxHashMap<ReductionId, Vec<StepId>>,
}

impl Chainer<'_> {
    fn inner_loop(&mut self, Statement { span, action }: &Statement, body: &[Statement]) -> Inner {
        let iterations = Some(action.iterations().map_or(MANY_ITERATIONS, |count| count as f64));
        let (plan, outer) = (self.plan, std::mem::take(&mut self.changing));
        plan.program.walk_block(body, 0, &mut |statement, _| match statement.action {
            Action::Step { step, .. } => self.changing.extend(plan.steps[step.0].targets()),
            Action::Swap(a, b) => self.changing.extend([a, b]),
            Action::Scatter(id) => self.changing.push(plan.program.scatters[id.0].field),
            _ => {}
        });
        let mut events = self.events(*span, body);
        self.changing = outer;
        if iterations.is_some_and(|it| it > FEW_ITERATIONS)
            && let Some((ring, records)) =
                with_waiting_output(plan, &self.dependences, body, &events)
        {
            for step in records {
                self.add(
                    *span,
                    self.plain_group(vec![step], Some(Obstacle::Hazard(Hazard::Record))),
                );
            }
            events = ring;
        }
        Inner { span: *span, events, iterations }
    }

    /// Those of a block in the loop at `around`. What cannot join that loop gets its groups here.
    fn events(&mut self, around: SourceSpan, block: &[Statement]) -> Vec<Event> {
        let mut parts: Vec<Result<Event, Inner>> = Vec::new();
        for statement @ &Statement { span, ref action } in block {
            match action {
                Action::Step { step, .. } => {
                    parts.extend(self.call(around, *step, span).into_iter().map(Ok))
                }
                Action::Collect { .. } | Action::Scatter(_) => {
                    parts.extend(self.scatter(action, span).map(Ok))
                }
                _ if self.dependences.waits(action) => {
                    parts.extend(self.reduction(action).map(Ok));
                    parts.push(Ok(Event::Barrier(Obstacle::CannotWait(span), span)));
                }
                Action::Swap(..) => parts.push(Ok(Event::Swap)),
                Action::If { then, otherwise, .. } => {
                    parts.extend([then, otherwise].map(|branch| {
                        Err(Inner {
                            span: around,
                            events: self.events(around, branch),
                            iterations: None,
                        })
                    }))
                }
                _ => parts
                    .extend(action.loop_body().map(|body| Err(self.inner_loop(statement, body)))),
            }
        }
        // A long loop would drown the others' calls in its own. As the only one, it gains from longer chains.
        let inner = || parts.iter().filter_map(|part| part.as_ref().err());
        let all = parts
            .iter()
            .flat_map(|it| it.as_ref().map_or_else(|it| &it.events[..], std::slice::from_ref));
        let takes_long_loop =
            inner().filter(|it| it.is_long()).count() == 1 && is_ring(&all.cloned().collect_vec());
        let mut events = Vec::new();
        for part in parts {
            match part {
                Ok(event) => events.push(event),
                Err(inner) if self.can_join(&inner) && (takes_long_loop || !inner.is_long()) => {
                    events.extend(inner.joined());
                }
                Err(inner) => {
                    self.settle(inner.span, &inner);
                    events.extend(inner.as_one_event());
                }
            }
        }
        events
    }

    fn call(&mut self, around: SourceSpan, step: StepId, span: SourceSpan) -> Vec<Event> {
        let (program, nests) = (&self.plan.program, &self.dependences.nests.steps[step.0]);
        // A thin tile would fill the rings of its stages for a single plane.
        let has_stages = |it: &Launch| matches!(&self.bodies[it.kernel.0], KernelBody::Cells(_, schedule) if schedule.has_stages());
        let tiled = if self.plan.steps[step.0].launches.iter().any(has_stages) {
            Err(Hazard::Stages)
        } else if self.plan.steps[step.0].samples.is_some() {
            Err(Hazard::Place)
        } else {
            self.dependences.tiled(step)
        };
        let space = match tiled {
            Ok(space) => space,
            Err(hazard) => {
                let group = self.plain_group(vec![step], Some(Obstacle::Hazard(hazard)));
                self.add(around, group);
                let Some(samples) = &self.plan.steps[step.0].samples else {
                    return vec![Event::Barrier(Obstacle::CannotWait(span), span)];
                };
                // It runs at once whenever its places are new.
                let (work, space) = (SideWork::Sample(step), samples.space);
                return vec![
                    Event::Side { work, space, span, is_conditional: false },
                    Event::Interruption(span),
                ];
            }
        };
        let domains = nests.nests.iter().map(|nest| nest.domain(program));
        let share = domains.map(|it| it.typical().cells() as f64 / it.whole.cells() as f64);
        let share = share.fold(0.0, f64::max);
        let call = Call { step, span, space, share, times: 1.0, is_conditional: false };
        // A selection that turns out small is copied back, which tiles cannot do.
        let mut ranges = nests.selections.iter().flat_map(|it| &it.ranges).filter(|it| !it.fixed);
        let may_be_small = ranges.any(|it| it.lo.known().and(it.hi.known()).is_none())
            && nests.double_buffered.iter().any(|it| it.rotated.is_empty());
        [Event::Call(call)]
            .into_iter()
            .chain(may_be_small.then_some(Event::Interruption(span)))
            .collect()
    }

    /// Values that no waiting call has a part in are collected at once, and applied in the tiles.
    fn scatter(&mut self, action: &Action, span: SourceSpan) -> Option<Event> {
        let (program, barrier) =
            (&self.plan.program, Event::Barrier(Obstacle::CannotWait(span), span));
        match *action {
            Action::Collect { scatter, ref selection } => {
                let view = &program.views[program.scatters[scatter.0].values.0];
                let cells =
                    Domain::of(&program.grids, view.space, Some(selection)).typical().cells();
                self.collected.insert(scatter, cells.saturating_mul(view.values() as i64));
                self.plan.scatters[scatter.0]
                    .reads
                    .iter()
                    .any(|it| self.changing.contains(it))
                    .then_some(barrier)
            }
            Action::Scatter(id) => {
                let field = program.scatters[id.0].field;
                let is_small =
                    self.collected.get(&id).is_some_and(|&it| is_sparse(program, it, field));
                let (work, space) = (SideWork::Scatter(id), program.fields[field.0].space);
                Some(if is_small {
                    Event::Side { work, space, span, is_conditional: false }
                } else {
                    barrier
                })
            }
            _ => None,
        }
    }

    /// Only one over most cells gains.
    fn reduction(&self, action: &Action) -> Option<Event> {
        let reduction = action.reduction()?;
        let domain = self.dependences.nests.reductions[reduction.0].domain(&self.plan.program);
        let (ir, space) =
            (&self.dependences.nests.ir, self.plan.program.reductions[reduction.0].space);
        (2 * domain.typical().cells() > domain.whole.cells()
            && self.dependences.is_tiled_query(&ir.terms_of(reduction)))
        .then_some(Event::Reduction(reduction, space))
    }

    fn can_join(&self, inner: &Inner) -> bool {
        is_ring(&inner.events) && !(inner.repeats() && self.streams_in_place(&inner.events))
    }

    /// Whether one such step follows itself, with its companions, unless something else runs under a condition.
    fn streams_in_place(&self, events: &[Event]) -> bool {
        let certain = events.iter().filter(|event| match event {
            Event::Call(Call { is_conditional, .. }) | Event::Side { is_conditional, .. } => {
                !is_conditional
            }
            other => matches!(other, Event::Swap),
        });
        let certain = certain.map(|it| if let Event::Call(call) = it { Some(call) } else { None });
        let calls = certain.collect::<Option<Vec<_>>>().unwrap_or_default();
        let is_companion = |other: &Call, streaming: &Call| {
            other.space == streaming.space
                && accompanies(self.plan, self.dependences.nests, other.step, streaming.step)
        };
        let streaming = calls.iter().find(|call| self.model(call, true).is_some());
        streaming.is_some_and(|lead| {
            calls.iter().all(|it| it.step == lead.step || is_companion(it, lead))
        })
    }

    fn model(&self, call: &Call, in_place: bool) -> Option<Model<'_>> {
        Model::new(self.plan, call.step, self.cpu, in_place)
    }

    /// Makes the groups of a loop or branch that is no part of an outer one.
    fn settle(&mut self, around: SourceSpan, inner: &Inner) {
        for space in calls(&inner.events).map(|call| call.space).unique() {
            let seen_from_space = |event: &Event| match *event {
                Event::Call(Call { space: other, span, is_conditional, .. })
                | Event::Side { space: other, span, is_conditional, .. }
                    if other != space =>
                {
                    match is_conditional {
                        true => Event::Interruption(span),
                        false => Event::Barrier(Obstacle::OtherWork(span), span),
                    }
                }
                _ => event.clone(),
            };
            let mut events = inner.events.iter().map(seen_from_space).collect_vec();
            let is_barrier = |event: &Event| matches!(event, Event::Barrier(..));
            let last = events.iter().rposition(is_barrier).filter(|_| inner.repeats());
            events.rotate_left(last.map_or(0, |last| last + 1));
            for chain in events.split_inclusive(is_barrier) {
                let end = match chain.last() {
                    Some(&Event::Barrier(obstacle, _)) => Some(obstacle),
                    _ if inner.repeats() => None,
                    _ => Some(inner.iterations.map_or(Obstacle::Conditional, |_| Obstacle::Once)),
                };
                self.last_steps.extend(steps_before_reduction(chain, space));
                self.group(chain, end).into_iter().for_each(|group| self.add(around, group));
            }
        }
    }

    /// `end` says why the events do not follow themselves, if they do not.
    fn group(&self, events: &[Event], end: Option<Obstacle>) -> Option<Group> {
        let work = |call: &Call| {
            let bytes = self.model(call, false).map_or(0, |model| model.cell_bytes) as f64;
            bytes * call.share * call.times
                / if call.is_conditional { MANY_ITERATIONS } else { 1.0 }
        };
        let by_work =
            calls(events).sorted_by(|a, b| work(a).total_cmp(&work(b))).rev().collect_vec();
        let (lead, model) =
            by_work.first().and_then(|lead| Some((lead, self.model(lead, false)?)))?;
        let large = by_work.iter().filter(|call| call.share > 0.5 && !call.is_conditional);
        let reduction = events.iter().find_map(|event| match *event {
            Event::Reduction(id, space) if space == lead.space => Some(id),
            _ => None,
        });
        let steps = large.clone().map(|call| (call.step, call.times / lead.times));
        let model = model
            .among(steps, self.plan)
            .with(reduction.map(|id| &self.plan.reductions[id.0].launch), self.plan);
        let (fuses, repeats) = (
            large.count() + usize::from(reduction.is_some()) > 1,
            end.is_none() || lead.times > 1.0,
        );
        let obstacle = match model.outgrows_caches(self.cpu, repeats || !fuses) {
            true => end.filter(|_| !repeats),
            false => Some(Obstacle::FitsCaches),
        };

        let in_place = by_work.iter().find_map(|call| self.model(call, true));
        let (skewed, in_place) =
            (model.candidates(repeats), in_place.map_or(Vec::new(), |it| it.candidates(true)));
        let tried = match obstacle {
            None if end.is_none() && self.streams_in_place(events) => in_place.clone(),
            Some(obstacle) if obstacle == Obstacle::FitsCaches || !fuses => {
                vec![Candidate::plain()]
            }
            _ => skewed.clone(),
        };
        let streams = matches!(tried[0].strategy, Strategy::InPlace(_));
        let interruptions = events.iter().filter_map(|event| match event {
            Event::Interruption(span) => Some(*span),
            Event::Call(Call { span, is_conditional: true, .. }) | Event::Side { span, .. }
                if streams =>
            {
                Some(*span)
            }
            _ => None,
        });
        let side_work = events.iter().filter_map(|event| {
            if let Event::Side { work, .. } = event { Some(*work) } else { None }
        });
        Some(Group {
            gathering: Gathering::Calls {
                fuses,
                ending: reduction.map(|reduction| Ending {
                    reduction,
                    fusion: None,
                    overlap: None,
                }),
                side_work: side_work.collect(),
            },
            tried: tried.len(),
            candidates: [tried, skewed, in_place]
                .concat()
                .into_iter()
                .unique_by(|it| it.name.clone())
                .collect(),
            interruptions: interruptions.collect(),
            ..self.plain_group(by_work.iter().map(|call| call.step).collect(), obstacle)
        })
    }

    fn plain_group(&self, steps: Vec<StepId>, obstacle: Option<Obstacle>) -> Group {
        Group {
            name: format!("{}#{}", self.plan.steps[steps[0].0].name, steps[0].0),
            steps,
            gathering: Gathering::Calls { fuses: false, ending: None, side_work: Vec::new() },
            candidates: vec![Candidate::plain()],
            tried: 1,
            obstacle,
            interruptions: Vec::new(),
        }
    }

    fn add(&mut self, span: SourceSpan, group: Group) {
        match self.loops.last_mut().filter(|last| last.span == span) {
            Some(last) => last.groups.push(group),
            None => self.loops.push(Loop { span, groups: vec![group] }),
        }
    }
}
