"""Holds the choices that `run`, `explain` and the guide share."""

import math
import os
from collections.abc import Callable, Sequence
from dataclasses import dataclass

from ..binary.ownership import Overrides, spellings
from ..model.captures import DEFAULT_LIMIT
from ..model.errors import InputError
from ..model.progress import ProgressEvent

TOOLS = ("memcheck", "initcheck", "racecheck", "synccheck")


def as_strings(given: Sequence[str | os.PathLike[str]]) -> list[str]:
    if isinstance(given, (str, os.PathLike)):
        raise InputError("give the program and its arguments as a list")
    try:
        return [os.fsdecode(word) for word in given]
    except TypeError as error:
        raise InputError(f"each file or argument must be a string or a path: {error}") from None


@dataclass(frozen=True)
class Options:
    sources: Sequence[str] = ()  #: folders searched, to any depth, for moved source files
    cuda_gdb: str | None = None
    timeout: float = 600  #: seconds, for each run and each debugger command
    commands: Sequence[str] = ()  #: plugin or cuda-gdb commands to run at the stop
    fault: int = 1  #: which of the report's faults to examine
    progress: Callable[[ProgressEvent], None] = lambda _: None
    #: Is given, as each run starts, a function that says how many kernels that run has launched so far.
    count_launches: Callable[[Callable[[], int]], None] = lambda _: None
    verbose: bool = False  #: text also says how the answer was worked out
    report: str | None = None  #: take the fault from this log instead of looking for it
    tool: str = "memcheck"
    under: Sequence[str] = ()  #: a wrapper, such as a profiler, to compare runs with and without
    repeat: int = 1
    max_runs: int | None = None
    gate: bool = True
    out: str | None = None
    stdin: str | None = None  #: a file that every run reads as its standard input
    quick: bool = False  #: the program is not run under the sanitizer or cuda-gdb
    kernel: str | None = None  #: a regular expression for the kernels that the sanitizer checks
    allow_nan: bool = False  #: new memory is not filled, and launches are not scanned
    quarantine: bool = False  #: in guarded runs, freed memory stays unmapped for a while
    stall: float = 30  #: seconds with no launch and no finished wait, after which the job is sampled; 0 is never
    offer_look: Callable[[], bool] = lambda: False  #: asked at Ctrl-C: whether to sample the job instead of ending it
    capture_limit: int = DEFAULT_LIMIT  #: the most bytes of GPU memory that a `.launch` file holds
    libraries: Sequence[str] = ()  #: files and folders to take for a library's, wherever they live
    own: Sequence[str] = ()  #: files and folders to take for the user's own

    @property
    def overrides(self) -> Overrides:
        return Overrides(spellings(self.libraries), spellings(self.own))

    def say(self, message: str) -> None:
        """Give `progress` a sentence that has no fields."""
        self.progress(ProgressEvent(message))

    def runs_left(self, made: int) -> float:
        return math.inf if self.max_runs is None else self.max_runs - made

    def __post_init__(self) -> None:
        for name in ("sources", "commands", "under", "libraries", "own"):
            if isinstance(getattr(self, name), (str, bytes, os.PathLike)):
                raise InputError(f"give `{name}` as a list")
        for folder in self.sources:
            if not os.path.isdir(folder):
                raise InputError(f"{folder}: no such folder of sources")
        if not 0 <= self.stall < 1e9:
            raise InputError("--stall takes a number of seconds, or 0 for never")
        if self.tool not in TOOLS:
            raise InputError(f"the tool must be one of {', '.join(TOOLS)}")
        if self.quick and self.tool != "memcheck":
            raise InputError(f"--quick runs no sanitizer, so it can't go with --tool {self.tool}")
        counts = (self.repeat, self.fault, 1 if self.max_runs is None else self.max_runs)
        if not 0 < self.timeout < 1e9 or min(counts) <= 0:
            raise InputError("the timeout, the number of runs and the fault's number must be positive")
