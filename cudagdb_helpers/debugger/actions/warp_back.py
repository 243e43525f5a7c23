"""Implements `warp back`, which goes back by running a replay of the launch forwards to the right place.

First two replays with no debugger log the thread's path as far as the stop. If they agree, the program is ended, and
a replay under cuda-gdb stops at a gate that counts the thread's passes. Later steps use the same path.
"""

from __future__ import annotations

import tempfile
from dataclasses import replace
from pathlib import Path
from typing import Callable, Iterable

import gdb

from ...binary import ownership
from ...binary.cubin import Cubin
from ...capture import code
from ...capture.path_runs import MAX_ENTRIES, Logged, PathRuns
from ...capture.replay import Replay
from ...diagnosis.access.site import AccessSite
from ...diagnosis.path import last_assignment, which_pass
from ...diagnosis.path.route import Route
from ...diagnosis.path.thread_path import Moment, Position, ThreadPath
from ...diagnosis.stop.target import Target
from ...diagnosis.variables.snapshot import WarpSnapshot
from ...model.errors import FaultError, UnavailableError
from ...model.kinds import Kind
from ...model.reports import Frame
from ...model.results import Json
from ...model.stops import Waypoint
from ...render.session import going_back as wording
from ...sass import windows
from ...sass.blocks import blocks_of
from ...sass.gate.path_log import Score, with_path_log
from ...sass.gate.trampoline import Thread
from ...sass.instruction import SIZE
from ..gdb_api import focus
from ..gdb_api.calls import contained, execute, is_dump, progress, variable
from ..gdb_api.lanes import constant_pointer
from ..read import live_launch, warp_snapshot
from ..session import session
from ..trail import Trail
from . import child_processes, fault_explain, fault_run, replays, warp_step

_LINES_KEPT = 8  # of the earliest, in case no gate fits the very first


def back(lines: int, name: str | None, ask: bool) -> Json:
    """Go back by some lines, or else to where the named variable was last assigned."""
    if is_dump():
        raise FaultError("A dump can't be run, so there is no going back in it; `warp indices` reads it.")
    focus.require()
    fault_explain.remember_fault()
    before = warp_step.Before.read()
    messages: list[str] = []
    try:
        trail = session.current_trail()
        trail = trail if trail and not trail.is_past else _log_path(before.snapshot, messages)
        waypoint, position, moved = (
            _to_assignment(trail, before.snapshot, name, messages) if name else _by_lines(trail, lines)
        )
    except UnavailableError as error:
        raise FaultError(wording.stays(error)) from None
    messages += [] if name else [wording.went_back(moved, lines)]
    _travel(trail, waypoint, position, ask)
    return before.result(moved, messages)


def _log_path(snapshot: WarpSnapshot, messages: list[str]) -> Trail:
    section, offset = _place_of(snapshot)
    replay, folder = _replay(snapshot, messages)
    launch = session.replaying.launch if session.replaying else replay.capture.launch
    devices = variable("CUDA_VISIBLE_DEVICES")
    with PathRuns(replay, launch, {} if devices is None else {"CUDA_VISIBLE_DEVICES": devices}) as runs:
        cubin = code.cubin_of(replay, launch) or _original_cubin(snapshot)
        blocks, lane = blocks_of(cubin, launch.kernel), snapshot.focus
        route = Route(cubin, launch, blocks)
        known = _known_fault(route, snapshot, section, offset)
        target = known or route.any_bad_access(replay.any_bad_access(launch))
        with focus.kept():
            own = windows.windows(cubin.architecture, constant_pointer).values()
            state = which_pass.fingerprint(warp_snapshot.take(session.process), section, offset, blocks, own)
        held, thread = route.held(target)._replace(even_thread=bool(snapshot.exception)), _sparsely(snapshot)
        image = with_path_log(cubin, launch.kernel, blocks, thread, state, held)
        is_any_pass = target.record.kind == Kind.ASSERT or not snapshot.exception  # else it is the last
        logs = runs.logs(image, held, lambda entries: is_any_pass and _has_match(entries))
    (end, score), (other_end, _) = (_pass_in(log, snapshot) for log in logs)
    entries = logs[0].entries[: end + 1]
    which_pass.check_alike(entries, logs[1].entries[: other_end + 1])
    may_differ = snapshot.exception and replay.capture.is_after_fault and (folder or replay.capture.changed)
    messages += [wording.OTHER_VALUES] if score.differing else [wording.NOT_COMPARED] if may_differ else []
    path = ThreadPath(cubin, blocks, entries, offset, _ownership(snapshot))
    target = target if known or any(log.has_held or log.has_faulted for log in logs) else replace(target, sites=())
    ends_at_fault = bool(target.sites) and (session.at_armed_fault() or bool(snapshot.exception))
    seconds, chosen = max(log.seconds for log in logs), (lane.block, lane.thread)
    return Trail(replay, folder, route, target, path, chosen, seconds, ends_at_fault, path.end, session.last_stop)


def _known_fault(route: Route, snapshot: WarpSnapshot, section: int, offset: int) -> Target | None:
    if snapshot.exception:
        return route.of_exception(snapshot, section, offset)
    armed = session.armed_fault
    return route.in_replay(armed.target, armed.hit_filter.thread, armed.sites.gated) if armed else None


def _place_of(snapshot: WarpSnapshot) -> tuple[int, int]:
    if snapshot.code is None:
        raise UnavailableError(f"the machine code is unavailable ({snapshot.no_code})")
    if not snapshot.code.cubin.lines.rows:
        raise UnavailableError("the kernel has no line information; build it with -lineinfo")
    if (offset := snapshot.code.offset(snapshot.pc)) is None:
        raise UnavailableError("the thread is inside a gate; `warp stepi` leaves it")
    return snapshot.code.section, offset


def _original_cubin(snapshot: WarpSnapshot) -> Cubin:
    """Return the machine code that the driver has made of a module's PTX."""
    if patch := snapshot.code and session.process.modules.patch_of(snapshot.code.cubin):
        return patch.original
    raise UnavailableError("the module has only PTX")


def _replay(snapshot: WarpSnapshot, messages: list[str]) -> tuple[Replay, tempfile.TemporaryDirectory[str] | None]:
    """Return the replay that the stop is in, or else capture the launch."""
    if session.replaying:
        return session.replaying.replay, session.replaying.borrowed
    progress(wording.capturing(_is_users_process()))
    folder = tempfile.TemporaryDirectory(prefix="cudafault-")
    try:
        with focus.kept():
            replay = live_launch.capture(session.process, warp_snapshot.take(session.process), Path(folder.name))
    except (UnavailableError, OSError) as error:
        raise UnavailableError(f"its launch could not be captured: {error}") from None
    messages.append(wording.captured(replay.left_out(), _is_users_process()))
    return replay, folder


def _sparsely(snapshot: WarpSnapshot) -> Thread:
    """Return the thread by only those axes on which there is a choice, and by at least one."""
    lane = snapshot.focus
    block = [at if size > 1 else None for at, size in zip(lane.block, snapshot.grid)]
    return Thread(
        block, [lane.thread[0], *(at if n > 1 else None for at, n in zip(lane.thread[1:], snapshot.block_size[1:]))]
    )


def _has_match(entries: Iterable[int]) -> bool:
    return any(not score.differing for score in which_pass.scores_in(entries))


def _pass_in(log: Logged, snapshot: WarpSnapshot) -> tuple[int, Score]:
    if len(log.entries) == MAX_ENTRIES and (snapshot.exception or not _has_match(log.entries)):
        raise UnavailableError(f"the thread has taken more than {MAX_ENTRIES:,} branches")
    if snapshot.exception:
        return which_pass.last_pass(log.entries, log.has_faulted)
    return which_pass.best_pass(log.entries, is_first=session.at_armed_fault())


def _ownership(snapshot: WarpSnapshot) -> Callable[[Frame], bool]:
    """Return a test for the frames to step through: the user's, and those of the file that the stop is shown in."""
    shown, users = AccessSite.of(snapshot, session.sources()).scope.frame.file, ownership.user_file(snapshot.frames)

    def is_own(frame: Frame) -> bool:
        return frame.file == shown or not ownership.is_library(frame.function, frame.file, users)

    return is_own


def _by_lines(trail: Trail, wanted: int) -> tuple[Waypoint, Position, int]:
    """Return the way to the line that many back, or to the nearest before it that a gate fits, or else to the first."""
    passed: list[tuple[int, list[Moment]]] = []
    for moved, moments in enumerate(trail.path.lines_before(trail.position), 1):
        passed = [*passed[-_LINES_KEPT:], (moved, moments)]
        if moved >= wanted and (way := trail.way_to(moments)):
            return (*way, moved)
    for moved, moments in reversed(passed):
        if way := trail.way_to(moments):
            return (*way, moved)
    raise UnavailableError("this is the first line that the thread has run")


def _to_assignment(
    trail: Trail, snapshot: WarpSnapshot, name: str, messages: list[str]
) -> tuple[Waypoint, Position, int]:
    scope = AccessSite.of(snapshot, session.sources()).scope
    assigned = last_assignment.find(trail.path, trail.position, scope, name)
    if not (way := trail.way_to(assigned.moments)):
        raise UnavailableError(f"no gate fits on line {assigned.line}, which assigns {name}")
    messages.append(wording.before_assignment(name, assigned.line, assigned.doubt))
    return (*way, 1)


def _is_users_process() -> bool:
    return gdb.selected_inferior().was_attached and not child_processes.is_adopted()


def _travel(trail: Trail, waypoint: Waypoint, position: Position, ask: bool) -> None:
    armed = session.armed_fault
    ordinary = None if armed is None else armed.target.ordinary if armed.target.waypoint else armed.target
    if _is_users_process():
        session.disarm()
        execute("detach")
    fault_run.end_program(ask and not session.replay)
    with replays.own_breakpoints_off():
        if session.replay is None:
            replays.enter(trail.replay, trail.folder)
        target = replace(trail.target, waypoint=waypoint._replace(patience=2 * trail.seconds), ordinary=ordinary)
        armed = session.arm(target, use_gate=True)
        stop, has_arrived = fault_run.run_to_waypoint(armed)
        if not has_arrived:
            raise FaultError(wording.lost(armed.patcher.refusal, stop))
        session.last_stop = object()
        for _ in range((position.offset - waypoint.offset) // SIZE):
            fault_run.drive("stepi")
        focus.to_thread(*trail.thread)
        place = session.process.modules.place(contained(lambda: gdb.newest_frame().pc()))
        if place[1:] != (waypoint.section, position.offset):
            raise FaultError(wording.SHORT_OF_IT)
    session.trail = trail._replace(position=position, stop=session.last_stop)
