"""Finds how an address depends on a loaded value, by computing it again as if the load had given another."""

from __future__ import annotations

from ..model.errors import UnavailableError, tolerated
from .effects import PREDICATE
from .instruction import Access, Instruction
from .values import RegisterHistory, SharedState


def step(actual: RegisterHistory, site: Instruction, access: Access, load_address: int, value: int) -> int | None:
    """Return how many bytes the address moves for each unit of the loaded `value`, or None if not in proportion.

    It is 0 if the factor differs between threads, since the value may then as well be the width of the rows.
    """
    load = _load_from(actual, site, access, load_address)
    if load is None:
        return None
    start, second, last = (_WithReplacedLoad(actual, load, loaded).address(site, access) for loaded in (0, 1, value))
    return second - start if last - start == value * (second - start) else None


def _load_from(actual: RegisterHistory, site: Instruction, access: Access, address: int) -> Instruction | None:
    for load in RegisterHistory(actual.flow, actual.machine, None, first_pass=True).index_loads(site, access):
        with tolerated(UnavailableError):
            if actual.address(load, load.accesses[0]) == address:
                return load
    return None


class _WithReplacedLoad(RegisterHistory):
    """Re-evaluates an address with one load's value replaced.

    Whatever else differs between threads is taken for 0, so only the differences between results mean anything.
    """

    def __init__(self, actual: RegisterHistory, load: Instruction, value: int) -> None:
        super().__init__(actual.flow, SharedState(actual.machine), None, first_pass=True)
        self._load, self._value = load, value
        self._fixed = RegisterHistory(actual.flow, self.machine, None)

    def _depends(self, offset: int, operand: str) -> bool:
        return any(instruction.offset == self._load.offset for instruction in self._feeding(offset, operand))

    def _recover(self, offset: int, register: str) -> int:
        if PREDICATE.match(register) or self._depends(offset, register):
            return super()._recover(offset, register)
        with tolerated(UnavailableError):
            return self._fixed.value(offset, register)
        return 0

    def _compute(self, instruction: Instruction) -> int:
        return self._value if instruction.offset == self._load.offset else super()._compute(instruction)
