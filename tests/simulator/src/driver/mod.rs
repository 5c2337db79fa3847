//! The state behind the API: devices, their primary contexts, and what each context owns.
//!
//! Invariant: one lock guards it all, and handles are numbers that are never reused.

mod modules;
mod queue;
mod streams;

use crate::fault::{Outcome, Status};
use crate::machine::Statistics;
use crate::memory::Memory;
use crate::settings::Settings;
use modules::{Function, LoadedModule};
use queue::Queue;
pub use queue::Work;
use std::cell::RefCell;
use std::collections::{BTreeMap, HashMap};
use std::io::Write;
use std::path::Path;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{LazyLock, Mutex, MutexGuard, PoisonError};
use streams::Streams;

pub type Handle = usize;

thread_local! {
    /// The last is current.
    pub static CONTEXTS: RefCell<Vec<Handle>> = const { RefCell::new(Vec::new()) };
}

/// The handle of this thread's context, or 0.
pub fn current() -> Handle {
    // A handler at exit may call after the thread's variables are gone.
    CONTEXTS.try_with(|stack| stack.borrow().last().copied()).ok().flatten().unwrap_or(0)
}

static SETTINGS: LazyLock<Result<Settings, String>> = LazyLock::new(Settings::from_environment);
static DRIVER: Mutex<Driver> = Mutex::new(Driver { devices: Vec::new(), watched_calls: 0 });

pub fn settings() -> Outcome<&'static Settings> {
    SETTINGS.as_ref().map_err(|cause| Status::InvalidValue.because(cause.as_str()))
}

pub fn lock() -> MutexGuard<'static, Driver> {
    DRIVER.lock().unwrap_or_else(PoisonError::into_inner)
}

fn new_handle() -> Handle {
    static NEXT: AtomicUsize = AtomicUsize::new(0x1000);
    NEXT.fetch_add(1, Ordering::Relaxed)
}

pub fn unknown_handle(kind: &str) -> crate::fault::Fault {
    Status::InvalidHandle.because(format!("the current context has no such {kind}"))
}

pub struct Driver {
    /// Empty until `cuInit` succeeds.
    pub devices: Vec<Device>,
    watched_calls: u64,
}

pub struct Device {
    pub handle: Handle,
    retained: u32,
    pub context: Option<Context>,
}

#[derive(Default)]
pub struct Context {
    pub ordinal: u8,
    pub memory: Memory,
    /// Page-locked host memory, by its aligned address within the vector.
    pub pinned: BTreeMap<usize, Vec<u8>>,
    functions: HashMap<Handle, Function>,
    modules: HashMap<Handle, LoadedModule>,
    streams: Streams,
    queue: Queue,
    /// Set by a fault in queued work; every later call in the context returns it.
    sticky: Option<Status>,
    statistics: BTreeMap<String, Statistics>,
    /// The made-up seconds that all launches so far have taken.
    now: f64,
    /// By event, the made-up time at which it was last passed.
    stamps: HashMap<Handle, f64>,
}

impl Driver {
    pub fn initialise(&mut self) -> Outcome {
        let count = settings()?.devices;
        if count == 0 {
            return Err(Status::NoDevice.quietly());
        }
        self.devices.resize_with(count.into(), || Device {
            handle: new_handle(),
            retained: 0,
            context: None,
        });
        Ok(())
    }

    /// Logs a call, and fails the one that `STENCILC_SIM_FAIL` names, with or without its version suffix.
    pub fn count_call(&mut self, entry: &str) -> Outcome {
        if let Ok(Settings { calls: Some(log), .. }) = settings() {
            append(log, &format!("{entry}\n"))?;
        }
        let Ok(Settings { failing_call: Some((name, failing)), .. }) = settings() else {
            return Ok(());
        };
        if name.trim_end_matches("_v2") != entry.trim_end_matches("_v2") {
            return Ok(());
        }
        self.watched_calls += 1;
        if self.watched_calls != *failing {
            return Ok(());
        }
        Err(if entry.contains("Alloc") { Status::OutOfMemory } else { Status::Unknown }.quietly())
    }

    pub fn require_initialised(&self) -> Outcome {
        if self.devices.is_empty() {
            Err(Status::NotInitialized.because("cuInit has not succeeded"))
        } else {
            Ok(())
        }
    }

    pub fn require_context(&self, handle: Handle) -> Outcome {
        self.require_initialised()?;
        if self.devices.iter().any(|device| device.handle == handle) {
            Ok(())
        } else {
            Err(Status::InvalidContext.because("there is no such context"))
        }
    }

    pub fn device(&mut self, ordinal: i32) -> Outcome<&mut Device> {
        self.require_initialised()?;
        self.devices.get_mut(ordinal as usize).ok_or(Status::InvalidDevice.quietly())
    }

    pub fn retain(&mut self, ordinal: i32) -> Outcome<Handle> {
        let device = self.device(ordinal)?;
        let ordinal = ordinal as u8;
        device.retained += 1;
        device.context.get_or_insert_with(|| Context {
            ordinal,
            memory: Memory::of_device(ordinal),
            ..Context::default()
        });
        Ok(device.handle)
    }

    pub fn release(&mut self, ordinal: i32) -> Outcome {
        let device = self.device(ordinal)?;
        device.retained = device
            .retained
            .checked_sub(1)
            .ok_or_else(|| Status::InvalidContext.because("it is not retained"))?;
        match device.context.take_if(|_| device.retained == 0) {
            Some(mut context) => context.write_statistics(|_| true),
            None => Ok(()),
        }
    }

    /// The calling thread's context, unless a fault has ruined it.
    pub fn context(&mut self) -> Outcome<&mut Context> {
        self.require_initialised()?;
        let device = self.devices.iter_mut().find(|device| device.handle == current());
        let context = device.and_then(|device| device.context.as_mut());
        let context = context
            .ok_or_else(|| Status::InvalidContext.because("this thread has no current context"))?;
        context.sticky.map_or(Ok(context), |status| Err(status.quietly()))
    }

    pub fn contexts(&mut self) -> impl Iterator<Item = &mut Context> {
        self.devices.iter_mut().filter_map(|device| device.context.as_mut())
    }

    /// The context whose device memory holds `address`.
    pub fn owner(&mut self, address: u64) -> Option<&mut Context> {
        self.contexts()
            .find_map(|context| context.memory.find(address, 1).is_ok().then_some(context))
    }
}

impl Context {
    pub fn is_pinned(&self, address: usize, size: usize) -> Outcome<bool> {
        match self
            .pinned
            .range(..=address)
            .next_back()
            .map(|(_, bytes)| bytes.as_ptr_range().end as usize)
        {
            Some(end) if address < end && size > end - address => {
                Err(Status::InvalidValue.because("the copy overruns a page-locked allocation"))
            }
            end => Ok(end.is_some_and(|end| address < end)),
        }
    }

    /// Appends the counts of the chosen kernels to `STENCILC_SIM_STATS`, and forgets them.
    pub fn write_statistics(&mut self, chosen: impl Fn(&str) -> bool) -> Outcome {
        let line = |(kernel, Statistics { launches, loaded, stored })| {
            // A PTX identifier needs no escaping.
            format!(
                "{{\"kernel\":\"{kernel}\",\"launches\":{launches},\"sectors_loaded\":{},\"sectors_stored\":{},\
                 \"bytes_loaded\":{},\"bytes_stored\":{}}}\n",
                loaded.sectors, stored.sectors, loaded.bytes, stored.bytes
            )
        };
        let lines: String =
            self.statistics.extract_if(.., |kernel, _| chosen(kernel)).map(line).collect();
        settings()?.statistics.as_deref().map_or(Ok(()), |path| append(path, &lines))
    }
}

/// One write, so that the lines of several ranks do not mingle.
fn append(path: &Path, lines: &str) -> Outcome {
    let written = std::fs::File::options()
        .create(true)
        .append(true)
        .open(path)
        .and_then(|mut file| file.write_all(lines.as_bytes()));
    written.map_err(|error| {
        Status::Unknown.because(format!("cannot write {}: {error}", path.display()))
    })
}
