//! What is known of a value, which follows from its operation and the facts of its operands.

use stencilc_plan::{Diagnostic, GridId, Result};

use super::{Cells, NO_TURN, Op, Store, Term, Turn};
use crate::frontend::Checker;
use crate::limits;

/// When a value is known.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Stage {
    Constant,
    Scalar,
    Cell,
}

/// What a value, or something in it, is or does.
pub mod flag {
    pub const PER_RANK: u16 = 1;
    /// It is known only once its grid is.
    pub const NEEDS_GRID: u16 = 1 << 1;
    pub const READS: u16 = 1 << 2;
    pub const REDUCES: u16 = 1 << 3;
    /// All ranks must compute it together.
    pub const COLLECTIVE: u16 = 1 << 4;
    /// A scalar in it may stop the run.
    pub const FALLIBLE: u16 = 1 << 5;
    /// A scalar in it comes from device memory.
    pub const FETCHES: u16 = 1 << 6;
    /// It holds cells that are yet to be reduced or shown.
    pub const OUTPUT: u16 = 1 << 7;
    pub const OLD: u16 = 1 << 8;
    /// It is a list of values from different grids.
    pub const MIXED: u16 = 1 << 9;
    pub const UNCAST: u16 = 1 << 10;
    pub const KNOWN: u16 = 1 << 11;
    /// It may be computed only where the program says.
    pub const GUARDED: u16 = COLLECTIVE | FALLIBLE | FETCHES;
}

#[derive(Clone, Copy, Debug)]
pub struct Facts {
    pub stage: Stage,
    pub flags: u16,
    pub turn: Turn,
    /// The grid of the fields that it reads.
    pub grid: Option<GridId>,
    depth: u32,
    /// The items of a list or text, however deeply nested.
    items: u32,
}

impl Checker<'_> {
    pub(super) fn derive_facts(&self, term: &Term) -> Result<Facts> {
        let mut facts = self.join_operands(term)?;
        let per_rank = |yes| if yes { flag::PER_RANK } else { 0 };
        let (stage, flags) = match term.op {
            Op::Slot(held) => {
                facts.turn = held.turn;
                (Stage::Scalar, per_rank(held.per_rank))
            }
            Op::Rank => (Stage::Scalar, flag::PER_RANK),
            Op::Clock(_) => (Stage::Scalar, flag::COLLECTIVE),
            Op::Coordinate(_) | Op::Local(_) | Op::Random => (Stage::Cell, 0),
            Op::Wall(..) => (Stage::Cell, flag::NEEDS_GRID),
            Op::Extent(_) | Op::Spacing(_) => (Stage::Scalar, flag::NEEDS_GRID),
            Op::Read(field, _) | Op::Pending(field, _) => {
                facts.grid = Some(self.declared.field_grids[field.0]);
                (Stage::Cell, flag::READS)
            }
            Op::Uncast => (Stage::Scalar, flag::UNCAST),
            Op::Known(..) => (Stage::Scalar, flag::KNOWN),
            Op::AsOf(_) => (Stage::Cell, flag::OLD),
            Op::Checked(..) if facts.stage < Stage::Cell => (Stage::Scalar, flag::FALLIBLE),
            Op::Array(store, _) | Op::Element(store) | Op::Fold(_, store, _)
                if !matches!(store, Store::Table(_)) =>
            {
                (Stage::Scalar, flag::PER_RANK | flag::FETCHES)
            }
            Op::Region { own, .. } => (Stage::Scalar, per_rank(own)),
            Op::Selected => (Stage::Cell, 0),
            Op::Cells(cells) => {
                (facts.stage, facts.grid) = (Stage::Scalar, None);
                facts.flags &= !flag::READS;
                let flags = flag::OUTPUT | flag::COLLECTIVE | flag::FALLIBLE;
                (Stage::Scalar, flags | per_rank(cells.own))
            }
            Op::Reduce(_) | Op::Probe => {
                facts.flags &= !(flag::OUTPUT | flag::PER_RANK);
                let own = matches!(self[term.operands[0]].op, Op::Cells(Cells { own: true, .. }));
                let reduces = if term.op == Op::Probe { 0 } else { flag::REDUCES };
                (Stage::Scalar, reduces | per_rank(own))
            }
            Op::Collective(_) => {
                facts.flags &= !flag::PER_RANK;
                (Stage::Scalar, flag::COLLECTIVE)
            }
            Op::Format(_) => {
                facts.flags &= !flag::OUTPUT;
                (Stage::Scalar, 0)
            }
            _ => (Stage::Constant, 0),
        };
        Ok(Facts { stage: facts.stage.max(stage), flags: facts.flags | flags, ..facts })
    }

    fn join_operands(&self, term: &Term) -> Result<Facts> {
        let mut facts = Facts {
            stage: Stage::Constant,
            flags: 0,
            turn: NO_TURN,
            grid: None,
            depth: 0,
            items: 0,
        };
        let mut items = 0;
        for &operand in term.operands.iter() {
            let other = self.facts(operand);
            facts.stage = facts.stage.max(other.stage);
            facts.flags |= other.flags;
            facts.turn = facts.turn.min(other.turn);
            facts.depth = facts.depth.max(other.depth + 1);
            items += other.items as usize;
            match (facts.grid, other.grid) {
                (Some(a), Some(b)) if a != b && term.op == Op::List => facts.flags |= flag::MIXED,
                (Some(a), Some(b)) if a != b => return Err(self.two_grids(a, b)),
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

    pub fn two_grids(&self, a: GridId, b: GridId) -> Box<Diagnostic> {
        let (a, b) = (self.grid_name(a), self.grid_name(b));
        Diagnostic::error(format!("this mixes fields of two grids, `{a}` and `{b}`"))
            .help("one expression reads fields of one grid; carry values over as scalars")
    }
}
