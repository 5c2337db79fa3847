//! What reaches Python during a call: the program's output, its progress, and the looks at signals.

use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::IntoPyDict;
use stencilc::{Progress, Setup};

/// Between two looks. Each takes the GIL, for which it may have to wait.
const PATIENCE: Duration = Duration::from_millis(30);

pub struct Listener {
    /// What is to end the call, such as `KeyboardInterrupt`.
    exception: Mutex<Option<PyErr>>,
    /// The package's `Bar`, and whether it has heard of this call.
    bar: Option<Py<PyAny>>,
    has_reported: AtomicBool,
}

impl Listener {
    pub fn new(bar: Option<Py<PyAny>>) -> Arc<Self> {
        Arc::new(Self { exception: Mutex::default(), bar, has_reported: AtomicBool::new(false) })
    }

    pub fn attend(self: &Arc<Self>, setup: Setup) -> Setup {
        let (this, mut looked) = (Arc::clone(self), Instant::now());
        setup.output(Stdout(Arc::clone(self))).on_progress(move |progress| {
            if looked.elapsed() >= PATIENCE {
                this.attempt(|py| this.look(py, progress));
                looked = Instant::now();
            }
            if this.exception().is_some() {
                ControlFlow::Break(())
            } else {
                ControlFlow::Continue(())
            }
        })
    }

    pub fn take_exception(&self) -> Option<PyErr> {
        self.exception().take()
    }

    pub fn wipe_bar(&self, py: Python) -> PyResult<()> {
        let bar = self.bar.as_ref().filter(|_| self.has_reported.swap(false, Relaxed));
        bar.map_or(Ok(()), |bar| bar.call_method0(py, "wipe").map(drop))
    }

    fn look(
        &self,
        py: Python,
        Progress { cell_updates, iterations, total, .. }: Progress,
    ) -> PyResult<()> {
        py.check_signals()?;
        self.has_reported.store(true, Relaxed);
        self.bar.iter().try_for_each(|bar| {
            bar.call_method1(py, "show", (cell_updates, iterations, total)).map(drop)
        })
    }

    fn exception(&self) -> MutexGuard<'_, Option<PyErr>> {
        self.exception.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Nothing happens after an exception, or while the interpreter ends.
    fn attempt(&self, work: impl FnOnce(Python) -> PyResult<()>) {
        if self.exception().is_none()
            && let Some(Err(error)) = Python::try_attach(work)
        {
            *self.exception() = Some(error);
        }
    }
}

/// Whatever `sys.stdout` is at the time. If that raises, the call stops at its next look.
struct Stdout(Arc<Listener>);

impl Write for Stdout {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.attempt(|py| {
            let keywords = [("flush", true)].into_py_dict(py)?;
            keywords.set_item("end", "")?;
            py.import("builtins")?
                .call_method("print", (String::from_utf8_lossy(bytes),), Some(&keywords))
                .map(drop)
        });
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
