"""Implements the commands that step one warp, keeping the focus on the chosen thread."""

from __future__ import annotations

import contextlib
from typing import NamedTuple, Sequence

import gdb

from ...diagnosis.access.site import AccessSite
from ...diagnosis.bounds.step_check import danger
from ...diagnosis.variables.snapshot import WarpSnapshot
from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.facts import Missing, WhyMissing
from ...model.kinds import LaneState
from ...model.results import Json
from ...render.fault.lane_table import value_of
from ...render.words import capital, thread_name
from ..gdb_api import focus
from ..gdb_api.calls import READING, DebuggerError, contained, integer, is_dump, settings
from ..read import warp_snapshot
from ..session import session
from . import fault_explain, warp_print
from .fault_run import drive

MAX_TRACE = 100
_MAX_CATCH_UP = 400
_MAX_CHANGED = 4
_ENDED = "A hardware exception has ended the kernel"


class _Stepper:
    def __init__(self, force: bool) -> None:
        if is_dump():
            raise FaultError("A dump can't be stepped; `warp indices` and `warp print` read it.")
        self.chosen, self.force = focus.require(), force
        self._grid = focus.grid()
        self.messages: list[str] = []
        self.moved, self.gone, self.fatal = 0, False, False
        fault_explain.remember_fault()

    def step(self, command: str) -> bool:
        """Take one step, and return whether another may follow."""
        if not self._is_safe():
            return False
        self.moved += 1
        if self.fatal:
            # cuda-gdb 13.0 aborts on an exception in the middle of a step, unless it goes by single instructions.
            with settings({"set cuda single_stepping_optimizations": "off"}):
                self._move(command)
            return False
        if not self._move_on_path(command) or (
            command == "next" and _is_on_faults_line() and not self._move_on_path("next")
        ):
            return False
        if session.at_armed_fault():
            self.messages.append(session.stop_message())
        return not session.at_armed_fault()

    def _move_on_path(self, command: str) -> bool:
        """Move to an instruction of the user's own code, and keep the thread's place on any path that was logged."""
        trail = session.current_trail()
        if not self._move(command):
            return False
        for _ in range(_MAX_CATCH_UP):  # a step that ends inside the gate goes on to the user's code
            pc = contained(lambda: gdb.newest_frame().pc())
            if session.process.modules.outside_gate(pc) == pc:
                break
            exits = session.process.modules.exits_of_gate(pc)
            if not (self._cross_gate(exits) if exits else self._move("stepi")):
                return False
        if trail and (moved := trail.moved_to(*session.process.modules.place(pc)[1:], session.last_stop)):
            session.trail = moved
        return True

    def _cross_gate(self, exits: list[int]) -> bool:
        """Step to the end of a gate. It has no lines, so `next` goes on to a breakpoint, in long strides."""
        with contextlib.ExitStack() as cleanup:
            if session.armed_fault:
                cleanup.enter_context(session.armed_fault.gates.without_head_start(session.process.modules.tables()))
            for address in exits:
                cleanup.callback(contained(lambda: gdb.Breakpoint(f"*{address:#x}", internal=True)).delete)  # noqa: B023
            return self._move("next")

    def _move(self, command: str) -> bool:
        _, error = drive(command)
        name = getattr(session.last_stop, "stop_signal", "")
        if error:
            raise FaultError(f"The step failed: {error}. See `fault status`.")
        try:
            if name.startswith("CUDA_EXCEPTION"):
                self.messages.append(f"{_ENDED}. `fault explain` reads it; `fault run` starts again.")
            focus.to_thread(self.chosen.block, self.chosen.thread)
            self.gone = focus.grid() != self._grid  # on a shared GPU, a warp can come back in another hardware slot
        except UnavailableError:
            self.gone = True
        if self.gone:
            self.messages.append(f"{capital(thread_name(self.chosen.block, self.chosen.thread))} has exited.")
        return not (self.gone or name.startswith("CUDA_EXCEPTION"))

    def _is_safe(self) -> bool:
        with focus.kept():
            site = warp_print.examine_here().site
            if site.snapshot.exception:
                raise FaultError(f"{_ENDED}, so it can't be stepped; `fault run` starts again.")
            worst = danger(site) if site.operand else None
        if worst is None:
            return True
        here, self.fatal = (gdb.selected_inferior().pid, self.chosen, site.snapshot.pc), worst.is_fatal
        bad = f"lane {worst.lane}'s access is {value_of(worst.standing)}"
        if self.fatal and not self.force and session.warned_at != here:
            session.warned_at = here
            self.messages += [
                f"Warning: {bad}. Stepping over it will kill the CUDA context, so the warp was not moved.",
                "Repeat the command, or add --force, to step anyway.",
            ]
            return False
        self.messages.append(f"Warning: stepped over a bad access: {bad}.")
        return True


def _is_on_faults_line() -> bool:
    """Return whether a thread that has gone back is on the line of its fault again, and still short of the fault."""
    trail = session.current_trail()
    if not (trail and trail.ends_at_fault) or session.at_armed_fault():
        return False
    return not trail.is_past and trail.path.ends_on_line_of(trail.position)


def _locals() -> dict[str, str]:
    values: dict[str, str] = {}
    with tolerated(DebuggerError):
        frame = contained(gdb.newest_frame)
        block: gdb.Block | None = contained(frame.block)
        while block:
            for symbol in block:
                if (symbol.is_variable or symbol.is_argument) and symbol.type and symbol.type.sizeof in range(1, 17):
                    with tolerated(DebuggerError):
                        value = contained(lambda: symbol.value(frame))  # noqa: B023
                        if not contained(lambda: value.is_optimized_out):  # noqa: B023
                            values.setdefault(symbol.name, contained(lambda: value.format_string(max_elements=4)))  # noqa: B023
            block = None if block.function else block.superblock
    return values


class Before(NamedTuple):
    """Holds the warp as it is before a move, to show what the move changes."""

    snapshot: WarpSnapshot
    variables: dict[str, str]

    @classmethod
    def read(cls) -> Before:
        with focus.kept():
            return cls(warp_snapshot.take(session.process), _locals())

    def result(self, moved: int, messages: list[str], has_exited: bool = False, registers: Sequence[str] = ()) -> Json:
        """Describe the move. The registers are shown if no variable has changed."""
        result: Json = {"moved": moved, "exited": has_exited, "messages": messages}
        if has_exited:
            return {**result, "changed": [], "diverged": [], "warp": None}
        with focus.kept():
            snapshot = warp_snapshot.take(session.process)
            variables = _locals() if snapshot.frames[0].function == self.snapshot.frames[0].function else {}
            changed = [name for name, value in variables.items() if self.variables.get(name) != value]
            changed = changed or ["$" + register for register in registers]
            warp = warp_print.tabulate(snapshot, changed[:_MAX_CHANGED])[0]
        was_active = {lane.number for lane in self.snapshot.lanes if lane.state is LaneState.ACTIVE}
        diverged = (lane.number for lane in snapshot.lanes if lane.state is LaneState.DIVERGED)
        return {**result, "changed": changed, "diverged": [n for n in diverged if n in was_active], "warp": warp}


def step(command: str, times: int, force: bool) -> Json:
    stepper, before = _Stepper(force), Before.read()
    for _ in range(times):
        if not stepper.step(command):
            break
    instruction = before.snapshot.instruction if command == "stepi" and stepper.moved == 1 else None
    return before.result(stepper.moved, stepper.messages, stepper.gone, instruction.results if instruction else ())


def trace(expressions: list[str], until: str | None, force: bool) -> Json:
    stepper, steps = _Stepper(force), []
    going = True
    while not stepper.gone:
        with focus.kept():
            site = AccessSite.of(warp_snapshot.take(session.process), session.sources())
            cells = [warp_print.value_in(site.scope, expression).cell for expression in expressions]
        cells = [Missing(WhyMissing.NOT_EVALUATED) if isinstance(cell, Missing) else cell for cell in cells]
        values = [str(value_of(cell)) for cell in cells]
        steps.append({"location": warp_print.position(site)["location"], "values": values})
        if until and _holds(until):
            stepper.messages.append(f"Stopped, because {until} holds.")
        elif len(steps) > MAX_TRACE:
            stepper.messages.append(f"Stopped after {MAX_TRACE} steps; repeat the command to go on.")
        elif going:
            moved, going = stepper.moved, stepper.step("next")
            if stepper.moved > moved:
                continue
        break
    return {"columns": expressions, "steps": steps, "messages": stepper.messages, "exited": stepper.gone}


def _holds(condition: str) -> bool:
    with tolerated(DebuggerError), settings(READING):  # its variables may not be in scope yet
        return bool(integer(f"!!({condition})"))
    return False
