//! The formatter mends what is messy, keeps what is deliberate, and never changes a program.

mod common;

use std::sync::LazyLock;

use proptest::prelude::*;
use proptest::sample::Index;
use regex::Regex;
use stencilc_grammar::{format, parse};

#[track_caller]
fn assert_formats(text: &str, expected: &str) {
    assert_eq!(format(text).unwrap(), expected);
    assert_eq!(format(expected).unwrap(), expected, "formatting it again");
}

#[track_caller]
fn assert_keeps(text: &str) {
    assert_formats(text, text);
}

#[test]
fn the_projects_programs_are_formatted() {
    for (path, text) in common::programs() {
        assert!(format(&text).unwrap() == text, "run `stencilc fmt {}`", path.display());
    }
}

#[test]
fn stray_blanks_around_their_lines_are_removed() {
    for (path, text) in common::programs() {
        let messy = text.replace('\n', " \n\t\t").replace("\n\t\t \n", "\n\n\n");
        assert!(format(&format!("\n\n\t\t{messy}")) == format(&text), "{}", path.display());
    }
}

#[test]
fn spacing_is_mended() {
    assert_formats(
        "grid  g[ x:n ,y : n ]periodic ( x )\nfield u,v:f32 [ 3 ]on g [x]boundary(x . lo:edge)",
        "grid g [x: n, y: n] periodic(x)\nfield u, v: f32[3] on g[x] boundary(x.lo: edge)\n",
    );
    assert_formats(
        "region r=[x in 1..n]\nstencil s (a)sweep - z{u [x=0]+=- a*( b );u=1}",
        "region r = [x in 1..n]\nstencil s(a) sweep -z { u[x = 0] += -a*(b); u = 1 }\n",
    );
    assert_formats(
        "run{if a<=b and not(c){ }else{print\"{ a }  b\"}}",
        "run { if a <= b and not (c) {} else { print \"{ a }  b\" } }\n",
    );
}

#[test]
fn an_operator_has_spaces_on_both_sides_or_on_none() {
    assert_keeps("let a = 2*u - prev + u[x+1] * u[x - 1]**2\n");
    assert_formats("let a = b+  c -d\n", "let a = b + c - d\n");
    // Without its spaces this would be the range from 1 to .2
    assert_formats("let a = [i for i in 1. ..2]", "let a = [i for i in 1. .. 2]\n");
}

#[test]
fn blocks_are_indented_and_blank_lines_thinned() {
    assert_formats(
        "\n\nrun {\n\nrepeat 2\n      {\n# first\nstep()\n\n\n\n   # last\n\n}\n if a {\nb()\n}\n   else {\n} }\n\n",
        "run {\n  repeat 2\n  {\n    # first\n    step()\n\n    # last\n  }\n  if a {\n    b()\n  }\n  else {\n  } }\n",
    );
    assert_formats(" \n\n", "");
    assert_formats("  # alone ", "# alone\n");
}

#[test]
fn continued_lines_are_indented_or_stay_aligned() {
    assert_formats("let a = b\n+ c\n", "let a = b\n  + c\n");
    assert_formats("let a=b\n     +c\n", "let a = b\n      + c\n");
    assert_formats("let a = f(b,\nc)\n", "let a = f(b,\n          c)\n");
    assert_formats("let a = [ # rows\n1,\n      2,\n   ]\n", "let a = [  # rows\n  1,\n  2,\n]\n");
}

#[test]
fn aligned_comments_stay_aligned() {
    assert_formats(
        "param a=1     # one\nparam ρ = 22  # two\n              # and more\nparam c = 3#three\n",
        "param a = 1   # one\nparam ρ = 22  # two\n              # and more\nparam c = 3  #three\n",
    );
    assert_formats(
        "let a=b<c  # one\nlet d=1    # two\n",
        "let a = b < c  # one\nlet d = 1      # two\n",
    );
}

#[test]
fn the_text_that_heads_a_column_is_kept() {
    assert_formats(
        "run { append sum( u ),peak=max( u )to \"log.csv\" }",
        "run { append sum( u ), peak = max(u) to \"log.csv\" }\n",
    );
}

#[test]
fn the_byte_order_mark_and_line_endings_are_kept() {
    assert_formats("\u{FEFF}run {  # a \r\n\r\nb()\r\n}", "\u{FEFF}run {  # a\r\n  b()\r\n}\r\n");
}

#[test]
fn a_syntax_error_is_the_parsers() {
    for text in ["run {", "let a = 1e999", "let a = b < c < d"] {
        assert_eq!(format(text).unwrap_err(), parse(text).unwrap_err());
    }
}

/// What the project's programs do not write.
const ODDITIES: &str = r#"import "a {b}.stn"
layout l = tile(2, 4,) outer(left); buffer b: i32[ranks, 2]
exchange e via [[1]] { copy a, b; add c }
fn f(a) { let b = a; -b }
fn g(a) { let b = a
  [b, - -1., .5e-3, 2**-a, not true][0] }
stencil s sweep -z with ghosts { print[x = 0] -= 1; each = each }
run { ; print each "{a:>3} {{"; print [1]; print each; swap a, b; while a != b { break }
  load a from "a"; checkpoint "c"; for i in 1. .. .5 { save(); a /= 2 } }
"#;

const BLANKS: [&str; 10] = [
    "",
    " ",
    "  ",
    "\t",
    "\n",
    "\n\n\n   ",
    "\r\n ",
    " # note \n",
    "#ρ\n     # more\n",
    "\n# { \"\n\t",
];

static PROGRAMS: LazyLock<Vec<String>> = LazyLock::new(|| {
    let programs = common::programs().into_iter().map(|(_, text)| text);
    programs.chain(std::iter::repeat_n(ODDITIES.to_owned(), 6)).collect()
});

/// Up to four declarations of a program, with other blanks wherever they still parse.
fn messy_programs() -> impl Strategy<Value = String> {
    static PLACES: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\s+|\b|[(\[{,]").unwrap());
    let changes = prop::collection::vec((any::<Index>(), any::<Index>()), 1..30);
    (any::<Index>(), any::<Index>(), changes).prop_map(|(program, first, changes)| {
        let program = program.get(&PROGRAMS);
        let declarations = parse(program).unwrap().declarations;
        let first = first.index(declarations.len());
        let last = &declarations[(first + 3).min(declarations.len() - 1)];
        let mut text = program[declarations[first].span.to(last.span).range()].to_owned();
        for (place, blank) in changes {
            let place = *place.get(&PLACES.find_iter(&text).collect::<Vec<_>>());
            let (head, tail) = (&text[..place.start()], &text[place.end()..]);
            let changed = format!("{head}{}{}{tail}", place.as_str().trim(), blank.get(&BLANKS));
            if parse(&changed).is_ok() {
                text = changed;
            }
        }
        text
    })
}

/// The syntax tree without its spans, and the comments.
fn meaning(text: &str) -> (String, Vec<String>) {
    static SPAN: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"start: \d+, end: \d+").unwrap());
    let file = parse(text).unwrap();
    let tree = SPAN.replace_all(&format!("{:?}", file.declarations), "").into_owned();
    (tree, file.comments.iter().map(|comment| comment.text.trim_end().to_owned()).collect())
}

proptest! {
    #![proptest_config(ProptestConfig { failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn formatting_keeps_the_tree_and_the_comments(text in messy_programs()) {
        prop_assert_eq!(meaning(&format(&text).unwrap()), meaning(&text));
    }

    #[test]
    fn formatting_twice_is_formatting_once(text in messy_programs()) {
        let once = format(&text).unwrap();
        prop_assert_eq!(format(&once).unwrap(), once);
    }
}
