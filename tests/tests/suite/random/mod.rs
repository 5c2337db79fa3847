//! Differential testing: random valid programs, each on a random device, schedule and rank count.
//!
//! Under `--strict-fp` a program must print what the interpreter prints, and without it what one
//! CPU thread prints. A seed fixes both program and configuration. `RANDOM_FIRST` and
//! `RANDOM_COUNT` choose the seeds; `scripts/random-programs` sets them for long runs.

mod configuration;
mod dice;
mod expression;
mod found;
mod setting;
mod sketch;
mod stencil;

use std::path::Path;

use proptest::test_runner::{Config, TestCaseError, TestError, TestRunner};
use stencilc_tests::check_all;

use self::configuration::{Configuration, first_difference};
use self::dice::{Dice, generator};
use self::setting::Setting;
use self::sketch::{Sketch, sketches};

#[test]
fn programs_equal_their_reference() {
    let variable = |name, default: u64| {
        std::env::var(name).map_or(default, |text| text.parse().expect("a whole number"))
    };
    let first = variable("RANDOM_FIRST", 0);
    check_all(first..first + variable("RANDOM_COUNT", 12), |seed| {
        // A long run may be stopped before its end.
        try_seed(seed).inspect_err(|fault| println!("{fault}"))
    });
}

fn try_seed(seed: u64) -> Result<(), String> {
    // Printed first, since a faulty kernel may take the process with it.
    println!("seed {seed}");
    let mut config = Config { cases: 1, failure_persistence: None, ..Config::default() };
    config.max_shrink_iters = config.max_shrink_iters.min(200);
    let outcome = TestRunner::new_with_rng(config, generator(seed))
        .run(&sketches(), |sketch| Trial::of(&sketch).compare().map_err(TestCaseError::fail));
    match outcome {
        Ok(()) => Ok(()),
        Err(TestError::Abort(reason)) => Err(format!("seed {seed}: {reason}")),
        Err(TestError::Fail(reason, shrunk)) => {
            let Trial { text, configuration, .. } = Trial::of(&shrunk);
            let path = Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("random-{seed}.stn"));
            std::fs::write(&path, text).unwrap();
            Err(format!("seed {seed}, {}\n{configuration:?}\n{reason}", path.display()))
        }
    }
}

struct Trial {
    setting: Setting,
    text: String,
    configuration: Configuration,
}

impl Trial {
    fn of(sketch: &Sketch) -> Self {
        let setting = Setting::draw(&Dice::new(sketch.seed), sketch.field_count);
        let configuration = Configuration::draw(&Dice::new(!sketch.seed), &setting);
        Self { text: sketch.text(&setting), setting, configuration }
    }

    fn compare(&self) -> Result<(), String> {
        let Self { setting, text, configuration } = self;
        let (_, expected) = configuration.reference(setting).run(text);
        let expected = expected.map_err(|error| format!("the reference failed: {error}"))?;
        let (schedule, actual) = configuration.run(text);
        println!("  ran `{schedule}` of {configuration:?}");
        let actual = actual.map_err(|error| format!("`{schedule}` failed: {error}"))?;
        let difference = first_difference(&expected, &actual, setting.exact);
        difference.map_or(Ok(()), |difference| Err(format!("`{schedule}` differs in {difference}")))
    }
}

#[test]
fn the_comparison_sees_one_bit_and_missing_output() {
    let differs = |actual| first_difference("u [0.0, 0.1]\n", actual, false).is_some();
    assert!(!differs("u [0.0, 0.1]\n"));
    assert!(differs("u [0.0, 0.10000000000000002]\n"));
    assert!(differs("u [-0.0, 0.1]\n"));
    assert!(differs("u [0.0]\n"));
    assert!(differs(""));
}
