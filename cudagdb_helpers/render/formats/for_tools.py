"""Results for other programs: SARIF for code review, JUnit for CI, Markdown for a bug report."""

from __future__ import annotations

import os
import re
from pathlib import Path
from typing import Callable
from urllib.parse import quote
from xml.etree import ElementTree

from ... import __version__
from ...model.results import FaultResult, Json, Result
from ..fault.headline import MEANINGS
from . import text

_NO_LOCATION = "unknown-location"


def _uri(path: str) -> str:
    """Relative to the current folder where it lies inside it, which is what code review needs."""
    path = path.replace("\\", "/")
    if os.path.isabs(path) and Path.cwd() in Path(path).parents:
        path = os.path.relpath(path)
    absolute = path.startswith("/") or re.match(r"[A-Za-z]:/", path)
    return (
        ("file:///" + quote(path.lstrip("/"), "/:", errors="replace"))
        if absolute
        else quote(os.path.normpath(path), errors="replace")
    )


def _sarif_text(message: str) -> Json:
    """In SARIF's plain text, brackets can make links and braces are placeholders."""
    return {"text": re.sub(r"[{}]", r"\g<0>\g<0>", text.plain(message)).replace("](", "\\](")}


def _sarif_result(fault: FaultResult) -> Json:
    diagnosis = fault["diagnosis"]
    sentences = [
        text.title(fault) + ".",
        (diagnosis["label"] or "") + ".",
        *diagnosis["details"],
        *diagnosis["inferred"],
        diagnosis["next"] or "",
    ]
    found: Json = {
        "ruleId": diagnosis["cause"],
        "level": "error",
        "message": _sarif_text(" ".join(s for s in sentences if len(s) > 1)),
    }
    path, region = _sarif_place(fault)
    found["locations"] = [{"physicalLocation": {"artifactLocation": {"uri": _uri(path)}, "region": region}}]
    return found


def _sarif_place(fault: FaultResult) -> tuple[str, Json]:
    """GitHub rejects a whole file if any result has no location, so the launch or a stand-in serves for none."""
    source, frame = fault["diagnosis"]["source"], fault["user_frame"] or fault
    if source and (mark := source["mark"]):
        columns = {"startColumn": mark["start"] + 1, "endColumn": mark["end"] + 1}
        return source["path"], {"startLine": mark["line"], **columns}
    if source and frame["line"]:
        return source["path"], {"startLine": frame["line"]}
    for one in (frame, *fault["frames"], fault["launch"]):
        if one and one["file"] and one["line"]:
            return one["file"], {"startLine": one["line"]}
    return _NO_LOCATION, {"startLine": 1}


def sarif(result: Result) -> str:
    causes = sorted({fault["diagnosis"]["cause"] for fault in result["faults"]})
    rules = [{"id": cause, "help": {"text": MEANINGS.get(cause, cause)}} for cause in causes]
    notifications = [
        {"level": "note", "message": _sarif_text(f"{told['category']}: {told['message']}")}
        for told in result["notices"]
    ]
    if doubt := text.stop_doubt(result):
        notifications.append({"level": "warning", "message": _sarif_text(doubt)})
    run = {
        "tool": {"driver": {"name": "cudafault", "version": __version__, "rules": rules}},
        "invocations": [
            {
                "executionSuccessful": result["verdict"] in ("fault", "clean"),
                "toolExecutionNotifications": notifications,
            }
        ],
        "results": [_sarif_result(fault) for fault in result["faults"]],
    }
    return text.to_json({"$schema": "https://json.schemastore.org/sarif-2.1.0.json", "version": "2.1.0", "runs": [run]})


def junit(result: Result) -> str:
    cases = [(text.title(f), "failure", f["diagnosis"]["cause"], text.fault_lines(f)) for f in result["faults"]]
    if not cases:
        cases = [
            ("GPU fault check", "error" * (result["verdict"] != "clean"), result["verdict"], text.result_lines(result))
        ]
    cases += [
        (c["command"], "error" * bool(c["error"]), "command", [c["error"] or ""]) for c in result.get("commands", [])
    ]
    totals = {kind + "s": str(sum(case[1] == kind for case in cases)) for kind in ("failure", "error")}
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(root, "testsuite", {"name": "cudafault", "tests": str(len(cases)), **totals})
    for name, outcome, kind, lines in cases:
        case = ElementTree.SubElement(suite, "testcase", classname="cudafault", name=text.plain(name))
        if outcome:
            ElementTree.SubElement(
                case, outcome, type=text.plain(kind), message=text.plain(name)
            ).text = text.lines_to_text(lines)
    ElementTree.SubElement(suite, "system-out").text = text.render(result)
    return '<?xml version="1.0" encoding="UTF-8"?>\n' + bytes(ElementTree.tostring(root, "us-ascii")).decode()


def _inline(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#@&~!$:]", r"\\\g<0>", text.plain(words))


def markdown(result: Result) -> str:
    body = text.render(result)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    heading = text.title(result["faults"][0]) if result["faults"] else f"Verdict: {result['verdict']}"
    versions = {"cudafault": __version__, **result.get("versions", {})}
    rows = [f"| {_inline(name)} | {_inline(version or 'unknown')} |" for name, version in versions.items()]
    return "\n".join(
        [f"# {_inline(heading)}", "", f"{fence}text", body, fence, "", "| Component | Version |", "|---|---|", *rows]
    )


FORMATS: dict[str, Callable[[Result], str]] = {
    "text": text.render, "json": text.to_json, "sarif": sarif, "junit": junit, "markdown": markdown,
}  # fmt: skip
