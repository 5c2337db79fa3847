//! Messages between single ranks, of a length that both know.

use std::cell::RefCell;
use std::mem::take;
use std::rc::Rc;

use stencilc_plan::Result;

use super::{Channel, Message, World};

impl World {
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
