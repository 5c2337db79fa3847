//! Every collective, element type and root on random data, against their definitions: through MPI
//! from the host, from the GPU by way of pinned memory, and from the GPU by a CUDA-aware MPI.

use std::path::{Path, PathBuf};

use fastrand::Rng;
use itertools::{Itertools, iproduct};
use stencilc_tests::{Command, repository};

const RANKS: usize = 3;
/// Enough for MPI to take its vector loops.
const EACH: usize = 22;
const COUNT: usize = RANKS * EACH;
const UNTOUCHED: f64 = 77.0;
const TYPES: [&str; 5] = ["u8", "i32", "i64", "f32", "f64"];

/// A program, and what it must print.
#[derive(Default)]
struct Script {
    declarations: String,
    statements: String,
    output: String,
}

impl Script {
    fn of_everything() -> Self {
        let (mut script, mut random) = (Self::default(), Rng::with_seed(1));
        for ty in TYPES {
            // Reals are such that sums and products are exact in any order. Bytes wrap.
            let mut value = || match ty {
                "u8" => f64::from(random.u8(..)),
                "i32" | "i64" => f64::from(random.i32(-999..999)),
                _ => f64::from(2 * random.i32(-30..30) + 1) / 4.0,
            };
            let data: [Vec<f64>; RANKS] = [(); _].map(|()| (0..COUNT).map(|_| value()).collect());
            script.add_type(ty, &data);
        }
        script
    }

    fn add_type(&mut self, ty: &str, data: &[Vec<f64>; RANKS]) {
        let rows = data.iter().map(|row| list(ty, row)).join(", ");
        self.declarations += &format!(
            "const data_{ty} = [{rows}]\nbuffer send_{ty}: {ty}[{COUNT}]\n{}",
            [EACH, COUNT, RANKS * COUNT]
                .map(|n| format!("buffer got_{ty}_{n}: {ty}[{n}]\n"))
                .concat()
        );
        self.statements += &format!("send_{ty} = [data_{ty}[rank, i] for i in 0..{COUNT}]\n");
        let spec = if ty.starts_with('f') { ":.6f" } else { "" };
        let mut case = |name: &str, rest: String, result: &dyn Fn(usize) -> Option<Vec<f64>>| {
            let results = (0..RANKS).map(result).collect_vec();
            let len = results.iter().flatten().next().unwrap().len();
            let got = format!("got_{ty}_{len}");
            self.statements += &format!(
                "{got} = {UNTOUCHED}\n{got} = {name}(send_{ty}{rest})\nprint each \"{name}{rest} {ty} {{{got}{spec}}}\"\n"
            );
            for result in results {
                let values = list(ty, &result.unwrap_or(vec![UNTOUCHED; len]));
                self.output += &format!("{name}{rest} {ty} {values}\n");
            }
        };
        let part = |from: usize, to: usize| data[from][to * EACH..][..EACH].to_vec();
        case("allgather", String::new(), &|_| Some(data.concat()));
        case("alltoall", String::new(), &|to| {
            Some((0..RANKS).flat_map(|from| part(from, to)).collect())
        });
        for root in 0..RANKS {
            let rest = || format!(", root = {root}");
            case("gather", rest(), &|rank| (rank == root).then(|| data.concat()));
            case("scatter", rest(), &|rank| Some(part(root, rank)));
            case("broadcast", rest(), &|_| Some(data[root].clone()));
        }
        type Combine = fn(f64, f64) -> f64;
        let operators: [(_, Combine); 4] =
            [("sum", |a, b| a + b), ("prod", |a, b| a * b), ("min", f64::min), ("max", f64::max)];
        for (operator, combine) in operators {
            let of_first = |ranks: usize| {
                (0..COUNT).map(|i| data[..ranks].iter().map(|row| row[i]).reduce(combine)).collect()
            };
            case("allreduce", format!(", {operator}"), &|_| of_first(RANKS));
            case("scan", format!(", {operator}"), &|rank| of_first(rank + 1));
            case("exscan", format!(", {operator}"), &of_first);
            for root in 0..RANKS {
                let rest = format!(", {operator}, root = {root}");
                case("reduce", rest, &|rank| of_first(RANKS).filter(|_| rank == root));
            }
        }
    }

    fn check(&self, configure: impl FnOnce(Command) -> Command) {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("collectives.stn");
        std::fs::write(&path, format!("{}run {{\n{}}}", self.declarations, self.statements))
            .unwrap();
        let printed = configure(Command::run(&path).ranks(RANKS)).succeed().stdout;
        for (actual, expected) in printed.lines().zip_eq(self.output.lines()) {
            assert_eq!(actual, expected);
        }
    }
}

fn list(ty: &str, values: &[f64]) -> String {
    let text = |&value: &f64| match ty {
        "u8" => (value as i64 as u8).to_string(),
        "i32" | "i64" => (value as i64).to_string(),
        _ => format!("{value:.6}"),
    };
    format!("[{}]", values.iter().map(text).join(", "))
}

/// Makes MPI take the simulator's device pointers, and counts the calls that had one.
struct Shim {
    folder: tempfile::TempDir,
}

impl Shim {
    fn build() -> Self {
        let shim = Self { folder: tempfile::tempdir().unwrap() };
        let mut compiler = std::process::Command::new("mpicc.openmpi");
        compiler.args(["-shared", "-fPIC"]).arg(repository("tests/simulator/cuda-aware-mpi.c"));
        assert!(compiler.arg("-o").arg(shim.file("shim.so")).status().unwrap().success());
        shim
    }

    fn file(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    fn around(&self, command: Command) -> Command {
        let preload = format!("LD_PRELOAD={}", self.file("shim.so").display());
        command.on_simulator().env("STENCILC_SHIM_LOG", self.file("log")).through(["env", &preload])
    }

    /// For each rank of the last run.
    fn device_calls(&self) -> Vec<usize> {
        let log = std::fs::read_to_string(self.file("log")).unwrap();
        std::fs::remove_file(self.file("log")).unwrap();
        log.lines().map(|line| line.parse().unwrap()).collect()
    }
}

#[test]
fn from_the_host() {
    Script::of_everything().check(Command::on_cpu);
}

#[test]
fn from_the_gpu() {
    Script::of_everything().check(Command::on_gpu);
}

#[test]
fn from_the_gpu_by_a_cuda_aware_mpi() {
    let (script, shim) = (Script::of_everything(), Shim::build());
    script.check(|command| shim.around(command));
    assert_eq!(shim.device_calls(), [script.output.lines().count() / RANKS; RANKS]);
}

#[test]
fn halos_go_to_a_cuda_aware_mpi_in_device_memory_unless_that_is_turned_off() {
    let shim = Shim::build();
    let programs = ["bench/programs/box27.stn", "tests/programs/pull_order.stn"].map(repository);
    let run = |program: &Path| {
        let command = Command::run(program).args(["--strict-fp", "--validate"]).ranks(2);
        if program == programs[0] { command.define("n", 10).define("steps", 3) } else { command }
    };
    for (program, is_direct) in iproduct!(&programs, [true, false]) {
        let flag = (!is_direct).then_some("--no-cuda-aware-mpi");
        shim.around(run(program).args(flag)).succeed();
        let used = shim.device_calls().into_iter().map(|calls| calls > 0).collect_vec();
        assert_eq!(used, [is_direct; 2], "{}", program.display());
    }
}
