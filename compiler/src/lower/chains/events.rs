//! What an iteration of a loop does, as far as chains care.

use itertools::Itertools;
use stencilc_plan::{Obstacle, ReductionId, SideWork, SourceSpan, Space, StepId};

/// An inner loop of no more iterations is as good as written out in its outer one.
pub const FEW_ITERATIONS: f64 = 8.0;

/// What an iteration does, in order.
#[derive(Clone)]
pub enum Event {
    Call(Call),
    /// Trades allocations in every iteration, which may wait like a call.
    Swap,
    /// Needs all earlier calls done: in every iteration, or only under a condition.
    Barrier(Obstacle, SourceSpan),
    /// Comes just before its barrier, if it could go through the tiles of its space.
    Reduction(ReductionId, Space),
    Interruption(SourceSpan),
    /// It goes through the tiles of a space, and is a barrier for the calls of any other.
    Side {
        work: SideWork,
        space: Space,
        span: SourceSpan,
        is_conditional: bool,
    },
}

#[derive(Clone)]
pub struct Call {
    pub step: StepId,
    pub span: SourceSpan,
    pub space: Space,
    /// Of the grid's cells.
    pub share: f64,
    /// In each iteration, if no condition stands in the way.
    pub times: f64,
    pub is_conditional: bool,
}

/// An inner loop, or one way through an `if`.
pub struct Inner {
    pub span: SourceSpan,
    pub events: Vec<Event>,
    /// `None` for a branch.
    pub iterations: Option<f64>,
}

impl Inner {
    pub fn repeats(&self) -> bool {
        self.iterations.is_some_and(|count| count > 1.0)
    }

    /// Whether it goes over the grid more than a few times.
    pub fn is_long(&self) -> bool {
        let times = self.iterations.unwrap_or(1.0);
        calls(&self.events).any(|call| times * call.times * call.share > FEW_ITERATIONS)
    }

    /// Its events as those of the loop around it.
    pub fn joined(self) -> impl Iterator<Item = Event> {
        let Self { events, iterations, .. } = self;
        events.into_iter().filter_map(move |event| match (event, iterations) {
            (Event::Call(call), Some(count)) => {
                Some(Event::Call(Call { times: call.times * count, ..call }))
            }
            (Event::Call(call), None) => Some(Event::Call(Call { is_conditional: true, ..call })),
            (Event::Side { work, space, span, .. }, None) => {
                Some(Event::Side { work, space, span, is_conditional: true })
            }
            (Event::Swap, None) => None,
            (event, _) => Some(event),
        })
    }

    pub fn as_one_event(&self) -> Option<Event> {
        let barrier = self.events.iter().find_map(|event| match *event {
            Event::Barrier(obstacle, span) => Some((obstacle, span)),
            _ => None,
        });
        let call = work(&self.events).next().map(|(_, span)| (Obstacle::OtherWork(span), span));
        let (obstacle, span) = barrier.or(call)?;
        Some(self.iterations.map_or(Event::Interruption(span), |_| Event::Barrier(obstacle, span)))
    }
}

pub fn calls(events: &[Event]) -> impl Iterator<Item = &Call> {
    events.iter().filter_map(|event| if let Event::Call(call) = event { Some(call) } else { None })
}

/// The reduction of this space that ends a chain, and the steps that each run once just before it.
pub fn steps_before_reduction(chain: &[Event], space: Space) -> Option<(ReductionId, Vec<StepId>)> {
    let [before @ .., Event::Reduction(reduction, reduced), _] = chain else { return None };
    let steps = before.iter().rev().map_while(|event| match *event {
        Event::Call(Call { step, times: 1.0, is_conditional: false, .. }) => Some(step),
        _ => None,
    });
    (*reduced == space).then(|| (*reduction, steps.collect_vec().into_iter().rev().collect()))
}

/// The calls and the side work, each with the space whose tiles could take it.
fn work(events: &[Event]) -> impl Iterator<Item = (Space, SourceSpan)> {
    events.iter().filter_map(|event| match *event {
        Event::Call(Call { space, span, .. }) | Event::Side { space, span, .. } => {
            Some((space, span))
        }
        _ => None,
    })
}

/// Whether nothing cuts these events when they repeat.
pub fn is_ring(events: &[Event]) -> bool {
    !events.iter().any(|event| matches!(event, Event::Barrier(..)))
        && work(events).map(|(space, _)| space).all_equal()
}
