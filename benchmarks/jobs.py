"""Times recording, guard pages and the search on training jobs, beside native runs and memcheck.

Needs a GPU and PyTorch. Usage: python3 benchmarks/jobs.py [transformer] [hf] [search] [stop]
"""

from __future__ import annotations

import os
import re
import statistics
import sys
import tempfile
from pathlib import Path

from gpu import ROOT, checked, gdb, is_wanted, timed, to_the_fault

from cudagdb_helpers.model.events import GuardSide, Settings
from cudagdb_helpers.recorder import environment
from cudagdb_helpers.recorder.folder import timelines_in

WORKLOADS = ROOT / "examples" / "workloads"
CUDAFAULT = [sys.executable, "-m", "cudagdb_helpers"]
UNPOOLED = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"]
GPT = [sys.executable, str(WORKLOADS / "gpt.py"), "--bug", "rope"]
ROUNDS = 3


def recorded(settings: Settings, folder: str) -> list[str]:
    variables = {**environment.applying(settings, {}.get), **environment.recording(Path(folder), settings, {}.get)}
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


def step(name: str, wrapper: list[str], steps: int) -> tuple[float, int]:
    """Return a training step's milliseconds, and the peak of PyTorch's pool in MiB."""
    output = timed([*wrapper, sys.executable, str(WORKLOADS / f"{name}.py"), str(steps)])[1]
    match = re.search(r"RESULT (\S+) ms/step.* peak (\d+) MiB", output)
    return (float(match[1]), int(match[2])) if match else (float("nan"), 0)


def under_recorder(name: str, settings: Settings, count: int) -> tuple[float, int]:
    """Return a step's milliseconds, and the peak of guarded memory or else the journal's size, in MiB."""
    with tempfile.TemporaryDirectory() as folder:
        ms, timeline = step(name, recorded(settings, folder), count)[0], timelines_in(folder)[-1]
        return ms, (timeline.process.guarded_peak or Path(timeline.path).stat().st_blocks * 512) >> 20


def steps(name: str, count: int) -> None:
    modes = (Settings(), Settings(unpooled=True, guard=GuardSide.AFTER, marks=True))
    runs = [[step(name, [], count), *(under_recorder(name, mode, count) for mode in modes)] for _ in range(ROUNDS)]
    medians = [statistics.median_low(column) for column in zip(*runs, strict=True)]
    native = medians[0][0]
    print(f"| {name}.py | ms | Against native | Memory |\n|---|---|---|---|")
    for label, (ms, size) in zip(("Native", "Recorded", "Guarded"), medians, strict=True):
        print(f"| {label} | {ms} | {ms / native:.2f} | {size:,} MiB |", flush=True)
    padded = [*UNPOOLED, "compute-sanitizer", "--padding", "4096"]
    for label, wrapper in (("memcheck", ["compute-sanitizer"]), ("memcheck, padded, pools off", padded)):
        ms = step(name, wrapper, 2)[0]
        print(f"| {label} | {ms} | {ms / native:.0f} | |", flush=True)


def search() -> None:
    timed([*CUDAFAULT, "run", "--quick", "--", *GPT])  # builds the recorder, and fills Triton's cache
    modes = (
        ("natively", [], "step 31"),
        ("with `run --quick`", [*CUDAFAULT, "run", "--quick", "--"], "launch 361"),
        ("with `run`", [*CUDAFAULT, "run", "--"], "(step = 30)"),
    )
    runs = [[checked(timed([*wrapper, *GPT]), proof) for _, wrapper, proof in modes] for _ in range(ROUNDS)]
    for (label, *_), *times in zip(modes, *runs, strict=True):
        print(f"gpt.py --bug rope, {label}: {', '.join(times)}", flush=True)


def stop() -> None:
    """Time `fault run` from a guarded run's journal, against a plain cuda-gdb run with the same guard pages."""
    many = [sys.executable, str(ROOT / "benchmarks" / "launches.py"), "2500"]
    for name, program in (("Step 30 of gpt.py", GPT), ("A 2,500th launch under Python", many)):
        with tempfile.TemporaryDirectory() as folder:
            guarded = recorded(Settings(unpooled=True, guard=GuardSide.AFTER, marks=True), folder)
            timed([*guarded, *program])
            journal = timelines_in(folder)[0].path
            floor = gdb(program, "set cuda api_failures hide", f"set exec-wrapper {' '.join(guarded)}", "run")[0]
            ours = checked(gdb(program, *to_the_fault(journal)), "Stopped just before")
            print(f"| {name} | {floor:.2f} s | {ours} | {1.25 * floor + 2:.2f} s |", flush=True)


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for name, count in (("transformer", 200), ("hf", 40)):
        if is_wanted(name):
            steps(name, count)
    for part in (search, stop):
        if is_wanted(part.__name__):
            part()


if __name__ == "__main__":
    main()
