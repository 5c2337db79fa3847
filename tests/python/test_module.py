"""The Python module: calls, arrays, variables, errors and help."""

import os
import pickle
import pydoc

import ml_dtypes
import numpy as np
import pytest
from conftest import ROOT

import stencilc

HEAT = (ROOT / "capi/examples/heat.stn").read_text()
DEVICE = os.environ.get("STENCILC_TEST_DEVICE", "cpu")


def start(text, **params):
    return stencilc.parse(text, **params).start(DEVICE, threads=1, tune=False)


def diffused(u, steps, rate):
    for _ in range(steps):
        wide = np.pad(u, 1, "symmetric")
        u = u + rate * (wide[:-2, 1:-1] + wide[2:, 1:-1] + wide[1:-1, :-2] + wide[1:-1, 2:] - 4 * u)
    return u


def test_a_call_gives_the_commands_bits_and_numpys_values(work):
    first = np.random.default_rng(1).random((48, 48))
    np.save(work / "first.npy", first)
    block = (
        'run { load u from "first.npy"; let m = advance(50, 0.2); print "{m}"; save u to "u.npy" }'
    )
    printed = work.run(HEAT + block, "-D", "n=48")
    with start(HEAT, n=48) as sim:
        sim["u"] = first
        assert sim.advance(50, 0.2) == float(printed)
        assert sim["u"].tobytes() == np.load(work / "u.npy").tobytes()
        np.testing.assert_allclose(sim["u"], diffused(first, 50, 0.2), rtol=1e-13)


def test_arguments_and_results_of_every_kind():
    sim = start("""
        for l in 0..3 { grid level [x: 8 // 2**l]; field u, v: f64 on level }
        var t = 0.0; var count = 0; var label = "a"; var on = false
        stencil fill(a, value) { a = value + x }
        proc total(l, twice) { t += 0.5; count += 1; return sum(u[l]) * (if twice then 2 else 1) }
        proc both(a) { return [min(a), 3, on] }""")
    assert sim.fill(sim.field("u[2]"), 10) is None
    sim.call("fill", sim.field("u[1]"), value=np.float32(0.5))
    assert [sim.total(2, False), sim.total(np.int64(1), twice=np.True_)] == [21.0, 16.0]
    assert [sim[name] for name in ("t", "count", "label", "on")] == [1.0, 2, "a", False]
    sim["t"], sim["on"], sim["label"] = 4, True, "b"
    assert sim.both(sim.field("u[2]")) == (10.0, 3, True)
    assert (type(sim["t"]), sim["label"]) == (float, "b")


def test_a_new_call_keeps_all_that_earlier_ones_left(tmp_path):
    sim = start(
        """param log = ""
        grid g [x: 6] periodic(x); field u, v: i32 on g; field m: i32 on g manual_halo(1)
        buffer b: i32[2]; var n = 0
        exchange sync { copy m }
        proc first { u = x; m = x; b = [5, 6]; n = 1; append n to log }
        proc second { v = u[x+2] + m[x-1] + b[1] + n; n = 2; append n to log }""",
        log=tmp_path / "log.csv",
    )
    sim.first(), sim.sync(), sim.second()
    x = np.arange(6)
    assert list(sim["v"]) == list(np.roll(x, -2) + np.roll(x, 1) + 7)
    assert (tmp_path / "log.csv").read_text() == "n\n1\n2\n"


@pytest.mark.parametrize("element", ["f64", "f32", "f16", "bf16", "i64", "i32", "u8"])
def test_values_are_broadcast_and_converted(element):
    sim = start(
        f"grid g [x: 3, y: 4]; field u: {element}[2] on g; stencil twice {{ u = [2*a for a in u] }}"
    )
    for given in 3, [1, 2], np.arange(4, dtype=">i2")[::-1, None], np.arange(24).reshape(2, 4, 3).T:
        sim["u"] = given
        sim.twice()
        assert np.array_equal(sim["u"], 2 * np.broadcast_to(given, (3, 4, 2)))


def test_bf16_rounds_as_ml_dtypes_does():
    values = np.float32([1 + 2**-8, 1 + 3 * 2**-8, -0.1, np.inf, np.nan, 3.4e38, 1e-40])
    sim = start("grid g [x: 7]; field u: bf16 on g")
    sim["u"] = values
    np.testing.assert_array_equal(sim["u"], values.astype(ml_dtypes.bfloat16).astype(np.float32))


def test_mistakes_harm_nothing():
    sim = start(HEAT + "field k: u8 on g; var count = 0", n=4)
    sim["u"] = 1
    for mistake, kind, text in [
        (lambda: sim["uu"], KeyError, "did you mean `u`"),
        (lambda: sim.advnce, AttributeError, "did you mean `advance`"),
        (lambda: setattr(sim, "u", 0), AttributeError, 'write sim\\["u"\\]'),
        (lambda: sim.call("nothing"), stencilc.Error, "it has .*advance"),
        (lambda: sim.advance(1), stencilc.Error, r"takes \(steps, rate\)"),
        (lambda: sim.advance(1, speed=2), TypeError, r"takes \(steps, rate\)"),
        (lambda: sim.advance(1.5, 0.1), stencilc.Error, "integer"),
        (lambda: sim.advance(2**70, 0.1), ValueError, "64 bits"),
        (lambda: sim.advance(1, "u"), TypeError, "sim.field"),
        (lambda: sim.advance(1, np.zeros(3)), TypeError, "ndarray"),
        (lambda: sim.__setitem__("u", np.zeros((3, 4))), ValueError, r"\(4, 4\).*\(3, 4\)"),
        (lambda: sim.__setitem__("u", 1j), TypeError, "complex"),
        (lambda: sim.__setitem__("u", None), TypeError, "object"),
        (lambda: sim.__setitem__("k", 0.5), TypeError, "round or cast"),
        (lambda: sim.__setitem__("k", 256), ValueError, "256 does not fit"),
        (lambda: sim.__setitem__("count", 0.5), stencilc.Error, "holds an integer"),
        (lambda: pickle.dumps(sim), TypeError, "pickle"),
    ]:
        with pytest.raises(kind, match=text):
            mistake()
    assert sim.advance(1, 0.1) == 1


def test_a_fault_has_the_commands_text_and_its_place(work, monkeypatch):
    text = "grid g [x: 4]\nfield u: f64 on g\nrun { u = ρ + 1 }"
    shown = work.fail(text)
    monkeypatch.chdir(work.folder)
    with pytest.raises(stencilc.Error) as caught:
        stencilc.load("main.stn")
    error = pickle.loads(pickle.dumps(caught.value))
    assert (str(error).strip(), error.file, error.line, error.column) == (
        shown.strip(),
        "main.stn",
        3,
        11,
    )

    sim = start("grid g [x: 4]; field u: f64 on g\nproc need(n) { assert n > 0 }")
    with pytest.raises(stencilc.Error) as caught:
        sim.need(0)
    assert caught.value.line == 2


def test_params_are_checked():
    text = 'param n = 1; param real = f64; param name = ""; param on = false; grid g [x: n]; field u: real on g'
    sim = start(
        text + '; run { print "{name} {on}" }',
        n=np.int8(3),
        real=np.float32,
        name='a "b" {c}',
        on=True,
    )
    assert (sim["u"].shape, sim["u"].dtype) == ((3,), np.float32)
    for params, message in [
        ({"m": 1}, "`m`"),
        ({"n": [1]}, "not `list`"),
        ({"on": 2}, "a truth value"),
    ]:
        with pytest.raises(stencilc.Error, match=message):
            stencilc.parse(text, **params)


def test_print_goes_to_sys_stdout(capsys):
    start('param name = ""; run { print "{name} {1 + 1}" }', name='a "b" {c}').run()
    assert capsys.readouterr().out == 'a "b" {c} 2\n'


def test_warnings_are_pythons():
    with pytest.warns(stencilc.ProgramWarning, match="is empty"):
        start("run { for i in 9..0 { } }")


def test_help_and_repr_show_the_program():
    program = stencilc.parse(HEAT, n=8)
    shown = pydoc.render_doc(program, renderer=pydoc.plaintext)
    assert "Heat spreads" in shown and "param n = 8" in shown
    sim = program.start(DEVICE)
    assert "u  f64 [x: 8, y: 8]" in repr(sim) and "advance(steps, rate)" in sim._repr_html_()
    assert "highest temperature" in sim.advance.__doc__ and "diffuse" in dir(sim)


def test_to_xarray_has_axes_and_coordinates():
    sim = start("""
        param k = 2; var t = 1.5
        grid g [x: 3, y: 2] spacing(0.5, 2); field u: f32 on g; field v: f64[2] on g[y]
        grid half [x: 2]; field w: i32 on half
        run { u = 10*x + y }""")
    sim.run()
    data = sim.to_xarray()
    assert data.u.sel(x=1.0, y=2.0) == 21
    assert (data.v.dims, data.w.dims, data.attrs) == (
        ("y", "component"),
        ("x_1",),
        {"k": 2, "t": 1.5},
    )


def test_the_same_holds_on_a_gpu(work):
    files = [ROOT / "tests/python" / name for name in ("test_module.py", "test_module_arrays.py")]
    tests = "commands_bits or new_call or broadcast or any_strides or on_the_gpu"
    script = f"import pytest; raise SystemExit(pytest.main({['-qp', 'no:cacheprovider', '-k', tests, *map(str, files)]}))"
    printed = work.python(
        script, [ROOT / "scripts/with-simulator"], variables={"STENCILC_TEST_DEVICE": "cuda"}
    )
    assert "passed" in printed and "skipped" not in printed
