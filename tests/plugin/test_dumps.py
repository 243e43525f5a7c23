"""Tests real GPU dumps in real debuggers."""

import shutil

import pytest

from helpers.answers import ANSWERS, SHAPE_ANSWERS, answered, categories
from helpers.paths import CORES, DATA, FAULTS, SHAPES, log_for
from helpers.running import as_json, in_gdb

DUMPS = [path.name.removesuffix(".core.xz") for path in sorted(CORES.iterdir())]


def explain(name, *more, log=True, source=FAULTS):
    logs = [log_for(name.rsplit(".", 1)[0])] * log
    return as_json("explain", *(["--source", source] if source else []), *more, CORES / f"{name}.core.xz", *logs)


def details(result):
    return " ".join(result["faults"][0]["diagnosis"]["details"] + result["faults"][0]["diagnosis"]["inferred"])


@pytest.mark.parametrize("name", DUMPS)
def test_dump_and_log_give_the_right_answer(name, each_debugger):
    result = explain(name, "--cuda-gdb", each_debugger)
    expected = ANSWERS[name.split(".")[0]]
    assert answered(result["faults"][0]) == (
        expected._replace(line=None, expression=None) if "release" in name else expected
    )
    has_no_thread = name.startswith("device_assert") and name.endswith("sanitizer")
    assert result["faults"][0]["diagnosis"]["evidence"] == ("report" if has_no_thread else "dump")


@pytest.mark.parametrize("name", DUMPS)
def test_dump_alone_is_never_wrong(name, debugger):
    result, expected = explain(name, log=False), ANSWERS[name.split(".")[0]]
    if name.endswith("driver"):
        assert result["faults"][0]["diagnosis"]["cause"] == expected.cause
    assert result["verdict"] in ("fault", "inconclusive")
    for found in map(answered, result["faults"]):
        assert found.cause in (expected.cause, "unknown")
        assert found.length in (expected.length, None)


@pytest.mark.parametrize("kind", ["debug", "lineinfo"])
@pytest.mark.parametrize("name", SHAPE_ANSWERS)
def test_other_shapes(name, kind, debugger):
    result = as_json("explain", "--source", SHAPES, *(DATA / "shapes").glob(f"{name}.{kind}.*"))
    # The report's nearest allocation is another one there, so only a live run knows the length.
    assert answered(result["faults"][0]) == SHAPE_ANSWERS[name]._replace(
        **({"length": None} if name == "unsigned_wrap" else {})
    )


@pytest.mark.parametrize(
    ("name", "evidence"),
    [
        ("off_by_one.debug.stopped", "3 * 256 + 232"),
        ("off_by_one.lineinfo.stopped", "(i <= n) passed: i = 1000, n = 1000"),
        ("late_gather.debug.sanitizer", "id = 1003, read from ids[5581]"),
        ("late_gather.lineinfo.sanitizer", "ids[5581]"),
        ("int_overflow.debug.driver", "2147483648 in 64 bits"),
        ("shared_size.debug.driver", "launch at shared_size.cu:21"),
        ("numba_guard.sanitizer", "1,024 threads for 1,000 elements"),
        ("misaligned.debug.driver", "registers were overwritten"),
        ("device_assert.debug.driver", "label = -1, read from labels[201]"),
        ("use_after_free.debug.sanitizer", "The pointer is at fault, not the index"),
    ],
)
def test_evidence_is_shown(name, evidence, debugger):
    assert evidence in details(explain(name))


def test_guilty_lanes_of_an_exception(debugger):
    (fault,) = explain("misaligned.lineinfo.driver", log=False)["faults"]
    assert (fault["thread"], fault["diagnosis"]["byte_offset"]) == ([1, 0, 0], 120)
    assert [lane["lane"] for lane in fault["diagnosis"]["warp"]["lanes"] if lane["faults"]] == [1, 3, 5, 7]


def test_the_faulting_threads_are_given_as_ranges(debugger):
    assert explain("int_overflow.debug.stopped")["faults"][0]["pattern"] == "512 threads, all of blocks 16..19"


@pytest.mark.parametrize(
    "name",
    [
        "late_gather.debug.stopped",
        "int_overflow.lineinfo.driver",
        "shared_size.lineinfo.sanitizer",
        "blames_cudafree.lineinfo.driver",
    ],
)
def test_without_sources_the_rest_is_explained(name, debugger):
    result = explain(name, source=None)
    assert answered(result["faults"][0]) == ANSWERS[name.split(".")[0]]._replace(expression=None)
    assert "--source" in details(result)


def test_changed_source_is_flagged_but_new_line_ends_are_not(debugger, tmp_path):
    source = tmp_path / "moved" / "off_by_one.cu"
    source.parent.mkdir()
    source.write_bytes((FAULTS / source.name).read_bytes().replace(b"\n", b"\r\n"))
    assert "source-changed" not in categories(explain("off_by_one.lineinfo.stopped", source=tmp_path))
    source.write_text("// a new first line\n" + (FAULTS / source.name).read_text())
    result = explain("off_by_one.lineinfo.stopped", source=tmp_path)
    assert "source-changed" in categories(result)
    assert result["faults"][0]["diagnosis"]["index"] == 1000


def test_log_of_another_program_is_not_mixed_in(debugger):
    result = as_json("explain", CORES / "misaligned.debug.driver.core.xz", log_for("off_by_one.debug"))
    assert [fault["diagnosis"]["evidence"] for fault in result["faults"]] == ["dump", "report"]
    assert "mismatch" in categories(result)


def test_awkward_file_names(debugger, tmp_path):
    log, dump = tmp_path / 'it\'s $(a) "b" é.log', tmp_path / "a b;`c`.xz"
    shutil.copy(log_for("off_by_one.debug"), log)
    shutil.copy(CORES / "off_by_one.debug.stopped.core.xz", dump)
    assert as_json("explain", log, dump)["faults"][0]["diagnosis"]["evidence"] == "dump"


def on_dump(debugger, path, *commands):
    log = log_for(path.name.rsplit(".", 2)[0])
    return in_gdb(debugger, f"target cudacore {path}", f"directory {FAULTS}", f"fault load {log}", *commands)


def test_warp_indices_and_print(each_debugger, core):
    done = on_dump(
        each_debugger,
        core("off_by_one.debug.stopped"),
        "fault select 1",
        "warp indices --json",
        "warp print i i-1, x nothing --json",
    )
    indices, printed = done.results
    assert [(run["first"], run["last"], run["state"], run["faults"]) for run in indices["runs"]] == [
        (0, 7, "active", False),
        (8, 8, "active", True),
        (9, 31, "diverged", False),
    ]
    assert indices["lanes"][8]["values"] == {"i": 1000, "address": "0x7ffdd3e00fa0", "x[i]": "past the end"}
    assert set(indices["lanes"][9]["values"].values()) == {None}
    assert [lane["values"]["i-1"] for lane in printed["lanes"]] == list(range(991, 1023))
    assert printed["lanes"][0]["values"]["nothing"].startswith("unavailable, because")


def test_warp_commands_without_variables(each_debugger, core):
    indices, printed = on_dump(
        each_debugger, core("off_by_one.lineinfo.stopped"), "fault run", "warp indices --json", "warp print i --json"
    ).results
    assert [lane["state"] for lane in indices["lanes"][8:10]] == ["active", "exited"]
    assert indices["lanes"][8]["values"]["i"] == printed["lanes"][8]["values"]["i"] == 1000
    assert "worked out" in printed["notes"][0]


def test_reading_leaves_focus_frame_and_settings_alone(each_debugger, core):
    probe = (
        "echo <",
        "cuda block thread",
        "frame",
        "show print frame-arguments",
        "show language",
        "show width",
        "show may-call-functions",
        "maint show internal-error quit",
        "echo >",
    )
    said = on_dump(
        each_debugger,
        core("late_gather.debug.stopped"),
        "up",
        *probe,
        "fault explain",
        "warp indices",
        "warp print i --json",
        *probe,
    )
    before, after = (part.split("\n>")[0] for part in said.stdout.split("<block")[1:])
    assert before == after
    assert said.results[0]["lanes"][0]["values"] == {"i": 5664}


@pytest.mark.parametrize("expression", ["i = 3", "x[i++]", "f(i)", '$_shell("touch ran")', "i) + (1"])
def test_side_effects_are_refused(expression, debugger, core, tmp_path):
    done = on_dump(debugger, core("off_by_one.debug.stopped"), f"cd {tmp_path}", f"warp print {expression}")
    assert done.returncode
    assert "side effects" in done.stderr or "don't match" in done.stderr
    assert not (tmp_path / "ran").exists()


def test_a_dump_cannot_be_stepped(debugger, core):
    assert "can't be stepped" in on_dump(debugger, core("off_by_one.debug.stopped"), "warp next").stderr


def test_changed_source_is_flagged_when_the_log_has_full_paths(debugger, tmp_path):
    log = tmp_path / "report.log"
    log.write_text(log_for("off_by_one.lineinfo").read_text().replace(" in off_by", " in /src/faults/off_by"))
    (tmp_path / "off_by_one.cu").write_text((FAULTS / "off_by_one.cu").read_text().replace("i <= n", "i < n"))
    assert "source-changed" in categories(explain("off_by_one.lineinfo.stopped", log, log=False, source=tmp_path))


@pytest.mark.parametrize("default", [4, 32])
def test_a_default_that_a_flag_can_override_is_not_taken_for_the_length(default, debugger, tmp_path):
    original = (SHAPES / "shared_tile.cu").read_text()
    head = f"#ifndef ROWS\n#define ROWS {default}\n#endif\nconstexpr int COLS = 16;"
    text = head + "\n" + original.split("\n", 4)[4]
    (tmp_path / "shared_tile.cu").write_text(text.ljust(len(original)))
    result = as_json("explain", "--source", tmp_path, *(DATA / "shapes").glob("shared_tile.lineinfo.*"))
    found = answered(result["faults"][0])
    assert found.length in (None, 8, 128)
    assert found.cause in ("past-end", "unknown")


def test_a_length_from_another_runs_log_is_marked(debugger):
    assert "The length is the log's" in details(explain("off_by_one.debug.stopped"))


def test_log_of_another_program_beside_a_dump_of_a_stop(debugger):
    result = as_json("explain", CORES / "off_by_one.debug.stopped.core.xz", log_for("int_overflow.debug"))
    assert [fault["diagnosis"]["evidence"] for fault in result["faults"]] == ["report"]
    assert "in saxpy" in next(told["message"] for told in result["notices"] if told["category"] == "mismatch")


@pytest.mark.parametrize("made_by", ["stopped", "sanitizer"])
def test_the_length_is_not_taken_from_a_smaller_runs_log(made_by, debugger, tmp_path):
    text = log_for("off_by_one.debug").read_text()
    log = tmp_path / "small.log"
    log.write_text(text.replace("block (3,", "block (1,").replace("800fa0", "8007a0").replace("4,000", "1,952"))
    result = explain(f"off_by_one.debug.{made_by}", log, log=False)
    assert all(f["diagnosis"]["length"] != 488 for f in result["faults"] if f["block"] != [1, 0, 0])
    assert result["faults"][0]["block"] == [1, 0, 0] or "its first is block (1,0,0)" in details(result)


def test_a_condition_that_the_values_contradict_is_not_said_to_pass(debugger, tmp_path):
    (tmp_path / "off_by_one.cu").write_text((FAULTS / "off_by_one.cu").read_text().replace("i <= n", "i <  n"))
    said = details(explain("off_by_one.debug.stopped", source=tmp_path))
    assert "passed" not in said
    assert "not the source that was compiled" in said


def test_printing_only_unknown_names_fails(debugger, core):
    done = on_dump(debugger, core("off_by_one.debug.stopped"), "warp print nope")
    assert (done.returncode, 'no symbol "nope"' in done.stderr) == (1, True)


def test_a_dump_whose_faulting_warp_has_exited_still_gives_its_line(each_debugger):
    result = as_json("explain", "--cuda-gdb", each_debugger, DATA / "journals" / "exiting.driver.core.xz")
    (fault,) = result["faults"]
    assert (fault["function"][:4], fault["line"]) == ("fill", 4)
