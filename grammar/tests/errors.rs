//! Each mistake gets its own cause, place and way out. A case marks the place with `‹` and `›`.

use stencilc_grammar::parse;

/// Each case is a marked program, the whole message, and a part of the help.
fn check(cases: &[(&str, &str, &str)]) {
    let mut failures = Vec::new();
    for &(marked, message, help) in cases {
        for marked in [marked.to_owned(), format!("\u{FEFF}{}", marked.replace('\n', "\r\n"))] {
            let text = marked.replace(['‹', '›'], "");
            let error = parse(&text).expect_err(&marked);
            let place = error.span.range();
            let found =
                format!("{}‹{}›{}", &text[..place.start], &text[place.clone()], &text[place.end..]);
            if found != marked
                || error.message != message
                || !error.help.as_ref().unwrap().contains(help)
            {
                failures.push(format!(
                    "{marked:?} gave {found:?}: {}; {:?}",
                    error.message, error.help
                ));
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

#[test]
fn operators_of_other_languages() {
    let assigns = "`=` assigns, and does not compare";
    check(&[
        ("let a = (x‹^›2)", "`^` is not an operator", "`**`"),
        ("let a = b ‹&&› c", "`&&` is not an operator", "`and`"),
        ("run { if b ‹||› c {} }", "`||` is not an operator", "`or`"),
        ("let a = flag ‹&› 4", "`&` is not an operator", "`a // 4 % 2 == 1`"),
        ("let a = flag ‹|› 4", "`|` is not an operator", "nothing works on bits"),
        ("run { flag ‹|=› 4 }", "`|=` is not an operator", "`a += 4`"),
        ("let a = 1 ‹<<› n", "`<<` is not an operator", "`a * 2**n`"),
        ("let a = b‹>>›2", "`>>` is not an operator", "`a // 2**n`"),
        ("let a = ‹!›b", "`!` is not an operator", "`not`"),
        ("let a = b ‹?› 1 : 2", "`?` is not an operator", "if c then"),
        ("run { i‹++› }", "`++` is not an operator", "+= 1"),
        ("run { i ‹%=› 2 }", "`%=` is not an operator", "a % b"),
        ("run { if a ‹=› 1 {} }", assigns, "`==`"),
        ("run { while a ‹=› 1 {} }", assigns, "`==`"),
        ("run { assert a ‹=› 1 }", assigns, "`==`"),
        ("let b = if a ‹=› 1 then 2 else 3", assigns, "`==`"),
        ("run { a ‹=›= 1 }", "`==` compares, and does not assign", "`=`"),
        ("let a = 0 < x ‹<=› n", "comparisons cannot be chained", "`and`"),
        ("let a = not b == c + 1 ‹==› d", "comparisons cannot be chained", "`and`"),
        ("let a = u[1‹:›n]", "`:` does not select cells", "x in 1..n"),
        ("let a = u[1‹.›.n]", "a range stands only after `in`", "x in 1..n"),
        ("let a = u[x in 1..‹=›n]", "a range always leaves out its end", "b+1"),
        ("let a = 2‹(›b + c)", "an operator is missing before this `(`", "`*`"),
        ("let a = b ‹if› c else d", "`if` cannot follow a value", "if c then a else b"),
        ("let a = [i for i in c ‹if› i > 0]", "`if` cannot filter a `for`", "else 0"),
        ("let a = max(0, i ‹for› i in c)", "`for` cannot stand here", "no other argument"),
        ("let a = any(‹i› = 1 for i in c)", "an argument with `for` cannot be named", "`==`"),
    ]);
}

#[test]
fn comments_of_other_languages() {
    let slashes = "`//` divides and rounds down; it does not start a comment";
    check(&[
        ("‹//› heat", slashes, "`#`"),
        ("param n = 4 ‹//› cells per side", slashes, "`#`"),
        ("param n = 4\n‹//› 2-D grid (small)", slashes, "`#`"),
        ("run { step() ‹//› once\n}", slashes, "`#`"),
        ("param n = 4 ‹//› 8 is too many", slashes, "`#`"),
        ("‹/*› heat */", "`/*` does not start a comment", "`#`"),
        ("param n = 4 ‹/*› cells */", "`/*` does not start a comment", "`#`"),
        ("let a = n // m ‹)›", "this `)` closes nothing", "remove"),
    ]);
}

#[test]
fn pasted_characters() {
    check(&[
        ("let a = b ‹−› 1", "this is a Unicode minus sign (U+2212)", "`-`"),
        ("let a = 1e‹−›3", "this is a Unicode minus sign (U+2212)", "`-`"),
        ("run { print ‹“›a” }", "this is a typographic quote (U+201C)", "`\"`"),
        ("param‹\u{A0}›n = 1", "this is a no-break space (U+00A0)", "ordinary space"),
        ("let a = x‹²›", "this is a superscript (U+00B2)", "`**`"),
        ("let a = ‹\u{200B}›1", "this is an invisible character (U+200B)", "delete"),
        (
            "# old‹\r›param n = 1",
            "this is a carriage return without a line feed (U+000D)",
            "LF or CRLF",
        ),
        ("run { print ‹'›a' }", "a string stands in double quotes", "`\"`"),
    ]);
}

#[test]
fn numbers() {
    check(&[
        ("let a = 2‹x›", "`x` cannot follow a number directly", "`2*x`"),
        ("let a = 0.5‹f›", "`f` cannot follow a number directly", "leave it out"),
        ("let a = 1‹j›", "`j` cannot follow a number directly", "no complex numbers"),
        ("let a = 2.5‹i›", "`i` cannot follow a number directly", "no complex numbers"),
        ("let a = 0‹x1F›", "`x1F` cannot follow a number directly", "decimal"),
        ("let a = 1‹d›-3", "`d` cannot follow a number directly", "`1e-3`"),
        ("let a = 1‹__0›", "expected the end of the number, found `__0`", "1_000"),
        ("let a = ‹1e999›", "this number is too large", "1.8e308"),
    ]);
}

#[test]
fn wrong_words() {
    let elif = "`elif` is not a keyword";
    check(&[
        ("field u: f64 on g ‹halo›(2)", "`halo` is not a clause of a field", "inferred"),
        (
            "grid g [x: 4]\n  ‹periodc›(x)",
            "`periodc` is not a clause of a grid",
            "did you mean `periodic`?",
        ),
        ("field u: f64 on g ‹periodic›(x)", "`periodic` is not a clause of a field", "the grid's"),
        ("layout l = ‹shape›(2)", "`shape` is not a clause of a layout", "`tile(...)`"),
        ("grid g [x: 4] ‹periodic› x", "`periodic` needs parentheses", "periodic(...)"),
        ("‹feild› u: f64 on g", "`feild` does not start a declaration", "did you mean `field`?"),
        ("‹kernel› k {}", "`kernel` does not start a declaration", "`stencil`"),
        ("‹n› = 4", "`n` does not start a declaration", "`param`"),
        ("‹print› \"a\"", "`print` does not start a declaration", "run {"),
        ("run { ‹pirnt› \"a\" }", "`pirnt` does not start a statement", "did you mean `print`?"),
        ("run { ‹const› a = 1 }", "`const` cannot be declared inside a block", "`let`"),
        ("run { if a {} ‹elif› b {} }", elif, "`else if`"),
        ("run { if a {}\n ‹elif› (b) {} }", elif, "`else if`"),
        ("let a = if b then 1 ‹elif› c then 2 else 3", elif, "`else if`"),
        ("fn f(a) {\n ‹return› a }", "`return` is not a keyword", "last line"),
        ("run { if a {}; ‹else› {} }", "`else` has no `if` before it", "`;`"),
        ("run { if a ‹then› b() }", "`then` belongs to a conditional value", "braces"),
        ("param ‹in› = 1", "`in` is a reserved word", "another name"),
        ("run { swap‹(›u, v) }", "`swap` takes no parentheses", "swap u, v"),
    ]);
}

#[test]
fn brackets_and_strings_that_do_not_close() {
    let placeholder = "this `{` in a string is never closed";
    check(&[
        ("let a = f‹(›(b + c) # )\nlet d = \")\"", "this `(` is never closed", "`)`, by line 1"),
        ("run {\n u = u‹[›x-1\n v = 2\n}", "this `[` is never closed", "`]`, by line 2"),
        ("let a = ‹[›1, 2)", "this `[` is never closed", "`]`"),
        ("run ‹{›\n repeat 2 { a() }\n", "this `{` is never closed", "`}`, by line 2"),
        ("stencil s ‹{›\n u = 1\n\nrun { s() }", "this `{` is never closed", "`}`, by line 2"),
        ("run {}\n‹}›", "this `}` closes nothing", "remove"),
        ("run { print ‹\"done›\n}", "this string is never closed", "on its line"),
        ("run { print \"a ‹{›t\"\n}", placeholder, "`{{`"),
        ("run { print \"a ‹{›\" }", placeholder, "`{{`"),
        ("let s = \"‹{›a\n + b}\"", placeholder, "same line"),
        ("let s = \"{‹}›\"", "these braces hold no value", "{t}"),
        ("let s = \"a‹}›\"", "this `}` in a string closes nothing", "`}}`"),
        ("let s = \"{a:‹{›w}}\"", "expected `}`, found `{`", "no braces in the format"),
        (r#"import "C:‹\d›ata""#, "this is no escape", "in a path"),
    ]);
}

#[test]
fn line_breaks() {
    let square = "a `[` on a new line does not continue the line above";
    check(&[
        ("run { u = a\n ‹[›x-1] }", square, "end of the line above"),
        (
            "let a = f\n‹(›b)",
            "a `(` on a new line does not continue the line above",
            "end of the line above",
        ),
        ("const c = [[1, 2]\n ‹[›3, 4]]", square, "`,`"),
        (
            "param n ‹=› # cells\n\ngrid g [x: n]",
            "expected a value after this `=`",
            "finish this line",
        ),
        ("run { u = 1 ‹+›\n v = 2 }", "expected a value after this `+`", "finish this line"),
        ("fn f(a) { let s = a\n -s ‹}›", "expected the function's result, found `}`", "`;`"),
        ("run { a() ‹b›() }", "expected the end of the line, found `b`", "`;`"),
    ]);
}

#[test]
fn anything_else_says_what_was_expected() {
    check(&[
        ("let a = 1 +‹› # more\n", "expected a value, found the end of the file", "a number"),
        ("let a = u[‹]›", "expected a value, found `]`", "a number"),
        ("let a = f(b ‹c›)", "expected `,` or `)`, found `c`", "separate"),
        ("let a = if b then c‹›", "expected `else`, found the end of the file", "both branches"),
        ("let a = u[x in n‹]›", "expected `..`, found `]`", "x = 1"),
        ("param n‹:› i32 = 1", "expected `=`, found `:`", "let a = 1"),
        ("grid g [x‹,› y]", "expected `:` and the axis's extent, found `,`", "x: 64"),
        ("field u ‹on› g", "expected `:`, found `on`", "u: f64"),
        ("field u: f64 ‹in› g", "expected `on` and a grid, found `in`", "on g"),
        (
            "field u: f64 on g boundary(x.‹left›: edge)",
            "expected `lo` or `hi`, found `left`",
            "x.lo",
        ),
        ("field u: f64 on g boundary(‹0›)", "expected a boundary rule, found `0`", "constant(e)"),
        ("exchange e { ‹sum› a }", "expected `copy`, `add`, `min` or `max`, found `sum`", "copy a"),
        (
            "run { step‹›\n}",
            "expected `=`, `+=`, `-=`, `*=` or `/=`, found the end of the line",
            "step()",
        ),
        (
            "run { save u ‹\"›u.npy\" }",
            "expected `to` and a file name, found a string",
            "save u to",
        ),
        ("run { repeat 3‹:› }", "expected `{`, found `:`", "braces"),
    ]);
}
