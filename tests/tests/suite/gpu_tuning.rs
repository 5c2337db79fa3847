//! The GPU's tuner on the simulator's made-up clock, and candidates that cannot run.

use std::fs;

use itertools::Itertools;
use serde_json::Value;
use stencilc::PlanFile;
use stencilc_plan::{Candidate, Group, Plan, Strategy};
use stencilc_tests::{Command, Exit, Program};

/// `idle` brings the values to what is worth tuning, and costs the simulator nothing.
const SMALL: &str = r#"param steps = 400
    grid g [x: 40, y: 24]
    grid large [i: 200_000]
    field u: f32 on g boundary(constant(0))
    field idle: u8 on large
    stencil step { u = 0.25 * (u[x-1] + u[x+1] + u[y-1] + u[y+1]) + 0.125 }
    run { u = (7*x + 13*y) % 64 / 64; repeat steps { step() }; print "{sum(f64(u)**2)}" }"#;

/// Large enough for the model to prefer another schedule to the plain one.
const LARGE: &str = r#"grid g [x: 768, y: 768]
    field u: f32 on g boundary(constant(0))
    stencil step { u = 0.25 * (u[x-1] + u[x+1] + u[y-1] + u[y+1]) + 0.125 }
    run { repeat 2 { step() }; print "{u[x = 1, y = 700]} {u[x = 384, y = 0]}" }"#;

/// A program, with the plan that it has on so many ranks.
struct Case {
    program: Program,
    plan: Plan,
    ranks: usize,
    /// What it prints on the CPU.
    expected: String,
}

impl Case {
    fn new(text: &str, ranks: usize) -> Self {
        let program = Program::new(text);
        let build = Command::new(["build", "test.stn", "-o", "out", "--ranks", &ranks.to_string()]);
        build.folder(program.folder()).succeed();
        let file: Value =
            serde_json::from_slice(&fs::read(program.file("out/test.plan.json")).unwrap()).unwrap();
        let plan = serde_json::from_value(file["plan"].clone()).unwrap();
        let expected = program.run().on_cpu().args(["--no-tune"]).succeed().stdout;
        Self { program, plan, ranks, expected }
    }

    fn group(&self) -> &Group {
        self.plan.groups().find(|(_, group)| group.name == "step").unwrap().1
    }

    fn candidates(&self) -> &[Candidate] {
        &self.group().candidates
    }

    fn others_than_plain(&self) -> Vec<&Candidate> {
        self.candidates().iter().filter(|it| it.name != Candidate::PLAIN).collect()
    }

    fn kernels(&self, candidate: &Candidate) -> Vec<&str> {
        let own = self.group().steps.iter().filter(|_| candidate.strategy == Strategy::Plain);
        let launches = own.flat_map(|step| &self.plan.steps[step.0].launches);
        launches
            .chain(candidate.launches(&self.plan))
            .map(|it| &*self.plan.kernels[it.kernel.0].name)
            .collect()
    }

    /// An iteration takes 1000 s, or as many as are given; so real compiling counts for nothing.
    fn clock(&self, seconds_per_iteration: &[(&Candidate, u64)]) -> String {
        let usual = self.candidates().iter().map(|candidate| (candidate, 1000));
        let times =
            seconds_per_iteration.iter().copied().chain(usual).flat_map(|(candidate, seconds)| {
                let each = seconds * candidate.iterations;
                self.kernels(candidate).into_iter().map(move |kernel| format!(",{kernel}={each}"))
            });
        format!("0.001{}", times.format(""))
    }

    fn command(&self, path: &str) -> Command {
        let command = Command::run(path).folder(self.program.folder()).ranks(self.ranks);
        command.on_simulator().env("XDG_CACHE_HOME", self.program.file("cache"))
    }

    /// The schedule that the run ends on, and its notes.
    fn outcome(&self, command: &Command) -> (String, Vec<String>) {
        let Exit { stdout, stderr, .. } = command.succeed();
        assert_eq!(stdout, self.expected);
        let schedule = stderr.split_once(" for step\n").or(stderr.rsplit_once(" for step"));
        let schedule = schedule.unwrap().0.rsplit(' ').next().unwrap().into();
        (schedule, stderr.lines().filter(|it| it.starts_with("note")).map_into().collect())
    }
}

#[test]
fn a_contest_finds_the_fastest_on_the_slowest_rank_and_the_next_run_starts_there() {
    let case = Case::new(SMALL, 2);
    let [lopsided, .., fastest] = case.others_than_plain()[..] else { panic!("too few") };
    let words =
        format!("env STENCILC_SIM_CLOCK={}", case.clock(&[(lopsided, 100), (fastest, 500)]));
    let run = case.command("test.stn").env("STENCILC_SIM_CLOCK", case.clock(&[(fastest, 500)]));
    assert_eq!(case.outcome(&run.clone().on_rank(0, &words)), (fastest.name.clone(), vec![]));

    let counts = case.program.file("counts");
    assert_eq!(case.outcome(&run.env("STENCILC_SIM_STATS", &counts)).0, fastest.name);
    let counts = fs::read_to_string(counts).unwrap();
    let has_run = |it: &&Candidate| counts.contains(&format!("\"{}\"", case.kernels(it)[0]));
    assert_eq!(case.others_than_plain().into_iter().filter(has_run).collect_vec(), [fastest]);

    let folders = fs::read_dir(case.program.file("cache/stencilc")).unwrap();
    let folders = folders.map(|entry| entry.unwrap().file_name()).sorted().collect_vec();
    assert_eq!(folders, ["code", "made-up-schedules"], "no run on a card reads these timings");
}

#[test]
fn a_profile_takes_nothing_from_the_made_up_clock() {
    let program = Program::new(SMALL);
    let run = program.run().on_simulator().define("steps", 2).args(["--profile", "--no-tune"]);
    let heading = |exit: Exit| exit.stderr.lines().next().unwrap().split_whitespace().join(" ");
    assert_eq!(
        heading(run.clone().env("STENCILC_SIM_CLOCK", "1").succeed()),
        heading(run.succeed())
    );
}

#[test]
fn a_challenger_that_one_rank_cannot_load_or_launch_is_passed_over_by_all() {
    let case = Case::new(SMALL, 2);
    let [broken, .., second] = case.others_than_plain()[..] else { panic!("too few") };
    let clock = case.clock(&[(broken, 100), (second, 500)]);
    for call in ["cuModuleLoadDataEx", "cuLaunchKernel"] {
        let words = format!("env STENCILC_SIM_REFUSE={call}:{}", case.kernels(broken).join(","));
        let run = case.command("test.stn").env("STENCILC_SIM_CLOCK", &clock).on_rank(1, &words);
        let (schedule, notes) = case.outcome(&run);
        assert_eq!(schedule, second.name);
        let says =
            |note: &str| [call, &broken.name, "on rank 1"].iter().all(|it| note.contains(it));
        assert!(matches!(&notes[..], [note] if says(note)), "{notes:?}");
        fs::remove_dir_all(case.program.file("cache")).unwrap();
    }
}

#[test]
fn the_models_choice_gives_way_unless_the_user_has_named_it() {
    let case = Case::new(LARGE, 1);
    let first = &case.candidates()[0].name;
    assert_ne!(first, Candidate::PLAIN);
    let all = case.others_than_plain().into_iter().flat_map(|it| case.kernels(it)).join(",");
    for call in ["cuModuleLoadDataEx", "cuLaunchKernel"] {
        let run = case.command("test.stn").env("STENCILC_SIM_REFUSE", format!("{call}:{all}"));
        let (schedule, notes) = case.outcome(&run);
        assert_eq!((&*schedule, notes.len()), (Candidate::PLAIN, 1));
        let error = run.clone().args(["--schedule", first]).fail(1);
        assert!(error.contains(call) && !error.contains("note"), "{error}");
        if call == "cuModuleLoadDataEx" {
            assert_eq!(case.outcome(&run.args(["--schedule", "plain"])).1, [""; 0]);
        }
    }
}

#[test]
fn a_built_program_runs_on_a_card_with_too_little_shared_memory_and_no_fault_is_hidden() {
    let mut case = Case::new(&LARGE.replace("run {", "run { u[x in 0..1] = 1;"), 1);
    let kernels = case.others_than_plain().into_iter().flat_map(|it| it.launches(&case.plan));
    for kernel in kernels.map(|launch| launch.kernel).collect_vec() {
        case.plan.kernels[kernel.0].shared_bytes = 1 << 20;
    }
    let paths = ["out/test.plan.json", "out/test.ptx"].map(|name| case.program.file(name));
    let mut file: Value = serde_json::from_slice(&fs::read(&paths[0]).unwrap()).unwrap();
    file["plan"] = serde_json::to_value(&case.plan).unwrap();
    let rewrite = |ptx: &str| {
        let file: PlanFile = serde_json::from_str(&file.to_string()).unwrap();
        for (path, text) in paths.iter().zip(file.sealed_with(ptx).unwrap()) {
            fs::write(path, text).unwrap();
        }
    };
    let ptx = fs::read_to_string(&paths[1]).unwrap();
    rewrite(&ptx);
    let (schedule, notes) = case.outcome(&case.command("out"));
    assert_eq!(schedule, Candidate::PLAIN);
    assert!(matches!(&notes[..], [note] if note.contains("bytes of shared memory")), "{notes:?}");

    rewrite(&ptx.replace("ret;", "trap;"));
    let error = case.command("out").fail(1);
    assert!(error.contains("(error 715)") && !error.contains("note"), "{error}");
}
