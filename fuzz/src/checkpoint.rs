//! A checkpoint file, from which the interpreter resumes `checkpointed.stn`.
//!
//! Invariant: only files in a scratch folder are touched, whatever names the input holds.

use std::collections::BTreeMap;
use std::fs;
use std::path::Path;
use std::sync::LazyLock;

use serde::Deserialize;
use serde::de::IgnoredAny;
use stencilc::{Failure, Recipe};
use stencilc_compiler::interpret::Interpreter;
use stencilc_compiler::ir::Ir;
use stencilc_plan::Source;
use stencilc_runtime::comm::World;
use stencilc_runtime::execute::{Options, Resume, execute};

const FILE: &str = "state/stencilc.checkpoint";
const APPENDED: [&str; 2] = ["log.csv", "rows.npy"];
const CHECKSUM_AT: usize = 12;
const LENGTH_AT: usize = 16;
const MANIFEST_AT: usize = 24;

static PROGRAM: LazyLock<Ir> = LazyLock::new(|| {
    let text = include_str!("../checkpointed.stn").into();
    Recipe::of_source(Source { name: "fuzz.stn".into(), text }, &[], 1).expect("it is sound").1
});

/// What a run from the start leaves in the appended files.
static ROWS: LazyLock<[Vec<u8>; 2]> = LazyLock::new(|| after_a_run(APPENDED));

/// Changes the working directory.
pub fn checkpoint(input: &[u8]) -> bool {
    let (file, rows) = (resealed(input), &*ROWS);
    if !names_only_local_files(&file) {
        return false;
    }
    in_scratch_folder(|| {
        fs::create_dir("state").expect("it can be made");
        for (name, bytes) in APPENDED.into_iter().zip(rows).chain([(FILE, &file)]) {
            fs::write(name, bytes).expect("it can be written");
        }
        crate::accepts(|| run(Some("state".as_ref())))
    })
}

fn run(resume: Option<&Path>) -> Result<(), Failure> {
    let (world, output) = (World::in_process(1).remove(0), &mut std::io::sink());
    let compare = &|earlier: &[String]| stencilc::compare(earlier, &PROGRAM.program.sources);
    let resume = resume.map(|folder| Resume { folder, compare });
    let options = Options { output, resume, strict_fp: false, replay: None, record: false };
    Interpreter::new(&PROGRAM, &world)
        .and_then(|mut machine| execute(&PROGRAM.program, &mut machine, &world, options).map(drop))
        .map_err(|diagnostic| Failure::within(&PROGRAM.program.sources, diagnostic))
}

fn after_a_run<const N: usize>(names: [&str; N]) -> [Vec<u8>; N] {
    in_scratch_folder(|| {
        assert!(crate::accepts(|| run(None)));
        names.map(|name| fs::read(name).expect("the run writes it"))
    })
}

fn in_scratch_folder<T>(work: impl FnOnce() -> T) -> T {
    let outer = std::env::current_dir().expect("a working directory");
    let folder = tempfile::tempdir().expect("a scratch folder");
    std::env::set_current_dir(&folder).expect("it can be entered");
    let result = work();
    std::env::set_current_dir(outer).expect("it is still there");
    result
}

/// With the manifest's length and the checksum that let a changed file reach the reader.
fn resealed(input: &[u8]) -> Vec<u8> {
    let mut file = input.to_vec();
    let Some(rest) = input.get(MANIFEST_AT..) else { return file };
    let mut values = serde_json::Deserializer::from_slice(rest).into_iter::<IgnoredAny>();
    if let Some(Ok(_)) = values.next() {
        file[LENGTH_AT..MANIFEST_AT].copy_from_slice(&(values.byte_offset() as u64).to_le_bytes());
    }
    let checksum = crc32fast::hash(&file[LENGTH_AT..]);
    file[CHECKSUM_AT..LENGTH_AT].copy_from_slice(&checksum.to_le_bytes());
    file
}

/// Resuming rewrites the files that a checkpoint names.
fn names_only_local_files(file: &[u8]) -> bool {
    #[derive(Deserialize)]
    struct Files {
        appended: BTreeMap<String, IgnoredAny>,
        series: BTreeMap<String, IgnoredAny>,
    }
    let rest = file.get(MANIFEST_AT..).unwrap_or_default();
    // A manifest may also be a list of its fields, whose names this would not find.
    let is_list = rest.trim_ascii_start().starts_with(b"[");
    match serde_json::Deserializer::from_slice(rest).into_iter().next() {
        Some(Ok(Files { appended, series })) if !is_list => {
            let is_local = |name: &String| !name.contains('/') && !name.starts_with('.');
            appended.keys().chain(series.keys()).all(is_local)
        }
        _ => !is_list,
    }
}

#[test]
fn a_changed_checkpoint_gets_past_the_checksum_unless_it_names_other_folders() {
    let [sound] = after_a_run([FILE]);
    let changed = |from: &str, to: &str| {
        let at = sound.windows(from.len()).rposition(|part| part == from.as_bytes()).unwrap();
        [&sound[..at], to.as_bytes(), &sound[at + from.len()..]].concat()
    };
    assert!(checkpoint(&changed("turn 1", "a longer text")));
    assert!(!checkpoint(&changed("\"shape\":[4", "\"shape\":[5")));
    assert!(checkpoint(&changed("u.pvd", "v.pvd")));
    assert!(!checkpoint(&changed("u.pvd", "./u.pvd")));
}
