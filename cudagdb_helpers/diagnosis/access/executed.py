"""Reads what one lane's registers say of a memory instruction's address."""

from __future__ import annotations

from typing import NamedTuple

from ...model.errors import UnavailableError, tolerated
from ...model.memory import LOW_HEAP, Memory, is_device_pointer
from ...sass.instruction import Access, Instruction
from ...sass.values import BasePointer, RegisterHistory

_TIMES_SMALLER = 256  # than a pointer, for a number that is added to it to be an offset


class Executed(NamedTuple):
    """Holds a memory instruction as one lane ran it."""

    registers: RegisterHistory
    instruction: Instruction
    access: Access

    def address(self) -> int:
        return self.registers.address(self.instruction, self.access)

    def base_pointer(self, memory: Memory | None = None) -> BasePointer | None:
        """Return the pointer that the address was computed from, if only one of its 64-bit addends can be that."""
        addends = self.registers.base_pointers(self.instruction, self.access)
        pointers = [addend for addend in addends if is_device_pointer(addend.value or 0, memory)]
        largest = max((pointer.value or 0 for pointer in pointers), default=0)
        if all(addend.value is not None for addend in addends):  # then a stray, host or null pointer is the one
            pointers = pointers or [addend for addend in addends if is_device_pointer(addend.value or 0)]
            pointers = pointers or [addend for addend in addends if (addend.value or 0) in LOW_HEAP] or addends
        else:
            with tolerated(UnavailableError):  # the unknown addend may be the pointer
                largest = max(largest, self.address() if is_device_pointer(self.address(), memory) else 0)
        pointers = [pointer for pointer in pointers if (pointer.value or 0) >= largest // _TIMES_SMALLER]
        return pointers[0] if len({pointer.value for pointer in pointers}) == 1 else None

    def shared_start(self) -> int | None:
        """Return the constant offset in shared memory that the address was computed from."""
        return self.registers.window_start(self.instruction, self.access)

    def scale(self) -> int | None:
        """Return what the index was multiplied by to make the address."""
        return self.registers.scale(self.instruction, self.access)

    def item_size(self) -> int:
        """Return the likely size of an element: the index's scale if that is small, or else the access's size."""
        scale = self.scale()
        return scale if scale and scale <= max(self.access.size, 8) else self.access.size
