//! Counts what one thread does, and keeps, in one iteration of a stream through the interior.

use std::array::from_fn;

use rustc_hash::FxHashSet;
use stencilc_plan::Reducer;

use crate::ir::{Instance, Op};
use crate::kernel::stream::{Interior, Iteration, Stages, Step};
use crate::kernel::{Body, Effect, Parameter};
use crate::schedule::card::{instructions, words};

/// For counters, bounds, and what the assembler needs to overlap instructions.
const SPARE_REGISTERS: usize = 24;
/// For the workings of a division, a maths function or an exact sum.
const SCRATCH_REGISTERS: usize = 24;
/// The iterations beside a wall need a register more for about so many reads that it may mirror.
const MIRRORED_READS: usize = 8;
const LOOP_INSTRUCTIONS: f64 = 4.0;
/// With the address and the predicate.
const ACCESS_INSTRUCTIONS: f64 = 3.0;
const SUM_INSTRUCTIONS: f64 = 24.0;

#[derive(Default)]
pub struct Tally {
    pub instructions: f64,
    /// The bytes of shuffles and of shared memory's reads and writes.
    pub exchanged: usize,
    pub published: usize,
    pub registers: usize,
    pub carried_registers: usize,
}

impl Tally {
    pub fn of(body: &Body, stages: &Stages, iteration: &Iteration) -> Self {
        let (graph, lanes) = (&body.graph, iteration.patch.lanes as usize);
        let size = |(id, _): Instance| words(graph[id].ty);
        let truth = Interior::of(body, iteration).truth;
        let published = iteration.published.iter().map(|&first| 4 * lanes * size(first)).sum();
        let rows_loaded = iteration.loads.len() as f64 * f64::from(iteration.patch.rows);
        let mut tally = Self {
            instructions: LOOP_INSTRUCTIONS
                + iteration.published.len() as f64
                + rows_loaded * ACCESS_INSTRUCTIONS,
            exchanged: published,
            published,
            registers: 0,
            carried_registers: iteration.carried.iter().map(|&value| size(value)).sum(),
        };
        // Going backward, a value is live from its last use until the step that makes it.
        let mut live: FxHashSet<_> =
            iteration.carried.iter().map(|&v| iteration.successor(v)).collect();
        let mut held = tally.carried_registers;
        for &step in iteration.steps.iter().rev() {
            let (made, used): (Vec<_>, Vec<_>) = match step {
                Step::Compute(value @ (id, at)) => {
                    if !matches!(graph[id].op, Op::Select(test, ..) if truth[test.index()].is_some())
                    {
                        tally.instructions += instructions(graph, id);
                    }
                    (vec![value], graph[id].op.operands().map(|id| graph.resolve(id, at)).collect())
                }
                Step::Shuffle { to, from, .. } => {
                    tally.instructions += size(to) as f64;
                    tally.exchanged += 4 * size(to);
                    (vec![to], vec![from])
                }
                Step::Receive { first, .. } => {
                    tally.instructions += 1.0;
                    tally.exchanged += 4 * lanes * size(first);
                    (iteration.lanes(first).collect(), Vec::new())
                }
                Step::Deliver { row } => {
                    let effects = body.effects.iter().map(|effect| match effect {
                        Effect::Reduce(Reducer::RealSum, _) => SUM_INSTRUCTIONS * lanes as f64,
                        _ => ACCESS_INSTRUCTIONS,
                    });
                    tally.instructions += effects.sum::<f64>();
                    (Vec::new(), body.roots(&iteration.cells(row)))
                }
            };
            held -= made.into_iter().filter(|value| live.remove(value)).map(size).sum::<usize>();
            for value in used {
                if stages.reads_cells[value.0.index()] && live.insert(value) {
                    held += size(value);
                }
            }
            tally.registers = tally.registers.max(held);
        }
        tally.add_load_free(body, iteration, &truth);
        tally.registers += overhead(body, iteration)
            + queue_heads(body, iteration)
            + mirrored_reads(body, stages, iteration, &truth) / MIRRORED_READS;
        tally
    }

    /// What reads no cell is computed once for all offsets that make no difference to it. What does
    /// not change along the march leaves the loop, and takes a register.
    fn add_load_free(&mut self, body: &Body, iteration: &Iteration, truth: &[Option<bool>]) {
        let (graph, march, mut pending) =
            (&body.graph, iteration.flow.march_axis, iteration.load_free.clone());
        let mut axes = Vec::<u8>::new();
        for (id, node) in graph.nodes() {
            let own = match node.op {
                Op::Coordinate(axis) | Op::Local(axis) => 1 << axis,
                Op::Random(_) => u8::MAX,
                _ => 0,
            };
            let mask = node.op.operands().fold(own, |mask, id| mask | axes[id.index()]);
            axes.push(if truth[id.index()].is_some() { 0 } else { mask });
        }
        let mut seen = FxHashSet::default();
        while let Some((id, at)) = pending.pop() {
            let varies = |axis: usize| axes[id.index()] >> axis & 1 == 1;
            let at = from_fn(|axis| if varies(axis) { at[axis] } else { 0 });
            if !seen.insert((id, at)) {
                continue;
            }
            if varies(march) {
                self.instructions += instructions(graph, id);
                pending.extend(graph[id].op.operands().map(|id| graph.resolve(id, at)));
            } else if !matches!(graph[id].op, Op::Constant(_) | Op::Input(_)) {
                self.registers += words(graph[id].ty);
            }
        }
    }
}

/// The choices between two cells that the interior does not have to make.
fn mirrored_reads(
    body: &Body,
    stages: &Stages,
    iteration: &Iteration,
    truth: &[Option<bool>],
) -> usize {
    let chooses = |step: &&Step| {
        matches!(step, Step::Compute((id, _)) if matches!(body.graph[*id].op, Op::Select(test, a, b)
            if truth[test.index()].is_some() && [a, b].iter().all(|it| stages.reads_cells[it.index()])))
    };
    iteration.steps.iter().filter(chooses).count()
}

/// The assembler avoids moves by giving a queue's newest value a register of its own, in which it
/// mostly stays, even where the oldest value of another queue has just freed one.
fn queue_heads(body: &Body, iteration: &Iteration) -> usize {
    let heads = iteration
        .carried
        .iter()
        .filter(|&&value| !iteration.carried.contains(&iteration.successor(value)));
    let computed =
        heads.map(|&(id, _)| body.graph[id]).filter(|node| !matches!(node.op, Op::Input(_)));
    computed.map(|node| words(node.ty)).sum::<usize>() * 3 / 4
}

fn overhead(body: &Body, iteration: &Iteration) -> usize {
    let is_involved = |(id, _)| instructions(&body.graph, id) >= 10.0;
    let scratch = usize::from(body.graph.nodes().any(is_involved)) + body.real_sums();
    let fields = body.parameters.iter().filter(|p| matches!(p, Parameter::Field { .. })).count();
    SPARE_REGISTERS + scratch * SCRATCH_REGISTERS + 2 * fields + 2 * iteration.patch.rows as usize
}
