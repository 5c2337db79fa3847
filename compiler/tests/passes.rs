//! Each program in `tests/passes/NAME` states facts about the result of the pass `NAME`.
//!
//! Its comments hold `filecheck` directives, such as `# check: text`, `# nextln: text` and
//! `# not: text`. `# with: 4 ranks, gpu, trap` changes the default of one rank and a CPU.

use std::fs;
use std::path::{Path, PathBuf};

use filecheck::{CheckerBuilder, NO_VARIABLES};
use indexmap::IndexMap;
use stencilc_compiler::frontend::Request;
use stencilc_compiler::target::Cpu;
use stencilc_compiler::{Options, Pipeline, Target};
use stencilc_plan::Source;

/// The printed result of each pass.
fn results(text: &str) -> IndexMap<String, String> {
    let with = text.lines().find_map(|line| line.strip_prefix("# with: ")).unwrap_or_default();
    let with: Vec<_> = with.split(", ").collect();
    let ranks = with.iter().find_map(|it| it.strip_suffix(" ranks")?.parse().ok()).unwrap_or(1);
    let exports = with.iter().filter_map(|it| Some(it.strip_prefix("export ")?.into())).collect();
    let cpu = Cpu {
        private_cache: 1 << 20,
        shared_cache: 1 << 24,
        slow_shared_cache: true,
        deep_queue: false,
        ..Cpu::detect(2)
    };
    let target = if with.contains(&"gpu") { Target::RECENT_GPU } else { Target::Cpu(cpu) };
    let main = Source { name: "test.stn".into(), text: text.into() };
    let request = Request { is_hosted: false, main, defines: Vec::new(), exports, ranks };

    let mut results = IndexMap::new();
    let mut pipeline = Pipeline::observed(|name, _, result| {
        results.insert(name.to_owned(), result.to_string());
    });
    let mut ir = pipeline.check(&request, &mut |_, _| Err("no imports".into())).unwrap();
    if with.contains(&"trap") {
        ir = pipeline.trap(ir).unwrap();
    }
    pipeline.compile(&ir, &Options { target, strict_fp: false }).unwrap();
    drop(pipeline);
    results
}

fn folder(pass: &str) -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/passes").join(pass)
}

#[test]
fn each_pass_has_files_and_gives_what_they_say() {
    let mut faults = Vec::new();
    for pass in results("# with: trap\nrun { }").keys() {
        let files = fs::read_dir(folder(pass)).unwrap_or_else(|_| panic!("`{pass}` has no tests"));
        for path in files.map(|entry| entry.unwrap().path()) {
            let text = fs::read_to_string(&path).unwrap();
            let checker = CheckerBuilder::new().text(&text).unwrap().finish();
            assert!(!checker.is_empty(), "{} states nothing", path.display());
            let (holds, story) = checker.explain(&results(&text)[pass], NO_VARIABLES).unwrap();
            faults.extend((!holds).then(|| format!("{}:\n{story}", path.display())));
        }
    }
    assert!(faults.is_empty(), "{}", faults.join("\n"));
}

#[test]
fn a_stage_imports_only_earlier_ones() {
    fn sources(path: &Path) -> Vec<PathBuf> {
        match fs::read_dir(path) {
            Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
            Err(_) => vec![path.with_extension("rs")],
        }
    }
    let root = Path::new(env!("CARGO_MANIFEST_DIR")).join("src");
    let library = fs::read_to_string(root.join("lib.rs")).unwrap();
    let declared =
        library.lines().filter_map(|it| it.trim_start_matches("pub ").strip_prefix("mod "));
    let stages: Vec<_> = declared.map(|name| name.trim_end_matches(';')).collect();
    assert!(stages.len() > 10, "{stages:?}");
    for (position, stage) in stages.iter().enumerate() {
        for path in sources(&root.join(stage)) {
            let text = fs::read_to_string(&path).unwrap();
            for rest in text.split("crate::").skip(1) {
                let imported = match rest.strip_prefix('{') {
                    Some(list) => {
                        list.split('}').next().unwrap().split(',').map(str::trim).collect()
                    }
                    None => {
                        vec![rest.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap()]
                    }
                };
                let is_earlier = imported.iter().all(|name| stages[..=position].contains(name));
                assert!(is_earlier, "{} imports {imported:?}", path.display());
            }
        }
    }
}
