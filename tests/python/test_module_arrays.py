"""The Python module: views without a copy, and the caller's own arrays."""

import ctypes
import gc
import mmap

import jax.numpy as jnp
import ml_dtypes
import numpy as np
import pytest
from test_module import DEVICE, HEAT, diffused, start

import stencilc

INNER = """
    param n = 8; param m = 8; param real = f64
    grid g [x: n, y: m]; field a, b: real on g
    stencil blur { b[x in 1..n-1, y in 1..m-1] = a[x-1] + a[x+1] + a[y-1] + 2*a[y+1] }
    stencil scale(k) { a = k * a + b }
    proc total { return sum(a) }"""


def blurred(a, b):
    b = b.copy()
    b[1:-1, 1:-1] = a[:-2, 1:-1] + a[2:, 1:-1] + a[1:-1, :-2] + 2 * a[1:-1, 2:]
    return b


def test_writes_through_a_block_count():
    sim = start(HEAT, n=6)
    block, expected = sim.local("u"), np.zeros((6, 6))
    assert block.ranges == (range(6), range(6))
    for view in np.asarray, np.from_dlpack, lambda it: it:
        view(block)[0, 1] += 8
        expected[0, 1] += 8
        sim.diffuse(0.125)
        expected = diffused(expected, 1, 0.125)
        assert np.array_equal(block, expected)
    assert np.shares_memory(np.asarray(block), np.from_dlpack(sim.local("u")))


def test_a_view_outlives_its_simulation():
    with start(HEAT, n=600) as sim:
        sim["u"] = 2
        block = sim.local("u")
        early = np.asarray(block)
        sim.advance(3, 0.1)
        late = np.asarray(block)
    with pytest.raises(stencilc.Error, match="has ended"):
        sim.advance(1, 0.1)
    del sim, block
    gc.collect()
    early[:] = early + 0
    assert late.sum() == 2 * 600 * 600


def test_bf16_goes_through_dlpack():
    sim = start("grid g [x: 4]; field u: bf16 on g; run { u = x }")
    sim.run()
    assert np.asarray(sim.local("u")).dtype == ml_dtypes.bfloat16
    assert jnp.from_dlpack(sim.local("u")).tolist() == [0, 1, 2, 3]


@pytest.mark.parametrize(
    "section",
    [
        lambda wide: wide[:11, :21].copy(),
        lambda wide: wide[2:13, 3:24],
        lambda wide: wide.T[1:12, 1:22],
        lambda wide: wide[21::-2, :42:2],
    ],
    ids=["dense", "halo", "transposed", "scattered"],
)
def test_bound_arrays_have_any_strides(section):
    wide = np.random.default_rng(2).integers(0, 9, (2, 45, 45)).astype(float)
    expected = wide.copy()
    (a, b), (own_a, own_b) = map(section, wide), map(section, expected)
    sim = start(INNER, n=11, m=21)
    sim.bind("a", a), sim.bind("b", b)
    for turn in range(2):
        a[3, 4] = own_a[3, 4] = turn
        sim.blur(), sim.scale(2)
        own_b[:] = blurred(own_a, own_b)
        own_a[:] = 2 * own_a + own_b
        assert sim.total() == own_a.sum()
    assert np.array_equal(a, own_a) and np.array_equal(sim["b"], own_b)
    assert np.array_equal(wide, expected), "nothing beside the section is written"
    sim["a"] = 1
    sim.unbind("a")
    sim.scale(3)
    assert (a == 1).all() and np.array_equal(sim["a"], 3 + own_b)


def test_a_bound_field_may_need_ghost_cells_and_a_second_copy():
    u = np.asfortranarray(np.random.default_rng(3).random((20, 20)))
    sim, expected = start(HEAT, n=20), diffused(u, 7, 0.2)
    sim.bind("u", u)
    sim.advance(7, 0.2)
    np.testing.assert_allclose(u, expected, rtol=1e-13)


def test_arrays_may_trade_places_or_be_the_same():
    a, b = np.random.default_rng(4).integers(0, 9, (2, 8, 8)).astype(float)
    sim = start(INNER)
    for source, target in (a, b), (b, a), (a, b), (a, a):
        expected = blurred(source, target)
        sim.bind("a", source), sim.bind("b", target)
        sim.blur()
        assert np.array_equal(target, expected)


@pytest.mark.parametrize("at_the_end", [False, True])
@pytest.mark.parametrize("shape", [(5, 3), (9, 37), (40, 131)])
def test_no_kernel_reaches_beyond_a_bound_array(shape, at_the_end):
    def guarded():
        size, page = 4 * shape[0] * shape[1], mmap.PAGESIZE
        room = -(-size // page) * page
        memory = np.frombuffer(mmap.mmap(-1, room + 2 * page), np.uint8)
        for guard in 0, page + room:
            assert (
                ctypes.CDLL(None).mprotect(ctypes.c_void_p(memory.ctypes.data + guard), page, 0)
                == 0
            )
        return memory[page + (room - size) * at_the_end :][:size].view(np.float32).reshape(shape)

    a, b, sim = guarded(), guarded(), start(INNER, n=shape[0], m=shape[1], real="f32")
    a[:] = np.arange(a.size).reshape(shape) % 7
    expected = 2 * a + blurred(a, b)
    sim.bind("a", a), sim.bind("b", b)
    sim.blur(), sim.scale(2)
    assert np.array_equal(a, expected) and sim.total() == expected.sum()


def test_unfit_arrays_are_refused():
    sim, fit = start(INNER), np.zeros((8, 8))
    for array, text in [
        (fit.astype(np.float32), "not float32"),
        (fit.astype(">f8"), "byte order"),
        (fit[1:], r"\[8, 8\] here, but is given \[7, 8\]"),
        (np.broadcast_to(1.0, (8, 8)), "read-only"),
        (np.lib.stride_tricks.as_strided(fit, strides=(8, 8)), "overlap"),
        (np.zeros(513, np.uint8)[1:].view(float).reshape(8, 8), "multiple of 8 bytes"),
        (fit.tolist(), "`list`"),
    ]:
        with pytest.raises(stencilc.Error, match=text):
            sim.bind("a", array)
    sim.bind("a", np.ones((8, 8)))
    gc.collect()
    assert sim.total() == 64


@pytest.mark.skipif(DEVICE != "cuda", reason="it runs within test_the_same_holds_on_a_gpu")
def test_blocks_stay_on_the_gpu():
    first, second = start(INNER), start(INNER)
    first["a"] = values = np.arange(64.0).reshape(8, 8)
    block = first.local("a")
    assert block.__dlpack_device__() == (2, 0) and "dltensor" in repr(block.__dlpack__(stream=1))
    with pytest.raises(stencilc.Error, match="on a GPU"):
        np.asarray(block)
    second.bind("a", block)
    second.scale(2)
    assert np.array_equal(first["a"], 2 * values) and first.total() == 2 * values.sum()


@pytest.mark.parametrize("shift", range(3))
def test_large_arrays_stream_at_any_address(shift):
    """The size is beyond any cache, and the rows begin anywhere in their cache lines."""
    n, m = 2300, 4099
    a, b = (np.zeros(n * m + by)[by:].reshape(n, m) for by in (1, 3 * shift))
    a[:] = np.arange(m) % 7 + np.arange(n)[:, None] % 5
    sim, expected = start(INNER, n=n, m=m), blurred(a, b)
    sim.bind("a", a), sim.bind("b", b)
    sim.blur()
    assert np.array_equal(b, expected)
