//! The statements of a gradient, beside the ordinary ones of which its two ways are made.
//!
//! ```text
//! Begin   the call, with Mark and Keep   Turn   the way back, with Unmark and Restore   End
//! ```
//!
//! The marks cut the call into *stretches*. The runtime may drop the tape's early stretches. When the way back gets
//! to those, it goes back to a snapshot at some mark, and runs the call from there without its output.

use serde::{Deserialize, Serialize};

use crate::{Atom, FieldId, Result, Slot};

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Tape {
    /// With all that the call changes, and so a snapshot holds.
    Begin {
        fields: Vec<FieldId>,
        slots: Vec<Slot>,
    },
    /// Ends the call, until the compiler has written the way back.
    Wanted {
        result: Slot,
        pairs: Vec<Pair>,
    },
    Mark,
    Keep(Vec<Atom>),
    /// Unless it `copies`, the field holds any values afterwards.
    KeepField {
        field: FieldId,
        copies: bool,
    },
    Turn,
    Unmark,
    /// Takes what one `Keep` has put there.
    Restore(Vec<Slot>),
    RestoreField(FieldId),
    /// Brings back the state that the call has left.
    End,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Quantity {
    Field(FieldId),
    Variable(Slot),
}

/// Both are of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pair {
    /// Gets the derivative. Without one, see [`crate::Proc::derivatives`].
    pub left: Option<Quantity>,
    pub by: Quantity,
}

/// Where a machine has put a field's values aside.
#[derive(Clone, Copy, Debug)]
pub struct Shelf(pub usize);

/// A machine's memory for tapes and snapshots. All ranks make the same calls.
pub trait Shelves {
    /// Empties all shelves, and gives the bytes that they may take on this rank.
    fn clear(&mut self) -> u64;

    /// Those of a shelf for a field, which are the same on all ranks.
    fn bytes(&self, field: FieldId) -> u64;

    /// See [`Tape::KeepField`].
    fn put(&mut self, field: FieldId, copies: bool) -> Result<Shelf>;

    /// Gives a field the values that it has put there. Unless it `copies`, the shelf is free afterwards.
    fn take(&mut self, field: FieldId, shelf: Shelf, copies: bool) -> Result<()>;

    fn free(&mut self, shelf: Shelf);
}
