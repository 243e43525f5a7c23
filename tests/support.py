"""Shared by the tests: where things are, the right answers, and ways to run the product."""

import json
import os
import subprocess
import sys
from pathlib import Path
from typing import NamedTuple

from cudagdb_helpers.model.events import GuardSide, Settings
from cudagdb_helpers.render.formats.text import render

ROOT = Path(__file__).resolve().parents[1]
DATA = ROOT / "tests" / "data"
LOGS, CORES, REPORTS = DATA / "logs", DATA / "cores", DATA / "reports"
FAULTS, SHAPES, PROGRAMS = ROOT / "examples" / "faults", ROOT / "examples" / "shapes", ROOT / "tests" / "programs"
REALISTIC = ROOT / "examples" / "realistic"
WORKLOADS = ROOT / "examples" / "workloads"
PLUGIN = ROOT / "plugin" / "plugin.py"
CUDAFAULT = [sys.executable, "-m", "cudagdb_helpers"]
TIME_LIMIT = int(os.environ.get("CUDAFAULT_TEST_TIME_LIMIT", 150))
BUILDS = {"debug": ["-g", "-G"], "lineinfo": ["-lineinfo"], "release": []}
GUARDED = Settings(unpooled=True, guard=GuardSide.AFTER, marks=True)


class Answer(NamedTuple):
    line: int
    block: tuple
    thread: tuple
    expression: str | None
    index: int | None
    length: int | None
    cause: str


def answer(line, block, thread, *rest):
    return Answer(line, *(point if isinstance(point, tuple) else (point, 0, 0) for point in (block, thread)), *rest)


ANSWERS = {
    "off_by_one": answer(9, 3, 232, "x[i]", 1000, 1000, "past-end"),
    "stencil_halo": answer(14, (0, 2, 0), 0, "u[cell]", -129, 4096, "before-start"),
    "late_gather": answer(10, 3, 77, "rows[id]", 1003, 1000, "past-end"),
    "shared_size": answer(6, 0, 64, "partial[threadIdx.x]", 64, 64, "shared-size"),
    "misaligned": answer(6, 0, 1, "*reinterpret_cast<const float4 *>(matrix + row * width)", 30, 240, "misaligned"),
    "int_overflow": answer(7, 16, 0, "buffer[offset]", -2147483648, 2684354560, "int32-overflow"),
    "use_after_free": answer(4, 0, 0, "values[threadIdx.x]", 0, None, "stale-pointer"),
    "blames_cudafree": answer(11, 0, 0, "grid.cells[i]", 0, None, "host-pointer"),
    "device_assert": answer(7, 3, 9, "label >= 0 && label < classes", None, None, "assert"),
    "triton_unmasked": answer(11, 7, 104, "tl.load(x + offsets)", 1000, 1000, "past-end"),
    "cupy_raw": answer(8, 20, 0, "m[r * cols + c]", 600, 600, "past-end"),
    "numba_guard": answer(13, 3, 232, "values[i]", 1000, 1000, "past-end"),
    "other_tools_init": answer(6, 0, 62, "in[threadIdx.x]", 62, None, "uninitialized"),
    "other_tools_sync": answer(16, 0, 0, None, None, None, "barrier"),
}
SHAPE_ANSWERS = {
    "particles": answer(12, 2, 43, "particles[i + 1].mass", 300, 300, "past-end"),
    "macro_matrix": answer(11, (0, 4, 0), (0, 3, 0), "AT(image, row + 1, col)", 480, 480, "past-end"),
    "atomic_bins": answer(6, 2, 77, "bins[keys[i]]", 57, 50, "past-end"),
    "mid_pointer": answer(5, 0, 58, "*(half + k)", 250, 250, "past-end"),
    "null_member": answer(11, 0, 5, "mesh.weights[threadIdx.x]", 5, None, "null-pointer"),
    "local_array": answer(8, 0, 9, "stack[top]", 16, 16, "local-overrun"),
    "unsigned_wrap": answer(6, 0, 0, "in[i - 1]", 4294967295, 200, "before-start"),
    "cursor": answer(7, 0, 3, "out[cursor++]", 40, 40, "past-end"),
    "thrust_functor": answer(10, 1, 187, "from[i + 1]", 700, 700, "past-end"),
    "vector_tail": answer(7, 0, 25, "reinterpret_cast<const float4 *>(data)[quad]", 25, 25, "past-end"),
    "shared_tile": answer(9, 0, (2, 7, 0), "tile[row][threadIdx.x]", 8, 8, "past-end"),
    "row_pointer": answer(4, 0, 0, "row[col - 1]", -1, 120, "before-start"),
}
#: From a dump and a log. Only a run that records allocations has the lengths that are None here.
REALISTIC_ANSWERS = {
    "sample_cutoff": answer(28, 0, 5, "sorted_probs[rows[req] * vocab + k - 1]", 85899348459, None, "past-end"),
    "wetted_cells": answer(28, 0, 0, "pressure[probe_cell[probe]]", 1048576000, None, "past-end"),
    "wide_flux": answer(45, 2, 32, "flux(i, j, k + 2)", 731, 720, "past-end"),
}


def answered(fault):
    diagnosis = fault["diagnosis"]
    where = (fault["user_frame"] or fault)["line"], tuple(fault["block"] or ()), tuple(fault["thread"] or ())
    return Answer(*where, *(diagnosis[key] for key in ("expression", "index", "length", "cause")))


def categories(result):
    return [told["category"] for told in result["notices"]]


def run(command, env=None, timeout=TIME_LIMIT, **options):
    variables = {**os.environ, "CUDAFAULT_DEBUG": "1", **{name: str(value) for name, value in (env or {}).items()}}
    variables["PYTHONPATH"] = os.pathsep.join(filter(None, [str(ROOT), variables.get("PYTHONPATH")]))
    options.setdefault("stdin", None if "input" in options else subprocess.DEVNULL)
    return subprocess.run(
        list(map(str, command)),
        capture_output=True,
        text=True,
        errors="replace",
        env=variables,
        timeout=timeout,
        **options,
    )


def cudafault(*words, **options):
    return run([*CUDAFAULT, *words], **options)


def as_json(command, *words, **options):
    done = cudafault(command, "--json", *words, **options)
    assert done.stdout.startswith("{"), done.stderr
    result = json.loads(done.stdout)
    print(*(line for line in done.stderr.splitlines() if not line.startswith("debug: ")), render(result), sep="\n")
    assert done.returncode == {"clean": 0, "fault": 1}.get(result["verdict"], 3), done.stderr
    return result


def in_gdb(debugger, *commands, program=(), **options):
    """Run commands in a batch cuda-gdb with the plugin. `.results` holds what the `--json` ones printed."""
    script = [word for command in (f"source {PLUGIN}", *commands) for word in ("-ex", command)]
    done = run([debugger, "-nx", "-q", "-batch", *script, *(["--args", *program] if program else [])], **options)
    done.results = [json.loads(line) for line in done.stdout.splitlines() if line.startswith('{"')]
    done.said = done.stdout + done.stderr
    print("\n".join(line[:200] for line in done.said.splitlines()[-40:]))
    assert "Traceback" not in done.said
    return done


def log_for(name):
    """The sanitizer's log for PROGRAM.BUILD."""
    return next(
        path for tool in ("memcheck", "initcheck", "synccheck") if (path := LOGS / f"{name}.{tool}.log").exists()
    )


def processes_mentioning(text):
    found = []
    for entry in Path("/proc").glob("[0-9]*"):
        try:
            found += [int(entry.name)] * (str(text).encode() in (entry / "cmdline").read_bytes())
        except OSError:
            continue
    return found
