//! Messages between single ranks, in host memory.

use std::cell::RefCell;
use std::collections::BTreeMap;
use std::mem::take;
use std::rc::Rc;

use stencilc_plan::{Collective, Ranks, Result, Type};

use super::{Channel, Message, World};

/// Lists of numbers, by the rank that they are for or from. None is empty.
pub(crate) type Parcels = BTreeMap<usize, Vec<i64>>;

impl World {
    /// Collective. Hands each parcel to its rank, which need not expect it, and gives those for this one.
    pub(crate) fn deal(&self, mut parcels: Parcels) -> Result<Parcels> {
        if self.count == 1 {
            return Ok(parcels);
        }
        let (own, mut counts) =
            (parcels.remove_entry(&self.rank), [(); 2].map(|()| vec![0_i64; self.count]));
        parcels.iter().for_each(|(&peer, parcel)| counts[0][peer] = parcel.len() as i64);
        let [sent, expected] = &mut counts;
        self.collective(
            Collective::AllToAll,
            Type::I64,
            bytemuck::cast_slice(sent),
            bytemuck::cast_slice_mut(expected),
            0,
        )?;
        let expected = expected.iter().enumerate().filter(|it| *it.1 > 0);
        let mut arrived: Parcels =
            expected.map(|(peer, &count)| (peer, vec![0; count as usize])).collect();
        let [sends, receives] = [&mut parcels, &mut arrived].map(|parcels| {
            Vec::from_iter(parcels.iter_mut().map(|(&peer, it)| Message {
                peer,
                address: it.as_mut_ptr() as u64,
                bytes: size_of_val(&**it),
            }))
        });
        let owner = Rc::new((RefCell::new(arrived), parcels));
        // SAFETY: the messages are the vectors in `owner`, which rest until the transfer is over.
        unsafe { self.transfer(sends, receives, owner.clone()) }.finish()?;
        Ok(owner.0.take().into_iter().chain(own).collect())
    }

    /// See [`stencilc_plan::Ranks::send_and_receive`].
    pub(super) fn trade(
        &self,
        (to, sent): (usize, &mut Vec<u8>),
        (from, received): (usize, &mut Vec<u8>),
    ) -> Result<()> {
        let message = |peer, bytes: &mut Vec<u8>| {
            let address = bytes.as_mut_ptr() as u64;
            (!bytes.is_empty()).then_some(Message { peer, address, bytes: bytes.len() })
        };
        let (send, receive) = (message(to, sent), message(from, received));
        let owner = Rc::new(RefCell::new((take(sent), take(received))));
        // SAFETY: the messages are the vectors in `owner`, which rest until the wait is over.
        unsafe { self.post(Channel::Data, false, send, receive, owner.clone()) }.wait()?;
        (*sent, *received) = owner.take();
        Ok(())
    }
}
