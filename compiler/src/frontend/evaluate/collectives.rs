//! The calls of collectives.

use stencilc_grammar::syntax::{Argument, Call, ExprKind};
use stencilc_plan::{Collective, Diagnostic, Operator, Result};

use super::Evaluator;
use crate::frontend::At;
use crate::frontend::symbols::builtins::takes_operator;
use crate::frontend::symbols::one_of;
use crate::frontend::terms::{Check, Kind, Op, Value};

const OPERATORS: [(&str, Operator); 4] = [
    ("sum", Operator::Sum),
    ("prod", Operator::Product),
    ("min", Operator::Min),
    ("max", Operator::Max),
];

impl<'a> Evaluator<'a> {
    pub fn call_collective(&mut self, call: &'a Call) -> Result<Value> {
        let name = call.callee.text.as_str();
        self.refuse_in_stencil("a collective")?;
        self.sees_ranks = true;
        let has_root = matches!(name, "reduce" | "gather" | "scatter" | "broadcast");
        let usage = || {
            let operator = if takes_operator(name) { ", sum" } else { "" };
            let root = if has_root { ", root = 0" } else { "" };
            Diagnostic::error(format!("these are not the arguments of `{name}`"))
                .help(format!("write `{name}(send{operator}{root})`"))
        };
        let (named, unnamed): (Vec<&Argument>, Vec<_>) =
            call.arguments.iter().partition(|argument| argument.name.is_some());
        if unnamed.len() != 1 + usize::from(takes_operator(name)) {
            return Err(usage());
        }
        let root = match named[..] {
            [] => self.constant(0)?,
            [Argument { name: Some(key), value, .. }] if has_root && key.text == "root" => self
                .eval_as(value, |this, root| {
                    let root = this.demand_integer("a root", root)?;
                    let root = this.demand_uniform("a root", root)?;
                    this.checked(
                        Check::Root(this.request.ranks as i64),
                        root,
                        this.locate(value.span),
                    )
                })?,
            _ => return Err(usage()),
        };
        let operator = || {
            let value = &unnamed[1].value;
            let word = match &value.kind {
                ExprKind::Name(word) => &word.text,
                _ => self.source_text(value.span),
            };
            one_of("operator of a collective", word, &OPERATORS).at(self.locate(value.span))
        };
        let collective = match name {
            "reduce" => Collective::Reduce(operator()?),
            "allreduce" => Collective::AllReduce(operator()?),
            "scan" => Collective::Scan(operator()?),
            "exscan" => Collective::ExScan(operator()?),
            "gather" => Collective::Gather,
            "allgather" => Collective::AllGather,
            "scatter" => Collective::Scatter,
            "broadcast" => Collective::Broadcast,
            _ => Collective::AllToAll,
        };
        let send =
            self.eval_as(&unnamed[0].value, |this, send| this.demand_sendable(collective, send))?;
        let gives_scalar = self.kind(send) != Kind::List
            && matches!(collective, Collective::AllReduce(_) | Collective::Broadcast);
        let kind = if gives_scalar { self.kind(send) } else { Kind::Collective };
        let result = self.make(Op::Collective(collective), &[send, root], kind)?;
        self.fetched(result)
    }

    fn demand_sendable(&mut self, collective: Collective, send: Value) -> Result<Value> {
        self.demand_scalar("what a collective sends", send)?;
        match (self.kind(send), collective) {
            (Kind::List, _) if self.as_buffer(send).is_some() => Ok(send),
            (Kind::List, _) => Err(self
                .mismatch("a buffer or a scalar to send", send)
                .help("assign the list to a buffer, and send that")),
            (Kind::Truth, Collective::Broadcast) => Ok(send),
            (_, Collective::AllReduce(_)) => self.promote(send),
            _ => self.demand_number(send),
        }
    }
}
