//! What a gradient keeps, and how often it repeats a step.

use itertools::Itertools;
use stencilc_plan::{KernelSource, place};
use stencilc_runtime::default_gradient_memory;
use stencilc_runtime::device::amount;
use stencilc_runtime::execute::{Forecast, Snapshots};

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

impl Explainer<'_> {
    pub(super) fn gradients(&self, memory: GradientMemory) -> Vec<Section> {
        let budget = match memory {
            GradientMemory::Given(bytes) => bytes,
            GradientMemory::ShareOf(free) => default_gradient_memory(self.host.plan(), free),
        };
        Forecast::all(self.host.plan()).iter().map(|it| self.gradient(it, budget)).collect()
    }

    fn gradient(&self, forecast: &Forecast, budget: u64) -> Section {
        let (sizes, taped) = (forecast.sizes(budget), forecast.taped(ASSUMED_ITERATIONS));
        let (bytes, stretches) = (forecast.bytes(&taped), taped.marks.saturating_add(1));
        let kept = taped
            .fields
            .keys()
            .map(|&it| self.name(it))
            .unique()
            .chain((taped.scalars > 0).then_some("scalars"))
            .join(", ");
        let held =
            forecast.fields.iter().map(|&it| self.name(it)).unique().chain(["scalars"]).join(", ");
        let assumption = if forecast.bytes(&forecast.taped(1)) != bytes {
            format!(", if each loop of unknown length runs {ASSUMED_ITERATIONS} times")
        } else if forecast.bytes(&forecast.taped(0)) != bytes {
            " at most".into()
        } else {
            String::new()
        };
        let repeats = if budget < sizes.least_budget() {
            "none, as the budget is too small".into()
        } else if stretches > MOST_STRETCHES {
            format!("not worked out for more than {MOST_STRETCHES} steps")
        } else {
            let (runs, snapshots) = Snapshots::rehearse(sizes, stretches, bytes / stretches);
            format!(
                "a step runs forward {runs:.2} times on average, with up to {}",
                counted(snapshots as u64 + 1, "snapshot")
            )
        };
        let lines = vec![
            ("keeps", if kept.is_empty() { "nothing".into() } else { kept }),
            ("tape", format!("{} for {}{assumption}", amount(bytes), counted(taped.marks, "step"))),
            ("snapshot", format!("{}: {held}", amount(sizes.snapshot))),
            (
                "budget",
                format!(
                    "{} on each rank's CPU; the least is {}",
                    amount(budget),
                    amount(sizes.least_budget())
                ),
            ),
            ("repeats", repeats),
        ];
        (format!("{}: gradient", place(self.program, forecast.span)), lines)
    }
}
