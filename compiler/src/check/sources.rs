//! Parses the main file and everything that it imports, each file once.

use stencilc_grammar::Span;
use stencilc_grammar::syntax::{DeclarationKind, File};
use stencilc_plan::{Diagnostic, Result, Site, Source};

use super::{Load, limits};

/// Adds the imports to `sources`, which starts with the main file, and gives each one's tree.
pub fn parse_all(sources: &mut Vec<Source>, load: &mut Load<'_>) -> Result<Vec<File>> {
    let mut files = Vec::new();
    while files.len() < sources.len() {
        let index = files.len();
        let file = stencilc_grammar::parse(&sources[index].text).map_err(|error| Diagnostic {
            message: error.message,
            labels: vec![(site(index as u32, error.span), String::new())],
            help: error.help,
        })?;
        for declaration in &file.declarations {
            let DeclarationKind::Import { path, path_span } = &declaration.kind else { continue };
            let refuse = |why: String| {
                Diagnostic::error(format!("cannot import \"{path}\": {why}"))
                    .at(site(index as u32, *path_span))
            };
            let source = load(&sources[index].name, path)
                .map_err(|why| refuse(why).help("the path is relative to the importing file"))?;
            if sources.iter().all(|known| known.name != source.name) {
                if sources.len() == limits::FILES {
                    return Err(refuse(format!("a program has at most {} files", limits::FILES)));
                }
                sources.push(source);
            }
        }
        files.push(file);
    }
    Ok(files)
}

pub fn site(file: u32, span: Span) -> Site {
    Site { file, start: span.start, end: span.end }
}
