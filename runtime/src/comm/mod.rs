//! The ranks of a run: messages, collectives, and one verdict at the end.
//!
//! Invariant: no wait outlasts another rank's failure. All ranks number their joint operations
//! alike, and a rank that fails tells the others how many it completed. They give up at the next
//! one and no sooner, so that what a failing run has printed does not depend on timing.

mod collective;
mod gather;
mod launcher;
pub mod library;
mod mpi;
mod pairs;
#[cfg(test)]
mod tests;
mod threads;
mod transfer;

use std::cell::Cell;
use std::time::{Duration, Instant};

use stencilc_plan::{Collective, Diagnostic, Ranks, Result, Type};

pub(crate) use collective::{Call, receives};
pub(crate) use pairs::Parcels;
pub(crate) use transfer::{Message, Transfer};

/// How long a rank that needs no other may work on without listening for their failure.
const LISTENING_INTERVAL: Duration = Duration::from_millis(20);

/// One rank's end of a run. Dropping it ends MPI, after which the launcher may stop any rank: print
/// the report of [`World::conclude`] first.
pub struct World {
    rank: usize,
    count: usize,
    transport: Box<dyn Transport>,
    /// The joint operations completed.
    completed: Cell<u64>,
    state: Cell<State>,
    listened: Cell<Instant>,
}

/// How a run ended, for one rank.
#[derive(Debug)]
pub enum Outcome<T> {
    /// No rank failed.
    Done(T),
    /// The run failed, and this rank is the one to say why.
    Report(Box<Diagnostic>),
    /// The run failed, and another rank says why.
    Silent,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Running,
    /// It gave up an operation because of another rank.
    Interrupted,
    Succeeded,
    Failed,
}

/// Messages between two ranks on one channel arrive in order.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) enum Channel {
    Data,
    Verdict,
}

/// Who has started MPI.
#[derive(Clone, Copy, PartialEq)]
enum Starter {
    /// The ranks are threads.
    Nobody,
    Command,
    Host,
}

/// A send or receive under way.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
struct Ticket(u64);

trait Transport: Send {
    /// # Safety
    /// The message's memory stays valid and unchanged until the ticket is done.
    unsafe fn send(&self, channel: Channel, message: &Message) -> Ticket;
    /// # Safety
    /// The message's memory stays valid and untouched until the ticket is done.
    unsafe fn receive(&self, channel: Channel, message: &Message) -> Ticket;
    /// For a message that is likely to come again, to the same place.
    ///
    /// # Safety
    /// As for `receive`.
    unsafe fn receive_recurring(&self, channel: Channel, message: &Message) -> Ticket {
        // SAFETY: passed on to the caller.
        unsafe { self.receive(channel, message) }
    }
    /// A ticket is spent once this is true.
    fn is_done(&self, ticket: Ticket) -> bool;
    /// # Safety
    /// See [`World::collective_at`].
    unsafe fn collective(&self, world: &World, call: &Call) -> Result<()>;
    fn starter(&self) -> Starter;
    /// Tells all ranks that this one has failed after so many operations.
    fn raise_alarm(&self, completed: u64);
    fn earliest_alarm(&self) -> Option<u64>;
    /// All ranks call this after a verdict, or else this rank leaves without the others' knowledge.
    fn close(&self);
}

impl World {
    /// Joins the other ranks if a launcher started this process, and else is the only one.
    pub fn start() -> Outcome<Self> {
        match launcher::Launcher::find() {
            Some(launcher) => launcher.join(),
            None => Outcome::Done(Self::in_process(1).remove(0)),
        }
    }

    /// The ranks of a run within this process, one for each thread.
    pub fn in_process(count: usize) -> Vec<Self> {
        let ends = threads::connect(count).enumerate();
        ends.map(|(rank, end)| Self::new(rank, count, Box::new(end))).collect()
    }

    fn new(rank: usize, count: usize, transport: Box<dyn Transport>) -> Self {
        let (state, listened) = (Cell::new(State::Running), Cell::new(Instant::now()));
        Self { rank, count, transport, completed: Cell::new(0), state, listened }
    }

    /// Every rank ends with this. Of the ranks that failed first, the lowest gets the report.
    pub fn conclude<T>(&self, result: Result<T>) -> Outcome<T> {
        const SOUND: u64 = u64::MAX;
        if self.state.get() == State::Failed {
            return Outcome::Silent;
        }
        let mut failed_after = SOUND;
        if result.is_err() && self.state.get() != State::Interrupted {
            failed_after = self.completed.get();
            self.transport.raise_alarm(failed_after);
        }
        let verdicts = self.share(Channel::Verdict, &failed_after.to_le_bytes());
        let verdicts = verdicts.expect("no alarm interrupts the verdict");
        let verdicts = verdicts.as_chunks().0.iter().map(|&bytes| u64::from_le_bytes(bytes));
        let culprit = verdicts.zip(0..).filter(|&(after, _)| after != SOUND).min();
        self.state.set(if culprit.is_some() { State::Failed } else { State::Succeeded });
        match (result, culprit) {
            (Ok(value), None) => Outcome::Done(value),
            (Err(cause), Some((_, rank))) if rank == self.rank => Outcome::Report(cause),
            _ => Outcome::Silent,
        }
    }

    /// Lets this rank leave without waiting for the others.
    pub fn abandon(&self) {
        self.state.set(State::Interrupted);
    }

    pub(crate) fn is_mpi(&self) -> bool {
        self.transport.starter() != Starter::Nobody
    }

    /// Whether MPI ends with this world, as it does for the command but not in a host program.
    pub(crate) fn ends_mpi(&self) -> bool {
        self.transport.starter() == Starter::Command
    }

    /// Whether messages and collectives may lie in a GPU's memory. Only a rank on a GPU asks.
    pub(crate) fn accepts_device_memory(&self, hides_gpus: bool) -> bool {
        self.is_mpi() && self.count > 1 && mpi::cuda::takes_device_pointers(hides_gpus).is_ok()
    }

    /// # Safety
    /// The call's addresses are valid for its counts and do not overlap. They are the host's unless
    /// [`World::accepts_device_memory`]. A rank that receives nothing may find `receive` changed.
    pub(crate) unsafe fn collective_at(&self, call: &Call) -> Result<()> {
        // SAFETY: passed on to the caller.
        unsafe { self.transport.collective(self, call) }
    }

    /// Fails if a rank has failed that will never complete the present operation.
    fn listen(&self) -> Result<()> {
        if self.transport.earliest_alarm().is_none_or(|after| after > self.completed.get()) {
            return Ok(());
        }
        if self.state.get() != State::Failed {
            self.state.set(State::Interrupted);
        }
        Err(Diagnostic::error("another rank has failed"))
    }

    fn complete(&self) {
        self.completed.set(self.completed.get() + 1);
        if self.state.get() == State::Succeeded {
            self.state.set(State::Running);
        }
    }
}

impl Drop for World {
    fn drop(&mut self) {
        // After a panic the others are not in step, and waiting for them could last for ever.
        if matches!(self.state.get(), State::Succeeded | State::Failed) {
            self.transport.close();
        }
    }
}

impl Ranks for World {
    fn rank(&self) -> usize {
        self.rank
    }

    fn count(&self) -> usize {
        self.count
    }

    fn keep_pace(&self) -> Result<()> {
        if self.count > 1 && self.listened.get().elapsed() > LISTENING_INTERVAL {
            self.listened.set(Instant::now());
            self.listen()?;
        }
        self.complete();
        Ok(())
    }

    fn all_gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.gather_on(0..self.count, bytes)
    }

    fn gather(&self, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        self.gather_on(0..1, bytes)
    }

    fn send_and_receive(
        &self,
        sent: (usize, &mut Vec<u8>),
        received: (usize, &mut Vec<u8>),
    ) -> Result<()> {
        self.trade(sent, received)
    }

    fn collective(
        &self,
        kind: Collective,
        element: Type,
        send: &[u8],
        receive: &mut [u8],
        root: usize,
    ) -> Result<()> {
        // Copies in whole words, as MPI computes on elements that must be aligned.
        let mut words = vec![0_u64; send.len().div_ceil(8) + receive.len().div_ceil(8)];
        let (input, output) = words.split_at_mut(send.len().div_ceil(8));
        bytemuck::cast_slice_mut(input)[..send.len()].copy_from_slice(send);
        let call = Call {
            kind,
            element,
            root,
            send: input.as_ptr() as u64,
            send_count: send.len() / element.bytes(),
            receive: output.as_mut_ptr() as u64,
            receive_count: receive.len() / element.bytes(),
        };
        call.check(self.count)?;
        // SAFETY: both runs lie apart in `words`, and their counts fit the collective.
        unsafe { self.collective_at(&call)? };
        if receives(kind, self.rank, root) {
            let from = if call.is_own_broadcast(self.rank) { input } else { output };
            receive.copy_from_slice(&bytemuck::cast_slice(from)[..receive.len()]);
        }
        Ok(())
    }
}
