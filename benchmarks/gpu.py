"""Times `fault run` against a plain run under cuda-gdb and a hand-written conditional breakpoint. Needs a GPU.

Usage: python3 benchmarks/gpu.py [WORD...]   (only the cases whose names hold one of the words)
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from importlib.metadata import entry_points
from pathlib import Path
from typing import NamedTuple
from xml.etree import ElementTree

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from cudagdb_helpers.reports.reading import read_file  # noqa: E402
from cudagdb_helpers.toolchain import processes, tools  # noqa: E402

FAULTS, HERE = ROOT / "examples" / "faults", ROOT / "benchmarks"
LIMIT, SHORT_CAP = 90, 5
FIND_START = (
    "python inside = gdb.execute('info symbol $pc', to_string=True).partition(' + ')[2] or '0';"
    "start = int(gdb.parse_and_eval('$pc')) - int(inside.split()[0])"
)


class Case(NamedTuple):
    name: str
    program: list[str]
    cap: float = 0  #: the time limit for the hand-written breakpoint, or 0 to skip it
    condition: str = ""  #: what that breakpoint must test besides the block and thread
    blocks_before: int = 0


def timed(command: list[str], cap: float = LIMIT) -> tuple[float, str]:
    """Run a command. Return its wall time, which is infinite past the cap, and its output."""
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = processes.start(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=ROOT)
        seconds = float("inf")
        while time.monotonic() - started < cap:
            if process.poll() is not None:
                seconds = time.monotonic() - started
                break
            time.sleep(0.005)
        processes.end(process)
        output.seek(0)
        return seconds, output.read().decode(errors="replace")


def gdb(program: list[str], *commands: str, cap: float = LIMIT) -> tuple[float, str]:
    script = [word for command in commands for word in ("-ex", command)]
    return timed([tools.debuggers()[0], "-nx", "-q", "-batch", *script, "--args", *program], cap)


def checked(run: tuple[float, str], proof: str, cap: float = LIMIT) -> str:
    """Format a run's time, or say that it timed out or that its output lacks `proof`."""
    seconds, output = run
    if seconds > cap:
        return f"over {cap:g} s"
    if proof not in " ".join(output.split()):
        print(output[-1500:], file=sys.stderr)
        return "FAILED"
    return f"{seconds:.2f} s"


def by_hand(case: Case, log: str) -> tuple[float, str]:
    """Time the way that works without this tool: stop at the launch, then set a conditional breakpoint."""
    record = read_file(log).faults[0].first
    assert record.block
    assert record.thread
    where = f"blockIdx.x == {record.block[0]} && threadIdx.x == {record.thread[0]}{case.condition}"
    reach = ["set cuda break_on_launch application", "run"]
    place = f"python gdb.execute('break *%d if {where}' % (start + {record.frame.offset}))"
    return gdb(case.program, *reach, "set cuda break_on_launch none", FIND_START, place, "continue", cap=case.cap)


def report(program: list[str], folder: str) -> str:
    log = str(Path(folder, "report.log"))
    timed(["compute-sanitizer", "--log-file", log, *program])
    return log


def to_the_fault(log: str) -> list[str]:
    return [f"source {tools.PLUGIN}", f"fault load {log}", "fault run"]


def compare(cases: list[Case], folder: str) -> None:
    print("| Case | Floor | By hand | `fault run` | Target |\n|---|---|---|---|---|")
    seconds_a_block = None
    for case in cases:
        log = report(case.program, folder)
        floor = gdb(case.program, "run")[0]
        ours = checked(gdb(case.program, *to_the_fault(log)), "Stopped just before")
        manual = "not run"
        if case.cap:
            run = by_hand(case, log)
            missed = "Breakpoint 1 at" in run[1] and "exited normally" in run[1]
            manual = f"{run[0]:.0f} s, and missed the thread" if missed else checked(run, "hit Breakpoint", case.cap)
            if case.blocks_before > 1000 and run[0] < case.cap:
                seconds_a_block = (run[0] - floor) / case.blocks_before
        elif seconds_a_block and case.blocks_before:
            manual = f"{floor + seconds_a_block * case.blocks_before:,.0f} s (extrapolated)"
        print(f"| {case.name} | {floor:.2f} s | {manual} | {ours} | {1.25 * floor + 2:.2f} s |", flush=True)


def commands(name: str, program: list[str], folder: str, *groups: list[str]) -> None:
    """Time each group of commands from the same stop."""
    log, times = report(program, folder), []
    for group in groups:
        clock = "python import time; t = time.time(); gdb.execute({!r}); print('took', time.time() - t)"
        output = gdb(program, *to_the_fault(log), *map(clock.format, group))[1]
        seconds = [float(each) for each in re.findall(r"took (.+)", output)]
        if len(seconds) < len(group):
            print(output[-1500:], file=sys.stderr)
        times += (
            [f"`{c}` {s:.2f} s" for c, s in zip(group, seconds, strict=True)]
            if len(seconds) == len(group)
            else ["FAILED"]
        )
    print(f"{name}: {', '.join(times)}", flush=True)


def going_back(folder: str) -> None:
    """Time the first step back, which captures the launch and logs its path, and then later steps."""
    steps = ["warp back", "warp next", "warp back", "warp back 3"]
    for flag in ("-G", "-lineinfo"):
        walk = build(ROOT / "tests" / "programs" / "going_back.cu", flag, folder)
        for depth in (5, 100_001):
            commands(f"Back from iteration {depth:,} ({flag})", [walk, "walk", str(depth)], folder, steps)
    commands("Back in Triton", [sys.executable, str(FAULTS / "triton_unmasked.py")], folder, steps[:3])


def suite(folder: str) -> None:
    """Time a suite with no fault, once Triton has compiled its kernels. JUnit has the tests' time in the first pass."""
    del os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"]
    tests = [sys.executable, "-m", "pytest", "-q", f"--rootdir={folder}", "-c", os.devnull, str(HERE / "suite.py")]
    plugin = [] if entry_points(group="pytest11", name="cudafault") else ["-p", "cudagdb_helpers.pytest_plugin"]
    timed(tests)
    for flags in ([], [*plugin, "--cudafault", f"--cudafault-out={folder}"]):
        run = timed([*tests, *flags, f"--junitxml={folder}/junit.xml"])
        in_tests = sum(float(case.attrib["time"]) for case in ElementTree.parse(f"{folder}/junit.xml").iter("testcase"))
        twice = "".join(re.findall(r"\d+ tests? ran again", run[1]))
        print(
            f"A suite{', checked' if flags else ''}: {checked(run, '120 passed')}, {in_tests:.1f} s in tests. {twice}"
        )
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"


def origin(folder: str) -> None:
    program = build(ROOT / "examples" / "origins" / "hash_slots.cu", "-lineinfo", folder)
    run = timed([sys.executable, "-m", "cudagdb_helpers", "run", "--", program])
    parts = " + ".join(re.findall(r"\((\S+ s)\)", run[1]))
    floor = gdb([program], "run")[0]
    print(f"A writer among 5,000 launches: {checked(run, 'launch 1,251')} ({parts}); floor {floor:.2f} s")


def build(source: Path, flag: str, folder: str, *more: str) -> str:
    program = str(Path(folder, source.stem + flag))
    subprocess.run(["nvcc", "-arch=native", flag, str(source), *more, "-o", program], check=True)
    return program


def all_cases(folder: str) -> list[Case]:
    haystack, debug = (build(HERE / "haystack.cu", flag, folder) for flag in ("-lineinfo", "-G"))
    crowd, other = build(HERE / "crowd.cu", "-lineinfo", folder, "-lcuda"), build(HERE / "churn.cu", "-cubin", folder)
    cases = []
    for blocks in (4, 16_384, 1_048_576):
        for place, bad in (("first", 0), ("last", blocks - 1), ("middle", blocks // 2)):
            cap = LIMIT if bad < 4 or bad == 16_383 else 0
            program = [haystack, str(blocks), str(bad), "1", "1"]
            cases.append(Case(f"{blocks:,} blocks, {place}", program, cap, blocks_before=bad))
    return [
        *cases,
        Case("16,384 blocks, last (-G)", [debug, "16384", "16383", "1", "1"], LIMIT),
        Case("1,000th launch (-G)", [debug, "4", "3", "1000", "1"], SHORT_CAP, " && launch == 999"),
        Case("100,000th iteration (-G)", [debug, "4", "3", "1", "100000"], SHORT_CAP, " && pass == 99999"),
        Case("Triton under PyTorch", [sys.executable, str(FAULTS / "triton_unmasked.py")], LIMIT),
        Case("500 other modules", [crowd, other, "500"]),
        Case("5,000 allocations and frees", [build(HERE / "churn.cu", "-lineinfo", folder), "5000"]),
    ]


def is_wanted(name: str) -> bool:
    return any(word in name for word in sys.argv[1:] or [""])


def main() -> None:
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    print(tools.versions(tools.debuggers()[0]))
    with tempfile.TemporaryDirectory() as folder:
        debug = build(FAULTS / "off_by_one.cu", "-G", folder)
        if is_wanted("commands"):
            for program in (debug, build(FAULTS / "off_by_one.cu", "-lineinfo", folder)):
                commands(f"Commands, {Path(program).name}", [program], folder, ["warp indices", "warp next"], ["next"])
        if is_wanted("back"):
            going_back(folder)
        if is_wanted("suite"):
            suite(folder)
        if is_wanted("origin"):
            origin(folder)
        if is_wanted("cudafault run"):
            run = timed([sys.executable, "-m", "cudagdb_helpers", "run", "--", debug, "1048576"])
            parts = " + ".join(re.findall(r"\((\S+ s)\)", run[1]))
            print(f"`cudafault run`, off_by_one (-G), 1,048,576 blocks: {checked(run, '(1048575,0,0)')} ({parts})")
        if set(sys.argv[1:] or [""]) - {"commands", "origin", "back", "suite"}:
            compare([case for case in all_cases(folder) if is_wanted(case.name)], folder)


if __name__ == "__main__":
    main()
