"""Numbered files and their .pvd indices."""

from xml.etree import ElementTree

from conftest import Workspace

HEAD = "grid g [x: 2]\nfield u: f32 on g\n"


def entries(work: Workspace, index: str) -> list[tuple[float, str]]:
    found = ElementTree.parse(work / index).iter("DataSet")
    return [(float(entry.attrib["timestep"]), entry.attrib["file"]) for entry in found]


def test_the_bytes_written_grow_with_the_files_and_not_their_square(work: Workspace) -> None:
    program = (
        HEAD
        + """run {
          for t in 0..400 { save u to "f_{t:05}.vti" }
          while true { print "saved" }
        }"""
    )
    with work.start(program) as process:
        try:
            process.stdout.readline()
            with open(f"/proc/{process.pid}/io") as counters:
                written = int(dict(line.split(":") for line in counters)["wchar"])
        finally:
            process.terminate()
    assert entries(work, "f.pvd") == [(t, f"f_{t:05}.vti") for t in range(400)]
    pipe = 1 << 16
    assert written < 2 * sum(map(len, work.files().values())) + pipe


def test_each_pattern_has_an_index_of_its_own_also_after_resuming(work: Workspace) -> None:
    program = (
        HEAD
        + """run { for t in 0..3 {
          save u to "u_{t}.vti"
          if t == 1 { checkpoint "state" }
          save u to "u{t}.vti"; save u to "./{t}-u.vti"
        } }"""
    )
    for flags in [[], ["--resume", "state"]]:
        assert work.finish(program, *flags) == (0, "", "")
        for index, pattern in {"u": "u_{}.vti", "u-2": "u{}.vti", "u-3": "{}-u.vti"}.items():
            assert entries(work, f"{index}.pvd") == [(t, pattern.format(t)) for t in range(3)]


def test_a_repeated_number_gets_one_warning_and_a_fixed_name_none(work: Workspace) -> None:
    program = (
        HEAD
        + """run { for t in 0..8 {
          save u to "a_{t / 4:.0f}.vti"
          save u to "b_{t % 2 + t / 100:.0f}.vti"
          save u to "c_{t // 4}.npy"
          save u to "latest.vti"; save u to "d_{t}.npy"
        } }"""
    )
    status, _, errors = work.finish(program, ranks=2)
    warnings = sorted(line.split("`")[1] for line in errors.splitlines() if "warning" in line)
    assert (status, warnings) == (0, ["a_0.vti", "b_0.vti", "c_0.npy"])
    assert entries(work, "a.pvd") == [(0.5, "a_0.vti"), (1.25, "a_1.vti"), (1.75, "a_2.vti")]
    assert entries(work, "b.pvd") == [(0.06, "b_0.vti"), (1.07, "b_1.vti")]


def test_a_full_disk_leaves_a_whole_index(work: Workspace) -> None:
    program = HEAD + 'run { for t in 0..400 { save u to "f_{t}.vti" } }'
    assert "`f.pvd`: File too large" in work.fail(program, disk=4096)
    listed = entries(work, "f.pvd")
    assert len(listed) > 50 and listed == [(t, f"f_{t}.vti") for t in range(len(listed))]


def test_the_variable_of_an_unrolled_loop_numbers_a_series(work: Workspace) -> None:
    program = (
        HEAD
        + """proc keep(n) { save u to "p_{n}.vti" }
        run {
          for i in 0..3 {
            let name = "n_{2 * i}.vti"
            save [u, u, u][i] to "a_{i}.vti"; save u to name; keep(i + 1)
            save u to "w_{[1, 0.5, 2][i]}.vti"
            for nu in [7] { save u to "s_{i}_{nu}.vti" }
          }
          for t in [0.11, 0.12, 1] { save u to "t_{t:.1f}.vti"; keep(t + 5) }
        }"""
    )
    status, _, errors = work.finish(program)
    warnings = [line.split("`")[1] for line in errors.splitlines() if "warning" in line]
    assert (status, warnings) == (0, ["t_0.1.vti"])
    assert entries(work, "a.pvd") == [(i, f"a_{i}.vti") for i in range(3)]
    assert entries(work, "n.pvd") == [(i, f"n_{i}.vti") for i in [0, 2, 4]]
    assert entries(work, "s_7.pvd") == [(i, f"s_{i}_7.vti") for i in range(3)]
    assert entries(work, "t.pvd") == [(0.12, "t_0.1.vti"), (1, "t_1.0.vti")]
    assert entries(work, "p.pvd") == [(n, f"p_{n}.vti") for n in [1, 2, 3, 5.11, 5.12, 6]]
    assert (work / "w_1.vti").exists()
