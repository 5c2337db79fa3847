//! Turns a program's text into IR, by evaluating all of it that is known when compiling.
//!
//! Six layers do that. Each owns its state, and can call only those below it:
//!
//! | layer | from | to |
//! | --- | --- | --- |
//! | `translate` | the syntax of statements | calls of the builder |
//! | `build` | values | statements and nodes of the IR |
//! | `evaluate` | the syntax of expressions and declarations | values |
//! | `algebra` | values | values, by the rules of the language's types |
//! | `terms` | an operation and its operands | one shared value, with what is known of it |
//! | `symbols` | a name | its declaration |
//!
//! Invariant: whatever the language refuses is refused here, or guarded by a `Require` or a
//! check in a cell if it depends on the run.

/// Lets a layer call the one below as if that were itself.
macro_rules! layer {
    ($upper:ident on &$field:ident: $lower:ident) => {
        impl<'a> std::ops::Deref for $upper<'a> {
            type Target = $lower<'a>;

            fn deref(&self) -> &$lower<'a> {
                &self.$field
            }
        }
    };
    ($upper:ident on &mut $field:ident: $lower:ident) => {
        layer!($upper on &$field: $lower);

        impl<'a> std::ops::DerefMut for $upper<'a> {
            fn deref_mut(&mut self) -> &mut $lower<'a> {
                &mut self.$field
            }
        }
    };
}

mod algebra;
mod build;
mod evaluate;
mod inspect;
mod sources;
mod symbols;
mod terms;
mod translate;

use std::cell::Cell;

use elsa::FrozenVec;
use stencilc_grammar::syntax::DeclarationKind;
use stencilc_plan::{Diagnostic, Result, Source, SourceSpan};

use self::algebra::Algebra;
use self::evaluate::Evaluator;
pub use self::inspect::Reference;
pub use self::sources::{Parsed, parse};
use self::symbols::{Symbols, declarations};
use self::terms::Terms;
use self::translate::Translator;
use crate::ir::Ir;
use crate::limits::Budget;

pub struct Request {
    pub main: Source,
    /// The names and values of `-D name=value`.
    pub defines: Vec<(String, String)>,
    /// Each, such as `advance(i64, f64)`, becomes an entry point. With any, no `run` is needed.
    pub exports: Vec<String>,
    /// Whether a host program may ask for entry points later, so that none is needed now.
    pub is_hosted: bool,
    pub ranks: usize,
}

#[derive(Debug)]
pub struct Rejection {
    /// The files that the diagnostic's spans refer to.
    pub sources: Vec<Source>,
    pub diagnostic: Box<Diagnostic>,
    /// Whether the fault is in a `-D`, and so in the command line.
    pub bad_define: bool,
}

/// Given the importing file's name and the path as written, gives the file or says why not. One
/// file must always get one name.
pub type Load<'a> = dyn FnMut(&str, &str) -> Result<Source, String> + 'a;

/// The program as IR, with its grids still whole.
pub fn translate(request: &Request, load: &mut Load<'_>) -> Result<Ir, Rejection> {
    let (parsed, spellings) = (parse(&request.main, load)?, FrozenVec::new());
    let Parsed { sources, files, .. } = &parsed;
    let reject =
        |diagnostic, bad_define| Rejection { sources: sources.clone(), diagnostic, bad_define };
    let (budget, mut learned) = (Budget::default(), Default::default());
    let symbols =
        symbols(request, &parsed, &spellings, &budget).map_err(|it| reject(it.0, it.1))?;
    // What is learned late changes the meaning of earlier lines. It only grows, so this ends.
    loop {
        let algebra = Algebra::new(Terms::new(&symbols, &budget));
        let mut translator = Translator::new(&algebra);
        (translator.per_rank, translator.swept) = learned;
        let result = translator.check_program(files);
        if !translator.is_outdated {
            return result.map_err(|diagnostic| reject(diagnostic, translator.bad_define));
        }
        learned = (translator.per_rank.clone(), translator.swept.clone());
    }
}

/// The names of a program. The range of each `for` among its declarations is evaluated with the
/// names before it. An error comes with whether a `-D` is at fault.
fn symbols<'a>(
    request: &'a Request,
    parsed: &'a Parsed,
    spellings: &'a FrozenVec<String>,
    budget: &Budget,
) -> Result<Symbols<'a>, (Box<Diagnostic>, bool)> {
    let collect = |counts: &[usize]| {
        Symbols::collect(request, parsed, spellings, counts).map_err(|it| (it, false))
    };
    let mut counts = Vec::new();
    for (file, declaration) in declarations(&parsed.files) {
        if let DeclarationKind::Levels(levels) = &declaration.kind {
            let symbols = collect(&counts)?;
            let algebra = Algebra::new(Terms::new(&symbols, budget));
            let mut evaluator = Evaluator::new(&algebra);
            let count = evaluator.count_levels(file, &levels.clause);
            counts.push(count.map_err(|it| (it, evaluator.bad_define))?);
        }
    }
    collect(&counts)
}

/// Does some work while a cell holds another value.
fn setting<V, T>(cell: &Cell<V>, value: V, work: impl FnOnce() -> T) -> T {
    let outer = cell.replace(value);
    let result = work();
    cell.set(outer);
    result
}

/// Gives the error of a result a place, unless it has one.
trait At {
    fn at(self, span: SourceSpan) -> Self;
}

impl<T> At for Result<T> {
    fn at(self, span: SourceSpan) -> Self {
        self.map_err(|error| error.at(span))
    }
}
