"""Declares the JSON that `--json` prints and the Python API returns. `render/result.py` makes it, last of all."""

from __future__ import annotations

from typing import Any, Dict, Optional, TypedDict

from .reports import Frame

SCHEMA = 1
EXIT_STATUS = {"clean": 0, "fault": 1, "tool-induced": 3, "inconclusive": 3}
BAD_INPUT = 2

Json = Dict[str, Any]
Versions = Dict[str, Optional[str]]  #: of a machine's GPU, driver, tools and frameworks, by name


class NoticeResult(TypedDict):
    category: str
    message: str
    next: str | None


class FrameResult(TypedDict):
    function: str | None
    file: str | None
    line: int | None


class LaunchResult(FrameResult, total=False):
    """Gives the innermost frame of the user's own host code, and what the journal adds."""

    stack: list[FrameResult]
    number: int | None
    stream: str | None
    graph: Json | None
    grid: list[int] | None
    block_size: list[int] | None
    shared: int | None
    arguments: list[Json] | None
    counters: dict[str, int]  #: where the user's loops stood
    forward: FrameResult | None  #: in a backward pass, the call that made the autograd node
    backward: FrameResult | None  #: and the one that started the pass


class ProcessResult(TypedDict):
    pid: int
    command: list[str]
    test: str | None


class LoadResult(TypedDict):
    expression: str
    value: int | None
    address: str | None


class RootResult(FrameResult):
    kind: str
    summary: str
    details: list[str]


class Diagnosis(TypedDict):
    buffer: Json | None
    candidates: list[str]  #: the launches that may have written the bad value
    cause: str
    conflict: Json | None  #: the other access of a race
    expression: str | None
    index: int | None
    length: int | None
    evidence: str
    summary: str
    label: str | None
    details: list[str]
    inferred: list[str]
    next: str | None
    byte_offset: int | None
    values: dict[str, str]
    source: Json | None
    warp: Json | None
    coordinates: list[int] | None
    loaded: list[LoadResult]
    root: RootResult | None


class Waiting(TypedDict):
    frame: FrameResult
    on: str
    threads: int
    pattern: str | None
    rank: str | None


class _SometimesInFault(TypedDict, total=False):
    kernel: str | None  #: its whole name
    record: Json | None  #: the other fields of the log's record
    waiting: list[Waiting]  #: in a hang. The first holds up the rest
    host_threads: list[Json]  #: in a hang on the host
    ranks: list[str]  #: of all the processes that had this fault, if several did


class FaultResult(_SometimesInFault):
    kind: str
    count: int
    space: str | None
    access: str | None
    size: int | None
    function: str | None
    file: str | None
    line: int | None
    block: list[int] | None
    thread: list[int] | None
    address: str | None
    user_frame: FrameResult | None
    frames: list[FrameResult]
    launch: LaunchResult | None
    rank: str | None
    process: ProcessResult | None
    pattern: str | None
    library: Json | None  #: set if the kernel is not the user's, so that `user_frame` is on the host
    capture: str | None  #: the path of its `.launch` file, if one was kept
    diagnosis: Diagnosis


class _Always(TypedDict):
    schema: int
    verdict: str
    faults: list[FaultResult]
    notices: list[NoticeResult]


class Result(_Always, total=False):
    asides: list[str]  #: the sentences that are shown only with `--verbose`
    stop: Json
    runs: list[Json]
    commands: list[Json]
    versions: Versions  #: of the machine where the fault happened


def is_examined(fault: FaultResult) -> bool:
    """Return whether a debugger read the fault's thread, live or in a dump."""
    return fault["diagnosis"]["evidence"] != "report"


def joined(first: Result, *others: Result) -> Result:
    """Return finished results as one, such as a new one and those that other processes have saved."""
    faults = [fault for result in (first, *others) for fault in result["faults"]]
    notices = [notice for result in (first, *others) for notice in result["notices"]]
    notices = [notice for n, notice in enumerate(notices) if notice not in notices[:n]]
    whole: Result = {**first, "verdict": "fault" if faults else first["verdict"], "faults": faults, "notices": notices}
    whole = with_versions(whole, next((result["versions"] for result in others if "versions" in result), None))
    asides = dict.fromkeys(aside for result in (first, *others) for aside in result.get("asides", ()))
    return {**whole, "asides": list(asides)} if asides else whole


def with_versions(result: Result, versions: Versions | None) -> Result:
    """Return a result with these versions, unless it has its own."""
    return {**result, "versions": versions} if versions and "versions" not in result else result


def frame_result(frame: Frame) -> FrameResult:
    return {"function": frame.function, "file": frame.file, "line": frame.line}
