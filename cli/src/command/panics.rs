//! Lets a panic on any thread end the whole run. Other ranks, and this one's other threads, would
//! otherwise wait for it until a time limit.

use std::sync::mpsc;
use std::time::Duration;

use stencilc_runtime::comm::library;
use stencilc_runtime::execute::abandon_files;

/// That of any Rust program.
const STATUS: u8 = 101;
/// How long the removal of unfinished files may take. The thread that panics may hold their lock.
const PATIENCE: Duration = Duration::from_secs(3);

pub fn end_all_ranks_at_a_panic() {
    let print = std::panic::take_hook();
    std::panic::set_hook(Box::new(move |panic| {
        print(panic);
        let (is_working, finished) = mpsc::channel::<()>();
        let _ = std::thread::Builder::new().spawn(move || {
            abandon_files();
            drop(is_working);
        });
        let _ = finished.recv_timeout(PATIENCE);
        library::abort(STATUS);
        // SAFETY: this only ends the process. Handlers at exit could wait for the broken thread.
        unsafe { libc::_exit(STATUS.into()) }
    }));
}
