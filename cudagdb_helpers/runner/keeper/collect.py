"""Collects from a held job all that some of its launches need to run again.

The keeper's context can take seconds to make on a busy GPU, and the job is not held for that long. So whatever the
journal shows to be needed is asked for first. Only the search for pointers in memory has to wait for the GPU.
"""

import itertools
from collections.abc import Sequence
from concurrent.futures import Future
from pathlib import Path
from typing import NamedTuple

from ...binary import elf, fatbin
from ...capture.archive import npy_header
from ...capture.reach import JobMemory
from ...model.blocks import overlap
from ...model.captures import CapturedLaunch, Variable
from ...model.errors import UnavailableError, tolerated
from ...model.events import EventKind, Flag, Launch
from ...model.reports import Allocation
from ...recorder.timeline import Timeline
from .gpu import Gpu
from .job_link import CopiedVariable, JobLink
from .memory import HeldMemory

_SEARCHED_BYTES, _LEAST_SEARCHED = 1 << 20, 16 << 10  # of each array, shared out among the suspects
_MAX_WRITERS, _LAUNCHES_SEARCHED, _LARGEST_INPUT = 8, 256, 64 << 20
WRITERS_BEHIND = 2  #: the stores that `fault origin` can go back through on replays
_MAX_SUSPECTS_TRACED, _MAX_IN_TABLES = 16, 128


class Node(NamedTuple):
    """Pairs a launch with its place among the kernels of its graph, which is 0 outside one."""

    launch: Launch
    place: int


def nodes_of(launches: Sequence[Launch]) -> list[Node]:
    """Number the launches of each event, which must all be there and in order."""
    events = itertools.groupby(launches, key=lambda launch: launch.sequence)
    return [Node(launch, place) for _, group in events for place, launch in enumerate(group)]


def recent_launches(timeline: Timeline, before: int) -> list[Node]:
    """Return the launches that ran just before an event, newest first."""
    events = timeline.newest_first([EventKind.LAUNCH, EventKind.REPLAY], before)
    launches = (event for event in events if isinstance(event, Launch) and not event.flags & Flag.CAPTURED)
    whole_events = (list(group)[::-1] for _, group in itertools.groupby(launches, lambda launch: launch.sequence))
    return list(itertools.islice((n for group in whole_events for n in nodes_of(group)[::-1]), _LAUNCHES_SEARCHED))


class Collector:
    def __init__(
        self, job: JobLink, gpu: Future[Gpu], timeline: Timeline, suspects: Sequence[Node], folder: Path
    ) -> None:
        self._job, self._folder, self._suspects = job, folder, suspects
        self._searched = max(_SEARCHED_BYTES // len(suspects), _LEAST_SEARCHED)
        self._modules: dict[int, str] = {}
        self._variables: dict[tuple[int, int], list[CopiedVariable]] = {}  # by module and context
        values = {each.block: each.value for node in suspects for each in self._variables_of(node.launch)}
        self._recent = recent_launches(timeline, suspects[0].launch.sequence)
        self._blocks = JobMemory(timeline, min(node.launch.sequence for node in (*suspects, *self._recent)), values)
        self.memory = HeldMemory(gpu, job, self._blocks, values)
        self.problems: dict[Node, str] = {}  #: why each suspect that is left out could not be collected

    def collect(self) -> tuple[list[CapturedLaunch], list[CapturedLaunch]]:
        """Return the suspects in their order, and the launches that may have written their inputs."""
        for node in self._suspects:
            self._ask_for(node)
        for buffer in self._blocks.in_tables()[:_MAX_IN_TABLES]:
            with tolerated(UnavailableError):
                self.memory.take(buffer)
        earlier, suspects, writers = self._writers(), [], []
        for node in earlier:
            self._ask_for(node)
        for node in self._suspects:
            try:
                suspects.append(self._captured(node))
            except UnavailableError as error:
                self.problems[node] = str(error)
        for node in earlier:
            with tolerated(UnavailableError):
                writers.append(self._captured(node))
        return suspects, writers

    def _ask_for(self, node: Node) -> None:
        with tolerated(UnavailableError):  # it comes up again when the launch is put together
            self._module_file(node.launch.module)
            self._variables_of(node.launch)
            for buffer in self._blocks.given_to(node.launch):
                self.memory.take(buffer)

    def _writers(self) -> list[Node]:
        """Return the latest different launches that were given a small array of the suspects, and then of those."""
        readers, context = self._suspects[:_MAX_SUSPECTS_TRACED], self._suspects[0].launch.context
        distinct: dict[object, Node] = {}
        for _ in range(WRITERS_BEHIND):
            inputs = {a for node in readers for a in self._blocks.arrays_of(node.launch) if a.size <= _LARGEST_INPUT}
            for node in (node for node in self._recent if node.launch.context == context):
                if any(array.holds(word) for word in set(node.launch.words.values()) - {0} for array in inputs):
                    distinct.setdefault((node.launch.kernel, node.launch.arguments), node)
            readers = list(distinct.values())[:_MAX_WRITERS]
        return list(readers)

    def _variables_of(self, launch: Launch) -> list[CopiedVariable]:
        if (key := (launch.module, launch.context)) not in self._variables:
            self._variables[key] = list(self._job.variables(*key))
        return self._variables[key]

    def _captured(self, node: Node) -> CapturedLaunch:
        launch = node.launch
        if launch.flags & Flag.EDITED:
            raise UnavailableError("an edit of its graph could not be followed, so its arguments are unknown")
        if not launch.kernel or launch.flags & Flag.PARTIAL:
            raise UnavailableError("its arguments were not all recorded, as with over 4 KiB or a driver before 12.4")
        module, variables = self._module_file(launch.module), self._variables_of(launch)
        values = [variable.value for variable in variables]
        buffers, arrays = self._blocks.reached_by(launch, values, self.memory.take_and_read, self._searched)
        return CapturedLaunch(
            launch.sequence, node.place, launch.kernel, module, launch.grid, launch.block_size, launch.shared,
            launch.attributes, launch.arguments, buffers, arrays, tuple(map(self._variable_file, variables)),
        )  # fmt: skip

    def current_variables(self, launch: Launch) -> set[str]:
        return {variable.name for variable in self._variables_of(launch) if variable.is_current}

    def _module_file(self, number: int) -> str:
        if number not in self._modules:
            if not (image := self._job.module(number)):
                raise UnavailableError("its module was loaded in a way that the recorder doesn't see")
            kind = "cubin" if image.startswith(elf.MAGIC) else "fatbin" if image.startswith(fatbin.MAGIC) else "ptx"
            self._modules[number] = f"module-{number}.{kind}"
            (self._folder / self._modules[number]).write_bytes(image)
        return self._modules[number]

    def _variable_file(self, variable: CopiedVariable) -> Variable:
        path = self._folder / f"variable-{variable.block.start:x}.npy"
        path.write_bytes(npy_header(len(variable.value)) + variable.value)
        return Variable(variable.name, path.name)


def shares_arrays(first: CapturedLaunch, second: CapturedLaunch) -> list[Allocation]:
    """Return the arrays of the first launch that the second can reach too."""
    return [array for array in first.arrays if any(overlap(array, other) for other in second.arrays)]
