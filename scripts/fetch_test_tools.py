"""Fetch what the tests run against into the user's cache: real debuggers, Python 3.8 and, if need be, nvcc."""

from cudagdb_helpers.cli.main import progress
from cudagdb_helpers.host import install
from cudagdb_helpers.sass.binutils import cache_folder, find_tool

for version in ("12.9", "13.2"):
    install.fetch_debugger(version, progress)
wanted = [("no-python", "cuda-gdb", "cuda-gdb 13.2.* h*"), ("python-3.8", "python3.8", "python 3.8.*")]
wanted += [("old", "cuda-gdb", "cuda-gdb 12.1.*")]
wanted += [("nvcc", "nvcc", "cuda-nvcc 13.*")] * (find_tool("nvcc") is None)
for folder, program, package in wanted:
    if not (cache_folder() / folder / "bin" / program).exists():
        install.fetch([package], cache_folder() / folder, progress)
