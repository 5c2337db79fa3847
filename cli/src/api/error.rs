//! The one error type.

use std::fmt;

use stencilc_plan::{Cause, Diagnostic};

use crate::failure::Failure;

/// A fault in a program, its data or its device, or a wrong use of this library.
///
/// It displays as the `stencilc` command would report it, with the place in the source.
pub struct Error(pub(super) Failure);

/// A place in a source. Lines and columns count from 1.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// The source's name.
    pub file: String,
    /// The line.
    pub line: usize,
    /// In characters.
    pub column: usize,
}

impl Error {
    /// What went wrong, without place and advice. The wording may change between releases.
    pub fn message(&self) -> &str {
        &self.0.diagnostic.message
    }

    /// Where the fault lies, if it lies in a source.
    pub fn location(&self) -> Option<Location> {
        let span = self.0.diagnostic.labels.first()?.0;
        let source = self.0.sources.get(span.file as usize)?;
        let before = &source.text[..source.text.floor_char_boundary(span.start as usize)];
        let lines = before.trim_start_matches('\u{feff}').split('\n');
        let column = 1 + lines.clone().next_back()?.chars().count();
        Some(Location { file: source.name.clone(), line: lines.count(), column })
    }

    /// Whether the host has stopped the call itself; see [`Setup::on_progress`](super::Setup::on_progress).
    pub fn is_interruption(&self) -> bool {
        self.0.diagnostic.cause == Cause::Interrupted
    }

    pub(super) fn saying(message: impl Into<String>) -> Self {
        Self::of(Diagnostic::error(message))
    }

    pub(super) fn of(diagnostic: Box<Diagnostic>) -> Self {
        Self(diagnostic.into())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.render(false))
    }
}

// `unwrap`, and a `main` that returns an error, show this form.
impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Error {}
