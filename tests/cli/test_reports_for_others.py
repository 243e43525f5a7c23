"""Tests the reports that leave the machine: Markdown, SARIF, and the saved results that they are made from."""

import json
import random
import zipfile

import pytest

from cudagdb_helpers import api
from cudagdb_helpers.model.errors import InputError
from cudagdb_helpers.recorder import versions
from helpers.paths import CORES, DATA, LOGS
from helpers.running import cudafault

SAVED = DATA / "saved"
THEIRS = {"GPU": "NVIDIA B200", "driver": "590.1", "torch": "2.12.0"}


def markdown(*paths):
    return cudafault("explain", "--format", "markdown", *paths).stdout


def test_a_log_has_no_versions_but_has_the_kernels_whole_name():
    text = markdown(DATA / "meanings" / "initcheck-graph-launch.log")
    assert "unavailable, because the evidence doesn't record them" in text
    assert "\nvoid merge_shards<(int)64, (bool)0>(const float *, float *, int)\n" in text
    assert "| driver |" not in text


def test_a_log_that_did_not_reproduce_has_no_versions():
    done = cudafault("run", "--json", "--report", LOGS / "off_by_one.debug.memcheck.log", "--", "true")
    assert (done.returncode, "versions" in json.loads(done.stdout)) == (1, False)


def test_a_dump_gives_its_own_gpu_and_driver(debugger):
    result = api.explain(CORES / "off_by_one.debug.stopped.core.xz", LOGS / "off_by_one.debug.memcheck.log")
    assert ("H100" in result["versions"]["GPU"], result["versions"]["driver"][:4]) == (True, "580.")
    assert result["faults"][0]["kernel"].startswith("saxpy(float")


def test_a_watched_folder_gives_the_versions_that_were_noted_in_it(debugger, watched_folder):
    versions.save(watched_folder / "watch-node", THEIRS)
    text = markdown(watched_folder)
    assert all(f"| {name} | {version} |" in text for name, version in THEIRS.items())
    assert "cudafault run --out evidence -- " in text


def test_a_capture_gives_its_jobs_versions_and_the_way_to_replay_it(tmp_path):
    path = tmp_path / "it's.launch"
    path.write_bytes((SAVED / "late_gather.launch").read_bytes())
    with zipfile.ZipFile(path, "a") as archive:
        archive.writestr(versions.FILE, json.dumps(THEIRS))
    text = markdown(path)
    assert ("| torch | 2.12.0 |" in text, str(tmp_path) in text) == (True, False)
    assert """\ncudafault replay 'it'"'"'s.launch'\n""" in text


@pytest.mark.parametrize("text", ["", "[1]", '{"GPU": ', "[" * 60_000])
def test_damaged_versions_are_unknown(tmp_path, text):
    (tmp_path / versions.FILE).write_text(text)
    assert versions.load(tmp_path) is None


def test_the_frameworks_are_those_that_the_job_called(recorded, tmp_path):
    installed = tmp_path / "site-packages"
    for name in ("torch", "jax"):
        (installed / name).mkdir(parents=True)
        (installed / name / "__init__.py").write_text("from driver import *\ndef empty(): return allocate(64)\n")
        (installed / f"{name}-2.9.dist-info").mkdir()
        (installed / f"{name}-2.9.dist-info" / "RECORD").write_text(f"{name}/__init__.py,sha256=x,1\n")
    done = recorded(f"import sys; sys.path.append({str(installed)!r}); import torch; torch.empty()")
    found = versions.of_this_machine(journals=[done.timeline.path])
    assert (found["torch"], "jax" in found) == ("2.9", False)


def test_a_misnamed_debugger_costs_only_its_own_version(monkeypatch):
    monkeypatch.setenv("CUDAFAULT_CUDA_GDB", "/no/such/cuda-gdb")
    assert versions.of_this_machine()["cuda-gdb"] is None


def test_sarif_describes_its_rules_and_columns():
    (run,) = json.loads(api.render(api.explain(LOGS / "off_by_one.debug.memcheck.log"), "sarif"))["runs"]
    (rule,) = run["tool"]["driver"]["rules"]
    assert run["columnKind"] == "unicodeCodePoints"
    assert all("beyond the end" in rule[key]["text"] for key in ("shortDescription", "fullDescription", "help"))


def places(value):
    keys = value if isinstance(value, dict) else range(len(value)) if isinstance(value, list) else ()
    for key in list(keys)[:40]:
        yield value, key
        yield from places(value[key])


def test_a_damaged_result_is_refused_or_works_in_every_format(tmp_path):
    chance, refused = random.Random(0), 0
    for _ in range(400):
        result = json.loads((SAVED / "result-1.json").read_text())
        holder, key = chance.choice([(each, key) for each, key in places(result) if "lane" not in str(each)[:9]])
        if chance.random() < 0.5:
            del holder[key]
        else:
            holder[key] = chance.choice([None, 7, "x", [], {}, [None]])
        (tmp_path / "result.json").write_text(json.dumps(result))
        try:
            opened = api.explain(tmp_path / "result.json")
        except InputError:
            refused += 1
        else:
            assert all(api.render(opened, format) for format in ("text", "sarif", "junit", "markdown"))
    assert 50 < refused < 400
