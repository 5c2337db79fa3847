//! Adds an entry point for each stencil, exchange or proc that a host program calls by name.

use itertools::Itertools;
use stencilc_plan::{
    Atom, BufferId, Callable, Diagnostic, FieldId, Item, LoadTarget, Pair, Passed, Proc, Quantity,
    Result, Role, Type,
};

use super::Translator;
use crate::frontend::build::Nested;
use crate::frontend::symbols::{Global, Meaning, nearest};
use crate::frontend::terms::{Held, Kind, NO_LOOP, Op, Value};
use crate::wording::counted;

impl<'a> Translator<'a> {
    /// Comes after the `run` block. Each signature is such as `step` or `advance(i64, f64)`, or for a gradient
    /// `misfit(i64) by c, t`.
    pub fn check_exports(&mut self, signatures: &[String]) -> Result<()> {
        self.ir.program.callables = self.globals().filter_map(|it| self.as_callable(it)).collect();
        for signature in signatures {
            let (call, by) = signature.split_once(" by ").unwrap_or((signature, ""));
            let (name, passed) = self.parse(call)?;
            let by: Vec<_> =
                by.split_terminator(',').map(|it| self.differentiable(it.trim())).try_collect()?;
            if self
                .ir
                .program
                .exports(name)
                .all(|it| (&it.1.signature, &it.1.differentiated) != (&passed, &by))
            {
                let global = self.callable(name)?;
                self.at_span(global.span, |this| this.export(name, global, passed, by))?;
            }
        }
        Ok(())
    }

    fn as_callable(&self, global: Global<'a>) -> Option<Callable> {
        let parameters = match global.meaning {
            Meaning::Stencil(stencil) => &stencil.parameters[..],
            Meaning::Proc(proc) => &proc.parameters[..],
            Meaning::Exchange(_) => &[],
            _ => return None,
        };
        let parameters = parameters.iter().map(|it| it.text.clone()).collect();
        Some(Callable { name: self.text_at(global.span).into(), parameters })
    }

    fn callable(&self, name: &str) -> Result<Global<'a>> {
        let is_callable = |global: &Global<'a>| self.as_callable(*global).is_some();
        self.global(name).filter(is_callable).ok_or_else(|| {
            let message = format!("cannot export `{name}`: it is no stencil, exchange or proc");
            let names = self.globals().filter(is_callable).map(|global| self.text_at(global.span));
            match nearest(name, names) {
                Some(near) => Diagnostic::error(message).help(format!("did you mean `{near}`?")),
                None => Diagnostic::error(message),
            }
        })
    }

    fn differentiable(&self, name: &str) -> Result<Quantity> {
        let field = self
            .field_symbols
            .iter()
            .position(|it| it.name == name)
            .map(|it| Quantity::Field(FieldId(it)));
        let variable = self
            .ir
            .program
            .variables
            .iter()
            .find(|it| it.name == name)
            .map(|it| Quantity::Variable(it.slot));
        let refusal = || {
            Diagnostic::error(format!(
                "cannot differentiate by `{name}`: it is no real field or variable"
            ))
        };
        field.or(variable).filter(|&it| self.has_derivative(it)).ok_or_else(refusal)
    }

    fn export(
        &mut self,
        name: &str,
        global: Global<'a>,
        signature: Vec<Passed>,
        differentiated: Vec<Quantity>,
    ) -> Result<()> {
        let wanted = self.as_callable(global).map_or(0, |it| it.parameters.len());
        if wanted != signature.len() {
            let (takes, given) = (counted(wanted, "parameter", "parameters"), signature.len());
            let example = vec!["f64"; wanted].join(", ");
            let message = format!("`{name}` has {takes}, but is exported with {given}");
            return Err(Diagnostic::error(message)
                .help(format!("give each one's type, as in `{name}({example})`")));
        }
        let mut parameters = Vec::new();
        self.computed.clear();
        let (body, returned) = self.nested(|this| {
            this.within(&format!("{name}@export/"), |this| {
                let mut arguments = Vec::new();
                for (index, &passed) in signature.iter().enumerate() {
                    let value = match passed {
                        Passed::Scalar(ty) => {
                            let kind = if ty == Type::Bool { Kind::Truth } else { Kind::Plain(ty) };
                            let slot = this.new_slot(kind);
                            parameters.push(slot);
                            this.live.push((format!("{name}@export/{index}"), slot));
                            let held =
                                Held { slot, changes: false, per_rank: false, level: NO_LOOP };
                            this.make(Op::Slot(held), &[], kind)?
                        }
                        Passed::Constant(number) => this.constant(number)?,
                        Passed::Array(LoadTarget::Field(field)) => this.field_value(field)?,
                        Passed::Array(LoadTarget::Buffer(buffer)) => this.buffer_value(buffer)?,
                    };
                    arguments.push([value; 3]);
                }
                if differentiated.is_empty() {
                    return this.call(global, arguments);
                }
                let pairs = differentiated.iter().map(|&by| Pair { left: None, by }).collect();
                let refusal = || {
                    Diagnostic::error(format!("`{name}` returns nothing, and so has no gradient"))
                };
                this.differentiated(pairs, |this| this.call(global, arguments)?.ok_or_else(refusal))
                    .map(Some)
            })
        })?;
        let result = returned.map(|value| self.as_result(value)).transpose()?;
        let (name, role) = (name.into(), Role::Export);
        self.ir.program.procs.push(Proc {
            name,
            role,
            signature,
            parameters,
            body,
            result,
            differentiated,
            derivatives: Vec::new(),
        });
        Ok(())
    }

    fn as_result(&self, value: Value) -> Result<Item> {
        Ok(match self[value].op {
            Op::Slot(held) if self.kind(value) == Kind::Text => Item::TextSlot(held.slot),
            Op::Slot(held) => Item::Scalar(Atom::Slot(held.slot)),
            _ => Item::List(
                self.demand_items(value)?.into_iter().map(|it| self.as_result(it)).try_collect()?,
            ),
        })
    }

    fn parse<'s>(&self, signature: &'s str) -> Result<(&'s str, Vec<Passed>)> {
        let malformed = || {
            Diagnostic::error(format!("cannot read the export `{signature}`")).help(
                "write `step`, or `advance(i64, f64)`; an argument is i64, f64, bool, an integer, a field or a buffer",
            )
        };
        let Some((name, rest)) = signature.split_once('(') else {
            return Ok((signature.trim(), Vec::new()));
        };
        let array = |word: &str| {
            let field = self.field_symbols.iter().position(|it| it.name == word);
            let buffer = self.buffer_symbols.iter().position(|it| self.text_at(it.1) == word);
            field
                .map(|it| LoadTarget::Field(FieldId(it)))
                .or(buffer.map(|it| LoadTarget::Buffer(BufferId(it))))
        };
        let list = rest.trim_end().strip_suffix(')').ok_or_else(malformed)?;
        let passed = list.trim().split_terminator(',').map(|word| match word.trim() {
            "i64" => Ok(Passed::Scalar(Type::I64)),
            "f64" => Ok(Passed::Scalar(Type::F64)),
            "bool" => Ok(Passed::Scalar(Type::Bool)),
            word => word
                .parse()
                .ok()
                .map(Passed::Constant)
                .or(array(word).map(Passed::Array))
                .ok_or_else(malformed),
        });
        Ok((name.trim(), passed.try_collect()?))
    }
}
