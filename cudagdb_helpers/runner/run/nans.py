"""Follows up a scan's sighting: it runs the program again as far as the launch, and finds the NaN's trail on replays.

A scan doesn't wait, so the launch's inputs may be gone by the time that its result is known. That is why this takes
another run.
"""

import re
import struct
from dataclasses import replace

from ...capture.code import cubin_of
from ...capture.replay import Replay
from ...diagnosis.explain import from_nan
from ...diagnosis.nan import elements, sites
from ...diagnosis.nan.which_sighting import call_of, launch_that_ran
from ...model.context import Infinity
from ...model.errors import FaultError, UnavailableError, tolerated
from ...model.explanation import Explanation
from ...model.runs import Program
from ...model.sightings import Oddity, Reason
from ...recorder.timeline import Timeline
from ...source.locate import Sources
from ..execute.single_run import Runner
from ..replay import nan_trail
from ..replay.experiments import Experiments
from .evidence_steps import LocatedFault

_SPELLED_NAN = re.compile(r"\bNAN\b|\bnanf?\s*\(|[\"'.]nan\b|quiet_NaN|_NAN(?:_\w+)?\b|0x7fc00000")
_GIVEN_NANS = [struct.pack("<I", 0x7FC0_0000), struct.pack("<Q", 0x7FF8 << 48)]


def with_trail(runner: Runner, program: Program, fault: LocatedFault) -> LocatedFault:
    """Return the fault with a replay that has its trail, or else with the reason why it has none."""
    assert fault.sighted
    timeline, sighting = Timeline(fault.sighted.journal), fault.sighted.sighting
    if sighting.reason is Reason.COPIED_UNWRITTEN:
        return replace(fault, replayable=None, no_replay=None)
    try:
        runner.close()
        launch = launch_that_ran(timeline, sighting.roles[0].source)
        replayable = runner.recapture(program, fault.settings, launch, timeline.process.rank)
        keeper = runner.keeper_of(replayable)
        if (output := nan_trail.buffer_of(keeper.replay().capture.launch, sighting.roles[0])) is None:
            raise UnavailableError("the type of the buffer that it wrote is unknown")
        keeper.amend(nan=nan_trail.find(keeper.replay(), output, sighting.inputs))
    except FaultError as error:
        runner.close()
        return replace(fault, replayable=None, no_replay=error)
    return replace(fault, replayable=replayable, no_replay=None)


def call_if_meant(replay: Replay, sources: Sources) -> object | None:
    """Return the launch's call if the program wrote the NaN on purpose: its source spells it, or it is an argument."""
    trail, launch, timeline = replay.capture.nan, replay.capture.launch, replay.timeline()
    if trail is None or trail.unwritten:
        return None
    cubin = cubin_of(replay, launch)
    frames = sites.frames_of(cubin, trail.maker) if cubin and trail.maker else []
    words = {launch.arguments[at : at + size] for size in (4, 8) for at in range(0, len(launch.arguments), size)}
    is_passed = not trail.maker and not words.isdisjoint(_GIVEN_NANS)
    is_constant = cubin and trail.maker and sites.is_constant(cubin, trail.maker, Oddity.NAN)
    is_spelled = is_constant and any(_SPELLED_NAN.search(elements.statement_at(f, sources) or "") for f in frames)
    return call_of(timeline, replay.recorded(timeline)) if is_passed or is_spelled else None


def with_inputs_of_infinity(
    runner: Runner, program: Program, fault: LocatedFault, explanation: Explanation
) -> Explanation:
    """Add what one of PyTorch's elementwise operators made the infinity from, by one more run as far as that."""
    finding, replayable = next(iter(explanation.findings), None), fault.replayable
    if not (
        finding and isinstance(origin := finding.context.origin, Infinity) and replayable and runner.runs_left >= 1
    ):
        return explanation
    replay, sources = runner.keeper_of(replayable).replay(), Sources(runner.options.sources)
    timeline, address = replay.timeline(), replay.capture.nan and replay.capture.nan.infinite
    role = from_nan.Replayed(replay, timeline, sources).role(address, Oddity.INFINITY) if address else None
    launch = role and role.source.launch
    if not (
        role
        and launch
        and elements.matching_inputs(elements.tensors_of(timeline, launch, sources), launch, role.source.first)
    ):
        return explanation
    with tolerated(FaultError, StopIteration):
        place, pointer = next(pair for pair in launch.words.items() if role.source.allocation.block.holds(pair[1]))
        earlier = runner.keeper_of(runner.recapture(program, fault.settings, launch, timeline.process.rank)).replay()
        address = earlier.recorded(earlier.timeline()).words[place] + role.source.first - pointer
        with Experiments(earlier) as experiments:
            values = nan_trail.inputs_of(experiments, earlier, address)
            if not experiments.is_infinite(address, role.source.format):
                return explanation
        inputs = from_nan.named_values(earlier.timeline(), earlier.recorded(earlier.timeline()), values, sources)
        context = replace(finding.context, origins=(replace(origin, inputs=inputs),))
        return explanation.replacing(finding, replace(finding, context=context))
    return explanation
