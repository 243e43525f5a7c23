"""Writes results for other programs: SARIF for code review, and JUnit for CI."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable
from urllib.parse import quote
from xml.etree import ElementTree

from ... import __version__
from ...model.kinds import Cause
from ...model.results import FaultResult, Json, Result
from ..asides import concise
from ..next_commands import FIND_IT
from ..words import joined, when
from . import text
from .markdown import markdown

_NO_LOCATION = "unknown-location"
#: SARIF lists each cause as a rule, with this as its description.
_MEANINGS: dict[str, str] = {
    Cause.PAST_END: "An access beyond the end of its array or allocation.",
    Cause.BEFORE_START: "An access before the start of its array or allocation.",
    Cause.INT32_OVERFLOW: "An index whose arithmetic wrapped in 32 bits.",
    Cause.MISALIGNED: "An address that is not a multiple of the access's size.",
    Cause.SHARED_SIZE: "An access beyond the dynamic shared memory that the launch asked for.",
    Cause.LOCAL_OVERRUN: "An access outside an array on the thread's stack.",
    Cause.NULL_POINTER: "An access through a null pointer.",
    Cause.HOST_POINTER: "A kernel's access to host memory that the GPU was never given.",
    Cause.STALE_POINTER: "An access to memory that has been freed.",
    Cause.ASSERT: "An assert that failed in device code.",
    Cause.UNINITIALIZED: "A read of device memory that nothing has written.",
    Cause.NAN: "Arithmetic that makes a NaN from values that are not.",
    Cause.RACE: "Two accesses to the same memory, one a write, with nothing to put them in order.",
    Cause.BARRIER: "A barrier or warp operation that the wrong threads reached.",
    Cause.DEADLOCK: "Threads that wait for something that can no longer happen.",
    Cause.UNKNOWN: "A fault whose cause the evidence doesn't show.",
}


def _uri(path: str) -> str:
    """Return a file's URI. Code review needs it to be relative, which it is for a file inside the current folder."""
    path = path.replace("\\", "/")
    if os.path.isabs(path) and Path.cwd() in Path(path).parents:
        path = os.path.relpath(path)
    if path.startswith("/") or re.match(r"[A-Za-z]:/", path):
        return "file:///" + quote(path.lstrip("/"), "/:", errors="replace")
    return quote(os.path.normpath(path), errors="replace")


def _sarif_text(message: str) -> Json:
    """Escape a message for SARIF, in whose plain text brackets can make links and braces are placeholders."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text.plain(message)).replace("](", "\\](")}


def _sarif_result(fault: FaultResult) -> Json:
    diagnosis = fault["diagnosis"]
    label, (path, region) = diagnosis["label"], _sarif_place(fault)
    facts = [label and f"{label}.", *diagnosis["details"], *diagnosis["inferred"], diagnosis["next"]]
    return {
        "ruleId": diagnosis["cause"],
        "level": "error",
        "message": _sarif_text(joined(" ", text.title(fault) + ".", *facts)),
        "locations": [{"physicalLocation": {"artifactLocation": {"uri": _uri(path)}, "region": region}}],
    }


def _sarif_place(fault: FaultResult) -> tuple[str, Json]:
    """Return a fault's file and region, or else a stand-in: GitHub rejects a whole file if a result has no location."""
    source, frame = fault["diagnosis"]["source"], fault["user_frame"] or fault
    if source and (mark := source["mark"]):
        columns = {"startColumn": mark["start"] + 1, "endColumn": mark["end"] + 1}
        return source["path"], {"startLine": mark["line"], **columns}
    if source and frame["line"]:
        return source["path"], {"startLine": frame["line"]}
    for place in (frame, *fault["frames"], fault["launch"]):
        if place and place["file"] and place["line"]:
            return place["file"], {"startLine": place["line"]}
    return _NO_LOCATION, {"startLine": 1}


def _rule(cause: str) -> Json:
    meaning = _MEANINGS.get(cause, cause)
    return {
        "id": cause,
        "name": cause.title().replace("-", ""),
        "shortDescription": _sarif_text(meaning),
        "fullDescription": _sarif_text(f"{meaning} cudafault found it in a run of a CUDA program, or in its evidence."),
        "help": _sarif_text(f"{meaning} To stop on the thread and see its values, run: {FIND_IT}"),
        "defaultConfiguration": {"level": "error"},
    }


def sarif(result: Result) -> str:
    causes = sorted({fault["diagnosis"]["cause"] for fault in result["faults"]})
    notes = [("note", f"{notice['category']}: {notice['message']}") for notice in result["notices"]]
    if doubt := text.stop_doubt(result):
        notes.append(("warning", doubt))
    notifications = [{"level": level, "message": _sarif_text(message)} for level, message in notes]
    is_conclusive = result["verdict"] in ("fault", "clean")
    run = {
        "tool": {"driver": {"name": "cudafault", "version": __version__, "rules": list(map(_rule, causes))}},
        "columnKind": "unicodeCodePoints",
        "invocations": [{"executionSuccessful": is_conclusive, "toolExecutionNotifications": notifications}],
        "results": [_sarif_result(fault) for fault in result["faults"]],
    }
    return text.to_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def junit(result: Result) -> str:
    cases = [(text.title(f), "failure", f["diagnosis"]["cause"], text.fault_lines(f)) for f in result["faults"]]
    if not cases:
        outcome = when(result["verdict"] != "clean", "error")
        cases.append(("GPU fault check", outcome, result["verdict"], text.result_lines(result)))
    for reply in result.get("commands", []):
        cases.append((reply["command"], when(reply["error"], "error"), "command", [reply["error"] or ""]))
    totals = {kind + "s": str(sum(case[1] == kind for case in cases)) for kind in ("failure", "error")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "cudafault", "tests": str(len(cases)), **totals})
    for name, outcome, kind, lines in cases:
        case = ElementTree.SubElement(suite, "testcase", classname="cudafault", name=text.plain(name))
        if outcome:
            problem = ElementTree.SubElement(case, outcome, type=text.plain(kind), message=text.plain(name))
            problem.text = text.lines_to_text(lines)
    ElementTree.SubElement(suite, "system-out").text = text.render(result)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + bytes(ElementTree.tostring(root, "us-ascii")).decode()


FORMATS: dict[str, Callable[[Result], str]] = {
    "text": text.render, "json": text.to_json, "sarif": sarif, "junit": junit, "markdown": markdown,
}  # fmt: skip


def formatted(result: Result, format: str = "text", verbose: bool = False) -> str:
    """Return a result in one of the formats. JSON always has the asides."""
    return FORMATS[format](result if verbose or format == "json" else concise(result))
