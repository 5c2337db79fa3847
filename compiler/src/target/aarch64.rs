//! 64-bit Arm with NEON. Every such processor gets the same code, which an emulator can check.

use inkwell::targets::{InitializationConfig, Target};

use super::{Entry, Isa};

/// The C library reports no caches here. These are those of a server's core, as in NVIDIA's Grace.
pub const LEAST_CACHES: [i64; 2] = [1 << 20, 32 << 20];

pub const REGISTER: fn(&InitializationConfig) = Target::initialize_aarch64;

pub fn isa() -> Isa {
    Isa {
        triple: "aarch64-unknown-linux-gnu",
        processor: "generic".into(),
        features: "+neon".into(),
        widening: "",
        entry: Entry::Function,
        memory: 0,
        store_fence: None,
        stack_alignment: None,
        inlining_budget: None,
        estimates: None,
        exponents: None,
        has_masks: false,
    }
}

pub fn vector_bytes() -> i64 {
    16
}

/// Each vector extension, whether the processor has it, and whether runs are slow without it.
pub fn extensions() -> Vec<(&'static str, bool, bool)> {
    vec![("NEON", true, true)]
}

pub fn has_slow_subnormals() -> bool {
    false
}

pub fn has_slow_divider() -> bool {
    false
}

pub fn has_slow_split_loads() -> bool {
    false
}

pub fn shares_cache_among_few() -> bool {
    false
}

pub fn has_deep_queue() -> bool {
    false
}

pub fn converts_on_adders() -> bool {
    false
}
