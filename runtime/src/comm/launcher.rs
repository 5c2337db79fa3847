//! Tells from the environment whether a launcher started this process.

use std::fs::File;

use stencilc_plan::Diagnostic;

use super::{Outcome, World};

const SLURM_RANK: &str = "SLURM_PROCID";
/// Each launcher's variable for the rank, and one for how many processes there are at least: in all
/// if it says, and else on this node. A launcher may itself run under a later one.
const LAUNCHERS: [(&str, Option<&str>); 9] = [
    ("OMPI_COMM_WORLD_RANK", Some("OMPI_COMM_WORLD_SIZE")),
    ("MV2_COMM_WORLD_RANK", Some("MV2_COMM_WORLD_SIZE")),
    ("MVP_COMM_WORLD_RANK", Some("MVP_COMM_WORLD_SIZE")),
    ("PMI_RANK", Some("PMI_SIZE")),
    // MPICH's Hydra, when it gives its processes a PMI_PORT.
    ("PMI_ID", Some("MPI_LOCALNRANKS")),
    (SLURM_RANK, Some("SLURM_STEP_NUM_TASKS")),
    ("PALS_RANKID", Some("PALS_LOCAL_SIZE")),
    ("ALPS_APP_PE", None),
    ("PMIX_RANK", None),
];
/// `srun` sets the variables of PMI, PMIx and PALS too, but none of these.
const NOT_FROM_SLURM: [&str; 5] = [
    "OMPI_COMM_WORLD_RANK",
    "MV2_COMM_WORLD_RANK",
    "MVP_COMM_WORLD_RANK",
    "MPI_LOCALNRANKS",
    "FLUX_TASK_RANK",
];
/// From this number on, a step is a batch script or the shell of `salloc`.
const SLURM_SPECIAL_STEPS: usize = 0xffff_fff0;

pub(super) struct Launcher {
    /// The variable that gave it away.
    variable: &'static str,
    pub rank: usize,
    /// Its variable for a number of processes, and that number.
    size: Option<(&'static str, usize)>,
}

impl Launcher {
    pub fn find() -> Option<Self> {
        if is_in_slurm_shell() && !NOT_FROM_SLURM.into_iter().any(is_set) {
            return None;
        }
        let mut found = LAUNCHERS.into_iter().filter_map(|(variable, size)| {
            let size = size.and_then(|variable| Some((variable, number(variable)?)));
            let implied = size.filter(|_| variable != SLURM_RANK).map(|_| 0);
            Some(Self { variable, rank: number(variable).or(implied)?, size })
        });
        // A batch script has a rank too, and a step of one task needs no MPI.
        found.find(|launcher| launcher.variable != SLURM_RANK || launcher.fewest() > 1)
    }

    fn fewest(&self) -> usize {
        self.size.map_or(1, |(_, size)| size)
    }

    fn evidence(&self) -> String {
        match self.size {
            Some((variable, size @ 2..)) => format!("{size} processes ({variable} says so)"),
            _ => format!("this process as rank {} ({} says so)", self.rank, self.variable),
        }
    }

    pub fn has_company(&self) -> bool {
        self.fewest() > 1 || self.rank > 0
    }

    /// Whether it is sure that there are no other processes.
    pub fn is_alone(&self) -> bool {
        !self.has_company()
            && self.size.is_some_and(|it| it.0.ends_with("_SIZE") && !it.0.contains("LOCAL"))
    }

    pub fn foreign(&self) -> Box<Diagnostic> {
        Diagnostic::error(format!(
            "the launcher started {}, but the ranks cannot find each other: it does not \
             belong to the MPI of this stencilc, {}",
            self.evidence(),
            super::mpi::library_name(),
        ))
        .help(
            "use that MPI's own launcher (`mpirun.openmpi` or `mpiexec.mpich` on Debian), \
             or give `srun` the `--mpi` type that suits it",
        )
    }

    pub fn join(&self) -> Outcome<World> {
        if super::mpi::abi::library().is_none() {
            let message = format!(
                "a launcher started {}, but stencilc was built without MPI",
                self.evidence()
            );
            let help = "run it without the launcher, or build it with the feature `mpi`; the wheel needs mpi4py";
            return self.refuse(Diagnostic::error(message).help(help), 0);
        }
        match super::mpi::start() {
            Ok(world) if world.count > 1 || !self.has_company() => Outcome::Done(world),
            Ok(_) => {
                super::mpi::end();
                // Where the launcher gives no number, rank 0 cannot know that there are others.
                self.refuse(self.foreign(), if self.fewest() > 1 { 0 } else { 1 })
            }
            Err(refusal) => self.refuse(refusal, 0),
        }
    }

    fn refuse(&self, refusal: Box<Diagnostic>, speaker: usize) -> Outcome<World> {
        if self.rank == speaker { Outcome::Report(refusal) } else { Outcome::Silent }
    }
}

/// Whether Slurm started a shell, as `srun --pty bash` does, and that shell this process. It inherits
/// the variables of a step whose other tasks will never join it.
fn is_in_slurm_shell() -> bool {
    if number("SLURM_STEP_ID").is_some_and(|step| step >= SLURM_SPECIAL_STEPS) {
        return true;
    }
    // The tasks of an `srun` within such a shell may inherit its port, but have no terminal.
    let is_from_terminal =
        |task| task != std::process::id() as usize && File::open("/dev/tty").is_ok();
    is_set("SLURM_PTY_PORT")
        && number(SLURM_RANK) == Some(0)
        && number("SLURM_TASK_PID").is_none_or(is_from_terminal)
}

fn is_set(variable: &str) -> bool {
    std::env::var_os(variable).is_some()
}

fn number(variable: &str) -> Option<usize> {
    std::env::var(variable).ok()?.parse().ok()
}
