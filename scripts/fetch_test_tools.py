"""Fetch what the tests run against into the user's cache: real tools, a newer cuda.h, other Pythons and maybe nvcc."""

import runpy
from pathlib import Path

from cudagdb_helpers.cli.main import progress
from cudagdb_helpers.toolchain import install
from cudagdb_helpers.toolchain.programs import cache_folder, find_tool

for version in ("12.9", "13.2"):
    install.fetch_debugger(version, progress)
wanted = [("no-python", "bin/cuda-gdb", "cuda-gdb 13.2.* h*"), ("old", "bin/cuda-gdb", "cuda-gdb 12.1.*")]
wanted += [("old-sanitizer", "bin/compute-sanitizer", "cuda-sanitizer-api 12.2.*")]
wanted += [("headers", "targets/x86_64-linux/include/cuda.h", "cuda-cudart-dev_linux-64 13.2.*")]
wanted += [(f"python-3.{n}", f"bin/python3.{n}", f"python 3.{n}.*") for n in (8, 10, 12, 13, 14)]
wanted += [("nvcc", "bin/nvcc", "cuda-nvcc 13.*")] * (find_tool("nvcc") is None)
for folder, file, package in wanted:
    install.fetch([package], cache_folder() / folder, (cache_folder() / folder / file).exists, progress)
runpy.run_path(str(Path(__file__).with_name("fetch_old_compiler.py")))
