//! The benchmark programs give the same bits on every device, rank count, thread count and layout.

use stencilc_tests::{Backend, Command, Job, repository};

/// What the NumPy references give for `n = 24` and `steps = 3`.
const CHECKSUMS: [(&str, &str); 6] = [
    ("jacobi2d", "1.193222558e+02"),
    ("heat3d", "2.971874880e+03"),
    ("box27", "2.605242138e+03"),
    ("wave3d", "2.755425683e+03"),
    ("hdiff", "1.198553767e+04"),
    ("lbm19", "3.360728503e-01"),
];

fn source(name: &str) -> String {
    std::fs::read_to_string(repository(&format!("bench/programs/{name}.stn"))).unwrap()
}

fn job(text: &str, n: usize) -> Job {
    Job::text(text).define("n", n).define("steps", 3)
}

fn checksum(output: &str) -> &str {
    output.split_once("checksum ").expect("it prints a checksum").1.trim_end()
}

#[test]
fn checksums_on_the_interpreter_and_the_cpu() {
    for (name, expected) in CHECKSUMS {
        let job = job(&source(name), 24).strict_fp();
        let reference = job.run(Backend::Interpreter);
        assert_eq!(checksum(&reference.output), expected, "{name} on the interpreter");
        for (ranks, threads) in [(1, 3), (3, 2), (4, 1), (8, 1)] {
            let finished = job.clone().ranks(ranks).run(Backend::Cpu { threads });
            assert_eq!(checksum(&finished.output), expected, "{name} on {ranks} rank(s)");
            assert!(finished.fields == reference.fields, "the cells of {name} on {ranks} rank(s)");
        }
    }
}

#[test]
fn checksums_on_the_gpu() {
    for (name, expected) in CHECKSUMS {
        let command = Command::run(repository(&format!("bench/programs/{name}.stn")));
        let command =
            command.define("n", 24).define("steps", 3).args(["--strict-fp", "--validate"]);
        assert_eq!(checksum(&command.on_gpu().succeed().stdout), expected, "{name}");
    }
}

/// An odd size makes blocks uneven, and leaves vectors and tiles partly filled.
const ODD: usize = 19;

#[test]
fn simplified_bits_do_not_depend_on_ranks_or_threads() {
    for (name, _) in CHECKSUMS {
        let job = job(&source(name), ODD);
        let reference = job.clone().validate().run(Backend::Cpu { threads: 1 });
        for (ranks, threads) in [(1, 2), (1, 3), (3, 2), (4, 3), (8, 1)] {
            let finished = job.clone().ranks(ranks).run(Backend::Cpu { threads });
            let case = format!("{name} on {ranks} rank(s) of {threads} thread(s)");
            assert!(finished.fields == reference.fields, "{case}");
            assert_eq!(checksum(&finished.output), checksum(&reference.output), "{case}");
        }
    }
}

/// The checksum, and the bytes of the program's first field.
fn saved_cells(text: &str, setup: impl FnOnce(Command) -> Command) -> (String, Vec<u8>) {
    let folder = tempfile::tempdir().unwrap();
    let field = text.split_once("\nfield ").unwrap().1.split([',', ':']).next().unwrap();
    let open = text.trim_end().strip_suffix('}').expect("the run block comes last");
    let text = format!("{open}  save {field} to \"cells.npy\"\n}}\n");
    std::fs::write(folder.path().join("saving.stn"), text).unwrap();
    let command = Command::run("saving.stn").define("n", ODD).define("steps", 3);
    let exit = setup(command.folder(folder.path())).succeed();
    (checksum(&exit.stdout).into(), std::fs::read(folder.path().join("cells.npy")).unwrap())
}

#[test]
fn simplified_bits_on_the_gpu_are_the_cpus() {
    for (name, _) in CHECKSUMS {
        let text = source(name);
        let reference = saved_cells(&text, Command::on_cpu);
        for ranks in [1, 3, 4, 8] {
            let found = saved_cells(&text, |command| command.on_gpu().ranks(ranks));
            assert!(found == reference, "{name} on {ranks} rank(s)");
        }
    }
}

#[test]
fn heat3d_has_the_same_bits_in_every_layout() {
    let plain = source("heat3d");
    let reference = saved_cells(&plain, Command::on_cpu);
    let layouts = [
        "order(left)",
        "order(right) components(aos)",
        "tile(4, 4, 32)",
        "tile(2, 4, 8) outer(left) inner(left)",
        "tile(2, 4, 8) outer(left) inner(right)",
        "tile(3, 5, 2) outer(right) inner(left)",
    ];
    for layout in layouts {
        let field = "\nfield u: f64 on g";
        let text =
            plain.replace(field, &format!("\nlayout chosen = {layout}{field} layout(chosen)"));
        assert_ne!(text, plain);
        assert!(saved_cells(&text, Command::on_cpu) == reference, "{layout} on the CPU");
        assert!(saved_cells(&text, Command::on_gpu) == reference, "{layout} on the GPU");
        let on_ranks = |text| job(text, ODD).ranks(4).run(Backend::Cpu { threads: 2 }).fields;
        assert!(on_ranks(&text) == on_ranks(&plain), "{layout} on 4 ranks");
    }
}
