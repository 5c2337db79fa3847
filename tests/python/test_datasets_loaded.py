"""`load` gives what xarray, netCDF4, h5py and zarr read from their own files."""

import h5py
import netCDF4
import numpy as np
import pytest
import xarray
import zarr

pytestmark = pytest.mark.filterwarnings("ignore:Consolidated metadata")

VALUES = np.random.default_rng(0).normal(280, 9, (2, 7, 5, 6))
VALUES[1, 2, 3, 4] = np.nan
AXES = ("time", "x", "y", "z")
HEAD = "grid g [x: 7, y: 5, z: 6]; field u: f64 on g; field k: i32 on g; field f: f32[6] on g[x, y]; var t = 0.0\n"


def check(work, path, expected, options="", ranks=3):
    """Loads each of the expected arrays by its name."""
    lines = (
        f'load u from "{path}", name = "{name}"{options}; save u to "{index}.npy"'
        for index, name in enumerate(expected)
    )
    work.run(HEAD + f"run {{ {'; '.join(lines)} }}", ranks=ranks)
    for index, (name, values) in enumerate(expected.items()):
        np.testing.assert_array_equal(np.load(work / f"{index}.npy"), values, err_msg=name)


def packed(real):
    return {
        "dtype": "i2",
        "scale_factor": real(0.01),
        "add_offset": real(273.15),
        "_FillValue": -32767,
    }


@pytest.mark.parametrize("kind", ["NETCDF4", "NETCDF3_CLASSIC", "NETCDF3_64BIT", 2, 3])
def test_files_of_xarray(work, kind):
    encodings = {
        "plain": {},
        "single": {"dtype": "f4", "_FillValue": 1e20},
        "packed": packed(float),
        "wide": packed(float) | {"dtype": "i4"},
        "missing": {"missing_value": -999.0, "_FillValue": None},
        "turned": {},
    }
    if isinstance(kind, str):
        encodings["packed_single"] = packed(np.float32)
        encodings["wide_single"] = packed(np.float32) | {"dtype": "i4"}
        encodings["unsigned"] = {
            "dtype": "i1",
            "_Unsigned": "true",
            "scale_factor": 2.0,
            "_FillValue": -1,
        }
    if kind == "NETCDF4":
        encodings["turned"] = {
            "zlib": True,
            "shuffle": True,
            "chunksizes": (2, 4, 3, 2),
            "fletcher32": True,
        }
    data = xarray.Dataset({name: (AXES, VALUES) for name in encodings})
    data["turned"] = data.turned.transpose("time", "z", "x", "y")
    if isinstance(kind, str):
        path = work / "a.nc"
        data.to_netcdf(
            path, format=kind, encoding=encodings, unlimited_dims=["time"], engine="netcdf4"
        )
    else:
        path = work / "a.zarr"
        data.to_zarr(
            path, zarr_format=kind, encoding=encodings | {"turned": {"chunks": (2, 4, 3, 2)}}
        )
    read = xarray.load_dataset(path).transpose(*AXES)
    expected = {name: read[name].values[1] for name in encodings}
    assert all(np.isnan(values).sum() == 1 for values in expected.values())
    check(work, path.name, expected, ", row = 1")
    if kind == "NETCDF4":
        check(work, path.rename(work / "a.h5").name, expected, ", row = 1", ranks=1)


def test_files_of_netcdf4(work):
    with netCDF4.Dataset(work / "a.nc", "w") as file:
        for name, length in zip(("z", "y", "x"), (6, 5, 7), strict=True):
            file.createDimension(name, length)
        big = file.createGroup("run/one").createVariable(
            "big", ">f4", ("z", "y", "x"), endian="big"
        )
        big[:] = VALUES[0].T
        file.createVariable("t", "f8")[...] = 2.5
        file.createVariable("f", "u2", ("z", "y", "x"))[:] = VALUES[0].T
        file.createVariable("k", "i8", ("z", "y", "x"), fill_value=-1)[:] = VALUES[0].T
    check(work, "a.nc", {"/run/one/big": VALUES[0].astype("f4")})
    lines = 'load t from "a.nc"; load f from "a.nc"; load k from "a.nc"; print "{t} {f[x = 1, y = 2][3]} {k[x = 6, y = 0, z = 5]}"'
    assert (
        work.run(f"{HEAD}run {{ {lines} }}")
        == f"2.5 {int(VALUES[0, 1, 2, 3])}.0 {int(VALUES[0, 6, 0, 5])}\n"
    )


@pytest.mark.parametrize("version", ["earliest", "latest"])
def test_files_of_h5py(work, version):
    with h5py.File(work / "a.h5", "w", libver=version, userblock_size=512) as file:
        file["u"] = VALUES[0]
        file["in/a/group"] = VALUES[0].astype(">i2")
        file["half"], file["truth"] = VALUES[0].astype("f2"), VALUES[0] > 280
        file["link"] = h5py.SoftLink("/u")
        file.create_dataset(
            "gzip", data=VALUES[1], compression="gzip", shuffle=True, chunks=(3, 2, 4)
        )
        file.create_dataset("lzf", data=VALUES[0].round(), compression="lzf", maxshape=(None, 5, 6))
        file.create_dataset("sparse", (7, 5, 6), "f4", chunks=(2, 2, 2), fillvalue=3)[0] = 1
        expected = {name: file[name][...] for name in [*file, "in/a/group"] if name != "in"}
        expected["labelled"] = VALUES[0]
        for axis, name in zip(
            file.create_dataset("labelled", data=VALUES[0].T).dims, "zyx", strict=True
        ):
            axis.label = name
    check(work, "a.h5", expected)


@pytest.mark.parametrize("version", [2, 3])
def test_stores_of_zarr(work, version):
    group = zarr.open_group(work / "a.zarr", mode="w", zarr_format=version)
    if version == 2:
        import numcodecs

        codecs = [numcodecs.Blosc("lz4"), numcodecs.Zlib(), numcodecs.GZip()]
        special = {"order": "F", "chunk_key_encoding": {"name": "v2", "separator": "/"}}
    else:
        codecs = [
            zarr.codecs.BloscCodec(cname="zstd"),
            zarr.codecs.GzipCodec(),
            zarr.codecs.Crc32cCodec(),
        ]
        special = {"shards": (6, 4, 4), "serializer": zarr.codecs.BytesCodec(endian="big")}
    options = {f"codec{index}": {"compressors": codec} for index, codec in enumerate(codecs)}
    options |= {"in/a/group": {}, "plain": {"compressors": None}, "special": special}
    for name, given in options.items():
        group.create_array(name, data=VALUES[1], chunks=(3, 2, 4), **given)
    group.create_array("big", data=VALUES[0].astype(">i2"))
    group.create_array("truth", data=VALUES[0] > 280)
    group.create_array("sparse", shape=(7, 5, 6), dtype="f2", chunks=(2, 2, 2))[0] = 1
    check(work, "a.zarr", {name: group[name][...] for name in [*options, "big", "truth", "sparse"]})

    zarr.save_array(work / "alone.zarr", VALUES[:, :, :, 0], zarr_format=version)
    work.run(HEAD + 'run { load u[z = 2] from "alone.zarr/", row = 0; save u to "u.npy" }')
    assert np.array_equal(np.load(work / "u.npy")[:, :, 2], VALUES[0, :, :, 0])


def write(work, name):
    data = xarray.Dataset({"ta": (AXES[1:], VALUES[1]), "words": ("w", ["a"])})
    data["turned"] = data.ta.T
    data["gaps"] = data.ta
    encoding = {"gaps": {"dtype": "i4", "_FillValue": -1}}
    if name.endswith("zarr"):
        data.to_zarr(work / name, encoding=encoding, zarr_format=2)
    else:
        data.to_netcdf(
            work / name, encoding=encoding, format="NETCDF3_CLASSIC" if "3" in name else "NETCDF4"
        )


@pytest.mark.parametrize("name", ["a.nc", "a.h5", "a.zarr"])
def test_mistakes(work, name):
    write(work, name)
    for statement, message in [
        ("u FROM", "has no array `u`; it has `gaps`, `ta`, `turned`"),
        (
            'u[z = 0] FROM, name = "ta"',
            "shape (7, 5, 6), but this part of `u` needs f64 values in the shape (7, 5)",
        ),
        ('u[x in 1..7] FROM, name = "turned"', "taken as (x, y, z), has the shape (7, 5, 6), but"),
        ('u FROM, name = "ta", row = 7', "no row 7"),
        ('u FROM, name = "words"', "holds no plain numbers"),
        ('k FROM, name = "ta"', "holds reals"),
        ('k FROM, name = "gaps"', "has missing values"),
    ]:
        line = statement.replace("FROM", f'from "{name}"')
        assert message in work.fail(
            f"{HEAD}run {{ load {line} }}", ranks=2 if "gaps" in line else 1
        )


def test_no_name_leads_out_of_a_store(work):
    write(work, "a.zarr"), write(work, "b.zarr")
    for name, message in ("../b.zarr/ta", "leads out"), (work / "b.zarr/ta", "has no array"):
        assert message in work.fail(f'{HEAD}run {{ load u from "a.zarr", name = "{name}" }}')


@pytest.mark.parametrize("name", ["a.nc", "a3.nc", "a.h5", "a.zarr"])
def test_a_cut_off_file_is_an_error(work, name):
    write(work, name)
    path = work / name / "ta/0.0.0" if name.endswith("zarr") else work / name
    whole = path.read_bytes()
    for length in len(whole) - 9, len(whole) // 2, 60, 0:
        path.write_bytes(whole[:length])
        assert "cut off" in work.fail(f'{HEAD}run {{ load u from "{name}", name = "ta" }}'), length
