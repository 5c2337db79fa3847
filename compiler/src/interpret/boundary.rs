//! Reads a cell of a field, applying the boundary rules on the spot.
//!
//! `numpy.pad` pads the first axis first, so a read undoes the padding from the last axis back.

use stencilc_plan::{
    Binary, CellCheck, Fault, FieldId, MOST_MIRRORS, Point, Result, Rule, Scalar, SourceSpan,
};

use super::Interpreter;
use super::evaluate::{Formula, bug};

/// What a read needs beside its cell.
#[derive(Clone, Copy)]
pub struct Reader<'a> {
    pub slots: &'a [Scalar],
    /// Of its place, unless it is a mere shift.
    pub span: Option<SourceSpan>,
}

impl Interpreter<'_> {
    /// `cell` is 0 on the axes that the field lacks.
    pub(super) fn read_cell(
        &self,
        id: FieldId,
        component: usize,
        cell: &Point,
        reader: Reader,
    ) -> Result<Scalar> {
        let patch = &self.fields[id.0];
        if patch.holds(cell) {
            return Ok(patch.get(cell, component));
        }
        let field = self.field(id);
        if field.manual_halo.is_some() {
            return Err(bug(format!("`{}` is read beyond its halo", field.name)));
        }
        let axes = &self.ir.program.grids[field.space.grid.0].axes;
        let (mut cell, mut doubled_walls, mut constant) = (*cell, Vec::new(), None);
        for axis in field.space.axes().filter(|&axis| axes[axis].periodic) {
            cell[axis] = cell[axis].rem_euclid(axes[axis].extent);
        }
        for axis in field.space.axes().rev() {
            let (extent, place, mut mirrors) = (axes[axis].extent, cell[axis], 0);
            let fail = |fault| match reader.span {
                Some(span) => CellCheck { span, fault }.failure(&self.ir.program, place),
                None => bug(format!("`{}` is shifted to where it has no rule", field.name)),
            };
            while !(0..extent).contains(&cell[axis]) {
                let side = usize::from(cell[axis] >= 0);
                let rule = field.rules(component)[axis][side]
                    .ok_or_else(|| fail(Fault::Read(id, axis as u8)))?;
                mirrors += 1;
                if mirrors > MOST_MIRRORS && reader.span.is_some() {
                    return Err(fail(Fault::Mirrors(id, axis as u8)));
                }
                if rule.has_value() && constant.is_none() {
                    let expression = self.ir.boundaries[id.0][axis][side][component];
                    let reader = Reader { span: Some(field.span), ..reader };
                    let value = Formula::new(self.ir, field.space, &[expression], reader)
                        .at(self, &[cell])?[0];
                    if rule == Rule::Constant {
                        constant = Some(value)
                    } else {
                        doubled_walls.push(value)
                    }
                }
                cell[axis] = source(rule, cell[axis], extent);
            }
        }
        let innermost = constant.unwrap_or_else(|| patch.get(&cell, component));
        Ok(doubled_walls.iter().rfold(innermost, |value, &wall| Binary::Sub.apply(wall, value)))
    }
}

/// The coordinate that a rule takes an outside one from. It may lie beyond the other side.
fn source(rule: Rule, outside: i64, extent: i64) -> i64 {
    let (edge, outward) = if outside < 0 { (0, -1) } else { (extent - 1, 1) };
    match rule {
        Rule::Symmetric | Rule::Antisymmetric => (2 * edge + outward).saturating_sub(outside),
        Rule::Reflect | Rule::Antireflect if extent > 1 => (2 * edge).saturating_sub(outside),
        Rule::Reflect | Rule::Antireflect | Rule::Edge | Rule::Constant => edge,
    }
}
