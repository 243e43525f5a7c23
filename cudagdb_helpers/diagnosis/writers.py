"""Which launches may have written a buffer. A launch is ruled out only if it had no way to learn the address."""

from __future__ import annotations

from ..binary.names import parameter_types
from ..model.events import Flag, JournalGap, Launch, MemoryEvent, MemoryKind
from ..recorder.timeline import Timeline


class Reach:
    """The ways to one allocation or tensor."""

    def __init__(self, timeline: Timeline, home: MemoryEvent) -> None:
        around = [one for one in timeline.blocks_at(home.block.start) if one.born <= home.born]
        whole = next((one for one in around if not one.origin.is_pooled), home)
        self._buffer, self._tables = timeline.buffer_of(home), timeline.host_blocks()
        chunks = [
            one for one in timeline.live() if one.origin == MemoryKind.MAPPED and self._buffer.holds(one.block.start)
        ]
        is_sent = any(one.flags & Flag.ADDRESS_SENT for one in (home, whole, *chunks))
        self._is_in_table = is_sent or JournalGap.UNSEARCHED_COPIES in timeline.gaps
        is_aliased = whole.origin == MemoryKind.MAPPED and JournalGap.SHARED_MAPPINGS in timeline.gaps
        is_offered = any(whole.block.holds(share.handle) for share in timeline.shares(since=whole.born))
        #: Another process or device may write it at any time.
        self.is_shared = bool(whole.flags & Flag.SHARED) or is_aliased or is_offered

    def is_given(self, launch: Launch) -> bool:
        """Return whether the launch's arguments point into the buffer, other than to const."""
        types = parameter_types(launch.kernel)
        typed = zip(launch.layout, types) if len(types) == len(launch.layout) else ()
        read_only = [at for (at, _), type in typed if type.endswith("const*") and type.count("*") == 1]
        return any(self._buffer.holds(word) and at not in read_only for at, word in launch.words.items())

    def may_write(self, launch: Launch) -> bool:
        """Return whether it was given the buffer, has unknown arguments, or may find the address in memory."""
        return self._is_in_table or _has_unknown_arguments(launch) or self.is_given(launch) or self._reads_table(launch)

    def _reads_table(self, launch: Launch) -> bool:
        """A kernel may have filled a table of pointers, and the host may have filled its own memory with no copy."""
        if any(type.count("*") > 1 for type in parameter_types(launch.kernel)):
            return True
        return any(table.holds(word) for word in launch.words.values() if word for table in self._tables)


def _has_unknown_arguments(launch: Launch) -> bool:
    """Only a mangled name shows that a launch with no recorded arguments had none."""
    if launch.arguments:
        return bool(launch.flags & Flag.PARTIAL)
    name = launch.kernel or ""
    return bool(parameter_types(name)) or not (name.startswith("_Z") and name.endswith("v"))
