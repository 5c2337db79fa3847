//! Differential testing: random valid programs, each on a random device, schedule and rank count.
//!
//! `random-programs FIRST COUNT` tries those seeds, and prints a line for each. A seed fixes both
//! program and configuration. It needs a CUDA driver, or the simulator. With `SHOW` set, it prints each
//! program before it tries it. With `GRADIENTS` set, each program takes a gradient, and with `TILES` it runs in tiles.
//! With `ONLY` set, it skips those without that text.

mod columns;
mod comparison;
mod configuration;
mod dice;
mod expression;
mod flows;
mod fronts;
mod gradient;
mod iterations;
mod levels;
mod places;
mod ranks;
mod relay;
mod rules;
mod setting;
mod sketch;
mod special;
mod statements;
mod stencil;
mod survey;
mod tangent;
mod traits;
mod waves;

use std::cell::OnceCell;
use std::io::Write;
use std::process::ExitCode;

use itertools::Itertools;
use proptest::test_runner::{Config, TestCaseError, TestError, TestRunner};
use stencilc::STACK_BYTES;

use self::configuration::Configuration;
use self::dice::{Dice, generator};
use self::setting::Focus;
use self::sketch::{Sketch, sketches};

fn main() -> ExitCode {
    let numbers = std::env::args().skip(1).map(|text| text.parse::<u64>());
    let Some((Ok(first), Ok(count))) = numbers.collect_tuple() else {
        eprintln!("usage: random-programs FIRST COUNT");
        return ExitCode::from(2);
    };
    let failures = move || (first..first + count).filter(|&seed| !passes(seed)).count();
    let thread = std::thread::Builder::new().stack_size(STACK_BYTES).spawn(failures);
    match thread.expect("a thread").join() {
        Ok(0) => ExitCode::SUCCESS,
        _ => ExitCode::FAILURE,
    }
}

/// A failure is shrunk, and shown on standard error.
fn passes(seed: u64) -> bool {
    // Printed first, since a faulty kernel may take the process with it.
    print!("{seed} ");
    std::io::stdout().flush().expect("the output is open");
    let mut config = Config { cases: 1, failure_persistence: None, ..Config::default() };
    config.max_shrink_iters = config.max_shrink_iters.min(100);
    let traits = OnceCell::new();
    let outcome = TestRunner::new_with_rng(config, generator(seed)).run(&sketches(), |sketch| {
        let (text, configuration) = trial(&sketch);
        if std::env::var("ONLY").is_ok_and(|wanted| !text.contains(&wanted)) {
            return Ok(());
        }
        if std::env::var_os("SHOW").is_some() {
            eprintln!("{configuration}\n{text}");
        }
        let schedule = configuration.compare(&text).map_err(TestCaseError::fail)?;
        let special = if text.contains("stencil special") { " special-values" } else { "" };
        traits.get_or_init(|| {
            format!("{configuration} {schedule}{special}{}", places::traits(&text))
        });
        Ok(())
    });
    match &outcome {
        Ok(()) => match traits.get() {
            Some(traits) => println!("passed {traits}"),
            None => println!("skipped"),
        },
        Err(TestError::Abort(reason)) => unreachable!("no program is rejected: {reason}"),
        Err(TestError::Fail(reason, shrunk)) => {
            println!("FAILED");
            let (text, configuration) = trial(shrunk);
            eprintln!("seed {seed}, {configuration}: {reason}\n{text}");
        }
    }
    outcome.is_ok()
}

fn trial(sketch: &Sketch) -> (String, Configuration) {
    let is_set = |(name, _): &(&str, Focus)| std::env::var_os(name).is_some();
    let focus = [("GRADIENTS", Focus::Gradients), ("TILES", Focus::Tiles)].into_iter().find(is_set);
    let settings = sketch.settings(focus.map_or(Focus::None, |it| it.1));
    (sketch.text(&settings), Configuration::draw(&Dice::new(!sketch.seed), &settings[0]))
}
