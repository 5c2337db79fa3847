//! Holds every function to the language's promise: within 4 ulp, though a subnormal result may be 0.
//!
//! The reference is the system's double-precision library (the `libm` crate for `erf`).

use stencilc_maths::Function;

const SAMPLES: usize = 100_000;

struct Format {
    digits: i32,
    smallest_normal: f64,
    largest: f64,
    allowed_ulp: f64,
    round: fn(f64) -> f64,
    from_bits: fn(u64) -> f64,
    apply: fn(Function, f64, f64) -> f64,
}

const SINGLE: Format = Format {
    digits: 24,
    smallest_normal: f32::MIN_POSITIVE as f64,
    largest: f32::MAX as f64,
    allowed_ulp: 4.0,
    round: |value| f64::from(value as f32),
    from_bits: |bits| f64::from(f32::from_bits((bits >> 32) as u32)),
    apply: |function, a, b| f64::from(function.apply_f32(a as f32, b as f32)),
};

const DOUBLE: Format = Format {
    digits: 53,
    smallest_normal: f64::MIN_POSITIVE,
    largest: f64::MAX,
    // The reference is no wider, so one of the four is left for its own error.
    allowed_ulp: 3.0,
    round: |value| value,
    from_bits: f64::from_bits,
    apply: Function::apply_f64,
};

#[test]
fn single_precision_is_within_four_ulp() {
    check(&SINGLE);
}

#[test]
fn double_precision_is_within_four_ulp() {
    check(&DOUBLE);
}

fn check(format: &Format) {
    let arguments = arguments(format);
    let mut report = String::new();
    for function in Function::ALL {
        let misses: Vec<String> = arguments
            .iter()
            .filter_map(|&(a, b)| {
                let (found, exact) = ((format.apply)(function, a, b), reference(function, a, b));
                let close = error_in_ulp(format, found, exact) <= format.allowed_ulp;
                (!close).then(|| format!("({a:e}, {b:e}) gives {found:e}, not {exact:e}"))
            })
            .collect();
        if !misses.is_empty() {
            let examples = misses[..misses.len().min(8)].join("\n  ");
            report +=
                &format!("{} misses {} times:\n  {examples}\n", function.name(), misses.len());
        }
    }
    assert!(report.is_empty(), "{report}");
}

fn reference(function: Function, a: f64, b: f64) -> f64 {
    match function {
        Function::Exp => a.exp(),
        Function::Log => a.ln(),
        Function::Log10 => a.log10(),
        Function::Sin => a.sin(),
        Function::Cos => a.cos(),
        Function::Tan => a.tan(),
        Function::Asin => a.asin(),
        Function::Acos => a.acos(),
        Function::Atan => a.atan(),
        Function::Sinh => a.sinh(),
        Function::Cosh => a.cosh(),
        Function::Tanh => a.tanh(),
        Function::Erf => libm::erf(a),
        Function::Atan2 => a.atan2(b),
        Function::Pow => a.powf(b),
    }
}

/// Infinite where a NaN, an infinity or a sign is wrong.
fn error_in_ulp(format: &Format, found: f64, exact: f64) -> f64 {
    let rounded = (format.round)(exact);
    if found.is_nan() || exact.is_nan() {
        return if found.is_nan() && exact.is_nan() { 0.0 } else { f64::INFINITY };
    }
    if found.is_sign_negative() != exact.is_sign_negative() {
        return f64::INFINITY;
    }
    if found == rounded || (found == 0.0 && exact.abs() < format.smallest_normal) {
        return 0.0;
    }
    if rounded.is_infinite() {
        return f64::INFINITY;
    }
    let (_, exponent) = libm::frexp(exact.abs().max(format.smallest_normal));
    (found - exact).abs() / libm::ldexp(1.0, exponent - format.digits)
}

/// Every pair of special values, then pairs drawn from several spreads.
fn arguments(format: &Format) -> Vec<(f64, f64)> {
    let smallest = libm::ldexp(format.smallest_normal, 1 - format.digits);
    let quarter_turn = std::f64::consts::FRAC_PI_2;
    let limits = [0.0, smallest, format.smallest_normal, format.largest, f64::INFINITY, f64::NAN];
    let ordinary = [0.5, 1.0, 2.0, 3.0, 10.0, 1e10, 1e22, quarter_turn, 2.0 * quarter_turn];
    let overflows =
        [format.largest.ln(), format.largest.ln() + 2f64.ln(), format.smallest_normal.ln()];
    let specials: Vec<f64> = [&limits[..], &ordinary, &overflows]
        .concat()
        .into_iter()
        .flat_map(|value| [value, -value])
        .collect();
    let mut pairs: Vec<(f64, f64)> =
        specials.iter().flat_map(|&a| specials.iter().map(move |&b| (a, b))).collect();

    let mut state = 1u64;
    let mut next_bits = || {
        state = state.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
        state
    };
    let mut draw = || {
        let (spread, bits) = ((next_bits() >> 32) % 8, next_bits());
        let signed_unit = bits as i64 as f64 / i64::MAX as f64;
        match spread {
            0 | 1 => (format.from_bits)(bits),
            2 => signed_unit,
            3 => signed_unit * 20.0,
            4 => (signed_unit * 20.0).round(),
            5 => signed_unit * 1.1 * format.largest.ln(),
            6 => signed_unit * 4.0 * format.smallest_normal,
            _ => 1.0 + signed_unit.powi(9),
        }
    };
    pairs.extend((0..SAMPLES).map(|_| (draw(), draw())));
    pairs.into_iter().map(|(a, b)| ((format.round)(a), (format.round)(b))).collect()
}
