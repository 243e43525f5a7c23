"""Finds, in a module, the instruction that a NaN's trail names."""

from __future__ import annotations

from ...binary.cubin import Cubin
from ...model.captures import FaultSite
from ...model.errors import UnavailableError, tolerated
from ...model.reports import Frame
from ...model.sightings import Oddity
from ...sass.floats import site_of
from ...sass.instruction import SIZE, Instruction
from ...sass.listing import disassemble_section
from . import accesses


def instruction_at(cubin: Cubin, site: FaultSite) -> Instruction:
    section, offset = place_of(cubin, site)
    return disassemble_section(cubin, section)[offset // SIZE]


def is_constant(cubin: Cubin, site: FaultSite, oddity: Oddity) -> bool:
    found = site_of(instruction_at(cubin, site), oddity)
    return bool(found and found.is_constant)


def place_of(cubin: Cubin, site: FaultSite) -> tuple[int, int]:
    """Return a site's section and its offset there, or raise UnavailableError."""
    for function in cubin.functions:
        if function.name == site.function and site.offset < function.size:
            return function.section, function.start + site.offset
    raise UnavailableError(f"the module has no such instruction in {site.function}")


def frames_of(cubin: Cubin, site: FaultSite) -> list[Frame]:
    with tolerated(UnavailableError):
        return accesses.frames_through_routine(cubin, *place_of(cubin, site))
    return []
