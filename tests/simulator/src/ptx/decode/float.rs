//! Floating-point instructions, with IEEE results rounded to nearest.

use super::{Decoder, UNKNOWN};
use crate::ptx::tokens::Parsed;
use crate::ptx::{Kind, Type};
use std::num::FpCategory;
use std::ops::{Add, Div, Mul, Sub};

pub(super) trait Float:
    Copy
    + PartialOrd
    + Add<Output = Self>
    + Sub<Output = Self>
    + Mul<Output = Self>
    + Div<Output = Self>
    + 'static
{
    const TYPE: Type;
    const ONE: Self;
    fn decode(bits: u64) -> Self;
    fn encode(self) -> u64;
    fn fused(self, factor: Self, addend: Self) -> Self;
    fn root(self) -> Self;
    fn category(self) -> FpCategory;
}

macro_rules! float {
    ($float:ty, $bits:ty, $encode_nan:expr) => {
        impl Float for $float {
            const TYPE: Type = Type { kind: Kind::Float, bits: <$bits>::BITS };
            const ONE: Self = 1.0;
            #[inline(always)]
            fn decode(bits: u64) -> Self {
                Self::from_bits(bits as $bits)
            }
            #[inline(always)]
            fn encode(self) -> u64 {
                u64::from(if self.is_nan() { $encode_nan(self) } else { self.to_bits() })
            }
            #[inline(always)]
            fn fused(self, factor: Self, addend: Self) -> Self {
                self.mul_add(factor, addend)
            }
            #[inline(always)]
            fn root(self) -> Self {
                self.sqrt()
            }
            #[inline(always)]
            fn category(self) -> FpCategory {
                self.classify()
            }
        }
    };
}

// Single precision has one canonical NaN; double precision keeps payloads.
float!(f32, u32, |_| 0x7fff_ffff_u32);
float!(f64, u64, f64::to_bits);

impl Decoder<'_, '_> {
    pub(super) fn float<F: Float>(&mut self, name: &str) -> Parsed {
        let of = F::TYPE;
        let sign = 1 << (of.bits - 1);
        if matches!(name, "add" | "sub" | "mul" | "div" | "fma" | "mad" | "sqrt" | "rcp")
            && !self.take("rn")
        {
            return Err(
                "needs the rounding modifier `.rn`; with none, the assembler may fuse it".into()
            );
        }
        match name {
            "add" => self.lanewise(of, [of; 2], |[a, b]| (F::decode(a) + F::decode(b)).encode()),
            "sub" => self.lanewise(of, [of; 2], |[a, b]| (F::decode(a) - F::decode(b)).encode()),
            "mul" => self.lanewise(of, [of; 2], |[a, b]| (F::decode(a) * F::decode(b)).encode()),
            "div" => self.lanewise(of, [of; 2], |[a, b]| (F::decode(a) / F::decode(b)).encode()),
            "fma" | "mad" => self.lanewise(of, [of; 3], |[a, b, c]| {
                F::decode(a).fused(F::decode(b), F::decode(c)).encode()
            }),
            "sqrt" => self.lanewise(of, [of], |[a]| F::decode(a).root().encode()),
            "rcp" => self.lanewise(of, [of], |[a]| (F::ONE / F::decode(a)).encode()),
            "neg" => self.lanewise(of, [of], move |[a]| F::decode(a ^ sign).encode()),
            "abs" => self.lanewise(of, [of], move |[a]| F::decode(a & !sign).encode()),
            "copysign" => {
                self.lanewise(of, [of; 2], move |[from, onto]| from & sign | onto & !sign)
            }
            "min" | "max" => self.extremum::<F>(name == "min"),
            "setp" => self.compare_floats::<F>(),
            "testp" => self.classify::<F>(),
            _ => Err(UNKNOWN.into()),
        }
    }

    fn extremum<F: Float>(&mut self, least: bool) -> Parsed {
        let keeps_nan = F::TYPE.bits == 32 && self.take("NaN");
        self.lanewise(F::TYPE, [F::TYPE; 2], move |[a, b]| {
            let (left, right) = (F::decode(a), F::decode(b));
            match (left.category() == FpCategory::Nan, right.category() == FpCategory::Nan) {
                // Equal values differ at most in the sign of zero, and -0 is the lesser.
                (false, false) if left == right && least => a | b,
                (false, false) if left == right => a & b,
                (false, false) if (left < right) == least => a,
                (false, false) => b,
                (true, false) if !keeps_nan => b,
                (false, true) if !keeps_nan => a,
                _ => (left + right).encode(),
            }
        })
    }

    fn compare_floats<F: Float>(&mut self) -> Parsed {
        let relation = self.require(&[
            "eq", "ne", "lt", "le", "gt", "ge", "equ", "neu", "ltu", "leu", "gtu", "geu", "num",
            "nan",
        ])?;
        let (less, equal, greater) = match relation.trim_end_matches('u') {
            "eq" => (false, true, false),
            "ne" => (true, false, true),
            "lt" => (true, false, false),
            "le" => (true, true, false),
            "gt" => (false, false, true),
            "ge" => (false, true, true),
            "num" => (true, true, true),
            _ => (false, false, false),
        };
        let unordered = relation.ends_with('u') || relation == "nan";
        self.lanewise(Type::PREDICATE, [F::TYPE; 2], move |[a, b]| {
            let (a, b) = (F::decode(a), F::decode(b));
            u64::from(
                (a < b) & less
                    | (a == b) & equal
                    | (a > b) & greater
                    | !((a <= b) | (a > b)) & unordered,
            )
        })
    }

    fn classify<F: Float>(&mut self) -> Parsed {
        use FpCategory::{Infinite, Nan, Normal, Subnormal, Zero};
        let accepted: &[FpCategory] = match self.require(&[
            "finite",
            "infinite",
            "number",
            "notanumber",
            "normal",
            "subnormal",
        ])? {
            "finite" => &[Zero, Subnormal, Normal],
            "infinite" => &[Infinite],
            "number" => &[Zero, Subnormal, Normal, Infinite],
            "notanumber" => &[Nan],
            // The ISA counts zeros as normal.
            "normal" => &[Zero, Normal],
            _ => &[Subnormal],
        };
        self.lanewise(Type::PREDICATE, [F::TYPE], move |[a]| {
            accepted.contains(&F::decode(a).category()).into()
        })
    }
}
