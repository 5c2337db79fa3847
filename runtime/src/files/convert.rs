//! Converts NumPy's numbers to a field's type as an assignment does, a chunk at a time.

use npyz::{DType, Endianness, TypeChar};
use stencilc_plan::Type;

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Dtype {
    kind: TypeChar,
    pub bytes: usize,
    big_endian: bool,
}

impl Dtype {
    /// Fails with what else than numbers the array holds.
    pub fn of(dtype: &DType) -> Result<Self, &'static str> {
        let DType::Plain(plain) = dtype else { return Err("records") };
        let (kind, bytes) = (plain.type_char(), plain.size_field() as usize);
        match (kind, bytes) {
            (TypeChar::Bool, 1)
            | (TypeChar::Int | TypeChar::Uint, 1 | 2 | 4 | 8)
            | (TypeChar::Float, 2 | 4 | 8 | 16) => {
                Ok(Self { kind, bytes, big_endian: plain.endianness() == Endianness::Big })
            }
            (TypeChar::Complex, _) => Err("complex numbers"),
            (TypeChar::Object, _) => Err("Python objects"),
            (TypeChar::ByteStr | TypeChar::UnicodeStr, _) => Err("strings"),
            _ => Err("values"),
        }
    }

    pub fn native(ty: Type) -> Self {
        let kind = match ty {
            Type::Bool => TypeChar::Bool,
            Type::U8 => TypeChar::Uint,
            Type::I32 | Type::I64 => TypeChar::Int,
            Type::F32 | Type::F64 => TypeChar::Float,
        };
        Self { kind, bytes: ty.bytes(), big_endian: false }
    }

    pub fn is_real(self) -> bool {
        self.kind == TypeChar::Float
    }

    /// Converts all of `raw`, which it may spoil, into `dense`.
    pub fn convert(self, raw: &mut [u8], target: Type, dense: &mut [u8]) {
        macro_rules! from {
            ($read:expr) => {
                match target {
                    Type::Bool | Type::U8 => self.map(raw, dense, |x| [$read(x) as u8]),
                    Type::I32 => self.map(raw, dense, |x| ($read(x) as i32).to_le_bytes()),
                    Type::I64 => self.map(raw, dense, |x| ($read(x) as i64).to_le_bytes()),
                    Type::F32 => self.map(raw, dense, |x| ($read(x) as f32).to_le_bytes()),
                    Type::F64 => self.map(raw, dense, |x| ($read(x) as f64).to_le_bytes()),
                }
            };
        }
        match (self.kind, self.bytes) {
            (TypeChar::Bool, _) => from!(truth),
            (TypeChar::Int, 1) => from!(i8::from_le_bytes),
            (TypeChar::Int, 2) => from!(i16::from_le_bytes),
            (TypeChar::Int, 4) => from!(i32::from_le_bytes),
            (TypeChar::Int, _) => from!(i64::from_le_bytes),
            (TypeChar::Uint, 1) => from!(u8::from_le_bytes),
            (TypeChar::Uint, 2) => from!(u16::from_le_bytes),
            (TypeChar::Uint, 4) => from!(u32::from_le_bytes),
            (TypeChar::Uint, _) => from!(u64::from_le_bytes),
            (_, 2) => from!(half),
            (_, 4) => from!(f32::from_le_bytes),
            (_, 8) => from!(f64::from_le_bytes),
            _ => from!(extended),
        }
    }

    fn map<const FROM: usize, const TO: usize>(
        self,
        raw: &mut [u8],
        dense: &mut [u8],
        convert: impl Fn([u8; FROM]) -> [u8; TO],
    ) {
        let values = raw.as_chunks_mut().0;
        if self.big_endian {
            values.iter_mut().for_each(|value: &mut [u8; FROM]| value.reverse());
        }
        for (converted, value) in dense.as_chunks_mut().0.iter_mut().zip(values) {
            *converted = convert(*value);
        }
    }
}

fn truth([byte]: [u8; 1]) -> u8 {
    u8::from(byte != 0)
}

fn power_of_two(exponent: i64) -> f64 {
    f64::from_bits(((exponent + 1023) as u64) << 52)
}

/// IEEE 754's binary16.
fn half(bytes: [u8; 2]) -> f64 {
    let bits = u16::from_le_bytes(bytes);
    let size = match (i64::from(bits >> 10 & 0x1f), f64::from(bits & 0x3ff)) {
        (0x1f, 0.0) => f64::INFINITY,
        (0x1f, _) => f64::NAN,
        (0, fraction) => fraction * power_of_two(-24),
        (biased, fraction) => (1024.0 + fraction) * power_of_two(biased - 25),
    };
    if bits >> 15 == 1 { -size } else { size }
}

/// The `long double` of x86-64: 80 bits, with an explicit leading one, and padding.
fn extended(bytes: [u8; 16]) -> f64 {
    let bits = u128::from_le_bytes(bytes);
    let size = match ((bits >> 64 & 0x7fff) as i64, bits as u64) {
        (0x7fff, mantissa) if mantissa << 1 == 0 => f64::INFINITY,
        (0x7fff, _) => f64::NAN,
        (biased, mantissa) => {
            // Two factors, as one could be out of range.
            let unit = (biased - 16383 - 63).clamp(-2000, 2000);
            mantissa as f64 * power_of_two(unit / 2) * power_of_two(unit - unit / 2)
        }
    };
    if bits >> 79 & 1 == 1 { -size } else { size }
}
