"""Names the folders that hold the samples and their evidence."""

from pathlib import Path

ROOT = Path(__file__).resolve().parents[2]
DATA = ROOT / "tests" / "data"
LOGS, CORES, REPORTS = DATA / "logs", DATA / "cores", DATA / "reports"
FAULTS, SHAPES, PROGRAMS = ROOT / "examples" / "faults", ROOT / "examples" / "shapes", ROOT / "tests" / "programs"
REALISTIC = ROOT / "examples" / "realistic"
WORKLOADS = ROOT / "examples" / "workloads"
SILENT = ROOT / "examples" / "silent"
PLUGIN = ROOT / "plugin" / "plugin.py"


def log_for(name):
    """The sanitizer's log for PROGRAM.BUILD."""
    return next(
        path for tool in ("memcheck", "initcheck", "synccheck") if (path := LOGS / f"{name}.{tool}.log").exists()
    )


def line_of(path, text):
    """Return the number of the first line of a file that has this text."""
    return path.read_text().partition(text)[0].count("\n") + 1
