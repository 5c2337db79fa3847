//! The checker accepts every sample program, and refuses each program in `tests/errors`.
//!
//! Such a program carries `# error: text` on the line at fault, where `text` is part of the message.
//! `# help: text` anywhere asks the same of the help, and `# ranks: 4` sets the rank count.

use std::fs;
use std::path::{Path, PathBuf};

use stencilc_compiler::check::{Rejection, Request, check};
use stencilc_plan::Source;

const STACK_BYTES: usize = 1 << 30;

fn programs(folder: &str) -> Vec<PathBuf> {
    let entries = fs::read_dir(Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(folder));
    let paths = entries.unwrap().map(|entry| entry.unwrap().path());
    let mut paths: Vec<_> = paths.filter(|path| path.extension() == Some("stn".as_ref())).collect();
    paths.sort();
    assert!(!paths.is_empty(), "{folder} has no programs");
    paths
}

fn read(path: &Path) -> Result<Source, String> {
    let path = path.canonicalize().map_err(|error| error.to_string())?;
    let text = fs::read_to_string(&path).map_err(|error| error.to_string())?;
    Ok(Source { name: path.display().to_string(), text })
}

fn rejection(main: Source, ranks: usize) -> Option<Rejection> {
    let request = Request { main, defines: Vec::new(), ranks };
    let mut load = |from: &str, path: &str| read(&Path::new(from).with_file_name(path));
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn(move || check(&request, &mut load).err()).unwrap().join().unwrap()
}

/// The number of the line with `# key: text`, from 0, and the text.
fn remark<'a>(text: &'a str, key: &str) -> Option<(usize, &'a str)> {
    let marker = format!("# {key}: ");
    text.lines().enumerate().find_map(|(number, line)| Some((number, line.split_once(&marker)?.1)))
}

fn fault(path: &Path) -> Option<String> {
    let main = read(path).unwrap();
    let ranks = remark(&main.text, "ranks").map_or(1, |(_, ranks)| ranks.parse().unwrap());
    let Some(Rejection { sources, diagnostic, .. }) = rejection(main.clone(), ranks) else {
        return Some("it is accepted".into());
    };
    let site = diagnostic.labels.first().expect("every error has a place").0;
    let text = &sources[site.file as usize].text;
    let line = text[..site.start as usize].matches('\n').count();
    let help = diagnostic.help.as_deref().unwrap_or_default();
    let is_expected = remark(text, "error")
        .is_some_and(|(number, expected)| number == line && diagnostic.message.contains(expected))
        && remark(&main.text, "help").is_none_or(|(_, expected)| help.contains(expected));
    (!is_expected).then(|| format!("line {}: {diagnostic} ({help})", line + 1))
}

#[test]
fn wrong_programs_are_refused_at_the_right_line() {
    let paths = programs("tests/errors");
    let faults =
        paths.iter().filter_map(|path| Some(format!("{}: {}", path.display(), fault(path)?)));
    let faults: Vec<_> = faults.collect();
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn sample_programs_are_accepted() {
    let mut faults = Vec::new();
    for (folder, ranks) in [("bench/programs", 4), ("examples", 3), ("tests/conformance", 1)] {
        for path in programs(folder) {
            let refused = rejection(read(&path).unwrap(), ranks);
            faults.extend(refused.map(|it| format!("{}: {:?}", path.display(), it.diagnostic)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}
