//! LLVM's two back ends: NVPTX, and x86 for the very processor that this runs on.

use std::fmt::Display;
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{
    CodeModel, FileType, InitializationConfig, RelocMode, Target, TargetMachine, TargetTriple,
};
use stencilc_plan::{Diagnostic, Result};

/// The architectures that LLVM 19 knows. The driver compiles PTX for any newer card.
const ARCHITECTURES: [u32; 8] = [70, 72, 75, 80, 86, 87, 89, 90];

/// The most arguments of a GPU kernel, which PTX 8.1 has raised from 4096 bytes to 32764.
const ARGUMENTS_BEFORE_PTX_81: usize = 512;
const MOST_ARGUMENTS: usize = 4095;

pub fn llvm_bug(error: impl Display) -> Box<Diagnostic> {
    Diagnostic::bug("code generation", error)
}

pub struct Backend {
    machine: TargetMachine,
    gpu: bool,
}

impl Backend {
    pub fn host() -> Result<Self> {
        let (cpu, features) =
            (TargetMachine::get_host_cpu_name(), TargetMachine::get_host_cpu_features());
        Self::new(
            &TargetMachine::get_default_triple(),
            &cpu.to_string(),
            &features.to_string(),
            false,
        )
    }

    /// For kernels of up to so many arguments. Its PTX is as old as can be, to suit old drivers.
    pub fn gpu(capability: u32, arguments: usize) -> Result<Self> {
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
        Self::new(
            &TargetTriple::create("nvptx64-nvidia-cuda"),
            &format!("sm_{known}"),
            version,
            true,
        )
    }

    fn new(triple: &TargetTriple, cpu: &str, features: &str, gpu: bool) -> Result<Self> {
        static REGISTER: Once = Once::new();
        REGISTER.call_once(|| {
            Target::initialize_x86(&InitializationConfig::default());
            Target::initialize_nvptx(&InitializationConfig::default());
        });
        let (level, model) = (OptimizationLevel::Default, CodeModel::Default);
        let target = Target::from_triple(triple).map_err(llvm_bug)?;
        let machine =
            target.create_target_machine(triple, cpu, features, level, RelocMode::Default, model);
        Ok(Self { machine: machine.ok_or_else(|| llvm_bug("no such target"))?, gpu })
    }

    pub fn is_gpu(&self) -> bool {
        self.gpu
    }

    pub fn adopt(&self, module: &Module) {
        module.set_triple(&self.machine.get_triple());
        module.set_data_layout(&self.machine.get_target_data().get_data_layout());
    }

    /// The JIT takes its instruction set from each function, not from a target machine.
    pub fn tune(&self, context: &Context, module: &Module) {
        if self.gpu {
            return;
        }
        let (cpu, features) = (
            self.machine.get_cpu().to_string(),
            self.machine.get_feature_string().to_string_lossy(),
        );
        for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0)
        {
            for (name, value) in [("target-cpu", &*cpu), ("target-features", &features)] {
                function.add_attribute(
                    AttributeLoc::Function,
                    context.create_string_attribute(name, value),
                );
            }
        }
    }

    pub fn run_passes(&self, module: &Module, passes: &str) -> Result<()> {
        module.run_passes(passes, &self.machine, PassBuilderOptions::create()).map_err(llvm_bug)
    }

    pub fn assembly(&self, module: &Module) -> Result<String> {
        let text =
            self.machine.write_to_memory_buffer(module, FileType::Assembly).map_err(llvm_bug)?;
        Ok(String::from_utf8_lossy(text.as_slice()).trim_end_matches('\0').to_owned())
    }
}
