//! Cuts a PTX module down to some of its kernels, since a driver compiles all that it is given.
//!
//! Invariant: only whole kernels, functions and variables that nothing else mentions are left out,
//! and their line ends stay, so that the driver's line numbers are those of the file.

use std::collections::HashMap;
use std::ops::Range;

/// The directives with which a kernel, a function or a variable can begin.
const BEGINNINGS: [&str; 9] =
    [".visible", ".extern", ".weak", ".common", ".entry", ".func", ".global", ".const", ".shared"];

/// The module with only these entries and what they need. Text whose parts cannot be told apart is
/// given whole, for the driver to judge.
pub fn excerpt<'a>(ptx: &'a str, entries: impl IntoIterator<Item = &'a str>) -> String {
    let Some(Outline { parts, mut declarers, others: mut wanted }) = Outline::of(ptx) else {
        return ptx.to_owned();
    };
    wanted.extend(entries);
    let mut is_needed = vec![false; parts.len()];
    while let Some(name) = wanted.pop() {
        for part in declarers.remove(name).unwrap_or_default() {
            if !std::mem::replace(&mut is_needed[part], true) {
                wanted.extend(tokens(&ptx[parts[part].clone()]).map(|(_, token)| token));
            }
        }
    }

    let (mut text, mut done) = (String::new(), 0);
    for (part, _) in parts.into_iter().zip(is_needed).filter(|&(_, is_needed)| !is_needed) {
        text += &ptx[done..part.start];
        done = part.end;
        text.extend(ptx[part].matches('\n'));
    }
    text + &ptx[done..]
}

#[derive(Default)]
struct Outline<'a> {
    /// The bytes of each kernel, function, prototype and variable, in order.
    parts: Vec<Range<usize>>,
    /// For each name, the parts that have it outside all brackets.
    declarers: HashMap<&'a str, Vec<usize>>,
    /// The tokens between the parts, such as the header's.
    others: Vec<&'a str>,
}

impl<'a> Outline<'a> {
    fn of(ptx: &'a str) -> Option<Self> {
        let (mut outline, mut tokens) = (Self::default(), tokens(ptx));
        while let Some((start, first)) = tokens.next() {
            match first {
                _ if BEGINNINGS.contains(&first) => {
                    let end = outline.read_part(&mut tokens)?;
                    outline.parts.push(start..end);
                }
                // Debugging sections, for one, refer to labels inside the kernels.
                "{" | "}" => return None,
                _ => outline.others.push(first),
            }
        }
        Some(outline)
    }

    /// Notes the names of the next part, and gives its end: a semicolon, or the brace of a body.
    fn read_part(&mut self, tokens: impl Iterator<Item = (usize, &'a str)>) -> Option<usize> {
        let (mut depth, mut is_initialised) = (0_usize, false);
        for (position, token) in tokens {
            match token {
                ";" if depth == 0 => return Some(position + 1),
                "}" if depth == 1 && !is_initialised => return Some(position + 1),
                "=" if depth == 0 => is_initialised = true,
                "{" | "(" => depth += 1,
                "}" | ")" => depth = depth.checked_sub(1)?,
                _ if depth == 0 && is_name(token) => {
                    self.declarers.entry(token).or_default().push(self.parts.len());
                }
                _ => {}
            }
        }
        None
    }
}

fn is_name(token: &str) -> bool {
    token.starts_with(|first: char| first.is_ascii_alphabetic() || "_$%".contains(first))
}

/// Each word, string and mark outside comments, with its position. A dot begins a word.
fn tokens(ptx: &str) -> impl Iterator<Item = (usize, &str)> {
    let mut rest = ptx;
    std::iter::from_fn(move || {
        loop {
            rest = rest.trim_start();
            let first = rest.chars().next()?;
            let through = |skipped: usize, end: &str| {
                rest[skipped..].find(end).map_or(rest.len(), |found| skipped + found + end.len())
            };
            let in_word =
                |letter: char| letter.is_ascii_alphanumeric() || matches!(letter, '_' | '$');
            let (length, is_comment) = match first {
                '/' if rest.starts_with("//") => (through(2, "\n"), true),
                '/' if rest.starts_with("/*") => (through(2, "*/"), true),
                '"' => (through(1, "\""), false),
                _ if in_word(first) || matches!(first, '.' | '%') => {
                    (rest.len() - rest[1..].trim_start_matches(in_word).len(), false)
                }
                _ => (first.len_utf8(), false),
            };
            let token = (ptx.len() - rest.len(), &rest[..length]);
            rest = &rest[length..];
            if !is_comment {
                return Some(token);
            }
        }
    })
}

#[cfg(test)]
mod tests {
    use super::excerpt;

    /// Each line ends with the entries that need it.
    const MODULE: &str = r#".version 7.8 // step step_2
.target sm_90 // step step_2
.file 1 "{ .entry step_2" // step step_2
.func (.param .b32 y) outer(.param .b32 z); // step
.global .align 4 .b8 table[2] = {1, 2}; // step
.global .u64 pointer = generic(table); // step
.const .u32 first, second = 2; // step_2
.extern .shared .align 16 .b8 ring[]; // step step_2
.global .u32 x;
.visible .entry step(.param .u64 a) .maxntid 32, 1, 1 // step
{ /* } é step_2 */ { call (r), outer, (p); } mov.u32 %r1, %tid.x; ld.shared.u32 %r1, [ring+4]; // step
} // step
.entry step_2() { ld.const.v2.u32 {%r1, %r2}, [second]; mov.u32 %r1, ring; } // step_2
.func inner() { ld.global.u64 %d1, [pointer]; } // step
.func (.param .b32 y) outer(.param .b32 z) { call inner; } // step
"#;

    fn code(line: &str) -> &str {
        line.split("//").next().unwrap().trim()
    }

    #[test]
    fn entries_keep_what_they_need_on_its_own_line() {
        for module in [MODULE.to_owned(), MODULE.replace('\n', "\r\n")] {
            for entries in [&["step"][..], &["step_2"], &["step_2", "step"]] {
                let expected = module.lines().map(|line| {
                    let users = line.split_once("//").map_or("", |(_, users)| users);
                    let is_needed = users.split(' ').any(|user| entries.contains(&user));
                    if is_needed { code(line) } else { "" }
                });
                let actual = excerpt(&module, entries.iter().copied());
                assert_eq!(Vec::from_iter(actual.lines().map(code)), Vec::from_iter(expected));
            }
        }
    }

    #[test]
    fn text_that_cannot_be_cut_is_given_whole() {
        for ending in ["}", ".entry open() {", ".func f())", ".section .debug_info { .b64 $L1 }"] {
            let module = format!("{MODULE}{ending}");
            assert_eq!(excerpt(&module, ["step"]), module);
        }
    }

    #[test]
    fn a_module_may_end_anywhere() {
        for (end, _) in MODULE.char_indices() {
            let lines = |text: &str| text.matches('\n').count();
            assert_eq!(lines(&excerpt(&MODULE[..end], ["step_2"])), lines(&MODULE[..end]));
        }
    }
}
