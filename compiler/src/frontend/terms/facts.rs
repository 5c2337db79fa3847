//! What is known of a value, which follows from its operation and the facts of its operands.

use stencilc_plan::{GridId, Result};

use super::{Cells, LoopLevel, NO_LOOP, Op, Store, Term, Terms};
use crate::limits;

/// When a value is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Constant,
    Scalar,
    Cell,
}

bitflags::bitflags! {
    /// What a value, or something in it, is or does.
    #[derive(Clone, Copy, Debug)]
    pub struct Flags: u32 {
        const PER_RANK = 1;
        /// It is known only once its grid is.
        const NEEDS_GRID = 1 << 1;
        const READS = 1 << 2;
        /// It holds a reduction along axes.
        const OVER = 1 << 3;
        /// All ranks must compute it together.
        const COLLECTIVE = 1 << 4;
        /// A scalar in it may stop the run.
        const FALLIBLE = 1 << 5;
        /// A scalar in it comes from device memory.
        const FETCHES = 1 << 6;
        /// It holds cells that are yet to be reduced or shown.
        const OUTPUT = 1 << 7;
        const OLD = 1 << 8;
        /// It reads fields of different grids.
        const MIXED = 1 << 9;
        const UNCAST = 1 << 10;
        const KNOWN = 1 << 11;
        /// It reads at a place, or has been given values of another grid.
        const PLACED = 1 << 12;
        const SELECTS = 1 << 13;
        const LOCAL = 1 << 14;
        const RANDOM = 1 << 15;
        /// What is said of the cells of a value, and not of a scalar that is made of them.
        const OF_CELLS = Self::READS.bits() | Self::OVER.bits() | Self::PLACED.bits() | Self::LOCAL.bits() | Self::RANDOM.bits();
        /// It may be computed only where the program says.
        const GUARDED = Self::COLLECTIVE.bits() | Self::FALLIBLE.bits() | Self::FETCHES.bits();
    }
}

const NONE: Flags = Flags::empty();

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub stage: Stage,
    pub flags: Flags,
    pub level: LoopLevel,
    /// The grid of the first field that it reads, other than at a place.
    pub grid: Option<GridId>,
    depth: u32,
    /// The items of a list or text, however deeply nested.
    items: u32,
}

impl<'a> Terms<'a> {
    pub fn derive_facts(&self, term: &Term) -> Result<Facts> {
        let mut facts = self.join_operands(term)?;
        let per_rank = |yes| if yes { Flags::PER_RANK } else { NONE };
        let (stage, flags) = match term.op {
            Op::Slot(held) => {
                facts.level = held.level;
                (Stage::Scalar, per_rank(held.per_rank))
            }
            Op::Rank => (Stage::Scalar, Flags::PER_RANK),
            Op::Clock(_) => (Stage::Scalar, Flags::COLLECTIVE),
            Op::Coordinate(_) => (Stage::Cell, NONE),
            Op::Local(_) => (Stage::Cell, Flags::LOCAL),
            Op::Random => (Stage::Cell, Flags::RANDOM),
            Op::At(..) => (Stage::Cell, Flags::PLACED | Flags::NEEDS_GRID),
            Op::Placed(_) => (Stage::Cell, Flags::PLACED),
            Op::Temporary(_, space) => {
                facts.grid = Some(space.grid);
                (Stage::Cell, Flags::READS)
            }
            Op::Over(_, space) => {
                facts.grid = Some(space.grid);
                facts.flags &= !(Flags::OUTPUT | Flags::PER_RANK);
                (Stage::Cell, Flags::READS | Flags::OVER)
            }
            Op::Wall(..) => (Stage::Cell, Flags::NEEDS_GRID),
            Op::Extent(_) | Op::Spacing(_) => (Stage::Scalar, Flags::NEEDS_GRID),
            Op::Read(field, _) | Op::Pending(field, _) => {
                facts.grid = Some(self.field_space(field).grid);
                (Stage::Cell, Flags::READS)
            }
            Op::Uncast => (Stage::Scalar, Flags::UNCAST),
            Op::Known(..) => (Stage::Scalar, Flags::KNOWN),
            Op::AsOf(_) => (Stage::Scalar, Flags::OLD),
            Op::Checked(..) | Op::Finite(..) if facts.stage < Stage::Cell => {
                (Stage::Scalar, Flags::FALLIBLE)
            }
            Op::Array(store, _) | Op::Element(store) | Op::Fold(_, store, _)
                if !matches!(store, Store::Table(_)) =>
            {
                (Stage::Scalar, Flags::PER_RANK | Flags::FETCHES)
            }
            Op::Region { own, .. } => (Stage::Scalar, per_rank(own)),
            Op::Selected => (Stage::Cell, Flags::SELECTS),
            Op::Cells(cells) => {
                (facts.stage, facts.grid) = (Stage::Scalar, None);
                facts.flags &= !Flags::OF_CELLS;
                let flags = Flags::OUTPUT | Flags::COLLECTIVE | Flags::FALLIBLE;
                (Stage::Scalar, flags | per_rank(cells.own))
            }
            Op::Reduce(_) | Op::Probe => {
                facts.flags &= !(Flags::OUTPUT | Flags::PER_RANK);
                let own = matches!(self[term.operands[0]].op, Op::Cells(Cells { own: true, .. }));
                (Stage::Scalar, per_rank(own))
            }
            Op::Collective(_) => {
                facts.flags &= !Flags::PER_RANK;
                (Stage::Scalar, Flags::COLLECTIVE)
            }
            Op::Format(_) => {
                facts.flags &= !Flags::OUTPUT;
                (Stage::Scalar, NONE)
            }
            _ => (Stage::Constant, NONE),
        };
        Ok(Facts { stage: facts.stage.max(stage), flags: facts.flags | flags, ..facts })
    }

    fn join_operands(&self, term: &Term) -> Result<Facts> {
        let mut facts = Facts {
            stage: Stage::Constant,
            flags: NONE,
            level: NO_LOOP,
            grid: None,
            depth: 0,
            items: 0,
        };
        let mut items = 0;
        for (index, &operand) in term.operands.iter().enumerate() {
            let mut other = self.facts(operand);
            if index == 0 && matches!(term.op, Op::At(..) | Op::Placed(_)) {
                (other.grid, other.flags) = (None, other.flags - Flags::MIXED);
            }
            facts.stage = facts.stage.max(other.stage);
            facts.flags |= other.flags;
            facts.level = facts.level.min(other.level);
            facts.depth = facts.depth.max(other.depth + 1);
            items += other.items as usize;
            match (facts.grid, other.grid) {
                (Some(a), Some(b)) if a != b => facts.flags |= Flags::MIXED,
                (a, b) => facts.grid = a.or(b),
            }
        }
        if facts.depth > limits::OPERATION_DEPTH {
            return Err(limits::too_deep("operations", limits::OPERATION_DEPTH as usize));
        }
        let items = match &term.op {
            Op::Literal(text) => text.len(),
            Op::List | Op::Concat | Op::Format(_) => items,
            _ => 1,
        };
        limits::check_items(items)?;
        Ok(Facts { items: items.max(1) as u32, ..facts })
    }
}
