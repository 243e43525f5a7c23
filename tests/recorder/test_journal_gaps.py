"""The journal claims only what it knows: each driver call is followed, marks a gap, or can't matter."""

import re

import pytest

from cudagdb_helpers.diagnosis.origin import last_writer
from cudagdb_helpers.model.access import Load, PointerName
from cudagdb_helpers.model.context import Candidates, Copied, NeverWritten
from cudagdb_helpers.model.events import EventKind
from cudagdb_helpers.recorder import library
from cudagdb_helpers.toolchain.programs import cache_folder
from helpers.paths import DATA
from helpers.running import run
from helpers.tools import required

READ = "_Z4readPKii"


def test_every_call_in_cuda_h_is_hooked_or_known_not_to_matter():
    header = required(next((cache_folder() / "headers").rglob("cuda.h"), None), "cuda.h")
    variants = (
        run(["cc", "-E", "-P", *flags, header]).stdout for flags in ([], ["-DCUDA_API_PER_THREAD_DEFAULT_STREAM"])
    )
    declared = {name for text in variants for name in re.findall(r"CUresult\s+(cu\w+)\s*\(", text)}
    table = run(["cc", "-E", "-P", "-xc", "-DHOOK(name,...)=name", library.SOURCES / "hooks.def"]).stdout.split()
    harmless = re.sub("#.*", "", (DATA / "unhooked_calls.txt").read_text()).split()
    unhooked = {re.sub(r"^cu|(_v\d)?(_pt[sd][sz])?$", "", name) for name in declared - set(table)}
    assert len(declared) > 500
    assert " ".join(name for name in unhooked if not any(re.fullmatch(one, name) for one in harmless)) == ""


def writer(recorded, work, making="allocate(64)", **variables):
    done = recorded(f"ids = {making}\n{work}\nlaunch({READ!r}, ids, 2); print(ids)", **variables)
    launch = next(done.timeline.newest_first([EventKind.LAUNCH]))
    return last_writer.trace(done.timeline, launch, Load(PointerName("ids"), 1, 35, done.numbers[0] + 4, 4))


TABLE = "table = allocate(1 << 20); call('cuMemcpyHtoD_v2', table, (c_uint64 * 99999)(*{}), 799992)"
UNSEEN_WRITES = [
    TABLE.format("[0, ids]") + "; launch('scatter', table, 0, 0)",
    TABLE.format("[table, *[0] * 99997, ids + 8]") + "; launch('scatter', table, 0, 0)",
    "launch('_Z7scatterPPi', allocate(8))",
    "launch('scatter', make('cuMemHostAlloc', 8, 0), 0, 0)",
    "call('cuStreamWriteValue64_v2', 0, ids, 35, 0)",
    "call('cuMemBatchDecompressAsync', 0, 0, 0, 0, 0)",
    "table = allocate(8); call('cuStreamWriteValue64_v2', 0, table, ids, 0); launch('scatter', table, 0, 0)",
    "launch('backwards', ids + 64, 0, 0)",
    "work = make('cuGraphCreate'); make('cuGraphAddMemcpyNode', work, ids, 0)\n"
    "call('cuGraphLaunch', make('cuGraphInstantiateWithFlags', work, 0), 0)",
    "share(ids)",
    "table, staged, work = allocate(1 << 20), c_uint64(), make('cuGraphCreate')\n"
    "make('cuGraphAddMemcpyNode', work, table, ctypes.addressof(staged))\n"
    "replayed, staged.value = make('cuGraphInstantiateWithFlags', work, 0), ids\n"
    "call('cuGraphLaunch', replayed, 0); launch('scatter', table, 0, 0)",
]


@pytest.mark.parametrize("work", UNSEEN_WRITES)
@pytest.mark.parametrize("before", ["", "copy(ids, 1, 2)\n"], ids=["unwritten", "copied"])
def test_no_writer_is_named_by_elimination_where_another_may_have_written(work, before, recorded):
    assert type(writer(recorded, before + work)) in (Candidates, type(None))


@pytest.mark.parametrize(
    "work",
    [
        TABLE.format("[allocate(8)]") + "; launch('scatter', table, 0, 0)",
        "call('cuStreamWriteValue64_v2', 0, ids + 8, 35, 0)",
        "launch('_Z4idlev')",
        "work = make('cuGraphCreate'); make('cuGraphAddMemcpyNode', work, ids + 8, 0)\n"
        "call('cuGraphLaunch', make('cuGraphInstantiateWithFlags', work, 0), 0)",
    ],
)
def test_work_that_cannot_reach_the_element_leaves_it_unwritten(work, recorded):
    assert type(writer(recorded, work)) is NeverWritten


def test_a_copy_after_an_unseen_write_is_the_writer(recorded):
    assert type(writer(recorded, f"{UNSEEN_WRITES[5]}; copy(ids, 1, 2)")) is Copied


def test_a_copy_with_attributes_is_a_copy(recorded):
    assert type(writer(recorded, "call('cuMemcpyWithAttributesAsync', ids, b'12345678', 8, 0, 0)")) is Copied


@pytest.mark.parametrize(("user", "kind"), [("'scatter', table, 0, 0", Candidates), ("'_Z5scalePf', table", Copied)])
def test_a_kernel_may_have_put_the_address_in_a_table(user, kind, recorded):
    work = f"table = allocate(8); launch('setup', table, ids, 0); copy(ids, 1, 2); launch({user})"
    assert type(writer(recorded, work, "allocate(1 << 20)")) is kind


def test_launches_that_were_given_the_buffer_are_not_buried_among_others(recorded):
    work = "other = allocate(1 << 20); launch('add', other, ids, 0); launch('scale', other, 0, 0)"
    assert [launch.kernel for launch in writer(recorded, work).launches] == ["add"]


def test_a_launch_whose_arguments_were_not_recorded_may_have_written(recorded):
    work = "launch('fill', ids, 0, 0)"
    assert type(writer(recorded, work, sanitized=True)) is Candidates


def test_a_kernel_may_write_the_next_chunk_of_mapped_memory(recorded):
    making = "make('cuMemAddressReserve', 4 << 20, 0, 0, 0) + 4096"
    work = "call('cuMemMap', ids - 4096, 4096, 0, 5, 0); call('cuMemMap', ids, 4096, 0, {}, 0)\n"
    assert type(writer(recorded, work.format(6), making)) is NeverWritten
    assert type(writer(recorded, work.format(6) + "launch('fill', ids - 4096, 0, 0)", making)) is Candidates
    assert writer(recorded, work.format(5), making) is None  # the same memory, at two addresses


def test_a_buffer_stays_shared_after_the_journal_has_forgotten_the_call(recorded):
    assert writer(recorded, "share(ids)\nfor _ in range(132000): call('cuEventQuery', 9)\ncopy(ids, 1, 2)") is None


def test_a_buffer_that_was_opened_twice_is_live_until_its_second_close(recorded):
    code = (
        "opened = [open_shared(Handle()) for _ in range(2)]\nfor one in opened[:{}]: call('cuIpcCloseMemHandle', one)"
    )
    assert [len(recorded(code.format(closes)).timeline.live()) for closes in (1, 2)] == [1, 0]


@pytest.mark.parametrize(
    "ordering",
    [
        "call('cuCtxRecordEvent', 0xC0, 9), call('cuStreamWaitEvent', other, 9)",
        "call('cuLaunchHostFunc', compute, 0, 0)",
    ],
)
def test_a_free_is_no_race_after_a_call_that_may_have_ordered_it(ordering, recorded):
    timeline = recorded(f"""
        other, compute = stream(), stream()
        buffer = make("cuMemAllocAsync", 128, other)
        launch({READ!r}, buffer, 2, stream=compute), {ordering}, call("cuMemFreeAsync", buffer, other)
    """).timeline
    memory = timeline.memory(list(timeline.events([EventKind.LAUNCH])))
    assert (len(memory.allocations), memory.freed) == (1, [])


@pytest.mark.parametrize("version", ["3.8", "3.12", "3.14"])
def test_code_that_takes_freed_codes_address_has_its_own_place(version, recorded, other_python):
    code = """
        for n in range(200):
            exec(compile("\\n" * (n % 5) + "launch('fine', 0, 0, 0)", f"cell_{n}.py", "exec"))
    """
    timeline = recorded(code, python=other_python(version)).timeline
    frames = (timeline.stack(launch.stack).python[2] for launch in timeline.events([EventKind.LAUNCH]))
    assert [(frame.file, frame.line) for frame in frames] == [(f"cell_{n}.py", n % 5 + 1) for n in range(200)]


def test_the_old_source_of_an_edited_copy_node_is_not_read(recorded):
    done = recorded("""
        import mmap
        table, work, staged = allocate(1 << 20), make("cuGraphCreate"), mmap.mmap(-1, 8192)
        start = ctypes.addressof(ctypes.c_char.from_buffer(staged))
        node = make("cuGraphAddMemcpyNode", work, table, start + 4092)
        replayed = make("cuGraphInstantiateWithFlags", work, 0)
        call("cuGraphExecMemcpyNodeSetParams", replayed, node, 0, 0)
        ctypes.CDLL(None).munmap(c_uint64(start + 4096), 4096)
        print(call("cuGraphLaunch", replayed, 0))
    """)
    assert done.numbers == [0]
