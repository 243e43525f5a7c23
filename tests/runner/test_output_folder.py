"""Tests what `run` and `watch` keep on disk, and how it is explained later."""

import lzma
import os
import shutil
import struct
import subprocess
import time

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.binary import elf
from cudagdb_helpers.model.errors import FaultError
from cudagdb_helpers.runner import output_folder
from helpers.answers import categories
from helpers.paths import CORES, ROOT, log_for
from helpers.running import CUDAFAULT, as_json, cudafault


def test_little_disk_is_not_the_programs_failure(monkeypatch):
    space = iter([100 << 20])
    monkeypatch.setattr(output_folder.EvidenceFolder, "free_bytes", lambda _: next(space, 1 << 20))
    assert "program-failed" not in categories(api.run(["sleep", "0.6"], api.Options(quick=True)))
    monkeypatch.setattr(output_folder.EvidenceFolder, "free_bytes", lambda _: 100 << 20)
    assert {run["outcome"] for run in api.run(["sleep", "0.6"], api.Options(quick=True))["runs"]} == {"passed"}


def test_runs_that_share_a_folder_hide_no_fault(job, tmp_path):
    waiting = job("launch('fine', 0, 0, 0); open('up', 'w')\nwhile not os.path.exists('go'): pass", "slow.py")
    variables = {**os.environ, **job.options["env"]}
    variables["PYTHONPATH"] += f":{ROOT}"
    with subprocess.Popen(
        [*CUDAFAULT, "run", "--quick", "--out", "out", *waiting], env=variables, cwd=tmp_path, stdin=subprocess.DEVNULL
    ) as slow:
        while not (tmp_path / "up").exists():
            time.sleep(0.02)
        as_json("run", "--quick", "--out", "out", *job("launch('crash', 0, 0, 0)"), **job.options)
        (tmp_path / "go").touch()
    assert (slow.returncode, as_json("explain", tmp_path / "out")["verdict"]) == (0, "fault")
    as_json("run", "--quick", "--out", "out", *job("launch('fine', 0, 0, 0)"), **job.options)
    assert as_json("explain", tmp_path / "out")["verdict"] == "clean"


def test_a_fault_is_kept_for_as_long_as_runs_overlap(tmp_path):
    found = api.read_report(log_for("off_by_one.debug").read_text())
    nothing = {**found, "verdict": "clean", "faults": []}
    slow, faulty = (output_folder.EvidenceFolder(str(tmp_path)) for _ in range(2))
    time.sleep(0.02)  # files are dated coarsely
    faulty.save(found)
    faulty.close()
    later = output_folder.EvidenceFolder(str(tmp_path))
    for one in (slow, later):
        one.save(nothing)
        one.close()
    assert output_folder.load_result(tmp_path)["verdict"] == "fault"


def test_a_disk_that_fills_up_at_once_is_named(monkeypatch):
    space = iter([1 << 20])
    monkeypatch.setattr(output_folder.EvidenceFolder, "free_bytes", lambda _: next(space, 0))
    with pytest.raises(FaultError, match="the disk is full"):
        api.run(["false"], api.Options(quick=True))


def test_ranks_that_share_a_folder_are_explained_first_failure_first(job, tmp_path):
    for rank, kernel in ((2, "crash_first"), (0, "fine"), (1, "crash_later")):
        program = job(f"launch({kernel!r}, 0, 0, 0); exit(call('cuCtxSynchronize') != 0)")
        done = cudafault(
            "watch", "--guard", "--out", "out", *program, cwd=tmp_path, env={**job.options["env"], "RANK": rank}
        )
        assert (done.returncode, kernel in done.stderr) == ((1, True) if rank else (0, False))
    result = as_json("explain", tmp_path / "out")
    assert [(fault["rank"], fault["function"]) for fault in result["faults"]] == [
        ("2", "crash_first"),
        ("1", "crash_later"),
    ]
    assert "rank 2 was first" in str(result["notices"])


def test_watch_does_not_blame_the_program_for_the_guards_alignment(job, tmp_path):
    program = job("launch('crash_misaligned', 0, 0, 0); exit(call('cuCtxSynchronize') != 0)")
    for folder, flags in (("guarded", ["--guard"]), ("plain", [])):
        cudafault("watch", *flags, "--out", folder, *program, **job.options)
    guarded, plain = (as_json("explain", tmp_path / folder) for folder in ("guarded", "plain"))
    assert (guarded["verdict"], plain["verdict"]) == ("inconclusive", "fault")
    assert "may be the guards' doing" in str(guarded["notices"])


def test_dumps_of_one_site_are_folded_and_say_so(debugger, core, tmp_path):
    (tmp_path / "watch-host").mkdir()
    copies = [
        shutil.copy(core("int_overflow.lineinfo.driver"), tmp_path / "watch-host" / f"driver.core.{n}") for n in (7, 8)
    ]
    assert [fault["ranks"] for fault in as_json("explain", tmp_path)["faults"]] == [["pid 7", "pid 8"]]
    assert "driver.core.8 has a fault at the same place" in str(as_json("explain", *copies)["notices"])


def test_a_dump_whose_warps_have_exited_still_gives_the_line(tmp_path):
    """Such a dump comes only by chance, so a real one has its lanes taken out."""
    data = bytearray(lzma.decompress((CORES / "int_overflow.lineinfo.driver.core.xz").read_bytes()))
    table = int.from_bytes(data[0x28:0x30], "little")
    for number, section in enumerate(elf.section_table(lambda at, count: bytes(data[at : at + count]))):
        if section.kind in (0x8000000C, 0x8000000D, 0x8000000E, 0x8000000F):
            struct.pack_into("<Q", data, table + number * elf.SECTION.size + 32, 0)
    (tmp_path / "bare.core").write_bytes(data)
    result = as_json("explain", tmp_path / "bare.core")
    assert (result["faults"][0]["user_frame"]["function"], result["faults"][0]["line"]) == ("mark_rows", 7)
    assert (result["faults"][0]["thread"], "had exited" in str(result["notices"])) == (None, True)


def test_a_clean_log_does_not_clear_the_run_that_a_journal_is_from(job, tmp_path):
    as_json("run", "--quick", "--out", "out", *job("launch('fine', 0, 0, 0)"), **job.options)
    log = tmp_path / "clean.log"
    log.write_text("========= COMPUTE-SANITIZER\n========= ERROR SUMMARY: 0 errors\n")
    journal = next((tmp_path / "out").rglob("*.journal"))
    assert [api.explain(*files)["verdict"] for files in ([log], [log, journal])] == ["clean", "inconclusive"]
