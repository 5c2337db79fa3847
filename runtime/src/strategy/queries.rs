//! Reductions and views that wait among the calls of a chain, and what has come of them.

use std::cell::Cell;
use std::collections::VecDeque;
use std::rc::Rc;
use std::sync::Arc;

use stencilc_plan::{CellBox, MAX_AXES, Partial, Result, ViewId};

use super::calls::Waiting;
use crate::boxes::{cut, dense_strides, dot, extents};
use crate::device::skew::Total;
use crate::launch::Output;
use crate::step::{Prepared, Stepper};

/// The results of those that the control program has gone past, the oldest first.
#[derive(Default)]
pub struct LateResults {
    pub totals: Vec<Arc<Total>>,
    pub views: VecDeque<Rc<ViewAside>>,
}

impl LateResults {
    pub fn take_partials(&mut self) -> Vec<Partial> {
        self.totals.drain(..).flat_map(|total| total.so_far().0).map(|it| it.1).collect()
    }
}

/// A view's values for this rank's cells, as dense data.
pub struct ViewAside {
    pub id: ViewId,
    /// In global coordinates.
    cells: CellBox,
    cell_bytes: usize,
    /// Kernels write them.
    words: Vec<Cell<u64>>,
    pub output: Output,
}

impl ViewAside {
    pub fn new(stepper: &Stepper, id: ViewId, prepared: &Prepared) -> Self {
        let (view, place) = (&stepper.own.plan.program.views[id.0], &prepared.places[0]);
        let cell_bytes = view.values() * view.element.bytes();
        let words = vec![Cell::new(0); (place.local.cells() as usize * cell_bytes).div_ceil(8)];
        let output = Output::dense(words.as_ptr() as u64, &place.local, view.values() as i64);
        Self { id, cells: place.local.shifted(&place.block.lo), cell_bytes, words, output }
    }

    /// Collective. Without tiles.
    pub fn fill(&self, stepper: &mut Stepper, Waiting { prepared, slots }: &Waiting) -> Result<()> {
        stepper.refresh(prepared)?;
        stepper.own.write_view(self.id, &prepared.places[0].local, slots, self.output.address)
    }

    /// `part` is among its cells.
    pub fn read(&self, part: &CellBox, dense: &mut [u8]) {
        let words: Vec<u64> = self.words.iter().map(Cell::get).collect();
        let bytes: &[u8] = bytemuck::cast_slice(&words);
        if *part == self.cells {
            return dense.copy_from_slice(&bytes[..dense.len()]);
        }
        let axes: [usize; MAX_AXES] = std::array::from_fn(|axis| axis);
        let strides = dense_strides(&extents(&self.cells), &axes, self.cell_bytes as i64);
        for (cell, to) in cut(part, &axes, 1).zip(dense.chunks_mut(self.cell_bytes)) {
            let first = dot(&cell.relative_to(&self.cells.lo).lo, &strides) as usize;
            to.copy_from_slice(&bytes[first..][..self.cell_bytes]);
        }
    }
}
