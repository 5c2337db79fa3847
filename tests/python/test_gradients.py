"""Gradients against closed forms and difference quotients. `tests/random` has the dot-product test."""

import re
from pathlib import Path

import numpy as np
import pytest
from conftest import BINARY, ROOT

import stencilc

WAVES = """
param steps = 12
grid g [x: 9, z: 7]
field u, prev, c, dc: f64 on g boundary(constant(0))
var gain = 0.8
stencil advance { u = 2*u - prev + c**2 * (diff(u, x, 2, 2) + diff(u, z, 2, 2)); prev = old(u) }
proc misfit(scale) {
  var total = 0.0
  var i = 0
  while i < steps {
    advance()
    u[x ~ 4.3, z ~ 2.5] += gain * sin(i)
    total += u[x = 1, z = 5]**2
    print "step {i}"
    append total to "log.csv"
    i += 1
  }
  return scale * (total + sum(u**2))
}
"""
RUN = 'run { c = 0.4 + 0.01 * x; let j = gradient(misfit(2), dc = c); print "{j} {dc} {u}" }'


def gradient_of(body, by, rules="", **start):
    text = f"grid g [x: 4]; field a, b: f64 on g {rules}; var p = 0.0; proc f() {{ {body} }}"
    with stencilc.parse(text).start(device="cpu") as sim:
        for name, values in start.items():
            sim[name] = values
        return sim.gradient("f", by)[1].tolist()


@pytest.mark.parametrize(
    ("body", "a", "expected"),
    [
        ("return max(a)", [1, 3, 3, 2], [0, 0.5, 0.5, 0]),
        ("return sum(abs(a))", [-2, 0, 0, 5], [-1, 0, 0, 1]),
        ("return sum(floor(a) + round(a) + a // 2 + sign(a) + i32(a))", [1, 2, 3, 4], [0] * 4),
        ("return sum(3 * f16(a))", [1.1, 2, 3, 4], [3] * 4),
        ("return sum(if a > 0 then sqrt(a) else 0)", [-1, 0, 4, 1], [0, 0, 0.25, 0.5]),
        ("b = log(a); return b[x = 2]", [-1, 0, 4, 1], [0, 0, 0.25, 0]),
        ("b = 8; b[x = x // 2] /= a; return sum(b)", [1, 2, 4, 1], [-4, -2, -0.5, -2]),
        ("b[x = x // 2] = a; return sum(b**2)", [1, 2, 3, 4], [0, 4, 0, 8]),
        ("swap a, b; a = 7; return sum(b * x + a)", [1, 2, 3, 4], [0, 1, 2, 3]),
        ("return 2.0 * len(x)", [1, 2, 3, 4], [0] * 4),
    ],
)
def test_the_derivative_is_that_of_the_operations_as_carried_out(body, a, expected):
    assert gradient_of(body, "a", a=a) == expected


@pytest.mark.parametrize(
    ("rules", "place", "slope"),
    [("", 0, 1), ("", 1, 3), ("", 1.5, 3), ("", 3, 5), ("boundary(constant(0))", 3, -9)],
)
def test_a_whole_place_has_the_slope_toward_the_next_cell(rules, place, slope):
    squares = [0, 1, 4, 9]
    assert gradient_of("return a[x ~ p]", "p", rules, a=squares, p=place) == slope
    assert gradient_of("return sum(a[x ~ b])", "b", rules, a=squares, b=place) == [slope] * 4
    written = gradient_of("b[x ~ p] += 1; return sum(a * b)", "p", rules, a=squares, p=place)
    assert written == (5 if place == 3 else slope)


def test_what_is_loaded_is_constant(work, monkeypatch):
    monkeypatch.chdir(work.folder)
    np.save("two.npy", [1.0, 2.0])
    body = 'load a[x in 1..3] from "two.npy"; return sum(a**2)'
    assert gradient_of(body, "a", a=[5, 6, 7, 8]) == [10, 0, 0, 16]


def test_neither_budget_nor_device_nor_ranks_change_anything(work):
    def outcome(*flags, **options):
        printed = work.run(WAVES + RUN, "-Dsteps=60", *flags, **options)
        return printed, (work / "log.csv").read_text()

    least = re.search(
        r"at least .* \((\d+) bytes\)", work.fail(WAVES + RUN, "--gradient-memory=1kB")
    )
    assert "needs at least" in work.fail(WAVES + RUN, f"--gradient-memory={int(least[1]) - 1}")
    printed, log = expected = outcome("--validate")
    assert printed.count("step") == 60 == len(log.splitlines()) - 1
    assert outcome(f"--gradient-memory={least[1]}", "--validate") == expected
    tight = f"--gradient-memory={4 * int(least[1])}"
    assert outcome(tight, ranks=3) == expected
    assert outcome(tight, device="cuda") == expected
    alone = work.run(WAVES + RUN.replace("gradient(misfit(2), dc = c)", "misfit(2)"), "-Dsteps=60")
    assert re.sub(r" \[\[.*?\]\]", "", alone, count=1) == re.sub(
        r" \[\[.*?\]\]", "", printed, count=1
    )


@pytest.mark.parametrize("length", [5, 30, 61])
def test_a_term_goes_on_the_tape_from_rows_that_end_inside_a_vector(work, length):
    text = f"""
    grid g [x: 25, y: {length}] periodic(x, y)
    field u, c, dc: f64 on g
    stencil advance {{ u = c * sum(u[y+k] for k in -3..4) }}
    proc total() {{ repeat 4 {{ advance() }}; return sum(u) }}
    run {{ u = 1; c = 1; let j = gradient(total(), dc = c); print "{{j}} {{min(dc)}} {{max(dc)}}" }}
    """
    assert work.run(text).split() == [f"{25.0 * length * 7**4}", *[f"{4.0 * 7**4}"] * 2]


@pytest.mark.parametrize("cells", ["y in 1..3", "y in 2..2"])
@pytest.mark.parametrize("device", ["cpu", "cuda"])
def test_an_adjoint_sums_along_an_axis_only_within_its_selection(work, cells, device):
    text = f"""
    grid g [x: 6, y: 8] split(y: ranks)
    field u, v: f64 on g
    field w, dw: f64 on g[y]
    proc total() {{ u[{cells}] = w * v[y = 7 - y]; return sum(u) }}
    run {{ v = y; let j = gradient(total(), dw = w); print "{{dw}}" }}
    """
    expected = [0.0, 36.0, 30.0] + [0.0] * 5 if cells == "y in 1..3" else [0.0] * 8
    assert work.run(text, ranks=2, device=device).strip() == str(expected)


def test_a_call_that_loads_what_it_writes_stops(work):
    program = """grid g [x: 4]; field a, da: f64 on g
    proc f() { save a to "a.npy"; load a from "./a.npy"; return sum(a**2) }
    run { let j = gradient(f(), da = a) }"""
    assert "both loads and writes" in work.fail(program)


def test_a_run_resumes_between_gradients(work):
    run = """run { c = 0.4; for turn in 0..2 {
      let j = gradient(misfit(1), dc = c); c -= 1e-4 * dc; print "{j}"; if turn == 0 { checkpoint "state" } } }"""
    whole = work.run(WAVES + run)
    assert work.run(WAVES + run, "--resume", "state").splitlines() == whole.splitlines()[13:]


def test_explain_tells_what_is_kept_and_repeated(work):
    (work / "fwi.stn").write_text((ROOT / "bench/applications/fwi.stn").read_text())

    def section(budget):
        report = work.execute(BINARY, "explain", "fwi.stn", "--gradient-memory", budget)
        return report.split(": gradient\n")[1].split("\n\n")[0]

    def runs(budget):
        return float(re.search(r"runs forward (\S+) times", section(budget))[1])

    assert "a term of advance" in section("2GB") and "1.7 GB for 800 steps" in section("2GB")
    assert runs("2GB") == 1 < runs("170MB") < 2.1 < runs("30MB")
    assert "too small" in section("1MB")


@pytest.fixture
def waves(work, monkeypatch):
    monkeypatch.chdir(work.folder)
    with stencilc.parse(WAVES).start(device="cpu", gradient_memory="60kB") as sim:
        sim["u"] = np.random.default_rng(1).random((9, 7))
        yield sim


def test_python_gets_the_difference_quotients(waves):
    start = {name: waves[name] for name in waves} | {"c": np.full((9, 7), 0.4)}

    def call(method, *arguments, **changed):
        for name, values in (start | changed).items():
            waves[name] = values
        return method("misfit", *arguments, scale=3)

    value, (dc, dgain) = call(waves.gradient, ["c", "gain"])
    assert value == call(waves.call) and dc.dtype == np.float64
    step = 1e-6 * np.random.default_rng(2).random((9, 7))
    change = call(waves.call, c=0.4 + step) - call(waves.call, c=0.4 - step)
    assert np.sum(dc * step) == pytest.approx(change / 2, rel=1e-6)
    change = call(waves.call, gain=0.801) - call(waves.call, gain=0.799)
    assert dgain == pytest.approx(change / 0.002, rel=1e-6)


def test_a_mistaken_gradient_harms_nothing(waves):
    for arguments, message in [
        (("misfit", "nothing", 1), "no field or variable `nothing`"),
        (("misfit", [], 1), "something to differentiate by"),
        (("misfit", "c"), "takes"),
        (("advance", "c"), "returns nothing"),
    ]:
        with pytest.raises(stencilc.Error, match=message):
            waves.gradient(*arguments)
    assert waves.gradient("misfit", "u", 1)[1].any()
    with pytest.raises(stencilc.Error, match="500MB"):
        stencilc.parse(WAVES).start(gradient_memory="plenty")


def test_ranks_get_the_whole_derivative(work):
    script = f"""
import stencilc
with stencilc.parse({WAVES.replace("print", "# print")!r}).start(device="cpu", threads=1) as sim:
    sim["c"] = 0.4
    value, dc = sim.gradient("misfit", "c", 1)
    if sim.rank == sim.ranks - 1:
        print(value, dc.tolist())"""
    assert work.python(script, ranks=3) == work.python(script)


def test_jax_checks_the_gradients(work):
    script = f"""
import sys, numpy as np, stencilc
assert not {{"jax", "torch"}} & set(sys.modules)
import jax, jax.test_util, stencilc.jax
sim = stencilc.parse({WAVES.replace("print", "# print")!r}).start(device="cpu")
sim["u"] = np.random.default_rng(1).random((9, 7))
f, c = stencilc.jax.function(sim, "misfit", ["c", "gain"], 2), np.full((9, 7), 0.4)
narrow = jax.grad(f)(c, 0.8)
with jax.enable_x64():
    for g in f, jax.jit(f), jax.jit(lambda c, gain: jax.numpy.log(f(c**2, gain) + f(c, 1))):
        jax.test_util.check_grads(g, (c, 0.8), order=1, modes=["rev"], eps=1e-6)
    assert f(c, 0.8) == f(c, 0.8) == jax.vmap(f, (None, 0))(c, np.array([0.7, 0.8]))[1]
    assert narrow.dtype == np.float32 and np.allclose(narrow, jax.grad(f)(c, 0.8), 1e-3, 1e-3)
try:
    f(c[0], 0.8)
except stencilc.Error as error:
    print(error)"""
    assert "has the shape (9, 7)" in work.python(script)


def test_torch_checks_the_gradients(work):
    """PyPI's build brings gigabytes of CUDA, so this takes the system's."""
    if not list(Path("/usr/lib/python3/dist-packages").glob("torch")):
        pytest.skip("there is no python3-torch")
    script = f"""
import torch, stencilc, stencilc.torch
sim = stencilc.parse({WAVES.replace("print", "# print")!r}).start(device="cpu")
sim["u"] = torch.rand(9, 7).numpy()
f = stencilc.torch.function(sim, "misfit", ["c", "gain"], 2)
c, gain = (torch.full(shape, 0.4, dtype=torch.float64, requires_grad=True) for shape in [(9, 7), ()])
assert torch.autograd.gradcheck(f, (c, gain))
narrow = c.detach().float().requires_grad_()
f(narrow, 0.8).backward()
print(narrow.grad.dtype)"""
    assert work.execute("/usr/bin/python3", "-c", script) == "torch.float32\n"


def test_the_inversion_finds_its_lens(work):
    script = ROOT / "examples/inversion/invert.py"
    assert "the lens is off by" in work.python(f"import runpy; runpy.run_path({str(script)!r})")
    assert (work / "inversion.png").exists()
