//! Says which steps may run in skewed tiles, and why the others may not.

use stencilc_plan::{Array, CellBox, KernelShape, Launch, Operand, Plan, Step, Tiling};

use super::shape::Model;
use crate::device::Device;
use crate::device::skew::Capacity;
use crate::engine::prepare::flips;

/// The model's candidates for a step in a loop, the best first, or why it runs one call at a time.
/// `boxes` are the global ones of its launches. It `follows_itself` if nothing comes between its calls.
pub fn skewed_schedules(
    plan: &Plan,
    step: &Step,
    boxes: &[CellBox],
    device: &mut dyn Device,
    follows_itself: bool,
) -> Result<Vec<String>, &'static str> {
    let capacity = device.skewing().ok_or("the device has no use for them")?.capacity();
    let model = Model::new(plan, step, tiling_to_skew(plan, step)?, capacity, false);
    if !model.outgrows_caches() {
        return Err("its fields fit the caches anyway");
    }
    if !step
        .double_buffered
        .iter()
        .all(|double_buffered| flips(plan, double_buffered, &step.launches, boxes))
    {
        return Err("it shifts a field of which it assigns only a small part");
    }
    let model = in_place_model(plan, step, capacity).filter(|_| follows_itself).unwrap_or(model);
    Ok(model.candidates().into_iter().map(|candidate| candidate.name).collect())
}

pub(super) fn in_place_model(plan: &Plan, step: &Step, capacity: Capacity) -> Option<Model> {
    let way = step.launches.first()?.in_place.as_ref()?;
    let KernelShape::Cells(tiling) = &plan.kernels[way.kernels[0].0].shape else { return None };
    Some(Model::new(plan, step, tiling, capacity, true))
}

/// That of the step's first kernel, or why the step cannot wait in the queue.
pub fn tiling_to_skew<'a>(plan: &'a Plan, step: &Step) -> Result<&'a Tiling, &'static str> {
    let first = step.launches.first().ok_or("it assigns nothing")?;
    if step.launches.iter().any(|launch| launch.space != first.space) {
        return Err("it assigns fields with different axes");
    }
    step.launches.iter().try_for_each(|launch| can_wait(plan, launch))?;
    match &plan.kernels[first.cached.unwrap_or(first.kernel).0].shape {
        KernelShape::Cells(tiling) => Ok(tiling),
        KernelShape::Regions => Err("it has no kernel for cells"),
    }
}

/// Shifts into manual halos and along sweeps are not in `Launch::reach`; a failed check must stop
/// the run at once; and a buffer may change on one rank alone, which cannot flush by itself.
fn can_wait(plan: &Plan, launch: &Launch) -> Result<(), &'static str> {
    if matches!(&plan.kernels[launch.kernel.0].shape, KernelShape::Cells(t) if t.serial.is_some()) {
        return Err("it is a sweep");
    }
    launch.operands.iter().try_for_each(|operand| match *operand {
        Operand::Current(field) | Operand::Next(field)
            if plan.program.fields[field.0].manual_halo.is_some() =>
        {
            Err("it uses a field with a manual halo")
        }
        Operand::Array(Array::Buffer(_) | Array::Storage(_)) => Err("it reads a buffer"),
        _ => Ok(()),
    })?;
    if launch.checks.is_empty() {
        Ok(())
    } else {
        Err("it computes an index that may be out of range")
    }
}
