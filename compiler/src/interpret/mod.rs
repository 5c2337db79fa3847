//! The reference interpreter: the language's meaning, evaluated as plainly as possible.
//!
//! Invariant: it shares nothing with simplification, lowering or the runtime's engine. Between two
//! calls every rank holds the same, whole copy of each field whose ghost layers are inferred, and
//! its own block, with ghost cells, of each manual field.

mod boundary;
mod evaluate;
mod exchange;
mod layout;
mod patch;
mod random;
mod spread;
mod step;

use stencilc_plan::{
    BufferId, CellBox, Collective, Elements, ExchangeId, Field, FieldId, Machine, Partial, Ranks,
    ReductionId, Result, Scalar, ScatterId, Shelf, Shelves, Space, StepId, ViewId,
};

use self::boundary::Reader;
use self::evaluate::Formula;
use self::patch::{Patch, zeroed};
use crate::ir::Ir;

pub struct Interpreter<'a> {
    ir: &'a Ir,
    ranks: &'a dyn Ranks,
    fields: Vec<Patch>,
    buffers: Vec<Vec<u8>>,
    /// By scatter.
    collected: Vec<spread::Collected>,
    shelves: Vec<Option<Patch>>,
    /// For a gradient's tape and snapshots.
    pub gradient_memory: u64,
}

impl<'a> Interpreter<'a> {
    /// Fails only for lack of memory.
    pub fn new(ir: &'a Ir, ranks: &'a dyn Ranks) -> Result<Self> {
        let program = &ir.program;
        let collected = vec![Vec::new(); program.scatters.len()];
        let mut interpreter = Self {
            ir,
            ranks,
            fields: Vec::new(),
            buffers: Vec::new(),
            collected,
            shelves: Vec::new(),
            gradient_memory: u64::MAX,
        };
        for field in &program.fields {
            let cells = interpreter.held_cells(field, ranks.rank());
            interpreter.fields.push(Patch::new(field, cells).map_err(|e| e.at(field.span))?);
        }
        for buffer in &program.buffers {
            interpreter.buffers.push(zeroed(buffer.element_count() * buffer.element.bytes())?);
        }
        Ok(interpreter)
    }

    fn field(&self, field: FieldId) -> &'a Field {
        &self.ir.program.fields[field.0]
    }

    fn block(&self, space: Space, rank: usize) -> CellBox {
        space.block(&self.ir.program.grids, rank)
    }

    fn held_cells(&self, field: &Field, rank: usize) -> CellBox {
        let Some(halo) = field.manual_halo else {
            return field.space.whole(&self.ir.program.grids);
        };
        let mut cells = self.block(field.space, rank);
        for axis in field.space.axes() {
            cells.lo[axis] -= halo;
            cells.hi[axis] += halo;
        }
        cells
    }

    /// Tells all ranks what each has written, within `cells`, to its block of a field.
    fn share(&mut self, id: FieldId, cells: &CellBox) -> Result<()> {
        let field = self.field(id);
        if field.manual_halo.is_some() || self.ranks.count() == 1 {
            return Ok(());
        }
        let own = cells.intersect(&self.block(field.space, self.ranks.rank()));
        let parts = self.ranks.all_gather(&self.fields[id.0].cut(field, own)?.bytes)?;
        for (rank, part) in parts.iter().enumerate() {
            let theirs = cells.intersect(&self.block(field.space, rank));
            self.fields[id.0].write(&theirs, part);
        }
        Ok(())
    }

    fn buffer_bytes(&mut self, buffer: BufferId, start: usize, bytes: usize) -> &mut [u8] {
        let first = start * self.ir.program.buffers[buffer.0].element.bytes();
        &mut self.buffers[buffer.0][first..first + bytes]
    }
}

impl Machine for Interpreter<'_> {
    fn step(&mut self, step: StepId, selections: &[CellBox], slots: &[Scalar]) -> Result<()> {
        self.run_stencil(&self.ir.steps[step.0], selections, slots)
    }

    fn swap(&mut self, a: FieldId, b: FieldId) -> Result<()> {
        self.fields.swap(a.0, b.0);
        Ok(())
    }

    fn exchange(&mut self, exchange: ExchangeId) -> Result<()> {
        let lines = &self.ir.program.exchanges[exchange.0].lines;
        lines.iter().try_for_each(|line| self.exchange_line(line))
    }

    fn reduce(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<Vec<Option<Partial>>> {
        let reduction = &self.ir.program.reductions[id.0];
        let (space, reducer) = (reduction.space, reduction.reducer);
        let cells = cells.intersect(&self.block(space, self.ranks.rank()));
        let formula =
            Formula::new(self.ir, space, &[self.ir.reductions[id.0]], Reader { slots, span: None });
        let mut total = reducer.empty();
        formula.evaluate(self, &cells, None, |_, _, term| {
            total = reducer.merge(total, reducer.of_term(term));
        })?;
        Ok(vec![Some(total)])
    }

    fn reduce_along(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
        target: FieldId,
    ) -> Result<()> {
        self.reduce_along_axes(id, cells, slots, target)
    }

    fn collect(&mut self, id: ScatterId, cells: &CellBox, slots: &[Scalar]) -> Result<()> {
        self.collected[id.0] = self.collected(id, cells, slots)?;
        Ok(())
    }

    fn scatter(&mut self, id: ScatterId) -> Result<()> {
        self.write_collected(id);
        Ok(())
    }

    fn prepare_view(&mut self, _: ViewId, _: &CellBox, _: &[Scalar]) -> Result<()> {
        Ok(())
    }

    fn read_view(
        &mut self,
        id: ViewId,
        cells: &CellBox,
        slots: &[Scalar],
        dense: &mut [u8],
    ) -> Result<()> {
        let view = &self.ir.program.views[id.0];
        let formula =
            Formula::new(self.ir, view.space, &self.ir.views[id.0], Reader { slots, span: None });
        let mut position = 0;
        formula.evaluate(self, cells, None, |_, _, value| {
            value.write(&mut dense[position..]);
            position += view.element.bytes();
        })
    }

    fn read_field(&mut self, field: FieldId, cells: &CellBox, dense: &mut [u8]) -> Result<()> {
        self.fields[field.0].read(cells, dense);
        Ok(())
    }

    fn write_field(&mut self, field: FieldId, cells: &CellBox, dense: &[u8]) -> Result<()> {
        self.fields[field.0].write(cells, dense);
        Ok(())
    }

    fn field_written(&mut self, field: FieldId) -> Result<()> {
        self.share(field, &self.field(field).space.whole(&self.ir.program.grids))
    }

    fn read_storage(&mut self, field: FieldId, start: usize, dense: &mut [u8]) -> Result<()> {
        let elements = dense.chunks_exact_mut(self.field(field).element.bytes());
        for (position, element) in (start..).zip(elements) {
            self.stored_element(field, position as i64)?.write(element);
        }
        Ok(())
    }

    fn read_buffer(&mut self, buffer: BufferId, start: usize, dense: &mut [u8]) -> Result<()> {
        dense.copy_from_slice(self.buffer_bytes(buffer, start, dense.len()));
        Ok(())
    }

    fn write_buffer(&mut self, buffer: BufferId, start: usize, dense: &[u8]) -> Result<()> {
        self.buffer_bytes(buffer, start, dense.len()).copy_from_slice(dense);
        Ok(())
    }

    fn collective(
        &mut self,
        kind: Collective,
        send: Elements,
        receive: Elements,
        root: usize,
    ) -> Result<()> {
        let element = self.ir.program.buffers[send.buffer.0].element;
        let (ranks, size) = (self.ranks, element.bytes());
        let sent = self.buffer_bytes(send.buffer, send.start, send.count * size).to_vec();
        let received = self.buffer_bytes(receive.buffer, receive.start, receive.count * size);
        ranks.collective(kind, element, &sent, received, root)
    }

    fn shelves(&mut self) -> Result<&mut dyn Shelves> {
        Ok(self)
    }

    fn finish(&mut self) -> Result<()> {
        Ok(())
    }
}

impl Shelves for Interpreter<'_> {
    fn clear(&mut self) -> u64 {
        self.shelves.clear();
        self.gradient_memory
    }

    fn bytes(&self, field: FieldId) -> u64 {
        self.fields[field.0].bytes.len() as u64
    }

    fn put(&mut self, field: FieldId, _: bool) -> Result<Shelf> {
        let patch = &self.fields[field.0];
        self.shelves.push(Some(patch.cut(self.field(field), patch.cells)?));
        Ok(Shelf(self.shelves.len() - 1))
    }

    fn take(&mut self, field: FieldId, shelf: Shelf, copies: bool) -> Result<()> {
        let patch =
            self.shelves[shelf.0].as_ref().ok_or_else(|| evaluate::bug("a shelf is empty"))?;
        self.fields[field.0].write(&patch.cells, &patch.bytes);
        if !copies {
            self.free(shelf);
        }
        Ok(())
    }

    fn free(&mut self, shelf: Shelf) {
        self.shelves[shelf.0] = None;
    }
}
