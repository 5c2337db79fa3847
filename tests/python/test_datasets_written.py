"""What `save` and `append` write as NetCDF, HDF5 and Zarr opens in those formats' own libraries."""

import shutil
import signal
import time

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

FORMATS = ["nc", "h5", "zarr"]
pytestmark = pytest.mark.filterwarnings("error")

ATMOSPHERE = """
param year = 2000
grid g [lon: 6, lat: 5, z: 4] spacing(60, 30, 1) origin(0, -60, 0)
grid stations [station: 3]
field T: f64 on g attributes(units = "K", long_name = "a <b> \\"ü\\" of {year}", valid_range = [0, 400.5], level = 2)
field wind: f32[2] on g[lon, lat] attributes(_FillValue = -1)
field count: i32 on stations
field half: f16 on stations
buffer table: u8[2, 2]
run {
  T = 100*lon + 10*lat + z; wind = [lon, -lat]; count = station; half = station / 4; table = [[1, 2], [3, 4]]
  save T, wind, count, half, table, top = T[z = 3, lon in 1..3], T/2, mean = sum(T) / 120, z = 50 * z**2 to "one.END"
  for i in 0..3 { append time = 6.0 * i, T, z = 50 * z**2, warm = max(T) > 544 to "many.END"; T += 1 }
}"""
LON, LAT, Z = np.ogrid[:6, :5, :4]
T = 100.0 * LON + 10 * LAT + Z


def opened(path):
    if path.suffix == ".zarr":
        return xarray.open_zarr(path, chunks=None).load()
    if path.suffix == ".nc":
        return xarray.load_dataset(path)
    with h5py.File(path) as file:
        arrays = {}
        for name, array in file.items():
            attributes = {key: it for key, it in array.attrs.items() if not key.isupper()}
            arrays[name] = ([axis.label for axis in array.dims], array[()], attributes)
        return xarray.decode_cf(xarray.Dataset(arrays))


@pytest.mark.parametrize("ending", FORMATS)
def test_dimensions_coordinates_and_attributes(work, ending):
    program = ATMOSPHERE.replace("END", ending)
    work.run(program)
    one, many = opened(work / f"one.{ending}"), opened(work / f"many.{ending}")
    assert one["T"].dims == ("lon", "lat", "z")
    assert np.array_equal(one["T"], T) and np.array_equal(one["T_2"], T / 2)
    assert [list(one[axis]) for axis in ("lat", "z", "lon_1")] == [
        [-60, -30, 0, 30, 60],
        [0, 50, 200, 450],
        [60, 120],
    ]
    attributes = one["T"].attrs
    assert [attributes[name] for name in ("units", "long_name", "level")] == [
        "K",
        'a <b> "ü" of 2000',
        2,
    ]
    assert (
        list(attributes["valid_range"]) == [0, 400.5]
        and one.top.units == "K"
        and not one["T_2"].attrs
    )
    assert one.top.dims == ("lon_1", "lat") and np.array_equal(one.top, T[1:3, :, 3])
    assert one.wind.dims == ("lon", "lat", "component") and one.wind.dtype == np.float32
    np.testing.assert_array_equal(one.wind[2, :3], [[2, 0], [2, np.nan], [2, -2]])
    assert (one["count"].dtype, list(one.half), one["mean"]) == (np.int32, [0, 0.25, 0.5], T.mean())
    assert one.table.values.tolist() == [[1, 2], [3, 4]]
    assert many["T"].dims == ("time", "lon", "lat", "z") and list(many.time) == [0, 6, 12]
    assert np.array_equal(many["T"], [T, T + 1, T + 2]) and list(many.warm) == [0, 0, 1]
    assert list(many.z) == [0, 50, 200, 450]

    for name, options in [("ranks", {"ranks": 3}), ("ptx", {"device": "cuda"})]:
        other = work.within(name)
        other.run(program, **options)
        files = work.files()
        assert other.files() == {it: files[it] for it in files if it.startswith(("one", "many"))}
        shutil.rmtree(other.folder)


def test_each_librarys_own_view(work):
    for ending in FORMATS:
        work.run(ATMOSPHERE.replace("END", ending))
    with netCDF4.Dataset(work / "many.nc", "a") as file:
        assert file.data_model == "NETCDF4" and file.dimensions["time"].isunlimited()
        file["T"][3] = 0
    with h5py.File(work / "many.h5") as file:
        assert file["T"].attrs["units"] == "K" and list(file["T"].dims[2][0]) == [
            -60,
            -30,
            0,
            30,
            60,
        ]
    for consolidated in True, False:
        array = zarr.open_group(work / "many.zarr", mode="r", use_consolidated=consolidated)["T"]
        assert array.metadata.zarr_format == 3 and np.array_equal(array[2], T + 2)


@pytest.mark.parametrize("ending", FORMATS)
def test_large_arrays_go_in_slabs(work, ending):
    program = f"""grid g [time: 3, y: 701, z: 803]; field u, v: f64 on g
    run {{
      u = time + 3*y + 5000*z
      save u to "one.{ending}"; repeat 2 {{ append u[y in 1..701], u to "many.{ending}" }}
      load v from "many.{ending}", name = "u", row = 1
      assert all(u == v)
    }}"""
    work.run(program, ranks=2)
    expected = sum(np.ogrid[:3, 0 : 3 * 701 : 3, 0 : 5000 * 803 : 5000])
    assert np.array_equal(opened(work / f"one.{ending}").u, expected)
    many = opened(work / f"many.{ending}")
    assert many.u.dims == ("record", "time", "y_1", "z")
    assert np.array_equal(many["u[y in 1..701]"][1], expected[:, 1:])


def test_vti_has_the_origin(work):
    work.run('grid g [x: 2, y: 2] origin(-1.5, 2); field u: f64 on g; run { save u to "u.vti" }')
    assert b'Origin="-1.5 2 0"' in (work / "u.vti").read_bytes()


@pytest.mark.parametrize(
    ("statements", "message"),
    [
        ('save u, x = u to "a.nc"', "coordinates of `x` have the shape (4,), not (4, 3)"),
        (
            'append u to "a.h5"; append u[y = 0] to "a.h5"',
            "but those of `a.h5` have `u` of f64 (4, 3)",
        ),
        ('for i in 0..2 { append u, x = x + i to "a.zarr" }', "coordinates of `x` are not those"),
        ('save u, u to "a.nc"', "two items are called `u`"),
        ('save s = "text" to "a.zarr"', "array of numbers"),
        ('save u[x in 2..2] to "a.nc"', "has no cells"),
        ('save u to "folder.zarr"', "something other than a Zarr store"),
    ],
)
def test_mistakes(work, statements, message):
    (work / "folder.zarr").mkdir()
    (work / "folder.zarr/thesis.tex").write_text("kept")
    assert message in work.fail(f"grid g [x: 4, y: 3]; field u: f64 on g\nrun {{ {statements} }}")
    assert (work / "folder.zarr/thesis.tex").exists()


@pytest.mark.parametrize("ranks", [1, 2])
@pytest.mark.parametrize("ending", FORMATS)
def test_a_full_disk_keeps_the_old_file_and_all_records(work, ending, ranks):
    """The limit is on each file, and leaves MPI room for its own."""
    program = f"""param n = 9; param saves = true; grid g [x: n, y: 1000]; field u: f64 on g
    run {{ u = 1; if saves {{ save u to "a.{ending}" }} else {{ for i in 0..99 {{ u = i; append u to "b.{ending}" }} }} }}"""
    limit = ["bash", "-c", f'ulimit -f {3000 if ending == "zarr" else 9000}; exec "$@"', "bash"]
    options = {
        "ranks": ranks,
        "wrapper": limit,
        "variables": {"OMPI_MCA_btl_vader_segment_size": "2500000"},
    }
    work.run(program)
    before = work.files()
    assert "File too large" in work.fail(program, "-D", "n=2000", **options)
    assert work.files() == before
    if ending != "zarr":
        assert "File too large" in work.fail(program, "-D", "n=100", "-D", "saves=false", **options)
        assert list(opened(work / f"b.{ending}").u.max(["x", "y"])) == list(range(11))


@pytest.mark.parametrize("ending", FORMATS)
def test_a_kill_keeps_all_records(work, ending):
    program = f"""grid g [x: 600]; field u: f64 on g
    run {{ for i in 0..10**9 {{ u = i; append time = i, u to "a.{ending}"; print "{{i}}" }} }}"""
    for turn, number in enumerate([signal.SIGTERM] + 6 * [signal.SIGKILL]):
        with work.start(program) as process:
            printed = [process.stdout.readline() for _ in range(62)]
            time.sleep(turn * 0.0007)
            process.send_signal(number)
            printed += process.stdout.readlines()
        data = opened(work / f"a.{ending}")
        assert len(printed) <= len(data.time) and np.array_equal(data.u[:, -1], data.time)
        assert list(data.time) == list(range(len(data.time)))
