"""Assembles the lines that compute-sanitizer and cuda-memcheck print for one process into records."""

from __future__ import annotations

import re
from typing import Any, Callable

from ..binary.ownership import is_library
from ..model.remarks import Remark, RemarkKind
from ..model.reports import (
    MAX_FRAMES,
    MAX_NOTES,
    Allocation,
    Coords,
    FailedCall,
    Frame,
    HostEvent,
    RaceAccess,
    Record,
    Report,
    next_order,
)
from . import endings, messages
from .fields import Field, Part, classify

_CONTINUES = ("in ", "of size", "at 0x", "bytes", "[", "is ", "and is")
_FIELD_STARTS = (
    "at ", "by thread", "Address 0x", "Access to 0x", "Access at 0x", "and is ", "Device Frame", "Host Frame",
    "Saved host", "Barrier is located", "and Read access", "and Write access", "Read Thread (", "Write Thread (",
)  # fmt: skip
_HEADER_STARTS = (
    "Invalid __", "Uninitialized __", "Potential invalid __", "Barrier error", "Race reported", "Error: Race",
    "Warning: Race reported", "Program hit cuda", *messages.HOST_SIDE,
)  # fmt: skip
_NOT_ERRORS = ("Warning", "WARN", "Info", "INFO")
_MAX_CONTINUATIONS = 40
_MAX_CALLERS = 2  # the first frame of a launch is only the kernel's host stub


def add_host_side(report: Report, record: Record) -> None:
    """Add a record that has host stacks and no thread."""
    if report.add(record).first is record:
        report.add_message(record)


class SanitizerReader:
    def __init__(self, report: Report, rank: str) -> None:
        self.report, self.rank = report, rank or None
        self.record: Record | None = None
        self._held: Field | None = None  # the latest line, kept back in case the next one continues it
        self._held_text, self._held_order = "", 0
        self._continuations: list[str] = []
        self._in_message = False  # inside a message that is not a fault, whose lines are skipped
        self._failed_call: FailedCall | None = None  # the API error whose backtrace is being read
        self._remark: Remark | None = None  # a leak or the like, whose other lines are being read
        self._stack: list[Frame] = []  # the backtrace that the latest host frame went into
        self._host_event = HostEvent.USED  # what the host was doing in the current backtrace
        self._follows_broken = False  # the last record was cut off, so these lines may belong to it
        self._unknown_header: str | None = None  # a line that may start a record of an unknown kind

    def marked(self, text: str) -> None:
        self._parse_held_line()
        self._held, self._held_text, self._held_order = classify(text), text, next_order()

    def unmarked(self, text: str) -> bool:
        """Read a line that lacks the sanitizer's marker, and return whether it is part of a record."""
        held = self._held
        continues = held is not None and (not held.is_complete or text.startswith(("in ", "bytes", "[")))
        ends_allocation = continues and text.startswith("at 0x") and self._held_text.startswith("and is")
        is_header = text.startswith(_HEADER_STARTS) or " hazard detected at __" in text
        if is_header or (self._is_field(text) and not ends_allocation):
            self.marked(text)
            return True
        if continues and len(self._continuations) < _MAX_CONTINUATIONS:
            self._continuations.append(text)
        return False

    def finish(self) -> None:
        self._parse_held_line()
        self._end_record()

    def _is_field(self, text: str) -> bool:
        """Return whether an unmarked line is a record's field. Outside a record it must be unmistakable."""
        is_unmistakable = text.startswith(("by thread", "at 0x")) or "+0x" in text
        return text.startswith(_FIELD_STARTS) and bool(self._held or self.record or is_unmistakable)

    def _parse_held_line(self) -> None:
        field, self._held = self._held, None
        if field:
            field = self._continued(field) if self._continuations else field
            _READERS[field.part](self, field.value)

    def _continued(self, field: Field) -> Field:
        """Return the longest complete field that the held line makes with the lines after it."""
        pieces, self._continuations, text = self._continuations, [], self._held_text
        for piece in pieces:
            if field.is_complete and not piece.startswith(_CONTINUES):
                break
            in_path = re.search(r"[/\\][^ :]*$", text[-300:]) and not piece.startswith(_CONTINUES)
            text += piece if in_path else " " + piece
            if (longer := classify(text)).is_complete:
                field = longer
        return field

    def _end_record(self) -> None:
        record, self.record, self._in_message, self._unknown_header = self.record, None, False, None
        self._failed_call, self._host_event = None, HostEvent.USED
        if self._remark:
            self.report.add_message(self._remark._replace(host_frames=tuple(self._stack)))
        self._remark, self._stack = None, []
        if record is None:
            return
        is_located = record.frames and (record.thread is not None or record.kind == "racecheck")
        self._follows_broken = not is_located and record.headline not in messages.HOST_SIDE
        if is_located or (record.headline and record.thread is not None):
            self.report.understood += 1
            if self.report.add(record).first is record and record.host_stacks:
                self.report.add_message(record)
        elif record.headline in messages.HOST_SIDE:
            self.report.understood += 1
            add_host_side(self.report, record)
        else:
            self._add_broken(record)

    def _add_broken(self, record: Record) -> None:
        self.report.unreadable += 1
        if record.headline and not self.report.fragment:
            self.report.fragment = record
        thread = record.thread and "thread ({},{},{})".format(*record.thread)
        known = record.headline or record.frame.function or record.address or thread
        self.report.add_message(Remark(RemarkKind.CUT_RECORD, (known or "")[:200]))

    def _blank(self, _: None) -> None:
        """End the record, unless it is about a stream-ordered allocation: more backtraces follow those."""
        if not self.record or self.record.problem not in messages.HOST_SIDE:
            self._end_record()
        self._follows_broken = False

    def _start_record(self, fields: dict[str, Any]) -> None:
        self._end_record()
        self.record = Record(rank=self.rank, order=self._held_order, **fields)
        self.record.frames = list(self.record.frames)  # the fields of a line that repeats are shared

    def _record_for_field(self, is_repeated: bool = False) -> Record:
        """Return the record that a field belongs to. A field that it already has starts a new one."""
        if self.record is not None and is_repeated:
            if self._follows_broken:  # two processes' lines alternate, and nothing tells whose is whose
                self.record.frames, self.record.thread = [], None
            self._end_record()
        if self.record is None:
            self.record = Record(rank=self.rank, headline=self._unknown_header, problem=self._unknown_header)
            self._in_message, self._unknown_header = False, None
        return self.record

    def _place(self, frame: Frame) -> None:
        record = self.record
        self._record_for_field(record is not None and bool(record.frames or record.thread)).frames.append(frame)

    def _thread(self, where: tuple[Coords, Coords]) -> None:
        record = self._record_for_field(self.record is not None and self.record.thread is not None)
        record.thread, record.block = where

    def _address(self, value: tuple[str, str | None]) -> None:
        if not self._in_message:
            record = self._record_for_field(self.record is not None and self.record.address is not None)
            record.address = value[0]
            if record.headline not in messages.HOST_SIDE:
                record.problem = value[1] or record.problem

    def _allocation(self, allocation: Allocation) -> None:
        if not self._in_message:
            record = self._record_for_field()
            record.allocation = record.allocation or allocation

    def _device_frame(self, frame: Frame) -> None:
        frames = self.record.frames if self.record else None
        if frames and len(frames) < MAX_FRAMES and frames[-1][:3] != frame[:3]:
            frames.append(frame)

    def _host_stack(self, event: HostEvent) -> None:
        self._host_event = event
        if self._unknown_header and not self.record and not self._unknown_header.startswith(_NOT_ERRORS):
            self.report.unknown_records += 1
            self.report.add_message(Remark(RemarkKind.UNKNOWN_ERROR, self._unknown_header[:200]))
            self._in_message, self._unknown_header = True, None

    def _host_frame(self, frame: Frame) -> None:
        if record := self.record:
            is_launch = self._host_event is HostEvent.USED and record.headline not in messages.HOST_SIDE
            self._stack = record.host_frames if is_launch else record.host_stacks.setdefault(self._host_event, [])
        elif self._failed_call:
            self._stack = self._failed_call.host_frames
        if len(self._stack) < MAX_FRAMES:
            self._stack.append(frame)
        call = self._failed_call
        if call and frame.file and len(call.callers) < _MAX_CALLERS and not is_library(frame.function, frame.file):
            call.callers.append(frame)

    def _module(self, path: str) -> None:
        if self._stack and not self._stack[-1].module:
            self._stack[-1] = self._stack[-1]._replace(module=path)

    def _race(self, racing: tuple[bool, str, Frame, int, str | None]) -> None:
        is_first, access, frame, hazards, rating = racing
        if is_first:
            fields = {"kind": "racecheck", "headline": "Race", "space": "shared", "rating": rating}
            self._start_record({**fields, "access": access, "count": hazards, "frames": [frame]})
        elif self.record and len(self.record.partners) < MAX_FRAMES:
            self.record.count = hazards + (self.record.count if self.record.partners else 0)
            self.record.partners.append(RaceAccess(access, frame))

    def _hazard_thread(self, hazard: tuple[str, Coords, Frame]) -> None:
        record, (access, thread, frame) = self._record_for_field(), hazard
        if record.frames:
            record.partners.append(RaceAccess(access, frame, thread))
        else:
            record.kind, record.frames, record.access, record.thread = "racecheck", [frame], access, thread

    def _message(self, text: str) -> None:
        if text.startswith(("Invalid __", "Uninitialized __")):
            self._start_record({"headline": text, "kind": "memcheck" if text.startswith("I") else "initcheck"})
        elif call := messages.failed_call(text):
            self._end_record()
            self.report.understood += 1
            self.report.add_call(call)
            self._in_message, self._failed_call = True, call
        elif remark := messages.counted_remark(text):
            self._end_record()
            self.report.understood += 1
            self._in_message, self._remark = True, remark
        elif messages.sanitizer_message(self.report, text):
            self._end_record()
            self._in_message = messages.may_have_more_lines(text)
        elif self.record is None and not self._in_message:
            if ending := endings.recognise(text):  # a test runner's rule of equals signs looks like the marker
                self.report.add_ending(ending, text[:200])
            self._unknown_header = self._unknown_header or text[:200]
        elif self.record and self.record.host_stacks:  # backtraces are the last part of a record
            self._end_record()
            self._unknown_header = text[:200]
        else:
            self._note(text[:200])

    def _note(self, text: str) -> None:
        """Keep a line of a record that is none of its known fields."""
        if self.record and not self.record.host_frames and len(self.record.notes) < MAX_NOTES:
            self.record.notes.append(text)
        elif self._remark and not self._stack and len(self._remark.notes) < MAX_NOTES:
            self._remark = self._remark._replace(notes=(*self._remark.notes, text))


_READERS: dict[Part, Callable[[SanitizerReader, Any], None]] = {
    Part.HEADER: SanitizerReader._start_record,
    Part.PLACE: SanitizerReader._place,
    Part.THREAD: SanitizerReader._thread,
    Part.ADDRESS: SanitizerReader._address,
    Part.ALLOCATION: SanitizerReader._allocation,
    Part.DEVICE_FRAME: SanitizerReader._device_frame,
    Part.HOST_STACK: SanitizerReader._host_stack,
    Part.HOST_FRAME: SanitizerReader._host_frame,
    Part.MODULE: SanitizerReader._module,
    Part.RACE: SanitizerReader._race,
    Part.HAZARD_THREAD: SanitizerReader._hazard_thread,
    Part.BLANK: SanitizerReader._blank,
    Part.FILLER: lambda reader, _: None,
    Part.MESSAGE: SanitizerReader._message,
}
