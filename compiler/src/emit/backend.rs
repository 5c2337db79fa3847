//! LLVM's back end for an instruction set.

use std::fmt::Display;
use std::sync::Once;

use inkwell::OptimizationLevel;
use inkwell::attributes::AttributeLoc;
use inkwell::context::Context;
use inkwell::module::Module;
use inkwell::passes::PassBuilderOptions;
use inkwell::targets::{CodeModel, FileType, RelocMode, Target, TargetMachine, TargetTriple};
use stencilc_plan::{Diagnostic, Result};

use crate::target::{self, Entry, Isa};

pub fn llvm_bug(error: impl Display) -> Box<Diagnostic> {
    Diagnostic::bug("code generation", error)
}

pub fn register_targets() {
    // LLVM's list of back ends must not be read while it grows.
    static REGISTER: Once = Once::new();
    REGISTER.call_once(target::register);
}

pub struct Backend {
    pub isa: Isa,
    machine: TargetMachine,
}

impl Backend {
    pub fn new(isa: Isa) -> Result<Self> {
        register_targets();
        let triple = TargetTriple::create(isa.triple);
        let machine = Target::from_triple(&triple).map_err(llvm_bug)?.create_target_machine(
            &triple,
            &isa.processor,
            &isa.features,
            OptimizationLevel::Default,
            if isa.entry == Entry::Function { RelocMode::PIC } else { RelocMode::Default },
            CodeModel::Default,
        );
        Ok(Self { isa, machine: machine.ok_or_else(|| llvm_bug("no such target"))? })
    }

    pub fn adopt(&self, module: &Module) {
        module.set_triple(&self.machine.get_triple());
        module.set_data_layout(&self.machine.get_target_data().get_data_layout());
    }

    /// LLVM inlines a function only into one with all its extensions.
    pub fn tune(&self, context: &Context, module: &Module, more_features: &str) {
        let Isa { processor, features, entry: Entry::Function, .. } = &self.isa else { return };
        let features = &format!("{features}{more_features}");
        for function in module.get_functions().filter(|function| function.count_basic_blocks() > 0)
        {
            for (name, value) in [("target-cpu", processor), ("target-features", features)] {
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

    pub fn code(&self, module: &Module, form: FileType) -> Result<Vec<u8>> {
        Ok(self.machine.write_to_memory_buffer(module, form).map_err(llvm_bug)?.as_slice().to_vec())
    }
}
