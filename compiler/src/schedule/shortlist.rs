//! The GPU schedules that are worth a trial, ranked by the model of a card.

use itertools::Itertools;

use super::card::{self, Work};
use super::{LARGE_BODY, Scheduler};
use crate::ir::{Instance, Op};
use crate::kernel::stream::StreamNest;
use crate::kernel::{Effect, Nest, Schedule, Source};

/// The 32-bit words that the plain schedule may load for a cell whose intermediates it recomputes.
const PLAIN_WORDS: usize = 128;

/// How much slower than the best a stream may be by the model, and still be worth a trial.
const MODEL_ERROR: f64 = 1.5;

#[derive(Clone, Debug)]
pub struct PricedSchedule {
    pub name: String,
    pub schedule: Schedule,
    /// Modelled seconds for each cell of a launch that fills the card. Comparable across bodies.
    pub cost: f64,
    /// How many share a multiprocessor, as far as the model knows.
    pub warps: i64,
}

impl Scheduler<'_> {
    /// The best first. Empty for a deep body that no nest can take.
    pub fn gpu_shortlist(&self) -> Vec<PricedSchedule> {
        let by_cost = |a: &PricedSchedule, b: &PricedSchedule| a.cost.total_cmp(&b.cost);
        let streams = self.stream_candidates().into_iter().sorted_by(by_cost).collect_vec();
        varied(&streams).into_iter().chain(self.plain_candidate()).sorted_by(by_cost).collect()
    }

    /// What the effects store for one cell.
    pub(super) fn stored_bytes(&self) -> f64 {
        let bytes = self.body.effects.iter().map(|&effect| match effect {
            Effect::Store { field, .. } => self.storage(field).element.bytes(),
            _ => 0,
        });
        bytes.sum::<usize>() as f64
    }

    fn plain_candidate(&self) -> Option<PricedSchedule> {
        let (instances, graph) = (self.few_instances()?, &self.body.graph);
        let bytes = |source| match source {
            Source::Cell { field, .. } => self.storage(field).element.bytes() as f64,
            Source::Parameter(_) => 0.0,
        };
        let (stored, loads) = (self.stored_bytes(), self.loads(&instances).collect_vec());
        let schedule = self.for_gpu();
        let innermost = schedule.order.last().copied().unwrap_or(0);
        let streams = loads.iter().map(|&(source, _)| source).unique();
        let rows = loads.iter().unique_by(|&&(source, mut at)| {
            at[innermost] = 0;
            (source, at)
        });
        let streamed = streams.map(bytes).sum::<f64>();
        let in_rows = rows.map(|&(source, _)| bytes(source)).sum::<f64>();
        let unaligned = loads.iter().filter(|(_, at)| at[innermost] != 0);
        let unaligned = unaligned.map(|&(source, _)| bytes(source)).sum::<f64>();
        let computed = instances.iter().map(|&(id, _)| card::instructions(graph, id)).sum::<f64>();
        let work = Work {
            memory: stored + streamed,
            run: (schedule.tile[innermost] * self.element_bytes()) as f64,
            // A block finds most of its neighbouring rows in its own cache. Loads off the
            // alignment go cell by cell, and ask for their sectors again.
            cache: stored + streamed + (in_rows - streamed) / 4.0 + unaligned,
            local: stored + 2.0 * loads.iter().map(|&(source, _)| bytes(source)).sum::<f64>(),
            instructions: computed + loads.len() as f64 + 20.0 / f64::from(schedule.lanes),
            latency: 0.0,
        };
        Some(PricedSchedule { name: "plain".into(), schedule, cost: work.seconds(), warps: 0 })
    }

    /// One cell's instances, unless recomputing every shifted intermediate makes them too many.
    fn few_instances(&self) -> Option<Vec<Instance>> {
        let graph = &self.body.graph;
        let (as_written, mut count) = (2 * graph.nodes().len(), 0);
        let most = as_written.max(LARGE_BODY);
        let instances = graph.instances_until(&self.body.roots(&[[0; _]]), |_| {
            count += 1;
            count > most
        });
        let loads = instances.iter().map(|&(id, _)| graph[id]);
        let loads = loads.filter(|node| matches!(node.op, Op::Input(Source::Cell { .. })));
        let words = loads.map(|node| card::words(node.ty)).sum::<usize>();
        (count <= as_written || count <= most && words <= PLAIN_WORDS).then_some(instances)
    }
}

/// The first of the ranked streams, and the first that differs from it in each way that the model
/// may misjudge. Its runners-up would be much like it, and so would their times.
fn varied(ranked: &[PricedSchedule]) -> Vec<PricedSchedule> {
    let Some(best) = ranked.first() else { return Vec::new() };
    let is_close = |it: &PricedSchedule| {
        it.has_ring() == best.has_ring() && it.cost <= MODEL_ERROR * best.cost
    };
    let prefetches = |it: &PricedSchedule| it.stream().is_some_and(|nest| nest.flow.prefetch > 0);
    let row_cells = |it: &PricedSchedule| {
        it.stream().map(|nest| nest.threads[nest.flow.lane_axis] * i64::from(nest.patch.lanes))
    };
    let other_loads =
        |it: &PricedSchedule| if best.has_ring() { prefetches(it) } else { it.has_ring() };
    let other_occupancy = |it: &PricedSchedule| {
        is_close(it) && 2 * it.warps.max(best.warps) >= 3 * it.warps.min(best.warps)
    };
    let other_tile = |it: &PricedSchedule| is_close(it) && row_cells(it) != row_cells(best);
    let ways: [&dyn Fn(&PricedSchedule) -> bool; _] = [&other_loads, &other_occupancy, &other_tile];
    let mut chosen = vec![best.clone()];
    for differs in ways {
        let is_new = |it: &&PricedSchedule| chosen.iter().all(|taken| taken.name != it.name);
        let other = ranked.iter().filter(is_new).find(|it| differs(it)).cloned();
        chosen.extend(other);
    }
    chosen
}

impl PricedSchedule {
    pub fn has_ring(&self) -> bool {
        self.stream().is_some_and(|nest| nest.ring_depth > 0)
    }

    fn stream(&self) -> Option<&StreamNest> {
        match &self.schedule.nest {
            Nest::Stream(nest) => Some(nest),
            _ => None,
        }
    }
}
