//! Ranks that are MPI processes.
//!
//! MPI's own errors keep their default handler, which ends all ranks with MPI's message.

pub(super) mod cuda;
mod operations;

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::mem::MaybeUninit;
use std::ptr::null_mut;

use mpi::ffi::{self, MPI_Comm, MPI_Datatype, MPI_Request, MPI_Status};
use mpi::traits::Communicator;
use operations::operation;
use rustc_hash::FxHashMap;
use stencilc_plan::{Collective, Diagnostic, Result, Type};

use super::{Call, Channel, Message, Starter, Ticket, Transport, World};

/// MPI counts in `int`s, so longer runs go in several calls.
const MAX_COUNT: usize = 1 << 30;
const MOST_PERSISTENT: usize = 4096;
/// The channels' tags come before it.
const ALARM_TAG: c_int = Channel::Verdict as c_int + 1;

struct Mpi {
    ranks: MPI_Comm,
    /// Whether a host program started MPI, so that `ranks` is a duplicate of its communicator.
    is_guest: bool,
    pending: RefCell<FxHashMap<Ticket, Pending>>,
    /// Receives only: a plain send of a small message is the faster one.
    persistent: RefCell<FxHashMap<(Channel, Message), MPI_Request>>,
    issued: Cell<u64>,
    alarm: Cell<Option<u64>>,
}

struct Pending {
    requests: Vec<MPI_Request>,
    receives: bool,
}

// SAFETY: MPI is started for calls from any one thread at a time, and `Mpi` is not `Sync`.
unsafe impl Send for Mpi {}

pub(super) fn start() -> Result<World> {
    let mut provided = 0;
    // SAFETY: MPI allows null arguments, and the result goes to a live integer.
    unsafe {
        ffi::MPI_Init_thread(null_mut(), null_mut(), ffi::RSMPI_THREAD_SERIALIZED, &mut provided);
    }
    // SAFETY: the constant is set before `main`.
    if provided < unsafe { ffi::RSMPI_THREAD_SERIALIZED } {
        end();
        let message = format!("{} does not allow threads in its processes", library_name());
        return Err(Diagnostic::error(message).help("use an MPI that has MPI_THREAD_SERIALIZED"));
    }
    // SAFETY: this communicator lasts as long as MPI.
    Ok(unsafe { world_of(ffi::RSMPI_COMM_WORLD, false) })
}

impl World {
    /// Collective. The ranks of a host program, whose own messages a duplicate keeps apart.
    pub fn within(communicator: &impl Communicator) -> Result<Self> {
        let (mut is_inter, mut ranks) = (0, communicator.as_raw());
        // SAFETY: MPI runs, the communicator is live, and the results go to live places.
        unsafe {
            if !is_running() {
                return Err(Diagnostic::error("MPI is not running"));
            }
            ffi::MPI_Comm_test_inter(ranks, &mut is_inter);
            if is_inter != 0 {
                return Err(Diagnostic::error("a program cannot run on an intercommunicator"));
            }
            ffi::MPI_Comm_dup(communicator.as_raw(), &mut ranks);
            // No call here looks at an error code, so the host's handler must not let one pass.
            ffi::MPI_Comm_set_errhandler(ranks, ffi::RSMPI_ERRORS_ARE_FATAL);
            Ok(world_of(ranks, true))
        }
    }
}

/// # Safety
/// The communicator is live until the world is closed.
unsafe fn world_of(ranks: MPI_Comm, is_guest: bool) -> World {
    let (mut rank, mut count) = (0, 0);
    // SAFETY: the results go to live integers.
    unsafe {
        ffi::MPI_Comm_rank(ranks, &mut rank);
        ffi::MPI_Comm_size(ranks, &mut count);
    }
    let (pending, persistent, issued, alarm) = Default::default();
    let transport = Mpi { ranks, is_guest, pending, persistent, issued, alarm };
    World::new(rank as usize, count as usize, Box::new(transport))
}

pub(super) fn is_running() -> bool {
    mpi::is_initialized() && !mpi::is_finalized()
}

pub(super) fn end() {
    // SAFETY: MPI has been started, and nothing calls it after this.
    unsafe { ffi::MPI_Finalize() };
}

/// Such as "Open MPI v4.1.4".
pub(super) fn library_name() -> String {
    let version = mpi::environment::library_version().unwrap_or_default();
    let name = version.split([',', '\n', '\0']).next().unwrap_or_default();
    name.split_whitespace().collect::<Vec<_>>().join(" ")
}

/// Ends all ranks at once.
pub(super) fn abort(status: u8) {
    // SAFETY: MPI runs, and the process does not outlive the call.
    unsafe { ffi::MPI_Abort(ffi::RSMPI_COMM_WORLD, status.into()) };
}

impl Mpi {
    /// # Safety
    /// The message's memory outlives the ticket.
    unsafe fn post(&self, tag: c_int, message: &Message, receives: bool) -> Ticket {
        let post = |start: usize| {
            let count = (message.bytes - start).min(MAX_COUNT) as c_int;
            let (at, peer) = ((message.address as usize + start) as _, message.peer as c_int);
            // SAFETY: the caller vouches for the memory.
            unsafe {
                let (byte, all) = (ffi::RSMPI_UINT8_T, self.ranks);
                let mut request = ffi::RSMPI_REQUEST_NULL;
                if receives {
                    ffi::MPI_Irecv(at, count, byte, peer, tag, all, &mut request);
                } else {
                    ffi::MPI_Isend(at, count, byte, peer, tag, all, &mut request);
                }
                request
            }
        };
        self.issue((0..message.bytes).step_by(MAX_COUNT).map(post).collect(), receives)
    }

    fn issue(&self, requests: Vec<MPI_Request>, receives: bool) -> Ticket {
        let ticket = Ticket(self.issued.replace(self.issued.get() + 1));
        self.pending.borrow_mut().insert(ticket, Pending { requests, receives });
        ticket
    }
}

impl Transport for Mpi {
    unsafe fn send(&self, channel: Channel, message: &Message) -> Ticket {
        // SAFETY: passed on to the caller.
        unsafe { self.post(channel as c_int, message, false) }
    }

    unsafe fn receive(&self, channel: Channel, message: &Message) -> Ticket {
        // SAFETY: passed on to the caller.
        unsafe { self.post(channel as c_int, message, true) }
    }

    unsafe fn receive_recurring(&self, channel: Channel, message: &Message) -> Ticket {
        let (mut persistent, key) = (self.persistent.borrow_mut(), (channel, *message));
        let has_room = persistent.len() < MOST_PERSISTENT || persistent.contains_key(&key);
        // SAFETY: the caller vouches for the memory, which an inactive request does not touch. The
        // request is inactive, as a transfer ends before the next one with the same peer begins.
        unsafe {
            if !has_room || !(1..=MAX_COUNT).contains(&message.bytes) {
                return self.receive(channel, message);
            }
            let request = persistent.entry(key).or_insert_with(|| {
                let (at, count, peer) =
                    (message.address as _, message.bytes as _, message.peer as _);
                let (byte, mut request) = (ffi::RSMPI_UINT8_T, ffi::RSMPI_REQUEST_NULL);
                ffi::MPI_Recv_init(
                    at,
                    count,
                    byte,
                    peer,
                    channel as c_int,
                    self.ranks,
                    &mut request,
                );
                request
            });
            ffi::MPI_Start(request);
            self.issue(vec![*request], true)
        }
    }

    fn is_done(&self, ticket: Ticket) -> bool {
        let mut pending = self.pending.borrow_mut();
        let done = pending.get_mut(&ticket).is_none_or(Pending::is_done);
        if done {
            pending.remove(&ticket);
        }
        done
    }

    unsafe fn collective(&self, world: &World, call: &Call) -> Result<()> {
        // Past this barrier, which can be abandoned, all ranks are sure to make the blocking call.
        world.share(Channel::Data, &[0])?;
        let each = match call.kind {
            Collective::Gather | Collective::AllGather => Some(call.send_count),
            Collective::Scatter | Collective::AllToAll => Some(call.send_count / world.count),
            _ => None,
        };
        if let Some(each) = each {
            let count = c_int::try_from(each).map_err(|_| {
                Diagnostic::error(format!("MPI cannot move {each} elements per rank in one call"))
                    .help("use several collectives, of fewer than 2**31 elements per rank each")
            })?;
            // SAFETY: passed on to the caller.
            unsafe { blocking(call, self.ranks, world.rank, 0, count) };
        } else {
            for start in (0..call.send_count).step_by(MAX_COUNT) {
                let count = (call.send_count - start).min(MAX_COUNT) as c_int;
                // SAFETY: these collectives work element by element, so on any part of the runs.
                unsafe { blocking(call, self.ranks, world.rank, start, count) };
            }
        }
        world.complete();
        Ok(())
    }

    fn starter(&self) -> Starter {
        if self.is_guest { Starter::Host } else { Starter::Command }
    }

    fn raise_alarm(&self, completed: u64) {
        if self.earliest_alarm().is_some_and(|earlier| earlier <= completed) {
            return;
        }
        self.alarm.set(Some(completed));
        let (mut rank, mut count) = (0, 0);
        let address = Box::into_raw(Box::new(completed)) as u64;
        // SAFETY: the results go to live integers, and the word that is sent is never freed.
        unsafe {
            ffi::MPI_Comm_rank(self.ranks, &mut rank);
            ffi::MPI_Comm_size(self.ranks, &mut count);
            for peer in (0..count).filter(|&peer| peer != rank) {
                self.post(ALARM_TAG, &Message { peer: peer as usize, address, bytes: 8 }, false);
            }
        }
    }

    fn earliest_alarm(&self) -> Option<u64> {
        while let Some(bytes) = take_unexpected(self.ranks, ALARM_TAG) {
            let alarm: u64 = bytemuck::pod_read_unaligned(&bytes);
            self.alarm.set(Some(self.alarm.get().map_or(alarm, |known| known.min(alarm))));
        }
        self.alarm.get()
    }

    /// MPI may hang or complain if it ends with messages under way, as a failure leaves them. So
    /// withdraw the receives, and swallow what arrives until all ranks' sends are done.
    fn close(&self) {
        let mut pending: Vec<_> = self.pending.take().into_values().collect();
        for request in pending.iter_mut().filter(|p| p.receives).flat_map(|p| &mut p.requests) {
            // SAFETY: the request is live.
            unsafe { ffi::MPI_Cancel(request) };
        }
        let swallow_until = |done: &mut dyn FnMut() -> bool| {
            // SAFETY: the constant is set before `main`.
            while take_unexpected(self.ranks, unsafe { ffi::RSMPI_ANY_TAG }).is_some() || !done() {
                std::thread::yield_now();
            }
        };
        // Until all ranks are here, some may still be passing on the verdict.
        let mut arrival = barrier(self.ranks);
        while !is_complete(&mut arrival) {
            std::thread::yield_now();
        }
        swallow_until(&mut || pending.iter_mut().all(Pending::is_done));
        let mut departure = barrier(self.ranks);
        swallow_until(&mut || is_complete(&mut departure));
        for mut request in self.persistent.take().into_values() {
            // SAFETY: the request is live, and inactive by now.
            unsafe { ffi::MPI_Request_free(&mut request) };
        }
        if self.is_guest {
            // SAFETY: the duplicate is live, and nothing uses it after this.
            unsafe { ffi::MPI_Comm_free(&mut { self.ranks }) };
        } else {
            end();
        }
    }
}

impl Pending {
    fn is_done(&mut self) -> bool {
        self.requests.retain_mut(|request| !is_complete(request));
        self.requests.is_empty()
    }
}

fn is_complete(request: &mut MPI_Request) -> bool {
    let mut done = 0;
    // SAFETY: the request is live, or null since it completed.
    unsafe { ffi::MPI_Test(request, &mut done, ffi::RSMPI_STATUS_IGNORE) };
    done != 0
}

fn barrier(ranks: MPI_Comm) -> MPI_Request {
    // SAFETY: the result goes to a live request.
    unsafe {
        let mut request = ffi::RSMPI_REQUEST_NULL;
        ffi::MPI_Ibarrier(ranks, &mut request);
        request
    }
}

/// A message from any rank that no receive was waiting for.
fn take_unexpected(all: MPI_Comm, tag: c_int) -> Option<Vec<u8>> {
    let (mut found, mut count, mut status) = (0, 0, MaybeUninit::<MPI_Status>::zeroed());
    // SAFETY: a probe that finds a message fills in the status, and the vector has its size.
    unsafe {
        let byte = ffi::RSMPI_UINT8_T;
        ffi::MPI_Iprobe(ffi::RSMPI_ANY_SOURCE, tag, all, &mut found, status.as_mut_ptr());
        if found == 0 {
            return None;
        }
        let status = status.assume_init();
        ffi::MPI_Get_count(&status, byte, &mut count);
        let mut bytes = vec![0_u8; count as usize];
        let (at, ignore) = (bytes.as_mut_ptr().cast(), ffi::RSMPI_STATUS_IGNORE);
        ffi::MPI_Recv(at, count, byte, status.MPI_SOURCE, status.MPI_TAG, all, ignore);
        Some(bytes)
    }
}

/// # Safety
/// The call's runs are valid for MPI's `count`, from the element `start` on.
unsafe fn blocking(call: &Call, all: MPI_Comm, rank: usize, start: usize, count: c_int) {
    let of = |operator| operation(operator, call.element);
    let at = |address: u64| (address as usize + start * call.element.bytes()) as *mut c_void;
    let (from, to, root, ty) = (at(call.send), at(call.receive), call.root as _, datatype(call));
    // SAFETY: passed on to the caller.
    unsafe {
        match call.kind {
            Collective::Reduce(op) => ffi::MPI_Reduce(from, to, count, ty, of(op), root, all),
            Collective::AllReduce(op) => ffi::MPI_Allreduce(from, to, count, ty, of(op), all),
            Collective::Scan(op) => ffi::MPI_Scan(from, to, count, ty, of(op), all),
            Collective::ExScan(op) => ffi::MPI_Exscan(from, to, count, ty, of(op), all),
            Collective::Gather => ffi::MPI_Gather(from, count, ty, to, count, ty, root, all),
            Collective::AllGather => ffi::MPI_Allgather(from, count, ty, to, count, ty, all),
            Collective::Scatter => ffi::MPI_Scatter(from, count, ty, to, count, ty, root, all),
            Collective::AllToAll => ffi::MPI_Alltoall(from, count, ty, to, count, ty, all),
            Collective::Broadcast if call.is_own_broadcast(rank) => {
                ffi::MPI_Bcast(from, count, ty, root, all)
            }
            Collective::Broadcast => ffi::MPI_Bcast(to, count, ty, root, all),
        };
    }
}

fn datatype(call: &Call) -> MPI_Datatype {
    // SAFETY: the constants are set before `main`.
    unsafe {
        match call.element {
            Type::Bool | Type::U8 => ffi::RSMPI_UINT8_T,
            // These are only ever broadcast.
            Type::F16 | Type::BF16 => ffi::RSMPI_UINT16_T,
            Type::I32 => ffi::RSMPI_INT32_T,
            Type::I64 => ffi::RSMPI_INT64_T,
            Type::F32 => ffi::RSMPI_FLOAT,
            Type::F64 => ffi::RSMPI_DOUBLE,
        }
    }
}
