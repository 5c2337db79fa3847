//! A source that has been read and checked, and from which any number of simulations can start.

use std::path::Path;

use stencilc_grammar::syntax::DeclarationKind;
use stencilc_plan::{Diagnostic, Source};
use stencilc_runtime::comm::library;

use super::{Error, Setup};
use crate::STACK_BYTES;
use crate::built::Built;
use crate::comments::{comment_at, heading};
use crate::load::Origin;
use crate::recipe::{Recipe, read_source};

/// A program with its params. Later changes of its files do not reach it.
#[derive(Clone, Debug)]
pub struct Program {
    origin: Origin,
    heading: String,
    declarations: Vec<(String, String, String)>,
}

impl Program {
    /// Reads a `.stn` file, or a built program. The params are names and values as `-D` takes them.
    pub fn load(path: impl AsRef<Path>, params: &[(String, String)]) -> Result<Self, Error> {
        let path = path.as_ref();
        if !Built::is_at(path) {
            return Self::of(read_source(path).map_err(Error::saying)?, params);
        }
        Built::read(path).map_err(Error::of)?;
        if !params.is_empty() {
            let refusal = Diagnostic::error("the params of a built program are fixed");
            return Err(Error::of(refusal.help("give `-D` to `build`, or load the .stn file")));
        }
        Ok(Self {
            origin: Origin::Path(path.into()),
            heading: String::new(),
            declarations: Vec::new(),
        })
    }

    /// Likewise from a text. Diagnostics show the `name`, and imports are files relative to it.
    pub fn parse(
        name: impl Into<String>,
        text: impl Into<String>,
        params: &[(String, String)],
    ) -> Result<Self, Error> {
        Self::of(Source { name: name.into(), text: text.into() }, params)
    }

    fn of(main: Source, params: &[(String, String)]) -> Result<Self, Error> {
        stacker::grow(STACK_BYTES, || {
            let (mut recipe, parsed) = Recipe::of(main).parse().map_err(Error)?;
            (recipe.defines, recipe.is_hosted) = (params.to_vec(), true);
            // A program may need more ranks than one. Only the start knows how many there are.
            if !library::is_launched() {
                recipe.check(1).map_err(Error)?;
            }
            let mut declarations = Vec::new();
            for (Source { text, .. }, file) in parsed.sources.iter().zip(&parsed.files) {
                for declaration in &file.declarations {
                    let (range, written) =
                        (declaration.span.range(), &text[declaration.span.range()]);
                    let (name, shown) = match &declaration.kind {
                        DeclarationKind::Stencil(it) => {
                            (&it.name.text[..], written.split('{').next())
                        }
                        DeclarationKind::Proc(it) => (&it.name.text[..], written.split('{').next()),
                        DeclarationKind::Exchange(it) => {
                            (&it.name.text[..], written.split('{').next())
                        }
                        DeclarationKind::Param(it) | DeclarationKind::Var(it) => {
                            (&it.name.text[..], Some(written))
                        }
                        DeclarationKind::Grid(_)
                        | DeclarationKind::Field(_)
                        | DeclarationKind::Buffer(_) => ("", Some(written)),
                        _ => continue,
                    };
                    let shown =
                        shown.unwrap_or_default().split_whitespace().collect::<Vec<_>>().join(" ");
                    declarations.push((name.into(), shown, comment_at(text, file, range.start)));
                }
            }
            let heading = heading(&parsed.sources[0].text, &parsed.files[0]).join("\n");
            Ok(Self { origin: Origin::Recipe(recipe), heading, declarations })
        })
    }

    /// The comment that opens the source.
    pub fn heading(&self) -> &str {
        &self.heading
    }

    /// For a host's help: the params, variables, grids, arrays and callables. Each comes as its name, or
    /// nothing for a grid or an array; its declaration without a body; and its comment.
    pub fn declarations(&self) -> impl Iterator<Item = (&str, &str, &str)> {
        self.declarations.iter().map(|it| (&it.0[..], &it.1[..], &it.2[..]))
    }

    /// The default settings for it.
    pub fn setup(&self) -> Setup {
        Setup::new(self.origin.clone())
    }
}
