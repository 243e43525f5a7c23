"""Tests what is said about programs that are modelled on real bugs, and what must never be said."""

import functools
from dataclasses import replace

import jsonschema
import pytest

from cudagdb_helpers import api
from cudagdb_helpers.diagnosis.explain.pipeline import Evidence, explain
from cudagdb_helpers.model.explanation import RunSummary
from cudagdb_helpers.render.formats import text
from cudagdb_helpers.render.result import result_of
from cudagdb_helpers.reports.reading import read_text
from cudagdb_helpers.source.locate import Sources
from helpers.answers import REALISTIC_ANSWERS, SCHEMA, answered, categories
from helpers.paths import CORES, DATA, FAULTS, REALISTIC
from helpers.running import as_json, in_gdb

EVIDENCE = DATA / "realistic"
each_build = pytest.mark.parametrize("kind", ["debug", "lineinfo"])


@functools.cache
def explained(name, kind):
    return as_json("explain", "--source", REALISTIC, *EVIDENCE.glob(f"{name}.{kind}.*"))


def examined(name, kind):
    return next(fault for fault in explained(name, kind)["faults"] if fault["diagnosis"]["evidence"] == "dump")


def said(result):
    return " ".join(api.render(result).split())


@each_build
@pytest.mark.parametrize("name", sorted(path.stem for path in REALISTIC.iterdir()))
def test_no_fault_is_denied_and_no_build_misdescribed(name, kind, debugger):
    result = explained(name, kind)
    jsonschema.validate(result, SCHEMA)
    for false in ("No fault", "in bounds <-", "-lineinfo", "no variables", "another build", "pointer at byte"):
        assert false not in said(result)
    assert "mismatch" not in categories(result)
    assert not any("cudafault run" in (fault["diagnosis"]["next"] or "") for fault in result["faults"])


@each_build
@pytest.mark.parametrize("name", REALISTIC_ANSWERS)
def test_the_right_answer(name, kind, debugger):
    assert answered(examined(name, kind)) == REALISTIC_ANSWERS[name]


def test_a_wild_index_can_land_in_the_remote_shared_window(debugger):
    assert examined("wetted_cells", "debug")["space"] == "remote_shared"
    assert "The pointer is into global memory" in said(explained("wetted_cells", "debug"))
    alone = api.explain(EVIDENCE / "wetted_cells.debug.memcheck.log")
    assert alone["faults"][0]["space"] == "remote_shared"
    assert "wild index or pointer" in said(alone)


@pytest.mark.parametrize(("kind", "cause"), [("debug", "unknown"), ("lineinfo", "stale-pointer")])
def test_an_exception_in_the_sanitizers_own_code_is_traced_to_the_access(kind, cause, debugger):
    """Only the lineinfo run's log reports the free."""
    assert answered(examined("adapter_stream", kind)) == (30, (0, 0, 0), (0, 0, 0), "delta[i]", 0, None, cause)


@each_build
def test_a_member_of_a_shared_struct_has_its_declared_length(kind, debugger):
    found = answered(examined("radix_select", kind))
    assert (found.expression, found.length, found.cause) == ("s.candidates[slot]", 256, "past-end")
    assert found.index >= 256


@each_build
def test_a_misaligned_shared_pointer_is_blamed_on_its_offset(kind, debugger):
    fault = examined("norm_residual", kind)
    assert (fault["diagnosis"]["cause"], fault["diagnosis"]["index"]) == ("misaligned", fault["thread"][0])
    assert "now 28 bytes" in fault["diagnosis"]["next"]
    assert "have changed since" not in said(explained("norm_residual", kind))


@each_build
def test_two_fused_integers_are_a_wrong_type(kind, debugger):
    diagnosis, words = examined("sample_cutoff", kind)["diagnosis"], said(explained("sample_cutoff", kind))
    assert (diagnosis["root"]["kind"], diagnosis["root"]["line"]) == ("wrong-type", 26)
    assert ("top_k[5]", 85899345960) in [(load["expression"], load["value"]) for load in diagnosis["loaded"]]
    assert "40 and 20" in words
    assert "sets it to vocab" not in words


@each_build
def test_one_float_among_integers_is_no_wrong_type(kind, debugger):
    diagnosis = examined("wetted_cells", kind)["diagnosis"]
    assert "bits of the float 0.25" in " ".join(diagnosis["details"])
    assert (diagnosis["root"], "probe_cell[0]" in diagnosis["next"]) == (None, True)


@each_build
def test_an_accessors_coordinates_and_range(kind, debugger):
    assert examined("wide_flux", kind)["diagnosis"]["coordinates"] == [0, 0, 11]
    assert "k + 2 is 11, but that dimension runs -1..10" in said(explained("wide_flux", kind))


def test_the_length_is_not_taken_from_a_log_of_another_size(debugger):
    result = as_json("explain", CORES / "off_by_one.debug.stopped.core.xz", EVIDENCE / "other-size.log")
    assert "mismatch" in categories(result)
    assert [(f["diagnosis"]["evidence"], f["diagnosis"]["length"]) for f in result["faults"]] == [("report", None)]


def test_threads_that_a_log_omits_are_mentioned(debugger, tmp_path):
    log = (EVIDENCE / "other-size.log").read_text().replace("(232,0,0) in block (1", "(255,0,0) in block (2")
    (tmp_path / "log").write_text(log.replace("8007a0", "800bfc").replace("1,952", "3,068"))
    assert "233 more threads" in said(as_json("explain", CORES / "off_by_one.debug.stopped.core.xz", tmp_path / "log"))


def test_a_count_of_threads_claims_no_more_than_it_knows(debugger):
    assert examined("norm_residual", "debug")["pattern"].startswith("at least 96 threads")
    assert examined("radix_select", "lineinfo")["pattern"] == "32 threads: threads 0..31 of block 2, in the log's run"


@pytest.mark.parametrize(
    ("name", "true", "false"),
    [
        ("far-before-huge-allocation", "32-bit offset that wrapped", "clamp"),
        ("shared-first-byte-bulk-copy", "false alarm", "is outside"),
    ],
)
def test_a_log_with_two_possible_causes_gives_the_true_one(name, true, false):
    words = said(api.explain(DATA / "meanings" / f"{name}.log"))
    assert (true in words, false in words) == (True, False)


@pytest.mark.parametrize(
    ("name", "advice"),
    [
        ("off_by_one.debug.stopped", "require i < n"),
        ("late_gather.lineinfo.sanitizer", "find what wrote 1003 to ids[5581]"),
        ("int_overflow.debug.driver", "Compute row * stride in 64 bits"),
        ("shared_size.lineinfo.sanitizer", "one element each is 1,024"),
        ("triton_unmasked.sanitizer", "has no mask"),
        ("numba_guard.sanitizer", "only if i is below 1000"),
        ("off_by_one.release.sanitizer", None),
    ],
)
def test_next_follows_from_the_evidence(name, advice, debugger):
    log = DATA / "logs" / f"{name.rsplit('.', 1)[0]}.memcheck.log"
    given = as_json("explain", "--source", FAULTS, CORES / f"{name}.core.xz", log)["faults"][0]["diagnosis"]["next"]
    assert advice in given if advice else given is None


def test_a_run_is_offered_only_to_someone_who_has_not_made_one():
    log = (EVIDENCE / "wetted_cells.debug.memcheck.log").read_text()
    for pasted in (log, "an illegal memory access was encountered\nCUDA error: unknown error"):
        offered = explain(Evidence(Sources(), read_text(pasted)))
        assert "cudafault run --" in said(result_of(offered))
        assert "cudafault run --" not in said(result_of(replace(offered, runs=(RunSummary("memcheck", 1, "fault"),))))


@pytest.mark.parametrize("format", ["text", "markdown", "sarif", "junit"])
def test_an_unconfirmed_stop_says_so(format):
    result = api.explain(DATA / "logs" / "off_by_one.debug.memcheck.log")
    stop = {"state": "at-fault", "message": "Stopped, but not confirmed.", "confirmed": False}
    assert stop["message"] in api.render({**result, "stop": stop}, format)
    assert stop["message"] not in api.render({**result, "stop": {**stop, "confirmed": True}}, format)


@pytest.mark.parametrize("terms", [2, 5, 30])
@pytest.mark.parametrize("before", [0, 10, 90])
def test_the_guilty_expression_is_never_cut(before, terms):
    expression = f"tl.load(x + {' + '.join(f'offset{n}' for n in range(terms))}, mask=m)"
    line = f"{'a' * before}{expression}  # {'b' * 40}"
    mark = {"line": 7, "start": before, "end": before + len(expression)}
    shown = text.source_lines({"lines": [{"number": 7, "text": line}], "mark": mark}, None)
    pairs = zip(shown[::2], shown[1::2], strict=True)
    underlined = [code[carets.index("^") : len(carets)] for code, carets in pairs]
    assert " ".join(underlined) == expression
    assert max(map(len, shown)) <= text.WIDTH


def test_the_debug_variable_logs_tolerated_errors(debugger, core):
    commands = (f"target cudacore {core('late_gather.lineinfo.sanitizer')}", f"directory {FAULTS}", "fault explain")
    assert "debug: " in in_gdb(debugger, *commands).stderr
    assert "debug: " not in in_gdb(debugger, *commands, env={"CUDAFAULT_DEBUG": ""}).stderr
