"""Delays the suspect kernels' exits in a run that writes a dump, so that an exception in a last store is not lost."""

import contextlib
from collections.abc import Iterator, Sequence

from ...binary.cubin import Cubin
from ...binary.ownership import is_installed
from ...model.stops import Plan
from ...recorder.link import Link, Offer
from ...recorder.offers import ModuleSearch
from ...sass.delay_exit import with_delayed_exits

_MAX_PATTERNS, _PATTERN_BYTES = 32, 60


class _ExitDelayer(ModuleSearch):
    def __init__(self, kernels: Sequence[str]) -> None:
        self._kernels = kernels
        patterns = [kernel.encode()[:_PATTERN_BYTES] for kernel in sorted(kernels, key=len)[:_MAX_PATTERNS]]
        super().__init__(patterns, self._changed, lambda library: len(kernels) == 1 or not is_installed(library))

    def _changed(self, cubin: Cubin) -> Offer | None:
        sections = {function.section for function in cubin.functions if function.name in self._kernels}
        return Offer((), image=with_delayed_exits(cubin, sections)) if sections else None

    def debugger_wanted(self, pid: int, at_fault: bool) -> None:
        """Do nothing, since the plan holds no process for a debugger."""


@contextlib.contextmanager
def delaying_exits(kernels: Sequence[str]) -> Iterator[dict[str, str]]:
    """Serve patched modules while the body runs, and give the environment variables for the run."""
    if not kernels:
        yield {}
        return
    with contextlib.closing(Link()) as link:
        link.listener = search = _ExitDelayer(kernels)
        link.publish(Plan(tuple(search.name_patterns)))
        yield link.variables
