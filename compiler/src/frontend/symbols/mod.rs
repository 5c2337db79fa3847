//! The program's top-level names, and all that is known of them without evaluating anything.

pub mod builtins;
mod grids;
mod levels;
mod mentions;
mod unknown;

pub use self::levels::{Level, Site, own_names};
pub use self::mentions::Mentions;
pub use self::unknown::{nearest, one_of};

use std::cell::Cell;

use elsa::FrozenVec;
use indexmap::IndexMap;
use rustc_hash::{FxBuildHasher, FxHashMap};
use stencilc_grammar::Span;
use stencilc_grammar::syntax::{self, Binding, Clause, DeclarationKind, File, Name};
use stencilc_plan::{
    BufferId, Diagnostic, ExchangeId, FieldId, GridId, Result, Source, SourceSpan, Space,
};

use crate::frontend::{Parsed, Request, sources};

pub struct Symbols<'a> {
    pub request: &'a Request,
    pub sources: &'a [Source],
    /// The one that spans of the syntax refer to.
    pub file: Cell<u32>,
    /// The turn for which names are looked up.
    pub level: Cell<Option<Level>>,
    pub globals: IndexMap<&'a str, Global<'a>, FxBuildHasher>,
    axis_names: Vec<&'a str>,
    pub grid_symbols: Vec<grids::Outline<'a>>,
    pub field_symbols: Vec<FieldSymbol<'a>>,
    pub buffer_symbols: Vec<(&'a syntax::Buffer, SourceSpan)>,
    /// The variable of each `for` among the declarations.
    families: Vec<(&'a Name, SourceSpan)>,
    pub turns: Vec<levels::Turns<'a>>,
    /// Keeps the names that are not in the text.
    spellings: &'a FrozenVec<String>,
    exchanges: usize,
}

#[derive(Clone, Copy)]
pub struct FieldSymbol<'a> {
    pub syntax: &'a syntax::Field,
    pub name: &'a str,
    pub site: Site,
    pub space: Space,
}

/// An axis's name, which several grids may share.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct AxisName(pub usize);

#[derive(Clone, Copy)]
pub struct Global<'a> {
    pub meaning: Meaning<'a>,
    /// Its name in its declaration.
    pub span: SourceSpan,
    pub level: Option<Level>,
}

impl Global<'_> {
    pub fn site(self) -> Site {
        Site { span: self.span, level: self.level }
    }
}

#[derive(Clone, Copy)]
pub enum Meaning<'a> {
    Constant {
        binding: &'a Binding,
        is_param: bool,
    },
    Let(&'a Binding),
    Variable(&'a Binding),
    /// A position in `Symbols::turns`.
    Levels(usize),
    /// The variable of a `for` among the declarations.
    Turn(usize),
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
            Self::Variable(_) => "a variable",
            Self::Levels(_) => "a list of levels",
            Self::Turn(_) => "a level's number",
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
        matches!(
            self,
            Constant { .. }
                | Let(_)
                | Axis(_)
                | Field(_)
                | Region(_)
                | Buffer(_)
                | Variable(_)
                | Levels(_)
                | Turn(_)
        )
    }
}

/// Every declaration of the program, with its file.
pub fn declarations(files: &[File]) -> impl Iterator<Item = (u32, &syntax::Declaration)> {
    files
        .iter()
        .zip(0..)
        .flat_map(|(file, index)| file.declarations.iter().map(move |it| (index, it)))
}

impl<'a> Symbols<'a> {
    /// `counts` are the turns of the first so many `for`s.
    pub fn collect(
        request: &'a Request,
        Parsed { sources, files, .. }: &'a Parsed,
        spellings: &'a FrozenVec<String>,
        counts: &[usize],
    ) -> Result<Self> {
        let mut symbols = Self {
            request,
            sources,
            file: Cell::new(0),
            globals: IndexMap::default(),
            axis_names: Vec::new(),
            grid_symbols: Vec::new(),
            field_symbols: Vec::new(),
            buffer_symbols: Vec::new(),
            level: Cell::new(None),
            families: Vec::new(),
            turns: Vec::new(),
            spellings,
            exchanges: 0,
        };
        for (file, declaration) in declarations(files) {
            symbols.file.set(file);
            symbols.collect_declaration(&declaration.kind, counts)?;
        }
        symbols.place_fields().map(|()| symbols)
    }

    pub fn locate(&self, span: Span) -> SourceSpan {
        sources::locate(self.file.get(), span)
    }

    pub fn site_of(&self, span: Span) -> Site {
        Site { span: self.locate(span), level: self.level.get() }
    }

    pub fn source_text(&self, span: Span) -> &'a str {
        self.text_at(self.locate(span))
    }

    pub fn error(&self, span: Span, message: impl Into<String>) -> Box<Diagnostic> {
        Diagnostic::error(message).at(self.locate(span))
    }

    pub fn field_name(&self, field: FieldId) -> &'a str {
        self.field_symbols[field.0].name
    }

    pub fn buffer_name(&self, buffer: BufferId) -> &'a str {
        self.buffer_symbols.get(buffer.0).map_or("", |it| self.text_at(it.1))
    }

    pub fn field_space(&self, field: FieldId) -> Space {
        self.field_symbols[field.0].space
    }

    pub fn global(&self, name: &str) -> Option<Global<'a>> {
        self.in_turn(name).or_else(|| self.globals.get(name).copied())
    }

    pub fn globals(&self) -> impl Iterator<Item = Global<'a>> {
        self.globals.values().copied()
    }

    pub fn global_names(&self) -> impl Iterator<Item = &'a str> {
        self.globals.keys().copied()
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
        let fitting = self.globals.iter().filter(|(_, global)| pick(**global).is_some());
        let error = self.error(name.span, format!("unknown name `{}`", name.text));
        Err(error.help(match nearest(&name.text, fitting.map(|(&name, _)| name)) {
            Some(near) => format!("did you mean `{near}`?"),
            None => format!("the name of {wanted} belongs here"),
        }))
    }

    pub fn misused(&self, name: &Name, global: Global<'a>, wanted: &str) -> Box<Diagnostic> {
        let (text, noun) = (&name.text, global.meaning.noun());
        let error = self
            .error(name.span, format!("`{text}` is {noun}, not {wanted}"))
            .label(global.span, "it is declared here");
        match global.meaning {
            Meaning::Function(_) => error.help(format!("use its result, as in `a = {text}(...)`")),
            Meaning::Proc(_) if wanted == "a function" => error.help(format!(
                "call it on a line of its own, or as the whole right side of a `let`: `let a = {text}(...)`"
            )),
            Meaning::Levels(_) if wanted == "a grid" => {
                error.help("declare fields on a level's grid inside its `for`")
            }
            Meaning::Stencil(_) | Meaning::Proc(_) | Meaning::Exchange(_) => {
                error.help(format!("call it on a line of its own in `run`: `{text}(...)`"))
            }
            _ => error,
        }
    }

    fn collect_declaration(&mut self, kind: &'a DeclarationKind, counts: &[usize]) -> Result<()> {
        match kind {
            DeclarationKind::Import { .. } | DeclarationKind::Run(_) => Ok(()),
            DeclarationKind::Param(binding) => {
                self.declare(&binding.name, Meaning::Constant { binding, is_param: true })
            }
            DeclarationKind::Const(binding) => {
                self.declare(&binding.name, Meaning::Constant { binding, is_param: false })
            }
            DeclarationKind::Let(it) => self.declare(&it.name, Meaning::Let(it)),
            DeclarationKind::Var(it) => self.declare(&it.name, Meaning::Variable(it)),
            DeclarationKind::Levels(levels) => self.collect_levels(levels, counts),
            DeclarationKind::Function(it) => self.declare(&it.name, Meaning::Function(it)),
            DeclarationKind::Layout(it) => self.declare(&it.name, Meaning::Layout(it)),
            DeclarationKind::Region(it) => self.declare(&it.name, Meaning::Region(it)),
            DeclarationKind::Stencil(it) => self.declare(&it.name, Meaning::Stencil(it)),
            DeclarationKind::Proc(it) => self.declare(&it.name, Meaning::Proc(it)),
            DeclarationKind::Exchange(it) => {
                self.exchanges += 1;
                self.declare(&it.name, Meaning::Exchange(ExchangeId(self.exchanges - 1)))
            }
            DeclarationKind::Grid(grid) => self.collect_grid(grid),
            DeclarationKind::Field(field) => self.collect_fields(field),
            DeclarationKind::Buffer(buffer) => self.collect_buffers(buffer),
        }
    }

    fn declare(&mut self, name: &'a Name, meaning: Meaning<'a>) -> Result<()> {
        let span = self.locate(name.span);
        let level = self.level.get().filter(|_| !matches!(meaning, Meaning::Axis(_)));
        if level.is_some() {
            self.declare_for_turn(name, Global { meaning, span, level });
            return Ok(());
        }
        match self.globals.insert(&name.text, Global { meaning, span, level }) {
            None => Ok(()),
            Some(first) => Err(Diagnostic::error(format!("`{}` is declared twice", name.text))
                .at(span)
                .label(first.span, format!("it is {} here", first.meaning.noun()))
                .help("rename one of them")),
        }
    }

    pub fn refuse_repeated_clauses<T>(&self, clauses: &[Clause<T>]) -> Result<()> {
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

    fn collect_fields(&mut self, syntax: &'a syntax::Field) -> Result<()> {
        self.refuse_repeated_clauses(&syntax.clauses)?;
        for name in &syntax.names {
            self.declare(name, Meaning::Field(FieldId(self.field_symbols.len())))?;
            self.field_symbols.push(FieldSymbol {
                syntax,
                name: self.shown_name(name),
                site: self.site_of(name.span),
                space: Space { grid: GridId(0), mask: 0 },
            });
        }
        Ok(())
    }

    fn collect_buffers(&mut self, syntax: &'a syntax::Buffer) -> Result<()> {
        for name in &syntax.names {
            self.declare(name, Meaning::Buffer(BufferId(self.buffer_symbols.len())))?;
            self.buffer_symbols.push((syntax, self.locate(name.span)));
        }
        Ok(())
    }

    /// Gives each field its space, once all grids have their names.
    fn place_fields(&mut self) -> Result<()> {
        for (index, FieldSymbol { syntax, site, .. }) in
            self.field_symbols.clone().into_iter().enumerate()
        {
            self.file.set(site.span.file);
            self.level.set(site.level);
            let grid =
                self.global_of_kind(&syntax.grid, "a grid", |global| match global.meaning {
                    Meaning::Grid(grid) => Some(grid),
                    _ => None,
                })?;
            let mut space = self.whole_space(grid);
            if let Some(names) = &syntax.axes {
                let axes = self.positions(grid, names)?;
                if !axes.is_sorted() {
                    return Err(self
                        .error(
                            names[0].span.to(names[names.len() - 1].span),
                            "these axes are not in the grid's order",
                        )
                        .help("list them as the grid does; `layout` chooses the order in memory"));
                }
                space.mask = axes.iter().map(|axis| 1 << axis).sum();
            }
            self.field_symbols[index].space = space;
        }
        self.level.set(None);
        Ok(())
    }
}
