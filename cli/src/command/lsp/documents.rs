//! The editor's open documents, and the programs that they make with the files on disk.
//!
//! Invariant: an open document's text stands in for its file, by whichever path that is reached.

use std::collections::HashMap;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use lsp_types::{Location, Uri};
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, percent_encode};
use stencilc_compiler::Pipeline;
use stencilc_compiler::frontend::{Load, Parsed, Rejection, Request, parse};
use stencilc_compiler::ir::Ir;
use stencilc_plan::{Source, SourceSpan};

use super::positions;

const ESCAPED: &AsciiSet =
    &NON_ALPHANUMERIC.remove(b'/').remove(b'-').remove(b'.').remove(b'_').remove(b'~');

pub struct Documents {
    pub open: Vec<Document>,
    /// The rank count that programs are checked for.
    pub ranks: usize,
}

pub struct Document {
    pub uri: Uri,
    pub version: i32,
    /// Its name is its path, if it has one.
    pub source: Source,
}

impl Documents {
    pub fn set(&mut self, uri: Uri, version: i32, text: String) {
        self.close(&uri);
        let name = match uri.scheme().map(|scheme| scheme.as_str()) {
            Some("file") => {
                percent_decode_str(uri.path().as_str()).decode_utf8_lossy().into_owned()
            }
            _ => uri.as_str().to_owned(),
        };
        self.open.push(Document { uri, version, source: Source { name, text } });
        self.open.sort_by(|a, b| a.source.name.cmp(&b.source.name));
    }

    pub fn close(&mut self, uri: &Uri) {
        self.open.retain(|document| document.uri != *uri);
    }

    pub fn get(&self, uri: &Uri) -> Option<&Document> {
        self.open.iter().find(|document| document.uri == *uri)
    }

    /// The program in which a document is checked: an open one that imports it, or else its own.
    /// A library may lean on its importer's names, and so have no meaning alone.
    pub fn program_of<'a>(&'a self, document: &'a Document) -> &'a Document {
        let sizes = self.open.iter().filter_map(|main| {
            let sources = self.parse(main).map_or_else(|it| it.sources, |it| it.sources);
            Self::index_in(&sources, document)
                .and(Some((main, (sources.len(), main.uri == document.uri))))
        });
        sizes.max_by_key(|&(_, size)| size).map_or(document, |(main, _)| main)
    }

    pub fn parse(&self, main: &Document) -> Result<Parsed, Rejection> {
        self.with_imports(main, |load| parse(&main.source, load))
    }

    pub fn check(&self, main: &Document) -> Result<Ir, Rejection> {
        let request = Request {
            is_hosted: false,
            main: main.source.clone(),
            defines: Vec::new(),
            exports: Vec::new(),
            ranks: self.ranks,
        };
        self.with_imports(main, |load| Pipeline::default().check(&request, load))
    }

    fn with_imports<T>(&self, main: &Document, work: impl FnOnce(&mut Load<'_>) -> T) -> T {
        let mut known = HashMap::from([(identity(&main.source.name), main.source.clone())]);
        work(&mut |importer, path| {
            let file = stencilc::imported_file(importer, path)?;
            let name = file.display().to_string();
            let text = match self.at(&name) {
                Some(document) => document.source.text.clone(),
                // An editor that opens it will not count a byte order mark.
                None => {
                    stencilc::read_source(&file)?.text.trim_start_matches('\u{feff}').to_owned()
                }
            };
            Ok(known.entry(identity(&name)).or_insert(Source { name, text }).clone())
        })
    }

    /// Which of a program's sources a document is.
    pub fn index_in(sources: &[Source], document: &Document) -> Option<u32> {
        let wanted = identity(&document.source.name);
        sources.iter().position(|source| identity(&source.name) == wanted).map(|index| index as u32)
    }

    pub fn location(&self, sources: &[Source], span: SourceSpan) -> Option<Location> {
        let Source { name, text } = sources.get(span.file as usize)?;
        let uri = match self.at(name) {
            Some(document) => document.uri.clone(),
            None => {
                format!("file://{}", percent_encode(identity(name).as_os_str().as_bytes(), ESCAPED))
                    .parse()
                    .ok()?
            }
        };
        Some(Location::new(uri, positions::range(text, span)))
    }

    fn at(&self, name: &str) -> Option<&Document> {
        let wanted = identity(name);
        self.open.iter().find(|document| identity(&document.source.name) == wanted)
    }
}

/// One path for all names of a file, which may never have been saved.
fn identity(name: &str) -> PathBuf {
    let path = Path::new(name);
    let unsaved = || Some(path.parent()?.canonicalize().ok()?.join(path.file_name()?));
    path.canonicalize().ok().or_else(unsaved).unwrap_or_else(|| path.into())
}
