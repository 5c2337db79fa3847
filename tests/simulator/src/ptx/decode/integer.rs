//! Integer, bit and predicate instructions.

use super::{Decoder, UNKNOWN};
use crate::ptx::tokens::Parsed;
use crate::ptx::{Kind, Type};

impl Decoder<'_, '_> {
    pub(super) fn integer(&mut self, name: &str, of: Type) -> Parsed {
        let (bits, sign) = (u64::from(of.bits), of.sign());
        match (name, of.kind) {
            ("and", Kind::Bits | Kind::Predicate) => self.lanewise(of, [of; 2], |[a, b]| a & b),
            ("or", Kind::Bits | Kind::Predicate) => self.lanewise(of, [of; 2], |[a, b]| a | b),
            ("xor", Kind::Bits | Kind::Predicate) => self.lanewise(of, [of; 2], |[a, b]| a ^ b),
            ("not", Kind::Bits | Kind::Predicate) => self.lanewise(of, [of], |[a]| !a),
            (_, Kind::Predicate) => Err(UNKNOWN.into()),
            ("setp", _) => self.compare_integers(of),
            ("shl", Kind::Bits) => {
                self.lanewise(
                    of,
                    [of, Type::U32],
                    |[a, count]| if count < 64 { a << count } else { 0 },
                )
            }
            ("shr", Kind::Signed) => self.lanewise(of, [of, Type::U32], move |[a, count]| {
                (of.extend(a) as i64 >> count.min(63)) as u64
            }),
            ("shr", _) => {
                self.lanewise(
                    of,
                    [of, Type::U32],
                    |[a, count]| if count < 64 { a >> count } else { 0 },
                )
            }
            (_, Kind::Bits) => self.bit_manipulation(name, of),
            ("addc" | "subc", _) => self.with_carry(of, name == "subc", true),
            ("add" | "sub", _) if self.modifiers.contains(&"cc") => {
                self.with_carry(of, name == "sub", false)
            }
            ("add", _) => self.lanewise(of, [of; 2], |[a, b]| a.wrapping_add(b)),
            ("sub", _) => self.lanewise(of, [of; 2], |[a, b]| a.wrapping_sub(b)),
            ("mul" | "mad", _) => self.multiply(of, name == "mad"),
            // Dividing by zero gives an unspecified value, and no trap.
            ("div", _) => self.lanewise(of, [of; 2], move |[a, b]| {
                of.integer(a).checked_div(of.integer(b)).unwrap_or(-1) as u64
            }),
            ("rem", _) => self.lanewise(of, [of; 2], move |[a, b]| {
                of.integer(a).checked_rem(of.integer(b)).unwrap_or(-1) as u64
            }),
            ("min", _) => self.lanewise(of, [of; 2], move |[a, b]| (a ^ sign).min(b ^ sign) ^ sign),
            ("max", _) => self.lanewise(of, [of; 2], move |[a, b]| (a ^ sign).max(b ^ sign) ^ sign),
            ("neg", Kind::Signed) => self.lanewise(of, [of], |[a]| a.wrapping_neg()),
            ("abs", Kind::Signed) => {
                self.lanewise(of, [of], move |[a]| (of.extend(a) as i64).unsigned_abs())
            }
            ("bfe", _) if bits >= 32 => {
                self.lanewise(of, [of, Type::U32, Type::U32], move |[a, start, length]| {
                    let length = length & 0xff;
                    let field = (of.integer(a) >> (start & 0xff).min(64)) as u64 & low_bits(length);
                    let negative =
                        sign != 0 && (1..64).contains(&length) && field >> (length - 1) == 1;
                    if negative { field | !low_bits(length) } else { field }
                })
            }
            _ => Err(UNKNOWN.into()),
        }
    }

    fn bit_manipulation(&mut self, name: &str, of: Type) -> Parsed {
        let unused = 64 - of.bits;
        match (name, of.bits) {
            ("popc", 32..) => self.lanewise(Type::U32, [of], |[a]| a.count_ones().into()),
            ("clz", 32..) => self.lanewise(Type::U32, [of], move |[a]| {
                a.leading_zeros().wrapping_sub(unused).into()
            }),
            ("brev", 32..) => self.lanewise(of, [of], move |[a]| a.reverse_bits() >> unused),
            ("bfi", 32..) => {
                self.lanewise(of, [of, of, Type::U32, Type::U32], |[field, into, start, length]| {
                    let start = start as u32 & 0xff;
                    let mask = low_bits(length & 0xff).unbounded_shl(start);
                    into & !mask | field.unbounded_shl(start) & mask
                })
            }
            ("prmt", 32) => self.lanewise(of, [of; 3], |[a, b, selectors]| {
                (0..4).fold(0, |result, index| {
                    let selector = selectors >> (4 * index);
                    let byte = ((b << 32 | a) >> (8 * (selector & 7))) & 0xff;
                    result
                        | (if selector & 8 == 0 { byte } else { (byte >> 7) * 0xff }) << (8 * index)
                })
            }),
            ("shf", 32) => {
                let (left, clamp) = (
                    self.require(&["l", "r"])? == "l",
                    self.require(&["clamp", "wrap"])? == "clamp",
                );
                self.lanewise(of, [of; 3], move |[low, high, count]| {
                    let count = if clamp { count.min(32) } else { count & 31 };
                    (high << 32 | low) >> if left { 32 - count } else { count }
                })
            }
            _ => Err(UNKNOWN.into()),
        }
    }

    fn compare_integers(&mut self, of: Type) -> Parsed {
        let relations: &[&str] = match of.kind {
            Kind::Bits => &["eq", "ne"],
            Kind::Signed => &["eq", "ne", "lt", "le", "gt", "ge"],
            _ => &["eq", "ne", "lt", "le", "gt", "ge", "lo", "ls", "hi", "hs"],
        };
        let (less, equal, greater) = match self.require(relations)? {
            "eq" => (0, 1, 0),
            "ne" => (1, 0, 1),
            "lt" | "lo" => (1, 0, 0),
            "le" | "ls" => (1, 1, 0),
            "gt" | "hi" => (0, 0, 1),
            _ => (0, 1, 1),
        };
        let sign = of.sign();
        self.lanewise(Type::PREDICATE, [of; 2], move |[a, b]| {
            let (a, b) = (a ^ sign, b ^ sign);
            u64::from(a < b) & less | u64::from(a == b) & equal | u64::from(a > b) & greater
        })
    }

    fn multiply(&mut self, of: Type, adds: bool) -> Parsed {
        let part =
            self.require(if of.bits < 64 { &["lo", "hi", "wide"] } else { &["lo", "hi"] })?;
        let result = if part == "wide" { Type { bits: 2 * of.bits, ..of } } else { of };
        if !adds {
            self.operands.push(super::Operand::Number(0, None));
        }
        if part == "hi" {
            self.lanewise(of, [of; 3], move |[a, b, c]| {
                ((of.integer(a).wrapping_mul(of.integer(b)) >> of.bits) as u64).wrapping_add(c)
            })
        } else {
            self.lanewise(result, [of, of, result], move |[a, b, c]| {
                of.extend(a).wrapping_mul(of.extend(b)).wrapping_add(c)
            })
        }
    }

    fn with_carry(&mut self, of: Type, subtracts: bool, reads_carry: bool) -> Parsed {
        let (destination, [a, b]) = self.signature(of, [of; 2])?;
        let carry_in = if reads_carry { self.symbols.carry } else { self.symbols.constant(0) };
        let exact = move |values: [u64; 3]| {
            let [a, b, carry] = values.map(i128::from);
            if subtracts { a - b - carry } else { a + b + carry }
        };
        // The destination may be a source, so the carry is found first and set last.
        let carry_out = self.symbols.temporary(Type::PREDICATE);
        self.compute(carry_out, [a, b, carry_in], move |values| {
            u64::from(exact(values) >> of.bits != 0)
        });
        self.compute(destination, [a, b, carry_in], move |values| exact(values) as u64 & of.mask());
        if self.take("cc") {
            self.compute(self.symbols.carry, [carry_out], |[carry]| carry);
        }
        Ok(())
    }
}

fn low_bits(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}
