"""Compiled kernels are kept on disk."""

import pytest

PROGRAM = """param k = 2; grid g [x: 50] periodic(x); field u: f64 on g
run { u = x; u = k * u[x+1]; print "{sum(u)}" }"""


@pytest.fixture
def run(work):
    def run(*flags, **variables):
        variables["XDG_CACHE_HOME"] = str(work / "cache")
        return float(work.run(PROGRAM, *flags, variables=variables))

    return run


def entries(work):
    return {path: path.stat().st_ino for path in (work / "cache/stencilc/code").glob("*")}


def test_a_second_run_compiles_nothing_and_another_param_does(work, run):
    assert run() == 2450
    first = entries(work)
    assert first and run() == 2450 and entries(work) == first
    assert run("-D", "k=3") == 3675 and len(entries(work)) > len(first)


def test_a_damaged_entry_is_replaced(work, run):
    run()
    whole = {path: path.read_bytes() for path in entries(work)}
    for damage in (
        lambda code: b"",
        lambda code: code[:-9],
        lambda code: code[:99] + b"?" + code[100:],
    ):
        for path, code in whole.items():
            path.write_bytes(damage(code))
        assert run() == 2450
        assert {path: path.read_bytes() for path in entries(work)} == whole


def test_the_size_is_bounded(work, run):
    assert run(STENCILC_CODE_CACHE_MB="0") == 2450 and not entries(work)
    run()
    limit = 1.5 * sum(path.stat().st_size for path in entries(work))
    for k in 3, 4, 5:
        run("-D", f"k={k}", STENCILC_CODE_CACHE_MB=str(limit / 1e6))
    assert 0 < sum(path.stat().st_size for path in entries(work)) <= limit


def test_runs_share_it_and_do_without_it(work, run):
    variables = {"XDG_CACHE_HOME": str(work / "cache")}
    runs = [work.within(f"run{n}").start(PROGRAM, variables=variables) for n in range(4)]
    assert [process.communicate()[0] for process in runs] == ["2450.0\n"] * 4
    assert work.run(PROGRAM, variables={"XDG_CACHE_HOME": str(work / "main.stn")}) == "2450.0\n"
