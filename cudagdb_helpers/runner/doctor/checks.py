"""Check the tools, so that "my code is wrong" can be told from "my tools are"."""

from __future__ import annotations

import ctypes
import dataclasses
import json
import os
import sys
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

from ...binary import elf
from ...binary.cubin import Cubin
from ...binary.fatbin import extract_cubins
from ...model.errors import FaultError, tolerated
from ...model.kinds import Evidence, Verdict
from ...model.results import Json
from ...toolchain import tools
from ...toolchain.programs import find_tool
from ..execute.find_program import resolve
from ..execute.single_run import why_no_recorder
from ..options import Options
from ..run import investigation
from . import gpu_probe

_PROBE = (sys.executable, "-m", gpu_probe.__name__)


class Check(NamedTuple):
    name: str
    ok: bool
    found: str
    remedy: str | None = None


def gpu() -> Json:
    with tolerated(ValueError, IndexError):
        answer = [line for line in tools.ask(*_PROBE, "describe").splitlines() if line.startswith("{")][-1]
        return dict(json.loads(answer))
    return {"error": "the driver did not answer"}


def run_checks(program: Sequence[str], options: Options) -> Iterator[Check]:
    device = gpu()
    has_gpu = "error" not in device
    if has_gpu:
        driver = tools.versions(None)["driver"]
        yield Check("GPU", True, f"{device['name']}, compute capability {device['capability']}")
        yield Check("driver", True, f"{driver or 'version unknown'}, for CUDA {device['cuda']}")
    else:
        yield Check(
            "GPU and driver",
            False,
            f"none: {device['error']}",
            "Live runs need them. `cudafault explain`, `guide` and `demo` work on logs and dumps.",
        )
    yield from _debugger(options, device.get("cuda"))
    version = tools.sanitizer_version()
    yield Check(
        "compute-sanitizer",
        bool(version),
        version or "not found",
        "Install the CUDA toolkit. Without it, only hardware exceptions are caught.",
    )
    for name in ("nvdisasm", "cuobjdump"):
        path = find_tool(name)
        yield Check(name, bool(path), path or "not found", "cudafault setup")
    missing = why_no_recorder()
    yield Check("recorder", not missing, missing or "ready", "Install a C compiler, or cudafault's wheel.")
    yield _back_end()
    yield _ptrace()
    if program:
        yield _build(resolve(program)[0])
    if has_gpu:
        yield from _self_test(options)


def _debugger(options: Options, driver: str | None) -> Iterator[Check]:
    path = tools.debugger_with_python(options.cuda_gdb) or next(iter(tools.debuggers(options.cuda_gdb)), None)
    if path is None:
        yield Check("cuda-gdb", False, "not found", "cudafault setup. Logs can be explained without it.")
        return
    version, python = tools.debugger_version(path), tools.debugger_python(path)
    yield Check("cuda-gdb", bool(version), f"{version or 'does not start'}, {path}", "cudafault setup")
    yield Check("its Python", bool(python), python or "none, or older than 3.8", "cudafault setup")
    if driver and version:
        suits = version.split(".")[0] == driver.split(".")[0]
        found = f"cuda-gdb {version} with a CUDA {driver} driver"
        yield Check(
            "it suits the driver",
            suits,
            found,
            f"Use a cuda-gdb {driver.split('.')[0]}.x: cudafault setup --version VERSION",
        )


def _back_end() -> Check:
    name = "libcudadebugger.so.1"
    try:
        ctypes.CDLL(name)
    except OSError:
        return Check(
            "debugger back end",
            False,
            f"{name} not found",
            "It comes with the driver; in a container, have it mounted. Without it, cuda-gdb sees no kernels.",
        )
    return Check("debugger back end", True, name)


def _ptrace() -> Check:
    scope = 0
    with tolerated(OSError, ValueError):
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    allowed = scope < 2 or (scope == 2 and os.geteuid() == 0)
    if allowed and (debugger := next(iter(tools.debuggers()), None)):
        allowed = "ptrace" not in tools.ask(debugger, "-nx", "-batch", "-ex", "run", "/bin/true")
    return Check(
        "ptrace",
        allowed,
        "allowed" if allowed else "refused",
        "sysctl kernel.yama.ptrace_scope=1; for Docker, --cap-add SYS_PTRACE",
    )


def _build(program: str) -> Check:
    name, flags = os.path.basename(program), "Add -lineinfo (lines, full speed) or -g -G (variables too) to nvcc."
    with open(program, "rb") as file:
        is_native = file.read(4) == elf.MAGIC and not name.startswith("python")
    if not is_native:
        return Check(
            name,
            True,
            "compiles its kernels as it runs. Triton has lines; "
            "give CuPy options=('-lineinfo',) and Numba debug=True, opt=False",
        )
    try:
        builds = {cubin.build for cubin in map(Cubin, extract_cubins(Path(program))) if cubin.functions}
    except FaultError:
        builds = set()
    if not builds:
        return Check(
            name,
            False,
            "no GPU machine code was found in it",
            "Name the library that holds the kernels, or build with -arch=native.",
        )
    words = {"debug": "-G", "lineinfo": "-lineinfo", "release": "neither -G nor -lineinfo"}
    return Check(
        name,
        "release" not in builds,
        "built with " + "; in part, ".join(words[build] for build in sorted(builds)),
        flags,
    )


def _self_test(options: Options) -> Iterator[Check]:
    options = dataclasses.replace(options, timeout=min(options.timeout, 60), progress=lambda _: None)
    said = tools.ask(*_PROBE, "good")
    if said.strip().splitlines()[-1:] != ["{}"]:
        yield Check(
            "test kernel",
            False,
            f"it could not be built or run: {said.strip()[-200:]}",
            "Install NVRTC for this driver: pip install 'cuda-python[all]'",
        )
        return
    remedy = "The tools are at fault, not your code; see the other checks and docs/troubleshooting.md."
    verdict = investigation.run([*_PROBE, "good"], options).verdict
    yield Check("a good kernel passes", verdict is Verdict.CLEAN, verdict.value, remedy)
    finding = next(iter(investigation.run([*_PROBE, "bad"], options).findings), None)
    index = finding.access.index.value if finding and finding.access else None
    yield Check(
        "a bad kernel is caught",
        finding is not None and (index, finding.evidence) == (gpu_probe.CELLS, Evidence.LIVE),
        f"index {index}, evidence: {finding.evidence}" if finding else "missed",
        remedy,
    )
