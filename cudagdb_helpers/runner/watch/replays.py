"""Stops on the replay of a watched job's fault. That happens beside the job, which has been let go and is ending."""

import contextlib
import threading
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path

from ...model.errors import FaultError, internal
from ...model.explanation import Explanation
from ...model.reports import Report
from ...render.session import replays as wording
from ..execute.race_checks import Guilty, RaceChecks
from ..execute.single_run import Runner
from ..gdb import mi, session
from ..keeper.service import Keeper, KeeperService
from ..options import Options
from ..output_folder import EvidenceFolder
from ..replay.stop import Replayer, as_the_jobs, with_file

_MAX_TRIED = 4  # a job that is restarted for ever must not have the GPU taken from it each time
_SECONDS = 120  # for each tool on a replay, since the job's launcher is waiting


class Replays:
    def __init__(
        self,
        folder: Path,
        options: Options,
        races: RaceChecks | None = None,
        turn: Callable[[], contextlib.AbstractContextManager[None]] = contextlib.nullcontext,
    ) -> None:
        """Each debugger runs within a `turn`."""
        # Standard error is the job's while it runs.
        self._options = replace(options, progress=lambda _: None, timeout=_SECONDS)
        self._service = KeeperService(folder, folder, options.capture_limit, on_keeper=self._examine, sampler=races)
        self._turn = turn
        self._busy, self._kernels = threading.Lock(), set[str]()
        self.variables = self._service.variables
        self.explanations: dict[str, Explanation] = {}  #: by process id. One with no finding says why there is no stop

    def _examine(self, keeper: Keeper) -> None:
        with self._busy:
            try:
                if (kernel := keeper.replay().capture.launch.kernel) not in self._kernels:
                    self._kernels.add(kernel)
                    self.explanations[str(keeper.pid)] = self._stop(keeper)
            except Exception as error:  # no trouble of ours may reach the job
                why = error if isinstance(error, (FaultError, OSError)) else f"of an {internal(error)}"
                self.explanations[str(keeper.pid)] = Explanation(
                    notices=(wording.no_replay(why, wording.DUMP_NEXT_TIME),)
                )
            self._service.release_keeper(takes_more=keeper.number < _MAX_TRIED)

    def stop_on_race(self, guilty: Guilty) -> Explanation:
        guilty.keeper.amend(tool=guilty.tool)
        return self._stop(guilty.keeper, {guilty.tool: as_the_jobs(guilty.report, guilty.keeper.replay())})

    def _stop(self, keeper: Keeper, checks: Mapping[str, Report] = {}) -> Explanation:
        with self._turn(), contextlib.ExitStack() as cleanup:
            evidence, debuggers = cleanup.enter_context(contextlib.closing(EvidenceFolder(None))), list[mi.Debugger]()
            replayer = Replayer(
                keeper.replay(),
                Runner(self._options, evidence),
                lambda new: debuggers.append(cleanup.enter_context(new)),
            )
            replayer.checks.update(checks)
            try:
                explanation = replayer.stop()
            except FaultError as error:
                explanation = replayer.without_stop().with_notices(wording.no_replay(error))
            return with_file(keeper, session.with_origin(debuggers[-1], explanation)[0] if debuggers else explanation)

    def finish(self) -> None:
        """Wait for a replay that is under way."""
        with self._busy:
            self.close()

    def close(self) -> None:
        self._service.close()
