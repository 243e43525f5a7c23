"""Blames a missing wait only where a launch may overlap the one that writes its index."""

import pytest

from cudagdb_helpers.diagnosis.explain.pipeline import Evidence, StoppedWarp, explain
from cudagdb_helpers.model.events import EventKind
from cudagdb_helpers.model.memory import Memory
from cudagdb_helpers.render.result import result_of
from cudagdb_helpers.source.locate import Sources
from helpers.warps import faulted, integers

KERNEL = "__global__ void gather(float *out, const float *table, int *row) {{ {}; out[threadIdx.x] = table[*row]; }}"
CHOOSE, GATHER = "launch('_Z6choosePii', {}, 0)", "launch('_Z6gatherPfPKfPi', out, table, row, starts_early={})"


@pytest.mark.parametrize(
    ("wait", "before", "starts_early", "is_blamed"),
    [
        ("", CHOOSE.format("row"), True, True),
        ("cudaGridDependencySynchronize()", CHOOSE.format("row"), True, False),
        ("", CHOOSE.format("row"), False, False),
        ("", CHOOSE.format("out"), True, False),
        ("", CHOOSE.format("row") + "; call('cuCtxSynchronize')", True, False),
        ("", CHOOSE.format("row") + "; call('cuMemFree_v2', allocate(4))", True, False),
    ],
)
def test_a_load_that_may_run_before_its_writer(wait, before, starts_early, is_blamed, cubin_of, recorded, tmp_path):
    (tmp_path / "early.cu").write_text(KERNEL.format(wait))
    start = "out, table, row = map(allocate, (128, 128, 4)); copy(row, 1 << 28)"
    done = recorded(f"{start}; {before}; {GATHER.format(starts_early)}")
    buffers, launch = [event.block for event in done.timeline.live()], [*done.timeline.events([EventKind.LAUNCH])][-1]
    pointers, data = [buffer.start for buffer in buffers], integers(buffers[2].start, [1 << 28])
    warp = faulted(cubin_of(tmp_path / "early.cu"), "gather", pointers, Memory(buffers, complete=True), data=data)
    evidence = Evidence(Sources(), timeline=done.timeline, warp=StoppedWarp(warp, launches=[launch]))
    diagnosis = result_of(explain(evidence))["faults"][0]["diagnosis"]
    assert (diagnosis["index"], (diagnosis["root"] or {}).get("kind") == "not-awaited") == (1 << 28, is_blamed)
    assert ("If choose writes row[0], call cudaGridDependencySynchronize()" in (diagnosis["next"] or "")) == is_blamed
    assert "last written by a copy from the host" in str([diagnosis["root"], diagnosis["candidates"]])
