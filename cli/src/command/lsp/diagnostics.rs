//! Checks the open programs, and says what is wrong in which file.
//!
//! Invariant: a file that had a diagnostic is told when it has none.

use std::collections::BTreeMap;

use lsp_types::{DiagnosticRelatedInformation, DiagnosticSeverity, PublishDiagnosticsParams, Uri};
use stencilc_plan::{Cause, Diagnostic, Source, SourceSpan};

use super::documents::Documents;

#[derive(Default)]
pub struct Publisher {
    faulty: Vec<Uri>,
}

impl Publisher {
    pub fn reports(&mut self, documents: &Documents) -> Vec<PublishDiagnosticsParams> {
        let report = |uri: &Uri| {
            let version = documents.get(uri).map(|document| document.version);
            (uri.to_string(), PublishDiagnosticsParams::new(uri.clone(), Vec::new(), version))
        };
        let open = documents.open.iter().map(|document| &document.uri);
        let mut reports: BTreeMap<_, _> = open.chain(&self.faulty).map(report).collect();
        self.faulty.clear();
        for main in documents.open.iter().filter(|it| documents.program_of(it).uri == it.uri) {
            let (sources, found, severity) = match documents.check(main) {
                Ok(ir) => (ir.program.sources, ir.warnings, DiagnosticSeverity::WARNING),
                Err(rejection) if rejection.diagnostic.cause == Cause::NoRunBlock => continue,
                Err(rejection) => {
                    (rejection.sources, vec![*rejection.diagnostic], DiagnosticSeverity::ERROR)
                }
            };
            for (uri, diagnostic) in
                found.iter().flat_map(|it| place(documents, &sources, it, severity))
            {
                let (key, empty) = report(&uri);
                let diagnostics = &mut reports.entry(key).or_insert(empty).diagnostics;
                if !diagnostics.contains(&diagnostic) {
                    diagnostics.push(diagnostic);
                }
                self.faulty.push(uri);
            }
        }
        reports.into_values().collect()
    }
}

/// The diagnostic where the fault lies and, if that is in an import, also in the main file.
fn place(
    documents: &Documents,
    sources: &[Source],
    diagnostic: &Diagnostic,
    severity: DiagnosticSeverity,
) -> Vec<(Uri, lsp_types::Diagnostic)> {
    let unplaced = (SourceSpan::default(), String::new());
    let (fault, remark) = diagnostic.labels.first().unwrap_or(&unplaced);
    let mut message = diagnostic.message.clone();
    message.extend((!remark.is_empty()).then(|| format!(": {remark}")));
    message.extend(diagnostic.help.as_ref().map(|help| format!("\nhelp: {help}")));

    let in_main = diagnostic.labels.iter().map(|label| label.0).find(|span| span.file == 0);
    let echo = (fault.file != 0).then(|| {
        let name = &sources[fault.file as usize].name;
        (in_main.unwrap_or_default(), format!("in `{name}`: {message}"))
    });
    let at = |(span, message): (SourceSpan, String)| {
        let related = diagnostic.labels.iter().filter(|label| label.0 != span).filter_map(
            |(span, remark)| {
                let message = if remark.is_empty() { &diagnostic.message } else { remark }.clone();
                Some(DiagnosticRelatedInformation {
                    location: documents.location(sources, *span)?,
                    message,
                })
            },
        );
        let location = documents.location(sources, span)?;
        let diagnostic = lsp_types::Diagnostic {
            range: location.range,
            severity: Some(severity),
            source: Some("stencilc".into()),
            message,
            related_information: Some(related.collect()),
            ..Default::default()
        };
        Some((location.uri, diagnostic))
    };
    [(*fault, message)].into_iter().chain(echo).filter_map(at).collect()
}
