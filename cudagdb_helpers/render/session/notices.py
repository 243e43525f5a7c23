"""Words the caveats of a diagnosis or a live stop, and the notices about what was loaded."""

from __future__ import annotations

from ...binary.names import short_name
from ...model.errors import FaultError, InputError, internal, lowered
from ...model.events import JournalGap
from ...model.notices import Category, Caveat, CaveatKind, Notice
from ..fault.certainty import because
from ..next_commands import FIND_IT
from ..words import count, place, thread_name
from .replays import DOUBTS

NOTHING_TO_EXPLAIN = "There is nothing to explain: load a report (`fault load FILE`) or open a dump."
EARLIER_FAULTS_KEPT = Notice(Category.KEPT, "The faults that were loaded before are kept.", "fault list")
_SAME_RUN = "Check that both are from the same program and run."
_NOT_AT_FAULT = "The thread in focus ({thread}) is at no fault that can be shown."
_SLOW = "The condition runs on the host, which is slow on a large grid."
_WITHOUT_RECORDER = "So there is no gate, and allocations, launches and child processes are not followed."
_UNREACHED = "the module was loaded where the gate could not reach it"
#: Each kind's notice, with a place for each field of the caveat that it quotes.
_CAVEATS = {
    CaveatKind.NO_MACHINE_CODE: Notice(
        Category.DEGRADED, "The machine code is unavailable, because {detail}.", "cudafault doctor"
    ),
    CaveatKind.NO_GPU_STATE: Notice(
        Category.DEGRADED, "The GPU's state is unavailable, because {why}.", "fault status"
    ),
    CaveatKind.NO_REPORTED_THREAD: Notice(Category.DEGRADED, "The reported thread is unavailable, because {why}."),
    CaveatKind.NOT_AT_FAULT: Notice(Category.NO_FAULT, _NOT_AT_FAULT),
    CaveatKind.NOT_AT_FAULT_AND_NO_LOG: Notice(
        Category.NO_FAULT, _NOT_AT_FAULT, "Add a sanitizer's log that names a thread."
    ),
    CaveatKind.SOURCE_CHANGED: Notice(
        Category.SOURCE_CHANGED, "The source file is not the one that was compiled.", "Rebuild, or give --source DIR."
    ),
    CaveatKind.LOG_OF_OTHER_PLACE: Notice(
        Category.MISMATCH,
        "The log's fault, in {functions[0]}, is not where the GPU stopped: in {functions[1]} ({places[1]}), {thread}.",
        _SAME_RUN,
    ),
    CaveatKind.LOG_OF_OTHER_FAULT: Notice(
        Category.MISMATCH, "The log's faults are not at the place where the GPU stopped; both are shown."
    ),
    CaveatKind.LOG_OF_OTHER_SIZES: Notice(
        Category.MISMATCH,
        "The log doesn't fit the GPU's state: it is from a run with other sizes, so its length is not used.",
        _SAME_RUN,
    ),
    CaveatKind.LOG_OMITS_THREADS: Notice(
        Category.MISMATCH,
        "By the log's length, {more_threads} here would be out of bounds too, and the log lists none of them. "
        "If it is from a run with other sizes, that length and the thread that it blames are wrong.",
        _SAME_RUN,
    ),
    CaveatKind.WARP_EXITED: Notice(
        Category.DEGRADED,
        "The warp had exited before the GPU reported its access, so the dump doesn't give the thread or the index.",
        FIND_IT,
    ),
    CaveatKind.ONE_OF_SEVERAL_KERNELS: Notice(
        Category.DEGRADED, "One of the kernels that were running made it: {detail}."
    ),
    CaveatKind.PERHAPS_EARLIER_LAUNCH: Notice(
        Category.DEGRADED, "The GPU may have gone on before it was stopped, so the guilty launch may be an earlier one."
    ),
    CaveatKind.JOURNAL_INCOMPLETE: Notice(Category.DEGRADED, "The journal {journal_gap}."),
    CaveatKind.STALE_VARIABLES: Notice(
        Category.DEGRADED,
        "The replay lacks whatever kernels had written to {detail}, since that could not be read after the fault.",
    ),
    CaveatKind.PERHAPS_LATER_LAUNCH: Notice(
        Category.DEGRADED,
        "A later launch faults by itself too, and one between the two may have written the bad value. So the job's "
        "fault may have been in the later one.",
        "cudafault run -- PROGRAM ARGS...",
    ),
    CaveatKind.REPLAY_IN_DOUBT: Notice(Category.MISMATCH, "This replay's fault may not be the job's, because {doubt}."),
    CaveatKind.MOVED: Notice(
        Category.MOVED, "The focus has moved on since. This is the fault as it was when the thread stopped there."
    ),
    CaveatKind.NO_RECORDER: Notice(Category.DEGRADED, "No recorder, because {detail}. " + _WITHOUT_RECORDER),
    CaveatKind.NO_JOURNAL: Notice(
        Category.DEGRADED,
        "This process has no recorder in it: it was already running, or LD_PRELOAD didn't reach it. "
        + _WITHOUT_RECORDER,
    ),
    CaveatKind.NO_GATE: Notice(Category.DEGRADED, "No gate, because {detail}. " + _SLOW),
    CaveatKind.NO_GATE_FOR_TRAP: Notice(
        Category.DEGRADED, "No gate, because {detail}. So the stop comes just after the access."
    ),
    CaveatKind.GATE_MISSED: Notice(
        Category.DEGRADED, "The gate never fired, so the program is run again without it. " + _SLOW
    ),
    CaveatKind.GATED_FOR_OTHER: Notice(
        Category.DEGRADED,
        "The loaded module is gated for another fault; this one takes effect from the next `fault run`.",
    ),
    CaveatKind.NO_BREAKPOINT: Notice(Category.DEGRADED, "The breakpoint could not be set, because {detail}."),
    CaveatKind.OTHER_BUILD: Notice(
        Category.OTHER_BUILD,
        "The report's offset matches no such access in this binary; the stop is at a like access in {detail}.",
    ),
    CaveatKind.OTHER_THREAD: Notice(
        Category.OTHER_THREAD, "The report names {detail}; in this run another thread got to the fault first."
    ),
    CaveatKind.INDEX_UNREADABLE: Notice(
        Category.DEGRADED, "{detail} can't be read here, so the access's own index is compared instead."
    ),
    CaveatKind.POOLS_OFF: Notice(
        Category.SETTINGS, "The frameworks' memory pools were off, as they were for the report."
    ),
    CaveatKind.POOLS_OFF_INFERRED: Notice(
        Category.SETTINGS,
        "The frameworks' memory pools were off, since no pool makes an allocation of the size in the report. "
        "`set cudafault pools on` keeps them.",
    ),
    CaveatKind.IN_CHILD: Notice(Category.CHILD, "The stop is looked for in the child process {detail}."),
    CaveatKind.NOT_ATTACHED: Notice(Category.DEGRADED, "cuda-gdb could not attach to the child process: {detail}."),
}
_JOURNAL_GAPS = {
    JournalGap.DISK_FULL: "ends early, because the disk was full",
    JournalGap.HEAP_FULL: "lacks some names and stacks, because there were too many",
    JournalGap.TOO_MANY_ALLOCATIONS: "lacks some allocations, because too many were live at once",
    JournalGap.UNCOUNTED_LAUNCHES: "can't number launches, because kernels ran that it couldn't list",
    JournalGap.UNLISTED_MEMORY: "lacks some allocations, because the driver didn't give their bounds",
    JournalGap.CUT_SHORT: "is cut short, so only a part of it was read",
    JournalGap.DAMAGED: "is damaged, so only a part of it was read",
}


def of_caveat(caveat: Caveat) -> Notice:
    notice = _CAVEATS[caveat.kind]
    message = notice.message.format(
        detail=caveat.detail or _UNREACHED,  # only a missing gate can come without its reason
        why=caveat.missing and lowered(because(caveat.missing).rstrip(".")),
        thread=caveat.thread and thread_name(*caveat.thread),
        more_threads=count(caveat.count, "more thread"),
        functions=[short_name(frame.function) for frame in caveat.frames],
        places=[place(frame) for frame in caveat.frames],
        doubt=caveat.doubt and DOUBTS[caveat.doubt],
        journal_gap=None if caveat.journal_gap is None else _JOURNAL_GAPS[caveat.journal_gap],
    )
    return notice._replace(message=message)


def dump_not_read(error: Exception) -> Notice:
    if isinstance(error, InputError):
        return Notice(Category.BAD_INPUT, str(error))
    if isinstance(error, (FaultError, OSError)):
        return Notice(Category.DEGRADED, f"The dump was not read, because {error}.", "cudafault doctor")
    return Notice(Category.DEGRADED, f"The dump was not read, and may be damaged: {internal(error)}.")


def journals_loaded(number: int) -> Notice:
    return Notice(Category.JOURNAL, f"{number} journal(s) loaded.")
