"""Tests the shell command: errors, formats, scripts, saved results, installing and the guide."""

import json
import os
import sys

import jsonschema
import junitparser
import pytest
from sarif_pydantic import Sarif

from cudagdb_helpers import api
from helpers.answers import SCHEMA, categories
from helpers.paths import CORES, DATA, FAULTS, LOGS, REPORTS, ROOT, log_for
from helpers.running import as_json, cudafault, run

LOG, DUMP = log_for("off_by_one.debug"), CORES / "off_by_one.debug.stopped.core.xz"


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["run", "--", "./no-such"], "no such program"),
        (["run"], "no program"),
        (["run", "--", LOG], "not an executable"),
        (["run", "--report", "/dev/null", "--", "true"], "empty"),
        (["run", "--report", "/bin/sh", "--", "true"], "binary"),
        (["run", "--timeout", "0", "--", "true"], "positive"),
        (["run", "--under", "nope", "--", "true"], "no such program"),
        (["run", "--cuda-gdb", "/nope", "--", "true"], "no such cuda-gdb"),
        (["explain", "/nope"], "no such file"),
        (["explain", "/dev/null"], "empty"),
        (["explain", "/usr"], "no result.json"),
        (["explain", "--source", "/nope", LOG], "no such folder"),
        (["explain", "--script", "/nope", LOG], "No such file"),
        (["frob"], "invalid choice"),
        (["guide"], "cudafault run"),
    ],
)
def test_bad_input_is_one_line_and_status_2(words, message):
    done = cudafault(*words)
    assert (done.returncode, done.stdout, done.stderr.count("\n")) == (2, "", 1)
    assert message in done.stderr


@pytest.mark.parametrize(("log", "status"), [(LOGS / "clean.memcheck.log", 0), (ROOT / "LICENSE", 3)])
def test_log_with_no_fault_is_one_line(log, status):
    for words in (["explain", log], ["run", "--report", log, "--", "true"]):
        done = cudafault(*words)
        assert (done.returncode, done.stdout.count("\n"), done.stderr) == (status, 1, "")


def test_standard_input_needs_no_debugger():
    assert as_json("explain", "-", input=LOG.read_text(), env={"CUDAFAULT_CUDA_GDB": "/nope"})["faults"][0]["line"] == 9


def test_every_result_fits_the_schema_and_outside_readers(debugger):
    options = api.Options(sources=[str(FAULTS)], commands=["warp indices", "nonsense"])
    results = [api.explain(path) for path in (*REPORTS.glob("*.log"), *LOGS.glob("*.log"))]
    results += [api.explain(DUMP, LOG, options=options), api.run(["true"], api.Options(report=str(LOG), max_runs=1))]
    for result in results:
        jsonschema.validate(json.loads(api.render(result, "json")), SCHEMA)
        assert len(Sarif.model_validate_json(api.render(result, "sarif")).runs[0].results) == len(result["faults"])
        (suite,) = junitparser.JUnitXml.fromstring(api.render(result, "junit").encode())
        assert suite.failures == len(result["faults"])
        assert all(case.is_passed for case in suite) == (result["verdict"] == "clean")


def test_sarif_points_at_the_expression(debugger):
    done = cudafault("explain", "--format", "sarif", "--source", "examples", DUMP, LOG, cwd=ROOT)
    (location,) = json.loads(done.stdout)["runs"][0]["results"][0]["locations"]
    assert location["physicalLocation"] == {
        "artifactLocation": {"uri": "examples/faults/off_by_one.cu"},
        "region": {"startLine": 9, "startColumn": 16, "endColumn": 20},
    }


def test_log_text_stays_text_in_every_format(tmp_path):
    (tmp_path / "log").write_text(LOG.read_text().replace("off_by_one.cu:9", "```[x](y)<b>\x07\x1bc]]>.cu:9"))
    shown = {
        name: cudafault("explain", "--format", name, tmp_path / "log").stdout
        for name in ("text", "sarif", "junit", "markdown")
    }
    assert not any(character in text for text in shown.values() for character in "\x07\x1b")
    assert "<b>" in next(iter(next(iter(junitparser.JUnitXml.fromstring(shown["junit"].encode()))))).name
    assert "\\<b\\>" in shown["markdown"].splitlines()[0]
    assert "\n````text\n" in shown["markdown"]
    assert "| cuda-gdb |" not in shown["markdown"]  # this machine's is not the log's


def test_scripts_run_in_order_and_a_failure_ends_them(debugger, tmp_path):
    (tmp_path / "script").write_text("\ufeff# look\r\nwarp print i\r\nif n > 5\r\n  echo big\\n\r\nend\r\n")
    done = cudafault(
        "explain",
        "--json",
        "-ex",
        "print i",
        "--script",
        tmp_path / "script",
        "-ex",
        "print nope",
        "-ex",
        "echo no",
        DUMP,
        LOG,
    )
    first, warp, block, failed = json.loads(done.stdout)["commands"]
    assert (first["output"], warp["result"]["lanes"][8]["values"], block["output"]) == ("$1 = 1000", {"i": 1000}, "big")
    assert (done.returncode, "No symbol" in failed["error"]) == (2, True)


def test_released_formats_still_open(debugger):
    saved = DATA / "saved" / "result-1.json"
    assert as_json("explain", saved) == json.loads(saved.read_text())
    assert "x[1000], but x holds 1000 floats" in cudafault("explain", saved).stdout
    assert not any(
        c["error"] for c in as_json("explain", "--script", DATA / "saved" / "session-1.gdb", DUMP, LOG)["commands"]
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ('{"schema": 2}', "upgrade"),
        ('{"schema": 1, "verdict": "fault", "faults": [', "damaged"),
        ('{"schema": 1, "verdict": "clean", "faults": [], "notices": [], "asides": 5}', "damaged"),
    ],
)
def test_unreadable_saved_result(text, message, tmp_path):
    (tmp_path / "r.json").write_text(text)
    assert message in cudafault("explain", tmp_path / "r.json").stderr


def test_host_crash_rate_and_backtrace(debugger, host_program, tmp_path):
    program = host_program(
        '#include <stdio.h>\nint main() { FILE *f = fopen("n", "a"); fputc(1, f); '
        "fflush(f);\nif (ftell(f) % 4) *(volatile int *)0 = 1; }"
    )
    result = as_json("run", "--repeat", 4, "--", program, cwd=tmp_path)
    assert "3 of 4" in str(result["notices"])
    assert (result["faults"][0]["kind"], result["faults"][0]["user_frame"]["line"]) == ("host-crash", 3)


def test_runs_are_bounded_and_a_program_with_no_kernel_is_not_clean(tmp_path):
    result = as_json("run", "--max-runs", 2, "--repeat", 5, "--", "sh", "-c", "echo >> count", cwd=tmp_path)
    assert (result["verdict"], (tmp_path / "count").read_text()) == ("inconclusive", "\n\n")
    assert "rate" in categories(result)


def test_doctor_names_the_flags_to_add(debugger, build):
    for kind, ok in (("release", False), ("lineinfo", True)):
        checks = json.loads(
            cudafault("doctor", "--json", build(FAULTS / "off_by_one.cu", kind, "-arch=sm_90", name="program")).stdout
        )["checks"]
        by_name = {check["name"]: check for check in checks}
        assert (by_name["program"]["ok"], by_name["its Python"]["ok"]) == (ok, True)
        assert all(check["ok"] or check["remedy"] for check in checks)


def test_reference_page_is_current():
    assert (
        run([sys.executable, ROOT / "scripts" / "write_reference.py"]).stdout
        == (ROOT / "docs" / "reference.md").read_text()
    )


def test_out_never_replaces_someone_elses_result(tmp_path):
    (tmp_path / "result.json").write_text("mine")
    assert cudafault("run", "--out", tmp_path, "--", "true").returncode == 2
    assert (tmp_path / "result.json").read_text() == "mine"


def test_a_pipe_named_as_stdin_feeds_every_run(tmp_path):
    words = ("run", "--repeat", 2, "--max-runs", 2, "--stdin", "/dev/stdin", "--", "sh", "-c", "cat >> seen")
    cudafault(*words, input="data\n", cwd=tmp_path)
    assert (tmp_path / "seen").read_text() == "data\ndata\n"


def test_input_that_never_ends_is_refused():
    reading, writing = os.pipe()
    os.write(writing, b"a start")
    done = cudafault("run", "--timeout", 1, "--", "true", stdin=reading)
    os.close(reading)
    os.close(writing)
    assert (done.returncode, "has not ended" in done.stderr) == (2, True)


def test_script_output_is_shown_when_there_is_no_fault(debugger):
    assert "= 42" in cudafault("explain", CORES / "off_by_one.debug.stopped.core.xz", "-ex", "print 6 * 7").stdout
