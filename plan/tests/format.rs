//! Format specs against what Python gives.

use stencilc_plan::format::Spec;
use stencilc_plan::{Scalar, Type};

fn formatted(kind: &str, value: &str, spec: &str) -> Result<String, String> {
    let spec = Spec::parse(spec)?;
    let scalar: Scalar = match kind {
        "real" => value.parse::<f64>().unwrap().into(),
        "integer" => value.parse::<i64>().unwrap().into(),
        _ => return spec.suits(None).map(|()| spec.text(value)),
    };
    spec.suits(Some(scalar.ty)).map(|()| spec.scalar(scalar))
}

/// Each line is `kind|value|spec|[format(value, spec)]`, or ends in `refused` for a `ValueError`.
#[test]
fn agrees_with_python() {
    for line in include_str!("format.txt").lines() {
        let [kind, value, spec, expected] = line.split('|').collect::<Vec<_>>()[..] else {
            panic!("malformed case: {line}")
        };
        let actual =
            formatted(kind, value, spec).map_or("refused".into(), |text| format!("[{text}]"));
        assert_eq!(actual, expected, "{line}");
    }
}

#[test]
fn an_f32_has_its_own_shortest_form() {
    let plain = |value: f32| Spec::default().scalar(value.into());
    assert_eq!(
        [0.1, 16777216.0, 1e-5, 3.4e38].map(plain),
        ["0.1", "16777216.0", "1e-05", "3.4e+38"]
    );
    assert_eq!(Spec::parse(".10f").unwrap().scalar(0.1f32.into()), "0.1000000015");
}

#[test]
fn a_truth_value_is_a_text() {
    assert_eq!(Spec::parse(">6").unwrap().scalar(true.into()), "  true");
    let refusal = Spec::parse("d").unwrap().suits(Some(Type::Bool));
    assert_eq!(refusal.unwrap_err(), "the format `d` does not apply to a truth value");
}

#[test]
fn malformed_specs_are_refused() {
    for spec in ["99999999999999999999999", ".2000f", ".f", "3q", "f3", ",x"] {
        assert!(Spec::parse(spec).is_err(), "{spec}");
    }
}
