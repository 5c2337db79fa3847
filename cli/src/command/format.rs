//! `stencilc fmt`: formats files in place, or tells which would change.
//!
//! Invariant: a file that cannot be formatted is left as it was, and does not stop the others.

use std::fs::{self, File};
use std::io::{self, Write};
use std::os::unix::fs::{MetadataExt, fchown};
use std::path::{Path, PathBuf};

use stencilc::Failure;
use stencilc_plan::{Diagnostic, Source, SourceSpan};

pub fn format(files: &[PathBuf], only_check: bool) -> Result<(), Failure> {
    let mut failures: Vec<_> =
        files.iter().filter_map(|file| format_file(file, only_check).err()).collect();
    let last = failures.pop();
    failures.iter().for_each(super::report);
    last.map_or(Ok(()), Err)
}

fn format_file(file: &Path, only_check: bool) -> Result<(), Failure> {
    let source = stencilc::read_source(file).map_err(Diagnostic::error)?;
    let Source { name, text } = &source;
    let fail = |diagnostic| Failure::within(std::slice::from_ref(&source), diagnostic);
    let formatted = stencilc_grammar::format(text).map_err(|error| {
        let span = SourceSpan { file: 0, start: error.span.start, end: error.span.end };
        fail(Box::new(Diagnostic {
            help: error.help,
            ..*Diagnostic::error(error.message).at(span)
        }))
    })?;
    if formatted == *text {
        return Ok(());
    }
    if only_check {
        let same =
            text.bytes().zip(formatted.bytes()).take_while(|(old, new)| old == new).count() as u32;
        let error = Diagnostic::error(format!("`{name}` is not formatted"))
            .label(SourceSpan { file: 0, start: same, end: same }, "the first change is here")
            .help("run `stencilc fmt` on it without `--check`");
        return Err(fail(error));
    }
    replace(file, &formatted)
        .map_err(|error| fail(Diagnostic::error(format!("cannot write `{name}`: {error}"))))
}

/// Gives a file new contents. Its owner, permissions and links stay.
fn replace(file: &Path, text: &str) -> io::Result<()> {
    let target = file.canonicalize()?;
    // Opening it refuses a read-only file, which a rename would replace.
    let mut original = File::options().write(true).open(&target)?;
    let metadata = original.metadata()?;
    if !metadata.is_file() {
        return Err(io::Error::other("it is not a regular file"));
    }
    // Root may open any file.
    if metadata.permissions().readonly() {
        return Err(io::Error::other("it is write-protected"));
    }
    let folder = target.parent().unwrap_or(&target);
    let mut draft = tempfile::Builder::new().prefix(".stencilc-").tempfile_in(folder)?;
    let keeps_owner = fchown(draft.as_file(), Some(metadata.uid()), Some(metadata.gid())).is_ok();
    fs::set_permissions(&draft, metadata.permissions())?;
    write_whole(draft.as_file_mut(), text)?;
    if keeps_owner && metadata.nlink() == 1 {
        return Ok(draft.into_temp_path().persist(&target)?);
    }
    // A rename would part the file from its owner or its other names, so the draft is only a backup.
    write_whole(&mut original, text).map_err(|error| {
        draft.disable_cleanup(true);
        io::Error::other(format!("{error}; its text is kept in `{}`", draft.path().display()))
    })
}

fn write_whole(file: &mut File, text: &str) -> io::Result<()> {
    file.write_all(text.as_bytes())?;
    file.set_len(text.len() as u64)?;
    file.sync_all()
}
