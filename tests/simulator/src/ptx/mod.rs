//! PTX text, and the decoded form that the machine runs.
//!
//! Invariant: every operand, constants too, is a register slot whose value is zero-extended from its
//! declared width. Whatever is not understood is refused when the module loads.

mod decode;
mod functions;
mod parse;
mod symbols;
mod tokens;

use crate::memory::Access;
pub use parse::parse_module;
use std::sync::Arc;

pub const WARP: usize = 32;
pub type Lanes = [u64; WARP];
pub type Slot = usize;

/// These take the first slots, in this order.
pub const SPECIAL_REGISTERS: [&str; 13] = [
    "%tid.x",
    "%tid.y",
    "%tid.z",
    "%ntid.x",
    "%ntid.y",
    "%ntid.z",
    "%ctaid.x",
    "%ctaid.y",
    "%ctaid.z",
    "%nctaid.x",
    "%nctaid.y",
    "%nctaid.z",
    "%laneid",
];

/// Where shared and local memory appear among generic addresses.
pub const SHARED_WINDOW: u64 = 1 << 48;
pub const LOCAL_WINDOW: u64 = 2 << 48;
/// Static shared variables lie below this shared address.
pub const DYNAMIC_SHARED: u64 = 1 << 30;

/// What a module's header promises: 78 and 90 for PTX 7.8 and `sm_90`.
#[derive(Clone, Copy, Default)]
struct Dialect {
    version: u32,
    target: u32,
}

pub struct Module {
    pub kernels: Vec<Arc<Kernel>>,
    /// The addresses of its global and constant variables.
    pub variables: Vec<u64>,
}

/// Also the code of a device function, whose parameters are slots.
#[derive(Default)]
pub struct Kernel {
    pub name: String,
    /// Where each parameter lies in the parameter bytes.
    pub parameters: Vec<std::ops::Range<usize>>,
    pub max_threads: Option<u32>,
    pub required_block: Option<[u32; 3]>,
    /// The address and size of each static shared variable that it names.
    pub shared: Vec<(u64, u64)>,
    pub local_bytes: u64,
    /// The first value of each slot.
    pub registers: Vec<u64>,
    pub instructions: Vec<Instruction>,
    /// The index of the instruction after each label.
    pub labels: Vec<usize>,
    /// The device functions of its module, by number.
    pub functions: Arc<[Function]>,
}

pub struct Function {
    pub code: Kernel,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

/// The caller's slots for a function's arguments and results.
pub struct Call {
    pub function: usize,
    pub arguments: Vec<Slot>,
    pub results: Vec<Slot>,
}

impl Kernel {
    pub fn static_shared_bytes(&self) -> u64 {
        self.shared.iter().map(|(_, size)| size).sum()
    }
}

pub struct Instruction {
    pub line: u32,
    /// A predicate, and the value that it must have.
    pub guard: Option<(Slot, bool)>,
    pub operation: Operation,
}

pub type Compute = Box<dyn Fn(&[Lanes], &mut Lanes) + Send + Sync>;
/// Maps the old value and an atomic's two operands to the new value.
pub type Combine = Box<dyn Fn(u64, u64, u64) -> u64 + Send + Sync>;

pub enum Operation {
    Compute {
        destination: Slot,
        compute: Compute,
    },
    LoadParameter {
        destination: Register,
        offset: usize,
        element: Type,
    },
    Load {
        place: Place,
        destinations: Vec<Register>,
    },
    Store {
        place: Place,
        sources: Vec<Slot>,
    },
    Atomic {
        place: Place,
        destination: Slot,
        operands: [Slot; 2],
        combine: Combine,
    },
    Copy(Box<AsyncCopy>),
    CommitCopies,
    WaitForCopies {
        /// How many of the newest groups may stay incomplete.
        pending: u32,
    },
    Call(Box<Call>),
    Branch {
        label: usize,
    },
    BranchIndexed {
        index: Slot,
        labels: Vec<usize>,
    },
    Shuffle {
        mode: ShuffleMode,
        destination: Slot,
        in_range: Slot,
        sources: [Slot; 3],
        members: Slot,
    },
    Vote {
        poll: Poll,
        destination: Slot,
        members: Slot,
    },
    Barrier {
        reduction: Option<(Poll, Slot)>,
    },
    Exit,
    Trap,
}

#[derive(Clone, Copy)]
pub struct Register {
    pub slot: Slot,
    pub bits: u32,
}

pub struct Place {
    pub space: Space,
    pub base: Slot,
    pub offset: u64,
    pub element: Type,
    pub access: Access,
}

/// A `cp.async` of `size` bytes, of which those after the first `source_size` are zeros.
pub struct AsyncCopy {
    pub destination: Place,
    pub source: Place,
    pub size: u64,
    pub source_size: Slot,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Space {
    Generic,
    Global,
    Constant,
    Shared,
    Local,
}

#[derive(Clone, Copy)]
pub enum ShuffleMode {
    Up,
    Down,
    Butterfly,
    Index,
}

/// A question put to the predicates of several threads.
#[derive(Clone, Copy)]
pub struct Poll {
    pub predicate: Slot,
    pub tally: Tally,
}

#[derive(Clone, Copy)]
pub enum Tally {
    All,
    Any,
    Uniform,
    Ballot,
    Count,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Predicate,
    Bits,
    Unsigned,
    Signed,
    Float,
}

#[derive(Clone, Copy, PartialEq)]
pub struct Type {
    pub kind: Kind,
    pub bits: u32,
}

impl Type {
    pub const PREDICATE: Type = Type { kind: Kind::Predicate, bits: 1 };
    pub const B32: Type = Type { kind: Kind::Bits, bits: 32 };
    pub const U32: Type = Type { kind: Kind::Unsigned, bits: 32 };
    pub const U64: Type = Type { kind: Kind::Unsigned, bits: 64 };

    fn named(name: &str) -> Option<Type> {
        let (kind, bits) = match name.split_at_checked(1)? {
            ("p", "red") => return Some(Type::PREDICATE),
            ("f", bits @ ("32" | "64")) => (Kind::Float, bits),
            ("b", bits) => (Kind::Bits, bits),
            ("u", bits) => (Kind::Unsigned, bits),
            ("s", bits) => (Kind::Signed, bits),
            _ => return None,
        };
        Some(Type { kind, bits: bits.parse().ok().filter(|bits| [8, 16, 32, 64].contains(bits))? })
    }

    pub fn bytes(self) -> usize {
        self.bits as usize / 8
    }

    pub fn mask(self) -> u64 {
        u64::MAX >> (64 - self.bits)
    }

    /// The bit that carries the sign of a signed integer; otherwise zero.
    fn sign(self) -> u64 {
        u64::from(self.kind == Kind::Signed) << (self.bits - 1)
    }

    /// Widens a value of this type to 64 bits, keeping its sign.
    #[inline(always)]
    pub fn extend(self, value: u64) -> u64 {
        (value ^ self.sign()).wrapping_sub(self.sign())
    }

    /// The integer that a value of this type stands for.
    #[inline(always)]
    fn integer(self, value: u64) -> i128 {
        i128::from(value ^ self.sign()) - i128::from(self.sign())
    }

    /// Puts a loaded value into a register that may be wider than this type.
    #[inline(always)]
    pub fn widen_into(self, register: Register, value: u64) -> u64 {
        self.extend(value) & u64::MAX >> (64 - register.bits)
    }
}
