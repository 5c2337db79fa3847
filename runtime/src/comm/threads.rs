//! Ranks that are threads of one process. A send copies its message into the receiver's mailbox.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, VecDeque};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use rustc_hash::FxHashMap;
use stencilc_plan::{Collective, Operator, Ranks, Result, Type};

use super::{Call, Channel, Message, Starter, Ticket, Transport, World, receives};

type Mailbox = FxHashMap<(usize, Channel), VecDeque<Vec<u8>>>;

const NO_ALARM: u64 = u64::MAX;
const SENT: Ticket = Ticket(0);

struct Shared {
    mailboxes: Vec<Mutex<Mailbox>>,
    alarm: AtomicU64,
    /// Which ranks have left without a verdict.
    lost: Vec<AtomicBool>,
}

pub(super) struct End {
    rank: usize,
    shared: Arc<Shared>,
    /// In the order of their posting, in which they take the mail.
    awaited: RefCell<BTreeMap<Ticket, (Channel, Message)>>,
    issued: Cell<u64>,
    closed: Cell<bool>,
}

pub(super) fn connect(count: usize) -> impl Iterator<Item = End> {
    let shared = Arc::new(Shared {
        mailboxes: (0..count).map(|_| Mutex::default()).collect(),
        alarm: AtomicU64::new(NO_ALARM),
        lost: (0..count).map(|_| AtomicBool::new(false)).collect(),
    });
    (0..count).map(move |rank| End {
        rank,
        shared: Arc::clone(&shared),
        awaited: RefCell::default(),
        issued: Cell::new(SENT.0),
        closed: Cell::new(false),
    })
}

impl End {
    fn mailbox(&self, rank: usize) -> MutexGuard<'_, Mailbox> {
        self.shared.mailboxes[rank].lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Transport for End {
    unsafe fn send(&self, channel: Channel, message: &Message) -> Ticket {
        // SAFETY: the caller vouches for the memory.
        let bytes = unsafe { std::slice::from_raw_parts(message.address as _, message.bytes) };
        let mut mailbox = self.mailbox(message.peer);
        mailbox.entry((self.rank, channel)).or_default().push_back(bytes.to_vec());
        SENT
    }

    unsafe fn receive(&self, channel: Channel, message: &Message) -> Ticket {
        self.issued.set(self.issued.get() + 1);
        let ticket = Ticket(self.issued.get());
        self.awaited.borrow_mut().insert(ticket, (channel, *message));
        ticket
    }

    fn is_done(&self, ticket: Ticket) -> bool {
        let mut awaited = self.awaited.borrow_mut();
        let Some(&(channel, message)) = awaited.get(&ticket) else { return true };
        let lost = self.shared.lost[message.peer].load(Ordering::Acquire);
        let earlier = awaited.range(..ticket).map(|(_, (channel, it))| (it.peer, *channel));
        let place = earlier.filter(|&it| it == (message.peer, channel)).count();
        let mail =
            self.mailbox(self.rank).entry((message.peer, channel)).or_default().remove(place);
        let Some(bytes) = mail else {
            // As a launcher would, end all ranks when one dies.
            assert!(!lost, "rank {} left without a verdict", message.peer);
            return false;
        };
        // SAFETY: the caller of `receive` vouched for the memory until now.
        let target = unsafe { std::slice::from_raw_parts_mut(message.address as _, message.bytes) };
        target.copy_from_slice(&bytes);
        awaited.remove(&ticket);
        true
    }

    unsafe fn collective(&self, world: &World, call: &Call) -> Result<()> {
        let size = call.element.bytes();
        // SAFETY: the caller vouches for both runs, which are on the host.
        let (send, receive) = unsafe {
            (
                std::slice::from_raw_parts(call.send as *const u8, call.send_count * size),
                std::slice::from_raw_parts_mut(call.receive as *mut u8, call.receive_count * size),
            )
        };
        let (parts, rank) = (world.all_gather(send)?, self.rank);
        if !receives(call.kind, rank, call.root) {
            return Ok(());
        }
        let slice_of = |part: &[u8]| {
            let len = part.len() / parts.len();
            part[rank * len..][..len].to_vec()
        };
        receive.copy_from_slice(&match call.kind {
            Collective::Reduce(operator) | Collective::AllReduce(operator) => {
                fold(operator, call.element, &parts)
            }
            Collective::Scan(operator) => fold(operator, call.element, &parts[..=rank]),
            Collective::ExScan(operator) => fold(operator, call.element, &parts[..rank]),
            Collective::Gather | Collective::AllGather => parts.concat(),
            Collective::Scatter => slice_of(&parts[call.root]),
            Collective::Broadcast => parts[call.root].clone(),
            Collective::AllToAll => parts.iter().flat_map(|part| slice_of(part)).collect(),
        });
        Ok(())
    }

    fn starter(&self) -> Starter {
        Starter::Nobody
    }

    fn raise_alarm(&self, completed: u64) {
        self.shared.alarm.fetch_min(completed, Ordering::Relaxed);
    }

    fn earliest_alarm(&self) -> Option<u64> {
        Some(self.shared.alarm.load(Ordering::Relaxed)).filter(|&alarm| alarm != NO_ALARM)
    }

    fn close(&self) {
        self.closed.set(true);
    }
}

impl Drop for End {
    fn drop(&mut self) {
        self.shared.lost[self.rank].store(!self.closed.get(), Ordering::Release);
    }
}

/// Combines the parts element by element, in rank order.
fn fold(operator: Operator, element: Type, parts: &[Vec<u8>]) -> Vec<u8> {
    let mut total = parts[0].clone();
    parts[1..].iter().for_each(|part| operator.fold_into(&mut total, part, element));
    total
}
