//! The table of `--profile`.

use itertools::Itertools;
use stencilc::{Profile, Row};
use stencilc_runtime::device::amount;
use tabwriter::Alignment;

use stencilc::aligned;

/// Statements that take a smaller share of the run, and move no cells, have one row together.
const LEAST_SHARE: f64 = 0.005;

pub fn table(profile: &Profile) -> String {
    let calls = |row: &Row| if row.calls > 0 { row.calls.to_string() } else { String::new() };
    let moved = |row: &Row| if row.bytes > 0.0 { amount(row.bytes as u64) } else { String::new() };
    let Some(roofline) = profile.roofline else {
        let rows = profile.rows.iter().filter(|row| row.calls > 0);
        let rows = rows.map(|row| format!("{}\t{}\t  {}", calls(row), moved(row), row.name));
        let lines = ["calls\tmoved\t".into()].into_iter().chain(rows).join("\n");
        let title = "profile: no times and no roofline, as this device keeps no time";
        return format!("{title}\n{}", aligned(&lines, Alignment::Right));
    };

    let total: f64 = profile.rows.iter().map(|row| row.seconds).sum();
    let is_slight = |row: &Row| {
        row.category == "statement" && row.bytes == 0.0 && row.seconds < LEAST_SHARE * total
    };
    let (slight, mut rows): (Vec<_>, Vec<_>) = profile.rows.iter().cloned().partition(is_slight);
    rows.extend(slight.into_iter().reduce(|sum, row| Row {
        name: "other statements".into(),
        seconds: sum.seconds + row.seconds,
        most_seconds: sum.most_seconds + row.most_seconds,
        ..sum
    }));
    let several = |column: String| if profile.ranks > 1 { column } else { String::new() };
    let line = |row: &Row| {
        let rate = row.bytes / row.seconds;
        let speed = match row.bytes > 0.0 {
            true => format!("{:.1}\t{:.0}%", rate / 1e9, 100.0 * rate / roofline),
            false => "\t".into(),
        };
        let (seconds, share) = (row.seconds, 100.0 * row.seconds / total);
        let slowest = several(format!("{:.4}\t", row.most_seconds));
        let (calls, moved, name) = (calls(row), moved(row), &row.name);
        format!("{seconds:.4}\t{slowest}{share:.1}%\t{calls}\t{moved}\t{speed}\t  {name}")
    };
    let slowest = several("slowest rank\t".into());
    let header = format!("seconds\t{slowest}share\tcalls\tmoved\tGB/s\tof roofline\t");
    let lines = [header].into_iter().chain(rows.iter().map(line)).join("\n");
    let on = several(format!(" on {} ranks at once", profile.ranks));
    let title = format!("profile: the roofline is {:.1} GB/s, from a copy{on}", roofline / 1e9);
    format!("{title}\n{}", aligned(&lines, Alignment::Right))
}
