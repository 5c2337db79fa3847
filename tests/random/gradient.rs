//! Makes a program's loops the call of a gradient, and judges that by the dot-product test.

use itertools::Itertools;
use stencilc_compiler::ir::Ir;

use crate::dice::Dice;
use crate::expression::bracketed;
use crate::ranks;
use crate::setting::{Field, Setting};
use crate::stencil::block;
use crate::tangent::{Variant, with_tangents};

const TOLERANCE: f64 = 1e-10;
/// In a program that has come this far, either mode may overflow.
const HUGE: f64 = 1e100;

/// A real field, or one component of it.
struct Real<'a> {
    setting: &'a Setting,
    field: &'a Field,
    component: Option<usize>,
}

impl Real<'_> {
    fn named(&self, prefix: &str) -> String {
        bracketed(
            &format!("{prefix}{}", self.field.name),
            Vec::from_iter(self.component.map(|it| it.to_string())),
        )
    }

    /// Differs from cell to cell.
    fn pattern(&self, phase: usize) -> String {
        let terms = self.field.axes.iter().map(|&axis| {
            format!("{} * {}", [1.3, 2.9, 0.7, 4.1][axis], self.setting.axes[axis].name)
        });
        format!("sin({} + {})", { terms }.join(" + "), phase + 7 * self.component.unwrap_or(0))
    }
}

/// The declarations, and the statements of the run block. `body` changes the fields, and the variables `h` and `tally`.
pub fn differentiate(
    dice: &Dice,
    settings: &[Setting],
    mut body: Vec<String>,
) -> (Vec<String>, Vec<String>) {
    let fields = settings.iter().flat_map(|setting| {
        setting.fields.iter().filter(|it| it.is_real()).map(move |field| (setting, field))
    });
    let reals = fields.flat_map(|(setting, field)| {
        let components =
            field.components.map_or(vec![None], |count| (0..count).map(Some).collect());
        components.into_iter().map(move |component| Real { setting, field, component })
    });
    let reals = reals.collect_vec();
    let terms = reals.iter().enumerate().filter(|it| it.0 == 0 || dice.percent(80));
    let terms = terms.map(|(number, it)| {
        format!("sum({} * {}({}))", it.pattern(number), dice.pick(&["", "squash"]), it.named(""))
    });
    body.push(format!("return tally + h + {}", { terms }.join(" + ")));
    let mut declarations = vec!["var dh = 0.7".into(), block("proc simulate()", body)];

    let mut inputs = reals
        .iter()
        .chunk_by(|it| &it.field.name)
        .into_iter()
        .map(|it| it.1.collect_vec())
        .collect_vec();
    inputs = inputs
        .into_iter()
        .enumerate()
        .filter(|it| it.0 == 0 || dice.percent(70))
        .map(|it| it.1)
        .collect();
    let (mut run, mut pairs, mut products) = (Vec::new(), Vec::new(), Vec::new());
    if dice.percent(70) {
        pairs.push("dh = h".into());
        products.push(["0.7 * dh".into(), "abs(0.7 * dh)".into()]);
    }
    for (number, components) in inputs.iter().enumerate() {
        let Real { setting, field: field @ Field { name, .. }, .. } = components[0];
        declarations.push(setting.declaration(&format!("d{name}"), field));
        pairs.push(format!("d{name} = {name}"));
        for it in components {
            let (left, direction) = (it.named("d"), it.pattern(50 + number));
            run.push(format!("{left} = {direction}"));
            products.push(["", "abs"].map(|size| format!("sum({size}({left} * {direction}))")));
        }
    }
    let [product, scale] = [0, 1].map(|at| products.iter().map(|it| &it[at]).join(" + "));
    run.push(format!("let j = gradient(simulate(), {})", pairs.join(", ")));
    run.extend(inputs.iter().map(|it| format!("print \"d{0} {{d{0}}}\"", it[0].field.name)));
    run.push(format!("print \"gradient {{j}} {{{product}}} {{{scale}}}\""));
    (declarations, run)
}

/// Compares what the reverse mode has printed with a forward-mode derivative. Gives a word for a long run to count.
pub fn dot_product_test(ir: &Ir, printed: &str) -> Result<&'static str, String> {
    let numbers = |output: &str| -> [f64; 3] {
        let line =
            output.lines().find_map(|it| it.strip_prefix("gradient ")).expect("it is printed");
        line.split(' ')
            .map(|it| it.parse().expect("a real"))
            .collect_array()
            .expect("three numbers")
    };
    let derive = |factor: f64, zero_wins| {
        ranks::interpret(&with_tangents(ir.clone(), Variant { factor, zero_wins }))
            .map(|it| numbers(&it)[0] / factor)
    };
    let (forward, [value, reverse, scale]) = (derive(1.0, true)?, numbers(printed));
    // Terms that cancel within the program leave their rounding behind, however small the result is.
    let agrees = |other: f64, tolerance: f64| (forward - other).abs() <= tolerance * scale.max(1.0);
    if scale.is_finite() && agrees(reverse, TOLERANCE) {
        Ok(if scale == 0.0 { "zero-gradient" } else { "dot-product" })
    } else if !(value.abs() < HUGE && forward.abs() < HUGE)
        || !reverse.is_finite() && !derive(1.0, false)?.is_finite()
    {
        Ok("not-finite")
    } else if reverse.is_finite() && !agrees(derive(1.37, true)?, TOLERANCE / 100.0) {
        Ok("ill-conditioned")
    } else {
        Err(format!(
            "the forward mode gives {forward:e}, and the gradient {reverse:e} of {scale:e}"
        ))
    }
}
