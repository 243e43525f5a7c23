"""Words why a kernel's wait can't end."""

from __future__ import annotations

import math
from typing import Sequence

from ...model.hangs import Absent, Counted, Fate, Group, KernelWaits, Polled, Split, Wait, Writer
from ...model.reports import Coords, Frame
from ..fault.certainty import missing
from ..words import Account, capital, coords, count, place, when
from .wait_table import NAMES, at, pattern

_MAX_OTHERS = 3
_FATES = {
    Fate.EXITED: "has exited",
    Fate.NOT_STARTED: "can't start until one of the waiting blocks ends",
    Fate.WAITING: "is waiting too",
    Fate.RUNNING: "may still be running",
}
_IN_ORDER = "Which blocks have exited, and which have not started, is inferred from the order in which blocks start."


def account(kernel: KernelWaits) -> Account:
    own = _of_obstacle(kernel)
    own.details += missing("The source is", kernel.excerpt.why_missing)
    own.details += missing("What some threads wait for is", kernel.unread)
    return own


def _of_obstacle(kernel: KernelWaits) -> Account:
    obstacle, wait = kernel.obstacle, kernel.groups[0].wait
    if isinstance(obstacle, Polled):
        return _polled(obstacle, kernel)
    if isinstance(obstacle, Counted):
        return _counted(obstacle, kernel)
    if isinstance(obstacle, Split):
        return _split(obstacle)
    if wait is Wait.ENDLESS_LOOP:
        return Account(
            "this loop reads no memory, and nothing in it changes its condition",
            next="If it is to wait for another thread's write, read through a volatile pointer or an atomic.",
        )
    return Account(None if wait in (Wait.NOTHING, Wait.UNKNOWN) else f"waits for {NAMES[wait]}")


def _ways_out(exits: Sequence[Frame], before: str) -> list[str]:
    places = " or ".join(map(place, exits[:_MAX_OTHERS])) + when(len(exits) > _MAX_OTHERS, " or elsewhere")
    return [f"A thread can leave before {before} at {places}."] if exits else []


def _others(groups: Sequence[Group]) -> list[str]:
    return [f"Elsewhere: {pattern(group.threads)}, {at(group)}." for group in groups[:_MAX_OTHERS]]


def _polled(polled: Polled, kernel: KernelWaits) -> Account:
    address, value, writer = polled.address.value, polled.value.value, polled.writer
    if address is None:
        return Account("polls memory", missing("The address that it polls is", polled.address.why_missing))
    element = f"{polled.array}[{polled.index}]" if polled.array else None
    name = element or f"{when(polled.is_shared, 'shared ')}address {address:#x}"
    if not element and polled.parameter is not None:
        name = f"element {polled.index} of kernel parameter {polled.parameter + 1}"
    verb = "tries to take the lock at" if polled.is_lock else "polls"
    label = f"{verb} {name}" + when(value is not None, f", which is {value}")
    words = Account(label, missing("Its value is", polled.value.why_missing), expression=element, index=polled.index)
    if element and value is not None:
        words.values = {element: str(value)}
    if kernel.groups[0].wait is Wait.GRID:  # its counter is the library's
        words.label, words.details = "waits at a grid barrier", []
    if polled.is_abandoned:
        _add_holder(words, polled, name)
    elif polled.absent:
        _add_absent(words, polled.absent, kernel)
    elif writer:
        _add_writer(words, writer, kernel.grid, None if value else name)
    elif not (polled.is_shared or polled.is_lock) and kernel.groups[0].wait is Wait.POLL:
        words.details.append("Which thread was to write it is unavailable, because no store could be tied to it.")
    if Fate.EXITED in (polled.absent and polled.absent.fate, writer and writer.fate):
        words.details += _ways_out(polled.exits, "the barrier" if polled.absent else "that store")
    return words


def _add_holder(words: Account, lock: Polled, name: str) -> None:
    ways = " or ".join(map(place, lock.exits[:_MAX_OTHERS]))
    words.details.append("Every block on the GPU waits here, so the one that took the lock has left the kernel.")
    words.details.append(f"A holder can leave without releasing it at {ways}.")
    words.next = f"Release {name} before leaving at {ways}, or leave before taking it."


def _add_writer(words: Account, writer: Writer, grid: Coords, unwritten: str | None) -> None:
    """Say which block was to end the wait. `unwritten` names the polled element, unless something has set it."""
    if not (writer.block and writer.fate):
        words.details.append(f"Any block can write it, at {place(writer.frame)}.")
        return
    who = f"block {writer.block[0] if grid[1:] == (1, 1) else coords(writer.block)}"
    words.details.append(f"The store at {place(writer.frame)} writes it in {who}, which {_FATES[writer.fate]}.")
    if writer.fate is Fate.EXITED and unwritten:
        words.next = f"Make {who} write {unwritten} on every way out of the kernel."
    elif writer.fate is Fate.NOT_STARTED:
        words.inferred.append(_IN_ORDER)
        words.next = "Let a block wait only for blocks that have already started."


def _add_absent(words: Account, absent: Absent, kernel: KernelWaits) -> None:
    blocks = math.prod(kernel.grid)
    resident = blocks - absent.blocks
    words.details.append(f"{resident:,} of the grid's {blocks:,} blocks are on the GPU, and each of them waits.")
    if absent.fate is Fate.NOT_STARTED:
        words.details.append(f"The other {absent.blocks:,} can't start until one of these ends.")
        words.inferred.append(_IN_ORDER)
        words.next = f"Launch at most {resident:,} blocks, cooperatively, or split the kernel here."
    else:
        words.details.append(f"The other {absent.blocks:,} left the kernel.")
        words.next = "Make every block reach the barrier, or leave those that don't out of its count."


def _counted(counted: Counted, kernel: KernelWaits) -> Account:
    state, exited = counted.state.value, counted.exited
    words = Account("waits at an mbarrier", missing("The barrier's counts are", counted.state.why_missing))
    if state and state.pending_bytes and not state.pending:
        _add_bytes(words, counted, state.pending_bytes)
    elif state:
        arrived = state.expected - state.pending
        words.label = f"the barrier expects {count(state.expected, 'arrival')}, and has {arrived}"
        if state.pending_bytes > 0:
            words.details.append(f"It also waits for {count(state.pending_bytes, 'byte')}.")
        if exited and exited.size >= state.pending > 0 and arrived > 0:
            words.next = f"Give the barrier a count of {arrived}, or make the threads that leave arrive first."
        elif arrived == math.prod(kernel.block_size):
            words.next = f"The block has {count(arrived, 'thread')}; check the count that the barrier is given."
    if counted.name and words.label:
        words.label, words.expression = (
            words.label.replace("the barrier", f"the barrier {counted.name}", 1),
            counted.name,
        )
    if counted.signallers and state and state.pending == state.expected:
        lines = " or ".join(map(place, counted.signallers[:_MAX_OTHERS]))
        words.details.append(f"It is signalled at {lines}.")
        is_early = exited and not counted.elsewhere
        words.next = (
            when(is_early, f"The threads that run {lines} have left: make them go round as often as these wait.")
            or None
        )
    if exited and not (state and not state.pending):
        words.details.append(f"{count(exited.size, 'thread')} left the kernel: {pattern(exited)}.")
        words.details += _ways_out(counted.exits, "the barrier")
    words.details += _others(counted.elsewhere)
    return words


def _add_bytes(words: Account, counted: Counted, pending: int) -> None:
    announced = counted.announced_bytes
    words.label = f"the barrier has all its arrivals, but waits for {count(pending, 'more byte')}"
    if pending < 0:
        words.label = f"the barrier has received {count(-pending, 'byte')} more than it was told to expect"
    if announced is not None and announced >= pending:
        words.details.append(f"It was told to expect {count(announced, 'byte')}, and {announced - pending:,} came.")
        words.inferred.append("The bytes that it was told to expect are inferred from the kernel's code.")
    words.next = "Make the byte count in expect_tx equal to the size of the copies that signal this barrier."


def _split(split: Split) -> Account:
    here = f"{capital(pattern(split.here.threads))}: {at(split.here)}."
    if not split.is_one_warp:
        return Account("the block's warps wait at different barriers", [here, *_others(split.elsewhere)])
    rest = [f"The same warp's {pattern(group.threads)}: {at(group)}." for group in split.elsewhere[:_MAX_OTHERS]]
    return Account(
        "only part of a warp gets here, and the rest of it waits elsewhere",
        [here, *rest],
        next="Move the barrier out of the branch, so that every thread reaches the same one.",
    )
