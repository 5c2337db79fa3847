//! The editor's messages, read ahead so that the server can tell which work is outdated.

use std::collections::VecDeque;
use std::time::Duration;

use lsp_server::{Connection, Message, Request};
use lsp_types::notification::{Cancel, DidChangeTextDocument, Notification as _};
use lsp_types::request::{Request as _, Shutdown};
use serde_json::json;

/// The connection reads a message only once the last has been taken, so whether another is there
/// shows only after a moment. Keystrokes closer than this are taken together too.
const PAUSE: Duration = Duration::from_millis(50);
/// Each may hold a whole text.
const MOST_WAITING: usize = 64;

pub struct Inbox<'a> {
    connection: &'a Connection,
    waiting: VecDeque<Message>,
}

impl<'a> Inbox<'a> {
    pub fn new(connection: &'a Connection) -> Self {
        Self { connection, waiting: VecDeque::new() }
    }

    /// The next message, or none if the editor is gone.
    pub fn take(&mut self) -> Option<Message> {
        self.waiting.pop_front().or_else(|| self.connection.receiver.recv().ok())
    }

    /// Whether the texts are worth checking: the editor has paused, or asks about them as they are.
    pub fn has_settled(&mut self) -> bool {
        loop {
            let has_news = matches!(self.waiting.front(), Some(Message::Notification(_)));
            if has_news || self.waiting.iter().any(outdates_texts) {
                return false;
            }
            let has_room = self.waiting.len() < MOST_WAITING;
            let next = has_room.then(|| self.connection.receiver.recv_timeout(PAUSE));
            let Some(Ok(message)) = next else { return true };
            self.waiting.push_back(message);
        }
    }

    pub fn is_cancelled(&self, request: &Request) -> bool {
        self.waiting.iter().any(|message| {
            matches!(message, Message::Notification(notice)
                if notice.method == Cancel::METHOD && notice.params["id"] == json!(request.id))
        })
    }
}

/// Reading ahead stops at `shutdown` also because the connection itself takes the `exit` after it.
fn outdates_texts(message: &Message) -> bool {
    match message {
        Message::Notification(notice) => notice.method == DidChangeTextDocument::METHOD,
        Message::Request(request) => request.method == Shutdown::METHOD,
        Message::Response(_) => false,
    }
}
