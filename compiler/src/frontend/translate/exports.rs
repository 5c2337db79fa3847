//! Adds an entry point for each stencil, exchange or proc that a host program calls by name.

use itertools::Itertools;
use stencilc_plan::{
    Atom, BufferId, Callable, Diagnostic, FieldId, Item, LoadTarget, Passed, Proc, Result, Role,
    Type,
};

use super::Translator;
use crate::frontend::build::Nested;
use crate::frontend::symbols::{Global, Meaning, nearest};
use crate::frontend::terms::{Held, Kind, NO_LOOP, Op, Value};
use crate::wording::counted;

impl<'a> Translator<'a> {
    /// Comes after the `run` block. Each signature is such as `step` or `advance(i64, f64)`.
    pub fn check_exports(&mut self, signatures: &[String]) -> Result<()> {
        self.ir.program.callables = self.globals().filter_map(|it| self.as_callable(it)).collect();
        for signature in signatures {
            let (name, passed) = self.parse(signature)?;
            if self.ir.program.exports(name).all(|it| it.1.signature != passed) {
                let global = self.callable(name)?;
                self.at_span(global.span, |this| this.export(name, global, passed))?;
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

    fn export(&mut self, name: &str, global: Global<'a>, signature: Vec<Passed>) -> Result<()> {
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
                this.call(global, arguments)
            })
        })?;
        let result = returned.map(|value| self.as_result(value)).transpose()?;
        let (name, role) = (name.into(), Role::Export);
        self.ir.program.procs.push(Proc { name, role, signature, parameters, body, result });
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
