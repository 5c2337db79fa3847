//! Reductions along axes and scatters, whose results lie on other cells than their terms.

use itertools::Itertools;
use stencilc_plan::{
    CellBox, CellCheck, Fault, FieldId, MAX_AXES, PARTIAL_WORDS, Partial, Point, ReductionId,
    Result, Scalar, Scatter, ScatterId, ViewId,
};

use super::Interpreter;
use super::boundary::Reader;
use super::evaluate::Formula;
use super::patch::each_cell;

/// What a scatter is about to write, in order: cells, components and values.
pub type Collected = Vec<(Point, usize, Scalar)>;

impl Interpreter<'_> {
    pub(super) fn reduce_along_axes(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
        target: FieldId,
    ) -> Result<()> {
        let (reduction, field, grids) =
            (&self.ir.program.reductions[id.0], self.field(target), &self.ir.program.grids);
        let (space, reducer, results) =
            (reduction.space, reduction.reducer, field.space.whole(grids));
        let number = |cell: &Point| {
            field.space.axes().fold(0, |so_far, axis| so_far * results.hi[axis] + cell[axis])
                as usize
        };
        let mut mine = vec![reducer.empty(); results.cells() as usize];
        let formula =
            Formula::new(self.ir, space, &[self.ir.reductions[id.0]], Reader { slots, span: None });
        formula.evaluate(
            self,
            &cells.intersect(&self.block(space, self.ranks.rank())),
            None,
            |cell, _, term| {
                mine[number(cell)] = reducer.merge(mine[number(cell)], reducer.of_term(term));
            },
        )?;
        let bytes =
            mine.iter().flat_map(|it| it.to_words()).flat_map(u64::to_le_bytes).collect_vec();
        let parts = self.ranks.all_gather(&bytes)?.into_iter().enumerate();
        let parts = parts.filter(|part| space.is_primary(grids, part.0)).collect_vec();
        for cell in each_cell(&results) {
            let partials = parts.iter().map(|(_, bytes)| {
                let words = bytes[number(&cell) * 8 * PARTIAL_WORDS..].as_chunks().0;
                Partial::from_words(&std::array::from_fn(|at| u64::from_le_bytes(words[at])))
            });
            let total = partials.fold(reducer.empty(), |a, b| reducer.merge(a, b));
            self.fields[target.0].set(&cell, 0, reducer.result(total).cast(field.element));
        }
        Ok(())
    }

    /// Every rank takes all source cells.
    pub(super) fn collected(
        &self,
        id: ScatterId,
        cells: &CellBox,
        slots: &[Scalar],
    ) -> Result<Collected> {
        let program = &self.ir.program;
        let &Scatter { field, ref components, places, values, span, .. } = &program.scatters[id.0];
        let (sources, axes) =
            (each_cell(cells).collect_vec(), self.field(field).space.axes().collect_vec());
        let evaluate = |view: ViewId| {
            Formula::new(
                self.ir,
                program.views[view.0].space,
                &self.ir.views[view.0],
                Reader { slots, span: None },
            )
            .at(self, &sources)
        };
        let (corners, places, values) =
            (program.views[places.0].shape[0], evaluate(places)?, evaluate(values)?);
        let mut collected = Vec::new();
        for (corner, source) in (0..corners).cartesian_product(0..sources.len()) {
            let (line, mut cell) = (source * corners + corner, [0; MAX_AXES]);
            for (&axis, place) in axes.iter().zip(&places[line * axes.len()..]) {
                let (along, place) = (&program.grid_of(field).axes[axis], place.as_i64());
                if !along.periodic && !(0..along.extent).contains(&place) {
                    return Err(CellCheck { span, fault: Fault::Write(field, axis as u8) }
                        .failure(program, place));
                }
                cell[axis] = place.rem_euclid(along.extent);
            }
            let values = components.clone().zip(&values[line * components.len()..]);
            collected.extend(values.map(|(component, &value)| (cell, component, value)));
        }
        Ok(collected)
    }

    pub(super) fn write_collected(&mut self, id: ScatterId) {
        let Scatter { field, operator, .. } = self.ir.program.scatters[id.0];
        for (cell, component, value) in std::mem::take(&mut self.collected[id.0]) {
            let old = self.fields[field.0].get(&cell, component);
            let new = operator.map_or(value, |operator| operator.apply(old.cast(value.ty), value));
            self.fields[field.0].set(&cell, component, new.cast(old.ty));
        }
    }
}
