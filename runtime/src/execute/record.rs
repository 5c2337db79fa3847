//! What a run took from outside, kept so that a second run can repeat it after the files changed.

use std::fs::File;
use std::path::Path;

use stencilc_plan::{Diagnostic, LoadTarget, Result, Scalar};

use crate::files::{Context, Data, Place, Rendered, State};

const SPOOL_NAME: &str = "a temporary copy of the input";

/// What one rank of a run took from outside the program.
#[derive(Debug, Default)]
pub struct Record {
    pub(super) clock: Vec<f64>,
    start: Option<Start>,
    /// What was filled from a file, in order, and where its values start in `spool`.
    inputs: Vec<(LoadTarget, u64)>,
    spool: Option<File>,
    spooled: u64,
}

/// The variables of a resumed run.
#[derive(Debug)]
struct Start {
    /// That of the checkpoint.
    place: String,
    slots: Vec<Scalar>,
    texts: Vec<Rendered>,
}

impl Record {
    /// Keeps all state, as that of a run that starts after the checkpoint at `place`.
    pub(super) fn keep_start(&mut self, context: &mut Context, place: &str) -> Result<()> {
        let (slots, texts) = (context.slots.clone(), context.texts.clone());
        self.start = Some(Start { place: place.into(), slots, texts });
        State::all(context.program).try_for_each(|state| {
            self.keep(context, state.target, Data::whole(context.program, state.target), state.halo)
        })
    }

    /// Keeps this rank's values of some or all of `target`.
    pub(super) fn keep(
        &mut self,
        context: &mut Context,
        target: LoadTarget,
        data: Data,
        halo: i64,
    ) -> Result<()> {
        let file = self.spool.take().map_or_else(tempfile::tempfile, Ok).map_err(|cause| {
            Diagnostic::error(format!("cannot make {SPOOL_NAME}: {cause}"))
                .help("set TMPDIR to a folder with room for it")
        })?;
        let file = self.spool.insert(file);
        let data = data.of_rank(context.program, context.ranks.rank(), halo);
        let place = Place { file, path: Path::new(SPOOL_NAME), offset: self.spooled };
        data.store(context, place)?;
        self.inputs.push((target, self.spooled));
        self.spooled += data.bytes();
        Ok(())
    }
}

/// How much of a record a second run has used.
pub(super) struct Replay<'a> {
    record: &'a Record,
    readings: usize,
    pub inputs: usize,
}

impl<'a> Replay<'a> {
    pub fn new(record: &'a Record) -> Self {
        Self { record, readings: 0, inputs: 0 }
    }

    /// Collective. Restores what the first run started with, and gives its checkpoint's place.
    pub fn start(&mut self, context: &mut Context) -> Result<Option<String>> {
        let Some(start) = &self.record.start else { return Ok(None) };
        // Passes add slots, and not the same to both programs. Those hold nothing at a checkpoint.
        for (slot, (value, text)) in
            start.slots.iter().zip(&start.texts).enumerate().take(context.slots.len())
        {
            if context.slots[slot].ty == value.ty {
                (context.slots[slot], context.texts[slot]) = (*value, text.clone());
            }
        }
        for state in State::all(context.program) {
            self.load(
                context,
                state.target,
                Data::whole(context.program, state.target),
                state.halo,
            )?;
        }
        Ok(Some(start.place.clone()))
    }

    pub fn clock(&mut self) -> Result<f64> {
        self.readings += 1;
        self.record.clock.get(self.readings - 1).copied().ok_or_else(strayed)
    }

    /// Collective.
    pub fn load(
        &mut self,
        context: &mut Context,
        target: LoadTarget,
        data: Data,
        halo: i64,
    ) -> Result<()> {
        let input = self.record.inputs.get(self.inputs).filter(|(kept, _)| *kept == target);
        let (&(_, offset), file) = input.zip(self.record.spool.as_ref()).ok_or_else(strayed)?;
        self.inputs += 1;
        let data = data.of_rank(context.program, context.ranks.rank(), halo);
        data.restore(context, Place { file, path: Path::new(SPOOL_NAME), offset })?;
        data.written(context)
    }
}

fn strayed() -> Box<Diagnostic> {
    Diagnostic::error("the second run took another way through the program than the first")
        .help("a condition may hang on rounding; with `--strict-fp` both runs round alike")
}
