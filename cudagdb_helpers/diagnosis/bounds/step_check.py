"""What a warp's next instruction would do wrong."""

from __future__ import annotations

from typing import NamedTuple

from ...model.kinds import Cause
from ...model.lanes import Standing
from ..access.site import AccessSite
from .classify import judge, standing, would_kill


class Danger(NamedTuple):
    lane: int
    standing: Standing | Cause
    is_fatal: bool  #: the hardware will object


def danger(subject: AccessSite) -> Danger | None:
    """The worst that the instruction does in any lane."""
    found, snapshot = None, subject.snapshot
    for lane in filter(snapshot.is_at_instruction, snapshot.lanes):
        quick = subject.read_address(lane)
        address = quick.address.value
        if address is None:
            continue
        if not address % (quick.size or 1) and any(known.holds(address) for known in snapshot.memory.allocations):
            continue
        reading = subject.read(lane)
        verdict = judge(subject, reading)
        if verdict.is_bad:
            found = Danger(lane.number, standing(reading, verdict), would_kill(subject, reading, verdict))
            if found.is_fatal:
                break
    return found
