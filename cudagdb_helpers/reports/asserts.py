"""Parses the device-side asserts that a program prints, whether they are whole, wrapped or cut off."""

from __future__ import annotations

import re
from collections import deque

from ..model.remarks import Remark, RemarkKind
from ..model.reports import Frame, Record, Report
from .fields import TRIPLE, block_and_thread

HEADLINE = "Assertion failed"
_THREAD = rf"block: \[{TRIPLE}\], thread: \[{TRIPLE}\]"
_ASSERT = re.compile(rf"{_THREAD} Assertion [`'\u2018]?(.*?)[`'\u2019]? failed")
_ASSERT_START = re.compile(_THREAD)
_FILE_LINE = re.compile(r":(\d{1,9}): ")
_COMPILED_CHECK = re.compile(r"index out of bounds: (?:0 <= )?.{0,100}\btmp\d+.{0,100} < (\w{1,40})$")
_MAX_WRAPPED_LINES = 8


class AssertReader:
    def __init__(self, report: Report, rank: str | None) -> None:
        self.report, self.rank = report, rank
        self._recent: deque[str] = deque(maxlen=_MAX_WRAPPED_LINES)
        self._unfinished: str | None = None  # the first line of an assert whose end hasn't come yet
        self._last_frame = Frame()

    def takes(self, text: str) -> bool:
        """Read a line, and return whether it completes an assert."""
        if "block: [" in text:
            self.finish()
            self._unfinished = text if "thread: [" in text or text.endswith(("],", "thread:")) else None
        if "failed" in text and (match := self._ending_with(text)):
            self._add(match)
            self._recent.clear()
            self._unfinished = None
            return True
        self._recent.append(text[:1000])
        return False

    def finish(self) -> None:
        if self._unfinished:
            self.report.unreadable += 1
            self.report.add_message(Remark(RemarkKind.CUT_ASSERT, self._unfinished[:200]))
            if not self.report.fragment and (match := _ASSERT_START.search(self._unfinished)):
                self.report.fragment = self._record(match, None)
            self._recent.clear()
        self._unfinished = None

    def _ending_with(self, text: str) -> re.Match[str] | None:
        """Match an assert that ends on this line, joining as few earlier lines as give its file and line."""
        recent = list(self._recent)
        joined = (" ".join([*recent[start:], text]) for start in reversed(range(len(recent) + 1)))
        matches = list(filter(None, map(_ASSERT.search, joined)))
        placed = (match for match in matches if _FILE_LINE.search(match.string, 0, match.start()))
        return next(placed, matches[0] if matches else None)

    def _add(self, match: re.Match[str]) -> None:
        record = self._record(match, match[7])
        if self.report.add(record).first is record and (check := _COMPILED_CHECK.match(match[7])):
            self.report.add_message(Remark(RemarkKind.COMPILED_BOUNDS_CHECK, check[1]))

    def _record(self, match: re.Match[str], condition: str | None) -> Record:
        frame = self._frame(match.string[: match.start()])
        record = Record("assert", HEADLINE, problem=condition, frames=[frame], rank=self.rank)
        record.block, record.thread = block_and_thread(match)
        return record

    def _frame(self, text: str) -> Frame:
        """Parse `file:line: function: `. Generated code has placeholders there, such as `unknown:0`."""
        place = _FILE_LINE.search(text)
        if place is None:
            return Frame()
        path, line, function = text[: place.start()], int(place[1]), text[place.end() :].rstrip(": ")
        path = path if re.match(r"[A-Za-z]:[\\/]|/", path) else path.rsplit(" ", 1)[-1]
        if path == "unknown" or path.endswith(">"):
            return Frame(None if function in ("", "unknown", "<unknown>", "_call_with_frames_removed") else function)
        last = self._last_frame
        if last.line == line and last.file and (last.file.endswith(path) or path.endswith(last.file)):
            path = last.file  # the same site, where one line lost its beginning
        self._last_frame = Frame(function or None, path, line)
        return self._last_frame
