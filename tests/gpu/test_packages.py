"""Faults in code that the user didn't write: an installed library, a compiled model, and generated source."""

import shutil
import sys

import pytest

from cudagdb_helpers import api
from helpers.paths import PROGRAMS, line_of
from helpers.running import as_json

pytestmark = pytest.mark.gpu
SCRIPT, LIBRARY = PROGRAMS / "uses_packages.py", PROGRAMS / "tiny_kernels.py"


@pytest.fixture
def explained(tmp_path):
    """Return a function that runs one of the script's cases with the library installed, and gives its fault."""
    installed = tmp_path / "site-packages"
    (installed / "tiny_kernels-1.2.dist-info").mkdir(parents=True)
    (installed / "tiny_kernels-1.2.dist-info" / "RECORD").write_text("tiny_kernels.py,,\n")
    shutil.copy(LIBRARY, installed)
    script = shutil.copy(SCRIPT, tmp_path)

    def explain(case, *flags):
        result = as_json("run", *flags, "--", sys.executable, script, case, env={"PYTHONPATH": installed})
        (fault,) = result["faults"]
        return {**fault, "text": " ".join(api.render(result).split()), "result": result}

    return explain


def test_a_product_that_wraps_between_two_large_buffers(explained):
    fault = explained("wrap", "--quick")
    diagnosis, library = fault["diagnosis"], fault["library"]
    assert (diagnosis["cause"], diagnosis["buffer"]["name"]) == ("int32-overflow", "logits")
    assert (library["package"], library["version"]) == ("tiny-kernels", "1.2")
    assert (fault["user_frame"]["line"], library["line"]) == (line_of(SCRIPT, "(logits)"), line_of(LIBRARY, "* stride"))
    assert "row.to(tl.int64) * stride" in diagnosis["next"]


def test_a_product_that_wraps_in_16_bits(explained):
    text = explained("narrow_wrap")["text"]
    assert "number * BLOCK = 300 * 128 is 38400 in 64 bits; in 16 bits it wraps to -27136" in text
    assert "read from numbers[1]" in text


def test_an_empty_tensor_is_called_that(explained):
    assert "nothing is empty (float32[0, 8]), so its pointer is null" in explained("empty")["text"]


def test_the_backward_pass_has_two_lines(explained):
    launch = explained("backward")["launch"]
    lines = launch["forward"]["line"], launch["backward"]["line"]
    assert lines == (line_of(SCRIPT, "Double.apply"), line_of(SCRIPT, ".backward()"))


def test_a_lock_that_is_never_released(explained):
    fault = explained("lock", "--stall", 5)
    assert (fault["diagnosis"]["cause"], "locks[2]" in fault["text"]) == ("deadlock", True)
    assert f"without releasing it at tiny_kernels.py:{line_of(LIBRARY, 'row) == 0') + 1}" in fault["text"]


def test_a_compiled_model_leads_with_its_own_line(explained):
    fault, line = explained("compiled"), line_of(SCRIPT, "self.table[ids]")
    assert (fault["user_frame"]["line"], "is 61, but self.table has 50 rows" in fault["text"]) == (line, True)
    assert f'"startLine": {line}' in api.render(fault["result"], "sarif")


def test_an_f_string_and_an_index_that_was_a_float(explained):
    fault = explained("f_string")
    assert (fault["user_frame"]["line"], fault["library"]) == (line_of(SCRIPT, "signal[(int)"), None)
    assert "12.25, read from times[7]" in fault["text"]


@pytest.mark.parametrize(
    ("case", "statement", "element"),
    [("store", "= rows_ref[n, :]", "cache_ref[16, "), ("loop", "links_ref[state", "links_ref[32, 1]")],
)
def test_a_pallas_kernel_has_its_line_and_shapes(case, statement, element):
    script = PROGRAMS / "pallas_kernels.py"
    (fault,) = as_json("run", "--", sys.executable, script, case)["faults"]
    assert (fault["user_frame"]["line"], element in fault["diagnosis"]["label"]) == (line_of(script, statement), True)
    assert fault["diagnosis"]["root"]["summary"].startswith("launch ")  # XLA's own kernel has no line


def test_a_pallas_kernel_of_an_installed_library(tmp_path):
    library = tmp_path / "site-packages" / "pallas_kernels.py"
    library.parent.mkdir()
    shutil.copy(PROGRAMS / library.name, library)
    (tmp_path / "job.py").write_text("import pallas_kernels\npallas_kernels.loop()\n")
    (fault,) = as_json("run", "--", sys.executable, tmp_path / "job.py", env={"PYTHONPATH": library.parent})["faults"]
    assert (fault["user_frame"]["line"], fault["library"]["line"]) == (2, line_of(library, "links_ref[state"))
