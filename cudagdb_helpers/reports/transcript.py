"""Lines without the sanitizer's marker: device asserts, cuda-gdb transcripts and messages."""

from __future__ import annotations

import re
from collections import deque

from . import messages
from .model import Coords, Frame, Record, Report

_TRIPLE = r"(\d{1,10}), ?(\d{1,10}), ?(\d{1,10})"
_WORTH_A_LOOK = re.compile(
    r"CUDA|cuda[A-Z]|CUDBG|rror|Xid|coredump:|launch failure|illegal |misaligned|assert|exception was"
    r"|running|ABI version|ptrace|SEGV|Segmentation|139|Traceback|Python|^#\d|Cannot access|Failed to"
    r"|_STATUS_|kernel image|invalid (?:configuration|device)|too many resources|timed out|unsupported toolchain"
)
_ASSERT = re.compile(rf"block: \[{_TRIPLE}\], thread: \[{_TRIPLE}\] Assertion [`'\u2018]?(.*?)[`'\u2019]? failed")
_ASSERT_PLACE = re.compile(r":(\d{1,9}): ")
_EXCEPTION = re.compile(r"CUDA Exception: (.+)|received signal CUDA_EXCEPTION_\d+, ([^.]+)")
_TRIGGER = re.compile(r"exception was triggered at PC 0x[0-9a-f]+(.*)")
_FOCUS = re.compile(rf"focus (?:set )?to CUDA kernel .{{0,60}}?block \({_TRIPLE}\), thread \({_TRIPLE}\)")
_FRAME = re.compile(r"(?:#\d+ +)?(?:0x[0-9a-f]+ in )?(\S.*?)(?:<<<\(| \()")
_AT = re.compile(r"(?:^| )at (\S+):(\d{1,9})")
_PLACE = re.compile(r"\(([^()]+):(\d{1,9})\)$")
_MI_TEXT = re.compile(r'[~&]"(.*)"$')
_MI_FOCUS = re.compile(rf'blockIdx="\({_TRIPLE}\)",threadIdx="\({_TRIPLE}\)"')
_MI_FIELD = re.compile(r'\b(function|func|filename|file|line|signal-meaning)="([^"]{0,2000})"')
_PATIENCE = 6


def _coordinates(match: re.Match[str]) -> tuple[Coords, Coords]:
    x, y, z, thread_x, thread_y, thread_z = map(int, match.groups()[:6])
    return (x, y, z), (thread_x, thread_y, thread_z)


class TranscriptReader:
    def __init__(self, report: Report, rank: str) -> None:
        self.report, self.rank = report, rank or None
        self._exception: Record | None = None
        self._waited = 0
        self._unfinished = ""
        self._last_assert = Frame()
        self._recent: deque[str] = deque(maxlen=8)
        self._begun_assert: str | None = None

    def line(self, text: str) -> None:
        if text[0] in "~&" and (quoted := _MI_TEXT.match(text)):
            for part in quoted[1].replace('\\"', '"').split("\\n"):
                if part.strip():
                    self.line(part.strip())
            return
        if text.startswith("*stopped") and "CUDA_EXCEPTION" in text and (focus := _MI_FOCUS.search(text)):
            self._stopped_in_mi(text, focus)
            return
        if self._is_assert(text):
            return
        if self._unfinished:
            text, self._unfinished = f"{self._unfinished} {text}".strip(), ""
        elif len(text) < 2000 and _is_unfinished(text):
            self._unfinished = text
            return
        if self._exception and self._follow(self._exception, text):
            return
        if not _WORTH_A_LOOK.search(text):
            return
        if match := _EXCEPTION.search(text):
            name = (match[1] or match[2]).strip()
            if self._exception is None or self._exception.thread or match[1]:
                self._end()
                self._begin(name)
        else:
            messages.program_message(self.report, text)

    def finish(self) -> None:
        if self._unfinished:
            self.line(" ")
        self._give_up_assert()
        self._end()

    def _is_assert(self, text: str) -> bool:
        """Take an assert's line, or its last part if it was wrapped."""
        if "block: [" in text:
            self._give_up_assert()
            self._begun_assert = text if "thread: [" in text or text.endswith(("],", "thread:")) else None
        if "failed" in text:
            joined = [
                " ".join([*list(self._recent)[len(self._recent) - n :], text]) for n in range(len(self._recent) + 1)
            ]
            found = [(whole[: match.start()], match) for whole in joined if (match := _ASSERT.search(whole))]
            if found:
                self._assert(*next((one for one in found if _ASSERT_PLACE.search(one[0])), found[0]))
                self._recent.clear()
                self._begun_assert = None
                return True
        self._recent.append(text[:1000])
        return False

    def _give_up_assert(self) -> None:
        if self._begun_assert:
            self.report.unreadable += 1
            self.report.tell(
                "unreadable", f"An assert's line is cut off: {self._begun_assert[:200]}", messages.WHOLE_LOG
            )
            self._recent.clear()
        self._begun_assert = None

    def _begin(self, name: str) -> Record:
        kind = "assert" if "Assert" in name else "cuda-gdb-exception"
        self._exception, self._waited = Record(kind, name, problem=name, rank=self.rank), 0
        return self._exception

    def _assert(self, before: str, match: re.Match[str]) -> None:
        place = _ASSERT_PLACE.search(before)
        frame = Frame()
        if place:
            path = before[: place.start()]
            path = path if re.match(r"[A-Za-z]:[\\/]|/", path) else path.rsplit(" ", 1)[-1]
            frame = Frame(before[place.end() :].rstrip(": ") or None, path, int(place[1]))
            last = self._last_assert
            if last.line == frame.line and last.file and (last.file.endswith(path) or path.endswith(last.file)):
                frame = frame._replace(file=last.file)  # the same site, where one line lost its beginning
            self._last_assert = frame
        block, thread = _coordinates(match)
        record = Record("assert", "Assertion failed", problem=match[7], frames=[frame], rank=self.rank)
        record.block, record.thread = block, thread
        self.report.add(record)

    def _follow(self, record: Record, text: str) -> bool:
        """Take the lines that cuda-gdb prints after an exception."""
        self._waited += 1
        known = record.frame
        if match := _TRIGGER.search(text):
            place = _PLACE.search(match[1])
            function = match[1][: place.start() if place else None].strip() or None
            record.frames = [Frame(function, place[1] if place else None, int(place[2]) if place else None)]
        elif record.thread is None and (match := _FOCUS.search(text)):
            (record.block, record.thread), self._waited = _coordinates(match), 0
        elif record.thread is not None and not _WORTH_A_LOOK.match(text.lstrip("#0")):
            name = _FRAME.match(text) if self._waited == 1 or text.startswith("#0") else None
            at = _AT.search(text)
            if name and not known.function:
                known = known._replace(function=name[1])
            if at and not known.file:
                known = known._replace(file=at[1], line=int(at[2]))
            record.frames = [known] if any(known) else []
            if at or self._waited > 2:
                self._end()
            return bool(name or at)
        else:
            if self._waited > _PATIENCE:
                self._end()
            return False
        return True

    def _stopped_in_mi(self, text: str, focus: re.Match[str]) -> None:
        fields = dict(reversed(_MI_FIELD.findall(text)))
        line, record = fields.get("line", "")[:9], self._begin(fields.get("signal-meaning", "CUDA exception"))
        record.block, record.thread = _coordinates(focus)
        file = fields.get("filename") or fields.get("file")
        record.frames = [
            Frame(fields.get("function") or fields.get("func"), file, int(line) if line.isdigit() else None)
        ]
        self._end()

    def _end(self) -> None:
        record, self._exception = self._exception, None
        if record and (record.thread or record.frames):
            self.report.add(record)
        elif record:
            self.report.tell(
                "cuda-gdb-exception", f"cuda-gdb caught {record.problem}; no thread is named.", messages.FIND_IT
            )


def _is_unfinished(text: str) -> bool:
    """Whether this is the first part of a message that was wrapped onto the next line."""
    if text.startswith("Error: "):
        return "error=" not in text and ("ailed to " in text or "): " in text)
    return text.startswith(("[Switching focus", "[Current focus")) and not text.endswith("]")
