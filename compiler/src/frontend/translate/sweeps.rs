//! What a sweep may do with the fields that it assigns.

use std::collections::btree_map::Entry;

use itertools::Itertools;
use stencilc_plan::{Diagnostic, FieldId, Result, SourceSpan};

use super::Translator;
use crate::frontend::build::Written;
use crate::frontend::symbols::AxisName;
use crate::frontend::terms::Survey;

impl<'a> Translator<'a> {
    /// `surveys` tell what each line reads.
    pub fn check_sweep(
        &mut self,
        axis: AxisName,
        written: &[Written],
        surveys: &[(SourceSpan, Survey)],
        stencil: SourceSpan,
    ) -> Result<()> {
        let targets = written.iter().map(|line| line.field).unique().collect_vec();
        targets
            .iter()
            .try_for_each(|&field| self.check_swept_target(field, axis, surveys, stencil))?;
        for line in written {
            self.refuse_swept_storage(line, &targets)?;
            self.refuse_indirect_reads(line, &targets)?;
        }
        Ok(())
    }

    fn refuse_indirect_reads(&mut self, line: &Written, targets: &[FieldId]) -> Result<()> {
        if !self.reads_indirectly(&[line.value]) {
            return Ok(());
        }
        let mut readings = self.readings(&[line.value], &line.bounds, 0..1)?.cells.into_iter();
        let Some(reading) =
            readings.find(|it| it.reader.offset.is_none() && targets.contains(&it.field))
        else {
            return Ok(());
        };
        Err(Diagnostic::error(format!(
            "`{}` is assigned in a sweep, which cannot read it at a place, in a place, in a reduction or in a boundary value",
            self.field_name(reading.field)
        ))
        .at(line.span)
        .help("copy it to another field before the sweep, and read that"))
    }

    pub fn swept_axis(&self, field: FieldId, axis: AxisName) -> Result<usize> {
        let space = self.fields[field.0].space;
        self.position(space.grid, axis).ok().filter(|&at| space.has(at)).ok_or_else(|| {
            let (name, axis) = (self.field_name(field), self.axis_name(axis));
            Diagnostic::error(format!(
                "`{name}` is assigned in a sweep along `{axis}`, but lacks that axis"
            ))
            .help("give it that axis, or reduce with `sum` after the sweep")
        })
    }

    fn check_swept_target(
        &mut self,
        field: FieldId,
        axis: AxisName,
        surveys: &[(SourceSpan, Survey)],
        stencil: SourceSpan,
    ) -> Result<()> {
        let (space, swept) = (self.fields[field.0].space, self.swept_axis(field, axis)?);
        self.budget.spend(surveys.len())?;
        for (span, reach) in
            surveys.iter().filter_map(|(span, survey)| Some((span, survey.reads.get(&field)?)))
        {
            if let Some(other) =
                space.axes().find(|&other| other != swept && reach.is_shifted(other))
            {
                let (name, other, axis) =
                    (self.field_name(field), self.name_at(space.grid, other), self.axis_name(axis));
                return Err(Diagnostic::error(format!(
                    "`{name}` is assigned in a sweep along `{axis}`, so it cannot be shifted along `{other}`"
                ))
                .at(*span)
                .help("copy it to another field before the sweep, and shift that"));
            }
        }
        if let Entry::Vacant(entry) = self.swept.entry((space.grid, swept)) {
            entry.insert(stencil);
            self.is_outdated |= self.relies_on_blocks;
        }
        Ok(())
    }

    /// Such a read could reach any cell, in any order of the columns.
    fn refuse_swept_storage(&mut self, line: &Written, targets: &[FieldId]) -> Result<()> {
        for field in self.storages_in(line.value)? {
            if targets.contains(&field) {
                let name = self.field_name(field);
                return Err(Diagnostic::error(format!(
                    "`{name}` is assigned in a sweep, so the sweep cannot read its `storage`"
                ))
                .at(line.span)
                .help("shift it along the swept axis, or copy it to another field first"));
            }
        }
        Ok(())
    }
}
