//! What names mean where they stand, and the calls of functions.
//!
//! Invariant: a local hides a declaration, which hides a built-in, and a declaration's body sees
//! none of its caller's locals.

use rustc_hash::FxHashMap;
use stencilc_grammar::Span;
use stencilc_grammar::syntax::{Call, ExprKind, Function, Name};
use stencilc_plan::{Diagnostic, Result, Scalar, SourceSpan};

use super::builtins::is_builtin;
use crate::frontend::Checker;
use crate::frontend::declarations::{Global, Meaning};
use crate::frontend::run::Readings;
use crate::frontend::value::{AxisName, Kind, Op, Place, Value};

#[derive(Default)]
pub struct Scope<'a> {
    pub file: u32,
    pub depth: usize,
    /// The innermost expression that is being worked on.
    pub span: SourceSpan,
    pub context: Context,
    /// Whether a run-time condition stands between the start of the run and here.
    pub is_conditional: bool,
    pub owed: Option<Value>,
    locals: Vec<Local<'a>>,
    innermost: FxHashMap<&'a str, usize>,
    /// The first local of the declaration and of the block that are being evaluated.
    frame: usize,
    block: usize,
    /// The value of a declaration for some arguments, and what it owes.
    remembered: FxHashMap<Use, (Value, Option<Value>)>,
}

/// A declaration's name, where it is used, and its arguments.
type Use = (SourceSpan, Context, Vec<Value>);

/// All that a declaration's value depends on, besides its arguments.
#[derive(Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct Context {
    /// Within a stencil's declaration.
    pub in_stencil: bool,
    /// Within what a `let` or `var` of the run block is given.
    pub is_plain: bool,
    /// Within an `antisymmetric` rule: its axis and the wall's coordinate.
    pub wall: Option<(AxisName, Scalar)>,
}

#[derive(Clone)]
pub struct Local<'a> {
    name: &'a str,
    pub value: Value,
    readings: Readings,
    pub span: SourceSpan,
    /// The key of a `var`.
    pub variable: Option<String>,
    pub is_let: bool,
    pub is_parameter: bool,
    hides: Option<usize>,
}

/// How many calls an error names on its way out.
const TRACE_LENGTH: usize = 4;

impl<'a> Checker<'a> {
    pub fn local(&self, name: &str) -> Option<&Local<'a>> {
        let index = *self.scope.innermost.get(name)?;
        (index >= self.scope.frame).then(|| &self.scope.locals[index])
    }

    pub fn define(&mut self, name: &'a Name, value: Value) -> Result<&mut Local<'a>> {
        self.define_readings(name, [value; 3])
    }

    pub fn define_readings(
        &mut self,
        name: &'a Name,
        readings: Readings,
    ) -> Result<&mut Local<'a>> {
        let value = readings[0];
        let (span, index) = (self.locate(name.span), self.scope.locals.len());
        let hides = self.scope.innermost.get(name.text.as_str()).copied();
        if let Some(earlier) = hides.filter(|&earlier| earlier >= self.scope.block) {
            return Err(Diagnostic::error(format!("`{}` is defined twice", name.text))
                .at(span)
                .label(self.scope.locals[earlier].span, "it is first defined here")
                .help("choose another name; in `run`, a `var` can be given a new value"));
        }
        self.watch.see(span, value);
        self.scope.innermost.insert(&name.text, index);
        self.scope.locals.push(Local {
            name: &name.text,
            value,
            readings,
            span,
            variable: None,
            is_let: false,
            is_parameter: false,
            hides,
        });
        Ok(&mut self.scope.locals[index])
    }

    pub fn in_block<T>(&mut self, check: impl FnOnce(&mut Self) -> T) -> T {
        let first = self.scope.locals.len();
        let outer = std::mem::replace(&mut self.scope.block, first);
        let result = check(self);
        for local in self.scope.locals.drain(first..).rev() {
            match local.hides {
                Some(hidden) => self.scope.innermost.insert(local.name, hidden),
                None => self.scope.innermost.remove(local.name),
            };
        }
        self.scope.block = outer;
        result
    }

    /// Evaluates part of a declaration in `file`, which sees its parameters and no other locals.
    pub fn in_frame<T>(
        &mut self,
        file: u32,
        parameters: impl IntoIterator<Item = (&'a Name, Value)>,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let parameters = parameters.into_iter().map(|(name, value)| (name, [value; 3]));
        self.in_frame_with_readings(file, parameters, check)
    }

    pub fn in_frame_with_readings<T>(
        &mut self,
        file: u32,
        parameters: impl IntoIterator<Item = (&'a Name, Readings)>,
        check: impl FnOnce(&mut Self) -> Result<T>,
    ) -> Result<T> {
        let outer = (self.scope.file, self.scope.frame);
        (self.scope.file, self.scope.frame) = (file, self.scope.locals.len());
        let result = self.in_block(|this| {
            for (name, readings) in parameters {
                this.define_readings(name, readings)?.is_parameter = true;
            }
            this.in_block(check)
        });
        (self.scope.file, self.scope.frame) = outer;
        result
    }

    pub fn in_context<T>(&mut self, context: Context, check: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::replace(&mut self.scope.context, context);
        let result = check(self);
        self.scope.context = outer;
        result
    }

    pub fn eval_name(&mut self, name: &'a Name) -> Result<Value> {
        if let Some(&Local { readings, .. }) = self.local(&name.text) {
            let value = self.run.unrolled.read(readings);
            return self.read_argument(value);
        }
        let Some(global) = self.global(&name.text) else {
            return self.builtin_value(&name.text)?.ok_or_else(|| self.unknown_name(name));
        };
        let span = self.locate(name.span);
        match global.meaning {
            Meaning::Axis(axis) => self.coordinate(axis),
            Meaning::Constant { binding, is_param } => {
                self.constant_value(global, binding, is_param)
            }
            Meaning::Field(field) => self.field_value(field),
            Meaning::Buffer(buffer) => self.buffer_value(buffer),
            Meaning::Let(binding) => self
                .remember(global, &[], Vec::new(), |this| this.eval(&binding.value))
                .map_err(|error| traced(error, span, "used here")),
            Meaning::Region(region) => self
                .remember(global, &[], Vec::new(), |this| this.eval_region(&region.items))
                .map_err(|error| traced(error, span, "used here")),
            _ => Err(self.misused(name, global, "a value")),
        }
    }

    /// Evaluates a declaration, once for each list of arguments.
    pub fn remember(
        &mut self,
        global: Global<'a>,
        parameters: &'a [Name],
        arguments: Vec<Value>,
        evaluate: impl FnOnce(&mut Self) -> Result<Value>,
    ) -> Result<Value> {
        let key = (global.span, self.scope.context, arguments);
        let (value, owed) = match self.scope.remembered.get(&key) {
            Some(&known) if !self.is_under_way(global.span) => known,
            _ => {
                let parameters = parameters.iter().zip(key.2.iter().copied());
                let known = self.without_cycle(global.span, |this| {
                    this.in_frame(global.span.file, parameters, |this| this.owing(evaluate))
                })?;
                self.scope.remembered.insert(key, known);
                known
            }
        };
        self.watch.see(global.span, value);
        owed.map_or(Ok(()), |owed| self.owe(owed))?;
        Ok(value)
    }

    pub fn eval_call(&mut self, call: &'a Call, span: Span, place: Place) -> Result<Value> {
        let (name, span) = (&call.callee, self.locate(span));
        let global = self.global(&name.text).filter(|_| self.local(&name.text).is_none());
        if let Some(global @ Global { meaning: Meaning::Function(function), .. }) = global {
            return self.call_function(global, function, call, span);
        }
        let own = global.map(|global| global.span).or(self.local(&name.text).map(|it| it.span));
        let Some(declared) = own else { return self.call_builtin(call, span, place) };
        if let Some(global) = global.filter(|global| !global.meaning.is_value()) {
            return Err(self.misused(name, global, "a function"));
        }
        let callee = self.eval_name(name)?;
        if let Op::Type(ty) = self[callee].op {
            return self.call_cast(call, ty);
        }
        let error = self
            .error(
                name.span,
                format!("`{}` is {}, not a function", name.text, self.describe(callee)),
            )
            .label(declared, "it is defined here");
        Err(match self.kind(callee) {
            _ if is_builtin(&name.text) => {
                error.help("it hides the built-in of that name: rename it")
            }
            Kind::List => error.help("index it with brackets, as in `a[0]`"),
            _ => error.help("multiply with `*`, or shift with brackets, as in `u[x+1]`"),
        })
    }

    fn call_function(
        &mut self,
        global: Global<'a>,
        function: &'a Function,
        call: &'a Call,
        span: SourceSpan,
    ) -> Result<Value> {
        self.refuse_generator(call)?;
        let arguments = self.eval_arguments(call, function.parameters.len())?;
        arguments.iter().try_for_each(|&argument| self.owe(argument))?;
        self.apply_function(global, function, arguments)
            .map_err(|error| traced(error, span, "in this call"))
    }

    pub fn apply_function(
        &mut self,
        global: Global<'a>,
        function: &'a Function,
        arguments: Vec<Value>,
    ) -> Result<Value> {
        self.remember(global, &function.parameters, arguments, |this| {
            for binding in &function.lets {
                let value = this.eval(&binding.value)?;
                this.define(&binding.name, value)?;
            }
            this.eval(&function.result)
        })
    }

    pub fn refuse_generator(&self, call: &Call) -> Result<()> {
        match call.arguments.first().map(|argument| &argument.value) {
            Some(value) if matches!(value.kind, ExprKind::Generator(_)) => Err(self
                .error(value.span, "only `sum`, `min`, `max`, `any` and `all` take a bare `for`")
                .help("put it in brackets to make a list: `[e for i in ...]`")),
            _ => Ok(()),
        }
    }

    pub fn unknown_name(&self, name: &Name) -> Box<Diagnostic> {
        let locals = self.scope.locals[self.scope.frame..].iter().map(|local| local.name);
        self.unknown_among(name, locals)
    }

    pub fn misused(&self, name: &Name, global: Global<'a>, wanted: &str) -> Box<Diagnostic> {
        let (text, noun) = (&name.text, global.meaning.noun());
        let error = self
            .error(name.span, format!("`{text}` is {noun}, not {wanted}"))
            .label(global.span, "it is declared here");
        match global.meaning {
            Meaning::Function(_) => error.help(format!("use its result, as in `a = {text}(...)`")),
            Meaning::Stencil(_) | Meaning::Proc(_) | Meaning::Exchange(_) => {
                error.help(format!("call it on a line of its own in `run`: `{text}(...)`"))
            }
            _ => error,
        }
    }

    /// Adds the place of a call to an error from within it.
    pub fn trace<T>(&self, result: Result<T>, span: SourceSpan) -> Result<T> {
        result.map_err(|error| traced(error, span, "in this call"))
    }
}

fn traced(mut error: Box<Diagnostic>, span: SourceSpan, remark: &str) -> Box<Diagnostic> {
    if error.labels.iter().all(|label| label.0 != span) && !error.labels.is_empty() {
        // The outermost call says most about which use is at fault.
        error.labels.truncate(TRACE_LENGTH - 1);
        return error.label(span, remark);
    }
    error.at(span)
}
