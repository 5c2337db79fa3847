//! Loop fission on the CPU: a row's loop becomes several, each with a short chain of operations.
//!
//! A processor overlaps iterations only while their waiting operations fit its queue. A long chain,
//! such as a density, a division by it and all that follows, fills the queue and leaves most units idle.

use std::cmp::Reverse;
use std::collections::BinaryHeap;

use itertools::Itertools;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Binary, Type, Unary};

use super::LARGE_BODY;
use crate::ir::{Instance, NodeId, Op};
use crate::kernel::{Body, Fission, Source};
use crate::limits::MANY_COMPONENTS;

/// How many operations may wait for their operands: usually, and in a stage on a processor with a deep queue.
pub const QUEUE: usize = 56;
pub const DEEP_QUEUE: usize = 160;
/// Times are in quarters of a cycle. These are how long each takes up its units.
const OPERATION: u32 = 1;
const LOAD: u32 = 1;
const STORE: u32 = 4;
const DIVISION: u32 = 20;
const ITERATION: u32 = 12;
/// In percent of its time by this model: an uncut collision, whose loads all come from the shared cache.
const FAR_LOADS: u32 = 125;
/// How often the parts of a loop are cut again, and at most how many places are tried each time.
const DEPTH: u32 = 2;
const PLACES: usize = 24;
/// Of one cut. The buffers of all stay in the nearest cache.
const MOST_BUFFERS: usize = 12;

struct Operation {
    instance: Instance,
    /// The operands that are operations too, by their numbers, and the others.
    operands: Vec<usize>,
    loads: Vec<Instance>,
    users: Vec<usize>,
    is_root: bool,
    latency: u32,
    divides: bool,
    can_be_stored: bool,
}

/// The operations of a loop, operands first, on a processor.
struct Chains {
    operations: Vec<Operation>,
    /// How many may wait for their operands.
    queue: usize,
}

/// For a loop along `axis` that computes the `roots`, and loads the nodes that are `staged`.
pub fn fission(
    body: &Body,
    roots: &[Instance],
    staged: &FxHashSet<NodeId>,
    axis: usize,
    queue: usize,
) -> Fission {
    let instances = body.graph.instances_until(roots, |it| staged.contains(&it.0));
    if instances.len() > LARGE_BODY
        || body.graph.nodes().any(|it| matches!(it.1.op, Op::Load(..)))
        || body.domain.sweep.is_some()
        || body.effects.len() >= MANY_COMPONENTS
    {
        return Fission::default();
    }
    let chains = Chains::new(body, &instances, roots, staged, axis, queue);
    let is_collision = !body.odd_phase.is_empty() && chains.operations.iter().any(|it| it.divides);
    let percent = if is_collision { FAR_LOADS } else { 100 };
    let loops = chains.cut((0..chains.operations.len()).collect(), DEPTH, percent);
    let earlier = loops[..loops.len() - 1].iter().map(|part| {
        chains
            .results(part)
            .into_iter()
            .map(|number| chains.operations[number].instance)
            .collect_vec()
    });
    Fission(earlier.collect())
}

/// For each node, whether it changes along a row.
pub fn varying(body: &Body, axis: usize) -> Vec<bool> {
    body.graph.uses(|op| match *op {
        Op::Coordinate(along) | Op::Local(along) => along == axis,
        Op::Input(source) => matches!(source, Source::Cell { .. }),
        _ => matches!(op, Op::Random(_)),
    })
}

impl Chains {
    fn new(
        body: &Body,
        instances: &[Instance],
        roots: &[Instance],
        staged: &FxHashSet<NodeId>,
        axis: usize,
        queue: usize,
    ) -> Self {
        let (graph, varies) = (&body.graph, varying(body, axis));
        let (mut operations, mut numbers) = (Vec::<Operation>::new(), FxHashMap::default());
        for &instance @ (id, at) in instances.iter().filter(|it| varies[it.0.index()]) {
            let (op, ty) = (graph[id].op, graph[id].ty);
            let operands = op.operands().map(|it| graph.resolve(it, at));
            let (operands, loads): (Vec<_>, Vec<_>) = operands
                .filter(|it| varies[it.0.index()] || staged.contains(&it.0))
                .partition(|it| numbers.contains_key(it));
            // Each loop that needs one of these does it anew.
            let is_load =
                matches!(op, Op::Input(_) | Op::Select(..) | Op::Cast(_)) || ty == Type::Bool;
            if is_load && operands.is_empty() {
                continue;
            }
            let operands = operands.iter().map(|it| numbers[it]).collect_vec();
            let number = operations.len();
            operands.iter().for_each(|&it: &usize| operations[it].users.push(number));
            numbers.insert(instance, number);
            let divides = matches!(op, Op::Unary(Unary::Sqrt, _) | Op::Binary(Binary::Div, ..));
            let latency = match op {
                _ if divides => 13,
                Op::Fma(..) | Op::Cast(_) => 4,
                Op::Select(..) | Op::Unary(Unary::Abs | Unary::Neg, _) => 1,
                _ if ty.is_real() => 3,
                _ => 1,
            };
            operations.push(Operation {
                instance,
                operands,
                loads,
                users: Vec::new(),
                is_root: roots.contains(&instance),
                latency: 4 * latency,
                divides,
                can_be_stored: matches!(ty, Type::F32 | Type::F64 | Type::I32 | Type::I64),
            });
        }
        Self { operations, queue }
    }

    /// Each of these sets of operations is sorted.
    fn cut(&self, all: Vec<usize>, depth: u32, percent: u32) -> Vec<Vec<usize>> {
        // What comes before the longest chains goes first, and what has time goes last.
        let mut heights = vec![0; self.operations.len()];
        for &number in all.iter().rev() {
            let operation = &self.operations[number];
            heights[number] = operation.latency
                + operation.users.iter().map(|&it| heights[it]).max().unwrap_or(0);
        }
        let places = all.iter().map(|&it| heights[it]).sorted().dedup().collect_vec();
        let parts = places
            .iter()
            .step_by(places.len().div_ceil(PLACES).max(1))
            .map(|&place| all.iter().partition::<Vec<usize>, _>(|&&it| heights[it] > place));
        let best = parts
            .take_while(|_| depth > 0)
            .filter(|(early, _)| {
                let results = self.results(early);
                (1..=MOST_BUFFERS).contains(&results.len())
                    && results.iter().all(|&it| self.operations[it].can_be_stored)
            })
            .map(|(early, late)| (self.time(&early) + self.time(&late), early, late))
            .min();
        match best {
            Some((time, early, late)) if time * 100 < self.time(&all) * percent => {
                [early, late].into_iter().flat_map(|part| self.cut(part, depth - 1, 100)).collect()
            }
            _ => vec![all],
        }
    }

    /// Those that a loop stores.
    fn results(&self, part: &[usize]) -> Vec<usize> {
        let is_result = |&number: &usize| {
            let Operation { is_root, users, .. } = &self.operations[number];
            *is_root || users.iter().any(|it| part.binary_search(it).is_err())
        };
        part.iter().copied().filter(is_result).collect()
    }

    /// Of one iteration, once the queue has filled.
    fn time(&self, part: &[usize]) -> u32 {
        let operations = || part.iter().map(|&number| &self.operations[number]);
        let outside =
            operations().flat_map(|it| &it.operands).filter(|it| part.binary_search(it).is_err());
        let loads =
            outside.unique().count() + operations().flat_map(|it| &it.loads).unique().count();
        let (results, iterations) = (self.results(part), 2 * self.queue / (part.len() + 1) + 2);
        let (mut clock, mut divider, mut waiting) = (0, 0, BinaryHeap::new());
        let mut finished = vec![0; self.operations.len()];
        let mut wait = |clock: &mut u32, ready: u32| {
            waiting.push(Reverse(ready));
            if waiting.len() > self.queue
                && let Some(Reverse(first)) = waiting.pop()
            {
                *clock = first.max(*clock);
            }
        };
        let [warm, end] = [(); 2].map(|()| {
            for _ in 0..iterations {
                for (&number, operation) in part.iter().zip(operations()) {
                    clock += OPERATION;
                    let mut ready =
                        operation.operands.iter().map(|&it| finished[it]).fold(clock, u32::max);
                    if operation.divides {
                        ready = ready.max(divider);
                        divider = ready + DIVISION;
                    }
                    finished[number] = ready + operation.latency;
                    wait(&mut clock, ready);
                    if results.binary_search(&number).is_ok() {
                        clock += STORE;
                        wait(&mut clock, finished[number]);
                    }
                }
            }
            clock
        });
        (end - warm) / iterations as u32 + loads as u32 * LOAD + ITERATION
    }
}
