//! Time blocking where caches do the work: a chain of calls runs tile by tile.
//!
//! The tiles first compute a pyramid: each launch keeps further from the sides of the block whose
//! ghost cells change. The boundary regions then follow step by step, with the usual exchanges. No
//! cell is computed twice and no ghost layer deepens, so this is legal for any rule and rank count.
//!
//! In a long chain those regions would get wide. So on several ranks, its later parts each get another pass over the tiles.
//!
//! ```text
//! step 4   b b + + . . . . + + b b      .  in tiles, first
//! step 3   b + + . . . . . . + + b      +  in tiles, once step 2 is complete
//! step 2   b b . . . . . . . . b b      b  step by step
//! step 1   b . . . . . . . . . . b
//! ```

mod chain;
mod ending;
mod links;
mod phase;

use stencilc_plan::{Ending, Result, StepId, Tiles};

use self::ending::Finale;
pub use self::phase::Phase;
use super::calls::{Call, Waiting};
use crate::boxes::around;
use crate::halo::Job;
use crate::launch::Subdomain;
use crate::step::Stepper;

/// Collective.
pub fn run_chain<'a>(
    stepper: &mut Stepper<'a>,
    calls: &[Call],
    tiles: &Tiles,
    phase: Option<Phase<'a>>,
    ending: Option<&Ending>,
) -> Result<()> {
    let plan = stepper.own.plan;
    let (mut chain, mut remainders) = links::link(stepper, calls, tiles, phase)?;
    let finale = ending.and_then(|it| Finale::of(it, calls, &remainders, &chain));
    finale.iter().for_each(|it| it.align(&mut chain));
    let block = tiles.space.block(&plan.program.grids, stepper.own.rank);
    chain.shrink_to_pyramid(&block, !tiles.shape.is_empty());
    let fused = finale.as_ref().and_then(|it| it.fused_links(plan, &chain));
    let overlap = finale.and_then(|it| it.overlapping(plan));
    let in_tiles = fused.as_ref().unwrap_or(&chain.links);
    let kernels = chain.links.iter().chain(in_tiles.last()).map(|link| link.kernel);
    stepper.own.launcher.require(kernels.chain(overlap.iter().map(|it| it.kernel)))?;
    // SAFETY: the links follow the plan's operands and reaches.
    unsafe { stepper.own.launcher.skewing()?.run_chain(in_tiles, &tiles.shape, overlap.as_ref())? };
    // One rank's threads are no faster for it.
    let has_parts = plan.program.ranks > 1 && !tiles.shape.is_empty();
    let (part, mut first) = (calls_in_part(calls), 0);
    for (number, call) in calls.iter().enumerate() {
        if number > 0 && number % part == 0 && has_parts {
            let of_part = first
                ..first + remainders[number..].iter().take(part).map(|it| it.links).sum::<usize>();
            if chain.widen(of_part.clone(), &block) {
                // SAFETY: as above, and all earlier links are complete.
                unsafe {
                    stepper.own.launcher.skewing()?.run_chain(
                        &chain.links[of_part],
                        &tiles.shape,
                        None,
                    )?
                };
            }
        }
        let remainder = &mut remainders[number];
        let own_links = first..first + remainder.links;
        first = own_links.end;
        let finish = |own: &mut Subdomain| -> Result<()> {
            for (link, all) in chain.links[own_links.clone()].iter().zip(&chain.boxes[own_links]) {
                for cells in around(all, &link.cells, &tiles.order) {
                    // SAFETY: as above, and the ghost cells that the region reads are fresh.
                    unsafe { own.launcher.skewing()?.run_link(link, &cells)? };
                }
            }
            Ok(())
        };
        let Waiting { prepared, .. } = match *call {
            Call::Step(_, ref waiting)
            | Call::Reduce(ref waiting, _)
            | Call::View(ref waiting, _) => waiting,
            Call::Swap(a, b) => {
                stepper.swap(a, b)?;
                continue;
            }
            Call::Source(ref source) => {
                finish(&mut stepper.own)?;
                leave_tiles(stepper, None);
                stepper.own.note_change(source.field);
                continue;
            }
            Call::Receiver(ref receiver) => {
                finish(&mut stepper.own)?;
                leave_tiles(stepper, None);
                receiver.run(stepper, &mut remainder.aside)?;
                continue;
            }
        };
        let Stepper { own, halos, .. } = stepper;
        let (_, double_buffered, pack_kernels) = prepared.routine.parts(own.plan);
        remainder.phase.inspect(|phase| phase.begin(&mut own.fields));
        halos.update(own, Job::ALL, &remainder.needs, pack_kernels)?;
        let double_buffered = if remainder.phase.is_some() { &[] } else { double_buffered };
        double_buffered.iter().try_for_each(|it| own.fields.reserve(own.plan, it))?;
        finish(own)?;
        stepper.commit(double_buffered, prepared)?;
        remainder.phase.inspect(|phase| phase.end(&mut stepper.own.fields));
        stepper.own.launcher.watch.timeline.inspect(|it| it.enter_tiles());
        stepper.note_work(prepared, 1)?;
        leave_tiles(stepper, call.step());
    }
    remainders
        .iter()
        .rev()
        .find_map(|it| it.phase)
        .map_or(Ok(()), |last| last.settle(&mut stepper.own))
}

/// More parts have narrower boundary regions, but each takes fewer steps through a tile.
fn calls_in_part(calls: &[Call]) -> usize {
    let steps = calls.iter().filter_map(Call::step).count();
    calls.len().div_ceil(steps.isqrt().max(1))
}

fn leave_tiles(stepper: &Stepper, step: Option<StepId>) {
    if let Some(timeline) = stepper.own.launcher.watch.timeline {
        timeline.enter_tiles();
        timeline.leave_tiles(step);
    }
}
