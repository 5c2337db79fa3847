//! Turns ghost regions into the region tables and messages of one exchange, for one rank.
//!
//! Packed cells lie in one linear memory: first what is sent, then what a rank pulls from itself,
//! then what is received, with one message for each peer.

use std::collections::BTreeMap;
use std::ops::Range;

use stencilc_plan::{
    ALLOCATION_ALIGNMENT, CellBox, Diagnostic, FieldId, MAX_AXES, OddPhaseOffset, PackKernels,
    Plan, Point, Region, Result,
};

use super::geometry::{Piece, Source};
use super::ghosts::halo;
use super::launch::{Launcher, RegionKind, RegionTable, region};
use super::statistics::{Charge, Ledger};
use crate::boxes::dense_strides;
use crate::comm::Message;

pub(super) struct Route {
    /// The mover's.
    pub fields: Vec<FieldId>,
    pub pack: Option<RegionTable>,
    pub copy: Option<RegionTable>,
    /// Boundary rules for the cells that wait for no message.
    pub early_rules: Vec<(FieldId, RegionTable)>,
    pub unpack: Vec<RegionTable>,
    pub late_rules: Vec<(FieldId, RegionTable)>,
    /// Their addresses count from the start of the linear memory.
    pub sends: Vec<Message>,
    pub receives: Vec<Message>,
    pub outgoing: Range<usize>,
    pub incoming: Range<usize>,
    /// The low and high sides beyond which all cells lie that wait for a message.
    pub waits: [[bool; MAX_AXES]; 2],
    pub charges: Vec<Charge>,
}

pub(super) struct RouteBuilder<'a> {
    plan: &'a Plan,
    rank: usize,
    pack_kernels: &'a PackKernels,
    ledger: &'a mut Ledger,
    /// Each with its peer, which may be this rank.
    packs: Vec<(usize, Region)>,
    /// Each with its peer, and the launch that it is in.
    unpacks: Vec<(usize, Region, usize)>,
    copies: Vec<Region>,
    /// By whether they wait for messages, and by field.
    rules: BTreeMap<(bool, FieldId), Vec<Region>>,
    waits: [[bool; MAX_AXES]; 2],
    charges: Vec<Charge>,
}

impl<'a> RouteBuilder<'a> {
    pub fn new(
        plan: &'a Plan,
        rank: usize,
        pack_kernels: &'a PackKernels,
        ledger: &'a mut Ledger,
    ) -> Self {
        Self {
            plan,
            rank,
            pack_kernels,
            ledger,
            packs: Vec::new(),
            unpacks: Vec::new(),
            copies: Vec::new(),
            rules: BTreeMap::new(),
            waits: Default::default(),
            charges: Vec::new(),
        }
    }

    /// Brings owners' cells to a ghost region of the mover's field at `position`.
    pub fn refresh(&mut self, position: usize, component: usize, depth: Point) {
        let field = self.pack_kernels.fields[position];
        let halo = halo(self.plan, field, depth);
        for (piece, source) in with_sources(halo.supplied_by(self.rank)) {
            let cells = owned_region(position, component, &piece, &source);
            self.charge(field, depth, &piece, piece.receiver);
            if piece.receiver == self.rank {
                self.copies.push(Region { other: piece.ghosts.lo, ..cells });
            } else {
                self.packs.push((piece.receiver, cells));
            }
        }
        let here = halo.grid.position(self.rank);
        for (piece, source) in with_sources(halo.wanted_by(self.rank)) {
            let is_remote = source.owner != self.rank;
            if is_remote {
                self.unpacks.push((source.owner, region(position, component, &piece.ghosts), 0));
                let there = halo.grid.position(source.owner);
                for axis in (0..MAX_AXES).filter(|&axis| here[axis] != there[axis]) {
                    self.waits[usize::from(depth[axis] > 0)][axis] = true;
                }
            }
            if source.is_antisymmetric {
                self.apply_rules(field, component, &piece.ghosts, is_remote);
            }
        }
    }

    pub fn fill_constants(&mut self, position: usize, component: usize, depth: Point) {
        let field = self.pack_kernels.fields[position];
        for piece in halo(self.plan, field, depth).wanted_by(self.rank) {
            if piece.source.is_none() {
                self.apply_rules(field, component, &piece.ghosts, false);
            }
        }
    }

    /// Combines ghost regions into their owners' cells, one after the other where they overlap.
    pub fn pull(
        &mut self,
        position: usize,
        components: Range<usize>,
        depths: impl Iterator<Item = Point>,
    ) {
        let field = self.pack_kernels.fields[position];
        let mut earlier: Vec<(CellBox, usize)> = Vec::new();
        for depth in depths {
            let halo = halo(self.plan, field, depth);
            for (piece, source) in with_sources(halo.wanted_by(self.rank)) {
                for component in components.clone() {
                    self.charge(field, depth, &piece, source.owner);
                    self.packs.push((source.owner, region(position, component, &piece.ghosts)));
                }
            }
            for (piece, source) in with_sources(halo.supplied_by(self.rank)) {
                let cells = piece.ghosts.relative_to(&piece.ghosts.lo).shifted(&source.start);
                let overlapped =
                    earlier.iter().filter(|(other, _)| !other.intersect(&cells).is_empty());
                let launch = overlapped.map(|(_, launch)| launch + 1).max().unwrap_or(0);
                earlier.push((cells, launch));
                for component in components.clone() {
                    self.unpacks.push((
                        piece.receiver,
                        region(position, component, &cells),
                        launch,
                    ));
                }
            }
        }
    }

    /// Moves the regions of a field to where its displaced components lie. Kernels check no
    /// bounds, so a distance in memory is one along the rows.
    pub fn displace(&mut self, field: FieldId, by: &[OddPhaseOffset]) {
        let storage = self.plan.storage(field);
        let Some(row) = storage.axes.iter().position(|map| map.step() == 1) else { return };
        let slide = |region: &mut Region, other: i64| {
            let distance = by[region.component as usize].distance;
            region.start[row] += distance;
            region.other[row] += other * distance;
        };
        let is_own =
            |region: &&mut Region| self.pack_kernels.fields[region.field as usize] == field;
        let packs = self.packs.iter_mut().map(|(_, region)| region);
        let unpacks = self.unpacks.iter_mut().map(|(_, region, _)| region);
        packs.chain(unpacks).filter(is_own).for_each(|region| slide(region, 0));
        self.copies.iter_mut().filter(is_own).for_each(|region| slide(region, 1));
        // The rules must see the same coordinates as before.
        let rules = self.rules.iter_mut().filter(|((_, ruled), _)| *ruled == field);
        rules.flat_map(|(_, regions)| regions).for_each(|region| slide(region, -1));
    }

    fn apply_rules(&mut self, field: FieldId, component: usize, cells: &CellBox, is_late: bool) {
        let program = &self.plan.program;
        let other = program.fields[field.0].space.block(&program.grids, self.rank).lo;
        let region = Region { other, ..region(0, component, cells) };
        self.rules.entry((is_late, field)).or_default().push(region);
    }

    fn charge(&mut self, field: FieldId, depth: Point, piece: &Piece, peer: usize) {
        let size = self.plan.program.fields[field.0].element.bytes() as u64;
        let (side, bytes) = (depth.map(i64::signum), piece.ghosts.cells() as u64 * size);
        self.charges.push(self.ledger.charge(field, side, bytes, peer != self.rank));
    }

    pub fn build(mut self, launcher: &mut Launcher) -> Result<Route> {
        let (plan, pack_kernels, rank) = (self.plan, self.pack_kernels, self.rank);
        let packs = self.packs.iter_mut().map(|(peer, region)| (*peer, region));
        let (sends, outgoing, own) = lay_out(plan, pack_kernels, rank, packs.collect(), 0, None);
        let unpacks = self.unpacks.iter_mut().map(|(peer, region, _)| (*peer, region));
        let start = own.end.next_multiple_of(ALLOCATION_ALIGNMENT);
        let (receives, incoming, _) =
            lay_out(plan, pack_kernels, rank, unpacks.collect(), start, Some(own.start));

        let mut table = |kernel, kind, fields: &[FieldId], regions: &[Region]| {
            launcher.table(kernel, kind, regions, |field| plan.storage(fields[field]).axis_order())
        };
        let packs: Vec<_> = self.packs.iter().map(|&(_, region)| region).collect();
        let pack = table(pack_kernels.pack, RegionKind::Linear, &pack_kernels.fields, &packs)?;
        let copy = table(pack_kernels.copy, RegionKind::Copy, &pack_kernels.fields, &self.copies)?;
        let mut launches: BTreeMap<usize, Vec<Region>> = BTreeMap::new();
        for &(_, region, launch) in &self.unpacks {
            launches.entry(launch).or_default().push(region);
        }
        let mut unpack = Vec::new();
        for regions in launches.values() {
            unpack.extend(table(
                pack_kernels.unpack,
                RegionKind::Linear,
                &pack_kernels.fields,
                regions,
            )?);
        }
        let (mut early_rules, mut late_rules) = (Vec::new(), Vec::new());
        for (&(is_late, field), regions) in &self.rules {
            let kernel = plan.fields[field.0].boundary;
            let kernel =
                kernel.ok_or_else(|| Diagnostic::bug("an exchange", "no boundary kernel"))?;
            let rules = table(kernel, RegionKind::Boundary, &[field], regions)?.map(|t| (field, t));
            if is_late { late_rules.extend(rules) } else { early_rules.extend(rules) }
        }
        let (fields, waits, charges) = (pack_kernels.fields.clone(), self.waits, self.charges);
        Ok(Route {
            fields,
            pack,
            copy,
            early_rules,
            unpack,
            late_rules,
            sends,
            receives,
            outgoing,
            incoming,
            waits,
            charges,
        })
    }
}

fn with_sources(pieces: Vec<Piece>) -> impl Iterator<Item = (Piece, Source)> {
    pieces.into_iter().filter_map(|piece| Some((piece, piece.source?)))
}

fn owned_region(position: usize, component: usize, piece: &Piece, source: &Source) -> Region {
    Region { start: source.start, step: source.step, ..region(position, component, &piece.ghosts) }
}

/// Gives the regions their places in the linear memory, from `start` on and peer by peer. Those
/// that stay on this rank go to `own`, or else to the end. Returns the messages, the bytes that
/// they span, and the bytes of those that stay.
fn lay_out(
    plan: &Plan,
    pack_kernels: &PackKernels,
    rank: usize,
    mut regions: Vec<(usize, &mut Region)>,
    start: usize,
    own: Option<usize>,
) -> (Vec<Message>, Range<usize>, Range<usize>) {
    regions.sort_by_key(|&(peer, _)| (peer == rank, peer));
    let (mut messages, mut end, mut kept) = (Vec::new(), start, None);
    for parcel in regions.chunk_by_mut(|a, b| a.0 == b.0) {
        let (peer, aligned) = (parcel[0].0, end.next_multiple_of(ALLOCATION_ALIGNMENT));
        let first = own.filter(|_| peer == rank).unwrap_or(aligned);
        let mut next = first;
        for (_, region) in parcel {
            let storage = plan.storage(pack_kernels.fields[region.field as usize]);
            let size = storage.element.bytes();
            next = next.next_multiple_of(size);
            region.offset = next as i64;
            region.other = dense_strides(&region.extent, &storage.axis_order(), size as i64);
            next += region.extent.iter().product::<i64>() as usize * size;
        }
        if peer == rank {
            kept = Some(first..next);
        } else {
            messages.push(Message { peer, address: first as u64, bytes: next - first });
            end = next;
        }
    }
    (messages, start..end, kept.unwrap_or(end..end))
}
