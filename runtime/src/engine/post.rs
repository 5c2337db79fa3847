//! Runs a route: pack, send, and after any work that can be done meanwhile, unpack.
//!
//! Invariant: MPI touches the postbox only after the device has finished all earlier work on it.

use std::rc::Rc;

use stencilc_plan::{FieldId, Ranks, Result};

use super::Engine;
use super::launch::RegionTable;
use super::route::Route;
use super::statistics::bytes_of;
use crate::comm::{Channel, Message, Transfer};
use crate::device::{Current, Device, Memory, Queue};
use crate::watch::Activity;

/// The linear memory of all exchanges and collectives.
pub(super) struct Postbox {
    device: Memory,
    /// Its twin on the host, if MPI cannot be given the device's.
    staging: Option<Memory>,
}

impl Postbox {
    pub fn on_device(&self, offset: usize) -> u64 {
        self.device.address + offset as u64
    }

    pub fn for_mpi(&self, offset: usize) -> u64 {
        self.staging.as_ref().unwrap_or(&self.device).address + offset as u64
    }

    /// MPI may have the postbox once the device says that this is staged.
    pub fn hand_over(&self, device: &mut dyn Device, bytes: std::ops::Range<usize>) -> Result<()> {
        let len = if self.staging.is_some() { bytes.len() } else { 0 };
        // SAFETY: the postbox was opened for these bytes.
        unsafe { device.stage_out(self.on_device(bytes.start), self.for_mpi(bytes.start), len) }
    }

    pub fn take_back(&self, device: &mut dyn Device, bytes: std::ops::Range<usize>) -> Result<()> {
        if self.staging.is_none() || bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the postbox was opened for these bytes.
        unsafe {
            device.stage_in(self.for_mpi(bytes.start), self.on_device(bytes.start), bytes.len())
        }
    }
}

/// A route under way.
pub(super) struct Journey<'a> {
    /// Where it was packed.
    pub queue: Queue,
    postbox: Option<Rc<Postbox>>,
    transfer: Option<Transfer<'a>>,
    _current: Current,
}

impl Journey<'_> {
    pub fn nudge(&mut self) {
        if let Some(transfer) = &mut self.transfer {
            transfer.nudge();
        }
    }
}

impl Route {
    pub fn has_messages(&self) -> bool {
        !self.sends.is_empty() || !self.receives.is_empty()
    }
}

impl<'a> Engine<'a> {
    /// An MPI that is given device memory works in the calling thread's context.
    pub fn current_for_mpi(&self) -> Result<Current> {
        if self.direct { self.launcher.device.make_current() } else { Ok(Current::default()) }
    }

    pub(super) fn open_postbox(&mut self, bytes: usize) -> Result<Rc<Postbox>> {
        let postbox = match self.postbox.take().filter(|postbox| postbox.device.bytes >= bytes) {
            Some(postbox) => postbox,
            None => {
                let device = &mut self.launcher.device;
                let staging = if self.direct { None } else { device.allocate_staging(bytes)? };
                Rc::new(Postbox { device: device.allocate(bytes)?, staging })
            }
        };
        Ok(Rc::clone(self.postbox.insert(postbox)))
    }

    /// Collective.
    pub(super) fn travel(&mut self, route: &Route) -> Result<()> {
        let journey = self.depart(route, Queue::Main)?;
        self.arrive(route, journey)
    }

    /// Collective. Afterwards the ghost cells that wait for no message are ready.
    pub(super) fn depart(&mut self, route: &Route, queue: Queue) -> Result<Journey<'a>> {
        self.launcher.enter(|| Activity::Ghosts(route.fields.clone()))?;
        let _current = self.current_for_mpi()?;
        let mut journey = Journey { queue, postbox: None, transfer: None, _current };
        if route.incoming.end > 0 {
            let postbox = self.open_postbox(route.incoming.end)?;
            self.order(Queue::Main, queue)?;
            self.select(queue);
            if let Some(pack) = &route.pack {
                self.move_linear(pack, postbox.on_device(0), &route.fields)?;
            }
            if route.has_messages() {
                postbox.hand_over(&mut *self.launcher.device, route.outgoing.clone())?;
                if self.launcher.device.is_staged()? {
                    journey.transfer = Some(self.post(route, &postbox));
                }
            }
            self.select(Queue::Main);
            journey.postbox = Some(postbox);
        }
        if let Some(copy) = &route.copy {
            let twice = route.fields.iter().flat_map(|&field| [self.fields.current(field); 2]);
            // SAFETY: the table was built for these fields.
            unsafe { self.launcher.regions(copy, 0, twice)? };
        }
        self.apply_rules(&route.early_rules)?;
        self.launcher.leave()?;
        Ok(journey)
    }

    pub(super) fn arrive(&mut self, route: &Route, journey: Journey<'a>) -> Result<()> {
        self.launcher.enter(|| Activity::Ghosts(route.fields.clone()))?;
        self.launcher.credit(|account| {
            account.calls += u64::from(matches!(account.activity, Activity::Ghosts(_)));
            account.ghost_bytes += bytes_of(&route.charges);
        });
        self.receive(route, journey)?;
        self.launcher.leave()
    }

    fn receive(&mut self, route: &Route, journey: Journey<'a>) -> Result<()> {
        self.ledger.book(&route.charges, route.sends.len());
        let Some(postbox) = journey.postbox else { return self.world.keep_pace() };
        if route.has_messages() {
            let transfer = match journey.transfer {
                Some(transfer) => transfer,
                None => {
                    self.launcher.device.await_staged()?;
                    self.post(route, &postbox)
                }
            };
            transfer.finish()?;
            postbox.take_back(&mut *self.launcher.device, route.incoming.clone())?;
        } else {
            self.world.keep_pace()?;
        }
        for unpack in &route.unpack {
            self.move_linear(unpack, postbox.on_device(0), &route.fields)?;
        }
        self.apply_rules(&route.late_rules)
    }

    fn post(&self, route: &Route, postbox: &Rc<Postbox>) -> Transfer<'a> {
        let placed = |message: &Message| Message {
            address: postbox.for_mpi(message.address as usize),
            ..*message
        };
        let (sends, receives) = (route.sends.iter().map(placed), route.receives.iter().map(placed));
        // SAFETY: the messages lie apart in the postbox, which rests until the journey's end.
        unsafe { self.world.post(Channel::Data, !self.direct, sends, receives, postbox.clone()) }
    }

    fn move_linear(&mut self, table: &RegionTable, linear: u64, fields: &[FieldId]) -> Result<()> {
        let fields = fields.iter().map(|&field| self.fields.current(field));
        // SAFETY: the table was built for these fields, and the postbox opened for it.
        unsafe { self.launcher.regions(table, linear, fields) }
    }

    fn apply_rules(&mut self, rules: &[(FieldId, RegionTable)]) -> Result<()> {
        rules.iter().try_for_each(|(field, table)| {
            // SAFETY: the table was built for this field.
            unsafe { self.launcher.regions(table, 0, [self.fields.current(*field)]) }
        })
    }
}
