//! Descriptions of the processors that programs are scheduled and compiled for.
//!
//! A kind of CPU is one file here, with the same items as the others.

#[cfg_attr(target_arch = "aarch64", path = "aarch64.rs")]
#[cfg_attr(target_arch = "x86_64", path = "x86.rs")]
pub mod host;
pub mod nvptx;

/// Processors get so much for each core mostly because their shared cache is far away.
const LARGE_OWN_CACHE: i64 = 1 << 20;

/// Makes the back ends known to LLVM.
pub(crate) fn register() {
    [host::REGISTER, nvptx::REGISTER].iter().for_each(|register| register(&Default::default()));
}

/// What code generation needs to know of an instruction set.
pub struct Isa {
    pub triple: &'static str,
    pub processor: String,
    pub features: String,
    /// Added to them while LLVM widens a maths function.
    pub widening: &'static str,
    pub entry: Entry,
    /// LLVM's address space of fields and buffers.
    pub memory: u16,
    /// The intrinsic that orders streaming stores, if a release store does not.
    pub store_fence: Option<&'static str>,
    /// In bytes, so that spilled vectors straddle no cache lines.
    pub stack_alignment: Option<u64>,
    /// The LLVM instructions that inlined maths functions may add to a kernel, if not left to LLVM.
    pub inlining_budget: Option<usize>,
    /// The intrinsics that give `1 / x` and `1 / sqrt(x)` for 8 `F64`s, with a relative error under 2^-14.
    pub estimates: Option<[&'static str; 2]>,
    /// The intrinsics that give the exponents of 16 `F32`s and their mantissas, and that join the two.
    pub exponents: Option<[&'static str; 3]>,
    /// Whether a store to some lanes of a vector costs no more than one to all.
    pub has_masks: bool,
}

/// How a kernel is called.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Entry {
    /// For a box of cells, with the address of its arguments.
    Function,
    /// For a grid of thread blocks, with each argument as a parameter.
    Grid,
}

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
    /// Whether multiplying subnormals takes microcode.
    pub slow_subnormals: bool,
    /// Whether a vector of 8 `F64`s takes as long to divide as 32 to multiply.
    pub slow_divider: bool,
    /// Whether a vector that lies across two cache lines is sooner had from two whole ones, and a shuffle.
    pub slow_split_loads: bool,
    /// Whether the shared cache is little faster than the memory.
    pub slow_shared_cache: bool,
    /// Whether it overlaps longer chains of operations by itself, as long as they load from its own caches.
    pub deep_queue: bool,
    /// Whether its adders are apart from its multipliers, and also convert `F16`s.
    pub converts_on_adders: bool,
    /// Of one rank.
    pub threads: i64,
}

impl Cpu {
    pub fn detect(threads: usize) -> Self {
        // SAFETY: `sysconf` only looks up a number.
        let size = |name| unsafe { libc::sysconf(name) };
        let private_cache = size(libc::_SC_LEVEL2_CACHE_SIZE).max(host::LEAST_CACHES[0]);
        let shared_cache = size(libc::_SC_LEVEL3_CACHE_SIZE).max(host::LEAST_CACHES[1]);
        Self {
            vector_bytes: host::vector_bytes(),
            private_cache,
            // Some report the sum of all the caches of a package, of which a core reaches one.
            shared_cache: shared_cache.min(32 << 20).max(private_cache),
            few_cells: 1 << 12,
            slow_subnormals: host::has_slow_subnormals(),
            slow_divider: host::has_slow_divider(),
            slow_split_loads: host::has_slow_split_loads(),
            slow_shared_cache: private_cache >= LARGE_OWN_CACHE && !host::shares_cache_among_few(),
            deep_queue: host::has_deep_queue(),
            converts_on_adders: host::converts_on_adders(),
            threads: threads as i64,
        }
    }

    pub fn has_large_own_cache(&self) -> bool {
        self.private_cache >= LARGE_OWN_CACHE
    }
}
