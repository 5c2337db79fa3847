//! Ranks that are MPI processes.
//!
//! MPI's own errors keep their default handler, which ends all ranks with MPI's message.

pub(super) mod abi;
pub(super) mod cuda;
mod operations;

use std::cell::{Cell, RefCell};
use std::ffi::{c_int, c_void};
use std::path::Path;
use std::ptr::null_mut;

use rustc_hash::FxHashMap;
use stencilc_plan::{Collective, Diagnostic, Result, Type};

use self::abi::{Handle, Library, Status};
use self::operations::operation;
use super::{Call, Channel, Message, Starter, Ticket, Transport, World};

/// MPI counts in `int`s, so longer runs go in several calls.
const MAX_COUNT: usize = 1 << 30;
const MOST_PERSISTENT: usize = 4096;
/// The channels' tags come before it.
const ALARM_TAG: c_int = Channel::Verdict as c_int + 1;

struct Mpi {
    ranks: Handle,
    /// Whether a host program started MPI, so that `ranks` is a duplicate of its communicator.
    is_guest: bool,
    pending: RefCell<FxHashMap<Ticket, Pending>>,
    /// Receives only: a plain send of a small message is the faster one.
    persistent: RefCell<FxHashMap<(Channel, Message), Handle>>,
    issued: Cell<u64>,
    alarm: Cell<Option<u64>>,
}

struct Pending {
    requests: Vec<Handle>,
    receives: bool,
}

// SAFETY: MPI is started for calls from any one thread at a time, and `Mpi` is not `Sync`.
unsafe impl Send for Mpi {}

/// For all that comes after [`start`] or [`World::within`], which have found one.
fn mpi() -> &'static Library {
    abi::library().expect("MPI has been started")
}

pub(super) fn start() -> Result<World> {
    let Library { functions, constants, .. } =
        abi::library().ok_or_else(|| Diagnostic::error("there is no MPI"))?;
    let mut provided = 0;
    // SAFETY: MPI allows null arguments, and the result goes to a live integer.
    unsafe {
        (functions.MPI_Init_thread)(
            null_mut(),
            null_mut(),
            constants.thread_serialized,
            &mut provided,
        )
    };
    if provided < constants.thread_serialized {
        end();
        let message = format!("{} does not allow threads in its processes", library_name());
        return Err(Diagnostic::error(message).help("use an MPI that has MPI_THREAD_SERIALIZED"));
    }
    // SAFETY: this communicator lasts as long as MPI.
    Ok(unsafe { world_of(constants.world, false) })
}

impl World {
    /// Collective. The ranks of a host program, whose own messages a duplicate keeps apart.
    #[cfg(feature = "mpi")]
    pub fn within(communicator: &impl mpi::traits::Communicator) -> Result<Self> {
        // SAFETY: the communicator is live.
        unsafe { Self::duplicate(|| abi::handle(communicator.as_raw())) }
    }

    /// Likewise, by a Fortran handle, or else on all ranks. MPI is the one that the loaded library
    /// `user` links, or else the program's.
    ///
    /// # Safety
    /// The handle is that of a live communicator.
    pub unsafe fn within_loaded(user: Option<&Path>, fortran: Option<c_int>) -> Result<Self> {
        let library = abi::adopt(user)?;
        // SAFETY: passed on to the caller.
        unsafe {
            Self::duplicate(|| {
                fortran.map_or(library.constants.world, |it| library.communicator(it))
            })
        }
    }

    /// # Safety
    /// If MPI runs, the communicator is live.
    unsafe fn duplicate(communicator: impl FnOnce() -> Handle) -> Result<Self> {
        if !is_running() {
            return Err(Diagnostic::error("MPI is not running"));
        }
        let (Library { functions, constants, .. }, communicator) = (mpi(), communicator());
        let (mut is_inter, mut ranks) = (0, 0);
        // SAFETY: MPI runs, the communicator is live, and the results go to live places.
        unsafe {
            if (functions.MPI_Comm_test_inter)(communicator, &mut is_inter) != 0 {
                return Err(Diagnostic::error("the communicator is not valid"));
            } else if is_inter != 0 {
                return Err(Diagnostic::error("a program cannot run on an intercommunicator"));
            } else if (functions.MPI_Comm_dup)(communicator, &mut ranks) != 0 {
                return Err(Diagnostic::error("MPI cannot duplicate the communicator"));
            }
            // No later call looks at an error code, so the host's handler must not let one pass.
            (functions.MPI_Comm_set_errhandler)(ranks, constants.errors_are_fatal);
            Ok(world_of(ranks, true))
        }
    }
}

/// # Safety
/// The communicator is live until the world is closed.
unsafe fn world_of(ranks: Handle, is_guest: bool) -> World {
    let (mut rank, mut count) = (0, 0);
    // SAFETY: the results go to live integers.
    unsafe {
        (mpi().functions.MPI_Comm_rank)(ranks, &mut rank);
        (mpi().functions.MPI_Comm_size)(ranks, &mut count);
    }
    let (pending, persistent, issued, alarm) = Default::default();
    let transport = Mpi { ranks, is_guest, pending, persistent, issued, alarm };
    World::new(rank as usize, count as usize, Box::new(transport))
}

pub(super) fn is_running() -> bool {
    let Some(Library { functions, .. }) = abi::library() else { return false };
    let (mut has_started, mut has_ended) = (0, 0);
    // SAFETY: these may be called at any time, and the results go to live integers.
    unsafe {
        (functions.MPI_Initialized)(&mut has_started);
        (functions.MPI_Finalized)(&mut has_ended);
    }
    has_started != 0 && has_ended == 0
}

pub(super) fn end() {
    // SAFETY: MPI has been started, and nothing calls it after this.
    unsafe { (mpi().functions.MPI_Finalize)() };
}

pub(super) fn library_name() -> String {
    mpi().functions.library_name()
}

/// Ends all ranks at once.
pub(super) fn abort(status: u8) {
    // SAFETY: MPI runs, and the process does not outlive the call.
    unsafe { (mpi().functions.MPI_Abort)(mpi().constants.world, status.into()) };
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
                let (byte, all) = (datatype(Type::U8), self.ranks);
                let mut request = 0;
                if receives {
                    (mpi().functions.MPI_Irecv)(at, count, byte, peer, tag, all, &mut request);
                } else {
                    (mpi().functions.MPI_Isend)(at, count, byte, peer, tag, all, &mut request);
                }
                request
            }
        };
        self.issue((0..message.bytes).step_by(MAX_COUNT).map(post).collect(), receives)
    }

    fn issue(&self, requests: Vec<Handle>, receives: bool) -> Ticket {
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
                let (byte, mut request) = (datatype(Type::U8), 0);
                (mpi().functions.MPI_Recv_init)(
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
            (mpi().functions.MPI_Start)(request);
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
            (mpi().functions.MPI_Comm_rank)(self.ranks, &mut rank);
            (mpi().functions.MPI_Comm_size)(self.ranks, &mut count);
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
            unsafe { (mpi().functions.MPI_Cancel)(request) };
        }
        let swallow_until = |done: &mut dyn FnMut() -> bool| {
            while take_unexpected(self.ranks, mpi().constants.any_tag).is_some() || !done() {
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
            unsafe { (mpi().functions.MPI_Request_free)(&mut request) };
        }
        if self.is_guest {
            // SAFETY: the duplicate is live, and nothing uses it after this.
            unsafe { (mpi().functions.MPI_Comm_free)(&mut { self.ranks }) };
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

fn is_complete(request: &mut Handle) -> bool {
    let mut done = 0;
    // SAFETY: the request is live, or null since it completed.
    unsafe { (mpi().functions.MPI_Test)(request, &mut done, &mut Status::default()) };
    done != 0
}

fn barrier(ranks: Handle) -> Handle {
    // SAFETY: the result goes to a live request.
    unsafe {
        let mut request = 0;
        (mpi().functions.MPI_Ibarrier)(ranks, &mut request);
        request
    }
}

/// A message from any rank that no receive was waiting for.
fn take_unexpected(all: Handle, tag: c_int) -> Option<Vec<u8>> {
    let (mut found, mut count, mut status) = (0, 0, Status::default());
    // SAFETY: a probe that finds a message fills in the status, and the vector has its size.
    unsafe {
        let byte = datatype(Type::U8);
        (mpi().functions.MPI_Iprobe)(mpi().constants.any_source, tag, all, &mut found, &mut status);
        if found == 0 {
            return None;
        }
        let [source, tag] = mpi().constants.in_status.map(|at| bytemuck::cast_slice(&status)[at]);
        (mpi().functions.MPI_Get_count)(&status, byte, &mut count);
        let mut bytes = vec![0_u8; count as usize];
        let (at, ignore) = (bytes.as_mut_ptr().cast(), &mut Status::default());
        (mpi().functions.MPI_Recv)(at, count, byte, source, tag, all, ignore);
        Some(bytes)
    }
}

/// # Safety
/// The call's runs are valid for MPI's `count`, from the element `start` on.
unsafe fn blocking(call: &Call, all: Handle, rank: usize, start: usize, count: c_int) {
    let of = |operator| operation(operator, call.element);
    let at = |address: u64| (address as usize + start * call.element.bytes()) as *mut c_void;
    let (from, to, root, ty) =
        (at(call.send), at(call.receive), call.root as _, datatype(call.element));
    // SAFETY: passed on to the caller.
    unsafe {
        match call.kind {
            Collective::Reduce(op) => {
                (mpi().functions.MPI_Reduce)(from, to, count, ty, of(op), root, all)
            }
            Collective::AllReduce(op) => {
                (mpi().functions.MPI_Allreduce)(from, to, count, ty, of(op), all)
            }
            Collective::Scan(op) => (mpi().functions.MPI_Scan)(from, to, count, ty, of(op), all),
            Collective::ExScan(op) => {
                (mpi().functions.MPI_Exscan)(from, to, count, ty, of(op), all)
            }
            Collective::Gather => {
                (mpi().functions.MPI_Gather)(from, count, ty, to, count, ty, root, all)
            }
            Collective::AllGather => {
                (mpi().functions.MPI_Allgather)(from, count, ty, to, count, ty, all)
            }
            Collective::Scatter => {
                (mpi().functions.MPI_Scatter)(from, count, ty, to, count, ty, root, all)
            }
            Collective::AllToAll => {
                (mpi().functions.MPI_Alltoall)(from, count, ty, to, count, ty, all)
            }
            Collective::Broadcast if call.is_own_broadcast(rank) => {
                (mpi().functions.MPI_Bcast)(from, count, ty, root, all)
            }
            Collective::Broadcast => (mpi().functions.MPI_Bcast)(to, count, ty, root, all),
        };
    }
}

fn datatype(element: Type) -> Handle {
    let [byte, half, int, long, float, double] = mpi().constants.types;
    match element {
        Type::Bool | Type::U8 => byte,
        // These are only ever broadcast.
        Type::F16 | Type::BF16 => half,
        Type::I32 => int,
        Type::I64 => long,
        Type::F32 => float,
        Type::F64 => double,
    }
}
