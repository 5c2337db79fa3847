//! Descriptions of the processors that programs are scheduled for.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Target {
    Cpu(Cpu),
    /// Of at least this compute capability: 90 for sm_90.
    Gpu {
        capability: u32,
    },
}

impl Target {
    /// For when no card is named.
    pub const RECENT_GPU: Self = Self::Gpu { capability: 90 };

    /// So many threads of the processor that this runs on.
    pub fn this_cpu(threads: usize) -> Self {
        Self::Cpu(Cpu::detect(threads))
    }

    pub fn cpu(&self) -> Option<&Cpu> {
        if let Self::Cpu(cpu) = self { Some(cpu) } else { None }
    }
}

/// What schedules need to know of the processor. Sizes are in bytes. The code runs on this one, whichever is described.
#[derive(Clone, Copy, Debug, PartialEq, Eq, serde::Serialize, serde::Deserialize)]
pub struct Cpu {
    pub vector_bytes: i64,
    pub private_cache: i64,
    pub shared_cache: i64,
    /// With fewer cells than this, compiling a faster kernel takes longer than it saves.
    pub few_cells: i64,
    /// Of one rank.
    pub threads: i64,
}

impl Cpu {
    pub fn detect(threads: usize) -> Self {
        // SAFETY: `sysconf` only looks up a number.
        let size = |name| unsafe { libc::sysconf(name) };
        let private_cache = size(libc::_SC_LEVEL2_CACHE_SIZE).max(256 << 10);
        let wide = if is_x86_feature_detected!("avx") { 32 } else { 16 };
        Self {
            vector_bytes: if is_x86_feature_detected!("avx512f") { 64 } else { wide },
            private_cache,
            // Some report the sum of all the caches of a package, of which a core reaches one.
            shared_cache: size(libc::_SC_LEVEL3_CACHE_SIZE).clamp(private_cache, 32 << 20),
            few_cells: 1 << 12,
            threads: threads as i64,
        }
    }
}
