//! Precedence, literals and brackets. Each case is compared with its meaning, written with every parenthesis.

use stencilc_grammar::parse;
use stencilc_grammar::syntax::*;

const PREFIX: &str = "let v = ";

fn expression(text: &str) -> Expr {
    let mut file = parse(&format!("{PREFIX}{text}")).unwrap_or_else(|error| panic!("{error:?}"));
    assert_eq!(file.declarations.len(), 1);
    let DeclarationKind::Let(binding) = file.declarations.remove(0).kind else {
        panic!("no `let`")
    };
    binding.value
}

fn joined<T>(items: &[T], show: impl Fn(&T) -> String) -> String {
    items.iter().map(show).collect::<Vec<_>>().join(", ")
}

fn show(expr: &Expr) -> String {
    match &expr.kind {
        ExprKind::Integer(value) => value.to_string(),
        ExprKind::Real(value) => format!("{value:?}"),
        ExprKind::Truth(value) => format!("<{value}>"),
        ExprKind::Name(name) => name.text.clone(),
        ExprKind::String(parts) => joined(parts, |part| match part {
            StringPart::Text { text, .. } => format!("'{text}'"),
            StringPart::Value { value, spec: None, .. } => show(value),
            StringPart::Value { value, spec: Some(spec), .. } => {
                format!("{} as '{}'", show(value), spec.text)
            }
        }),
        ExprKind::List(items) => format!("[{}]", joined(items, show)),
        ExprKind::Comprehension(generator) => format!("[{}]", show_generator(generator)),
        ExprKind::Generator(generator) => show_generator(generator),
        ExprKind::Call(call) => {
            let argument = |argument: &Argument| match &argument.name {
                Some(name) => format!("{}: {}", name.text, show(&argument.value)),
                None => show(&argument.value),
            };
            format!("{}({})", call.callee.text, joined(&call.arguments, argument))
        }
        ExprKind::Index { base, items } => {
            let item = |item: &Item| match &item.kind {
                ItemKind::Plain(value) => show(value),
                ItemKind::At { axis, value } => format!("{} at {}", axis.text, show(value)),
                ItemKind::Between { axis, value } => format!("{} near {}", axis.text, show(value)),
                ItemKind::In { axis, start, end } => {
                    format!("{} from {} to {}", axis.text, show(start), show(end))
                }
            };
            format!("{}[{}]", show(base), joined(items, item))
        }
        ExprKind::Unary { operator, operand } => format!("({operator:?} {})", show(operand)),
        ExprKind::Binary { first, rest } => rest.iter().fold(show(first), |left, next| {
            format!("({left} {:?} {})", next.operator, show(&next.operand))
        }),
        ExprKind::If { condition, then, otherwise } => {
            format!("({} ? {} : {})", show(condition), show(then), show(otherwise))
        }
    }
}

fn show_generator(generator: &Generator) -> String {
    let clause = |clause: &ForClause| match &clause.iterable {
        Iterable::Range { start, end, stride } => {
            let stride = stride.as_ref().map_or(String::new(), |it| format!(" by {}", show(it)));
            format!("{} from {} to {}{stride}", clause.variable.text, show(start), show(end))
        }
        Iterable::List(list) => format!("{} of {}", clause.variable.text, show(list)),
    };
    format!("{} | {}", show(&generator.element), joined(&generator.clauses, clause))
}

fn check(cases: &[(&str, &str)]) {
    for (text, meaning) in cases {
        assert_eq!(show(&expression(text)), *meaning, "{text}");
    }
}

#[test]
fn operators_bind_as_the_language_says() {
    check(&[
        ("-2**2", "(Negate (2 Power 2))"),
        ("2**-1", "(2 Power (Negate 1))"),
        ("2**-a*b", "((2 Power (Negate a)) Multiply b)"),
        ("a**b**c", "(a Power (b Power c))"),
        ("-a[i]**f(b)", "(Negate (a[i] Power f(b)))"),
        ("-a // +b", "((Negate a) FloorDivide (Plus b))"),
        ("a - b + c", "((a Subtract b) Add c)"),
        ("a - (b + c)", "(a Subtract (b Add c))"),
        ("a / b * c % d", "(((a Divide b) Multiply c) Modulo d)"),
        ("a * b + c * d <= e", "(((a Multiply b) Add (c Multiply d)) LessEqual e)"),
        ("(a < b) != (c >= d)", "((a Less b) NotEqual (c GreaterEqual d))"),
        ("not a == b and c", "((Not (a Equal b)) And c)"),
        ("a or not b and c > 1 or d", "((a Or ((Not b) And (c Greater 1))) Or d)"),
        ("if a or b then c else d + 1", "((a Or b) ? c : (d Add 1))"),
        ("if a then b else if c then d else e", "(a ? b : (c ? d : e))"),
        ("2 * if a then b else c + 1", "(2 Multiply (a ? b : (c Add 1)))"),
    ]);
}

#[test]
fn numbers() {
    check(&[
        (
            "[1, 1_000, 1.5, 1., .5, 1e-3, 2.E+2, 1_0.2_5]",
            "[1, 1000, 1.5, 1.0, 0.5, 0.001, 200.0, 10.25]",
        ),
        ("-9223372036854775808", "(Negate 9223372036854775808)"),
        (&"9".repeat(60), &i128::MAX.to_string()),
        (
            "u[x in 1..n, y in 0..2, z in 1. ..2.]",
            "u[x from 1 to n, y from 0 to 2, z from 1.0 to 2.0]",
        ),
    ]);
}

#[test]
fn names() {
    check(&[
        ("[ρ, Δt, _a1, true, false]", "[ρ, Δt, _a1, <true>, <false>]"),
        (
            "[iffy, note, order, format, inner, truely, android]",
            "[iffy, note, order, format, inner, truely, android]",
        ),
        ("e\u{301}", "\u{E9}"),
    ]);
}

#[test]
fn brackets() {
    check(&[
        ("[[], [1,],]", "[[], [1]]"),
        (
            "f[q, x - 1, y = 2, z == 3, inner,][0]",
            "f[q, (x Subtract 1), y at 2, (z Equal 3), inner][0]",
        ),
        ("u[x in a + 1..b - 1]", "u[x from (a Add 1) to (b Subtract 1)]"),
        ("reduce(send, a == b, root = 0,)", "reduce(send, (a Equal b), root: 0)"),
        ("sum(i * j for i in 0..3 for j in c)", "sum((i Multiply j) | i from 0 to 3, j of c)"),
        ("[if a then b else c for a in [x, y]]", "[(a ? b : c) | a of [x, y]]"),
        ("clock()", "clock()"),
    ]);
}

#[test]
fn a_line_break_does_not_end_what_the_next_token_continues() {
    check(&[
        ("a # first\n\n  - b", "(a Subtract b)"),
        ("\n a *\n (b\n)", "(a Multiply b)"),
        ("a\n ** b\n and c", "((a Power b) And c)"),
        ("if a\nthen b\nelse c", "(a ? b : c)"),
        ("[ # rows\n [1], # one\n [2]\n]", "[[1], [2]]"),
        ("f(\n a\n for a\n in 0\n ..\n n\n)", "f(a | a from 0 to n)"),
    ]);
}

#[test]
fn strings() {
    check(&[
        (r#""""#, ""),
        (r#""a\"\\\n\t{{#}}""#, "'a\"\\\n\t{#}'"),
        (
            r#""t = { t + 1 :8.3f}{n::>#4x}{m:}""#,
            "'t = ', (t Add 1) as '8.3f', n as ':>#4x', m as ''",
        ),
        (r#""{{{a != b}}}""#, "'{', (a NotEqual b), '}'"),
        (r#""{if c then "y:" else "n"}""#, "(c ? 'y:' : 'n')"),
    ]);
}

#[test]
fn spans_are_exact_in_strings_too() {
    let text = r#""ρ\t{ (a + b) * f(c)[0] :.3f}"  # note"#;
    let at = |span: Span| &text[span.range().start - PREFIX.len()..span.range().end - PREFIX.len()];
    let ExprKind::String(parts) = expression(text).kind else { panic!("no string") };
    let [StringPart::Text { span: words, .. }, StringPart::Value { value, spec: Some(spec), span }] =
        &parts[..]
    else {
        panic!("{parts:?}")
    };
    let ExprKind::Binary { first, rest } = &value.kind else { panic!("{value:?}") };
    assert_eq!(
        [
            *words,
            *span,
            value.span,
            spec.span,
            first.span,
            rest[0].operator_span,
            rest[0].operand.span
        ]
        .map(at),
        [
            r"ρ\t",
            "{ (a + b) * f(c)[0] :.3f}",
            "(a + b) * f(c)[0]",
            ".3f",
            "(a + b)",
            "*",
            "f(c)[0]"
        ]
    );
}

#[test]
fn a_long_sum_is_one_level_deep() {
    let sum = expression(&vec!["2*u[x-1]"; 20_000].join(" + "));
    assert!(matches!(&sum.kind, ExprKind::Binary { rest, .. } if rest.len() == 19_999));
}

/// A grammar that backtracks would not finish this.
#[test]
fn nesting_has_a_fixed_limit() {
    let shapes = [
        ("(", ")"),
        ("f(", ")"),
        ("[", " for i in c]"),
        ("u[x in 0..", "]"),
        ("\"{", "} \""),
        ("-", ""),
    ];
    let more = [
        ("not ", ""),
        ("2**", ""),
        ("if a then b else ", ""),
        ("(a or b and c < d + e * ", ")[0]"),
    ];
    for (open, close) in shapes.into_iter().chain(more) {
        let nested =
            |depth| parse(&format!("{PREFIX}{}1{}", open.repeat(depth), close.repeat(depth)));
        assert_eq!(nested(256).err(), None, "{open}");
        for depth in [257, 100_000] {
            let error = nested(depth).unwrap_err();
            assert_eq!(error.message, "this is nested too deeply: the limit is 256 levels");
            assert!(error.span.range().start > 256 * open.len(), "{open}: {error:?}");
        }
    }
    let blocks = |depth| parse(&format!("run {{{}{}}}", "if c {".repeat(depth), "}".repeat(depth)));
    assert_eq!(blocks(256).err(), None);
    assert!(blocks(257).unwrap_err().message.contains("nested too deeply"));
    let brackets = parse(&format!("{PREFIX}a{}", "[0]".repeat(50_000)));
    assert_eq!(brackets.unwrap_err().message, "more than 32 pairs of brackets follow one another");
}

#[test]
fn a_file_has_a_size_limit() {
    let error = parse(&" ".repeat((4 << 20) + 1)).unwrap_err();
    assert_eq!(error.message, "this file is larger than 4 MiB, the limit for a program");
}
