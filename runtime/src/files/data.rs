//! An array of numbers, wherever it lives, and its passage to and from files a chunk at a time.

use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::Path;

use stencilc_plan::{
    Array, CellBox, Diagnostic, FieldId, FieldPart, LoadTarget, MAX_AXES, Program, Result, Space,
    Type, ViewId,
};

use super::cells::{Fastest, chunks, runs};
use super::convert::Dtype;
use super::{Context, cannot};

pub(crate) struct Data {
    pub holder: Holder,
    pub keeper: Keeper,
    pub element: Type,
    pub cells: CellBox,
    /// The axes of `cells` that count in the shape.
    pub axes: Vec<usize>,
    /// The shape of one cell's value.
    pub components: Vec<usize>,
}

pub(crate) enum Holder {
    View(ViewId),
    Field(FieldId),
    Component(FieldId, usize),
    /// From an element on.
    Array(Array, usize),
    Bytes(Vec<u8>),
    /// An axis's coordinates, along the first of the cells' axes.
    Coordinates {
        origin: f64,
        spacing: f64,
    },
    /// The same values in a narrower type.
    Narrower(Box<Data>),
}

/// Whose values count.
#[derive(Clone, Copy)]
pub(crate) enum Keeper {
    Blocks(Space),
    Rank(usize),
}

impl Data {
    pub fn view(program: &Program, id: ViewId, cells: CellBox, axes: Vec<usize>) -> Self {
        let view = &program.views[id.0];
        let (holder, keeper) = (Holder::View(id), Keeper::Blocks(view.space));
        Self { holder, keeper, element: view.element, cells, axes, components: view.shape.clone() }
    }

    /// Rank 0's values, which lie in one piece.
    pub fn flat(holder: Holder, element: Type, shape: &[usize]) -> Self {
        let (outer, components) = shape.split_at(shape.len().min(MAX_AXES));
        let mut cells = CellBox::UNIT;
        for (hi, &extent) in cells.hi.iter_mut().zip(outer) {
            *hi = extent as i64;
        }
        let (axes, components) = ((0..outer.len()).collect(), components.to_vec());
        Self { holder, keeper: Keeper::Rank(0), element, cells, axes, components }
    }

    /// All of a field or buffer.
    pub fn whole(program: &Program, target: LoadTarget) -> Self {
        match target {
            LoadTarget::Buffer(id) => {
                let buffer = &program.buffers[id.0];
                Self::flat(Holder::Array(Array::Buffer(id), 0), buffer.element, &buffer.shape)
            }
            LoadTarget::Field(id) => {
                let field = &program.fields[id.0];
                Self {
                    holder: Holder::Field(id),
                    keeper: Keeper::Blocks(field.space),
                    element: field.element,
                    cells: field.space.whole(&program.grids),
                    axes: field.space.axes().collect(),
                    components: field.components.into_iter().collect(),
                }
            }
        }
    }

    /// Of a whole field, what a selection of these cells takes.
    pub fn part(mut self, FieldPart { component, selection }: &FieldPart, cells: CellBox) -> Self {
        self.axes.retain(|&axis| !selection.ranges[axis].fixed);
        if let (&Holder::Field(field), &Some(component)) = (&self.holder, component) {
            (self.holder, self.components) = (Holder::Component(field, component), Vec::new());
        }
        Self { cells, ..self }
    }

    /// As `f32`, for a file that has none of these types.
    pub fn widened_from(self, types: &[Type]) -> Self {
        if !types.contains(&self.element) {
            return self;
        }
        let (Self { keeper, cells, .. }, axes, components) =
            (&self, self.axes.clone(), self.components.clone());
        Self {
            keeper: *keeper,
            cells: *cells,
            axes,
            components,
            element: Type::F32,
            holder: Holder::Narrower(Box::new(self)),
        }
    }

    /// What one rank holds, with `halo` ghost layers around it.
    pub fn of_rank(mut self, program: &Program, rank: usize, halo: i64) -> Self {
        self.cells = self.held_by(program, rank);
        for &axis in &self.axes {
            self.cells.lo[axis] -= halo;
            self.cells.hi[axis] += halo;
        }
        Self { keeper: Keeper::Rank(rank), ..self }
    }

    pub fn shape(&self) -> Vec<usize> {
        let extents = self.axes.iter().map(|&axis| self.cells.extent(axis) as usize);
        extents.chain(self.components.iter().copied()).collect()
    }

    pub fn component_count(&self) -> usize {
        self.components.iter().product()
    }

    pub fn cell_bytes(&self) -> usize {
        self.component_count() * self.element.bytes()
    }

    pub fn bytes_of(&self, cells: &CellBox) -> usize {
        cells.cells() as usize * self.cell_bytes()
    }

    pub fn bytes(&self) -> u64 {
        self.bytes_of(&self.cells) as u64
    }

    /// The cells of which `rank` has a copy.
    pub fn held_by(&self, program: &Program, rank: usize) -> CellBox {
        match self.keeper {
            Keeper::Blocks(space) => space.block(&program.grids, rank).intersect(&self.cells),
            Keeper::Rank(_) => self.cells,
        }
    }

    /// The cells that `rank` speaks for, if any. Over all ranks they cover the data once.
    pub fn share_of(&self, program: &Program, rank: usize) -> Option<CellBox> {
        let speaks = match self.keeper {
            Keeper::Blocks(space) => space.is_primary(&program.grids, rank),
            Keeper::Rank(keeper) => keeper == rank,
        };
        speaks.then(|| self.held_by(program, rank)).filter(|cells| self.bytes_of(cells) > 0)
    }

    /// Collective. Comes before `read`.
    pub fn prepare(&self, context: &mut Context) -> Result<()> {
        match self.holder {
            Holder::View(view) if self.bytes() > 0 => {
                context.machine.prepare_view(view, &self.cells, &context.slots)
            }
            Holder::Narrower(ref data) => data.prepare(context),
            _ => Ok(()),
        }
    }

    /// Collective. Follows `write`.
    pub fn written(&self, context: &mut Context) -> Result<()> {
        match self.holder {
            Holder::Field(field) | Holder::Component(field, _) => {
                context.machine.field_written(field)
            }
            _ => Ok(()),
        }
    }

    /// Replaces `dense` by the values of cells that this rank holds.
    pub fn read(&self, context: &mut Context, part: &CellBox, dense: &mut Vec<u8>) -> Result<()> {
        dense.resize(self.bytes_of(part), 0);
        self.read_into(context, part, dense)
    }

    pub fn read_into(&self, context: &mut Context, part: &CellBox, dense: &mut [u8]) -> Result<()> {
        let (length, starts) = runs(&self.cells, part);
        let size = (length * self.cell_bytes()).max(1);
        match &self.holder {
            _ if dense.is_empty() => Ok(()),
            Holder::View(view) => context.machine.read_view(*view, part, &context.slots, dense),
            Holder::Field(field) => context.machine.read_field(*field, part, dense),
            &Holder::Component(field, component) => {
                let (all, size) = (all_components(context, field, part)?, self.element.bytes());
                let cells = all.chunks(all.len() / part.cells() as usize);
                dense
                    .chunks_mut(size)
                    .zip(cells)
                    .for_each(|(to, cell)| to.copy_from_slice(&cell[component * size..][..size]));
                Ok(())
            }
            Holder::Array(array, first) => {
                starts.zip(dense.chunks_mut(size)).try_for_each(|(start, run)| {
                    context.read_array(*array, first + start * self.component_count(), run)
                })
            }
            Holder::Narrower(data) => {
                let mut narrow = Vec::new();
                data.read(context, part, &mut narrow)
                    .map(|()| Dtype::native(data.element).convert(&mut narrow, self.element, dense))
            }
            Holder::Coordinates { origin, spacing } => {
                for (index, bytes) in (part.lo[0]..).zip(dense.as_chunks_mut().0) {
                    *bytes = (origin + index as f64 * spacing).to_le_bytes();
                }
                Ok(())
            }
            Holder::Bytes(bytes) => {
                for (start, run) in starts.zip(dense.chunks_mut(size)) {
                    run.copy_from_slice(&bytes[start * self.cell_bytes()..][..size]);
                }
                Ok(())
            }
        }
    }

    pub fn write(&self, context: &mut Context, part: &CellBox, dense: &[u8]) -> Result<()> {
        match self.holder {
            _ if dense.is_empty() => Ok(()),
            Holder::Field(field) => context.machine.write_field(field, part, dense),
            Holder::Component(field, component) => {
                let (mut all, size) = (all_components(context, field, part)?, self.element.bytes());
                let cell = all.len() / part.cells() as usize;
                all.chunks_mut(cell).zip(dense.chunks(size)).for_each(|(cell, from)| {
                    cell[component * size..][..size].copy_from_slice(from)
                });
                context.machine.write_field(field, part, &all)
            }
            Holder::Array(Array::Buffer(buffer), first) => {
                let (length, starts) = runs(&self.cells, part);
                starts.zip(dense.chunks(length * self.cell_bytes())).try_for_each(|(start, run)| {
                    context.machine.write_buffer(
                        buffer,
                        first + start * self.component_count(),
                        run,
                    )
                })
            }
            _ => Err(Diagnostic::bug("loading", "the target is neither a field nor a buffer")),
        }
    }

    /// Collective. All values on every rank, for what is small enough to become text.
    /// Of data that lies in one piece, each rank gets its own copy.
    pub fn collect(&self, context: &mut Context) -> Result<Vec<u8>> {
        let (program, mut mine) = (context.program, Vec::new());
        self.prepare(context)?;
        if matches!(self.keeper, Keeper::Rank(_)) || context.ranks.count() == 1 {
            self.read(context, &self.cells, &mut mine)?;
            return Ok(mine);
        }
        if let Some(share) = self.share_of(program, context.ranks.rank()) {
            self.read(context, &share, &mut mine)?;
        }
        let shares = context.ranks.all_gather(&mine)?;
        Ok(self.assemble(program, &self.cells, &shares, self.cell_bytes()))
    }

    /// Joins each rank's share of `cells`, of `size` bytes a cell, into one dense array.
    pub fn assemble(
        &self,
        program: &Program,
        cells: &CellBox,
        shares: &[Vec<u8>],
        size: usize,
    ) -> Vec<u8> {
        let mut dense = vec![0; cells.cells() as usize * size];
        for (rank, bytes) in shares.iter().enumerate().filter(|(_, bytes)| !bytes.is_empty()) {
            let (length, starts) = runs(cells, &self.held_by(program, rank).intersect(cells));
            for (start, run) in starts.zip(bytes.chunks(length * size)) {
                dense[start * size..][..run.len()].copy_from_slice(run);
            }
        }
        dense
    }

    /// Writes what this rank holds into a row-major array, in a file that no other rank writes.
    pub fn store(&self, context: &mut Context, place: Place) -> Result<()> {
        let held = self.held_by(context.program, context.ranks.rank());
        let mut dense = Vec::new();
        for chunk in chunks(held, self.cell_bytes(), Fastest::Last) {
            self.read(context, &chunk, &mut dense)?;
            place.write(&self.cells, &chunk, &dense)?;
        }
        Ok(())
    }

    /// Fills what this rank holds from a row-major array of the same type in a file.
    pub fn restore(&self, context: &mut Context, place: Place) -> Result<()> {
        let held = self.held_by(context.program, context.ranks.rank());
        let mut dense = Vec::new();
        for chunk in chunks(held, self.cell_bytes(), Fastest::Last) {
            dense.resize(self.bytes_of(&chunk), 0);
            place.read(&self.cells, &chunk, &mut dense)?;
            self.write(context, &chunk, &dense)?;
        }
        Ok(())
    }
}

fn all_components(context: &mut Context, field: FieldId, cells: &CellBox) -> Result<Vec<u8>> {
    let mut dense = Vec::new();
    Data::whole(context.program, LoadTarget::Field(field))
        .read(context, cells, &mut dense)
        .map(|()| dense)
}

/// Where a row-major array starts in a file.
#[derive(Clone, Copy)]
pub(crate) struct Place<'a> {
    pub file: &'a File,
    /// For messages.
    pub path: &'a Path,
    pub offset: u64,
}

impl Place<'_> {
    /// Reads `part` of an array over `whole`.
    pub fn read(&self, whole: &CellBox, part: &CellBox, dense: &mut [u8]) -> Result<()> {
        let size = dense.len() / part.cells() as usize;
        let visit = |at, bytes| self.file.read_exact_at(&mut dense[bytes], at);
        self.each_run(whole, part, size, visit).map_err(cannot("read", self.path))
    }

    fn write(&self, whole: &CellBox, part: &CellBox, dense: &[u8]) -> Result<()> {
        let size = dense.len() / part.cells() as usize;
        let visit = |at, bytes| self.file.write_all_at(&dense[bytes], at);
        self.each_run(whole, part, size, visit).map_err(cannot("write", self.path))
    }

    fn each_run(
        &self,
        whole: &CellBox,
        part: &CellBox,
        size: usize,
        mut visit: impl FnMut(u64, std::ops::Range<usize>) -> io::Result<()>,
    ) -> io::Result<()> {
        let (length, starts) = runs(whole, part);
        starts.enumerate().try_for_each(|(index, start)| {
            let bytes = index * length * size..(index + 1) * length * size;
            visit(self.offset + (start * size) as u64, bytes)
        })
    }
}
