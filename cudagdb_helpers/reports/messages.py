"""Recognizes messages of the sanitizer, the driver and debuggers that name no thread."""

from __future__ import annotations

import re

from ..model.remarks import Remark, RemarkKind
from ..model.reports import FailedCall, JobEnding, Report, Witness
from . import api_errors, failures

_BANNERS = ("COMPUTE-SANITIZER", "CUDA-MEMCHECK")
_API = re.compile(r'Program hit (\w+)(?: \(error \d+\))?(?: due to "([^"]*)")? on CUDA API call to (\w+)')
_REFUSAL = re.compile(r"CUDA API Error: (.+)")
_SUMMARY = re.compile(
    r"(?:ERROR|RACECHECK) SUMMARY: (\d[\d,.]{0,20}) (?:errors?|hazards?)( were not printed| was not)?"
)
_DUMP_EXCEPTION = re.compile(r"coredump: Detected an exception of type (\w+)")
_DUMP_FILE = re.compile(r"coredump: Writing ELF file to (.+)")
_DUMP_FRAME = re.compile(r"coredump: +#0\s+0x[0-9a-f]+\s+(\S.*)")
_TOOL_FAILURE = re.compile(
    "Failed to initialize|Device not supported|No attachable process|before first instrumented API call"
    "|Internal (?:Sanitizer|Memcheck) Error|Unable to find injection|Target application doesn't exist"
    "|(?:Could not|Couldn't|Failed to) launch|CUPTI|Multiple subscribers|is not supported on|were not instrumented"
    "|didn't track the launch|Results might be incorrect"
)
_PROGRAM_FAILED = ("Target application returned an error", "process didn't terminate successfully")


#: These records have host stacks and no thread. Each maps to the tool that reports it.
HOST_SIDE = {
    "Use-after-free": "memcheck",
    "Use-before-alloc": "memcheck",
    "Free-before-alloc": "memcheck",
    "Fatal UVM": "memcheck",
    "Host API memory access error": "initcheck",
}


def is_whole(text: str) -> bool:
    """Return False if a sanitizer line looks like the first part of a wrapped one."""
    if text.startswith("Program hit"):
        return bool(_API.match(text))
    return not text.startswith(("Invalid __", "Uninitialized __", "and ")) and "Race reported" not in text


def is_known(text: str) -> bool:
    return bool(text.startswith(_BANNERS) or _SUMMARY.match(text) or failed_call(text) or counted_remark(text))


def may_have_more_lines(message: str) -> bool:
    return not message.startswith(_BANNERS) and not _SUMMARY.match(message)


def failed_call(text: str) -> FailedCall | None:
    """Return the API error that a sanitizer line reports, if any."""
    if match := _REFUSAL.match(text):
        return FailedCall(match[1][:500].rstrip("."), Witness.DRIVER)
    if match := _API.match(text):
        # When threads fail at once, the sanitizer can print another call's name in the error's place.
        error = "an error" if re.match("cu(?:da)?(?!Error)[A-Z]", match[1]) else match[1]
        return FailedCall(error, Witness.SANITIZER, api_errors.is_late(text), match[3], match[2] or "no text")
    return None


def sanitizer_message(report: Report, text: str) -> bool:
    """Add one of the sanitizer's own messages to the report. Return False if the line is not one."""
    if text.startswith(_BANNERS):
        report.starts += 1
    elif match := _SUMMARY.match(text):
        count = int(re.sub(r"\D", "", match[1]))
        if match[2]:
            report.unprinted += count
        else:
            report.errors = (report.errors or 0) + count
            report.summaries += 1
    elif any(part in text for part in _PROGRAM_FAILED):
        report.add_ending(JobEnding.FAILED, text[:200])
    elif text.startswith("LEAK SUMMARY"):
        if not text.startswith("LEAK SUMMARY: 0 "):
            report.add_message(Remark(RemarkKind.LEAK, text[:200]))
    elif remark := counted_remark(text):
        report.add_message(remark)
        report.understood += 1
    else:
        return False
    return True


def counted_remark(text: str) -> Remark | None:
    """Recognize a message that is not a fault, but that the sanitizer's summary counts as an error."""
    if re.match(r"Unused (?:__\w+__ )?memory", text):
        return Remark(RemarkKind.UNUSED_MEMORY, text[:200].rstrip("."))
    if text.startswith("Leaked "):
        return Remark(RemarkKind.LEAK, text[:200])
    return Remark(RemarkKind.TOOL_FAILURE, text[:300]) if _TOOL_FAILURE.search(text) else None


def system_message(report: Report, text: str) -> bool:
    """Add a message from the driver or a debugger. Return False if the line is not one."""
    if failure := failures.recognise(text):
        report.add_message(failure)
    elif match := _DUMP_EXCEPTION.search(text):
        report.add_message(Remark(RemarkKind.DRIVERS_EXCEPTION, match[1]))
    elif match := _DUMP_FRAME.search(text):
        report.add_message(Remark(RemarkKind.DUMPS_FRAME, match[1][:300]))
    elif match := _DUMP_FILE.search(text):
        report.add_message(Remark(RemarkKind.DUMP_WRITTEN, match[1][:500]))
    else:
        return False
    return True
