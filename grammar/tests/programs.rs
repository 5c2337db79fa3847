//! The project's programs parse, however they are saved, and no damage to them makes the parser panic.

mod common;

use common::programs;
use stencilc_grammar::parse;

#[test]
fn every_program_parses_with_a_byte_order_mark_crlf_and_tabs_too() {
    for (path, text) in programs() {
        let saved_on_windows =
            format!("\u{FEFF}{}", text.trim_end().replace('\n', "\r\n").replace("  ", "\t"));
        let [clean, other] = [&text, &saved_on_windows].map(|text| {
            let file = parse(text).unwrap_or_else(|error| panic!("{}: {error:?}", path.display()));
            let words = |span: stencilc_grammar::Span| {
                text[span.range()].split_whitespace().collect::<String>()
            };
            let declarations = file.declarations.iter().map(|declaration| declaration.span);
            declarations
                .chain(file.comments.iter().map(|comment| comment.span))
                .map(words)
                .collect::<Vec<_>>()
        });
        assert_eq!(clean, other, "{}", path.display());
    }
}

#[test]
fn a_damaged_program_gets_an_error_inside_its_text() {
    let insertions = [
        "\"", "{", "}", "(", "]", "\n", "\r", "#", "ρ", "−", "//", "/*", "\\", "..", " if ", ",",
        "=", "1",
    ];
    let mut insertions = insertions.iter().cycle();
    let mut errors = 0;
    for (_, text) in programs() {
        for (offset, character) in text.char_indices().step_by(41) {
            let (head, tail) = text.split_at(offset);
            let inserted = format!("{head}{}{tail}", insertions.next().unwrap());
            for damaged in
                [head.to_owned(), format!("{head}{}", &tail[character.len_utf8()..]), inserted]
            {
                if let Err(error) = parse(&damaged) {
                    assert!(damaged.get(error.span.range()).is_some(), "{error:?} in {damaged}");
                    assert!(
                        !error.message.contains("nested"),
                        "the grammar must match every text: {damaged}"
                    );
                    errors += 1;
                }
            }
        }
    }
    assert!(errors > 500, "only {errors} errors");
}
