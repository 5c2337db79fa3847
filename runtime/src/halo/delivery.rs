//! Moves listed elements from an array on each rank to another on any, with one message for each peer.

use std::collections::BTreeMap;
use std::ops::Range;

use stencilc_plan::{ALLOCATION_ALIGNMENT, FieldId, KernelId, Ranks, Result, Type};

use super::Messenger;
use super::traffic::{Charge, bytes_of};
use crate::comm::Message;
use crate::launch::{Moves, Run, Subdomain};
use crate::watch::Activity;

/// By peer, the first element and the length of each stretch of an array, in the message's order.
pub type Stretches = BTreeMap<usize, Vec<[i64; 2]>>;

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

/// Their addresses count from the start of the message buffer.
struct Messages {
    list: Vec<Message>,
    bytes: Range<usize>,
}

impl Messages {
    /// Also gives the runs from the array into the buffer.
    fn lay_out(stretches: Stretches, size: usize, start: usize) -> (Self, Vec<Run>) {
        let (mut list, mut runs, mut end) = (Vec::new(), Vec::new(), start);
        for (peer, stretches) in stretches {
            let first = end;
            for [from, len] in stretches {
                runs.push(Run { from, to: (end / size) as i64, len });
                end += len as usize * size;
            }
            list.push(Message { peer, address: first as u64, bytes: end - first });
        }
        (Self { list, bytes: start..end }, runs)
    }
}

impl Messenger {
    /// The two ends of a message, this rank's to itself too, must list stretches of the same lengths.
    pub fn plan_delivery(
        &mut self,
        own: &mut Subdomain,
        (field, element, mover): (FieldId, Type, KernelId),
        mut sent: Stretches,
        mut received: Stretches,
    ) -> Result<Delivery> {
        let kept = [&mut sent, &mut received].map(|it| it.remove(&own.rank).unwrap_or_default());
        let kept =
            kept[0].iter().zip(&kept[1]).map(|(&[from, len], &[to, _])| Run { from, to, len });
        let (outgoing, packs) = Messages::lay_out(sent, element.bytes(), 0);
        let (incoming, unpacks) = Messages::lay_out(
            received,
            element.bytes(),
            outgoing.bytes.end.next_multiple_of(ALLOCATION_ALIGNMENT),
        );
        let (launcher, bytes) = (&mut own.launcher, outgoing.bytes.len() as u64);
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
        let placed = |it: &Message| Message { address: buffer.for_mpi(it.address as usize), ..*it };
        // SAFETY: the caller vouches for the arrays. The messages lie apart in the buffer, which rests
        // until the transfer is over.
        unsafe {
            delivery.pack.run(launcher, from, buffer.on_device(0))?;
            buffer.hand_over(&mut *launcher.device, outgoing.bytes.clone())?;
            launcher.device.await_staged()?;
            let transfer = own.world.transfer(
                outgoing.list.iter().map(placed),
                incoming.list.iter().map(placed),
                buffer.clone(),
            );
            delivery.own.run(launcher, from, to)?;
            transfer.finish()?;
            buffer.take_back(&mut *launcher.device, incoming.bytes.clone())?;
            delivery.unpack.run(launcher, buffer.on_device(0), to)?;
        }
        launcher.leave()
    }
}
