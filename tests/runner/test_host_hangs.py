"""Tests `run`, `watch` and the guide on real host programs that hang or are only slow."""

import os
import sys
import time

import jsonschema

from cudagdb_helpers import api
from helpers.answers import SCHEMA, categories
from helpers.running import as_json, cudafault, processes_mentioning
from helpers.terminal import Terminal


def rows(waiting):
    return [(row["frame"]["line"], row["on"], row["threads"]) for row in waiting]


def flowing(result):
    return " ".join(api.render(result).split())


CROSSED = """
#include <pthread.h>
pthread_mutex_t a = PTHREAD_MUTEX_INITIALIZER, b = PTHREAD_MUTEX_INITIALIZER;
pthread_barrier_t both;
void *take(void *first) {
  pthread_mutex_lock(first), pthread_barrier_wait(&both);
  pthread_mutex_lock(first == &a ? &b : &a);
  return 0;
}
int main(void) {
  pthread_t other;
  pthread_barrier_init(&both, 0, 2), pthread_create(&other, 0, take, &b), take(&a);
}
"""
CROSSED_IN_PYTHON = """
import threading
a, b, both = threading.Lock(), threading.Lock(), threading.Barrier(2)
def take(first, second):
    first.acquire(), both.wait()
    second.acquire()
threading.Thread(target=take, args=(b, a)).start()
take(a, b)
"""
JOINS_A_SLEEPER = """
#include <pthread.h>
#include <stdio.h>
#include <unistd.h>
void *nap(void *unused) { printf("%d left\\n", sleep(9)); return unused; }
int main(void) { pthread_t other; pthread_create(&other, 0, nap, 0), pthread_join(other, 0); return 7; }
"""


def test_host_deadlock(each_debugger, host_program):
    program = host_program(CROSSED)
    result = as_json("run", "--cuda-gdb", each_debugger, "--stall", "0.5", "--", "sh", "-c", f"{program}; true")
    jsonschema.validate(result, SCHEMA)
    (fault,) = result["faults"]
    assert (fault["kind"], fault["diagnosis"]["cause"]) == ("hang", "deadlock")
    assert rows(fault["waiting"]) == [(7, "host-lock", 2)]
    one, other = fault["host_threads"]
    assert (one["holder"], other["holder"]) == (other["id"], one["id"])
    assert [frame["function"] for frame in one["stack"]] == ["take", "main"]
    assert len(result["runs"]) == 1
    assert not processes_mentioning(program)


def test_a_job_is_sampled_before_the_timeout_ends_it(debugger, host_program):
    result = as_json("run", "--stall", "0", "--timeout", "1", "--", host_program(CROSSED))
    assert (result["faults"][0]["diagnosis"]["summary"], len(result["runs"])) == ("Host deadlock", 1)


def test_timeout_of_a_host_that_only_sleeps(debugger):
    result = as_json("run", "--quick", "--timeout", "0.5", "--", "sleep", "60")
    assert (result["verdict"], "stall" in categories(result)) == ("inconclusive", True)
    assert "it is the host, at" in flowing(result)


def test_watch_ends_a_python_deadlock_and_keeps_its_stacks(debugger, tmp_path):
    script = tmp_path / "crossed.py"
    script.write_text(CROSSED_IN_PYTHON)
    done = cudafault("watch", "--stall", "0.5", "--out", tmp_path / "out", "--", sys.executable, script)
    assert (done.returncode, "Host deadlock in take, crossed.py:6" in done.stderr) == (1, True), done.stderr
    assert not processes_mentioning(script)
    assert rows(as_json("explain", tmp_path / "out")["faults"][0]["waiting"]) == [(6, "host-lock", 2)]


def test_sampling_does_not_harm_a_slow_job(debugger, host_program, tmp_path):
    done = cudafault("watch", "--stall", "0.5", "--", host_program(JOINS_A_SLEEPER), cwd=tmp_path)
    assert (done.returncode, done.stdout) == (7, "0 left\n")
    assert "It is left to run" in done.stderr


def test_process_that_cannot_be_attached_to(debugger, host_program, tmp_path):
    traced = (
        "#include <sys/ptrace.h>\n#include <unistd.h>\nint main(void) { ptrace(PTRACE_TRACEME, 0, 0, 0), sleep(3); }"
    )
    done = cudafault("watch", "--stall", "0.5", "--", host_program(traced), cwd=tmp_path)
    assert (done.returncode, "could not attach to it" in done.stderr) == (0, True), done.stderr


def test_ctrl_c_in_the_guide_offers_a_look(debugger, host_program):
    program = host_program(CROSSED)
    with Terminal("guide", "--stall", "0", "--", program, cwd=program.parent) as terminal:
        terminal.expect("Run 1")
        while not any(os.path.realpath(f"/proc/{pid}/exe") == str(program) for pid in processes_mentioning(program)):
            time.sleep(0.1)
        time.sleep(0.5)
        terminal.type("\x03")
        terminal.expect("see whether it hangs")
        assert "Host deadlock in take, host.c:7" in terminal.enter(until="[Enter: again]")
        assert terminal.finish() == 1
    assert not processes_mentioning(program)


def test_negative_stall_is_refused():
    assert cudafault("run", "--stall", "-1", "--", "true").returncode == 2
