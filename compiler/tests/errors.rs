//! The frontend accepts every sample program, and refuses each program in `tests/errors`.
//!
//! Such a program carries `# error: text` on the line at fault, where `text` is part of the message.
//! `# help: text` anywhere asks the same of the help, and `# ranks: 4` sets the rank count.

use std::fs;
use std::path::{Path, PathBuf};

use stencilc_compiler::Pipeline;
use stencilc_compiler::frontend::{Rejection, Request};
use stencilc_compiler::ir::Ir;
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

fn ir(main: Source, defines: &[(&str, &str)], ranks: usize) -> Result<Ir, Rejection> {
    let defines = defines.iter().map(|&(name, value)| (name.into(), value.into())).collect();
    let request = Request { is_hosted: false, main, defines, exports: Vec::new(), ranks };
    let mut load = |from: &str, path: &str| read(&Path::new(from).with_file_name(path));
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES);
    thread.spawn(move || Pipeline::default().check(&request, &mut load)).unwrap().join().unwrap()
}

/// The number of the line with `# key: text`, from 0, and the text.
fn remark<'a>(text: &'a str, key: &str) -> Option<(usize, &'a str)> {
    let marker = format!("# {key}: ");
    text.lines().enumerate().find_map(|(number, line)| Some((number, line.split_once(&marker)?.1)))
}

fn fault(path: &Path) -> Option<String> {
    let main = read(path).unwrap();
    let ranks = remark(&main.text, "ranks").map_or(1, |(_, ranks)| ranks.parse().unwrap());
    let Err(Rejection { sources, diagnostic, .. }) = ir(main.clone(), &[], ranks) else {
        return Some("it is accepted".into());
    };
    let span = diagnostic.labels.first().expect("every error has a place").0;
    let text = &sources[span.file as usize].text;
    let line = text[..span.start as usize].matches('\n').count();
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
            let refused = ir(read(&path).unwrap(), &[], ranks).err();
            faults.extend(refused.map(|it| format!("{}: {:?}", path.display(), it.diagnostic)));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

fn source(text: &str) -> Source {
    Source { name: "test.stn".into(), text: text.into() }
}

#[test]
fn a_define_keeps_to_its_param() {
    let text = "param n = 4; param rate = 0.5; param real = f32; param loud = false; const c = 1
        run { }";
    let defines = [("n", "1_000"), ("rate", "2"), ("real", "f64"), ("loud", "true")];
    let params = ir(source(text), &defines, 1).unwrap().program.params;
    let values: Vec<_> = params.iter().map(|param| param.value.as_str()).collect();
    assert_eq!(values, ["1000", "2.0", "f64", "true"]);
    for wrong in [
        ("n", "four"),
        ("n", &"9".repeat(50)),
        ("rate", "nan"),
        ("real", "1"),
        ("loud", "1"),
        ("c", "2"),
        ("m", "1"),
    ] {
        assert!(ir(source(text), &[wrong], 1).unwrap_err().bad_define, "{wrong:?}");
    }
}

/// Each link uses the one before twice, so anything but sharing runs into the limit on work.
#[test]
fn chains_of_shared_names_do_not_double() {
    let links = (0..60).map(|i| {
        let next = i + 1;
        format!(
            "let a{next} = a{i}[x-1] + a{i}[y+1]
            fn f{next}(a) = f{i}(a) + f{i}(a)[x+1]
            let s{next} = if clock() > {i} then s{i} + 1 else s{i} * 2\n"
        )
    });
    let text = format!(
        "grid g [x: 8, y: 8] periodic(x, y); field u: f64 on g
        let a0 = u; fn f0(a) = a * a; let s0 = sum(u)
        {} run {{ u = f60(a60); assert s60 > 0 }}",
        links.collect::<String>()
    );
    let ir = ir(source(&text), &[], 1).unwrap();
    assert_eq!(ir.reductions.len(), 1);
    assert!(ir.graph.nodes().len() < 400);
}

#[test]
fn blocks_spare_the_contiguous_and_the_swept_axes() {
    let blocks = |rest: &str, ranks| {
        let text = format!("grid g [x: 64, y: 64, z: 64] {rest}");
        let grid = ir(source(&text), &[], ranks).unwrap().program.grids.remove(0);
        grid.axes.iter().map(|axis| axis.blocks).collect::<Vec<_>>()
    };
    assert_eq!(blocks("; run { }", 8), [4, 2, 1]);
    assert_eq!(blocks("split(y, z: 2); run { }", 8), [1, 4, 2]);
    assert_eq!(
        blocks("; layout l = order(left); field u: f32 on g layout(l); run { }", 4),
        [1, 2, 2]
    );
    assert_eq!(
        blocks("; field u: f32 on g; stencil s sweep x { u = 1 }; run { s() }", 3),
        [1, 3, 1]
    );
}
