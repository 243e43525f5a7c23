"""Words what `pytest --cudafault` has checked, and what can go wrong with the process that runs the tests."""

from __future__ import annotations

import enum
from typing import Mapping

from ..words import count, when

FAULT_IN_COLLECTION = "a kernel faulted while the tests were being imported"
NOT_COLLECTED = "cudafault's process did not collect this test. Its name must be the same in every run."
OWN_FAILURE = "The test's own failure"


class Checked(enum.IntEnum):
    NO_KERNEL = 1
    FIRST_PASS = 2
    BOTH_PASSES = 3
    FAULT = 4
    NOT_AT_ALL = 5


def _ending(status: int, output: str) -> str:
    how = f"was killed by signal {-status}" if status < 0 else f"ended with status {status}"
    return f"{how}.{when(output.strip(), chr(10) + output.strip())}"


def no_worker(status: int, output: str) -> str:
    return f"before it had collected the tests, cudafault's process {_ending(status, output)}"


def worker_died(status: int, output: str) -> str:
    return f"The process that ran this test {_ending(status, output)}"


def summary(counts: Mapping[Checked, int], scans: bool, folder: str) -> list[str]:
    faults, once, twice = counts[Checked.FAULT], counts[Checked.FIRST_PASS], counts[Checked.BOTH_PASSES]
    lines = [f"{count(faults, 'test')} had a fault. The evidence is in {folder}."] if faults else []
    if once or twice:
        looked_for = "overrun, NaN or read of unwritten memory" if scans else "overrun"
        lines.append(f"{count(once + twice, 'test')} launched kernels, with no {looked_for} that was seen to matter.")
    if twice:
        lines.append(f"{count(twice, 'test')} ran again, with no underrun and no race in a sample of the launches.")
    if once:
        lines.append(f"{count(once, 'test')} went unchecked for underruns and races; --cudafault-thorough checks all.")
    if counts[Checked.NO_KERNEL]:
        lines.append(f"{count(counts[Checked.NO_KERNEL], 'test')} launched no kernel.")
    if counts[Checked.NOT_AT_ALL]:
        lines.append(f"{count(counts[Checked.NOT_AT_ALL], 'test')} went unchecked, being marked so or having died.")
    return lines
