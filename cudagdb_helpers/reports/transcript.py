"""Lines without the sanitizer's marker, for one process: cuda-gdb's exceptions here, and the rest handed on."""

from __future__ import annotations

import re

from ..model.remarks import Remark, RemarkKind
from ..model.reports import Frame, Record, Report
from . import endings, messages
from .asserts import AssertReader
from .frames import TRIPLE, block_and_thread
from .program import ProgramReader

#: Some part of every line that any reader of this one's has a use for.
_HINTS = (
    "CUDA", "cuda", "Cuda", "CUDBG", "Xid", "coredump:", "illegal ", "misaligned", "assert", "running", "ABI version",
    "ptrace", "Python", "#0", "Cannot access", "Failed to", "_STATUS_", "kernel image", "invalid ",
    "too many resources", "timed out", "unsupported toolchain", "address space", "tensor memory", 'File "', "NCCL",
    "srun", "mpirun", *endings.HINTS,
)  # fmt: skip
_WORTH_A_LOOK = re.compile("|".join(map(re.escape, _HINTS)))
_EXCEPTION = re.compile(r"CUDA Exception: (.+)|received signal CUDA_EXCEPTION_\d+, ([^.]+)")
_TRIGGER = re.compile(r"exception was triggered at PC 0x[0-9a-f]+(.*)")
_FOCUS = re.compile(rf"(?:[Ff]ocus|kernel \d|grid \d).{{0,80}}?block \({TRIPLE}\),? thread \({TRIPLE}\)")
_FRAME = re.compile(r"(?:#0 +)?(?:0x[0-9a-f]+ in )?(\S.*?)(?:<<<\(| \()")
_SIGNATURE = re.compile(r"(?:void )?[\w:]+(?:<.*>)?\(.*\)$")
_AT = re.compile(r"(?:^| )at (\S+):(\d{1,9})")
_PLACE = re.compile(r"\(([^()]+):(\d{1,9})\)$")
_MI_TEXT = re.compile(r'[~&]"(.*)"$')
_MI_FOCUS = re.compile(rf'blockIdx="\({TRIPLE}\)",threadIdx="\({TRIPLE}\)"')
_MI_FIELD = re.compile(r'\b(function|func|filename|file|line|signal-meaning)="([^"]{0,2000})"')
_LINES_TO_THE_FOCUS = 12
_LINES_OF_A_FRAME = 3


class _Exception:
    """The lines that cuda-gdb prints after an exception, in whatever order a paste has left them."""

    def __init__(self, name: str, rank: str | None) -> None:
        self.record = Record("assert" if "Assert" in name else "cuda-gdb-exception", name, problem=name, rank=rank)
        self._lines_left = _LINES_TO_THE_FOCUS
        self._frame_lines_left = 0
        self._follows_trigger = self._follows_focus = self._has_seen_frame = False

    @property
    def is_over(self) -> bool:
        is_whole = self.record.thread is not None and self._has_seen_frame and not self._frame_lines_left
        return is_whole or self._lines_left <= 0

    def takes(self, text: str) -> bool:
        record, follows_trigger, follows_focus = self.record, self._follows_trigger, self._follows_focus
        self._lines_left -= 1
        self._follows_trigger = self._follows_focus = False
        if match := _TRIGGER.search(text):
            place = _PLACE.search(match[1])
            self._learn(match[1][: place.start() if place else None].strip(), place)
            self._follows_trigger = True
        elif record.thread is None and (match := _FOCUS.search(text)):
            record.block, record.thread = block_and_thread(match)
            self._follows_focus, self._lines_left = True, _LINES_OF_A_FRAME
        elif follows_trigger and _SIGNATURE.match(text):
            self._learn(text, None)
        else:
            return self._takes_frame(text, follows_focus)
        return True

    def _takes_frame(self, text: str, follows_focus: bool) -> bool:
        """The innermost frame, whose file and line may come a line or two after its function."""
        may_start = text.startswith("#0") or "<<<(" in text or (follows_focus and not text.startswith(("Error", "#")))
        name = _FRAME.match(text) if may_start and not self._has_seen_frame else None
        if name:
            self._has_seen_frame, self._frame_lines_left = True, _LINES_OF_A_FRAME
        place = _AT.search(text) if self._frame_lines_left and (name or not text.startswith("#")) else None
        self._frame_lines_left = 0 if place else max(0, self._frame_lines_left - 1)
        self._learn(name and name[1], place)
        return bool(name or place)

    def _learn(self, function: str | None, place: re.Match[str] | None) -> None:
        """What was said first stands: the trigger's place is exact, and the frame's is a little later."""
        known = self.record.frame._replace(function=self.record.frame.function or function or None)
        if place and not known.file:
            known = known._replace(file=place[1], line=int(place[2]))
        self.record.frames = [known] if any(known) else []


class TranscriptReader:
    def __init__(self, report: Report, rank: str) -> None:
        self.report, self.rank = report, rank or None
        self._asserts, self._program = AssertReader(report, self.rank), ProgramReader(report, rank)
        self._exception: _Exception | None = None
        self._unfinished = ""

    def line(self, text: str) -> None:
        if text[0] in "~&*" and self._takes_mi(text):
            return
        if self._asserts.takes(text):
            return
        if self._unfinished:
            text, self._unfinished = f"{self._unfinished} {text}".strip(), ""
        elif len(text) < 2000 and _is_unfinished(text):
            self._unfinished = text
            return
        if self._exception and self._follow(self._exception, text):
            return
        if not _WORTH_A_LOOK.search(text):
            self._program.plain_line(text)
        elif match := _EXCEPTION.search(text):
            if self._exception is None or self._exception.record.thread or match[1]:
                self._end()
                self._exception = _Exception((match[1] or match[2]).strip(), self.rank)
        elif not messages.system_message(self.report, text):
            self._program.line(text)

    def finish(self) -> None:
        if self._unfinished:
            self.line(" ")
        self._asserts.finish()
        self._program.finish()
        self._end()

    def _follow(self, exception: _Exception, text: str) -> bool:
        is_taken = exception.takes(text)
        if exception.is_over:
            self._end()
        return is_taken

    def _takes_mi(self, text: str) -> bool:
        if quoted := _MI_TEXT.match(text):
            for part in filter(None, map(str.strip, quoted[1].replace('\\"', '"').split("\\n"))):
                self.line(part)
            return True
        focus = _MI_FOCUS.search(text) if text.startswith("*stopped") and "CUDA_EXCEPTION" in text else None
        if focus:
            fields = dict(reversed(_MI_FIELD.findall(text)))
            self._exception = _Exception(fields.get("signal-meaning", "CUDA exception"), self.rank)
            record, line = self._exception.record, fields.get("line", "")[:9]
            record.block, record.thread = block_and_thread(focus)
            function, file = fields.get("function") or fields.get("func"), fields.get("filename") or fields.get("file")
            record.frames = [Frame(function, file, int(line) if line.isdigit() else None)]
            self._end()
        return bool(focus)

    def _end(self) -> None:
        record, self._exception = self._exception and self._exception.record, None
        if record and (record.thread or record.frames):
            self.report.add(record)
        elif record:
            self.report.add_message(Remark(RemarkKind.DEBUGGERS_EXCEPTION, record.problem or ""))


def _is_unfinished(text: str) -> bool:
    """Whether this is the first part of a message that was wrapped onto the next line."""
    if text.startswith("Error: "):
        return "error=" not in text and ("ailed to " in text or "): " in text)
    return text.startswith(("[Switching focus", "[Current focus")) and not text.endswith("]")
