"""A watched job's Python frames are read at its launches, and the job doesn't notice."""

import pytest

from cudagdb_helpers.diagnosis.launch.python_notes import inspection_of
from cudagdb_helpers.diagnosis.launch.tensors import Tensors
from cudagdb_helpers.model.events import EventKind
from cudagdb_helpers.source.locate import Sources
from helpers.running import GUARDED

#: Just enough of PyTorch for its tensors to be recognised.
TORCH = """
        import contextlib, sys, types
        class Shape(tuple):
            def numel(self): return self[0] * self[1]
        class Tensor:
            def __init__(self, *shape, dtype="float32"):
                self.shape, self.dtype, self.size = Shape(shape), "torch." + dtype, int(dtype[-2:]) // 8
                self.address = allocate(self.size * shape[0] * shape[1])
            def data_ptr(self): return self.address
            def element_size(self): return self.size
            def stride(self): return self.shape[1], 1
        sys.modules["torch"] = types.SimpleNamespace(Tensor=Tensor)
        sys.modules["torch"]._C = types.SimpleNamespace(DisableTorchFunction=contextlib.nullcontext)
"""
#: It runs a kernel twice, and then replays a graph in which that reads a copy of its input.
COMPILER = """
import sys
from driver import *
sys.modules["_cudafault_generated"].facts = lambda frames: {"model": []}
queue = stream()
def start(given, threads): launch("fine", given.address, 0, 0, stream=queue, threads=threads)
def run(n, given):
    if n < 2: return start(given, 32 << n)
    static = type(given)(4, 8)
    call("cuGraphLaunch", graph(queue, lambda: start(static, 32)), queue)
"""


@pytest.fixture
def inspected(recorded, tmp_path):
    """Run code as a job that can hand over, and return how it ended. `.seen` has what is known of each launch."""

    def run_it(code, **options):
        done = recorded(TORCH + code, GUARDED, CUDAFAULT_KEEPER=str(tmp_path), **options)
        done.seen = [inspection_of(done.timeline, launch) for launch in done.timeline.events([EventKind.LAUNCH])]
        return done

    return run_it


@pytest.mark.parametrize("version", ["3.8", "3.10", "3.12", "3.13", "3.14"])
def test_each_launch_has_its_own_counters_and_tensors(version, inspected, other_python):
    code = """
        def train(epoch):
            for step, rows in enumerate([4, 4, 6]):
                weights = Tensor(rows, 8)
                launch("fine", weights.address, 0, 0)
        for epoch in range(2):
            train(epoch)
    """
    seen = inspected(code, python=other_python(version)).seen
    assert [dict(each.counters) for each in seen] == [{"epoch": e, "step": s} for e in range(2) for s in range(3)]
    assert [(each.tensors[0].name, each.tensors[0].shape[0]) for each in seen] == [
        ("weights", n) for n in (4, 4, 6) * 2
    ]


def test_an_item_of_a_list_is_not_named_after_an_earlier_launchs(inspected):
    code = """
        layers = [Tensor(4, 8), Tensor(4, 8)]
        for n in (0, 1, 0):
            launch("fine", layers[n].address, 0, 0)
    """
    assert [[tensor.name for tensor in each.tensors] for each in inspected(code).seen] == [
        ["layers[0]"],
        [],
        ["layers[0]"],
    ]


def test_a_frame_has_the_columns_of_its_running_call(inspected, other_python):
    line = 'first, second = len([]), launch("fine", 0, 0, 0)'
    done = inspected(f"        {line}", python=other_python("3.12"))
    (launch,) = done.timeline.events([EventKind.LAUNCH])
    assert done.timeline.stack(launch.stack).python[-1].columns == (line.index("launch"), len(line))


def test_what_locals_has_returned_stays_as_it_was(inspected):
    code = """
        def work(first):
            given = locals()
            later = Tensor(2, 2)
            launch("fine", later.address, 0, 0)
            print(len(given))
        work(1)
    """
    done = inspected(code)
    assert (done.numbers, done.seen[0].tensors[0].name) == ([1], "later")


def test_an_exception_from_a_signals_handler_reaches_the_job(inspected):
    code = """
        import signal
        def time_is_up(*_): raise TimeoutError
        signal.signal(signal.SIGUSR1, time_is_up)
        Tensor.stride = lambda self: signal.raise_signal(signal.SIGUSR1)
        weights = Tensor(2, 2)
        try:
            launch("fine", weights.address, 0, 0)
            for _ in range(1000): pass
        except TimeoutError:
            print(7)
    """
    assert inspected(code).numbers == [7]


def test_an_error_of_ours_does_not_reach_the_job(inspected):
    code = """
        weights = Tensor(2, 2)
        weights.stride = lambda: 1 / 0
        launch("fine", weights.address, 0, 0), print(7)
    """
    assert inspected(code).numbers == [7]


def test_a_tensor_with_two_names_lends_neither_to_the_next(inspected):
    code = """
        keys, values = Tensor(10, 100), Tensor(250, 4)
        for table in (keys, values):
            launch("fine", table.address, 0, 0)
    """
    assert [[tensor.name for tensor in each.tensors] for each in inspected(code).seen] == [["keys", "table"], []]


def test_a_graphs_replay_has_the_counters_of_its_own_loop(inspected):
    code = """
        queue = stream()
        for attempt in range(1):
            made = graph(queue, lambda: launch("fine", 0, 0, 0, stream=queue))
        for step in range(3):
            call("cuGraphLaunch", made, queue)
    """
    timeline = inspected(code).timeline
    counters = [inspection_of(timeline, launch).counters for launch in timeline.events([EventKind.REPLAY])]
    assert counters == [(("step", step),) for step in range(3)]


@pytest.mark.parametrize(("passed", "names"), [("ids, ids", ["ids"]), ("ids, others", [])])
def test_a_compiled_graphs_copy_is_named_after_the_input_of_its_warm_ups(passed, names, inspected, tmp_path):
    (tmp_path / "site-packages").mkdir()
    (tmp_path / "site-packages" / "compiler.py").write_text(COMPILER)
    code = f"""
        sys.path.append({str(tmp_path / "site-packages")!r})
        import compiler
        ids, others = Tensor(4, 8), Tensor(4, 8)
        for n in range(3): compiler.run(n, [{passed}, ids][n])
    """
    timeline = inspected(code).timeline
    (launch,) = timeline.events([EventKind.REPLAY])
    assert [tensor.name for tensor in inspection_of(timeline, launch).tensors if tensor.name] == names


@pytest.mark.parametrize(
    ("call", "name"), [("launch('fine', nothing.address, 0, 0)", "nothing"), ("launch('fine', 0, 0, 0)", None)]
)
def test_an_empty_tensor_explains_a_null_pointer_only_if_the_call_has_it(call, name, inspected):
    code = f"""
        nothing = Tensor(1, 4)
        nothing.shape, nothing.address = Shape((0, 4)), 0
        {call}
    """
    tensor = tensors_of(inspected(code))[0].at(0)
    assert (tensor and tensor.name) == name


@pytest.mark.parametrize(
    ("code", "name"),
    [
        ("first = allocate(64)\nlaunch('fine', first, 0, 0)", "first"),
        (
            "first = allocate(64)\nsecond = allocate(64)\nfirst, second = second, first\nlaunch('fine', first, 0, 0)",
            None,
        ),
        ("import library\nresult = library.run()", None),
    ],
    ids=["plain", "swapped", "workspace"],
)
def test_a_buffer_takes_its_statements_name_only_if_that_is_sure(code, name, recorded, stand_in, tmp_path):
    (tmp_path / "site-packages").mkdir()
    library = "from driver import *\ndef run(): launch('fine', allocate(64), 0, 0), exit()"
    (tmp_path / "site-packages" / "library.py").write_text(library)
    tensors, launch = tensors_of(recorded(code, PYTHONPATH=f"{stand_in}/site-packages:{tmp_path}/site-packages"))
    assert tensors.allocated_as(launch.words[0]) == name


def tensors_of(done):
    (launch,) = done.timeline.events([EventKind.LAUNCH])
    return Tensors(done.timeline, launch, inspection_of(done.timeline, launch), Sources()), launch
