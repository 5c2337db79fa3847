//! What a gradient keeps, and how often it repeats a step.

use itertools::Itertools;
use stencilc_compiler::ir::{Input, Op};
use stencilc_plan::{Action, FieldId, KernelSource, Statement, Tape, place};
use stencilc_runtime::default_gradient_memory;
use stencilc_runtime::device::amount;
use stencilc_runtime::execute::{SCALAR_BYTES, STRETCH_BYTES, Snapshots, sizes_of};

use super::{Explainer, Section, counted};

/// For a loop whose length only the run knows.
const ASSUMED_ITERATIONS: u64 = 1000;
/// Longer calls take too long to rehearse.
const MOST_STRETCHES: u64 = 10_000_000;

/// In bytes.
#[derive(Clone, Copy)]
pub enum GradientMemory {
    Given(u64),
    /// The default, on a device with so much free.
    ShareOf(u64),
}

/// What a call puts on its tape, if it takes the costlier of any two branches.
#[derive(Clone, Copy, Default)]
struct Taped {
    bytes: u64,
    marks: u64,
    is_assumed: bool,
}

impl Explainer<'_> {
    pub(super) fn gradients(&self, memory: GradientMemory) -> Vec<Section> {
        let plan = self.host.plan();
        let budget = match memory {
            GradientMemory::Given(bytes) => bytes,
            GradientMemory::ShareOf(free) => default_gradient_memory(plan, free),
        };
        let mut blocks = plan.program.entry_points().map(|it| &it.body[..]).collect_vec();
        plan.program.walk(|statement, _| blocks.extend(plan.program.blocks(&statement.action)));
        let tails =
            blocks.into_iter().flat_map(|block| (0..block.len()).map(move |start| &block[start..]));
        tails.filter_map(|tail| self.gradient(tail, budget)).collect()
    }

    /// If the statements begin with one.
    fn gradient(&self, statements: &[Statement], budget: u64) -> Option<Section> {
        let Statement { span, action: Action::Tape(Tape::Begin { fields, .. }) } =
            statements.first()?
        else {
            return None;
        };
        let call = &statements
            [..statements.iter().position(|it| it.action == Action::Tape(Tape::Turn))?];
        let mut tapes = Vec::new();
        self.host.plan().program.walk_block(call, 0, &mut |it, _| {
            tapes.extend(if let Action::Tape(tape) = &it.action { Some(tape) } else { None });
        });
        let (sizes, taped) =
            (sizes_of(tapes.iter().copied(), budget, |it| self.bytes(it)), self.taped(call));
        let kept = tapes.iter().filter_map(|it| {
            if let Tape::KeepField { field, .. } = it { Some(self.original(*field)) } else { None }
        });
        let scalars = tapes
            .iter()
            .map(|it| if let Tape::Keep(values) = it { values.len() as u64 } else { 0 })
            .sum();
        let kept = kept
            .unique()
            .map(|it| format!("the old {}", self.name(it)))
            .chain([counted(scalars, "scalar")])
            .join(", ");
        let assumption = if taped.is_assumed {
            format!(", if each loop of unknown length runs {ASSUMED_ITERATIONS} times")
        } else {
            String::new()
        };
        let held = fields.iter().map(|&it| self.name(it)).unique().chain(["scalars"]).join(", ");
        let stretches = taped.marks.saturating_add(1);
        let repeats = if budget < sizes.least_budget() {
            "none, as the budget is too small".into()
        } else if stretches > MOST_STRETCHES {
            format!("not worked out for more than {MOST_STRETCHES} steps")
        } else {
            let (runs, snapshots) = Snapshots::rehearse(sizes, stretches, taped.bytes / stretches);
            format!(
                "a step runs forward {runs:.2} times on average, with up to {}",
                counted(snapshots as u64 + 1, "snapshot")
            )
        };
        let lines = vec![
            ("keeps", kept),
            (
                "tape",
                format!("{} for {}{assumption}", amount(taped.bytes), counted(taped.marks, "step")),
            ),
            ("snapshot", format!("{}: {held}", amount(sizes.snapshot))),
            (
                "budget",
                format!(
                    "{} on each rank's CPU, and at least {} are needed",
                    amount(budget),
                    amount(sizes.least_budget())
                ),
            ),
            ("repeats", repeats),
        ];
        Some((format!("{}: gradient", place(self.program, *span)), lines))
    }

    /// The field whose old values a nameless one takes.
    fn original(&self, field: FieldId) -> FieldId {
        let lines =
            self.ir.steps.iter().flat_map(|it| &it.assignments).filter(|it| it.field == field);
        let mut copied = lines.filter_map(|line| match self.ir.graph[line.value].op {
            Op::Input(Input::Read(of, _)) => Some(of),
            _ => None,
        });
        copied.find(|_| self.program.fields[field.0].is_temporary()).unwrap_or(field)
    }

    fn bytes(&self, field: FieldId) -> u64 {
        self.host.plan().storage(field).bytes() as u64
    }

    fn taped(&self, block: &[Statement]) -> Taped {
        let mut all = Taped::default();
        for Statement { action, .. } in block {
            let blocks = self.host.plan().program.blocks(action).map(|inner| self.taped(inner));
            let mut own = blocks.max_by_key(|it| it.bytes).unwrap_or_default();
            let times = match action {
                Action::For { from, to, .. } => from
                    .known()
                    .zip(to.known())
                    .map(|(from, to)| to.saturating_sub(from).max(0) as u64),
                Action::Loop(_) => None,
                _ => Some(1),
            };
            match action {
                Action::Tape(Tape::Mark) => (own.marks, own.bytes) = (1, STRETCH_BYTES),
                Action::Tape(Tape::Keep(values)) => own.bytes = values.len() as u64 * SCALAR_BYTES,
                Action::Tape(Tape::KeepField { field, .. }) => own.bytes = self.bytes(*field),
                _ => {}
            }
            let add = |sum: u64, each: u64| {
                sum.saturating_add(each.saturating_mul(times.unwrap_or(ASSUMED_ITERATIONS)))
            };
            let is_assumed = all.is_assumed || own.is_assumed || times.is_none() && own.bytes > 0;
            all = Taped {
                bytes: add(all.bytes, own.bytes),
                marks: add(all.marks, own.marks),
                is_assumed,
            };
        }
        all
    }
}
