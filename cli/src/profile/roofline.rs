//! Measures the memory bandwidth that bounds a stencil, by copying a large field on all ranks.

use stencilc_plan::{Diagnostic, Ranks, Result, Source};
use stencilc_runtime::comm::World;
use stencilc_runtime::device::{self, DeviceChoice};
use stencilc_runtime::execute::{Options, execute};
use stencilc_runtime::{Instance, Settings};

use crate::Recipe;
use crate::load::{compile, target_of};

const PROGRAM: &str = include_str!("roofline.stn");
const ROW_BYTES: u64 = 4096 * 4;
/// Of each of the two fields, on each rank: together they outgrow any cache of today.
const MOST_BYTES: u64 = 1 << 29;

/// Collective. The bytes read and written in a second, on rank 0.
pub fn measure(device: DeviceChoice, threads: Option<usize>, world: &World) -> Result<f64> {
    let device = device::open(device, threads, world)?;
    let room = world.all_gather(&(device.available_bytes() / 8).to_le_bytes())?.concat();
    let room = room.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
    let rows = (room.fold(MOST_BYTES, u64::min) / ROW_BYTES).max(1);

    let source = Source { name: "roofline.stn".into(), text: PROGRAM.into() };
    let options =
        stencilc_compiler::Options { target: target_of(&*device, world)?, strict_fp: false };
    let code = Recipe::of_source(source, &[("rows".into(), rows.to_string())], world.count())
        .and_then(|(_, ir)| compile(ir, options, None))
        .map_err(|failure| failure.diagnostic)?;
    let (plan, mut printed) = (code.plan(), Vec::new());
    let output = &mut printed;
    let options = Options { output, resume: None, strict_fp: false, replay: None, record: false };
    Instance::new(&code.module, device, world, Settings::default())
        .and_then(|mut instance| execute(&plan.program, &mut instance, world, options))
        .map_err(|fault| Diagnostic::error(format!("cannot measure the roofline: {fault}")))?;
    Ok(String::from_utf8_lossy(&printed).trim().parse().unwrap_or(0.0))
}
