//! What an exchange will move, worked out without running it.

use std::array::from_fn;
use std::collections::BTreeSet;

use itertools::Itertools;
use stencilc_plan::{CellBox, ExchangeId, FieldId, GhostRegion, Launch, Plan};

use super::{Ghosts, Halo, declared_regions};

/// The most ranks that are compared.
const MOST_RANKS: usize = 256;

/// The ghost cells of the rank that gets the most, in an exchange in which all are stale.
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
    pub fn inferred(plan: &Plan, launches: &[(&Launch, CellBox)]) -> Self {
        let ghosts = Ghosts::new(plan);
        let merged =
            ghosts.merged(launches.iter().flat_map(|(it, cells)| ghosts.read_by(it, cells)));
        Self::busiest(
            plan,
            merged.into_iter().map(|((field, _, component), it)| (field, component, it)).collect(),
        )
    }

    pub fn declared(plan: &Plan, exchange: ExchangeId) -> Self {
        let parts = plan.program.exchanges[exchange.0].lines.iter().flat_map(|line| {
            let components = plan.program.fields[line.field.0].component_count();
            declared_regions(&plan.program, line)
                .unique()
                .cartesian_product(0..components)
                .map(move |(it, component)| (line.field, component, vec![it]))
        });
        Self::busiest(plan, parts.collect())
    }

    /// Each part is of one component. Along each axis, the rank has a largest block with
    /// neighbours on both sides, or one that holds the readers of a narrow region.
    fn busiest(plan: &Plan, parts: Vec<(FieldId, usize, Vec<GhostRegion>)>) -> Self {
        let Some(grid) = parts.first().map(|part| plan.program.grid_of(part.0)) else {
            return Self::default();
        };
        let limits = || parts.iter().flat_map(|part| &part.2).flat_map(|region| &region.limits);
        let blocks = grid.axes.iter().enumerate().map(|(index, axis)| {
            let readers = limits().filter(|it| it.axis == index && !it.readers.is_empty());
            let ends = readers.flat_map(|it| [it.readers.start, it.readers.end - 1]);
            let inner = i64::from(axis.blocks > 2);
            [inner].into_iter().chain(ends.map(|cell| axis.block_of(cell))).unique().collect_vec()
        });
        let positions = blocks.multi_cartesian_product().take(MOST_RANKS);
        let ranks = positions
            .map(|at| grid.rank_at(&from_fn(|axis| at.get(axis).copied().unwrap_or(0)), 0));
        let all = ranks.map(|rank| Self::of(plan, rank, &parts));
        all.min_by_key(|it| std::cmp::Reverse((it.bytes_sent, it.bytes_copied))).unwrap_or_default()
    }

    fn of(plan: &Plan, rank: usize, parts: &[(FieldId, usize, Vec<GhostRegion>)]) -> Self {
        let mut freight = Self::default();
        for &(field, component, ref regions) in parts {
            let cell = plan.program.fields[field.0].element.bytes();
            for piece in Halo::new(&plan.program, field, component, regions).wanted_by(rank) {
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
