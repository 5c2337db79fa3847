//! Declarations and statements: their parts, where they end, and which words are keywords.

use stencilc_grammar::parse;
use stencilc_grammar::syntax::*;

fn declaration(text: &str) -> DeclarationKind {
    let mut file = parse(text).unwrap_or_else(|error| panic!("{text}: {error:?}"));
    assert_eq!(file.declarations.len(), 1, "{text}");
    assert_eq!(&text[file.declarations[0].span.range()], text);
    file.declarations.remove(0).kind
}

fn statements(body: &str) -> Vec<StatementKind> {
    let DeclarationKind::Run(block) = declaration(&format!("run {{{body}}}")) else {
        panic!("no `run`")
    };
    block.statements.into_iter().map(|statement| statement.kind).collect()
}

/// Asserts that a text is one declaration or statement of the given shape.
macro_rules! assert_parses {
    (run $text:expr => $($shape:tt)+) => {{
        let found = statements($text);
        assert!(found.len() == 1 && matches!(&found[0], $($shape)+), "{}: {found:#?}", $text);
    }};
    ($text:expr => $($shape:tt)+) => {{
        let found = declaration($text);
        assert!(matches!(&found, $($shape)+), "{}: {found:#?}", $text);
    }};
}

#[test]
fn small_declarations() {
    use DeclarationKind::*;
    assert_parses!(r#"import "{a}\\{{b.stn""# => Import { path, .. } if path == r"{a}\{{b.stn");
    assert_parses!("param real = f32" => Param(binding) if binding.name.text == "real");
    assert_parses!("const grid = 1" => Const(_));
    assert_parses!("fn f() = 1" => Function(f) if f.parameters.is_empty() && f.lets.is_empty());
    assert_parses!("fn f(a, b,) { let s = a\n (s + b) }" => Function(f) if f.parameters.len() == 2 && f.lets.len() == 1);
    assert_parses!("fn f(a) { let s = a\n [s, a] }" => Function(f) if matches!(f.result.kind, ExprKind::List(_)));
    assert_parses!("region r = [x in 0..1, y = 2]" => Region(region) if region.items.len() == 2);
    assert_parses!("buffer a, b: i32[ranks, 10]" => Buffer(b) if b.names.len() == 2 && b.ty.shape.len() == 2);
    assert_parses!("proc p(h)\n{ }" => Proc(proc) if proc.parameters.len() == 1);
    assert_parses!("stencil sweep sweep -z {}" =>
        Stencil(s) if s.with_ghosts.is_none() && s.sweep.as_ref().is_some_and(|s| s.descending && s.axis.text == "z"));
    assert_parses!("stencil with(a) with ghosts {}" => Stencil(s) if s.with_ghosts.is_some() && s.sweep.is_none());
}

#[test]
fn exchange_lines_keep_their_order() {
    use ExchangeOperator::*;
    let DeclarationKind::Exchange(exchange) =
        declaration("exchange via via c { copy a, add\n add b; min c; max d }")
    else {
        panic!("no exchange")
    };
    assert!(exchange.via.is_some());
    let lines: Vec<_> =
        exchange.lines.iter().map(|line| (line.operator, line.fields.len())).collect();
    assert_eq!(lines, [(Copy, 2), (Add, 1), (Min, 1), (Max, 1)]);
}

#[test]
fn clauses_run_over_lines_and_may_repeat() {
    let text =
        "grid g [x: n, y: 2,] periodic(x)\n split(x: 2, y) # why\n spacing(h, h) periodic(y)";
    let DeclarationKind::Grid(grid) = declaration(text) else { panic!("no grid") };
    let clauses: Vec<_> = grid.clauses.iter().map(|clause| &text[clause.span.range()]).collect();
    assert_eq!(clauses, ["periodic(x)", "split(x: 2, y)", "spacing(h, h)", "periodic(y)"]);
    assert!(
        matches!(&grid.clauses[1].kind, GridClause::Split(axes) if axes[0].count.is_some() && axes[1].count.is_none())
    );

    use LayoutClause::*;
    let text = "layout l = order(left) tile(2, 4)\n outer(left) inner(right) components(aos)";
    let DeclarationKind::Layout(layout) = declaration(text) else { panic!("no layout") };
    let kinds: Vec<_> = layout.clauses.into_iter().map(|clause| clause.kind).collect();
    assert!(matches!(kinds[..], [Order(_), Tile(_), Outer(_), Inner(_), Components(_)]));
}

#[test]
fn fields() {
    let text = "field on, v: f32[9] on g[x, y] boundary(edge, x.lo: constant(1), x.hi: edge, y: reflect) manual_halo(1)";
    let DeclarationKind::Field(field) = declaration(text) else { panic!("no field") };
    assert_eq!(
        (field.names.len(), &text[field.ty.span.range()], field.axes.unwrap().len()),
        (2, "f32[9]", 2)
    );
    let FieldClause::Boundary(rules) = &field.clauses[0].kind else { panic!("no boundary") };
    let rules: Vec<_> = rules
        .iter()
        .map(|rule| {
            (
                rule.axis.as_ref().map(|axis| &*axis.text),
                rule.side,
                &*rule.paddings[0].rule.text,
                rule.paddings[0].argument.is_some(),
            )
        })
        .collect();
    let expected = [
        (None, None, "edge", false),
        (Some("x"), Some(Side::Low), "constant", true),
        (Some("x"), Some(Side::High), "edge", false),
        (Some("y"), None, "reflect", false),
    ];
    assert_eq!(rules, expected);
    assert!(matches!(field.clauses[1].kind, FieldClause::ManualHalo(_)));
}

#[test]
fn a_clause_continues_a_declaration_only_before_a_parenthesis() {
    let file = parse("field u: f64 on g\nlayout(packed)\nlayout packed = order(left)").unwrap();
    let kinds: Vec<_> = file.declarations.into_iter().map(|declaration| declaration.kind).collect();
    assert!(
        matches!(&kinds[..], [DeclarationKind::Field(u), DeclarationKind::Layout(_)] if u.clauses.len() == 1)
    );
}

fn is_name(expr: &Expr, wanted: &str) -> bool {
    matches!(&expr.kind, ExprKind::Name(name) if name.text == wanted)
}

#[test]
fn every_statement() {
    use StatementKind::*;
    assert_parses!(run "var t = 0.0" => Var(_));
    assert_parses!(run "u[x = 0][1] = 1" => Assign { operator: None, .. });
    assert_parses!(run "u /= 2" => Assign { operator: Some(BinaryOperator::Divide), .. });
    assert_parses!(run "u-=-2" => Assign { operator: Some(BinaryOperator::Subtract), .. });
    assert_parses!(run "stage(dt/2)" => Call(call) if call.arguments.len() == 1);
    assert_parses!(run "swap u, v" => Swap(u, v) if is_name(u, "u") && is_name(v, "v"));
    assert_parses!(run "swap u[l], v[l + 1]" => Swap(u, _) if matches!(u.kind, ExprKind::Index { .. }));
    assert_parses!(run "return [a, b]" => Return(_));
    assert_parses!(run "return = 1" => Assign { .. });
    assert_parses!(run "load u[z = 0] from path, row = i" => Load { options, .. } if options.len() == 1);
    assert_parses!(run "for i in 1..n { break }" => For { body, .. } if body.statements[0].kind == Break);
    assert_parses!(run "while c {;}" => While { .. });
    assert_parses!(run "if a {}\nelse if b {} else\n{}" => If { branches, otherwise: Some(_) } if branches.len() == 2);
    assert_parses!(run r#"print each "a""# => Print { each: true, .. });
    assert_parses!(run "assert c,\n \"why\"" => Assert { message: Some(_), .. });
    assert_parses!(run "load from from path" => Load { target, .. } if is_name(target, "from"));
    assert_parses!(run "save to, s = e\n to \"a\"" => Save { outputs, .. } if outputs[1].name.is_some());
    assert_parses!(run r#"append u[y = 2] to "a""# => Append { outputs, .. } if outputs[0].name.is_none());
    assert_parses!(run r#"checkpoint "a""# => Checkpoint { .. });
}

#[test]
fn a_first_word_is_a_keyword_unless_it_is_used_as_a_name() {
    use StatementKind::*;
    for word in [
        "swap",
        "repeat",
        "while",
        "break",
        "print",
        "assert",
        "load",
        "save",
        "append",
        "checkpoint",
        "grid",
    ] {
        for assignment in ["= 1", " *= 2", "[x = 0] = 1", "s = 1"] {
            assert_parses!(run &format!("{word}{assignment}") => Assign { .. });
        }
        assert_parses!(run &format!("{word}()") => Call(_));
    }
    assert_parses!(run "repeat (n + 1) * 2 {}" => Repeat { .. });
    assert_parses!(run "repeat [1, 2][0] {}" => Repeat { .. });
    assert_parses!(run "assert(a) == -1" => Assert { .. });
    assert_parses!(run "print each" => Print { each: false, .. });
}

#[test]
fn statements_end_at_a_line_break_or_a_semicolon() {
    let body =
        "a = b\n if c {}\n for i in d {}\n print each\n to = 1; e();; assert f\n order = 2\n";
    assert_eq!(statements(body).len(), 8);
}

#[test]
fn comments_are_kept_without_their_line_break() {
    let text = "\u{FEFF}# one\r\nparam n = [1, #two\n 2] # three\nlet s = \"# none\"#";
    let file = parse(text).unwrap();
    let comments: Vec<_> =
        file.comments.iter().map(|comment| (&*comment.text, &text[comment.span.range()])).collect();
    assert_eq!(comments, [(" one", "# one"), ("two", "#two"), (" three", "# three"), ("", "#")]);
    assert_eq!(parse("").unwrap().declarations, []);
}
