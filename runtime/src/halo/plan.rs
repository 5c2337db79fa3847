//! Turns ghost regions into the region tables and messages of one exchange, for one rank.
//!
//! Packed cells lie in one linear memory: first what is sent, then what a rank pulls from itself,
//! then what is received, with one message for each peer.

use std::collections::BTreeMap;
use std::ops::Range;

use rustc_hash::FxHashMap;
use stencilc_plan::{
    ALLOCATION_ALIGNMENT, CellBox, Diagnostic, FieldId, GhostRegion, MAX_AXES, PackKernels, Plan,
    Point, Region, Result,
};

use super::geometry::{Halo, Piece, Source};
use super::section::Scope;
use super::traffic::{Charge, Ledger};
use crate::boxes::dense_strides;
use crate::comm::Message;
use crate::launch::{RegionKind, RegionTable, Subdomain, region};

pub struct ExchangePlan {
    /// Those of the pack kernels.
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

/// What this rank wants and supplies of a field's component. Each section of a chain clips the same pieces.
pub type KnownPieces = FxHashMap<(FieldId, usize, Vec<GhostRegion>), [Vec<Piece>; 2]>;

pub struct Planner<'a, 'w> {
    own: &'a mut Subdomain<'w>,
    pack_kernels: &'a PackKernels,
    ledger: &'a mut Ledger,
    scope: Option<(&'a Scope, &'a mut KnownPieces)>,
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

impl<'a, 'w> Planner<'a, 'w> {
    pub fn new(
        own: &'a mut Subdomain<'w>,
        pack_kernels: &'a PackKernels,
        ledger: &'a mut Ledger,
        scope: Option<(&'a Scope, &'a mut KnownPieces)>,
    ) -> Self {
        Self {
            own,
            pack_kernels,
            ledger,
            scope,
            packs: Vec::new(),
            unpacks: Vec::new(),
            copies: Vec::new(),
            rules: BTreeMap::new(),
            waits: Default::default(),
            charges: Vec::new(),
        }
    }

    /// Brings owners' cells to ghost regions of the pack kernels' field at `position`.
    pub fn refresh(&mut self, position: usize, component: usize, regions: &[GhostRegion]) {
        let field = self.pack_kernels.fields[position];
        let halo = Halo::new(&self.own.plan.program, field, component, regions);
        let [wanted, supplied] = self.pieces(field, &halo);
        for (piece, Source { start, step, .. }) in with_sources(supplied) {
            let cells = Region {
                start,
                step,
                other: piece.ghosts.lo,
                ..region(position, component, &piece.ghosts)
            };
            let cells = self.located(field, cells, 1);
            self.charge(field, halo.side(), &piece, piece.receiver);
            if piece.receiver == self.own.rank {
                self.copies.push(cells);
            } else {
                self.packs.push((piece.receiver, cells));
            }
        }
        let here = halo.grid.position(self.own.rank);
        for (piece, source) in with_sources(wanted) {
            let is_remote = source.owner != self.own.rank;
            if is_remote {
                let cells = self.located(field, region(position, component, &piece.ghosts), 0);
                self.unpacks.push((source.owner, cells, 0));
                let there = halo.grid.position(source.owner);
                for axis in (0..MAX_AXES).filter(|&axis| here[axis] != there[axis]) {
                    self.waits[usize::from(halo.side()[axis] > 0)][axis] = true;
                }
            }
            if source.is_odd {
                self.apply_rules(field, component, &piece.ghosts, is_remote);
            }
        }
    }

    pub fn fill_constants(&mut self, position: usize, component: usize, regions: &[GhostRegion]) {
        let field = self.pack_kernels.fields[position];
        let halo = Halo::new(&self.own.plan.program, field, component, regions);
        let [wanted, _] = self.pieces(field, &halo);
        for piece in wanted {
            if piece.source.is_none() {
                self.apply_rules(field, component, &piece.ghosts, false);
            }
        }
    }

    /// Combines ghost regions into their owners' cells, one after the other where they overlap.
    pub fn pull(&mut self, position: usize, component: usize, regions: &[GhostRegion]) {
        let field = self.pack_kernels.fields[position];
        let mut earlier: Vec<(CellBox, usize)> = Vec::new();
        for regions in regions.chunks(1) {
            let halo = Halo::new(&self.own.plan.program, field, component, regions);
            for (piece, source) in with_sources(halo.wanted_by(self.own.rank)) {
                self.charge(field, halo.side(), &piece, source.owner);
                self.packs.push((source.owner, region(position, component, &piece.ghosts)));
            }
            for (piece, source) in with_sources(halo.supplied_by(self.own.rank)) {
                let cells = piece.ghosts.relative_to(&piece.ghosts.lo).shifted(&source.start);
                let overlapped =
                    earlier.iter().filter(|(other, _)| !other.intersect(&cells).is_empty());
                let launch = overlapped.map(|(_, launch)| launch + 1).max().unwrap_or(0);
                earlier.push((cells, launch));
                self.unpacks.push((piece.receiver, region(position, component, &cells), launch));
            }
        }
    }

    /// Those within the scope that this rank wants, and those that it supplies.
    fn pieces(&mut self, field: FieldId, halo: &Halo) -> [Vec<Piece>; 2] {
        let (grids, rank) = (&self.own.plan.program.grids, self.own.rank);
        let all = || [halo.wanted_by(rank), halo.supplied_by(rank)];
        let Some((Scope { section, skews }, known)) = &mut self.scope else { return all() };
        let skew = skews.iter().find(|it| it.0 == field).map_or([0; _], |it| it.1);
        let parts = |piece: &Piece| {
            let (piece, block) = (*piece, halo.field.space.block(grids, piece.receiver));
            section.of(&piece.ghosts, &block, &skew).into_iter().map(move |part| piece.part(part))
        };
        let all = known.entry((field, halo.component, halo.regions.to_vec())).or_insert_with(all);
        all.each_ref().map(|pieces| pieces.iter().flat_map(parts).collect())
    }

    /// Moves a region to where its component lies for now, and its `other` by so many times that.
    /// Kernels check no bounds, so a distance in memory is one along the rows.
    fn located(&self, field: FieldId, mut region: Region, other: i64) -> Region {
        let offset = self.own.fields.offset(field, region.component as usize);
        if let Some(row) = self.own.plan.storage(field).axes.iter().position(|map| map.step() == 1)
        {
            region.start[row] += offset;
            region.other[row] += other * offset;
        }
        region
    }

    fn apply_rules(&mut self, field: FieldId, component: usize, cells: &CellBox, is_late: bool) {
        let program = &self.own.plan.program;
        let other = program.fields[field.0].space.block(&program.grids, self.own.rank).lo;
        // The rules must see the cells' own coordinates.
        let region = self.located(field, Region { other, ..region(0, component, cells) }, -1);
        self.rules.entry((is_late, field)).or_default().push(region);
    }

    fn charge(&mut self, field: FieldId, side: Point, piece: &Piece, peer: usize) {
        let size = self.own.plan.program.fields[field.0].element.bytes() as u64;
        let bytes = piece.ghosts.cells() as u64 * size;
        self.charges.push(self.ledger.charge(field, side, bytes, peer != self.own.rank));
    }

    pub fn finish(mut self) -> Result<ExchangePlan> {
        let (plan, pack_kernels, rank) = (self.own.plan, self.pack_kernels, self.own.rank);
        let packs = self.packs.iter_mut().map(|(peer, region)| (*peer, region));
        let (sends, outgoing, own) = lay_out(plan, pack_kernels, rank, packs.collect(), 0, None);
        let unpacks = self.unpacks.iter_mut().map(|(peer, region, _)| (*peer, region));
        let start = own.end.next_multiple_of(ALLOCATION_ALIGNMENT);
        let (receives, incoming, _) =
            lay_out(plan, pack_kernels, rank, unpacks.collect(), start, Some(own.start));

        let mut table = |kernel, kind, fields: &[FieldId], regions: &[Region]| {
            self.own
                .launcher
                .table(kernel, kind, regions, |field| plan.storage(fields[field]).axis_order())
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
        Ok(ExchangePlan {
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
