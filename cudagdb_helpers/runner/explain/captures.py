"""Explains a `.launch` file with no GPU: by the live stop that was saved in it, or else by its journal."""

import contextlib
import tempfile
from collections.abc import Iterator
from pathlib import Path

from ...capture import archive
from ...capture.replay import Replay
from ...diagnosis.explain import pipeline
from ...diagnosis.explain.pipeline import Evidence
from ...diagnosis.launch.arguments import describe
from ...model.explanation import Explanation
from ...model.results import Result, with_versions
from ...recorder import versions
from ...recorder.timeline import Timeline
from ...render.fault.launch import Rows
from ...render.result import launch_result, result_of
from ...render.session import replays as wording
from ...source.locate import Sources
from ..options import Options
from ..output_folder import load_result


@contextlib.contextmanager
def _opened(path: str) -> Iterator[Replay]:
    with tempfile.TemporaryDirectory(prefix="cudafault-") as folder:
        yield archive.unpack(path, Path(folder), with_data=False)


def explain(path: str, options: Options) -> Result:
    with _opened(path) as replay:
        return with_versions(_explain(replay, path, options), versions.load(replay.folder))


def contents(path: str) -> Rows:
    with _opened(path) as replay:
        return _held(replay, replay.timeline())


def _held(replay: Replay, timeline: Timeline) -> Rows:
    return wording.held(replay.capture, launch_result(describe(timeline, [replay.recorded(timeline)], (), None)))


def _explain(replay: Replay, path: str, options: Options) -> Result:
    if result := load_result(replay.folder / archive.RESULT, name=path):
        for fault in result["faults"]:
            fault["capture"] = path
        return result
    timeline = replay.timeline()
    if (report := replay.report()).sites:
        evidence = Evidence(Sources(options.sources), report, timeline, replay=replay)
        return result_of(pipeline.explain(evidence).with_capture(path))
    return result_of(Explanation(notices=(wording.contents(_held(replay, timeline), path),)))
