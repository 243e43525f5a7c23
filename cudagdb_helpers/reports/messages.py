"""Lines that locate no thread but still say something: what each means, and what to run next."""

from __future__ import annotations

import re
import shlex

from . import api_errors, failures
from .model import Notice, Record, Report, notice

FIND_IT = "cudafault run -- PROGRAM ARGS..."
WHOLE_LOG = "Give the whole log of one process (compute-sanitizer --log-file report.%p.log), or run: " + FIND_IT

_API = re.compile(r'Program hit (\w+)(?: \(error \d+\))?(?: due to "([^"]*)")? on CUDA API call to (\w+)')
_SUMMARY = re.compile(
    r"(?:ERROR|RACECHECK) SUMMARY: (\d[\d,.]{0,20}) (?:errors?|hazards?)( were not printed| was not)?"
)
_CALL = re.compile(r"\bcu(?:da)?(?:Free|Mem[a-z]{2,3}|MemFree|Malloc|\w{3,6}Synchronize|LaunchKernel)\w{0,20}")
_XID = re.compile(r"Xid \(([^()]{1,40})\): (\d{1,4}),(.*)")
_XID_ADDRESS = re.compile(r"faulted @ (0x[0-9a-f_]{1,20})")
_XID_MEANINGS = {
    13: "a warp raised an exception, most often an out-of-range shared or local address",
    31: "a kernel or a copy touched an address that is not mapped on the GPU",
    43: "the driver stopped a program's GPU work after a fault in it",
    45: "the driver cleaned up after an earlier error or a killed program",
}
_HARDWARE_XIDS = frozenset({48, 63, 64, 74, 79, 92, 94, 95, 119, 120})
_DUMP_EXCEPTION = re.compile(r"coredump: Detected an exception of type (\w+)")
_DUMP_FILE = re.compile(r"coredump: Writing ELF file to (.+)")
_DUMP_FRAME = re.compile(r"coredump: +#0\s+0x[0-9a-f]+\s+(\S.*)")
_LIBCUDA_FRAME = re.compile(r"#0 .{0,200}libcuda\.so")
_HOST_CRASH = re.compile(r"Segmentation fault|SIGSEGV|(?:exit (?:code|status)|signal):? 139")
_TOOL_FAILURES = (
    "Failed to initialize",
    "Device not supported",
    "No attachable process",
    "before first instrumented API call",
    "Internal Sanitizer Error",
    "Internal Memcheck Error",
    "Unable to find injection",
    "Target application doesn't exist",
    "Could not launch",
    "Failed to launch",
    "Couldn't launch",
    "CUPTI",
    "Multiple subscribers",
    "is not supported on",
    "were not instrumented",
    "didn't track the launch",
)
_PROGRAM_FAILED = ("Target application returned an error", "process didn't terminate successfully")
_UNLOCATED = (
    ("Use-after-free", "memcheck", "Memory was used after it was freed"),
    ("Use-before-alloc", "memcheck", "Memory was used before its stream-ordered allocation"),
    ("Fatal UVM", "memcheck", "A unified-memory access faulted"),
    ("Host API memory access error", "initcheck", "A copy read device memory that was never written"),
)
_LATE = (
    "Kernels run asynchronously, so this is an earlier kernel's fault surfacing late: "
    "the call that reports it{call} is not the cause."
)
_LATE_IN_SHORT = ": an earlier kernel's fault, surfacing late."


def is_whole(text: str) -> bool:
    """False if this sanitizer line reads as the first part of a wrapped one."""
    if text.startswith("Program hit"):
        return bool(_API.match(text))
    return not text.startswith(("Invalid __", "Uninitialized __", "and ")) and "Race reported" not in text


def sanitizer_message(report: Report, text: str) -> bool:
    """Note a line of the sanitizer's own. False if it isn't known."""
    if text.startswith(("COMPUTE-SANITIZER", "CUDA-MEMCHECK")):
        report.starts += 1
    elif match := _SUMMARY.match(text):
        count = int(re.sub(r"\D", "", match[1]))
        if match[2]:
            report.unprinted += count
        else:
            report.errors = (report.errors or 0) + count
            report.summaries += 1
    elif match := _API.match(text):
        # When threads fail at once, the sanitizer can print another call's name in the error's place.
        error = "an error" if re.match("cu(?:da)?(?!Error)[A-Z]", match[1]) else match[1]
        returned = f"{match[3]} returned {error} ({match[2] or 'no text'})."
        if api_errors.STICKY.search(text):
            report.tell("api-error", f"{returned} {_LATE.format(call='')}", FIND_IT)
        elif known := api_errors.recognise(text):
            _tell_known(report, returned, known[1])
        elif api_errors.LAUNCH_CALL.match(match[3]):
            _tell_known(report, returned, api_errors.FAILED_LAUNCH)
        else:
            report.tell("api-error", returned, f"Check the arguments and the result of {match[3]}.")
    elif text.startswith("Unused memory"):
        message = "Some allocated memory was never written. That is waste, not a bad access."
        report.tell("initcheck", message, "Allocate less, or run without --track-unused-memory.")
    elif text.startswith(("Leaked ", "LEAK SUMMARY")):
        if not text.startswith("LEAK SUMMARY: 0 "):
            report.tell("leak", f"{text[:200]}: memory that was never freed.", "Free it before the context ends.")
    elif any(part in text for part in _PROGRAM_FAILED):
        report.program_failed = True
    elif any(part in text for part in _TOOL_FAILURES):
        report.tell("tool-failure", f"The sanitizer did not check the program: {text[:300]}", "cudafault doctor")
    else:
        for start, category, meaning in _UNLOCATED:
            if text.startswith(start):
                tool = "--tool initcheck " * (category == "initcheck")
                report.add(Record(category, start, problem=start))
                report.tell(category, f"{meaning}. The log names no thread for it.", FIND_IT.replace("--", tool + "--"))
                return True
        return False
    return True


def program_message(report: Report, text: str) -> None:
    """Note a line from the program, the driver, the kernel log or a debugger."""
    if match := _XID.search(text):
        _xid(report, match)
    elif failure := failures.recognise(text):
        report.tell("debugger-failure", failure.describe(), failure.next_step)
    elif match := _DUMP_EXCEPTION.search(text):
        report.tell("cuda-gdb-exception", f"The driver caught {match[1]}; it names no thread.", FIND_IT)
    elif match := _DUMP_FRAME.search(text):
        report.tell("cuda-gdb-exception", f"The faulting warp was in {match[1][:300]}.")
    elif match := _DUMP_FILE.search(text):
        report.tell(
            "cuda-gdb-exception", "The driver wrote a dump.", f"cudafault explain {shlex.quote(match[1][:500])}"
        )
    elif match := api_errors.STICKY.search(text):
        call = _CALL.search(text)
        late = _LATE.format(call=f" ({call[0]})" if call else "")
        report.program_failed = True
        report.tell("api-error", f'The program saw "{match[0]}". {late}', FIND_IT)
    elif known := api_errors.recognise(text):
        _tell_known(report, f'The program saw "{known[0]}".', known[1])
    elif match := api_errors.ANY.search(text):
        message = f'The program saw "{match[0].strip()}". The log does not show what led to it.'
        report.tell("api-error", message, FIND_IT)
    elif _LIBCUDA_FRAME.search(text):
        late = "A backtrace that starts in libcuda shows where the host was waiting. " + _LATE.format(call="")
        report.tell("api-error", late, FIND_IT)
    elif _HOST_CRASH.search(text):
        report.tell(
            "host-crash",
            "The program crashed on the host (a segmentation fault).",
            FIND_IT.replace("--", "--repeat 5 --"),
        )
    elif text.startswith("Traceback (most recent"):
        report.program_failed = True


def _tell_known(report: Report, seen: str, known: api_errors.Known) -> None:
    report.launch_failed |= known.is_launch
    report.tell("api-error", f"{seen} {known.meaning}", known.next_step)


def late_errors(report: Report) -> list[Notice]:
    """The notices of calls that returned an earlier kernel's fault."""
    return [told for told in report.notices if "surfacing late" in (told["message"] or "")]


def fold_late_errors(report: Report) -> None:
    """Every later call repeats the error. With the fault itself in hand, one short mention is enough."""
    late = late_errors(report)
    if report.sites and late:
        best = min(late, key=lambda told: " returned " not in (told["message"] or ""))
        seen = re.split(rf"\. Kernels| \(|{_LATE_IN_SHORT}", best["message"] or "")[0]
        others = [told for told in report.notices if told not in late]
        report.notices = [notice("api-error", seen + _LATE_IN_SHORT), *others]


def _xid(report: Report, match: re.Match[str]) -> None:
    code = int(match[2])
    if code in _HARDWARE_XIDS:
        meaning, next_step = "this points at the GPU or its driver, not at a kernel's code", "nvidia-smi -q"
    else:
        meaning, next_step = _XID_MEANINGS.get(code, "the driver reported a GPU error"), FIND_IT
    address = _XID_ADDRESS.search(match[3])
    where = f" ({address[1].replace('_', '')})" if address else ""
    report.tell("xid", f"Xid {code} on {match[1]}: {meaning}{where}. It names no kernel or thread.", next_step)
