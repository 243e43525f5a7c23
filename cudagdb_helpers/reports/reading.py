"""Read a log of any kind into a Report."""

from __future__ import annotations

import io
import itertools
from typing import IO, Iterable

from ..errors import InputError
from . import decoding, layout, messages
from .model import Report
from .sanitizer import SanitizerReader
from .transcript import TranscriptReader
from .xml import ROOTS, read_xml

MAX_RANKS = 10_000


def read_file(path: str, report: Report | None = None) -> Report:
    """Read a log. Given a report, add to it."""
    with decoding.unpacked(path) as file:
        try:
            return read_stream(file, report)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None


def read_text(text: str) -> Report:
    return read_stream(io.BytesIO(text.encode(errors="replace")))


def read_stream(file: IO[bytes], report: Report | None = None) -> Report:
    report = report or Report()
    blocks = decoding.text_blocks(file)
    first = next((block for block in blocks if not block.isspace()), None)
    if first is None:
        raise InputError("the log is empty")
    root = ROOTS.search(first)
    if root and layout.MARKER not in first[: root.start()]:
        read_xml(itertools.chain([first[root.start() :]], blocks), report)
    else:
        _read_lines(itertools.chain([first], blocks), report)
    _merge_asserts(report)
    if report.fragment and not report.sites:  # little is known, but there was a fault
        report.add(report.fragment)
    messages.fold_late_errors(report)
    return report


def _read_lines(blocks: Iterable[str], report: Report) -> None:
    readers: dict[str, tuple[SanitizerReader, TranscriptReader]] = {}
    for rank, marked, text in layout.segments(blocks):
        pair = readers.get(rank)
        if pair is None:
            if len(readers) >= MAX_RANKS:  # prefixes that only looked like ranks, such as step counters
                for reader in readers.pop(next(name for name in readers if name)):
                    reader.finish()
            pair = readers[rank] = SanitizerReader(report, rank), TranscriptReader(report, rank)
        if marked:
            pair[0].marked(text)
        elif not pair[0].unmarked(text):
            pair[1].line(text)
    for pair in readers.values():
        for reader in pair:
            reader.finish()


def _merge_asserts(report: Report) -> None:
    """The tools report a failed assert again, from inside the assert function. Keep the program's own line."""
    asserts = {key: fault for key, fault in report.sites.items() if fault.first.kind == "assert"}
    printed = [fault for fault in asserts.values() if fault.first.headline == "Assertion failed"]
    for key, fault in asserts.items():
        if printed and fault.first.headline != "Assertion failed":
            where = (fault.first.block, fault.first.thread)
            twin = next((other for other in printed if where in other.samples), printed[0])
            twin.first.host_frames = twin.first.host_frames or fault.first.host_frames
            del report.sites[key]


def closing_notice(report: Report) -> None:
    """Say what a log without a fault amounts to, unless its notices already do."""
    if report.sites or report.notices:
        return
    if report.program_failed:
        message = "The program failed, and the log shows no GPU fault: its kernels may never have run."
        report.tell("program-failed", message, "Fix the program's own error, then: " + messages.FIND_IT)
    elif 0 < report.summaries < report.starts and not report.errors:
        message = f"The sanitizer started {report.starts} times, but only {report.summaries} of them reached a summary."
        report.tell("no-fault", message, messages.WHOLE_LOG)
    elif report.errors == 0:
        message = "The log reports 0 errors. An overrun into a neighbouring allocation or a pool would not show in it."
        report.tell("coverage", message, messages.FIND_IT)
    elif report.errors:
        message = f"The log counts {report.errors:,} errors but holds none of their records."
        report.tell("unreadable", message, messages.WHOLE_LOG)
    elif report.starts:
        report.tell(
            "no-fault", "The log shows no fault, but it ends before the sanitizer's summary.", messages.WHOLE_LOG
        )
    else:
        report.tell("no-fault", "The log holds no CUDA fault or sanitizer output.", messages.FIND_IT)
