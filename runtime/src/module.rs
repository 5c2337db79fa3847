//! A compiled program, which any number of instances may share, on any threads.

use std::sync::{Arc, Mutex, PoisonError};

use itertools::Itertools;
use rustc_hash::FxHashMap;
use stencilc_plan::{Diagnostic, HostKernel, KernelId, KernelSource, Plan, Result};

/// A plan that has been verified, and the kernels that have been asked for so far.
pub struct Module {
    source: Arc<dyn KernelSource>,
    host: Mutex<FxHashMap<KernelId, HostKernel>>,
    ptx: Mutex<FxHashMap<(Vec<KernelId>, u32), String>>,
}

impl Module {
    pub fn new(source: Arc<dyn KernelSource>) -> Result<Self> {
        source.plan().verify().map_err(|broken| Diagnostic::bug("the plan", broken))?;
        Ok(Self { source, host: Mutex::default(), ptx: Mutex::default() })
    }

    pub fn plan(&self) -> &Plan {
        self.source.plan()
    }

    /// Several threads may compile at once.
    pub(crate) fn host(&self, kernels: &[KernelId]) -> Result<Vec<HostKernel>> {
        let known = || self.host.lock().unwrap_or_else(PoisonError::into_inner);
        let missing = kernels.iter().copied().filter(|id| !known().contains_key(id)).collect_vec();
        if !missing.is_empty() {
            let entries = self.source.host(&missing)?;
            known().extend(missing.into_iter().zip(entries));
        }
        Ok(kernels.iter().map(|id| known()[id]).collect())
    }

    pub(crate) fn release_memory(&self) {
        self.source.release_memory();
    }

    pub(crate) fn ptx(&self, kernels: &[KernelId], capability: u32) -> Result<String> {
        let mut known = self.ptx.lock().unwrap_or_else(PoisonError::into_inner);
        let key = (kernels.to_vec(), capability);
        if !known.contains_key(&key) {
            known.insert(key.clone(), self.source.ptx(kernels, capability)?);
        }
        Ok(known[&key].clone())
    }
}
