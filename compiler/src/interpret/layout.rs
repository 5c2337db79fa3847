//! `storage(field)`: finds the cell that a layout puts at a position of the rank's memory.

use stencilc_plan::{FieldId, Order, Result, Scalar};

use super::Interpreter;
use super::evaluate::bug;

impl Interpreter<'_> {
    pub(super) fn stored_element(&self, id: FieldId, position: i64) -> Result<Scalar> {
        let (field, patch) = (self.field(id), &self.fields[id.0]);
        let layout = field.layout.as_ref().ok_or_else(|| bug("`storage` without a layout"))?;
        let tiles: Vec<i64> = (layout.tile.iter().enumerate())
            .map(|(axis, size)| (patch.cells.extent(axis) + size - 1) / size)
            .collect();
        let cells_per_tile: i64 = layout.tile.iter().product();
        let padded_cells = cells_per_tile * tiles.iter().product::<i64>();
        let components = field.component_count() as i64;
        let (component, index) = if layout.interleaved {
            (position % components, position / components)
        } else {
            (position / padded_cells, position % padded_cells)
        };
        let which = unflatten(index / cells_per_tile, &tiles, layout.outer);
        let within = unflatten(index % cells_per_tile, &layout.tile, layout.inner);
        let mut cell = patch.cells.lo;
        for (axis, size) in layout.tile.iter().enumerate() {
            cell[axis] += which[axis] * size + within[axis];
        }
        Ok(if patch.holds(&cell) {
            patch.get(&cell, component as usize)
        } else {
            Scalar::zero(field.element)
        })
    }
}

fn unflatten(mut index: i64, extents: &[i64], order: Order) -> Vec<i64> {
    let mut point = vec![0; extents.len()];
    for iteration in 0..extents.len() {
        let axis = if order == Order::Left { iteration } else { extents.len() - 1 - iteration };
        point[axis] = index % extents[axis];
        index /= extents[axis];
    }
    point
}
