//! Checks a program by evaluating all of it that is known when compiling.
//!
//! `expressions` turns syntax into pure [`value`]s, evaluating `declarations` as they are needed.
//! `run` turns statements and the scalars in them into the control program, and `cells` turns
//! per-cell values into the graph. `inspect` tells an editor what they saw.
//!
//! Invariant: whatever the language refuses is refused here, or guarded by a `Require` or an
//! `InRange` if it depends on the run.

mod cells;
mod declarations;
mod demands;
mod expressions;
mod inspect;
mod run;
mod sources;
mod value;
mod warnings;

use std::collections::{BTreeMap, BTreeSet};

use stencilc_grammar::{Span, syntax};
use stencilc_plan::{Cause, Diagnostic, GridId, Program, Result, Source, SourceSpan};

pub use self::inspect::Reference;
pub use self::sources::{Parsed, parse};
use crate::ir::Ir;
use crate::limits;

pub struct Request {
    pub main: Source,
    /// The names and values of `-D name=value`.
    pub defines: Vec<(String, String)>,
    /// Each, such as `advance(i64, f64)`, becomes an entry point. With any, no `run` is needed.
    pub exports: Vec<String>,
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
    let Parsed { sources, files, .. } = parse(&request.main, load)?;
    let (mut learned, mut budget) = Default::default();
    loop {
        let mut checker = Checker::new(request, &sources, learned, budget);
        match checker.check_program(&files, &request.exports) {
            // What was learned late changes the meaning of earlier lines.
            _ if checker.learned.outdates_pass => {
                learned = Learned { outdates_pass: false, ..checker.learned };
                budget = checker.budget;
            }
            Ok(checked) => return Ok(checked),
            Err(diagnostic) => {
                let bad_define = checker.declared.bad_define;
                return Err(Rejection { sources, diagnostic, bad_define });
            }
        }
    }
}

/// What one pass over the program tells the next. It only grows.
#[derive(Clone, Default)]
struct Learned {
    /// The keys of the `var`s that are given a per-rank value after their first.
    per_rank: BTreeSet<String>,
    /// The axes that are swept, each with the name of a stencil that does so.
    swept: BTreeMap<(GridId, usize), SourceSpan>,
    outdates_pass: bool,
}

struct Checker<'a> {
    request: &'a Request,
    sources: &'a [Source],
    learned: Learned,
    budget: limits::Budget,
    terms: value::Terms,
    declared: declarations::Declared<'a>,
    scope: expressions::Scope<'a>,
    run: run::Run,
    cells: cells::Lowered,
    program: Program,
    watch: inspect::Watch,
    backward_ranges: warnings::BackwardRanges,
    lost_results: warnings::LostResults,
}

impl<'a> Checker<'a> {
    fn new(
        request: &'a Request,
        sources: &'a [Source],
        learned: Learned,
        budget: limits::Budget,
    ) -> Self {
        Self {
            request,
            sources,
            learned,
            budget,
            terms: Default::default(),
            declared: Default::default(),
            scope: Default::default(),
            run: Default::default(),
            cells: Default::default(),
            watch: Default::default(),
            backward_ranges: Default::default(),
            lost_results: Default::default(),
            program: Program { ranks: request.ranks, ..Default::default() },
        }
    }

    fn check_program(&mut self, files: &'a [syntax::File], exports: &[String]) -> Result<Ir> {
        self.collect_declarations(files)?;
        self.check_declarations(files)?;
        self.check_run(files)?;
        self.check_exports(exports)?;
        self.check_unused(files)?;
        self.warn_of_backward_ranges();
        self.warn_of_lost_results();
        let splits = self.finish_grids()?;
        if self.program.procs.is_empty() {
            return Err(Diagnostic::error("the program has no `run` block")
                .caused_by(Cause::NoRunBlock)
                .at(SourceSpan::default())
                .help("say what to do in `run { ... }`"));
        }
        self.program.sources = self.sources.to_vec();
        Ok(std::mem::take(&mut self.cells).finish(std::mem::take(&mut self.program), splits))
    }

    /// A place in the file that is being evaluated.
    fn locate(&self, span: Span) -> SourceSpan {
        sources::locate(self.scope.file, span)
    }

    fn source_text(&self, span: Span) -> &'a str {
        &self.sources[self.scope.file as usize].text[span.range()]
    }

    fn error(&self, span: Span, message: impl Into<String>) -> Box<Diagnostic> {
        Diagnostic::error(message).at(self.locate(span))
    }
}
