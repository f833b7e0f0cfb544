"""The cache of compiled kernels, on a copy of the package in fresh processes."""

import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import messagepassing

CALLEE = """
from messagepassing.kernels import subroutine

@subroutine
def answer():
    return {}
"""
CALLER = """
from messagepassing.callee import answer
from messagepassing.kernels import kernel

@kernel
def ask():
    return answer()
"""
SCRIPT = """
import numba
from numba.core import event
from messagepassing.caller import ask

with event.install_recorder("numba:compile") as compilations:
    value = ask()
print(value, "compiled" if compilations.buffer else "loaded", repr(numba.config.CACHE_DIR))
"""
FULL_DISK = """
import resource, signal
signal.signal(signal.SIGXFSZ, signal.SIG_IGN)
resource.setrlimit(resource.RLIMIT_FSIZE, (0, 0))
"""

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="it moves the user's cache by XDG_CACHE_HOME")


@pytest.fixture
def run(tmp_path):
    package = tmp_path / "messagepassing"
    shutil.copytree(
        Path(messagepassing.__file__).parent, package, ignore=shutil.ignore_patterns("__pycache__")
    )
    (package / "callee.py").write_text(CALLEE.format(1))
    (package / "caller.py").write_text(CALLER)
    (tmp_path / "tmp").mkdir()
    environment = {name: value for name, value in os.environ.items() if name != "NUMBA_CACHE_DIR"}
    environment |= {"XDG_CACHE_HOME": str(tmp_path / "cache"), "TMPDIR": str(tmp_path / "tmp")}

    def run_script(preamble=""):
        command = [sys.executable, "-B", "-c", preamble + SCRIPT]
        return subprocess.check_output(command, cwd=tmp_path, env=environment, text=True).strip()

    return run_script


def test_an_upgrade_of_any_file_compiles_afresh_and_nothing_is_written_into_the_package(run, tmp_path):
    assert [run(), run()] == ["1 compiled ''", "1 loaded ''"]
    (tmp_path / "messagepassing/callee.py").write_text(CALLEE.format(2))
    assert run() == "2 compiled ''"
    assert not list((tmp_path / "messagepassing").rglob("*.nb?"))


@pytest.mark.parametrize("suffix", ["nbi", "nbc"])
def test_a_damaged_cache_is_replaced(run, tmp_path, suffix):
    run()
    (damaged,) = (tmp_path / "cache").rglob(f"*.{suffix}")
    damaged.write_bytes(damaged.read_bytes()[:40])
    assert [run(), run(), run()] == ["1 compiled ''", "1 compiled ''", "1 loaded ''"]


def test_a_full_disk_costs_only_time(run):
    assert run(FULL_DISK) == "1 compiled ''"


def test_a_user_with_no_cache_folder_compiles_once(run, tmp_path):
    (tmp_path / "cache").write_text("a file, so that no folder can be made here")
    assert [run(), run()] == ["1 compiled ''", "1 loaded ''"]


def test_only_old_folders_of_kernels_are_removed(run, tmp_path):
    old = [tmp_path / "cache/polytope/kernels" / name for name in ("0" * 20, "results")]
    for folder in old:
        folder.mkdir(parents=True)
        os.utime(folder, (0, 0))
    run()
    assert [folder.exists() for folder in old] == [False, True]
