//! Takes the boundary regions within one section through all calls of a chain.

use std::ops::Range;

use stencilc_plan::{CellBox, Result, StepId, Tiles};

use super::chain::Chain;
use super::links::Remainder;
use crate::boxes::around;
use crate::halo::{Job, Scope, Section};
use crate::launch::Subdomain;
use crate::step::{Prepared, Stepper};
use crate::strategy::calls::Call;

pub struct Pass<'p, 'a> {
    pub chain: &'p Chain<'a>,
    pub tiles: &'p Tiles,
    pub block: CellBox,
    pub section: Section,
    /// The last section also runs the receivers' steps, and counts the work.
    pub is_last: bool,
}

impl<'a> Pass<'_, 'a> {
    /// Collective.
    pub fn run(
        &self,
        stepper: &mut Stepper<'a>,
        calls: &[Call],
        remainders: &mut [Remainder<'a>],
    ) -> Result<()> {
        let mut links = 0..0;
        for (call, remainder) in calls.iter().zip(remainders) {
            links = links.end..links.end + remainder.links;
            match *call {
                Call::Step(_, ref waiting)
                | Call::Reduce(ref waiting, _)
                | Call::View(ref waiting, _) => {
                    self.run_routine(stepper, &waiting.prepared, remainder, links.clone())?
                }
                Call::Swap(a, b) => {
                    stepper.swap(a, b)?;
                    continue;
                }
                Call::Source(ref source) => {
                    self.run_links(&mut stepper.own, links.clone())?;
                    stepper.own.note_change(source.field);
                }
                Call::Receiver(_) => self.run_links(&mut stepper.own, links.clone())?,
            }
            leave_tiles(stepper, call.step());
            if let (Call::Receiver(receiver), true) = (call, self.is_last) {
                receiver.run(stepper, &mut remainder.aside)?;
            }
        }
        Ok(())
    }

    fn run_routine(
        &self,
        stepper: &mut Stepper<'a>,
        prepared: &Prepared,
        remainder: &Remainder<'a>,
        links: Range<usize>,
    ) -> Result<()> {
        let Stepper { own, halos, .. } = stepper;
        let (_, double_buffered, pack_kernels) = prepared.routine.parts(own.plan);
        remainder.phase.inspect(|phase| phase.begin(&mut own.fields));
        let scope = (self.section != Section::default())
            .then(|| Scope { section: self.section, skews: remainder.ghost_skews.clone() });
        halos.update_within(own, Job::ALL, &remainder.needs, pack_kernels, scope)?;
        let double_buffered = if remainder.phase.is_some() { &[] } else { double_buffered };
        double_buffered.iter().try_for_each(|it| own.fields.reserve(own.plan, it))?;
        self.run_links(own, links)?;
        stepper.commit(double_buffered, prepared)?;
        remainder.phase.inspect(|phase| phase.end(&mut stepper.own.fields));
        stepper.own.launcher.watch.timeline.inspect(|it| it.enter_tiles());
        if self.is_last { stepper.note_work(prepared, 1) } else { Ok(()) }
    }

    fn run_links(&self, own: &mut Subdomain, numbers: Range<usize>) -> Result<()> {
        for (link, all) in self.chain.links[numbers.clone()].iter().zip(&self.chain.boxes[numbers])
        {
            let left = around(all, &link.cells, &self.tiles.order);
            let boxes = left.iter().flat_map(|it| self.section.of(it, &self.block, &link.skew));
            let boxes: Vec<_> = boxes.collect();
            if !boxes.is_empty() {
                // SAFETY: the links follow the plan's operands, and the ghost cells that these read are fresh.
                unsafe { own.launcher.skewing()?.run_link(link, &boxes)? };
            }
        }
        Ok(())
    }
}

fn leave_tiles(stepper: &Stepper, step: Option<StepId>) {
    if let Some(timeline) = stepper.own.launcher.watch.timeline {
        timeline.enter_tiles();
        timeline.leave_tiles(step);
    }
}
