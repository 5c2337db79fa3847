//! `cvt`, with every rounding and saturation.

use super::float::Float;
use super::{Decoder, UNKNOWN};
use crate::ptx::tokens::Parsed;
use crate::ptx::{Kind, Type};
use std::cmp::Ordering;

#[derive(Clone, Copy)]
enum Rounding {
    Nearest,
    TowardZero,
    Down,
    Up,
}

impl Decoder<'_, '_> {
    pub(super) fn convert(&mut self) -> Parsed {
        if self.modifiers.contains(&"f16") {
            return self.convert_half();
        }
        let (to, from) = (self.take_type()?, self.take_type()?);
        let [destination, source] = self.operands()?;
        let (register, source) =
            (self.target(&destination, to, true)?, [self.wide_source(&source, from)?]);
        let (slot, saturates) = (register.slot, self.take("sat"));
        let clamp = move |value: i128| {
            let clamped = value.clamp(to.integer(to.sign()), to.integer(to.mask() ^ to.sign()));
            to.widen_into(register, clamped as u64 & to.mask())
        };
        match (from.kind, to.kind) {
            (Kind::Bits | Kind::Predicate, _) | (_, Kind::Bits | Kind::Predicate) => {
                return Err(UNKNOWN.into());
            }
            (Kind::Float, Kind::Float) if to.bits < from.bits => {
                let rounding = self.rounding(["rn", "rz", "rm", "rp"])?;
                self.compute(slot, source, move |[a]| {
                    let exact = f64::from_bits(a);
                    rounding
                        .correct(to, f64::from(exact as f32), |nearest| nearest.partial_cmp(&exact))
                });
            }
            (Kind::Float, Kind::Float) if to.bits > from.bits || self.modifiers.is_empty() => {
                self.compute(slot, source, move |[a]| encode(to, decode(from, a)));
            }
            (Kind::Float, Kind::Float) => {
                let rounding = self.rounding(["rni", "rzi", "rmi", "rpi"])?;
                self.compute(slot, source, move |[a]| {
                    encode(to, rounding.to_whole(decode(from, a)))
                });
            }
            (Kind::Float, _) => {
                let rounding = self.rounding(["rni", "rzi", "rmi", "rpi"])?;
                let nan = to.widen_into(
                    register,
                    u64::from(from.bits == 64 || to.bits == 64) << (to.bits - 1),
                );
                self.compute(slot, source, move |[a]| match decode(from, a) {
                    value if value.is_nan() => nan,
                    value => clamp(rounding.to_whole(value) as i128),
                });
            }
            (_, Kind::Float) => {
                let rounding = self.rounding(["rn", "rz", "rm", "rp"])?;
                self.compute(slot, source, move |[a]| {
                    let exact = from.integer(a & from.mask());
                    let nearest =
                        if to.bits == 32 { f64::from(exact as f32) } else { exact as f64 };
                    rounding.correct(to, nearest, |nearest| Some((nearest as i128).cmp(&exact)))
                });
            }
            _ if saturates => {
                self.compute(slot, source, move |[a]| clamp(from.integer(a & from.mask())))
            }
            _ => self.compute(slot, source, move |[a]| {
                to.widen_into(register, from.extend(a & from.mask()) & to.mask())
            }),
        }
        if saturates && to.kind == Kind::Float {
            self.compute(slot, [slot], move |[a]| {
                if decode(to, a) > 0.0 { encode(to, decode(to, a).min(1.0)) } else { 0 }
            });
        }
        Ok(())
    }

    /// Between `f16`, which lies in a `.b16` register, and `f32`.
    fn convert_half(&mut self) -> Parsed {
        let [half, single] =
            [(Kind::Bits, 16), (Kind::Float, 32)].map(|(kind, bits)| Type { kind, bits });
        let (to, from) = match std::mem::take(&mut self.modifiers)[..] {
            ["f32", "f16"] => (single, half),
            ["rn", "f16", "f32"] => (half, single),
            _ => return Err(UNKNOWN.into()),
        };
        let [destination, source] = self.operands()?;
        let (slot, source) = (self.destination(&destination, to)?, [self.source(&source, from)?]);
        self.compute(slot, source, move |[a]| {
            if to == half { encode_half(decode(from, a)) } else { encode(to, decode_half(a)) }
        });
        Ok(())
    }

    fn rounding(&mut self, names: [&str; 4]) -> Parsed<Rounding> {
        Ok(match self.require(&names)?.as_bytes()[1] {
            b'n' => Rounding::Nearest,
            b'z' => Rounding::TowardZero,
            b'm' => Rounding::Down,
            _ => Rounding::Up,
        })
    }
}

impl Rounding {
    fn to_whole(self, value: f64) -> f64 {
        match self {
            Rounding::Nearest => value.round_ties_even(),
            Rounding::TowardZero => value.trunc(),
            Rounding::Down => value.floor(),
            Rounding::Up => value.ceil(),
        }
    }

    /// Encodes `nearest`, or its neighbour where it lies on the wrong side of the exact value.
    fn correct(
        self,
        to: Type,
        nearest: f64,
        compare_with_exact: impl Fn(f64) -> Option<Ordering>,
    ) -> u64 {
        let (away, toward) = if nearest.is_sign_negative() {
            (Ordering::Less, Ordering::Greater)
        } else {
            (Ordering::Greater, Ordering::Less)
        };
        let wrong_side = match self {
            Rounding::Nearest => return encode(to, nearest),
            Rounding::TowardZero => away,
            Rounding::Down => Ordering::Greater,
            Rounding::Up => Ordering::Less,
        };
        match compare_with_exact(nearest).filter(|&side| side == wrong_side) {
            None => encode(to, nearest),
            Some(side) if side == toward => encode(to, nearest) + 1,
            Some(_) => encode(to, nearest) - 1,
        }
    }
}

fn decode(from: Type, bits: u64) -> f64 {
    if from.bits == 32 { f32::decode(bits).into() } else { f64::decode(bits) }
}

fn encode(to: Type, value: f64) -> u64 {
    if to.bits == 32 { (value as f32).encode() } else { value.encode() }
}

fn decode_half(bits: u64) -> f64 {
    let size = match ((bits >> 10 & 0x1f) as i32, (bits & 0x3ff) as f64) {
        (0x1f, 0.0) => f64::INFINITY,
        (0x1f, _) => f64::NAN,
        (0, fraction) => fraction * 2_f64.powi(-24),
        (biased, fraction) => (1024.0 + fraction) * 2_f64.powi(biased - 25),
    };
    if bits >> 15 & 1 == 1 { -size } else { size }
}

fn encode_half(value: f64) -> u64 {
    if value.is_nan() {
        return 0x7fff;
    }
    let exponent = ((value.abs().to_bits() >> 52) as i32 - 1023).clamp(-14, 16);
    // A carry out of the fraction raises the exponent, in the end to that of infinity.
    let units = (value.abs() * 2_f64.powi(10 - exponent)).round_ties_even().min(2048.0) as u64;
    u64::from(value.is_sign_negative()) << 15
        | ((((exponent + 14) as u64) << 10) + units).min(0x7c00)
}
