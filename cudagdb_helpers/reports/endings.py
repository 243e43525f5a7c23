"""Recognizes signs that a job failed, as shells, runtimes, launchers, schedulers and test runners word them."""

from __future__ import annotations

import re

from ..model.reports import JobEnding

_NOT_ZERO = r"-?[1-9]\d{0,2}\b"
_WORDINGS = {
    JobEnding.SEGFAULT: r"[Ss]egmentation fault|SIGSEGV|segfault at|(?:exit (?:code|status)|signal):? 139",
    JobEnding.TIME_LIMIT: r"DUE TO TIME LIMIT|TERM_RUNLIMIT|job killed: walltime|DeadlineExceeded|State[:=] ?TIMEOUT",
    JobEnding.KILLED: r"Killed\b|zsh: (?:killed|terminated)|SIGKILL|SIGTERM|Terminated\b|"
    r"CANCELLED AT|oom[-_]kill|OOMKilled|Out Of Memory",
    JobEnding.CRASHED: r"Aborted\b|core dumped|Bus error|Illegal instruction|Floating point exception"
    r"|SIG(?:ABRT|BUS|FPE|ILL)"
    r"|terminate called|terminating (?:with|due to)|Assertion .{1,300} failed|Assertion failed|panicked at"
    r"|stack smashing|double free or|free\(\): |malloc\(\): |exited on signal|killed by signal|BAD TERMINATION"
    r"|MPI_A(?:BORT|bort)|Cuda failure|NCCL (?:[Ee]rror|failure)|nccl(?:Unhandled|System|Internal|Remote)\w{0,9}Error"
    r"|forrtl: severe|Error termination|zsh: (?:abort|bus error|illegal|floating|trace trap)|Trace/breakpoint trap"
    r"|terminated by signal|received signal|corrupted (?:size|double|top)|Check failed",
    JobEnding.FAILED: r"Traceback \(most recent|KeyboardInterrupt|FAIL(?:ED|URE)?\b(?![:=] ?0\b)"
    r"|\*\*\*(?:Failed|Exception|Timeout)"
    rf"|[Ee]xit(?:ed with|ed with exit)? ?(?:[Cc]ode|status) {{0,4}}[:=]? ?{_NOT_ZERO}|non-zero (?:exit|status)"
    rf"|Error {_NOT_ZERO}$|(?:srun|slurmstepd[\w-]{{0,60}}): error|FATAL\b|[Ff]atal error|ERROR:(?! *[-+]?[\d.])"
    r"|Error: [A-Za-z'\"\[]|Exception: |[Tt]ests? failed|[1-9]\d{0,5} failed\b"
    r"|^[+-]? {0,9}Exit [1-9]|(?:[Rr]eturn|[Ee]xit) ?code {0,4}[:=]? ?-?[1-9]|^[A-Z]\w{1,40}(?:Error|Exception)(?:$|: )"
    r"|error while loading",
    JobEnding.DOUBTFUL: r"(?i:\b(?:fail(?:ed|ure)|fatal|abort(?:ed|ing)|crashed|segfault|timed out|out of memory)\b"
    r"|\berror(?: (?:in|at|while|during) \S{1,200})?: +(?![-+]?[\d.]|nan|inf))",
}
_ALL_PASSED = re.compile(
    r"\b(?:0|no) (?:\w{1,20} )?fail\w{0,4}|\bfail\w{0,4} ?[:=] ?0\b|error: (?:no error|none|(?:cuda)?success)"
    r"|xfail\w{0,2}|terminated (?:normally|successfully)",
    re.IGNORECASE,
)
#: Every wording contains one of these. Most lines have none, so searching for them first saves time.
HINTS = (
    "SIG", "Segmentation", "139", "LIMIT", "Deadline", "timeout", "illed", "Terminated", "CANCELLED", "oom", "Memory",
    "Abort", "ABORT", "dumped", "rror", "Illegal", "xception", "terminat", "TERMINATION", "fail", "panicked",
    "smashing", "free", "malloc", "signal", "forrtl", "Traceback", "Interrupt", "FAIL", "***", "xit", "non-zero",
    "FATAL", "ERROR", "zsh: ", "segfault", "segmentation", "TIMEOUT", "breakpoint trap", "corrupted", "eturn", "Fail",
    "atal", "abort", "rashed", "imed out", "of memory",
)  # fmt: skip


def recognise(text: str) -> JobEnding | None:
    text = _ALL_PASSED.sub("", text[:2000])
    return next((ending for ending, wording in _WORDINGS.items() if re.search(wording, text)), None)
