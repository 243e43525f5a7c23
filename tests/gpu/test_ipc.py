"""Tests guarded buffers that other processes open through CUDA IPC."""

import sys

import pytest

from helpers.paths import PROGRAMS
from helpers.running import as_json, cudafault

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("guard", ["--guard", "--guard-before"])
def test_a_job_that_shares_runs_under_watch(guard, build):
    done = cudafault("watch", guard, "--", build(PROGRAMS / "shared_buffer.cu", "lineinfo"), "1000")
    assert (done.returncode, done.stdout) == (0, "sum 2000\n"), done.stderr


def test_an_overrun_of_another_processes_buffer_is_trapped(build):
    result = as_json("run", "--quick", "--", build(PROGRAMS / "shared_buffer.cu", "lineinfo"), "1024")
    (fault,) = result["faults"]
    assert (fault["user_frame"]["line"], fault["diagnosis"]["length"]) == (10, 1000)


def test_pytorch_sends_tensors_under_watch():
    done = cudafault("watch", "--guard", "--", sys.executable, PROGRAMS / "sent_tensors.py")
    assert (done.returncode, done.stdout) == (0, "4950.0 20.0 released\n"), done.stderr
