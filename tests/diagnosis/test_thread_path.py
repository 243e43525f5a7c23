"""Reads the logs of a thread's path. The blocks are a real kernel's, and the logs are walks through them."""

import itertools
import random
from array import array
from types import SimpleNamespace

import pytest

from cudagdb_helpers.diagnosis.path import last_assignment, which_pass
from cudagdb_helpers.diagnosis.path.thread_path import ThreadPath
from cudagdb_helpers.diagnosis.variables.evaluator import Scope
from cudagdb_helpers.diagnosis.variables.snapshot import StackFrame
from cudagdb_helpers.model.errors import InputError, UnavailableError
from cudagdb_helpers.sass.blocks import blocks_of
from cudagdb_helpers.sass.gate.path_log import EntryKind, Score
from cudagdb_helpers.source.cpp.reader import CppSource
from cudagdb_helpers.source.locate import Sources
from cudagdb_helpers.source.python.reader import PythonSource

SOURCE = """\
__device__ __noinline__ int twice(int x) {
  return 2 * x;
}
__global__ void k(int *out, int n) {
  int sum = 0;
  for (int i = 0; i < n; i++) {
    if (out[i])
      sum += twice(i);
    else
      sum -= 1;
  }
  out[sum] = 1;
}
"""


def log(*scores):
    return array(
        "I", [entry for each in scores for entry in (EntryKind.BLOCK.entry(1), EntryKind.PASS.entry(each.packed))]
    )


@pytest.fixture
def walk(cubin_of, tmp_path):
    """Return the path of a thread that takes these branches: for each turn of the loop, whether it makes the call."""
    (tmp_path / "k.cu").write_text(SOURCE)
    cubin = cubin_of(tmp_path / "k.cu", "-G")
    blocks = blocks_of(cubin, "_Z1kPii")
    kernel, callee = (next(f.section for f in cubin.functions if f.name == name) for name in ("_Z1kPii", "_Z5twicei"))

    def lines(block):
        return {part.frames[0].line for part in block.stretches if part.frames}

    def at(section, offset):
        return next(block for block in blocks if block.holds(section, offset))

    def leads_to(block, line):
        is_jump = block.last.opcode == "BRA" and not block.last.predicate
        return line in lines(block) or (
            is_jump and len(block.instructions) < 3 and leads_to(at(kernel, block.last.target), line)
        )

    def take(*calls):
        wanted, block, taken, returns = (
            [*(n for call in calls for n in (7, 8 if call else 10)), 12],
            at(kernel, 0),
            [],
            [],
        )
        while not any(op.opcode == "ST" for op in block.instructions):
            taken.append(block)
            last = block.last
            after = None if last.opcode == "RET" else at(block.section, last.offset + 16)
            if last.opcode == "BRA" and last.predicate:
                line = wanted.pop(0)
                block = after if leads_to(after, line) else at(block.section, last.target)
            elif last.opcode == "CALL":
                block = (returns.append(after), at(callee, 0))[1]
            else:
                block = returns.pop() if after is None else at(block.section, last.target) if last.target else after
        store = next(op for op in block.instructions if op.opcode == "ST")
        entries = array("I", (EntryKind.BLOCK.entry(blocks.index(each)) for each in (*taken, block)))
        return ThreadPath(cubin, blocks, entries, store.offset, lambda frame: True)

    return take


def test_the_lines_go_back_through_the_loop_the_branch_and_the_call(walk):
    path = walk(True, False)
    visits = list(path.lines_before(path.end))
    lines = [moments[0].frames[0].line for moments in visits]
    assert [line for line, _ in itertools.groupby(n for n in lines if n in (2, 5, 8, 10))] == [10, 8, 2, 8, 5]
    in_call = visits[lines.index(2)][0]
    assert ([frame.line for frame in in_call.frames], in_call.depth) == ([2, 8], 1)
    assert [path.passes(moments[0].position) for line, moments in zip(lines, visits, strict=True) if line == 7][-1] == 1


def test_a_step_forwards_finds_the_next_execution_on_any_path(walk):
    chance = random.Random(1)
    for _ in range(20):
        path = walk(*(chance.random() < 0.5 for _ in range(chance.randrange(1, 6))))
        moments = list(path.before(path.end))[::-1]
        for earlier, later in itertools.pairwise(moments):
            assert path.after(earlier.position, later.block.section, later.stretch.start) == later.position
        assert path.after(path.end, moments[0].block.section, 0) is None
        assert [path.ends_on_line_of(each.position) for each in (moments[-1], moments[-2], moments[0])] == [1, 0, 0]


def test_a_variables_last_assignment_is_on_the_branch_that_was_taken(walk, tmp_path):
    def last(name, path, position=None):
        snapshot = SimpleNamespace(frames=[StackFrame("k", str(tmp_path / "k.cu"), 12)])
        scope = Scope(snapshot, SimpleNamespace(read=None), 0, Sources(()))
        return last_assignment.find(path, position or path.end, scope, name)

    assert [last("sum", walk(*calls)).line for calls in ([], [True], [True, False], [False, True])] == [5, 8, 10, 8]
    path = walk(False, True)
    call = last("sum", path).moments
    assert ({each.depth for each in call}, last("sum", path, call[0].position).line) == ({0, 1}, 10)
    with pytest.raises(UnavailableError, match="n is a parameter"):
        last("n", path)
    with pytest.raises(InputError, match="No local variable none"):
        last("none", path)


def test_the_turns_of_a_loop_that_is_one_step_are_passed_over(walk):
    chance = random.Random(2)
    whole = walk(*(chance.random() < 0.5 for _ in range(300)))
    for is_own in (lambda frame: frame.line in (5, 6, 12), lambda frame: frame.line != 7):
        whole._is_own, whole._lines = is_own, {}
        every = itertools.groupby(filter(whole.line_of, whole.before(whole.end)), whole.line_of)
        starts = [list(moments)[-1].position for line, moments in every if line[0].line != 12]
        assert [moments[0].position for moments in whole.lines_before(whole.end)] == starts
    whole._is_own, whole._lines = lambda frame: frame.line in (5, 6, 12), {}
    assert len(list(whole.before(whole.end, skips_turns=True))) < len(list(whole.before(whole.end)))


def test_the_pass_with_the_stops_values_is_chosen():
    first, true, other = Score(1, 9), Score(0, 2), Score(5)
    assert which_pass.best_pass(log(first, other, true, first), False) == (5, true)
    assert which_pass.best_pass(log(true, true), True) == (1, true)
    assert which_pass.best_pass(log(other, Score(2)), False)[0] == 3


@pytest.mark.parametrize(
    ("scores", "said"),
    [
        ([], "never comes"),
        ([Score(), Score()], "several times"),
        ([Score(1), Score(1)], "other values"),
        ([Score(1, 9), Score(3, 0)], "other values"),
    ],
)
def test_a_pass_that_is_not_clearly_the_stop_is_refused(scores, said):
    with pytest.raises(UnavailableError, match=said):
        which_pass.best_pass(log(*scores), False)


def test_two_logs_may_differ_in_their_scores_but_not_in_their_blocks():
    which_pass.check_alike(log(Score()), log(Score(stack=2)))
    with pytest.raises(UnavailableError, match="same path twice"):
        which_pass.check_alike(log(Score()), log(Score(), Score()))


def assignments(source, name, line):
    found = source.assignments(name, source.start_of(line + 1) - 2)
    return found and [(each.lines[0], each.is_conditional, each.is_certain) for each in found]


def test_the_lines_that_assign_a_variable_in_cpp():
    source = CppSource(
        "k.cu",
        """__device__ int outer;
        __global__ void k(int *p, int n) {
          int a = 0, table[4];
          if (n) a = 1;
          if (n) a = 2; else n = 3;
          { int a = 5; a++; }
          unknown(a);
          p[a] = 1;
        }""",
    )
    assert assignments(source, "a", 8) == [(3, False, True), (4, True, True), (5, False, False), (7, False, False)]
    assert [assignments(source, name, 8) for name in ("p", "outer", "table", "none")] == [[], None, None, None]


def test_the_lines_that_assign_a_variable_in_triton():
    source = PythonSource("k.py", "def k(p, n):\n  a = 0\n  for i in range(n):\n    a += i\n  tl.store(p + a, 1)\n")
    assert [[line for line, *_ in assignments(source, name, 5)] for name in "aip"] == [[2, 4], [3], []]
    assert assignments(source, "none", 5) is None
