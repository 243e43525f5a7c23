"""Follows the README from a crash to a replay and a step back, with the package installed outside the checkout."""

import os
import shutil
import sys
from pathlib import Path

import pytest

from helpers.installing import git_url, install
from helpers.paths import FAULTS
from helpers.running import run

pytestmark = pytest.mark.gpu


@pytest.fixture(params=["wheel", "git"])
def installed(request, tmp_path):
    """The wheel is one from scripts/build-wheel. With no index, the build's own requirements come from $WHEELS."""
    wheel, wheels = os.environ.get("CUDAFAULT_TEST_WHEEL"), os.environ.get("WHEELS")
    if request.param == "wheel":
        wheel = wheel or pytest.skip("CUDAFAULT_TEST_WHEEL names no wheel")
        return install(Path(wheel).resolve(), tmp_path / "site", "--no-index")
    offline = ["--no-index", "--find-links", Path(wheels).resolve()] if wheels else []
    return install(git_url(tmp_path / "copy"), tmp_path / "site", *offline)


def test_from_a_crash_to_a_replay_and_a_step_back(installed, build, tmp_path):
    program = build(shutil.copy(FAULTS / "late_gather.cu", tmp_path), name="late_gather")

    def cudafault(*words):
        return run([*installed, *words], cwd=tmp_path, env={"XDG_CACHE_HOME": str(tmp_path / "cache")})

    found = cudafault("run", "--out", "crash", "--", program)
    assert (found.returncode, "rows[1003], but rows holds 1000 doubles" in found.stdout) == (1, True), found.stderr
    (capture,) = tmp_path.glob("crash/*/*.launch")
    program.unlink()
    replayed = cudafault("replay", capture, "-ex", "warp back", "-ex", "warp print i, ids[i]")
    assert replayed.returncode == 1, replayed.stderr
    assert ["13", "77", "5581", "1003"] in [line.split() for line in replayed.stdout.splitlines()]
    report = cudafault("explain", "--format", "markdown", capture).stdout
    assert all(words in report for words in ("| GPU | NVIDIA", "gather(double", f"cudafault replay {capture.name}"))
    assert not list(tmp_path.glob("cache/**/libcudafault.so"))  # the one that was installed did load


def test_a_report_has_the_frameworks_versions(tmp_path):
    torch = pytest.importorskip("torch")
    module = [sys.executable, "-m", "cudagdb_helpers"]
    run([*module, "watch", "--guard", "--out", tmp_path, "--", sys.executable, FAULTS / "triton_unmasked.py"])
    for evidence in (tmp_path, *tmp_path.glob("*/*.launch")):
        report = run([*module, "explain", "--format", "markdown", evidence]).stdout
        assert f"| torch | {torch.__version__.partition('+')[0]}" in report, report
        assert "| triton | 3." in report
