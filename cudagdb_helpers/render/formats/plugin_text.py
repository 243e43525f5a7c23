"""Writes each plugin command's JSON as text, for cuda-gdb's prompt and for the shell commands alike."""

from __future__ import annotations

from typing import Any, Callable

from ...model.results import Json
from ..asides import concise
from ..fault.launch import launch_rows
from ..words import thread_name, when
from . import text

_FAULTS_LISTED = 50


def _faults(result: Any) -> list[str]:
    lines = []
    for number, fault in enumerate(result["faults"][:_FAULTS_LISTED], 1):
        chosen = "*" if number == result["selected"] else " "
        records = when(fault["count"] > 1, f" ({fault['count']:,} records)")
        lines += text.wrap(f"{chosen}{number:>2}  {text.title(fault)}{records}", "")
    if unlisted := result["faults"][_FAULTS_LISTED:]:
        lines.append(f"... and {len(unlisted)} more")
    if lines or any(
        notice["category"] in ("journal", "dump", "capture") for notice in result["notices"]
    ):  # those have no verdict
        return lines + [line for notice in result["notices"] for line in text.notice_lines(notice)]
    return text.result_lines(result)


def _message(result: Json) -> list[str]:
    following = [f"Next: {result['next']}"] if result.get("next") else []
    return [line for message in result["messages"] for line in text.wrap(message, "")] + following


def _explained(result: Any) -> list[str]:
    stop = result.get("stop")
    needs_heading = stop and result["faults"] and not text.stop_doubt(result)
    return ([*text.wrap(stop["message"], ""), ""] if needs_heading else []) + text.result_lines(result)


def _position(result: Json) -> list[str]:
    where = f"{thread_name(result['block'], result['thread'])} is lane {result['focus']}"
    lines = text.wrap(f"{result['location']}: {where}", "")
    return lines + (text.source_lines(result["source"], None) if result.get("source") else [])


def _warp(result: Json) -> list[str]:
    notes = [line for note in result.get("notes", []) for line in text.wrap(note)]
    return [*_position(result), "", *text.warp_table(result), *notes]


def _stepped(result: Json) -> list[str]:
    lines = _message(result)
    if result["warp"]:
        lines += _position(result["warp"])
        if result["changed"] or result["diverged"]:
            lines += ["", *text.warp_table(result["warp"])]
    return lines


def _trace(result: Json) -> list[str]:
    rows = [[str(n), step["location"], *step["values"]] for n, step in enumerate(result["steps"])]
    return text.columns([["step", "at", *result["columns"]], *rows]) + _message(result)


_RENDERERS: dict[str, Callable[[Json], list[str]]] = {
    **dict.fromkeys(("fault load", "fault paste", "fault at", "fault list", "fault select"), _faults),
    **dict.fromkeys(("fault run", "fault explain", "fault origin"), _explained),
    **dict.fromkeys(("warp indices", "warp print"), _warp),
    **dict.fromkeys(("warp step", "warp next", "warp stepi", "warp back"), _stepped),
    "warp trace": _trace,
    "fault launch": lambda result: text.headed(launch_rows(result)),
    "warp waits": lambda result: text.waiting_table(result["waiting"]),
}


def render_command(name: str, result: Json, verbose: bool) -> str:
    return text.lines_to_text(_RENDERERS.get(name, _message)(result if verbose else concise(result)))
