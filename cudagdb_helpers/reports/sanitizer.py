"""The text that compute-sanitizer and cuda-memcheck print, line by line, for one process."""

from __future__ import annotations

import re
from functools import lru_cache
from typing import Any, Callable, NamedTuple

from ..names import is_library
from . import messages
from .frames import device_frame, host_frame
from .model import MAX_FRAMES, Allocation, Coords, Notice, Record, Report, next_order

_HEX = r"0x[0-9a-fA-F]{1,16}"
_NUMBER = r"\d[\d,.'\u2019 ]{0,30}?"
_TUPLE = r"\( ?(\d{1,10})(?:, ?(\d{1,10}))?(?:, ?(\d{1,10}))? ?\)"
_WHO = re.compile(rf"by thread {_TUPLE} in block {_TUPLE}")
_ADDRESS = re.compile(rf"(?:Address|Access (?:to|at)) ({_HEX})(?: is (.+))?$")
_NEAREST = re.compile(rf"and is .{{1,60}}? nearest allocation at ({_HEX}) of size ({_NUMBER}) bytes?")
_ACCESS = re.compile(
    rf"(Invalid|Uninitialized) __(\w+?)__ (?:memory )?([\w?-]+(?: atomic)?) of size ({_NUMBER})(?: bytes?|(?![\d,.]))"
)
_EXCEPTION = re.compile(
    r"(?:warp |lane )?(?:out-of-range (?:shared or local )?address|illegal (?:instruction|address)|misaligned"
    r" (?:shared or local )?address|invalid (?:pc|address space|managed memory access)|misaligned pc|assert$"
    r"|(?:user |hardware )?stack overflow|trace/breakpoint trap|malloc/free .{0,40}error|unknown error$)",
    re.IGNORECASE,
)
_SEVERITY = re.compile(r"(?:error|warn(?:ing)?|info): ?(?:\([^()]{0,40}\) )?", re.IGNORECASE)
_RACE = re.compile(r"(Race reported between|and) (Read|Write) access at (.+?)(?: \[(\d[\d,.]{0,20}) hazards?\])?$")
_HAZARD = re.compile(rf"Potential (\w+) hazard detected at __(\w+?)__ ({_HEX}) in block {_TUPLE}")
_HAZARD_THREAD = re.compile(rf"(Read|Write) Thread {_TUPLE}(?: \(block rank \d+\))? at (.+)")
_COMPLETE_FRAME = re.compile(rf"(?:\+{_HEX}|:\d+|\]|\)|^at {_HEX} in [^\s/\\]*\w)$")
_CONTINUES = ("in ", "of size", "at 0x", "bytes", "[", "is ", "and is")
_FIELD_STARTS = (
    "at ",
    "by thread",
    "Address 0x",
    "Access to 0x",
    "Access at 0x",
    "and is ",
    "Device Frame",
    "Host Frame",
)
_HEADER_STARTS = ("Invalid __", "Uninitialized __", "Barrier error", "Race reported", "Error: Race", "Use-after-free")
_MAX_CONTINUATIONS = 40
_MAX_CALLERS = 2  # a launch's first is the kernel's own host stub


class _Field(NamedTuple):
    apply: Callable[[SanitizerReader, Any], None]
    value: Any
    complete: bool = True


def number(text: str) -> int:
    """A whole number with its digits grouped in any locale's way."""
    return int(text) if text.isdigit() else int(re.sub(r"\D", "", text))


def _coords(x: str, y: str | None, z: str | None) -> Coords:
    return int(x), int(y or 0), int(z or 0)


def header(text: str) -> dict[str, Any] | None:
    """The fields of a record that starts with this line, if one does."""
    if match := _ACCESS.match(text):
        access = next((word for word in ("atomic", "read", "write") if word in match[3]), None)
        return {
            "kind": "memcheck" if match[1] == "Invalid" else "initcheck",
            "headline": match[0],
            "space": match[2].replace("remote_", ""),
            "access": access,
            "size": number(match[4]),
        }
    if text.startswith("Barrier error"):
        return {"kind": "synccheck", "headline": text, "problem": text.partition(". ")[2].rstrip(".") or None}
    if _EXCEPTION.match(text):
        return {"kind": "assert" if "assert" in text.lower() else "memcheck", "headline": text, "problem": text}
    return None


class SanitizerReader:
    def __init__(self, report: Report, rank: str) -> None:
        self.report, self.rank = report, rank or None
        self.record: Record | None = None
        self._held: _Field | None = None
        self._text, self._order = "", 0
        self._more: list[str] = []
        self._aside = False  # inside a message that is not a fault, whose lines are passed over
        self._failed_call: Notice | None = None  # the API error whose backtrace is being read
        self._callers = 0
        self._cut = False  # the last record was broken off, so this one's lines may be its
        self._stray: str | None = None  # a line that may be the header of a kind of record we don't know

    def marked(self, text: str) -> None:
        if self._held:
            self._release()
        self._held, self._text, self._order = _classify(text), text, next_order()

    def unmarked(self, text: str) -> bool:
        """Take a line that has no marker, if it belongs to a record. It may also continue the last line."""
        held = self._held
        continues = held is not None and (not held.complete or text.startswith(("in ", "bytes", "[")))
        if text.startswith(_HEADER_STARTS) or (
            text.startswith(_FIELD_STARTS)
            and not (continues and text.startswith("at 0x") and self._text.startswith("and is"))
            and (held or self.record or text.startswith("by thread") or "+0x" in text or text.startswith("at 0x"))
        ):
            self.marked(text)
            return True
        if continues and len(self._more) < _MAX_CONTINUATIONS:
            self._more.append(text)
        return False

    def finish(self) -> None:
        if self._held:
            self._release()
        self._end(None)

    def _release(self) -> None:
        field, self._held = self._held, None
        assert field is not None
        if self._more:
            more, self._more, text = self._more, [], self._text
            best = field
            for piece in more:
                if best.complete and not piece.startswith(_CONTINUES):
                    break
                in_path = re.search(r"[/\\][^ :]*$", text[-300:]) and not piece.startswith(_CONTINUES)
                text += piece if in_path else " " + piece
                if (longer := _classify(text)).complete:
                    best = longer
            field = best
        field.apply(self, field.value)

    def _end(self, _: object) -> None:
        record, self.record, self._aside, self._stray = self.record, None, False, None
        self._failed_call, self._callers = None, 0
        if record is None:
            return
        located = record.frames and (record.thread is not None or record.kind == "racecheck")
        self._cut = not located
        if located or (record.headline and record.thread is not None):
            self.report.add(record)
        else:
            self.report.unreadable += 1
            if record.headline and not self.report.fragment:
                self.report.fragment = record
            thread = record.thread and "thread ({},{},{})".format(*record.thread)
            known = record.headline or record.frame.function or record.address or thread
            message = "A record is cut off or mixed with another" + (f": {known[:200]}" if known else ".")
            self.report.tell("unreadable", message, messages.WHOLE_LOG)

    def _blank(self, _: object) -> None:
        self._end(None)
        self._cut = False

    def _start(self, fields: dict[str, Any]) -> None:
        self._end(None)
        self.record = Record(rank=self.rank, order=self._order, **fields)

    def _open(self, repeated: bool) -> Record:
        """The record that a field belongs to. A field that it already has starts another."""
        if self.record is not None and repeated:
            if self._cut:  # two processes' lines alternate, and nothing tells whose is whose
                self.record.frames, self.record.thread = [], None
            self._end(None)
        if self.record is None:
            self.record = Record(rank=self.rank, headline=self._stray, problem=self._stray)
            self._aside, self._stray = False, None
        return self.record

    def _at(self, frame: Any) -> None:
        record = self.record
        self._open(record is not None and bool(record.frames or record.thread)).frames.append(frame)

    def _who(self, where: tuple[Coords, Coords]) -> None:
        record = self._open(self.record is not None and self.record.thread is not None)
        record.thread, record.block = where

    def _address(self, value: tuple[str, str | None]) -> None:
        if not self._aside:
            record = self._open(self.record is not None and self.record.address is not None)
            record.address, record.problem = value[0], value[1] or record.problem

    def _nearest(self, allocation: Allocation) -> None:
        if self.record and self.record.allocation is None:
            self.record.allocation = allocation

    def _device_frame(self, frame: Any) -> None:
        frames = self.record.frames if self.record else None
        if frames and len(frames) < MAX_FRAMES and frames[-1][:3] != frame[:3]:
            frames.append(frame)

    def _host_frame(self, frame: Any) -> None:
        if self.record and len(self.record.host_frames) < MAX_FRAMES:
            self.record.host_frames.append(frame)
        call = self._failed_call
        if call and frame.file and self._callers < _MAX_CALLERS and not is_library(frame.function, frame.file):
            lead = f"{(call['message'] or '')[:-1]}," if self._callers else f"{call['message']} It was called"
            call["message"] = f"{lead} from {frame.file[-200:]}:{frame.line}."
            self._callers += 1

    def _race(self, value: tuple[bool, str, Any, int]) -> None:
        first, access, frame, hazards = value
        if first:
            self._start(
                {"kind": "racecheck", "headline": "Race", "space": "shared", "access": access, "count": hazards}
            )
            self._open(False).frames.append(frame)
        elif self.record and len(self.record.partners) < MAX_FRAMES:
            self.record.count = hazards + self.record.count * bool(self.record.partners)
            self.record.partners.append((access, frame))

    def _hazard_thread(self, value: tuple[str, Coords, Any]) -> None:
        record = self._open(False)
        if record.frames:
            record.partners.append((value[0], value[2]))
        else:
            record.kind, record.access, record.thread, record.frames = "racecheck", value[0], value[1], [value[2]]

    def _other(self, text: str) -> None:
        told = len(self.report.notices)
        if text.startswith(("Invalid __", "Uninitialized __")):
            self._start({"headline": text, "kind": "memcheck" if text.startswith("I") else "initcheck"})
        elif messages.sanitizer_message(self.report, text):
            new = self.report.notices[told:]
            self._end(None)
            self._aside = True
            self._failed_call = next((one for one in new if one["category"] == "api-error"), None)
        elif self.record is None and not self._aside:
            self._stray = text[:200]

    def _ignore(self, _: object) -> None:
        pass


def _classify(text: str) -> _Field:
    """The lines that differ from thread to thread are matched directly; the rest repeat, and are cached."""
    if match := _WHO.match(text):
        x, y, z, block_x, block_y, block_z = match.groups()
        return _Field(SanitizerReader._who, (_coords(x, y, z), _coords(block_x, block_y, block_z)))
    if match := _ADDRESS.match(text):
        complete = match[2] is None or match[2].endswith(("bounds", "misaligned", "d"))
        return _Field(SanitizerReader._address, match.groups(), complete)
    if match := _NEAREST.match(text):
        return _Field(SanitizerReader._nearest, _allocation(match[1], match[2]))
    return _classify_repeating(text)


@lru_cache(maxsize=256)
def _allocation(start: str, size: str) -> Allocation:
    return Allocation(int(start, 16), number(size))


@lru_cache(maxsize=1024)
def _classify_repeating(text: str) -> _Field:
    reader = SanitizerReader
    if not text:
        return _Field(reader._blank, None)
    if text.startswith("at "):
        whole = text.count("(") == text.count(")") and _COMPLETE_FRAME.search(text)
        return _Field(reader._at, device_frame(text[3:]), bool(whole))
    if text.startswith("Device Frame"):
        return _Field(reader._device_frame, device_frame(text[13:]), bool(_COMPLETE_FRAME.search(text)))
    if text.startswith("Host Frame"):
        return _Field(reader._host_frame, host_frame(text[11:].strip()), "[0x" in text or text[-1].isdigit())
    if text.startswith(("Saved host", "in ", "Current Value")):
        return _Field(reader._ignore, None)
    if text == "at" or text.startswith(("by thread", "and is", "Address", "Access to", "Access at")):
        return _Field(reader._ignore, None, complete=False)
    severity = _SEVERITY.match(text)
    plain = text[severity.end() :] if severity else text
    if fields := header(plain):
        return _Field(reader._start, fields)
    if match := _RACE.match(plain):
        value = (match[1] != "and", match[2].lower(), device_frame(match[3]), number(match[4] or "1"))
        return _Field(reader._race, value, bool(_COMPLETE_FRAME.search(text)))
    if match := _HAZARD.match(plain):
        fields = {"kind": "racecheck", "headline": f"{match[1]} hazard", "space": match[2], "address": match[3]}
        return _Field(reader._start, {**fields, "block": _coords(*match.groups()[3:])})
    if match := _HAZARD_THREAD.match(plain):
        return _Field(reader._hazard_thread, (match[1].lower(), _coords(*match.groups()[1:4]), device_frame(match[5])))
    return _Field(reader._other, text, messages.is_whole(text))
