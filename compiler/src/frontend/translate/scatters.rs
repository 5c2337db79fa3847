//! Lines whose target has a per-cell place or `~`.

use std::ops::Range;

use itertools::Itertools;
use stencilc_grammar::syntax::{BinaryOperator, Expr};
use stencilc_plan::{Action, Binary, Diagnostic, FieldId, Result, Scatter, ScatterId, Space};

use super::Translator;
use super::stencils::{Afterwards, Step};
use crate::frontend::At;
use crate::frontend::algebra::Spot;
use crate::frontend::build::Written;
use crate::frontend::evaluate::{Bounds, Target};
use crate::frontend::terms::{Kind, Op, Stage, Value};

/// The places of a target.
struct Places {
    field: FieldId,
    /// Those after `~` come in the order of the text.
    spots: Vec<Spot>,
    /// The field's other axes, and the region that selects along them.
    matched: Space,
    region: Option<Value>,
}

impl<'a> Translator<'a> {
    pub fn add_scatter(
        &mut self,
        step: &mut Step,
        (expr, target): (&'a Expr, Target),
        operator: Option<BinaryOperator>,
        value: &'a Expr,
    ) -> Result<()> {
        let (field, components, count) = self.components_of(expr, target.value)?;
        let span = self.locate(expr.span);
        let mut places = self.algebra.about(span, || {
            refuse_scatter(step, &target, operator)?;
            self.places_of(field, &target)
        })?;
        let given = self.evaluate(value, |this, value| {
            let given = this.spread(this.given_cells(value)?, count, field)?;
            given.iter().try_for_each(|&it| {
                this.stored(field, Op::Read(field, 0), operator, it).map(drop)
            })?;
            Ok(given)
        })?;
        let (bounds, given) = self.sources(&mut places, &given, value)?;
        let [cells, values] = self.corner_lists(&places, &given, operator)?;

        let both = [cells, values];
        let survey = self.survey(&both, bounds.space.grid)?;
        self.check_hazards(&step.written, (&both, &bounds), &survey, None)?;
        let [cells, values] = both.map(|it| self.cells_in(&bounds, it, span));
        let ((cells, selection), (values, _)) = (self.view(cells?)?, self.view(values?)?);
        let scatter = ScatterId(self.ir.program.scatters.len());
        let operator = operator.map(|operator| match operator {
            BinaryOperator::Add => Binary::Add,
            BinaryOperator::Subtract => Binary::Sub,
            BinaryOperator::Multiply => Binary::Mul,
            _ => Binary::Div,
        });
        self.ir.program.scatters.push(Scatter {
            field,
            components: components.clone(),
            operator,
            places: cells,
            values,
            span,
        });
        self.emit(Action::Collect { scatter, selection })?;
        step.afterwards.push(Afterwards::Scatter(scatter));
        step.scattered.push(field);
        self.note_written(step, &places, components, &given)
    }

    fn places_of(&mut self, field: FieldId, target: &Target) -> Result<Places> {
        let (space, region) = (self.field_space(field), self.region_of(target)?);
        let (fixed, region) =
            region.map_or(Ok((Vec::new(), None)), |it| self.fixed_spots(it, |_| true))?;
        let (mut spots, mut matched) = ([target.spots(), &fixed].concat(), space);
        for spot in &mut spots {
            let axis = self.position(space.grid, spot.axis)?;
            if !space.has(axis) {
                let message = format!(
                    "`{}` lacks the axis `{}`",
                    self.field_name(field),
                    self.axis_name(spot.axis)
                );
                return Err(Diagnostic::error(message).help("give places along its own axes only"));
            }
            matched.mask &= !(1 << axis);
            spot.place = self.bind_measures(spot.place, space.grid)?;
            if !spot.is_between && self.stage(spot.place) < Stage::Cell {
                spot.place = self.inside(spot.place, space.grid, axis, spot.span)?;
            }
        }
        let first =
            self.make(Op::Read(field, 0), &[], Kind::Typed(self.fields[field.0].element))?;
        self.refuse_per_rank(first, space.grid, "a scatter")?;
        if self.bounds(space, region)?.own {
            return Err(Diagnostic::error("a scatter cannot use `own`")
                .help("its cells may lie on any rank"));
        }
        Ok(Places { field, spots, matched, region })
    }

    /// The source cells. The values and the places become bound to their grid.
    fn sources(
        &mut self,
        places: &mut Places,
        given: &[Value],
        expr: &'a Expr,
    ) -> Result<(Bounds, Vec<Value>)> {
        let matched = self.names_in(places.matched).collect_vec();
        let all = self.list(
            &given.iter().copied().chain(places.spots.iter().map(|it| it.place)).collect_vec(),
        )?;
        let (variation, name) =
            (self.variation(all)?, format!("`{}`", self.field_name(places.field)));
        let grid = self.told_grid(&variation, &matched)?.unwrap_or(places.matched.grid);
        self.demand_matching(&name, places.matched, grid)?;
        let all = self.bind(all, grid)?;
        self.refuse_per_rank(all, grid, "a scatter")?;
        let (given, bound) = self.algebra[all].operands.split_at(given.len());
        places.spots.iter_mut().zip(bound).for_each(|(spot, &place)| spot.place = place);

        let unused =
            self.varying(self.list(given)?, grid)? & !self.varying(self.list(bound)?, grid)?;
        let unused = self.names_in(Space { grid, mask: unused }).collect_vec();
        if let Some(spot) = places.spots.iter().find(|spot| unused.contains(&spot.axis)) {
            let (axis, place) = (self.axis_name(spot.axis), self.text_at(spot.span));
            let warning = self.error(
                expr.span,
                format!(
                    "this varies along `{axis}`, so each of its cells is written to the one place"
                ),
            );
            let help = match place.starts_with(axis) && !place.contains('[') {
                true => {
                    format!("for its value there, read it at that place too, as in `c[{place}]`")
                }
                false => format!(
                    "for its value there, read it at that place too, as in `c[{axis} = ...]`"
                ),
            };
            self.warn(*warning.help(help));
        }
        let mask = self.varying(all, grid)? | self.mask_of(grid, &matched)?;
        Ok((self.bounds(Space { grid, mask }, places.region)?, given.to_vec()))
    }

    /// For each corner, its coordinates, and its values in the type in which they are applied.
    fn corner_lists(
        &mut self,
        places: &Places,
        given: &[Value],
        operator: Option<BinaryOperator>,
    ) -> Result<[Value; 2]> {
        let (field, mut lists) = (places.field, [Vec::new(), Vec::new()]);
        let axes = self.names_in(self.field_space(field)).collect_vec();
        let own = self.make(Op::Read(field, 0), &[], Kind::Typed(self.fields[field.0].element))?;
        let choices: Vec<_> =
            places.spots.iter().map(|spot| self.corners(spot, Some(field))).try_collect()?;
        for corner in choices.into_iter().multi_cartesian_product() {
            let coordinate = |&axis| match places.spots.iter().position(|spot| spot.axis == axis) {
                Some(at) => Ok(corner[at].0),
                None => self.coordinate(axis),
            };
            lists[0].push(self.list(&axes.iter().map(coordinate).collect::<Result<Vec<_>>>()?)?);
            let mut values = Vec::new();
            for &value in given {
                let weights = corner.iter().filter_map(|it| it.1).collect_vec();
                let value = weights
                    .into_iter()
                    .try_fold(value, |so_far, it| self.binary(Binary::Mul, so_far, it))?;
                let stored =
                    self.stored(field, Op::Read(field, 0), operator, value).at(self.statement)?;
                values.push(if operator.is_some() { value } else { stored });
            }
            if operator.is_some() {
                // Each meets the field in its own type, and all in one view in the widest of those.
                let met = values.iter().map(|&value| Ok(self.unify(&[own, value])?[1]));
                values = self.unify(&met.collect::<Result<Vec<_>>>()?)?;
            }
            lists[1].push(self.list(&values)?);
        }
        let [cells, values] = lists.map(|list| self.list(&list));
        Ok([cells?, values?])
    }

    /// An axis with a per-cell place or `~` counts as wholly selected.
    fn note_written(
        &mut self,
        step: &mut Step,
        places: &Places,
        components: Range<usize>,
        given: &[Value],
    ) -> Result<()> {
        let (field, space) = (places.field, self.field_space(places.field));
        let mut bounds = self.bounds(space, places.region)?;
        for spot in
            places.spots.iter().filter(|it| !it.is_between && self.stage(it.place) < Stage::Cell)
        {
            let axis = self.position(space.grid, spot.axis)?;
            (bounds.fixed, bounds.ranges[axis]) = (bounds.fixed | 1 << axis, [spot.place; 2]);
        }
        let written = |(component, &value)| Written {
            field,
            component,
            bounds: bounds.clone(),
            value,
            span: self.statement,
        };
        step.written.extend(components.zip(given).map(written));
        Ok(())
    }
}

fn refuse_scatter(step: &Step, target: &Target, operator: Option<BinaryOperator>) -> Result<()> {
    if step.sweep.is_some() || step.with_ghosts {
        let what = if step.with_ghosts { "a stencil `with ghosts`" } else { "a sweep" };
        return Err(Diagnostic::error(format!("{what} cannot write at a place"))
            .help("scatter in a stencil of its own"));
    }
    let adds = matches!(operator, Some(BinaryOperator::Add | BinaryOperator::Subtract));
    if target.spots().iter().any(|spot| spot.is_between) && !adds {
        return Err(Diagnostic::error("a target with `~` takes `+=` or `-=`")
            .help("it shares the value among the cells around the place; for one cell, write `=` and an integer"));
    }
    Ok(())
}
