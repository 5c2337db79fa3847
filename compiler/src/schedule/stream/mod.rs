//! The streaming schedules of a body: each shape of patch and block that fits a multiprocessor.

mod block;
mod tally;

use itertools::{Itertools, iproduct};

use self::block::Design;
use self::tally::Tally;
use super::card::{self, MOST_REGISTERS};
use super::{PricedSchedule, Scheduler};
use crate::ir::Op;
use crate::kernel::stream::{Flow, Iteration, Keep, Patch, Stage, Stages};
use crate::kernel::{Effect, Source};
use crate::memory::is_aligned;

const WIDEST_ACCESS: i64 = 16;
/// Of equal candidates the first is taken.
const BLOCK_THREADS: [i64; 6] = [128, 256, 384, 512, 64, 32];
const ROW_THREADS: [i64; 3] = [32, 16, 8];
/// A longer iteration would not stay in the instruction cache.
const MOST_INSTRUCTIONS: f64 = 6000.0;
/// Narrow tiles that use less of the sectors which they load are a last resort.
const LEAST_SECTOR_USE: f64 = 0.91;

impl Scheduler<'_> {
    pub(super) fn stream_candidates(&self) -> Vec<PricedSchedule> {
        let mut candidates = Vec::new();
        for flow in self.flows().unwrap_or_default() {
            let Some(stages) = Stages::of(self.body, flow) else { continue };
            if !self.shares_cells(&stages) || self.overlap_is_stored(&stages) {
                continue;
            }
            for patch in self.patches(flow) {
                let iteration = Iteration::of(self.body, self.storages, &stages, patch);
                let tally = Tally::of(self.body, &stages, &iteration);
                if tally.registers > MOST_REGISTERS || tally.instructions > MOST_INSTRUCTIONS {
                    continue;
                }
                // A ring does the prefetching itself.
                let can_have_ring = card::copies_asynchronously(self.target)
                    && flow.prefetch == 0
                    && iteration.copied_bytes() > 0;
                for uses_ring in [true, false].into_iter().filter(|&ring| can_have_ring || !ring) {
                    let (stages, iteration, tally) = (&stages, &iteration, &tally);
                    let design = Design { scheduler: self, stages, iteration, tally, uses_ring };
                    let blocks = iproduct!(ROW_THREADS, BLOCK_THREADS);
                    candidates.extend(blocks.filter_map(|(row, all)| design.candidate(row, all)));
                }
            }
        }
        let (thrifty, wasteful): (Vec<_>, Vec<_>) =
            candidates.into_iter().partition(|&(_, sector_use)| sector_use >= LEAST_SECTOR_USE);
        let taken = if thrifty.is_empty() { wasteful } else { thrifty };
        taken.into_iter().map(|(candidate, _)| candidate).collect()
    }

    /// Why there is no candidate, if there is none.
    pub fn stream_obstacle(&self) -> Option<&'static str> {
        let stages = match self.flows() {
            Ok(flows) => flows.into_iter().filter_map(|flow| Stages::of(self.body, flow)),
            Err(reason) => return Some(reason),
        };
        let stages = stages.collect_vec();
        if !stages.is_empty() && !stages.iter().any(|stages| self.shares_cells(stages)) {
            Some("it shifts nothing")
        } else if !stages.is_empty() && stages.iter().all(|stages| self.overlap_is_stored(stages)) {
            Some("it reads shifted cells of a field that it updates in place")
        } else {
            self.stream_candidates().is_empty().then_some("it is too large for a block of threads")
        }
    }

    fn flows(&self) -> Result<Vec<Flow>, &'static str> {
        let (domain, order) = (&self.body.domain, self.order());
        let wide = order.iter().copied().filter(|&axis| self.extents[axis] > 1).collect_vec();
        let (march_axis, row_axis, lane_axis) = match wide[..] {
            [.., march, row, lane] => (march, Some(row), lane),
            [march, lane] => (march, None, lane),
            _ => return Err("its cells lie along one axis"),
        };
        let has_plain_rows = self.fields().all(|field| {
            field.axes.iter().all(|map| map.tile == 1)
                && field.axes[lane_axis].step() <= 1
                && (field.components == 1 || field.component_stride > 1)
        });
        if domain.sweep.is_some() {
            return Err("it is a sweep");
        } else if domain.margin > 0 {
            return Err("it runs `with ghosts`");
        } else if self
            .body
            .graph
            .nodes()
            .any(|(_, node)| matches!(node.op, Op::Load(..) | Op::Bounce(..)))
        {
            return Err("it reads at a place");
        } else if !has_plain_rows {
            return Err("the layout of a field breaks up its rows");
        }
        let flow = |(keep, prefetch)| Flow { march_axis, row_axis, lane_axis, keep, prefetch };
        // Several rows to a thread keep enough loads under way with one iteration's lead.
        let earliest = if row_axis.is_some() { 1 } else { 2 };
        Ok(iproduct!([Keep::Costly, Keep::All], 0..=earliest).map(flow).collect())
    }

    fn patches(&self, flow: Flow) -> Vec<Patch> {
        let axis = flow.lane_axis;
        let fits = |&lanes: &i32| {
            i64::from(lanes) * self.element_bytes() <= WIDEST_ACCESS
                && self
                    .fields()
                    .all(|f| f.axes[axis].step() == 0 || is_aligned(f, axis, lanes as _))
        };
        let rows = if flow.row_axis.is_some() { &[1, 2, 3, 4, 6][..] } else { &[1] };
        let lanes = [4, 2, 1].into_iter().filter(fits).take(2);
        iproduct!(lanes, rows).map(|(lanes, &rows)| Patch { rows, lanes }).collect()
    }

    /// The stages that are loads, with their fields and components.
    fn loaded<'s>(&self, stages: &'s Stages) -> impl Iterator<Item = (&'s Stage, usize, usize)> {
        stages.list.iter().filter_map(|stage| match self.body.graph[stage.node].op {
            Op::Input(Source::Cell { field, component }) => Some((stage, field, component)),
            _ => None,
        })
    }

    /// Whether any cell is wanted in several places, or off its alignment. Else streams gain nothing.
    fn shares_cells(&self, stages: &Stages) -> bool {
        let lane = stages.flow.lane_axis;
        stages.list.iter().any(|Stage { need: [lo, hi], .. }| lo != hi || lo[lane] != 0)
    }

    /// Whether a block would load cells that another one stores. Its overlap may reach beyond one
    /// component into the next, so any component of the field counts.
    fn overlap_is_stored(&self, stages: &Stages) -> bool {
        self.loaded(stages).any(|(stage, field, _)| {
            let stores =
                |effect: &Effect| matches!(*effect, Effect::Store { field: f, .. } if f == field);
            let own_cells = stage.need == [stage.base.map(|distance| -distance); 2];
            !own_cells && self.body.effects.iter().any(stores)
        })
    }
}
