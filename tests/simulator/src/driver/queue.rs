//! Work that was submitted and has not run.
//!
//! Invariant: work runs only when the host waits for it or for something that depends on it. Where
//! the order is free, the latest submission runs first, so a missing dependency shows.

use super::{Context, Handle, settings};
use crate::fault::{Outcome, Status};
use crate::machine::{self, Launch};
use std::collections::BTreeMap;
use std::sync::Arc;

/// Names submitted work. Tickets grow from 1; one that is not pending is complete.
pub type Ticket = u64;

pub enum Work {
    Launch(Launch),
    Fill {
        address: u64,
        size: usize,
        byte: u8,
    },
    Copy {
        to: u64,
        from: u64,
        size: usize,
    },
    /// An upload from pageable memory, which the driver reads when it is called.
    UploadStaged {
        to: u64,
        bytes: Vec<u8>,
    },
    Upload {
        to: u64,
        host: usize,
        size: usize,
    },
    Download {
        host: usize,
        from: u64,
        size: usize,
    },
    Marker,
    /// Notes the made-up time for an event.
    Stamp(Handle),
}

struct Pending {
    work: Arc<Work>,
    /// Ascending.
    after: Vec<Ticket>,
    polled: bool,
}

#[derive(Default)]
pub struct Queue {
    pending: BTreeMap<Ticket, Pending>,
    issued: Ticket,
}

impl Queue {
    pub fn push(&mut self, work: Arc<Work>, mut after: Vec<Ticket>) -> Ticket {
        after.sort_unstable();
        self.issued += 1;
        self.pending.insert(self.issued, Pending { work, after, polled: false });
        self.issued
    }
}

impl Context {
    pub fn synchronise(&mut self) -> Outcome {
        while let Some((&latest, _)) = self.queue.pending.last_key_value() {
            self.complete(latest)?;
        }
        Ok(())
    }

    pub fn complete(&mut self, ticket: Ticket) -> Outcome {
        let mut wanted = vec![ticket];
        while let Some(ticket) = wanted.pop() {
            let Some(pending) = self.queue.pending.get_mut(&ticket) else { continue };
            if let Some(earlier) = pending.after.pop() {
                wanted.extend([ticket, earlier]);
            } else if let Some(pending) = self.queue.pending.remove(&ticket) {
                self.perform(&pending.work, ticket)
                    .inspect_err(|fault| self.sticky = Some(fault.status))?;
            }
        }
        Ok(())
    }

    pub fn is_complete(&self, ticket: Ticket) -> bool {
        !self.queue.pending.contains_key(&ticket)
    }

    /// The first poll finds the work unfinished; polling again counts as waiting.
    pub fn poll(&mut self, ticket: Ticket) -> Outcome {
        if self
            .queue
            .pending
            .get_mut(&ticket)
            .is_some_and(|pending| !std::mem::replace(&mut pending.polled, true))
        {
            return Err(Status::NotReady.quietly());
        }
        self.complete(ticket)
    }

    fn perform(&mut self, work: &Work, ticket: Ticket) -> Outcome {
        match *work {
            Work::Launch(ref launch) => {
                let clock = settings()?.clock.as_ref();
                self.now += clock.map_or(0.0, |clock| clock.seconds(&launch.kernel.name));
                let statistics = self.statistics.entry(launch.kernel.name.clone()).or_default();
                machine::run(launch, ticket, &mut self.memory, statistics)
            }
            Work::Fill { address, size, byte } => self
                .memory
                .find(address, size as u64)
                .map(|allocation| allocation.fill(address, size, byte)),
            Work::Copy { to, from, size } => {
                let mut bytes = vec![0; size];
                self.read(from, &mut bytes)?;
                self.write(to, &bytes)
            }
            Work::UploadStaged { to, ref bytes } => self.write(to, bytes),
            Work::Upload { to, host, size } => {
                // SAFETY: the memory is page-locked, and freeing that first completes all work.
                self.write(to, unsafe { std::slice::from_raw_parts(host as *const u8, size) })
            }
            Work::Download { host, from, size } => {
                // SAFETY: the memory is page-locked, as above, or its owner is waiting in this call.
                self.read(from, unsafe { std::slice::from_raw_parts_mut(host as *mut u8, size) })
            }
            Work::Marker => Ok(()),
            Work::Stamp(event) => {
                self.stamps.insert(event, self.now);
                Ok(())
            }
        }
    }

    pub fn read(&mut self, address: u64, bytes: &mut [u8]) -> Outcome {
        let outcome = self
            .memory
            .find(address, bytes.len() as u64)
            .and_then(|allocation| allocation.read(address, bytes));
        outcome
            .map_err(|fault| fault.at(format!("copy of {} bytes from {address:#x}", bytes.len())))
    }

    pub fn write(&mut self, address: u64, bytes: &[u8]) -> Outcome {
        let outcome = self
            .memory
            .find(address, bytes.len() as u64)
            .map(|allocation| allocation.write(address, bytes));
        outcome.map_err(|fault| fault.at(format!("copy of {} bytes to {address:#x}", bytes.len())))
    }
}
