//! Finds the cells of this rank that a step samples; see `stencilc_plan::Samples`.

use std::sync::Arc;

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{CellBox, FieldId, KernelId, Result, Samples, Scalar, StepId};

use super::windows::{Windows, stamp};
use crate::boxes::flattened;
use crate::device::points::Points;
use crate::launch::{CellCall, Output, Subdomain};
use crate::memory::Stamp;

/// For each step: what its last call's places depended on, and their cells once they are known.
#[derive(Default)]
pub struct Samplers(FxHashMap<StepId, (Stamp, Option<Vec<Sampled>>)>);

#[derive(Clone)]
pub struct Sampled {
    pub field: FieldId,
    pub mover: KernelId,
    /// The list holds each cell's index, and its number.
    pub points: Arc<Points>,
}

impl Samplers {
    /// Notes a call on this global box. Gives the cells if they are `wanted` and the places are those
    /// of the call before, whose checks have then passed. All ranks get them or none.
    pub fn note(
        &mut self,
        own: &mut Subdomain,
        windows: &Windows,
        (id, cells): (StepId, &CellBox),
        slots: &[Scalar],
        wanted: bool,
    ) -> Result<Option<Vec<Sampled>>> {
        let step = &own.plan.steps[id.0];
        let Some(samples) = step.samples.as_ref().filter(|_| !cells.is_empty()) else {
            return Ok(None);
        };
        let places = stamp(own, (step.launches[0].space, cells), &samples.sources, slots);
        match self.0.get_mut(&id).filter(|known| known.0 == places) {
            Some((_, found @ None)) if wanted => {
                *found = Some(find(own, windows, (id, samples), cells, slots)?)
            }
            Some(_) => {}
            None => _ = self.0.insert(id, (places, None)),
        }
        Ok(self.0[&id].1.clone().filter(|_| wanted))
    }
}

fn find(
    own: &mut Subdomain,
    windows: &Windows,
    (id, samples): (StepId, &Samples),
    cells: &CellBox,
    slots: &[Scalar],
) -> Result<Vec<Sampled>> {
    let (plan, mut read) = (own.plan, Vec::new());
    for window in plan.steps[id.0].launches[0].windows() {
        read.extend(
            windows.given(window).map(|index| (plan.windows[window.0].window.field, index)),
        );
    }
    if let Some((launch, fields)) = &samples.indices {
        let block = launch.space.block(&plan.program.grids, own.rank);
        let readers =
            flattened(&cells.intersect(&block), samples.sources.axes).relative_to(&block.lo);
        let mut indices = vec![0_i64; readers.cells() as usize * fields.len()];
        let output = Output::dense(indices.as_mut_ptr() as u64, &readers, fields.len() as i64);
        own.launch(
            &CellCall { launch, origin: &block.lo, slots, output: Some(&output) },
            &readers,
            &mut || (),
        )?;
        read.extend(fields.iter().copied().cycle().zip(indices));
    }
    let block = samples.space.block(&plan.program.grids, own.rank);
    let sampled = |&(field, mover): &(FieldId, KernelId)| {
        let indices = read.iter().filter(|it| it.0 == field).map(|it| (it.1, ())).unique();
        let (mut points, _) =
            Points::new(plan.storage(field), &block.relative_to(&block.lo), indices);
        points.list = points.list.iter().copied().interleave(0..points.list.len() as i64).collect();
        Sampled { field, mover, points: Arc::new(points) }
    };
    Ok(samples.fields.iter().map(sampled).collect())
}
