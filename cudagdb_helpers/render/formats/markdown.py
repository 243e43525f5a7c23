"""Writes a result as Markdown, for a maintainer who has neither the program nor the machine."""

from __future__ import annotations

import re

from ... import __version__
from ...binary.names import file_name
from ...model.results import FaultResult, Result
from ..fault.launch import replay_command
from . import text

_NO_VERSIONS = (
    "The versions of the machine where this happened are unavailable, because the evidence doesn't record them. "
    "Please add those of the GPU, the driver and the framework."
)


def _inline(words: str) -> str:
    return re.sub(r"[\\`*_\[\]<>|#@&~!$:]", r"\\\g<0>", text.plain(words))


def _fenced(*lines: str) -> list[str]:
    body = text.lines_to_text(lines)
    fence = "`" * max([3, *(len(run) + 1 for run in re.findall("`+", body))])
    return [f"{fence}text\n{body}\n{fence}"]


def _kernel(fault: FaultResult) -> list[str]:
    """Give the whole name, since a template's arguments say which instance it is. The text shortens it."""
    if kernel := fault.get("kernel") or (fault.get("library") or {}).get("kernel"):
        return ["## Kernel", *_fenced(kernel)]
    return ["## Function", *_fenced(fault["function"])] if fault["function"] else []


def _reproduction(fault: FaultResult) -> list[str]:
    if capture := fault.get("capture"):
        name = file_name(capture)
        needs = f"The file {_inline(name)} holds this one launch, with its code and data. It needs no program:"
        export = f"{replay_command(name)} --export reproducer    # for a C program that needs no cudafault"
        return ["## To reproduce it", needs, *_fenced(replay_command(name), export)]
    keeping = _fenced("cudafault run --out evidence -- PROGRAM ARGS...")
    return ["## To reproduce it", "No capture of the launch was kept. This keeps one, where it can:", *keeping]


def _versions(result: Result) -> list[str]:
    versions = {**result.get("versions", {}), "cudafault, which wrote this report": __version__}
    rows = [f"| {_inline(name)} | {_inline(version or 'unknown')} |" for name, version in versions.items()]
    table = "\n".join(["| Component | Version |", "|---|---|", *rows])
    return ["## Versions", *([] if result.get("versions") else [_NO_VERSIONS]), table]


def markdown(result: Result) -> str:
    first = next(iter(text.examined_first(result["faults"])), None)
    heading = text.title(first) if first else f"Verdict: {result['verdict']}"
    about = [*_kernel(first), *_reproduction(first)] if first else []
    faults: list[FaultResult] = [
        {**fault, "capture": None} for fault in result["faults"]
    ]  # its path is the sender's own
    body = _fenced(*text.result_lines({**result, "faults": faults}, with_runs=True))
    return "\n\n".join([f"# {_inline(heading)}", *body, *about, *_versions(result)])
