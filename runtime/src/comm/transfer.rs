//! Sends and receives under way, and the one loop in which a rank waits for others.
//!
//! Invariant: memory that an abandoned message may still touch is never freed.

use std::any::Any;
use std::rc::Rc;
use std::time::{Duration, Instant};

use stencilc_plan::Result;

use super::{Channel, Ticket, World};

/// Polls before a waiting rank begins to yield its core, which another rank may need.
const SPINS: u32 = 50;
/// The least time between two nudges.
const NUDGE_INTERVAL: Duration = Duration::from_micros(200);

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Message {
    pub peer: usize,
    pub address: u64,
    pub bytes: usize,
}

pub(crate) struct Transfer<'a> {
    world: &'a World,
    channel: Channel,
    pending: Vec<Ticket>,
    nudged: Instant,
    /// Keeps the messages' memory alive.
    owner: Rc<dyn Any>,
}

impl World {
    /// Begins a joint operation, which [`Transfer::finish`] completes. Two ranks must list the
    /// messages between them in the same order.
    ///
    /// # Safety
    /// The messages lie in memory that lives as long as `owner`, and that nothing else uses until
    /// the transfer has finished.
    pub(crate) unsafe fn transfer(
        &self,
        sends: impl IntoIterator<Item = Message>,
        receives: impl IntoIterator<Item = Message>,
        owner: Rc<dyn Any>,
    ) -> Transfer<'_> {
        // SAFETY: passed on to the caller.
        unsafe { self.post(Channel::Data, false, sends, receives, owner) }
    }

    /// `recurs` is for messages in host memory that come again in every step.
    ///
    /// # Safety
    /// As for [`World::transfer`].
    pub(crate) unsafe fn post(
        &self,
        channel: Channel,
        recurs: bool,
        sends: impl IntoIterator<Item = Message>,
        receives: impl IntoIterator<Item = Message>,
        owner: Rc<dyn Any>,
    ) -> Transfer<'_> {
        let mut pending = Vec::new();
        // SAFETY: the transfer keeps `owner` until all tickets are done, or else for ever.
        unsafe {
            pending.extend(receives.into_iter().map(|message| match recurs {
                true => self.transport.receive_recurring(channel, &message),
                false => self.transport.receive(channel, &message),
            }));
            pending.extend(sends.into_iter().map(|m| self.transport.send(channel, &m)));
        }
        Transfer { world: self, channel, pending, nudged: Instant::now(), owner }
    }
}

impl Transfer<'_> {
    /// Lets large messages move on during other work. Cheap enough to call often.
    pub fn nudge(&mut self) {
        if !self.pending.is_empty() && self.nudged.elapsed() > NUDGE_INTERVAL {
            self.poll();
            self.nudged = Instant::now();
        }
    }

    pub fn finish(self) -> Result<()> {
        let world = self.world;
        self.wait()?;
        world.complete();
        Ok(())
    }

    pub(super) fn wait(mut self) -> Result<()> {
        let mut spins = 0;
        while !self.poll() {
            if spins < SPINS {
                spins += 1;
                std::hint::spin_loop();
                continue;
            }
            if self.channel == Channel::Data {
                self.world.listen()?;
            }
            std::thread::yield_now();
        }
        Ok(())
    }

    fn poll(&mut self) -> bool {
        while self.pending.last().is_some_and(|&ticket| self.world.transport.is_done(ticket)) {
            self.pending.pop();
        }
        self.pending.is_empty()
    }
}

impl Drop for Transfer<'_> {
    fn drop(&mut self) {
        if !self.pending.is_empty() {
            std::mem::forget(Rc::clone(&self.owner));
        }
    }
}
