//! Calls of device functions, and the parameters that carry their arguments and results.

use super::{Decoder, Operand};
use crate::ptx::symbols::Symbol;
use crate::ptx::tokens::Parsed;
use crate::ptx::{Call, Operation, Slot, Type};

impl Decoder<'_, '_> {
    pub(super) fn call(&mut self) -> Parsed {
        use Operand::{List, Name};
        self.take("uni");
        let operands = std::mem::take(&mut self.operands);
        let (results, name, arguments): (&[_], _, &[_]) = match operands.as_slice() {
            [List(results), Name(name, 0), List(arguments)] => (results, name, arguments),
            [List(results), Name(name, 0)] => (results, name, &[]),
            [Name(name, 0), List(arguments)] => (&[], name, arguments),
            [Name(name, 0)] => (&[], name, &[]),
            _ => return Err("wrong operands".into()),
        };
        let Symbol::Function(function, signature) = self.symbols.resolve(name)? else {
            return Err(format!("`{name}` is not a function"));
        };
        let arguments = self.passed(arguments, &signature.arguments)?;
        let results = self.passed(results, &signature.results)?;
        self.emit(Operation::Call(Box::new(Call { function, arguments, results })));
        Ok(())
    }

    fn passed(&mut self, names: &[&str], widths: &[u32]) -> Parsed<Vec<Slot>> {
        if names.len() != widths.len() {
            return Err(format!("expected {} parameters, found {}", widths.len(), names.len()));
        }
        let slot = |(name, &wanted): (&&str, &u32)| match self.symbols.resolve(name)? {
            Symbol::Argument(slot, bits) if bits == wanted => Ok(slot),
            _ => Err(format!("`{name}` is not a parameter of {wanted} bits")),
        };
        names.iter().zip(widths).map(slot).collect()
    }

    /// The slot of the argument or result that `ld.param` or `st.param` names, if it names one.
    pub(super) fn argument(
        &mut self,
        address: &Operand,
        element: Type,
        count: usize,
    ) -> Parsed<Option<Slot>> {
        let Operand::Address(address) = address else { return Ok(None) };
        let Operand::Name(name, offset) = **address else { return Ok(None) };
        let Symbol::Argument(slot, bits) = self.symbols.resolve(name)? else { return Ok(None) };
        if offset != 0 || count != 1 || element.bits > bits {
            return Err(format!("expected one value at the start of `{name}`, and no wider"));
        }
        Ok(Some(slot))
    }
}
