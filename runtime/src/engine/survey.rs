//! What a plan will take, worked out without running it.

use std::array::from_fn;
use std::collections::{BTreeMap, BTreeSet};

use itertools::Itertools;
use stencilc_plan::{CellBox, ExchangeId, FieldId, Launch, Plan, Point};

use super::ghosts::{Ghosts, halo};

/// The bytes that each rank allocates.
pub struct Allocations {
    /// By field, with ghost layers and padding.
    pub fields: Vec<u128>,
    /// For the new values of fields that cannot change in place.
    pub back_buffers: u128,
    pub buffers: u128,
}

impl Allocations {
    pub fn of(plan: &Plan) -> Self {
        let bytes = |storage: usize| {
            plan.storages[storage].len as u128 * plan.storages[storage].element.bytes() as u128
        };
        let back_buffers =
            plan.back_buffers.iter().enumerate().map(|(storage, &n)| n as u128 * bytes(storage));
        let buffers = plan.program.buffers.iter();
        Self {
            fields: plan.fields.iter().map(|field| bytes(field.storage.0)).collect(),
            back_buffers: back_buffers.sum(),
            buffers: buffers.map(|b| b.element_count() as u128 * b.element.bytes() as u128).sum(),
        }
    }

    pub fn total(&self) -> u128 {
        self.fields.iter().sum::<u128>() + self.back_buffers + self.buffers
    }
}

/// One rank's ghost cells in an exchange in which all are stale.
#[derive(Default)]
pub struct Freight {
    pub fields: BTreeSet<FieldId>,
    pub peers: BTreeSet<usize>,
    /// Those that other ranks own, and those that wrap or mirror the rank's own.
    pub bytes_sent: u128,
    pub bytes_copied: u128,
}

impl Freight {
    /// What these launches need, each on its global box.
    pub fn inferred<'a>(
        plan: &Plan,
        rank: usize,
        launches: impl IntoIterator<Item = (&'a Launch, CellBox)>,
    ) -> Self {
        let (ghosts, mut merged) = (Ghosts::new(plan), BTreeMap::new());
        for (launch, cells) in launches {
            for ghost in ghosts.read_by(plan, launch, &cells) {
                let (component, depth) = ghosts.region(plan, ghost);
                let side = depth.map(i64::signum);
                let widest: &mut Point = merged.entry((ghost.field, side, component)).or_default();
                *widest = from_fn(|axis| side[axis] * depth[axis].abs().max(widest[axis].abs()));
            }
        }
        Self::of(plan, rank, merged.into_iter().map(|((field, ..), depth)| (field, 1, depth)))
    }

    pub fn declared(plan: &Plan, rank: usize, exchange: ExchangeId) -> Self {
        let regions = plan.program.exchanges[exchange.0].lines.iter().flat_map(|line| {
            let field = &plan.program.fields[line.field.0];
            let layers = field.manual_halo.unwrap_or(0);
            let depths = line.directions.iter().map(move |side| side.map(|sign| sign * layers));
            let depths = depths.filter(move |_| layers > 0).unique();
            depths.map(|depth| (line.field, field.component_count(), depth))
        });
        Self::of(plan, rank, regions)
    }

    /// Each region with its count of components.
    fn of(
        plan: &Plan,
        rank: usize,
        regions: impl Iterator<Item = (FieldId, usize, Point)>,
    ) -> Self {
        let mut freight = Self::default();
        for (field, components, depth) in regions {
            let cell = plan.program.fields[field.0].element.bytes() * components;
            for piece in halo(plan, field, depth).wanted_by(rank) {
                let Some(source) = piece.source else { continue };
                let bytes = piece.ghosts.cells() as u128 * cell as u128;
                freight.fields.insert(field);
                if source.owner == rank {
                    freight.bytes_copied += bytes;
                } else {
                    freight.bytes_sent += bytes;
                    freight.peers.insert(source.owner);
                }
            }
        }
        freight
    }
}
