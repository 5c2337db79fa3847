//! Run scalars that live on a GPU, so that the host need not wait for the reductions they come from.
//!
//! Invariant: only kernels set a resident slot, and all kernels read it by its address. The host's
//! copy is right only from an `Action::Fetch` to the next such kernel.

use serde::{Deserialize, Serialize};

use crate::{KernelId, Operand, Slot};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Residents {
    /// In rising order. Each has a word of the device's memory, and its value in the low bytes.
    pub slots: Vec<Slot>,
    /// By the number in `Action::Update`.
    pub updates: Vec<Update>,
}

/// A kernel of one thread that does some scalar arithmetic.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Update {
    pub kernel: KernelId,
    /// The scalars that it reads.
    pub operands: Vec<Operand>,
    /// Their addresses follow the operands.
    pub sets: Vec<Slot>,
}

/// A kernel of one block that ends a reduction. It takes the address of its first partial, the count
/// of blocks, and the address of the slot.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Merge {
    pub kernel: KernelId,
    pub slot: Slot,
}

impl Residents {
    pub fn position(&self, slot: Slot) -> Option<usize> {
        self.slots.binary_search_by_key(&slot.0, |it| it.0).ok()
    }
}
