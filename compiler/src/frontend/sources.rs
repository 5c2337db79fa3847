//! Parses the main file and everything that it imports, each file once.

use stencilc_grammar::Span;
use stencilc_grammar::syntax::{DeclarationKind, File};
use stencilc_plan::{Diagnostic, Result, Source, SourceSpan};

use super::{Load, Rejection};
use crate::limits;

/// A program's files, the main one first, and each one's tree.
pub struct Parsed {
    pub sources: Vec<Source>,
    pub files: Vec<File>,
    /// Each import's path, with the file that it names.
    pub(super) imports: Vec<(SourceSpan, u32)>,
}

pub fn parse(main: &Source, load: &mut Load<'_>) -> Result<Parsed, Rejection> {
    let mut parsed = Parsed { sources: vec![main.clone()], files: Vec::new(), imports: Vec::new() };
    match parse_all(&mut parsed, load) {
        Ok(()) => Ok(parsed),
        Err(diagnostic) => {
            Err(Rejection { sources: parsed.sources, diagnostic, bad_define: false })
        }
    }
}

fn parse_all(Parsed { sources, files, imports }: &mut Parsed, load: &mut Load<'_>) -> Result<()> {
    while files.len() < sources.len() {
        let index = files.len();
        let file = stencilc_grammar::parse(&sources[index].text).map_err(|error| Diagnostic {
            help: error.help,
            ..*Diagnostic::error(error.message).at(locate(index as u32, error.span))
        })?;
        for declaration in &file.declarations {
            let DeclarationKind::Import { path, path_span } = &declaration.kind else { continue };
            let refuse = |why: String| {
                Diagnostic::error(format!("cannot import \"{path}\": {why}"))
                    .at(locate(index as u32, *path_span))
            };
            let source = load(&sources[index].name, path)
                .map_err(|why| refuse(why).help("the path is relative to the importing file"))?;
            let known = sources.iter().position(|known| known.name == source.name);
            imports.push((locate(index as u32, *path_span), known.unwrap_or(sources.len()) as u32));
            if known.is_none() {
                if sources.len() == limits::FILES {
                    return Err(refuse(format!("a program has at most {} files", limits::FILES)));
                }
                sources.push(source);
            }
        }
        files.push(file);
    }
    Ok(())
}

pub fn locate(file: u32, span: Span) -> SourceSpan {
    SourceSpan { file, start: span.start, end: span.end }
}
