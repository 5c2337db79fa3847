"""The C and Fortran interfaces, as scripts/install-c installs them."""

import shlex
import shutil

import numpy as np
import pytest
from conftest import BINARY, ROOT, Workspace
from test_module import diffused

WARNINGS = ["-Wall", "-Wextra", "-Werror"]


@pytest.fixture(scope="module")
def host(tmp_path_factory):
    host = Workspace(tmp_path_factory.mktemp("host"))
    host.execute(ROOT / "scripts/install-c", "prefix", BINARY.parent / "libstencilc_c.so")
    for folder in "capi/examples", "tests/hosts":
        shutil.copytree(ROOT / folder, host.folder, dirs_exist_ok=True)
    variables = {"PKG_CONFIG_PATH": str(host / "prefix/lib/pkgconfig")}
    host.flags = shlex.split(
        host.execute("pkg-config", "--cflags", "--libs", "stencilc", variables=variables)
    )
    module = host.execute(
        "pkg-config", "--variable=fortran_source", "stencilc", variables=variables
    )
    host.execute("gfortran", "-std=f2018", "-O2", *WARNINGS, "-c", module.strip())
    return host


def check_heat(printed):
    u = np.zeros((256, 256))
    u[128, 128] = 1000
    u = diffused(u, 500, 0.2)
    numbers = printed.replace(",", "").split()
    assert [float(numbers[1]), float(numbers[4])] == pytest.approx(
        [u.max(), u[128, 129]], rel=1e-12
    )


def check_model(printed, ranks):
    i, j = np.ogrid[1:41, 1 : 12 * ranks + 1]
    t = (7 * i + 13 * j) % 17.0
    for _ in range(20):
        wide = np.pad(t, [(1, 1), (0, 0)])
        t = t + 0.2 * (wide[:-2] + wide[2:] + np.roll(t, 1, 1) + np.roll(t, -1, 1) - 4 * t)
        t = 0.75 * t + 0.25 * np.roll(t, 1, 1)
    assert printed.startswith("0 cells differ") and float(printed.split()[-1]) == t[4, 0]


def test_c_builds_with_pkg_config(host):
    host.execute("cc", "-std=c99", "-pedantic", *WARNINGS, "heat.c", *host.flags, "-o", "heat")
    check_heat(host.execute("./heat"))


def test_c_and_fortran_build_with_cmake(host):
    host.execute(
        "cmake",
        "-B",
        "build",
        f"-DCMAKE_PREFIX_PATH={host / 'prefix'}",
        "-DCMAKE_BUILD_TYPE=Release",
    )
    host.execute("cmake", "--build", "build")
    check_heat(host.execute("build/heat"))
    check_model(host.execute("build/model", ranks=3), 3)


@pytest.mark.parametrize("compiler", [["cc"], ["c++", "-x", "c++"]], ids=["c", "c++"])
def test_every_function_of_the_header(host, compiler):
    host.execute(*compiler, *WARNINGS, "checks.c", *host.flags, "-o", "checks")
    assert host.execute("./checks") == "before\nfrom the program\nok\n"


def test_every_procedure_of_the_module(host):
    host.execute(
        "gfortran", "-O2", "-fcheck=all", "checks.f90", "stencilc.o", *host.flags, "-o", "checks"
    )
    assert host.execute("./checks") == "before\nfrom the program\nok\n"
    assert "no stencil, exchange or proc `nothing`" in host.execute("./checks", "stop", status=1)
