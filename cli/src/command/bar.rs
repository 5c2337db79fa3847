//! The progress bar.
//!
//! Invariant: only the running thread draws it, and it is gone whenever anything else is written.

use std::cell::RefCell;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::rc::Rc;
use std::time::{Duration, Instant};

use indicatif::{HumanDuration, ProgressBar, ProgressStyle};
use stencilc_runtime::watch::{Iterations, Pace, Position};

/// Between two drawings, and so also before the first.
const INTERVAL: Duration = Duration::from_millis(200);
const LENGTH: u64 = 1000;

#[derive(Clone, Default)]
pub struct Bar(Rc<RefCell<State>>);

#[derive(Default)]
struct State {
    drawn: Option<ProgressBar>,
    /// The time and the cell updates at the last drawing.
    last: Option<(Instant, u64)>,
    /// The first sight of the present loop, from which its speed is taken.
    first: Option<(Instant, Iterations)>,
}

impl Bar {
    pub fn pace(&self) -> Pace {
        let state = Rc::clone(&self.0);
        Pace::new(move |position| {
            state.borrow_mut().show(position);
            ControlFlow::Continue(())
        })
    }

    /// Until the next drawing.
    pub fn clear(&self) {
        if let Some(bar) = self.0.borrow_mut().drawn.take() {
            bar.finish_and_clear();
        }
    }

    /// Standard output, which usually is the bar's terminal too.
    pub fn output(&self) -> impl Write + use<> {
        Output(self.clone())
    }
}

impl State {
    fn show(&mut self, Position { cell_updates, iterations }: Position) {
        let now = Instant::now();
        if self.first.map(|(_, first)| first.of_loop)
            != iterations.map(|iterations| iterations.of_loop)
        {
            self.first = iterations.map(|iterations| (now, iterations));
        }
        let (then, earlier) = *self.last.get_or_insert((now, cell_updates));
        if now - then < INTERVAL {
            return;
        }
        self.last = Some((now, cell_updates));
        let rate = (cell_updates - earlier) as f64 / (now - then).as_secs_f64() / 1e6;
        let (mut message, mut share) = (format!("{rate:.1} Mcells/s"), None);
        if let Some(Iterations { done, total, .. }) = iterations {
            let of_total = total.map(|total| format!(" of {total}")).unwrap_or_default();
            message = format!("iteration {}{of_total}, {message}", done as u64);
            share = total.map(|total| done / total as f64);
        }
        if let Some(left) = iterations.and_then(|iterations| self.time_left(iterations, now)) {
            message += &format!(", {} left", HumanDuration(left));
        }
        let template =
            if share.is_some() { "{wide_bar} {percent:>3}% {msg}" } else { "{wide_msg}" };
        let Ok(style) = ProgressStyle::with_template(template) else { return };
        let bar = self.drawn.take().unwrap_or_else(|| ProgressBar::new(LENGTH));
        let position = (share.unwrap_or(0.0) * LENGTH as f64) as u64;
        let bar = bar.with_style(style).with_position(position).with_message(message);
        self.drawn.insert(bar).force_draw();
    }

    fn time_left(&self, iterations: Iterations, now: Instant) -> Option<Duration> {
        let (then, first) = self.first?;
        let per_iteration = (now - then).as_secs_f64() / (iterations.done - first.done);
        let seconds = per_iteration * (iterations.total? as f64 - iterations.done);
        Duration::try_from_secs_f64(seconds.min(f64::from(u32::MAX)))
            .ok()
            .filter(|_| per_iteration.is_finite())
    }
}

struct Output(Bar);

impl Write for Output {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.0.clear();
        io::stdout().write(bytes)
    }

    fn flush(&mut self) -> io::Result<()> {
        io::stdout().flush()
    }
}
