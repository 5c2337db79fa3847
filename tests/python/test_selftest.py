"""The bundle's self-test, in a folder that is laid out like a bundle, on the simulator."""

import shutil
import subprocess

import pytest
from conftest import BINARY, ENVIRONMENT, ROOT

MPIRUN = 'exec mpirun.openmpi --oversubscribe --bind-to none "$@"'
# Hides that the GPU is a simulator.
AS_A_CARD = f"""'{BINARY}' "$@" 2>errors.$$; status=$?
sed 's/PTX simulator/card/' errors.$$ >&2; exit $status"""


def write_script(path, text):
    path.write_text(f"#!/bin/sh\n{text}\n")
    path.chmod(0o755)


@pytest.fixture
def bundle(tmp_path):
    """It has one benchmark, whose full size is tiny, and one program for conformance."""
    folder = tmp_path / "a bundle"
    for name in ["bin", "bench/programs", "tests/conformance"]:
        (folder / name).mkdir(parents=True)
    shutil.copy(ROOT / "scripts/bundled/selftest", folder)
    write_script(folder / "bin/stencilc", f"exec '{BINARY}' \"$@\"")
    write_script(folder / "bin/mpirun", MPIRUN)
    jacobi = (ROOT / "bench/programs/jacobi2d.stn").read_text()
    (folder / "bench/programs/jacobi2d.stn").write_text(jacobi.replace("n = 8192", "n = 12"))
    for file in ROOT.glob("tests/conformance/five_point.*"):
        shutil.copy(file, folder / "tests/conformance")
    return folder


def selftest(bundle, *options, status, **variables):
    command = [ROOT / "scripts/with-simulator", bundle / "selftest", *options]
    environment = ENVIRONMENT | variables
    done = subprocess.run(
        command, cwd=bundle.parent, env=environment, capture_output=True, text=True, check=False
    )
    assert done.returncode == status, done.stdout + done.stderr
    [saved] = bundle.parent.glob("selftest-*.txt")
    assert saved.read_text() == done.stdout
    assert done.stderr == f"The report is saved in {saved}\n"
    return done.stdout


def test_one_report_has_the_machine_each_verdict_and_the_rates(bundle):
    write_script(bundle / "bin/stencilc", AS_A_CARD)
    report = selftest(bundle, "--seconds", "1200", status=0)
    for part in [
        "\nstencilc 0.",
        "CUDA driver: CUDA 12.9",
        "(sm_90)",
        "MPI: Open MPI",
        "ok      jacobi2d.stn, 1 rank: time",
        "ok      jacobi2d.stn, 1 rank: stream",
        "ok      jacobi2d.stn, 2 ranks: time",
        "ok      five_point.stn, 1 rank\n",
        " as plain\nok      jacobi2d.stn under the tuner",
        " passed, 0 failed, 0 not begun",
    ]:
        assert part in report


def test_wrong_cells_fail_and_a_simulator_gives_no_rates(bundle):
    variables = {"STENCILC_SIM_CORRUPT": "step_0", "STENCILC_SIM_CLOCK": "1"}
    report = selftest(bundle, "--seconds", "1200", status=1, **variables)
    assert "FAILED  jacobi2d.stn, 2 ranks\n        jacobi2d.stn.npy cells.npy differ" in report
    assert "No rates, as the GPU is a simulator." in report


def test_without_a_usable_gpu_the_report_says_why(bundle):
    report = selftest(bundle, "--small", status=1, STENCILC_SIM_CAPABILITY="6.1")
    assert "FAILED  a program runs on the GPU\n" in report
    assert "sm_61 is too old" in report


def test_runs_that_hang_end_at_the_deadline(bundle):
    hanging = 'case "$*" in doctor | *probe*) echo device: GPU >&2 ;; *) exec sleep 600 ;; esac'
    write_script(bundle / "bin/stencilc", hanging)
    report = selftest(bundle, "--seconds", "4", status=1)
    assert "        no end after 1 s\n" in report
    assert "late    jacobi2d.stn under the tuner\n" in report
