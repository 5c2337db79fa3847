//! What a collective of the language takes and gives.

use stencilc_plan::{Collective, Diagnostic, Result, Type};

/// One rank's arguments. The root of a broadcast only sends; its own copy is the caller's job.
pub(crate) struct Call {
    pub kind: Collective,
    pub element: Type,
    pub root: usize,
    pub send: u64,
    pub send_count: usize,
    pub receive: u64,
    pub receive_count: usize,
}

impl Call {
    pub fn is_own_broadcast(&self, rank: usize) -> bool {
        self.kind == Collective::Broadcast && rank == self.root
    }

    /// Guards memory against a plan whose counts do not fit together.
    pub fn check(&self, ranks: usize) -> Result<()> {
        let (send, receive) = (self.send_count, self.receive_count);
        let fits = match self.kind {
            Collective::Gather | Collective::AllGather => receive == send * ranks,
            Collective::Scatter => send == receive * ranks,
            Collective::AllToAll => send == receive && send % ranks == 0,
            _ => send == receive,
        };
        if fits && self.root < ranks {
            return Ok(());
        }
        let (kind, root) = (self.kind, self.root);
        Err(Diagnostic::bug("a collective", format!("{kind:?} of {send} to {receive} at {root}")))
    }
}

/// Whether a collective gives this rank a result.
pub(crate) fn receives(kind: Collective, rank: usize, root: usize) -> bool {
    match kind {
        Collective::Reduce(_) | Collective::Gather => rank == root,
        Collective::ExScan(_) => rank > 0,
        _ => true,
    }
}
