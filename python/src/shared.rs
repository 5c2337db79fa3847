//! Lets any of Python's threads use a simulation, one at a time, and none of a forked process.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, PoisonError};

use pyo3::prelude::*;
use stencilc::Simulation;

use crate::errors::Error;

pub struct Shared {
    held: Mutex<Held>,
    process: u32,
    /// The thread that holds the lock, or 0.
    user: AtomicUsize,
    /// The only thread that may use it, where MPI allows no other.
    only: Option<usize>,
}

/// Nothing, once it is closed.
pub struct Held(pub Option<Simulation>);

// SAFETY: all that a simulation shares with anything outside it is safe to send, and the lock lets one
// thread at a time at the rest. MPI is called from several threads only if it allows that.
unsafe impl Send for Held {}

fn this_thread() -> usize {
    thread_local!(static MARK: u8 = const { 0 });
    MARK.with(|mark| std::ptr::from_ref(mark) as usize)
}

impl Shared {
    pub fn new(held: Held, stays_on_thread: bool) -> Self {
        let (process, only) = (std::process::id(), stays_on_thread.then(this_thread));
        Self { held: Mutex::new(held), process, user: AtomicUsize::new(0), only }
    }

    pub fn is_inherited(&self) -> bool {
        self.process != std::process::id()
    }

    /// Waits for its turn. The caller has released the GIL, which the present user may need.
    pub fn hold<T>(&self, work: impl FnOnce(&mut Held) -> T) -> PyResult<T> {
        let thread = this_thread();
        if self.is_inherited() {
            return Err(Error::new_err(
                "a simulation does not survive a fork: start one in the new process",
            ));
        } else if self.user.load(Ordering::Relaxed) == thread {
            return Err(Error::new_err(
                "a simulation cannot be used from within one of its own calls",
            ));
        } else if self.only.is_some_and(|only| only != thread) {
            return Err(Error::new_err(
                "without MPI_THREAD_MULTIPLE, a simulation stays on the thread that started it",
            ));
        }
        let mut held = self.held.lock().unwrap_or_else(PoisonError::into_inner);
        self.user.store(thread, Ordering::Relaxed);
        let _turn = Turn(&self.user);
        Ok(work(&mut held))
    }
}

struct Turn<'a>(&'a AtomicUsize);

impl Drop for Turn<'_> {
    fn drop(&mut self) {
        self.0.store(0, Ordering::Relaxed);
    }
}

impl Drop for Shared {
    fn drop(&mut self) {
        // Its threads stayed behind in the parent, and waiting for them would never end.
        if self.is_inherited() {
            std::mem::forget(self.held.get_mut().unwrap_or_else(PoisonError::into_inner).0.take());
        }
    }
}
