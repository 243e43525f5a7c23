"""Runs pytest on a suite as its author would, and reads the JUnit report."""

import sys
from importlib.metadata import entry_points
from xml.etree import ElementTree

from helpers.running import run

#: A tree that isn't installed has no entry point.
PLUGIN = [] if entry_points(group="pytest11", name="cudafault") else ["-p", "cudagdb_helpers.pytest_plugin"]


def run_suite(folder, *words, **options):
    """`.failures` has the text of each test's failure, or None, and `.captures` the paths in their properties."""
    report = folder / "junit.xml"
    done = run([sys.executable, "-m", "pytest", *PLUGIN, f"--junitxml={report}", *words], cwd=folder, **options)
    print(done.stdout[-6000:], *(line for line in done.stderr.splitlines()[-40:] if not line.startswith("debug: ")))
    cases = list(ElementTree.parse(report).iter("testcase")) if report.exists() else []
    problems = {case.get("name"): [*case.iter("failure"), *case.iter("error")] for case in cases}
    done.failures = {name: " ".join(each[0].text.split()) if each else None for name, each in problems.items()}
    done.failed = sorted(name for name, text in done.failures.items() if text)
    done.captures = [p.get("value") for case in cases for p in case.iter("property") if "capture" in p.get("name")]
    done.last_line = done.stdout.strip().rpartition("\n")[2]
    return done
