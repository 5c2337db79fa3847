//! What goes into a call and comes out of it, and the program's variables.

use itertools::Itertools;
use stencilc_plan::{Attribute, LoadTarget, Passed, Ranks, Scalar, Start, Type};
use stencilc_runtime::execute;

use super::{Error, Simulation};

/// A value for a parameter. Make it with `.into()`, or with [`Simulation::argument`].
#[derive(Clone, Copy, Debug)]
pub struct Argument(pub(super) Given);

#[derive(Clone, Copy, Debug)]
pub(super) enum Given {
    Scalar(Scalar),
    Array(LoadTarget),
}

impl Given {
    /// What an export takes, to get this as it is.
    pub fn passed(self) -> Passed {
        match self {
            Self::Scalar(value) => Passed::Scalar(value.ty),
            Self::Array(target) => Passed::Array(target),
        }
    }
}

/// What a proc returns, or what a variable holds.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub enum Value {
    /// The result of a stencil, an exchange, or a proc without `return`.
    Nothing,
    /// A plain integer.
    Integer(i64),
    /// A plain real.
    Real(f64),
    /// A truth value.
    Truth(bool),
    /// A string.
    Text(String),
    /// A list, which no variable holds.
    List(Vec<Value>),
}

macro_rules! scalars {
    ($($from:ty as $wide:ty => $variant:ident),*) => {$(
        impl From<$from> for Argument {
            fn from(value: $from) -> Self {
                Self(Given::Scalar(<$wide>::from(value).into()))
            }
        }

        impl From<$from> for Value {
            fn from(value: $from) -> Self {
                Self::$variant(value.into())
            }
        }
    )*};
}

scalars!(i32 as i64 => Integer, i64 as i64 => Integer, f32 as f64 => Real, f64 as f64 => Real, bool as bool => Truth);

impl Value {
    pub(super) fn of(value: execute::Value) -> Self {
        match value {
            execute::Value::Scalar(it) if it.ty == Type::Bool => Self::Truth(it.is_true()),
            execute::Value::Scalar(it) if it.ty.is_real() => Self::Real(it.as_f64()),
            execute::Value::Scalar(it) => Self::Integer(it.as_i64()),
            execute::Value::Text(text) => Self::Text(text),
            execute::Value::List(items) => Self::List(items.into_iter().map(Self::of).collect()),
        }
    }

    pub(super) fn of_attribute(attribute: &Attribute) -> Self {
        let number = |it: &Scalar| Self::of(execute::Value::Scalar(*it));
        match attribute {
            Attribute::Text(text) => Self::Text(text.clone()),
            Attribute::Number(it) => number(it),
            Attribute::List(all) => Self::List(all.iter().map(number).collect()),
        }
    }

    fn noun(&self) -> &'static str {
        match self {
            Self::Nothing => "nothing",
            Self::Integer(_) => "an integer",
            Self::Real(_) => "a real",
            Self::Truth(_) => "a truth value",
            Self::Text(_) => "a string",
            Self::List(_) => "a list",
        }
    }
}

/// # Variables
///
/// These are the `var`s among the program's declarations.
impl Simulation {
    /// Their names.
    pub fn variables(&self) -> Vec<&str> {
        self.program().variables.iter().map(|it| it.name.as_str()).collect()
    }

    /// The value of one.
    pub fn variable(&self, name: &str) -> Result<Value, Error> {
        Ok(Value::of(self.session.variable(self.program(), self.variable_index(name)?)))
    }

    /// A variable keeps its kind, but an integer serves for a real. Unless all ranks set the same value,
    /// the next call fails.
    pub fn set_variable(&mut self, name: &str, value: impl Into<Value>) -> Result<(), Error> {
        let value = match (self.variable(name)?, value.into()) {
            (Value::Integer(_), Value::Integer(it)) => Start::Scalar(it.into()),
            (Value::Real(_), Value::Integer(it)) => Start::Scalar((it as f64).into()),
            (Value::Real(_), Value::Real(it)) => Start::Scalar(it.into()),
            (Value::Truth(_), Value::Truth(it)) => Start::Scalar(it.into()),
            (Value::Text(_), Value::Text(it)) => Start::Text(it),
            (held, given) => {
                return Err(Error::saying(format!(
                    "`{name}` holds {}, but is given {}",
                    held.noun(),
                    given.noun()
                )));
            }
        };
        let index = self.variable_index(name)?;
        let program = &self.running.borrow_owner().code.plan().program;
        self.session.set_variable(program, index, &value);
        Ok(())
    }

    /// A field or a buffer, to be passed by name. A level's field is called `"u[2]"`.
    pub fn argument(&self, name: &str) -> Result<Argument, Error> {
        let part = super::part::locate(name.into(), self.code().plan(), self.world().rank());
        Ok(Argument(Given::Array(part.map_err(Error::of)?.target)))
    }

    fn variable_index(&self, name: &str) -> Result<usize, Error> {
        let found = self.program().variables.iter().find_position(|it| it.name == name);
        found
            .map(|it| it.0)
            .ok_or_else(|| Error::saying(format!("the program has no variable `{name}`")))
    }
}
