"""Tells the gates what is harmless: through the plan for later launches, and in their tables for this one."""

from __future__ import annotations

import contextlib
import ctypes
from dataclasses import replace
from typing import Any, Iterator

import gdb

from ...model.errors import tolerated
from ...model.plan_layout import layout
from ...model.reports import Allocation
from ...model.stops import Plan
from ...recorder.link import Link
from ..gdb_api.calls import DebuggerError, contained, in_either_language, integer

_MAX_RANGES = layout.TABLE_ROWS - 1  # the last row ends the list


class Gates:
    def __init__(self, link: Link, plan: Plan) -> None:
        self._link, self.plan = link, plan
        self.change()

    def change(self, **changes: Any) -> None:
        self.plan = replace(self.plan, **changes)
        self._link.publish(self.plan)

    def mark_harmless(self, tables: list[int], harmless: Allocation, lasting: bool) -> None:
        """Stop breaking on a range of addresses in this launch, and in later ones too if `lasting`."""
        if lasting and len(self.plan.harmless) < layout.PLAN_RANGES:
            self.change(harmless=(*self.plan.harmless, (harmless.start, harmless.end)))
        for table in tables:
            with tolerated(DebuggerError):
                if (rows := _count_rows(table)) < _MAX_RANGES:
                    _write(_row(table, rows), harmless.start, harmless.end, 0, 0)

    def watch_one_thread(self, tables: list[int]) -> None:
        self.change(all_threads=False, hold_for_debugger=False)
        for table in tables:
            _write(table + layout.GateTable.all_threads.offset, 0)  # which clears `head_start` too

    @contextlib.contextmanager
    def without_head_start(self, tables: list[int]) -> Iterator[None]:
        """Keep a warp that is being stepped from sleeping in a gate for a thread that stands still."""

        def write(head_start: int) -> None:
            for table in tables if self.plan.all_threads else ():
                _write(table + layout.GateTable.all_threads.offset, 1 | head_start << 32)

        write(0)
        try:
            yield
        finally:
            write(self.plan.head_start)

    def open(self, tables: list[int]) -> None:
        """Send the reported thread to the real site every time in this launch, so that the user can step to it."""
        self.watch_one_thread(tables)
        for table in tables:
            _write(_row(table, 0), 0, 0)


def passes_counted(table: int) -> int:
    """Return how often a waypoint's thread has come to it."""
    return integer(f"*(@global unsigned int *){table + layout.GateTable.passes.offset}")


def _row(table: int, number: int) -> int:
    return int(table + layout.GateTable.harmless.offset + number * ctypes.sizeof(layout.Range))


def _words(address: int, count: int) -> str:
    return f"*(@global unsigned long (*)[{count}]){address}"


def _write(address: int, *words: int) -> None:
    listed = ",".join(f"{word}UL" for word in words)
    with tolerated(DebuggerError):
        in_either_language(lambda: gdb.parse_and_eval(f"{_words(address, len(words))} = {{{listed}}}"))


def _count_rows(table: int) -> int:
    rows = in_either_language(lambda: gdb.parse_and_eval(_words(_row(table, 0), 2 * _MAX_RANGES)))
    contained(rows.fetch_lazy)
    return next((n for n in range(_MAX_RANGES) if not int(rows[2 * n + 1])), _MAX_RANGES)
