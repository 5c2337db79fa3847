//! The programs in `tests/conformance` print their .out file, or `ok`, and pass `--validate`.

use std::path::Path;

use stencilc_tests::{Backend, Command, Job, check_all, programs_in};

/// Each program with each rank count up to 6 that its header allows.
fn check_each(run: impl Fn(&Path, usize) -> Result<String, String>) {
    let programs = programs_in("tests/conformance");
    let cases = programs.iter().flat_map(|path| {
        let text = std::fs::read_to_string(path).unwrap();
        let counts: &[usize] = match text {
            _ if text.contains("Run on one rank") => &[1],
            _ if text.contains("Run on 1, 2 or 4 ranks") => &[1, 2, 4],
            _ => &[1, 2, 3, 4, 5, 6],
        };
        counts.iter().map(move |&ranks| (path, ranks))
    });
    check_all(cases, |(path, ranks)| {
        let recorded =
            |ranks| std::fs::read_to_string(path.with_extension(format!("ranks{ranks}.out")));
        let expected = recorded(ranks).or_else(|_| recorded(1)).unwrap_or("ok\n".into());
        match run(path, ranks) {
            Ok(output) if output == expected => Ok(()),
            Ok(text) | Err(text) => Err(format!("{} on {ranks} rank(s):\n{text}", path.display())),
        }
    });
}

#[test]
fn on_the_cpu() {
    check_each(|path, ranks| {
        let job = Job::file(path).ranks(ranks).strict_fp().validate();
        let finished = job.try_run(Backend::Cpu { threads: 1 });
        finished.error.map_or(Ok(finished.output), Err)
    });
}

#[test]
fn on_the_gpu() {
    check_each(|path, ranks| {
        let command = Command::run(path).args(["--strict-fp", "--validate"]);
        let exit = command.on_gpu().ranks(ranks).exit();
        if exit.status == Some(0) { Ok(exit.stdout) } else { Err(exit.stderr) }
    });
}
