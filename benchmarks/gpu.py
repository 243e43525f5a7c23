"""Time `fault run` against a plain run under cuda-gdb and a hand-written conditional breakpoint. Needs a GPU.

Usage: python3 benchmarks/gpu.py [SECONDS]   (the cap on each hand-written run; default 20)
"""

from __future__ import annotations

import os
import re
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from cudagdb_helpers.host import processes, tools  # noqa: E402
from cudagdb_helpers.reports.reading import read_file  # noqa: E402

FAULTS = ROOT / "examples" / "faults"
CAP = float(sys.argv[1]) if len(sys.argv) > 1 else 20
RATE_CASE = "16,384 blocks, last"


def timed(command: list[str], cap: float = 300) -> tuple[float | None, str]:
    with tempfile.TemporaryFile() as output:
        started = time.monotonic()
        process = processes.start(command, stdin=subprocess.DEVNULL, stdout=output, stderr=output, cwd=ROOT)
        try:
            process.wait(cap)
            seconds: float | None = time.monotonic() - started
        except subprocess.TimeoutExpired:
            seconds = None
        processes.end(process)
        output.seek(0)
        return seconds, output.read().decode(errors="replace")


def gdb(program: list[str], *commands: str, cap: float = 300) -> tuple[float | None, str]:
    script = [word for command in commands for word in ("-ex", command)]
    return timed([tools.debuggers()[0], "-nx", "-q", "-batch", *script, "--args", *program], cap)


def build(source: Path, folder: str, *flags: str) -> str:
    program = str(Path(folder, source.stem + "".join(flags)))
    subprocess.run(["nvcc", "-arch=native", *flags, str(source), "-o", program], check=True)
    return program


def by_hand(program: list[str], log: str, condition: str, cap: float) -> float | None:
    """The way that works without this tool: stop at the launch, then break on the instruction with a condition."""
    record = read_file(log).faults[0].first
    assert record.block
    assert record.thread
    name = (record.frame.function or "").partition("(")[0]
    where = f"blockIdx.x == {record.block[0]} && threadIdx.x == {record.thread[0]}{condition}"
    start = (
        "python start = int(gdb.parse_and_eval('$pc')) - int((gdb.execute('info symbol $pc', "
        "to_string=True).split(' + ') + ['0'])[1].split()[0])"
    )
    place = f"python gdb.execute('break *%d if {where}' % (start + {record.frame.offset}))"
    skip = ["continue"] * (name == "double")  # PyTorch's own kernel comes first
    seconds, said = gdb(
        program,
        "set cuda break_on_launch application",
        "run",
        *skip,
        "set cuda break_on_launch none",
        start,
        place,
        "continue",
        cap=cap,
    )
    assert seconds is None or "hit Breakpoint" in said, said
    return seconds


def case(name: str, program: list[str], folder: str, condition: str = "", cap: float = CAP) -> float | None:
    log = str(Path(folder, "report.log"))
    subprocess.run(["compute-sanitizer", "--log-file", log, *program], capture_output=True, check=False)
    floor = gdb(program, "run")[0] or 0
    ours, said = gdb(program, f"source {tools.PLUGIN}", f"fault load {log}", "fault run")
    assert ours
    assert "Stopped just before" in said, said
    manual = by_hand(program, log, condition, cap) if cap else None
    shown = f"{manual:.1f} s" if manual else f"over {cap:g} s" if cap else "not run"
    print(f"| {name} | {floor:.2f} s | {shown} | {ours:.2f} s | {2 * floor + 1:.2f} s |", flush=True)
    return manual


def commands(program: str, folder: str) -> None:
    log = str(Path(folder, "report.log"))
    subprocess.run(["compute-sanitizer", "--log-file", log, program], capture_output=True, check=False)
    for command in ("warp indices", "warp next", "next"):
        clock = f"python import time; t = time.time(); gdb.execute('{command}'); print('took', time.time() - t)"
        said = gdb([program], f"source {tools.PLUGIN}", f"fault load {log}", "fault run", clock)[1]
        print(f"`{command}`: {float(re.findall(r'took (.+)', said)[0]):.3f} s", flush=True)


def main() -> None:
    os.environ["PYTORCH_NO_CUDA_MEMORY_CACHING"] = "1"
    print(
        tools.versions(tools.debuggers()[0]),
        "\n\n| Case | Floor | By hand | `fault run` | Target |\n|---|---|---|---|---|",
    )
    with tempfile.TemporaryDirectory() as folder:
        haystack, debug = (
            build(ROOT / "benchmarks" / "haystack.cu", folder, "-lineinfo"),
            build(ROOT / "benchmarks" / "haystack.cu", folder, "-G"),
        )
        for blocks in (4, 16_384, 1_048_576):
            for place, bad in (("first", 0), ("middle", blocks // 2), ("last", blocks - 1)):
                name = f"{blocks:,} blocks, {place}"
                cap = 120 if name == RATE_CASE else CAP * (bad < 1000)  # the others are extrapolated from that one
                manual = case(name, [haystack, str(blocks), str(bad), "1", "1"], folder, cap=cap)
                if name == RATE_CASE and manual:
                    rate = manual / blocks
        case("1,000th launch (-G)", [debug, "4", "3", "1000", "1"], folder, " && launch == 999")
        case("100,000th iteration (-G)", [debug, "4", "3", "1", "100000"], folder, " && pass == 99999")
        case("Triton under PyTorch", [sys.executable, str(FAULTS / "triton_unmasked.py")], folder, cap=120)
        print(f"\nBy hand, extrapolated: {rate * 1e3:.1f} s for each 1,000 blocks before the target")
        off_by_one = build(FAULTS / "off_by_one.cu", folder, "-G")
        seconds, said = timed([sys.executable, "-m", "cudagdb_helpers", "run", "--", off_by_one, "1048576"])
        assert "block (1048575,0,0)" in " ".join(said.split()), said
        print(f"`cudafault run`, off_by_one (-G), 1,048,576 blocks: {seconds:.2f} s", re.findall(r"\((\S+) s\)", said))
        commands(off_by_one, folder)


if __name__ == "__main__":
    main()
