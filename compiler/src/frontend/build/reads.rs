//! Makes sure that no read leaves the grid by a side without a rule, or a manual halo.

use itertools::Itertools;
use stencilc_plan::{Binary, Diagnostic, Field, FieldId, Result, Rule, SIDES};

use super::Builder;
use crate::frontend::evaluate::Bounds;
use crate::frontend::terms::{Reach, Survey};
use crate::wording::counted;

impl<'a> Builder<'a> {
    pub fn check_reads(&mut self, survey: &Survey, bounds: &Bounds) -> Result<()> {
        for (&field, reach) in &survey.reads {
            let Field { space, manual_halo, .. } = self.fields[field.0];
            for axis in space.axes().filter(|&axis| reach.is_shifted(axis)) {
                match manual_halo {
                    Some(halo) => self.check_halo(field, axis, reach, halo)?,
                    None if self.is_periodic(space.grid, axis) => {}
                    None => {
                        let all = self.fields[field.0].boundary.iter().map(|rules| rules[axis]);
                        for (rules, side) in all.unique().cartesian_product(0..2).collect_vec() {
                            self.check_side((field, rules), axis, side, reach, bounds)?;
                        }
                    }
                }
            }
        }
        Ok(())
    }

    fn check_halo(&self, field: FieldId, axis: usize, reach: &Reach, halo: i64) -> Result<()> {
        let distance = i64::from((-reach.low[axis]).max(reach.high[axis]));
        if distance <= halo {
            return Ok(());
        }
        let Field { name, span, space, .. } = &self.fields[field.0];
        let (cells, axis) =
            (counted(distance as usize, "cell", "cells"), self.name_at(space.grid, axis));
        Err(Diagnostic::error(format!("`{name}` is read beyond its halo"))
            .label(self.statement, format!("this reaches {cells} along `{axis}`"))
            .label(*span, format!("the halo is declared {halo} wide"))
            .help(format!("widen the halo to {distance}, or use a narrower stencil")))
    }

    fn check_side(
        &mut self,
        (field, rules): (FieldId, [Option<Rule>; 2]),
        axis: usize,
        side: usize,
        reach: &Reach,
        bounds: &Bounds,
    ) -> Result<()> {
        let Field { ref name, space, .. } = self.fields[field.0];
        let (name, extent) = (name.clone(), self.extent(space.grid, axis)?);
        // How far beyond this side a read may go: a mirror sends it on towards the other side.
        let (room, bare) =
            match (rules[side].map(|rule| rule.mirrored_cells(extent)), rules[1 - side]) {
                (None, _) => (0, side),
                (Some(Some(cells)), None) => (cells, 1 - side),
                _ => return Ok(()),
            };
        let offset = i64::from([reach.low, reach.high][side][axis]);
        if [-offset, offset][side] <= room {
            return Ok(());
        }
        let (edge, limit) =
            (self.span(bounds, axis)?[side], [-room - offset, extent + room - offset][side]);
        let limit = self.constant(limit)?;
        let stays = self.binary([Binary::GreaterEqual, Binary::LessEqual][side], edge, limit)?;
        let stays = self.empty_or(bounds, stays)?;
        let axis_name = self.name_at(space.grid, axis);
        let help = format!(
            "give `{name}` a rule such as `boundary(edge)` or `boundary({axis_name}.{}: constant(0))`, make `{axis_name}` periodic, or select fewer cells",
            SIDES[bare]
        );
        self.require(stays, &help, |this| {
            let cells = this.show_range(bounds, axis)?;
            let how = if bare == side { "leaves" } else { "is mirrored back, and leaves" };
            let before = format!("reading `{name}[{axis_name}{offset:+}]` for ");
            let after = format!(
                " {how} the grid by `{axis_name}.{}`, which has no boundary rule",
                SIDES[bare]
            );
            this.sentence(&before, cells, &after)
        })
    }
}
