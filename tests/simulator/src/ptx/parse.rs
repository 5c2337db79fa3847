//! Reads a module's directives, variables, kernels and functions. Variables get their memory as they
//! are read.

use super::decode::decode_instruction;
use super::functions::{Functions, Signature};
use super::symbols::{Scope, Symbol, Symbols, UNPLACED, declare};
use super::tokens::{Parsed, Tokens};
use super::{
    DYNAMIC_SHARED, Dialect, Function, Instruction, Kernel, Module, Operation, Slot, Space, Type,
};
use crate::fault::{Outcome, Status};
use crate::memory::Memory;
use crate::settings::{
    DEFAULT_SHARED_BYTES, MAX_CONSTANT_BYTES, Settings, max_parameter_bytes, version,
};
use std::sync::Arc;

pub fn parse_module(text: &[u8], settings: &Settings, memory: &mut Memory) -> Outcome<Module> {
    if let Some(line) = text.split(|&byte| byte == b'\n').position(|line| !line.is_ascii()) {
        return Err(
            Status::InvalidPtx.because(format!("PTX line {}: a character outside ASCII", line + 1))
        );
    }
    let mut parser = Parser {
        tokens: Tokens::new(str::from_utf8(text).expect("ASCII is UTF-8")),
        memory,
        module: Module { kernels: Vec::new(), variables: Vec::new() },
        scope: Scope::new(),
        kernels: Vec::new(),
        functions: Functions::default(),
        within: String::new(),
        shared_variables: 0,
        constant_bytes: 0,
        dialect: Dialect::default(),
    };
    let header = parser.header(settings.capability);
    if parser.dialect.version > settings.newest_ptx() {
        return Err(Status::UnsupportedPtxVersion.quietly());
    }
    let Err(cause) = header.and_then(|()| parser.declarations()) else {
        return Ok(parser.module);
    };
    for &address in &parser.module.variables {
        parser.memory.free(address)?;
    }
    let Parser { within, tokens, .. } = parser;
    Err(Status::InvalidPtx.because(format!("{within}PTX line {}: {cause}", tokens.line())))
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    memory: &'a mut Memory,
    module: Module,
    scope: Scope,
    /// These join the module once all functions are known.
    kernels: Vec<Kernel>,
    functions: Functions,
    /// How an error names the kernel or function that is being read.
    within: String,
    shared_variables: u64,
    constant_bytes: u64,
    dialect: Dialect,
}

struct Declaration {
    name: String,
    element: Type,
    alignment: u64,
    /// Zero for `name[]`.
    size: u64,
}

impl Parser<'_> {
    fn header(&mut self, capability: u32) -> Parsed {
        self.tokens.expect(".version")?;
        self.dialect.version = version(self.tokens.next()?).ok_or("a version is MAJOR.MINOR")?;
        self.tokens.expect(".target")?;
        let target = self.tokens.next()?;
        match target.strip_prefix("sm_").and_then(|number| number.parse::<u32>().ok()) {
            None => return Err(format!("unknown target `{target}`")),
            Some(needed) if needed > capability => {
                return Err(format!("{target} is newer than the device, sm_{capability}"));
            }
            Some(needed) => self.dialect.target = needed,
        }
        self.tokens.expect(".address_size")?;
        self.tokens.expect("64")
    }

    fn declarations(&mut self) -> Parsed {
        while self.tokens.peek().is_some() {
            self.within.clear();
            let external = self.tokens.accept(".extern");
            let _ = self.tokens.accept(".visible") || self.tokens.accept(".weak");
            let (name, symbol) = match self.tokens.next()? {
                ".shared" => self.shared_variable(external)?,
                _ if external => return Err("an external symbol that nothing defines".into()),
                ".global" => self.initialised_variable(Space::Global)?,
                ".const" => self.initialised_variable(Space::Constant)?,
                ".entry" => {
                    let kernel = self.kernel()?;
                    self.kernels.push(kernel);
                    continue;
                }
                ".func" => {
                    self.function()?;
                    continue;
                }
                other => return Err(format!("unknown directive `{other}`")),
            };
            declare(&mut self.scope, name, symbol)?;
        }
        self.within.clear();
        let functions = std::mem::take(&mut self.functions).finish()?;
        let link = |kernel| Arc::new(Kernel { functions: Arc::clone(&functions), ..kernel });
        self.module.kernels = self.kernels.drain(..).map(link).collect();
        Ok(())
    }

    fn element_type(&mut self) -> Parsed<Type> {
        let token = self.tokens.next()?;
        token
            .strip_prefix('.')
            .and_then(Type::named)
            .ok_or_else(|| format!("unknown type `{token}`"))
    }

    fn declaration(&mut self) -> Parsed<Declaration> {
        let alignment = if self.tokens.accept(".align") { self.tokens.integer()? } else { 1 };
        let element = self.element_type()?;
        if self.tokens.accept(".ptr") {
            self.tokens.accept(".global");
            if self.tokens.accept(".align") {
                self.tokens.integer()?;
            }
        }
        let name = self.tokens.name()?.to_owned();
        let mut size = element.bytes() as u64;
        while self.tokens.accept("[") {
            size = size.saturating_mul(if self.tokens.at_number() {
                self.tokens.integer()?
            } else {
                0
            });
            self.tokens.expect("]")?;
        }
        if size > 1 << 32 || !alignment.is_power_of_two() || alignment > 1 << 16 {
            return Err(format!("`{name}` has an impossible size or alignment"));
        }
        Ok(Declaration { name, element, alignment: alignment.max(element.bytes() as u64), size })
    }

    fn shared_variable(&mut self, dynamic: bool) -> Parsed<(String, Symbol)> {
        let Declaration { name, size, .. } = self.declaration()?;
        self.tokens.expect(";")?;
        self.shared_variables += 1;
        // The gaps keep an overrun from landing in the next variable.
        let (address, size) =
            if dynamic { (DYNAMIC_SHARED, 0) } else { (self.shared_variables << 17, size) };
        Ok((name, Symbol::Variable { space: Space::Shared, address, size }))
    }

    fn initialised_variable(&mut self, space: Space) -> Parsed<(String, Symbol)> {
        let Declaration { name, element, size, .. } = self.declaration()?;
        let mut bytes = Vec::new();
        if self.tokens.accept("=") {
            let braced = self.tokens.accept("{");
            for (value, _) in self.tokens.list(Tokens::number)? {
                bytes.extend(&value.to_le_bytes()[..element.bytes()]);
            }
            if braced {
                self.tokens.expect("}")?;
            }
        }
        self.tokens.expect(";")?;
        if bytes.len() as u64 > size {
            return Err(format!("`{name}` has more values than room"));
        }
        self.constant_bytes += if space == Space::Constant { size } else { 0 };
        if self.constant_bytes > MAX_CONSTANT_BYTES {
            return Err(format!("more than {MAX_CONSTANT_BYTES} bytes of constant memory"));
        }
        let allocation = self.memory.allocate(size);
        let address = allocation.base;
        allocation.constant = space == Space::Constant;
        allocation.fill(address, size as usize, 0);
        allocation.write(address, &bytes);
        self.module.variables.push(address);
        Ok((name, Symbol::Variable { space, address, size }))
    }

    fn kernel(&mut self) -> Parsed<Kernel> {
        let name = self.tokens.name()?;
        self.within = format!("kernel {name}, ");
        if self.kernels.iter().any(|kernel| kernel.name == name) {
            return Err(format!("`{name}` is declared twice"));
        }
        let mut symbols = Symbols::new(name, self.scope.clone(), self.dialect)?;
        self.parameters(&mut symbols)?;
        self.launch_bounds(&mut symbols.kernel)?;
        let kernel = self.body(symbols)?;
        if kernel.static_shared_bytes() > DEFAULT_SHARED_BYTES {
            return Err(format!("more than {DEFAULT_SHARED_BYTES} bytes of static shared memory"));
        }
        Ok(kernel)
    }

    fn function(&mut self) -> Parsed {
        let mut symbols = Symbols::new("", self.scope.clone(), self.dialect)?;
        symbols.in_function = true;
        let (results, result_bits) = self.arguments(&mut symbols)?;
        let name = self.tokens.name()?;
        self.within = format!("function {name}, ");
        let (arguments, argument_bits) = self.arguments(&mut symbols)?;
        let signature = Signature { arguments: argument_bits, results: result_bits };
        let number = self.functions.declare(&mut self.scope, name, signature)?;
        if self.tokens.accept(";") {
            return Ok(());
        }
        self.tokens.expect("{")?;
        symbols.kernel.name = name.to_owned();
        let code = self.body(symbols)?;
        self.functions.define(number, Function { code, arguments, results })
    }

    /// The slots and widths of a function's arguments or results. An empty list may be left out.
    fn arguments(&mut self, symbols: &mut Symbols) -> Parsed<(Vec<Slot>, Vec<u32>)> {
        let mut arguments = Vec::new();
        if self.tokens.accept("(") {
            while !self.tokens.accept(")") {
                if !arguments.is_empty() {
                    self.tokens.expect(",")?;
                }
                self.tokens.expect(".param")?;
                arguments.push(self.argument(symbols)?);
            }
        }
        Ok(arguments.into_iter().unzip())
    }

    fn argument(&mut self, symbols: &mut Symbols) -> Parsed<(Slot, u32)> {
        let Declaration { name, element, size, .. } = self.declaration()?;
        if size != element.bytes() as u64 {
            return Err(format!("`{name}`: only scalars are supported as parameters of calls"));
        }
        let slot = symbols.temporary(element);
        symbols.declare(name, Symbol::Argument(slot, element.bits))?;
        Ok((slot, element.bits))
    }

    /// Reads on from just after the opening brace.
    fn body(&mut self, mut symbols: Symbols) -> Parsed<Kernel> {
        let outside = symbols.scopes.len();
        symbols.scopes.push(Scope::new());
        while symbols.scopes.len() > outside {
            self.statement(&mut symbols)?;
        }
        let mut kernel = symbols.kernel;
        kernel.instructions.push(Instruction {
            line: self.tokens.line(),
            guard: None,
            operation: Operation::Exit,
        });
        if let Some((label, _)) =
            symbols.labels.iter().find(|&(_, &label)| kernel.labels[label] == UNPLACED)
        {
            return Err(format!("there is no label `{label}`"));
        }
        Ok(kernel)
    }

    fn parameters(&mut self, symbols: &mut Symbols) -> Parsed {
        self.tokens.expect("(")?;
        let mut end = 0usize;
        while !self.tokens.accept(")") {
            if !symbols.kernel.parameters.is_empty() {
                self.tokens.expect(",")?;
            }
            self.tokens.expect(".param")?;
            let Declaration { name, alignment, size, .. } = self.declaration()?;
            let start = end.next_multiple_of(alignment as usize);
            end = start + size as usize;
            let most = max_parameter_bytes(self.dialect.version);
            if end > most {
                return Err(format!("more than {most} bytes of parameters"));
            }
            symbols.kernel.parameters.push(start..end);
            symbols.declare(name, Symbol::Parameter(start..end))?;
        }
        Ok(())
    }

    fn launch_bounds(&mut self, kernel: &mut Kernel) -> Parsed {
        while !self.tokens.accept("{") {
            let directive = self.tokens.next()?;
            let numbers = self.tokens.list(Tokens::integer)?;
            let extents =
                [0, 1, 2].map(|axis| numbers.get(axis).map_or(1, |&extent| extent as u32));
            match directive {
                ".maxntid" => {
                    kernel.max_threads = Some(extents.into_iter().fold(1, u32::saturating_mul))
                }
                ".reqntid" => kernel.required_block = Some(extents),
                ".minnctapersm" | ".maxnreg" => {}
                _ => return Err(format!("unknown directive `{directive}`")),
            }
        }
        Ok(())
    }

    fn statement(&mut self, symbols: &mut Symbols) -> Parsed {
        match self.tokens.next()? {
            "{" => symbols.scopes.push(Scope::new()),
            "}" => drop(symbols.scopes.pop()),
            ".reg" => self.registers(symbols)?,
            ".shared" => {
                let (name, symbol) = self.shared_variable(false)?;
                symbols.declare(name, symbol)?;
            }
            ".param" => {
                self.argument(symbols)?;
                self.tokens.expect(";")?;
            }
            ".local" => {
                symbols.only_in_kernel("local memory")?;
                let Declaration { name, alignment, size, .. } = self.declaration()?;
                self.tokens.expect(";")?;
                let address = symbols.kernel.local_bytes.next_multiple_of(alignment);
                symbols.kernel.local_bytes = address + size;
                symbols.declare(name, Symbol::Variable { space: Space::Local, address, size })?;
            }
            ".pragma" => {
                self.tokens.list(Tokens::next)?;
                self.tokens.expect(";")?;
            }
            name if self.tokens.accept(":") => self.label(name, symbols)?,
            first => decode_instruction(first, &mut self.tokens, symbols)?,
        }
        Ok(())
    }

    fn registers(&mut self, symbols: &mut Symbols) -> Parsed {
        let declared = self.element_type()?;
        self.tokens.list(|tokens| {
            let name = tokens.name()?;
            if !tokens.accept("<") {
                return symbols.declare_register(name.to_owned(), declared);
            }
            (0..tokens.integer()?).try_for_each(|number| {
                symbols.declare_register(format!("{name}{number}"), declared)
            })?;
            tokens.expect(">")
        })?;
        self.tokens.expect(";")
    }

    fn label(&mut self, name: &str, symbols: &mut Symbols) -> Parsed {
        if self.tokens.accept(".branchtargets") {
            let labels = self.tokens.list(|tokens| Ok(symbols.label(tokens.name()?)))?;
            self.tokens.expect(";")?;
            return symbols.declare(name.to_owned(), Symbol::BranchTargets(labels));
        }
        let label = symbols.label(name);
        let earlier =
            std::mem::replace(&mut symbols.kernel.labels[label], symbols.kernel.instructions.len());
        if earlier == UNPLACED { Ok(()) } else { Err(format!("`{name}` is declared twice")) }
    }
}
