//! Parts of a block that go through a chain's steps one after the other, each with exchanges of its own.
//!
//! Like a skewed tile, a section lies further back for each step. Along an axis whose ghost cells
//! change it also keeps away from both ends by the skew, and leaves that fringe to later sections.

use stencilc_plan::{CellBox, FieldId, MAX_AXES, Point};

use crate::boxes::{EVERYWHERE, around};

/// The default is all cells.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Section {
    /// The axes along which it has only the fringe.
    pub fringes: [bool; MAX_AXES],
    pub slab: Option<Slab>,
}

/// One of `count` along an axis.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub struct Slab {
    pub axis: usize,
    pub number: i64,
    pub count: i64,
    /// Its thickness is a multiple of this.
    pub grain: i64,
    pub avoids_fringe: bool,
}

/// The ghost cells that an exchange is limited to.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Scope {
    pub section: Section,
    /// Each field's ghost cells lag as its last writer does.
    pub skews: Vec<(FieldId, Point)>,
}

impl Section {
    /// Its part of these cells, which are in the block's local coordinates.
    pub fn of(&self, cells: &CellBox, block: &CellBox, skew: &Point) -> Vec<CellBox> {
        let within_fringe = |axis: usize| {
            let mut inner = EVERYWHERE;
            (inner.lo[axis], inner.hi[axis]) = (skew[axis], block.extent(axis) - skew[axis]);
            inner
        };
        let mut cells = *cells;
        if let Some(Slab { axis, number, count, grain, avoids_fringe }) = self.slab {
            let cut =
                |number: i64| block.extent(axis) * number / count / grain * grain - skew[axis];
            if number > 0 {
                cells.lo[axis] = cells.lo[axis].max(cut(number));
            }
            if number + 1 < count {
                cells.hi[axis] = cells.hi[axis].min(cut(number + 1));
            }
            if avoids_fringe {
                cells = cells.intersect(&within_fringe(axis));
            }
        }
        let mut parts = Vec::from_iter((!cells.is_empty()).then_some(cells));
        for axis in (0..MAX_AXES).filter(|&axis| self.fringes[axis]) {
            parts = parts.iter().flat_map(|part| around(part, &within_fringe(axis), &[])).collect();
        }
        parts
    }
}
