import functools
import lzma
import os
import re
import shutil
from pathlib import Path

import pytest
from support import BUILDS, CORES, run

from cudagdb_helpers.host import tools
from cudagdb_helpers.sass.binutils import cache_folder, find_tool


@functools.cache
def capability():
    """The first GPU's compute capability, as in `90`. Empty without a GPU."""
    found = re.search(r"^(\d+)\.(\d)$", tools.ask("nvidia-smi", "--query-gpu=compute_cap", "--format=csv"), re.M)
    return found[1] + found[2] if found else ""


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(config, items):
    """GPU tests take turns, because cuda-gdb can hang while other debuggers use the same GPU."""
    for item in items:
        if item.get_closest_marker("gpu") and config.pluginmanager.hasplugin("xdist") and capability():
            item.add_marker(pytest.mark.xdist_group("gpu"))


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not capability():
        pytest.skip("no GPU")


def required(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing; .ci/run fetches it")
    return str(found)


def fetched(folder, name):
    path = cache_folder() / folder / "bin" / name
    return required(path.exists() and path, f"{folder}/bin/{name}")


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
def python38():
    return fetched("python-3.8", "python3.8")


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
def core(tmp_path):
    def unpack(name):
        path = tmp_path / f"{name}.core"
        path.write_bytes(lzma.decompress((CORES / f"{name}.core.xz").read_bytes()))
        return path

    return unpack
