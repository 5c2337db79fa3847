//! NVIDIA's GPUs, through PTX.

use inkwell::targets::{InitializationConfig, Target};
use stencilc_plan::{Diagnostic, Result};

use super::{Entry, Isa};

/// The architectures that LLVM 19 knows. The driver compiles PTX for any newer card.
const ARCHITECTURES: [u32; 8] = [70, 72, 75, 80, 86, 87, 89, 90];

/// The most arguments of a GPU kernel, which PTX 8.1 has raised from 4096 bytes to 32764.
const ARGUMENTS_BEFORE_PTX_81: usize = 512;
const MOST_ARGUMENTS: usize = 4095;

pub const REGISTER: fn(&InitializationConfig) = Target::initialize_nvptx;

/// For kernels of up to so many arguments. Its PTX is as old as can be, to suit old drivers.
pub fn isa(capability: u32, arguments: usize) -> Result<Isa> {
    if arguments > MOST_ARGUMENTS {
        return Err(Diagnostic::error(format!(
                "a stencil needs {arguments} fields and run scalars, but a GPU's kernel takes {MOST_ARGUMENTS}"
            ))
            .help("divide it into several stencils, or use `--device cpu`"));
    }
    let version = if arguments > ARGUMENTS_BEFORE_PTX_81 { "+ptx81" } else { "" };
    let Some(known) = ARCHITECTURES.into_iter().rfind(|&known| known <= capability) else {
        let message = format!("a GPU of architecture sm_{capability} is too old");
        return Err(
            Diagnostic::error(message).help("stencilc needs sm_70 or newer, or `--device cpu`")
        );
    };
    Ok(Isa {
        triple: "nvptx64-nvidia-cuda",
        processor: format!("sm_{known}"),
        features: version.into(),
        widening: "",
        entry: Entry::Grid,
        memory: 1,
        store_fence: None,
        stack_alignment: None,
        // One call adds up to about 350.
        inlining_budget: Some(3000),
        estimates: None,
        exponents: None,
        has_masks: false,
    })
}
