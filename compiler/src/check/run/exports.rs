//! Adds the stencils, exchanges and procs that a host program calls by name:
//!
//! ```text
//! if not skips_run { the run block }
//! if switch { advance(slot, slot) }
//! ```
//!
//! Invariant: with all slots at zero, as a run starts, only the `run` block does anything.

use itertools::Itertools;
use stencilc_plan::{Action, Atom, Diagnostic, Export, Exports, Result, Site, Statement, Type};

use crate::check::Checker;
use crate::check::declarations::{Global, Meaning};
use crate::check::demands::{counted, nearest};
use crate::check::value::{Held, INTEGER, Kind, NO_TURN, Op, REAL};

impl<'a> Checker<'a> {
    /// Comes after the `run` block. Each signature is such as `step` or `advance(i64, f64)`.
    pub fn check_exports(&mut self, signatures: &[String]) -> Result<()> {
        if signatures.is_empty() {
            return Ok(());
        }
        let skips_run = self.new_slot(Kind::Truth);
        let (condition, otherwise) =
            (Atom::Slot(skips_run), std::mem::take(&mut self.program.body));
        let action = Action::If { condition, then: Vec::new(), otherwise };
        self.run.block.push(Statement { site: Site::default(), action });
        let mut calls: Vec<Export> = Vec::new();
        for signature in signatures.iter().unique() {
            let (name, kinds) = parse(signature)?;
            if calls.iter().any(|earlier| earlier.name == name) {
                return Err(Diagnostic::error(format!("`{name}` is exported twice"))
                    .help("for other types of arguments, call it from another `proc`"));
            }
            let global = self.callable(name)?;
            calls.push(self.at_site(global.site, |this| this.export(name, global, &kinds))?);
        }
        self.program.body = std::mem::take(&mut self.run.block);
        self.program.exports = Some(Exports { skips_run, calls });
        Ok(())
    }

    fn callable(&self, name: &str) -> Result<Global<'a>> {
        let is_callable = |global: &Global| {
            matches!(global.meaning, Meaning::Stencil(_) | Meaning::Proc(_) | Meaning::Exchange(_))
        };
        self.global(name).filter(is_callable).ok_or_else(|| {
            let message = format!("cannot export `{name}`: it is no stencil, exchange or proc");
            let names = self.globals().filter(is_callable).map(|global| self.text_at(global.site));
            match nearest(name, names) {
                Some(near) => Diagnostic::error(message).help(format!("did you mean `{near}`?")),
                None => Diagnostic::error(message),
            }
        })
    }

    fn export(&mut self, name: &str, global: Global<'a>, kinds: &[Kind]) -> Result<Export> {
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
        let switch = self.new_slot(Kind::Truth);
        let parameters = kinds.iter().map(|&kind| self.new_slot(kind)).collect_vec();
        self.run.computed.clear();
        let (then, ()) = self.nested(|this| {
            this.within(&format!("{name}@export/"), |this| {
                let mut arguments = Vec::new();
                for (index, (&slot, &kind)) in parameters.iter().zip(kinds).enumerate() {
                    let held = Held { slot, changes: false, per_rank: false, turn: NO_TURN };
                    arguments.push([this.make(Op::Slot(held), &[], kind)?; 3]);
                    this.run.live.push((format!("{name}@export/{index}"), slot));
                }
                this.call(global, arguments)
            })
        })?;
        self.emit(Action::If { condition: Atom::Slot(switch), then, otherwise: Vec::new() })?;
        Ok(Export { name: name.into(), switch, parameters })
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
