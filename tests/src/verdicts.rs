//! Compares what `explain` says of a program's loops with what a run on the model's choices did.

use std::collections::BTreeMap;

use itertools::Itertools;

/// `activities` names each stretch of a trace, in order, and `device` is `CPU` or `GPU`. Gives how
/// many stencils were said to take a schedule other than `plain`, and took it.
pub fn compare_verdicts(
    report: &str,
    device: &str,
    activities: &[String],
    loops_run_long: bool,
) -> Result<usize, String> {
    // For each stencil, its schedules, each with whether nothing can keep it from running.
    let mut said = BTreeMap::<String, Vec<(&str, bool)>>::new();
    let mut outside_loops = Vec::new();
    for section in report.split("\n\n") {
        let mut lines = section.lines();
        let title = lines.next().and_then(|it| it.split_once(": ")).unwrap_or_default().1;
        let target = title.split(|c: char| !c.is_alphanumeric() && c != '_').next().unwrap();
        let name = title.strip_prefix("stencil ").map_or(format!("assign_{target}"), String::from);
        outside_loops.extend(section.contains("stands in no loop").then(|| name.clone()));
        let Some(verdict) = lines.find_map(|line| line.strip_prefix("  ")?.strip_prefix(device))
        else {
            continue;
        };
        let mut remarks = lines.take_while(|line| line.starts_with("   "));
        let is_sure = loops_run_long && !remarks.any(|line| line.contains("may end early"));
        let schedule = verdict.split(';').next().unwrap().trim();
        let is_tiled = schedule.starts_with("skew") || schedule.starts_with("inplace");
        said.entry(name).or_default().push((if is_tiled { "tiles" } else { schedule }, is_sure));
    }
    let taken = activities.iter().flat_map(|activity| {
        let tiled = activity.strip_suffix(", in skewed tiles").map(|steps| (steps, "tiles"));
        let (steps, schedule) =
            tiled.or(activity.split_once(", as ")).unwrap_or((activity, "plain"));
        steps.split(" + ").map(move |step| (step.split(" (").next().unwrap(), schedule))
    });
    let (taken, mut confirmed) = (taken.into_group_map(), 0);
    for (name, said) in &said {
        let Some(taken) = taken.get(name.as_str()) else { continue };
        // Under a condition, a loop's own calls may never run.
        let has_run_in_loop = taken.len() > outside_loops.iter().filter(|it| *it == name).count();
        let is_said =
            |schedule: &&str| *schedule == "plain" || said.iter().any(|it| it.0 == *schedule);
        // Calls of one stencil may stand in several loops, of which not all need run.
        let is_kept = said.iter().any(|(schedule, is_sure)| !is_sure || taken.contains(schedule));
        let may_be_plain = said.iter().any(|it| it.0 == "plain");
        if !taken.iter().all(is_said) || has_run_in_loop && !is_kept && !may_be_plain {
            let taken = taken.iter().counts();
            return Err(format!(
                "`{name}` was to run as {said:?}, but ran as {taken:?}:\n{report}"
            ));
        }
        confirmed += usize::from(taken.iter().any(|&schedule| schedule != "plain"));
    }
    Ok(confirmed)
}
