//! What rank 0 says about a run, on standard error.

use std::io::Write;
use std::time::Instant;

use itertools::Itertools;
use stencilc::{Event, Notice, Tolerance};
use stencilc_plan::Ranks;
use stencilc_runtime::Statistics;

pub struct Narrator {
    speaks: bool,
    quiet: bool,
    ranks: usize,
    device: String,
    launched: Instant,
    started: Instant,
}

impl Narrator {
    pub fn new(ranks: &dyn Ranks, quiet: bool, launched: Instant) -> Self {
        let (speaks, device) = (ranks.rank() == 0, String::new());
        Self { speaks, quiet, ranks: ranks.count(), device, launched, started: launched }
    }

    pub fn show(&mut self, event: &Event) {
        let line = match event {
            Event::Started => return self.started = Instant::now(),
            Event::Loading(Notice::Warned(warning)) | Event::Warned(warning) => {
                warning.render_warning(true)
            }
            // Whoever has edited or deployed the PTX must learn that it is not what runs.
            Event::Loading(Notice::Recompiling(reason)) => {
                format!("note: recompiling the program from its embedded sources: {reason}")
            }
            Event::Loading(Notice::PassedOverGpu(obstacle)) => {
                let help = obstacle.help.iter().map(|help| format!("\nhelp: {help}")).join("");
                format!("note: running on the CPU: {}{help}", obstacle.message)
            }
            Event::FellBack(note) | Event::Resuming(note) => format!("note: {note}"),
            Event::Profiled(profile) => super::profile::table(profile),
            Event::Traced(path, Some(end)) => {
                format!("note: `{}` is full, and shows only the first {end:.3} s", path.display())
            }
            _ if self.quiet => return,
            Event::Traced(path, None) => format!("wrote {}", path.display()),
            Event::Loading(Notice::Opened(device)) => {
                self.device = device.to_string();
                match self.ranks {
                    1 => format!("device: {device}"),
                    ranks => format!("device: {device}; rank 0 of {ranks}"),
                }
            }
            Event::Finished(statistics) => self.summary(statistics),
            Event::Validated(tolerance) => format!(
                "validated: all fields and buffers match the reference interpreter's {}",
                if *tolerance == Tolerance::Exact { "exactly" } else { "within the tolerance" }
            ),
        };
        if self.speaks {
            let _ = writeln!(anstream::stderr(), "{line}");
        }
    }

    fn summary(&self, statistics: &Statistics) -> String {
        let Statistics { cell_updates, schedules, .. } = statistics;
        let setup = (self.started - self.launched).as_secs_f64();
        let seconds = self.started.elapsed().as_secs_f64();
        let mut line =
            format!("finished in {seconds:.3} s, after {setup:.3} s of compiling and setup");
        if *cell_updates > 0 {
            let rate = *cell_updates as f64 / seconds / 1e6;
            line += &format!(": {rate:.1} million cell updates per second");
        }
        let (ranks, device) = (self.ranks, &self.device);
        line += &format!("; {ranks} rank{} on {device}", if ranks == 1 { "" } else { "s" });
        if !schedules.is_empty() {
            let choices =
                schedules.iter().map(|(place, schedule)| format!("{schedule} for {place}"));
            line += &format!("; schedules: {}", choices.unique().join(", "));
        }
        line
    }
}
