//! `Storage::index` as code. Every kernel finds its cells through this file.

use inkwell::values::InstructionOpcode::{Add, Mul, UDiv, URem};
use stencilc_plan::{AxisMap, Storage};

use super::code::{Code, Value, lanes_of};
use crate::ir::Offset;

impl<'c> Code<'_, 'c> {
    /// The address of the cell at `position + offset`. One coordinate may be a vector.
    ///
    /// What does not depend on the position is added last, so that neighbours share a register and
    /// differ by a displacement. `aligned` has axes, and numbers that divide their coordinates.
    pub fn cell(
        &self,
        base: Value<'c>,
        storage: &Storage,
        component: usize,
        position: &[Value<'c>],
        offset: Offset,
        aligned: &[(usize, i64)],
    ) -> Value<'c> {
        let mut fixed = storage.start + component as i64 * storage.component_stride;
        let mut terms = Vec::new();
        for (axis, map) in storage.axes.iter().enumerate().filter(|(_, map)| map.step() != 0) {
            let shift = i64::from(offset[axis]) + map.before;
            if map.tile == 1 {
                fixed += shift * map.tile_stride;
                terms.push(self.with(Mul, position[axis], map.tile_stride));
            } else if lanes_of(position[axis]) == 1 && begins_tile(aligned, axis, map) {
                fixed += map.offset(offset[axis].into());
                terms.push(self.with(
                    Mul,
                    self.floor_divide(position[axis], map.tile),
                    map.tile_stride,
                ));
            } else {
                terms.push(self.tiled(map, self.with(Add, position[axis], shift)));
            }
        }
        // The longest strides first: they change least often, so their sum leaves the inner loops.
        let steps = storage.axes.iter().map(AxisMap::step).filter(|&step| step != 0);
        let mut terms: Vec<_> = steps.zip(terms).collect();
        terms.sort_by_key(|&(step, term)| (lanes_of(term), -step));
        // Between tiles, neighbours differ by more than a displacement. With a pointer for each
        // plane and an index for each row, they still fit the registers.
        let mut base = base;
        if !aligned.is_empty() && terms.len() > 2 && lanes_of(terms[0].1) == 1 {
            base = self.element(base, storage.element, terms.remove(0).1);
        }
        let moving = terms
            .into_iter()
            .map(|(_, term)| term)
            .reduce(|sum, term| self.op(Add, self.splat(sum, lanes_of(term)), term));
        let (moving, fixed) = (moving.unwrap_or(self.constant(0i64, 1)), self.constant(fixed, 1));
        let [first, last] = if lanes_of(moving) == 1 { [moving, fixed] } else { [fixed, moving] };
        self.element(self.element(base, storage.element, first), storage.element, last)
    }

    /// The address of a cell of an untiled field, for a loop that moves along one axis only.
    ///
    /// The constant part joins that axis's, which all threads share. As a displacement it would be
    /// too long for a GPU's instruction, once a few planes or a component lie before the cell.
    pub fn marching_cell(
        &self,
        base: Value<'c>,
        storage: &Storage,
        component: usize,
        position: &[Value<'c>],
        march_axis: usize,
    ) -> Value<'c> {
        let term = |axis: usize| self.with(Mul, position[axis], storage.axes[axis].tile_stride);
        let plane = self.with(Add, term(march_axis), storage.index(component, &[0; _]));
        let others = storage.axis_order().into_iter().filter(|&axis| axis != march_axis);
        let across = others.fold(self.like(plane, 0), |sum, axis| self.op(Add, sum, term(axis)));
        self.element(base, storage.element, self.op(Add, plane, across))
    }

    /// Unsigned, so that a power-of-two tile costs a shift and a mask.
    fn tiled(&self, map: &AxisMap, stored: Value<'c>) -> Value<'c> {
        let tiles = self.with(Mul, self.with(UDiv, stored, map.tile), map.tile_stride);
        self.op(Add, tiles, self.with(Mul, self.with(URem, stored, map.tile), map.stride))
    }
}

pub fn begins_tile(aligned: &[(usize, i64)], axis: usize, map: &AxisMap) -> bool {
    aligned.iter().any(|&(along, unit)| along == axis && unit % map.tile == 0)
}
