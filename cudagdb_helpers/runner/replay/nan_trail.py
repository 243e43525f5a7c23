"""Finds out, by replays, why a launch leaves a NaN in a buffer.

The first NaN that a kernel computes is seldom the guilty one: a division works through them, and masked lanes make
them freely. So each suspect is put to the test. It is healed, which means that it gets an ordinary value, and the
launch is run again. Bisection then finds the least that must be left as it was for a NaN to reach the output.

Unwritten memory is tried first, since that needs no patch. Then come the instructions, and the threads that run the
guilty one. Last come the infinities, in the inputs and then in the instructions.
"""

import bisect
import functools
import logging
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import NamedTuple

from ...binary.cubin import Cubin
from ...capture.code import cubin_of
from ...capture.replay import Replay
from ...diagnosis.nan import elements
from ...model.captures import CapturedLaunch, FaultSite, NanTrail, Value
from ...model.errors import NotReproducedError, UnavailableError, tolerated
from ...model.reports import Allocation
from ...model.sightings import Oddity, Role
from ...sass.gate import healing
from ...source.locate import Sources
from .experiments import TABLE, Buffer, Experiments, Healed

_log = logging.getLogger(__name__)


def buffer_of(launch: CapturedLaunch, role: Role) -> Buffer | None:
    """Return the buffer that has a role in this run of the launch, which may be at another address than it was."""
    pointer = int.from_bytes(launch.arguments[role.place : role.place + 8], "little")
    block = next((block for block in (*launch.arrays, *launch.buffers) if block.holds(pointer)), None)
    return Buffer(block, role.format) if block and role.format.can_be_judged else None


def find(replay: Replay, output: Buffer, inputs: Sequence[Role]) -> NanTrail:
    """Return the trail, or raise NotReproducedError if the launch leaves no NaN there."""
    buffers = ((buffer_of(replay.capture.launch, role), role.oddity) for role in inputs)
    odd = list(dict.fromkeys(Healed(buffer, oddity) for buffer, oddity in buffers if buffer))
    with Experiments(replay) as experiments:
        tally = experiments.nans_in(output)
        if not tally.number:
            raise NotReproducedError("that launch made no NaN when it was replayed from another run")
        trials = _Trials(
            experiments, output, tally.number, replay.capture.launch, cubin_of(replay, replay.capture.launch)
        )
        trail = NanTrail(output.block, output.format, tally.first, tally.number)
        if unwritten := trials.elements_needed([each for each in odd if each.oddity is Oddity.UNWRITTEN]):
            return replace(trail, unwritten=unwritten)
        trail = replace(trail, inputs=inputs_of(experiments, replay, tally.first))
        infinite = trials.elements_needed([each for each in odd if each.oddity is Oddity.INFINITY])
        trail = replace(trail, infinite=next(iter(infinite), None), maker=trials.instruction_needed(Oddity.NAN))
        with tolerated(UnavailableError):
            if not infinite:
                return replace(trail, infinity_maker=trials.instruction_needed(Oddity.INFINITY))
        return trail


def inputs_of(experiments: Experiments, replay: Replay, address: int) -> tuple[Value, ...]:
    """Return the values that an element of the output is made from, if the kernel goes element by element."""
    launch = replay.recorded(timeline := replay.timeline())
    places = elements.matching_inputs(elements.tensors_of(timeline, launch, Sources()), launch, address)
    held = (place for place in places if any(buffer.holds(place[0]) for buffer in replay.capture.launch.buffers))
    return tuple(
        Value(at, format, int.from_bytes(experiments.read(Allocation(at, format.width)), "little"))
        for at, format in held
    )


def _least(count: int, is_enough: Callable[[int], bool]) -> int:
    """Return the least number below `count` that is enough, given that the last one is."""
    return bisect.bisect_left(range(count - 1), True, key=is_enough)


class _Trials(NamedTuple):
    experiments: Experiments
    output: Buffer
    unhealed: int  #: the NaNs that the launch leaves as it is
    launch: CapturedLaunch
    cubin: Cubin | None

    def nans(self, healed: Sequence[Healed] = (), table: bytes = b"") -> int:
        return self.experiments.nans_in(self.output, healed, table).number

    def elements_needed(self, inputs: Sequence[Healed]) -> tuple[int, ...]:
        """Return, for each input whose odd elements lead to NaNs, the address of the first that does."""
        floor = self.nans(inputs) if inputs else self.unhealed
        if floor >= self.unhealed:
            return ()
        alone = [(each, [other for other in inputs if other != each]) for each in inputs]
        needed = [(each, others) for each, others in alone if self.nans(others) > floor]
        needed = needed or [(each, list[Healed]()) for each in inputs if self.nans([each]) < self.unhealed][:1]
        return tuple(self._first_needed(each, others) for each, others in needed)

    def _first_needed(self, own: Healed, others: Sequence[Healed]) -> int:
        (block, format), floor = own.buffer, self.nans([*others, own])

        def is_enough(index: int) -> bool:
            kept = (index + 1) * format.width
            rest = Buffer(Allocation(block.start + kept, block.size - kept), format)
            return self.nans([*others, Healed(rest, own.oddity)]) > floor

        return block.start + _least(block.size // format.width, is_enough) * format.width

    def instruction_needed(self, oddity: Oddity) -> FaultSite | None:
        """Return the first instruction whose oddities lead to NaNs in the output, and for a NaN its first thread."""
        if self.cubin is None:
            raise UnavailableError("its module has no machine code for this GPU")
        image, sites = healing.with_healing(self.cubin, self.launch.kernel, oddity, TABLE)
        self.experiments.load(image)
        if not self.nans(table=healing.table(range(0))):
            raise UnavailableError("the kernel made no NaN once it was patched to show where it does")
        for end in dict.fromkeys((sum(not site.is_constant for _, site in sites), len(sites))):
            if (floor := self.nans(table=healing.table(range(end)))) < self.unhealed and end:
                number = _least(end, lambda n: self.nans(table=healing.table(range(n + 1, end))) > floor)  # noqa: B023
                section, site = sites[number]
                _log.debug("%s: %s at %#x, of %d", oddity, site.instruction, site.instruction.offset, len(sites))
                function = self.cubin.function_at(section, site.instruction.offset)
                found = function and FaultSite(function.name, site.instruction.offset - function.start)
                return (
                    self._with_thread(found, range(number + 1, end), floor) if found and oddity is Oddity.NAN else found
                )
        return None

    def _with_thread(self, site: FaultSite, healed: range, floor: int) -> FaultSite:
        last = [size - 1 for size in (*self.launch.grid, *self.launch.block_size)]

        def is_enough(axis: int, limit: int) -> bool:
            return self.nans(table=healing.table(healed, [*last[:axis], limit, *last[axis + 1 :]])) > floor

        for axis in (2, 1, 0, 5, 4, 3):
            last[axis] = _least(last[axis] + 1, functools.partial(is_enough, axis))
        return site._replace(block=(last[0], last[1], last[2]), thread=(last[3], last[4], last[5]))
