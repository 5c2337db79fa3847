//! `stencilc lsp`: a language server on standard input and output.
//!
//! Invariant: every request gets an answer, and the diagnostics of the latest texts come before it
//! unless a further edit is waiting. No text is checked while a newer one is waiting.

mod diagnostics;
mod documents;
mod inbox;
mod positions;
mod requests;

use std::error::Error;

use lsp_server::{Connection, ErrorCode, Message, Notification, Request, Response};
use lsp_types::notification::{
    DidChangeTextDocument, DidChangeWatchedFiles, DidCloseTextDocument, DidOpenTextDocument,
    DidSaveTextDocument, Exit, Notification as Notice, PublishDiagnostics,
};
use lsp_types::request::{Formatting, GotoDefinition, HoverRequest, Request as Question};
use serde_json::json;
use stencilc::Failure;
use stencilc_plan::Diagnostic;

use self::diagnostics::Publisher;
use self::documents::Documents;
use self::inbox::Inbox;
use super::arguments::MOST_RANKS;

pub fn serve() -> Result<(), Failure> {
    let (connection, threads) = Connection::stdio();
    let stopped =
        |error: &dyn Error| Diagnostic::error(format!("the language server has stopped: {error}"));
    let is_shut_down = converse(&connection).map_err(|error| stopped(&*error))?;
    drop(connection);
    threads.join().map_err(|error| stopped(&error))?;
    if is_shut_down {
        Ok(())
    } else {
        Err(Diagnostic::error("the editor left without a `shutdown` request").into())
    }
}

/// Tells whether the editor asked for the end.
fn converse(connection: &Connection) -> Result<bool, Box<dyn Error>> {
    let (id, settings) = connection.initialize_start()?;
    let ranks = settings["initializationOptions"]["ranks"].as_u64().unwrap_or(1);
    let mut documents = Documents { open: Vec::new(), ranks: ranks.clamp(1, MOST_RANKS) as usize };
    let capabilities = json!({
        "textDocumentSync": { "openClose": true, "change": lsp_types::TextDocumentSyncKind::FULL, "save": true },
        "hoverProvider": true,
        "definitionProvider": true,
        "documentFormattingProvider": true,
    });
    let server = json!({ "name": "stencilc", "version": env!("CARGO_PKG_VERSION") });
    connection
        .initialize_finish(id, json!({ "capabilities": capabilities, "serverInfo": server }))?;

    let (mut publisher, mut is_stale) = (Publisher::default(), false);
    let mut inbox = Inbox::new(connection);
    loop {
        if is_stale && inbox.has_settled() {
            is_stale = false;
            for report in publisher.reports(&documents) {
                connection
                    .sender
                    .send(Notification::new(PublishDiagnostics::METHOD.into(), report).into())?;
            }
        }
        match inbox.take() {
            Some(Message::Request(request)) if connection.handle_shutdown(&request)? => {
                return Ok(true);
            }
            Some(Message::Request(request)) if inbox.is_cancelled(&request) => {
                let code = ErrorCode::RequestCanceled as i32;
                connection
                    .sender
                    .send(Response::new_err(request.id, code, "cancelled".into()).into())?
            }
            Some(Message::Request(request)) => {
                connection.sender.send(answer(&documents, request).into())?
            }
            Some(Message::Notification(notice)) if notice.method != Exit::METHOD => {
                is_stale |= take_notice(&mut documents, notice).is_some();
            }
            Some(Message::Response(_)) => {}
            Some(Message::Notification(_)) | None => return Ok(false),
        }
    }
}

fn answer(documents: &Documents, request: Request) -> Response {
    match request.method.as_str() {
        HoverRequest::METHOD => respond::<HoverRequest>(request, |it| {
            requests::hover(documents, &it.text_document_position_params)
        }),
        GotoDefinition::METHOD => respond::<GotoDefinition>(request, |it| {
            requests::definition(documents, &it.text_document_position_params)
        }),
        Formatting::METHOD => {
            respond::<Formatting>(request, |it| requests::format(documents, &it.text_document.uri))
        }
        method => Response::new_err(
            request.id,
            ErrorCode::MethodNotFound as i32,
            format!("stencilc does not serve `{method}`"),
        ),
    }
}

fn respond<Q: Question>(request: Request, answer: impl FnOnce(Q::Params) -> Q::Result) -> Response {
    match serde_json::from_value(request.params) {
        Ok(params) => Response::new_ok(request.id, answer(params)),
        Err(error) => {
            Response::new_err(request.id, ErrorCode::InvalidParams as i32, error.to_string())
        }
    }
}

/// Gives something if a program may have changed.
fn take_notice(documents: &mut Documents, notice: Notification) -> Option<()> {
    fn params<N: Notice>(notice: Notification) -> Option<N::Params> {
        notice.extract(N::METHOD).inspect_err(|error| eprintln!("error: {error}")).ok()
    }
    match notice.method.as_str() {
        DidOpenTextDocument::METHOD => {
            let document = params::<DidOpenTextDocument>(notice)?.text_document;
            documents.set(document.uri, document.version, document.text);
        }
        DidChangeTextDocument::METHOD => {
            let mut change = params::<DidChangeTextDocument>(notice)?;
            let (document, text) = (change.text_document, change.content_changes.pop()?.text);
            documents.set(document.uri, document.version, text);
        }
        DidCloseTextDocument::METHOD => {
            documents.close(&params::<DidCloseTextDocument>(notice)?.text_document.uri)
        }
        DidSaveTextDocument::METHOD | DidChangeWatchedFiles::METHOD => {}
        _ => return None,
    }
    Some(())
}
