//! Boundary rules: which one holds on each side of a field, and the values that it gives.

use itertools::Itertools;
use stencilc_grammar::syntax::{BoundaryRule, Expr, FieldClause, Padding, Side};
use stencilc_plan::{Binary, Diagnostic, Field, FieldId, GridId, Result, Rule};

use super::Translator;
use crate::frontend::At;
use crate::frontend::algebra::Context;
use crate::frontend::evaluate::Scoped;
use crate::frontend::symbols::{AxisName, one_of};
use crate::frontend::terms::{Flags, Kind, Op, Place, Stage, Value};
use crate::wording::counted;

const RULES: [(&str, Rule); 6] = [
    ("constant", Rule::Constant),
    ("edge", Rule::Edge),
    ("symmetric", Rule::Symmetric),
    ("reflect", Rule::Reflect),
    ("antisymmetric", Rule::Antisymmetric),
    ("antireflect", Rule::Antireflect),
];

/// The rules in one item of `boundary(...)`, and the axis that they are for, if it says.
struct Given<'a> {
    axis: Option<usize>,
    rules: Vec<Rule>,
    syntax: &'a BoundaryRule,
}

impl<'a> Translator<'a> {
    pub fn check_boundary(&mut self, field: FieldId) -> Result<()> {
        let (space, components) = (self.field_space(field), self.fields[field.0].component_count());
        let axes = self.axes_of(space.grid).len();
        let mut rules = vec![vec![[None; 2]; axes]; components];
        let mut values = vec![[Vec::new(), Vec::new()]; axes];
        self.in_frame(self.field_symbols[field.0].site, [], |this| {
            let given = this.given_rules(field)?;
            let open = space.axes().filter(|&axis| !this.is_periodic(space.grid, axis));
            for (axis, side) in open.cartesian_product(0..2).collect_vec() {
                let fitting = given.iter().filter(|it| {
                    it.axis.is_none_or(|it| it == axis)
                        && it.syntax.side.is_none_or(|it| it == [Side::Low, Side::High][side])
                });
                let Some(chosen) =
                    fitting.max_by_key(|it| (it.axis.is_some(), it.syntax.side.is_some()))
                else {
                    continue;
                };
                for (rules, &rule) in rules.iter_mut().zip(chosen.rules.iter().cycle()) {
                    rules[axis][side] = Some(rule);
                }
                if chosen.rules.iter().any(|rule| rule.has_value()) {
                    let given = this.side_values(field, chosen, (axis, side))?;
                    values[axis][side] = this
                        .lower_rule((field, axis, side), given)
                        .at(this.locate(chosen.syntax.span))?;
                }
            }
            // A rule that no side takes still has to make sense.
            let paddings = given.iter().flat_map(|it| &it.syntax.paddings);
            paddings.filter_map(|it| it.argument.as_ref()).try_for_each(|it| {
                let value = this.eval(it)?;
                this.refuse_in_rule(value).at(this.locate(it.span))
            })
        })?;
        if rules.iter().all_equal() {
            rules.truncate(1);
        }
        self.fields[field.0].boundary = rules;
        self.ir.boundaries.push(values);
        Ok(())
    }

    fn given_rules(&self, field: FieldId) -> Result<Vec<Given<'a>>> {
        let (entry, mut given) = (&self.fields[field.0], Vec::<Given<'a>>::new());
        let grid = entry.space.grid;
        let clauses = &self.field_symbols[field.0].syntax.clauses;
        let written = clauses.iter().flat_map(|clause| match &clause.kind {
            FieldClause::Boundary(rules) => &rules[..],
            _ => &[],
        });
        for syntax in written {
            let refuse =
                |message: String, help: &str| Err(self.error(syntax.span, message).help(help));
            let rules: Vec<_> =
                syntax.paddings.iter().map(|it| self.rule_named(it)).try_collect()?;
            let axis = self.positions(grid, &syntax.axis)?.pop();
            let (name, axis_name) =
                (&entry.name, syntax.axis.as_ref().map_or("", |name| &name.text));
            if syntax.is_list && entry.components != Some(rules.len()) {
                let components = counted(entry.components.unwrap_or(0), "component", "components");
                let message = format!(
                    "`{name}` has {components}, but is given a list of {}",
                    counted(rules.len(), "rule", "rules")
                );
                return refuse(
                    message,
                    "give one rule for each component, or one for all without brackets",
                );
            }
            if entry.manual_halo.is_some() {
                let help =
                    "write its ghost cells with a stencil `with ghosts`, or drop `manual_halo`";
                return refuse("a field with a manual halo takes no boundary rule".into(), help);
            }
            if axis.is_some_and(|axis| !entry.space.has(axis)) {
                return refuse(
                    format!("`{name}` lacks the axis `{axis_name}`"),
                    "leave out this rule",
                );
            }
            if axis.is_some_and(|axis| self.is_periodic(grid, axis)) {
                let help = "leave out this rule, or take the axis out of `periodic`";
                return refuse(format!("`{axis_name}` is periodic, so it has no boundary"), help);
            }
            if given
                .iter()
                .any(|earlier| (earlier.axis, earlier.syntax.side) == (axis, syntax.side))
            {
                let help = "say which side each is for, as in `x.lo: edge, x.hi: constant(0)`";
                return refuse("two boundary rules are for the same sides".into(), help);
            }
            given.push(Given { axis, rules, syntax });
        }
        Ok(given)
    }

    fn rule_named(&self, Padding { rule: word, argument, span }: &Padding) -> Result<Rule> {
        let refuse = |message: String, help: &str| Err(self.error(*span, message).help(help));
        if word.text == "periodic" {
            let help = "say it on the grid, as in `grid g [x: n] periodic(x)`";
            return refuse("`periodic` is no boundary rule".into(), help);
        }
        let (rule, word) =
            (one_of("boundary rule", &word.text, &RULES).at(self.locate(word.span))?, &word.text);
        match (rule.has_value(), argument) {
            (true, None) => {
                refuse(format!("`{word}` needs a value"), &format!("write `{word}(0)`"))
            }
            (false, Some(_)) => {
                refuse(format!("`{word}` takes no value"), "leave out the parentheses")
            }
            _ => Ok(rule),
        }
    }

    /// For each component. A rule without a value gets 0.
    fn side_values(
        &mut self,
        field: FieldId,
        given: &Given<'a>,
        side: (usize, usize),
    ) -> Result<Vec<Value>> {
        let Field { element, components, .. } = self.fields[field.0];
        let (components, mut values) = (components.filter(|_| !given.syntax.is_list), Vec::new());
        for (padding, &rule) in given.syntax.paddings.iter().zip(&given.rules) {
            match &padding.argument {
                Some(argument) => {
                    values.extend(self.algebra.about(self.locate(argument.span), || {
                        self.rule_values((field, components), rule, argument, side)
                    })?)
                }
                None => values.push(self.cast(self.constant(0)?, Kind::Typed(element))?),
            }
        }
        Ok(values)
    }

    /// For so many components, `e` of `constant(e)`, or `2e` on the wall of an odd mirror.
    fn rule_values(
        &mut self,
        (field, components): (FieldId, Option<usize>),
        rule: Rule,
        argument: &'a Expr,
        (axis, side): (usize, usize),
    ) -> Result<Vec<Value>> {
        let Field { space, element, .. } = self.fields[field.0];
        let (name, last) =
            (self.axes_of(space.grid)[axis], [0, self.extent(space.grid, axis)? - 1][side]);
        let wall = match rule {
            Rule::Antisymmetric => Some((name, (last as f64 + [-0.5, 0.5][side]).into())),
            Rule::Antireflect => Some((name, last.into())),
            _ => None,
        };
        let context = Context { wall, ..Context::default() };
        let value =
            self.algebra.in_context(context, || self.eval_operand(argument, Place::Alone))?;
        self.refuse_in_rule(value)?;
        let (value, mut values) = (self.bind(value, space.grid)?, Vec::new());
        for mut value in self.spread(value, components, field)? {
            value = self.convert(
                value,
                Kind::Typed(element),
                &format!("`{}`", self.field_name(field)),
            )?;
            if rule.is_odd() {
                let twice = self.binary(Binary::Add, value, value)?;
                value = self.cast(twice, Kind::Typed(element))?;
            }
            self.refuse_reads_along(value, space.grid, name)?;
            self.refuse_other_axes(field, value, &self.survey(&[value], space.grid)?)?;
            values.push(value);
        }
        Ok(values)
    }

    fn refuse_in_rule(&self, value: Value) -> Result<()> {
        for part in self.parts(value, |_| true)? {
            let what = match &self[part].op {
                Op::Local(_) => "`local`",
                Op::Random => "`random`",
                Op::Clock(_) => "`clock`",
                Op::Collective(_) => "a collective",
                Op::Reduce(_) | Op::Over(..) => "a reduction",
                Op::Format(_) => "a string",
                Op::AsOf(_) => "`old`",
                Op::Shift(_) if self.has(part, Flags::READS) => "a shift of a field",
                Op::At(axes, _) if axes.iter().any(|axis| !axis.1) => {
                    "a place other than a scalar after `=`"
                }
                Op::Placed(placed) if placed.axes.iter().any(|axis| !axis.1) => {
                    "a place other than a scalar after `=`"
                }
                Op::Read(field, _) if self.fields[field.0].manual_halo.is_some() => {
                    "a field with a manual halo"
                }
                _ => continue,
            };
            return Err(unfit(what));
        }
        if self.has(value, Flags::PER_RANK) {
            Err(unfit(&self.per_rank_cause(value)))
        } else {
            Ok(())
        }
    }

    /// The value is bound to `grid`.
    fn refuse_reads_along(&self, value: Value, grid: GridId, axis: AxisName) -> Result<()> {
        let refuse = |field: &str| {
            let axis = self.axis_name(axis);
            Err(Diagnostic::error(format!(
                "the rule for a side of `{axis}` reads {field} along that axis"
            ))
            .help(format!(
                "fix the axis by a constant, as in `u[{axis} = 0]`, or use a field that lacks it"
            )))
        };
        let mut fields = self.survey(&[value], grid)?.reads.into_keys();
        if let Some(field) = fields.find(|&it| self.names_in(self.field_space(it)).contains(&axis))
        {
            return refuse(&format!("`{}`", self.field_name(field)));
        }
        let is_open =
            |part| self.stage(part) == Stage::Cell && !matches!(self[part].op, Op::Placed(_));
        for part in self.parts(value, is_open)? {
            let Op::Placed(placed) = &self[part].op else { continue };
            let mut places = placed.axes.iter().zip(&self[part].operands[1..]);
            match places.find(|(own, _)| self.axes_of(placed.space.grid)[own.0] == axis) {
                Some((_, &place)) if self.as_constant(place).is_none() => {
                    return refuse("a field at a changing place");
                }
                Some(_) => {}
                None => self.refuse_reads_along(self.operand(part, 0), placed.space.grid, axis)?,
            }
        }
        Ok(())
    }
}

fn unfit(what: &str) -> Box<Diagnostic> {
    Diagnostic::error(format!("a boundary rule's value cannot use {what}"))
        .help("it takes constants, coordinates, the program's variables and fields; compute anything else into one of those")
}
