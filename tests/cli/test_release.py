"""Tests what users install: the release's wheel, and a git repository."""

import os
import re
import sys
import zipfile

import pytest

from cudagdb_helpers import __version__
from cudagdb_helpers.toolchain.programs import cache_folder
from helpers.installing import git_url, install
from helpers.paths import DATA, PROGRAMS, ROOT
from helpers.running import run
from helpers.tools import capability, fetched

pytestmark = pytest.mark.xdist_group("release")


@pytest.fixture(scope="module")
def old_compiler():
    return fetched("glibc-2.28", "x86_64-conda-linux-gnu-gcc")


@pytest.fixture(scope="module")
def wheel(old_compiler, tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    done = run([ROOT / "scripts" / "build-wheel", folder])
    assert done.returncode == 0, done.stderr
    (path,) = folder.iterdir()
    return path


def test_the_wheel_has_a_tag_that_pypi_accepts(wheel):
    assert wheel.name == f"cudagdb_helpers-{__version__}-py3-none-manylinux_2_28_x86_64.whl"
    assert re.search(rf"^## {re.escape(__version__)}$", (ROOT / "CHANGELOG.md").read_text(), re.MULTILINE)


def test_the_wheel_records_a_program_on_glibc_2_28(wheel, old_compiler, tmp_path):
    zipfile.ZipFile(wheel).extractall(tmp_path)
    libraries = cache_folder() / "glibc-2.28" / "x86_64-conda-linux-gnu" / "sysroot" / "lib64"
    loader = [libraries / "ld-2.28.so", "--library-path", f"{libraries}:{tmp_path}"]
    (tmp_path / "job.c").write_text("int main() { long p; cuInit(0); return cuMemAlloc_v2(&p, 64L); }")
    driver = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1", "-o", tmp_path / "libcuda.so.1"]
    assert run([old_compiler, PROGRAMS / "stand_in_driver.c", *driver, "-ldl", "-pthread"]).returncode == 0
    assert run([old_compiler, "-w", "job.c", "libcuda.so.1", "-o", "job"], cwd=tmp_path).returncode == 0
    package = tmp_path / "cudagdb_helpers"
    recording = {"LD_PRELOAD": str(package / "recorder" / "libcudafault.so"), "CUDAFAULT_JOURNALS": str(tmp_path)}
    done = run([*loader, tmp_path / "job"], env=recording)
    assert (done.returncode, done.stderr, len(list(tmp_path.glob("*.journal")))) == (0, "", 1)
    listed = run([*loader, "--list", package / "capture" / "cudafault-replay"])
    assert (listed.returncode, "not found" in listed.stdout + listed.stderr) == (0, False)


@pytest.mark.parametrize("origin", ["wheel", "git"])
def test_installed_outside_the_checkout(origin, debugger, tmp_path, request):
    site = tmp_path / "site"
    installed = install(request.getfixturevalue("wheel") if origin == "wheel" else git_url(tmp_path / "copy"), site)
    assert run([*installed, "plugin-path"], cwd="/").stdout.startswith(str(site))
    assert "No program is running" in run([*installed, "gdb", "-batch", "-ex", "fault status"], cwd="/").stdout
    demo = run([*installed, "demo"], cwd="/")
    assert (demo.returncode, "x[1000], but x holds 1000 floats" in demo.stdout) == (0, True)
    assert capability() or all(words in demo.stdout for words in ("saxpy.launch", "grid (4,1,1)", "GPU memory"))
    assert (site / "cudagdb_helpers" / "result.schema.json").exists()
    assert os.access(site / "cudagdb_helpers" / "capture" / "cudafault-replay", os.X_OK)
    sample, repro = DATA / "saved" / "late_gather.launch", tmp_path / "repro"
    exported = run([*installed, "replay", sample, "--export", repro], cwd="/")
    assert (exported.returncode, (repro / "replayer.c").exists()) == (0, True)
    code = "import os, sitecustomize; print(os.environ['LD_PRELOAD'])"
    watched = run([*installed, "watch", "--", sys.executable, "-c", code], cwd=tmp_path)
    assert watched.stdout.strip() == str(site / "cudagdb_helpers" / "recorder" / "libcudafault.so")
