//! What went wrong and where, as data. The command line renders it.

use serde::{Deserialize, Serialize};

pub type Result<T, E = Box<Diagnostic>> = std::result::Result<T, E>;

/// A range of bytes in one of `Program::sources`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct SourceSpan {
    pub file: u32,
    pub start: u32,
    pub end: u32,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Source {
    pub name: String,
    pub text: String,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
pub struct Diagnostic {
    pub message: String,
    /// Places with a remark each, which may be empty. The first is where the fault lies.
    pub labels: Vec<(SourceSpan, String)>,
    pub help: Option<String>,
    #[serde(default)]
    pub cause: Cause,
}

/// The faults that a caller treats apart from the rest.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum Cause {
    #[default]
    Other,
    /// The program printed into a closed pipe, which calls for no message.
    ClosedOutput,
    /// As befits a file that is only imported.
    NoRunBlock,
    /// The host program has asked for a stop, which came between two steps.
    Interrupted,
}

impl Diagnostic {
    pub fn error(message: impl Into<String>) -> Box<Self> {
        Box::new(Self {
            message: message.into(),
            labels: Vec::new(),
            help: None,
            cause: Cause::Other,
        })
    }

    /// A broken invariant: our mistake, not the user's.
    pub fn bug(stage: &str, what: impl std::fmt::Display) -> Box<Self> {
        Self::error(format!("internal error in {stage}: {what}"))
            .help("this is a bug in stencilc; please report it with the program")
    }

    pub fn label(mut self: Box<Self>, span: SourceSpan, remark: impl Into<String>) -> Box<Self> {
        self.labels.push((span, remark.into()));
        self
    }

    /// Gives the fault a place, unless it has one.
    pub fn at(self: Box<Self>, span: SourceSpan) -> Box<Self> {
        if self.labels.is_empty() { self.label(span, "") } else { self }
    }

    pub fn caused_by(mut self: Box<Self>, cause: Cause) -> Box<Self> {
        self.cause = cause;
        self
    }

    pub fn help(mut self: Box<Self>, help: impl Into<String>) -> Box<Self> {
        self.help = Some(help.into());
        self
    }
}
