//! Numbers the ghost regions that a plan needs, and finds those that a launch reads or spoils.

use std::array::from_fn;
use std::collections::BTreeMap;

use stencilc_plan::{CellBox, FieldId, GhostRegion, Launch, Need, Plan, Point};

use super::geometry::{is_read_from, may_derive_from};

/// For each storage, the regions that any launch needs of any of its fields.
pub struct Ghosts<'a> {
    plan: &'a Plan,
    regions: Vec<Vec<Known<'a>>>,
}

pub struct Known<'a> {
    pub component: usize,
    pub region: &'a GhostRegion,
    /// The regions that lie within this one, itself among them.
    pub covers: Vec<usize>,
}

/// One of the ghost regions of a field's storage.
#[derive(Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Ghost {
    pub field: FieldId,
    pub region: usize,
}

impl<'a> Ghosts<'a> {
    pub fn new(plan: &'a Plan) -> Self {
        let steps = plan.steps.iter().chain(plan.swaps.iter().map(|(_, step)| step));
        let queries = plan.reductions.iter().chain(&plan.views).map(|query| &query.launch);
        let launches = steps.flat_map(|step| &step.launches).chain(queries);
        let mut regions: Vec<Vec<Known>> = plan.storages.iter().map(|_| Vec::new()).collect();
        let needs = launches.flat_map(|it| it.needs.iter().chain(&it.placed_needs));
        for need @ &Need { field, component, ref region } in needs {
            let regions = &mut regions[plan.fields[field.0].storage.0];
            if !regions.iter().any(|known| known.is(need)) {
                regions.push(Known { component, region, covers: Vec::new() });
            }
        }
        for regions in &mut regions {
            for outer in 0..regions.len() {
                let Known { component, region, .. } = regions[outer];
                let is_within =
                    |it: &Known| it.component == component && it.region.is_within(region);
                regions[outer].covers =
                    (0..regions.len()).filter(|&at| is_within(&regions[at])).collect();
            }
        }
        Self { plan, regions }
    }

    /// By storage.
    pub fn counts(&self) -> Vec<usize> {
        self.regions.iter().map(Vec::len).collect()
    }

    /// The regions that a launch needs, but for those that it never gets to from this global box.
    pub fn read_by(&self, launch: &Launch, cells: &CellBox) -> impl Iterator<Item = Ghost> {
        let placed = launch.placed_needs.iter().filter(|_| !cells.is_empty());
        let shifted = launch.needs.iter().filter(move |need| {
            // A need can be shallower than its shift, if the selection keeps away from the wall.
            let side = need.region.side();
            let shift =
                from_fn(|axis| side[axis] * launch.reach[usize::from(side[axis] > 0)][axis]);
            is_read_from(self.plan.program.grid_of(need.field), shift, cells)
        });
        shifted.chain(placed).filter_map(|need @ &Need { field, .. }| {
            Some(Ghost { field, region: self.of(field).iter().position(|known| known.is(need))? })
        })
    }

    /// The regions that go stale when one component is written in this global box.
    pub fn spoilt_by(
        &self,
        (field, component): (FieldId, usize),
        cells: &CellBox,
    ) -> impl Iterator<Item = Ghost> {
        let grid = self.plan.program.grid_of(field);
        self.of(field).iter().enumerate().filter_map(move |(region, known)| {
            let is_spoilt =
                known.component == component && may_derive_from(grid, known.region.depth, cells);
            is_spoilt.then_some(Ghost { field, region })
        })
    }

    pub fn get(&self, ghost: Ghost) -> &Known<'a> {
        &self.of(ghost.field)[ghost.region]
    }

    /// By field, side and component. Whole layers of one side come first, as the box around them.
    pub fn merged(
        &self,
        ghosts: impl Iterator<Item = Ghost>,
    ) -> BTreeMap<(FieldId, Point, usize), Vec<GhostRegion>> {
        let mut merged = BTreeMap::<_, Vec<GhostRegion>>::new();
        for ghost in ghosts {
            let &Known { component, region, .. } = self.get(ghost);
            let regions = merged.entry((ghost.field, region.side(), component)).or_default();
            match regions.first_mut().filter(|first| first.limits.is_empty()) {
                _ if !region.limits.is_empty() => regions.push(region.clone()),
                None => regions.insert(0, region.clone()),
                Some(GhostRegion { depth, .. }) => {
                    *depth = from_fn(|axis| {
                        std::cmp::max_by_key(depth[axis], region.depth[axis], |it| it.abs())
                    });
                }
            }
        }
        merged
    }

    fn of(&self, field: FieldId) -> &[Known<'a>] {
        &self.regions[self.plan.fields[field.0].storage.0]
    }
}

impl Known<'_> {
    fn is(&self, need: &Need) -> bool {
        self.component == need.component && *self.region == need.region
    }
}
