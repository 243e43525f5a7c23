"""Finds what a warp's next instruction would do wrong."""

from __future__ import annotations

from typing import NamedTuple

from ...model.kinds import WINDOWS, Cause
from ...model.lanes import Standing
from ..access.site import AccessSite
from .classify import classify, standing


class Danger(NamedTuple):
    lane: int
    standing: Standing | Cause
    is_fatal: bool  #: the hardware would raise an exception, where otherwise only memcheck would object


def danger(site: AccessSite) -> Danger | None:
    """Return the worst that the instruction would do in any lane."""
    worst, memory = None, site.snapshot.memory
    for lane in filter(site.snapshot.is_at_instruction, site.snapshot.lanes):
        bare = site.read_address(lane)
        address = bare.address.value
        if address is None or (not address % (bare.size or 1) and memory.is_allocated(address)):
            continue
        access = site.read(lane)
        result = classify(site, access)
        if result.is_bad:
            is_fatal = result.cause is Cause.MISALIGNED or access.space in WINDOWS or not memory.readable(address)
            worst = Danger(lane.number, standing(access, result), is_fatal)
            if is_fatal:
                break
    return worst
