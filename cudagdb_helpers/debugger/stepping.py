"""Move one warp, keeping the focus on the chosen thread."""

from __future__ import annotations

import contextlib

import gdb

from ..diagnosis import lanes
from ..diagnosis.cause import judge, standing, would_kill
from ..diagnosis.measure import Site
from ..diagnosis.pattern import coords
from ..diagnosis.snapshot import ACTIVE, DIVERGED
from ..errors import FaultError, UnavailableError
from ..results import Json
from . import focus, modules, snapshot, warp
from .calls import READING, DebuggerError, contained, integer, is_dump, settings
from .running import drive
from .session import session

MAX_TRACE = 100
_MAX_CATCH_UP = 400
_MAX_CHANGED = 4


class _Stepper:
    def __init__(self, force: bool) -> None:
        if is_dump():
            raise FaultError("A dump can't be stepped; `warp indices` and `warp print` read it.")
        self.chosen, self.force = focus.require(), force
        self.messages: list[str] = []
        self.moved, self.gone, self.fatal = 0, False, False

    def step(self, command: str) -> bool:
        """One step. False if there should be no more."""
        if not self._is_safe():
            return False
        self.moved += 1
        if self.fatal:
            # cuda-gdb 13.0 aborts on an exception in the middle of a step, unless it goes by single instructions.
            with settings({"set cuda single_stepping_optimizations": "off"}):
                self._move(command)
            return False
        if not self._move(command):
            return False
        for _ in range(_MAX_CATCH_UP):  # a step that ends inside the gate goes on to the user's code
            pc = contained(lambda: gdb.newest_frame().pc())
            if modules.outside_gate(pc) == pc:
                break
            if not self._move("stepi"):
                return False
        if session.at_tripwire():
            self.messages.append(session.stop_message())
        return not session.at_tripwire()

    def _move(self, command: str) -> bool:
        _, error = drive(command)
        name = getattr(session.last_stop, "stop_signal", "")
        if error:
            raise FaultError(f"The step failed: {error}. See `fault status`.")
        try:
            if name.startswith("CUDA_EXCEPTION"):
                self.messages.append(
                    "A hardware exception has ended the kernel. `fault explain` reads it; `fault run` starts again."
                )
            at = focus.to_thread(self.chosen.block, self.chosen.thread)
            self.gone = at.seat != self.chosen.seat
        except UnavailableError:
            self.gone = True
        if self.gone:
            self.messages.append(f"Block {coords(self.chosen.block)}, thread {coords(self.chosen.thread)} has exited.")
        return not (self.gone or name.startswith("CUDA_EXCEPTION"))

    def _is_safe(self) -> bool:
        with focus.kept():
            site = warp.site_here()
            taken = site.snapshot
            if taken.exception:
                raise FaultError(
                    "A hardware exception has ended the kernel, so it can't be stepped; `fault run` starts again."
                )
            danger = _danger(site) if site.access else None
        here = (gdb.selected_inferior().pid, self.chosen, taken.pc)
        if danger is None:
            return True
        what, self.fatal = danger
        if self.fatal and not self.force and session.warned_at != here:
            session.warned_at = here
            self.messages.append(
                f"Warning: {what}. Stepping over it will kill the CUDA context, so the warp was not moved."
            )
            self.messages.append("Repeat the command, or add --force, to step anyway.")
            return False
        self.messages.append(f"Warning: stepped over a bad access: {what}.")
        return True


def _danger(site: Site) -> tuple[str, bool] | None:
    """The worst that the next instruction does in any lane, and whether the hardware will object."""
    found, memory = None, site.snapshot.memory
    for lane in site.snapshot.lanes:
        quick = site.read(lane, thorough=False) if lanes.at_site(site.snapshot, lane) else None
        if not quick or quick.address is None:
            continue
        if not quick.address % (quick.size or 1) and any(a.holds(quick.address) for a in memory.allocations):
            continue
        reading = site.read(lane)
        verdict = judge(site, reading)
        if verdict.is_bad:
            found = f"lane {lane.number}'s access is {standing(reading, verdict)}", would_kill(site, reading, verdict)
            if found[1]:
                break
    return found


def _locals() -> dict[str, str]:
    found: dict[str, str] = {}
    with contextlib.suppress(DebuggerError):
        frame = contained(gdb.newest_frame)
        block: gdb.Block | None = contained(frame.block)
        while block:
            for symbol in block:
                if (symbol.is_variable or symbol.is_argument) and symbol.type and symbol.type.sizeof in range(1, 17):
                    with contextlib.suppress(DebuggerError):
                        value = contained(lambda: symbol.value(frame))  # noqa: B023
                        if not contained(lambda: value.is_optimized_out):  # noqa: B023
                            found.setdefault(symbol.name, contained(lambda: value.format_string(max_elements=4)))  # noqa: B023
            block = None if block.function else block.superblock
    return found


def step(command: str, times: int, force: bool) -> Json:
    stepper, before = _Stepper(force), _locals()
    start = snapshot.take(session.memory())
    for _ in range(times):
        if not stepper.step(command):
            break
    result: Json = {
        "moved": stepper.moved,
        "exited": stepper.gone,
        "messages": stepper.messages,
        "changed": [],
        "diverged": [],
        "warp": None,
    }
    if not stepper.gone:
        with focus.kept():
            taken = snapshot.take(session.memory())
            same_function = taken.frames[0].function == start.frames[0].function
            changed = [name for name, value in _locals().items() if same_function and before.get(name) != value]
            if command == "stepi" and stepper.moved == 1 and start.instruction and not changed:
                changed = ["$" + register for register in start.instruction.results]
            result.update(changed=changed, warp=warp.tabulate(taken, changed[:_MAX_CHANGED]))
        was_active = {lane.number for lane in start.lanes if lane.state == ACTIVE}
        result["diverged"] = [
            lane.number for lane in taken.lanes if lane.state == DIVERGED and lane.number in was_active
        ]
    return result


def trace(wanted: list[str], until: str | None, force: bool) -> Json:
    stepper, steps = _Stepper(force), []
    going = True
    while not stepper.gone:
        with focus.kept():
            site = Site(snapshot.take(session.memory()), session.sources())
            cells = [warp.value_in(site.scope, expression)[0] for expression in wanted]
        values = [hex(cell) if isinstance(cell, lanes.Address) else str(cell).split(", because")[0] for cell in cells]
        steps.append({"location": warp.position(site)["location"], "values": values})
        if until and _holds(until):
            stepper.messages.append(f"Stopped, because {until} holds.")
        elif len(steps) > MAX_TRACE:
            stepper.messages.append(f"Stopped after {MAX_TRACE} steps; repeat the command to go on.")
        elif going:
            moved, going = stepper.moved, stepper.step("next")
            if stepper.moved > moved:
                continue
        break
    return {"columns": wanted, "steps": steps, "messages": stepper.messages, "exited": stepper.gone}


def _holds(condition: str) -> bool:
    with contextlib.suppress(DebuggerError), settings(READING):  # its variables may not be in scope yet
        return bool(integer(f"!!({condition})"))
    return False
