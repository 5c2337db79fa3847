//! The CUDA driver, each GPU that it shows, and the device that a run takes by default.

use stencilc_plan::Diagnostic;
use stencilc_runtime::comm::World;
use stencilc_runtime::device::cuda::{self, Card};
use stencilc_runtime::device::{self, DeviceChoice};

use super::Finding;

pub(super) fn examine() -> Vec<Finding> {
    let driver = |text: String| Finding::ok("CUDA driver", text);
    if !cuda::has_driver() {
        return vec![driver("none, so programs run on the CPU".into()).note(
            "for a GPU, install NVIDIA's driver, or add the folder of libcuda.so.1 to LD_LIBRARY_PATH; \
             a container needs `--gpus all` or `--nv`",
        )];
    }
    let mut findings = match cuda::driver_version().and_then(|it| Ok((it, cuda::cards()?))) {
        Ok((version, cards)) => {
            [driver(cuda::version_name(version))].into_iter().chain(examine_cards(&cards)).collect()
        }
        Err(error) => {
            let Diagnostic { message, help, .. } = *error;
            vec![driver(message).problem(help.unwrap_or("see what `nvidia-smi` says".into()))]
        }
    };
    let default = device::open(DeviceChoice::Auto, Some(1), &World::in_process(1)[0]);
    findings.extend(default.map(|device| {
        let is_gpu = device.gpu_capability().is_some();
        let text = if is_gpu { device.describe() } else { "the CPU".into() };
        Finding::ok("a run takes by default", text)
    }));
    findings
}

fn examine_cards(cards: &[Card]) -> Vec<Finding> {
    if cards.is_empty() {
        let Diagnostic { message, help, .. } = *cuda::none_shown();
        return vec![Finding::ok("GPU", message).note(help.unwrap_or_default())];
    }
    let has_usable = cards.iter().any(|card| card.check().is_ok());
    cards.iter().map(|card| examine_card(card, has_usable)).collect()
}

fn examine_card(card: &Card, has_usable: bool) -> Finding {
    let Card { ordinal, name, capability, .. } = card;
    let finding = |text| Finding::ok(format!("GPU {ordinal}"), text);
    if let Err(error) = card.check() {
        let (found, fix) = (finding(error.message), error.help.unwrap_or_default());
        return match has_usable {
            true => found.note(format!("{fix}; runs pass it over")),
            false => found.problem(fix),
        };
    }
    match card.try_out() {
        Ok(free) => finding(format!("{name} (sm_{capability}), {:.1} GB free", free as f64 / 1e9)),
        Err(error) => finding(error.message).problem(error.help.unwrap_or(
            "see with `nvidia-smi` what holds it, or leave it out of CUDA_VISIBLE_DEVICES".into(),
        )),
    }
}
