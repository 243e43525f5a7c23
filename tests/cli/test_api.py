"""The Python API's session, its events, and its forms of `watch`, `capture` and `replay`."""

import os
import sys

import pytest

from cudagdb_helpers import api
from helpers.paths import log_for

JOB = """
load(b"// no code")
table, index = allocate(4000), allocate(64)
copy(index, {}), launch("_Z6gatherPiPi", table, index)
exit(3 if call("cuCtxSynchronize") else 0)
"""


@pytest.fixture
def program(job, monkeypatch, tmp_path):
    for name, value in job.options["env"].items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    return lambda index: job(JOB.format(index))[1:]


def test_a_session_holds_a_dump_and_outlives_its_debugger(debugger, core):
    with api.Session(log_for("off_by_one.debug"), core("off_by_one.debug.stopped")) as session:
        assert (session.find().subject, session.is_stopped) == (api.Subject.DUMP, False)
        stopped = session.stop()
        assert (stopped.result["faults"][0]["diagnosis"]["index"], stopped.is_live) == (1000, False)
        assert session.status() == ("dump", (3, 0, 0), (232, 0, 0))
        assert session.execute("warp print i").result["lanes"][8]["values"] == {"i": 1000}
        assert "no going back" in session.execute("warp back").error
        assert "warp back" in session.completions("warp b")
        session.interrupt(kill=True)
        with pytest.raises(api.DebuggerLostError):
            session.execute("warp indices")
        session.stop()
        assert session.execute("print i").output.endswith("= 1000")
    assert (session.is_stopped, session.status()) == (False, None)


def test_a_session_on_a_log_has_no_commands():
    events = []
    with api.Session(log_for("off_by_one.debug"), options=api.Options(progress=events.append)) as session:
        assert session.stop().result["faults"][0]["line"] == 9
        with pytest.raises(api.FaultError, match="no stop or dump"):
            session.execute("warp indices")
        with pytest.raises(api.InputError, match="no fault 5"):
            session.stop(5)
    assert not events


def test_progress_comes_as_typed_events_that_are_also_sentences():
    events = []
    with api.Session(
        program=[sys.executable, "-c", ""], options=api.Options(progress=events.append, quick=True)
    ) as one:
        assert one.find().subject is api.Subject.NOTHING
    started = [event for event in events if isinstance(event, api.progress.RunStarted)]
    ended = [event for event in events if isinstance(event, api.progress.RunEnded)]
    assert [event.number for event in started] == [1, 2]
    assert [(event.name, event.outcome) for event in ended] == [(event.name, "passed") for event in started]
    assert started[0].startswith("Run 1: ")
    assert all(isinstance(event, api.progress.ProgressEvent) for event in events)


def test_watch_returns_the_jobs_status_and_its_fault_and_leaves_the_callers_streams(program, tmp_path):
    streams = [os.fstat(number).st_ino for number in range(3)]
    assert api.watch(program(5), guard="after") == (0, None, None)
    status, result, folder = api.watch(program(1000), guard="after")
    assert (status, result["verdict"], folder.parent) == (3, "fault", tmp_path)
    assert os.path.exists(result["faults"][0]["capture"])
    assert [os.fstat(number).st_ino for number in range(3)] == streams


def test_a_captured_launch_can_be_replayed(program, tmp_path):
    file = api.capture(program(1000), "gather", tmp_path / "one.launch")
    assert "gather" in api.render(api.explain(file))
    assert api.replay(file)["verdict"] != "clean"


@pytest.mark.parametrize(
    ("call", "said"),
    [
        (lambda: api.watch("python job.py"), "as a list"),
        (lambda: api.watch(["true"], guard="both"), "guard"),
        (lambda: api.capture(["true"], "(", "out.launch"), "regular expression"),
        (lambda: api.replay("none.launch", tool="valgrind"), "tool"),
        (lambda: api.replay("none.launch"), "none.launch"),
        (lambda: api.Session().find(), "nothing to start from"),
    ],
)
def test_bad_arguments_are_named(call, said):
    with pytest.raises(api.InputError, match=said):
        call()
