"""`pytest --cudafault` on real kernels."""

import shutil

import pytest

from helpers.paths import PROGRAMS, WORKLOADS
from helpers.running import as_json
from helpers.suites import run_suite

pytestmark = pytest.mark.gpu


@pytest.mark.parametrize("words", [[], ["-n2"]], ids=" ".join)
def test_two_bugs_give_two_failures_and_four_passes(words, tmp_path):
    if words:
        pytest.importorskip("xdist")
    done = run_suite(tmp_path, "--cudafault", shutil.copy(WORKLOADS / "test_two_bugs.py", tmp_path), *words)
    assert (done.failed, "2 failed, 4 passed" in done.last_line) == (["test_bias_relu[768]", "test_quantize[1100]"], 1)
    assert "Out-of-bounds write in quant_kernel, test_two_bugs.py:12" in done.failures["test_quantize[1100]"]
    assert "Out-of-bounds read in bias_relu_kernel, test_two_bugs.py:19" in done.failures["test_bias_relu[768]"]
    assert sorted(as_json("replay", capture)["faults"][0]["line"] for capture in done.captures) == [12, 19]


def test_faults_that_do_not_crash(tmp_path):
    suite = shutil.copy(PROGRAMS / "suite_of_faults.py", tmp_path)
    done = run_suite(tmp_path, "--cudafault", "--cudafault-thorough", suite)
    assert (done.failed, len(done.captures)) == (["test_nan", "test_race", "test_underrun"], 3)
    assert "suite_of_faults.py:19" in done.failures["test_underrun"]
    assert "suite_of_faults.py:20" in done.failures["test_nan"]
    assert "tile[" in done.failures["test_race"]
