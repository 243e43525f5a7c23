"""Words captures and replays: what a file holds, why a replay doesn't count, and what one that passes shows."""

from __future__ import annotations

import shlex
from typing import Sequence

from ...binary.names import short_name
from ...model.captures import Capture, ReplayDoubt, WantedLaunch
from ...model.findings import Finding
from ...model.notices import Category, Notice
from ...model.progress import Replaying
from ...model.results import LaunchResult
from ...model.runs import Outcome
from ..fault.launch import PRIVATE, Rows, launch_rows, replay_command
from ..words import Aside, count, place, when
from . import runs

REPLAYING = Replaying("Replaying the guilty launch by itself, to stop on the thread.")
DUMP_NEXT_TIME = "With --full-dump, the driver dumps the faulting warp instead."
NOT_REPRODUCED = Notice(
    Category.NO_STOP,
    "The job faulted in this launch, but this replay of it ran to its end. The fault may depend on timing, or on "
    "memory that the file leaves out.",
    "`cudafault explain` shows what the first replay found.",
)
NO_NAN = Notice(
    Category.COVERAGE,
    "With this kernel the launch leaves no NaN where the old one does. Nothing else was checked, and the rest of the "
    "program did not run.",
)
NOT_GATED = Notice(
    Category.COVERAGE,
    "The launch ran to its end, but with no gate an overrun within a buffer's 2 MiB pages is not seen.",
    "`cudafault run` checks the whole program, with guards.",
)
NOT_WHOLE = Notice(
    Category.COVERAGE,
    "The launch ran to its end, but on zeros in place of the arrays that the file leaves out, so that proves nothing.",
    "Capture it again with a larger --capture-limit.",
)
DOUBTS = {
    ReplayDoubt.OTHER_INSTRUCTION: "it faults at another instruction than it did at first",
    ReplayDoubt.OVERWRITTEN: "the launch had overwritten its own inputs, so its thread and index may not be the job's",
    ReplayDoubt.NOT_CAPTURED: "it needs memory that was not captured",
    ReplayDoubt.LEFT_OUT: "it reads memory that the file leaves out",
    ReplayDoubt.TEXTURES: "it uses textures or surfaces, which are not captured",
}


def doubt(finding: Finding) -> str:
    """Return why a replay's fault doesn't count, to complete "because"."""
    assert finding.replay_doubt
    frame = finding.where.own or finding.where.innermost
    return DOUBTS[finding.replay_doubt] + when(frame.line, f" (it stopped at {place(frame)})")


def no_replay(why: object, next_step: str | None = None) -> Notice:
    return Notice(Category.DEGRADED, f"No stop on a replay, because {str(why).rstrip('.')}.", next_step)


def no_file(why: Exception) -> Notice:
    return Notice(Category.DEGRADED, f"No capture was kept, because {why}.")


def left_out(size: int) -> list[Notice]:
    message = (
        f"The capture leaves out {-(-size >> 20):,} MiB of the launch's largest arrays, which a replay reads as zeros."
    )
    return [Notice(Category.CAPTURE, Aside(message), "--capture-limit keeps more.")] if size else []


def still_faults(code: str) -> Notice:
    return Notice(Category.CAPTURE, f"The launch faults with the kernel from {code}.")


def unchecked(tool: str) -> Notice:
    why = "a capture doesn't say which bytes were never written" if tool == "initcheck" else "it did not finish cleanly"
    return Notice(Category.COVERAGE, f"The launch ran to its end, but {tool} proves nothing, because {why}.")


def coverage(capture: Capture, tools: Sequence[str], is_whole: bool, is_guarded: bool) -> Notice:
    limits = [
        when(not is_whole, "Its largest arrays were left out of the file, and read as zeros."),
        when(capture.is_after_fault and capture.changed, "Its memory held what the faulting launch had stored."),
        when(not is_guarded, "It had no guards, so an overrun within a framework's pool is not seen."),
    ]
    passed = f"This one launch of {short_name(capture.launch.kernel)} passed: {'; '.join(['by itself', *tools])}."
    return Notice(Category.COVERAGE, " ".join(filter(None, [passed, *limits, "The rest of the program did not run."])))


def held(capture: Capture, launch: LaunchResult) -> Rows:
    """Return the rows that say what a capture's file holds."""
    size, earlier = sum(piece.block.size for piece in capture.pieces), len(capture.launches) - 1
    return [
        *launch_rows({"kernel": capture.launch.kernel, "launch": launch, "process": None, "rank": None}),
        ("code", [f"the kernel's module, for sm_{capture.architecture}"]),
        ("memory", [f"{count(size, 'byte')} of the job's GPU memory, at the job's addresses"]),
        ("history", ["the job's journal of calls", when(earlier, f"earlier launches that can be replayed: {earlier}")]),
    ]


def contents(rows: Rows, path: str) -> Notice:
    facts = (f"{heading.capitalize()}: {'; '.join(filter(None, lines))}." for heading, lines in rows if any(lines))
    message = " ".join(["The file holds a launch.", *facts, "Whether it faults is unknown."])
    return Notice(Category.CAPTURE, message, replay_command(path))


def loaded(capture: Capture) -> Notice:
    message = f"A launch of {short_name(capture.launch.kernel)} is loaded, and is the program from now on."
    return Notice(Category.CAPTURE, message, "fault run")


def captured(kernel: str, path: str, missing: int) -> str:
    parts = [f"Captured {short_name(kernel)} in {path}, and ended the program.", PRIVATE]
    parts += [f"{notice.message} {notice.next}" for notice in left_out(missing)]
    return " ".join(parts) + f"\n  {replay_command(path)}"


def never_launched(run: Outcome, wanted: WantedLaunch) -> str:
    which = f"launch {wanted.number:,} of a kernel" if wanted.number > 1 else "a kernel"
    return (
        f"the program never came to {which} that matches {wanted.pattern}. It made {run.launches:,} launch(es) in all "
        f"({runs.outcome(run)}), and ends with: {run.last_line}"
    )


def exported(folder: str) -> str:
    return (
        f"The reproducer is in {folder}. It holds your program's data and its kernel's code. To build and run it:\n"
        f"  cd {shlex.quote(folder)} && cc replayer.c -o replayer -ldl && ./replayer"
    )
