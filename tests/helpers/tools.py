"""Finds the GPU and the tools that tests need."""

import functools
import os
import re

import pytest

from cudagdb_helpers.toolchain import tools
from cudagdb_helpers.toolchain.programs import cache_folder


@functools.cache
def capability():
    """The first GPU's compute capability, as in `90`. Empty without a GPU."""
    found = re.search(r"^(\d+)\.(\d)$", tools.ask("nvidia-smi", "--query-gpu=compute_cap", "--format=csv"), re.M)
    return found[1] + found[2] if found else ""


def required(found, what):
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{what} is missing; .ci/run fetches it")
    return str(found)


def fetched(folder, name):
    path = cache_folder() / folder / "bin" / name
    return required(path.exists() and path, f"{folder}/bin/{name}")
