//! `stencilc run FILE --help`: the program's own help, from its opening comment and its params.
//!
//! Invariant: it needs only the syntax, so it also serves a program whose defaults do not suit one rank.

use std::ffi::OsString;
use std::fmt::Write;
use std::path::{Path, PathBuf};

use clap::{Arg, ArgAction, CommandFactory};
use itertools::Itertools;
use stencilc::Failure;
use stencilc_compiler::frontend::Parsed;
use stencilc_grammar::syntax::DeclarationKind;
use stencilc_plan::Source;

use super::arguments::Arguments;
use crate::comments::{comment_at, heading};

/// The program in a command line that asks for the help of `run`.
pub fn program_in(arguments: impl IntoIterator<Item = OsString>) -> Option<PathBuf> {
    let help = Arg::new("help").short('h').long("help").action(ArgAction::Count);
    let command =
        Arguments::command().mut_subcommand("run", |run| run.disable_help_flag(true).arg(help));
    let matches = command.ignore_errors(true).try_get_matches_from(arguments).ok()?;
    matches.subcommand_matches("run")?.get_one("program").cloned()
}

pub fn help(program: &Path) -> Result<String, Failure> {
    let Some(Parsed { sources, files, .. }) = stencilc::parse_program(program)? else {
        return Ok(String::new());
    };
    let (mut help, mut rows) = (String::from("\n"), Vec::new());
    let heading = heading(&sources[0].text, &files[0]);
    if !heading.is_empty() {
        let _ = writeln!(help, "{}\n", heading.join("\n"));
    }
    for (Source { text, .. }, file) in sources.iter().zip(&files) {
        for declaration in &file.declarations {
            let DeclarationKind::Param(param) = &declaration.kind else { continue };
            let default = text[param.value.span.range()].lines().map(str::trim).join(" ");
            let comment = comment_at(text, file, declaration.span.range().start);
            rows.push((format!("-D {}={default}", param.name.text), comment));
        }
    }
    let title = if rows.is_empty() { " none" } else { "" };
    let _ = writeln!(help, "Params of {}:{title}", program.display());
    let width = rows.iter().map(|row| row.0.chars().count()).max().unwrap_or(0);
    for (define, comment) in rows {
        let _ = writeln!(help, "{}", format!("  {define:width$}  {comment}").trim_end());
    }
    Ok(help)
}
