//! Lines of a .csv file: a column for each number, and texts that stay texts in a spreadsheet.

use itertools::Itertools;
use stencilc_plan::format::Spec;
use stencilc_plan::{Diagnostic, Result, Scalar};

use super::{Context, Output, Value};

pub struct Line<'a> {
    outputs: &'a [Output],
    pub columns: usize,
    /// Rank 0's.
    pub bytes: Vec<u8>,
}

impl<'a> Line<'a> {
    /// Collective.
    pub fn new(context: &mut Context, outputs: &'a [Output]) -> Result<Self> {
        let mut cells = Vec::new();
        for output in outputs {
            match &output.value {
                Value::Text(text) => cells.push(inert(text)),
                Value::Data(data) => {
                    let dense = data.collect(context)?;
                    let values = dense.chunks(data.element.bytes());
                    let shown = |bytes| Spec::default().scalar(Scalar::read(data.element, bytes));
                    cells.extend(values.map(shown));
                }
            }
        }
        Ok(Self { outputs, columns: cells.len(), bytes: record(&cells)? })
    }

    pub fn heading(&self) -> Result<Vec<u8>> {
        let mut names = Vec::new();
        for output in self.outputs {
            let label = inert(&output.label);
            match &output.value {
                Value::Data(data) if !data.shape().is_empty() => {
                    let indices = data.shape().into_iter().map(|extent| 0..extent);
                    let name = |index: Vec<usize>| format!("{label}[{}]", index.iter().join("]["));
                    names.extend(indices.multi_cartesian_product().map(name));
                }
                _ => names.push(label),
            }
        }
        record(&names)
    }
}

/// Spreadsheets take a cell that starts with one of these signs for a formula, quoted or not.
fn inert(text: &str) -> String {
    let is_formula =
        text.starts_with(['=', '+', '-', '@', '\t', '\r']) && text.parse::<f64>().is_err();
    if is_formula { format!("'{text}") } else { text.to_owned() }
}

fn record(cells: &[String]) -> Result<Vec<u8>> {
    let mut writer = csv::Writer::from_writer(Vec::new());
    writer.write_record(cells).map_err(|cause| Diagnostic::bug("writing CSV", cause))?;
    writer.into_inner().map_err(|cause| Diagnostic::bug("writing CSV", cause))
}
