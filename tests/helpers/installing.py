"""Installs the package outside the checkout, as a user would."""

import os
import shutil
import sys

from helpers.paths import ROOT
from helpers.running import run

_COMMIT = "git init -q && git add . && git -c user.name=t -c user.email=t@example.invalid commit -qm t"


def git_url(folder):
    """Commit the package's files to a new repository, and return pip's name for it."""
    ignored = shutil.ignore_patterns("__pycache__")
    shutil.copytree(ROOT / "cudagdb_helpers", folder / "cudagdb_helpers", ignore=ignored)
    for name in ("pyproject.toml", "setup.py", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    assert run(["sh", "-c", _COMMIT], cwd=folder).returncode == 0
    return f"git+file://{folder}"


def install(requirement, site, *flags):
    """Install it without its dependencies, and return the command that runs it with no checkout on its path."""
    done = run([sys.executable, "-m", "pip", "-q", "install", "--no-deps", *flags, "--target", site, requirement])
    assert done.returncode == 0, done.stderr
    others = [path for path in os.environ.get("PYTHONPATH", "").split(os.pathsep) if path not in ("", ".", str(ROOT))]
    return ["env", f"PYTHONPATH={os.pathsep.join([str(site), *others])}", site / "bin" / "cudafault"]
