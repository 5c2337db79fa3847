//! x86-64, with all the extensions of the very processor that this runs on.

use inkwell::targets::{InitializationConfig, Target, TargetMachine};

use super::{Entry, Isa};

/// The private and the shared cache, where the system reports less or nothing.
pub const LEAST_CACHES: [i64; 2] = [256 << 10; 2];

pub const REGISTER: fn(&InitializationConfig) = Target::initialize_x86;

pub fn isa() -> Isa {
    let is_wide = is_x86_feature_detected!("avx512f");
    Isa {
        triple: "x86_64-pc-linux-gnu",
        processor: TargetMachine::get_host_cpu_name().to_string(),
        // Loads lane by lane are as fast as gathers, and on some processors several times faster.
        features: format!(
            "{},+prefer-no-gather",
            TargetMachine::get_host_cpu_features().to_string_lossy()
        ),
        // Without gathers LLVM keeps scalar all that a table's index comes from, which is most of `pow`.
        widening: ",-prefer-no-gather,+fast-gather",
        entry: Entry::Function,
        memory: 0,
        store_fence: Some("llvm.x86.sse.sfence"),
        stack_alignment: Some(64),
        inlining_budget: None,
        has_masks: is_x86_feature_detected!("avx512bw"),
        estimates: is_wide
            .then_some(["llvm.x86.avx512.rcp14.pd.512", "llvm.x86.avx512.rsqrt14.pd.512"]),
        exponents: is_wide.then_some([
            "llvm.x86.avx512.mask.getexp.ps.512",
            "llvm.x86.avx512.mask.getmant.ps.512",
            "llvm.x86.avx512.mask.scalef.ps.512",
        ]),
    }
}

pub fn vector_bytes() -> i64 {
    let wide = if is_x86_feature_detected!("avx") { 32 } else { 16 };
    if is_x86_feature_detected!("avx512f") { 64 } else { wide }
}

pub fn has_slow_subnormals() -> bool {
    is_intel()
}

pub fn has_slow_divider() -> bool {
    is_intel() && is_x86_feature_detected!("avx512f")
}

pub fn has_slow_split_loads() -> bool {
    is_intel() && is_x86_feature_detected!("avx512f")
}

/// AMD's lies beside the eight or so cores that it serves.
pub fn shares_cache_among_few() -> bool {
    !is_intel()
}

pub fn has_deep_queue() -> bool {
    is_zen5_or_later()
}

/// Earlier ones may gain as well, but have not been timed.
pub fn converts_on_adders() -> bool {
    is_zen5_or_later()
}

/// Its family is 0xf + 0xb.
fn is_zen5_or_later() -> bool {
    !is_intel() && std::arch::x86_64::__cpuid(1).eax >> 20 & 0xff >= 0xb
}

fn is_intel() -> bool {
    std::arch::x86_64::__cpuid(0).ebx == u32::from_le_bytes(*b"Genu")
}

/// Each vector extension, whether the processor has it, and whether runs are slow without it.
pub fn extensions() -> Vec<(&'static str, bool, bool)> {
    vec![
        ("SSE2", true, true),
        ("AVX", is_x86_feature_detected!("avx"), false),
        ("AVX2", is_x86_feature_detected!("avx2"), true),
        ("FMA", is_x86_feature_detected!("fma"), true),
        ("AVX-512", is_x86_feature_detected!("avx512f"), false),
    ]
}
