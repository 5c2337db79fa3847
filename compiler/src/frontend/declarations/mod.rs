//! The program's top-level names. They come in any order, so each is evaluated when first needed.
//!
//! Invariant: nothing is evaluated while it is being evaluated; that is a cycle, and an error.

mod boundaries;
mod exchanges;
mod fields;
mod grids;
mod params;
mod splits;
mod unused;

use indexmap::{IndexMap, IndexSet};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};
use stencilc_grammar::syntax::{self, Binding, Clause, DeclarationKind, File, Name};
use stencilc_plan::{BufferId, Diagnostic, ExchangeId, FieldId, GridId, Result, SourceSpan};

pub use self::unused::Mentions;
use super::demands::{At, nearest};
use super::expressions::Context;
use super::value::{AxisName, Value};
use super::{Checker, sources};

#[derive(Default)]
pub struct Declared<'a> {
    globals: IndexMap<&'a str, Global<'a>, FxBuildHasher>,
    axis_names: Vec<&'a str>,
    grids: Vec<grids::Outline<'a>>,
    fields: Vec<&'a syntax::Field>,
    pub field_grids: Vec<GridId>,
    buffers: Vec<(&'a syntax::Buffer, SourceSpan)>,
    /// The fields and buffers whose entries in the program are filled in.
    ready: FxHashSet<SourceSpan>,
    constants: FxHashMap<SourceSpan, Value>,
    /// The constant lists that were indexed at run time, as arrays where they can be.
    pub tables: FxHashMap<Value, Option<Value>>,
    /// The names that are being evaluated, outermost first.
    under_way: IndexSet<SourceSpan, FxBuildHasher>,
    /// Whether a value already depends on how the grids are split.
    pub relies_on_blocks: bool,
    pub bad_define: bool,
}

#[derive(Clone, Copy)]
pub struct Global<'a> {
    pub meaning: Meaning<'a>,
    /// Its name in its declaration.
    pub span: SourceSpan,
}

#[derive(Clone, Copy)]
pub enum Meaning<'a> {
    Constant { binding: &'a Binding, is_param: bool },
    Let(&'a Binding),
    Function(&'a syntax::Function),
    Grid(GridId),
    Axis(AxisName),
    Layout(&'a syntax::Layout),
    Field(FieldId),
    Region(&'a syntax::Region),
    Stencil(&'a syntax::Stencil),
    Exchange(ExchangeId),
    Buffer(BufferId),
    Proc(&'a syntax::Proc),
}

impl Meaning<'_> {
    pub fn noun(self) -> &'static str {
        match self {
            Self::Constant { is_param: true, .. } => "a param",
            Self::Constant { .. } => "a const",
            Self::Let(_) => "a `let`",
            Self::Function(_) => "a function",
            Self::Grid(_) => "a grid",
            Self::Axis(_) => "an axis",
            Self::Layout(_) => "a layout",
            Self::Field(_) => "a field",
            Self::Region(_) => "a region",
            Self::Stencil(_) => "a stencil",
            Self::Exchange(_) => "an exchange",
            Self::Buffer(_) => "a buffer",
            Self::Proc(_) => "a proc",
        }
    }

    pub fn is_value(self) -> bool {
        use Meaning::*;
        matches!(self, Constant { .. } | Let(_) | Axis(_) | Field(_) | Region(_) | Buffer(_))
    }
}

/// Every declaration of the program, with its file.
pub fn declarations(files: &[File]) -> impl Iterator<Item = (u32, &syntax::Declaration)> {
    files
        .iter()
        .zip(0..)
        .flat_map(|(file, index)| file.declarations.iter().map(move |it| (index, it)))
}

impl<'a> Checker<'a> {
    pub fn global(&self, name: &str) -> Option<Global<'a>> {
        self.declared.globals.get(name).copied()
    }

    pub fn globals(&self) -> impl Iterator<Item = Global<'a>> {
        self.declared.globals.values().copied()
    }

    pub fn global_names(&self) -> impl Iterator<Item = &'a str> {
        self.declared.globals.keys().copied()
    }

    pub fn text_at(&self, span: SourceSpan) -> &'a str {
        &self.sources[span.file as usize].text[span.start as usize..span.end as usize]
    }

    /// The declaration with this name, which must be `wanted`, as `pick` tells.
    pub fn global_of_kind<T>(
        &self,
        name: &Name,
        wanted: &str,
        pick: impl Fn(Global<'a>) -> Option<T>,
    ) -> Result<T> {
        if let Some(global) = self.global(&name.text) {
            return pick(global).ok_or_else(|| self.misused(name, global, wanted));
        }
        let fitting = self.declared.globals.iter().filter(|(_, global)| pick(**global).is_some());
        let error = self.error(name.span, format!("unknown name `{}`", name.text));
        Err(error.help(match nearest(&name.text, fitting.map(|(&name, _)| name)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the name of {wanted} belongs here"),
        }))
    }

    pub fn collect_declarations(&mut self, files: &'a [File]) -> Result<()> {
        let mut exchanges = 0..;
        for (file, declaration) in declarations(files) {
            self.scope.file = file;
            match &declaration.kind {
                DeclarationKind::Import { .. } | DeclarationKind::Run(_) => Ok(()),
                DeclarationKind::Param(binding) => {
                    self.declare(&binding.name, Meaning::Constant { binding, is_param: true })
                }
                DeclarationKind::Const(binding) => {
                    self.declare(&binding.name, Meaning::Constant { binding, is_param: false })
                }
                DeclarationKind::Let(it) => self.declare(&it.name, Meaning::Let(it)),
                DeclarationKind::Function(it) => self.declare(&it.name, Meaning::Function(it)),
                DeclarationKind::Layout(it) => self.declare(&it.name, Meaning::Layout(it)),
                DeclarationKind::Region(it) => self.declare(&it.name, Meaning::Region(it)),
                DeclarationKind::Stencil(it) => self.declare(&it.name, Meaning::Stencil(it)),
                DeclarationKind::Proc(it) => self.declare(&it.name, Meaning::Proc(it)),
                DeclarationKind::Exchange(it) => {
                    let id = ExchangeId(exchanges.next().unwrap_or_default());
                    self.declare(&it.name, Meaning::Exchange(id))
                }
                DeclarationKind::Grid(grid) => self.collect_grid(grid),
                DeclarationKind::Field(field) => self.collect_fields(field),
                DeclarationKind::Buffer(buffer) => self.collect_buffers(buffer),
            }?;
        }
        self.place_fields()
    }

    fn declare(&mut self, name: &'a Name, meaning: Meaning<'a>) -> Result<()> {
        let span = sources::locate(self.scope.file, name.span);
        match self.declared.globals.insert(&name.text, Global { meaning, span }) {
            None => Ok(()),
            Some(first) => Err(Diagnostic::error(format!("`{}` is declared twice", name.text))
                .at(span)
                .label(first.span, format!("it is {} here", first.meaning.noun()))
                .help("rename one of them")),
        }
    }

    /// Evaluates all declarations that need no use to have a meaning.
    pub fn check_declarations(&mut self, files: &'a [File]) -> Result<()> {
        self.check_defines()?;
        for global in self.declared.globals.values().copied().collect::<Vec<_>>() {
            match global.meaning {
                Meaning::Constant { binding, is_param } => {
                    let value = self.constant_value(global, binding, is_param)?;
                    if is_param {
                        self.record_param(global, binding, value);
                    }
                }
                Meaning::Grid(grid) => self.check_grid(grid)?,
                Meaning::Layout(layout) => drop(self.layout(layout, global.span)?),
                Meaning::Field(field) => self.prepare_field(field)?,
                Meaning::Buffer(buffer) => self.prepare_buffer(buffer)?,
                _ => {}
            }
        }
        for field in (0..self.declared.fields.len()).map(FieldId) {
            self.check_boundary(field)?;
        }
        for (file, declaration) in declarations(files) {
            if let DeclarationKind::Exchange(exchange) = &declaration.kind {
                let span = sources::locate(file, exchange.name.span);
                let exchange = self.in_declaration(span, |this| this.exchange(exchange))?;
                self.program.exchanges.push(exchange);
            }
        }
        Ok(())
    }

    pub fn is_under_way(&self, name: SourceSpan) -> bool {
        self.declared.under_way.contains(&name)
    }

    pub fn without_cycle<T>(
        &mut self,
        name: SourceSpan,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let (first, is_new) = self.declared.under_way.insert_full(name);
        if !is_new {
            return Err(self
                .cycle(&self.declared.under_way.iter().skip(first).copied().collect::<Vec<_>>()));
        }
        let result = evaluate(self);
        self.declared.under_way.pop();
        result
    }

    /// The error for names of which each needs the next, and the last the first.
    fn cycle(&self, names: &[SourceSpan]) -> Box<Diagnostic> {
        const SHOWN: usize = 8;
        let first = self.text_at(names[0]);
        let mut path: Vec<_> = names.iter().take(SHOWN).map(|&name| self.text_at(name)).collect();
        path.extend((names.len() > SHOWN).then_some("..."));
        let is_called =
            |global: Global<'_>| matches!(global.meaning, Meaning::Function(_) | Meaning::Proc(_));
        let (fault, help) = match self.global(first).is_some_and(is_called) {
            true => {
                ("calls itself", "there is no recursion: write a loop, or a fold such as `sum`")
            }
            false => {
                ("depends on itself", "declarations may come in any order, but not in a cycle")
            }
        };
        Diagnostic::error(format!("`{first}` {fault}: {} -> {first}", path.join(" -> ")))
            .at(names[0])
            .help(help)
    }

    /// Evaluates part of the declaration of `name`, which means the same wherever it is needed.
    fn in_declaration<T>(
        &mut self,
        name: SourceSpan,
        evaluate: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = std::mem::take(&mut self.scope.is_conditional);
        let result = self.without_cycle(name, |this| {
            this.in_context(Context::default(), |this| {
                this.in_frame(name.file, [], |this| this.owing(evaluate))
            })
        });
        self.scope.is_conditional = outer;
        result.map(|(result, _)| result).at(name)
    }

    fn refuse_repeated_clauses<T>(&self, clauses: &[Clause<T>]) -> Result<()> {
        let mut seen = FxHashMap::default();
        for Clause { keyword, .. } in clauses {
            if let Some(first) = seen.insert(&keyword.text, keyword.span) {
                return Err(self
                    .error(keyword.span, format!("`{}` is given twice", keyword.text))
                    .label(self.locate(first), "it is first given here")
                    .help("say it all in one clause"));
            }
        }
        Ok(())
    }
}
