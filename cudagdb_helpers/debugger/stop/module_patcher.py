"""Makes the gated copies that are loaded in place of the modules that hold the fault. It never calls gdb."""

from __future__ import annotations

from ...binary.cubin import Cubin
from ...binary.names import stem
from ...diagnosis.stop.decide import key_mask, static_shared
from ...diagnosis.stop.target import Patch, Target
from ...model.errors import UnavailableError
from ...model.sightings import Oddity
from ...recorder.link import Offer
from ...recorder.offers import ModuleSearch
from ...sass.floats import site_of
from ...sass.gate.address import AddressTest
from ...sass.gate.counting import CountingTest
from ...sass.gate.module import add_gates
from ...sass.gate.oddity import DivisionTest, OddityTest
from ...sass.gate.trampoline import GateTest, Thread
from ...sass.instruction import SIZE
from ...sass.listing import disassemble_section
from ...source.python import cupy_strings

_NOBODY = (0xFFFFFFFF,) * 3


class Patcher(ModuleSearch):
    def __init__(self, target: Target, patches: dict[str, Patch], use_gate: bool) -> None:
        compiled_at_run_time = (target.record.frame.file or "").endswith((".py", cupy_strings.TEMPORARY))
        super().__init__(target.name_patterns(), self._gate, lambda _: not compiled_at_run_time)
        self._target, self._patches, self.use_gate = target, patches, use_gate
        self.for_ptx = Offer([stem(frame.function) for frame in target.record.frames[-1:]], wants_compiled=use_gate)
        self.has_gated, self.static_shared = False, 0

    def _test_for(self, cubin: Cubin, section: int, offset: int) -> GateTest:
        if not self._target.makes_nan:
            return AddressTest(key_mask(self._target.record), self._target.record.space)
        op = disassemble_section(cubin, section)[offset // SIZE]
        if site := site_of(op, Oddity.NAN):
            return OddityTest(site, Oddity.NAN)
        if op.opcode != "FCHK":
            raise UnavailableError(f"`{op}` can't make a NaN")
        return DivisionTest()

    def _gate(self, cubin: Cubin) -> Offer | None:
        location, record = self._target.locate(cubin), self._target.record
        waypoint = self._target.waypoint
        sections = {section for section, _ in location.sites} | ({waypoint.section} if waypoint else set())
        kernels = {kernel for section in sections for kernel in cubin.kernels_reaching(section)}
        names = sorted(kernel.name for kernel in kernels)
        if not sections or not self.use_gate:
            return Offer(names) if names else None
        try:
            tests = {site: self._test_for(cubin, *site) for site in location.sites}
            if waypoint:
                site, thread = (waypoint.section, waypoint.offset), Thread(waypoint.block, waypoint.thread)
                tests[site] = CountingTest(thread, waypoint.passes, tests.get(site))
            gated = add_gates(cubin, tests, Thread(record.block or _NOBODY, record.thread or _NOBODY))
        except UnavailableError as error:
            self.refusal = str(error)
            return Offer(names)
        self._patches[gated.table] = Patch(cubin, record, location, gated)
        self.has_gated, self.static_shared = True, max(self.static_shared, static_shared(cubin, kernels))
        return Offer(names, [gated.table], [symbol.name for symbol in cubin.variables()], gated.image)
