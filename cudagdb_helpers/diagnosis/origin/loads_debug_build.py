"""Finds the load behind an index where calls hide it from the instructions, as they do with -G."""

from __future__ import annotations

from dataclasses import dataclass, replace
from typing import Iterator

from ...model.access import Derivation, Load, PointerName, Step
from ...model.errors import UnavailableError, tolerated
from ...model.kinds import WINDOWS
from ...source.tree import Node
from ..access.base_pointer import NamedPointer
from ..access.guess_base import passed_words
from ..access.pointer_chain import leftmost_name
from ..access.site import AccessSite, LaneAccess
from ..variables.evaluator import Scope, is_builtin
from ..variables.snapshot import Lane
from ..variables.values import INT, INT64, Value

_INDEX_SIZES = (4, 8, 2)
_FEWEST_DISTINCT = 4
_MOST_PER_THREAD = 64


def completed(history: tuple[Step, ...], site: AccessSite, access: LaneAccess) -> tuple[Step, ...]:
    """Return the history with each load's effect on the address, or with a gather's load if it had none."""
    if any(step.load or step.why_missing for step in history):
        return tuple(_with_step(step, site, access) for step in history)
    return (*history, *_gathered(site, access))


@dataclass(eq=False)
class _Supposing(Scope):
    """Evaluates expressions as if one variable had another value."""

    name: str = ""
    value: int = 0
    own: int = 0  #: stands for whatever else differs from thread to thread

    def _evaluate(self, node: Node) -> Value:
        if (node.kind, node.label) == ("name", self.name):
            return Value(INT64, self.value)
        is_own = is_builtin(node) and node.children[0].label.endswith("Idx")
        return Value(INT64, self.own) if is_own else super()._evaluate(node)

    def _from_debugger(self, node: Node) -> Value:
        value = super()._from_debugger(node)
        return Value(value.type, self.own) if value.type.kind == INT else value


def _with_step(step: Step, site: AccessSite, access: LaneAccess) -> Step:
    """Add how far the address moves for each unit of a loaded variable, if that is one fixed amount."""
    written, load = access.element.written.candidate, step.load
    array = written.pointer or (site.expression and leftmost_name(site.expression.base))
    if not (load and load.value and load.step is None and step.name and array):
        return step

    def address(value: int, own: int) -> int:
        frame = site.snapshot, access.lane, site.scope.depth, site.scope.sources
        scope = _Supposing(*frame, recompute=True, name=step.name, value=value, own=own)
        index = scope.evaluate(written.subscript).integer() if written.subscript else 0
        return scope.evaluate(array).integer() + index * (written.item_size or 0)

    with tolerated(UnavailableError):
        moved = address(1, 0) - address(0, 0)
        tried = ((value, own) for value in (2, load.value) for own in (0, 1))
        if moved and all(address(value, own) - address(0, own) == value * moved for value, own in tried):
            return replace(step, load=replace(load, step=moved))
    return step


def _gathered(site: AccessSite, access: LaneAccess) -> tuple[Step, ...]:
    """Return the load from a buffer that holds every lane's index, if the indices are too irregular for chance."""
    indices = _indices(site, access)
    values = list(indices.values())
    is_regular = len({after - before for before, after in zip(values, values[1:])}) == 1
    if len(set(values)) < _FEWEST_DISTINCT or is_regular or access.lane.thread[0] not in indices:
        return ()
    for pointer in passed_words(access.scope):
        buffer = site.snapshot.memory.allocation_of(pointer.value) if pointer.value != access.base_pointer else None
        for size in _INDEX_SIZES:
            layouts = _thread_layouts(access.scope, (buffer.end - pointer.value) // size) if buffer else ()
            if load := next(filter(None, (_load(access.lane, indices, pointer, size, *way) for way in layouts)), None):
                return (Step(Derivation.GATHERED, load=load),)
    return ()


def _indices(site: AccessSite, access: LaneAccess) -> dict[int, int]:
    """Return each lane's index from the base pointer, by its `threadIdx.x`."""
    start, item_size = access.base_pointer, access.element.written.candidate.item_size
    if start is None or not item_size or access.space in WINDOWS:
        return {}
    return {lane.thread[0]: (at - start) // item_size for lane, at in site.addresses()}


def _thread_layouts(scope: Scope, length: int) -> Iterator[tuple[int, int]]:
    """Yield the usual ways to share elements among threads, as thread 0's position and the step to the next."""
    block, threads, blocks = scope.lane.block[0], scope.snapshot.block_size[0], scope.snapshot.grid[0]
    each = -(-length // (threads * blocks))
    for turn in range(min(each, _MOST_PER_THREAD)):
        yield (block * each + turn) * threads, 1
        yield (turn * blocks + block) * threads, 1
        yield block * threads * each + turn, each


def _load(lane: Lane, indices: dict[int, int], pointer: NamedPointer, size: int, first: int, step: int) -> Load | None:
    """Return the lane's load, if each thread's element of this buffer is that thread's index."""
    with tolerated(UnavailableError):
        for thread, index in indices.items():
            data = lane.read(pointer.value + (first + thread * step) * size, size, "global")
            if index not in (int.from_bytes(data, "little", signed=signed) for signed in (True, False)):
                return None
        position, name = first + lane.thread[0] * step, pointer.name or PointerName()
        return Load(name, position, indices[lane.thread[0]], pointer.value + position * size, size, "global")
    return None
