//! Prices whole steps by the model of a card. The figures rank candidates, and measure nothing.

use stencilc_plan::{Candidate, Program, ReductionId, Result, Space};

use crate::analysis::ghosts;
use crate::ir::{Ir, LoopNest, StepNests};
use crate::kernel::body::{BodyBuilder, Built};
use crate::memory::Memory;
use crate::schedule::{self, Scheduler};

const LAUNCH_SECONDS: f64 = 3e-6;
const EXCHANGE_SECONDS: f64 = 2e-5;
/// For each cell of a body that is too large for the model: more than any that it prices.
const UNPRICED_SECONDS: f64 = 1e-8;
/// Fewer cells do not fill a card, which the model takes for granted.
const SMALL_GRID: i64 = 1 << 18;

pub fn is_small(program: &Program, space: Space) -> bool {
    let axes = &program.grids[space.grid.0].axes;
    space.axes().map(|axis| axes[axis].largest_block()).fold(1, i64::saturating_mul) < SMALL_GRID
}

/// The launches of a step or a reduction.
pub struct Priced(pub Vec<Offer>);

pub struct Offer {
    pub built: Built,
    shortlist: Vec<schedule::PricedSchedule>,
    cells: f64,
    overhead: f64,
}

impl Priced {
    pub fn step(ir: &Ir, memory: &Memory, step: &StepNests) -> Result<Self> {
        let offer = |nest: &LoopNest| {
            let builder = BodyBuilder::new(ir, memory.maps(), &step.double_buffered, nest.space);
            Ok(Offer::new(ir, memory, nest, builder.assignments(nest, &step.selections)?))
        };
        step.nests.iter().map(offer).collect::<Result<_>>().map(Self)
    }

    pub fn reduction(ir: &Ir, memory: &Memory, nest: &LoopNest, id: ReductionId) -> Result<Self> {
        let builder = BodyBuilder::new(ir, memory.maps(), &[], nest.space);
        Ok(Self(vec![Offer::new(ir, memory, nest, builder.reductions(nest, &ir.reduced_by(id))?)]))
    }

    /// The schedules for the slowest launch, the best first.
    pub fn schedules(&self) -> impl Iterator<Item = &schedule::PricedSchedule> {
        let slowest = self.0.iter().max_by(|a, b| a.least_seconds().total_cmp(&b.least_seconds()));
        slowest.into_iter().flat_map(|offer| &offer.shortlist)
    }

    /// If all launches follow this schedule, or else take the plain one.
    pub fn seconds(&self, lead: Option<&schedule::PricedSchedule>) -> f64 {
        self.0.iter().map(|offer| offer.seconds(offer.following(lead))).sum()
    }

    pub fn least_seconds(&self) -> f64 {
        self.0.iter().map(Offer::least_seconds).sum()
    }
}

impl Offer {
    fn new(ir: &Ir, memory: &Memory, nest: &LoopNest, built: Built) -> Self {
        let (program, storages) = (&ir.program, &memory.storages);
        let extents = nest.extents(program);
        let scheduler = Scheduler {
            body: &built.body,
            storages,
            extents,
            repeated: true,
            target: memory.target,
        };
        let exchanges = program.ranks > 1 && ghosts::reach(program, nest) != [[0; _]; 2];
        Self {
            shortlist: scheduler.gpu_shortlist(),
            cells: extents.iter().map(|&extent| extent as f64).product(),
            overhead: LAUNCH_SECONDS + if exchanges { EXCHANGE_SECONDS } else { 0.0 },
            built,
        }
    }

    /// The lead if it is this launch's own, and else the best that does not load in another way.
    /// Without a lead, the plain schedule.
    pub fn following(
        &self,
        lead: Option<&schedule::PricedSchedule>,
    ) -> Option<&schedule::PricedSchedule> {
        let suits = |option: &&schedule::PricedSchedule| {
            option.name == Candidate::PLAIN
                || lead.is_some_and(|lead| lead.has_ring() == option.has_ring())
        };
        let own = self
            .shortlist
            .iter()
            .find(|&option| lead.is_some_and(|lead| std::ptr::eq(lead, option)));
        own.or_else(|| self.shortlist.iter().find(suits))
    }

    fn seconds(&self, option: Option<&schedule::PricedSchedule>) -> f64 {
        self.overhead + self.cells * option.map_or(UNPRICED_SECONDS, |option| option.cost)
    }

    fn least_seconds(&self) -> f64 {
        self.seconds(self.shortlist.first())
    }
}
