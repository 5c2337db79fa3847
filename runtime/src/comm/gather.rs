//! Gathers host data by plain messages, which unlike MPI's collectives can be abandoned.

use std::cell::RefCell;
use std::ops::Range;
use std::rc::Rc;

use stencilc_plan::{PARTIAL_WORDS, Result};

use super::{Channel, Message, World};

/// Up to this many bytes travel with their length, so that a reduction takes one round.
const INLINE: usize = 8 * PARTIAL_WORDS;
const HEADER: usize = 8;

impl World {
    /// Every rank's bytes on the `receivers`, and nothing on the others.
    pub(super) fn gather_on(&self, receivers: Range<usize>, bytes: &[u8]) -> Result<Vec<Vec<u8>>> {
        let mut record = [0; HEADER + INLINE];
        record[..HEADER].copy_from_slice(&bytes.len().to_le_bytes());
        if bytes.len() <= INLINE {
            record[HEADER..][..bytes.len()].copy_from_slice(bytes);
        }
        let records = self.share(Channel::Data, &record)?;

        let (mut parts, mut receives) = (Vec::new(), Vec::new());
        if receivers.contains(&self.rank) {
            for (peer, record) in records.chunks(HEADER + INLINE).enumerate() {
                let len: usize = bytemuck::pod_read_unaligned(&record[..HEADER]);
                if peer == self.rank {
                    parts.push(bytes.to_vec());
                } else if len <= INLINE {
                    parts.push(record[HEADER..][..len].to_vec());
                } else {
                    let mut part = vec![0_u8; len];
                    receives.push(Message { peer, address: part.as_mut_ptr() as u64, bytes: len });
                    parts.push(part);
                }
            }
        }
        let peers: Vec<_> =
            receivers.filter(|&peer| peer != self.rank && bytes.len() > INLINE).collect();
        let outgoing = if peers.is_empty() { Vec::new() } else { bytes.to_vec() };
        let (address, bytes) = (outgoing.as_ptr() as u64, outgoing.len());
        let sends = peers.into_iter().map(|peer| Message { peer, address, bytes });
        let owner = Rc::new((RefCell::new(parts), outgoing));
        // SAFETY: the messages are the vectors in `owner`, which rest until the transfer is over.
        unsafe { self.transfer(sends, receives, owner.clone()) }.finish()?;
        Ok(owner.0.take())
    }

    /// All ranks' records, which are of one size, in rank order. Each round doubles the run of
    /// following ranks whose records this one knows (Bruck's algorithm).
    pub(super) fn share(&self, channel: Channel, record: &[u8]) -> Result<Vec<u8>> {
        let (rank, count, size) = (self.rank, self.count, record.len());
        let mut records = vec![0_u8; count * size];
        records[..size].copy_from_slice(record);
        let address = records.as_mut_ptr() as u64;
        let owner = Rc::new(RefCell::new(records));
        let mut known = 1;
        while known < count {
            let bytes = known.min(count - known) * size;
            let send = Message { peer: (rank + count - known) % count, address, bytes };
            let address = address + (known * size) as u64;
            let receive = Message { peer: (rank + known) % count, address, bytes };
            // SAFETY: the two messages lie apart in `owner`, which rests until the wait is over.
            unsafe { self.post(channel, false, [send], [receive], owner.clone()) }.wait()?;
            known *= 2;
        }
        let mut records = owner.take();
        records.rotate_right(rank * size);
        Ok(records)
    }
}
