"""Reads a log of any kind into a Report."""

from __future__ import annotations

import io
import itertools
import os
from typing import IO, Iterable, Sequence

from ..binary import decoding
from ..model.errors import InputError
from ..model.reports import MAX_NOTES, MAX_PROCESSES, Report
from . import api_errors, asserts, layout
from .exports import MARKER
from .runtimes import RuntimeReader
from .sanitizer import SanitizerReader
from .transcript import TranscriptReader
from .xml import ROOTS, read_xml


def read_file(path: str, report: Report | None = None) -> Report:
    """Read a log into a new report, or add it to the given one."""
    with decoding.unpacked(path) as file:
        try:
            decoding.check_size(file)
            report = read_stream(file, report)
        except InputError as error:
            raise InputError(f"{path}: {error}") from None
    if (folder := os.path.dirname(path)) not in report.folders:
        report.folders.append(folder)
    return report


def read_files(paths: Sequence[str]) -> tuple[Report, dict[str, InputError]]:
    """Return one report of all the readable logs, and the error of each other log."""
    report, refused = Report(), {}
    for path in paths:
        try:
            read_file(path, report)
        except InputError as error:
            refused[path] = error
    if refused:  # a log that was refused halfway has left some of its records
        report, more = read_files([path for path in paths if path not in refused])
        refused.update(more)
    return report, refused


def read_text(text: str) -> Report:
    return read_stream(io.BytesIO(text.encode(errors="replace")))


def read_stream(file: IO[bytes], report: Report | None = None) -> Report:
    report = report or Report()
    blocks = decoding.text_blocks(file)
    first = next((block for block in blocks if not block.isspace()), None)
    if first is None:
        raise InputError("the log is empty")
    root = ROOTS.search(first)
    if root and MARKER not in first[: root.start()]:
        read_xml(itertools.chain([first[root.start() :]], blocks), report)
    else:
        _read_lines(itertools.chain([first], blocks), report)
    _merge_asserts(report)
    if report.fragment and not report.sites:  # little is known, but there was a fault
        report.add(report.fragment)
    for call in report.failed_calls.values():
        call.problem = api_errors.problem_of(call)
    report.logs += 1
    return report


def _read_lines(blocks: Iterable[str], report: Report) -> None:
    readers: dict[str, tuple[SanitizerReader, TranscriptReader]] = {}
    runtimes = RuntimeReader(report)
    for rank, marked, text in layout.segments(blocks):
        pair = readers.get(rank)
        if pair is None:
            if len(readers) >= MAX_PROCESSES:  # prefixes that only looked like ranks, such as step counters
                for reader in readers.pop(next(name for name in readers if name)):
                    reader.finish()
            pair = readers[rank] = SanitizerReader(report, rank), TranscriptReader(report, rank, runtimes)
        if marked:
            pair[0].marked(text)
        elif not pair[0].unmarked(text):
            pair[1].line(text)
    for pair in readers.values():
        for reader in pair:
            reader.finish()
    runtimes.finish()


def _merge_asserts(report: Report) -> None:
    """Drop a tool's report of a failed assert if the program printed it too, since the program's has the line."""
    failed = {key: fault for key, fault in report.sites.items() if fault.first.kind == "assert"}
    printed = [fault for fault in failed.values() if fault.first.headline == asserts.HEADLINE]
    for key, fault in failed.items():
        if printed and fault.first.headline != asserts.HEADLINE:
            where = (fault.first.block, fault.first.thread)
            same_assert = next((other for other in printed if where in other.samples), printed[0])
            same_assert.first.host_frames = same_assert.first.host_frames or fault.first.host_frames
            if fault.first.runtime and fault.first.problem and len(same_assert.first.notes) < MAX_NOTES:
                same_assert.first.notes.append(fault.first.problem)
            del report.sites[key]
