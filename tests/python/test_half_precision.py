"""Fields and casts of `f16` and `bf16`, against NumPy."""

import numpy as np
import pytest

everywhere = pytest.mark.parametrize(("device", "ranks"), [("cpu", 1), ("cpu", 3), ("cuda", 2)])
both = pytest.mark.parametrize("half", ["f16", "bf16"])


def rounded(values, half):
    """As f32."""
    with np.errstate(over="ignore", invalid="ignore"):
        single = np.asarray(values).astype(np.float32)
        if half == "f16":
            return single.astype(np.float16).astype(np.float32)
        unit = 2.0 ** (np.maximum(np.frexp(single)[1], -125) - 8)
        return (np.rint(single / unit) * unit).astype(np.float32)


def same_bits(actual, expected):
    actual = actual.astype(np.float32)
    is_number = ~np.isnan(expected)
    assert np.array_equal(np.isnan(actual), ~is_number)
    assert actual[is_number].tobytes() == expected[is_number].tobytes()


@both
@everywhere
def test_every_value_and_every_tie_rounds_to_the_nearest_even(work, half, device, ranks):
    bits = np.arange(2**16, dtype=np.uint32)
    with np.errstate(invalid="ignore"):
        if half == "f16":
            exact = bits.astype(np.uint16).view(np.float16).astype(float)
        else:
            exact = (bits << 16).view(np.float32).astype(float)
        ties = (exact + np.roll(exact, 1)) / 2
        # The last lies beside a tie in f64, and on it in f32.
        values = np.concatenate([exact, ties, ties * (1 + 1e-6), ties * (1 + 1e-12), [65520, 1e39]])
    np.save(work / "a.npy", values)
    text = f"""
        grid g [x: {len(values)}]; field a: f64 on g; field assigned, loaded: {half} on g
        run {{
          load a from "a.npy"; load loaded from "a.npy"; assigned = a
          save assigned to "assigned.npy"; save loaded to "loaded.npy"
          save {half}(a) * 1 to "cast.npy"
        }}"""
    work.run(text, "--strict-fp", "--validate", device=device, ranks=ranks)
    for name in ["assigned", "loaded", "cast"]:
        saved = np.load(work / f"{name}.npy")
        assert saved.dtype == (np.float16 if half == "f16" and name != "cast" else np.float32)
        same_bits(saved, rounded(values, half))


@both
@everywhere
def test_a_stencil_computes_in_f32_and_its_run_resumes(work, half, device, ranks):
    text = f"""
        grid g [x: 40, y: 36] periodic(y)
        field u: {half} on g boundary(x.lo: constant(0.1), x.hi: antisymmetric(0))
        run {{
          u = (x * 7 + y * 3) % 11 / 11
          repeat 3 {{ u = (u[x-1] + u[x+1]) * 0.3 + u[y+1] * 0.4 }}
          checkpoint "state"
          u[x = 3, y = 4] += 0.1
          save u to "u.npy"; save u to "u.vti"; save u to "u.png"
          append u[x = 5] to "rows.npy"
          print "{{u[x = 3, y = 4]}} {{sum(u)}}"
        }}"""
    x, y = np.ogrid[:40, :36]
    u, single = rounded((x * 7 + y * 3) % 11 / 11, half), np.float32
    for _ in range(3):
        padded = np.vstack([np.full(36, rounded(0.1, half)), u, -u[-1]])
        u = rounded(
            (padded[:-2] + padded[2:]) * single(0.3) + np.roll(u, -1, 1) * single(0.4), half
        )
    u[3, 4] = rounded(u[3, 4] + single(0.1), half)
    for flags in [("--validate",), ("--resume", "state")]:
        printed = work.run(text, "--strict-fp", *flags, device=device, ranks=ranks)
        assert printed.split() == [str(u[3, 4]), str(u.sum(dtype=float))]
        same_bits(np.load(work / "u.npy"), u)
        same_bits(np.load(work / "rows.npy"), u[5:6])
        assert u.T.tobytes() in (work / "u.vti").read_bytes()


def test_a_buffer_is_refused_and_a_lost_constant_gets_a_warning(work):
    assert "a buffer cannot hold f16" in work.fail("buffer b: f16[2]; run { b = 1 }")
    text = 'grid g [x: 2]; field u: f16 on g; run { u = 1e5; print "{u}" }'
    status, output, errors = work.finish(text)
    assert (status, output) == (0, "[inf, inf]\n")
    assert "the constant 100000.0 becomes inf in f16" in errors


@pytest.mark.parametrize("device", ["cpu", "cuda"])
@pytest.mark.parametrize("low", ["antisymmetric(wall - 2.25)", "symmetric"])
def test_each_of_many_mirrors_rounds(work, device, low):
    text = f"""
    grid g [x: 17, y: 1]
    var wall = 1
    field a: f16 on g boundary(edge, y.lo: {low}, y.hi: antisymmetric(-0.75))
    field b: f16 on g
    run {{ a = x * 0.13 - 1; b = a[y = y + 7 * wall]; save b to "b.npy"; wall += 1 }}
    """
    work.run(text, device=device)
    expected = (np.arange(17) * 0.13 - 1).astype(np.float16)
    for doubled in [-1.5] + [None if low == "symmetric" else -2.5, -1.5] * 3:
        expected = expected if doubled is None else np.float16(doubled) - expected
    assert np.load(work / "b.npy")[:, 0].tolist() == expected.tolist()
