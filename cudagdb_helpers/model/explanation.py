"""Defines the typed result that every command builds, before any of it is turned into JSON or text."""

from __future__ import annotations

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from .errors import FaultError
from .findings import Finding
from .kinds import Verdict
from .notices import Caveat, Notice
from .reports import Report
from .results import Json, Versions
from .stops import Stop


class RunSummary(NamedTuple):
    name: str
    seconds: float
    outcome: str


class Reply(NamedTuple):
    """Holds what one cuda-gdb command printed."""

    command: str
    output: str
    error: str | None = None
    result: Json | None = None  #: a plugin command's JSON


def result_in(reply: Reply) -> Json:
    """Return the JSON in a plugin command's reply, or raise its error if it has none."""
    if reply.result is None:
        raise FaultError(" ".join((reply.error or "").split()))
    return reply.result


@dataclass(frozen=True)
class Explanation:
    findings: tuple[Finding, ...] = ()
    notices: tuple[Notice | Caveat, ...] = ()
    verdict_if_no_fault: Verdict = Verdict.INCONCLUSIVE
    report: Report = field(default_factory=Report)  #: the logs, whose other messages become notices too
    stop: Stop | None = None
    runs: tuple[RunSummary, ...] = ()
    commands: tuple[Reply, ...] = ()  #: the user's own, run at the stop
    versions: Versions | None = None

    @property
    def verdict(self) -> Verdict:
        return Verdict.FAULT if self.findings else self.verdict_if_no_fault

    @property
    def examined(self) -> Finding | None:
        """Return the first finding whose thread a debugger looked at."""
        return next((finding for finding in self.findings if finding.is_examined), None)

    def with_notices(self, *notices: Notice | Caveat) -> Explanation:
        return replace(self, notices=(*self.notices, *notices))

    def replacing(self, old: Finding, new: Finding) -> Explanation:
        return replace(self, findings=tuple(new if finding is old else finding for finding in self.findings))

    def with_capture(self, path: str | None) -> Explanation:
        """Return this with a `.launch` file for the fault that was examined, or else for the first."""
        finding = self.examined or next(iter(self.findings), None)
        return self.replacing(finding, replace(finding, capture=finding.capture or path)) if finding else self

    def followed_by(self, other: Explanation) -> Explanation:
        """Return this with the findings, notices and commands of another dump or process added."""
        both = self.with_notices(*other.notices)
        return replace(both, findings=self.findings + other.findings, commands=self.commands + other.commands)
