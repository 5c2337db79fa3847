//! Boundary rules: which one holds on each side of a field, and the values that it gives.

use stencilc_grammar::syntax::{BoundaryRule, Expr, FieldClause, Side};
use stencilc_plan::{Binary, Diagnostic, Field, FieldId, Result, Rule};

use super::Translator;
use crate::frontend::At;
use crate::frontend::algebra::Context;
use crate::frontend::evaluate::Scoped;
use crate::frontend::symbols::one_of;
use crate::frontend::terms::{Flags, Kind, Op, Stage, Value};
use crate::ir::NodeId;

const RULES: [(&str, Rule); 5] = [
    ("constant", Rule::Constant),
    ("edge", Rule::Edge),
    ("symmetric", Rule::Symmetric),
    ("reflect", Rule::Reflect),
    ("antisymmetric", Rule::Antisymmetric),
];

/// A rule, and the axis and side that it is for, if it says.
type Placed<'a> = (Option<usize>, Option<Side>, Rule, &'a BoundaryRule);

impl<'a> Translator<'a> {
    pub fn check_boundary(&mut self, field: FieldId) -> Result<()> {
        let Field { span, space, .. } = self.fields[field.0];
        let axes = self.axes_of(space.grid).len();
        let mut rules = vec![[None; 2]; axes];
        let mut values = vec![[Vec::new(), Vec::new()]; axes];
        self.in_frame(span.file, [], |this| {
            let placed = this.placed_rules(field)?;
            let open: Vec<_> =
                space.axes().filter(|&axis| !this.is_periodic(space.grid, axis)).collect();
            for axis in open {
                for (index, side) in [Side::Low, Side::High].into_iter().enumerate() {
                    let fitting = placed.iter().filter(|rule| {
                        rule.0.is_none_or(|it| it == axis) && rule.1.is_none_or(|it| it == side)
                    });
                    let Some(&(.., rule, syntax)) =
                        fitting.max_by_key(|it| (it.0.is_some(), it.1.is_some()))
                    else {
                        continue;
                    };
                    rules[axis][index] = Some(rule);
                    if let Some(argument) = &syntax.argument {
                        let wall = (rule == Rule::Antisymmetric).then_some((axis, side));
                        values[axis][index] =
                            this.algebra.about(this.locate(argument.span), || {
                                this.rule_values(field, argument, wall)
                            })?;
                    }
                }
            }
            // A rule that no side takes still has to make sense.
            placed.iter().filter_map(|rule| rule.3.argument.as_ref()).try_for_each(|it| {
                let value = this.eval(it)?;
                this.refuse_in_rule(value).at(this.locate(it.span))
            })
        })?;
        self.fields[field.0].boundary = rules;
        self.ir.boundaries.push(values);
        Ok(())
    }

    fn placed_rules(&self, field: FieldId) -> Result<Vec<Placed<'a>>> {
        let (entry, mut placed) = (&self.fields[field.0], Vec::<Placed<'a>>::new());
        let grid = entry.space.grid;
        let written =
            self.field_symbols[field.0].0.clauses.iter().flat_map(|clause| match &clause.kind {
                FieldClause::Boundary(rules) => &rules[..],
                _ => &[],
            });
        for syntax in written {
            let refuse =
                |message: String, help: &str| Err(self.error(syntax.span, message).help(help));
            let word = &syntax.rule.text;
            if word == "periodic" {
                let help = "say it on the grid, as in `grid g [x: n] periodic(x)`";
                return refuse("`periodic` is no boundary rule".into(), help);
            }
            let rule = one_of("boundary rule", word, &RULES).at(self.locate(syntax.rule.span))?;
            let axis = self.positions(grid, &syntax.axis)?.pop();
            let axis_name = syntax.axis.as_ref().map_or("", |name| &name.text);
            match (matches!(rule, Rule::Constant | Rule::Antisymmetric), &syntax.argument) {
                (true, None) => {
                    return refuse(
                        format!("`{word}` needs a value"),
                        &format!("write `{word}(0)`"),
                    );
                }
                (false, Some(_)) => {
                    return refuse(format!("`{word}` takes no value"), "leave out the parentheses");
                }
                _ => {}
            }
            if entry.manual_halo.is_some() {
                let help =
                    "write its ghost cells with a stencil `with ghosts`, or drop `manual_halo`";
                return refuse("a field with a manual halo takes no boundary rule".into(), help);
            }
            if axis.is_some_and(|axis| !entry.space.has(axis)) {
                return refuse(
                    format!("`{}` lacks the axis `{axis_name}`", entry.name),
                    "leave out this rule",
                );
            }
            if axis.is_some_and(|axis| self.is_periodic(grid, axis)) {
                let help = "leave out this rule, or take the axis out of `periodic`";
                return refuse(format!("`{axis_name}` is periodic, so it has no boundary"), help);
            }
            if placed.iter().any(|earlier| (earlier.0, earlier.1) == (axis, syntax.side)) {
                let help = "say which side each is for, as in `x.lo: edge, x.hi: constant(0)`";
                return refuse("two boundary rules are for the same sides".into(), help);
            }
            placed.push((axis, syntax.side, rule, syntax));
        }
        Ok(placed)
    }

    /// For each component, `e` of `constant(e)`, or `2e` on the wall of an `antisymmetric(e)`.
    fn rule_values(
        &mut self,
        field: FieldId,
        argument: &'a Expr,
        wall: Option<(usize, Side)>,
    ) -> Result<Vec<NodeId>> {
        let Field { space, element, components, .. } = self.fields[field.0];
        let mut context = Context::default();
        if let Some((axis, side)) = wall {
            let cell = if side == Side::Low { 0 } else { self.extent(space.grid, axis)? };
            context.wall = Some((self.axes_of(space.grid)[axis], (cell as f64 - 0.5).into()));
        }
        let value = self.algebra.in_context(context, || self.eval(argument))?;
        self.refuse_in_rule(value)?;
        let value = self.bind(value, space.grid)?;
        let mut nodes = Vec::new();
        for mut value in self.spread(value, components, field)? {
            value = self.convert(
                value,
                Kind::Typed(element),
                &format!("`{}`", self.field_name(field)),
            )?;
            if wall.is_some() {
                let twice = self.binary(Binary::Add, value, value)?;
                value = self.cast(twice, Kind::Typed(element))?;
            }
            let survey = self.survey(&[value], space.grid)?;
            self.refuse_other_axes(field, value, &survey)?;
            self.refuse_scalars(value)?;
            nodes.push(self.lower(value, space.grid)?);
        }
        Ok(nodes)
    }

    fn refuse_in_rule(&self, value: Value) -> Result<()> {
        let parts = self.parts(value, |_| true)?;
        let is_foreign = |&part: &Value| {
            matches!(self[part].op, Op::Local(_) | Op::Random | Op::Clock(_) | Op::Cells(_))
        };
        if self.has(value, Flags::READS | Flags::PER_RANK | Flags::COLLECTIVE)
            || parts.iter().any(is_foreign)
        {
            return Err(Diagnostic::error("a boundary rule's value may use only constants and coordinates")
                .help("for values that come from fields or change in time, assign the outermost cells in a stencil"));
        }
        Ok(())
    }

    /// Once the grid is known, a scalar is left over only where a constant failed its check.
    fn refuse_scalars(&mut self, value: Value) -> Result<()> {
        let parts = self.parts(value, |_| true)?;
        match parts.into_iter().find(|&part| self.stage(part) == Stage::Scalar) {
            Some(scalar) => Err(self.not_constant("a boundary rule's value", scalar)),
            None => Ok(()),
        }
    }
}
