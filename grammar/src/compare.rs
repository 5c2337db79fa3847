//! Tells whether two texts are one program, but for comments and formatting.

use pest::Token;

use crate::{Rule, match_text};

/// The offsets in both texts at which each construct begins. Otherwise it fails with where they first differ.
pub fn compare(texts: [&str; 2]) -> Result<Vec<[usize; 2]>, [usize; 2]> {
    let [Some(first), Some(second)] = texts.map(marks) else { return Err([0; 2]) };
    let pairs = || first.iter().zip(&second);
    // Both lists end with a rule for the end of the text, so neither is just the start of the other.
    if let Some((a, b)) = pairs().find(|(a, b)| a.1 != b.1) {
        return Err([a.0, b.0]);
    }
    Ok(pairs().filter(|it| it.0.1 != Mark::End).map(|(a, b)| [a.0, b.0]).collect())
}

#[derive(PartialEq)]
enum Mark {
    Start(Rule),
    End,
    Letter(char),
}

/// How the rules nest, and all letters that may count, each with its offset.
fn marks(text: &str) -> Option<Vec<(usize, Mark)>> {
    let (mut marks, mut done, mut strings, mut is_comment) = (Vec::new(), 0, 0, false);
    for token in match_text(text).ok()?.tokens() {
        let (Token::Start { rule, pos } | Token::End { rule, pos }) = &token;
        let (at, is_start) = (pos.pos(), matches!(token, Token::Start { .. }));
        let counts = |letter: char| {
            strings > 0 || !(letter.is_whitespace() || ";,\u{feff}".contains(letter))
        };
        let letters = text[done..at].char_indices().filter(|it| !is_comment && counts(it.1));
        marks.extend(letters.map(|(offset, letter)| (done + offset, Mark::Letter(letter))));
        done = at;
        match rule {
            Rule::comment => is_comment = is_start,
            _ if is_start => marks.push((at, Mark::Start(*rule))),
            _ => marks.push((at, Mark::End)),
        }
        if matches!(rule, Rule::string | Rule::plain_string) {
            strings += if is_start { 1 } else { -1 };
        }
    }
    Some(marks)
}

#[cfg(test)]
mod tests {
    use super::compare;

    #[test]
    fn only_comments_and_formatting_may_differ() {
        let text = "const a = [1, 2]; run { print \"a b\"; save f(a) to b }";
        let edited = "\u{feff}# A.\r\nconst a=[1,2,]\r\nrun {\r\n print \"a b\" # c\r\n save f( a ) to b\r\n}";
        let moves = compare([text, edited]).unwrap();
        assert!(moves.contains(&[text, edited].map(|it| it.find("save").unwrap())));
        for (old, new) in
            [("a b", "a  b"), ("1, 2", "12"), ("save", "append"), ("b }", "b } let c = 1")]
        {
            assert!(compare([text, &text.replace(old, new)]).is_err(), "{new}");
        }
        assert!(compare(["fn f(a) { let b = a\n(b) }", "fn f(a) { let b = a (b); b }"]).is_err());
    }
}
