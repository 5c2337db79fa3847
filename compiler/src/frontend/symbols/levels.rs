//! The declarations inside a `for`, which are made once for each of its turns.

use stencilc_grammar::syntax::{self, DeclarationKind, Name};
use stencilc_plan::{Result, SourceSpan};

use super::{Global, Meaning, Symbols};

/// One turn of one `for` among the declarations.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Level {
    family: usize,
    turn: usize,
}

/// A part of the text, and the turn for which it is read.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Site {
    pub span: SourceSpan,
    pub level: Option<Level>,
}

impl From<SourceSpan> for Site {
    fn from(span: SourceSpan) -> Self {
        Self { span, level: None }
    }
}

/// What one name stands for in each turn.
pub struct Turns<'a> {
    family: usize,
    /// `None` until the range of its `for` is known.
    pub globals: Option<Vec<Global<'a>>>,
}

impl<'a> Symbols<'a> {
    /// Without a count, the names are taken but mean nothing yet.
    pub(super) fn collect_levels(
        &mut self,
        levels: &'a syntax::Levels,
        counts: &[usize],
    ) -> Result<()> {
        let (family, variable) = (self.families.len(), &levels.clause.variable);
        let count = counts.get(family).copied();
        self.families.push((variable, self.locate(variable.span)));
        for name in levels.declarations.iter().flat_map(|it| own_names(&it.kind)) {
            if name.text == variable.text {
                let error = self.error(name.span, format!("`{}` is declared twice", name.text));
                return Err(error.label(self.locate(variable.span), "it counts the levels here"));
            }
            self.declare(name, Meaning::Levels(self.turns.len()))?;
            self.turns.push(Turns { family, globals: count.map(|_| Vec::new()) });
        }
        for turn in 0..count.unwrap_or(0) {
            self.level.set(Some(Level { family, turn }));
            levels
                .declarations
                .iter()
                .try_for_each(|it| self.collect_declaration(&it.kind, counts))?;
        }
        self.level.set(None);
        Ok(())
    }

    /// Gives a name its meaning for the present turn.
    pub(super) fn declare_for_turn(&mut self, name: &Name, global: Global<'a>) {
        if let Some(&Global { meaning: Meaning::Levels(list), .. }) =
            self.globals.get(name.text.as_str())
        {
            self.turns[list].globals.get_or_insert_default().push(global);
        }
    }

    /// What a name means within a turn, unless that is what it means everywhere.
    pub(super) fn in_turn(&self, name: &str) -> Option<Global<'a>> {
        let level @ Level { family, turn } = self.level.get()?;
        let (variable, span) = self.families[family];
        if variable.text == name {
            return Some(Global { meaning: Meaning::Turn(turn), span, level: Some(level) });
        }
        let Meaning::Levels(list) = self.globals.get(name)?.meaning else { return None };
        let turns = Some(&self.turns[list]).filter(|it| it.family == family)?;
        turns.globals.as_ref()?.get(turn).copied()
    }

    /// Such as `u[2]`.
    pub(super) fn shown_name(&self, name: &'a Name) -> &'a str {
        match self.level.get() {
            Some(Level { turn, .. }) => self.spellings.push_get(format!("{}[{turn}]", name.text)),
            None => &name.text,
        }
    }

    /// A declaration itself, or its meanings in all turns.
    pub fn each_turn(&self, global: Global<'a>) -> Vec<Global<'a>> {
        match global.meaning {
            Meaning::Levels(list) => self.turns[list].globals.clone().unwrap_or_default(),
            _ => vec![global],
        }
    }
}

/// The names that a declaration makes, but for a grid's axes.
pub fn own_names(kind: &DeclarationKind) -> Vec<&Name> {
    use DeclarationKind::*;
    match kind {
        Import { .. } | Run(_) => Vec::new(),
        Param(it) | Const(it) | Let(it) | Var(it) => vec![&it.name],
        Levels(it) => it.declarations.iter().flat_map(|inner| own_names(&inner.kind)).collect(),
        Function(it) => vec![&it.name],
        Grid(it) => vec![&it.name],
        Layout(it) => vec![&it.name],
        Field(it) => it.names.iter().collect(),
        Region(it) => vec![&it.name],
        Stencil(it) => vec![&it.name],
        Exchange(it) => vec![&it.name],
        Buffer(it) => it.names.iter().collect(),
        Proc(it) => vec![&it.name],
    }
}
