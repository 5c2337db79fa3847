//! Turns waiting calls into links: launches with their addresses.

use std::array::from_fn;

use itertools::Itertools;
use stencilc_plan::{
    CellBox, Diagnostic, FieldId, Launch, MAX_AXES, Operand, Plan, Point, Region, Result, Rule,
    Storage, Tiles,
};

use super::chain::{Access, Chain};
use super::phase::Phase;
use crate::device::skew::{Footprint, Link, Work};
use crate::halo::{Ghost, Halo, Halos, Job};
use crate::launch::{CellCall, Output, Subdomain, region};
use crate::step::{Routine, Stepper};
use crate::strategy::calls::{Call, Waiting};
use crate::strategy::sparse::Aside;

/// What is left to do for a call after the tiles.
#[derive(Default)]
pub struct Remainder<'a> {
    /// What an exchange must bring first.
    pub needs: Vec<Ghost>,
    /// For each of their fields; see `Scope`.
    pub ghost_skews: Vec<(FieldId, Point)>,
    /// How many links the call has.
    pub links: usize,
    pub phase: Option<Phase<'a>>,
    pub aside: Aside,
}

struct Linker<'s, 'a> {
    own: &'s mut Subdomain<'a>,
    halos: &'s mut Halos<'a>,
    chain: Chain<'a>,
    /// This rank's, in global coordinates.
    block: CellBox,
    whole: Option<usize>,
    /// The fields that get new values, and those of them whose constant ghost cells do not last, as
    /// they trade allocations with a field of other rules.
    changing: Vec<FieldId>,
    refilled: Vec<FieldId>,
    /// That of the next call, in a chain that streams in place.
    phase: Option<Phase<'a>>,
    /// The cells whose values have changed since they were last kept for the walls.
    unkept: Vec<CellBox>,
}

/// Collective. Also fills the ghost cells that stay as they are.
pub fn link<'a>(
    Stepper { own, halos, .. }: &mut Stepper<'a>,
    calls: &[Call],
    tiles: &Tiles,
    phase: Option<Phase<'a>>,
) -> Result<(Chain<'a>, Vec<Remainder<'a>>)> {
    let (plan, mut written, mut traded) = (own.plan, Vec::new(), Vec::new());
    for call in calls {
        match call {
            Call::Swap(a, b) => traded.extend([*a, *b]),
            Call::Reduce(..) | Call::View(..) | Call::Receiver(_) => {}
            Call::Source(source) => written.push(source.field),
            Call::Step(step, _) => {
                let step = &plan.steps[step.0];
                written.extend(step.launches.iter().flat_map(|it| &it.writes).map(|it| it.0));
                traded.extend(
                    step.double_buffered.iter().flat_map(|it| it.rotated.iter().chain([&it.field])),
                );
            }
        }
    }
    let traded = traded.into_iter().unique().collect_vec();
    let is_shifted = |field: &&FieldId| {
        calls
            .iter()
            .filter_map(Call::waiting)
            .any(|it| it.prepared.needs.iter().any(|ghost| ghost.field == **field))
    };
    let shifted = traded
        .iter()
        .filter(is_shifted)
        .map(|&it| (it, plan.fields[it.0].storage, own.fields.rules(it)));
    let shifted = shifted.collect_vec();
    let refilled = shifted.iter().filter(|a| shifted.iter().any(|b| a.1 == b.1 && a.2 != b.2));
    let is_in_tiles = |field: &FieldId| plan.program.fields[field.0].space.grid == tiles.space.grid;
    let block = tiles.space.block(&plan.program.grids, own.rank);
    let mut linker = Linker {
        block,
        phase,
        unkept: vec![block.relative_to(&block.lo)],
        own,
        halos,
        chain: Chain { grain: tiles.grain, ..Chain::default() },
        whole: tiles.whole,
        refilled: refilled.map(|it| it.0).collect(),
        changing: written.into_iter().chain(traded).filter(is_in_tiles).unique().collect(),
    };

    // The allocations pass from name to name here only to learn their addresses.
    let (before, mut remainders) = (linker.own.fields.bindings(), Vec::new());
    for call in calls {
        remainders.push(match *call {
            Call::Swap(a, b) => {
                linker.own.fields.swap(a, b);
                Remainder::default()
            }
            Call::Source(ref source) => {
                let written = &[linker.own.fields.current(source.field)];
                linker.chain.add(source.link(linker.own), Access { written, ..Access::default() });
                Remainder { links: 1, ..Remainder::default() }
            }
            Call::Receiver(ref receiver) => {
                let (links, aside) = receiver.links(linker.own);
                for (link, sampled) in links.into_iter().zip(&receiver.sampled) {
                    let shifted = &[linker.own.fields.current(sampled.field)];
                    linker.chain.add(link, Access { shifted, ..Access::default() });
                }
                Remainder { links: aside.len(), aside, ..Remainder::default() }
            }
            Call::Step(_, ref waiting)
            | Call::Reduce(ref waiting, _)
            | Call::View(ref waiting, _) => {
                let first = linker.chain.links.len();
                let phase = linker.phase.filter(|it| call.step() == Some(it.step));
                let needs = linker.link_ghosts(waiting, phase)?;
                let fields = needs.iter().map(|ghost| ghost.field).unique();
                let skew_of = |field| linker.chain.skew_of(linker.own.fields.current(field));
                let ghost_skews = fields.map(|field| (field, skew_of(field))).collect();
                let output =
                    if let Call::View(_, aside) = call { Some(&aside.output) } else { None };
                linker.link_launches(waiting, phase, output)?;
                linker.phase = phase.map(Phase::next).or(linker.phase);
                if let (Call::Reduce(_, total), Some(link)) = (call, linker.chain.links.last_mut())
                {
                    link.total = Some(total.clone());
                }
                Remainder {
                    needs,
                    ghost_skews,
                    links: linker.chain.links.len() - first,
                    phase,
                    aside: Vec::new(),
                }
            }
        });
    }
    linker.own.fields.rebind(before);
    let is_irregular = |(call, Remainder { needs, .. }): (&Call, &Remainder)| {
        needs.iter().any(|&Ghost { field, .. }| {
            plan.program.fields[field.0].space != tiles.space || overwrites(plan, call, field)
        })
    };
    linker.chain.has_irregular_ghosts =
        !linker.refilled.is_empty() || calls.iter().zip(&remainders).any(is_irregular);
    Ok((linker.chain, remainders))
}

impl<'a> Linker<'_, 'a> {
    /// Links the copies to the ends of whole rows, and gives the other needs that change.
    fn link_ghosts(&mut self, waiting: &Waiting, phase: Option<Phase>) -> Result<Vec<Ghost>> {
        // No companion reads ghost cells of a field that streams, and in the odd phase they have no place.
        let is_real = |ghost: &&Ghost| {
            phase.is_some() || self.phase.is_none_or(|it| !it.streams(ghost.field))
        };
        let needs = waiting.prepared.needs.iter().filter(is_real).collect_vec();
        let Self { own, halos, chain, block, whole, changing, refilled, .. } = self;
        let (plan, pack_kernels) = (own.plan, waiting.prepared.routine.parts(own.plan).2);
        let (mut needs, steady): (Vec<_>, Vec<_>) =
            needs.into_iter().partition(|ghost| changing.contains(&ghost.field));
        halos.update(own, Job::ALL, &steady, pack_kernels)?;
        halos.update(own, &[Job::FillConstants], &needs, pack_kernels)?;

        let depth_of = |ghost: &Ghost| halos.ghosts.get(*ghost).region.depth;
        let crossed = |depth: Point| (0..MAX_AXES).filter(move |&axis| depth[axis] != 0);
        let loses_constants =
            |field| refilled.contains(&field) || phase.is_some_and(|it| it.streams(field));
        let is_row_end =
            |ghost: &mut Ghost| crossed(depth_of(ghost)).all(|axis| *whole == Some(axis));
        for ghost @ Ghost { field, .. } in needs.extract_if(.., is_row_end) {
            let (known, address, kernels) =
                (halos.ghosts.get(ghost), own.fields.current(field), &plan.fields[field.0]);
            let offset = phase.map_or(0, |it| it.offset(field, known.component));
            let offset = offset * plan.storage(field).element.bytes() as i64;
            for piece in
                Halo::new(&plan.program, field, known.component, std::slice::from_ref(known.region))
                    .wanted_by(own.rank)
            {
                let cells = region(0, known.component, &piece.ghosts);
                if let Some(source) = piece.source {
                    let work = Work::Copy(
                        Region { start: source.start, step: source.step, ..cells },
                        piece.ghosts,
                    );
                    chain.add_region(kernels.pack_kernels.copy, work, &[address; 2], offset);
                }
                if piece.source.map_or(loses_constants(field), |source| source.is_odd) {
                    let kernel = kernels
                        .boundary
                        .ok_or_else(|| Diagnostic::bug("a chain", "no boundary kernel"))?;
                    let work = Work::Boundary(Region { other: block.lo, ..cells }, piece.ghosts);
                    chain.add_region(kernel, work, &[address], offset);
                }
            }
        }
        for ghost in needs.iter().sorted_by_key(|ghost| crossed(depth_of(ghost)).count()) {
            chain.spare_sources(own.fields.current(ghost.field), depth_of(ghost));
            // An edge lies within the boundary region of either of its sides.
            let is_covered =
                crossed(depth_of(ghost)).any(|axis| chain.live.iter().all(|sides| sides[axis]));
            let (field, axes) =
                (&plan.program.fields[ghost.field.0], &plan.program.grid_of(ghost.field).axes);
            let rules = field.rules(halos.ghosts.get(*ghost).component);
            for axis in crossed(depth_of(ghost)).filter(|&axis| *whole != Some(axis)) {
                // A side that only supplies cells counts too: it must keep them until they are sent.
                let at_wall = [block.lo[axis] == 0, block.hi[axis] == axes[axis].extent];
                for (side, at_wall) in at_wall.into_iter().enumerate() {
                    let is_steady = matches!(rules[axis][side], None | Some(Rule::Constant))
                        && !axes[axis].periodic
                        && phase.is_none()
                        && !loses_constants(ghost.field);
                    chain.live[side][axis] |= !(is_covered || at_wall && is_steady);
                    chain.has_fringe[axis] |= axes[axis].blocks > 1 || !is_steady;
                }
            }
        }
        Ok(needs)
    }

    fn link_launches(
        &mut self,
        waiting: &Waiting,
        phase: Option<Phase>,
        output: Option<&Output>,
    ) -> Result<()> {
        let Self { own, chain, unkept, phase: of_chain, .. } = self;
        let (plan, (launches, buffered, _)) = (own.plan, waiting.prepared.routine.parts(own.plan));
        let (streamed, double_buffered) = buffered.split_at(phase.map_or(0, |_| buffered.len()));
        let streamed = streamed.iter().map(|it| own.fields.reserve_own(it)).collect_vec();
        for (buffered, back) in double_buffered.iter().zip(&waiting.prepared.back_buffers) {
            own.fields.reserve(plan, buffered)?;
            let ends = [own.fields.current(buffered.field), own.fields.next(buffered.field)];
            let kernel = plan.fields[buffered.field.0].pack_kernels.copy;
            for &carried in &back.carried {
                let cells = CellBox { lo: [0; _], hi: carried.extent }.shifted(&carried.start);
                chain.add_region(kernel, Work::Copy(carried, cells), &ends, 0);
            }
        }
        for (number, (launch, place)) in launches.iter().zip(&waiting.prepared.places).enumerate() {
            let of_phase = match waiting.prepared.routine {
                Routine::Step(step) => of_chain.and_then(|it| it.kernel(step, number)),
                _ => None,
            };
            let kernel = of_phase.or(launch.cached).unwrap_or(launch.kernel);
            let call = CellCall { launch, origin: &place.block.lo, slots: &waiting.slots, output };
            let mut arguments = own.arguments(&call)?.to_vec();
            // The cells that the step leaves out must move with the others.
            let cells = phase.map_or(place.local, |_| place.block.relative_to(&place.block.lo));
            let mut asks_ahead = launch.operands.last() == Some(&Operand::Upcoming);
            if of_phase.is_some() {
                arguments.truncate(arguments.len() - usize::from(std::mem::take(&mut asks_ahead)));
            }
            arguments.extend(own.fields.spares(plan, phase.map_or(&[], Phase::kept_fields))?);
            if let Some(kernel) = phase.and_then(Phase::keeper) {
                let work = Work::Cells(own.launcher.tiling(kernel)?);
                for cells in unkept.drain(..).unique() {
                    let link = Link::new(kernel, arguments.clone(), work.clone(), cells);
                    chain.add(link, Access { shifted: &streamed, ..Access::default() });
                }
            }
            let (mut shifted, mut written) = (Vec::new(), Vec::new());
            for &operand in &launch.operands {
                match operand {
                    Operand::Next(field) => written.push(own.fields.next(field)),
                    Operand::Current(field) => {
                        let is_written = launch.writes.iter().any(|write| write.0 == field)
                            && buffered.iter().all(|it| it.field != field);
                        written.extend(is_written.then(|| own.fields.current(field)));
                        shifted.push(own.fields.current(field));
                    }
                    _ => {}
                }
            }
            let work = Work::Cells(own.launcher.tiling(kernel)?);
            let reach = reach_of(launch);
            let footprint =
                asks_ahead.then(|| Footprint { allocations: allocations(own, launch), reach });
            let link = Link {
                footprint,
                weight: call.weight(),
                ..Link::new(kernel, arguments, work, cells)
            };
            chain.add(
                link,
                Access { shifted: &shifted, reach, written: &written, streamed: &streamed },
            );
            let kept = of_chain.filter(|_| phase.is_none()).map_or(&[][..], Phase::kept_fields);
            unkept
                .extend(launch.writes.iter().any(|it| kept.contains(&it.0)).then_some(place.local));
        }
        double_buffered.iter().for_each(|buffered| own.fields.flip(buffered));
        Ok(())
    }
}

/// Whether it assigns the field without a back buffer. The next exchange would change ghost cells that it still reads.
fn overwrites(plan: &Plan, call: &Call, field: FieldId) -> bool {
    call.step().map(|step| &plan.steps[step.0]).is_some_and(|step| {
        step.launches.iter().flat_map(|it| &it.writes).any(|it| it.0 == field)
            && step.double_buffered.iter().all(|it| it.field != field)
    })
}

fn reach_of(launch: &Launch) -> Point {
    from_fn(|axis| launch.reach[0][axis].max(launch.reach[1][axis]))
}

/// Those that span the launch's space. Fields on fewer axes stay in the caches.
fn allocations<'a>(own: &Subdomain<'a>, launch: &Launch) -> Vec<(u64, &'a Storage)> {
    let fields = launch.operands.iter().filter_map(|operand| match *operand {
        Operand::Current(field) => Some((own.fields.current(field), field)),
        Operand::Next(field) => Some((own.fields.next(field), field)),
        _ => None,
    });
    let fields = fields.filter(|(_, field)| own.plan.program.fields[field.0].space == launch.space);
    fields.map(|(address, field)| (address, own.plan.storage(field))).collect()
}
