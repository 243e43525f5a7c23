"""Implements `cudafault capture`: it runs a program as far as one launch, and saves that launch just before it runs."""

import contextlib
import os
import re
from collections.abc import Sequence
from pathlib import Path

from ...capture import archive
from ...model.captures import WantedLaunch
from ...model.errors import FaultError, InputError, UnavailableError
from ...model.events import GuardSide, Settings
from ...model.runs import Program, Purpose, RunSpec
from ...render.session import replays as wording
from ..execute.find_program import resolve
from ..execute.single_run import Runner, why_no_recorder
from ..keeper.messages import Conclusion
from ..options import Options
from ..output_folder import EvidenceFolder


def capture(command: Sequence[str], options: Options, wanted: WantedLaunch, file: str, guard: GuardSide) -> str:
    """Write the capture, end the program, and return what to tell the user."""
    program, path = Program(tuple(resolve(command)), options.stdin), Path(file).absolute()
    _check(wanted, path)
    settings = Settings(unpooled=bool(guard), guard=guard, marks=True)
    with (
        contextlib.closing(EvidenceFolder(None)) as evidence,
        contextlib.closing(Runner(options, evidence, path)) as runner,
    ):
        run = runner.run(RunSpec(program, Purpose.CAPTURE, settings, wanted=wanted))
        if run.no_replay:
            raise FaultError(f"the launch could not be captured, because {run.no_replay}")
        if run.replayable is None:
            raise FaultError(wording.never_launched(run, wanted))
        keeper = runner.keeper_of(run.replayable)
        saved = keeper.save(Conclusion())
        return wording.captured(keeper.replay().capture.launch.kernel, file, saved.left_out)


def _check(wanted: WantedLaunch, path: Path) -> None:
    """Refuse now what would otherwise fail only after the program has run."""
    try:
        re.compile(wanted.pattern)
    except re.error as error:
        raise InputError(f"--kernel: this is not a regular expression: {error}") from None
    if not 0 < wanted.number < 1 << 63:
        raise InputError("--launch counts from 1")
    if path.exists() and not archive.is_capture(str(path)):
        raise InputError(f"{path}: this is not a capture, and would be replaced; choose another name")
    if not os.access(path.parent, os.W_OK | os.X_OK):
        raise InputError(f"{path.parent}: no such folder, or it can't be written")
    if reason := why_no_recorder():
        raise UnavailableError(f"capturing needs the recorder, and {reason}")
