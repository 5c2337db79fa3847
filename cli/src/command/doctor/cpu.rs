//! The processor's cores and vector instructions, and the kernel's huge pages.

use std::fs;

use itertools::Itertools;
use stencilc_compiler::target::host;

use super::Finding;

const HUGE_PAGES: &str = "/sys/kernel/mm/transparent_hugepage/enabled";

pub(super) fn examine() -> Vec<Finding> {
    let info = fs::read_to_string("/proc/cpuinfo").unwrap_or_default();
    let model = info.lines().find_map(|line| line.strip_prefix("model name")?.split_once(':'));
    let model = model.map_or("unknown model", |(_, model)| model.trim());
    let cores = std::thread::available_parallelism().map_or(1, usize::from);
    vec![
        Finding::ok("CPU", format!("{model}; usable cores: {cores}")),
        vectors(&host::extensions()),
        huge_pages(&fs::read_to_string(HUGE_PAGES).unwrap_or_default()),
    ]
}

fn vectors(extensions: &[(&str, bool, bool)]) -> Finding {
    let listed = extensions.iter().filter(|it| it.1).map(|it| it.0).join(", ");
    let missed = extensions.iter().filter(|it| !it.1 && it.2).map(|it| it.0).join(" and ");
    if missed.is_empty() {
        return Finding::ok("vectors", listed);
    }
    Finding::ok("vectors", format!("{listed}; without {missed}, CPU runs are slow"))
        .note("in a virtual machine, pass the host's CPU model through")
}

/// The setting lists the modes, with the chosen one in brackets.
fn huge_pages(setting: &str) -> Finding {
    let finding = |text| Finding::ok("huge pages", text);
    match setting.split(['[', ']']).nth(1) {
        Some("never") => finding("turned off, which slows CPU runs on large grids")
            .note(format!("as root, run `echo madvise > {HUGE_PAGES}`")),
        Some(mode) => finding(mode),
        None => finding("the system does not show them; CPU runs on large grids may be slower")
            .note("use a kernel with CONFIG_TRANSPARENT_HUGEPAGE"),
    }
}

#[cfg(test)]
mod tests {
    use super::super::Verdict;
    use super::*;

    #[test]
    fn huge_pages_are_amiss_only_if_they_cannot_be_asked_for() {
        assert_eq!(huge_pages("[always] madvise never\n").verdict, Verdict::Ok);
        assert_eq!(huge_pages("always [madvise] never\n").text, "madvise");
        assert!(huge_pages("always madvise [never]\n").fix.unwrap().contains("echo madvise"));
        assert_eq!(huge_pages("").verdict, Verdict::Note);
    }

    #[test]
    fn an_old_processor_gets_a_note() {
        assert_eq!(vectors(&[("AVX2", false, true), ("FMA", true, true)]).verdict, Verdict::Note);
        assert_eq!(
            vectors(&[("AVX2", true, true), ("AVX-512", false, false)]).verdict,
            Verdict::Ok
        );
    }
}
