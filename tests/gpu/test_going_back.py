"""`warp back` follows the thread's real path at any live stop, and the session keeps its fault through every move."""

import re
import subprocess
import sys

import pytest

from cudagdb_helpers import api
from helpers.answers import categories
from helpers.paths import PROGRAMS, WORKLOADS
from helpers.running import as_json, in_gdb, run
from helpers.terminal import Terminal

pytestmark = pytest.mark.gpu
SOURCE, FAR = PROGRAMS / "going_back.cu", 1 << 28
MARKS = {n: line.rpartition("// ")[2] for n, line in enumerate(SOURCE.read_text().splitlines(), 1)}
AT_FAULT = "Stopped just before the faulting access."


def line_of(moved):
    return int(re.search(r":(\d+)$", moved["warp"]["location"])[1])


def mark(moved):
    return MARKS[line_of(moved)]


def printed(done):
    return [int(value) for value in re.findall(r"^\$\d+ = (-?\d+)$", done.stdout, re.MULTILINE)]


@pytest.fixture
def at_fault(debugger, tmp_path):
    """Run commands at the stop that `fault run` makes on the real program, from memcheck's report."""

    def run_there(program, *commands):
        run(["compute-sanitizer", "--log-file", tmp_path / "log", *program])
        return in_gdb(debugger, f"fault load {tmp_path}/log", "fault run", *commands, program=program)

    return run_there


def test_by_lines_through_a_loop_a_branch_and_calls(at_fault, build):
    done = at_fault([build(SOURCE), "walk", 5], *["warp back --json"] * 17, "print step", "continue")
    marks = [each for each in map(mark, done.results) if each.partition(":")[0] in ("walk", "called", "inlined")]
    wanted = iter(marks)
    order = ["walk: at", "walk: even", "called: sum", "walk: if", "inlined: key", "walk: for", "walk: store"]
    assert all(each in wanted for each in order), marks
    assert "walk: odd" not in marks[: marks.index("walk: for")]
    assert ("Captured the launch" in done.results[0]["messages"][0], done.said.count("Capturing")) == (True, 1)
    assert (printed(done), done.said.count("cudafault: " + AT_FAULT)) == ([3], 1)


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_deep_in_a_loop_and_forwards_to_the_same_fault(kind, at_fault, build):
    commands = "warp back --json", "warp next --json", "fault explain --json", "warp back best --json", "print step"
    done = at_fault([build(SOURCE, kind), "walk", 50_001], *commands, "fault run --json")
    back, forward, explained, assigned, again = done.results
    assert (mark(back) != "walk: store", forward["messages"], mark(forward)) == (True, [AT_FAULT], "walk: store")
    assert (explained["faults"][0]["diagnosis"]["index"], "moved" in categories(explained)) == (FAR + 1, False)
    assert (mark(assigned), printed(done)) == ("walk: best", [2] if kind == "debug" else [])
    assert again["stop"]["replayed"] is False


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
@pytest.mark.parametrize(("name", "variable"), [("checked", "key"), ("tiled", "at")])
def test_from_an_assert_and_from_shared_memory(name, variable, kind, at_fault, build):
    done = at_fault([build(SOURCE, kind), name], f"warp back {variable} --json", "warp next 6 --json")
    back, forward = done.results
    assert (mark(back), forward["messages"]) == (f"{name}: {variable}", [AT_FAULT])


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_from_an_exception_with_no_report(kind, debugger, build):
    done = in_gdb(debugger, "fault run", "warp back key --json", "continue", program=[build(SOURCE, kind), "walk", 4])
    assert (mark(done.results[0]), "cudafault: " + AT_FAULT in done.said) == ("walk: odd", True)


def test_from_the_users_own_breakpoint_with_no_recorder(debugger, build):
    line = next(n for n, text in MARKS.items() if text == "walk: at")
    reach = (
        "break walk",
        "run",
        "delete",
        f"break {line} if blockIdx.x == 3 && threadIdx.x == 5 && step == 2",
        "continue",
    )
    commands = "warp back step --json", "print step", "print t", "warp back 99 --json"
    done = in_gdb(debugger, *reach, *commands, "info breakpoints", program=[build(SOURCE), "walk", 3])
    step, first = done.results
    assert (mark(step), printed(done), "to the first" in first["messages"][-1]) == ("walk: for", [1, 389], True)
    assert re.search(r"^2 +breakpoint +keep y", done.stdout, re.MULTILINE)


def test_a_process_that_was_attached_to_runs_on_unharmed(debugger, build, tmp_path):
    line = next(n for n, text in MARKS.items() if text == "walk: at")
    with subprocess.Popen([build(SOURCE), "walk", "3", tmp_path / "go"], stdout=subprocess.PIPE) as job:
        try:
            job.stdout.readline()
            reach = f"attach {job.pid}", "break walk", f"shell touch {tmp_path}/go", "continue", "delete"
            reach += f"break {line} if blockIdx.x == 3 && threadIdx.x == 5 && step == 2", "continue"
            done = in_gdb(debugger, *reach, "warp back step --json", "print step")
            assert (mark(done.results[0]), printed(done), job.wait(20)) == ("walk: for", [1], 0)
        finally:
            job.kill()


def test_a_launch_that_takes_another_path_stays(at_fault, build):
    done = at_fault([build(SOURCE), "timed", 64], "warp back", "fault status --json", "warp print sum")
    assert "stays where it is, because the launch doesn't take the same path twice" in " ".join(done.said.split())
    assert done.results[0]["state"] == "at-fault"


def test_a_launch_that_has_changed_its_own_input_says_so(at_fault, build):
    (back,) = at_fault([build(SOURCE), "in_place"], "warp back before --json").results
    assert (mark(back), any("values differ" in message for message in back["messages"])) == ("in_place: before", True)


@pytest.mark.parametrize(("script", "variable"), [("matmul.py", "b"), ("../faults/triton_unmasked.py", "offsets")])
def test_triton_in_a_script(script, variable):
    commands = [word for each in ("warp back", "warp next", f"warp back {variable}") for word in ("-ex", each)]
    result = as_json("run", *commands, "--", sys.executable, WORKLOADS / script)
    back, forward, assigned = (command["result"] for command in result["commands"])
    assert line_of(back) != result["faults"][0]["line"] == line_of(forward)
    assert forward["messages"] == [AT_FAULT]
    assert re.search(rf"\b{variable} \+?= ", str(assigned["warp"]["source"]))


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_each_command_knows_the_fault_after_each_kind_of_move(kind, build):
    moves = ["warp next", "warp step", "warp stepi", "next", "warp back 2", "cuda block 0 thread 0", "warp trace c"]
    with api.Session(program=[build(WORKLOADS / "moe_dispatch.cu", kind)]) as session:
        first = session.stop().result["faults"][0]
        for move in ["warp back", *moves]:
            session.execute(move)
            explained, origin = (
                session.execute(command).result for command in ("fault explain", "fault origin --runs 1")
            )
            assert "mismatch" not in categories(explained) + categories(origin), move
            assert explained["faults"][0]["line"] == origin["faults"][0]["line"] == first["line"], move
            assert origin["faults"][0]["diagnosis"]["root"]["line"] == 28, move
            assert "scatter" in session.execute("fault launch").output, move
            assert session.execute("fault run").result["stop"]["state"] == "at-fault", move
            session.execute("warp back" if move != "warp back" else "echo")


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
def test_a_value_is_followed_by_hand_from_scatter_to_scan(kind, at_fault, build):
    follow = "fault origin --json"
    commands = (
        "warp next",
        "warp back",
        follow,
        "warp back",
        follow,
        "fault run",
        "fault origin",
        "fault origin e --json",
    )
    _, second, named = results = at_fault([build(WORKLOADS / "moe_dispatch.cu", kind)], *commands).results
    assert [result["faults"][0]["diagnosis"]["root"]["line"] for result in results] == [28, 19, 13]
    assert re.search(r"Followed offsets\[\d\].* also used expert_of", second["notices"][0]["message"])
    assert "Followed expert_of" in named["notices"][0]["message"]


@pytest.mark.parametrize("kind", ["debug", "lineinfo", "triton"])
def test_the_guide_offers_it(kind, build, tmp_path):
    is_triton = kind == "triton"
    program = [sys.executable, WORKLOADS / "matmul.py"] if is_triton else [build(WORKLOADS / "moe_dispatch.cu", kind)]
    with Terminal("guide", "--", *program, cwd=tmp_path, NO_COLOR="1") as terminal:
        terminal.expect("[Enter: look]")
        terminal.enter()
        terminal.enter(until="[Enter: warp back]")
        assert "Went back 1 line" in terminal.enter()
        assert AT_FAULT in terminal.enter()
        if not is_triton:
            assert "moe_dispatch.cu:28 wrote" in terminal.enter()
            assert "moe_dispatch.cu:19 wrote" in terminal.enter("fault origin")
        assert terminal.finish() == 1
