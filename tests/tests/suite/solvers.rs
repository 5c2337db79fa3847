//! The solvers of the benchmark agree with their peers, and with the interpreter under their schedules.

use stencilc_tests::{Backend, Command, Job, Program, check_all, repository};

const CPU: Backend = Backend::Cpu { threads: 2 };

fn job(name: &str, n: usize, (count, value): (&str, usize)) -> Job {
    Job::file(&repository(&format!("bench/applications/{name}.stn")))
        .define("n", n)
        .define(count, value)
}

/// The checksums and tolerances are those of `bench/applications/time_peer.py --small`.
#[test]
fn checksums_are_those_of_the_peers() {
    let cases = [
        (job("cg", 30, ("iterations", 20)), 4007109.903804, 1e-9),
        (job("weno", 20, ("steps", 3)), 15.52379529811, 1e-9),
        (job("advect", 40, ("steps", 20)), 15.84627543273, 1e-5),
        (job("shot", 40, ("steps", 100)), 397.3769699906, 1e-4),
        (job("sphere", 16, ("samples", 6)), 0.4395315737618, 1e-9),
    ];
    check_all(cases, |(job, expected, tolerance): (Job, f64, f64)| {
        let output = job.run(CPU).output;
        let found: f64 = output.split_once("checksum ").unwrap().1.trim().parse().unwrap();
        if (found / expected - 1.0).abs() < tolerance {
            Ok(())
        } else {
            Err(format!("{found} for {expected}"))
        }
    });
}

#[test]
fn weno_in_stages_gives_the_interpreters_bits() {
    job("weno", 17, ("steps", 1)).strict_fp().validate().run(CPU);
}

#[test]
fn a_further_runge_kutta_stage_compiles_no_further_reconstruction() {
    let subroutines = |text: &str| {
        let program = Program::new(text);
        let build = ["build", "test.stn", "-D", "n=32", "--emit", "asm", "--output", "."];
        Command::new(build).folder(program.folder()).succeed();
        let assembly = std::fs::read_to_string(program.file("test.s")).unwrap();
        let calls =
            assembly.lines().filter(|it| it.contains("\tsubroutine") && !it.contains("\t."));
        [assembly.matches("\nsubroutine").count(), calls.count()]
    };
    let text = std::fs::read_to_string(repository("bench/applications/weno.stn")).unwrap();
    let [defined, called] = subroutines(&text);
    let [defined_for_two, called_by_two] = subroutines(&text.replace("stage(1/3, dt)", ""));
    assert!(called > called_by_two, "{called} calls, and {called_by_two}");
    assert_eq!(defined, defined_for_two);
}

/// Without `--strict-fp` a cell's two faces share their smoothness indicators.
#[test]
fn weno_has_the_same_bits_on_the_gpu_and_on_several_ranks() {
    let checksum = |command: Command| {
        let output = command.define("n", 17).define("steps", 1).succeed().stdout;
        output.split_once("checksum").unwrap().1.to_owned()
    };
    let text = std::fs::read_to_string(repository("bench/applications/weno.stn")).unwrap();
    let program = Program::new(&text.replace(":.12e}", "}"));
    let expected = checksum(program.run().on_cpu());
    assert_eq!(checksum(program.run().on_gpu()), expected);
    assert_eq!(checksum(program.run().on_gpu().ranks(2)), expected);
}

#[test]
fn the_reductions_of_cg_go_through_the_tiles() {
    for ranks in [1, 2] {
        let job = job("cg", 40, ("iterations", 4)).ranks(ranks).schedule("skew");
        let ir = job.host_ir();
        assert!(ir.contains("shares a kernel with assign_u, assign_r"), "{ir}");
        assert!(ir.contains("assign_p overlaps its reduction"), "{ir}");
        let blocks = job.strict_fp().validate().run(CPU).statistics[0].scheduled_blocks;
        // `p` and its product's sum are one block, and `u`, `r` and theirs another.
        assert_eq!(blocks, 4 + 3);
    }
}
