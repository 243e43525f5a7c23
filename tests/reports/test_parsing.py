"""Tests the reading of logs: layouts, encodings, interleaving, damage and limits."""

import gzip
import io
import json
import lzma
import random
import re
import textwrap

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary.names import file_name
from cudagdb_helpers.model import reports as model
from cudagdb_helpers.model.errors import InputError
from cudagdb_helpers.reports import reading
from helpers.answers import ANSWERS, categories
from helpers.paths import FAULTS, LOGS, REPORTS

EXPECTED = json.loads((REPORTS / "expected.json").read_text())
SAMPLE = (LOGS / "late_gather.debug.memcheck.log").read_text()
FAULT_LOGS = [
    path
    for path in sorted(LOGS.iterdir())
    if re.match(r"\w+\.(debug\.|lineinfo\.)?(\w+check|cuda-gdb|mi)\.", path.name) and path.name.split(".")[0] in ANSWERS
]


def key_facts(data):
    report = reading.read_stream(io.BytesIO(data if isinstance(data, bytes) else data.encode()))
    return [
        (
            f.count,
            f.first.kind,
            f.first.access,
            f.first.size,
            f.first.block,
            f.first.thread,
            f.first.address,
            f.first.allocation,
            f.first.frame.line,
            f.first.frame.offset,
        )
        for f in report.faults
    ]


@pytest.mark.parametrize("name", EXPECTED)
def test_layouts_of_posted_logs_are_read(name):
    expected, result = EXPECTED[name], api.explain(REPORTS / name)
    if expected["category"] == "clean":  # it ends before the summary, so nothing proves that it is
        assert (result["faults"], categories(result)) == ([], ["no-fault"])
        return
    assert expected["category"] in [fault["kind"] for fault in result["faults"]] + categories(result)
    wanted = dict(expected["first_fault"] or {})
    if not wanted:
        assert not any(fault["thread"] for fault in result["faults"])
        assert result["faults"] or any(notice["next"] for notice in result["notices"])
        return
    fault = {**result["faults"][0], "file": result["faults"][0]["file"] and file_name(result["faults"][0]["file"])}
    assert (wanted.pop("function_contains") or "") in (fault["function"] or "")
    assert {key: fault[key] for key in wanted} == wanted


@pytest.mark.parametrize("path", FAULT_LOGS, ids=lambda path: path.name)
def test_real_log_names_the_site_and_never_a_wrong_cause(path):
    answer = ANSWERS[path.name.split(".")[0]]
    (fault,) = api.explain(path, options=api.Options(sources=[str(FAULTS)]))["faults"]
    diagnosis = fault["diagnosis"]
    assert diagnosis["cause"] in (answer.cause, "unknown")
    if path.name.endswith("check.log"):
        assert (tuple(fault["block"]), tuple(fault["thread"])) == (answer.block, answer.thread)
        assert (diagnosis["index"], diagnosis["length"]) in ((answer.index, answer.length), (None, None))
    if fault["line"]:
        assert (fault["user_frame"] or fault)["line"] == answer.line


@pytest.mark.parametrize("name", ["off_by_one", "late_gather", "int_overflow", "stencil_halo"])
def test_a_log_alone_gives_the_index_and_length(name):
    diagnosis = api.explain(LOGS / f"{name}.lineinfo.memcheck.log")["faults"][0]["diagnosis"]
    assert (diagnosis["index"], diagnosis["length"], diagnosis["cause"]) == ANSWERS[name][-3:]
    assert diagnosis["inferred"]


@pytest.mark.parametrize(
    ("name", "verdict"),
    [
        ("clean.memcheck.log", "clean"),
        ("clean.memcheck.xml", "clean"),
        ("numba_guard.never-launched.memcheck.log", "inconclusive"),
        ("off_by_one.debug.early-condition.log", "inconclusive"),
        ("misaligned.lineinfo.driver-coredump.log", "inconclusive"),
        ("other_tools_race.racecheck.log", "fault"),
        ("other_tools_race.racecheck.xml", "fault"),
    ],
)
def test_each_log_gets_its_verdict(name, verdict):
    assert api.explain(LOGS / name)["verdict"] == verdict


def prefixed(prefix):
    return lambda text: "".join(prefix.format(n % 60) + line for n, line in enumerate(text.splitlines(True)))


SAVINGS = {
    "crlf": lambda text: text.replace("\n", "\r\n"),
    "cr": lambda text: text.replace("\n", "\r"),
    "bom": lambda text: "\ufeff" + text,
    "utf-16": lambda text: text.encode("utf-16"),
    "utf-16-be without a bom": lambda text: text.encode("utf-16-be"),
    "no final newline": str.rstrip,
    "trailing spaces": lambda text: text.replace("\n", "  \n"),
    "double spaced": lambda text: text.replace("\n", "\n\n"),
    "indented": prefixed("    "),
    "quoted": prefixed("> "),
    "timestamps": prefixed("2026-01-02T03:04:{:02}.123Z "),
    "rank": prefixed("[rank7]: "),
    "compose": prefixed("trainer-1  | "),
    "colour": lambda text: re.sub(r"(=========|Invalid|0x\w+)", "\x1b[1;31m\\1\x1b[0m", text),
    "docker": lambda text: "".join(
        json.dumps({"log": line, "stream": "stdout"}, separators=",:") + "\n" for line in text.splitlines(True)
    ),
    "notebook": lambda text: json.dumps({"cells": [{"outputs": [{"text": text.splitlines(True)}]}]}, indent=1),
    "notebook on one line": lambda text: json.dumps({"cells": [{"outputs": [{"text": text}]}]}),
    "no-break spaces": lambda text: text.replace("     ", "\xa0" * 5),
}


@pytest.mark.parametrize("saving", SAVINGS)
def test_resaving_changes_nothing(saving):
    for path in (*REPORTS.glob("*.log"), *LOGS.glob("*.log")):
        text = path.read_text()
        if "wrapped" not in path.name or saving not in ("double spaced", "trailing spaces"):
            assert key_facts(SAVINGS[saving](text)) == key_facts(text), path.name


@pytest.mark.parametrize("width", [60, 64, 72, 74, 78, 80, 84, 94, 95, 100])
def test_wrapping_changes_nothing(width):
    for path in LOGS.glob("*.*check.log"):
        lines = re.sub(r"\x1b\[\d*m", "", path.read_text()).splitlines()
        hard = [line[at : at + width] for line in lines for at in range(0, len(line) or 1, width)]
        soft = [
            part
            for line in lines
            for part in textwrap.wrap(line, width, break_long_words=False, break_on_hyphens=False)
        ]
        assert key_facts("\n".join(hard)) == key_facts("\n".join(soft)) == key_facts(path.read_text()), path.name


@pytest.mark.parametrize("separator", [",", ".", "'", "\u202f", " ", ""])
def test_digit_separators_of_any_locale_are_read(separator):
    assert key_facts(SAMPLE.replace("8,000", f"8{separator}000")) == key_facts(SAMPLE)


@pytest.mark.parametrize("pack", [gzip.compress, lzma.compress])
def test_compressed_logs_are_read(pack, tmp_path):
    path = tmp_path / "log"
    path.write_bytes(pack(SAMPLE.encode()))
    assert api.explain(path)["faults"][0]["thread"] == [77, 0, 0]
    path.write_bytes(pack(SAMPLE.encode())[:-30])
    with pytest.raises(InputError, match="cut short"):
        api.explain(path)


def random_record(chance, rank):
    line, thread, address = chance.randrange(1, 999), chance.randrange(1024), chance.getrandbits(47)
    lines = [
        "Invalid __global__ read of size 4 bytes",
        f"    at k{line}(int *)+0x10 in k.cu:{line}",
        f"    by thread ({thread},0,0) in block (1,2,3)",
        f"    Address {address:#x} is out of bounds",
        "",
    ]
    return (line, (thread, 0, 0), address), [f"{rank}========= {text}" for text in lines]


@pytest.mark.parametrize("seed", range(20))
def test_interleaved_ranks_and_program_output_stay_apart(seed):
    chance = random.Random(seed)
    records = [random_record(chance, f"[1,{rank}]<stdout>:") for rank in range(4)]
    queues, lines = [list(text) for _, text in records], []
    while any(queues):
        lines.append(chance.choice([queue for queue in queues if queue]).pop(0))
        lines += [f"[1,{chance.randrange(4)}]<stdout>:loss 0.25 at step 9"] * chance.randrange(2)
    parsed = {
        (f.first.frame.line, f.first.thread, f.first.location) for f in reading.read_text("\n".join(lines)).faults
    }
    assert parsed == {facts for facts, _ in records}


@pytest.mark.parametrize("seed", range(40))
def test_lost_lines_never_merge_two_records(seed):
    chance = random.Random(seed)
    records = [random_record(chance, "") for _ in range(6)]
    lines = [line for _, text in records for line in text]
    del lines[chance.randrange(len(lines))]
    report = reading.read_text("\n".join(lines))
    assert sum(fault.count for fault in report.faults) + report.unreadable == len(records)
    for record in (fault.first for fault in report.faults):
        got = (record.frame.line, record.thread, record.location)
        assert any(all(part in (None, true) for part, true in zip(got, facts, strict=False)) for facts, _ in records)


def test_two_processes_without_prefixes_are_counted_not_guessed():
    chance = random.Random(1)
    (_, one), (_, other) = random_record(chance, ""), random_record(chance, "")
    report = reading.read_text("\n".join(line for pair in zip(one, other, strict=False) for line in pair))
    assert report.unreadable >= 2
    assert not any(fault.first.thread and fault.first.frames for fault in report.faults)


@pytest.mark.parametrize("seed", range(8))
def test_damaged_logs_never_crash(seed):
    chance = random.Random(seed)
    for path in (*sorted(REPORTS.glob("*.log")), *sorted(LOGS.glob("*.debug.*"))):
        text = path.read_text()[:3000]
        for _ in range(4):
            at, source = chance.randrange(len(text)), chance.randrange(len(text))
            text = (
                text[:at]
                + chance.choice(["\n", "", "(", "9" * 30, "\x1b", text[source : source + 40]])
                + text[at + chance.randrange(9) :]
            )
        result = api.read_report(text + ".")
        assert result["faults"] or result["notices"]
        assert not re.search("[\x00-\x09\x0b-\x1f]", api.render(result))


@pytest.mark.parametrize(
    "start",
    [
        "========= at ",
        "========= Host Frame: ",
        "========= and is ",
        "Error: Failed to ",
        "block: [",
        "#0 ",
        '{"a":',
        "",
    ],
)
@pytest.mark.parametrize("unit", ["(", "a:1", " in ", "+0x1", "1", " ", "<", "=", "[0x1] ", "a", "["])
def test_long_lines_are_survived(start, unit):
    assert api.read_report(start + unit * 100_000 + "x\n" + SAMPLE)["faults"][-1]["thread"] == [77, 0, 0]


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"", "empty"),
        (b" \n\n", "empty"),
        (bytes(range(256)) * 9, "binary"),
        (b"x" * (3 << 20), "longer than"),
        (b"<ComputeSanitizerOutput>" + b"<a>" * 99, "nests"),
    ],
    ids=range(5),
)
def test_unreadable_input_is_refused_with_a_reason(data, message):
    with pytest.raises(InputError, match=message):
        reading.read_stream(io.BytesIO(data))


def test_a_log_with_too_many_sites_is_refused():
    with pytest.raises(InputError, match="different fault sites"):
        reading.read_text(
            "".join(
                f"========= at k+{n:#x}\n========= by thread (0,0,0) in block (0,0,0)\n"
                for n in range(model.MAX_SITES + 1)
            )
        )


def test_repeats_are_counted_not_kept():
    (fault,) = reading.read_text("".join(SAMPLE.replace("(3,0,0)", f"({n},0,0)") for n in range(5000))).faults
    assert (fault.count, len(fault.samples)) == (5000, model.MAX_SAMPLES)


def test_xml_entities_are_never_expanded_and_a_cut_file_keeps_its_records():
    xml = (LOGS / "misaligned.debug.memcheck.xml").read_text()
    cut = api.read_report(xml[: xml.rindex("<hostStack>")])
    assert (cut["faults"][0]["count"], categories(cut)) == (2, ["unreadable"])
    bomb = xml.replace("<ComputeSanitizerOutput>", '<!DOCTYPE x [<!ENTITY e "boom">]><ComputeSanitizerOutput>').replace(
        "row_head", "&e;"
    )
    assert "boom" not in json.dumps(api.read_report(bomb))


@pytest.mark.parametrize(
    "text", ["cudaFree: an illegal memory access was encountered", "#0  0x00007f in ?? () from /lib/libcuda.so.1"]
)
def test_a_late_error_is_called_one(text):
    (notice,) = api.read_report(text)["notices"]
    assert "earlier kernel" in notice["message"]
    assert notice["next"].startswith("cudafault run")


def test_a_log_cannot_have_other_files_shown():
    assert (
        api.read_report(SAMPLE.replace("late_gather.cu:10", "/etc/passwd:1"))["faults"][0]["diagnosis"]["source"]
        is None
    )
