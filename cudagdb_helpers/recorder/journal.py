"""Decodes a journal, as native/journal.h lays it out. What is cut off or damaged is left out, and noted."""

from __future__ import annotations

import mmap
import os
import struct
import zlib
from dataclasses import replace
from typing import Any, Container, Iterator

from ..binary.decoding import unpacked
from ..model.errors import InputError, tolerated
from ..model.events import (
    Ending,
    Event,
    EventKind,
    Flag,
    GuardSide,
    HandleEvent,
    HostStack,
    JournalGap,
    Launch,
    LoopCounters,
    MemoryEvent,
    MemoryKind,
    NativeFrame,
    ProcessFacts,
    PythonFrame,
    PythonNote,
    Replay,
    Settings,
    Shape,
    TensorMap,
    Transfer,
)
from ..model.reports import Allocation
from ..model.secrets import hidden_in_command
from ..model.sightings import Format, OddElements, Oddity, Reason, Role, Sighting

MAGIC, VERSION = b"CFJOURNL", 2
MARKS = struct.Struct("<512I")
_HEADER = struct.Struct("<8s4I6Q8IQI")
_SCANS = struct.Struct("<7I")  # these follow, and are 0 in an older journal
_SIGHTING, _ROLE, _MAX_SIGHTINGS = struct.Struct("<2I128s"), struct.Struct("<128s72sQ3I4x3I4x"), 256
_SLOT, _SLOTS, _SLOT_HEAD = 128, 1 << 17, 16
_REACHED_AT, _HEAP_AT = 2048, 4096
_LIVE_AT = _HEAP_AT + (16 << 20)
_RING_AT = _LIVE_AT + _SLOT * _SLOTS
SIZE = _RING_AT + _SLOT * _SLOTS
_BEING_OVERWRITTEN = 128  # the oldest slots of a full ring: an event can be half written over them
_EVENT = struct.Struct("<QIHH3I4x3Q")
_BLOCK, _TRANSFER, _HANDLE = struct.Struct("<4Q2I"), struct.Struct("<6Q"), struct.Struct("<2Q")
_LAUNCH, _REPLAY = struct.Struct("<Q10I"), struct.Struct("<3Q3I")
_EDIT, _MAX_EDITS = struct.Struct("<2Q"), 1 << 20
_LAUNCH_DETAILS = struct.Struct("<3I4x")  # these follow from format 2 on
_TENSOR_MAP, _MAX_NOTE = struct.Struct("<128s18Q"), 1 << 16
PROBE, PROBES = struct.Struct("<4Q"), 1 << 16  #: in the process, these follow the marks
_SHAPE = struct.Struct("<8B6I")
_LINE_BITS, _BLOB_BITS = 20, 24
_CALLS = (1, 2)  # the markers of the forward call and the backward call
_LAST_KIND = max(EventKind)
_ENCODINGS = {b"\1": "latin-1", b"\2": "utf-16-le", b"\4": "utf-32-le"}


def is_journal(path: str) -> bool:
    with unpacked(path) as file:
        return file.read(len(MAGIC)) == MAGIC


def _contents(path: str) -> bytes | mmap.mmap:
    """Return a journal's bytes. An uncompressed one is mapped, so that only the parts in use are read."""
    with open(path, "rb") as raw:
        if raw.read(len(MAGIC)) == MAGIC:
            return mmap.mmap(raw.fileno(), 0, access=mmap.ACCESS_READ)
    with unpacked(path) as file:
        return file.read(SIZE)


def _rows(layout: str, data: bytes) -> Iterator[tuple[Any, ...]]:
    return struct.iter_unpack(layout, data[: len(data) - len(data) % struct.calcsize(layout)])


class Journal:
    """Reads a journal as it stood when it was opened."""

    def __init__(self, path: str) -> None:
        try:
            self._data = data = _contents(path)
        except OSError as error:
            raise InputError(f"{path}: {error.strerror}") from None
        if len(data) < _HEADER.size or data[: len(MAGIC)] != MAGIC:
            raise InputError(f"{path}: this is not a journal, or it is cut short within its header")
        _, version, gaps, pid, parent, started, self.end, *header, unguarded, peak, ending = _HEADER.unpack_from(data)
        launches, failed_launches, self.marks_at, failed_at, status, _, self._live_slots, *texts = header
        if not 1 <= version <= VERSION:
            raise InputError(f"{path}: its format is {version}, and this version reads {VERSION}; upgrade cudafault")
        self._launch_size = _LAUNCH.size + (_LAUNCH_DETAILS.size if version > 1 else 0)
        self.gaps = {gap for gap in JournalGap if gap.value & gaps & 0xFFFF}
        if len(data) < SIZE:
            self.gaps.add(JournalGap.CUT_SHORT)
        self._texts: dict[int, str | None] = {}
        self.start = max(1, self.end - _SLOTS + _BEING_OVERWRITTEN)
        self.reached = MARKS.unpack(data[_REACHED_AT:_HEAP_AT].ljust(MARKS.size, b"\0"))
        host, command, settings, rank = map(self.text, texts)
        words = tuple(hidden_in_command(command.rstrip("\0").split("\0"))) if command else ()
        if not ending and not status and any(self.reached):  # only an abort copies the marks with no error
            ending = Ending.ABORTED
        self._command_blob = texts[1]
        sighting, scanned, unscanned, copies, excused, has_streams, has_graph = _SCANS.unpack(
            data[_HEADER.size : _HEADER.size + _SCANS.size].ljust(_SCANS.size, b"\0")
        )
        self.process = ProcessFacts(
            pid, parent, host, words, rank, _settings(settings or ""), started, self.end, launches,
            failed_launches, status or None, failed_at or None, unguarded, peak,
            Ending(ending if ending <= max(Ending) else 0),
            sighting, scanned, unscanned, copies, excused, bool(has_streams), bool(has_graph),
        )  # fmt: skip

    def sightings(self) -> list[Sighting]:
        """Return what the scans have reported, oldest first."""
        found: list[Sighting] = []
        number = self.process.last_sighting
        while len(data := self.blob(number)) >= _SIGHTING.size + _ROLE.size and len(found) < _MAX_SIGHTINGS:
            number, reason, seen = _SIGHTING.unpack_from(data)
            with tolerated(ValueError):
                roles = tuple(self._role(*row) for row in _rows(_ROLE.format, data[_SIGHTING.size :]))
                found.append(Sighting(Reason(reason), _head(seen), roles))
        return found[::-1]

    def _role(self, slot: bytes, block: bytes, first: int, number: int, format: int, replay: int, *rest: int) -> Role:
        """Decode a role. Its launch has its arguments only if the ring still holds them."""
        launch = next((e for e in self._decode(slot) if isinstance(e, Launch)), None)
        address, size, born, stream, stack, kind = _BLOCK.unpack_from(block)
        allocation = MemoryEvent(
            born, EventKind.ALLOCATE, 0, 0, stack, 0, 0, 0, stream, Allocation(address, size), MemoryKind(kind), born,
            stack, _shape(block[_BLOCK.size :]),
        )  # fmt: skip
        source = OddElements(launch, allocation, first, number, Format(format), replay)
        return Role(source, rest[0], Format(rest[1]), Oddity(rest[2]))

    def hide_secrets_in(self, path: str) -> None:
        """Write the command back without its secrets. `path` is this journal's file, which must not be packed."""
        before = self.blob(self._command_blob)
        after = b"\0".join(map(os.fsencode, self.process.command))[: len(before)].ljust(len(before), b"\0")
        if after != before:
            with open(path, "r+b") as file:
                file.seek(_HEAP_AT + self._command_blob)
                file.write(struct.pack("<II", len(after), zlib.adler32(after)) + after)

    def _note_unreadable(self, at: int) -> None:
        self.gaps.add(JournalGap.CUT_SHORT if len(self._data) < at <= SIZE else JournalGap.DAMAGED)

    def blob(self, number: int) -> bytes:
        if not number:
            return b""
        at = _HEAP_AT + number + 8
        size, check = struct.unpack("<II", self._data[at - 8 : at].ljust(8, b"\0"))
        data = self._data[at : at + size] if at + size <= _LIVE_AT else b""
        if not data or zlib.adler32(data) != check:
            self._note_unreadable(at + size)
            return b""
        return data

    def text(self, number: int) -> str | None:
        if number not in self._texts:
            self._texts[number] = os.fsdecode(self.blob(number)) or None
        return self._texts[number]

    def _python_text(self, number: int) -> str | None:
        data = self.blob(number)
        return data[1:].decode(_ENCODINGS[data[:1]], "replace") if data[:1] in _ENCODINGS else None

    def _python_frames(self, number: int) -> tuple[PythonFrame, ...]:
        frames = []
        for file, name, position in _rows("<3I", self.blob(number)):
            (start, name), (end, line) = divmod(name, 1 << _BLOB_BITS), divmod(position, 1 << _LINE_BITS)
            columns = (start, end) if end else None
            frames.append(PythonFrame(self._python_text(name), self._python_text(file), line or None, columns))
        return tuple(frames)

    def stack(self, number: int) -> HostStack:
        data = self.blob(number)
        rows = list(_rows("<2I", data[4:]))
        native = (NativeFrame(path, offset) for at, offset in rows if at not in _CALLS and (path := self.text(at)))
        forward, backward = (self._python_frames(dict(rows).get(marker, 0)) for marker in _CALLS)
        own = self._python_frames(int.from_bytes(data[:4], "little"))
        return HostStack(tuple(native), own or forward, forward, backward)

    def _slot(self, at: int) -> bytes | None:
        slot = self._data[at : at + _SLOT]
        if len(slot) == _SLOT and zlib.adler32(slot[:8] + bytes(4) + slot[12:]).to_bytes(4, "little") == slot[8:12]:
            return slot
        self._note_unreadable(at + _SLOT)
        return None

    def _ring_slot(self, sequence: int) -> bytes | None:
        """Return an event's slot, or None if it is damaged or a running process has since written over it."""
        slot = self._slot(_RING_AT + sequence % _SLOTS * _SLOT)
        return slot if slot and int.from_bytes(slot[:8], "little") == sequence else None

    def _following(self, sequence: int, size: int) -> bytes:
        """Return the bytes that continue an event, or nothing unless all of them are there."""
        slots = [self._ring_slot(sequence + 1 + n) for n in range(-(-size // (_SLOT - _SLOT_HEAD)))]
        return b"".join(slot[_SLOT_HEAD:] for slot in slots if slot)[:size] if all(slots) else b""

    def live(self) -> Iterator[MemoryEvent]:
        for at in range(_LIVE_AT, _LIVE_AT + min(self._live_slots, _SLOTS) * _SLOT, _SLOT):
            slot = None if self._data[at : at + 8] == bytes(8) else self._slot(at)
            yield from (event for event in self._decode(slot) if isinstance(event, MemoryEvent))

    def at(self, sequence: int) -> list[Event]:
        """Return the event with this sequence number, or a launch for each kernel if it is a graph's replay."""
        return self._decode(self._ring_slot(sequence)) if self.start <= sequence < self.end else []

    def events(self, kinds: Container[int], sequences: range, kernel: str | None = None) -> Iterator[Event]:
        """Yield the events of these kinds. Every slot is checked, since damage to its kind would hide an event."""
        for sequence in sequences:
            slot = self._ring_slot(sequence)
            if not slot or slot[12] not in kinds:
                continue
            if kernel is None or kernel == self.text(_LAUNCH.unpack_from(slot, _EVENT.size)[1]):
                yield from self._decode(slot)[:: sequences.step]

    def _decode(self, slot: bytes | None) -> list[Event]:
        if slot is None:
            return []
        sequence, _, kind, *rest = _EVENT.unpack_from(slot)
        if not EventKind.MORE < kind <= _LAST_KIND:
            return []
        head = (sequence, EventKind(kind), *rest)
        event, payload = Event(*head), slot[_EVENT.size :]
        if kind in (EventKind.ALLOCATE, EventKind.FREE):
            address, size, born, _, born_stack, memory_kind = _BLOCK.unpack_from(payload)
            born, born_stack = (born, born_stack) if kind == EventKind.FREE else (sequence, event.stack)
            block, memory = Allocation(address, size), MemoryKind(memory_kind)
            birth = {"born": born, "born_stack": born_stack, "shape": _shape(payload[_BLOCK.size :])}
            return [MemoryEvent(**vars(event), block=block, memory_kind=memory, **birth)]
        if kind in (EventKind.COPY, EventKind.MEMSET, EventKind.UNSEEN_WRITE):
            return [Transfer(*head, *_TRANSFER.unpack_from(payload))]
        if kind == EventKind.LAUNCH:
            number, *_, size = _LAUNCH.unpack_from(payload)
            return [self._launch(event, payload, self._following(sequence, size), number)]
        if kind == EventKind.REPLAY:
            return list(self._replayed(event, payload))
        handle, value = _HANDLE.unpack_from(payload)
        if kind == EventKind.NOTE:
            return [PythonNote(**vars(event), launch=handle, text=self._following(sequence, min(value, _MAX_NOTE)))]
        if kind == EventKind.COUNTERS:
            values = tuple(_rows("<Qq", self._following(sequence, min(value, _MAX_NOTE))))
            return [LoopCounters(**vars(event), since=handle, values=values)]
        if kind == EventKind.TENSOR_MAP:
            rows = _TENSOR_MAP.iter_unpack(self._following(sequence, _TENSOR_MAP.size))
            return [_tensor_map(event, *row) for row in rows]
        return [HandleEvent(**vars(event), handle=handle, value=value)]

    def _launch(self, event: Event, payload: bytes, arguments: bytes, number: int, **changes: Any) -> Launch:
        _, name, layout, x, y, z, block_x, block_y, block_z, shared, _ = _LAUNCH.unpack_from(payload)
        details = payload[_LAUNCH.size : self._launch_size].ljust(_LAUNCH_DETAILS.size, b"\0")
        module, attributes, note = _LAUNCH_DETAILS.unpack(details)
        return Launch(
            **{**vars(event), **changes}, kernel=self.text(name), grid=(x, y, z),
            block_size=(block_x, block_y, block_z),
            number=None if JournalGap.UNCOUNTED_LAUNCHES in self.gaps else number or None, shared=shared,
            arguments=arguments, layout=tuple(_rows("<2H", self.blob(layout))),
            module=module, attributes=tuple(_rows("<4i", self.blob(attributes))), note=note,
        )  # fmt: skip

    def _nodes(self, nodes: int, made: int, edits: bytes) -> list[tuple[bytes, int]]:
        """Return each kernel of a graph, as a launch's payload with its arguments, and when those were last set."""
        found, at = [(self.blob(number), made) for (number,) in _rows("<I", self.blob(nodes))], 0
        while at + _EDIT.size + self._launch_size <= len(edits):
            (place, edited), start = _EDIT.unpack_from(edits, at), at + _EDIT.size
            at = start + self._launch_size + _LAUNCH.unpack_from(edits, start)[-1]
            if place < len(found):
                found[place] = edits[start:at], max(made, edited)
        return found

    def _replayed(self, event: Event, payload: bytes) -> Iterator[Launch]:
        _, replays, made, nodes, count_bytes, edit_bytes = _REPLAY.unpack_from(payload)
        edit_bytes = min(edit_bytes, _MAX_EDITS) if event.flags & Flag.WITH_EDITS else 0
        following = self._following(event.sequence, count_bytes + edit_bytes)
        if edit_bytes and not following:
            event = replace(event, flags=event.flags | Flag.EDITED)
        counts: dict[int, int] = dict(_rows("<2Q", following[:count_bytes]))
        for node, set_at in self._nodes(nodes, made, following[count_bytes:]):
            if len(node) < self._launch_size:
                counts.clear()  # the kernels after it can't be numbered
                continue
            stack, name = _LAUNCH.unpack_from(node)[:2]
            if name in counts:
                counts[name] += 1
            arguments = b"" if event.flags & Flag.EDITED else node[self._launch_size :]
            replay = Replay(replays, event.stack, set_at)
            yield self._launch(event, node, arguments, counts.get(name, 0), stack=stack, replay=replay)


def _head(slot: bytes) -> Event:
    sequence, _, kind, *rest = _EVENT.unpack_from(slot)
    return Event(sequence, EventKind(kind), *rest)


def _shape(data: bytes) -> Shape | None:
    type, rank, *axes = _SHAPE.unpack_from(data)
    return Shape(type - 1, tuple(axes[6:][:rank]), tuple(axes[:6][:rank])) if type else None


def _tensor_map(event: Event, encoded: bytes, base: int, data_type: int, rank: int, *sizes: int) -> TensorMap:
    extents, strides, box = sizes[:rank], sizes[5 : 5 + rank - 1], sizes[10 : 10 + rank]
    return TensorMap(
        **vars(event), encoded=encoded, base=base, data_type=data_type, extents=extents, strides=strides, box=box
    )


def _settings(text: str) -> Settings:
    pairs = (word.partition("=") for word in text.split())
    values = {name: int(value) for name, _, value in pairs if value.isdecimal()}
    return Settings(
        padding=values.get("padding", 0),
        unpooled=bool(values.get("unpooled")),
        guard=next((guard for guard in GuardSide if guard == values.get("guard")), GuardSide.NONE),
        marks=bool(values.get("marks")),
        quarantine=bool(values.get("quarantine")),
        fills=bool(values.get("fills")),
        unguarded_sizes=tuple(value for name, value in values.items() if name.startswith("spared")),
    )
