"""Checks the tools, so that "my code is wrong" can be told from "my tools are"."""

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
from ...model.kinds import EvidenceKind, Verdict
from ...model.results import Json
from ...toolchain import tools
from ...toolchain.programs import find_tool
from ..execute.find_program import resolve
from ..execute.single_run import why_no_recorder
from ..options import Options
from ..run import investigation
from . import gpu_probe

_PROBE = (sys.executable, "-m", gpu_probe.__name__)
_BACK_END = "libcudadebugger.so.1"
_BUILD_FLAGS = {"debug": "-G", "lineinfo": "-lineinfo", "release": "neither -G nor -lineinfo"}
_BLAME_TOOLS = "The tools are at fault, not your code; see the other checks and docs/troubleshooting.md."
#: What to do if a check fails. For the checks that aren't here, it is to run `cudafault setup`.
_REMEDIES = {
    "GPU and driver": "Live runs need them. `cudafault explain`, `guide` and `demo` work on logs and dumps.",
    "compute-sanitizer": "Install the CUDA toolkit. Without it, only hardware exceptions are caught.",
    "recorder": "Install a C compiler, or cudafault's wheel.",
    "debugger back end": "It comes with the driver; in a container, have it mounted. "
    "Without it, cuda-gdb sees no kernels.",
    "ptrace": "sysctl kernel.yama.ptrace_scope=1; for Docker, --cap-add SYS_PTRACE",
    "test kernel": "Install NVRTC for this driver: pip install 'cuda-python[all]'",
}


class Check(NamedTuple):
    name: str
    ok: bool
    found: str
    remedy: str | None


def _check(name: str, ok: object, found: str | None, remedy: str | None = None) -> Check:
    remedy = remedy or _REMEDIES.get(name, "cudafault setup")
    return Check(name, bool(ok), found or "not found", None if ok else remedy)


def _gpu() -> Json:
    with tolerated(ValueError, IndexError):
        answer = [line for line in tools.ask(*_PROBE, "describe").splitlines() if line.startswith("{")][-1]
        return dict(json.loads(answer))
    return {"error": "the driver did not answer"}


def run_checks(program: Sequence[str], options: Options) -> Iterator[Check]:
    device = _gpu()
    if "error" in device:
        yield _check("GPU and driver", False, f"none: {device['error']}")
    else:
        yield _check("GPU", True, f"{device['name']}, compute capability {device['capability']}")
        driver = tools.versions(None)["driver"] or "version unknown"
        yield _check("driver", True, f"{driver}, for CUDA {device['cuda']}")
    yield from _debugger(options, device.get("cuda"))
    yield _check("compute-sanitizer", version := tools.sanitizer_version(), version)
    for name in ("nvdisasm", "cuobjdump"):
        yield _check(name, path := find_tool(name), path)
    yield _check("recorder", not (problem := why_no_recorder()), problem or "ready")
    yield _check("debugger back end", loads := _has_back_end(), _BACK_END if loads else f"{_BACK_END} not found")
    yield _check("ptrace", allowed := _may_trace(), "allowed" if allowed else "refused")
    if program:
        yield _build(Path(resolve(program)[0]))
    if "error" not in device:
        yield from _self_test(options)


def _debugger(options: Options, driver: str | None) -> Iterator[Check]:
    path = tools.debugger_with_python(options.cuda_gdb) or next(iter(tools.debuggers(options.cuda_gdb)), None)
    if path is None:
        yield _check("cuda-gdb", False, None, "cudafault setup. Logs can be explained without it.")
        return
    version, python = tools.debugger_version(path), tools.debugger_python(path)
    yield _check("cuda-gdb", version, f"{version or 'does not start'}, {path}")
    yield _check("its Python", python, python or "none, or older than 3.8")
    if driver and version:
        major, pair = driver.split(".")[0], f"cuda-gdb {version} with a CUDA {driver} driver"
        remedy = f"Use a cuda-gdb {major}.x: cudafault setup --version VERSION"
        yield _check("it suits the driver", version.split(".")[0] == major, pair, remedy)


def _has_back_end() -> bool:
    with tolerated(OSError):
        return bool(ctypes.CDLL(_BACK_END))
    return False


def _may_trace() -> bool:
    scope = 0
    with tolerated(OSError, ValueError):
        scope = int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())
    allowed = scope < 2 or (scope == 2 and os.geteuid() == 0)
    if allowed and (debuggers := tools.debuggers()):
        return "ptrace" not in tools.ask(debuggers[0], "-nx", "-batch", "-ex", "run", "/bin/true")
    return allowed


def _build(program: Path) -> Check:
    """Check that a program's kernels were built with line numbers."""
    with program.open("rb") as file:
        if file.read(4) != elf.MAGIC or program.name.startswith("python"):
            advice = "Triton has lines; give CuPy options=('-lineinfo',) and Numba debug=True, opt=False"
            return _check(program.name, True, f"compiles its kernels as it runs. {advice}")
    builds = []
    with tolerated(FaultError):
        builds = sorted({cubin.build for cubin in map(Cubin, extract_cubins(program)) if cubin.functions})
    if not builds:
        remedy = "Name the library that holds the kernels, or build with -arch=native."
        return _check(program.name, False, "no GPU machine code was found in it", remedy)
    flags = "; in part, ".join(_BUILD_FLAGS[build] for build in builds)
    remedy = "Add -lineinfo (lines, full speed) or -g -G (variables too) to nvcc."
    return _check(program.name, "release" not in builds, f"built with {flags}", remedy)


def _self_test(options: Options) -> Iterator[Check]:
    options = dataclasses.replace(options, timeout=min(options.timeout, 60), progress=lambda _: None)
    output = tools.ask(*_PROBE, "good").strip()
    if output.splitlines()[-1:] != ["{}"]:
        yield _check("test kernel", False, f"it could not be built or run: {output[-200:]}")
        return
    verdict = investigation.run([*_PROBE, "good"], options).verdict
    yield _check("a good kernel passes", verdict is Verdict.CLEAN, verdict.value, _BLAME_TOOLS)
    finding = next(iter(investigation.run([*_PROBE, "bad"], options).findings), None)
    index = finding.access.index.value if finding and finding.access else None
    is_caught = finding and (index, finding.evidence) == (gpu_probe.CELLS, EvidenceKind.LIVE)
    outcome = f"index {index}, evidence: {finding.evidence.value}" if finding else "missed"
    yield _check("a bad kernel is caught", is_caught, outcome, _BLAME_TOOLS)
