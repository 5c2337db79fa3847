//! The ways to run a program, and the reference that each must equal.

use itertools::Itertools;
use stencilc_tests::{Backend, Command, Job};

use super::dice::Dice;
use super::setting::Setting;

#[derive(Clone, Copy, Debug)]
enum Device {
    InProcess(Backend),
    Gpu,
}

#[derive(Clone, Debug)]
pub struct Configuration {
    device: Device,
    ranks: usize,
    strict_fp: bool,
    /// Families of schedules. It takes the first that the program has, or else `plain`.
    schedules: &'static [&'static str],
}

impl Configuration {
    pub fn draw(dice: &Dice, setting: &Setting) -> Self {
        let on_gpu = dice.percent(if setting.regular { 60 } else { 35 });
        let cpu = Backend::Cpu { threads: dice.pick(&[1, 2, 3]) };
        let schedules: &[_] = match (on_gpu, dice.below(if setting.regular { 10 } else { 5 })) {
            (_, 0) => &["plain"],
            (false, _) => &["skew"],
            (true, 1) => &["stream"],
            (true, 2 | 5 | 6) => &["fused", "time", "stream"],
            (true, 3 | 7) => &["time3", "time4", "time", "fused", "stream"],
            (true, _) => &["time", "fused", "stream"],
        };
        // Ranks on a GPU are processes, which take long to start.
        let alone = on_gpu && (setting.ranks() > 4 || dice.percent(40));
        Self {
            device: if on_gpu { Device::Gpu } else { Device::InProcess(cpu) },
            ranks: if alone { 1 } else { setting.ranks() },
            strict_fp: !setting.exact && dice.percent(60),
            schedules,
        }
    }

    /// The interpreter wherever it defines the bits, and else the plainest compiled run.
    pub fn reference(&self, setting: &Setting) -> Self {
        let interprets = self.strict_fp || setting.exact;
        let backend = if interprets { Backend::Interpreter } else { Backend::Cpu { threads: 1 } };
        Self {
            device: Device::InProcess(backend),
            ranks: if setting.per_rank { self.ranks } else { 1 },
            strict_fp: self.strict_fp,
            schedules: &["plain"],
        }
    }

    /// The schedule that it took, and the output or the diagnostic.
    pub fn run(&self, text: &str) -> (&'static str, Result<String, String>) {
        let mut schedule = self.schedules[0];
        let mut result = self.run_with(text, schedule);
        if let Err(error) = &result
            && error.contains("has no schedule")
            && let Some((_, names)) = error.split_once("it has ")
        {
            let is_offered = |family: &&str| names.split(", ").any(|name| name.starts_with(family));
            schedule = self.schedules.iter().copied().find(is_offered).unwrap_or("plain");
            result = self.run_with(text, schedule);
        }
        (schedule, result)
    }

    fn run_with(&self, text: &str, schedule: &str) -> Result<String, String> {
        if let Device::InProcess(backend) = self.device {
            let job = Job::text(text).ranks(self.ranks).schedule(schedule);
            let finished = if self.strict_fp { job.strict_fp() } else { job }.try_run(backend);
            return finished.error.map_or(Ok(finished.output), Err);
        }
        let folder = tempfile::tempdir().unwrap();
        std::fs::write(folder.path().join("test.stn"), text).unwrap();
        let command = Command::run("test.stn").args(["--quiet", "--schedule", schedule]);
        let command = command.args(self.strict_fp.then_some("--strict-fp"));
        let exit = command.folder(folder.path()).on_gpu().ranks(self.ranks).exit();
        match exit.status {
            Some(0) => Ok(exit.stdout),
            status => Err(format!("status {status:?}: {}", exit.stderr)),
        }
    }
}

/// Reals print in the shortest form that gives their bits back, so equal text means equal bits.
pub fn first_difference(expected: &str, actual: &str, zeros_are_alike: bool) -> Option<String> {
    fn items(line: &str, zeros_are_alike: bool) -> impl Iterator<Item = &str> {
        let items = line.split(['[', ']', ',', ' ']).filter(|item| !item.is_empty());
        items.map(move |item| if zeros_are_alike && item == "-0.0" { "0.0" } else { item })
    }
    (1..).zip(expected.lines().zip_longest(actual.lines())).find_map(|(number, lines)| {
        let (expected, actual) = lines.or("", "");
        let pairs = items(expected, zeros_are_alike).zip_longest(items(actual, zeros_are_alike));
        let pairs = pairs.map(|pair| pair.or("nothing", "nothing")).enumerate();
        let mut wrong = pairs.filter(|(_, (expected, actual))| expected != actual);
        let (item, (wanted, got)) = wrong.next()?;
        let (label, more) = (expected.split(' ').next()?, wrong.count());
        Some(format!(
            "line {number} ({label}), item {item}: {got} for {wanted}; {more} more differ"
        ))
    })
}
