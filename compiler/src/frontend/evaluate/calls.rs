//! The values of names, and the calls of functions.

use stencilc_grammar::Span;
use stencilc_grammar::syntax::{Call, ExprKind, Function, Name};
use stencilc_plan::{Diagnostic, Result, SourceSpan};

use super::scope::Local;
use super::{Evaluator, Scoped};
use crate::frontend::symbols::builtins::is_builtin;
use crate::frontend::symbols::{Global, Meaning};
use crate::frontend::terms::{Kind, Op, Place, Value};

/// How many calls an error names on its way out.
const TRACE_LENGTH: usize = 4;

impl<'a> Evaluator<'a> {
    pub fn eval_name(&mut self, name: &'a Name) -> Result<Value> {
        if let Some(&Local { readings, .. }) = self.local(&name.text) {
            let value = self.scope.read(readings);
            return self.read_argument(value);
        }
        let Some(global) = self.global(&name.text) else {
            return self.builtin_value(&name.text)?.ok_or_else(|| self.unknown_name(name));
        };
        self.global_value(global, name)
    }

    fn global_value(&mut self, global: Global<'a>, name: &'a Name) -> Result<Value> {
        let span = self.locate(name.span);
        match global.meaning {
            Meaning::Axis(axis) => self.coordinate(axis),
            Meaning::Constant { binding, is_param } => {
                self.constant_value(global, binding, is_param)
            }
            Meaning::Variable(binding) => self.variable_value(global, binding),
            Meaning::Turn(turn) => self.constant(turn as i64),
            Meaning::Levels(list) => {
                let turns = self.turns[list].globals.clone().ok_or_else(|| {
                    self.error(
                        name.span,
                        format!("the levels of `{}` are not counted yet", name.text),
                    )
                    .help(
                        "the range of a `for` among the declarations uses only the levels above it",
                    )
                })?;
                let items = turns.into_iter().map(|turn| self.global_value(turn, name));
                let items = items.collect::<Result<Vec<_>>>()?;
                self.list(&items)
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
        let key = (global.site(), self.context.get(), arguments);
        let (value, owed) = match self.scope.remembered.get(&key) {
            Some(&known) => known,
            None => {
                let parameters = parameters.iter().zip(key.2.iter().map(|&it| [it; 3]));
                let known = self.without_cycle(global.site(), &key.2, |this| {
                    this.in_frame(global.site(), parameters, |this| {
                        this.algebra.owing(|| evaluate(this))
                    })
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
        let arguments = self.positional(call, function.parameters.len())?.iter();
        let arguments = arguments.map(|it| self.eval(&it.value)).collect::<Result<Vec<_>>>()?;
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
        self.scope.called.insert(global.span);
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
}

/// Adds the place of a use to an error from within it.
pub fn traced(mut error: Box<Diagnostic>, span: SourceSpan, remark: &str) -> Box<Diagnostic> {
    if error.labels.iter().all(|label| label.0 != span) && !error.labels.is_empty() {
        // The outermost call says most about which use is at fault.
        error.labels.truncate(TRACE_LENGTH - 1);
        return error.label(span, remark);
    }
    error.at(span)
}
