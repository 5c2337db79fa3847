//! Makes a recipe from files, and checks the program in one.

use std::collections::HashMap;
use std::fs;
use std::io::Read;
use std::path::{Path, PathBuf};

use stencilc_compiler::Pipeline;
use stencilc_compiler::frontend::{Load, Parsed, Rejection, Request, parse};
use stencilc_compiler::ir::Ir;
use stencilc_grammar::MAX_SOURCE_BYTES;
use stencilc_plan::{Diagnostic, Source};

use super::{Import, Recipe};
use crate::Failure;
use crate::built::Built;

impl Recipe {
    /// Reads and checks a file, with its imports.
    pub fn read(
        file: &Path,
        defines: &[(String, String)],
        ranks: usize,
    ) -> Result<(Self, Ir), Failure> {
        let main = read_source(file).map_err(Diagnostic::error)?;
        Self::of_source(main, defines, ranks)
    }

    /// Checks a text. Its imports are files, relative to its name.
    pub fn of_source(
        main: Source,
        defines: &[(String, String)],
        ranks: usize,
    ) -> Result<(Self, Ir), Failure> {
        Self::exporting(main, defines, &[], ranks)
    }

    /// Like [`Self::of_source`], with the calls that a host program will make.
    pub fn exporting(
        main: Source,
        defines: &[(String, String)],
        exports: &[String],
        ranks: usize,
    ) -> Result<(Self, Ir), Failure> {
        let (defines, exports) = (defines.to_vec(), exports.to_vec());
        Self { defines, exports, ..Self::of(main) }.complete(ranks)
    }

    /// Checks a recipe of one source, and adds the files that it imports.
    pub(crate) fn complete(self, ranks: usize) -> Result<(Self, Ir), Failure> {
        self.gather(|it, load| it.check_with(ranks, load))
    }

    /// Like [`Self::complete`], but it looks only at the syntax.
    pub(crate) fn parse(self) -> Result<(Self, Parsed), Failure> {
        self.gather(|it, load| parse(&it.sources[0], load).map_err(failure))
    }

    pub(crate) fn of(main: Source) -> Self {
        Self {
            sources: vec![main],
            imports: Vec::new(),
            defines: Vec::new(),
            exports: Vec::new(),
            is_hosted: false,
        }
    }

    /// Notes the files that `work` imports.
    fn gather<T>(
        self,
        work: impl FnOnce(&Self, &mut Load<'_>) -> Result<T, Failure>,
    ) -> Result<(Self, T), Failure> {
        // A file has one name, the first, however many paths lead to it.
        let mut known: HashMap<_, _> =
            fs::canonicalize(&self.sources[0].name).into_iter().zip([0]).collect();
        let mut recipe = self;
        let result = work(&recipe.clone(), &mut |importer, path| {
            let file = imported_file(importer, path)?;
            let text = read_source(&file)?;
            let identity = fs::canonicalize(&file).unwrap_or(file);
            let source = *known.entry(identity).or_insert_with(|| {
                recipe.sources.push(text);
                recipe.sources.len() - 1
            });
            recipe.imports.push(Import { importer: importer.into(), path: path.into(), source });
            Ok(recipe.sources[source].clone())
        })?;
        Ok((recipe, result))
    }

    /// Checks the program again, without reading any file.
    pub fn check(&self, ranks: usize) -> Result<Ir, Failure> {
        self.check_with(ranks, &mut |importer, path| {
            let import = self.imports.iter().find(|i| i.importer == importer && i.path == path);
            let source = import.and_then(|import| self.sources.get(import.source));
            source.cloned().ok_or_else(|| format!("the built plan does not hold `{path}`"))
        })
    }

    fn check_with(
        &self,
        ranks: usize,
        load: &mut dyn FnMut(&str, &str) -> Result<Source, String>,
    ) -> Result<Ir, Failure> {
        let main = self.sources.first().cloned();
        let main = main.ok_or_else(|| Diagnostic::error("the built plan holds no source"))?;
        let request = Request {
            main,
            defines: self.defines.clone(),
            exports: self.exports.clone(),
            is_hosted: self.is_hosted,
            ranks,
        };
        Pipeline::default().check(&request, load).map_err(failure)
    }
}

/// A file with its imports, unchecked; nothing for a built program.
pub fn parse_program(file: &Path) -> Result<Option<Parsed>, Failure> {
    if Built::is_at(file) {
        return Ok(None);
    }
    let main = read_source(file).map_err(Diagnostic::error)?;
    Ok(Some(Recipe::of(main).parse()?.1))
}

fn failure(Rejection { sources, diagnostic, bad_define }: Rejection) -> Failure {
    Failure { sources, diagnostic, wrong_usage: bad_define }
}

/// Where an import lies, if it is there at all. Reading a pipe or a terminal could wait for ever.
pub fn imported_file(importer: &str, path: &str) -> Result<PathBuf, String> {
    let file = Path::new(importer).parent().unwrap_or(Path::new("")).join(path);
    if file.metadata().is_ok_and(|found| !found.is_file()) {
        return Err(format!("`{}` is not a regular file", file.display()));
    }
    Ok(file)
}

pub fn read_source(file: &Path) -> Result<Source, String> {
    let name = file.display().to_string();
    // What is named by mistake may be a field's data of any size.
    let mut bytes = Vec::new();
    fs::File::open(file)
        .and_then(|file| file.take(MAX_SOURCE_BYTES as u64 + 1).read_to_end(&mut bytes))
        .map_err(|error| format!("cannot read `{name}`: {error}"))?;
    if bytes.len() > MAX_SOURCE_BYTES {
        let limit = MAX_SOURCE_BYTES >> 20;
        return Err(format!(
            "`{name}` is larger than {limit} MiB, the limit for a program: keep large tables in a .npy file, and `load` them"
        ));
    }
    let text = String::from_utf8(bytes).map_err(|error| {
        let lines =
            error.as_bytes()[..error.utf8_error().valid_up_to()].split(|&byte| byte == b'\n');
        format!("line {} of `{name}` is not UTF-8 text: save the file as UTF-8", lines.count())
    })?;
    Ok(Source { name, text })
}
