//! Writes the ranks' timelines in the Trace Event Format, which Perfetto opens.

use std::io::{self, BufWriter};
use std::path::Path;

use serde::{Serialize, Serializer};
use serde_json::json;
use stencilc_plan::{Diagnostic, Result};
use stencilc_runtime::execute::{OwnDraft, user_path};

use super::Sheet;

/// So that a long run is not lost to a wrong path. An earlier trace stays until the new one is due.
pub fn ensure_writable(path: &Path) -> Result<()> {
    let path = &user_path(path)?;
    if path.exists() && path.extension().is_some_and(|extension| extension == "stn") {
        let refusal = format!("the trace would overwrite the program `{}`", path.display());
        return Err(Diagnostic::error(refusal).help("name a file such as `trace.json`"));
    }
    OwnDraft::begin(path).map(drop).map_err(|error| unwritable(path, &error))
}

pub fn write(path: &Path, sheets: &[Sheet]) -> Result<()> {
    let path = &user_path(path)?;
    let write = || {
        let draft = OwnDraft::begin(path)?;
        let mut text = BufWriter::new(draft.file());
        serde_json::to_writer(&mut text, &Trace { trace_events: Events(sheets) })?;
        text.into_inner()?;
        draft.publish()
    };
    write().map_err(|error| unwritable(path, &error))
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Trace<'a> {
    trace_events: Events<'a>,
}

struct Events<'a>(&'a [Sheet]);

impl Serialize for Events<'_> {
    fn serialize<S: Serializer>(&self, serializer: S) -> Result<S::Ok, S::Error> {
        // Viewers count whole nanoseconds, and drop a slice that overlaps the one before.
        let nanoseconds = |seconds: f64| (seconds * 1e9).round();
        serializer.collect_seq(self.0.iter().enumerate().flat_map(|(rank, sheet)| {
            // Viewers take process 0 for the system's.
            let (process, name) = (rank + 1, format!("rank {rank}"));
            let title =
                json!({ "ph": "M", "name": "process_name", "pid": process, "args": { "name": name } });
            let slices = sheet.slices.iter().map(move |&(row, start, end)| {
                let (row, start, end) = (&sheet.rows[row], nanoseconds(start), nanoseconds(end));
                json!({
                    "ph": "X", "name": row.name, "cat": row.category, "pid": process, "tid": process,
                    "ts": start / 1e3, "dur": (end - start) / 1e3,
                })
            });
            [title].into_iter().chain(slices)
        }))
    }
}

fn unwritable(path: &Path, error: &io::Error) -> Box<Diagnostic> {
    Diagnostic::error(format!("cannot write the trace to `{}`: {error}", path.display()))
}
