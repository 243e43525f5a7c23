"""Times watched training jobs, the search and replays, beside native runs and memcheck.

Needs a GPU and PyTorch. Usage: python3 benchmarks/jobs.py [transformer] [hf] [memcheck] [search] [replay] [stop]
[scans] [whole_program] [clean] [nan]
"""

from __future__ import annotations

import math
import os
import re
import statistics
import sys
import tempfile
import time
from contextlib import closing
from pathlib import Path

from gpu import ROOT, checked, gdb, is_wanted, timed, to_the_fault

from cudagdb_helpers.model.events import GuardSide, Settings
from cudagdb_helpers.model.sightings import Reason
from cudagdb_helpers.recorder import environment
from cudagdb_helpers.recorder.folder import timelines_in
from cudagdb_helpers.runner.keeper.service import KeeperService

WORKLOADS = ROOT / "examples" / "workloads"
CUDAFAULT = [sys.executable, "-m", "cudagdb_helpers"]
UNPOOLED = ["env", "PYTORCH_NO_CUDA_MEMORY_CACHING=1"]
GPT = [sys.executable, str(WORKLOADS / "gpt.py"), "--bug", "rope"]
ROUNDS, SCANNED_STEPS, TOOL_SECONDS = 3, 100, 30
STEPS = {"transformer": 200, "hf": 40}


def recorded(settings: Settings, folder: str) -> list[str]:
    variables = {**environment.applying(settings, {}.get), **environment.recording(Path(folder), settings, {}.get)}
    return ["env", *(f"{name}={value}" for name, value in variables.items())]


def step(name: str, wrapper: list[str], steps: int) -> tuple[float, int]:
    """Return a training step's milliseconds, and the peak of PyTorch's pool in MiB."""
    seconds, output = timed([*wrapper, sys.executable, str(WORKLOADS / f"{name}.py"), str(steps)])
    match = re.search(r"RESULT (\S+) ms/step.* peak (\d+) MiB", output)
    print(f"{match[0] if match else output[-500:]} ({seconds:.1f} s)", file=sys.stderr)
    return (float(match[1]), int(match[2])) if match else (float("nan"), 0)


def watched(name: str, *flags: str) -> tuple[float, int]:
    """Return a step's milliseconds, and the peak of guarded memory or else the journal's size, in MiB."""
    with tempfile.TemporaryDirectory() as out:
        failing = ["sh", "-c", '"$@"; exit 1', "sh"]  # so that the journal is kept
        ms = step(name, [*CUDAFAULT, "watch", *flags, "--out", out, "--", *failing], STEPS[name])[0]
        timeline = timelines_in(next(Path(out).iterdir()))[-1]
        return ms, (timeline.process.guarded_peak or Path(timeline.path).stat().st_blocks * 512) >> 20


def steps(name: str) -> None:
    runs = [[step(name, [], STEPS[name]), watched(name), watched(name, "--guard")] for _ in range(ROUNDS)]
    columns = list(zip(*runs, strict=True))
    native = statistics.median_low(columns[0])[0]
    print(f"| {name}.py | ms | Against native | Memory |\n|---|---|---|---|")
    for label, column in zip(("Native", "`watch`", "`watch --guard`"), columns, strict=True):
        ms, size = statistics.median_low(column)
        print(f"| {label} | {ms} | {ms / native:.2f} | {size:,} MiB |", flush=True)


def memcheck() -> None:
    padded = [*UNPOOLED, "compute-sanitizer", "--padding", "4096"]
    for name, count in STEPS.items():
        native = step(name, [], count)[0]
        for label, wrapper in (("memcheck", ["compute-sanitizer"]), ("memcheck, padded, pools off", padded)):
            ms = step(name, wrapper, 2)[0]
            print(f"| {name}.py, {label} | {ms} | {ms / native:.0f} |", flush=True)


def replay() -> None:
    """Time `watch` from the job's error to its own exit, and then `replay` on the file that it has kept."""
    large = [sys.executable, str(ROOT / "benchmarks" / "large_argument.py"), "16"]
    for name, flags, program in (("gpt.py --bug rope", ["--guard"], GPT), ("A 16 GiB argument", [], large)):
        for _ in range(ROUNDS):
            with tempfile.TemporaryDirectory() as out:
                output, ended = timed([*CUDAFAULT, "watch", *flags, "--out", out, "--", *program])[1], time.time()
                (folder,) = Path(out).iterdir()
                crashed = max(timeline.process.failed_at for timeline in timelines_in(folder)) / 1e9
                (file,) = folder.glob("*.launch")
                explained = checked((ended - crashed, output), "<- faults")
                replayed = checked(timed([*CUDAFAULT, "replay", str(file)]), "<- faults")
                print(f"| {name} | {explained} | {replayed} | {file.stat().st_size / (1 << 20):.1f} MiB |", flush=True)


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


def scans() -> None:
    """Time a step with the settings of the search's first run, beside `watch` and PyTorch's own test for NaNs."""
    first_run = Settings(unpooled=True, guard=GuardSide.AFTER, marks=True, fills=True, scans=True)
    anomalies = "import runpy, sys, torch; torch.autograd.set_detect_anomaly(True); del sys.argv[:2]"
    anomalies += "; runpy.run_path(sys.argv[0])"

    def scanned() -> float:
        with tempfile.TemporaryDirectory() as folder, closing(KeeperService(Path(folder), None, 0)) as service:
            keeper = [f"{name}={value}" for name, value in service.variables.items()]
            return step("transformer", [*recorded(first_run, folder), *keeper], SCANNED_STEPS)[0]

    modes = {
        "Native": lambda: step("transformer", [], SCANNED_STEPS)[0],
        "Guarded, filled and scanned": scanned,
        "`watch --nan`": lambda: step("transformer", [*CUDAFAULT, "watch", "--nan", "--"], SCANNED_STEPS)[0],
    }
    columns = zip(*([measure() for measure in modes.values()] for _ in range(ROUNDS)), strict=True)
    times = dict(zip(modes, map(statistics.median_low, columns), strict=True))
    times["`detect_anomaly`"] = step("transformer", [sys.executable, "-c", anomalies], 10)[0]
    for label, ms in times.items():
        print(f"| {label} | {ms} | {ms / times['Native']:.2f} |", flush=True)


def whole_program() -> None:
    for tool in ("initcheck", "racecheck"):
        wrapper = ["timeout", "-s", "KILL", str(TOOL_SECONDS), *UNPOOLED, "compute-sanitizer", "--tool", tool]
        ms = step("transformer", wrapper, 1)[0]
        print(f"| {tool} | {f'Unfinished after {TOOL_SECONDS} s' if math.isnan(ms) else ms} |", flush=True)


def clean() -> None:
    program = [sys.executable, str(WORKLOADS / "transformer.py"), "20"]
    print(f"transformer.py 20, to its verdict: {checked(timed([*CUDAFAULT, 'run', '--', *program]), 'clean')}")


def nan() -> None:
    """Time `run` from the launch that makes a NaN, in the run that captures it, to its own exit."""
    program = [sys.executable, str(ROOT / "examples" / "silent" / "empty_row_softmax.py")]
    for _ in range(ROUNDS):
        with tempfile.TemporaryDirectory() as out:
            (whole, output), ended = timed([*CUDAFAULT, "run", "--out", out, "--", *program]), time.time()
            timelines = [timeline for folder in Path(out).glob("*/*journals") for timeline in timelines_in(folder)]
            sightings = [sighting for timeline in timelines for sighting in timeline.sightings()]
            first = min(each.launch.time for each in sightings if each.reason is Reason.REACHED_HOST)
            again = max(each.seen.time for each in sightings if each.reason is Reason.ABOUT_TO_RUN)
            since_capture = checked((ended - again / 1e9, output), "-inf minus -inf")
            print(
                f"| empty_row_softmax.py | {since_capture} | {ended - first / 1e9:.2f} s | {whole:.2f} s |", flush=True
            )


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    for name in filter(is_wanted, STEPS):
        steps(name)
    for part in (memcheck, search, replay, stop, scans, whole_program, clean, nan):
        if is_wanted(part.__name__):
            part()


if __name__ == "__main__":
    main()
