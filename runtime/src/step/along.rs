//! Reductions along axes: one pass over the terms, and one collective among the ranks that share a result.

use std::array::from_fn;

use itertools::Itertools;
use stencilc_plan::{
    Along, CellBox, Diagnostic, FieldId, MAX_AXES, PARTIAL_WORDS, Partial, Ranks, Reducer,
    ReductionId, Result, Scalar, Space, Type,
};

use super::{Routine, Stepper};
use crate::boxes::{cut, dense_strides, dot, extents};
use crate::launch::{CellCall, Dense, Output, Subdomain};

/// So many results' partials are on the host at a time.
const RESULTS: i64 = 1 << 14;

type Words = [u64; PARTIAL_WORDS];

impl Stepper<'_> {
    /// Collective.
    pub fn reduce_along(
        &mut self,
        id: ReductionId,
        cells: &CellBox,
        slots: &[Scalar],
        target: FieldId,
    ) -> Result<()> {
        let prepared = self.prepared(Routine::Reduction(id), std::slice::from_ref(cells))?;
        self.provide(&prepared, slots)?;
        let (own, place) = (&mut self.own, &prepared.places[0]);
        let (program, query) = (&own.plan.program, &own.plan.reductions[id.0]);
        let along = query.along.ok_or_else(|| Diagnostic::bug("a reduction", "it has no axes"))?;
        let kept = program.fields[target.0].space;
        let reduced = Space { mask: query.launch.space.mask & !kept.mask, ..kept };
        let selected = |space: Space, mut cells: CellBox| {
            for axis in space.axes() {
                (cells.lo[axis], cells.hi[axis]) = (place.local.lo[axis], place.local.hi[axis]);
            }
            cells
        };
        let terms = selected(reduced, CellBox::UNIT);
        let call = CellCall { launch: &query.launch, origin: &place.block.lo, slots, output: None };
        let block = kept.block(&program.grids, own.rank);
        // Beside the selection the terms' reads might lead anywhere, and nothing reads the results.
        let results = selected(kept, block.relative_to(&block.lo));
        own.launcher.enter(|| prepared.routine.activity())?;
        if along.result.is_some() && !terms.is_empty() {
            let storage = own.plan.storage(target);
            let strides = from_fn(|axis| storage.axes.get(axis).map_or(0, |map| map.step()));
            let output = Output {
                address: own.fields.current(target),
                start: storage.index(0, &[0; _]),
                strides,
                terms,
            };
            own.launch(&CellCall { output: Some(&output), ..call }, &results, &mut || ())?;
        } else {
            let (reducer, element) =
                (program.reductions[id.0].reducer, program.fields[target.0].element);
            let sharers = sharers(own, reduced);
            for slab in cut(&results, &kept.axes().collect_vec(), RESULTS) {
                let partials = partials(own, &call, (along, reducer), &slab, terms)?;
                let dense = combine(own, &sharers, partials, (reducer, element))?;
                Dense { own }.write_field(target, &slab.shifted(&block.lo), &dense)?;
            }
        }
        own.await_checks(&query.launch, &place.local, slots)?;
        own.world.keep_pace()?;
        own.note_change(target);
        self.note_work(&prepared, 1)?;
        self.own.launcher.leave()
    }
}

/// The ranks that have the other terms of this one's results, and this one.
fn sharers(own: &Subdomain, reduced: Space) -> Vec<usize> {
    let grid = &own.plan.program.grids[reduced.grid.0];
    reduced.axes().fold(vec![own.rank], |ranks, axis| {
        let along = &grid.axes[axis];
        let moves =
            (0..along.blocks).map(|block| (block - along.block_of_rank(own.rank)) * along.pitch);
        ranks
            .into_iter()
            .cartesian_product(moves)
            .map(|(rank, by)| (rank as i64 + by) as usize)
            .collect()
    })
}

/// This rank's, for a local box of results in row-major order.
fn partials(
    own: &mut Subdomain,
    call: &CellCall,
    (along, reducer): (Along, Reducer),
    results: &CellBox,
    terms: CellBox,
) -> Result<Vec<Partial>> {
    let slices = CellBox {
        lo: [0; _],
        hi: from_fn(|axis| {
            (terms.extent(axis) as u64).div_ceil(along.slices[axis].max(1) as u64) as i64
        }),
    };
    let (axes, count) = (from_fn::<_, MAX_AXES, _>(|axis| axis), slices.cells() as usize);
    if count == 0 {
        return Ok(vec![reducer.empty(); results.cells() as usize]);
    }
    // The slices of one result lie side by side.
    let within = dense_strides(&extents(&slices), &axes, PARTIAL_WORDS as i64);
    let between = dense_strides(&extents(results), &axes, (count * PARTIAL_WORDS) as i64);
    let strides = from_fn(|axis| if along.slices[axis] > 0 { within[axis] } else { between[axis] });
    let positions = CellBox {
        lo: results.lo,
        hi: from_fn(|axis| if along.slices[axis] > 0 { slices.hi[axis] } else { results.hi[axis] }),
    };
    let mut words = vec![Words::default(); positions.cells() as usize];
    Dense { own }.fetch(bytemuck::cast_slice_mut(&mut words), Type::I64, |dense, address| {
        let output = Output { address, start: -dot(&results.lo, &strides), strides, terms };
        dense.own.launch(&CellCall { output: Some(&output), ..*call }, &positions, &mut || ())
    })?;
    let total = |slices: &[Words]| {
        slices.iter().map(Partial::from_words).fold(reducer.empty(), |a, b| reducer.merge(a, b))
    };
    Ok(words.chunks(count).map(total).collect())
}

/// The results as dense data. Partials go up a binomial tree of the sharers, and results come down it.
fn combine(
    own: &Subdomain,
    sharers: &[usize],
    mut partials: Vec<Partial>,
    (reducer, element): (Reducer, Type),
) -> Result<Vec<u8>> {
    let place = sharers.iter().position(|&rank| rank == own.rank).unwrap_or(0);
    let distances = (0..place.trailing_zeros()).map(|bit| 1 << bit);
    let children =
        distances.map_while(|distance| sharers.get(place + distance).copied()).collect_vec();
    for &child in &children {
        let mut bytes = vec![0; partials.len() * size_of::<Words>()];
        own.world.send_and_receive((child, &mut Vec::new()), (child, &mut bytes))?;
        for (total, theirs) in partials.iter_mut().zip(bytes.chunks(size_of::<Words>())) {
            *total =
                reducer.merge(*total, Partial::from_words(&bytemuck::pod_read_unaligned(theirs)));
        }
    }
    let mut dense = vec![0; partials.len() * element.bytes()];
    if place == 0 {
        dense
            .chunks_mut(element.bytes())
            .zip(partials)
            .for_each(|(to, total)| reducer.result(total).cast(element).write(to));
    } else {
        let (parent, words) = (
            sharers[place & (place - 1)],
            partials.into_iter().map(Partial::to_words).collect_vec(),
        );
        own.world.send_and_receive(
            (parent, &mut bytemuck::cast_slice(&words).to_vec()),
            (parent, &mut dense),
        )?;
    }
    children.iter().rev().try_for_each(|&child| {
        own.world.send_and_receive((child, &mut dense), (child, &mut Vec::new()))
    })?;
    Ok(dense)
}
