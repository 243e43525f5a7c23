"""Parses one process's unmarked lines: cuda-gdb's exceptions here, and everything else through other readers."""

from __future__ import annotations

import re

from ..binary.names import identifier
from ..model.remarks import Remark, RemarkKind
from ..model.reports import MAX_FRAMES, Frame, Record, Report
from . import endings, messages
from .asserts import AssertReader
from .fields import TRIPLE, block_and_thread
from .formats import FORMATS
from .program import ProgramReader
from .runtimes import RuntimeReader

#: Every line that matters to one of these readers contains one of these.
_HINTS = (
    "CUDA", "cuda", "Cuda", "CUDBG", "coredump:", "illegal ", "misaligned", "assert", "running", "ABI version",
    "ptrace", "Python", "#0", "Cannot access", "Failed to", "_STATUS_", "kernel image", "invalid ",
    "too many resources", "timed out", "unsupported toolchain", "address space", "tensor memory", 'File "', "NCCL",
    "srun", "mpirun", "off the bus", "GPU is lost", *endings.HINTS, *(format.hint for format in FORMATS),
)  # fmt: skip
_HAS_HINT = re.compile("|".join(map(re.escape, _HINTS)))
_EXCEPTION = re.compile(r"CUDA Exception: (.+)|received signal CUDA_EXCEPTION_\d+, ([^.]+)")
_TRIGGER = re.compile(r"exception was triggered at PC (0x[0-9a-f]+)(.*)")
_FOCUS = re.compile(rf"(?:[Ff]ocus|kernel \d|grid \d).{{0,80}}?block \({TRIPLE}\),? thread \({TRIPLE}\)")
_FRAME_NUMBER = re.compile(r"#(\d{1,4}) +(0x[0-9a-f]+)?")
_LEAVES_STOP = re.compile(r"Switching focus|Continuing\.|Starting program|(?:^|hit )(?:Temporary b|B)reakpoint \d+,")
_FRAME = re.compile(r"(?:#\d+ +)?(?:0x[0-9a-f]+ in )?(\S.*?)(?:<<<\(| \()")
_SIGNATURE = re.compile(r"(?:void )?[\w:]+(?:<.*>)?\(.*\)$")
_AT = re.compile(r"(?:^| )at (\S+):(\d{1,9})")
_PLACE = re.compile(r"\(([^()]+):(\d{1,9})\)$")
_MI_TEXT = re.compile(r'[~&]"(.*)"$')
_MI_FOCUS = re.compile(rf'blockIdx="\({TRIPLE}\)",threadIdx="\({TRIPLE}\)"')
_MI_FIELD = re.compile(r'\b(function|func|filename|file|line|signal-meaning)="([^"]{0,2000})"')
_LINES_TO_THE_FOCUS = 12
_LINES_OF_A_FRAME = 3


class _Exception:
    """Collects the lines that cuda-gdb prints after an exception, in whatever order a paste has left them."""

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
            place = _PLACE.search(match[2])
            self._fill_in_frame(match[2][: place.start() if place else None].strip(), place)
            self._follows_trigger = True
        elif record.thread is None and (match := _FOCUS.search(text)):
            record.block, record.thread = block_and_thread(match)
            self._follows_focus, self._lines_left = True, _LINES_OF_A_FRAME
        elif follows_trigger and _SIGNATURE.match(text):
            self._fill_in_frame(text, None)
        else:
            return self._takes_frame(text, follows_focus)
        return True

    def _takes_frame(self, text: str, follows_focus: bool) -> bool:
        """Read the innermost frame, whose file and line may come a line or two after its function."""
        may_start = text.startswith("#0") or "<<<(" in text or (follows_focus and not text.startswith(("Error", "#")))
        name = _FRAME.match(text) if may_start and not self._has_seen_frame else None
        if name:
            self._has_seen_frame, self._frame_lines_left = True, _LINES_OF_A_FRAME
        place = _AT.search(text) if self._frame_lines_left and (name or not text.startswith("#")) else None
        self._frame_lines_left = 0 if place else max(0, self._frame_lines_left - 1)
        self._fill_in_frame(name and name[1], place)
        return bool(name or place)

    def _fill_in_frame(self, function: str | None, place: re.Match[str] | None) -> None:
        """Fill in what is still unknown. The trigger comes first and is exact; the warp stops a little later."""
        known = self.record.frame._replace(function=self.record.frame.function or function or None)
        if place and not known.file:
            known = known._replace(file=place[1], line=int(place[2]))
        self.record.frames = [known] if any(known) else []


class _Backtrace:
    """Collects the device backtrace that follows an exception, until the focus moves or the program resumes."""

    def __init__(self, record: Record) -> None:
        self.record = record
        self._frames: list[str] = []
        self._trigger_pc: int | None = None
        self._is_over = False

    def line(self, text: str, is_part_of_exception: bool) -> None:
        if self._is_over:
            return
        frames, last = self._frames, self._frames[-1] if self._frames else ""
        number = _FRAME_NUMBER.match(text)
        if not number and 0 < len(last) < 4000 and (text.startswith("at ") or last.count("(") > last.count(")")):
            frames[-1] += f" {text}"
        elif "<<<(" in last or (_LEAVES_STOP.search(text) and not is_part_of_exception):
            self._is_over = True
        elif number and number[1] == "0":
            self._frames = [text]
        elif number and int(number[1]) == len(frames) < MAX_FRAMES:
            frames.append(text)
        elif trigger := _TRIGGER.search(text):
            self._trigger_pc = int(trigger[1], 16)

    def callers(self) -> list[Frame]:
        """Return the frames after the first, if they lead from the exception's function to a kernel."""
        frames = [_parse_frame(text) for text in self._frames]
        if len(frames) < 2 or "<<<(" not in self._frames[-1] or not frames[0].function:
            return []
        if identifier(frames[0].function) != identifier(self.record.frame.function):
            return []
        # An inlined function's caller has no PC. The warp ran on after the trigger, maybe into another inlined copy.
        numbers = map(_FRAME_NUMBER.match, self._frames[:2])
        pc, callers_pc = (int(number[2], 16) if number and number[2] else None for number in numbers)
        return [] if callers_pc is None and self._trigger_pc not in (None, pc) else frames[1:]


def _parse_frame(text: str) -> Frame:
    name, place = _FRAME.match(text), _AT.search(text)
    return Frame(name and name[1], place and place[1], int(place[2]) if place else None)


class TranscriptReader:
    def __init__(self, report: Report, rank: str, runtimes: RuntimeReader) -> None:
        self.report, self.rank, self._runtimes = report, rank or None, runtimes
        self._asserts, self._program = AssertReader(report, self.rank), ProgramReader(report, rank)
        self._exception: _Exception | None = None
        self._backtrace: _Backtrace | None = None  # holds the latest exception until its callers are known
        self._unfinished = self._previous = ""

    def line(self, text: str) -> None:
        if (text[0] in "~&*" and self._takes_mi(text)) or self._asserts.takes(text):
            return
        if self._unfinished:
            text, self._unfinished = f"{self._unfinished} {text}".strip(), ""
        elif len(text) < 2000 and _continues_on_next_line(text):
            self._unfinished = text
            return
        if self._follow_exception(text):
            return
        has_hint, previous, self._previous = _HAS_HINT.search(text), self._previous, text
        if has_hint and self._runtimes.opens(self.rank or "", text, previous):
            self._program.finish()
        elif self._runtimes.open and self._runtimes.continues(self.rank or "", text):
            pass
        elif not has_hint:
            self._program.plain_line(text)
        elif match := _EXCEPTION.search(text):
            if self._exception is None or self._exception.record.thread or match[1]:
                self._start_exception((match[1] or match[2]).strip())
        elif not messages.system_message(self.report, text):
            self._program.line(text)

    def finish(self) -> None:
        if self._unfinished:
            self.line(" ")
        self._asserts.finish()
        self._program.finish()
        self._add_exception()

    def _start_exception(self, name: str) -> Record:
        self._add_exception()
        self._exception = _Exception(name, self.rank)
        self._backtrace = _Backtrace(self._exception.record)
        return self._exception.record

    def _follow_exception(self, text: str) -> bool:
        """Offer a line to the latest exception and to its backtrace. Return whether it is part of the exception."""
        is_taken = self._exception is not None and self._exception.takes(text)
        if self._backtrace:
            self._backtrace.line(text, is_taken)
        if self._exception and self._exception.is_over:
            self._end_exception()
        return is_taken

    def _takes_mi(self, text: str) -> bool:
        if quoted := _MI_TEXT.match(text):
            for part in filter(None, map(str.strip, quoted[1].replace('\\"', '"').split("\\n"))):
                self.line(part)
            return True
        focus = _MI_FOCUS.search(text) if text.startswith("*stopped") and "CUDA_EXCEPTION" in text else None
        if focus:
            fields = dict(reversed(_MI_FIELD.findall(text)))
            if self._exception:  # the console text of this same stop
                self._exception = self._backtrace = None
            record = self._start_exception(fields.get("signal-meaning", "CUDA exception"))
            line = fields.get("line", "")[:9]
            record.block, record.thread = block_and_thread(focus)
            function, file = fields.get("function") or fields.get("func"), fields.get("filename") or fields.get("file")
            record.frames = [Frame(function, file, int(line) if line.isdigit() else None)]
            self._end_exception()
        return bool(focus)

    def _end_exception(self) -> None:
        """Stop reading the exception's own lines. If they named no thread and no function, only its name is kept."""
        record, self._exception = self._exception and self._exception.record, None
        if record and not (record.thread or record.frames):
            self.report.add_message(Remark(RemarkKind.DEBUGGERS_EXCEPTION, record.problem or ""))
            self._backtrace = None

    def _add_exception(self) -> None:
        self._end_exception()
        backtrace, self._backtrace = self._backtrace, None
        if backtrace:
            backtrace.record.frames += backtrace.callers()
            self.report.add(backtrace.record)


def _continues_on_next_line(text: str) -> bool:
    if text.startswith("Error: "):
        return "error=" not in text and ("ailed to " in text or "): " in text)
    return text.startswith(("[Switching focus", "[Current focus")) and not text.endswith("]")
