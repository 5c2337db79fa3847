//! Adds an entry point for each stencil, exchange or proc that a host program calls by name.

use itertools::Itertools;
use stencilc_plan::{Diagnostic, Result, Role, Type};

use super::Translator;
use crate::frontend::build::Nested;
use crate::frontend::symbols::{Global, Meaning, nearest};
use crate::frontend::terms::{Held, INTEGER, Kind, NO_LOOP, Op, REAL};
use crate::wording::counted;

impl<'a> Translator<'a> {
    /// Comes after the `run` block. Each signature is such as `step` or `advance(i64, f64)`.
    pub fn check_exports(&mut self, signatures: &[String]) -> Result<()> {
        for signature in signatures.iter().unique() {
            let (name, kinds) = parse(signature)?;
            if self.ir.program.export(name).is_some() {
                return Err(Diagnostic::error(format!("`{name}` is exported twice"))
                    .help("for other types of arguments, call it from another `proc`"));
            }
            let global = self.callable(name)?;
            self.at_span(global.span, |this| this.export(name, global, &kinds))?;
        }
        Ok(())
    }

    fn callable(&self, name: &str) -> Result<Global<'a>> {
        let is_callable = |global: &Global| {
            matches!(global.meaning, Meaning::Stencil(_) | Meaning::Proc(_) | Meaning::Exchange(_))
        };
        self.global(name).filter(is_callable).ok_or_else(|| {
            let message = format!("cannot export `{name}`: it is no stencil, exchange or proc");
            let names = self.globals().filter(is_callable).map(|global| self.text_at(global.span));
            match nearest(name, names) {
                Some(near) => Diagnostic::error(message).help(format!("did you mean `{near}`?")),
                None => Diagnostic::error(message),
            }
        })
    }

    fn export(&mut self, name: &str, global: Global<'a>, kinds: &[Kind]) -> Result<()> {
        let wanted = match global.meaning {
            Meaning::Stencil(stencil) => stencil.parameters.len(),
            Meaning::Proc(proc) => proc.parameters.len(),
            _ => 0,
        };
        if wanted != kinds.len() {
            let (takes, given) = (counted(wanted, "parameter", "parameters"), kinds.len());
            let example = vec!["f64"; wanted].join(", ");
            let message = format!("`{name}` has {takes}, but is exported with {given}");
            return Err(Diagnostic::error(message)
                .help(format!("give each one's type, as in `{name}({example})`")));
        }
        let parameters = kinds.iter().map(|&kind| self.new_slot(kind)).collect_vec();
        self.computed.clear();
        let (body, ()) = self.nested(|this| {
            this.within(&format!("{name}@export/"), |this| {
                let mut arguments = Vec::new();
                for (index, (&slot, &kind)) in parameters.iter().zip(kinds).enumerate() {
                    let held = Held { slot, changes: false, per_rank: false, level: NO_LOOP };
                    arguments.push([this.make(Op::Slot(held), &[], kind)?; 3]);
                    this.live.push((format!("{name}@export/{index}"), slot));
                }
                this.call(global, arguments).map(drop)
            })
        })?;
        self.add_proc(name, Role::Export, parameters, body);
        Ok(())
    }
}

fn parse(signature: &str) -> Result<(&str, Vec<Kind>)> {
    let malformed = || {
        let types = [Type::I64, Type::F64, Type::Bool].iter().join(", ");
        Diagnostic::error(format!("cannot read the export `{signature}`"))
            .help(format!("write `step`, or `advance(i64, f64)` with the types {types}"))
    };
    let Some((name, rest)) = signature.split_once('(') else {
        return Ok((signature.trim(), Vec::new()));
    };
    let list = rest.trim_end().strip_suffix(')').ok_or_else(malformed)?;
    let kinds = list.trim().split_terminator(',').map(|word| match word.trim() {
        "i64" => Ok(INTEGER),
        "f64" => Ok(REAL),
        "bool" => Ok(Kind::Truth),
        _ => Err(malformed()),
    });
    Ok((name.trim(), kinds.try_collect()?))
}
