//! Books one rank's time to what it was doing.
//!
//! Invariant: every moment belongs to exactly one activity, the innermost, and the device is idle
//! whenever that changes.

use std::cell::RefCell;
use std::time::Instant;

use rustc_hash::FxHashMap;
use stencilc_plan::{ExchangeId, FieldId, GroupId, KernelId, ReductionId, SourceSpan, StepId};

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub enum Activity {
    /// Scalars, jumps and planning.
    Control,
    Compiling,
    Step(StepId),
    /// An index into `Plan::swaps`.
    Swap(usize),
    /// Steps that ran tile by tile, so that their times cannot be told apart.
    Tiles(Vec<StepId>),
    /// A group's candidate that has kernels of its own.
    Candidate(GroupId, usize),
    Reduction(ReductionId),
    /// An inferred exchange.
    Ghosts(Vec<FieldId>),
    Exchange(ExchangeId),
    /// Output, input, a collective and the like.
    Statement(SourceSpan),
}

#[derive(Clone, Debug)]
pub struct Account {
    pub activity: Activity,
    /// Of steps, reductions or exchanges.
    pub calls: u64,
    pub seconds: f64,
    /// This rank's cells, by the kernel that computes them under the plain schedule.
    pub cells: FxHashMap<KernelId, u64>,
    /// Of the ghost cells that this rank supplied.
    pub ghost_bytes: u64,
}

/// A stretch of time, in seconds from the start.
#[derive(Clone, Copy, Debug)]
pub struct Slice {
    pub account: usize,
    pub start: f64,
    pub end: f64,
}

pub struct Timeline(RefCell<Books>);

struct Books {
    started: Instant,
    /// The time up to which all is booked.
    booked: f64,
    accounts: Vec<Account>,
    by_activity: FxHashMap<Activity, usize>,
    /// The activities under way, of which the last has the time. The first never ends.
    open: Vec<usize>,
    /// The account of the latest tiles, until other work follows them.
    tiles: Option<usize>,
    slices: Vec<Slice>,
    most_slices: usize,
}

impl Timeline {
    /// Starts the clock. Slices beyond the first `most_slices` count, but are not kept.
    pub fn start(most_slices: usize) -> Self {
        let mut books = Books {
            started: Instant::now(),
            booked: 0.0,
            accounts: Vec::new(),
            by_activity: FxHashMap::default(),
            open: Vec::new(),
            tiles: None,
            slices: Vec::new(),
            most_slices,
        };
        let control = books.open_account(Activity::Control);
        books.open.push(control);
        Self(RefCell::new(books))
    }

    /// The accounts, of which several may have one activity, and the slices in their order.
    pub fn finish(&self) -> (Vec<Account>, Vec<Slice>) {
        let books = &mut *self.0.borrow_mut();
        books.book();
        (books.accounts.clone(), std::mem::take(&mut books.slices))
    }

    pub(crate) fn enter(&self, activity: Activity) {
        let books = &mut *self.0.borrow_mut();
        books.book();
        let current = books.current();
        let account = match (&books.accounts[current].activity, &activity) {
            (Activity::Exchange(_), Activity::Ghosts(_)) => current,
            _ => books.by_activity.get(&activity).copied().unwrap_or_else(|| {
                books.by_activity.insert(activity.clone(), books.accounts.len());
                books.open_account(activity)
            }),
        };
        books.open.push(account);
    }

    pub(crate) fn leave(&self) {
        let books = &mut *self.0.borrow_mut();
        books.book();
        books.open.truncate(books.open.len().max(2) - 1);
    }

    /// Notes work of the activity under way.
    pub(crate) fn credit(&self, note: impl FnOnce(&mut Account)) {
        let books = &mut *self.0.borrow_mut();
        let current = books.current();
        note(&mut books.accounts[current]);
    }

    /// Tiles, or their boundary regions, are about to run. [`Self::leave_tiles`] tells whose they were.
    pub(crate) fn enter_tiles(&self) {
        let books = &mut *self.0.borrow_mut();
        let tiles = books.tiles.unwrap_or_else(|| books.open_account(Activity::Tiles(Vec::new())));
        books.tiles = Some(tiles);
        if books.current() != tiles {
            books.book();
            books.open.push(tiles);
        }
    }

    pub(crate) fn leave_tiles(&self, step: Option<StepId>) {
        self.credit(|account| {
            if let Activity::Tiles(steps) = &mut account.activity {
                steps.extend(step.filter(|it| !steps.contains(it)));
            }
        });
        self.leave();
    }

    pub(super) fn close_tiles(&self) {
        self.0.borrow_mut().tiles = None;
    }
}

impl Books {
    fn current(&self) -> usize {
        self.open.last().copied().unwrap_or(0)
    }

    fn open_account(&mut self, activity: Activity) -> usize {
        let cells = FxHashMap::default();
        self.accounts.push(Account { activity, calls: 0, seconds: 0.0, cells, ghost_bytes: 0 });
        self.accounts.len() - 1
    }

    fn book(&mut self) {
        let (account, end) = (self.current(), self.started.elapsed().as_secs_f64());
        let start = std::mem::replace(&mut self.booked, end);
        self.accounts[account].seconds += end - start;
        let has_room = self.slices.len() < self.most_slices;
        match self.slices.last_mut() {
            Some(last) if last.account == account && last.end == start => last.end = end,
            _ if has_room && account != 0 => self.slices.push(Slice { account, start, end }),
            _ => {}
        }
    }
}
