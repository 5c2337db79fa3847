//! Carries out an exchange plan: pack, send, and after any work that can be done meanwhile, unpack.
//!
//! Invariant: MPI touches the message buffer only after the device has finished all work on it.

use std::ops::Range;
use std::rc::Rc;

use stencilc_plan::{ALLOCATION_ALIGNMENT, Collective, Elements, FieldId, Ranks, Result};

use super::plan::ExchangePlan;
use super::traffic::{Ledger, bytes_of};
use crate::comm::{Call, Channel, Message, Transfer, receives};
use crate::device::{Current, Device, Memory, Queue};
use crate::launch::{RegionTable, Subdomain};
use crate::watch::Activity;

pub struct Messenger {
    /// Whether messages go to MPI in device memory.
    direct: bool,
    buffer: Option<Rc<MessageBuffer>>,
    pub ledger: Ledger,
}

/// The linear memory of all exchanges and collectives.
pub(super) struct MessageBuffer {
    device: Memory,
    /// Its twin on the host, if MPI cannot be given the device's.
    staging: Option<Memory>,
}

impl MessageBuffer {
    pub(super) fn on_device(&self, offset: usize) -> u64 {
        self.device.address + offset as u64
    }

    pub(super) fn for_mpi(&self, offset: usize) -> u64 {
        self.staging.as_ref().unwrap_or(&self.device).address + offset as u64
    }

    /// MPI may have the buffer once the device says that this is staged.
    pub(super) fn hand_over(&self, device: &mut dyn Device, bytes: Range<usize>) -> Result<()> {
        let len = if self.staging.is_some() { bytes.len() } else { 0 };
        // SAFETY: the buffer was opened for these bytes.
        unsafe { device.stage_out(self.on_device(bytes.start), self.for_mpi(bytes.start), len) }
    }

    pub(super) fn take_back(&self, device: &mut dyn Device, bytes: Range<usize>) -> Result<()> {
        if self.staging.is_none() || bytes.is_empty() {
            return Ok(());
        }
        // SAFETY: the buffer was opened for these bytes.
        unsafe {
            device.stage_in(self.for_mpi(bytes.start), self.on_device(bytes.start), bytes.len())
        }
    }
}

/// An exchange under way.
pub struct Request<'a> {
    /// Where it was packed.
    pub queue: Queue,
    buffer: Option<Rc<MessageBuffer>>,
    transfer: Option<Transfer<'a>>,
    _current: Current,
}

impl Request<'_> {
    pub fn nudge(&mut self) {
        self.transfer.iter_mut().for_each(Transfer::nudge);
    }
}

impl ExchangePlan {
    pub fn has_messages(&self) -> bool {
        !self.sends.is_empty() || !self.receives.is_empty()
    }
}

impl Messenger {
    pub fn new(direct: bool) -> Self {
        Self { direct, buffer: None, ledger: Ledger::default() }
    }

    /// An MPI that is given device memory works in the calling thread's context.
    pub fn current_for_mpi(&self, device: &dyn Device) -> Result<Current> {
        if self.direct { device.make_current() } else { Ok(Current::default()) }
    }

    /// Collective.
    pub fn exchange(&mut self, own: &mut Subdomain, plan: &ExchangePlan) -> Result<()> {
        let request = self.start(own, plan, Queue::Main)?;
        self.complete(own, plan, request)
    }

    /// Collective. Afterwards the ghost cells that wait for no message are ready.
    pub fn start<'a>(
        &mut self,
        own: &mut Subdomain<'a>,
        plan: &ExchangePlan,
        queue: Queue,
    ) -> Result<Request<'a>> {
        own.launcher.enter(|| Activity::Ghosts(plan.fields.clone()))?;
        let _current = self.current_for_mpi(&*own.launcher.device)?;
        let mut request = Request { queue, buffer: None, transfer: None, _current };
        if plan.incoming.end > 0 {
            let buffer = self.buffer(&mut *own.launcher.device, plan.incoming.end)?;
            own.launcher.order(Queue::Main, queue)?;
            own.launcher.select(queue);
            if let Some(pack) = &plan.pack {
                // SAFETY: the table was built for these fields, and the buffer opened for it.
                unsafe { own.regions(pack, buffer.on_device(0), &plan.fields, 1)? };
            }
            if plan.has_messages() {
                buffer.hand_over(&mut *own.launcher.device, plan.outgoing.clone())?;
                request.transfer =
                    own.launcher.device.is_staged()?.then(|| self.post(own, plan, &buffer));
            }
            own.launcher.select(Queue::Main);
            request.buffer = Some(buffer);
        }
        if let Some(copy) = &plan.copy {
            // SAFETY: the table was built for these fields.
            unsafe { own.regions(copy, 0, &plan.fields, 2)? };
        }
        apply_rules(own, &plan.early_rules)?;
        own.launcher.leave().map(|()| request)
    }

    pub fn complete<'a>(
        &mut self,
        own: &mut Subdomain<'a>,
        plan: &ExchangePlan,
        request: Request<'a>,
    ) -> Result<()> {
        own.launcher.enter(|| Activity::Ghosts(plan.fields.clone()))?;
        own.launcher.credit(|account| {
            account.calls += u64::from(matches!(account.activity, Activity::Ghosts(_)));
            account.ghost_bytes += bytes_of(&plan.charges);
        });
        self.ledger.book(&plan.charges, plan.sends.len());
        match request.buffer.as_ref().filter(|_| plan.has_messages()) {
            Some(buffer) => {
                if request.transfer.is_none() {
                    own.launcher.device.await_staged()?;
                }
                request.transfer.unwrap_or_else(|| self.post(own, plan, buffer)).finish()?;
                buffer.take_back(&mut *own.launcher.device, plan.incoming.clone())?;
            }
            None => own.world.keep_pace()?,
        }
        if let Some(buffer) = request.buffer {
            for unpack in &plan.unpack {
                // SAFETY: as for packing.
                unsafe { own.regions(unpack, buffer.on_device(0), &plan.fields, 1)? };
            }
        }
        apply_rules(own, &plan.late_rules)?;
        own.launcher.leave()
    }

    /// Collective. Goes through the message buffer, as MPI neither lets the two ends overlap nor
    /// promises to leave alone a rank that receives nothing.
    pub fn collective(
        &mut self,
        own: &mut Subdomain,
        kind: Collective,
        [send, receive]: [Elements; 2],
        root: usize,
    ) -> Result<()> {
        let (program, device) = (&own.plan.program, &mut *own.launcher.device);
        let element = program.buffers[send.buffer.0].element;
        let [sent, received] = [send, receive].map(|it| it.count * element.bytes());
        let from = own.arrays.stretch(program, send.buffer, send.start, sent)?;
        let to = own.arrays.stretch(program, receive.buffer, receive.start, received)?;
        if sent == 0 {
            return Ok(());
        }
        let output = sent.next_multiple_of(ALLOCATION_ALIGNMENT);
        let buffer = self.buffer(device, output + received)?;
        let call = Call {
            kind,
            element,
            root,
            send: buffer.for_mpi(0),
            send_count: send.count,
            receive: buffer.for_mpi(output),
            receive_count: receive.count,
        };
        call.check(own.world.count())?;
        let _current = self.current_for_mpi(device)?;
        // SAFETY: the stretches lie in their arrays, and the buffer has room for both.
        unsafe {
            device.copy(from.address(), buffer.on_device(0), sent)?;
            buffer.hand_over(device, 0..sent)?;
            device.await_staged()?;
            own.world.collective_at(&call)?;
            if call.is_own_broadcast(own.rank) {
                device.copy(buffer.on_device(0), to.address(), sent)?;
            } else if receives(kind, own.rank, root) {
                buffer.take_back(device, output..output + received)?;
                device.copy(buffer.on_device(output), to.address(), received)?;
            }
        }
        own.arrays.forget(&to);
        Ok(())
    }

    pub(super) fn buffer(
        &mut self,
        device: &mut dyn Device,
        bytes: usize,
    ) -> Result<Rc<MessageBuffer>> {
        let buffer = match self.buffer.take().filter(|buffer| buffer.device.bytes >= bytes) {
            Some(buffer) => buffer,
            None => {
                let staging = if self.direct { None } else { device.allocate_staging(bytes)? };
                Rc::new(MessageBuffer { device: device.allocate(bytes)?, staging })
            }
        };
        Ok(Rc::clone(self.buffer.insert(buffer)))
    }

    fn post<'a>(
        &self,
        own: &Subdomain<'a>,
        plan: &ExchangePlan,
        buffer: &Rc<MessageBuffer>,
    ) -> Transfer<'a> {
        let placed = |it: &Message| Message { address: buffer.for_mpi(it.address as usize), ..*it };
        let (sends, receives) = (plan.sends.iter().map(placed), plan.receives.iter().map(placed));
        // SAFETY: the messages lie apart in the buffer, which rests until the request's end.
        unsafe { own.world.post(Channel::Data, !self.direct, sends, receives, buffer.clone()) }
    }
}

fn apply_rules(own: &mut Subdomain, rules: &[(FieldId, RegionTable)]) -> Result<()> {
    // SAFETY: each table was built for its field.
    rules.iter().try_for_each(|(field, table)| unsafe { own.regions(table, 0, &[*field], 1) })
}
