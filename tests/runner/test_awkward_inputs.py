"""Tests awkward inputs: empty, packed and damaged files, sources in odd places, and standard streams."""

import contextlib
import gzip
import json
import lzma
import os
import random
import shutil
import signal
import subprocess
import time

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary import elf
from cudagdb_helpers.binary.cubin import Cubin
from cudagdb_helpers.cli import main
from cudagdb_helpers.model.errors import UnavailableError
from cudagdb_helpers.runner.gdb import dumps
from cudagdb_helpers.source import locate
from helpers.answers import categories
from helpers.paths import CORES, DATA, FAULTS, LOGS, REPORTS, ROOT, log_for
from helpers.running import CUDAFAULT, as_json, cudafault, in_gdb, run

LOG, DUMP = log_for("off_by_one.lineinfo"), CORES / "off_by_one.lineinfo.sanitizer.core.xz"
SOURCE = (FAULTS / "off_by_one.cu").read_text()


def said(*paths, sources=()):
    return " ".join(api.render(api.explain(*paths, options=api.Options(sources=list(map(str, sources))))).split())


def with_source(folder, text=SOURCE):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "off_by_one.cu").write_text(text)
    return folder


@pytest.mark.parametrize(
    "bad", [b"", b"\x1f\x8b cut short", LOG.read_bytes().replace(b":9", b":7") + b"x" * (3 << 20)], ids=range(3)
)
def test_one_bad_log_among_several_does_not_stop_the_rest(bad, tmp_path):
    (tmp_path / "bad.log").write_bytes(bad)
    result = api.explain(tmp_path / "bad.log", LOG)
    assert ([fault["line"] for fault in result["faults"]], categories(result)[-1]) == ([9], "bad-input")
    assert api.explain(LOGS / "clean.memcheck.log", tmp_path / "bad.log")["verdict"] == "inconclusive"


def test_a_dump_is_explained_beside_an_empty_log(debugger):
    assert api.explain("/dev/null", LOG, DUMP)["faults"][0]["diagnosis"]["evidence"] == "dump"


def test_fault_load_passes_over_an_empty_log(debugger):
    (loaded,) = in_gdb(debugger, f"fault load /dev/null {LOG} --json").results
    assert (len(loaded["faults"]), categories(loaded)[-1]) == (1, "bad-input")


def test_a_saved_result_may_be_packed_and_its_faults_chosen(tmp_path):
    result = api.explain(LOG, log_for("late_gather.debug"))
    (tmp_path / "saved.gz").write_bytes(gzip.compress(api.render(result, "json").encode()))
    assert api.explain(tmp_path / "saved.gz") == result
    assert api.explain(tmp_path / "saved.gz", options=api.Options(fault=2))["faults"] == result["faults"][::-1]
    with pytest.raises(api.InputError, match="no fault 3"):
        api.explain(tmp_path / "saved.gz", options=api.Options(fault=3))


def test_every_sarif_result_has_a_location():
    results = [
        json.loads(api.render(api.explain(path), "sarif"))["runs"][0]["results"] for path in REPORTS.glob("*.log")
    ]
    places = [one["locations"][0]["physicalLocation"] for found in results for one in found]
    assert all(place["artifactLocation"]["uri"] and place["region"]["startLine"] > 0 for place in places)
    assert "unknown-location" in [place["artifactLocation"]["uri"] for place in places]


# Damage


def section_table_of(data):
    start = int.from_bytes(data[0x28:0x30], "little")
    return range(start, start + len(elf.section_table(lambda at, count: data[at : at + count])) * elf.SECTION.size)


@pytest.mark.parametrize("seed", range(4))
def test_a_damaged_dump_still_leaves_the_log_explained(seed, debugger, core):
    chance, dump = random.Random(seed), core("off_by_one.lineinfo.sanitizer")
    data = bytearray(dump.read_bytes())
    module = data.rindex(elf.MAGIC)
    places = [
        range(0x28, 0x40),
        section_table_of(data),
        range(module + 0x28, module + 0x40),
        range(module, module + 4000),
    ]
    for at in chance.sample(places[seed], 6):
        data[at] ^= chance.randrange(1, 256)
    dump.write_bytes(data)
    done = cudafault("explain", "--json", "--timeout", 30, dump, LOG, env={"CUDAFAULT_DEBUG": ""})
    assert (done.returncode, done.stderr) == (1, "")
    assert 9 in [fault["line"] for fault in json.loads(done.stdout)["faults"]]


def test_a_damaged_module_is_read_in_part_or_is_unavailable(build):
    image, chance, read = (
        build(FAULTS / "late_gather.cu", "lineinfo", "-arch=sm_90", "-cubin").read_bytes(),
        random.Random(0),
        0,
    )
    for _ in range(3000):
        damaged = bytearray(image)
        damaged[chance.randrange(len(image))] ^= chance.randrange(1, 256)
        with contextlib.suppress(UnavailableError):
            cubin = Cubin(bytes(damaged))
            for function in cubin.functions:
                cubin.lines.chain(function.section, 0x100)
                cubin.parameters(function), cubin.stack_size(function), cubin.stack_sizes(function), cubin.variables()
            read += 1
    assert read > 2500


def test_an_internal_error_is_never_taken_for_a_fault(monkeypatch, capsys):
    def break_down(*_):
        raise IndexError("a bug")

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(dumps, "prepare", break_down)
    result = api.explain(DUMP, LOG)
    assert (result["faults"][0]["line"], "a bug" in result["notices"][-1]["message"]) == (9, True)
    assert main.main(["explain", str(DUMP)]) == 3
    monkeypatch.setattr(locate.Sources, "get", break_down)
    assert main.main(["explain", str(LOG)]) == 3
    assert "internal error" in capsys.readouterr().err


# Sources


def test_a_source_beside_the_log_is_found_with_a_dump_too(debugger, tmp_path):
    log = shutil.copy(LOG, with_source(tmp_path / "job"))
    assert "x[1000], but x holds 1000 floats" in said(log, DUMP)


@pytest.mark.parametrize(
    "name", ["run-12:30", "100%3A", "two\nlines", "trailing ", os.fsdecode(b"caf\xe9")], ids=range(5)
)
def test_any_folder_can_hold_the_sources(name, debugger, tmp_path):
    assert "x[1000], but x holds 1000 floats" in said(LOG, DUMP, sources=[with_source(tmp_path / name)])


def test_sources_are_found_through_links_and_a_loop_of_them(tmp_path):
    tree = tmp_path / "tree"
    tree.mkdir()
    (tree / "again").symlink_to(tree)
    (tree / "kernels").symlink_to(with_source(tmp_path / "elsewhere"))
    assert "y[i] = a * x[i]" in said(LOG, sources=[tree])


def test_a_limit_is_given_as_the_reason(debugger, tmp_path, monkeypatch):
    large = with_source(tmp_path / "large", SOURCE + " " * locate.MAX_SOURCE_BYTES)
    for text in (said(LOG, sources=[large]), said(LOG, DUMP, sources=[large])):
        assert ("larger than 4 MiB" in text, "--source" in text) == (True, False)
    monkeypatch.setattr(locate, "_MAX_FOLDERS", 2)
    assert "first 2 folders" in said(LOG, sources=[with_source(tmp_path / "deep" / "a" / "b").parents[1]])


def test_a_file_shorter_than_the_faults_line_has_changed(debugger, tmp_path):
    short = with_source(tmp_path, "int x;\n")
    assert "not the one that was compiled" in said(LOG, DUMP, sources=[short])
    assert "has changed" in said(LOG, sources=[short])


DOUBLING = "#define M0 i\n" + "".join(f"#define M{n + 1} M{n}+M{n}+M{n}+M{n}\n" for n in range(16))


@pytest.mark.parametrize(
    ("changes", "wanted"),
    [
        ({"*x": "*élan", "x[i]": "élan[i]"}, "élan[1000], but élan holds"),
        ({"x[i] + y[i]": "x[M15]"}, "x[1000]"),
        ({"int main": f"int z = {'ID(' * 3000}1{')' * 3000};\nint main"}, "(i <= n) passed"),
        ({"a * x[i] + y[i]": "\n + ".join(f"a * x[i + {n}]" for n in range(125))}, "x[1000]"),
        (
            {"int i = b": "if (int i = b", "  if (i <= n)": "  i <= n)"},
            "(i <= n) passed",
        ),
    ],
    ids=["accent", "doubling macros", "deep macros", "long sum", "if with init"],
)
def test_awkward_sources(changes, wanted, debugger, tmp_path):
    text = SOURCE.replace("#include <cstdlib>", '#include "macros.h"')
    for old, new in changes.items():
        text = text.replace(old, new)
    (with_source(tmp_path, text) / "macros.h").write_text(DOUBLING + "#define ID(a) a\n")
    shown = said(LOG, DUMP, sources=[tmp_path])
    assert (wanted in shown, "No guard" in shown) == (True, False)


@pytest.mark.parametrize(("name", "kept"), [("cut.json", 200), ("cut.journal", 20), ("cut.journal.xz", 200)])
def test_a_damaged_result_or_journal_does_not_stop_the_rest(name, kept, tmp_path):
    packed = min(DATA.rglob("*.journal.xz")).read_bytes()
    whole = {".json": cudafault("explain", "--json", LOG).stdout.encode(), ".journal": lzma.decompress(packed)}
    (tmp_path / name).write_bytes(whole.get((tmp_path / name).suffix, packed)[:kept])
    result = as_json("explain", LOG, tmp_path / name)
    assert (result["verdict"], "bad-input" in categories(result)) == ("fault", True)


@pytest.mark.parametrize("name", ["two\nlines.log", os.fsdecode(b"\xff.log")])
def test_a_dump_is_explained_beside_a_log_with_any_name(name, debugger, tmp_path):
    (tmp_path / name).write_bytes(LOG.read_bytes())
    (fault,) = api.explain(tmp_path / name, DUMP)["faults"]
    assert (fault["diagnosis"]["evidence"], fault["diagnosis"]["length"]) == ("dump", 1000)


# Standard streams


@pytest.mark.parametrize("unbuffered", ["", "1"])
@pytest.mark.parametrize(
    ("words", "full", "status"),
    [(["explain", LOG], "stdout", 2), (["run", "--quick", "--", "true"], "stderr", 2), (["explain", LOG], None, 141)],
)
def test_output_that_cannot_be_written_is_no_verdict(words, full, status, unbuffered):
    reader, writer = os.pipe()
    os.close(reader)
    with open("/dev/full", "w") as device, open(writer, "w") as pipe:
        streams = {"stdin": subprocess.DEVNULL, **({full: device} if full else {"stdout": pipe})}
        variables = {**os.environ, "PYTHONUNBUFFERED": unbuffered, "PYTHONPATH": str(ROOT)}
        assert subprocess.run([*CUDAFAULT, *words], env=variables, check=False, **streams).returncode == status


def test_input_that_starts_late_reaches_every_run(tmp_path):
    program = "touch started; cat >> seen"
    script = "while [ ! -e started ]; do sleep 0.1; done; echo one; sleep 0.2; echo two"
    with subprocess.Popen(["sh", "-c", script], stdout=subprocess.PIPE, cwd=tmp_path) as late:
        cudafault("run", "--repeat", 2, "--max-runs", 2, "--", "sh", "-c", program, stdin=late.stdout, cwd=tmp_path)
    assert (tmp_path / "seen").read_text() == "one\ntwo\n" * 2


def test_input_that_never_starts_holds_up_no_program(tmp_path):
    reading, writing = os.pipe()
    as_json("run", "--repeat", 2, "--max-runs", 2, "--", "sh", "-c", "echo >> count", stdin=reading, cwd=tmp_path)
    os.close(reading)
    os.close(writing)
    assert (tmp_path / "count").read_text() == "\n\n"


def closing(streams, *words):
    return run(["sh", "-c", f'exec "$@" {streams}', "sh", *CUDAFAULT, *words])


def test_closed_standard_streams():
    assert json.loads(closing("2>&- <&-", "run", "--json", "--max-runs", 1, "--", "true").stdout)["schema"] == 1
    assert closing(">&- 2>&- <&-", "explain", LOG).returncode == 1
    for words, message in ((["explain", "-"], "empty"), (["guide"], "needs a terminal")):
        done = closing(">&- <&-", *words)
        assert (done.returncode, message in done.stderr) == (2, True)


# Setup


def test_setup_recovers_from_being_killed(debugger, tmp_path):
    folder, variables = tmp_path / "cudafault" / "cuda-gdb-13.2", {"XDG_CACHE_HOME": str(tmp_path)}
    words = [*CUDAFAULT, "setup", "--version", "13.2"]
    with subprocess.Popen(words, env=os.environ | variables, cwd=ROOT) as first:
        while first.poll() is None and not any(folder.glob("bin/*")):
            time.sleep(0.005)
        first.kill()
    done = run(words, env=variables, timeout=600)
    assert (done.returncode, done.stdout) == (0, f"{folder}/bin/cuda-gdb\n")
    assert "Fetching" not in run(words, env=variables).stderr
    shutil.rmtree(tmp_path / "cudafault")
