"""Takes over a job's GPU memory, and holds it as pages that other processes can map.

Mapped memory, which guarded buffers are, comes as a file descriptor and is kept as it is. `cudaMalloc` memory opens
only at an address that the driver chooses, and host memory comes as bytes, so those are copied into pages of our own.
"""

import os
from collections.abc import Iterable, Iterator
from concurrent.futures import Future
from functools import cached_property

from ...capture.reach import JobMemory
from ...model.blocks import merged, overlap
from ...model.captures import PAGE, SharedPages
from ...model.errors import UnavailableError
from ...model.events import MemoryKind
from ...model.reports import Allocation
from .gpu import Gpu
from .job_link import JobLink

_CHUNK = 16 << 20
_UNSHARED = {
    MemoryKind.MANAGED: "managed memory",
    MemoryKind.STREAM_ORDERED: "memory from cudaMallocAsync that has no guards",
    MemoryKind.GRAPH: "memory that a graph allocates",
    MemoryKind.IMPORTED: "another process's memory",
}


class HeldMemory:
    def __init__(self, gpu: Future[Gpu], job: JobLink, blocks: JobMemory, known: dict[Allocation, bytes]) -> None:
        """`known` has the bytes of any buffers that need not be asked for. Taking a buffer doesn't wait for the GPU."""
        self._future_gpu, self._job, self._blocks = gpu, job, blocks
        self._taken: dict[Allocation, bool] = dict.fromkeys(known, True)
        self._bytes = dict(known)
        self._ipc_handles: dict[Allocation, bytes] = {}  # of the job's cudaMalloc allocations
        self._opened: dict[Allocation, int] = {}  # our address of those that have been opened
        self._addresses: dict[SharedPages, int] = {}  # our address of those pages that are mapped here
        self.pages: list[SharedPages] = []

    @cached_property
    def gpu(self) -> Gpu:
        self._future_gpu.result().use_in_this_thread()
        return self._future_gpu.result()

    def take(self, buffer: Allocation) -> None:
        """Get hold of a buffer while the job waits, or raise UnavailableError."""
        if buffer not in self._taken:
            chunks = [chunk for chunk in self._blocks.chunks if overlap(chunk, buffer)]
            self._taken[buffer] = all(map(self._take_part, chunks or [buffer]))
        if not self._taken[buffer]:
            kind = _UNSHARED.get(self._blocks.kind_of(buffer) or MemoryKind.DEVICE, "a buffer")
            raise UnavailableError(f"the launch uses {kind}, which the driver hands to no other process after a fault")

    def _take_part(self, part: Allocation) -> bool:
        if any(block.holds(*part) for block in (*self._ipc_handles, *(pages.block for pages in self.pages))):
            return True
        if (answer := self._job.share(part.start)) is None:
            data = self._job.read(part)
            return bool(data and self._bytes.setdefault(part, data))
        shared, descriptor = answer
        if descriptor is None:
            self._ipc_handles[Allocation(shared.start, shared.size)] = bytes(shared.ipc_handle)
        else:
            block = Allocation(shared.start, shared.size) if shared.size else merged([part], PAGE)[0]
            self.pages.append(SharedPages(block, descriptor))
        return True

    def take_and_read(self, buffer: Allocation, part: Allocation) -> bytes:
        self.take(buffer)
        return b"".join(self.read(part))

    def _address_of(self, pages: SharedPages) -> int:
        if pages not in self._addresses:
            self._addresses[pages] = self.gpu.open_file(pages.descriptor, pages.block.size)
        return self._addresses[pages]

    def _open(self, wanted: Allocation) -> dict[Allocation, int]:
        """Return our address of the cudaMalloc allocation that holds a block, which opens while the job lives."""
        holding = [block for block in self._ipc_handles if block.holds(*wanted)]
        self._opened.update({b: self.gpu.open_ipc(self._ipc_handles[b]) for b in holding if b not in self._opened})
        return {block: self._opened[block] for block in holding}

    def read(self, wanted: Allocation, among: Iterable[SharedPages] | None = None) -> Iterator[bytes]:
        """Yield the bytes at the job's addresses, in chunks."""
        for block, data in self._bytes.items():
            if block.holds(*wanted):
                yield data[wanted.start - block.start : wanted.end - block.start]
                return
        mapped = (pages for pages in (self.pages if among is None else among) if overlap(pages.block, wanted))
        sources = {**self._open(wanted), **{pages.block: self._address_of(pages) for pages in mapped}}
        for block, address in sorted(sources.items()):
            if part := overlap(block, wanted):
                for start in range(part.start, part.end, _CHUNK):
                    yield self.gpu.read(address + start - block.start, min(_CHUNK, part.end - start))

    def settle(self, buffers: Iterable[Allocation]) -> None:
        """Copy those buffers that are not pages yet into pages, and let go of the job's own allocations."""
        loose = [buffer for buffer in set(buffers) if not any(overlap(pages.block, buffer) for pages in self.pages)]
        for block in merged(loose, PAGE):
            pages = self._new_pages(block)
            self.pages.append(pages)
            for buffer in (buffer for buffer in loose if block.holds(*buffer)):
                self._copy_in(buffer, self._addresses[pages] + buffer.start - block.start)
        for address in self._opened.values():
            self.gpu.close_ipc(address)
        self._ipc_handles, self._opened, self._bytes = {}, {}, {}

    def _new_pages(self, block: Allocation) -> SharedPages:
        address, descriptor = self.gpu.create(block.size)
        self._addresses[pages := SharedPages(block, descriptor)] = address
        return pages

    def _copy_in(self, buffer: Allocation, to: int) -> None:
        for block, address in self._open(buffer).items():
            return self.gpu.copy(to, address + buffer.start - block.start, buffer.size)
        self.gpu.write(to, b"".join(self.read(buffer)))

    def clone(self, original: SharedPages) -> SharedPages:
        pages = self._new_pages(original.block)
        self.gpu.copy(self._addresses[pages], self._address_of(original), original.block.size)
        return pages

    def release(self, pages: SharedPages) -> None:
        if pages in self._addresses:
            self.gpu.unmap(self._addresses.pop(pages), pages.block.size)
        os.close(pages.descriptor)

    def detach_from_job(self) -> None:
        """Replace the job's own pages by copies, since a healthy job goes on writing to them."""
        for n, original in enumerate(self.pages):
            self.pages[n] = self.clone(original)
            self.release(original)

    def keep_only(self, buffers: Iterable[Allocation]) -> None:
        wanted = merged(buffers)
        for pages in [pages for pages in self.pages if not any(overlap(pages.block, block) for block in wanted)]:
            self.pages.remove(pages)
            self.release(pages)
