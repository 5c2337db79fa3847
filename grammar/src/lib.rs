//! The syntax of .stn programs; internal to stencilc.
//!
//! `stn.pest` matches the text, `errors` explains a text that is no program, and `build` turns any other into the
//! tree of [`syntax`], while `format` lays it out anew. None of them knows what a program means.

mod build;
mod compare;
mod errors;
mod format;
pub mod syntax;

use pest::Parser;
use pest::iterators::Pairs;

pub use compare::compare;
pub use format::format;
pub use syntax::Span;

/// Matching takes some hundred bytes of memory for each token.
pub const MAX_SOURCE_BYTES: usize = 4 << 20;
/// How deep blocks and operands may nest; `stn.pest` enforces it.
const MAX_NESTING: usize = 256;

mod matcher {
    #[derive(pest_derive::Parser)]
    #[grammar = "stn.pest"]
    pub struct Matcher;
}
use matcher::{Matcher, Rule};

/// The first place where a text stops being a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

impl SyntaxError {
    fn new(span: Span, message: impl Into<String>, help: impl Into<String>) -> Self {
        Self { span, message: message.into(), help: Some(help.into()) }
    }
}

/// Parses one source file.
pub fn parse(text: &str) -> Result<syntax::File, SyntaxError> {
    build::file(match_text(text)?)
}

/// The pairs of a text, none of which is an error rule.
fn match_text(text: &str) -> Result<Pairs<'_, Rule>, SyntaxError> {
    if text.len() > MAX_SOURCE_BYTES {
        return Err(SyntaxError::new(
            Span::default(),
            format!(
                "this file is larger than {} MiB, the limit for a program",
                MAX_SOURCE_BYTES >> 20
            ),
            "keep large tables in a .npy file, and `load` them",
        ));
    }
    // The grammar matches every text, so pest fails only on a thread whose stack is too small for the nesting limit.
    let pairs = Matcher::parse(Rule::file, text).map_err(|_| errors::too_deep(Span::default()))?;
    match errors::first(text, pairs.clone()) {
        Some(error) => Err(error),
        None => Ok(pairs),
    }
}

/// Offsets fit 32 bits, as no text is longer than `MAX_SOURCE_BYTES`.
fn span_between(start: usize, end: usize) -> Span {
    Span { start: start as u32, end: end as u32 }
}
