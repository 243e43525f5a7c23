"""Makes a capture the program that cuda-gdb runs, and puts the user's own program back afterwards."""

from __future__ import annotations

import contextlib
from tempfile import TemporaryDirectory
from typing import Iterator

import gdb

from ...capture.replay import JOURNAL, Replay
from ...model.captures import CapturedLaunch
from ...model.errors import FaultError
from ...model.events import Launch
from ...toolchain.quoting import quoted
from ..gdb_api import calls
from ..session import Replaying, session

_WHILE_RUNNING = {
    "set args": "",  # the program's own may redirect its output
    "set auto-load gdb-scripts": "off",  # a module can carry scripts, and this one may be from anyone
    "set auto-load python-scripts": "off",
    "set disable-randomization": "off",  # the replayer needs its addresses free, and starts again until they are
}


def settings() -> dict[str, str]:
    return _WHILE_RUNNING if session.replay else {}


def _load(program: str) -> None:
    with calls.settings({"set confirm": "off"}):
        calls.execute(f"file {quoted(program)}" if program else "file")


def enter(replay: Replay, borrowed: TemporaryDirectory[str] | None = None) -> None:
    if gdb.selected_inferior().pid:
        raise FaultError("A replay takes the place of the program or dump that is open; end that first, with `kill`.")
    own_program = session.replaying.own_program if session.replaying else calls.program_path()
    session.disarm()
    if not borrowed:
        session.forget_fault()
    _load(str(replay.program()))
    timeline = replay.timeline() if (replay.folder / JOURNAL).exists() or not borrowed else None
    session.replaying = Replaying(replay, timeline, replay.capture.launch, own_program, borrowed)
    session.process = session.new_process()


def leave() -> None:
    if session.replaying is None:
        return
    if gdb.selected_inferior().pid:
        with calls.settings({"set confirm": "off"}):
            calls.execute("kill")
    session.disarm()
    _load(session.replaying.own_program)
    session.replaying = None
    session.process = session.new_process()


def return_from_going_back() -> None:
    """Put back the program and the armed fault that `warp back` has set aside."""
    armed = session.armed_fault
    if session.replaying and session.replaying.borrowed:
        leave()
    if armed and armed.target.waypoint:
        session.disarm()
        if armed.target.ordinary:
            session.arm(armed.target.ordinary, use_gate=True)
    session.trail = None


@contextlib.contextmanager
def own_breakpoints_off() -> Iterator[None]:
    """Keep the user's breakpoints from stopping a run."""
    session.disarm()
    enabled = [point for point in gdb.breakpoints() if point.enabled]
    for point in enabled:
        point.enabled = False
    try:
        yield
    finally:
        for point in filter(gdb.Breakpoint.is_valid, enabled):
            point.enabled = True


def choose_launch(launch: CapturedLaunch | None = None) -> None:
    """Have the next run make one of the capture's earlier launches, or else its own."""
    if now := session.replaying:
        now.replay.program(launch)
        session.replaying = now._replace(launch=launch or now.replay.capture.launch)
        session.process = session.new_process()


def capture_of(launch: Launch) -> CapturedLaunch | None:
    """Return the captured launch that has this one's kernel and arguments."""
    captured = session.replay.capture.launches if session.replay else ()
    return next((each for each in captured if (each.kernel, each.arguments) == (launch.kernel, launch.arguments)), None)
