"""Files that grow by rows, and printing."""

import csv

import numpy as np
import pytest

ROWS = r"""
grid g [x: 6, y: 5]
field u: f32 on g
buffer seen: f32[3, 6]
run {
  for t in 0..12 {
    u = t + x / 8 + 10*y
    append u[y = 2] to "shot.npy"
    append t, total = sum(u), -t, min(t, 2), u[x = 5, y in 0..2], t > 0,
      note = "a,\"b\"\n{t}", formula = ["=1+{t}", "-1"] to "./log.csv"
    if t == 2 { load seen from "shot.npy" }
  }
  save seen to "seen.npy"
}
"""


def test_rows_read_back_and_do_not_depend_on_the_ranks(work):
    one, four = work.within("one"), work.within("four")
    (one / "log.csv").write_text("an earlier run\n")
    one.run(ROWS)
    four.run(ROWS, ranks=4)
    assert one.files() == four.files()

    shot = (np.arange(12)[:, None] + np.arange(6) / 8 + 20).astype("f4")
    np.testing.assert_array_equal(np.load(one / "shot.npy"), shot, strict=True)
    np.testing.assert_array_equal(np.load(one / "seen.npy"), shot[:3])
    with open(one / "log.csv", newline="") as file:
        heading, *rows = csv.reader(file)
    cells = [f"u[x = 5, y in 0..2][{index}]" for index in range(2)]
    texts = ["formula[0]", "formula[1]"]
    assert heading == ["t", "total", "'-t", "min(t, 2)", *cells, "t > 0", "note", *texts]
    assert len(rows) == 12
    assert rows[3] == [
        "3",
        "699.375",
        "-3",
        "2",
        "3.625",
        "13.625",
        "true",
        'a,"b"\n3',
        "'=1+3",
        "-1",
    ]


@pytest.mark.parametrize("name", ["rows.npy", "rows.csv"])
def test_a_row_of_another_shape_is_refused_and_the_file_stays(work, name):
    message = work.fail(f"""
        grid g [x: 6]
        field u: f64 on g
        run {{ u = x; for n in 2..4 {{ append u[x in 0..n] to "{name}" }} }}
    """)
    if name.endswith("npy"):
        assert "shape (3,)" in message and "shape (2,)" in message
        assert np.load(work / name).tolist() == [[0, 1]]
    else:
        assert "3 columns" in message and "2 columns" in message
        assert (work / name).read_text().splitlines()[1:] == ["0.0,1.0"]


@pytest.mark.parametrize("name", ["rows.npy", "rows.csv"])
def test_a_full_disk_leaves_whole_rows(work, name):
    program = f"""
        grid g [x: 333]
        field u: f64 on g
        run {{ for t in 0..1000 {{ u = t; append u to "{name}" }} }}
    """
    assert "File too large" in work.fail(program, disk=100_000)
    if name.endswith("npy"):
        rows = np.load(work / name)
        assert (work / name).stat().st_size == 128 + rows.nbytes
    else:
        rows = np.loadtxt(work / name, delimiter=",", skiprows=1)
    assert len(rows) > 30
    assert (rows == np.arange(len(rows))[:, None]).all()


def test_ranks_print_in_order_and_the_lowest_failing_one_speaks(work):
    status, output, errors = work.finish(
        """
        grid g [x: 3, y: 2] split(x)
        field u: i32 on g
        field profile: f64 on g[y]
        run {
          u = 10*x + y
          profile = y + 0.5
          print "{u:3} {u[x = 2, y = 1]} {sum(profile)}"
          print each "{rank}: {sum(u[own])}"
          assert rank == 0, "not {rank}"
        }
        """,
        ranks=3,
    )
    assert output == "[[  0,   1], [ 10,  11], [ 20,  21]] 21 2.0\n0: 1\n1: 21\n2: 41\n"
    assert status == 1
    assert errors.count("not 1") == 1 and "not 2" not in errors


def test_a_closed_pipe_ends_the_run_quietly(work):
    with work.start('run { while true { print "line" } }') as process:
        assert process.stdout.readline() == "line\n"
        process.stdout.close()
        assert process.stderr.read() == ""
        assert process.wait() == 1


def test_a_variable_and_the_cell_that_it_was_given_share_a_file(work):
    program = """
        grid g [x: 2]
        field u: f32 on g
        run {{
          u = 0.1
          let a = u[x = 0]
          append a to "wide.npy"; append u[x = 0] to "wide.npy"
          append u[x = 0] to "narrow.npy"; append {} to "narrow.npy"
        }}
    """
    work.run(program.format("a"))
    for name, dtype in ("wide.npy", np.float64), ("narrow.npy", np.float32):
        rows = np.load(work / name)
        assert (rows.dtype, rows.tolist()) == (dtype, [float(np.float32(0.1))] * 2)
    assert "this row has dtype '<f8'" in work.fail(program.format("a / 3"))
