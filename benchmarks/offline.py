"""Times what needs no GPU: start-up, explaining a dump, and reading a log.

Usage: python3 benchmarks/offline.py
"""

from __future__ import annotations

import gzip
import lzma
import os
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

ROOT = Path(__file__).resolve().parents[1]
sys.path.insert(0, str(ROOT))

from cudagdb_helpers.toolchain import tools  # noqa: E402

DATA = ROOT / "tests" / "data"
CUDAFAULT = [sys.executable, "-m", "cudagdb_helpers"]
LOG_MEGABYTES = 100


def once(command: list[str]) -> tuple[float, int]:
    """Run a command, and return its seconds and its peak memory in MB."""
    started = time.monotonic()
    process = subprocess.Popen(command, cwd=ROOT, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    usage = os.wait4(process.pid, 0)[2]
    return time.monotonic() - started, usage.ru_maxrss // 1024


def median(command: list[str], times: int = 3) -> float:
    return statistics.median(once(command)[0] for _ in range(times))


def main() -> None:
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed package has its bytecode
    gdb = [tools.debugger_with_python() or sys.exit("no cuda-gdb with Python; run `cudafault setup`"), "-nx", "-batch"]
    added = median([*gdb, "-ex", "source plugin/plugin.py"], 15) - median([*gdb, "-ex", "echo"], 15)
    print(f"The plugin adds {added * 1e3:.0f} ms to start-up")
    with tempfile.TemporaryDirectory() as folder:
        log, sample = Path(folder, "big.log"), (DATA / "logs" / "int_overflow.debug.memcheck.log").read_bytes()
        with log.open("wb") as file:
            file.writelines([sample] * (LOG_MEGABYTES * 10**6 // len(sample)))
        seconds, peak = statistics.median_low(once([*CUDAFAULT, "explain", str(log)]) for _ in range(3))
        print(f"A {LOG_MEGABYTES} MB log: {LOG_MEGABYTES / seconds:.1f} MB/s, {peak} MB peak")
        with gzip.open(bomb := Path(folder, "bomb.gz"), "wb") as packing:
            packing.writelines([b"step 1, loss 0.5\n" * 2**16] * 2000)
        print(f"A .gz that unpacks to over 2 GiB is refused in {median([*CUDAFAULT, 'explain', str(bomb)]):.1f} s")
        rows = []
        for packed in sorted((DATA / "cores").glob("*.xz")):
            dump = Path(folder, "dump.core")
            dump.write_bytes(lzma.decompress(packed.read_bytes()))
            name = packed.name.rsplit(".", 3)[0]
            logs = [str(p) for tool in ("mem", "init", "sync") for p in (DATA / "logs").glob(f"{name}.{tool}check.log")]
            opened = median([*gdb, "-ex", f"target cudacore {dump}"])
            explained = median([*CUDAFAULT, "explain", "--source", "examples", str(dump), *logs])
            rows.append((explained, opened, packed.name))
    explains, opens = (statistics.median(row[column] for row in rows) for column in (0, 1))
    print(f"{len(rows)} dumps, medians: {opens:.2f} s to open, {explains:.2f} s to explain")
    slowest, _, name = max(rows)
    print(f"The slowest to explain: {slowest:.2f} s ({name})")


if __name__ == "__main__":
    main()
