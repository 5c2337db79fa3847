"""`fmt`, `doctor`, `completions` and a program's own `--help`."""

import os
import shutil
import subprocess

import pytest
from conftest import BINARY, ENVIRONMENT, ROOT

MESSY, TIDY = "run{\nprint  1 }", "run {\n  print 1 }\n"
SIMULATOR = [ROOT / "scripts/with-simulator"]


@pytest.fixture(autouse=True)
def in_a_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def stencilc(*arguments, status=0, under=(), **variables):
    command, environment = [*under, BINARY, *arguments], ENVIRONMENT | variables
    done = subprocess.run(command, env=environment, capture_output=True, text=True, check=False)
    assert done.returncode == status, done.stdout + done.stderr
    return done


def test_fmt_keeps_permissions_links_and_the_files_encoding(tmp_path):
    plain, linked = tmp_path / "plain.stn", tmp_path / "linked.stn"
    plain.write_text("\ufeff" + MESSY, newline="\r\n")
    plain.chmod(0o640)
    (tmp_path / "soft.stn").symlink_to(plain)
    linked.write_text(MESSY + "\n" * 20)
    (tmp_path / "hard.stn").hardlink_to(linked)
    with plain.open("rb") as reader:
        stencilc("fmt", "soft.stn", "hard.stn")
        assert b"run{" in reader.read(), "a reader never sees half of each text"
    assert plain.read_bytes() == ("\ufeff" + TIDY).replace("\n", "\r\n").encode()
    assert plain.stat().st_mode & 0o777 == 0o640
    assert (tmp_path / "soft.stn").is_symlink()
    assert linked.read_text() == TIDY
    assert len(list(tmp_path.iterdir())) == 4

    before = plain.stat()
    stencilc("fmt", "plain.stn")
    assert (plain.stat().st_ino, plain.stat().st_mtime_ns) == (before.st_ino, before.st_mtime_ns)


def test_fmt_check_writes_nothing(tmp_path):
    (tmp_path / "messy.stn").write_text(MESSY)
    (tmp_path / "tidy.stn").write_text(TIDY)
    assert stencilc("fmt", "--check", "tidy.stn").stderr == ""
    errors = stencilc("fmt", "--check", "messy.stn", "tidy.stn", status=1).stderr
    assert errors.startswith("error: `messy.stn` is not formatted")
    assert "messy.stn:1:4" in errors
    assert (tmp_path / "messy.stn").read_text() == MESSY


def test_fmt_leaves_bad_files_alone_and_goes_on(tmp_path):
    bad = {"broken.stn": b"run{\nprint 1 + }", "latin.stn": b"# \xe9\nrun{}"}
    for name, text in (bad | {"good.stn": MESSY.encode()}).items():
        (tmp_path / name).write_bytes(text)
    errors = stencilc("fmt", *bad, "absent.stn", "good.stn", status=1).stderr
    for complaint in ["broken.stn:2:", "`latin.stn` is not UTF-8", "cannot read `absent.stn`"]:
        assert errors.count(complaint) == 1
    assert {name: (tmp_path / name).read_bytes() for name in bad} == bad
    assert (tmp_path / "good.stn").read_text() == TIDY


def test_fmt_loses_nothing_on_a_full_disk(tmp_path):
    (tmp_path / "main.stn").write_text(MESSY)
    full = ["bash", "-c", 'trap "" XFSZ; ulimit -f 0; exec "$@"', "bash"]
    assert "cannot write `main.stn`" in stencilc("fmt", "main.stn", under=full, status=1).stderr
    assert [path.read_text() for path in tmp_path.iterdir()] == [MESSY]


def test_doctor_reports_on_this_machine():
    report = stencilc("doctor").stdout
    with open("/proc/cpuinfo") as processor:
        assert ("AVX2," in report) == ("avx2" in processor.read().split())
    for subject in ["ok       CPU: ", "huge pages: ", "ok       MPI: ", "ok       mpirun: "]:
        assert subject in report
    if not shutil.which("nvidia-smi"):
        assert "note     CUDA driver: none, so programs run on the CPU\n         fix: " in report


def test_doctor_lists_the_gpus():
    report = stencilc("doctor", under=SIMULATOR, STENCILC_SIM_DEVICES="2").stdout
    assert "ok       CUDA driver: CUDA 12.9\n" in report
    assert "ok       GPU 1: " in report
    assert report.count("(sm_90), 85.9 GB free\n") == 2


@pytest.mark.parametrize(
    ("variables", "status", "fix"),
    [
        ({"STENCILC_SIM_CAPABILITY": "6.1"}, 1, "fix: stencilc needs sm_70 or later"),
        ({"STENCILC_SIM_DRIVER": "11.2"}, 1, "fix: install a driver for CUDA 11.4 or later"),
        ({"STENCILC_SIM_DRIVER": "11.6"}, 1, "fix: install a driver for CUDA 11.8 or later"),
        ({"STENCILC_SIM_FAIL": "cuModuleLoadDataEx:1"}, 1, "problem  GPU 0: the CUDA driver"),
        ({"STENCILC_SIM_FAIL": "cuDevicePrimaryCtxRetain:1"}, 1, "problem  GPU 0: the CUDA driver"),
        ({"STENCILC_SIM_DEVICES": "0", "CUDA_VISIBLE_DEVICES": ""}, 0, "DEVICES is ``: unset it"),
    ],
)
def test_doctor_has_a_fix_for_a_gpu(variables, status, fix):
    assert fix in stencilc("doctor", under=SIMULATOR, status=status, **variables).stdout


def test_doctor_asks_mpi_whether_it_is_cuda_aware(tmp_path):
    for answer, finding in enumerate(
        ["note     CUDA-aware MPI: no", "ok       CUDA-aware MPI: yes"]
    ):
        source = f"int MPIX_GPU_query_support(int kind, int *is) {{ *is = {answer}; return 0; }}"
        build = ["cc", "-shared", "-fPIC", "-xc", "-", "-o", "query.so"]
        subprocess.run(build, input=source, text=True, check=True)
        assert finding in stencilc("doctor", LD_PRELOAD=str(tmp_path / "query.so")).stdout


def test_doctor_finds_faults_of_open_mpi(tmp_path):
    if "MPI: Open MPI" not in stencilc("doctor").stdout:
        pytest.skip("stencilc is built with another MPI")
    assert "does not start:" in stencilc("doctor", OMPI_MCA_pml="absent", status=1).stdout
    (tmp_path / "mpirun").write_text("#!/bin/sh\necho HYDRA build details:\n")
    (tmp_path / "mpirun").chmod(0o755)
    report = stencilc("doctor", PATH=f"{tmp_path}:{os.environ['PATH']}", status=1).stdout
    assert "problem  mpirun: HYDRA build details:, which belongs to another MPI" in report
    launcher = ["mpirun", "--oversubscribe", "-n", "2"]
    assert stencilc("doctor", under=launcher).stdout.count("CUDA-aware MPI: ") == 1


def test_bash_completes_commands_options_and_values():
    script = stencilc("completions", "bash").stdout
    for line, word in {"doc": "doctor", "fmt --ch": "--check", "run --device cu": "cuda"}.items():
        words = ["stencilc", *line.split()]
        press_tab = f"""COMP_WORDS=({" ".join(words)}); COMP_CWORD={len(words) - 1}
            _stencilc stencilc {words[-1]} {words[-2]}; echo "${{COMPREPLY[@]}}" """
        assert subprocess.check_output(["bash"], input=script + press_tab, text=True) == word + "\n"


HELP = """
Heat in a rod.
Two lines.

Params of main.stn:
  -D n=64            cells along it
  -D rate=1 / n
  -D name="a # b"    Where it goes.
  -D real=f32
  -D imported=false  from a library
"""


@pytest.mark.parametrize("line", ["main.stn --help", "-h main.stn", "-D n=2 main.stn -q --help"])
def test_help_lists_a_programs_params(tmp_path, line):
    (tmp_path / "library.stn").write_text("# A library.\nparam imported = false # from a library")
    program = """\ufeff# Heat in a rod.
# Two lines.
param n = 64  # cells
              # along it
param rate = 1 / n
# Where it
# goes.
param name = "a # b"

# Not about it.

param real = f32
import "library.stn"
grid g [x: n] split(x: 4)
run { assert false }"""
    (tmp_path / "main.stn").write_text(program, newline="\r\n")
    text = stencilc("run", *line.split()).stdout
    assert "--device" in text
    assert text.endswith(HELP)


def test_help_without_a_readable_program():
    assert "Params of" not in stencilc("run", "--help").stdout
    done = stencilc("run", "absent.stn", "--help", status=1)
    assert "--device" in done.stdout
    assert done.stderr.startswith("error: cannot read `absent.stn`")
