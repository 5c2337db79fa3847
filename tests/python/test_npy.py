"""Loading and saving .npy files, against NumPy."""

import io
import itertools
import os

import numpy as np
import pytest
from conftest import Workspace

LOAD = """
grid g [x: 4, y: 3]
field u: {type} on g
run {{ load u from "in.npy"; save u to "out.npy" }}
"""


def as_saved(array):
    file = io.BytesIO()
    np.save(file, np.array(array, order="C"))
    return file.getvalue()


def samples(dtype, shape):
    """Random values, and the extremes of the dtype."""
    random = np.random.default_rng(1)
    if dtype.kind == "b":
        return random.random(shape) < 0.5
    if dtype.kind == "f":
        limits = np.finfo(dtype)
        values = random.standard_normal(shape).astype(dtype) / 3
        values.flat[:6] = [np.inf, -np.inf, np.nan, -0.0, limits.max, limits.smallest_subnormal]
        return values
    limits = np.iinfo(dtype)
    values = random.integers(limits.min, limits.max, shape, dtype)
    values.flat[:2] = [limits.min, limits.max]
    return values


def test_every_form_loads_and_converts_as_numpy_does(work):
    targets = {"f64": "f8", "f32": "f4", "i64": "i8", "i32": "i4", "u8": "u1"}
    codes = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "g"]
    versions = itertools.cycle([(1, 0), (2, 0), (3, 0)])
    lines, expected = [], {}
    for index, (code, endian, order) in enumerate(itertools.product(codes, "<>", "CF")):
        values = samples(np.dtype(code), (4, 3, 5, 2))
        with open(work / f"{index}.npy", "wb") as file:
            array = values.astype(values.dtype.newbyteorder(endian), order=order)
            np.lib.format.write_array(file, array, next(versions))
        for target, dtype in targets.items():
            if values.dtype.kind != "f" or target.startswith("f"):
                name = f"{index}_{target}.npy"
                lines.append(f'load a{target} from "{index}.npy"; save a{target} to "{name}"')
                with np.errstate(over="ignore"):
                    expected[name] = values.astype(dtype)
    fields = "\n".join(f"field a{target}: {target}[2] on g" for target in targets)
    work.run(f"grid g [x: 4, y: 3, z: 5]\n{fields}\nrun {{\n" + "\n".join(lines) + "\n}")
    for name, values in expected.items():
        np.testing.assert_array_equal(np.load(work / name), values, name, strict=True)


@pytest.mark.parametrize("ranks", [1, 4])
def test_arrays_of_many_chunks_keep_their_bytes(work, ranks):
    values = np.random.default_rng(2).random((67, 131, 71, 2))
    np.save(work / "c.npy", values)
    np.save(work / "f.npy", np.asfortranarray(values))
    np.save(work / "profile.npy", values[0, :, 0, 0])
    np.save(work / "table.npy", np.asfortranarray(values[:2, :3, 0, 0]))
    work.run(
        """
        grid g [x: 67, y: 131, z: 71] split(y: min(ranks, 2), z: max(ranks // 2, 1))
        layout bricks = tile(2, 4, 4) components(aos)
        field u: f64[2] on g
        field v: f64[2] on g layout(bricks)
        field profile: f64 on g[y]
        buffer table: f64[2, 3]
        run {
          load u from "c.npy"; load v from "f.npy"
          load profile from "profile.npy"; load table from "table.npy"
          save u to "out/u.npy"; save v to "out/v.npy"
          save profile to "out/profile.npy"; save table to "out/table.npy"
          save u[x in 3..60, y = 70] to "out/slice.npy"
          save u[x in 3..3] to "out/empty.npy"
          save u[0] > profile to "out/truth.npy"
          save u[1] + table[1, 2] to "out/shifted.npy"
          save max(u[0]) to "out/scalar.npy"
        }
        """,
        ranks=ranks,
    )
    expected = {
        "u": values,
        "v": values,
        "profile": values[0, :, 0, 0],
        "table": values[:2, :3, 0, 0],
        "slice": values[3:60, 70],
        "empty": values[3:3],
        "truth": values[..., 0] > values[:1, :, :1, 0],
        "shifted": values[..., 1] + values[1, 2, 0, 0],
        "scalar": values[..., 0].max(),
    }
    saved = work.within("out").files()
    assert sorted(saved) == sorted(f"{name}.npy" for name in expected)
    assert [name for name in expected if saved[f"{name}.npy"] != as_saved(expected[name])] == []


@pytest.mark.parametrize(
    ("target", "content", "words"),
    [
        ("f64", as_saved(np.zeros((3, 4))), ["shape (3, 4)", "shape (4, 3)", "a.T"]),
        ("f64[2]", as_saved(np.zeros((4, 3))), ["shape (4, 3),", "shape (4, 3, 2)"]),
        ("f64", as_saved(np.zeros((4, 3)))[:-5], ["cut off", "91 of 96 bytes"]),
        ("f64", as_saved(np.zeros((4, 3)))[:40], ["cut off in its header"]),
        ("f32", as_saved(np.zeros((4, 3), complex)), ["complex", "<c16", "f32"]),
        ("f64", as_saved(np.zeros((4, 3), "f8,i4")), ["records"]),
        ("f64", as_saved(np.zeros((4, 3), object)), ["Python objects"]),
        ("i32", as_saved(np.zeros((4, 3))), ["reals", "<f8", "i32(...)"]),
        (
            "f64",
            as_saved(np.zeros((4, 3))).replace(
                b"4, 3), }" + b" " * 20, b"99999999999, 99999999999), }"
            ),
            ["shape (99999999999, 99999999999)"],
        ),
        ("f64", as_saved(1.5), ["shape ()", "into a `var`"]),
        ("f64", as_saved(np.zeros((4, 3))).replace(b"(4, 3)", b"(4 3) "), ["is damaged"]),
        ("f64", b"\x93NUMPY\x01\x00\x00\x10" + b"(" * 4096, ["no Python dictionary"]),
        ("f64", b"\x93NUMPY\x02\x00\xff\xff\xff\xff", ["longer than 1 MiB"]),
        ("f64", b"1,2,3\n4,5,6\n", ["no .npy file"]),
        ("f64", b"", ["no .npy file"]),
        ("f64", None, ["No such file"]),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_misfit_names_what_was_found_and_wanted(work, target, content, words):
    if content is not None:
        (work / "in.npy").write_bytes(content)
    message = work.fail(LOAD.format(type=target))
    for word in [*words, "in.npy", "main.stn:4:7"]:
        assert word in message


def test_a_fault_on_all_ranks_is_said_once(work):
    assert work.fail(LOAD.format(type="f64"), ranks=3).count("cannot read `in.npy`") == 1


def test_a_new_file_obeys_the_umask_and_a_replaced_one_keeps_its_mode_and_links(work):
    np.save(work / "in.npy", np.ones((4, 3)))
    work.run(LOAD.format(type="f64"))
    assert (work / "out.npy").stat().st_mode == (work / "in.npy").stat().st_mode
    os.rename(work / "out.npy", work / "elsewhere.npy")
    os.chmod(work / "elsewhere.npy", 0o640)
    os.symlink("elsewhere.npy", work / "out.npy")
    work.run(LOAD.format(type="f32"))
    assert (work / "out.npy").is_symlink()
    assert np.load(work / "elsewhere.npy").dtype == np.float32
    assert (work / "elsewhere.npy").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize("name", ["u.npy", "u.vti", "u.png"])
def test_a_full_disk_keeps_the_old_file_and_leaves_nothing(work, name):
    (work / name).write_bytes(b"old")
    program = f"""
        grid g [x: 600, y: 600]
        field u: f64 on g
        run {{ u = random(1); save u to "{name}" }}
    """
    assert f"cannot write `{name}`: File too large" in work.fail(program, disk=100_000)
    assert work.files() == {name: b"old"}


def test_validation_repeats_the_inputs_and_writes_nothing(work):
    np.save(work / "u.npy", np.ones((4, 3)))
    program = """
        grid g [x: 4, y: 3]
        field u, seconds: f64 on g
        run {
          load u from "u.npy"
          u += 1
          save u to "u.npy"
          append sum(u) to "log.csv"
          let now = clock()
          seconds = now
          print "{sum(u)}"
        }
    """
    assert work.run(program, "--validate") == "24.0\n"
    assert (np.load(work / "u.npy") == 2).all()
    assert (work / "log.csv").read_text() == "sum(u)\n24.0\n"


def with_header(text: str, data: bytes) -> bytes:
    return b"\x93NUMPY\x01\x00" + len(text).to_bytes(2, "little") + text.encode() + data


@pytest.mark.filterwarnings("ignore")
def test_every_spelling_of_a_header_loads_as_in_numpy(work: Workspace) -> None:
    codes = [*"?bBhHiIlLqQnNpPefdg", "b1", "i2", "u4", "f8", "f16"]
    # JAX, which other tests import, adds types of its own.
    own = {name: it for name, it in np.sctypeDict.items() if it.__module__ == "numpy"}
    names = [name for name, it in own.items() if np.dtype(it).kind in "biuf"]
    descrs = [order + code for order in ["", *"<>=|"] for code in codes] + names
    spellings = [repr(descr) for descr in [*descrs, ("<f4", ()), "(1,)>i2", "f08"]]
    plain = "{{'descr': {}, 'fortran_order': False, 'shape': (2,)}}"
    headers = [plain.format(spelling) for spelling in spellings] + [
        "{'descr': '<f8', 'fortran_order': False, 'shape': (2L,), }      \n",
        "{u'descr': u'<f8', u'fortran_order': True, u'shape': (2L, ), }\n",
        '{"shape":(2,),"descr":"<" "i4","fortran_order":False}',
        " {'descr': '\\x3cf4', # from a script\r\n\t'fortran_order': (False), 'shape': (+0x2,)}\n",
        "{'descr': '''<u2''', 'shape': (9,), 'fortran_order': False, 'shape': ((2),)}",
    ]
    expected = []
    for index, header in enumerate(headers):
        path = work / f"{index}.npy"
        path.write_bytes(with_header(header, bytes(32)))
        path.write_bytes(with_header(header, np.array([3, 100], np.load(path).dtype).tobytes()))
        expected.append(np.load(path).astype("f8"))
    work.run(f"""
        buffer b: f64[2]
        run {{ for i in 0..{len(headers)} {{ load b from "{{i}}.npy"; append b to "all.npy" }} }}
    """)
    loaded = np.load(work / "all.npy")
    assert [it for it, a, b in zip(headers, loaded, expected, strict=True) if any(a != b)] == []


@pytest.mark.parametrize(("device", "ranks"), [("cpu", 2), ("cuda", 1)])
def test_one_number_loads_into_whatever_holds_one(work: Workspace, device: str, ranks: int) -> None:
    np.save(work / "count.npy", np.array([[2**40]]))
    program = """
        grid g [x: 4, y: 3]
        field u: f64 on g
        buffer one: f32[1]
        run {
          u = x / 8
          save sum(u) to "total.npy"; save any(u > 0) to "any.npy"
          var total = 0.0; var count = 0; var moved = false
          load total from "total.npy"; load count from "count.npy"; load moved from "any.npy"
          load one from "total.npy"
          if moved { u = total + one[0] }
          print "{total} {count} {moved} {max(u)}"
        }
    """
    printed = work.run(program, "--validate", device=device, ranks=ranks)
    assert printed == f"2.25 {2**40} true 4.5\n"
