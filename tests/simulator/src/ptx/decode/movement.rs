//! Instructions that move data: between registers, and to and from memory.

use super::float::Float;
use super::{Decoder, Operand, UNKNOWN};
use crate::memory::Access;
use crate::ptx::symbols::Symbol;
use crate::ptx::tokens::Parsed;
use crate::ptx::{Combine, Kind, LOCAL_WINDOW, Operation, Place, SHARED_WINDOW, Slot, Space, Type};

const SCOPES: [&str; 3] = ["cta", "gpu", "sys"];

impl<'a> Decoder<'a, '_> {
    pub(super) fn mov(&mut self) -> Parsed {
        let of = self.take_type()?;
        let part_of = |parts: &[Operand]| match (of.kind, parts.len() as u32) {
            (Kind::Bits, count @ (2 | 4)) if of.bits / count >= 8 => {
                Ok(Type { bits: of.bits / count, ..of })
            }
            _ => Err(UNKNOWN),
        };
        match self.operands()? {
            [Operand::Vector(parts), whole] => {
                let (part, whole) = (part_of(&parts)?, self.source(&whole, of)?);
                for (index, operand) in (0..).zip(&parts) {
                    let destination = self.destination(operand, part)?;
                    self.compute(destination, [whole], move |[whole]| {
                        whole >> (index * part.bits) & part.mask()
                    });
                }
            }
            [whole, Operand::Vector(parts)] => {
                let (part, whole) = (part_of(&parts)?, self.destination(&whole, of)?);
                let mut sources = [self.symbols.constant(0); 4];
                for (source, operand) in sources.iter_mut().zip(&parts) {
                    *source = self.source(operand, part)?;
                }
                self.compute(whole, sources, move |parts| {
                    parts.iter().rfold(0, |whole, low| whole << part.bits | low)
                });
            }
            [destination, source] => {
                let (destination, source) =
                    (self.destination(&destination, of)?, self.value_or_address(&source, of)?);
                self.compute(destination, [source], |[value]| value);
            }
        }
        Ok(())
    }

    fn value_or_address(&mut self, operand: &Operand, of: Type) -> Parsed<Slot> {
        if let Operand::Name(name, offset) = *operand
            && let Symbol::Variable { address, .. } = self.symbols.resolve(name)?
        {
            return Ok(self.symbols.constant(address.wrapping_add(offset) & of.mask()));
        }
        self.source(operand, of)
    }

    pub(super) fn select(&mut self) -> Parsed {
        let of = self.take_type()?;
        self.lanewise(
            of,
            [of, of, Type::PREDICATE],
            |[a, b, condition]| if condition != 0 { a } else { b },
        )
    }

    pub(super) fn convert_address(&mut self) -> Parsed {
        self.require(&["u64"])?;
        let window = match self.space() {
            Space::Generic => return Err(UNKNOWN.into()),
            Space::Global | Space::Constant => 0,
            Space::Shared => SHARED_WINDOW,
            Space::Local => LOCAL_WINDOW,
        };
        let shift = if self.take("to") { window.wrapping_neg() } else { window };
        let [destination, source] = self.operands()?;
        let (destination, source) = (
            self.destination(&destination, Type::U64)?,
            self.value_or_address(&source, Type::U64)?,
        );
        self.compute(destination, [source], move |[address]| address.wrapping_add(shift));
        Ok(())
    }

    pub(super) fn load(&mut self) -> Parsed {
        let [values, address] = self.operands()?;
        let (element, values) = self.elements(values)?;
        let destinations = values
            .iter()
            .map(|value| self.target(value, element, true))
            .collect::<Parsed<Vec<_>>>()?;
        if self.take("param") {
            if let Some(argument) = self.argument(&address, element, destinations.len())? {
                let register = destinations[0];
                self.compute(register.slot, [argument], move |[value]| {
                    element.widen_into(register, value & element.mask())
                });
                return Ok(());
            }
            let start = self.parameter_offset(&address, element.bytes() * destinations.len())?;
            for (destination, offset) in
                destinations.into_iter().zip((start..).step_by(element.bytes()))
            {
                self.emit(Operation::LoadParameter { destination, offset, element });
            }
            return Ok(());
        }
        self.take_any(&["ca", "cg", "cs", "lu", "cv", "volatile", "weak"]);
        let access = if self.modifiers.contains(&"global") && self.take("nc") {
            Access::NonCoherentLoad
        } else if self.take_any(&["relaxed", "acquire"]).is_some() {
            self.require(&SCOPES).map(|_| Access::AtomicLoad)?
        } else {
            Access::Load
        };
        let place = self.place(&address, element, access)?;
        self.emit(Operation::Load { place, destinations });
        Ok(())
    }

    fn parameter_offset(&mut self, address: &Operand, size: usize) -> Parsed<usize> {
        if let Operand::Address(address) = address
            && let Operand::Name(name, offset) = **address
            && let Symbol::Parameter(bytes) = self.symbols.resolve(name)?
            && (offset as usize).saturating_add(size) <= bytes.len()
            && (bytes.start + offset as usize).is_multiple_of(size)
        {
            return Ok(bytes.start + offset as usize);
        }
        Err("expected an aligned address within a parameter".into())
    }

    pub(super) fn store(&mut self) -> Parsed {
        let [address, values] = self.operands()?;
        let (element, values) = self.elements(values)?;
        let sources = values
            .iter()
            .map(|value| self.wide_source(value, element))
            .collect::<Parsed<Vec<_>>>()?;
        if self.take("param") {
            let argument = self.argument(&address, element, sources.len())?;
            let argument =
                argument.ok_or("expected a parameter of a call or of a device function")?;
            self.compute(argument, [sources[0]], |[value]| value);
            return Ok(());
        }
        self.take_any(&["wb", "cg", "cs", "wt", "volatile", "weak"]);
        let access = match self.take_any(&["relaxed", "release"]) {
            Some(_) => self.require(&SCOPES).map(|_| Access::AtomicStore)?,
            None => Access::Store,
        };
        let place = self.place(&address, element, access)?;
        self.emit(Operation::Store { place, sources });
        Ok(())
    }

    pub(super) fn atomic(&mut self, returns: bool) -> Parsed {
        let of = self.take_type()?;
        self.take_any(&["relaxed", "acquire", "release", "acq_rel"]);
        self.take_any(&SCOPES);
        let name =
            self.require(&["add", "min", "max", "inc", "dec", "and", "or", "xor", "exch", "cas"])?;
        if !returns {
            self.operands.insert(0, Operand::Name("_", 0));
        }
        if name != "cas" {
            self.operands.extend(self.operands.last().cloned());
        }
        let [destination, address, first, second] = self.operands()?;
        let place = self.place(&address, of, Access::AtomicUpdate)?;
        let operands = [self.source(&first, of)?, self.source(&second, of)?];
        let (destination, combine) =
            (self.destination(&destination, of)?, combiner(name, of, place.space).ok_or(UNKNOWN)?);
        self.emit(Operation::Atomic { place, destination, operands, combine });
        Ok(())
    }

    fn elements(&mut self, values: Operand<'a>) -> Parsed<(Type, Vec<Operand<'a>>)> {
        let element = self.take_type()?;
        let count =
            self.take_any(&["v2", "v4"]).map_or(1, |vector| if vector == "v2" { 2 } else { 4 });
        let values = if let Operand::Vector(values) = values { values } else { vec![values] };
        if values.len() != count || !(1..=16).contains(&(count * element.bytes())) {
            return Err(format!("expected {count} values of 1 to 16 bytes in all"));
        }
        Ok((element, values))
    }

    fn space(&mut self) -> Space {
        match self.take_any(&["global", "const", "shared", "local"]) {
            Some("global") => Space::Global,
            Some("const") => Space::Constant,
            Some("shared") => Space::Shared,
            Some(_) => Space::Local,
            None => Space::Generic,
        }
    }

    pub(super) fn place(
        &mut self,
        address: &Operand,
        element: Type,
        access: Access,
    ) -> Parsed<Place> {
        let Operand::Address(address) = address else { return Err("expected an address".into()) };
        let mut space = self.space();
        let (base, offset) = match **address {
            Operand::Number(address, None) => (self.symbols.constant(address), 0),
            Operand::Name(name, offset) if i32::try_from(offset as i64).is_ok() => {
                match self.symbols.resolve(name)? {
                    Symbol::Register(slot, Type { bits: 32 | 64, .. }) => (slot, offset),
                    Symbol::Variable { space: home, address, .. }
                        if space == home || space == Space::Generic =>
                    {
                        space = home;
                        (self.symbols.constant(address), offset)
                    }
                    _ => return Err(format!("`{name}` is no address in this state space")),
                }
            }
            _ => return Err("expected an address with an offset of at most 32 bits".into()),
        };
        Ok(Place { space, base, offset, element, access })
    }
}

fn combiner(name: &str, of: Type, space: Space) -> Option<Combine> {
    let sign = of.sign();
    Some(match (name, of.kind, of.bits) {
        ("cas", Kind::Bits, 16..) => {
            Box::new(|old, expected, new| if old == expected { new } else { old })
        }
        (_, _, ..32) => return None,
        ("add", Kind::Float, 64) => {
            Box::new(|old, a, _| (f64::decode(old) + f64::decode(a)).encode())
        }
        ("add", Kind::Float, _) => {
            // In global memory the hardware flushes subnormals.
            let flush = move |value: f32| {
                if value.is_subnormal() && space != Space::Shared {
                    0f32.copysign(value)
                } else {
                    value
                }
            };
            Box::new(move |old, a, _| {
                flush(flush(f32::decode(old)) + flush(f32::decode(a))).encode()
            })
        }
        ("add", Kind::Signed | Kind::Unsigned, _) => Box::new(|old, a, _| old.wrapping_add(a)),
        ("min", Kind::Signed | Kind::Unsigned, _) => {
            Box::new(move |old, a, _| (old ^ sign).min(a ^ sign) ^ sign)
        }
        ("max", Kind::Signed | Kind::Unsigned, _) => {
            Box::new(move |old, a, _| (old ^ sign).max(a ^ sign) ^ sign)
        }
        ("inc", Kind::Unsigned, 32) => {
            Box::new(|old, limit, _| if old >= limit { 0 } else { old + 1 })
        }
        ("dec", Kind::Unsigned, 32) => {
            Box::new(|old, limit, _| if old == 0 || old > limit { limit } else { old - 1 })
        }
        ("and", Kind::Bits, _) => Box::new(|old, a, _| old & a),
        ("or", Kind::Bits, _) => Box::new(|old, a, _| old | a),
        ("xor", Kind::Bits, _) => Box::new(|old, a, _| old ^ a),
        ("exch", Kind::Bits, _) => Box::new(|_, a, _| a),
        _ => return None,
    })
}
