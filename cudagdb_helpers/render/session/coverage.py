"""Says in plain words which faults some runs have ruled out, and which they have not looked for."""

from __future__ import annotations

from typing import Sequence

from ...model.events import GuardSide
from ...model.runs import Outcome
from ..words import count, joined, when

_BEYOND_GUARDS = (
    "shared and local memory, stream-ordered use after free, an overrun within the 16 bytes that a buffer is "
    "rounded to (256 in JAX and TensorFlow), and one that jumps into another buffer"
)
_BY_GUARD = {GuardSide.AFTER: "accesses past a buffer's end", GuardSide.BEFORE: "accesses before a buffer's start"}
_BY_TOOL = {
    "memcheck": "the bad accesses that memcheck sees",
    "initcheck": "reads of unwritten memory",
    "racecheck": "races in shared memory",
    "synccheck": "barrier errors",
}
_OTHER_LAUNCHES = ", or in any other launch, such as Triton's, a library's or a graph's"
_BEYOND_FILLS = "unwritten memory that is only compared, is shared memory, or holds integers of under 32 bits"
_MAX_NAMED = 4


def _scanned(runs: Sequence[Outcome]) -> tuple[int, int]:
    """Return how many launches were scanned, and how many could not be."""
    processes = [process for run in runs for process in run.journals.values()]
    return sum(process.scanned for process in processes), sum(process.unscanned for process in processes)


def ruled_out(runs: Sequence[Outcome]) -> str:
    runs = [run for run in runs if run.launches or run.spec.tool]
    guards, tools = {run.spec.settings.guard for run in runs}, {run.spec.tool for run in runs if run.report.errors == 0}
    kinds = sum(run.races.passed for run in runs if run.races)
    has_streams, (scanned, unscanned) = any(run.has_checked_streams for run in runs), _scanned(runs)
    nans = "a NaN, or a result of unwritten memory, that reaches the host" + when(unscanned, " from a scanned launch")
    return joined(
        "; ",
        *(text for guard, text in _BY_GUARD.items() if guard in guards),
        *(text for tool, text in _BY_TOOL.items() if tool in tools),
        when(scanned and not any(run.has_unexplained_nan for run in runs), nans),
        when(kinds, f"shared-memory races and barrier errors in {count(kinds, 'kind')} of launch of your own kernels"),
        when(has_streams, "a pool's tensor that is reused while another stream needs it, in the latest calls"),
    )


def not_checked(runs: Sequence[Outcome], kernel: str | None) -> str:
    guards, tools = {run.spec.settings.guard for run in runs}, {run.spec.tool for run in runs}
    (scanned, unscanned), races = _scanned(runs), [run.races for run in runs if run.races]
    skipped = [name for each in races for name in each.unchecked][:_MAX_NAMED]
    in_shared = "" if "racecheck" in tools else _OTHER_LAUNCHES if races else " or shared memory"
    return joined(
        "; ",
        *(text for guard, text in _BY_GUARD.items() if guard not in guards and "memcheck" not in tools),
        _BEYOND_GUARDS if "memcheck" not in tools else when(kernel, f"memcheck on kernels that don't match {kernel}"),
        when(not scanned, "NaNs and unwritten memory"),
        when(
            scanned and unscanned,
            f"NaNs in {unscanned:,} launch(es) whose buffers have no known type or can't be scanned",
        ),
        when(scanned, _BEYOND_FILLS),
        when(any(run.suspected for run in runs), "what the host does with unwritten memory that it copied"),
        when(skipped, f"races in {', '.join(skipped)}, whose replay could not be checked"),
        f"races in global memory{in_shared}",
        when(races and "racecheck" not in tools, "a write after a read within one warp"),
        "whether the results are right",
    )
