"""Why a wait can't end, in sentences."""

from __future__ import annotations

from typing import Sequence

from ...model.hangs import Absent, Counted, Fate, Group, KernelWaits, Polled, Split, Wait
from ...model.reports import Coords, Frame
from ..account import Account
from ..fault.certainty import missing
from ..words import coords, count, place
from .wait_table import NAMES, at, pattern

_MAX_OTHERS = 3
_IN_ORDER = "Which blocks have exited, and which have not started, is inferred from the order in which blocks start."


def account(kernel: KernelWaits) -> Account:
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


def _block(block: Coords, grid: Coords) -> str:
    return f"block {block[0] if grid[1:] == (1, 1) else coords(block)}"


def _capital(text: str) -> str:
    return text[:1].upper() + text[1:]


def _ways_out(exits: Sequence[Frame], before: str) -> list[str]:
    places = " or ".join(map(place, exits[:_MAX_OTHERS])) + " or elsewhere" * (len(exits) > _MAX_OTHERS)
    return [f"A thread can leave before {before} at {places}."] * bool(exits)


def _others(groups: Sequence[Group]) -> list[str]:
    return [f"Elsewhere: {pattern(group.crowd)}, {at(group)}." for group in groups[:_MAX_OTHERS]]


def element(polled: Polled) -> str | None:
    return f"{polled.array}[{polled.index}]" if polled.array else None


def _polled(polled: Polled, kernel: KernelWaits) -> Account:
    address, value, writer = polled.address.value, polled.value.value, polled.writer
    if address is None:
        return Account("polls memory", missing("The address that it polls is", polled.address.gap))
    name = element(polled) or f"{'shared ' * polled.is_shared}address {address:#x}"
    if not polled.array and polled.parameter is not None:
        name = f"element {polled.index} of kernel parameter {polled.parameter + 1}"
    verb = "tries to take the lock at" if polled.is_lock else "polls"
    told = Account(f"{verb} {name}" + f", which is {value}" * (value is not None))
    told.details += missing("Its value is", polled.value.gap)
    if kernel.groups[0].wait is Wait.GRID:  # its counter is the library's
        told = Account("waits at a grid barrier")
    if polled.absent:
        _add_absent(told, polled.absent, kernel)
    elif writer and writer.block and writer.fate:
        who, store = _block(writer.block, kernel.grid), place(writer.frame)
        fate = {
            Fate.EXITED: "has exited", Fate.NOT_STARTED: "can't start until one of the waiting blocks ends",
            Fate.WAITING: "is waiting too", Fate.RUNNING: "may still be running",
        }[writer.fate]  # fmt: skip
        told.details.append(f"The store at {store} writes it in {who}, which {fate}.")
        told.inferred += [_IN_ORDER] * (writer.fate is Fate.NOT_STARTED)
        if writer.fate is Fate.EXITED and not value:
            told.next = f"Make {who} write {name} on every way out of the kernel."
        elif writer.fate is Fate.NOT_STARTED:
            told.next = "Let a block wait only for blocks that have already started."
    elif writer:
        told.details.append(f"Any block can write it, at {place(writer.frame)}.")
    elif not polled.is_shared and kernel.groups[0].wait is Wait.POLL:
        told.details.append("Which thread was to write it is unavailable, because no store could be tied to it.")
    is_gone = Fate.EXITED in (polled.absent and polled.absent.fate, writer and writer.fate)
    told.details += _ways_out(polled.exits, "the barrier" if polled.absent else "that store") * is_gone
    return told


def _add_absent(told: Account, absent: Absent, kernel: KernelWaits) -> None:
    blocks = kernel.grid[0] * kernel.grid[1] * kernel.grid[2]
    here = f"{blocks - absent.blocks:,} of the grid's {blocks:,} blocks are on the GPU, and each of them waits."
    if absent.fate is Fate.NOT_STARTED:
        told.details += [here, f"The other {absent.blocks:,} can't start until one of these ends."]
        told.inferred.append(_IN_ORDER)
        told.next = f"Launch at most {blocks - absent.blocks:,} blocks, cooperatively, or split the kernel here."
    else:
        told.details += [here, f"The other {absent.blocks:,} left the kernel."]
        told.next = "Make every block reach the barrier, or leave those that don't out of its count."


def _counted(counted: Counted, kernel: KernelWaits) -> Account:
    state, gone = counted.state.value, counted.exited
    told = Account("waits at an mbarrier", missing("The barrier's counts are", counted.state.gap))
    if state and state.pending_bytes and not state.pending:
        _add_bytes(told, counted, state.pending_bytes)
    elif state:
        told.label = f"the barrier expects {count(state.expected, 'arrival')}, and has {state.expected - state.pending}"
        told.details += [f"It also waits for {count(state.pending_bytes, 'byte')}."] * (state.pending_bytes > 0)
        threads = kernel.block_size[0] * kernel.block_size[1] * kernel.block_size[2]
        if gone and gone.size >= state.pending > 0 and state.pending < state.expected:
            arrived = state.expected - state.pending
            told.next = f"Give the barrier a count of {arrived}, or make the threads that leave arrive first."
        elif state.expected - state.pending == threads:
            told.next = f"The block has {count(threads, 'thread')}; check the count that the barrier is given."
    if gone and not (state and not state.pending):
        told.details.append(f"{count(gone.size, 'thread')} left the kernel: {pattern(gone)}.")
        told.details += _ways_out(counted.exits, "the barrier")
    told.details += _others(counted.elsewhere)
    return told


def _add_bytes(told: Account, counted: Counted, pending: int) -> None:
    announced = counted.announced_bytes
    told.label = f"the barrier has all its arrivals, but waits for {count(pending, 'more byte')}"
    if pending < 0:
        told.label = f"the barrier has received {count(-pending, 'byte')} more than it was told to expect"
    if announced is not None and announced >= pending:
        told.details.append(f"It was told to expect {count(announced, 'byte')}, and {announced - pending:,} came.")
        told.inferred.append("The bytes that it was told to expect are inferred from the kernel's code.")
    told.next = "Make the byte count in expect_tx equal to the size of the copies that signal this barrier."


def _split(split: Split) -> Account:
    here = f"{_capital(pattern(split.here.crowd))}: {at(split.here)}."
    if not split.is_one_warp:
        return Account("the block's warps wait at different barriers", [here, *_others(split.elsewhere)])
    rest = [f"The same warp's {pattern(one.crowd)}: {at(one)}." for one in split.elsewhere[:_MAX_OTHERS]]
    return Account(
        "only part of a warp gets here, and the rest of it waits elsewhere",
        [here, *rest],
        next="Move the barrier out of the branch, so that every thread reaches the same one.",
    )
