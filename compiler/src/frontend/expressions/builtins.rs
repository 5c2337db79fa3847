//! The built-in names, which a program's own names hide.

use itertools::Itertools;
use stencilc_grammar::syntax::{Argument, Call, ExprKind};
use stencilc_plan::{
    Binary, Collective, Diagnostic, Function, Operator, Reducer, Result, SourceSpan, Type, Unary,
};

use crate::frontend::Checker;
use crate::frontend::demands::{At, one_of};
use crate::frontend::value::{AxisName, Check, INTEGER, Kind, Op, Place, REAL, Stage, Value, flag};

pub const TYPES: [(&str, Type); 5] = [
    ("f32", Type::F32),
    ("f64", Type::F64),
    ("i32", Type::I32),
    ("i64", Type::I64),
    ("u8", Type::U8),
];

/// Each lattice's name, its axes, and the most non-zero entries in a direction.
const LATTICES: [(&str, usize, usize); 5] =
    [("D2Q5", 2, 1), ("D2Q9", 2, 2), ("D3Q7", 3, 1), ("D3Q19", 3, 2), ("D3Q27", 3, 3)];

const VALUES: [&str; 4] = ["pi", "ranks", "rank", "own"];

const FUNCTIONS: [&str; 22] = [
    "abs", "sign", "sqrt", "floor", "ceil", "round", "isfinite", "fma", "sum", "min", "max", "any",
    "all", "len", "spacing", "local", "weights", "diff", "random", "clock", "old", "storage",
];

const COLLECTIVES: [&str; 9] = [
    "reduce",
    "allreduce",
    "scan",
    "exscan",
    "gather",
    "allgather",
    "scatter",
    "broadcast",
    "alltoall",
];

const OPERATORS: [(&str, Operator); 4] = [
    ("sum", Operator::Sum),
    ("prod", Operator::Product),
    ("min", Operator::Min),
    ("max", Operator::Max),
];

fn maths_functions() -> impl Iterator<Item = Function> {
    Function::ALL.into_iter().filter(|&function| function != Function::Pow)
}

pub fn builtin_names() -> impl Iterator<Item = &'static str> {
    let tabled = TYPES.into_iter().map(|it| it.0).chain(LATTICES.map(|it| it.0));
    tabled
        .chain(VALUES)
        .chain(FUNCTIONS)
        .chain(COLLECTIVES)
        .chain(maths_functions().map(Function::name))
}

pub fn is_builtin(name: &str) -> bool {
    builtin_names().any(|builtin| builtin == name)
}

impl<'a> Checker<'a> {
    /// All directions among so many axes, by their count of non-zero entries, then lexicographically.
    pub fn directions(axes: usize) -> Vec<Vec<i64>> {
        let all = (0..axes).map(|_| -1..=1).multi_cartesian_product();
        all.sorted_by_key(|direction| direction.iter().filter(|&&entry| entry != 0).count())
            .collect()
    }

    pub fn builtin_value(&mut self, name: &str) -> Result<Option<Value>> {
        self.program.sees_ranks |= matches!(name, "ranks" | "rank" | "own");
        if let Some(&(_, ty)) = TYPES.iter().find(|it| it.0 == name) {
            return self.type_value(ty).map(Some);
        }
        if let Some(&(_, axes, most)) = LATTICES.iter().find(|it| it.0 == name) {
            let mut directions = Vec::new();
            for direction in Self::directions(axes) {
                if direction.iter().filter(|&&entry| entry != 0).count() <= most {
                    let entries: Vec<_> =
                        direction.into_iter().map(|it| self.constant(it)).try_collect()?;
                    directions.push(self.list(&entries)?);
                }
            }
            return self.list(&directions).map(Some);
        }
        match name {
            "pi" => self.constant(std::f64::consts::PI),
            "ranks" => self.constant(self.request.ranks as i64),
            "rank" => self.make(Op::Rank, &[], INTEGER),
            "own" => self.make(Op::Region { axes: [].into(), own: true }, &[], Kind::Region),
            _ if is_builtin(name) => {
                Err(Diagnostic::error(format!("`{name}` is a built-in function, not a value"))
                    .help(format!(
                        "call it, as in `{name}(...)`, or declare a `{name}` of your own"
                    )))
            }
            _ => return Ok(None),
        }
        .map(Some)
    }

    pub fn type_value(&mut self, ty: Type) -> Result<Value> {
        self.make(Op::Type(ty), &[], Kind::Type)
    }

    pub fn type_named(word: &str) -> Result<Type> {
        one_of("type", word, &TYPES)
    }

    pub fn call_cast(&mut self, call: &'a Call, ty: Type) -> Result<Value> {
        let value = self.eval_arguments(call, 1)?[0];
        if self.kind(value) != Kind::Truth {
            self.demand_number(value)?;
        }
        self.cast(value, Kind::Typed(ty))
    }

    pub fn call_builtin(
        &mut self,
        call: &'a Call,
        span: SourceSpan,
        place: Place,
    ) -> Result<Value> {
        let name = call.callee.text.as_str();
        if !is_builtin(name) {
            return Err(self.unknown_name(&call.callee));
        }
        match name {
            "min" | "max" if call.arguments.len() > 1 => return self.call_extreme(call),
            "sum" => return self.call_fold(call, Binary::Add, span),
            "min" => return self.call_fold(call, Binary::Min, span),
            "max" => return self.call_fold(call, Binary::Max, span),
            "any" => return self.call_fold(call, Binary::Or, span),
            "all" => return self.call_fold(call, Binary::And, span),
            _ => self.refuse_generator(call)?,
        }
        if let Ok(ty) = Self::type_named(name) {
            return self.call_cast(call, ty);
        }
        if let Some(function) = maths_functions().find(|function| function.name() == name) {
            let op = match function.arity() {
                1 => Op::Unary(Unary::Call(function)),
                _ => Op::Binary(Binary::Call(function)),
            };
            let arguments = self.eval_arguments(call, function.arity())?;
            return self.on_reals(op, &arguments);
        }
        match name {
            _ if COLLECTIVES.contains(&name) => self.call_collective(call),
            "weights" => self.call_weights(call),
            "diff" => self.call_diff(call, place),
            "fma" => {
                let arguments = self.eval_arguments(call, 3)?;
                self.on_reals(Op::Fma, &arguments)
            }
            "clock" => {
                self.positional(call, 0)?;
                self.refuse_in_stencil("`clock()`")?;
                self.make(Op::Clock(span), &[], REAL)
            }
            _ if FUNCTIONS.contains(&name) => {
                let argument = self.eval_arguments(call, 1)?[0];
                self.call_with_one(name, argument)
            }
            _ => Err(Diagnostic::error(format!("`{name}` is a value, not a function"))
                .help("leave out the parentheses")),
        }
    }

    fn call_with_one(&mut self, name: &str, argument: Value) -> Result<Value> {
        let mut of_real = |op| self.on_reals(Op::Unary(op), &[argument]);
        match name {
            "sqrt" => of_real(Unary::Sqrt),
            "floor" => of_real(Unary::Floor),
            "ceil" => of_real(Unary::Ceil),
            "round" => of_real(Unary::Round),
            "isfinite" => of_real(Unary::IsFinite),
            "abs" => self.unary(Unary::Abs, argument),
            "sign" => self.unary(Unary::Sign, argument),
            "len" => match (self.length(argument), self.as_axis(argument)) {
                (Some(length), _) => self.constant(length as i64),
                (_, Some(axis)) => self.extent_value(axis),
                _ => Err(self.mismatch("a list or an axis", argument)),
            },
            "spacing" => self.demand_axis(argument).and_then(|axis| self.spacing_value(axis)),
            "local" => {
                self.program.sees_ranks = true;
                let axis: AxisName = self.demand_axis(argument)?;
                self.make(Op::Local(axis), &[], INTEGER)
            }
            "random" => {
                let seed = self.demand_integer("a seed", argument)?;
                self.make(Op::Random, &[seed], REAL)
            }
            "old" => self.as_of(argument, 0),
            _ => self.storage_value(argument),
        }
    }

    /// The value, read as if the stencil had only its first so many assignments.
    pub fn as_of(&mut self, value: Value, assignments: usize) -> Result<Value> {
        for field in self.storages_in(value)? {
            self.cells.storage_as_of.push((field, assignments));
        }
        match self.kind(value) {
            _ if !self.has(value, flag::READS) => Ok(value),
            Kind::List => self.map_leaves(value, &mut |this, leaf| this.as_of(leaf, assignments)),
            Kind::Selection => Err(self.mismatch("a per-cell value", value)),
            kind => self.make(Op::AsOf(assignments), &[value], kind),
        }
    }

    fn refuse_in_stencil(&self, what: &str) -> Result<()> {
        if !self.scope.context.in_stencil {
            return Ok(());
        }
        Err(Diagnostic::error(format!("{what} cannot stand in a stencil"))
            .help("compute it in `run`, and pass it to the stencil as an argument"))
    }

    fn call_extreme(&mut self, call: &'a Call) -> Result<Value> {
        let name = &call.callee.text;
        if call.arguments.len() > 2 {
            return Err(Diagnostic::error(format!("`{name}` takes two numbers, or one list"))
                .help(format!("put them in a list: `{name}([a, b, c])`")));
        }
        let arguments = self.eval_arguments(call, 2)?;
        self.binary(
            if name == "min" { Binary::Min } else { Binary::Max },
            arguments[0],
            arguments[1],
        )
    }

    fn call_fold(&mut self, call: &'a Call, op: Binary, span: SourceSpan) -> Result<Value> {
        let expr = &self.positional(call, 1)?[0].value;
        let mut argument = self.eval_in(expr, Place::InSum)?;
        if self.length(argument) == Some(1) && self.stage(argument) == Stage::Cell {
            // A lone item is the result, whose terms must not join a sum outside.
            argument = self.eval(expr)?;
        }
        let (term, region) = match self.kind(argument) {
            Kind::List => return self.fold(op, argument),
            _ if self[argument].op == Op::Probe => {
                let cells = self.operand(argument, 0);
                let (reducer, term) = self.reducer(op, self.operand(cells, 0))?;
                let operands = [&[term], &self[cells].operands[1..]].concat();
                let cells = self.make(self[cells].op.clone(), &operands, Kind::Selection)?;
                return self.make(Op::Reduce(reducer), &[cells], self.kind(term));
            }
            Kind::Selection => (self.operand(argument, 0), Some(self.operand(argument, 1))),
            _ if self.stage(argument) == Stage::Cell => (argument, None),
            // A single cell that is cast to its own type is still a cell.
            _ if self.scope.context.is_plain => {
                return self.with_plain(false, |this| this.call_fold(call, op, span));
            }
            _ => return Err(self.mismatch("a list or a per-cell value", argument)),
        };
        self.refuse_in_stencil("a reduction")?;
        if self.kind(term) == Kind::List {
            return Err(Diagnostic::error(
                "a reduction takes one value per cell, but this is a list",
            )
            .help("fold the list first, as in `sum(sum(f)[inner])`"));
        }
        let (reducer, term) = self.reducer(op, term)?;
        let space = self.space_of(term, region)?;
        let cells = self.cells_on(space, term, region, span)?;
        self.make(Op::Reduce(reducer), &[cells], self.kind(term))
    }

    /// How a term is reduced, and the term in the kind of the result.
    fn reducer(&mut self, op: Binary, term: Value) -> Result<(Reducer, Value)> {
        let (reducer, kind) = match (op, self.kind(term).is_real()) {
            (Binary::Or, _) => (Reducer::Any, Kind::Truth),
            (Binary::And, _) => (Reducer::All, Kind::Truth),
            (Binary::Add, true) => (Reducer::RealSum, REAL),
            (Binary::Min, true) => (Reducer::RealMin, REAL),
            (_, true) => (Reducer::RealMax, REAL),
            (Binary::Add, false) => (Reducer::IntegerSum, INTEGER),
            (Binary::Min, false) => (Reducer::IntegerMin, INTEGER),
            (_, false) => (Reducer::IntegerMax, INTEGER),
        };
        Ok((reducer, self.convert(term, kind, "")?))
    }

    /// Whether a collective's second argument is an operator, which is a word and no expression.
    pub fn takes_operator(name: &str) -> bool {
        matches!(name, "reduce" | "allreduce" | "scan" | "exscan")
    }

    fn call_collective(&mut self, call: &'a Call) -> Result<Value> {
        let name = call.callee.text.as_str();
        self.refuse_in_stencil("a collective")?;
        self.program.sees_ranks = true;
        let has_root = matches!(name, "reduce" | "gather" | "scatter" | "broadcast");
        let usage = || {
            let operator = if Self::takes_operator(name) { ", sum" } else { "" };
            let root = if has_root { ", root = 0" } else { "" };
            Diagnostic::error(format!("these are not the arguments of `{name}`"))
                .help(format!("write `{name}(send{operator}{root})`"))
        };
        let (named, unnamed): (Vec<&Argument>, Vec<_>) =
            call.arguments.iter().partition(|argument| argument.name.is_some());
        if unnamed.len() != 1 + usize::from(Self::takes_operator(name)) {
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
