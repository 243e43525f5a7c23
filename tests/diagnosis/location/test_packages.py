"""Finds the package that a kernel's file belongs to."""

import socket
import time
from types import SimpleNamespace

import pytest

from cudagdb_helpers.binary.ownership import is_installed
from cudagdb_helpers.binary.packages import package_of
from cudagdb_helpers.model.location import Package


def job(seconds_ago, host=None):
    return SimpleNamespace(started=(time.time() - seconds_ago) * 1e9, host=host or socket.gethostname())


@pytest.fixture
def installed(tmp_path):
    for name, files in {"fla_core-0.4": "fla/ops.py", "fla_extras-9.0": "fla/extras.py"}.items():
        (tmp_path / "site-packages" / f"{name}.dist-info").mkdir(parents=True)
        (tmp_path / "site-packages" / f"{name}.dist-info" / "RECORD").write_text(f"{files},sha256=x,1\n")
    return tmp_path / "site-packages"


def test_the_package_is_the_one_that_lists_the_file(installed):
    found = [package_of(f"{installed}/fla/{name}.py", job(-5)) for name in ("ops", "extras", "stray")]
    assert found == [Package("fla-core", "0.4"), Package("fla-extras", "9.0"), Package("fla", None)]
    assert package_of("/home/train.py", job(0)) is None


def test_a_package_that_was_installed_since_the_job_has_no_version(installed):
    assert package_of(f"{installed}/fla/ops.py", job(60)) == Package("fla-core", None)


def test_a_package_of_another_host_has_no_version(installed):
    assert package_of(f"{installed}/fla/ops.py", job(-5, "elsewhere")) == Package("fla-core", None)


def test_a_temporary_module_of_a_package_is_not_the_users():
    assert is_installed("/tmp/graphs.nn.conv_Layer_propagate_839ruhj4.py")
    assert not any(map(is_installed, ["/home/me/train.llama3.big_finetune.py", "/tmp/exp.v1.2.3_baseline.py"]))
    assert not is_installed("/tmp/my_training.py")
