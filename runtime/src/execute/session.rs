//! What lasts from one execution on a machine to the next: the clock, the program's variables, and the
//! files that grow.

use std::time::Instant;

use rustc_hash::FxHashSet;
use stencilc_plan::{
    Atom, Diagnostic, Item, Machine, ProcId, Program, Ranks, Result, Scalar, SourceSpan, Start,
};

use super::record::Replay;
use super::{Entry, Executor, Options, Record, code};
use crate::files::{Context, Files, Outline, Rendered};

/// That of a variable, or what a proc returns.
#[derive(Clone, Debug)]
pub enum Value {
    Scalar(Scalar),
    Text(String),
    List(Vec<Value>),
}

#[derive(Default)]
pub struct Session {
    files: Files,
    foreseen: FxHashSet<(Outline, bool)>,
    warned: FxHashSet<SourceSpan>,
    started: Option<Instant>,
    /// None while they are as they start.
    variables: Vec<(Scalar, Rendered)>,
    /// By the last execution.
    pub returned: Option<Value>,
}

impl Session {
    pub fn variable(&self, program: &Program, index: usize) -> Value {
        match (&program.variables[index].start, self.variables.get(index)) {
            (Start::Scalar(start), kept) => Value::Scalar(kept.map_or(*start, |it| it.0)),
            (Start::Text(start), kept) => Value::Text(kept.map_or(start, |it| &it.1.text).clone()),
        }
    }

    /// The value is of the variable's kind.
    pub fn set_variable(&mut self, program: &Program, index: usize, value: &Start) {
        let held = |value: &Start| match value {
            Start::Scalar(scalar) => (*scalar, Rendered::default()),
            Start::Text(text) => (0_i64.into(), Rendered { text: text.clone(), number: None }),
        };
        self.variables
            .extend(program.variables[self.variables.len()..].iter().map(|it| held(&it.start)));
        self.variables[index] = held(value);
    }

    /// Like [`super::execute`], from any entry point. Rank 0 gets a statement's first warning.
    pub fn execute(
        &mut self,
        program: &Program,
        machine: &mut dyn Machine,
        ranks: &dyn Ranks,
        options: Options,
        entry: Entry,
        warn: &mut dyn FnMut(Box<Diagnostic>),
    ) -> Result<Record> {
        let mut executor = Executor {
            context: Context::new(program, machine, ranks),
            files: &mut self.files,
            foreseen: &mut self.foreseen,
            warned: &mut self.warned,
            listener: warn,
            output: options.output,
            strict_fp: options.strict_fp,
            record: options.record.then(Record::default),
            replay: options.replay.map(Replay::new),
            started: *self.started.get_or_insert_with(Instant::now),
            earlier_seconds: 0.0,
            has_read_clock: false,
            selections: Vec::new(),
            results: Default::default(),
            backlog: Default::default(),
            gradient: None,
            watch: entry.watch,
        };
        self.returned = None;
        let Context { slots, texts, .. } = &mut executor.context;
        for (variable, kept) in program.variables.iter().zip(&self.variables) {
            (slots[variable.slot.0], texts[variable.slot.0]) = kept.clone();
        }
        let place = match (&mut executor.replay, options.resume) {
            (Some(replay), _) => replay.start(&mut executor.context)?,
            (None, Some(resume)) => Some(executor.resume(resume)?),
            (None, None) => None,
        };
        let (proc, code, start) = match (&place, entry.proc) {
            (Some(place), _) => code::after_checkpoint(program, place)
                .ok_or_else(|| Diagnostic::bug("the executor", "a checkpoint was not flattened"))?,
            (None, Some(ProcId(id))) => {
                (&program.procs[id], code::flatten(program, &program.procs[id]), 0)
            }
            (None, None) => return Ok(Record::default()),
        };
        proc.parameters
            .iter()
            .zip(entry.arguments)
            .for_each(|(&slot, &value)| executor.set(slot, value));
        if executor.replay.is_none() {
            executor.foresee_outputs(proc, place.as_deref())?;
        }
        executor.context.machine.deposit(&executor.context.slots)?;
        executor.run(&code, start).map_err(|fault| executor.after_backlog(fault))?;
        let Context { machine, slots, texts, .. } = &mut executor.context;
        machine.finish()?;
        machine.fetch(slots)?;
        self.variables = program
            .variables
            .iter()
            .map(|it| (slots[it.slot.0], texts[it.slot.0].clone()))
            .collect();
        self.returned = proc.result.as_ref().and_then(|item| value_of(item, &executor.context));
        Ok(executor.record.unwrap_or_default())
    }
}

fn value_of(item: &Item, context: &Context) -> Option<Value> {
    Some(match item {
        Item::Scalar(Atom::Slot(slot)) => Value::Scalar(context.slots[slot.0]),
        Item::TextSlot(slot) => Value::Text(context.texts[slot.0].text.clone()),
        Item::List(items) => {
            Value::List(items.iter().map(|it| value_of(it, context)).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}
