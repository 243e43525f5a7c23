"""For a run that writes a dump: keep the suspect kernels from losing an exception in their last store."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence

from ...binary.cubin import Cubin
from ...binary.ownership import is_installed
from ...model.stops import Plan
from ...recorder.link import Link, Offer
from ...recorder.offers import ModuleSearch
from ...sass.delay_exit import with_delayed_exits

_MAX_NEEDLES, _NEEDLE_BYTES = 32, 60


class _Lingering(ModuleSearch):
    def __init__(self, kernels: Sequence[str]) -> None:
        self._kernels = kernels
        self.name_patterns = tuple(
            kernel.encode()[:_NEEDLE_BYTES] for kernel in sorted(kernels, key=len)[:_MAX_NEEDLES]
        )
        super().__init__(
            self.name_patterns, self._changed, lambda library: len(kernels) == 1 or not is_installed(library)
        )

    def _changed(self, cubin: Cubin) -> Offer | None:
        sections = {function.section for function in cubin.functions if function.name in self._kernels}
        return Offer((), image=with_delayed_exits(cubin, sections)) if sections else None

    def debugger_wanted(self, pid: int, at_fault: bool) -> None:
        """The plan holds no process for one."""


@contextlib.contextmanager
def lingering(kernels: Sequence[str]) -> Iterator[dict[str, str]]:
    """Gives the environment variables for the run."""
    if not kernels:
        yield {}
        return
    with contextlib.closing(Link()) as link:
        link.listener = search = _Lingering(kernels)
        link.publish(Plan(search.name_patterns))
        yield link.variables
