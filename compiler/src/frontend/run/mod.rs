//! Turns `run` and the procs that it calls into the control program.
//!
//! Invariant: every `If` and loop around a statement that needs other ranks is the same on all.

mod buffers;
mod exports;
mod loops;
mod outputs;
mod paths;
mod scalars;
mod statements;
mod stencils;
mod targets;
mod unrolled;

use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use stencilc_grammar::syntax::{DeclarationKind, File};
use stencilc_plan::{Action, Diagnostic, Proc, ProcId, Result, Role, Slot, SourceSpan, Statement};

pub use self::unrolled::Readings;
use super::declarations::declarations;
use super::demands::At;
use super::value::{Held, Kind, NO_TURN, Op, Stage, Turn, Value, flag};
use super::{Checker, limits, sources};

pub struct Run {
    /// The place of the statements that are being emitted.
    pub span: SourceSpan,
    block: Vec<Statement>,
    depth: usize,
    /// What the current statement has computed on the way to here, by settling or by hoisting.
    computed: IndexMap<(Value, scalars::Pass), Value, FxBuildHasher>,
    /// The calls and the turns of unrolled loops that lead here.
    place: String,
    /// By file, where its lines start.
    line_starts: FxHashMap<u32, Vec<usize>>,
    /// The slots that later statements may read, with their keys in a checkpoint.
    live: Vec<(String, Slot)>,
    /// How many `break`s the innermost loop has so far, if there is a loop.
    breaks: Option<usize>,
    /// The loops around here that could yet be unrolled.
    turns: Turn,
    /// The loop whose variable the latest error needed as a constant.
    pub wanted_turn: Turn,
    pub unrolled: unrolled::Unrolled,
}

impl Default for Run {
    fn default() -> Self {
        Self {
            span: SourceSpan::default(),
            block: Vec::new(),
            depth: 0,
            computed: IndexMap::default(),
            place: String::new(),
            line_starts: FxHashMap::default(),
            live: Vec::new(),
            breaks: None,
            turns: 0,
            wanted_turn: NO_TURN,
            unrolled: Default::default(),
        }
    }
}

impl<'a> Checker<'a> {
    pub fn check_run(&mut self, files: &'a [File]) -> Result<()> {
        let mut first = None;
        for (file, declaration) in declarations(files) {
            let DeclarationKind::Run(body) = &declaration.kind else { continue };
            let span = sources::locate(file, declaration.span);
            let span = SourceSpan { end: span.start + "run".len() as u32, ..span };
            if file > 0 {
                return Err(Diagnostic::error("an imported file cannot have a `run` block")
                    .at(span)
                    .help("make it a `proc`, and call that from the main file"));
            }
            if let Some(first) = first.replace(span) {
                return Err(Diagnostic::error("the program has two `run` blocks")
                    .at(span)
                    .label(first, "the first is here")
                    .help("join them, or make one a `proc`"));
            }
            self.in_frame(file, [], |this| this.check_block(body))?;
            let body = std::mem::take(&mut self.run.block);
            self.add_proc("run", Role::RunBlock, Vec::new(), body);
        }
        Ok(())
    }

    fn add_proc(
        &mut self,
        name: &str,
        role: Role,
        parameters: Vec<Slot>,
        body: Vec<Statement>,
    ) -> ProcId {
        self.program.procs.push(Proc { name: name.into(), role, parameters, body });
        ProcId(self.program.procs.len() - 1)
    }

    fn emit(&mut self, action: Action) -> Result<()> {
        self.budget.spend(limits::STATEMENT_WORK)?;
        self.run.block.push(Statement { span: self.run.span, action });
        Ok(())
    }

    pub fn at_span<T>(
        &mut self,
        span: SourceSpan,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::replace(&mut self.run.span, span);
        let result = check(self);
        self.run.span = outer;
        result.at(span)
    }

    /// Collects the statements that `check` emits, for a block that may or may not be run.
    fn nested<T>(
        &mut self,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<(Vec<Statement>, T)> {
        if self.run.depth == limits::BLOCK_DEPTH {
            return Err(limits::too_deep("conditions, loops and calls", limits::BLOCK_DEPTH));
        }
        let (outer, computed) = (std::mem::take(&mut self.run.block), self.run.computed.len());
        self.run.depth += 1;
        let result = check(self);
        self.run.depth -= 1;
        self.run.computed.truncate(computed);
        let block = std::mem::replace(&mut self.run.block, outer);
        Ok((block, result?))
    }

    /// Runs `check` one call or turn further in, whose variables end with it.
    fn within<T>(&mut self, step: &str, check: impl FnOnce(&mut Self) -> Result<T>) -> Result<T> {
        let (place, live) = (self.run.place.len(), self.run.live.len());
        self.run.place.push_str(step);
        let result = self.in_block(check);
        self.run.place.truncate(place);
        self.run.live.truncate(live);
        result
    }

    /// A name for what stands at `span` here, made of the source text alone.
    fn key(&mut self, name: &str, span: SourceSpan) -> Result<String> {
        self.budget.spend(self.run.place.len() / 8)?;
        let position = self.line_and_column(span);
        Ok(format!("{}{name}@{position}", self.run.place))
    }

    /// File, line and byte in the line, which line endings and a byte order mark do not change.
    fn line_and_column(&mut self, span: SourceSpan) -> String {
        let text = &self.sources[span.file as usize].text;
        let starts = self.run.line_starts.entry(span.file).or_insert_with(|| {
            let mark = text.len() - text.trim_start_matches('\u{feff}').len();
            std::iter::once(mark).chain(text.match_indices('\n').map(|(at, _)| at + 1)).collect()
        });
        let line = starts.partition_point(|&start| start <= span.start as usize).max(1);
        let column = (span.start as usize).saturating_sub(starts[line - 1]) + 1;
        format!("{}:{line}:{column}", span.file)
    }

    /// Undoes all that `check` adds to the program, unless `keep` accepts its result.
    fn tentatively<T>(
        &mut self,
        check: impl FnOnce(&mut Self) -> T,
        keep: impl FnOnce(&T) -> bool,
    ) -> T {
        let program = &self.program;
        let (slots, buffers, tables) =
            (program.slots.len(), program.buffers.len(), program.tables.len());
        let (reductions, views, procs) =
            (program.reductions.len(), program.views.len(), program.procs.len());
        let (steps, statements) = (self.cells.steps.len(), self.run.block.len());
        let result = check(self);
        if !keep(&result) {
            self.program.slots.truncate(slots);
            self.program.buffers.truncate(buffers);
            self.program.tables.truncate(tables);
            self.program.reductions.truncate(reductions);
            self.program.views.truncate(views);
            self.program.procs.truncate(procs);
            self.cells.cut_back(steps, &self.program);
            self.run.block.truncate(statements);
            self.run.computed.clear();
        }
        result
    }

    /// Checks something that is no part of the program.
    pub fn without_effect(&mut self, check: impl FnOnce(&mut Self) -> Result<()>) -> Result<()> {
        let (learned, sees_ranks) = (self.learned.clone(), self.program.sees_ranks);
        let result = self.tentatively(check, |_| false);
        (self.learned, self.program.sees_ranks) = (learned, sees_ranks);
        result
    }

    fn new_slot(&mut self, kind: Kind) -> Slot {
        self.program.slots.push(kind.machine());
        Slot(self.program.slots.len() - 1)
    }

    /// The contents of a slot that is set once, to `value`.
    fn held(&mut self, slot: Slot, value: Value) -> Result<Value> {
        let (per_rank, turn) = (self.has(value, flag::PER_RANK), self.facts(value).turn);
        self.make(Op::Slot(Held { slot, changes: false, per_rank, turn }), &[], self.kind(value))
    }

    /// Computes the scalars of a value now, so that it keeps for the rest of the block. What is per
    /// cell in it, and buffers, stay as they are: they are passed by name.
    fn capture(&mut self, value: Value, key: &str) -> Result<Value> {
        if self.stage(value) == Stage::Constant {
            return Ok(value);
        }
        if self.kind(value) == Kind::List {
            let mut indices = 0..;
            return self.rebuild(value, |this, item| {
                this.capture(item, &format!("{key}[{}]", indices.next().unwrap_or(0)))
            });
        }
        let is_scalar = self.kind(value).machine().is_some() || self.kind(value) == Kind::Text;
        if !is_scalar || self.stage(value) == Stage::Cell || self.has(value, flag::NEEDS_GRID) {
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
                slot = self.new_slot(self.kind(value));
                self.store(slot, settled)?;
                settled = self.held(slot, settled)?;
            }
            self.budget.spend(key.len() / 8)?;
            self.run.live.push((key.into(), slot));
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
            _ => self.rebuild(value, |this, typed| this.capture(typed, key)),
        }
    }
}
