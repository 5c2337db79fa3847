//! What the simulator counts for the kernels of a run.

use serde_json::Value;

use crate::{Command, Exit};

pub struct Counts {
    /// For each kernel and rank.
    kernels: Vec<Value>,
    pub exit: Exit,
}

impl Counts {
    /// The command must succeed.
    pub fn of(command: Command) -> Self {
        let folder = tempfile::tempdir().expect("a scratch folder");
        let file = folder.path().join("counts.jsonl");
        let exit = command.on_simulator().env("STENCILC_SIM_STATS", &file).succeed();
        let text = std::fs::read_to_string(file).expect("the simulator has written its counts");
        let kernels = text.lines().map(|line| serde_json::from_str(line).expect("a line is JSON"));
        Self { kernels: kernels.collect(), exit }
    }

    /// Over the kernels whose names have this part.
    pub fn total(&self, part: &str, count: &str) -> u64 {
        self.total_where(|name| name.contains(part), count)
    }

    pub fn total_where(&self, is_wanted: impl Fn(&str) -> bool, count: &str) -> u64 {
        let kernels =
            self.kernels.iter().filter(|it| it["kernel"].as_str().is_some_and(&is_wanted));
        kernels.map(|it| it[count].as_u64().expect("the simulator has such a count")).sum()
    }
}
