//! The maths functions that every device shares; internal to stencilc.
//!
//! Invariant: [`Function::bitcode`], which kernels inline, and [`Function::apply_f32`] and
//! [`Function::apply_f64`], which everything else calls, are the same IR and give the same bits.

use serde::{Deserialize, Serialize};

/// Calls the native code of `$symbol` with the named arguments.
macro_rules! call_native {
    ($symbol:expr, $real:ty, $($argument:ident),+) => {{
        // SAFETY: the build script links this symbol, a pure function of these arguments that is
        // defined for all their values.
        unsafe extern "C" {
            #[link_name = $symbol]
            safe fn native($($argument: $real),+) -> $real;
        }
        native($($argument),+)
    }};
}

/// Declares [`Function`] from a table of variants, their names and the arguments that they use.
macro_rules! functions {
    (($first:ident, $second:ident) $($variant:ident = $name:literal($($argument:ident),+),)+) => {
        /// A function of reals that IEEE 754 does not fix to the bit.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
        pub enum Function {
            $($variant,)+
        }

        impl Function {
            pub const ALL: [Function; [$($name),+].len()] = [$(Self::$variant),+];

            /// Its name in the language; `**` is "pow".
            pub fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)+
                }
            }

            pub fn arity(self) -> usize {
                match self {
                    $(Self::$variant => [$(stringify!($argument)),+].len(),)+
                }
            }

            /// Its value in single precision. A function of one argument ignores the second.
            pub fn apply_f32(self, $first: f32, $second: f32) -> f32 {
                match self {
                    $(Self::$variant => call_native!(concat!("stencilc_", $name, "_f32"), f32, $($argument),+),)+
                }
            }

            /// Its value in double precision. A function of one argument ignores the second.
            pub fn apply_f64(self, $first: f64, $second: f64) -> f64 {
                match self {
                    $(Self::$variant => call_native!(concat!("stencilc_", $name, "_f64"), f64, $($argument),+),)+
                }
            }

            /// An LLVM module for no particular target, whose only external definition is
            /// [`Self::symbol`]. It is scalar code that calls nothing but intrinsics.
            ///
            /// # Panics
            /// If `bits` is neither 32 nor 64.
            pub fn bitcode(self, bits: u32) -> &'static [u8] {
                match (self, bits) {
                    $(
                        (Self::$variant, 32) => include_bytes!(concat!(env!("OUT_DIR"), "/stencilc_", $name, "_f32.bc")),
                        (Self::$variant, 64) => include_bytes!(concat!(env!("OUT_DIR"), "/stencilc_", $name, "_f64.bc")),
                    )+
                    _ => panic!("no real type has {bits} bits"),
                }
            }
        }
    };
}

functions! {
    (a, b)
    Exp = "exp"(a),
    Log = "log"(a),
    Log10 = "log10"(a),
    Sin = "sin"(a),
    Cos = "cos"(a),
    Tan = "tan"(a),
    Asin = "asin"(a),
    Acos = "acos"(a),
    Atan = "atan"(a),
    Sinh = "sinh"(a),
    Cosh = "cosh"(a),
    Tanh = "tanh"(a),
    Erf = "erf"(a),
    Atan2 = "atan2"(a, b),
    Pow = "pow"(a, b),
}

impl Function {
    /// Its name in [`Self::bitcode`], such as `stencilc_exp_f32`.
    pub fn symbol(self, bits: u32) -> String {
        format!("stencilc_{}_f{bits}", self.name())
    }
}
