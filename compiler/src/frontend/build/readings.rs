//! Lists the cells that some values may read: by shifts, at places, in reductions, and through the
//! values of boundary rules.

use std::array::from_fn;
use std::ops::Range;

use indexmap::IndexSet;
use rustc_hash::FxHashSet;
use stencilc_plan::{FieldId, GridId, MAX_AXES, Result};

use super::Builder;
use crate::frontend::evaluate::Bounds;
use crate::frontend::terms::{Flags, Op, Placed, Value};
use crate::ir::{Offset, add_offsets};

/// A field, an axis, and its low or high end.
type Side = (FieldId, usize, usize);

/// Coordinates on a grid, which may lie outside it.
#[derive(Clone, PartialEq, Eq, Hash)]
pub struct Reader {
    pub grid: GridId,
    pub ranges: [Range<i64>; MAX_AXES],
    /// From the statement's own cell, if only shifts lead here.
    pub offset: Option<Offset>,
}

pub struct Reading {
    pub field: FieldId,
    pub component: usize,
    pub reader: Reader,
    /// How many of the stencil's first assignments it could be taken to see.
    pub visible: usize,
}

#[derive(Default)]
pub struct Readings {
    pub cells: Vec<Reading>,
    /// The live rules that are reached, by field, axis and side.
    pub sides: IndexSet<Side>,
}

impl<'a> Builder<'a> {
    /// The values come after `assignments.end` assignments, and it leaves out the reads that see
    /// fewer than `assignments.start` of them.
    pub fn readings(
        &mut self,
        values: &[Value],
        bounds: &Bounds,
        assignments: Range<usize>,
    ) -> Result<Readings> {
        let (mut readings, mut seen) = (Readings::default(), FxHashSet::default());
        let Some(first) = self.reader_of(bounds, Some([0; MAX_AXES]))? else { return Ok(readings) };
        let mut readers = IndexSet::from([first]);
        let mut pending: Vec<_> = values.iter().map(|&it| (it, 0, assignments.end)).collect();
        while let Some((value, at, mut visible)) = pending.pop() {
            if visible < assignments.start
                || !self.has(value, Flags::READS | Flags::COLLECTIVE)
                || !seen.insert((value, at, visible))
            {
                continue;
            }
            self.budget.spend(4)?;
            let (algebra, mut inner) = (self.algebra, None);
            let mut operands = &algebra[value].operands[..];
            match &algebra[value].op {
                Op::Beforehand => continue,
                &Op::AsOf(count) => visible = visible.min(count),
                Op::Shift(by) => {
                    inner = Some(readers[at].shifted(self.offset(by, readers[at].grid)?))
                }
                Op::Cells(_) => {
                    let Some(reader) = self.reader_of(&self.bounds_of(value)?, None)? else {
                        continue;
                    };
                    pending.push((operands[0], readers.insert_full(reader).0, visible));
                    operands = &operands[1..];
                }
                Op::Placed(placed) => {
                    let reader = self.placed_reader(&readers[at], placed, &operands[1..])?;
                    pending.push((operands[0], readers.insert_full(reader).0, visible));
                    (operands, inner) =
                        (&operands[1..], Some(Reader { offset: None, ..readers[at].clone() }));
                }
                &Op::Read(field, component) => {
                    let reader = readers[at].clone();
                    for (side, reader) in self.live_sides(field, &reader)? {
                        let given = self.live_rules[&side].values[component];
                        pending.push((given, readers.insert_full(reader).0, visible));
                        readings.sides.insert(side);
                    }
                    readings.cells.push(Reading { field, component, reader, visible });
                }
                _ => {}
            }
            let at = inner.map_or(at, |reader| readers.insert_full(reader).0);
            pending.extend(operands.iter().map(|&operand| (operand, at, visible)));
        }
        Ok(readings)
    }

    /// Nothing if no cell is selected.
    fn reader_of(&mut self, bounds: &Bounds, offset: Option<Offset>) -> Result<Option<Reader>> {
        let mut reader = Reader { grid: bounds.space.grid, ranges: from_fn(|_| 0..1), offset };
        for axis in bounds.space.axes() {
            reader.ranges[axis] = self.possible_span(bounds, axis)?;
        }
        Ok(reader.ranges.iter().all(|range| !range.is_empty()).then_some(reader))
    }

    fn placed_reader(
        &mut self,
        outer: &Reader,
        placed: &Placed,
        places: &[Value],
    ) -> Result<Reader> {
        let (grid, offset) = (placed.space.grid, outer.offset.filter(|_| places.is_empty()));
        let mut reader =
            Reader { grid, ranges: from_fn(|_| 0..1), offset: offset.map(|_| [0; MAX_AXES]) };
        for axis in placed.matched().axes() {
            let from = self.position(outer.grid, self.axes_of(grid)[axis])?;
            reader.ranges[axis] = outer.ranges[from].clone();
            if let (Some(to), Some(offset)) = (&mut reader.offset, offset) {
                to[axis] = offset[from];
            }
        }
        for (&(axis, is_inside), &place) in placed.axes.iter().zip(places) {
            let extent = self.extent(grid, axis)?;
            reader.ranges[axis] = match self.as_constant(place).map(|it| it.as_i64()) {
                _ if !is_inside => -1..extent + 1,
                Some(cell) => cell..cell + 1,
                None => 0..extent,
            };
        }
        Ok(reader)
    }

    /// The live rules that a read may reach, each with the cells for which its value is taken.
    fn live_sides(&mut self, field: FieldId, reader: &Reader) -> Result<Vec<(Side, Reader)>> {
        let (mut found, mut reader) = (Vec::new(), Reader { offset: None, ..reader.clone() });
        if self.live_rules.is_empty() {
            return Ok(found);
        }
        for axis in self.field_space(field).axes().rev() {
            let (extent, Range { start, end }) =
                (self.extent(reader.grid, axis)?, reader.ranges[axis].clone());
            let beyond = [-start, end - extent];
            for side in 0..2 {
                // A mirror may send a read on to the other side.
                let is_reached = beyond[side] > 0 || beyond[1 - side] >= extent;
                if is_reached && self.live_rules.contains_key(&(field, axis, side)) {
                    found.push(((field, axis, side), reader.clone()));
                }
            }
            if beyond.iter().any(|&cells| cells > 0) {
                reader.ranges[axis] = 0..extent;
            }
        }
        Ok(found)
    }
}

impl Reader {
    fn shifted(&self, by: Offset) -> Self {
        let moved = |axis: usize| {
            let (Range { start, end }, by) = (&self.ranges[axis], i64::from(by[axis]));
            start + by..end + by
        };
        Self {
            grid: self.grid,
            ranges: from_fn(moved),
            offset: self.offset.map(|at| add_offsets(at, by)),
        }
    }
}
