"""Races in shared memory, from a log and its source, and races between streams, from a journal."""

import random
import textwrap

import pytest

from cudagdb_helpers.diagnosis.races import stream_order
from cudagdb_helpers.model.blocks import AddressMap
from cudagdb_helpers.model.reports import Allocation
from helpers.running import as_json

POOL = """
import ctypes
pool, a, b = allocate(1 << 21), stream(), stream()
def report(size):
    symbol = ctypes.CDLL(None)._ZN3c1027reportMemoryUsageToProfilerEPvlmmNS_6DeviceE
    symbol(c_uint64(pool), ctypes.c_int64(size), 0, 0, 1)
report(512)
launch("reads", pool, 0, 0, stream=a)
"""
REUSE = """
report(-512), report(512)
launch("writes", pool, 0, 0, stream=b)
"""


@pytest.mark.parametrize(
    ("between", "is_early"),
    [
        ("", True),
        ("call('cuStreamSynchronize', b)", True),
        ("call('cuEventRecord', 7, b); call('cuStreamWaitEvent', a, 7, 0)", True),
        (
            "call('cuEventRecord', 7, a); call('cuStreamWaitEvent', b, 7, 0); launch('reads', pool, 0, 0, stream=a)",
            True,
        ),
        ("call('cuEventRecord', 7, a); call('cuStreamWaitEvent', b, 7, 0)", False),
        ("call('cuEventRecord', 7, a); call('cuEventQuery', 7)", False),
        ("call('cuStreamSynchronize', a)", False),
        ("call('cuCtxSynchronize')", False),
        ("launch('other', 0, 0, 0, stream=b); b = a", False),
    ],
)
def test_a_reuse_is_early_unless_the_calls_order_it(between, is_early, recorded):
    reuse = stream_order.first_in(recorded(POOL + between + REUSE).timeline)
    assert (reuse and (reuse.use.event.kernel, reuse.overwrite.event.kernel)) == (
        ("reads", "writes") if is_early else None
    )


@pytest.mark.parametrize(("cleared", "counts"), [("pool + 64", True), ("allocate(64)", False)])
def test_a_memset_in_another_stream_counts_only_in_the_pool(cleared, counts, recorded):
    script = f"{POOL}report(-512), report(512)\ncall('cuMemsetD16Async', {cleared}, 0, 4, b)"
    timeline = recorded(script, STAND_IN_SCANS="1").timeline
    assert (timeline.process.has_several_streams, bool(stream_order.first_in(timeline))) == (counts, counts)


def test_an_address_map_agrees_with_a_list():
    chance, found, expected = random.Random(0), AddressMap(), [None] * 64
    for value in range(2000):
        start, size, value = chance.randrange(48), chance.randrange(1, 16), chance.choice([value, None])
        assert set(found.within(Allocation(start, size))) == set(expected[start : start + size]) - {None}
        found.assign(Allocation(start, size), value)
        expected[start : start + size] = [value] * size
        assert list(map(found.at, range(64))) == expected


def diagnosis_of(body, write, read, folder):
    (folder / "k.cu").write_text(
        "__global__ void k(float *out) {\n" + textwrap.indent(textwrap.dedent(body), "  ") + "}\n"
    )
    (folder / "log").write_text(
        "========= COMPUTE-SANITIZER\n"
        "========= Error: Potential RAW hazard detected at __shared__ 0x404 in block (2,0,0) :\n"
        f"=========     Write Thread (33,0,0) at k(float *)+0x70 in {folder}/k.cu:{write}\n"
        f"=========     Read Thread (1,0,0) at k(float *)+0x90 in {folder}/k.cu:{read}\n"
        "=========     Current Value : 0\n=========\n"
    )
    (fault,) = as_json("explain", folder / "log")["faults"]
    return fault, fault["diagnosis"]


def test_both_threads_of_a_hazard_are_kept(tmp_path):
    fault, diagnosis = diagnosis_of("tile[t] = 1;\nout[t] = tile[t + 32];\n", 2, 3, tmp_path)
    accesses = {(each["access"], each["line"], each["thread"][0]) for each in (fault, diagnosis["conflict"])}
    assert (accesses, diagnosis["conflict"]["block"]) == ({("write", 2, 33), ("read", 3, 1)}, [2, 0, 0])
    assert "put a __syncthreads() between them" in diagnosis["next"]


@pytest.mark.parametrize(
    ("body", "read", "after"),
    [
        ("tile[t] = 1;\n__syncthreads();\nsum += tile[0];\n", 4, 4),
        (
            "tile[t] = 1;\n__syncthreads();\nfor (j = 0; j < n; j++) {\n  sum += tile[j];\n  m++;\n}\nout[t] = sum;\n",
            5,
            7,
        ),
        ("tile[t] = 1;\n__syncthreads();\nif (t < 32)\n  sum = tile[t];\nelse\n  sum = 0;\nout[t] = sum;\n", 5, 7),
    ],
)
def test_a_second_barrier_goes_where_every_thread_comes(body, read, after, tmp_path):
    assert diagnosis_of(body, 2, read, tmp_path)[1]["next"].startswith(f"Put a __syncthreads() after line {after}.")
