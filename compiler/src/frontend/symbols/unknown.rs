//! The error for a name that nothing declares, with the likeliest way out.

use stencilc_grammar::syntax::Name;
use stencilc_plan::{Diagnostic, Result};

use super::Symbols;
use super::builtins::builtin_names;
use crate::wording::quoted;

/// Names from Python, NumPy and C, and what is written here instead.
const HABITS: [(&[&str], &str); 15] = [
    (&["True", "False"], "truth values are `true` and `false`"),
    (&["range", "arange"], "write a range as `0..n`"),
    (&["pow", "power"], "write a power with `**`: `a**b`"),
    (&["where", "select"], "write `if c then a else b`"),
    (&["float", "double", "float32", "float64"], "the real types are `f32` and `f64`"),
    (&["int", "int32", "int64", "trunc"], "cut toward zero with `i32(...)` or `i64(...)`"),
    (&["ln"], "the natural logarithm is `log`"),
    (&["mod", "fmod"], "write `a % b`"),
    (&["minimum", "maximum", "fmin", "fmax"], "write `min(a, b)` or `max(a, b)`"),
    (&["clip", "clamp"], "write `min(max(a, low), high)`"),
    (&["mean"], "divide a `sum` by the count, as in `sum(u, over = z) / len(z)`"),
    (&["roll"], "shift along a periodic axis, as in `u[x-1]`"),
    (&["interp", "lerp"], "read between cells with `~`, as in `u[x ~ 2.5]`"),
    (&["rand"], "write `random(seed)`"),
    (&["isnan", "isinf"], "write `not isfinite(a)`"),
];

impl<'a> Symbols<'a> {
    pub fn unknown_among(
        &self,
        name: &Name,
        locals: impl Iterator<Item = &'a str>,
    ) -> Box<Diagnostic> {
        let text = name.text.as_str();
        let error = self.error(name.span, format!("unknown name `{text}`"));
        let own: Vec<_> = locals.chain(self.global_names()).collect();
        let habit = HABITS.iter().find(|habit| habit.0.contains(&text));
        if let (Some((_, instead)), None) = (habit, nearest(text, own.iter().copied())) {
            return error.help(*instead);
        }
        let source = &self.sources[self.file.get() as usize].text;
        let (before, after) =
            (&source[..name.span.range().start], &source[name.span.range().end..]);
        let (before, after) = (before.trim_end(), after.trim_start());
        let is_assigned = after.starts_with('=') && !after.starts_with("==");
        let is_item = before.ends_with(['[', ',']);
        let near =
            nearest(text, own.into_iter().chain(builtin_names().map(|it| -> &'a str { it })));
        error.help(match near {
            Some(near) if before.ends_with("//") => {
                format!("did you mean `{near}`? `//` divides; start a comment with `#`")
            }
            None if before.ends_with("//") => "`//` divides; start a comment with `#`".into(),
            Some(near) => format!("did you mean `{near}`?"),
            None if is_assigned && !is_item => {
                format!("declare it first: `var {text} = ...` in `run`, or a `field`")
            }
            None if text.chars().count() == 1 && !self.axis_list().is_empty() => {
                format!("declare it; the grids' axes are {}", self.axis_list())
            }
            None => "declare it, for example with `param`, `const`, `let` or `field`".into(),
        })
    }
}

/// The candidate that `name` is most likely a slip for.
pub fn nearest<'n>(name: &str, candidates: impl IntoIterator<Item = &'n str>) -> Option<&'n str> {
    let (length, lower) = (name.chars().count(), name.to_lowercase());
    let close = candidates.into_iter().filter(|other| other.chars().count().abs_diff(length) <= 2);
    let distances = close.map(|other| (strsim::osa_distance(&lower, &other.to_lowercase()), other));
    let allowed = if length > 100 { return None } else { (length + 1) / 3 };
    distances.filter(|&(distance, _)| distance <= allowed).min().map(|(_, other)| other)
}

/// The meaning of one of a few words.
pub fn one_of<T: Copy>(what: &str, word: &str, choices: &[(&str, T)]) -> Result<T> {
    choices.iter().find(|choice| choice.0 == word).map(|choice| choice.1).ok_or_else(|| {
        let names = quoted(choices.iter().map(|choice| choice.0));
        Diagnostic::error(format!("`{word}` is no {what}")).help(format!("write one of {names}"))
    })
}
