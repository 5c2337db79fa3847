//! Converts NumPy's numbers to a field's type as an assignment does, a chunk at a time.

use stencilc_plan::{Scalar, Type};

#[derive(Clone, Copy, PartialEq, Eq)]
pub struct Dtype {
    kind: Kind,
    pub bytes: usize,
    big_endian: bool,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Kind {
    Bool,
    Int,
    Uint,
    Float,
    /// `bf16`, which only a checkpoint holds.
    Brain,
}

/// The codes and names of C's types, as NumPy has them on 64-bit Linux.
const ALIASES: [(&[&str], Kind, usize); 13] = [
    (&["?", "bool", "bool_", "bool8"], Kind::Bool, 1),
    (&["b", "byte"], Kind::Int, 1),
    (&["h", "short"], Kind::Int, 2),
    (&["i", "intc"], Kind::Int, 4),
    (&["l", "q", "n", "p", "long", "longlong", "int", "int_", "intp"], Kind::Int, 8),
    (&["B", "ubyte"], Kind::Uint, 1),
    (&["H", "ushort"], Kind::Uint, 2),
    (&["I", "uintc"], Kind::Uint, 4),
    (&["L", "Q", "N", "P", "ulong", "ulonglong", "uint", "uintp"], Kind::Uint, 8),
    (&["e", "half"], Kind::Float, 2),
    (&["f", "single"], Kind::Float, 4),
    (&["d", "double", "float", "float_"], Kind::Float, 8),
    (&["g", "longdouble", "longfloat"], Kind::Float, 16),
];

/// What stands before a size, and how many of its units make a byte.
const SIZED: [(&str, Kind, usize); 7] = [
    ("b", Kind::Bool, 1),
    ("i", Kind::Int, 1),
    ("u", Kind::Uint, 1),
    ("f", Kind::Float, 1),
    ("int", Kind::Int, 8),
    ("uint", Kind::Uint, 8),
    ("float", Kind::Float, 8),
];

impl Dtype {
    /// Takes what `numpy.dtype` does. Fails with what else than numbers the array holds.
    pub fn named(descr: &str) -> Result<Self, &'static str> {
        // In front stand the byte order and, as in `(1,)f8`, the shape of an element.
        let name = descr.trim_start_matches(|it: char| "<>=|(), ".contains(it) || it.is_numeric());
        let (front, name) = (&descr[..descr.len() - name.len()], name.trim_end());
        if name.contains(',')
            || front.split(|it: char| !it.is_numeric()).any(|n| !matches!(n, "" | "1"))
        {
            return Err("records");
        }
        let alias = ALIASES.into_iter().find(|(names, ..)| names.contains(&name));
        let sized = SIZED.into_iter().find_map(|(prefix, kind, units)| {
            let size: usize = name.strip_prefix(prefix)?.trim_start().parse().ok()?;
            size.is_multiple_of(units).then_some((kind, size / units))
        });
        match alias.map(|(_, kind, bytes)| (kind, bytes)).or(sized) {
            Some(
                found @ ((Kind::Bool, 1)
                | (Kind::Int | Kind::Uint, 1 | 2 | 4 | 8)
                | (Kind::Float, 2 | 4 | 8 | 16)),
            ) => Ok(Self { kind: found.0, bytes: found.1, big_endian: front.contains('>') }),
            _ if name.starts_with(['c', 'F', 'D', 'G']) => Err("complex numbers"),
            _ if name.starts_with(['O', 'o']) => Err("Python objects"),
            _ if name.starts_with(['S', 'U', 'a', 's']) => Err("strings"),
            _ => Err("values"),
        }
    }

    pub fn native(ty: Type) -> Self {
        let kind = match ty {
            Type::Bool => Kind::Bool,
            Type::U8 => Kind::Uint,
            Type::I32 | Type::I64 => Kind::Int,
            Type::BF16 => Kind::Brain,
            Type::F16 | Type::F32 | Type::F64 => Kind::Float,
        };
        Self { kind, bytes: ty.bytes(), big_endian: false }
    }

    /// Of a file's numbers, by NumPy's letter for their kind.
    #[cfg(feature = "hdf5")]
    pub fn sized(letter: char, bytes: usize, big_endian: bool) -> Option<Self> {
        Self::named(&format!("{letter}{bytes}")).ok().map(|it| Self { big_endian, ..it })
    }

    /// The same bits, as an integer with or without a sign.
    pub fn signed(self, has_sign: bool) -> Self {
        match self.kind {
            Kind::Int | Kind::Uint => {
                Self { kind: if has_sign { Kind::Int } else { Kind::Uint }, ..self }
            }
            _ => self,
        }
    }

    pub fn is_real(self) -> bool {
        matches!(self.kind, Kind::Float | Kind::Brain)
    }

    /// Converts all of `raw`, which it may spoil, into `dense`.
    pub fn convert(self, raw: &mut [u8], target: Type, dense: &mut [u8]) {
        macro_rules! from {
            ($read:expr) => {
                match target {
                    Type::Bool | Type::U8 => self.map(raw, dense, |x| [$read(x) as u8]),
                    Type::I32 => self.map(raw, dense, |x| ($read(x) as i32).to_le_bytes()),
                    Type::I64 => self.map(raw, dense, |x| ($read(x) as i64).to_le_bytes()),
                    Type::F16 | Type::BF16 => self.map(raw, dense, |x| {
                        (Scalar::from($read(x) as f32).cast(target).bits as u16).to_le_bytes()
                    }),
                    Type::F32 => self.map(raw, dense, |x| ($read(x) as f32).to_le_bytes()),
                    Type::F64 => self.map(raw, dense, |x| ($read(x) as f64).to_le_bytes()),
                }
            };
        }
        match (self.kind, self.bytes) {
            (Kind::Bool, _) => from!(truth),
            (Kind::Int, 1) => from!(i8::from_le_bytes),
            (Kind::Int, 2) => from!(i16::from_le_bytes),
            (Kind::Int, 4) => from!(i32::from_le_bytes),
            (Kind::Int, _) => from!(i64::from_le_bytes),
            (Kind::Uint, 1) => from!(u8::from_le_bytes),
            (Kind::Uint, 2) => from!(u16::from_le_bytes),
            (Kind::Uint, 4) => from!(u32::from_le_bytes),
            (Kind::Uint, _) => from!(u64::from_le_bytes),
            (Kind::Brain, _) => from!(brain),
            (_, 2) => from!(half),
            (_, 4) => from!(f32::from_le_bytes),
            (_, 8) => from!(f64::from_le_bytes),
            _ if cfg!(target_arch = "x86_64") => from!(extended),
            _ => from!(quadruple),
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

fn half(bytes: [u8; 2]) -> f64 {
    Scalar::read(Type::F16, &bytes).as_f64()
}

fn brain(bytes: [u8; 2]) -> f64 {
    Scalar::read(Type::BF16, &bytes).as_f64()
}

/// The `long double` of x86-64: 80 bits, with an explicit leading one, and padding.
fn extended(bytes: [u8; 16]) -> f64 {
    let bits = u128::from_le_bytes(bytes);
    long_double(bits >> 79 & 1 == 1, (bits >> 64 & 0x7fff) as i64, bits as u64)
}

/// IEEE 754's binary128, the `long double` of Arm.
fn quadruple(bytes: [u8; 16]) -> f64 {
    let bits = u128::from_le_bytes(bytes);
    // The last bit stands for all that are cut off, so that the value is rounded only once.
    let mantissa = 1 << 63 | (bits >> 49) as u64 | u64::from(bits << 79 != 0);
    long_double(bits >> 127 == 1, (bits >> 112 & 0x7fff) as i64, mantissa)
}

fn long_double(is_negative: bool, biased: i64, mantissa: u64) -> f64 {
    let size = match biased {
        0x7fff if mantissa << 1 == 0 => f64::INFINITY,
        0x7fff => f64::NAN,
        _ => {
            // Two factors, as one could be out of range.
            let unit = (biased - 16383 - 63).clamp(-2000, 2000);
            mantissa as f64 * power_of_two(unit / 2) * power_of_two(unit - unit / 2)
        }
    };
    if is_negative { -size } else { size }
}

#[cfg(test)]
mod tests {
    #[test]
    fn quadruple_precision_is_rounded_to_the_nearest() {
        let value = |bits: u128| super::quadruple(bits.to_le_bytes());
        assert_eq!(value(0xc000_4000 << 96), -2.5);
        assert_eq!(value(0x3ffd_5555_5555_5555_5555_5555_5555_5555), 1.0 / 3.0);
        // Half a unit in the last place, and then a trace more.
        assert_eq!(value(0x3fff << 112 | 1 << 59), 1.0);
        assert_eq!(value(0x3fff << 112 | 1 << 59 | 1), 1.0 + f64::EPSILON);
        assert_eq!([value(0), value(0x7fff << 112)], [0.0, f64::INFINITY]);
        assert!(value(0x7fff << 112 | 1).is_nan());
    }
}
