//! What the gradients of a plan will put on their tapes, as far as that is known before they run.

use std::collections::BTreeMap;

use itertools::Itertools;
use stencilc_plan::{Action, FieldId, Plan, Program, SourceSpan, Statement, Tape};

use super::snapshots::Sizes;
use super::tape::{SCALAR_BYTES, STRETCH_BYTES, sizes_of};
use crate::memory::shelf_bytes;

pub struct Forecast<'p> {
    plan: &'p Plan,
    pub span: SourceSpan,
    /// Those of a snapshot.
    pub fields: &'p [FieldId],
    call: &'p [Statement],
}

/// How often each thing goes on the tape.
#[derive(Default)]
pub struct Taped {
    pub fields: BTreeMap<FieldId, u64>,
    pub scalars: u64,
    pub marks: u64,
}

impl<'p> Forecast<'p> {
    pub fn all(plan: &'p Plan) -> Vec<Self> {
        let mut blocks = plan.program.entry_points().map(|it| &it.body[..]).collect_vec();
        plan.program.walk(|statement, _| blocks.extend(plan.program.blocks(&statement.action)));
        let tails =
            blocks.into_iter().flat_map(|block| (0..block.len()).map(move |start| &block[start..]));
        let gradient = |tail: &'p [Statement]| {
            let Statement { span, action: Action::Tape(Tape::Begin { fields, .. }) } = &tail[0]
            else {
                return None;
            };
            let turn = tail.iter().position(|it| it.action == Action::Tape(Tape::Turn))?;
            Some(Self { plan, span: *span, fields, call: &tail[..turn] })
        };
        tails.filter_map(gradient).collect()
    }

    pub fn sizes(&self, budget: u64) -> Sizes {
        let mut tapes = Vec::new();
        self.plan.program.walk_block(self.call, 0, &mut |it, _| {
            tapes.extend(if let Action::Tape(tape) = &it.action { Some(tape) } else { None });
        });
        sizes_of(tapes.into_iter(), budget, |it| shelf_bytes(self.plan, it) as u64)
    }

    /// If it takes both ways of each branch, and each loop of unknown length runs so often. With 0, it takes neither.
    pub fn taped(&self, iterations: u64) -> Taped {
        let mut taped = Taped::default();
        taped.add(&self.plan.program, self.call, 1, iterations);
        taped
    }

    pub fn bytes(&self, taped: &Taped) -> u64 {
        let fields = taped
            .fields
            .iter()
            .map(|(&field, &count)| (count, shelf_bytes(self.plan, field) as u64));
        let all = fields.chain([(taped.scalars, SCALAR_BYTES), (taped.marks, STRETCH_BYTES)]);
        all.map(|(count, bytes)| count.saturating_mul(bytes)).fold(0, u64::saturating_add)
    }

    /// The field of each shelf that it surely fills, within a budget.
    pub fn sure_shelves(&self, budget: u64) -> Vec<FieldId> {
        let (sizes, taped) = (self.sizes(budget), self.taped(0));
        let Some(room) = budget.checked_sub(sizes.least_budget()) else { return Vec::new() };
        let share = (room as f64 / self.bytes(&taped) as f64).min(1.0);
        let tape = taped.fields.iter().flat_map(|(&field, &count)| {
            std::iter::repeat_n(field, (count as f64 * share) as usize)
        });
        self.fields.repeat(2).into_iter().chain(tape).collect()
    }
}

impl Taped {
    fn add(&mut self, program: &Program, block: &[Statement], times: u64, unknown: u64) {
        for Statement { action, .. } in block {
            let repeats = match action {
                Action::For { from, to, body, .. } if !body.iter().any(Statement::may_break) => {
                    from.known()
                        .zip(to.known())
                        .map_or(unknown, |(from, to)| to.saturating_sub(from).max(0) as u64)
                }
                Action::For { .. } | Action::Loop(_) => unknown,
                _ => unknown.min(1),
            };
            program
                .blocks(action)
                .for_each(|inner| self.add(program, inner, times.saturating_mul(repeats), unknown));
            let (sum, count) = match action {
                Action::Tape(Tape::Mark) => (&mut self.marks, 1),
                Action::Tape(Tape::Keep(values)) => (&mut self.scalars, values.len() as u64),
                Action::Tape(Tape::KeepField { field, .. }) => {
                    (self.fields.entry(*field).or_default(), 1)
                }
                _ => continue,
            };
            *sum = sum.saturating_add(times.saturating_mul(count));
        }
    }
}
