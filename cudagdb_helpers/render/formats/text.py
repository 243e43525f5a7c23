"""Writes results for a terminal, as plain text that fits 80 columns and holds no control characters."""

from __future__ import annotations

import json
import re
import textwrap
from typing import Any, Iterable, Sequence

from ...binary.names import file_name, short_name
from ...model.kinds import Cause, EvidenceKind
from ...model.results import FaultResult, Json, NoticeResult, Result, Waiting, is_examined
from ..fault.launch import Rows, Unbroken, context_rows
from ..hang import wait_table
from ..next_commands import FIND_IT
from ..words import coords, joined, place, when

WIDTH = 80
_ROOM = WIDTH - 8  #: the columns that are left for a line of source
MAX_FAULTS = 5
_MAX_RUNS, _HEADING = 8, 13
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")

PROGRESS = "cudafault: "  #: starts each line that the plugin writes to stderr


def plain(text: str) -> str:
    """Return the text as one line, with every character that could drive a terminal escaped."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def lines_to_text(lines: Iterable[str]) -> str:
    return "\n".join(plain(line).rstrip() for line in lines)


def to_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent)


def wrap(text: str, indent: str = "  ") -> list[str]:
    if isinstance(text, Unbroken):
        return [indent + plain(text)]
    wrapper = textwrap.TextWrapper(WIDTH, indent, indent + "  ", break_long_words=False, break_on_hyphens=False)
    return wrapper.wrap(plain(text))


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Align rows in columns. A row's last cell may be long without widening its column."""
    widths = [max((len(row[n]) for row in rows if len(row) > n + 1), default=0) for n in range(max(map(len, rows)))]
    return ["  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]


def headed(rows: Rows) -> list[str]:
    """Put each heading's lines beside it."""
    lines = []
    for heading, texts in rows:
        if wrapped := [line for text in texts if text for line in wrap(text, " " * _HEADING)]:
            lines += [f"  {heading}".ljust(_HEADING) + wrapped[0].lstrip(), *wrapped[1:]]
    return lines


def title(fault: FaultResult) -> str:
    frame = fault["user_frame"] or next(iter(fault["frames"]), None)
    function = f" in {short_name(frame['function'])}" if frame and frame["function"] else ""
    line = place(frame) if frame and frame["file"] else None
    if (library := fault.get("library")) and not library["generated"]:
        owner = joined(" ", library["package"], library["version"])
        function, line = (
            f" in {short_name(library['kernel'])}{when(owner, f' ({owner})')}",
            line and f"called at {line}",
        )
    block = f"block {coords(fault['block'])}" if fault["block"] else None
    thread = f"thread {coords(fault['thread'])}" if fault["thread"] else None
    rank = when(fault["rank"], f"rank {fault['rank']}")
    return joined(", ", fault["diagnosis"]["summary"] + function, line, block, thread, rank)


def source_lines(source: Json, label: str | None) -> list[str]:
    """Return numbered source lines, with the guilty expression underlined and the label beside or under it."""
    mark, shown = source["mark"], []
    texts = {line["number"]: plain(line["text"].expandtabs(4)) for line in source["lines"]}
    indent = min((len(text) - len(text.lstrip()) for text in texts.values() if text.strip()), default=0)
    for line in source["lines"]:
        number, text = line["number"], texts[line["number"]][indent:]
        if mark and number == mark["line"]:
            start, end = (len(plain(line["text"][: mark[edge]].expandtabs(4))) - indent for edge in ("start", "end"))
            shown += _underlined(number, text, start, end)
            if label and len(shown[-1]) + len(label) < WIDTH:
                shown[-1], label = f"{shown[-1]} {label}", None
        elif mark and number > mark["line"]:  # the expression goes on here
            shown += _numbered(number, _pieces(text))
        else:
            shown += _numbered(number, [_clipped(text)])
    return shown + (wrap(label, "       ") if label else [])


def _numbered(number: int, pieces: list[str]) -> list[str]:
    return [f"{'' if n else number:>5}  {piece}" for n, piece in enumerate(pieces)]


def _clipped(text: str) -> str:
    return text if len(text) <= _ROOM else text[: _ROOM - 3] + "..."


def _pieces(text: str) -> list[str]:
    return [text] if len(text) <= _ROOM else textwrap.wrap(text, _ROOM, break_on_hyphens=False)


def _underlined(number: int, text: str, start: int, end: int) -> list[str]:
    """Put carets under an expression. A long line slides left to show it, or else is wrapped."""
    if end - start > _ROOM - 6:
        pieces = _pieces(when(start > 0, "...") + text[start:end])
        carets = [" " * 7 + "^" * len(piece) for piece in pieces]
        carets[0] = carets[0].replace("^^^", "   ", 1) if start > 0 else carets[0]
        return [line for pair in zip(_numbered(number, pieces), carets) for line in pair]
    slid = max(0, min(start - 3, end - _ROOM + 3)) if len(text) > _ROOM and end > _ROOM - 3 else 0
    text = "..." + text[slid + 3 :] if slid else text
    return [*_numbered(number, [_clipped(text)]), " " * (7 + start - slid) + "^" * max(1, end - start)]


def warp_table(warp: Json, most: int | None = None) -> list[str]:
    runs = warp["runs"]
    if most and len(runs) > most:  # keep the chosen lane's surroundings
        at = next((n for n, run in enumerate(runs) if run["first"] <= warp["focus"] <= run["last"]), 0)
        runs = runs[max(0, min(at - most // 2, len(runs) - most)) :][:most]
    rows = [["lanes", *warp["columns"]]]
    for run in runs:
        cells = list(run["cells"])
        while cells and not cells[-1]:
            cells.pop()
        if run["faults"] or run["state"] != "active":
            cells.append("<- faults" if run["faults"] else f"({run['state']})")
        rows.append([str(run["first"]) if run["first"] == run["last"] else f"{run['first']}-{run['last']}", *cells])
    if any(len(row) > len(rows[0]) for row in rows):
        rows[0].append("")
    lines = columns(rows)
    if any(len(line) > WIDTH for line in lines):
        lines = [re.sub(r"<- faults$", "<-", line) for line in lines]
    return [*lines, "  (`warp indices` shows the other lanes)"] if len(runs) < len(warp["runs"]) else lines


def waiting_table(rows: Sequence[Waiting], most: int | None = None) -> list[str]:
    lines = columns(wait_table.table(rows, most))
    return [part for line in lines for part in textwrap.wrap(line, WIDTH, subsequent_indent=" " * 11)]


def fault_lines(fault: FaultResult) -> list[str]:
    diagnosis = fault["diagnosis"]
    source, label = diagnosis["source"], diagnosis["label"]
    blocks = [wrap(title(fault), ""), source_lines(source, label) if source else wrap(label or "")]
    if source and source["changed"]:
        path = source["path"]
        blocks.append(wrap(f"Warning: {path} has changed since it was compiled; these may be the wrong lines."))
    if (library := fault.get("library")) and library["source"]:
        blocks.append(
            [*wrap(f"In the kernel, at {file_name(library['file'])}:"), *source_lines(library["source"], None)]
        )
    facts = [*diagnosis["details"], when(fault["pattern"], f"Faulting: {fault['pattern']}."), *diagnosis["inferred"]]
    blocks.append([line for fact in facts if fact for line in _fact(fact)])
    if fault.get("waiting") and not fault.get("host_threads"):
        blocks.append(waiting_table(fault["waiting"], wait_table.MAX_ROWS))
    blocks.append(headed(context_rows(fault)))
    if len(fault["frames"]) > 1 and "waiting" not in fault:
        chain = [["", short_name(frame["function"]), place(frame)] for frame in fault["frames"]]
        chain[0][0] = "call chain:"
        blocks.append(columns(chain if len(chain) <= 8 else [*chain[:4], ["", "..."], *chain[-3:]]))
    if diagnosis["warp"]:
        blocks.append(warp_table(diagnosis["warp"], _MAX_RUNS))
    blocks.append(wrap(f"Next: {diagnosis['next']}") if diagnosis["next"] else [])
    return _separated(blocks)


def _fact(text: str) -> list[str]:
    return ["  " + text] if len(text) <= WIDTH - 2 else wrap(text.replace("   (", " ("))


def _separated(blocks: Iterable[list[str]]) -> list[str]:
    return [line for block in blocks if block for line in ("", *block)][1:]


def notice_lines(notice: NoticeResult) -> list[str]:
    lines = wrap(f"{notice['category']}: {notice['message']}", "")
    return [*lines, f"  Next: {notice['next']}"] if notice["next"] else lines


def check_lines(name: str, ok: bool, finding: str, remedy: str | None) -> list[str]:
    return wrap(f"{'ok ' if ok else 'NO '} {name}: {finding}", "") + wrap(when(remedy, f"Remedy: {remedy}"), "    ")


def stop_doubt(result: Result) -> str | None:
    """Return the stop's message if it was on the thread, but is not confirmed as the faulting execution."""
    stop = result.get("stop")
    return stop["message"] if stop and stop["state"] == "at-fault" and not stop["confirmed"] else None


def _offer_of_a_run(result: Result) -> list[str]:
    """Suggest a run if nothing is known of any cause, unless the result comes from a run already."""
    diagnoses = [fault["diagnosis"] for fault in result["faults"] if "waiting" not in fault]
    is_open = diagnoses and all(each["cause"] == Cause.UNKNOWN and not each["next"] for each in diagnoses)
    is_live = "runs" in result or any(diagnosis["evidence"] == EvidenceKind.LIVE for diagnosis in diagnoses)
    is_offered = any((notice["next"] or "").startswith("cudafault ") for notice in result["notices"])
    return [f"A run knows every allocation: {FIND_IT}"] if is_open and not (is_live or is_offered) else []


def examined_first(faults: Sequence[FaultResult]) -> list[FaultResult]:
    return sorted(faults, key=lambda fault: not is_examined(fault))


def result_lines(result: Result, with_runs: bool = False) -> list[str]:
    faults, notices = result["faults"], result["notices"]
    if not faults and len(notices) == 1 and not result.get("runs") and not result.get("commands"):
        message, next_step = notices[0]["message"], notices[0]["next"]
        return [f"{result['verdict'].capitalize()}: {message}" + when(next_step, f" Next: {next_step}")]
    faults = examined_first(faults)
    blocks = [fault_lines(fault) for fault in faults[:MAX_FAULTS]] or [[f"Verdict: {result['verdict']}"]]
    blocks.insert(0, wrap(stop_doubt(result) or "", "") if faults else [])
    if len(faults) > MAX_FAULTS:
        blocks.append([f"{len(faults) - MAX_FAULTS} more fault sites are in the JSON (--json)."])
    blocks.append([line for notice in notices for line in notice_lines(notice)])
    blocks.append(_offer_of_a_run(result))
    if result.get("runs") and (with_runs or not faults):
        rows = [[run["name"], f"{run['seconds']:.1f} s", run["outcome"]] for run in result["runs"]]
        blocks.append(columns([["run", "time", "outcome"], *rows]))
    if result["verdict"] == "tool-induced":
        versions = result.get("versions", {"": ""})
        blocks.append(columns([[name, version or "unknown"] for name, version in versions.items()]))
    for command in result.get("commands", []):
        output = command["output"] or when(command["error"], f"Error: {command['error']}")
        blocks.append(f"(cuda-gdb) {command['command']}\n{output}".expandtabs().splitlines())
    return _separated(blocks)


def render(result: Result) -> str:
    return lines_to_text(result_lines(result))
