//! The tuner on made-up times.

use std::fs;
use std::path::Path;

use super::*;
use crate::comm::World;

const NAMES: [&str; 5] = ["time8", "time4-wide", "time16", "fused", "plain"];

fn names() -> Vec<String> {
    NAMES.map(String::from).to_vec()
}

fn measuring(folder: &Path) -> Policy {
    Policy::Measure(Cache::new(Some(folder.to_owned()), "a setting"))
}

fn alone() -> World {
    World::in_process(1).remove(0)
}

struct Outcome {
    choices: Vec<Choice>,
    seconds: f64,
    best: String,
}

/// Trials of one iteration. `time` is given the candidate and the number of the trial.
fn run_on(
    world: &World,
    policy: Policy,
    trials: usize,
    loading: f64,
    time: impl Fn(usize, usize) -> f64,
) -> Outcome {
    let mut tuner = Tuner::new(policy, world).unwrap();
    let decision = tuner.decision("loop", &names());
    let (mut choices, mut total) = (Vec::<Choice>::new(), 0.0);
    for trial in 0..trials {
        let choice = tuner.choose(decision);
        let is_loaded = trial == 0 || choices.iter().any(|old| old.candidate == choice.candidate);
        let (seconds, preparation) =
            (time(choice.candidate, trial), if is_loaded { 0.0 } else { loading });
        if choice.timed {
            tuner.report(decision, Trial { seconds, iterations: 1, preparation }, world).unwrap();
        }
        total += seconds + preparation;
        choices.push(choice);
    }
    Outcome { choices, seconds: total, best: tuner.schedules().remove(0).1 }
}

fn run(folder: &Path, trials: usize, times: [f64; 5]) -> Outcome {
    run_on(&alone(), measuring(folder), trials, 0.0, |candidate, _| times[candidate])
}

const TIMES: [f64; 5] = [0.10, 0.11, 0.08, 0.15, 0.2];

fn is_settled_on(run: &Outcome, candidate: usize) -> bool {
    run.choices.iter().all(|&choice| choice == Choice { candidate, timed: false })
}

#[test]
fn three_short_runs_settle_on_the_fastest() {
    let folder = tempfile::tempdir().unwrap();
    let runs =
        [(); 4].map(|()| run_on(&alone(), measuring(folder.path()), 20, 0.1, |c, _| TIMES[c]));
    assert_eq!(runs[0].choices[0].candidate, 0);
    assert!(is_settled_on(&runs[3], 2), "{:?}", runs[3].choices);
    assert_eq!(runs[3].best, "time16");
}

#[test]
fn trials_cost_a_tenth_and_one_more_trial() {
    for (trials, loading) in [(20, 0.0), (20, 0.3), (60, 0.3), (400, 1.0)] {
        let folder = tempfile::tempdir().unwrap();
        let time = |candidate, _| if candidate == 0 { 0.1 } else { 0.3 };
        let run = run_on(&alone(), measuring(folder.path()), trials, loading, time);
        let lost = run.seconds - 0.1 * trials as f64;
        assert!(lost > 0.1 && lost <= 0.1 * run.seconds + 0.2 + loading, "{lost} in {trials}");
    }
}

#[test]
fn a_candidate_that_is_dear_to_load_is_judged_within_one_run() {
    let folder = tempfile::tempdir().unwrap();
    let time = |candidate, _| if candidate == 1 { 0.05 } else { 0.1 };
    let run = run_on(&alone(), measuring(folder.path()), 20, 5.0, time);
    assert_eq!(run.best, "time4-wide");
    assert!(run.choices.iter().all(|choice| choice.candidate < 2));
}

#[test]
fn a_clearly_slower_candidate_runs_once() {
    let folder = tempfile::tempdir().unwrap();
    let run = run(folder.path(), 200, [0.1, 0.2, 0.2, 0.2, 0.2]);
    let counts = run.choices.iter().counts_by(|choice| choice.candidate);
    assert_eq!([0, 1, 2, 3, 4].map(|candidate| counts[&candidate]), [196, 1, 1, 1, 1]);
}

#[test]
fn no_disturbed_trial_or_slow_start_displaces_the_model() {
    for disturbed in 0..20 {
        for (factor, from) in [(3.0, disturbed), (0.5, disturbed), (2.0, disturbed.max(1) - 1)] {
            let folder = tempfile::tempdir().unwrap();
            let time = |candidate: usize, trial: usize| {
                let jitter = 1.0 + 0.01 * ((trial * 7 % 5) as f64 - 2.0);
                let disturbance = if (from..=disturbed).contains(&trial) { factor } else { 1.0 };
                (0.1 + 0.001 * candidate as f64) * jitter * disturbance
            };
            let run = run_on(&alone(), measuring(folder.path()), 100, 0.0, time);
            assert_eq!(run.best, "time8", "trials {from} to {disturbed} times {factor}");
            assert!(!run.choices[99].timed);
        }
    }
}

#[test]
fn a_brief_run_tries_nothing_and_leaves_nothing() {
    let folder = tempfile::tempdir().unwrap();
    let run = run(folder.path(), 100, [1e-4, 1e-5, 1e-5, 1e-5, 1e-5]);
    assert!(run.choices.iter().all(|choice| choice.candidate == 0));
    assert_eq!(run.choices.iter().filter(|choice| choice.timed).count(), 1);
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 0);
}

#[test]
fn a_damaged_cache_counts_as_none() {
    let folder = tempfile::tempdir().unwrap();
    let cold = run(folder.path(), 100, TIMES).choices;
    let file = fs::read_dir(folder.path()).unwrap().exactly_one().unwrap().unwrap().path();
    let sound = fs::read_to_string(&file).unwrap();
    let damaged = [
        String::new(),
        sound[..sound.len() / 2].to_owned(),
        sound.replace("\"leader\": 2", "\"leader\": 9"),
        sound.replace("\"challenger\": 5", "\"challenger\": 6"),
        sound.replace("0.08", "-0.08"),
        sound.replace("fused", "other"),
    ];
    for text in damaged {
        assert_ne!(text, sound);
        fs::write(&file, &text).unwrap();
        assert_eq!(run(folder.path(), 100, TIMES).choices, cold, "{text}");
        assert_eq!(fs::read_to_string(&file).unwrap(), sound);
    }
}

#[test]
fn a_folder_that_cannot_be_written_does_no_harm() {
    let obstacle = tempfile::NamedTempFile::new().unwrap();
    assert_eq!(run(&obstacle.path().join("cache"), 100, TIMES).best, "time16");
}

#[test]
fn concurrent_runs_leave_one_sound_file() {
    let folder = tempfile::tempdir().unwrap();
    std::thread::scope(|scope| {
        for _ in 0..8 {
            scope.spawn(|| assert_eq!(run(folder.path(), 100, TIMES).best, "time16"));
        }
    });
    assert_eq!(fs::read_dir(folder.path()).unwrap().count(), 1);
    assert!(is_settled_on(&run(folder.path(), 5, TIMES), 2));
}

#[test]
fn ranks_choose_alike_whichever_has_a_warm_cache() {
    // The second rank is the slower one, and would prefer another candidate.
    let times = [TIMES, [0.3, 0.3, 0.3, 0.22, 0.3]];
    for (warm, best) in [(0, "time16"), (1, "fused")] {
        let folders = [(); 2].map(|()| tempfile::tempdir().unwrap());
        run(folders[warm].path(), 100, TIMES);
        let runs = std::thread::scope(|scope| {
            let ranks = World::in_process(2).into_iter().zip(&folders).zip(times);
            let ranks = ranks.map(|((world, folder), times)| {
                scope.spawn(move || {
                    run_on(&world, measuring(folder.path()), 100, 0.1, |c, _| times[c])
                })
            });
            ranks.collect_vec().into_iter().map(|rank| rank.join().unwrap()).collect_vec()
        });
        assert_eq!(runs[0].choices, runs[1].choices);
        assert_eq!(runs[0].best, best);
    }
}

#[test]
fn a_forced_family_takes_its_first_member_or_else_plain() {
    let forced = |family: &str| Tuner::new(Policy::Forced(family.into()), &alone()).unwrap();
    for (family, candidate) in [("time", 0), ("time4", 1), ("time16", 2), ("plain", 4)] {
        let mut tuner = forced(family);
        let decision = tuner.decision("first", &names());
        let other = tuner.decision("second", &["wide".into(), "plain".into()]);
        tuner.check_forced().unwrap();
        assert_eq!(tuner.choose(decision), Choice { candidate, timed: false });
        assert_eq!(tuner.choose(other), Choice { candidate: 1, timed: false });
    }
    for family in ["time1", "fuse", ""] {
        let mut tuner = forced(family);
        tuner.decision("first", &names());
        let error = format!("{:?}", tuner.check_forced().unwrap_err());
        assert!(error.contains("time8, time4-wide, time16, fused, plain"), "{error}");
    }
    forced("plain").check_forced().unwrap();
}

#[test]
fn any_candidates_may_be_withdrawn_and_the_fastest_of_the_rest_wins() {
    let world = alone();
    let settled = tempfile::tempdir().unwrap();
    run(settled.path(), 400, TIMES);
    for broken in (0..NAMES.len() - 1).powerset() {
        let rest = || (0..NAMES.len()).filter(|candidate| !broken.contains(candidate));
        let fastest = rest().min_by(|&a, &b| TIMES[a].total_cmp(&TIMES[b]));
        let fresh = tempfile::tempdir().unwrap();
        for (policy, expected) in [
            (Policy::Model, rest().next()),
            (measuring(fresh.path()), fastest),
            (measuring(settled.path()), fastest),
        ] {
            let (mut tuner, mut met) = (Tuner::new(policy, &world).unwrap(), Vec::new());
            let decision = tuner.decision("loop", &names());
            for _ in 0..400 {
                let Choice { candidate, timed } = tuner.choose(decision);
                let trial = Trial { seconds: TIMES[candidate], iterations: 1, preparation: 0.0 };
                if broken.contains(&candidate) {
                    met.push(candidate);
                    tuner.withdraw(decision, candidate, &world);
                } else if timed {
                    tuner.report(decision, trial, &world).unwrap();
                }
            }
            assert!(met.iter().all_unique(), "{broken:?}: {met:?}");
            assert_eq!(
                tuner.choose(decision),
                Choice { candidate: expected.unwrap(), timed: false }
            );
        }
    }
}
