//! The syntax of .stn programs; internal to stencilc.

pub mod syntax;

pub use syntax::Span;

/// The first place where a text stops being a program.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct SyntaxError {
    pub span: Span,
    pub message: String,
    pub help: Option<String>,
}

/// Parses one source file.
pub fn parse(_text: &str) -> Result<syntax::File, SyntaxError> {
    Err(SyntaxError {
        span: Span::default(),
        message: "parsing is not supported yet".into(),
        help: None,
    })
}
