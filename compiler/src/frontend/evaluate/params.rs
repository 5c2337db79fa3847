//! Consts and params, and the `-D` values that replace the latter.

use num_bigint::BigInt;
use stencilc_grammar::syntax::Binding;
use stencilc_plan::{Diagnostic, Param, Result};

use super::Evaluator;
use crate::frontend::symbols::builtins::type_named;
use crate::frontend::symbols::{Global, Meaning, nearest};
use crate::frontend::terms::{INTEGER, Kind, Op, Stage, Value};
use crate::wording::quoted;

impl<'a> Evaluator<'a> {
    pub fn check_defines(&mut self) -> Result<()> {
        let is_param = |global: &Global<'_>| {
            matches!(global.meaning, Meaning::Constant { is_param: true, .. })
        };
        let params = self.globals.iter().filter(|(_, global)| is_param(global));
        let params: Vec<_> = params.map(|(&name, _)| name).collect();
        let Some((name, _)) =
            self.request.defines.iter().find(|it| !params.contains(&it.0.as_str()))
        else {
            return Ok(());
        };
        self.bad_define = true;
        let error = Diagnostic::error(format!("-D {name}: the program has no param `{name}`"));
        Err(match (self.global(name), nearest(name, params.iter().copied())) {
            (Some(global), _) => error
                .label(global.span, format!("this is {}", global.meaning.noun()))
                .help("-D replaces only what is declared with `param`"),
            (_, Some(near)) => error.help(format!("did you mean `{near}`?")),
            _ if params.is_empty() => error.help("it has no params at all"),
            _ => error.help(format!("its params are {}", quoted(params))),
        })
    }

    pub fn constant_value(
        &mut self,
        global: Global<'a>,
        binding: &'a Binding,
        is_param: bool,
    ) -> Result<Value> {
        if let Some(&value) = self.constants.get(&global.site()) {
            return Ok(value);
        }
        let mut value = self.in_declaration(global.site(), |this| {
            this.eval_as(&binding.value, |this, value| {
                if !this.is_known(value) {
                    let what = format!("the value of `{}`", binding.name.text);
                    let help = "name any other expression with `let`";
                    return Err(this.not_constant_with(&what, value, help));
                }
                if is_param && (this.kind(value) == Kind::List || this.as_axis(value).is_some()) {
                    let error = this.mismatch("a number, truth value, string or type", value);
                    return Err(error.help("make the list a `const`, of params if need be"));
                }
                Ok(value)
            })
        })?;
        let mut defines = self.request.defines.iter().rev();
        if let Some((name, text)) = defines.find(|it| is_param && it.0 == binding.name.text) {
            let defined =
                self.algebra.about(global.span, || self.define_value(self.kind(value), text));
            value = defined.map_err(|mut error| {
                self.bad_define = true;
                error.message = format!("-D {name}={text}: {}", error.message);
                error.label(global.span, "the param is declared here")
            })?;
        }
        self.constants.insert(global.site(), value);
        Ok(value)
    }

    /// Whether a value is made of constants and axes.
    fn is_known(&self, value: Value) -> bool {
        match self[value].op {
            _ if self.stage(value) == Stage::Constant => true,
            Op::List => self[value].operands.iter().all(|&item| self.is_known(item)),
            _ => self.as_axis(value).is_some(),
        }
    }

    /// What `text` means as the value of a param of this kind.
    fn define_value(&mut self, kind: Kind, text: &str) -> Result<Value> {
        let word = text.trim();
        match kind {
            Kind::Text => return self.literal(text),
            Kind::Type => return self.type_value(type_named(word)?),
            Kind::Truth => {
                let truth = word.parse::<bool>().map_err(|_| {
                    Diagnostic::error("the param is a truth value").help("write `true` or `false`")
                })?;
                return self.constant(truth);
            }
            _ => {}
        }
        let digits = word.replace('_', "");
        let value = match (digits.parse::<BigInt>(), digits.parse::<f64>()) {
            (Ok(integer), _) if !kind.is_real() => {
                self.wide_integer(integer.try_into().unwrap_or(i128::MAX))?
            }
            (_, Ok(real)) if real.is_finite() => self.constant(real)?,
            _ => {
                return Err(Diagnostic::error("the param is a number")
                    .help("write a number such as `64`, `0.5` or `1e-3`"));
            }
        };
        if kind == INTEGER { Ok(value) } else { self.convert(value, kind, "the param") }
    }

    pub fn record_param(&mut self, global: Global<'a>, binding: &Binding, value: Value) {
        let value = match &self[value].op {
            Op::Constant(scalar) => format!("{scalar:?}"),
            Op::Type(ty) => ty.to_string(),
            Op::Literal(text) => text.to_string(),
            _ => return,
        };
        self.params.push(Param { name: binding.name.text.clone(), value, span: global.span });
    }
}
