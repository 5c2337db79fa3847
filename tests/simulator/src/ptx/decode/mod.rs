//! Turns one instruction into operations on slots, checking its operands' types.
//!
//! Invariant: every modifier is consumed by the code that implements it; one left over is an error.

mod call;
mod control;
mod convert;
mod copy;
mod float;
mod integer;
mod movement;

use super::symbols::{Symbol, Symbols};
use super::tokens::{Parsed, Tokens};
use super::{
    Compute, Instruction, Kind, Lanes, Operation, Register, SPECIAL_REGISTERS, Slot, Type, WARP,
};

const UNKNOWN: &str = "unknown instruction";

/// `first` is the token that was already read: `@` or the opcode.
pub fn decode_instruction<'a>(
    first: &'a str,
    tokens: &mut Tokens<'a>,
    symbols: &mut Symbols,
) -> Parsed {
    let line = tokens.line();
    let (guard, opcode) = match first {
        "@" => (Some((!tokens.accept("!"), tokens.name()?)), tokens.next()?),
        _ => (None, first),
    };
    let operands = if tokens.peek() == Some(";") { Vec::new() } else { tokens.list(operand)? };
    tokens.expect(";")?;
    let mut parts = opcode.split('.');
    let name = parts.next().unwrap_or_default();
    let mut decoder = Decoder { symbols, modifiers: parts.collect(), operands, line, guard: None };
    if let Some((wanted, predicate)) = guard {
        decoder.guard =
            Some((decoder.source(&Operand::Name(predicate, 0), Type::PREDICATE)?, wanted));
    }
    decoder.decode(name).map_err(|cause| format!("`{opcode}`: {cause}"))
}

#[derive(Clone)]
enum Operand<'a> {
    /// A register, label or variable, and an offset.
    Name(&'a str, u64),
    /// The bits, and the width if it is a float.
    Number(u64, Option<u32>),
    Address(Box<Operand<'a>>),
    Vector(Vec<Operand<'a>>),
    /// The arguments or results of a call.
    List(Vec<&'a str>),
    Negated(&'a str),
    Pair(&'a str, &'a str),
}

fn operand<'a>(tokens: &mut Tokens<'a>) -> Parsed<Operand<'a>> {
    if tokens.accept("[") {
        let address = scalar(tokens)?;
        tokens.expect("]").map(|()| Operand::Address(Box::new(address)))
    } else if tokens.accept("{") {
        let elements = tokens.list(scalar)?;
        tokens.expect("}").map(|()| Operand::Vector(elements))
    } else if tokens.accept("(") {
        let names =
            if tokens.peek() == Some(")") { Vec::new() } else { tokens.list(Tokens::name)? };
        tokens.expect(")").map(|()| Operand::List(names))
    } else {
        scalar(tokens)
    }
}

fn scalar<'a>(tokens: &mut Tokens<'a>) -> Parsed<Operand<'a>> {
    if tokens.at_number() {
        return tokens.number().map(|(value, float_bits)| Operand::Number(value, float_bits));
    }
    Ok(match tokens.next()? {
        "!" => Operand::Negated(tokens.name()?),
        name if tokens.accept("|") => Operand::Pair(name, tokens.name()?),
        name => Operand::Name(name, if tokens.accept("+") { tokens.integer()? } else { 0 }),
    })
}

struct Decoder<'a, 'kernel> {
    symbols: &'kernel mut Symbols,
    modifiers: Vec<&'a str>,
    operands: Vec<Operand<'a>>,
    line: u32,
    guard: Option<(Slot, bool)>,
}

impl<'a> Decoder<'a, '_> {
    fn decode(&mut self, name: &str) -> Parsed {
        if let Some(modifier) = self.take_any(&["approx", "full", "ftz"]) {
            return Err(format!("`.{modifier}` does not give the IEEE result"));
        }
        if let Some(index) = self.modifiers.iter().position(|&space| space == "shared::cta") {
            self.since("`::cta`", 78, 30)?;
            self.modifiers[index] = "shared";
        }
        if matches!(name, "bar" | "barrier" | "shfl" | "vote" | "exit") {
            self.symbols.only_in_kernel("it")?;
        }
        match name {
            "call" => self.call(),
            "mov" => self.mov(),
            "selp" => self.select(),
            "cvta" => self.convert_address(),
            "ld" => self.load(),
            "st" => self.store(),
            "atom" | "red" => self.atomic(name == "atom"),
            "cp" => self.copy(),
            "cvt" => self.convert(),
            "bra" | "brx" | "ret" | "exit" | "trap" => self.jump(name),
            "bar" | "barrier" => self.barrier(),
            "membar" | "fence" => self.fence(),
            "shfl" => self.shuffle(),
            "vote" => self.vote(),
            _ => match self.take_type()? {
                Type { kind: Kind::Float, bits: 32 } => self.float::<f32>(name),
                Type { kind: Kind::Float, .. } => self.float::<f64>(name),
                Type { bits: 8, .. } => Err(UNKNOWN.into()),
                integer => self.integer(name, integer),
            },
        }?;
        self.modifiers
            .first()
            .map_or(Ok(()), |modifier| Err(format!("{UNKNOWN} modifier `.{modifier}`")))
    }

    /// Refuses a feature in a module of an earlier PTX version or target than these.
    fn since(&self, feature: &str, version: u32, target: u32) -> Parsed {
        let dialect = self.symbols.dialect;
        if dialect.version < version {
            Err(format!("{feature} needs PTX {}.{}", version / 10, version % 10))
        } else if dialect.target < target {
            Err(format!("{feature} needs sm_{target}"))
        } else {
            Ok(())
        }
    }

    fn take_any(&mut self, choices: &[&str]) -> Option<&'a str> {
        let index = self.modifiers.iter().position(|modifier| choices.contains(modifier))?;
        Some(self.modifiers.remove(index))
    }

    fn take(&mut self, modifier: &str) -> bool {
        self.take_any(&[modifier]).is_some()
    }

    fn require(&mut self, choices: &[&str]) -> Parsed<&'a str> {
        self.take_any(choices)
            .ok_or_else(|| format!("{UNKNOWN}: it needs .{}", choices.join(" or .")))
    }

    fn take_type(&mut self) -> Parsed<Type> {
        let index = self
            .modifiers
            .iter()
            .position(|modifier| Type::named(modifier).is_some())
            .ok_or(UNKNOWN)?;
        Ok(Type::named(self.modifiers.remove(index)).ok_or(UNKNOWN)?)
    }

    fn operands<const N: usize>(&self) -> Parsed<[Operand<'a>; N]> {
        self.operands.clone().try_into().map_err(|_| format!("expected {N} operands"))
    }

    /// A register that can hold `wanted`. Only loads, stores and conversions may use a wider one.
    fn register(
        &mut self,
        operand: &Operand,
        wanted: Type,
        may_be_wider: bool,
    ) -> Parsed<Register> {
        let Operand::Name(name, 0) = *operand else { return Err("expected a register".into()) };
        let Symbol::Register(slot, declared) = self.symbols.resolve(name)? else {
            return Err(format!("`{name}` is not a register"));
        };
        let wider = may_be_wider && wanted.kind != Kind::Float && declared.bits > wanted.bits;
        let untyped = declared.kind == Kind::Bits || wanted.kind == Kind::Bits;
        let same_family = untyped || (declared.kind == Kind::Float) == (wanted.kind == Kind::Float);
        if same_family && (declared.bits == wanted.bits || wider) {
            Ok(Register { slot, bits: declared.bits })
        } else {
            Err(format!("`{name}` has the wrong type"))
        }
    }

    fn target(&mut self, operand: &Operand, wanted: Type, may_be_wider: bool) -> Parsed<Register> {
        if let Operand::Name("_", 0) = operand {
            return Ok(Register { slot: self.symbols.temporary(wanted), bits: wanted.bits });
        }
        let register = self.register(operand, wanted, may_be_wider)?;
        if register.slot < SPECIAL_REGISTERS.len() {
            Err("a special register is read-only".into())
        } else {
            Ok(register)
        }
    }

    fn destination(&mut self, operand: &Operand, wanted: Type) -> Parsed<Slot> {
        Ok(self.target(operand, wanted, false)?.slot)
    }

    fn source(&mut self, operand: &Operand, wanted: Type) -> Parsed<Slot> {
        let value = match *operand {
            Operand::Number(value, None) if wanted.kind == Kind::Predicate => u64::from(value != 0),
            Operand::Number(value, None) if wanted.kind != Kind::Float => value & wanted.mask(),
            Operand::Number(value, Some(bits)) if bits == wanted.bits => value,
            Operand::Number(..) => return Err("a literal has the wrong type".into()),
            Operand::Negated(name) if wanted == Type::PREDICATE => {
                let (predicate, negated) =
                    (self.source(&Operand::Name(name, 0), wanted)?, self.symbols.temporary(wanted));
                self.compute(negated, [predicate], |[predicate]| predicate ^ 1);
                return Ok(negated);
            }
            _ => return Ok(self.register(operand, wanted, false)?.slot),
        };
        Ok(self.symbols.constant(value))
    }

    /// As `source`, but bits above those of `wanted` may be set.
    fn wide_source(&mut self, operand: &Operand, wanted: Type) -> Parsed<Slot> {
        match operand {
            Operand::Name(..) => Ok(self.register(operand, wanted, true)?.slot),
            _ => self.source(operand, wanted),
        }
    }

    /// The slots of an instruction of the form `result, source...`.
    fn signature<const N: usize>(
        &mut self,
        result: Type,
        sources: [Type; N],
    ) -> Parsed<(Slot, [Slot; N])> {
        let operands = std::mem::take(&mut self.operands);
        if operands.len() != N + 1 {
            return Err(format!("expected {} operands", N + 1));
        }
        let mut slots = [0; N];
        for (index, wanted) in sources.into_iter().enumerate() {
            slots[index] = self.source(&operands[index + 1], wanted)?;
        }
        Ok((self.destination(&operands[0], result)?, slots))
    }

    /// An instruction whose result in each lane is `function` of that lane's sources, cut to width.
    fn lanewise<const N: usize>(
        &mut self,
        result: Type,
        sources: [Type; N],
        function: impl LaneFunction<N>,
    ) -> Parsed {
        let (destination, sources) = self.signature(result, sources)?;
        let mask = result.mask();
        self.compute(destination, sources, move |values| function(values) & mask);
        Ok(())
    }

    fn compute<const N: usize>(
        &mut self,
        destination: Slot,
        sources: [Slot; N],
        function: impl LaneFunction<N>,
    ) {
        self.emit(Operation::Compute { destination, compute: vectorise(sources, function) });
    }

    fn emit(&mut self, operation: Operation) {
        self.symbols.kernel.instructions.push(Instruction {
            line: self.line,
            guard: self.guard,
            operation,
        });
    }
}

/// It also runs on the junk in inactive lanes, so it must not panic on any value.
trait LaneFunction<const N: usize>: Fn([u64; N]) -> u64 + Copy + Send + Sync + 'static {}
impl<const N: usize, F: Fn([u64; N]) -> u64 + Copy + Send + Sync + 'static> LaneFunction<N> for F {}

fn vectorise<const N: usize>(sources: [Slot; N], function: impl LaneFunction<N>) -> Compute {
    // Without the instruction, each lane of an `fma` is a library call.
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") {
        #[target_feature(enable = "avx2,fma")]
        fn wide<const N: usize>(
            sources: [Slot; N],
            function: impl LaneFunction<N>,
            registers: &[Lanes],
            result: &mut Lanes,
        ) {
            each_lane(sources, function, registers, result);
        }
        // SAFETY: the processor has both features.
        return Box::new(move |registers, result| unsafe {
            wide(sources, function, registers, result)
        });
    }
    Box::new(move |registers, result| each_lane(sources, function, registers, result))
}

#[inline(always)]
fn each_lane<const N: usize>(
    sources: [Slot; N],
    function: impl LaneFunction<N>,
    registers: &[Lanes],
    result: &mut Lanes,
) {
    let mut lane = 0;
    while lane < WARP {
        let (mut values, mut index) = ([0; N], 0);
        while index < N {
            values[index] = registers[sources[index]][lane];
            index += 1;
        }
        result[lane] = function(values);
        lane += 1;
    }
}
