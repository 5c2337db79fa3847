//! Threads that outlive the launches. Each works through its own share of a job's items from the
//! front, and then takes what is left of the others' from the back.
//!
//! Invariant: a thread looks at the job only while it holds one of its items, and a job's call
//! returns only when all its items are done. So no job waits for a thread that is asleep.

use std::os::unix::thread::JoinHandleExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64, AtomicUsize, Ordering};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use stencilc_plan::{Diagnostic, Result};

/// Half of it holds a kernel's scratch memory, and all else that a call needs.
pub(super) const STACK_BYTES: usize = 2 * (stencilc_plan::MOST_SCRATCH_BYTES as usize + (1 << 20));

/// How long an idle thread stays awake for the next job.
const WAKEFUL: Duration = Duration::from_micros(300);
/// Polls between two offers of the core to other threads.
const SPINS: u32 = 64;

/// Does an item of a share.
type Work<'a> = &'a (dyn Fn(usize, usize) + Sync);

pub(super) struct Pool {
    shared: Arc<Shared>,
    workers: Vec<JoinHandle<()>>,
    /// By thread, if they are pinned.
    cores: Vec<usize>,
}

#[derive(Default)]
struct Shared {
    /// Points to the present job's `Work`.
    work: AtomicPtr<()>,
    jobs: AtomicU64,
    closing: AtomicBool,
    unfinished: OwnLine<AtomicUsize>,
    /// The items left in each share: the first in the low half, the end in the high half.
    shares: Vec<OwnLine<AtomicU64>>,
}

#[derive(Default)]
#[repr(align(128))]
pub(super) struct OwnLine<T>(pub T);

impl Pool {
    /// The calling thread is the first of the `threads`. The others are pinned to their `cores`, if
    /// there are any, which leaves it the first without a change that would outlast the pool.
    pub fn start(threads: usize, cores: &[usize]) -> Result<Self> {
        const MAX_THREADS: usize = 4096;
        let refusal = |cause: &dyn std::fmt::Display| {
            Diagnostic::error(format!("cannot start {threads} threads: {cause}"))
                .help("ask for fewer with `--threads`")
        };
        if threads > MAX_THREADS {
            return Err(refusal(&format_args!("the limit is {MAX_THREADS}")));
        }
        let shares = (0..threads).map(|_| OwnLine::default()).collect();
        let shared = Arc::new(Shared { shares, ..Shared::default() });
        let cores = cores.get(..threads).unwrap_or_default().to_vec();
        let mut pool = Self { shared, workers: Vec::new(), cores };
        for thread in 1..threads {
            let shared = Arc::clone(&pool.shared);
            let worker = std::thread::Builder::new()
                .stack_size(STACK_BYTES)
                .spawn(move || shared.serve(thread));
            pool.workers.push(worker.map_err(|error| refusal(&error))?);
            pool.pin(thread);
        }
        Ok(pool)
    }

    /// A system that declines is only slower.
    fn pin(&self, thread: usize) {
        let Some(&core) = self.cores.get(thread) else { return };
        // SAFETY: zeroes are an empty set, the core came out of such a set, and the thread is not joined.
        unsafe {
            let mut set: libc::cpu_set_t = std::mem::zeroed();
            libc::CPU_SET(core, &mut set);
            libc::pthread_setaffinity_np(
                self.workers[thread - 1].as_pthread_t(),
                size_of_val(&set),
                &set,
            );
        }
    }

    /// The system may leave the calling thread on a worker's core for long. That worker takes the free one.
    fn make_way(&mut self) {
        // SAFETY: the call only looks up a number.
        let here = unsafe { libc::sched_getcpu() } as usize;
        if let Some(thread @ 1..) = self.cores.iter().position(|&core| core == here) {
            self.cores.swap(0, thread);
            self.pin(thread);
        }
    }

    pub fn threads(&self) -> usize {
        self.shared.shares.len()
    }

    /// Does `items(share)` items of each thread's share. The calling thread calls `between` after
    /// each of those that it does.
    pub fn run(&mut self, items: impl Fn(usize) -> usize, work: Work, between: &mut dyn FnMut()) {
        self.make_way();
        let _job = self.publish(items, &work);
        self.shared.drain(0, between);
    }

    /// Like `run`, but the calling thread does `first` before it joins in.
    pub fn run_after<T>(
        &mut self,
        first: impl FnOnce() -> T,
        items: impl Fn(usize) -> usize,
        work: Work,
    ) -> T {
        self.make_way();
        let _job = self.publish(items, &work);
        first()
    }

    fn publish<'a>(&'a self, items: impl Fn(usize) -> usize, work: &'a Work) -> Job<'a> {
        let shared = &*self.shared;
        let total = (0..self.threads()).map(&items).sum();
        assert!(u32::try_from(total).is_ok(), "a job of {total} items");
        shared.work.store(std::ptr::from_ref(work).cast_mut().cast(), Ordering::Relaxed);
        shared.unfinished.0.store(total, Ordering::Relaxed);
        for (index, share) in shared.shares.iter().enumerate() {
            share.0.store((items(index) as u64) << 32, Ordering::Release);
        }
        shared.jobs.fetch_add(1, Ordering::Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        Job(shared)
    }
}

/// Dropping it finishes the job, so that its work is not borrowed for too long even in a panic.
struct Job<'a>(&'a Shared);

impl Drop for Job<'_> {
    fn drop(&mut self) {
        self.0.drain(0, &mut || ());
        while !spin_until(|| self.0.unfinished.0.load(Ordering::Acquire) == 0) {}
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closing.store(true, Ordering::Relaxed);
        self.shared.jobs.fetch_add(1, Ordering::Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // A worker's panic has been printed already.
            let _ = worker.join();
        }
    }
}

impl Shared {
    fn serve(&self, thread: usize) {
        loop {
            let seen = self.jobs.load(Ordering::Acquire);
            if self.closing.load(Ordering::Relaxed) {
                return;
            }
            self.drain(thread, &mut || ());
            let idle = Instant::now();
            while !spin_until(|| self.jobs.load(Ordering::Relaxed) != seen) {
                if idle.elapsed() > WAKEFUL {
                    std::thread::park();
                }
            }
        }
    }

    fn drain(&self, thread: usize, between: &mut dyn FnMut()) {
        for share in (thread..self.shares.len()).chain(0..thread) {
            while let Some(item) = self.claim(share, share == thread) {
                let _claim = Claim(self);
                // SAFETY: the job cannot end before this item is done, so its work is alive.
                let work = unsafe { *self.work.load(Ordering::Relaxed).cast::<Work>() };
                work(share, item);
                between();
            }
        }
    }

    fn claim(&self, share: usize, from_front: bool) -> Option<usize> {
        let range = |left: u64| (left as u32 as usize, (left >> 32) as usize);
        let take = |left: u64| {
            let (first, end) = range(left);
            (first < end).then(|| if from_front { left + 1 } else { left - (1 << 32) })
        };
        let left = self.shares[share].0.fetch_update(Ordering::Acquire, Ordering::Relaxed, take);
        let (first, end) = range(left.ok()?);
        Some(if from_front { first } else { end - 1 })
    }
}

/// Counts an item as done when it is dropped.
struct Claim<'a>(&'a Shared);

impl Drop for Claim<'_> {
    fn drop(&mut self) {
        self.0.unfinished.0.fetch_sub(1, Ordering::Release);
    }
}

/// Polls for a moment, and yields the core if that was in vain.
pub(super) fn spin_until(ready: impl Fn() -> bool) -> bool {
    for _ in 0..SPINS {
        if ready() {
            return true;
        }
        std::hint::spin_loop();
    }
    std::thread::yield_now();
    false
}

#[cfg(test)]
mod tests {
    use std::sync::Barrier;

    use super::*;

    #[test]
    fn every_item_is_done_once_before_the_job_returns() {
        for threads in [1, 2, 5] {
            let mut pool = Pool::start(threads, &[]).unwrap();
            for job in 0..500 {
                let items = |share: usize| (job + 3 * share) % 7;
                let counts: Vec<[AtomicUsize; 7]> = (0..threads).map(|_| <_>::default()).collect();
                let work = |share: usize, item: usize| {
                    counts[share][item].fetch_add(1, Ordering::Relaxed);
                };
                pool.run(items, &work, &mut || ());
                for (share, counts) in counts.iter().enumerate() {
                    let counts = counts.each_ref().map(|count| count.load(Ordering::Relaxed));
                    assert_eq!(
                        counts,
                        std::array::from_fn(|item| usize::from(item < items(share)))
                    );
                }
            }
        }
    }

    #[test]
    fn a_worker_stays_on_its_core() {
        // SAFETY: the call only looks up a number.
        let core = unsafe { libc::sched_getcpu() } as usize;
        let (mut pool, meeting) = (Pool::start(2, &[core; 2]).unwrap(), Barrier::new(2));
        let allowed = std::sync::Mutex::new(Vec::new());
        let work = |_, _| {
            *allowed.lock().unwrap() = crate::device::node::allowed_cores();
            meeting.wait();
        };
        pool.run_after(|| meeting.wait(), |share| share, &work);
        assert_eq!(allowed.into_inner().unwrap(), [core]);
    }

    #[test]
    fn sleeping_threads_wake_and_take_over_the_share_of_a_busy_caller() {
        let mut pool = Pool::start(3, &[]).unwrap();
        std::thread::sleep(WAKEFUL * 20);
        let (meeting, caller) = (Barrier::new(3), std::thread::current().id());
        let elsewhere = AtomicUsize::new(0);
        let work = |_, _| {
            elsewhere.fetch_add((std::thread::current().id() != caller).into(), Ordering::Relaxed);
            meeting.wait();
        };
        pool.run_after(|| meeting.wait(), |share| if share == 0 { 2 } else { 0 }, &work);
        assert_eq!(elsewhere.into_inner(), 2);
    }
}
