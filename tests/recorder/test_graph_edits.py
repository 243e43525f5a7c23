"""A replay of an edited graph has the kernels and the arguments that it had at that time."""

import pytest

from cudagdb_helpers.model.events import EventKind, Flag

#: `poking` returns a graph with a kernel for each value. `node` returns a node, which starts with its parameters.
GRAPHS = """
        side, buffer = stream(), allocate(64)
        def poking(*values, to=buffer, name="_Z4pokePii"):
            return graph(side, lambda: [launch(name, to, value, stream=side) for value in values])
        def node(work, n): return c_uint64.from_address(work + 8 * n).value
        def edit(n, other): call("cuGraphExecKernelNodeSetParams_v2", step, node(step, n), node(other, 0))
        def replay(): call("cuGraphLaunch", step, side)
        step = poking(1, 2, 3)
"""


@pytest.fixture
def replayed(recorded):
    """Return a function that runs code, and gives the launches of each replay with the journal."""

    def run_it(code):
        timeline = recorded(f"{GRAPHS}        {code}").timeline
        replays = dict.fromkeys(event.sequence for event in timeline.events([EventKind.REPLAY]))
        return [timeline.launches_at(sequence) for sequence in replays], timeline

    return run_it


def values(replays):
    return [[launch.arguments[8] if launch.arguments else None for launch in replay] for replay in replays]


def test_each_replay_has_the_edits_before_it(replayed):
    replays, _ = replayed("replay(); edit(2, poking(7)); replay(); edit(0, poking(8)); edit(2, poking(9)); replay()")
    assert values(replays) == [[1, 2, 3], [1, 2, 7], [8, 2, 9]]
    assert ([launch.number for launch in replays[2]], replays[2][0].stack) == ([7, 8, 9], replays[0][0].stack)


def test_an_edit_may_change_the_kernel(replayed):
    replays, _ = replayed("replay(); edit(1, poking(7, name='_Z5otherPii')); replay()")
    assert [(launch.kernel[3:-3], launch.number) for launch in replays[1]] == [("poke", 4), ("other", 1), ("poke", 5)]


def test_an_edited_kernel_has_the_buffer_that_it_was_given_since(replayed):
    (replay,), timeline = replayed("edit(0, poking(7, to=allocate(128))); replay()")
    assert [timeline.allocation_of(launch.words[0], launch).block.size for launch in replay] == [128, 64, 64]


def test_a_child_graph_is_replaced_whole(replayed):
    replays, _ = replayed(
        "child = make('cuGraphAddChildGraphNode', step, poking(4, 5)); make('cuGraphInstantiateWithFlags', step, 0); "
        "replay(); call('cuGraphExecChildGraphNodeSetParams', step, child, poking(6, 7)); replay()"
    )
    assert values(replays) == [[1, 2, 3, 4, 5], [1, 2, 3, 6, 7]]


def test_the_call_for_any_kind_of_node(replayed):
    given = "bytes(16) + ctypes.string_at(node(poking(7), 0), 72)"
    replays, _ = replayed(f"call('cuGraphExecNodeSetParams', step, node(step, 1), {given}); replay()")
    assert values(replays) == [[1, 7, 3]]


def test_an_edited_copy_leaves_the_kernels_known(replayed):
    assert values(replayed("call('cuGraphExecMemcpyNodeSetParams', step, 1, 0, 0); replay()")[0]) == [[1, 2, 3]]


@pytest.mark.parametrize(
    "edit",
    ["'cuGraphNodeSetEnabled', step, node(step, 0), 0", "'cuGraphExecKernelNodeSetParams_v2', step, 1, node(step, 0)"],
    ids=["switched off", "an unknown node"],
)
def test_an_edit_that_is_not_followed_leaves_the_arguments_unknown(edit, replayed):
    replays, _ = replayed(f"call({edit}); replay()")
    assert (values(replays), bool(replays[0][0].flags & Flag.EDITED)) == ([[None] * 3], True)


@pytest.mark.parametrize(("library", "is_current"), [("xla_plugin.so", True), ("other.so", False)])
def test_only_xlas_graph_is_up_to_date_at_each_replay(library, is_current, replayed, cc, tmp_path):
    (tmp_path / "run.c").write_text(
        "int cuGraphInstantiateWithFlags(long *, long, long), cuGraphLaunch(long, long);"
        "void prepare(long graph) { cuGraphInstantiateWithFlags(&graph, graph, 0); }"
        "int start(long graph) { return !cuGraphLaunch(graph, 0); }"
    )
    cc("-shared", "-fPIC", tmp_path / "run.c", "-o", tmp_path / library)
    (replay,), timeline = replayed(
        f"own = ctypes.CDLL({str(tmp_path / library)!r}); "
        "own.prepare(c_uint64(step)); allocate(32); own.start(c_uint64(step))"
    )
    assert (timeline.live()[-1].born < replay[0].replay.made) == is_current
