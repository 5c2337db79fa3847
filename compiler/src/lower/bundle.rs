//! Chooses the kernels of a GPU whose launches are so small that several are better done by one.

use itertools::Itertools;
use stencilc_plan::{BUNDLE_WORDS, Bundled, FieldId, KernelId, Plan, Space, Step};

use super::Lowering;
use crate::kernel::{KernelBody, Nest, Schedule};

/// Two for each thread of the one block that does the work. No card has been timed for it.
const MOST_CELLS: i64 = 1024;
/// Each is compiled a second time.
const MOST_KERNELS: usize = 64;
/// The values of a larger body would not fit the registers of so large a block.
const MOST_VALUES: usize = 200;
/// A region is mostly a face or an edge, and there are up to 26.
const REGION_TEAM: u32 = 32;

impl Lowering<'_> {
    /// It takes the repeated steps on coarse levels and other lesser grids, with their ghost cells.
    /// Several ranks would send messages between any two.
    pub(super) fn bundle(&mut self, plan: &Plan, repeated: &[bool]) {
        if self.host.is_some() || plan.program.ranks > 1 {
            return;
        }
        let cells_of = |space: Space| space.whole(&plan.program.grids).cells();
        let cells =
            |step: &Step| step.launches.iter().map(|it| cells_of(it.space)).max().unwrap_or(0);
        let steps = plan.steps.iter().zip(repeated).filter(|it| *it.1).map(|it| it.0);
        let steps = steps.sorted_by_key(|step| cells(step)).collect_vec();
        let most = steps.last().map_or(0, |largest| MOST_CELLS.min(cells(largest) / 2));
        let kernels = steps.into_iter().filter(|step| cells(step) <= most).flat_map(|step| {
            let is_small = |it: &FieldId| cells_of(plan.program.fields[it.0].space) <= most;
            let ghosts = step
                .pack_kernels
                .iter()
                .filter(move |packs| packs.fields.iter().all(is_small))
                .flat_map(|packs| {
                    let rules = packs.fields.iter().filter_map(|it| plan.fields[it.0].boundary);
                    rules.chain([packs.copy])
                });
            step.launches.iter().map(|it| it.kernel).chain(ghosts)
        });
        let members = kernels.unique().filter_map(|it| self.bundled(it));
        let members = members.take(MOST_KERNELS).collect_vec();
        if members.len() > 1 {
            self.table.add("bundle", KernelBody::Bundle(members), true);
        }
    }

    /// Its threads must not wait for each other, as a team is no whole block.
    fn bundled(&self, id: KernelId) -> Option<Bundled> {
        let (whole, kernel) = self.table.get(id);
        let team = match whole {
            KernelBody::Cells(body, Schedule { nest: Nest::Gpu(_), .. })
                if !body.reduces()
                    && body.domain.sweep.is_none()
                    && body.instances(&[[0; _]]).len() <= MOST_VALUES =>
            {
                kernel.threads
            }
            KernelBody::Copy(_) | KernelBody::Boundary(_) => REGION_TEAM,
            _ => return None,
        };
        let fits = whole.address_arguments().len() < BUNDLE_WORDS / 4;
        (kernel.expected && fits).then_some(Bundled { kernel: id, team })
    }
}
