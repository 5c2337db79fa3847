//! Every example checks itself, leaves a picture or a table, and prints the same on any ranks.

use stencilc_tests::{Command, check_all, programs_in};

/// The params that make an example small, and whether it is then small enough for the simulator.
pub fn small(name: &str) -> (&'static [(&'static str, &'static str)], bool) {
    match name {
        "deposit" => (&[("n", "24")], true),
        "elastic_waves" => (&[("n", "16")], true),
        "gray_scott" => (&[("n", "48"), ("steps", "200")], true),
        "heat3d" => (&[("n", "24"), ("steps", "10")], true),
        "migration" => (&[("nx", "120"), ("nz", "100"), ("shots", "2")], false),
        "ocean" => (&[("n", "24"), ("years", "2")], false),
        "taylor_green" => (&[("depth", "4"), ("steps", "5")], true),
        "two_stream" => (&[("n", "32"), ("particles", "1024")], true),
        "shallow_water" => (&[("n", "32")], true),
        "vortex_street" => (&[("diameter", "14"), ("mean", "0.07"), ("periods", "14")], false),
        "five_point" | "poisson_cg" | "sod" | "vertical_diffusion" => (&[], true),
        _ => (&[], false),
    }
}

#[test]
fn examples_pass_their_own_checks_everywhere() {
    check_all(programs_in("examples"), |program| {
        let name = program.file_stem().unwrap().to_str().unwrap();
        let (params, suits_simulator) = small(name);
        let command = params
            .iter()
            .fold(Command::run(&program), |command, (name, value)| command.define(name, value));
        let mut runs = vec![command.clone().on_cpu(), command.clone().on_cpu().ranks(4)];
        runs.extend(suits_simulator.then(|| command.on_gpu()));
        let mut results = Vec::new();
        for run in runs {
            let folder = tempfile::tempdir().unwrap();
            let exit = run.folder(folder.path()).exit();
            let left = ["png", "csv"]
                .map(|kind| std::fs::read(folder.path().join(name).with_extension(kind)));
            match left.into_iter().find_map(Result::ok) {
                Some(file) if exit.stdout.ends_with("ok\n") => results.push((exit.stdout, file)),
                _ => return Err(format!("{name}: {exit:?}")),
            }
        }
        let agree = |result| result == &results[0];
        if results.iter().all(agree) { Ok(()) } else { Err(format!("{name} differs between runs")) }
    });
}
