//! Reads a cell of a field, applying the boundary rules on the spot.
//!
//! `numpy.pad` pads the first axis first, so a read undoes the padding from the last axis back.

use stencilc_plan::{Binary, CellBox, FieldId, Point, Result, Rule, Scalar};

use super::Interpreter;
use super::evaluate::{Formula, bug};

impl Interpreter<'_> {
    /// `cell` is 0 on the axes that the field lacks.
    pub(super) fn read_cell(&self, id: FieldId, component: usize, cell: &Point) -> Result<Scalar> {
        let patch = &self.fields[id.0];
        if patch.holds(cell) {
            return Ok(patch.get(cell, component));
        }
        let field = self.field(id);
        if field.manual_halo.is_some() {
            return Err(bug(format!("`{}` is read beyond its halo", field.name)));
        }
        let grid = &self.ir.program.grids[field.space.grid.0];
        let (mut cell, mut doubled_walls, mut constant) = (*cell, Vec::new(), None);
        for axis in field.space.axes().rev() {
            let extent = grid.axes[axis].extent;
            if grid.axes[axis].periodic {
                cell[axis] = cell[axis].rem_euclid(extent);
            }
            while constant.is_none() && !(0..extent).contains(&cell[axis]) {
                let side = usize::from(cell[axis] >= 0);
                let rule = field.boundary[axis][side]
                    .ok_or_else(|| bug(format!("`{}` is read where it has no rule", field.name)))?;
                match rule {
                    Rule::Constant => {
                        constant = Some(self.rule_value(id, component, (axis, side), &cell)?);
                    }
                    Rule::Antisymmetric => {
                        doubled_walls.push(self.rule_value(id, component, (axis, side), &cell)?);
                    }
                    Rule::Edge | Rule::Symmetric | Rule::Reflect => {}
                }
                cell[axis] = source(rule, cell[axis], extent);
            }
        }
        let innermost = constant.unwrap_or_else(|| patch.get(&cell, component));
        Ok(doubled_walls.iter().rfold(innermost, |value, &wall| Binary::Sub.apply(wall, value)))
    }

    fn rule_value(
        &self,
        field: FieldId,
        component: usize,
        (axis, side): (usize, usize),
        cell: &Point,
    ) -> Result<Scalar> {
        let expression = self.ir.boundaries[field.0][axis][side][component];
        let mut result = Scalar::zero(self.field(field).element);
        let formula = Formula::new(self.ir, self.field(field).space, &[expression], &[]);
        formula.evaluate(self, &CellBox::UNIT.shifted(cell), None, |_, _, value| result = value)?;
        Ok(result)
    }
}

/// The coordinate that a rule takes an outside one from. It may lie beyond the other side.
fn source(rule: Rule, outside: i64, extent: i64) -> i64 {
    let (edge, outward) = if outside < 0 { (0, -1) } else { (extent - 1, 1) };
    match rule {
        Rule::Symmetric | Rule::Antisymmetric => 2 * edge + outward - outside,
        Rule::Reflect if extent > 1 => 2 * edge - outside,
        Rule::Reflect | Rule::Edge | Rule::Constant => edge,
    }
}
