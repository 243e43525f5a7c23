"""Is the plugin behind `pytest --cudafault`. Without that flag it adds its options and imports nothing more.

The recorder has to be in a process from its start, and a fault ends that process's use of the GPU. So the pytest that
the user starts only reports (supervisor.py), and another, with the same arguments, runs the tests (worker.py).
"""

import argparse

import pytest

ALLOW_NAN, IGNORE = "cudafault_allow_nan", "cudafault_ignore"


def pytest_addoption(parser: pytest.Parser) -> None:
    group = parser.getgroup("cudafault", "checking CUDA kernels")
    group.addoption("--cudafault", action="store_true", help="fail a test whose kernel faults, and say why it does")
    group.addoption("--cudafault-out", metavar="DIR", help="keep the evidence and the captures in this folder")
    group.addoption("--cudafault-allow-nan", action="store_true", help="neither fill new memory nor scan for NaNs")
    group.addoption(
        "--cudafault-thorough", action="store_true", help="check every test for underruns and races, however slow"
    )
    group.addoption("--cudafault-worker", type=int, help=argparse.SUPPRESS)
    group.addoption("--cudafault-only", help=argparse.SUPPRESS)


@pytest.hookimpl(tryfirst=True)
def pytest_configure(config: pytest.Config) -> None:
    config.addinivalue_line("markers", f"{ALLOW_NAN}: under --cudafault, a NaN in this test is no fault")
    config.addinivalue_line("markers", f"{IGNORE}: under --cudafault, this test keeps its outcome even if it faults")
    if config.option.cudafault_worker or config.option.cudafault_only:
        from . import worker

        worker.install(config)
    elif config.option.cudafault and not config.option.collectonly:
        from . import supervisor

        supervisor.install(config)
