//! Moves listed elements from an array on each rank to another on any. Short stretches share one
//! message for each peer. A long one is a message of its own, which the CPU need not pack.

use std::collections::BTreeMap;
use std::ops::Range;
use std::rc::Rc;

use stencilc_plan::{ALLOCATION_ALIGNMENT, FieldId, KernelId, Ranks, Result, Type};

use super::Messenger;
use super::traffic::{Charge, bytes_of};
use super::transfer::MessageBuffer;
use crate::comm::Message;
use crate::launch::{Moves, Run, Subdomain};
use crate::watch::Activity;

/// In bytes: a stretch that takes longer to pack than another message takes to start.
const LONG_STRETCH: usize = 64 << 10;

/// By peer, the first element and the length of each stretch of an array, in the message's order.
pub type Stretches = BTreeMap<usize, Vec<[i64; 2]>>;

/// The stretches that a rank sends, or those that it receives.
pub struct Consignment {
    pub stretches: Stretches,
    /// Whether the array is the field's own allocation, which can outlive an abandoned message.
    pub lies_in_field: bool,
}

pub struct Delivery {
    /// Whose traffic it is.
    field: FieldId,
    pack: Moves,
    own: Moves,
    unpack: Moves,
    outgoing: Messages,
    incoming: Messages,
    charges: Vec<Charge>,
}

struct Messages {
    /// Their addresses count from the start of what holds them.
    list: Vec<(Holder, Message)>,
    /// In the message buffer.
    bytes: Range<usize>,
}

#[derive(Clone, Copy)]
enum Holder {
    Buffer,
    Array,
}

impl Messages {
    /// Also gives the runs from the array into the buffer.
    fn lay_out(cells: Consignment, on_host: bool, size: usize, start: usize) -> (Self, Vec<Run>) {
        let (mut list, mut runs, mut end) = (Vec::new(), Vec::new(), start);
        for (peer, stretches) in cells.stretches {
            let (long, short): (Vec<_>, _) =
                stretches.into_iter().partition(|&[_, len]| len as usize * size >= LONG_STRETCH);
            let mut pack = |stretches: &[[i64; 2]]| {
                let first = end;
                for &[from, len] in stretches {
                    runs.push(Run { from, to: (end / size) as i64, len });
                    end += len as usize * size;
                }
                (Holder::Buffer, Message { peer, address: first as u64, bytes: end - first })
            };
            list.extend((!short.is_empty()).then(|| pack(&short)));
            list.extend(long.into_iter().map(|stretch| {
                let [address, bytes] = stretch.map(|it| it as usize * size);
                match on_host && cells.lies_in_field {
                    true => (Holder::Array, Message { peer, address: address as u64, bytes }),
                    false => pack(&[stretch]),
                }
            }));
        }
        (Self { list, bytes: start..end }, runs)
    }

    fn placed(&self, buffer: &MessageBuffer, array: u64) -> impl Iterator<Item = Message> {
        self.list.iter().map(move |&(holder, message)| {
            let address = match holder {
                Holder::Buffer => buffer.for_mpi(message.address as usize),
                Holder::Array => array + message.address,
            };
            Message { address, ..message }
        })
    }
}

impl Messenger {
    /// The two ends of a message, this rank's to itself too, must list stretches of the same lengths.
    pub fn plan_delivery(
        &mut self,
        own: &mut Subdomain,
        (field, element, mover): (FieldId, Type, KernelId),
        mut sent: Consignment,
        mut received: Consignment,
    ) -> Result<Delivery> {
        let kept =
            [&mut sent, &mut received].map(|it| it.stretches.remove(&own.rank).unwrap_or_default());
        let kept =
            kept[0].iter().zip(&kept[1]).map(|(&[from, len], &[to, _])| Run { from, to, len });
        let (launcher, size) = (&mut own.launcher, element.bytes());
        let on_host = launcher.device.gpu_capability().is_none();
        let (outgoing, packs) = Messages::lay_out(sent, on_host, size, 0);
        let start = outgoing.bytes.end.next_multiple_of(ALLOCATION_ALIGNMENT);
        let (incoming, unpacks) = Messages::lay_out(received, on_host, size, start);
        let bytes: u64 = outgoing.list.iter().map(|it| it.1.bytes as u64).sum();
        Ok(Delivery {
            field,
            pack: Moves::new(launcher, mover, packs)?,
            own: Moves::new(launcher, mover, kept)?,
            unpack: Moves::new(
                launcher,
                mover,
                unpacks.into_iter().map(|it| Run { from: it.to, to: it.from, ..it }),
            )?,
            outgoing,
            incoming,
            charges: Vec::from_iter(
                (bytes > 0).then(|| self.ledger.charge(field, [0; _], bytes, true)),
            ),
        })
    }

    /// Collective, though only peers wait for each other.
    ///
    /// # Safety
    /// The delivery's stretches lie within the arrays at these addresses.
    pub unsafe fn deliver(
        &mut self,
        own: &mut Subdomain,
        delivery: &Delivery,
        from: u64,
        to: u64,
    ) -> Result<()> {
        let (Delivery { outgoing, incoming, .. }, launcher) = (delivery, &mut own.launcher);
        if outgoing.list.is_empty() && incoming.list.is_empty() {
            // SAFETY: passed on to the caller.
            unsafe { delivery.own.run(launcher, from, to)? };
            return own.world.keep_pace();
        }
        launcher.enter(|| Activity::Ghosts(vec![delivery.field]))?;
        launcher.credit(|account| {
            account.calls += u64::from(matches!(account.activity, Activity::Ghosts(_)));
            account.ghost_bytes += bytes_of(&delivery.charges);
        });
        self.ledger.book(&delivery.charges, outgoing.list.len());
        let _current = self.current_for_mpi(&*launcher.device)?;
        // Places that change need a little more now and then.
        let buffer = self.buffer(&mut *launcher.device, incoming.bytes.end.next_power_of_two())?;
        let owner = Rc::new((Rc::clone(&buffer), own.fields.memory(delivery.field).clone()));
        // SAFETY: the caller vouches for the arrays. The messages lie apart in the buffer or the field,
        // which rest until the transfer is over.
        unsafe {
            delivery.pack.run(launcher, from, buffer.on_device(0))?;
            buffer.hand_over(&mut *launcher.device, outgoing.bytes.clone())?;
            launcher.device.await_staged()?;
            let transfer = own.world.transfer(
                outgoing.placed(&buffer, from),
                incoming.placed(&buffer, to),
                owner,
            );
            delivery.own.run(launcher, from, to)?;
            transfer.finish()?;
            buffer.take_back(&mut *launcher.device, incoming.bytes.clone())?;
            delivery.unpack.run(launcher, buffer.on_device(0), to)?;
        }
        launcher.leave()
    }
}
