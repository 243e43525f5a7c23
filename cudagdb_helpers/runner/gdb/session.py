"""Sets up the plugin in a cuda-gdb, and takes it to the fault in a program or a dump."""

import contextlib
import os
import tempfile
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from ...binary.dump import DumpTables
from ...model.context import Candidates
from ...model.errors import FaultError
from ...model.explanation import Explanation, RunSummary, result_in
from ...model.notices import Category, Notice
from ...render.fault import origin
from ...sass import listing
from ...source.locate import join_folders, join_paths
from ...toolchain.quoting import quoted
from ..options import Options
from . import dumps, mi

_REPLAYS_FOR_ORIGIN = 3


def _add_directory(debugger: mi.Debugger, folder: str) -> None:
    """Add a folder to the source path of gdb's own `list`, unless gdb can't be given its name."""
    folder = os.path.abspath(folder)
    if folder.isprintable() and os.pathsep not in folder:
        debugger.console("directory " + quoted(folder))


def configure(debugger: mi.Debugger, logs: Sequence[str], options: Options, number: int) -> None:
    if options.sources:
        debugger.console("set cudafault source " + join_folders(options.sources))
        for folder in options.sources:
            _add_directory(debugger, folder)
    for setting, paths in zip(("library", "own"), options.overrides, strict=True):
        if paths:
            debugger.console(f"set cudafault {setting} {join_paths(paths)}")
    if logs:
        result_in(debugger.execute("fault load " + " ".join(quoted(os.path.abspath(log)) for log in logs)))
    if number != 1:
        result_in(debugger.execute(f"fault select {number}"))


def run_to_fault(debugger: mi.Debugger, once: bool = False) -> Explanation:
    """Run `fault run`, and tell gdb where the source was found, since its own `list` doesn't search a tree."""
    explanation = debugger.explanation("fault run --once" if once else "fault run")
    if explanation.examined and (excerpt := explanation.examined.excerpt.value):
        _add_directory(debugger, os.path.dirname(excerpt.path))
    return explanation


def can_trace_origin(explanation: Explanation) -> bool:
    """Return whether this is a live stop at a bad value that one of several launches wrote."""
    finding = explanation.examined
    return bool(finding and explanation.stop and isinstance(finding.context.origin, Candidates))


def with_origin(
    debugger: mi.Debugger, explanation: Explanation, runs: int = _REPLAYS_FOR_ORIGIN
) -> tuple[Explanation, Sequence[RunSummary]]:
    """Add which of several launches wrote the bad value, and return the program's runs that it took to learn that."""
    finding = explanation.examined
    if not (finding and can_trace_origin(explanation)):
        return explanation, ()
    try:
        traced = debugger.explanation(f"fault origin --runs {runs}")
    except FaultError as error:
        traced = Explanation(notices=(Notice(Category.ORIGIN, origin.unknown(False, str(error).rstrip("."))),))
    if traced.examined and traced.examined.is_same_stop(finding):
        context = replace(finding.context, origins=traced.examined.context.origins)
        explanation = explanation.replacing(finding, replace(finding, context=context))
    reasons = (notice for notice in traced.notices if isinstance(notice, Notice) and notice.category is Category.ORIGIN)
    return explanation.with_notices(*reasons), traced.runs


def open_dump(dump: str, logs: Sequence[str], options: Options, number: int) -> tuple[mi.Debugger, Explanation]:
    """Return a cuda-gdb with the focus on the dump's faulting thread, and its explanation."""
    with contextlib.ExitStack() as on_failure, contextlib.ExitStack() as early:
        folder = tempfile.TemporaryDirectory(prefix="cudafault-")
        plain = dumps.prepare(dump, Path(on_failure.enter_context(folder)))
        code = DumpTables(plain).code_in_use()
        if nvdisasm := code and listing.start_disassembly(*code, plain.parent):
            early.enter_context(nvdisasm)
            early.callback(nvdisasm.kill)
        variables = {listing.LISTINGS: folder.name}
        debugger = mi.connect(options.cuda_gdb, options.timeout, options.progress, **variables)
        on_failure.enter_context(debugger).cleanup.enter_context(folder)
        if error := debugger.console(f"target cudacore {plain}").error:
            raise FaultError(f"cuda-gdb could not open {dump}: {' '.join(error.split())}")
        logs = [_plainly_named(log, plain.with_name(f"input-{n}")) for n, log in enumerate(logs, 1)]
        configure(debugger, logs, options, number)
        explanation = run_to_fault(debugger)
        on_failure.pop_all()
    return debugger, explanation


def _plainly_named(path: str, link: Path) -> str:
    """Return the path, or a link to it if cuda-gdb can't be given its name, as when that has a line break."""
    if path.isprintable():
        return path
    link.symlink_to(Path(path).resolve())
    return str(link)
