//! Diagnostics as a user sees them, for a few of the programs in `tests/errors`.

use std::fs;
use std::path::Path;

use insta::assert_snapshot;
use stencilc::Recipe;
use stencilc_plan::Source;

/// The rendered refusal of a program, whose remarks to the test runner are taken out.
fn refusal(name: &str, ranks: usize) -> String {
    let name = format!("{name}.stn");
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("../tests/errors").join(&name);
    let text = fs::read_to_string(path).unwrap();
    let lines = text.lines().map(|line| line.split('#').next().unwrap_or(line).trim_end());
    let source = Source { name, text: lines.collect::<Vec<_>>().join("\n") };
    Recipe::of_source(source, &[], ranks).expect_err("it is refused").render(false)
}

#[test]
fn refusals_show_the_place_the_cause_and_a_way_out() {
    let cases = [
        ("syntax", 1),
        ("name_unknown", 1),
        ("index_of_scalar_field", 1),
        ("real_into_integer_var", 1),
        ("read_without_rule", 1),
        ("halo_too_narrow", 1),
        ("stencil_reads_assigned", 1),
        ("per_rank_condition", 1),
        ("sweep_leaves_nothing_to_split", 2),
    ];
    assert_snapshot!(cases.map(|(name, ranks)| refusal(name, ranks)).join("\n"));
}
