//! Keeps the scalars of `let`s and arguments in slots, under the keys that checkpoints know them by.

use stencilc_plan::{Result, SourceSpan};

use super::Translator;
use crate::frontend::evaluate::Scoped;
use crate::frontend::terms::{Flags, Held, Kind, Op, Stage, Value};

impl<'a> Translator<'a> {
    /// Runs `check` one call or iteration further in, whose variables end with it.
    pub fn within<T>(
        &mut self,
        step: &str,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (place, live) = (self.place.len(), self.live.len());
        self.place.push_str(step);
        let result = self.in_block(check);
        self.place.truncate(place);
        self.live.truncate(live);
        result
    }

    /// A name for what stands at `span` here, made of the source text alone.
    pub fn key(&mut self, name: &str, span: SourceSpan) -> Result<String> {
        self.budget.spend(self.place.len() / 8)?;
        let position = self.line_and_column(span);
        Ok(format!("{}{name}@{position}", self.place))
    }

    /// File, line and byte in the line, which line endings and a byte order mark do not change.
    pub fn line_and_column(&mut self, span: SourceSpan) -> String {
        let text = &self.sources[span.file as usize].text;
        let starts = self.line_starts.entry(span.file).or_insert_with(|| {
            let mark = text.len() - text.trim_start_matches('\u{feff}').len();
            std::iter::once(mark).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect()
        });
        let line = starts.partition_point(|&start| start <= span.start as usize).max(1);
        let column = (span.start as usize).saturating_sub(starts[line - 1]) + 1;
        format!("{}:{line}:{column}", span.file)
    }

    /// Computes the scalars of a value now, so that it keeps for the rest of the block. What is per
    /// cell in it, and buffers, stay as they are: they are passed by name.
    pub fn capture(&mut self, value: Value, key: &str) -> Result<Value> {
        if self.stage(value) == Stage::Constant {
            return Ok(value);
        }
        if self.kind(value) == Kind::List {
            let mut indices = 0..;
            return self.algebra.rebuild(value, |item| {
                self.capture(item, &format!("{key}[{}]", indices.next().unwrap_or(0)))
            });
        }
        let is_scalar = self.kind(value).machine().is_some() || self.kind(value) == Kind::Text;
        if !is_scalar || self.stage(value) == Stage::Cell || self.has(value, Flags::NEEDS_GRID) {
            return Ok(value);
        }
        if self[value].op == Op::Uncast {
            return self.capture_uncast(value, key);
        }
        if self.known_constant(value)?.is_some() {
            return self.keep_known(value);
        }
        let mut settled = self.settle(value)?;
        if let Op::Slot(Held { mut slot, changes, .. }) = self[settled].op {
            if changes {
                let kind = self.kind(value);
                slot = self.new_slot(kind);
                self.store(slot, settled)?;
                settled = self.held(slot, settled)?;
            }
            self.budget.spend(key.len() / 8)?;
            self.live.push((key.into(), slot));
        }
        Ok(settled)
    }

    /// A checkpoint that lacks the key with `#plain` is resumed from the key without it.
    fn capture_uncast(&mut self, value: Value, key: &str) -> Result<Value> {
        match *self.operands(value) {
            [plain, typed] if plain == typed => self.capture(plain, key),
            [plain, typed] => {
                let typed = self.capture(typed, key)?;
                let plain = self.capture(plain, &format!("{key}#plain"))?;
                self.make(Op::Uncast, &[plain, typed], self.kind(value))
            }
            _ => self.algebra.rebuild(value, |typed| self.capture(typed, key)),
        }
    }
}
