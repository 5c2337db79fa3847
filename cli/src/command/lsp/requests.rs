//! Hover, go to definition and formatting. Each gives nothing where it has nothing to say.

use itertools::Itertools;
use lsp_types::{
    GotoDefinitionResponse, Hover, HoverContents, MarkupContent, MarkupKind, Position, Range,
    TextDocumentPositionParams, TextEdit, Uri,
};
use stencilc_compiler::frontend::{Parsed, Reference};

use super::documents::Documents;
use super::positions;
use crate::comments::comment_at;

pub fn hover(documents: &Documents, at: &TextDocumentPositionParams) -> Option<Hover> {
    let (program, Reference { mention, definition }) = resolve(documents, at)?;
    let is_name = definition.end > definition.start;
    let facts = is_name
        .then(|| program.describe(definition, documents.ranks))
        .filter(|it| !it.is_empty())?;
    let Parsed { sources, files, .. } = &program;
    let (text, file) = (&sources[definition.file as usize].text, &files[definition.file as usize]);
    // An indented block shows its lines as they are, whatever characters they hold.
    let facts =
        facts.iter().flat_map(|fact| fact.lines()).map(|line| format!("    {line}")).join("\n");
    let value = format!("{facts}\n\n{}", comment_at(text, file, definition.start as usize));
    let contents = MarkupContent { kind: MarkupKind::Markdown, value: value.trim_end().into() };
    let range = positions::range(&sources[mention.file as usize].text, mention);
    Some(Hover { contents: HoverContents::Markup(contents), range: Some(range) })
}

pub fn definition(
    documents: &Documents,
    at: &TextDocumentPositionParams,
) -> Option<GotoDefinitionResponse> {
    let (program, reference) = resolve(documents, at)?;
    documents.location(&program.sources, reference.definition).map(GotoDefinitionResponse::Scalar)
}

/// A text with a syntax error stays as it is; its diagnostic says why.
pub fn format(documents: &Documents, uri: &Uri) -> Option<Vec<TextEdit>> {
    let text = &documents.get(uri)?.source.text;
    let formatted = stencilc_grammar::format(text).ok()?;
    let all = Range::new(Position::default(), positions::position(text, text.len()));
    Some(if formatted == *text { Vec::new() } else { vec![TextEdit::new(all, formatted)] })
}

/// The program that a place belongs to, and the name at the place.
fn resolve(documents: &Documents, at: &TextDocumentPositionParams) -> Option<(Parsed, Reference)> {
    let document = documents.get(&at.text_document.uri)?;
    let program = documents.parse(documents.program_of(document)).ok()?;
    let file = Documents::index_in(&program.sources, document)?;
    let reference =
        program.reference_at(file, positions::byte(&document.source.text, at.position))?;
    Some((program, reference))
}
