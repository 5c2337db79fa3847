//! Loaded modules, their functions, and the limits on launching one.

use super::{Context, Handle, new_handle, settings, unknown_handle};
use crate::fault::{Outcome, Status};
use crate::ptx::{Kernel, parse_module};
use crate::settings::{DEFAULT_SHARED_BYTES, MAX_BLOCK, MAX_BLOCK_THREADS, MAX_GRID};
use std::collections::HashMap;
use std::sync::Arc;

pub struct LoadedModule {
    functions: HashMap<String, Handle>,
    variables: Vec<u64>,
}

pub struct Function {
    pub kernel: Arc<Kernel>,
    pub max_dynamic_shared_bytes: u64,
}

impl Context {
    pub fn load_module(&mut self, text: &[u8]) -> Outcome<Handle> {
        let module = parse_module(text, settings()?, &mut self.memory)?;
        let refuses = |name| settings().is_ok_and(|it| it.refuses("cuModuleLoadDataEx", name));
        if module.kernels.iter().any(|kernel| refuses(&kernel.name)) {
            module.variables.iter().try_for_each(|&address| self.memory.free(address))?;
            return Err(Status::InvalidPtx.quietly());
        }
        let mut functions = HashMap::new();
        for kernel in module.kernels {
            let (handle, max_dynamic_shared_bytes) =
                (new_handle(), DEFAULT_SHARED_BYTES - kernel.static_shared_bytes());
            functions.insert(kernel.name.clone(), handle);
            self.functions.insert(handle, Function { kernel, max_dynamic_shared_bytes });
        }
        let handle = new_handle();
        self.modules.insert(handle, LoadedModule { functions, variables: module.variables });
        Ok(handle)
    }

    pub fn unload_module(&mut self, module: Handle) -> Outcome {
        self.synchronise()?;
        let module = self.modules.remove(&module).ok_or_else(|| unknown_handle("module"))?;
        self.functions
            .retain(|handle, function| module.functions.get(&function.kernel.name) != Some(handle));
        module.variables.iter().try_for_each(|&address| self.memory.free(address))?;
        self.write_statistics(|kernel| module.functions.contains_key(kernel))
    }

    pub fn find_function(&self, module: Handle, name: &str) -> Outcome<Handle> {
        let module = self.modules.get(&module).ok_or_else(|| unknown_handle("module"))?;
        module.functions.get(name).copied().ok_or(Status::NotFound.quietly())
    }

    pub fn function(&mut self, function: Handle) -> Outcome<&mut Function> {
        self.functions.get_mut(&function).ok_or_else(|| unknown_handle("function"))
    }
}

impl Function {
    pub fn max_threads(&self) -> u32 {
        let required =
            self.kernel.required_block.map(|block| block.into_iter().fold(1, u32::saturating_mul));
        self.kernel.max_threads.or(required).unwrap_or(u32::MAX).min(MAX_BLOCK_THREADS)
    }

    pub fn check_limits(
        &self,
        grid: [u32; 3],
        block: [u32; 3],
        dynamic_shared_bytes: u64,
    ) -> Outcome {
        let within = |extents: [u32; 3], limits: [u32; 3]| {
            (0..3).all(|axis| (1..=limits[axis]).contains(&extents[axis]))
        };
        if settings()?.refuses("cuLaunchKernel", &self.kernel.name) {
            return Err(Status::LaunchOutOfResources.quietly());
        }
        let cause = if !within(grid, MAX_GRID) {
            format!("a grid of {grid:?} is empty or beyond the limit of {MAX_GRID:?}")
        } else if !within(block, MAX_BLOCK) {
            format!("a block of {block:?} is empty or beyond the limit of {MAX_BLOCK:?}")
        } else if block.iter().product::<u32>() > self.max_threads() {
            format!(
                "a block of {block:?} is beyond the kernel's limit of {} threads",
                self.max_threads()
            )
        } else if let Some(required) =
            self.kernel.required_block.filter(|&required| required != block)
        {
            format!("a block of {block:?} differs from .reqntid {required:?}")
        } else if dynamic_shared_bytes > self.max_dynamic_shared_bytes {
            format!(
                "{dynamic_shared_bytes} bytes of dynamic shared memory are beyond the limit of {}",
                self.max_dynamic_shared_bytes
            )
        } else {
            return Ok(());
        };
        Err(Status::InvalidValue.because(format!("kernel {}: {cause}", self.kernel.name)))
    }
}
