//! Spares LLVM's work on kernels that it has compiled before.
//!
//! Invariant: the key covers all that LLVM is given, so no change of a program or of stencilc finds stale code.

use inkwell::module::Module;
use itertools::iproduct;
use stencilc_plan::Function;
use xxhash_rust::xxh3::Xxh3;

use super::{HOST_PASSES, PASSES};
use crate::target::Isa;

/// It gives back the very bytes that it was given, or nothing.
pub trait CodeCache: Send + Sync {
    fn get(&self, key: u128) -> Option<Vec<u8>>;
    fn put(&self, key: u128, code: &[u8]);
}

/// For a module that is not yet optimised.
pub fn key(module: &Module, isa: &Isa) -> u128 {
    let Isa { triple, processor, features, .. } = isa;
    let releases = (env!("CARGO_PKG_VERSION"), inkwell::support::get_llvm_version());
    let mut hasher = Xxh3::new();
    hasher.update(
        format!("{:?}", (releases, triple, processor, features, HOST_PASSES, PASSES)).as_bytes(),
    );
    iproduct!(Function::ALL, [32, 64])
        .for_each(|(function, bits)| hasher.update(function.bitcode(bits)));
    hasher.update(module.write_bitcode_to_memory().as_slice());
    hasher.digest128()
}
