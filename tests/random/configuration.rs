//! The ways to run a program, and the reference that each must equal.
//!
//! The reference is the interpreter: on the program as written under `--strict-fp`, or if nothing in
//! it rounds, and else on the simplified program, which is the same for all devices and schedules.

use std::fmt::{self, Display};
use std::sync::Arc;

use itertools::Itertools;
use stencilc::{GradientMemory, Recipe, explain};
use stencilc_compiler::ir::Ir;
use stencilc_compiler::target::Cpu;
use stencilc_compiler::{Options, Pipeline, Target};
use stencilc_plan::{Candidate, Plan, Source};
use stencilc_runtime::Module;
use stencilc_runtime::execute::Forecast;
use stencilc_tests::{Command, compare_verdicts};

use crate::comparison::first_difference;
use crate::dice::Dice;
use crate::gradient::dot_product_test;
use crate::ranks::{self, Ending, Way};
use crate::setting::{MANY_COMPONENTS, Setting};
use crate::traits::{families, is_lone_strip, traits};

pub struct Configuration {
    target: Target,
    threads: usize,
    ranks: usize,
    /// Whether the ranks are processes of the command, and not threads.
    uses_mpi: bool,
    strict_fp: bool,
    /// Chooses among the schedules. Without it, the model's choices must be those that `explain` names.
    schedule_seed: Option<u64>,
    /// A processor to which small grids look large, so that they get the loops of large ones.
    small_host: Option<Cpu>,
    /// For a gradient, as a multiple of the least.
    budget: Option<f64>,
    /// Those of the setting.
    differentiated: bool,
    wide: bool,
    axis_count: usize,
    per_rank: bool,
    exact: bool,
    large: bool,
    many_components: bool,
}

impl Configuration {
    pub fn draw(dice: &Dice, setting: &Setting) -> Self {
        let on_gpu = dice.percent(match setting {
            Setting { tiled: true, .. } => 0,
            // The simulator takes long for these.
            Setting { large: true, .. } => 20,
            Setting { regular: true, lattice: false, .. } => 55,
            _ => 40,
        });
        let unless_tiled = |percent| dice.percent(if setting.tiled { 100 } else { percent });
        Self {
            target: if on_gpu {
                Target::Gpu { capability: dice.pick(&[70, 90, 90, 90]) }
            } else {
                Target::this_cpu(1)
            },
            threads: dice.pick(&[1, 1, 2, 3]),
            ranks: setting.ranks(),
            // Processes take as long to start as several programs to run.
            uses_mpi: (2..=4).contains(&setting.ranks()) && dice.percent(2),
            strict_fp: !setting.exact && dice.percent(55),
            schedule_seed: unless_tiled(78).then(|| dice.below(usize::MAX) as u64),
            small_host: (!on_gpu && !setting.large && unless_tiled(60)).then(|| Cpu {
                vector_bytes: dice.pick(&[16, 32, 64]),
                private_cache: 1
                    << dice.pick(if setting.tiled {
                        &[6, 7, 8, 10, 12]
                    } else {
                        &[7, 9, 12, 19, 20]
                    }),
                shared_cache: 0,
                few_cells: 0,
                slow_subnormals: true,
                slow_divider: true,
                slow_shared_cache: dice.percent(50),
                deep_queue: dice.percent(25),
                slow_split_loads: dice.percent(70),
                converts_on_adders: true,
                threads: 1,
            }),
            budget: (setting.differentiated && dice.percent(65))
                .then(|| dice.pick(&[1.0, 1.0, 1.3, 1.7, 2.5, 4.0])),
            differentiated: setting.differentiated,
            wide: setting.wide,
            axis_count: setting.axes.len(),
            per_rank: setting.per_rank,
            exact: setting.exact,
            large: setting.large,
            many_components: setting.fields.iter().any(|it| it.components == Some(MANY_COMPONENTS)),
        }
    }

    /// Gives the family of the schedule that really ran, and what else its plan holds.
    pub fn compare(&self, text: &str) -> Result<String, String> {
        let mut reference = check(text, if self.per_rank { self.ranks } else { 1 })?;
        if !self.strict_fp && !self.exact {
            reference =
                Pipeline::default().simplify(reference).map_err(|error| error.to_string())?;
        }
        let both_ways =
            Pipeline::default().differentiate(reference.clone()).map_err(|it| it.to_string())?;
        let expected = ranks::interpret(&both_ways);
        let expected = expected.map_err(|error| format!("the interpreter failed: {error}"))?;
        let verdict = self.wide.then(|| dot_product_test(&reference, &expected)).transpose()?;

        let sweeps_back =
            both_ways.steps.iter().any(|it| it.sweep.is_some() && it.name.starts_with("adjoint"));
        let ways =
            [(!both_ways.terms.is_empty(), " stored-terms"), (sweeps_back, " adjoint-sweep")];
        let stores: String = ways.iter().filter(|it| it.0).map(|it| it.1).collect();
        let verdict =
            format!("{}{stores}", verdict.map_or(String::new(), |word| format!(" {word}")));
        if std::env::var_os("REFERENCE_ONLY").is_some() {
            return Ok(format!("reference-only{verdict}"));
        }

        let small_host = self.small_host.filter(|_| !self.uses_mpi);
        let cpu = self.target.cpu().map(|&real| small_host.unwrap_or(real));
        let target =
            cpu.map_or(self.target, |cpu| Target::Cpu(Cpu { threads: self.threads as i64, ..cpu }));
        let options = Options { target, strict_fp: self.strict_fp };
        let ir = check(text, self.ranks)?;
        let compiled = Pipeline::default().compile(&ir, &options).map_err(|it| it.to_string())?;
        let compiled = Arc::new(compiled);
        let module = Module::new(compiled.clone()).map_err(|error| error.to_string())?;
        let schedule =
            self.schedule_seed.map(|seed| self.schedule(&Dice::new(seed), module.plan()));
        let gradient_memory = self.budget.map(|times| {
            (Forecast::all(module.plan()).first().map_or(0, |it| it.sizes(0).least_budget()) as f64
                * times) as u64
        });
        let way =
            Way { options, threads: self.threads, schedule: schedule.as_deref(), gradient_memory };
        let ending = if self.uses_mpi { self.launch(text, way) } else { ranks::run(&module, way) };
        let name = way.schedule.unwrap_or("the model's choice");
        let ending = ending.map_err(|error| format!("`{name}` failed: {error}"))?;
        if let Some(difference) = first_difference(&expected, &ending.output, self.exact) {
            return Err(format!("`{name}` differs in {difference}"));
        }
        let mut traits =
            traits(&compiled, if ending.is_scheduled { name } else { Candidate::PLAIN });
        if ending.is_scheduled && self.threads > 1 && is_lone_strip(name) {
            traits += " threads-on-lone-strip";
        }
        if ending.has_sections {
            traits += if self.ranks > 1 { " sections-on-ranks" } else { " sections-on-one-rank" };
        }
        traits += &verdict;
        if schedule.is_some() || self.uses_mpi {
            let families = if ending.is_scheduled {
                families(name, self.large)
            } else {
                Candidate::PLAIN.into()
            };
            return Ok(families + &traits);
        }
        let (device, targets) = match cpu {
            Some(_) => ("CPU", [target, Target::RECENT_GPU]),
            None => ("GPU", [Target::this_cpu(1), target]),
        };
        let report = explain(
            &ir,
            targets,
            self.strict_fp,
            GradientMemory::Given(gradient_memory.unwrap_or(1 << 30)),
        )
        .map_err(|it| it.render(false))?;
        // `explain` cannot know whether a `while`, or a loop with a `break`, runs long enough for a time block.
        let confirmed = compare_verdicts(
            &report,
            device,
            &ending.activities,
            !text.contains("while ") && !text.contains("break") && !self.differentiated,
        )?;
        Ok(format!("explained-{}{traits}", if confirmed > 0 { "blocks" } else { "plain" }))
    }

    fn schedule(&self, dice: &Dice, plan: &Plan) -> String {
        let names = plan.candidates().map(|candidate| &*candidate.name);
        let names = names.filter(|&name| name != Candidate::PLAIN).collect_vec();
        let family =
            |start: &'static str| names.iter().any(|it| it.starts_with(start)).then_some(start);
        let chosen = if self.target.cpu().is_some() {
            let in_place = family("inplace").filter(|_| dice.percent(80));
            let slabs = plan.steps.iter().any(|step| step.slabs.is_some()) && dice.percent(25);
            let in_place = in_place.map(|_| dice.word("inplace inplace inplace inplace-untiled"));
            let chosen = in_place.or(slabs.then_some("buffered")).or(family("skew"));
            let uncut = names.iter().copied().filter(|it| {
                chosen.is_some_and(|family| it.starts_with(family)) && is_lone_strip(it)
            });
            dice.among(uncut).filter(|_| self.threads > 1).or(chosen)
        } else {
            // Most candidates are streams of one step, which would crowd out the others.
            let fused = names.iter().copied().filter(|name| !name.starts_with("stream"));
            dice.among(fused)
                .filter(|_| dice.percent(60))
                .or_else(|| dice.among(names.iter().copied()))
        };
        chosen.filter(|_| dice.percent(92)).unwrap_or(Candidate::PLAIN).into()
    }

    /// Runs the command under MPI, whose output does not say whether the schedule applied.
    fn launch(&self, text: &str, way: Way) -> Result<Ending, String> {
        let folder = tempfile::tempdir().expect("a scratch folder");
        std::fs::write(folder.path().join("test.stn"), text).expect("it can be written");
        let device = if self.target.cpu().is_some() { "cpu" } else { "cuda" };
        let command = Command::run("test.stn").args([
            "--quiet",
            "--device",
            device,
            "--threads",
            &way.threads.to_string(),
        ]);
        let command = command.args(self.strict_fp.then_some("--strict-fp"));
        let command =
            command.args(way.gradient_memory.map(|bytes| format!("--gradient-memory={bytes}")));
        let mut command = command.folder(folder.path()).ranks(self.ranks);
        if let Target::Gpu { capability } = self.target {
            command = command.env("STENCILC_SIM_CAPABILITY", format!("{}.0", capability / 10));
        }
        let exit = command.args(way.schedule.iter().flat_map(|name| ["--schedule", name])).exit();
        match exit.status {
            Some(0) => Ok(Ending { output: exit.stdout, ..Ending::default() }),
            status => Err(format!("status {status:?}: {}", exit.stderr)),
        }
    }
}

/// Words that a long run counts.
impl Display for Configuration {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        match self.target {
            Target::Gpu { capability } => write!(out, "gpu sm_{capability}")?,
            Target::Cpu(_) => write!(out, "cpu threads={}", self.threads)?,
        }
        if let Some(host) = self.small_host.filter(|_| !self.uses_mpi) {
            write!(out, " small-caches vectors={}", host.vector_bytes)?;
        }
        if self.many_components {
            write!(out, " many-components")?;
        }
        self.budget.map_or(Ok(()), |times| write!(out, " budget={times}"))?;
        let arithmetic = match (self.strict_fp, self.exact) {
            (true, _) => "strict",
            (_, true) => "exact",
            _ => "simplified",
        };
        let mpi = if self.uses_mpi { " mpi" } else { "" };
        let large = if self.large { " large" } else { "" };
        write!(out, " ranks={}{mpi} axes={}{large} {arithmetic}", self.ranks, self.axis_count)
    }
}

fn check(text: &str, ranks: usize) -> Result<Ir, String> {
    let source = Source { name: "test.stn".into(), text: text.into() };
    Ok(Recipe::of_source(source, &[], ranks).map_err(|failure| failure.render(false))?.1)
}
