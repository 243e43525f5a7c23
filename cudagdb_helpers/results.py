"""The shape of a result: what `--json` prints and the Python API returns."""

from __future__ import annotations

from typing import Any, Dict, Iterable, List, Optional, TypedDict

from .reports.model import Notice

SCHEMA = 1
EXIT_STATUS = {"clean": 0, "fault": 1, "tool-induced": 3, "inconclusive": 3}
BAD_INPUT = 2

Json = Dict[str, Any]


class FrameResult(TypedDict):
    function: Optional[str]
    file: Optional[str]
    line: Optional[int]


class Diagnosis(TypedDict):
    cause: str
    expression: Optional[str]
    index: Optional[int]
    length: Optional[int]
    evidence: str
    summary: str
    label: Optional[str]
    details: List[str]
    inferred: List[str]
    next: Optional[str]
    byte_offset: Optional[int]
    values: Dict[str, str]
    source: Optional[Json]
    warp: Optional[Json]


class FaultResult(TypedDict):
    kind: str
    count: int
    space: Optional[str]
    access: Optional[str]
    size: Optional[int]
    function: Optional[str]
    file: Optional[str]
    line: Optional[int]
    block: Optional[List[int]]
    thread: Optional[List[int]]
    address: Optional[str]
    user_frame: Optional[FrameResult]
    frames: List[FrameResult]
    launch: Optional[FrameResult]
    rank: Optional[str]
    pattern: Optional[str]
    diagnosis: Diagnosis


class _Always(TypedDict):
    schema: int
    verdict: str
    faults: List[FaultResult]
    notices: List[Notice]


class Result(_Always, total=False):
    stop: Json
    runs: List[Json]
    commands: List[Json]
    versions: Dict[str, Optional[str]]


def result(verdict: str, faults: Iterable[FaultResult] = (), notices: Iterable[Notice] = ()) -> Result:
    return {"schema": SCHEMA, "verdict": verdict, "faults": list(faults), "notices": list(notices)}


def diagnosis(evidence: str, summary: str, cause: str = "unknown") -> Diagnosis:
    return {
        "cause": cause, "expression": None, "index": None, "length": None, "evidence": evidence, "summary": summary,
        "label": None, "details": [], "inferred": [], "next": None, "byte_offset": None, "values": {}, "source": None,
        "warp": None,
    }  # fmt: skip
