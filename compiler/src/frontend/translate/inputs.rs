//! `load`, into fields and their selections, buffers and variables.

use stencilc_grammar::syntax::{Argument, Expr};
use stencilc_plan::{
    Action, Array, Atom, Binary, Compute, Diagnostic, FieldPart, LoadTarget, Result, Slot, Type,
};

use super::Translator;
use crate::frontend::At;
use crate::frontend::algebra::Part;
use crate::frontend::evaluate::Bounds;
use crate::frontend::terms::{Kind, Op};

impl<'a> Translator<'a> {
    pub fn check_load(
        &mut self,
        target: &'a Expr,
        path: &'a Expr,
        options: &'a [Argument],
    ) -> Result<()> {
        if let Some((variable, _)) = self.variable_named(target)?
            && let (&Op::Slot(held), Some(ty)) = (&self[variable].op, self.kind(variable).machine())
        {
            return self.load_variable(
                (held.slot, self.source_text(target.span)),
                ty,
                path,
                options,
            );
        }
        let (target, part) = self.load_target(target).at(self.locate(target.span))?;
        let own_name = match target {
            LoadTarget::Field(field) => self.field_name(field).into(),
            LoadTarget::Buffer(buffer) => self.buffers[buffer.0].name.clone(),
        };
        self.emit_load((target, own_name), part, path, options)
    }

    fn load_target(&mut self, expr: &'a Expr) -> Result<(LoadTarget, Option<FieldPart>)> {
        let target = self.paying(|this| this.eval_target(expr))?;
        let (value, span) = (target.value, self.locate(expr.span));
        let is_whole =
            |part: &Part| target.is_whole() && *part.shape == *self.buffers[part.buffer.0].shape;
        let (field, component) =
            match (self.as_buffer(value).filter(is_whole), self.as_field(value), &self[value].op) {
                (Some(part), ..) => return Ok((LoadTarget::Buffer(part.buffer), None)),
                (_, Some(field), _) if target.is_whole() => {
                    return Ok((LoadTarget::Field(field), None));
                }
                (_, Some(field), _) => (field, None),
                (_, _, &Op::Read(field, component)) => (field, Some(component)),
                _ => {
                    self.blame_loops(value);
                    let is_scalar = self.kind(value).machine().is_some();
                    let copy = self
                        .copy_error(self.source_text(expr.span), value, "load", span)
                        .filter(|_| is_scalar);
                    return Err(copy.unwrap_or_else(|| {
                        self.mismatch("a field, a whole buffer, or a `var` of a number", value)
                    }));
                }
            };
        let region = self.region_of(&target)?;
        let space = self.field_space(field);
        let bounds @ Bounds { own, .. } = &self.bounds(space, region)?;
        if *own || !target.spots().is_empty() {
            return Err(Diagnostic::error(
                "`load` fills a selection by scalars, which is the same on all ranks",
            )
            .help("load the file into a field of its shape, and assign that"));
        }
        Ok((
            LoadTarget::Field(field),
            Some(FieldPart { component, selection: self.settle_bounds(bounds)? }),
        ))
    }

    fn emit_load(
        &mut self,
        (target, own_name): (LoadTarget, String),
        part: Option<FieldPart>,
        path: &'a Expr,
        options: &'a [Argument],
    ) -> Result<()> {
        let ((path, ending), mut row, mut name) = (self.input_path(path)?, None, None);
        for option in options {
            let refusal = match option.name.as_ref().map(|name| name.text.as_str()) {
                Some("row") if row.is_none() => {
                    row = Some(self.evaluate(&option.value, |this, value| {
                        let value =
                            this.demand_uniform("a row", this.demand_integer("a row", value)?)?;
                        this.atom(value)
                    })?);
                    continue;
                }
                Some("name") if ending.as_deref() == Some("npy") => {
                    "a .npy file holds one array, so it takes no `name`"
                }
                Some("name") if name.is_none() => {
                    let value = self.eval_text(&option.value)?;
                    self.demand_uniform("an array's name", value).at(self.locate(option.span))?;
                    name = Some(self.text(value)?);
                    continue;
                }
                Some("row") => "`row` is given twice",
                Some("name") => "`name` is given twice",
                _ => "this is no option of `load`",
            };
            return Err(self.error(option.span, refusal).help(
                "`row = i` picks along the file's first axis, and `name = \"ta\"` among its arrays",
            ));
        }
        self.emit(Action::Load { target, part, path, row, name, own_name })
    }

    /// All ranks read the same file, so the variable does not become per rank.
    fn load_variable(
        &mut self,
        (slot, name): (Slot, &str),
        ty: Type,
        path: &'a Expr,
        options: &'a [Argument],
    ) -> Result<()> {
        let element = if ty == Type::Bool { Type::I64 } else { ty };
        let staged = self.scalar_buffer(element);
        self.emit_load((LoadTarget::Buffer(staged.buffer), name.into()), None, path, options)?;
        let loaded = self.new_slot(Kind::Typed(element));
        self.emit(Action::Set(
            loaded,
            Compute::Element(Array::Buffer(staged.buffer), staged.start),
        ))?;
        let (loaded, zero) = (Atom::Slot(loaded), Atom::Constant(0.into()));
        let value = match ty {
            Type::Bool => Compute::Binary(Binary::NotEqual, loaded, zero),
            _ => Compute::Cast(loaded),
        };
        self.emit(Action::Set(slot, value))
    }
}
