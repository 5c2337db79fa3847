//! A diagnostic with the sources that it points into, and its rendering.

use annotate_snippets::{AnnotationKind, Group, Level, Renderer, Snippet};
#[cfg(feature = "compiler")]
use stencilc_compiler::ir::Ir;
use stencilc_plan::{Diagnostic, Source, SourceSpan};

#[derive(Debug)]
pub struct Failure {
    pub sources: Vec<Source>,
    pub diagnostic: Box<Diagnostic>,
    /// Whether the command line is at fault, rather than the program or its data.
    pub wrong_usage: bool,
}

impl From<Box<Diagnostic>> for Failure {
    fn from(diagnostic: Box<Diagnostic>) -> Self {
        Self::within(&[], diagnostic)
    }
}

impl Failure {
    pub fn within(sources: &[Source], diagnostic: Box<Diagnostic>) -> Self {
        Self { sources: sources.to_vec(), diagnostic, wrong_usage: false }
    }

    pub fn usage(diagnostic: Box<Diagnostic>) -> Self {
        Self { wrong_usage: true, ..diagnostic.into() }
    }

    /// Begins with `error`, names `FILE:LINE:COLUMN` and clips long source lines.
    pub fn render(&self, in_colour: bool) -> String {
        self.render_as(Level::ERROR, in_colour)
    }

    /// For a diagnostic that stops nothing.
    pub fn render_warning(&self, in_colour: bool) -> String {
        self.render_as(Level::WARNING, in_colour)
    }

    #[cfg(feature = "compiler")]
    pub fn warnings_of(ir: &Ir) -> impl Iterator<Item = Self> {
        let sources = &ir.program.sources;
        ir.warnings.iter().map(|warning| Self::within(sources, warning.clone().into()))
    }

    fn render_as(&self, level: Level, in_colour: bool) -> String {
        let Diagnostic { message, labels, help, .. } = &*self.diagnostic;
        let mut group = Group::with_title(level.primary_title(message));
        let mut shown = Vec::new();
        for &(SourceSpan { file, .. }, _) in labels {
            let Some(source) = self.sources.get(file as usize) else { continue };
            if shown.contains(&file) {
                continue;
            }
            shown.push(file);
            // No editor counts a byte order mark as a column.
            let text = source.text.strip_prefix('\u{feff}').unwrap_or(&source.text);
            let skipped = source.text.len() - text.len();
            let position =
                |byte: u32| text.floor_char_boundary((byte as usize).saturating_sub(skipped));
            let annotations = labels.iter().enumerate().filter(|(_, label)| label.0.file == file);
            let annotations = annotations.map(|(index, (span, remark))| {
                let kind =
                    if index == 0 { AnnotationKind::Primary } else { AnnotationKind::Context };
                let span = position(span.start)..position(span.end.max(span.start));
                kind.span(span).label((!remark.is_empty()).then_some(remark))
            });
            group =
                group.element(Snippet::source(text).path(&source.name).annotations(annotations));
        }
        let renderer = if in_colour { Renderer::styled() } else { Renderer::plain() };
        renderer.render(&[group.elements(help.iter().map(|help| Level::HELP.message(help)))])
    }
}
