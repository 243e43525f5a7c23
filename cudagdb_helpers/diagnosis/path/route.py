"""Plans the runs that go back: what holds other warps from their faults, and the gate that stops the thread."""

from __future__ import annotations

from dataclasses import replace
from typing import Iterable, Sequence

from ...binary.cubin import Cubin
from ...model.captures import CapturedLaunch
from ...model.kinds import Kind, Space, Violation
from ...model.reports import Coords, Fault, Frame, Record
from ...model.stops import Waypoint
from ...sass.blocks import Block
from ...sass.gate.address import AddressTest
from ...sass.gate.module import open_sections
from ...sass.gate.path_log import Held
from ...sass.instruction import SIZE, Instruction
from ...sass.patch import patchable
from ..stop.decide import key_mask, plan_for, static_shared
from ..stop.target import Target
from ..variables.snapshot import WarpSnapshot
from .thread_path import Moment, Position, ThreadPath

_MAX_STEPPED = 8  # instructions from a gate to its place


class Route:
    """Knows where gates fit in a launch's kernel."""

    def __init__(self, cubin: Cubin, launch: CapturedLaunch, blocks: Sequence[Block]) -> None:
        self._cubin, self._launch, self._blocks = cubin, launch, blocks
        self._sections = open_sections(cubin, patchable(cubin), cubin.sections_reached_by(launch.kernel))

    def _fits(self, section: int, op: Instruction) -> bool:
        return section in self._sections and self._sections[section].can_be_diverted(op)

    def any_bad_access(self, record: Record) -> Target:
        """Return a fault for a stop that has none, since another thread may have one before this thread is back."""
        target = Target(Fault(record))
        return replace(target, sites=tuple(self._fitting(target.locate(self._cubin).sites)))

    def _fitting(self, sites: Iterable[tuple[int, int]]) -> list[tuple[int, int]]:
        reached = (site for site in sites if site[0] in self._sections)
        return [(n, at) for n, at in reached if self._fits(n, self._sections[n].listing[at // SIZE])]

    def in_replay(self, armed: Target, thread: tuple[Coords, Coords] | None, is_gated: bool) -> Target:
        """Return an armed fault as the replay is to have it: with its sites, and with the thread that it stopped."""
        sites = [(n, at) for n, at in armed.locate(self._cubin).sites if n in self._sections]
        sites = sites if is_gated else self._fitting(sites)
        record = replace(armed.record, block=thread[0], thread=thread[1]) if thread else armed.record
        write = armed.write and replace(armed.write, launch=1)
        return replace(armed, fault=replace(armed.fault, first=record), write=write, sites=tuple(sites))

    def of_exception(self, snapshot: WarpSnapshot, section: int, offset: int) -> Target:
        """Return a fault that stops the thread before its exception. An assert's is anywhere in the failing branch."""
        access, violation, lane = snapshot.access(), snapshot.violation, snapshot.focus
        record = Record(frames=[Frame(self._launch.kernel)], block=lane.block, thread=lane.thread, trapped=True)
        block = next(block for block in self._blocks if block.holds(section, offset))
        places = [op for op in block.instructions if op.offset == offset]
        if violation is Violation.ASSERT and not block.last.predicate:
            record, places = replace(record, kind=Kind.ASSERT.value, trapped=False), block.instructions
        elif access and violation is Violation.MISALIGNED:
            record = replace(record, problem=violation.value, size=access.size)
        elif access:
            record = replace(record, space=(Space.of(access.space) or Space.GLOBAL).value)
        else:
            places = []
        return Target(Fault(record), sites=tuple((section, op.offset) for op in places if self._fits(section, op))[:1])

    def held(self, target: Target) -> Held:
        """Return what keeps warps from the fault while a path is logged, as the recorder's table would."""
        plan = plan_for(target)
        if not plan.all_threads or target.write or target.record.kind == Kind.NAN:
            return Held()
        harmless = list(plan.harmless)
        if plan.use_allocations:
            harmless += [(buffer.start, buffer.end - plan.access_size + 1) for buffer in self._launch.buffers]
        if target.record.space == Space.SHARED:
            kernels = [function for function in self._cubin.functions if function.name == self._launch.kernel]
            limit = static_shared(self._cubin, kernels) + self._launch.shared
            harmless = [(start, min(end, limit)) for start, end in harmless]
        return Held(target.sites or (), AddressTest(key_mask(target.record), target.record.space), harmless)

    def waypoint(
        self, path: ThreadPath, moments: Sequence[Moment], target: Target, thread: tuple[Coords, Coords]
    ) -> tuple[Waypoint, Position] | None:
        """Return a gate for the start of a line, and the position to step to from it, or None if none fits.

        It is at the line's first instruction, or else a few before that, or else as early in the line as it can be.
        """
        sites = set(target.sites or ())
        for moment in moments:
            section, start = moment.block.section, moment.stretch.start
            earlier = [op for op in moment.block.instructions if 0 <= start - op.offset <= _MAX_STEPPED * SIZE][::-1]
            earlier = [op for op in earlier if not any((section, at) in sites for at in range(op.offset, start, SIZE))]
            for op in (*earlier, *moment.stretch.instructions[1:]):
                if (section, op.offset - SIZE) not in sites and self._fits(section, op):
                    position = Position(moment.entry, max(op.offset, start))
                    return Waypoint(section, op.offset, path.passes(position), *thread), position
        return None
