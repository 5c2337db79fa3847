"""Places, scatters, reductions along axes and partial loads, against NumPy."""

import math

import numpy as np
import pytest

WAYS = [("cpu", 1), ("cpu", 3), ("cuda", 1), ("cuda", 2)]
everywhere = pytest.mark.parametrize(("device", "ranks"), WAYS)
random = np.random.default_rng


def run(work, text, arrays, device, ranks):
    for name, values in arrays.items():
        np.save(work / f"{name}.npy", values)
    loads = "".join(f'load {name} from "{name}.npy"\n' for name in arrays)
    work.run(
        text.replace("run {", "run {\n" + loads),
        "--strict-fp",
        "--validate",
        device=device,
        ranks=ranks,
    )
    return lambda name: np.load(work / f"{name}.npy")


@everywhere
def test_a_place_beyond_the_grid_reads_what_numpy_pads(work, device, ranks):
    rules = {
        "periodic": {"mode": "wrap"},
        "edge": {"mode": "edge"},
        "symmetric": {"mode": "symmetric"},
        "reflect": {"mode": "reflect"},
        "constant(7)": {"mode": "constant", "constant_values": 7},
        "antisymmetric(0)": {"mode": "symmetric", "reflect_type": "odd"},
        "antireflect(0)": {"mode": "reflect", "reflect_type": "odd"},
    }
    values, at = random(1).integers(1, 99, 11).astype(float), random(2).integers(-60, 70, 200)
    text = "grid g [x: 11]; grid ring [x: 11] periodic(x); grid list [i: 200]; field a: f64 on g; field at: i32 on list\n"
    lines = ""
    for number, rule in enumerate(rules):
        place = "ring" if rule == "periodic" else f"g boundary({rule})"
        text += f"field u{number}: f64 on {place}\n"
        lines += f'u{number} = a; save u{number}[x = at] to "{number}.npy"\n'
    saved = run(work, text + f"run {{ {lines} }}", {"a": values, "at": at}, device, ranks)
    for number, options in enumerate(rules.values()):
        expected = np.pad(
            values,
            60,
            options["mode"],
            **{k: v for k, v in options.items() if k == "constant_values"},
        )
        if "reflect_type" in options:
            # The sign changes with each mirror.
            lap = 11 if options["mode"] == "symmetric" else 10
            cells = np.arange(-60, 71)
            mirrors = np.where(
                cells < 0, (-1 - cells) // lap + 1, np.where(cells > 10, (cells - 11) // lap + 1, 0)
            )
            expected = expected * (-1.0) ** mirrors
        assert np.array_equal(saved(number), expected[at + 60]), options


@everywhere
def test_interpolation_takes_the_first_axis_outermost(work, device, ranks):
    u, px, py = random(1).random((9, 14)), 8 * random(2).random(50), 13 * random(3).random(50)
    px[:3] = [0, 8, 4]
    text = """grid g [x: 9, y: 14]; field u: f64 on g
        grid list [i: 50]; field px, py: f64 on list
        run { save u[x ~ px, y ~ py] to "out.npy"; save u[y ~ 2.25, x ~ 1.5] to "one.npy" }"""
    saved = run(work, text, {"u": u, "px": px, "py": py}, device, ranks)

    def between(place, value):
        weight = place - np.floor(place)
        return (1 - weight) * value(np.floor(place).astype(int)) + weight * value(
            np.ceil(place).astype(int)
        )

    assert np.array_equal(saved("out"), between(px, lambda x: between(py, lambda y: u[x, y])))
    assert saved("one") == between(2.25, lambda y: between(1.5, lambda x: u[x, y]))


@everywhere
def test_affine_places_are_slices(work, device, ranks):
    u = random(1).random((24, 24))
    text = """grid g [x: 24, y: 24]; field u, t, up: f64 on g
        grid coarse [x: 12, y: 12]; field c: f64 on coarse
        grid film [frame: 3, x: 24, y: 24]; field past: f64 on film
        run {
          t = u[x = y, y = 23 - x];  save t to "turned.npy"
          c = u[x = 2*x + 1, y = 2*y];  up = c[x = x//2, y = y//2];  save up to "up.npy"
          past[frame = 1] = u;  t = past[frame = 1] * u[y = 0];  save t to "kept.npy"
        }"""
    saved = run(work, text, {"u": u}, device, ranks)
    assert np.array_equal(saved("turned"), u[:, ::-1].T)
    assert np.array_equal(saved("up"), u[1::2, ::2].repeat(2, 0).repeat(2, 1))
    assert np.array_equal(saved("kept"), u * u[:, :1])


@everywhere
def test_sources_apply_one_after_the_other(work, device, ranks):
    mass, place = (
        (random(1).random((30, 20)) * 10 ** random(2).uniform(-4, 4, (30, 20))).astype("f4"),
        7 * random(3).random((30, 20), "f4"),
    )
    text = """grid swarm [i: 30, j: 20]; field mass, place: f32 on swarm
        grid g [x: 7] periodic(x); field total, last, shared: f32 on g
        run {
          total[x = i32(place)] += mass;  last[x = i32(place)] = mass;  shared[x ~ place] += mass
          save [total, last, shared] to "out.npy"
        }"""
    saved = run(work, text, {"mass": mass, "place": place}, device, ranks)
    total, last, shared = np.zeros((3, 7), "f4")
    cell, weight = place.astype(int), place - np.floor(place)
    np.add.at(total, cell, mass)
    for index, value in zip(cell.flat, mass.flat, strict=True):
        last[index] = value
    np.add.at(shared, cell, mass * (1 - weight))
    np.add.at(shared, np.ceil(place).astype(int) % 7, mass * weight)
    assert np.array_equal(saved("out").T, [total, last, shared])


@everywhere
@pytest.mark.parametrize("shape", [(5, 7, 37), (3, 2100, 2)])
def test_reductions_along_axes_are_exact(work, device, ranks, shape):
    # Within 64 bits of each other, so that no digit is dropped.
    u = np.ldexp(
        random(1).integers(-(2**53), 2**53, shape).astype(float),
        random(2).integers(-40, -31, shape),
    )
    axes = {"x": 0, "y": 1, "z": 2, "[x, y]": (0, 1), "[x, z]": (0, 2), "[y, z]": (1, 2)}
    lines = "".join(
        f'save [sum(u, over = {over}), min(u, over = {over}), f64(all(u > -3e5, over = {over}))] to "{number}.npy"\n'
        for number, over in enumerate(axes)
    )
    text = "grid g [x: {}, y: {}, z: {}]; field u: f64 on g\n".format(*shape) + f"run {{ {lines} }}"
    saved = run(work, text, {"u": u}, device, ranks)
    for number, over in enumerate(axes.values()):
        least = u.min(over)
        terms = np.moveaxis(u, over, tuple(range(-np.size(over), 0))).reshape(*least.shape, -1)
        expected = [np.apply_along_axis(math.fsum, -1, terms), least, (u > -3e5).all(over)]
        assert np.array_equal(saved(number), np.stack(expected, -1)), over


@everywhere
@pytest.mark.parametrize("order", "CF")
def test_load_fills_a_selection_from_a_row(work, device, ranks, order):
    forcing = np.asarray(random(1).random((4, 6, 3)), "f4", order)
    np.save(work / "forcing.npy", forcing)
    text = """grid g [x: 6, y: 5, z: 2]; field u: f64 on g; field v: f64[3] on g
        run {
          u = -1;  v = -1
          for i in 0..2 { load u[y in 1..4, z = i] from "forcing.npy", row = 2*i + 1 }
          load v[y = 4, z = 0] from "forcing.npy", row = 0
          load v[1, y in 0..3, z = 1] from "forcing.npy", row = 2
          save u to "u.npy";  save v to "v.npy"
        }"""
    saved = run(work, text, {}, device, ranks)
    u, v = np.full((6, 5, 2), -1.0), np.full((6, 5, 2, 3), -1.0)
    u[:, 1:4, 0], u[:, 1:4, 1], v[:, 4, 0], v[:, :3, 1, 1] = forcing[[1, 3, 0, 2]]
    assert np.array_equal(saved("u"), u)
    assert np.array_equal(saved("v"), v)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ('load u[y = 0] from "a.npy", row = 4', "has the shape (4, 6), and so no row 4"),
        ('load u[y = 0] from "a.npy", row = 0 * i64(clock()) - 1', "no row -1"),
        ('load u[y = 0] from "a.npy"', "pick one along its first axis"),
        (
            'load u[x = 0] from "a.npy", row = 1',
            "rows of the shape (6,), but this part of `u` needs",
        ),
    ],
)
def test_a_row_that_does_not_fit_is_refused(work, line, message):
    np.save(work / "a.npy", np.zeros((4, 6)))
    assert message in work.fail(f"grid g [x: 6, y: 5]; field u: f64 on g; run {{ {line} }}")


def test_a_checkpoint_holds_levels_and_variables(work):
    text = """var t = 0.5
        var label = "early"
        for l in 0..3 { grid level [x: 12 // 2**l]; field u: f64 on level boundary(constant(t)) }
        grid list [i: 2]; field at: f64 on list
        proc descend(l) {
          u[l] = u[l][x-1] + sum(u[l]) / 16
          if l == 1 and t == 2.5 { checkpoint "state" }
          if l < 2 { u[l+1] += u[l][x = 2*x]; descend(l + 1) }
          return max(u[l])
        }
        run {
          at = 2.25 + 7*i
          repeat 5 { let top = descend(0); u[0][x ~ at] += top; t += 1; if t > 2 { label = "late" } }
          print "{u[0]} {u[1]} {u[2]} {t} {label}"
        }"""
    whole = work.run(text)
    assert whole.endswith("5.5 late\n")
    assert work.run(text, "--resume", "state", "--validate", ranks=5) == whole
    assert work.run(text, "--resume", "state", device="cuda") == whole
