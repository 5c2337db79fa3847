//! A plan file: its header, its embedded sources and its plan. Nothing is run.

use std::fs;

use stencilc::{Built, PlanFile};

pub fn plan(input: &[u8]) -> bool {
    // A new checksum lets a changed file reach the reader.
    let resealed = serde_json::from_slice(input).and_then(|file: PlanFile| file.sealed_with(""));
    let [text, ptx] =
        resealed.map_or([input.to_vec(), Vec::new()], |texts| texts.map(String::into_bytes));
    let folder = tempfile::tempdir().expect("a scratch folder");
    fs::write(folder.path().join("fuzz.plan.json"), text).expect("it can be written");
    fs::write(folder.path().join("fuzz.ptx"), ptx).expect("it can be written");
    crate::accepts(|| {
        let built = Built::read(folder.path())?;
        if built.misfit(1, Some(90)).is_none() {
            built.load()?;
        }
        built.header.recipe.check(1).map(drop)
    })
}

#[test]
fn a_changed_plan_gets_past_the_checksum() {
    let sound = include_str!("../../tests/fixtures/built-format-1/model.plan.json");
    assert!(plan(sound.replace("rate = 0.5", "rate = 0.75").as_bytes()));
    assert!(!plan(sound.replace("rate = 0.5", "rate = ").as_bytes()));
}
