//! The device functions of a module, which may be declared before they are defined.

use super::Function;
use super::symbols::{Scope, Symbol, declare};
use super::tokens::Parsed;
use std::sync::Arc;

/// The widths in bits of a function's parameters.
#[derive(Clone, PartialEq)]
pub struct Signature {
    pub arguments: Vec<u32>,
    pub results: Vec<u32>,
}

/// Each function's name and, once it has been read, its definition.
#[derive(Default)]
pub struct Functions(Vec<(String, Option<Function>)>);

impl Functions {
    /// Gives the function's number, which is that of any earlier declaration.
    pub fn declare(
        &mut self,
        scope: &mut Scope,
        name: &str,
        signature: Signature,
    ) -> Parsed<usize> {
        if let Some(Symbol::Function(number, earlier)) = scope.get(name) {
            let differs = || format!("`{name}` was declared with other parameters");
            return (*earlier == signature).then_some(*number).ok_or_else(differs);
        }
        declare(scope, name.to_owned(), Symbol::Function(self.0.len(), signature))?;
        self.0.push((name.to_owned(), None));
        Ok(self.0.len() - 1)
    }

    pub fn define(&mut self, number: usize, function: Function) -> Parsed {
        let (name, definition) = &mut self.0[number];
        definition.replace(function).map_or(Ok(()), |_| Err(format!("`{name}` is defined twice")))
    }

    pub fn finish(self) -> Parsed<Arc<[Function]>> {
        let defined = |(name, definition): (String, Option<Function>)| {
            definition.ok_or_else(|| format!("nothing defines the function `{name}`"))
        };
        self.0.into_iter().map(defined).collect()
    }
}
