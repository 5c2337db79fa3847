//! Time blocking where caches do the work: a chain of calls runs tile by tile.
//!
//! The tiles first compute a pyramid: each launch keeps further from the sides of the block whose
//! ghost cells change. The boundary regions then follow step by step, with the usual exchanges. No
//! cell is computed twice and no ghost layer deepens, so this is legal for any rule and rank count.
//!
//! In a long chain those regions outgrow the caches. They are then cut into sections, each of which
//! goes through all steps before the next, and exchanges only its own ghost cells.
//!
//! ```text
//! step 3   b b b . . . . . . b b b      .  in tiles, first
//! step 2   b b . . . . . . . . b b      b  step by step
//! step 1   b . . . . . . . . . . b
//! ```

mod chain;
mod ending;
mod links;
mod pass;
mod phase;
mod sections;

use stencilc_plan::{Ending, Result, Tiles};

use self::ending::Finale;
use self::pass::Pass;
pub use self::phase::Phase;
use super::calls::Call;
use crate::step::Stepper;

/// Collective. Gives the number of sections.
pub fn run_chain<'a>(
    stepper: &mut Stepper<'a>,
    calls: &[Call],
    tiles: &Tiles,
    phase: Option<Phase<'a>>,
    ending: Option<&Ending>,
) -> Result<usize> {
    let plan = stepper.own.plan;
    let (mut chain, mut remainders) = links::link(stepper, calls, tiles, phase)?;
    let finale = ending.and_then(|it| Finale::of(it, calls, &remainders, &chain));
    finale.iter().for_each(|it| it.align(&mut chain));
    let block = tiles.space.block(&plan.program.grids, stepper.own.rank);
    chain.shrink_to_pyramid(&block, !tiles.shape.is_empty());
    let sections = sections::sections(&stepper.own, &chain, &remainders, tiles)?;
    let fused = finale.as_ref().and_then(|it| it.fused_links(plan, &chain));
    let overlap = finale.and_then(|it| it.overlapping(plan));
    let in_tiles = fused.as_ref().unwrap_or(&chain.links);
    let kernels = chain.links.iter().chain(in_tiles.last()).map(|link| link.kernel);
    stepper.own.launcher.require(kernels.chain(overlap.iter().map(|it| it.kernel)))?;
    // SAFETY: the links follow the plan's operands and reaches.
    unsafe { stepper.own.launcher.skewing()?.run_chain(in_tiles, &tiles.shape, overlap.as_ref())? };
    let fields = &stepper.own.fields;
    let (bindings, ghosts) = (fields.bindings(), fields.ghost_states());
    for (number, &section) in sections.iter().enumerate() {
        // Each section finds the fields as they were before the chain.
        if number > 0 {
            stepper.own.fields.rebind(bindings.clone());
            stepper.own.fields.restore_ghosts(&ghosts);
        }
        let is_last = number + 1 == sections.len();
        let pass = Pass { chain: &chain, tiles, block, section, is_last };
        pass.run(stepper, calls, &mut remainders)?;
    }
    if let Some(last) = remainders.iter().rev().find_map(|it| it.phase) {
        last.settle(&mut stepper.own)?;
    }
    Ok(sections.len())
}
