//! The GPU's streaming schedules: the bits of the plain one, no spills, and little traffic.

use std::fs;
use std::path::{Path, PathBuf};

use itertools::Itertools;
use stencilc::Recipe;
use stencilc_compiler::{Compiled, Options, Pipeline, Target};
use stencilc_plan::{Candidate, KernelSource};
use stencilc_tests::{Command, Counts, check_all, programs_in, repository};

const WORKLOADS: [&str; 6] = ["jacobi2d", "heat3d", "box27", "wave3d", "hdiff", "lbm19"];
const SECTOR_BYTES: f64 = 32.0;

fn workload(name: &str) -> PathBuf {
    repository(&format!("bench/programs/{name}.stn"))
}

fn compiled(program: &Path, capability: u32) -> Compiled {
    let (_, ir) = Recipe::read(program, &[], 1).expect("the program is valid");
    Pipeline::default()
        .compile(&ir, &Options { target: Target::Gpu { capability }, strict_fp: false })
        .expect("it compiles")
}

fn candidates(compiled: &Compiled) -> impl Iterator<Item = &Candidate> {
    compiled.plan().candidates()
}

fn ptx_of(compiled: &Compiled, candidate: &Candidate, capability: u32) -> String {
    let kernels = candidate.launches(compiled.plan()).map(|launch| launch.kernel).collect_vec();
    compiled.ptx(&kernels, capability).unwrap()
}

/// What a run prints, and the files that it saves.
fn results(command: Command) -> (String, Vec<Vec<u8>>) {
    let folder = tempfile::tempdir().unwrap();
    let output = command.folder(folder.path()).succeed().stdout;
    let files = fs::read_dir(folder.path()).unwrap().map(|entry| entry.unwrap().path()).sorted();
    (output, files.map(|file| fs::read(file).unwrap()).collect())
}

#[test]
fn the_best_stream_of_each_depth_and_way_to_load_gives_the_bits_of_the_cpu() {
    check_all(programs_in("tests/streams"), |program| {
        let expected = results(Command::run(&program).on_cpu());
        assert!(!expected.1.is_empty(), "{program:?} saves nothing");
        let compiled = compiled(&program, 90);
        let streams = candidates(&compiled).filter(|candidate| candidate.name.contains("stream"));
        let streams = streams.unique_by(|it| (it.iterations, it.name.ends_with("registers")));
        let streams = streams.map(|candidate| candidate.name.as_str()).collect_vec();
        assert!(!streams.is_empty(), "{program:?} has no streaming schedule");

        let on = |capability, schedule| {
            let command = Command::run(&program).on_simulator().args(["--schedule", schedule]);
            (command.env("STENCILC_SIM_CAPABILITY", capability), schedule, capability)
        };
        let runs = streams.into_iter().map(|schedule| on("9.0", schedule));
        let mut runs = runs.chain([on("9.0", Candidate::PLAIN), on("7.0", "stream")]);
        match runs.find(|(command, ..)| results(command.clone()) != expected) {
            Some((_, schedule, card)) => Err(format!("{program:?} differs: {schedule} on {card}")),
            None => Ok(()),
        }
    });
}

#[test]
fn from_sm_80_on_streams_load_through_a_ring_in_dynamic_shared_memory() {
    for (capability, has_ring) in [(70, false), (75, false), (80, true)] {
        let compiled = compiled(&workload("box27"), capability);
        let best = candidates(&compiled).next().unwrap();
        let ptx = ptx_of(&compiled, best, capability);
        let kernel = best.launches(compiled.plan()).next().unwrap().kernel;
        let found = [
            ptx.contains("cp.async.cg.shared.global"),
            ptx.contains(".extern .shared"),
            compiled.plan().kernels[kernel.0].shared_bytes > 48 << 10,
            !ptx.contains("ld.global"),
        ];
        assert_eq!(found, [has_ring; 4], "{} on sm_{capability}", best.name);
    }
}

#[test]
fn the_tuner_gets_candidates_that_differ_in_loads_depth_and_tile() {
    let compiled = compiled(&workload("heat3d"), 90);
    let [best, others @ ..] = &candidates(&compiled).collect_vec()[..] else { panic!("none") };
    let row_cells = |it: &Candidate| it.name.split(['-', 'x']).nth(2).map(str::to_owned);
    let rivals = others.iter().filter(|it| it.iterations == best.iterations).collect_vec();
    assert!(rivals.iter().any(|it| row_cells(it) != row_cells(best)));
    assert!(others.iter().any(|it| it.iterations > 1 && it.iterations != best.iterations));
    let prefetching = rivals.iter().find(|it| it.name.ends_with("-registers")).unwrap();
    assert!(!ptx_of(&compiled, prefetching, 90).contains("cp.async"));
}

#[test]
fn a_tile_that_the_model_does_not_offer_gives_way_to_one_that_it_does() {
    let command = Command::run(repository("tests/streams/wide.stn")).on_gpu();
    let folder = tempfile::tempdir().unwrap();
    let exit = command.args(["--schedule", "time4-stream-4"]).folder(folder.path()).succeed();
    for part in ["taking the schedule `time4-stream`, as no loop has", "schedules: time4-stream-"] {
        assert!(exit.stderr.contains(part), "{}", exit.stderr);
    }
}

#[test]
fn streams_give_the_same_bits_on_the_boundary_regions_of_several_ranks() {
    for (name, schedule) in [("wide", "time4"), ("planes", "stream"), ("residual", "stream")] {
        let command = Command::run(repository(&format!("tests/streams/{name}.stn")));
        let streamed = command.clone().on_gpu().ranks(3).args(["--schedule", schedule]);
        assert!(results(streamed) == results(command.on_cpu()), "{name}");
    }
}

#[test]
fn no_candidate_of_a_workload_spills_at_full_size() {
    let assembler = repository(".tools/bin/ptxas");
    if !assembler.exists() {
        return eprintln!("skipped: no ptxas; scripts/setup installs it");
    }
    let folder = tempfile::tempdir().unwrap();
    check_all(WORKLOADS.into_iter().cartesian_product([70, 80, 90]), |(name, capability)| {
        let compiled = compiled(&workload(name), capability);
        let launches = candidates(&compiled).flat_map(|choice| choice.launches(compiled.plan()));
        let kernels = launches.map(|launch| launch.kernel).unique().collect_vec();
        fs::write(folder.path().join("k.ptx"), compiled.ptx(&kernels, capability).unwrap())
            .unwrap();
        let mut command = std::process::Command::new(&assembler);
        command.current_dir(folder.path()).args(["-v", &format!("-arch=sm_{capability}"), "k.ptx"]);
        let output = command.output().unwrap();
        let report = String::from_utf8(output.stderr).unwrap();
        let clean = report.matches(" 0 bytes spill stores, 0 bytes spill loads").count();
        let fits = output.status.success() && kernels.len() > 1 && clean == kernels.len();
        fits.then_some(()).ok_or(format!("{name} on sm_{capability}:\n{report}"))
    });
}

#[test]
fn code_grows_in_proportion_to_the_depth() {
    let compiled = compiled(&workload("jacobi2d"), 90);
    let [shallow, deep] = ["time6-stream-128", "time12-stream-128"].map(|name| {
        let candidate = candidates(&compiled).find(|candidate| candidate.name == name).expect(name);
        ptx_of(&compiled, candidate, 90).lines().count() as f64
    });
    assert!(deep < 2.2 * shallow, "{shallow} lines grow to {deep}");
}

/// The simulator's counts for the kernel that takes a workload's steps, as the model schedules it.
struct Traffic {
    loaded_sector_use: f64,
    stored_sector_use: f64,
    /// In whole sectors.
    bytes: f64,
}

fn counts(name: &str, n: i64, steps: i64) -> Traffic {
    counts_of(Command::run(workload(name)), n, steps)
}

fn counts_of(command: Command, n: i64, steps: i64) -> Traffic {
    let counts = Counts::of(command.define("n", n).define("steps", steps).args(["--no-tune"]));
    let is_step = |kernel: &str| kernel.starts_with("step_") && !kernel.contains("copy");
    let total = |key: &str| counts.total_where(is_step, key) as f64;
    assert!(total("launches") > 0.0, "no step ran");
    let [loaded, stored] =
        ["sectors_loaded", "sectors_stored"].map(|key| total(key) * SECTOR_BYTES);
    Traffic {
        loaded_sector_use: total("bytes_loaded") / loaded,
        stored_sector_use: total("bytes_stored") / stored,
        bytes: loaded + stored,
    }
}

impl Traffic {
    fn assert_sectors_are_used(&self, name: &str) {
        let (loaded, stored) = (self.loaded_sector_use, self.stored_sector_use);
        assert!(loaded >= 0.9 && stored >= 0.9, "{name} uses {loaded} and {stored} of a sector");
    }
}

#[test]
fn time_blocking_cuts_the_traffic() {
    // With the cells of the grid, the bytes of one, and the least gain on one read and one write.
    let cases = [("jacobi2d", 768, 8, 768 * 768, 4, 4.0), ("heat3d", 96, 4, 96 * 96 * 96, 8, 2.0)];
    for (name, n, steps, cells, bytes, least_gain) in cases {
        let counts = counts(name, n, steps);
        counts.assert_sectors_are_used(name);
        let gain = (2 * bytes * cells * steps) as f64 / counts.bytes;
        assert!(gain >= least_gain, "{name} moves only {gain} times less");
    }
}

#[test]
fn the_other_workloads_use_nine_tenths_of_each_sector() {
    for (name, n, steps) in
        [("box27", 96, 2), ("wave3d", 96, 1), ("hdiff", 96, 2), ("lbm19", 72, 1)]
    {
        counts(name, n, steps).assert_sectors_are_used(name);
    }
}

#[test]
fn half_precision_storage_halves_the_sectors_of_lattice_boltzmann() {
    let text = fs::read_to_string(workload("lbm19")).unwrap();
    let text = text.replace("[x: n, y: n, z: n]", "[x: 32, y: 32, z: n]");
    let [single, half] = ["f32[19]", "f16[19]"].map(|element| {
        let program = stencilc_tests::Program::new(&text.replace("f32[19]", element));
        counts_of(program.run().args(["--schedule", "stream"]), 256, 1).bytes
    });
    let ratio = half / single;
    assert!(ratio < 0.53, "{ratio}");
}
