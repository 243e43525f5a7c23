"""Reads the messages whose formats are listed in `formats.py`, and adds what each one means to a report."""

from __future__ import annotations

import re
from dataclasses import dataclass, field
from typing import Callable

from ..model.kinds import Kind
from ..model.remarks import Xid
from ..model.reports import MAX_FRAMES, Coords, FailedCall, Frame, Record, Report, Witness, next_order
from ..model.timeouts import Progress, Wait
from . import api_errors, asserts
from .formats import FORMATS, Format, Meaning
from .program import ProgramReader, process_named_in

_MAX_WRAPPED_LINES = 6
_MAX_OPEN = 256


@dataclass
class Message:
    """Collects the fields of one message, line by line."""

    format: Format
    prefix: str  #: what its lines start with, which may name a rank
    opening: str
    fields: dict[str, str] = field(default_factory=dict)
    frames: list[Frame] = field(default_factory=list)
    lines: list[str] = field(default_factory=list)
    taken: list[str] = field(default_factory=list)  #: those of its lines that gave it a field
    misses: int = 0  #: lines since the latest that added to it
    order: int = field(default_factory=next_order)

    def takes(self, text: str) -> bool:
        """Read a line, and return whether it adds anything."""
        if self.format.frame and (match := re.search(self.format.frame, text)):
            self.frames += [_frame(match.groupdict())][: MAX_FRAMES - len(self.frames)]
            return True
        known, self.lines = len(self.fields), [*self.lines, text][-_MAX_WRAPPED_LINES:]
        for whole in dict.fromkeys([text, *_unwrapped(self.lines)]):
            for part in self.format.parts:
                self.add(re.search(part, whole))
        self.misses = 0 if len(self.fields) > known else self.misses + 1
        self.taken += [] if self.misses else [text]
        return len(self.fields) > known

    def add(self, match: re.Match[str] | None) -> None:
        if match:
            self.fields = {**{name: text for name, text in match.groupdict().items() if text}, **self.fields}

    def number(self, name: str) -> int | None:
        text = self.fields.get(name)
        return None if text is None else int(text, 16 if "x" in text else 10)

    def point(self, name: str) -> Coords | None:
        numbers = (
            re.findall(r"\d+", self.fields.get(name, ""))
            or re.findall(r"\d+", self.fields.get(f"{name}_zyx", ""))[::-1]
        )
        if not numbers:
            return None
        x, y, z = (max(0, int(number) - self.format.counts_from) for number in numbers)
        return x, y, z

    @property
    def process(self) -> str | None:
        """Return its process as `rank 3` or `process 8812`. A rank that it only tells of is not its own."""
        own = self.opening.partition(self.format.hint)[0]
        own = re.sub(r"Ranks? [\d, ]+$", "", own) if "absent" in self.fields else own
        return f"rank {self.fields['rank']}" if "rank" in self.fields else process_named_in(f"{self.prefix} {own}")

    def record(self, kind: Kind, headline: str, problem: str | None) -> Record:
        frames = self._own_frames() or list(filter(any, [_frame(self.fields)]))
        record = Record(kind.value, headline, problem=problem, frames=frames, order=self.order)
        record.block, record.thread = self.point("block"), self.point("thread")
        record.host_frames += filter(any, [_frame(self.fields, "launch_")])
        record.rank = self.fields.get("rank", self.prefix) or None
        record.runtime, record.counts_from = self.format.runtime, self.format.counts_from
        return record

    def _own_frames(self) -> list[Frame]:
        """Return the stack from its first frame outside the runtime, or all of it if there is none."""
        frames = [frame for frame in self.frames if frame.line]
        own = (n for n, frame in enumerate(frames) if not re.search(self.format.internals or "", frame.file or ""))
        return frames[next(own, 0) :]


def _unwrapped(lines: list[str]) -> list[str]:
    """Return what the lines may have been, if they were broken between words or within them."""
    *earlier, last = lines
    return [first.join(earlier) + second + last for first in ("", " ") for second in ("", " ")] if earlier else []


def _frame(fields: dict[str, str], role: str = "") -> Frame:
    function, file, line = (fields.get(role + name) for name in ("function", "file", "line"))
    return Frame(function, file, int(line) if line else None)


def _add_as_plain_output(report: Report, message: Message) -> None:
    """Read the lines of a message that has too few fields to mean anything, since they may still show a failure."""
    reader = ProgramReader(report, message.prefix)
    for text in message.taken:
        reader.line(text)
    reader.finish()


def _add_failed_check(report: Report, message: Message) -> None:
    condition, name, reason = map(message.fields.get, ("condition", "name", "reason"))
    record = message.record(Kind.ASSERT, name or asserts.HEADLINE, condition or reason)
    record.notes += filter(None, [condition and reason, message.fields.get("note")])
    report.add(record)


def _add_failed_call(report: Report, message: Message) -> None:
    fields, code = message.fields, message.number("code")
    error = fields.get("error") or (code and api_errors.name_of(code))
    if not error:
        return _add_as_plain_output(report, message)
    call = FailedCall(error, Witness.PROGRAM, api_errors.is_late(f"{error}, CUDA error {code}"), fields.get("call"))
    call.description, call.traps = fields.get("detail"), message.format.traps
    call.callers += [_frame(fields)] if "file" in fields else []
    call.processes += filter(None, [message.process])
    report.is_long_job |= bool(call.processes)
    report.add_call(call)
    if call.is_late and call.callers and "region" in fields:
        report.add(message.record(Kind.EXCEPTION, fields["detail"], fields["detail"]))


def _add_timeout(report: Report, message: Message) -> None:
    ms, timeouts = message.number("ms"), report.timeouts
    wait = Wait(
        message.format.runtime, message.fields.get("operation"), message.number("number"), message.number("elements")
    )
    timeouts.add(message.process, wait)
    if seconds := ms / 1000 if ms else message.number("seconds"):
        timeouts.seconds.setdefault(wait.reporter, seconds)
    timeouts.absent.update(map(int, re.findall(r"\d{1,6}", message.fields.get("absent", ""))))
    timeouts.traps |= message.format.traps


def _add_progress(report: Report, message: Message) -> None:
    started, finished = (int(message.fields[name]) for name in ("started", "finished"))
    report.timeouts.add_progress(message.process, Progress(started, finished, message.fields.get("group")))
    if "number" in message.fields:
        report.timeouts.add(message.process, Wait(message.format.runtime, number=message.number("number")))
    elif "timed_out" in message.fields:
        other = message.fields.get("other")
        report.timeouts.add(other and f"rank {other}", Wait(message.format.runtime))
    else:
        _add_as_plain_output(report, message)


def _add_interruption(report: Report, message: Message) -> None:
    record, earlier = message.record(Kind.HANG, "", message.fields.get("source")), report.interrupted
    if "breakpoint" not in message.fields and (record.frames or not (earlier and earlier.frames)):
        report.interrupted = record
    _add_as_plain_output(report, message)


def _add_xid(report: Report, message: Message) -> None:
    fields, code, pid = message.fields, message.number("code"), message.number("pid")
    if code is None:
        return _add_as_plain_output(report, message)
    xid = Xid(
        code,
        fields["gpu"],
        is_switch="switch" in fields,
        cause=None if "switch" in fields else message.number("cause"),
        exception=fields.get("exception"),
        address=fields.get("address", "").replace("_", "") or None,
        direction=fields.get("direction", "").lower() or None,
        process=None if pid is None else (fields["name"], pid),
    )
    report.add_message(xid)


_ADDERS: dict[Meaning, Callable[[Report, Message], None]] = {
    Meaning.FAILED_CHECK: _add_failed_check,
    Meaning.FAILED_CALL: _add_failed_call,
    Meaning.TIMEOUT: _add_timeout,
    Meaning.PROGRESS: _add_progress,
    Meaning.INTERRUPTED: _add_interruption,
    Meaning.XID: _add_xid,
}


class RuntimeReader:
    """Reads for all of a log's processes, since the rest of a wrapped line has lost its process's prefix."""

    def __init__(self, report: Report) -> None:
        self._report = report
        self.open: dict[str, Message] = {}  #: by prefix, with the latest last

    def opens(self, prefix: str, text: str, previous: str) -> bool:
        """Start a message if the line is the first of one."""
        for format in FORMATS:
            if format.hint in text and (match := re.search(format.opening, text)):
                self._close(prefix if len(self.open) < _MAX_OPEN or prefix in self.open else next(iter(self.open)))
                message = self.open[prefix] = Message(format, prefix, text)
                message.add(match)
                message.add(re.search(format.earlier, previous) if format.earlier else None)
                message.takes(f"{prefix} {text}")
                message.misses, message.taken = 0, [text]
                return True
        return False

    def continues(self, prefix: str, text: str) -> bool:
        """Offer a line to its process's message or, if it has no prefix, to the latest message."""
        message = self.open.get(prefix) or (None if prefix else next(reversed(self.open.values()), None))
        if message is None:
            return False
        is_taken = message.takes(text)
        if message.misses > message.format.patience:
            self._close(message.prefix)
        return is_taken

    def finish(self) -> None:
        for prefix in list(self.open):
            self._close(prefix)

    def _close(self, prefix: str) -> None:
        if message := self.open.pop(prefix, None):
            _ADDERS[message.format.meaning](self._report, message)
