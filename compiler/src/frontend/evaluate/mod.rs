//! Evaluates expressions to values, and declarations when they are first needed. Nothing here
//! emits a statement.

mod attributes;
mod brackets;
mod builtins;
mod calls;
mod cells;
mod collectives;
mod declarations;
mod exchanges;
mod expressions;
mod fields;
mod grids;
mod params;
mod places;
mod reductions;
mod scope;
mod splits;

pub use self::brackets::Target;
pub use self::calls::traced;
pub use self::cells::Bounds;
pub use self::scope::{Reading, Readings, Scoped};

use std::collections::{BTreeMap, BTreeSet};

use indexmap::IndexSet;
use rustc_hash::{FxHashMap, FxHashSet};
use stencilc_plan::{Buffer, Field, FieldId, GridId, Param, SourceSpan, Type};

use crate::frontend::algebra::Algebra;
use crate::frontend::symbols::{FieldSymbol, Global, Site};
use crate::frontend::terms::Value;

pub struct Evaluator<'a> {
    pub algebra: &'a Algebra<'a>,
    pub scope: scope::Scope<'a>,
    /// An entry is read only after it is prepared.
    pub fields: Vec<Field>,
    pub buffers: Vec<Buffer>,
    pub params: Vec<Param>,
    prepared: FxHashSet<Site>,
    constants: FxHashMap<Site, Value>,
    /// The program's own, which have the first slots.
    pub variables: Vec<(Global<'a>, Value)>,
    spacings: FxHashMap<(GridId, usize), f64>,
    /// The axes that are swept, each with the name of a stencil that does so.
    pub swept: BTreeMap<(GridId, usize), SourceSpan>,
    /// The grids whose blocks the program can see.
    pub seen: BTreeSet<GridId>,
    /// Whether a value already depends on how the grids are split.
    pub relies_on_blocks: bool,
    pub sees_ranks: bool,
    pub bad_define: bool,
    pub watch: Watch,
}

layer!(Evaluator on &algebra: Algebra);

/// What one name was seen to stand for, over all its calls and iterations.
#[derive(Default)]
pub struct Watch {
    pub name: Option<SourceSpan>,
    pub values: IndexSet<Value>,
    /// The fields that a stencil assigns; `values` holds what it gives them.
    pub targets: IndexSet<FieldId>,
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

impl<'a> Evaluator<'a> {
    pub fn new(algebra: &'a Algebra<'a>) -> Self {
        let field = |&FieldSymbol { name, site, space, .. }: &FieldSymbol| Field {
            name: name.into(),
            ..Field::nameless(site.span, space, Type::F64, algebra.axes_of(space.grid).len())
        };
        let buffer = |&(_, span): &(_, SourceSpan)| Buffer {
            name: algebra.text_at(span).into(),
            element: Type::F64,
            shape: Vec::new(),
        };
        let (scope, params, prepared, constants, spacings, swept, watch) = Default::default();
        Self {
            algebra,
            scope,
            fields: algebra.field_symbols.iter().map(field).collect(),
            buffers: algebra.buffer_symbols.iter().map(buffer).collect(),
            params,
            prepared,
            constants,
            variables: Vec::new(),
            seen: BTreeSet::new(),
            spacings,
            swept,
            relies_on_blocks: false,
            sees_ranks: false,
            bad_define: false,
            watch,
        }
    }
}
