//! Machine types and single values.

use std::fmt;

use half::{bf16, f16};
use serde::{Deserialize, Serialize};

/// A plain integer is an `I64` and a plain real an `F64`. In memory a `Bool` is a byte, 0 or 1.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Type {
    Bool,
    U8,
    I32,
    I64,
    /// Like `BF16`, it is only stored, and computes as `F32`.
    F16,
    BF16,
    F32,
    F64,
}

impl Type {
    pub fn bytes(self) -> usize {
        match self {
            Self::Bool | Self::U8 => 1,
            Self::F16 | Self::BF16 => 2,
            Self::I32 | Self::F32 => 4,
            Self::I64 | Self::F64 => 8,
        }
    }

    /// The type in which arithmetic on stored values of this one is done.
    pub fn computed(self) -> Self {
        match self {
            Self::Bool | Self::U8 => Self::I32,
            Self::F16 | Self::BF16 => Self::F32,
            _ => self,
        }
    }

    /// The type that holds a value of this one in memory.
    pub fn stored(self) -> Self {
        if self == Self::Bool { Self::U8 } else { self }
    }

    /// The type in which two values meet: a real before an integer, and then the wider.
    pub fn promoted(self, other: Self) -> Self {
        std::cmp::max_by_key(self.computed(), other.computed(), |ty| (ty.is_real(), ty.bytes()))
    }

    /// This type, and those that differ from it only in width.
    pub fn widths(self) -> &'static [Self] {
        match self {
            Self::Bool => &[Self::Bool],
            Self::U8 | Self::I32 | Self::I64 => &[Self::U8, Self::I32, Self::I64],
            Self::F16 | Self::BF16 | Self::F32 | Self::F64 => {
                &[Self::F32, Self::F64, Self::F16, Self::BF16]
            }
        }
    }

    pub fn is_real(self) -> bool {
        matches!(self, Self::F16 | Self::BF16 | Self::F32 | Self::F64)
    }

    pub fn is_half(self) -> bool {
        matches!(self, Self::F16 | Self::BF16)
    }
}

impl fmt::Display for Type {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Bool => "bool",
            Self::U8 => "u8",
            Self::I32 => "i32",
            Self::I64 => "i64",
            Self::F16 => "f16",
            Self::BF16 => "bf16",
            Self::F32 => "f32",
            Self::F64 => "f64",
        })
    }
}

/// A value, compared by its bits. Integers are kept sign-extended, a narrow real in the low bits.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Scalar {
    pub ty: Type,
    pub bits: u64,
}

impl Scalar {
    pub fn zero(ty: Type) -> Self {
        Self { ty, bits: 0 }
    }

    /// `value`, wrapped into the integer type `ty` or rounded to the real one.
    pub fn integer(ty: Type, value: i64) -> Self {
        let bits = match ty {
            Type::Bool => u64::from(value != 0),
            Type::U8 => u64::from(value as u8),
            Type::I32 => i64::from(value as i32) as u64,
            Type::I64 => value as u64,
            Type::F16 | Type::BF16 => return Self::from(value as f32).cast(ty),
            Type::F32 => u64::from((value as f32).to_bits()),
            Type::F64 => (value as f64).to_bits(),
        };
        Self { ty, bits }
    }

    /// `value`, rounded to the real type `ty` or cut toward zero and saturated to the integer one.
    pub fn real(ty: Type, value: f64) -> Self {
        match ty {
            Type::Bool => (value != 0.0).into(),
            Type::U8 => Self::integer(ty, i64::from(value as u8)),
            Type::I32 => Self::integer(ty, i64::from(value as i32)),
            Type::I64 => (value as i64).into(),
            Type::F16 => Self { ty, bits: f16::from_f32(value as f32).to_bits().into() },
            Type::BF16 => Self { ty, bits: bf16::from_f32(value as f32).to_bits().into() },
            Type::F32 => (value as f32).into(),
            Type::F64 => value.into(),
        }
    }

    pub fn cast(self, ty: Type) -> Self {
        match self.ty {
            _ if self.ty == ty => self,
            _ if self.ty.is_real() => Self::real(ty, self.as_f64()),
            _ => Self::integer(ty, self.as_i64()),
        }
    }

    pub fn as_f64(self) -> f64 {
        match self.ty {
            Type::F16 => f16::from_bits(self.bits as u16).into(),
            Type::BF16 => bf16::from_bits(self.bits as u16).into(),
            Type::F32 => f64::from(f32::from_bits(self.bits as u32)),
            Type::F64 => f64::from_bits(self.bits),
            _ => self.bits as i64 as f64,
        }
    }

    pub fn as_i64(self) -> i64 {
        if self.ty.is_real() { self.as_f64() as i64 } else { self.bits as i64 }
    }

    /// Whether it is a real other than 0, a subnormal, an infinity or a NaN.
    pub fn is_normal(self) -> bool {
        match self.ty {
            Type::F32 => f32::from_bits(self.bits as u32).is_normal(),
            Type::F64 => f64::from_bits(self.bits).is_normal(),
            _ => false,
        }
    }

    pub fn is_true(self) -> bool {
        self.bits != 0
    }

    /// Reads the little-endian element at the start of `bytes`.
    pub fn read(ty: Type, bytes: &[u8]) -> Self {
        let mut word = [0; 8];
        word[..ty.bytes()].copy_from_slice(&bytes[..ty.bytes()]);
        let bits = u64::from_le_bytes(word);
        if ty.is_real() { Self { ty, bits } } else { Self::integer(ty, bits as i64) }
    }

    /// Writes the little-endian element at the start of `bytes`.
    pub fn write(self, bytes: &mut [u8]) {
        bytes[..self.ty.bytes()].copy_from_slice(&self.bits.to_le_bytes()[..self.ty.bytes()]);
    }
}

impl From<bool> for Scalar {
    fn from(value: bool) -> Self {
        Self { ty: Type::Bool, bits: u64::from(value) }
    }
}

impl From<i64> for Scalar {
    fn from(value: i64) -> Self {
        Self { ty: Type::I64, bits: value as u64 }
    }
}

impl From<f32> for Scalar {
    fn from(value: f32) -> Self {
        Self { ty: Type::F32, bits: u64::from(value.to_bits()) }
    }
}

impl From<f64> for Scalar {
    fn from(value: f64) -> Self {
        Self { ty: Type::F64, bits: value.to_bits() }
    }
}

impl fmt::Debug for Scalar {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.ty {
            Type::Bool => write!(f, "{}", self.is_true()),
            Type::F16 | Type::BF16 | Type::F32 => write!(f, "{:?}", self.as_f64() as f32),
            Type::F64 => write!(f, "{:?}", self.as_f64()),
            _ => write!(f, "{}", self.as_i64()),
        }
    }
}
