//! The names in scope while a kernel is read, and the slots and labels that they stand for.

use super::functions::Signature;
use super::tokens::Parsed;
use super::{Dialect, Kernel, SPECIAL_REGISTERS, Slot, Space, Type};
use std::collections::HashMap;

/// What a register holds before it is written, so that using it spoils the result.
const JUNK: u64 = 0x7ff5_dead_7fa5_beef;
pub const UNPLACED: usize = usize::MAX;

#[derive(Clone)]
pub enum Symbol {
    Register(Slot, Type),
    Variable {
        space: Space,
        address: u64,
        size: u64,
    },
    Parameter(std::ops::Range<usize>),
    /// A parameter of a device function or of a call, and its width in bits.
    Argument(Slot, u32),
    Function(usize, Signature),
    BranchTargets(Vec<usize>),
}

pub type Scope = HashMap<String, Symbol>;

pub struct Symbols {
    pub kernel: Kernel,
    pub scopes: Vec<Scope>,
    pub labels: HashMap<String, usize>,
    pub carry: Slot,
    pub in_function: bool,
    pub(super) dialect: Dialect,
    constants: HashMap<u64, Slot>,
}

impl Symbols {
    pub(super) fn new(name: &str, module_scope: Scope, dialect: Dialect) -> Parsed<Symbols> {
        let mut symbols = Symbols {
            kernel: Kernel { name: name.to_owned(), ..Kernel::default() },
            scopes: vec![module_scope, Scope::new()],
            labels: HashMap::new(),
            carry: 0,
            in_function: false,
            dialect,
            constants: HashMap::new(),
        };
        for name in SPECIAL_REGISTERS {
            symbols.declare_register(name.to_owned(), Type::U32)?;
        }
        symbols.carry = symbols.temporary(Type::PREDICATE);
        Ok(symbols)
    }

    pub fn declare(&mut self, name: String, symbol: Symbol) -> Parsed {
        declare(self.scopes.last_mut().expect("the module's scope is never closed"), name, symbol)
    }

    pub fn declare_register(&mut self, name: String, declared: Type) -> Parsed {
        let slot = self.temporary(declared);
        self.declare(name, Symbol::Register(slot, declared))
    }

    pub fn temporary(&mut self, declared: Type) -> Slot {
        self.kernel.registers.push(JUNK & declared.mask());
        self.kernel.registers.len() - 1
    }

    pub fn constant(&mut self, value: u64) -> Slot {
        *self.constants.entry(value).or_insert_with(|| {
            self.kernel.registers.push(value);
            self.kernel.registers.len() - 1
        })
    }

    pub fn label(&mut self, name: &str) -> usize {
        *self.labels.entry(name.to_owned()).or_insert_with(|| {
            self.kernel.labels.push(UNPLACED);
            self.kernel.labels.len() - 1
        })
    }

    pub fn only_in_kernel(&self, what: &str) -> Parsed {
        if self.in_function {
            Err(format!("{what} is not supported in a device function"))
        } else {
            Ok(())
        }
    }

    pub fn resolve(&mut self, name: &str) -> Parsed<Symbol> {
        let symbol = self.scopes.iter().rev().find_map(|scope| scope.get(name));
        let symbol = symbol.ok_or_else(|| format!("`{name}` is not declared"))?;
        if let Symbol::Variable { space: Space::Shared, address, size } = *symbol
            && size > 0
            && !self.kernel.shared.contains(&(address, size))
        {
            self.only_in_kernel("static shared memory")?;
            self.kernel.shared.push((address, size));
        }
        Ok(symbol.clone())
    }
}

pub fn declare(scope: &mut Scope, name: String, symbol: Symbol) -> Parsed {
    if scope.contains_key(&name) {
        return Err(format!("`{name}` is declared twice"));
    }
    scope.insert(name, symbol);
    Ok(())
}
