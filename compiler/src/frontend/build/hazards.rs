//! Refuses a stencil's line that may read a cell which an earlier line assigns: it would get the
//! old value, and look as if it got the new.

use std::ops::Range;

use stencilc_plan::{Diagnostic, Field, FieldId, Result, Rule, SourceSpan};

use super::Builder;
use super::readings::Reader;
use crate::frontend::evaluate::Bounds;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::{Flags, Survey, Value};

/// One component that a line assigns.
#[derive(Clone)]
pub struct Written {
    pub field: FieldId,
    pub component: usize,
    pub bounds: Bounds,
    pub value: Value,
    pub span: SourceSpan,
}

/// How reads along one axis of a field find their cells.
struct Line {
    extent: i64,
    periodic: bool,
    rules: [Option<Rule>; 2],
}

/// Whether a read that wraps around, or goes through a boundary rule, counts.
#[derive(Clone, Copy, PartialEq)]
enum Path {
    Any,
    Direct,
}

impl<'a> Builder<'a> {
    /// `values` are what one line computes on `bounds`, and `survey` is theirs.
    pub fn check_hazards(
        &mut self,
        earlier: &[Written],
        (values, bounds): (&[Value], &Bounds),
        survey: &Survey,
        swept: Option<AxisName>,
    ) -> Result<()> {
        self.budget.spend(earlier.len() / 16)?;
        let is_indirect = self.reads_indirectly(values);
        let Some(first) =
            earlier.iter().position(|it| is_indirect || survey.reads.contains_key(&it.field))
        else {
            return Ok(());
        };
        for reading in self.readings(values, bounds, first + 1..earlier.len())?.cells {
            self.budget.spend(reading.visible / 16)?;
            let is_read =
                |it: &&Written| (it.field, it.component) == (reading.field, reading.component);
            for written in earlier[..reading.visible].iter().filter(is_read) {
                if self.may_meet(&reading.reader, written, swept, Path::Any)? {
                    let is_direct = self.may_meet(&reading.reader, written, swept, Path::Direct)?;
                    return Err(self.hazard(written, is_direct));
                }
            }
        }
        Ok(())
    }

    /// Whether the values may read cells that their survey does not show.
    pub fn reads_indirectly(&self, values: &[Value]) -> bool {
        !self.live_rules.is_empty()
            || values.iter().any(|&it| self.has(it, Flags::PLACED | Flags::COLLECTIVE))
    }

    /// Like a hazard, but programs that do this are allowed.
    pub fn warn_of_stale_storage(&mut self, earlier: &[Written], line: Value) -> Result<()> {
        for field in self.storages_in(line)? {
            self.budget.spend((earlier.len() + self.storage_as_of.borrow().len()) / 16)?;
            let Some(first) = earlier.iter().position(|it| it.field == field) else { continue };
            let is_meant = |&(other, as_of): &(FieldId, usize)| other == field && as_of <= first;
            if self.storage_as_of.borrow().iter().any(is_meant) {
                continue;
            }
            let name = self.field_name(field);
            let warning = Diagnostic::error(format!(
                "`storage({name})` is read after an earlier line of the stencil assigns `{name}`"
            ))
            .label(self.statement, "this sees the values from before the stencil")
            .label(earlier[first].span, "it is assigned here")
            .help(format!(
                "write `old(storage({name}))` for those; for the new ones, use a second stencil"
            ));
            self.warn(*warning);
        }
        Ok(())
    }

    fn hazard(&self, written: &Written, is_direct: bool) -> Box<Diagnostic> {
        let field = &self.fields[written.field.0];
        let name = match field.components {
            Some(_) => format!("{}[{}]", field.name, written.component),
            None => field.name.clone(),
        };
        let remark = if written.span == self.statement {
            "in an earlier iteration of the loop"
        } else {
            "here"
        };
        let how = if is_direct { "" } else { ", by a shift that the grid's side leads back" };
        Diagnostic::error(format!("`{name}` is read after an earlier line of the stencil assigns it{how}"))
            .label(self.statement, "this would see the value from before the stencil")
            .label(written.span, format!("it is assigned {remark}"))
            .help(format!("write `old({name})` for that value; for the new one, name it with `let` or use a second stencil"))
    }

    fn may_meet(
        &mut self,
        reader: &Reader,
        written: &Written,
        swept: Option<AxisName>,
        path: Path,
    ) -> Result<bool> {
        let Field { space, manual_halo, .. } = self.fields[written.field.0];
        for axis in space.axes() {
            let (read, to) =
                (reader.ranges[axis].clone(), self.possible_span(&written.bounds, axis)?);
            let mut line = Line {
                extent: self.extent(space.grid, axis)?,
                // Ghost cells of a manual halo are not their owners.
                periodic: self.is_periodic(space.grid, axis) && manual_halo.is_none(),
                rules: self.fields[written.field.0].rules(written.component)[axis],
            };
            if path == Path::Direct {
                (line.periodic, line.rules) = (false, [None; 2]);
            }
            self.budget.spend(1 + (read.start.abs().max(read.end) / line.extent) as usize)?;
            let is_swept = swept == Some(self.axes_of(space.grid)[axis]);
            let meets = if let Some(offset) = reader.offset.filter(|_| is_swept) {
                let by = i64::from(offset[axis]);
                // One step has one coordinate, and only near a side does a shift lead back to it.
                let both = (read.start - by).max(to.start)..(read.end - by).min(to.end);
                let near = by.abs().max(1).min(line.extent);
                self.budget.spend((near * (1 + by.abs() / line.extent)) as usize)?;
                let mut cells =
                    (0..near).chain(line.extent - near..line.extent).chain([both.start]);
                cells.any(|cell| {
                    both.contains(&cell) && line.meets(cell + by..cell + by + 1, &(cell..cell + 1))
                })
            } else {
                line.meets(read, &to)
            };
            if !meets {
                return Ok(false);
            }
        }
        Ok(true)
    }
}

impl Line {
    /// Whether reading at some coordinates, which may be outside the grid, touches any of `cells`.
    fn meets(&self, reads: Range<i64>, cells: &Range<i64>) -> bool {
        let (n, mut pending) = (self.extent, vec![reads]);
        while let Some(Range { start, end }) = pending.pop() {
            if start.max(cells.start) < end.min(cells.end) {
                return true;
            }
            if cells.is_empty() {
                break;
            }
            for (side, beyond) in [start..end.min(0), start.max(n)..end].into_iter().enumerate() {
                let (outermost, period) = ([0, n - 1][side], [n, -n][side]);
                pending.extend(match self.rules[side] {
                    _ if beyond.is_empty() => None,
                    _ if self.periodic => Some(beyond.start + period..beyond.end + period),
                    None | Some(Rule::Constant) => None,
                    Some(rule) => Some(match rule.mirror(side, n) {
                        Some(sum) => sum + 1 - beyond.end..sum + 1 - beyond.start,
                        None => outermost..outermost + 1,
                    }),
                });
            }
        }
        false
    }
}
