//! Answers an editor's questions: where a name is defined, and what it stands for.
//!
//! Invariant: the answers need only the syntax to be right. An error elsewhere makes them shorter.

mod descriptions;
mod footprints;
mod references;

use indexmap::IndexSet;
use stencilc_plan::{FieldId, SourceSpan};

pub use references::Reference;

use super::value::Value;

/// What the checker saw one name stand for, over all its calls and turns.
#[derive(Default)]
pub(super) struct Watch {
    name: Option<SourceSpan>,
    values: IndexSet<Value>,
    /// The fields that a stencil assigns; `values` holds what it gives them.
    targets: IndexSet<FieldId>,
}

impl Watch {
    pub fn see(&mut self, name: SourceSpan, value: Value) {
        if self.name == Some(name) {
            self.values.insert(value);
        }
    }

    pub fn see_assignment(&mut self, stencil: SourceSpan, target: FieldId, value: Value) {
        if self.name == Some(stencil) {
            self.targets.insert(target);
            self.values.insert(value);
        }
    }
}
