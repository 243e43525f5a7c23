"""Follows control flow in a code section, to tell which write a register's value came from and whether it survives."""

from __future__ import annotations

from typing import Callable, Iterable, Iterator, Sequence

from .instruction import SIZE, Instruction

ENTRY = -1  #: stands for "whatever the register held when the function was called"
_CALLER_SAVED = frozenset(
    ["R0", *(f"R{n}" for n in range(3, 16)), *(f"P{n}" for n in range(7)), *(f"UR{n}" for n in range(36))]
)


def _closure(start: int, neighbours: Callable[[int], Iterable[int]]) -> set[int]:
    """Return the start, and every offset that can be reached from it by going to neighbours."""
    visited, queue = {start}, [start]
    while queue:
        unvisited = set(neighbours(queue.pop())) - visited
        visited |= unvisited
        queue += unvisited
    return visited


class Flow:
    def __init__(self, listing: Sequence[Instruction]) -> None:
        self.listing = listing
        self._predecessors: dict[int, list[int]] = {instruction.offset: [] for instruction in listing}
        for instruction in listing:
            for after in self._successors(instruction):
                self._predecessors[after].append(instruction.offset)
        self._definitions: dict[tuple[int, str], frozenset[int]] = {}
        self._clobbered: dict[tuple[int, int], frozenset[str] | None] = {}
        self._calls: dict[int, frozenset[str]] = {}

    def at(self, offset: int) -> Instruction:
        return self.listing[offset // SIZE]

    def _successors(self, instruction: Instruction) -> list[int]:
        targets = [instruction.offset + SIZE] if instruction.falls_through else []
        if instruction.opcode == "BRA" and instruction.target not in (None, instruction.offset):
            targets.append(instruction.target or 0)
        return [target for target in targets if target in self._predecessors]

    def writes(self, offset: int) -> frozenset[str]:
        instruction = self.at(offset)
        if instruction.opcode != "CALL":
            return instruction.writes
        target = instruction.target
        if target is None or target not in self._predecessors:
            return _CALLER_SAVED
        if target not in self._calls:  # a subroutine of the compiler's, with a convention of its own
            self._calls[target] = _CALLER_SAVED
            self._calls[target] = frozenset().union(*map(self.writes, self.reachable(target)))
        return self._calls[target]

    def reachable(self, start: int) -> set[int]:
        return _closure(start, lambda offset: self._successors(self.at(offset)))

    def in_loop(self, offset: int) -> bool:
        return any(offset in self.reachable(after) for after in self._successors(self.at(offset)))

    def has_passed(self, offset: int, now: int) -> bool:
        """Return whether every path to `now` goes through the instruction at `offset`."""
        return all(self._predecessors[at] for at in self._leading_to(now, offset) - {offset})

    def leading_to(self, offset: int) -> set[int]:
        """Return the offsets from which a path leads to this one."""
        return self._leading_to(offset, ENTRY)

    def _leading_to(self, now: int, limit: int) -> set[int]:
        """Return the offsets on the paths to `now`, which are followed back no further than `limit`."""
        return _closure(now, lambda at: () if at == limit else self._predecessors[at])

    def definitions(self, offset: int, register: str) -> frozenset[int]:
        """Return the offsets of the instructions whose write to the register may be the one that is read here."""
        if (offset, register) not in self._definitions:
            self._definitions[offset, register] = frozenset(self._find_definitions(offset, register))
        return self._definitions[offset, register]

    def _find_definitions(self, offset: int, register: str) -> Iterator[int]:
        """Search backwards. A write under the reader's own predicate surely ran, unless that has been set since."""
        visited: set[tuple[int, str | None]] = set()
        queue = [(offset, self.at(offset).predicate)]
        while queue:
            here, predicate = queue.pop()
            if not self._predecessors[here]:
                yield ENTRY
            for before in self._predecessors[here]:
                if (before, predicate) in visited:
                    continue
                visited.add((before, predicate))
                written = self.writes(before)
                unchanged = None if predicate and predicate.lstrip("!") in written else predicate
                if register in written:
                    yield before
                if register not in written or self.at(before).predicate not in (None, unchanged):
                    queue.append((before, unchanged))

    def survives(self, register: str, since: int, now: int) -> bool:
        """Return whether, at `now`, the register still holds what it held just before `since` last ran."""
        if since == now:
            return True
        if (since, now) not in self._clobbered:
            self._clobbered[since, now] = self._written_between(since, now)
        written = self._clobbered[since, now]
        return written is not None and register not in written

    def _written_between(self, since: int, now: int) -> frozenset[str] | None:
        onward = self.reachable(since) if now in self._predecessors else set()
        if now not in onward:
            return None
        # `now` itself has run only if a loop leads back to it.
        between = {since}.union(*(self._leading_to(before, since) for before in self._predecessors[now]))
        return frozenset().union(*map(self.writes, between & onward))
