//! Compares a program with the one that wrote a checkpoint.

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Program, Result, Source, SourceSpan};
use stencilc_runtime::execute::{EarlierRun, Moves};

/// Fails unless the texts differ only in comments and formatting.
pub fn compare(earlier: &[String], sources: &[Source]) -> Result<Moves> {
    let mut moves = Moves::default();
    for (file, source) in sources.iter().enumerate() {
        let texts = [earlier.get(file).map_or("", String::as_str), &source.text];
        let lines = texts.map(|text| {
            let mark = text.len() - text.trim_start_matches('\u{feff}').len();
            [mark].into_iter().chain(text.match_indices('\n').map(|it| it.0 + 1)).collect_vec()
        });
        let line = |text: usize, offset: usize| {
            lines[text].partition_point(|&start| start <= offset).max(1)
        };
        // As the compiler spells them in its keys.
        let position = |text: usize, offset: usize| {
            let line = line(text, offset);
            format!("{file}:{line}:{}", offset.saturating_sub(lines[text][line - 1]) + 1)
        };
        match stencilc_grammar::compare(texts) {
            Ok(offsets) => moves.extend(
                offsets.into_iter().map(|[then, now]| (position(0, then), position(1, now))),
            ),
            Err([then, now]) => {
                let old =
                    texts[0][lines[0][line(0, then) - 1]..].lines().next().unwrap_or_default();
                let remark = match old.trim().chars().take(100).collect::<String>() {
                    old if old.is_empty() => "it ended before this".into(),
                    old => format!("it had `{old}`"),
                };
                let message = format!(
                    "the checkpoint is of another program: line {} of `{}` differs",
                    line(1, now),
                    source.name
                );
                return Err(Diagnostic::error(message)
                    .label(SourceSpan { file: file as u32, start: now as u32, end: now as u32 }, remark)
                    .help("resume with the program as it was, and change params with `-D`; or take its arrays with `load`"));
            }
        }
    }
    Ok(moves)
}

/// A note on the params that have changed, if any have.
pub fn changes(earlier: &EarlierRun, program: &Program) -> Option<String> {
    let changed = program.params.iter().filter_map(|param| {
        let then = earlier.params.get(&param.name).filter(|&then| *then != param.value)?;
        Some(format!("`{}` was {then} at the checkpoint, and is now {}", param.name, param.value))
    });
    Some(changed.format("; ").to_string()).filter(|note| !note.is_empty())
}
