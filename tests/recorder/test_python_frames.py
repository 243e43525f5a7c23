"""A watched job's Python frames are read at its launches, and the job doesn't notice."""

import pytest

from cudagdb_helpers.diagnosis.launch.python_notes import inspection_of
from cudagdb_helpers.model.events import EventKind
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


def test_what_an_embedding_indexes_is_noted(inspected):
    code = """
        source = "def embedding(input, weight): launch('fine', input.address, weight.shape[0], 0)"
        exec(compile(source, "/site-packages/torch/nn/functional.py", "exec"))
        ids, table = Tensor(3, 5, dtype="int64"), Tensor(50, 8)
        embedding(ids, table), print(ids.address)
    """
    done = inspected(code)
    indexing = done.seen[0].indexing
    assert (indexing.name, indexing.bound, indexing.indices) == ("table", 50, (done.numbers[0], 15))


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
