//! Turns waiting steps into links: launches with their addresses, skews and shares of the pyramid.
//!
//! A link lags behind the last writer of what it reads by its own reach, and behind the readers of
//! what it writes by theirs. The same lag keeps it away from the sides whose ghost cells change.

use std::array::from_fn;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{
    CellBox, Diagnostic, FieldId, KernelId, Launch, MAX_AXES, Operand, Point, Region, Result, Rule,
    Storage,
};

use super::in_place::Phase;
use super::shape::Blocking;
use super::{Call, Waiting};
use crate::boxes::EMPTY;
use crate::device::skew::{Footprint, Link, Work};
use crate::engine::Engine;
use crate::engine::ghosts::{Ghost, halo};
use crate::engine::launch::{CellCall, Output, region};

#[derive(Default)]
pub(super) struct Chain<'a> {
    /// Their cells are those of the pyramid.
    pub links: Vec<Link<'a>>,
    /// For each link, all the cells that it writes.
    pub boxes: Vec<CellBox>,
    /// For each call.
    pub rims: Vec<Rim<'a>>,
    /// For each allocation, the least skew of a reader before its reach, and of a writer.
    lags: FxHashMap<u64, [Point; 2]>,
    /// The low and high sides whose ghost cells change, other than within the tiles.
    live: [[bool; MAX_AXES]; 2],
}

#[derive(Default)]
pub(super) struct Rim<'a> {
    /// What an exchange must bring first.
    pub needs: Vec<Ghost>,
    /// How many links the call has.
    pub links: usize,
    pub phase: Option<Phase<'a>>,
}

/// The allocations that a link touches.
struct Access<'a> {
    shifted: &'a [u64],
    reach: Point,
    written: &'a [u64],
    /// Those of `written` in which each place belongs to one cell, so that no reader is in danger.
    streamed: &'a [u64],
}

impl<'a> Chain<'a> {
    fn add(&mut self, mut link: Link<'a>, access: Access, blocking: &Blocking) {
        let latest = |a: Point, b: Point| from_fn(|axis| a[axis].max(b[axis]));
        let beyond = |lag: Point| from_fn(|axis| lag[axis] + access.reach[axis]);
        let lag = |address, role: usize| self.lags.get(address).map_or([0; _], |lags| lags[role]);
        let reads = access.shifted.iter().map(|address| beyond(lag(address, 0)));
        let skew =
            reads.chain(access.written.iter().map(|address| lag(address, 1))).fold([0; _], latest);
        link.skew = from_fn(|axis| blocking.round_skew(axis, skew[axis]));
        for &address in access.shifted {
            let lags = self.lags.entry(address).or_default();
            lags[1] = latest(lags[1], beyond(link.skew));
        }
        for &address in access.written {
            let lags = self.lags.entry(address).or_default();
            *lags = [link.skew, latest(lags[1], link.skew)];
        }
        for &address in access.streamed {
            self.lags.insert(address, [link.skew; 2]);
        }
        self.boxes.push(link.cells);
        self.links.push(link);
    }

    /// The displacement is in bytes.
    fn add_region(
        &mut self,
        kernel: KernelId,
        work: Work<'a>,
        fields: &[u64],
        displacement: i64,
        blocking: &Blocking,
    ) {
        let (Work::Copy(_, cells) | Work::Boundary(_, cells)) = work else { return };
        let moved = fields.iter().map(|address| address.wrapping_add_signed(displacement));
        let arguments = [0, 0].into_iter().chain(moved).collect();
        let link = Link { kernel, arguments, work, cells, skew: [0; _], footprint: None };
        let (from, to) = fields.split_at(fields.len() - 1);
        self.add(
            link,
            Access { shifted: from, reach: [0; _], written: to, streamed: &[] },
            blocking,
        );
    }

    /// Keeps later links from overwriting the cells from which a rim will fill these ghost cells.
    /// Under `reflect` they lie one further in than the ghost cells lie out.
    fn spare_sources(&mut self, address: u64, depth: Point) {
        let [_, of_writers] = self.lags.entry(address).or_default();
        for (lag, depth) in of_writers.iter_mut().zip(depth).filter(|(_, depth)| *depth != 0) {
            *lag = (*lag).max(depth.abs() + 1);
        }
    }

    /// Without tiles, all cells count as rim.
    fn shrink_to_pyramid(&mut self, Blocking { block, shape, .. }: &Blocking) {
        for Link { cells, skew, .. } in &mut self.links {
            if shape.is_empty() {
                *cells = EMPTY;
            }
            for (axis, &skew) in skew.iter().enumerate() {
                if self.live[0][axis] {
                    cells.lo[axis] = cells.lo[axis].max(skew);
                }
                if self.live[1][axis] {
                    cells.hi[axis] = cells.hi[axis].min(block.extent(axis) - skew);
                }
            }
        }
    }
}

impl<'a> Engine<'a> {
    /// Collective. Also fills the ghost cells that stay as they are. `None` if some allocation would
    /// have to hold the ghost cells of two different rules at once.
    pub(super) fn link(
        &mut self,
        calls: &[Call],
        blocking: &Blocking,
    ) -> Result<Option<Chain<'a>>> {
        let plan = self.plan;
        let changing = calls.iter().flat_map(|call| match call {
            Call::Swap(a, b) => vec![*a, *b],
            Call::Step(waiting) => {
                let step = &plan.steps[waiting.step.0];
                let written =
                    step.launches.iter().flat_map(|launch| &launch.writes).map(|write| write.0);
                written
                    .chain(
                        step.double_buffered
                            .iter()
                            .flat_map(|double_buffered| double_buffered.rotated.clone()),
                    )
                    .collect()
            }
        });
        let changing = changing.unique().collect_vec();

        // The allocations pass from name to name here only to learn their addresses.
        let before = self.fields.bindings();
        let (mut chain, mut rules, mut agree) = (Chain::default(), FxHashMap::default(), true);
        for (turn, call) in calls.iter().enumerate() {
            let waiting = match *call {
                Call::Step(ref waiting) => waiting,
                Call::Swap(a, b) => {
                    self.fields.swap(a, b);
                    chain.rims.push(Rim::default());
                    continue;
                }
            };
            for Ghost { field, .. } in &waiting.prepared.needs {
                let rule = self.fields.rules(*field);
                agree &= *rules.entry(self.fields.current(*field)).or_insert(rule) == rule;
            }
            let first = chain.links.len();
            let phase = Phase::of(plan, waiting.step, turn).filter(|_| blocking.in_place);
            let needs = self.link_ghosts(&mut chain, waiting, phase, &changing, blocking)?;
            self.link_step(&mut chain, waiting, phase, blocking)?;
            chain.rims.push(Rim { needs, links: chain.links.len() - first, phase });
        }
        self.fields.rebind(before);
        chain.shrink_to_pyramid(blocking);
        self.launcher.require_all(&chain.links.iter().map(|link| link.kernel).collect_vec())?;
        Ok(agree.then_some(chain))
    }

    /// Links the copies to the ends of whole rows, and gives the other needs that change.
    fn link_ghosts(
        &mut self,
        chain: &mut Chain<'a>,
        waiting: &Waiting,
        phase: Option<Phase>,
        changing: &[FieldId],
        blocking: &Blocking,
    ) -> Result<Vec<Ghost>> {
        let (plan, pack_kernels) =
            (self.plan, self.plan.steps[waiting.step.0].pack_kernels.as_ref());
        let (mut needs, steady): (Vec<_>, Vec<_>) =
            waiting.prepared.needs.iter().partition(|ghost| changing.contains(&ghost.field));
        self.refresh(&steady, pack_kernels)?;
        self.fill_constants(&needs, pack_kernels)?;

        let depth_of = |ghost: &Ghost| self.ghosts.region(plan, *ghost).1;
        let crossed = |depth: Point| (0..MAX_AXES).filter(move |&axis| depth[axis] != 0);
        let is_row_end =
            |ghost: &mut Ghost| crossed(depth_of(ghost)).all(|axis| blocking.whole == Some(axis));
        for ghost in needs.extract_if(.., is_row_end) {
            let ((component, depth), address) =
                (self.ghosts.region(plan, ghost), self.fields.current(ghost.field));
            let kernels = &plan.fields[ghost.field.0];
            let displacement =
                phase.and_then(|phase| phase.displacement(plan, ghost.field, component));
            let moved = displacement.unwrap_or(0);
            for piece in halo(plan, ghost.field, depth).wanted_by(self.rank) {
                let cells = region(0, component, &piece.ghosts);
                if let Some(source) = piece.source {
                    let copy = Region { start: source.start, step: source.step, ..cells };
                    let work = Work::Copy(copy, piece.ghosts);
                    chain.add_region(
                        kernels.pack_kernels.copy,
                        work,
                        &[address; 2],
                        moved,
                        blocking,
                    );
                }
                // Streaming in place overwrites constants.
                if piece.source.map_or(displacement.is_some(), |source| source.is_antisymmetric) {
                    let kernel = kernels
                        .boundary
                        .ok_or_else(|| Diagnostic::bug("a chain", "no boundary kernel"))?;
                    let rules = Region { other: blocking.block.lo, ..cells };
                    let work = Work::Boundary(rules, piece.ghosts);
                    chain.add_region(kernel, work, &[address], moved, blocking);
                }
            }
        }
        for ghost in &needs {
            chain.spare_sources(self.fields.current(ghost.field), depth_of(ghost));
            let field = &plan.program.fields[ghost.field.0];
            let axes = &plan.program.grids[field.space.grid.0].axes;
            for axis in crossed(depth_of(ghost)).filter(|&axis| blocking.whole != Some(axis)) {
                // A side that only supplies cells counts too: its rim keeps them until they are sent.
                let at_wall =
                    [blocking.block.lo[axis] == 0, blocking.block.hi[axis] == axes[axis].extent];
                for (side, at_wall) in at_wall.into_iter().enumerate() {
                    let is_steady =
                        matches!(field.boundary[axis][side], None | Some(Rule::Constant))
                            && phase.is_none();
                    chain.live[side][axis] |= axes[axis].periodic || !at_wall || !is_steady;
                }
            }
        }
        Ok(needs)
    }

    fn link_step(
        &mut self,
        chain: &mut Chain<'a>,
        waiting: &Waiting,
        phase: Option<Phase>,
        blocking: &Blocking,
    ) -> Result<()> {
        let (plan, step) = (self.plan, &self.plan.steps[waiting.step.0]);
        let (streamed, double_buffered) =
            step.double_buffered.split_at(phase.map_or(0, |_| step.double_buffered.len()));
        let streamed = streamed
            .iter()
            .map(|double_buffered| self.fields.stage_in_place(double_buffered))
            .collect_vec();
        for (double_buffered, staging) in double_buffered.iter().zip(&waiting.prepared.stagings) {
            self.fields.stage(plan, double_buffered)?;
            let ends = [
                self.fields.current(double_buffered.field),
                self.fields.next(double_buffered.field),
            ];
            for &carried in &staging.carried {
                let cells = CellBox { lo: [0; _], hi: carried.extent }.shifted(&carried.start);
                chain.add_region(
                    plan.fields[double_buffered.field.0].pack_kernels.copy,
                    Work::Copy(carried, cells),
                    &ends,
                    0,
                    blocking,
                );
            }
        }
        for (launch, place) in step.launches.iter().zip(&waiting.prepared.places) {
            let kernel = phase.map(Phase::kernel).or(launch.cached).unwrap_or(launch.kernel);
            let slots = &waiting.slots;
            let arguments = self
                .arguments(&CellCall {
                    launch,
                    origin: &place.block.lo,
                    slots,
                    output: &Output::default(),
                })?
                .to_vec();
            let (mut shifted, mut written) = (Vec::new(), Vec::new());
            for &operand in &launch.operands {
                match operand {
                    Operand::Next(field) => written.push(self.fields.next(field)),
                    Operand::Current(field) => {
                        let is_double_buffered = step
                            .double_buffered
                            .iter()
                            .any(|double_buffered| double_buffered.field == field);
                        let is_written = !is_double_buffered
                            && launch.writes.iter().any(|write| write.0 == field);
                        written.extend(is_written.then(|| self.fields.current(field)));
                        shifted.push(self.fields.current(field));
                    }
                    _ => {}
                }
            }
            let work = Work::Cells(self.launcher.tiling(kernel)?);
            let reach = from_fn(|axis| launch.reach[0][axis].max(launch.reach[1][axis]));
            let footprint = (launch.operands.last() == Some(&Operand::Upcoming))
                .then(|| Footprint { allocations: self.allocations(launch), reach });
            let link =
                Link { kernel, arguments, work, cells: place.local, skew: [0; _], footprint };
            chain.add(
                link,
                Access { shifted: &shifted, reach, written: &written, streamed: &streamed },
                blocking,
            );
        }
        double_buffered.iter().for_each(|double_buffered| self.fields.flip(double_buffered));
        Ok(())
    }

    /// Those that span the launch's space. Fields on fewer axes stay in the caches.
    fn allocations(&self, launch: &Launch) -> Vec<(u64, &'a Storage)> {
        let plan = self.plan;
        let fields = launch.operands.iter().filter_map(|operand| match *operand {
            Operand::Current(field) => Some((self.fields.current(field), field)),
            Operand::Next(field) => Some((self.fields.next(field), field)),
            _ => None,
        });
        fields
            .filter(|(_, field)| plan.program.fields[field.0].space == launch.space)
            .map(|(address, field)| (address, plan.storage(field)))
            .collect()
    }
}
