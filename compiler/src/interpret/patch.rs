//! A box of one field's cells, kept as dense data: row-major, with the components last.

use stencilc_plan::{CellBox, Diagnostic, Field, MAX_AXES, Point, Result, Scalar, Type};

pub struct Patch {
    pub cells: CellBox,
    pub bytes: Vec<u8>,
    element: Type,
    cell_bytes: usize,
    /// How many axes count; the rest run over `0..1`.
    axes: usize,
}

impl Patch {
    pub fn new(field: &Field, cells: CellBox) -> Result<Self> {
        let mut patch = Self::holding(field, cells, Vec::new());
        patch.bytes = zeroed((cells.cells() as usize).saturating_mul(patch.cell_bytes))?;
        Ok(patch)
    }

    pub fn holding(field: &Field, cells: CellBox, bytes: Vec<u8>) -> Self {
        let cell_bytes = field.component_count() * field.element.bytes();
        let axes = field.space.axes().next_back().map_or(1, |last| last + 1);
        Self { cells, bytes, element: field.element, cell_bytes, axes }
    }

    /// A copy of some of the cells.
    pub fn cut(&self, field: &Field, cells: CellBox) -> Result<Self> {
        let mut part = Self::new(field, cells)?;
        self.read(&cells, &mut part.bytes);
        Ok(part)
    }

    pub fn holds(&self, cell: &Point) -> bool {
        let (mut axis, CellBox { lo, hi }) = (0, &self.cells);
        while axis < self.axes && lo[axis] <= cell[axis] && cell[axis] < hi[axis] {
            axis += 1;
        }
        axis == self.axes
    }

    pub fn get(&self, cell: &Point, component: usize) -> Scalar {
        Scalar::read(self.element, &self.bytes[self.position(cell, component)..])
    }

    pub fn set(&mut self, cell: &Point, component: usize, value: Scalar) {
        let position = self.position(cell, component);
        value.write(&mut self.bytes[position..]);
    }

    pub fn read(&self, cells: &CellBox, dense: &mut [u8]) {
        let (starts, length) = self.rows(cells);
        for (row, start) in starts.enumerate() {
            let from = &self.bytes[self.position(&start, 0)..][..length];
            dense[row * length..][..length].copy_from_slice(from);
        }
    }

    pub fn write(&mut self, cells: &CellBox, dense: &[u8]) {
        let (starts, length) = self.rows(cells);
        for (row, start) in starts.enumerate() {
            let position = self.position(&start, 0);
            self.bytes[position..][..length].copy_from_slice(&dense[row * length..][..length]);
        }
    }

    /// The first cell of each row of a box, and the bytes in a row.
    fn rows(&self, cells: &CellBox) -> (impl Iterator<Item = Point> + use<>, usize) {
        let (mut starts, last) = (*cells, self.axes - 1);
        starts.hi[last] = cells.hi[last].min(cells.lo[last] + 1);
        (each_cell(&starts), cells.extent(last) as usize * self.cell_bytes)
    }

    fn position(&self, cell: &Point, component: usize) -> usize {
        let (mut index, CellBox { lo, hi }) = (0, &self.cells);
        for axis in 0..self.axes {
            index = index * (hi[axis] - lo[axis]) + cell[axis] - lo[axis];
        }
        index as usize * self.cell_bytes + component * self.element.bytes()
    }
}

/// The cells of a box, in row-major order.
pub fn each_cell(cells: &CellBox) -> impl Iterator<Item = Point> + use<> {
    let CellBox { lo, hi } = *cells;
    std::iter::successors((!cells.is_empty()).then_some(lo), move |cell| {
        let axis = (0..MAX_AXES).rfind(|&axis| cell[axis] + 1 < hi[axis])?;
        let mut next = *cell;
        next[axis] += 1;
        next[axis + 1..].copy_from_slice(&lo[axis + 1..]);
        Some(next)
    })
}

pub fn zeroed(length: usize) -> Result<Vec<u8>> {
    let mut bytes = Vec::new();
    bytes.try_reserve_exact(length).map_err(|_| {
        Diagnostic::error(format!("the reference interpreter cannot allocate {length} bytes"))
            .help("it keeps whole fields on every rank; validate on a smaller grid")
    })?;
    bytes.resize(length, 0);
    Ok(bytes)
}
