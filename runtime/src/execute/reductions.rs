//! Gives reductions their results. One message to each rank serves all that share a pass or a time block.

use stencilc_plan::{
    CellBox, Diagnostic, PARTIAL_BYTES, Partial, ReductionId, Result, Selection, Slot,
};

use super::Executor;

impl Executor<'_> {
    pub(super) fn reduce(
        &mut self,
        target: Slot,
        id: ReductionId,
        selection: &Selection,
    ) -> Result<()> {
        let (program, cells) = (self.context.program, self.cells(selection));
        if self.results.is_empty() {
            let mine = self.context.machine.reduce(id, &cells, &self.context.slots)?;
            self.add_results(program.pass_of(id).zip(mine).collect(), selection.own)?;
        }
        let block =
            || program.reductions[id.0].space.block(&program.grids, self.context.ranks.rank());
        self.require_terms(id, &if selection.own { cells.intersect(&block()) } else { cells })?;
        self.results.pop_front().flatten().into_iter().for_each(|result| self.set(target, result));
        Ok(())
    }

    /// Collective, unless each rank keeps its own. Only on a single rank can a partial be missing.
    pub(super) fn add_results(
        &mut self,
        mine: Vec<(ReductionId, Option<Partial>)>,
        are_own: bool,
    ) -> Result<()> {
        let (program, ranks) = (self.context.program, self.context.ranks);
        let reducer = |id: ReductionId| program.reductions[id.0].reducer;
        if are_own || ranks.count() == 1 || mine.is_empty() {
            let result = |(id, partial): (_, Option<_>)| partial.map(|it| reducer(id).result(it));
            self.results.extend(mine.into_iter().map(result));
            return Ok(());
        }
        let words: Vec<_> = mine.iter().flat_map(|it| it.1).map(Partial::to_words).collect();
        let mut totals: Vec<_> = mine.iter().map(|&(id, _)| (id, reducer(id).empty())).collect();
        for (rank, bytes) in ranks.all_gather(bytemuck::cast_slice(&words))?.iter().enumerate() {
            if bytes.len() != totals.len() * PARTIAL_BYTES {
                return Err(Diagnostic::bug("a reduction", "the ranks are out of step"));
            }
            for ((id, total), bytes) in totals.iter_mut().zip(bytes.chunks(PARTIAL_BYTES)) {
                if program.reductions[id.0].space.is_primary(&program.grids, rank) {
                    let theirs = Partial::from_words(&bytemuck::pod_read_unaligned(bytes));
                    *total = reducer(*id).merge(*total, theirs);
                }
            }
        }
        self.results.extend(totals.into_iter().map(|(id, total)| Some(reducer(id).result(total))));
        Ok(())
    }

    pub(super) fn require_terms(&self, id: ReductionId, cells: &CellBox) -> Result<()> {
        if self.context.program.reductions[id.0].reducer.needs_cells() && cells.is_empty() {
            return Err(Diagnostic::error("there is no least or greatest of no cells")
                .help("the selection is empty; test its bounds with an `if` first"));
        }
        Ok(())
    }
}
