//! Finds the definition of the name at a place.
//!
//! Invariant: it follows the evaluator's scopes, also in code that is never evaluated.

use crate::frontend::sources::locate;

use stencilc_grammar::Span;
use stencilc_grammar::syntax::{
    DeclarationKind, FieldClause, GridClause, LayoutClause, Name, Type,
};
use stencilc_plan::SourceSpan;

use crate::frontend::Parsed;
use crate::frontend::symbols::{Mentions, declarations, own_names};

pub struct Reference {
    pub mention: SourceSpan,
    /// The name in its definition, or the start of an imported file.
    pub definition: SourceSpan,
}

impl Parsed {
    /// The name or import path that holds this byte, or ends at it. Built-ins have no definition.
    pub fn reference_at(&self, file: u32, byte: usize) -> Option<Reference> {
        let touches = |span: Span| (span.range().start..=span.range().end).contains(&byte);
        let declaration =
            self.files.get(file as usize)?.declarations.iter().find(|it| touches(it.span))?;
        if let DeclarationKind::Import { path_span, .. } = declaration.kind {
            let mention = locate(file, path_span);
            let &(_, file) = self.imports.iter().find(|import| import.0 == mention)?;
            return Some(Reference {
                mention,
                definition: SourceSpan { file, ..SourceSpan::default() },
            });
        }
        let mut mentions = Mentions::default();
        find_mentions(&declaration.kind, &mut mentions);
        if let Some((name, local)) = mentions.locals.iter().find(|it| touches(it.0.span)) {
            return Some(Reference {
                mention: locate(file, name.span),
                definition: locate(file, local.span),
            });
        }
        let mut names = mentions.free.iter().map(|it| it.0).chain(declared_by(&declaration.kind));
        let name = names.find(|name| touches(name.span))?;
        let definition = declarations(&self.files).find_map(|(file, other)| {
            let declared = declared_by(&other.kind).into_iter().find(|it| it.text == name.text)?;
            Some(locate(file, declared.span))
        })?;
        Some(Reference { mention: locate(file, name.span), definition })
    }
}

fn declared_by(kind: &DeclarationKind) -> Vec<&Name> {
    match kind {
        DeclarationKind::Grid(it) => {
            it.axes.iter().map(|axis| &axis.name).chain([&it.name]).collect()
        }
        DeclarationKind::Levels(it) => {
            it.declarations.iter().flat_map(|it| declared_by(&it.kind)).collect()
        }
        _ => own_names(kind),
    }
}

fn find_mentions<'a>(kind: &'a DeclarationKind, mentions: &mut Mentions<'a>) {
    let (mut names, mut expressions) = (Vec::new(), Vec::new());
    let mut ty: Option<&Type> = None;
    match kind {
        DeclarationKind::Grid(grid) => {
            expressions.extend(grid.axes.iter().map(|axis| &axis.extent));
            for clause in &grid.clauses {
                match &clause.kind {
                    GridClause::Periodic(axes) => names.extend(axes),
                    GridClause::Spacing(numbers) | GridClause::Origin(numbers) => {
                        expressions.extend(numbers)
                    }
                    GridClause::Split(axes) => {
                        names.extend(axes.iter().map(|it| &it.axis));
                        expressions.extend(axes.iter().flat_map(|it| &it.count));
                    }
                }
            }
        }
        DeclarationKind::Layout(layout) => {
            for clause in &layout.clauses {
                if let LayoutClause::Tile(extents) = &clause.kind {
                    expressions.extend(extents);
                }
            }
        }
        DeclarationKind::Field(field) => {
            ty = Some(&field.ty);
            names.extend(field.axes.iter().flatten().chain([&field.grid]));
            for clause in &field.clauses {
                match &clause.kind {
                    FieldClause::Layout(layout) => names.push(layout),
                    FieldClause::ManualHalo(width) => expressions.push(width),
                    FieldClause::Attributes(all) => {
                        expressions.extend(all.iter().map(|it| &it.value))
                    }
                    FieldClause::Boundary(rules) => {
                        names.extend(rules.iter().flat_map(|it| &it.axis));
                        expressions.extend(
                            rules.iter().flat_map(|it| &it.paddings).flat_map(|it| &it.argument),
                        );
                    }
                }
            }
        }
        DeclarationKind::Exchange(exchange) => {
            expressions.extend(&exchange.via);
            names.extend(exchange.lines.iter().flat_map(|line| &line.fields));
        }
        DeclarationKind::Levels(levels) => {
            mentions.clause(&levels.clause);
            levels.declarations.iter().for_each(|it| find_mentions(&it.kind, mentions));
        }
        DeclarationKind::Buffer(buffer) => ty = Some(&buffer.ty),
        _ => drop(mentions.declaration(kind)),
    }
    names.extend(ty.map(|ty| &ty.element));
    expressions.extend(ty.iter().flat_map(|ty| &ty.shape));
    names.into_iter().for_each(|name| mentions.name(name));
    expressions.into_iter().for_each(|expression| mentions.expr(expression));
}
