"""Parses what a program prints about its own failure: a CUDA error with its context, or a sign that it died."""

from __future__ import annotations

import re

from ..binary.ownership import is_library
from ..model.reports import FailedCall, Frame, Report, Witness
from . import api_errors, endings

_CALL = re.compile(r"\bcu(?:da|blas|dnn|fft|sparse|solver)?(?!Error|Success)[A-Z][a-z]\w{1,60}")
_RANK = re.compile(
    r"\b(?:(?i:rank)[ :_]?|RANK=|global_rank=|rank=(?=\d{1,6} pid=))(\d{1,6})\b"
    r"|^\[\d+,(\d{1,6})\]|^(\d{1,6}) |^\[(\d{1,6})\] ?(?:PETSC|$)|\btask (\d{1,6}):"
)
_GLOBAL_RANK = re.compile(r"\[rank(\d{1,6})\]")  # PyTorch's own, beside which a launcher's label may be a node's
_PID = re.compile(r"\bpid[= ](\d{1,9})\b")
_DEVICE = re.compile(r"\b(?:(?i:device)(?:_id)?(?: ?[:=] ?| )|cuda:|GPU )(\d{1,2})\b")
_FILE_LINE = re.compile(
    r"((?:\b[A-Z]:)?[\w./\\+-]{1,300}\.(?:cu[hf]?|c|cc|cpp|cxx|h|hpp|py|rs|jl|[fF]90))"
    r"['\"]?(?:[:( ]|,? (?:at |in |\()?line )(\d{1,9})\b"
)
_PYTHON_FRAME = re.compile(r'File "([^"]{1,500})", line (\d{1,9})(?:, in (\S{1,200}))?')
_FRAMEWORK = re.compile(r"/c10/|ProcessGroupNCCL|CUDAException|/lib/python[\d.]+/(?!site-|dist-)|^<")
_LAUNCHER = re.compile(r"/triton/(?:runtime|backends|compiler)/")
_WATCHDOG = re.compile(r"[Ww]atchdog")
_LIBCUDA_FRAME = re.compile(r"#0 .{0,200}libcuda\.so")
_CLUSTER = re.compile(r"NCCL|nccl|srun|slurm|mpirun|torchrun|MPI_|torch\.distributed")
#: PyTorch prints this advice after every error, so it says nothing about any of them.
_BOILERPLATE = ("CUDA kernel errors might", "For debugging consider", "Compile with `", "Search for `")
_LINES_AFTER = 2
_LINES_BEFORE = 5


class ProgramReader:
    """Reads one process's own output."""

    def __init__(self, report: Report, prefix: str) -> None:
        self.report, self.prefix = report, prefix
        self._pending: FailedCall | None = None
        self._pending_text, self._lines_after = "", 0
        self._python_frame: Frame | None = None  # the user's innermost frame in the latest traceback
        self._in_launcher = False
        self._since_frame = _LINES_BEFORE + 1

    def plain_line(self, text: str) -> None:
        """Read a line that has no keyword in it. It may still continue an error or a traceback."""
        self._since_frame += 1
        if self._pending:
            self._continue_error(self._pending, text)

    def line(self, text: str) -> None:
        self.report.is_long_job |= bool(_CLUSTER.search(text))
        if frame := _PYTHON_FRAME.search(text):
            self._traceback_frame(Frame(frame[3], frame[1], int(frame[2])))
        elif any(part in text for part in _BOILERPLATE):
            self.finish()
        elif self._pending and (name := self._whole_name(self._pending, text)) and name not in text:
            self._continue_error(self._pending, text)
        elif error := api_errors.find(text):
            self._start_error(error, text)
        elif _LIBCUDA_FRAME.search(text):
            self.report.add_call(FailedCall("", Witness.BACKTRACE, is_late=True))
        else:
            if ending := endings.recognise(text):
                self.report.add_ending(ending, text[:200])
            if "Traceback" in text:
                self._python_frame = None
            self.plain_line(text)

    def finish(self) -> None:
        if self._pending:
            self.report.add_call(self._pending)
        self._pending = None

    def _traceback_frame(self, frame: Frame) -> None:
        self.finish()
        if self._since_frame > _LINES_BEFORE:
            self._python_frame = None
        self._since_frame = 0
        if _is_user_frame(frame):
            self._python_frame, self._in_launcher = frame, False
        elif _LAUNCHER.search(frame.file or ""):
            self._in_launcher = True

    def _start_error(self, error: str, text: str) -> None:
        self.finish()
        call = FailedCall(error, Witness.PROGRAM, is_late=api_errors.is_late(error))
        if self._python_frame and self._since_frame <= _LINES_BEFORE:
            call.callers.append(self._python_frame)
        if _WATCHDOG.search(f"{self.prefix} {text}") and call.is_late:
            call.witness = Witness.WATCHDOG
        elif "Triton Error" in text or (call.callers and self._in_launcher):
            call.witness = Witness.LAUNCH
        call.processes += filter(None, [process_named_in(f"{self.prefix} {text}")])
        self.report.is_long_job |= bool(call.processes)
        self._python_frame, self._pending, self._pending_text, self._lines_after = None, call, text, 0
        _add_details(call, text[text.find("] ") + 1 :] if text.startswith(("ERROR ", "WARNING ")) else text)

    def _whole_name(self, call: FailedCall, text: str) -> str | None:
        """Return the error's name, if it was wrapped and this line holds the rest of it."""
        name = None if self._lines_after else api_errors.find(f"{self._pending_text} {text}")
        return name if name and api_errors.is_known(name) and not api_errors.is_known(call.error) else None

    def _continue_error(self, call: FailedCall, text: str) -> None:
        """Read a line after an error, which may hold the rest of its name, its device, its call or its location."""
        if name := self._whole_name(call, text):
            call.error, call.is_late = name, api_errors.is_late(name)
        self._lines_after += 1
        if _CALL.match(text) or re.match(r"(?:current device|at |in function|noticed by|Exception raised)", text):
            _add_details(call, text)
        if self._lines_after == _LINES_AFTER:
            self.finish()


def _is_user_frame(frame: Frame) -> bool:
    return not is_library(None, frame.file) and not _FRAMEWORK.search(frame.file or "")


def process_named_in(text: str) -> str | None:
    if rank := _GLOBAL_RANK.search(text) or _RANK.search(text):
        return f"rank {rank[rank.lastindex or 1]}"
    pid = _PID.search(text)
    return pid and f"process {pid[1]}"


def _add_details(call: FailedCall, text: str) -> None:
    text = text[:2000]
    if not call.function and (function := _CALL.search(text)):
        call.function = function[0]
    if call.device is None and (device := _DEVICE.search(text)):
        call.device = int(device[1])
    places = (Frame(None, match[1], int(match[2])) for match in _FILE_LINE.finditer(text))
    call.callers = call.callers or list(filter(_is_user_frame, places))[-1:]
