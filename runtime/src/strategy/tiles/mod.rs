//! Time blocking where caches do the work: a chain of calls runs tile by tile.
//!
//! The tiles first compute a pyramid: each launch keeps further from the sides of the block whose
//! ghost cells change. The boundary regions then follow step by step, with the usual exchanges. No
//! cell is computed twice and no ghost layer deepens, so this is legal for any rule and rank count.
//!
//! ```text
//! step 3   b b b . . . . b b b      .  in tiles
//! step 2   b b . . . . . . b b      b  afterwards
//! step 1   b . . . . . . . . b
//! ```

mod chain;
mod links;
mod phase;

use std::array::from_fn;

use stencilc_plan::{Operand, Overlap, Plan, Result, StepId, Storage, Tiles};

use self::links::Remainder;
pub use self::phase::Phase;
use super::calls::{Call, Waiting};
use crate::boxes::around;
use crate::device::skew::Overlapping;
use crate::halo::Job;
use crate::launch::Subdomain;
use crate::step::Stepper;

/// Collective.
pub fn run_chain<'a>(
    stepper: &mut Stepper<'a>,
    calls: &[Call],
    tiles: &Tiles,
    phase: Option<Phase<'a>>,
    overlap: Option<Overlap>,
) -> Result<()> {
    let (chain, mut remainders) = links::link(stepper, calls, tiles, phase)?;
    let overlap = overlap.and_then(|it| overlapping(stepper.own.plan, calls, &remainders, it));
    stepper.own.launcher.require(overlap.iter().map(|it| it.kernel))?;
    // SAFETY: the links follow the plan's operands and reaches.
    unsafe {
        stepper.own.launcher.skewing()?.run_chain(&chain.links, &tiles.shape, overlap.as_ref())?
    };
    let mut links = chain.links.iter().zip(&chain.boxes);
    for (call, remainder) in calls.iter().zip(&mut remainders) {
        let mut finish = |own: &mut Subdomain| -> Result<()> {
            for (link, all) in links.by_ref().take(remainder.links) {
                for cells in around(all, &link.cells, &tiles.order) {
                    // SAFETY: as above, and the ghost cells that the region reads are fresh.
                    unsafe { own.launcher.skewing()?.run_link(link, &cells)? };
                }
            }
            Ok(())
        };
        let Waiting { prepared, .. } = match *call {
            Call::Step(_, ref waiting) | Call::Reduce(ref waiting, _) => waiting,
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

/// With the step's last call, if the chain ends in the reduction.
fn overlapping(
    plan: &Plan,
    calls: &[Call],
    remainders: &[Remainder],
    Overlap { step, kernel }: Overlap,
) -> Option<Overlapping> {
    let call = calls.iter().rposition(|it| it.step() == Some(step))?;
    let strides = plan.steps[step.0].launches[0].operands.iter().map(|operand| match *operand {
        Operand::Current(field) | Operand::Next(field) => {
            let Storage { axes, element, .. } = plan.storage(field);
            from_fn(|axis| axes.get(axis).map_or(0, |map| map.step() * element.bytes() as i64))
        }
        _ => [0; _],
    });
    // A call's launch is its last link.
    let step = remainders[..=call].iter().map(|it| it.links).sum::<usize>() - 1;
    matches!(calls.last()?, Call::Reduce(..)).then(|| Overlapping {
        kernel,
        step,
        strides: strides.collect(),
    })
}

fn leave_tiles(stepper: &Stepper, step: Option<StepId>) {
    if let Some(timeline) = stepper.own.launcher.watch.timeline {
        timeline.enter_tiles();
        timeline.leave_tiles(step);
    }
}
