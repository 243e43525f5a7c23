"""Holds a stop on a fault for as long as its user wants, and runs commands on it."""

import contextlib
import enum
import os
import signal
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ..binary.ownership import overridden
from ..capture import archive
from ..model.errors import FaultError, InputError, tolerated
from ..model.explanation import Explanation, Reply
from ..model.notices import Notice
from ..model.progress import Noticed, StepFailed
from ..model.reports import Coords
from ..model.results import Result
from ..recorder.watched_folder import failures_under
from ..render.result import notice_result, result_of
from ..render.session.watching import failed_first
from .explain import inputs
from .gdb import mi
from .gdb import session as gdb_session
from .options import Options, as_strings
from .output_folder import tail
from .replay.replay_command import ReplayedFile
from .run.evidence_steps import LocatedFault
from .run.investigation import Investigation
from .watch import explain_folder

#: cuda-gdb's standard input is how it is given commands, so nothing that it runs may read from it.
_NO_PYTHON_INPUT = "python import io, sys; sys.stdin = io.StringIO()"
_LAST_OUTPUT = 4000


class Subject(enum.Enum):
    """Names what a session can stop in."""

    PROGRAM = enum.auto()
    CAPTURE = enum.auto()
    DUMP = enum.auto()
    LOG = enum.auto()  #: its faults can be explained, but there is nothing to run commands on
    NOTHING = enum.auto()  #: the result is final


class Found(NamedTuple):
    result: Result  #: the faults to choose among, as far as they are known with no debugger
    subject: Subject
    files: tuple[str, ...]  #: that the faults are read from


class Stopped(NamedTuple):
    result: Result  #: with the chosen fault alone
    variables: tuple[str, ...] = ()  #: those that its index is made of
    is_live: bool = False  #: so the warp can be stepped, forwards and back
    can_trace_origin: bool = False  #: `fault origin` would tell more


class Status(NamedTuple):
    state: str  #: as `fault status` names it
    block: Coords | None
    thread: Coords | None


class Session(contextlib.AbstractContextManager["Session"]):
    """Finds a fault in files or in a program, stops on it, and keeps cuda-gdb there until it is closed."""

    def __init__(
        self,
        *paths: str | os.PathLike[str],
        program: Sequence[str | os.PathLike[str]] = (),
        options: Options | None = None,
        on_wait: Callable[[float], None] = lambda _: None,
    ) -> None:
        """`on_wait` is given the seconds so far, several times a second while cuda-gdb is busy."""
        self.paths, self.program = as_strings(paths), as_strings(program)
        self._options, self._on_wait = replace(options or Options(), fault=1, commands=()), on_wait
        self._found: Found | None = None
        self._investigation: Investigation | None = None
        self._fault: LocatedFault | None = None
        self._replayed: ReplayedFile | None = None
        self._debugger: mi.Debugger | None = None

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """End the debugger and the program, and give the GPU's memory back."""
        for held in (self._debugger, self._investigation, self._replayed):
            if held is not None:
                held.close()
        self._debugger = self._investigation = self._replayed = self._found = None

    @property
    def is_stopped(self) -> bool:
        """Return whether there is a cuda-gdb to run commands in."""
        return self._debugger is not None and self._debugger.alive

    def find(self) -> Found:
        """Read the files, or run the program until it shows a fault. Any earlier stop is given up."""
        self.close()
        with overridden(self._options.overrides):
            self._found = self._find()
        return self._found

    def _find(self) -> Found:
        paths = self.paths
        if paths and all(map(os.path.isdir, paths)):
            if not (failures := failures_under(paths)):
                return Found(explain_folder.explain_paths(paths, self._options), Subject.NOTHING, tuple(paths))
            if len(failures) > 1:
                self._tell(failed_first(failures))
            paths = self.paths = [str(failures[0].capture)] if failures[0].capture else failures[0].files
        if len(paths) == 1 and archive.is_capture(paths[0]):
            return Found(inputs.explain(paths, self._options), Subject.CAPTURE, tuple(paths))
        logs, dumps, problems = inputs.sort_files(paths)
        for problem in problems:
            self._tell(problem)
        if self.program and not dumps:
            return self._search(next(iter(logs), self._options.report))
        if not (logs or dumps):
            raise InputError("there is nothing to start from")
        result = inputs.explain(logs, self._options) if logs else result_of(Explanation())
        return Found(result, Subject.DUMP if dumps else Subject.LOG, tuple(logs))

    def _tell(self, notice: Notice) -> None:
        self._options.progress(Noticed(notice.message, notice=notice_result(notice)))

    def _search(self, log: str | None) -> Found:
        self._investigation = Investigation(self.program, replace(self._options, report=log), self._adopt)
        fault = self._investigation.find()
        if not isinstance(fault, LocatedFault):
            return Found(result_of(fault), Subject.NOTHING, ())
        self._fault, result = fault, result_of(self._investigation.examiner(fault).without_debugger())
        return Found(result, Subject.PROGRAM, (log,) if log else tuple(fault.files))

    def stop(self, number: int = 1) -> Stopped:
        """Stop on one of the faults, counted from 1, and explain it. This also replaces a debugger that was lost."""
        if number < 1:
            raise InputError("faults are counted from 1")
        found = self._found or self.find()
        if self._debugger:
            self._debugger.close()
        self._debugger = None
        with overridden(self._options.overrides):
            explanation = self._explanation(found, number)
            if explanation is None:
                inputs.check_number(number, len(found.result["faults"]))
                return Stopped({**found.result, "faults": found.result["faults"][number - 1 : number]})
            finding = explanation.examined
            result = result_of(
                replace(explanation, findings=(finding,) if finding else explanation.findings[number - 1 : number])
            )
        if self.is_stopped:
            self.execute(_NO_PYTHON_INPUT)
        columns = finding.lanes.columns if finding and finding.lanes else ()
        variables = tuple(name for name in columns if isinstance(name, str) and name.isidentifier())
        return Stopped(result, variables, bool(finding and explanation.stop), gdb_session.can_trace_origin(explanation))

    def _explanation(self, found: Found, number: int) -> Explanation | None:
        if found.subject is Subject.PROGRAM and self._investigation and self._fault:
            explanation = self._investigation.examine(self._fault, number)
            self._debugger = self._investigation.debugger
            return explanation
        if found.subject is Subject.DUMP:
            logs, dumps, _ = inputs.sort_files(self.paths)
            debugger, explanation = gdb_session.open_dump(dumps[0], logs, self._options, number)
            self._adopt(debugger)
            return explanation
        return self._replay(found.files[0]) if found.subject is Subject.CAPTURE else None

    def _replay(self, path: str) -> Explanation | None:
        """Stop on the replay of a capture, or return None if this machine can't run it."""
        if self._replayed:
            self._replayed.close()
        self._replayed = ReplayedFile(path, self._options, self._adopt)
        try:
            return self._replayed.stop()
        except InputError:
            raise
        except FaultError as error:
            self._options.progress(StepFailed(f"{error}. This is what it holds."))
            return None
        finally:
            self._debugger = self._replayed.debugger

    def _adopt(self, debugger: mi.Debugger) -> None:
        self._debugger, debugger.waiting = debugger, self._on_wait

    def execute(self, command: str, timeout: float | None = None) -> Reply:
        """Run a plugin or cuda-gdb command. Its failure is in the reply; DebuggerLostError means that `stop` is due."""
        if self._debugger is None:
            raise FaultError("there is no stop or dump to run commands at")
        self._debugger.timeout = timeout or self._options.timeout
        return self._debugger.execute(command)

    def status(self) -> Status | None:
        """Return the state and the thread in focus, or None if there is no debugger."""
        with tolerated(FaultError):
            if self.is_stopped and (shown := self.execute("fault status").result):
                return Status(
                    shown["state"], shown["block"] and tuple(shown["block"]), shown["thread"] and tuple(shown["thread"])
                )
        return None

    def interrupt(self, kill: bool = False) -> None:
        """Interrupt the command that is running, from a signal's handler or another thread."""
        if self._debugger:
            self._debugger.process.send_signal(signal.SIGKILL if kill else signal.SIGINT)

    def completions(self, start: str) -> list[str]:
        """Return the commands that cuda-gdb would complete this text to."""
        with tolerated(FaultError):
            if self._debugger and self.is_stopped:
                return self._debugger.complete(start)
        return []

    def output(self) -> str:
        """Return the end of what the program printed in its latest run."""
        outputs = sorted(self._investigation.evidence.folder.glob("*-output.txt")) if self._investigation else []
        return tail(outputs[-1], _LAST_OUTPUT).rstrip() if outputs else ""
