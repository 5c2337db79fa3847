//! Typed indices into the tables of a program or plan.

use serde::{Deserialize, Serialize};

macro_rules! ids {
    ($($(#[$doc:meta])* $name:ident),* $(,)?) => {$(
        $(#[$doc])*
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
        pub struct $name(pub usize);
    )*};
}

ids! {
    ProcId,
    GridId,
    FieldId,
    BufferId,
    /// A constant list that is indexed at run time.
    TableId,
    ExchangeId,
    /// One call of a stencil.
    StepId,
    ReductionId,
    /// A per-cell expression that is printed, saved or probed.
    ViewId,
    ScatterId,
    WindowId,
    /// A variable of the control program. It holds a scalar of one type, or a text.
    Slot,
    KernelId,
    StorageId,
}
