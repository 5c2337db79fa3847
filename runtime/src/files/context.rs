//! One rank's state of a run, and how the ranks keep in step while they work on files.

use std::ops::Range;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use stencilc_plan::{
    Array, Diagnostic, Machine, Program, Ranks, Result, Scalar, Start, Type, Variable,
};

pub(crate) struct Context<'a> {
    pub program: &'a Program,
    pub machine: &'a mut dyn Machine,
    pub ranks: &'a dyn Ranks,
    /// By `Slot`. The entries of texts are unused.
    pub slots: Vec<Scalar>,
    /// By `Slot`. The entries of scalars are unused.
    pub texts: Vec<Rendered>,
}

/// A text with its values filled in. Checkpoints hold these.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Rendered {
    pub text: String,
    /// What places a file of this name in a series.
    pub number: Option<Number>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Number {
    pub bytes: Range<usize>,
    /// In full, whatever the text shows of it.
    pub value: String,
}

impl<'a> Context<'a> {
    pub fn new(program: &'a Program, machine: &'a mut dyn Machine, ranks: &'a dyn Ranks) -> Self {
        let mut slots =
            Vec::from_iter(program.slots.iter().map(|ty| Scalar::zero(ty.unwrap_or(Type::I64))));
        let mut texts = vec![Rendered::default(); program.slots.len()];
        for Variable { slot, start, .. } in &program.variables {
            match start {
                Start::Scalar(value) => slots[slot.0] = *value,
                Start::Text(text) => texts[slot.0].text.clone_from(text),
            }
        }
        Self { program, machine, ranks, slots, texts }
    }

    pub fn element_of(&self, array: Array) -> Type {
        match array {
            Array::Buffer(buffer) => self.program.buffers[buffer.0].element,
            Array::Table(table) => self.program.tables[table.0].element,
            Array::Storage(field) => self.program.fields[field.0].element,
        }
    }

    pub fn read_array(&mut self, array: Array, start: usize, dense: &mut [u8]) -> Result<()> {
        match array {
            Array::Buffer(buffer) => self.machine.read_buffer(buffer, start, dense),
            Array::Storage(field) => self.machine.read_storage(field, start, dense),
            Array::Table(table) => {
                let table = &self.program.tables[table.0];
                let elements = dense.chunks_exact_mut(table.element.bytes());
                for (bytes, value) in elements.zip(&table.values[start..]) {
                    value.write(bytes);
                }
                Ok(())
            }
        }
    }

    /// Collective. Every rank's result; if any has failed, all fail as the lowest of them did.
    pub fn pool<T: Serialize + DeserializeOwned>(&self, outcome: Result<T>) -> Result<Vec<T>> {
        if self.ranks.count() == 1 {
            return Ok(vec![outcome?]);
        }
        let garbled = |cause| Diagnostic::bug("a message between ranks", cause);
        let message = serde_json::to_vec(&outcome).map_err(garbled)?;
        let messages = match self.ranks.all_gather(&message) {
            Ok(messages) => messages,
            Err(failure) => return outcome.and(Err(failure)),
        };
        messages.iter().map(|bytes| serde_json::from_slice(bytes).map_err(garbled)?).collect()
    }

    /// Collective. Waits for all ranks, which then go on or fail together.
    pub fn agree<T>(&self, outcome: Result<T>) -> Result<T> {
        self.pool(outcome.as_ref().map(|_| ()).map_err(Clone::clone))?;
        outcome
    }

    /// Collective. Rank 0 works while the others wait, and all share its failure.
    pub fn on_first<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<Option<T>> {
        self.agree((self.ranks.rank() == 0).then(work).transpose())
    }

    /// Collective. Like `on_first`, and all get the result.
    pub fn ask_first<T>(&self, work: impl FnOnce() -> Result<T>) -> Result<T>
    where
        T: Serialize + DeserializeOwned,
    {
        // JSON would not tell `Some(None)` from `None`.
        let answers = (self.ranks.rank() == 0).then(work).into_iter().collect::<Result<Vec<T>>>();
        let results = self.pool(answers)?;
        let first = results.into_iter().flatten().next();
        first.ok_or_else(|| Diagnostic::bug("a message between ranks", "rank 0 gave no answer"))
    }
}
