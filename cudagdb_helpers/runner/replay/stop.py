"""Gets a live stop on a replay, and checks one that doesn't fault.

A gate finds a bad global access by itself, and that is quickest. memcheck goes first where it adds something: it names
the thread of a misaligned or shared access, and it lists every faulting thread of a CUDA C++ kernel. It is also the
second try, since a debugger can lose the exception of a kernel's last store if that kernel could not be gated.
"""

import subprocess
from collections.abc import Callable
from dataclasses import replace

from ...binary.names import demangle, identifier
from ...capture import script
from ...capture.replay import Replay
from ...diagnosis.explain.from_replay import loaded_addresses
from ...diagnosis.explain.pipeline import Evidence, explain
from ...model.captures import PAGE, ReplayDoubt
from ...model.errors import FaultError, InputError, NotReproducedError, UnavailableError, lowered, tolerated
from ...model.events import FAILED_ASSERT, ILLEGAL_ADDRESS
from ...model.explanation import Explanation
from ...model.notices import Caveat, CaveatKind
from ...model.reports import Allocation, Frame, Report
from ...model.runs import Program
from ...render.formats.text import to_json
from ...render.result import result_of
from ...render.session import replays as wording
from ...render.session import stops
from ...reports import reading
from ...source.locate import Sources
from ...toolchain import processes, tools
from ..execute import sanitizer_flags
from ..execute.single_run import Runner
from ..gdb import mi, session
from ..keeper.messages import Conclusion
from ..keeper.service import Keeper
from ..output_folder import tail

_LAST_OUTPUT = 1 << 16
_NO_GATE = (CaveatKind.NO_GATE, CaveatKind.NO_GATE_FOR_TRAP)


class NoFaultError(FaultError):
    """The replay ran to its end."""

    def __init__(self, was_gated: bool) -> None:
        super().__init__("the launch ran to its end by itself")
        self.was_gated = was_gated  #: so its accesses were tested against the true bounds of its buffers


class Replayer:
    """Runs one replay under the tools. None of that counts as a run of the program."""

    def __init__(self, replay: Replay, runner: Runner, adopt: Callable[[mi.Debugger], None]) -> None:
        self._replay, self._runner, self._options, self._adopt = replay, runner, runner.options, adopt
        self.checks: dict[str, Report] = {}  #: what each of the sanitizer's tools that has run found

    def stop(self, tool: str | None = None) -> Explanation:
        """Return the explanation of a stop on the fault, or raise a FaultError that completes "because"."""
        capture = self._replay.capture
        if capture.nan and not tool:
            return self._stop_at(None) if capture.nan.maker or capture.nan.unwritten else self.without_stop()
        first = tool or capture.tool or ("memcheck" if self._needs_threads() else None)
        report = self._check(first) if first else Report()
        if report.sites and report.faults[0].first.thread is None:  # a race names no thread to stop
            return self.without_stop(report)
        try:
            return self._stop_at(report if report.sites else None)
        except UnavailableError:
            raise
        except FaultError as error:
            if report.sites:
                return self.without_stop(report).with_notices(wording.no_replay(error))
            if "memcheck" in self.checks or not self._check("memcheck").sites:
                raise
        return self.stop("memcheck")

    def _needs_threads(self) -> bool:
        capture = self._replay.capture
        if capture.error in (None, FAILED_ASSERT) or (capture.site and capture.site.thread):
            return False
        timeline = self._replay.timeline()
        return capture.error != ILLEGAL_ADDRESS or not timeline.stack(self._replay.recorded(timeline).stack).python

    def run_under(self, wrapper: list[str]) -> script.Replayed:
        """Run the replay to its end. It raises InputError if the launch can't be set up here."""
        output = self._runner.evidence.new("replay.txt")
        with output.open("ab") as sink:
            streams = {"stdin": subprocess.DEVNULL, "stdout": sink, "stderr": sink}
            command = [*wrapper, str(self._replay.program())]
            process = processes.start(command, pass_fds=self._replay.descriptors, **streams)
            if processes.finish(process, self._options.timeout, lambda: None):
                raise UnavailableError(f"the replay had not ended after {self._options.timeout:g} s")
        return _set_up(script.read_output(tail(output, _LAST_OUTPUT)))

    def _check(self, tool: str) -> Report:
        if tool not in self.checks and (sanitizer := tools.sanitizer()):
            log = self._runner.evidence.new(f"replay-{tool}.log")
            self.run_under(sanitizer_flags.for_replay(sanitizer, tool, log))
            self.checks[tool] = Report()
            with tolerated(InputError):  # it is empty
                self.checks[tool] = as_the_jobs(reading.read_file(str(log)), self._replay)
        return self.checks.get(tool, Report())

    def without_stop(self, report: Report | None = None) -> Explanation:
        """Explain a sanitizer's report, or else the fault that the launch is known to have."""
        timeline = self._replay.timeline()
        report = report or self.checks.get(self._replay.capture.tool or "") or self._replay.report()
        return explain(Evidence(Sources(self._options.sources), report, timeline, replay=self._replay))

    def _stop_at(self, report: Report | None) -> Explanation:
        output = self._runner.evidence.new("replay.txt")
        self._adopt(debugger := self._runner.debugger(Program(()), output, self._replay.descriptors))
        session.configure(debugger, (), self._options, 1)
        debugger.give("replay", (self._replay, report))
        explanation = session.run_to_fault(debugger, once=True)
        finding, stop = explanation.examined, explanation.stop
        if finding and finding.replay_doubt:
            is_spoiled = finding.replay_doubt is ReplayDoubt.OVERWRITTEN
            raise (NotReproducedError if is_spoiled else UnavailableError)(wording.doubt(finding))
        if finding:
            return explanation
        assert stop
        if self._replay.capture.nan and not report:
            refusals = (
                each.detail for each in explanation.notices if isinstance(each, Caveat) and each.kind in _NO_GATE
            )
            raise UnavailableError(next(filter(None, refusals), "the thread was not seen at that instruction"))
        if _set_up(script.read_output(tail(output, _LAST_OUTPUT))).finished:
            caveats = {notice.kind for notice in explanation.notices if isinstance(notice, Caveat)}
            raise NoFaultError(self._options.gate and CaveatKind.NO_GATE_FOR_TRAP not in caveats)
        raise FaultError(lowered(stops.stop_message(stop)))


class NotSetUpError(InputError, UnavailableError):
    """The replay can't run on this machine, as when it has another kind of GPU."""


def _set_up(replayed: script.Replayed) -> script.Replayed:
    if replayed.problem:
        raise NotSetUpError(replayed.problem)
    return replayed


def first_race(report: Report, replay: Replay) -> Report | None:
    """Return the first race by itself, since racecheck repeats one for each byte and each order of its accesses.

    It names only the innermost function, though its offset counts from the kernel that this was inlined in.
    """
    record = next((fault.first for fault in report.faults if fault.first.partners), None)
    if record is None:
        return None
    kernel, only = Frame(demangle(replay.capture.launch.kernel)), Report()
    is_inlined = identifier(record.frames[-1].function) != identifier(kernel.function)
    only.add(replace(record, frames=[*record.frames, kernel] if is_inlined else record.frames))
    return only


def as_the_jobs(report: Report, replay: Replay) -> Report:
    """Take the replayer out of a sanitizer's report: its host stacks, its calls, and its pages in place of buffers."""

    def nearest(address: int | None, reported: Allocation | None) -> Allocation | None:
        distances = {b: max(b.start - (address or 0), (address or 0) - b.end) for b in replay.capture.launch.buffers}
        return min(distances, key=distances.__getitem__) if reported and distances else None

    report = first_race(report, replay) or report
    for fault in report.faults:
        record = fault.first
        record.host_frames, record.host_stacks = [], {}
        record.allocation = nearest(record.location, record.allocation)
        if (block := record.allocation) and (block.start if (record.location or 0) < block.start else block.end) % PAGE:
            fault.sampled_all = False  # memcheck passes an access to the rest of a buffer's page
        for key, sample in fault.samples.items():
            fault.samples[key] = sample._replace(allocation=nearest(sample.address, sample.allocation))
    return replace(report, failed_calls={}, folders=[], ending=None, messages=[] if report.sites else report.messages)


def with_file(keeper: Keeper, explanation: Explanation) -> Explanation:
    """Have the keeper complete its file, if it writes one, and return the explanation with that file's path.

    A launch is worth keeping even with no stop on it, since it can be replayed where there is a debugger.
    """
    if not keeper.keeps_file:
        return explanation
    finding, conclusion = explanation.examined, Conclusion()
    if finding:
        conclusion = Conclusion(finding.replay_site, loaded_addresses(finding), to_json(result_of(explanation)))
    try:
        saved = keeper.save(conclusion)
    except FaultError as error:
        return explanation.with_notices(wording.no_file(error))
    return explanation.with_capture(str(saved.path)).with_notices(*wording.left_out(saved.left_out))
