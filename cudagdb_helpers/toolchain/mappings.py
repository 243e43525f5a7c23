"""Lists the mappings in a process's address space."""

from pathlib import Path
from typing import Iterator, NamedTuple

from ..model.errors import tolerated
from ..model.reports import Allocation


class Mapping(NamedTuple):
    block: Allocation
    is_readable: bool
    is_shared: bool
    is_device: bool

    @property
    def is_private_memory(self) -> bool:
        """Return whether this is host memory that the GPU was never given."""
        return self.is_readable and not (self.is_shared or self.is_device)


def mappings_of(pid: int) -> Iterator[Mapping]:
    """Yield the process's mappings, or nothing if it has gone or can't be read."""
    with tolerated(OSError):
        for line in Path(f"/proc/{pid}/maps").read_bytes().splitlines():
            span, mode, source = line.split(maxsplit=2)
            start, end = (int(edge, 16) for edge in span.split(b"-"))
            block = Allocation(start, end - start)
            yield Mapping(block, mode.startswith(b"r"), mode.endswith(b"s"), b"/dev/" in source)
