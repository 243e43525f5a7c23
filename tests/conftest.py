import functools
import lzma
import os
import re
import shutil
import sys
import tempfile
import textwrap
from pathlib import Path

import pytest

from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.model.events import Settings
from cudagdb_helpers.recorder import environment
from cudagdb_helpers.recorder.folder import timelines_in
from cudagdb_helpers.recorder.timeline import Timeline
from cudagdb_helpers.toolchain import tools
from cudagdb_helpers.toolchain.programs import find_tool
from helpers.paths import CORES, DATA, PROGRAMS
from helpers.running import BUILDS, run
from helpers.tools import capability, fetched, required


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """GPU tests take turns, because cuda-gdb can hang while other debuggers use the same GPU."""
    for item in items:
        if item.get_closest_marker("gpu") and config.pluginmanager.hasplugin("xdist") and capability():
            item.add_marker(pytest.mark.xdist_group("gpu"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not capability():
        pytest.skip("no GPU")


@pytest.fixture(scope="session")
def debugger():
    return required(tools.debugger_with_python(), "a cuda-gdb with Python")


@pytest.fixture(params=["12.9", "13.2"])
def each_debugger(request):
    return fetched(f"cuda-gdb-{request.param}", "cuda-gdb")


@pytest.fixture
def debugger_without_python():
    return fetched("no-python", "cuda-gdb")


@pytest.fixture
def old_debugger():
    """cuda-gdb 12.1, which really gets stuck on a CUDA 13 program. It borrows the system's libpython."""
    path = os.environ.get("CUDAFAULT_TEST_OLD_CUDA_GDB") or fetched("old", "cuda-gdb")
    return path if tools.debugger_python(path) else pytest.skip("cuda-gdb 12.1 finds no libpython here")


@pytest.fixture
def old_sanitizer():
    return fetched("old-sanitizer", "compute-sanitizer")


@pytest.fixture
def python38():
    return fetched("python-3.8", "python3.8")


@pytest.fixture
def other_python():
    return lambda version: fetched(f"python-{version}", f"python{version}")


@pytest.fixture(scope="session")
def nvcc():
    return find_tool("nvcc") or fetched("nvcc", "nvcc")


@pytest.fixture
def build(nvcc, tmp_path):
    def compile_it(source, kind="debug", *flags, name=None):
        output = tmp_path / (name or f"{Path(source).stem}.{kind}")
        native = [f"-arch=sm_{capability()}"] * (not any(str(flag).startswith(("-arch", "-gencode")) for flag in flags))
        done = run([nvcc, *native, *BUILDS[kind], source, *flags, "-o", output])
        assert done.returncode == 0, done.stderr
        return output

    return compile_it


@pytest.fixture
def cc():
    def compile_it(*words):
        done = run([required(shutil.which("cc"), "cc"), *words])
        assert done.returncode == 0, done.stderr

    return compile_it


@pytest.fixture
def host_program(cc, tmp_path):
    def compile_it(text):
        (tmp_path / "host.c").write_text(text)
        cc("-g", tmp_path / "host.c", "-o", tmp_path / "host")
        return tmp_path / "host"

    return compile_it


@pytest.fixture
def watched_folder(tmp_path):
    """As `watch` left it when rank 1 of ranks.py faulted."""
    folder = tmp_path / "out" / "watch-node"
    folder.mkdir(parents=True)
    journal, dump = (
        lzma.decompress((DATA / "journals" / f"rank.{n}.xz").read_bytes()) for n in ("journal", "driver.core")
    )
    pid = Timeline(str(DATA / "journals" / "rank.journal.xz")).process.pid
    (folder / f"{pid}-1.journal").write_bytes(journal)
    (folder / f"driver.core.{pid}").write_bytes(dump)
    return folder.parent


@pytest.fixture
def core(tmp_path):
    def unpack(name):
        path = tmp_path / f"{name}.core"
        path.write_bytes(lzma.decompress((CORES / f"{name}.core.xz").read_bytes()))
        return path

    return unpack


@pytest.fixture(scope="session")
def stand_in(tmp_path_factory):
    """The folder of a libcuda.so.1 that needs no GPU, and of the `driver` module that calls it."""
    folder = tmp_path_factory.mktemp("driver")
    flags = ["-shared", "-fPIC", "-Wl,-Bsymbolic,-soname,libcuda.so.1", "-o", folder / "libcuda.so.1"]
    done = run([required(shutil.which("cc"), "cc"), PROGRAMS / "stand_in_driver.c", *flags])
    assert done.returncode == 0, done.stderr
    (folder / "site-packages").mkdir()  # so that its frames are not the user's own
    shutil.copy(PROGRAMS / "driver.py", folder / "site-packages")
    return folder


@pytest.fixture
def stand_in_environment(stand_in):
    return {"LD_LIBRARY_PATH": str(stand_in), "PYTHONPATH": str(stand_in / "site-packages")}


@pytest.fixture
def recorded(stand_in_environment, tmp_path):
    """Run Python code, which starts at line 2, with the recorder. `.timelines` are its journals."""

    def record(code, settings=Settings(), python=sys.executable, status=0, sanitized=False, **variables):  # noqa: B008
        folder = Path(tempfile.mkdtemp(dir=tmp_path))
        (folder / "job.py").write_text("from driver import *\n" + textwrap.dedent(code).lstrip("\n"))
        given = {**stand_in_environment, **variables}
        given.update(environment.applying(settings, given.get))
        given.update(environment.recording(folder, settings, given.get, sanitized))
        done = run([python, folder / "job.py"], env=given)
        assert done.returncode == status, done.stderr
        done.timelines, done.numbers = timelines_in(folder), [int(n) for n in re.findall(r"-?\d+", done.stdout)]
        done.timeline = done.timelines[0] if done.timelines else None
        return done

    return record


@pytest.fixture(scope="session")
def cubin_of(nvcc, debugger, tmp_path_factory):
    @functools.cache
    def compile_it(source, *flags):
        path = tmp_path_factory.mktemp("cubin") / "kernels.cubin"
        done = run([nvcc, "-arch=sm_90", *(flags or ["-lineinfo"]), "-cubin", source, "-o", path])
        assert done.returncode == 0, done.stderr
        return Cubin(path.read_bytes())

    return compile_it


@pytest.fixture
def job(stand_in_environment, tmp_path):
    """A command for some code, which knows how it is guarded, and the options to run it with."""

    def write(code, name="job.py"):
        start = "from driver import *; import os; guard = int(os.environ.get('CUDAFAULT_GUARD', 0))\n"
        (tmp_path / name).write_text(start + textwrap.dedent(code).lstrip("\n"))
        return "--", sys.executable, tmp_path / name

    write.options = {"env": stand_in_environment, "cwd": tmp_path}
    return write
