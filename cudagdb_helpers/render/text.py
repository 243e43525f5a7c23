"""Results for a terminal: plain text that fits 80 columns and holds no control characters."""

from __future__ import annotations

import json
import re
import textwrap
from typing import Any, Iterable, Sequence

from ..diagnosis.pattern import coords
from ..diagnosis.wording import place
from ..names import short_name
from ..reports.model import Notice
from ..results import FaultResult, Json, Result, is_examined

WIDTH = 80
MAX_FAULTS = 5
_MAX_RUNS = 8
_CONTROL = re.compile("[\x00-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]")


def plain(text: str) -> str:
    """One line of text, with whatever could drive a terminal spelled out."""
    return _CONTROL.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def lines_to_text(lines: Iterable[str]) -> str:
    return "\n".join(plain(line).rstrip() for line in lines)


def to_json(value: Any, indent: int | None = 2) -> str:
    return json.dumps(value, indent=indent)


def wrap(text: str, indent: str = "  ") -> list[str]:
    options: dict[str, Any] = {"break_long_words": False, "break_on_hyphens": False}
    return textwrap.wrap(plain(text), WIDTH, initial_indent=indent, subsequent_indent=indent + "  ", **options)


def columns(rows: Sequence[Sequence[str]]) -> list[str]:
    """Aligned rows. A row's last cell may be long without widening its column."""
    widths = [max((len(row[n]) for row in rows if len(row) > n + 1), default=0) for n in range(max(map(len, rows)))]
    return ["  " + "  ".join(cell.ljust(width) for cell, width in zip(row, widths)).rstrip() for row in rows]


def title(fault: FaultResult) -> str:
    frame = fault["user_frame"] or next(iter(fault["frames"]), None)
    parts = [
        fault["diagnosis"]["summary"] + (f" in {short_name(frame['function'])}" if frame and frame["function"] else "")
    ]
    parts += [place(frame)] if frame and frame["file"] else []
    parts += [
        f"{name} {coords(point)}" for name, point in (("block", fault["block"]), ("thread", fault["thread"])) if point
    ]
    return ", ".join(parts + [f"rank {fault['rank']}"] * bool(fault["rank"]))


def source_lines(source: Json, label: str | None) -> list[str]:
    """Numbered lines, with the guilty expression underlined and the label beside or under it."""
    mark, shown = source["mark"], []
    texts = {line["number"]: plain(line["text"].expandtabs(4)) for line in source["lines"]}
    start = end = 0
    if mark and mark["line"] in texts:
        raw = next(line["text"] for line in source["lines"] if line["number"] == mark["line"])
        start, end = (len(plain(raw[: mark[edge]].expandtabs(4))) for edge in ("start", "end"))
    room = WIDTH - 8
    cut = min((len(text) - len(text.lstrip()) for text in texts.values() if text.strip()), default=0)
    slid = max(cut, min(start - 20, end - room + 4)) if end - cut > room - 3 else cut
    for number, text in texts.items():
        marked = mark and number == mark["line"]
        text = "..." + text[slid + 3 :] if marked and slid > cut else text[cut:]
        shown.append(f"{number:>5}  {text if len(text) <= room else text[: room - 3] + '...'}")
        if marked:
            carets = " " * (7 + start - slid) + "^" * max(1, min(end - start, room - start + slid))
            if label and len(carets) + len(label) < WIDTH:
                carets, label = f"{carets} {label}", None
            shown.append(carets)
    return shown + (wrap(label, "       ") if label else [])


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
    return lines + ["  (`warp indices` shows the other lanes)"] * (len(runs) < len(warp["runs"]))


def fault_lines(fault: FaultResult) -> list[str]:
    diagnosis = fault["diagnosis"]
    source, label = diagnosis["source"], diagnosis["label"]
    blocks = [wrap(title(fault), ""), source_lines(source, label) if source else wrap(label or "")]
    if source and source["changed"]:
        blocks.append(
            wrap(f"Warning: {source['path']} has changed since it was compiled; these may be the wrong lines.")
        )
    facts = list(diagnosis["details"])
    if fault["pattern"]:
        facts.append(f"Faulting: {fault['pattern']}.")
    blocks.append([line for fact in (*facts, *diagnosis["inferred"]) for line in _fact(fact)])
    if len(fault["frames"]) > 1:
        chain = [
            ["call chain:" if not n else "", short_name(f["function"]), place(f)] for n, f in enumerate(fault["frames"])
        ]
        blocks.append(columns(chain if len(chain) <= 8 else [*chain[:4], ["", "..."], *chain[-3:]]))
    if diagnosis["warp"]:
        blocks.append(warp_table(diagnosis["warp"], _MAX_RUNS))
    blocks.append(wrap(f"Next: {diagnosis['next']}") if diagnosis["next"] else [])
    return _separated(blocks)


def _fact(text: str) -> list[str]:
    return ["  " + text] if len(text) <= WIDTH - 2 else wrap(text.replace("   (", " ("))


def _separated(blocks: Iterable[list[str]]) -> list[str]:
    return [line for block in blocks if block for line in ("", *block)][1:]


def notice_lines(told: Notice) -> list[str]:
    return wrap(f"{told['category']}: {told['message']}", "") + ([f"  Next: {told['next']}"] if told["next"] else [])


def check_lines(name: str, ok: bool, found: str, remedy: str | None) -> list[str]:
    return wrap(f"{'ok ' if ok else 'NO '} {name}: {found}", "") + (wrap(f"Remedy: {remedy}", "    ") if remedy else [])


def runs_table(runs: list[Json]) -> list[str]:
    return columns(
        [["run", "time", "outcome"], *([run["name"], f"{run['seconds']:.1f} s", run["outcome"]] for run in runs)]
    )


def result_lines(result: Result) -> list[str]:
    faults, notices = result["faults"], result["notices"]
    if not faults and len(notices) == 1 and not result.get("runs") and not result.get("commands"):
        told = notices[0]
        return [
            f"{result['verdict'].capitalize()}: {told['message']}" + (f" Next: {told['next']}" if told["next"] else "")
        ]
    faults = sorted(faults, key=lambda fault: not is_examined(fault))
    blocks = [fault_lines(fault) for fault in faults[:MAX_FAULTS]] or [[f"Verdict: {result['verdict']}"]]
    if len(faults) > MAX_FAULTS:
        blocks.append([f"{len(faults) - MAX_FAULTS} more fault sites are in the JSON (--json)."])
    blocks.append([line for told in notices for line in notice_lines(told)])
    if result.get("runs") and (not faults or result.get("versions")):
        blocks.append(runs_table(result["runs"]))
    if result["verdict"] == "tool-induced":
        blocks.append(
            columns([[name, version or "unknown"] for name, version in result.get("versions", {"": ""}).items()])
        )
    for command in result.get("commands", []):
        said = command["output"] or f"Error: {command['error']}" * bool(command["error"])
        blocks.append(f"(cuda-gdb) {command['command']}\n{said}".expandtabs().splitlines())
    return _separated(blocks)


def render(result: Result) -> str:
    return lines_to_text(result_lines(result))
