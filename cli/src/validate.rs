//! `--validate`: repeats a run in the reference interpreter and compares what both end with.
//!
//! Invariant: all ranks reach the same verdict.

use itertools::Itertools;
use serde::{Deserialize, Serialize};
use stencilc_compiler::Pipeline;
use stencilc_compiler::analysis::precision::rounded_to;
use stencilc_compiler::interpret::Interpreter;
use stencilc_compiler::ir::Ir;
use stencilc_plan::{
    BufferId, CellBox, Diagnostic, Field, FieldId, Machine, Program, Ranks, Result, Scalar,
    SourceSpan, Type,
};
use stencilc_runtime::execute::{self, Record, execute};

/// For values that have passed through a type, the coarsest first.
const TOLERANCES: [(Type, f64); 3] = [(Type::BF16, 5e-2), (Type::F16, 1e-2), (Type::F32, 1e-4)];
const DIFFERENCES_SHOWN: usize = 10;

/// How far a real may be from the interpreter's. A NaN equals any NaN.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Tolerance {
    /// The same bits, which only `--strict-fp` promises.
    Exact,
    /// A fraction of the largest value of the field or buffer; `None` chooses it by the precision.
    Relative(Option<f64>),
}

/// Collective. `actual` has just run the program, and left `record`.
pub fn validate(
    ir: &Ir,
    actual: &mut dyn Machine,
    ranks: &dyn Ranks,
    record: &Record,
    tolerance: Tolerance,
) -> Result<()> {
    let differentiated = Pipeline::default().differentiate(ir.clone())?;
    let (program, mut expected) =
        (&differentiated.program, Interpreter::new(&differentiated, ranks)?);
    expected.gradient_memory = actual.shelves()?.clear();
    let options = execute::Options {
        output: &mut std::io::sink(),
        resume: None,
        strict_fp: tolerance == Tolerance::Exact,
        replay: Some(record),
        record: false,
    };
    execute(program, &mut expected, ranks, options).map_err(|mut failure| {
        failure
            .message
            .insert_str(0, "the reference interpreter stopped where the device went on: ");
        failure
    })?;
    compare(ir, [&mut expected, actual], ranks, tolerance)
}

/// Collective. Compares every field, manual ghost cells included, and every buffer.
fn compare(
    ir: &Ir,
    mut machines: [&mut dyn Machine; 2],
    ranks: &dyn Ranks,
    tolerance: Tolerance,
) -> Result<()> {
    let (program, rounded) = (&ir.program, TOLERANCES.map(|(ty, _)| rounded_to(ir, ty)));
    let coarsest = |field: usize| {
        TOLERANCES.iter().zip(&rounded).find(|it| it.1[field]).map_or(Type::F64, |it| it.0.0)
    };
    let mut comparison = Comparison { ranks, tolerance, found: Differences::default() };
    for (index, field) in program.fields.iter().enumerate().filter(|it| !it.1.is_temporary()) {
        let cells = cells_held(program, field, ranks.rank());
        let count = cells.cells() as usize * field.component_count();
        let read = |machine: &mut dyn Machine, dense: &mut [u8]| {
            machine.read_field(FieldId(index), &cells, dense)
        };
        let name = |element| cell_name(program, field, &cells, element);
        comparison.add(
            &mut machines,
            (field.element, count, coarsest(index)),
            read,
            name,
            Some(field.span),
        )?;
    }
    for (index, buffer) in program.buffers.iter().enumerate().filter(|(_, b)| !b.name.is_empty()) {
        let read = |machine: &mut dyn Machine, dense: &mut [u8]| {
            machine.read_buffer(BufferId(index), 0, dense)
        };
        let name = |element| {
            format!("{}[{}]", buffer.name, unflatten(element, &buffer.shape).iter().join(", "))
        };
        comparison.add(
            &mut machines,
            (buffer.element, buffer.element_count(), buffer.element),
            read,
            name,
            None,
        )?;
    }
    comparison.verdict()
}

struct Comparison<'a> {
    ranks: &'a dyn Ranks,
    tolerance: Tolerance,
    found: Differences,
}

#[derive(Default, Serialize, Deserialize)]
struct Differences {
    count: u64,
    /// Descriptions of the first few, each with the declaration of its field.
    first: Vec<(String, Option<SourceSpan>)>,
}

impl Comparison<'_> {
    fn add(
        &mut self,
        machines: &mut [&mut dyn Machine; 2],
        (ty, count, coarsest): (Type, usize, Type),
        read: impl Fn(&mut dyn Machine, &mut [u8]) -> Result<()>,
        name: impl Fn(usize) -> String,
        span: Option<SourceSpan>,
    ) -> Result<()> {
        let mut dense = [(); 2].map(|()| vec![0; count * ty.bytes()]);
        for (machine, dense) in machines.iter_mut().zip(&mut dense) {
            read(*machine, dense)?;
        }
        let [expected, actual] = [0, 1].map(|side| {
            dense[side].chunks_exact(ty.bytes()).map(move |bytes| Scalar::read(ty, bytes))
        });
        let allowed = self.allowed_error(ty, coarsest, expected.clone())?;
        for (element, (expected, actual)) in expected.zip(actual).enumerate() {
            let (a, b) = (expected.as_f64(), actual.as_f64());
            let close = allowed.is_some_and(|allowed| (a - b).abs() <= allowed);
            if expected == actual || (a.is_nan() && b.is_nan()) || close {
                continue;
            }
            self.found.count += 1;
            if self.found.first.len() < DIFFERENCES_SHOWN {
                let (rank, name) = (self.ranks.rank(), name(element));
                let line = format!("rank {rank}: {name}: expected {expected:?}, actual {actual:?}");
                self.found.first.push((line, span));
            }
        }
        Ok(())
    }

    fn allowed_error(
        &self,
        ty: Type,
        coarsest: Type,
        values: impl Iterator<Item = Scalar>,
    ) -> Result<Option<f64>> {
        let fraction = match self.tolerance {
            Tolerance::Relative(fraction) if ty.is_real() => fraction
                .unwrap_or(TOLERANCES.iter().find(|it| it.0 == coarsest).map_or(1e-10, |it| it.1)),
            _ => return Ok(None),
        };
        let sizes = values.map(|value| value.as_f64().abs()).filter(|size| size.is_finite());
        let largest = self.ranks.all_gather(&sizes.fold(0.0, f64::max).to_le_bytes())?;
        let largest = largest.iter().map(|bytes| Scalar::read(Type::F64, bytes).as_f64());
        Ok(Some(fraction * largest.fold(0.0, f64::max)))
    }

    fn verdict(self) -> Result<()> {
        let bug = |error| Diagnostic::bug("validation", error);
        let mut all = Differences::default();
        for bytes in self.ranks.all_gather(&serde_json::to_vec(&self.found).map_err(bug)?)? {
            let theirs: Differences = serde_json::from_slice(&bytes).map_err(bug)?;
            all.count += theirs.count;
            all.first.extend(theirs.first);
        }
        let Some(&(_, span)) = all.first.first() else { return Ok(()) };
        let lines = all.first.iter().take(DIFFERENCES_SHOWN).map(|(line, _)| line).join("\n");
        let what = if all.count == 1 { "value differs" } else { "values differ" };
        let mut failure = Diagnostic::error(format!(
            "validation failed: {} {what} from the reference interpreter's\n{lines}",
            all.count
        ));
        failure.labels.extend(span.map(|span| (span, String::new())));
        Err(failure.help(match self.tolerance {
            Tolerance::Exact => "the fault is in stencilc or the device; please report it",
            Tolerance::Relative(_) => {
                "the program may amplify rounding; `--strict-fp` takes that out of the comparison"
            }
        }))
    }
}

/// A rank's block of a field, with the ghost cells if they are manual.
fn cells_held(program: &Program, field: &Field, rank: usize) -> CellBox {
    let mut cells = field.space.block(&program.grids, rank);
    for axis in field.space.axes() {
        cells.lo[axis] -= field.manual_halo.unwrap_or(0);
        cells.hi[axis] += field.manual_halo.unwrap_or(0);
    }
    cells
}

/// Such as `f[3, x = 1, y = 0]`.
fn cell_name(program: &Program, field: &Field, cells: &CellBox, element: usize) -> String {
    let components = field.component_count();
    let shape = field.space.axes().map(|axis| cells.extent(axis) as usize).collect_vec();
    let grid = &program.grids[field.space.grid.0];
    let coordinates = (field.space.axes().zip(unflatten(element / components, &shape)))
        .map(|(axis, at)| format!("{} = {}", grid.axes[axis].name, cells.lo[axis] + at as i64));
    let component = field.components.map(|_| (element % components).to_string());
    format!("{}[{}]", field.name, component.into_iter().chain(coordinates).join(", "))
}

fn unflatten(mut index: usize, shape: &[usize]) -> Vec<usize> {
    let mut point = vec![0; shape.len()];
    for (at, extent) in point.iter_mut().zip(shape).rev() {
        *at = index % extent;
        index /= extent;
    }
    point
}
