"""Implements `cudafault replay`: it runs a captured launch, stops on its fault and explains it, or exports it."""

import contextlib
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from ...capture import archive, code
from ...capture.replay import Replay
from ...diagnosis.nan.which_sighting import odd_inputs
from ...model.errors import FaultError, InputError, NotReproducedError, UnavailableError
from ...model.explanation import Explanation
from ...model.kinds import Verdict
from ...model.results import Versions
from ...model.sightings import Format
from ...recorder import versions
from ...render.session import replays as wording
from ...toolchain import tools
from ..execute.single_run import Runner
from ..gdb import mi, session
from ..gdb.scripts import run_commands
from ..options import Options
from ..output_folder import EvidenceFolder
from . import nan_trail
from .experiments import Buffer, Experiments
from .stop import NoFaultError, NotSetUpError, Replayer


class ReplayedFile(contextlib.ExitStack):
    """Holds an unpacked capture, and the debugger that is stopped in its replay."""

    def __init__(
        self, path: str, options: Options, on_debugger: Callable[[mi.Debugger], None] = lambda _: None
    ) -> None:
        super().__init__()
        self._path, self._options, self._on_debugger = path, options, on_debugger
        self.debugger: mi.Debugger | None = None

    def _adopt(self, debugger: mi.Debugger | None) -> None:
        if self.debugger:
            self.debugger.close()
        self.debugger = debugger
        if debugger:
            self._on_debugger(debugger)

    def unpack(self) -> Replay:
        return archive.unpack(self._path, Path(self.enter_context(tempfile.TemporaryDirectory(prefix="cudafault-"))))

    def stop(self, tool: str | None = None, other_code: str | None = None) -> Explanation:
        """Return the explanation of the replay's fault, or else say what its running to its end shows."""
        original = self.unpack()
        explanation = self._stop(original, tool, other_code)
        return replace(explanation, versions=_versions(original, self._options))

    def _stop(self, original: Replay, tool: str | None, other_code: str | None) -> Explanation:
        replay = code.with_code_from(other_code, original) if other_code else original
        if replay.capture.nan and other_code and not tool:
            if isinstance(checked := _with_new_trail(original, replay), Explanation):
                return checked
            replay = checked
        if tool:  # which may find another fault than the first stop did
            replay = replace(replay, capture=replace(replay.capture, site=None, nan=None))
        runner = Runner(self._options, self.enter_context(contextlib.closing(EvidenceFolder(None))))
        replayer = Replayer(replay, runner, self._adopt)
        self.callback(self._adopt, None)  # before its folders go
        try:
            explanation = replayer.stop(tool)
        except NotSetUpError as error:
            self._adopt(None)
            raise FaultError(f"{self._path} can't be replayed here, because {error}") from None
        except FaultError as error:
            self._adopt(None)
            checks_fix = bool(other_code and original.capture.error)
            if checks_fix and not Replayer(original, runner, self._adopt).run_under([]).error:
                return Explanation(notices=(wording.NOT_REPRODUCED,))  # so a new kernel that passes proves nothing
            return _without_fault(replay, replayer, tool, error, checks_fix)
        return explanation.with_capture(self._path).with_notices(
            *([wording.still_faults(other_code)] if other_code else [])
        )


def _versions(replay: Replay, options: Options) -> Versions:
    """Return the job's versions, and this machine's wherever they differ."""
    jobs, here = versions.load(replay.folder) or {}, versions.of_this_machine(options.cuda_gdb)
    return {**jobs, **{f"{name} of the replay": version for name, version in here.items() if version != jobs.get(name)}}


def _with_new_trail(original: Replay, changed: Replay) -> Replay | Explanation:
    """Return the replay of another kernel with its own NaN's trail, or else the verdict on its making none."""
    trail, inputs = original.capture.nan, odd_inputs(original.timeline())
    assert trail
    output = Buffer(trail.output, Format(trail.format))
    try:
        return replace(changed, capture=replace(changed.capture, nan=nan_trail.find(changed, output, inputs)))
    except NotReproducedError:
        with Experiments(original) as experiments:
            if not experiments.nans_in(output).number:  # so a new kernel that makes none proves nothing
                return Explanation(notices=(wording.NOT_REPRODUCED,))
        return Explanation(notices=(wording.NO_NAN,), verdict_if_no_fault=Verdict.CLEAN)
    except UnavailableError as error:
        return Explanation(notices=(wording.no_replay(error),))


def _without_fault(
    replay: Replay, replayer: Replayer, tool: str | None, why: FaultError, checks_fix: bool
) -> Explanation:
    """Call a replay clean only if it was not expected to fault, and it passed with no debugger too.

    A file that leaves arrays out can still check a fix, since the old kernel has been seen to fault on that same data.
    """
    capture, passed = replay.capture, [name for name, report in replayer.checks.items() if report.verdict == "clean"]
    if not isinstance(why, NoFaultError) or replayer.run_under([]).error:
        return Explanation(notices=(wording.no_replay(why),))
    if capture.error:
        return Explanation(notices=(wording.NOT_REPRODUCED,))
    if tool == "initcheck" or (tool and tool not in passed) or len(passed) < len(replayer.checks):
        return Explanation(notices=(wording.unchecked(tool or "memcheck"),))
    if not why.was_gated:
        return Explanation(notices=(wording.NOT_GATED,))
    known = replay.known_memory()
    is_whole = all(any(block.holds(*array) for block in known) for array in capture.launch.arrays)
    if not (is_whole or checks_fix):
        return Explanation(notices=(wording.NOT_WHOLE,))
    is_guarded = bool(replay.timeline().process.settings.guard)
    coverage = wording.coverage(capture, passed, is_whole, is_guarded)
    return Explanation(notices=(coverage,), verdict_if_no_fault=Verdict.CLEAN)


def replay(path: str, options: Options, tool: str | None = None, other_code: str | None = None) -> Explanation:
    """Replay a file, run the user's commands at its fault, and trace its bad value."""
    if tool and tools.sanitizer() is None:
        raise UnavailableError(f"--tool {tool} needs compute-sanitizer, which was not found")
    with ReplayedFile(path, options) as replayed:
        explanation = replayed.stop(tool, other_code)
        if not explanation.findings:
            return explanation
        explanation = replace(explanation, commands=run_commands(replayed.debugger, options.commands))
        return session.with_origin(replayed.debugger, explanation)[0] if replayed.debugger else explanation


def export(path: str, options: Options, to: str, other_code: str | None = None) -> str:
    """Write a reproducer that needs no cudafault, and return what to tell the user."""
    folder = Path(to)
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise InputError(f"{to}: this is not an empty folder; give a new one")
    with ReplayedFile(path, options) as replayed:
        unpacked = code.with_code_from(other_code, replayed.unpack()) if other_code else replayed.unpack()
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        unpacked.export(folder)
    return wording.exported(to)
